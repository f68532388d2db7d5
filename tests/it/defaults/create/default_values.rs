//! Defaults that read the clock keep their time zone, truncation and format on another engine.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{export_bundle, import_with_create};
use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, engine_tests, tests},
};

const TOLERANCE_SECONDS: f64 = 600.0;
const SECONDS_PER_DAY: f64 = 86_400.0;
/// Has no daylight saving time.
const TIME_ZONE: &str = "Pacific/Kiritimati";
const UTC_OFFSET_SECONDS: f64 = 14.0 * 3600.0;

#[derive(Clone, Copy, Debug)]
enum Expected {
    LocalTime,
    UtcTime,
    LocalDate,
    UtcDate,
}
use Expected::{LocalDate, LocalTime, UtcDate, UtcTime};

const POSTGRES_DEFAULTS: [(&str, Expected); 13] = [
    ("now()", LocalTime),
    ("LOCALTIMESTAMP", LocalTime),
    ("clock_timestamp()", LocalTime),
    ("CURRENT_TIMESTAMP(3)", LocalTime),
    ("date_trunc('second', now())", LocalTime),
    ("('now'::text)::timestamp(0)", LocalTime),
    ("timezone('utc', now())", UtcTime),
    ("(now() AT TIME ZONE 'UTC')", UtcTime),
    ("CURRENT_DATE", LocalDate),
    ("now()::date", LocalDate),
    ("('now'::text)::date", LocalDate),
    ("date_trunc('day', now())", LocalDate),
    ("(now() AT TIME ZONE 'utc')::date", UtcDate),
];

fn get_unix_time() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// `stored_seconds` is the stored wall-clock time, counted as if it were UTC.
#[track_caller]
fn assert_stored_time(stored_seconds: f64, (sql, expected): (&str, Expected)) {
    let now = get_unix_time() + if matches!(expected, LocalTime | LocalDate) { UTC_OFFSET_SECONDS } else { 0.0 };
    let age = now - stored_seconds;
    let is_correct = match expected {
        LocalTime | UtcTime => age.abs() < TOLERANCE_SECONDS,
        LocalDate | UtcDate => {
            stored_seconds % SECONDS_PER_DAY == 0.0 && (0.0..SECONDS_PER_DAY + TOLERANCE_SECONDS).contains(&age)
        }
    };
    assert!(is_correct, "{sql} should give {expected:?}, but is {age} s old");
}

fn build_table(column_type: &str, defaults: &[(&str, Expected)]) -> String {
    let columns = defaults.iter().enumerate().map(|(index, (sql, _))| format!("c{index} {column_type} DEFAULT {sql}"));
    format!("CREATE TABLE t (id INTEGER, {})", columns.collect::<Vec<_>>().join(", "))
}

#[track_caller]
fn create_without_omissions(directory: &TestDirectory, engine: Engine) -> TestDatabase {
    let target = TestDatabase::new(engine);
    let result = import_with_create(directory, &target, &[]);
    assert!(!result.assert_success().stdout.contains("not created"), "{}", result.stdout);
    target
}

#[track_caller]
fn assert_defaults_on_postgres(directory: &TestDirectory, defaults: &[(&str, Expected)]) {
    let target = create_without_omissions(directory, Engine::Postgres);
    target.run_script(&format!("SET TIME ZONE '{TIME_ZONE}';\nINSERT INTO t (id) VALUES (1)"));
    for (index, &default) in defaults.iter().enumerate() {
        assert_stored_time(
            target.query_rows(&format!("SELECT extract(epoch FROM c{index}) FROM t"))[0].parse().unwrap(),
            default,
        );
    }
}

fn postgres_defaults_keep_zone_and_truncation() {
    let directory =
        export_bundle(&TestDatabase::with_script(Engine::Postgres, &build_table("timestamp", &POSTGRES_DEFAULTS)));
    assert_defaults_on_postgres(&directory, &POSTGRES_DEFAULTS);
    let target = create_without_omissions(&directory, Engine::Sqlite);
    let insert =
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('INSERT INTO t (id) VALUES (1)'); c.commit()";
    CommandOutput::from_command(build_python_command().env("TZ", "KIR-14").args([
        "-c",
        insert,
        target.url.trim_start_matches("sqlite:"),
    ]))
    .assert_success();
    for (index, default) in POSTGRES_DEFAULTS.into_iter().enumerate() {
        assert_stored_time(
            target.query_rows(&format!("SELECT strftime('%s', c{index}) FROM t"))[0].parse().unwrap(),
            default,
        );
    }
}

