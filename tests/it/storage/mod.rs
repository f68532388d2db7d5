//! Bundles in local directories and in object stores.

mod corruption;
mod objects;
mod overwrite;
pub mod s3;
mod shared;
mod temporary;

use std::{fs, path::Path};

use crate::{
    servers::{Engine, TestDatabase},
    support::{PausedProcess, TestDirectory},
};

pub const CLINIC_SCHEMA: &str = "CREATE TABLE patients (id INTEGER PRIMARY KEY, surname VARCHAR(40));
    CREATE TABLE visits (id INTEGER PRIMARY KEY, patient INTEGER REFERENCES patients (id), diagnosis VARCHAR(40))";

/// Creates two small tables with distinctive values, for plaintext searches.
pub fn create_clinic_database() -> TestDatabase {
    let db = TestDatabase::with_script(Engine::Sqlite, CLINIC_SCHEMA);
    db.insert_rows("patients", ["1, 'Okonkwo'", "2, NULL"]);
    db.insert_rows("visits", ["1, 1, 'bronchitis'", "2, 1, ''", "3, 2, 'gout'"]);
    db
}

/// Generates keys and exports the clinic database to `bundle`, in a new temporary directory.
pub fn export_clinic(flags: &[&str]) -> (TestDatabase, TestDirectory) {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    directory.run_ibb(&["keygen"]).assert_success();
    directory.run_ibb(&[&["export", &db.url, "bundle"], flags].concat()).assert_success();
    (db, directory)
}

pub const ENCRYPT_AND_SIGN_FLAGS: [&str; 4] = ["--encrypt-to", "ibb.recipient", "--sign", "ibb.key"];
pub const DECRYPT_AND_TRUST_FLAGS: [&str; 4] = ["--identity", "ibb.identity", "--trust", "ibb.pub"];

/// Creates the clinic tables with one row, which a failed import must preserve.
pub fn create_stale_target(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(engine, CLINIC_SCHEMA);
    db.insert_rows("patients", ["9, 'Stale'"]);
    db
}

pub fn read_clinic_rows(db: &TestDatabase) -> [Vec<String>; 2] {
    [db.read_rows("patients"), db.read_rows("visits")]
}

/// Creates two tables that are each large enough to get a `--resume` checkpoint.
pub fn create_resumable_source() -> TestDatabase {
    let fill = "AS WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 3000) SELECT id FROM n";
    TestDatabase::with_script(Engine::Sqlite, &format!("CREATE TABLE patients {fill};\nCREATE TABLE visits {fill}"))
}

/// Lists the files under `directory` recursively, as sorted relative paths.
pub fn list_files(directory: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() {
            paths.extend(list_files(&entry.path()).iter().map(|relative_path| format!("{name}/{relative_path}")));
        } else {
            paths.push(name);
        }
    }
    paths.sort();
    paths
}

/// Whether `text` occurs in the name or the content of any file under `directory`.
pub fn contains_text(directory: &Path, text: &str) -> bool {
    let file_contains =
        |path| fs::read(directory.join(path)).unwrap().windows(text.len()).any(|window| window == text.as_bytes());
    list_files(directory).into_iter().any(|path| path.contains(text) || file_contains(path))
}

/// Lists the part paths of an unencrypted bundle, relative to its directory.
pub fn list_part_paths(directory: &TestDirectory, bundle: &str) -> Vec<String> {
    let manifest = directory.read_manifest(bundle);
    let parts = manifest["tables"].as_array().unwrap().iter().flat_map(|table| table["parts"].as_array().unwrap());
    parts.map(|part| part["path"].as_str().unwrap().to_owned()).collect()
}

/// Flips the lowest bit of one byte. `select_index` maps the file's length to that byte's index.
pub fn flip_bit(file: &Path, select_index: impl Fn(usize) -> usize) {
    let mut content = fs::read(file).unwrap();
    let byte_index = select_index(content.len());
    content[byte_index] ^= 1;
    fs::write(file, content).unwrap();
}
