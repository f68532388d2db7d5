//! Manifest signatures and `--trust`.

use ibb::testing::bundle::{BundleOpenOptions, RawBundle};

use super::run_tool;
use crate::{
    storage::{ENCRYPT_AND_SIGN_FLAGS, export_clinic, flip_bit},
    support::{TestDirectory, tests},
};

fn get_signature_path(directory: &TestDirectory, bundle: &str) -> String {
    format!("{bundle}/{}", directory.read_manifest(bundle)["signature"]["path"].as_str().unwrap())
}

fn interoperates_with_minisign_keys_and_signatures() {
    let (db, directory) = export_clinic(&["--sign", "ibb.key"]);
    run_tool(
        &directory,
        &format!("minisign -Vm bundle/manifest.json -p ibb.pub -x {}", get_signature_path(&directory, "bundle")),
    )
    .assert_success();
    run_tool(&directory, "minisign -GW -p theirs.pub -s theirs.key").assert_success();
    directory.run_ibb(&["export", &db.url, "second", "--sign", "theirs.key"]).assert_success();
    directory.run_ibb(&["verify", "second", "--trust", "ibb.pub", "--trust", "theirs.pub"]).assert_success();

    directory.run_ibb(&["export", &db.url, "later"]).assert_success();
    run_tool(&directory, "minisign -Sm later/manifest.json -s ibb.key").assert_success();
    directory
        .run_ibb(&["verify", "later", "--trust", directory.read("ibb.pub").lines().last().unwrap()])
        .assert_exit_code(0, &["(trusted)"]);
}

fn trust_rejects_unsigned_tampered_and_untrusted_bundles() {
    let (db, directory) = export_clinic(&["--sign", "ibb.key"]);
    let inspect = |bundle| directory.run_ibb(&["inspect", bundle, "--trust", "ibb.pub"]);
    directory.run_ibb(&["keygen", "other"]).assert_success();
    directory.run_ibb(&["export", &db.url, "unsigned"]).assert_success();
    inspect("unsigned").assert_failure("invalid_signature", &["not signed"]);
    directory.run_ibb(&["export", &db.url, "foreign", "--sign", "other.key"]).assert_success();
    inspect("foreign").assert_failure("invalid_signature", &["not trusted"]);
    directory
        .write(&get_signature_path(&directory, "foreign"), directory.read(&get_signature_path(&directory, "bundle")));
    inspect("foreign").assert_failure("invalid_signature", &["altered"]);

    assert_eq!(directory.run_ibb(&["inspect", "bundle", "--json"]).assert_success().parse_json()["trusted"], false);
    let mut manifest = directory.read_manifest("bundle");
    manifest["tables"].as_array_mut().unwrap().pop();
    directory.write("bundle/manifest.json", manifest.to_string());
    inspect("bundle").assert_failure("invalid_signature", &["altered"]);
    directory.run_ibb(&["verify", "bundle"]).assert_failure("invalid_signature", &["altered"]);
    std::fs::remove_file(directory.join_path(&get_signature_path(&directory, "bundle"))).unwrap();
    inspect("bundle").assert_failure("invalid_signature", &["signature is missing"]);
}

fn job_file_can_require_signature() {
    let (db, directory) = export_clinic(&[]);
    directory.write("ibb.toml", "[export]\nsign = \"ibb.key\"\n[bundle]\ntrust = [\"ibb.pub\"]\n");
    directory.run_ibb(&["verify", "bundle"]).assert_failure("invalid_signature", &["not signed"]);
    directory.run_ibb(&["export", &db.url, "bundle", "--overwrite"]).assert_success();
    directory.run_ibb(&["verify", "bundle"]).assert_exit_code(0, &["(trusted)"]);
}

fn detects_bit_flip_in_any_signature_byte() {
    let (_, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let bundle = directory.join_path("bundle");
    let file = directory.join_path(&get_signature_path(&directory, "bundle"));
    let options = BundleOpenOptions {
        trust: vec![directory.join_path("ibb.pub").display().to_string()],
        ..BundleOpenOptions::default()
    };
    for byte_index in 0..file.metadata().unwrap().len() as usize {
        flip_bit(&file, |_| byte_index);
        assert!(RawBundle::open(bundle.to_str().unwrap(), &options).is_err(), "byte {byte_index}");
        flip_bit(&file, |_| byte_index);
    }
    assert!(RawBundle::open(bundle.to_str().unwrap(), &options).is_ok());
}

tests![
    interoperates_with_minisign_keys_and_signatures,
    trust_rejects_unsigned_tampered_and_untrusted_bundles,
    job_file_can_require_signature,
    detects_bit_flip_in_any_signature_byte,
];
