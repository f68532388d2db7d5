//! Masking: no plaintext reaches a bundle or a log, and masked values preserve joins, column lengths and uniqueness.

use std::{collections::BTreeSet, fs, path::Path};

use crate::{
    job_file::{BundleContents, create_job, export_contents},
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, engine_tests, tests},
};

const EXPORT_ARGUMENTS: [&str; 3] = ["export", "@source", "bundle"];
const PERSON_COUNT: usize = 60;
const MASKS: &str = r#"
    [export.tables.person]
    where = "ssn <> '555-01-1000'"
    mask.ssn = "digits"
    mask.email = "email"
    mask.surname = "name"
    mask.code = "hash"
    mask.notes = "null"
    mask.town = { constant = "Nowhere" }
    mask.street = { sql = "CONCAT('Street ', id)" }
    mask.born = { date_shift = 30 }"#;

pub fn create_masked_job(source: &TestDatabase, rules: &str) -> TestDirectory {
    create_job(source, &format!("[export]\non_new = 'include'\nmask_key = 'sixteen or more letters'\n{rules}"))
}

fn create_people_database(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(
        engine,
        "CREATE TABLE person (id INTEGER PRIMARY KEY, ssn VARCHAR(11) NOT NULL UNIQUE, email VARCHAR(30) UNIQUE, surname VARCHAR(9),
            code CHAR(4) UNIQUE, notes VARCHAR(40), town VARCHAR(20), street VARCHAR(20), born DATE);
         CREATE TABLE claim (id INTEGER PRIMARY KEY, claimant VARCHAR(11) REFERENCES person (ssn))",
    );
    let date = if engine == Engine::Oracle { "DATE " } else { "" };
    let person = |id| {
        format!(
            "{id}, '555-01-{}', 'clear{id}@corp.example', 'Clear{id}', 'C{id:03}', 'clear notes', 'Clearwater', 'Clear Lane', {date}'1980-02-03'",
            1000 + id
        )
    };
    db.insert_rows("person", (0..=PERSON_COUNT).map(person));
    db.insert_rows("claim", ["1, '555-01-1007'", "2, NULL"]);
    db
}

fn get_distinct_values(contents: &BundleContents, table: &str, column: &str) -> BTreeSet<String> {
    contents[table].iter().map(|row| row[column].clone()).collect()
}

pub fn read_all_text(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read_all_text(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy_owned(fs::read(path).unwrap()),
    }
}

#[track_caller]
fn assert_no_plaintext(text: &str) {
    for plaintext in ["clear", "555-01-1", "corp.example", "1980-02-03", "c001", "sixteen"] {
        assert!(!text.to_lowercase().contains(plaintext), "{plaintext} is in:\n{text}");
    }
}

fn masks_preserve_length_uniqueness_and_joins(engine: Engine) {
    let db = create_people_database(engine);
    let directory = create_masked_job(&db, MASKS);
    let contents = export_contents(&directory, &["--log", "log"]);
    assert_no_plaintext(&(read_all_text(&directory.join_path("bundle")) + &directory.read("log")));
    for (name, max_length) in [("ssn", 11), ("email", 30), ("code", 4)] {
        let values = get_distinct_values(&contents, "person", name);
        assert!(values.len() == PERSON_COUNT && values.iter().all(|value| value.len() <= max_length), "{values:?}");
    }
    let sample_row = contents["person"].iter().find(|row| row["id"] == "7").unwrap();
    assert_eq!(sample_row["ssn"].replace(|c: char| c.is_ascii_digit(), "9"), "999-99-9999");
    assert_eq!([&sample_row["notes"], &sample_row["town"], &sample_row["street"]], ["", "Nowhere", "Street 7"]);
    assert!(sample_row["email"].ends_with("@example.com") && sample_row["born"].starts_with("1980-0"));
    assert_eq!(get_distinct_values(&contents, "claim", "claimant"), [String::new(), sample_row["ssn"].clone()].into());

    assert_eq!(export_contents(&directory, &["--table", "claim"])["claim"], contents["claim"]);
    directory.write("ibb.toml", directory.read("ibb.toml").replace("sixteen", "seventeen"));
    assert_ne!(export_contents(&directory, &[])["claim"], contents["claim"]);
}

fn parquet_data_and_statistics_contain_no_plaintext() {
    let db = create_people_database(Engine::Postgres);
    let directory = create_masked_job(&db, MASKS);
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_success();
    let script = "import glob, pyarrow.parquet as p\n\
        for f in glob.glob('bundle/data/*/*/*.parquet'): print(p.read_table(f).to_pylist(), p.read_metadata(f).to_dict())";
    let output =
        CommandOutput::from_command(build_python_command().args(["-c", script]).current_dir(directory.join_path("")));
    assert_no_plaintext(&output.assert_exit_code(0, &["Street 7", "'statistics'"]).stdout);
}