/// The defaults are in the form that each server's catalog has, which the emulators do not reproduce.
fn sql_server_and_oracle_defaults_keep_zone_and_truncation() {
    let sql_server_defaults = [
        ("(getdate())", LocalTime),
        ("(sysdatetime())", LocalTime),
        ("(sysdatetimeoffset())", LocalTime),
        ("(getutcdate())", UtcTime),
        ("(sysutcdatetime())", UtcTime),
        ("(CONVERT([datetime2](3),sysutcdatetime()))", UtcTime),
        ("((sysdatetimeoffset() AT TIME ZONE 'UTC'))", UtcTime),
        ("(CONVERT([date],getdate()))", LocalDate),
        ("(CONVERT([date],getdate(),(0)))", LocalDate),
        ("(dateadd(day,datediff(day,(0),getdate()),(0)))", LocalDate),
        ("(CONVERT([date],getutcdate(),0))", UtcDate),
    ];
    let oracle_defaults = [
        ("SYSDATE ", LocalTime),
        ("sysdate -- creation time\n", LocalTime),
        ("SYSTIMESTAMP", LocalTime),
        ("CURRENT_DATE", LocalTime),
        ("CAST(SYSTIMESTAMP AS DATE)", LocalTime),
        ("SYS_EXTRACT_UTC(SYSTIMESTAMP)", UtcTime),
        ("CAST(SYSTIMESTAMP AT TIME ZONE 'UTC' AS TIMESTAMP(3))", UtcTime),
        ("TRUNC(SYSDATE)", LocalDate),
        ("TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'DD')", UtcDate),
    ];
    for (engine, types, defaults) in [
        ("mssql", ["int", "datetime2(6)"], &sql_server_defaults[..]),
        ("oracle", ["NUMBER(9)", "TIMESTAMP(6)"], &oracle_defaults),
    ] {
        let table = build_table("timestamp", &vec![("NULL", LocalTime); defaults.len()]);
        let directory = export_bundle(&TestDatabase::with_script(Engine::Postgres, &table));
        let mut manifest = directory.read_manifest("bundle");
        manifest["origin"]["engine"] = json!(engine);
        let columns = &mut manifest["tables"][0]["columns"];
        columns[0]["native_type"] = json!(types[0]);
        for (index, (sql, _)) in defaults.iter().enumerate() {
            columns[index + 1]["default"] = json!(sql);
            columns[index + 1]["native_type"] = json!(types[1]);
        }
        directory.write("bundle/manifest.json", manifest.to_string());
        assert_defaults_on_postgres(&directory, defaults);
        let script = directory.run_ibb(&["schema", "bundle", "--into-schema", "app"]);
        assert!(!script.assert_success().stdout.contains("not created"), "{}", script.stdout);
    }
}

fn oracle_default_on_null_is_listed_as_not_created() {
    let directory = export_bundle(&TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (n INTEGER DEFAULT 1)"));
    let mut manifest = directory.read_manifest("bundle");
    manifest["origin"]["engine"] = json!("oracle");
    manifest["tables"][0]["columns"][0]["native"] = json!({"on_null": ""});
    directory.write("bundle/manifest.json", manifest.to_string());
    directory
        .run_ibb(&["import", "bundle", "sqlite:out.db", "--create"])
        .assert_exit_code(0, &["not created: ON NULL of t.n"]);
}

fn sqlite_defaults_keep_zone_and_truncation() {
    let defaults = [
        ("CURRENT_TIMESTAMP", UtcTime),
        ("(datetime('now'))", UtcTime),
        ("(strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))", UtcTime),
        ("(unixepoch())", UtcTime),
        ("(datetime('now', 'localtime'))", LocalTime),
        ("(datetime(CURRENT_TIMESTAMP, 'localtime'))", LocalTime),
        ("CURRENT_DATE", UtcDate),
        ("(date('now', 'localtime'))", LocalDate),
    ];
    assert_defaults_on_postgres(
        &export_bundle(&TestDatabase::with_script(Engine::Sqlite, &build_table("DATETIME", &defaults))),
        &defaults,
    );
}

fn text_and_epoch_defaults_keep_their_format(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER, plain VARCHAR(30) DEFAULT CURRENT_TIMESTAMP,
            iso VARCHAR(30) DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')), calendar_day VARCHAR(30) DEFAULT CURRENT_DATE,
            seconds INTEGER DEFAULT (unixepoch()), milliseconds INTEGER DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER)),
            julian REAL DEFAULT (julianday('now')), created DATETIME DEFAULT CURRENT_TIMESTAMP, created_on DATE DEFAULT CURRENT_DATE)",
    );
    let target = create_without_omissions(&export_bundle(&source), engine);
    target.run_script("INSERT INTO t (id) VALUES (1)");
    let texts =
        target.query_rows("SELECT plain, iso, calendar_day FROM t")[0].replace(|c: char| c.is_ascii_digit(), "9");
    assert_eq!(texts, "9999-99-99 99:99:99|9999-99-99T99:99:99.999Z|9999-99-99");
    let numbers = target.query_rows("SELECT seconds, milliseconds / 1000, (julian - 2440587.5) * 86400 FROM t");
    for number in numbers[0].split('|') {
        assert_stored_time(number.parse().unwrap(), (&numbers[0], UtcTime));
    }
    assert_eq!(target.query_rows("SELECT COUNT(*) FROM t WHERE created >= created_on"), ["1"]);
}

fn lists_a_shifted_time_as_omitted() {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (expires timestamp DEFAULT now() + interval '1 day', tokyo timestamp DEFAULT timezone('Asia/Tokyo', now()),
            month timestamp DEFAULT date_trunc('month', now()))",
    );
    let target = TestDatabase::new(Engine::Sqlite);
    import_with_create(&export_bundle(&source), &target, &[]).assert_exit_code(0, &["t.expires", "t.tokyo", "t.month"]);
    assert_eq!(target.query_rows("INSERT INTO t DEFAULT VALUES RETURNING *"), ["NULL|NULL|NULL"]);
}

engine_tests![text_and_epoch_defaults_keep_their_format];
tests![
    oracle_default_on_null_is_listed_as_not_created,
    postgres_defaults_keep_zone_and_truncation,
    sql_server_and_oracle_defaults_keep_zone_and_truncation,
    sqlite_defaults_keep_zone_and_truncation,
    lists_a_shifted_time_as_omitted,
];
