//! Bundle encryption with age recipients and passphrases.

use serde_json::Value;

use super::run_tool;
use crate::{
    servers::{Engine, TestDatabase},
    storage::{
        CLINIC_SCHEMA, DECRYPT_AND_TRUST_FLAGS, ENCRYPT_AND_SIGN_FLAGS, contains_text, create_clinic_database,
        create_resumable_source, export_clinic, list_files, read_clinic_rows,
    },
    support::{CommandOutput, TestDirectory, tests},
};

const PLAINTEXT_MARKERS: [&str; 6] = ["patients", "visits", "diagnosis", "Okonkwo", "test.db", "PAR1"];

fn run_with_passphrase(directory: &TestDirectory, passphrase: &str, arguments: &[&str]) -> CommandOutput {
    CommandOutput::from_command(directory.build_command(arguments).env("IBB_PASSPHRASE", passphrase))
}

fn writes_no_plaintext_to_disk_at_any_failpoint() {
    let (db, directory) = export_clinic(&[]);
    std::fs::create_dir(directory.join_path("out")).unwrap();
    for format in ["parquet", "csv", "bcp"] {
        for failpoint in ["kill:part-written", "kill:before-manifest", "kill:before-publish", "kill:published", ""] {
            let mut export = directory.build_command(&[
                "export",
                &db.url,
                &format!("out/{format}"),
                "--overwrite",
                "--format",
                format,
            ]);
            let output = CommandOutput::from_command(
                export
                    .args(ENCRYPT_AND_SIGN_FLAGS)
                    .env("IBB_FAILPOINT", failpoint)
                    .env("TMPDIR", directory.join_path("out")),
            );
            output.assert_exit_code(if failpoint.is_empty() { 0 } else { 137 }, &[]);
            assert_eq!(
                PLAINTEXT_MARKERS.iter().find(|marker| contains_text(&directory.join_path("out"), marker)),
                None,
                "{format} {failpoint}"
            );
        }
    }
    assert!(
        contains_text(&directory.join_path("bundle"), "patients"),
        "the search must find a table name in a plaintext bundle"
    );
}

fn interoperates_with_age_keys_and_decryption() {
    let (db, directory) = export_clinic(&[]);
    run_tool(&directory, "age-keygen -o theirs").assert_success();
    let age_recipient = run_tool(&directory, "age-keygen -y theirs").stdout;
    let keys = ["--encrypt-to", age_recipient.trim(), "--encrypt-to", "ibb.recipient"];
    directory.run_ibb(&[&["export", &db.url, "sealed", "--format", "csv"][..], &keys].concat()).assert_success();
    let manifest_path = directory.read_manifest("sealed")["encrypted"]["manifest"]["path"].take();
    for identity in ["theirs", "ibb.identity"] {
        let decrypt =
            |path: &Value| run_tool(&directory, &format!("age -d -i {identity} sealed/{}", path.as_str().unwrap()));
        let manifest = decrypt(&manifest_path).assert_success().parse_json();
        decrypt(&manifest["tables"][0]["parts"][0]["path"]).assert_exit_code(0, &["Okonkwo"]);
        decrypt(&manifest["tables"][1]["parts"][0]["path"]).assert_exit_code(0, &["bronchitis"]);
        directory.run_ibb(&["verify", "sealed", "--identity", identity]).assert_success();
    }
}