fn rejects_mask_that_violates_constraints_or_leaks() {
    let db = create_people_database(Engine::Postgres);
    for (rule, expected_code, expected_message) in [
        ("mask.ssn = 'null'", "invalid_job_file", "NOT NULL"),
        ("mask.email = { constant = 'a@b.example' }", "invalid_job_file", "would violate the unique key"),
        ("mask.email = { sql = 'left(email, 5)' }", "unique_violation", "gives duplicates"),
        ("mask.town = { constant = 'Llanfairpwllgwyngyllgogerych' }", "invalid_job_file", "too long"),
        ("mask.town = { sql = 'town || town || town' }", "lossy_conversion", "too long"),
        ("mask.born = { constant = 'never' }", "invalid_job_file", "does not fit date"),
        ("mask.born = 'name'", "invalid_job_file", "no results that fit"),
        ("mask.code = 'email'", "invalid_job_file", "no results that fit"),
        ("mask.ssn = { sql = 'reverse(ssn)' }", "invalid_job_file", "would no longer join"),
        (
            "mask.ssn = 'digits'\n[export.tables.claim]\nmask.claimant = 'hash'",
            "invalid_job_file",
            "would no longer join",
        ),
        (
            "mask.ssn = 'digits'\n[export.tables.claim]\nmask.claimant = 'keep'",
            "invalid_job_file",
            "would no longer join",
        ),
        ("mask = { ssn = 'digits', town = { sql = 'SSN' } }", "unmasked_data", "unmasked values of ssn"),
        ("mask.ssn = 'digits'\nadd_columns.sum = 'md5(person.ssn)'", "unmasked_data", "no mask for column sum"),
        ("mask.ssn = 'digits'\nadd_columns.whole = 'to_json(person)'", "unmasked_data", "no mask for column whole"),
        (
            "mask.ssn = 'digits'\n[export.tables.q]\nquery = 'SELECT ssn AS number FROM person'",
            "unmasked_data",
            "column number",
        ),
    ] {
        let directory = create_masked_job(&db, &format!("[export.tables.person]\n{rule}"));
        directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure(expected_code, &[expected_message]);
        assert!(!directory.join_path("bundle").exists(), "{rule}");
    }
    for key in ["", "export.mask_key = ''"] {
        let directory = create_job(&db, &format!("{key}\nexport.tables.person.mask.surname = 'name'"));
        directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure("invalid_job_file", &["needs mask_key"]);
    }
}

fn redacts_server_error_that_quotes_masked_value() {
    let db = create_people_database(Engine::Postgres);
    let directory = create_masked_job(&db, "[export.tables.person]\nmask.town = { sql = 'CAST(town AS integer)' }");
    let output = directory.run_ibb(&["export", "@source", "bundle", "--log", "log", "--json"]);
    output.assert_failure("constraint_violation", &["withheld"]);
    assert_no_plaintext(&[output.stdout, output.stderr, directory.read("log")].concat());
}

fn masked_columns_of_queries_and_views_join_consistently(engine: Engine) {
    let db = create_people_database(engine);
    db.run_script("CREATE VIEW recent AS SELECT id, ssn FROM person WHERE id = 7");
    let rules = "[export.tables]\nperson.mask.ssn = 'digits'\nrecent.mask = { id = 'keep', ssn = 'digits' }\n\
        counted = { query = 'SELECT claimant, COUNT(*) AS n FROM claim WHERE id = 1 GROUP BY claimant', mask = { claimant = 'digits', n = 'keep' } }";
    let contents = export_contents(&create_masked_job(&db, rules), &["--exclude", "person"]);
    let masked = &contents["recent"][0]["ssn"];
    assert!(masked != "555-01-1007" && *masked == contents["counted"][0]["claimant"]);
}

fn computed_column_does_not_leak_masked_value(engine: Engine) {
    let computed = match engine {
        Engine::Mssql => "AS (ssn)",
        Engine::Oracle => "VARCHAR(12) GENERATED ALWAYS AS (ssn || '!') VIRTUAL",
        _ => "VARCHAR(12) GENERATED ALWAYS AS (ssn || '!') STORED",
    };
    let db = TestDatabase::with_script(engine, &format!("CREATE TABLE person (ssn VARCHAR(11), loud {computed})"));
    db.insert_rows("person (ssn)", ["'555-01-1007'"]);
    assert_eq!(
        export_contents(&create_masked_job(&db, "tables.person.mask.ssn = 'digits'"), &[])["person"][0]["loud"],
        ""
    );
}

