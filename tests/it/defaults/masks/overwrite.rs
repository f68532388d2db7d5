//! `--overwrite` keeps the previous bundle's files only if they are known to reveal no more than the new ones.

use std::fs;

use crate::{
    servers::{Engine, TestDatabase},
    storage::{contains_text, create_clinic_database, list_files, s3::S3Location},
    support::{TestDirectory, engine_tests, tests},
};

const MASK: &str = "tables.patients.mask.surname = 'null'";
const FILTER: &str = "tables.patients.where = 'id = 2'";
const ENCRYPT: &str = "encrypt_to = 'ibb.recipient'";

fn write_job(directory: &TestDirectory, rules: &str) {
    directory.write("ibb.toml", format!("[export]\non_new = 'include'\nformat = 'csv'\noverwrite = true\n{rules}"));
}

/// The number of runs in the bundle after an export under each of `rule_sets`.
fn count_remaining_runs(db: &TestDatabase, directory: &TestDirectory, rule_sets: &[&str]) -> usize {
    fs::remove_dir_all(directory.join_path("bundle")).ok();
    for rules in rule_sets {
        write_job(directory, rules);
        directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    }
    directory.run_ibb(&["verify", "bundle", "--files-only"]).assert_success();
    fs::read_dir(directory.join_path("bundle/data")).unwrap().count()
}

fn stricter_export_removes_previous_files() {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    directory.run_ibb(&["keygen"]).assert_success();
    for rules in [MASK, FILTER, ENCRYPT, "exclude = 'patients'", "tables.patients.skip_columns = 'surname'"] {
        assert_eq!(count_remaining_runs(&db, &directory, &["", "", rules]), 1, "{rules}");
        assert!(!contains_text(&directory.join_path("bundle"), "Okonkwo"), "{rules}");
    }
}

fn previous_files_are_removed_when_protection_cannot_be_compared() {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    directory.run_ibb(&["keygen"]).assert_success();
    let sql_mask = |sql: &str| format!("tables.patients.mask.surname.sql = '{sql}'");
    let redacted_filter = |name: &str| format!("{MASK}\ntables.patients.where = \"surname <> '{name}'\"");
    let added_column =
        |sql: &str| format!("{MASK}\ntables.patients.mask.x = 'keep'\ntables.patients.add_columns.x = '{sql}'");
    let replaced_column =
        |sql: &str| format!("tables.patients = {{ skip_columns = 'surname', add_columns.x = '{sql}' }}");
    for [old, new] in [
        [replaced_column("surname"), replaced_column("length(surname)")],
        [sql_mask("surname"), sql_mask("substr(surname, 1, 1)")],
        [redacted_filter("Ash"), redacted_filter("Okonkwo")],
        [added_column("surname"), added_column("length(surname)")],
        [ENCRYPT.to_owned(), format!("{ENCRYPT}\n{MASK}")],
        [ENCRYPT.to_owned(), format!("{ENCRYPT}\nexclude = 'patients'")],
    ] {
        assert_eq!(count_remaining_runs(&db, &directory, &[&old, &new]), 1, "{new}");
    }
}

fn equally_protected_files_are_kept_for_running_imports() {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    for rule_sets in [[MASK, MASK], [FILTER, FILTER], [MASK, ""]] {
        assert_eq!(count_remaining_runs(&db, &directory, &rule_sets), 2, "{rule_sets:?}");
    }
}

fn stricter_export_removes_previous_objects() {
    let s3 = S3Location::new();
    let db = create_clinic_database();
    for rules in ["", "", MASK] {
        write_job(&s3.directory, rules);
        s3.run_ibb(&["export", &db.url, &s3.url]).assert_success();
    }
    let paths = s3.list_files();
    assert_eq!(paths.len(), 3, "{paths:?}");
    assert!(paths.iter().all(|path| !String::from_utf8_lossy(&s3.get_object(path)).contains("Okonkwo")));
}

fn export_of_no_tables_fails_and_keeps_existing_bundle(engine: Engine) {
    let empty = TestDatabase::new(engine);
    let (_source, directory) = crate::storage::export_clinic(&[]);
    let expected_files = list_files(&directory.join_path("bundle"));
    directory.run_ibb(&["export", &empty.url, "bundle", "--overwrite"]).assert_failure("not_found", &["has no tables"]);
    assert_eq!(list_files(&directory.join_path("bundle")), expected_files);
    directory.run_ibb(&["export", &empty.url, "new"]).assert_failure("not_found", &["has no tables"]);
    assert!(!directory.join_path("new").exists());
}

engine_tests![export_of_no_tables_fails_and_keeps_existing_bundle];
tests![
    stricter_export_removes_previous_files,
    previous_files_are_removed_when_protection_cannot_be_compared,
    equally_protected_files_are_kept_for_running_imports,
    stricter_export_removes_previous_objects,
];
