//! Checks that `scripts/spark_diff.py` and `ibb compare` report the same counts.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, get_repository_path, require_env, tests},
};

fn get_change_counts(result: &Value) -> Vec<Value> {
    let select_counts =
        |table: &Value| json!(["name", "inserted", "updated", "deleted", "unchanged"].map(|field| &table[field]));
    result["tables"].as_array().unwrap().iter().map(select_counts).collect()
}

fn spark_diff_matches_compare() {
    let spark_python = require_env("IBB_TEST_SPARK_PYTHON");
    let directory = TestDirectory::new();
    let db = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE empty (id INTEGER PRIMARY KEY);
        CREATE TABLE keyed (\"a.b\" INTEGER, code TEXT, _row_hash TEXT, at DATETIME, price DECIMAL(9,2), PRIMARY KEY (\"a.b\", code));
        INSERT INTO keyed (\"a.b\", code) VALUES (1, 'a'), (1, 'A'), (2, 'a'), ('two', 'a'), ('three', 'a'), (4, NULL);
        CREATE TABLE keyless (n INTEGER);
        INSERT INTO keyless VALUES (1), (1), (1), (2), (NULL)",
    );
    directory.run_ibb(&["export", &db.url, "old"]).assert_success();
    db.run_script(
        "UPDATE keyed SET _row_hash = '' WHERE code = 'A' OR code IS NULL;
        UPDATE keyed SET \"a.b\" = 'deux' WHERE \"a.b\" = 'two';
        INSERT INTO keyed (\"a.b\", code) VALUES (5, 'a');
        DELETE FROM keyless WHERE rowid = 1;
        INSERT INTO keyless VALUES (2), (3)",
    );
    directory.run_ibb(&["export", &db.url, "new"]).assert_success();
    let expected = [json!(["empty", 0, 0, 0, 0]), json!(["keyed", 2, 2, 1, 3]), json!(["keyless", 2, 0, 1, 4])];
    let mut spark = Command::new(spark_python);
    spark.arg(get_repository_path("scripts/spark_diff.py")).args(["old", "new"]).current_dir(directory.join_path(""));
    let submit_arguments = "--master local[1] --driver-java-options -XX:TieredStopAtLevel=1 \
        --conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=1 pyspark-shell";
    spark
        .env("PYSPARK_SUBMIT_ARGS", submit_arguments)
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("SPARK_LOCAL_HOSTNAME", "localhost");
    assert_eq!(get_change_counts(&CommandOutput::from_command(&mut spark).assert_success().parse_json()), expected);
    assert_eq!(
        get_change_counts(
            &directory.run_ibb(&["compare", "old", "new", "--json"]).assert_exit_code(1, &[]).parse_json()
        ),
        expected
    );
}

tests![spark_diff_matches_compare];