fn read_commands_require_matching_identity() {
    let (db, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let target = TestDatabase::with_script(Engine::Sqlite, CLINIC_SCHEMA);
    directory.run_ibb(&["keygen", "other"]).assert_success();
    for command in [
        &["verify", "bundle"][..],
        &["inspect", "bundle"],
        &["schema", "bundle", "--dialect", "sqlite"],
        &["plan", "bundle", &target.url],
        &["import", "bundle", &target.url],
        &["compare", "bundle", &db.url],
        &["delta", "bundle", &db.url, "changes"],
    ] {
        let run = |flags: &[&str]| directory.run_ibb(&[command, flags].concat());
        run(&[]).assert_failure("invalid_key", &["encrypted", "--identity"]);
        run(&["--identity", "other.identity"]).assert_failure("invalid_key", &["encrypted to another key"]);
        run(&["--identity", "ibb.identity", "--trust", "other.pub"])
            .assert_failure("invalid_signature", &["not trusted"]);
        run(&[&["--identity", "other.identity"][..], &DECRYPT_AND_TRUST_FLAGS].concat()).assert_success();
    }
    assert_eq!(read_clinic_rows(&target), read_clinic_rows(&db));
}

fn encrypts_and_signs_delta() {
    let (db, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let target = TestDatabase::with_script(Engine::Sqlite, CLINIC_SCHEMA);
    db.run_script("DELETE FROM visits WHERE id = 2;\nUPDATE patients SET surname = 'Okonkwo' WHERE id = 2");
    directory
        .run_ibb(
            &[&["delta", "bundle", &db.url, "changes"][..], &ENCRYPT_AND_SIGN_FLAGS, &DECRYPT_AND_TRUST_FLAGS].concat(),
        )
        .assert_success();
    assert_eq!(PLAINTEXT_MARKERS.iter().find(|marker| contains_text(&directory.join_path("changes"), marker)), None);
    for bundle in ["bundle", "changes"] {
        let file_count = list_files(&directory.join_path(bundle)).len() - 2;
        directory.run_ibb(&["verify", bundle, "--files-only"]).assert_exit_code(0, &[&format!("{file_count} files")]);
        directory.run_ibb(&[&["import", bundle, &target.url][..], &DECRYPT_AND_TRUST_FLAGS].concat()).assert_success();
    }
    assert_eq!(read_clinic_rows(&target), read_clinic_rows(&db));
}

fn passphrase_encrypted_export_resumes() {
    let db = create_resumable_source();
    let directory = TestDirectory::new();
    let export = ["export", &db.url, "bundle", "--encrypt-to", "passphrase", "--consistency", "none", "--resume"];
    CommandOutput::from_command(directory.build_command(&export).env_remove("IBB_PASSPHRASE"))
        .assert_failure("invalid_key", &["set IBB_PASSPHRASE"]);
    run_with_passphrase(&directory, "", &export).assert_failure("invalid_key", &["is empty"]);
    let mut command = directory.build_command(&export);
    CommandOutput::from_command(
        command.env("IBB_PASSPHRASE", "grüne Äpfel").env("IBB_FAILPOINT", "kill:piece-exported"),
    )
    .assert_exit_code(137, &[]);
    run_with_passphrase(&directory, "grüne Äpfel", &export).assert_exit_code(0, &["resuming"]);
    run_with_passphrase(&directory, "rote Äpfel", &["verify", "bundle"])
        .assert_failure("invalid_key", &["passphrase is wrong"]);
    run_with_passphrase(&directory, "grüne Äpfel", &["verify", "bundle"]).assert_exit_code(0, &["6,000 rows"]);
    assert!(
        ["patients", "Äpfel", "AGE-SECRET"].iter().all(|marker| !contains_text(&directory.join_path("bundle"), marker))
    );
}

fn export_resumes_only_with_same_recipients() {
    let db = create_resumable_source();
    let directory = TestDirectory::new();
    ["ibb", "other"].iter().for_each(|name| _ = directory.run_ibb(&["keygen", name]).assert_success());
    let resume_flags = ["--encrypt-to", "ibb.recipient", "--resume-identity", "ibb.identity"];
    let cases: [(&[&str], &[&str], _); 4] = [
        (&resume_flags[..2], &resume_flags, true),
        (&resume_flags[..2], &resume_flags[..2], false),
        (&[], &resume_flags, false),
        (&["--encrypt-to", "ibb.recipient", "--encrypt-to", "other.recipient"], &resume_flags, false),
    ];
    for (case_index, (first_flags, second_flags, should_resume)) in cases.into_iter().enumerate() {
        let bundle = format!("bundle{case_index}");
        let export = ["export", &db.url, &bundle, "--consistency", "none", "--resume"];
        directory
            .run_ibb_with_failpoint("kill:piece-exported", &[&export, first_flags].concat())
            .assert_exit_code(137, &[]);
        assert_eq!(
            directory.run_ibb(&[&export, second_flags].concat()).assert_success().stderr.contains("resuming"),
            should_resume
        );
        directory.run_ibb(&["verify", &bundle, "--identity", "ibb.identity"]).assert_exit_code(0, &["6,000 rows"]);
        assert_eq!(list_files(&directory.join_path(&bundle)).len(), 4);
        assert!(!contains_text(&directory.join_path(&bundle), "patients"));
    }
}

fn post_quantum_recipient_works_but_cannot_mix_with_classic() {
    let (db, directory) = export_clinic(&[]);
    directory.run_ibb(&["keygen", "pq", "--post-quantum"]).assert_success();
    let export = ["export", &db.url, "sealed", "--encrypt-to", "pq.recipient"];
    directory
        .run_ibb(&[&export[..], &["--encrypt-to", "ibb.recipient"]].concat())
        .assert_failure("invalid_key", &["together"]);
    directory.run_ibb(&export).assert_success();
    directory.run_ibb(&["verify", "sealed", "--identity", "pq.identity"]).assert_success();
}

fn rejects_wrong_key_argument_without_printing_secret() {
    let db = create_clinic_database();
    let (_, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let secrets = ["ibb.identity", "ibb.key"].map(|file| directory.read(file).lines().last().unwrap().to_owned());
    directory.write("empty", "# nobody\n");
    for invalid_key in [&secrets[0], &secrets[1], "empty", "missing", "age1typo", ""] {
        let export = |flag| directory.run_ibb(&["export", &db.url, "new", flag, invalid_key, "--log", "log"]);
        let verify = |flag| directory.run_ibb(&["verify", "bundle", flag, invalid_key, "--log", "log"]);
        for output in [export("--encrypt-to"), export("--sign"), verify("--identity"), verify("--trust")] {
            let logged_text = output.assert_failure("invalid_key", &[]).stderr.clone() + &directory.read("log");
            assert!(secrets.iter().all(|secret| !logged_text.contains(secret)), "{logged_text}");
        }
    }
    directory
        .run_ibb(&["export", &db.url, "new", "--encrypt-to", "ibb.identity"])
        .assert_failure("invalid_key", &["not a file of age public keys"]);
    directory
        .run_ibb(&["export", &db.url, "new", "--sign", "ibb.pub"])
        .assert_failure("invalid_key", &["not a minisign secret key"]);
    directory
        .run_ibb(&["verify", "bundle", "--identity", "ibb.recipient"])
        .assert_failure("invalid_key", &["not a file of age secret keys"]);
    assert!(!directory.join_path("new").exists());
}

fn reads_utf16_and_passphrase_protected_identity_files() {
    let (_, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let identity = directory.read("ibb.identity");
    directory
        .write("wide", format!("\u{feff}{identity}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    directory.run_ibb(&["verify", "bundle", "--identity", "wide"]).assert_success();
    let mut recipient = age::scrypt::Recipient::new("sesame".to_owned().into());
    recipient.set_work_factor(4);
    directory.write("locked", age::encrypt_and_armor(&recipient, identity.as_bytes()).unwrap());
    run_with_passphrase(&directory, "sesame", &["verify", "bundle", "--identity", "locked"]).assert_success();
}

tests![
    writes_no_plaintext_to_disk_at_any_failpoint,
    interoperates_with_age_keys_and_decryption,
    read_commands_require_matching_identity,
    encrypts_and_signs_delta,
    passphrase_encrypted_export_resumes,
    export_resumes_only_with_same_recipients,
    post_quantum_recipient_works_but_cannot_mix_with_classic,
    rejects_wrong_key_argument_without_printing_secret,
    reads_utf16_and_passphrase_protected_identity_files,
];