fn mask_applies_to_partitions_and_inheriting_tables() {
    let db = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE part (id int, ssn text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF part FOR VALUES FROM (0) TO (5);
         CREATE TABLE high PARTITION OF part DEFAULT;
         INSERT INTO part VALUES (1, '555-01-1001'), (9, '555-01-1009');
         CREATE TABLE base (ssn text, photo text);
         CREATE TABLE heir () INHERITS (base);
         CREATE TABLE grandheir () INHERITS (heir);
         INSERT INTO grandheir VALUES ('555-01-1002', 'clear.png')",
    );
    let rules = "tables.part = { segments = 2, mask.ssn = 'digits' }\ntables.base = { mask.ssn = 'digits', skip_columns = ['photo'] }";
    let directory = create_masked_job(&db, rules);
    let contents = export_contents(&directory, &[]);
    assert_eq!(contents["part"].len(), 2);
    assert_eq!(contents["grandheir"].len(), 1);
    assert_no_plaintext(&read_all_text(&directory.join_path("bundle")));
}

fn foreign_key_columns_of_different_lengths_mask_identically() {
    let db = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE parent (code text PRIMARY KEY);
         CREATE TABLE child (code varchar(5) REFERENCES parent);
         INSERT INTO parent VALUES ('ALFKI');
         INSERT INTO child VALUES ('ALFKI')",
    );
    let contents = export_contents(&create_masked_job(&db, "tables.child.mask.code = 'hash'"), &[]);
    assert!(contents["parent"] == contents["child"] && contents["child"][0]["code"] != "ALFKI");
}

fn date_shift_by_column_preserves_intervals() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE stay (patient INTEGER, came DATE, went TEXT)");
    db.insert_rows("stay", (0..20).map(|patient| format!("{patient}, '2020-06-10', '2020-06-12T08:00'")));
    let contents = export_contents(
        &create_masked_job(&db, "tables.stay.mask.'{came,went}' = { date_shift = 9, by = 'patient' }"),
        &[],
    );
    let day = |text: &String| text[8..10].parse::<i32>().unwrap();
    assert!(contents["stay"].iter().all(|row| day(&row["came"]) != 10 && day(&row["went"]) - day(&row["came"]) == 2));
    assert!(get_distinct_values(&contents, "stay", "came").len() > 5);
}

fn propagated_mask_applies_to_inheriting_tables() {
    let db = create_people_database(Engine::Postgres);
    db.run_script("CREATE TABLE old_claim () INHERITS (claim); INSERT INTO old_claim VALUES (3, '555-01-1007')");
    let contents = export_contents(&create_masked_job(&db, "tables.person.mask.ssn = 'name'"), &[]);
    let masked = &contents["old_claim"][0]["claimant"];
    assert!(masked != "555-01-1007" && get_distinct_values(&contents, "person", "ssn").contains(masked));
}

fn rejects_sql_mask_that_reads_masked_column() {
    let db = create_people_database(Engine::Sqlite);
    let rules = "tables.person.mask.ssn = 'digits'\ntables.claim.mask.claimant.sql = '(SELECT ssn FROM person WHERE person.id = claim.id)'";
    create_masked_job(&db, rules)
        .run_ibb(&EXPORT_ARGUMENTS)
        .assert_failure("unmasked_data", &["unmasked values of person.ssn"]);
}

fn table_mask_overrides_wildcard_keep_case_insensitively() {
    let db = create_people_database(Engine::Sqlite);
    let contents = export_contents(
        &create_masked_job(&db, "tables.'*'.mask.town = 'keep'\ntables.person.mask.Town = 'null'"),
        &[],
    );
    assert_eq!(contents["person"][0]["town"], "");
}

fn redacts_double_quoted_filter_literal_in_manifest() {
    let db = create_people_database(Engine::Sqlite);
    let directory =
        create_masked_job(&db, r#"tables.person = { mask.ssn = 'digits', where = '"ssn" <> "555-01-1000"' }"#);
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_success();
    let manifest = directory.read("bundle/manifest.json");
    assert!(manifest.contains(r#"\"ssn\" <> ?"#) && !manifest.contains("555-01-1000"), "{manifest}");
}

fn rejects_hash_mask_on_text_to_integer_foreign_key() {
    let db = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE parent (id INTEGER PRIMARY KEY); CREATE TABLE child (id TEXT REFERENCES parent)",
    );
    create_masked_job(&db, "tables.parent.mask.id = 'hash'")
        .run_ibb(&EXPORT_ARGUMENTS)
        .assert_failure("invalid_job_file", &["would no longer join", "use digits"]);
}

engine_tests![
    masks_preserve_length_uniqueness_and_joins,
    masked_columns_of_queries_and_views_join_consistently,
    computed_column_does_not_leak_masked_value
];
tests![
    parquet_data_and_statistics_contain_no_plaintext,
    rejects_mask_that_violates_constraints_or_leaks,
    redacts_server_error_that_quotes_masked_value,
    mask_applies_to_partitions_and_inheriting_tables,
    foreign_key_columns_of_different_lengths_mask_identically,
    date_shift_by_column_preserves_intervals,
    propagated_mask_applies_to_inheriting_tables,
    rejects_sql_mask_that_reads_masked_column,
    table_mask_overrides_wildcard_keep_case_insensitively,
    redacts_double_quoted_filter_literal_in_manifest,
    rejects_hash_mask_on_text_to_integer_foreign_key,
];
