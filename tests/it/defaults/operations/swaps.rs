//! The tables that a swap did not stage.

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{
        Engine::{self, Postgres, Sqlite},
        ServerFeature, TestDatabase, connect,
    },
    support::{CommandOutput, PausedProcess, TestDirectory, engine_tests, get_repository_path, tests},
};

const NIGHT_TABLE: &str = "CREATE TABLE night (n INTEGER PRIMARY KEY)";

struct SwapFixture {
    directory: TestDirectory,
    live: TestDatabase,
}

impl SwapFixture {
    /// `night` has 0 on the live side and 1 on the staging side. `remark` is equal on both.
    fn from_staged_import(engine: Engine, job: &str) -> Self {
        let live = TestDatabase::with_script(
            engine,
            &format!("{NIGHT_TABLE};\nCREATE TABLE remark (id INTEGER PRIMARY KEY, body VARCHAR(9))"),
        );
        live.server.require_feature(ServerFeature::DatabaseSwap);
        live.run_script("INSERT INTO night VALUES (0);\nINSERT INTO remark VALUES (1, 'old')");
        live.server.prepare_staging_database();
        let directory =
            export_bundle(&TestDatabase::with_script(Sqlite, &format!("{NIGHT_TABLE};\nINSERT INTO night VALUES (1)")));
        directory.write("ibb.toml", job);
        import_bundle(&directory, &live, "--stage").assert_success();
        Self { directory, live }
    }

    fn run_swap(&self, flags: &[&str]) -> CommandOutput {
        self.directory.run_ibb(&[&["swap", &self.live.url], flags].concat())
    }

    /// Runs `sql` as the owner of the live tables, because the reader's schema may have only synonyms.
    fn execute_as_owner(&self, sql: &str) {
        let database = ibb::testing::engine::connection_string::open(&self.live.url).unwrap();
        let live = database.open_swap(Default::default()).unwrap().get_live_database().unwrap();
        live.connect_target(Default::default()).unwrap().execute(sql).unwrap();
    }
}

fn swap_fails_or_keeps_rows_written_after_staging(engine: Engine) {
    let fixture = SwapFixture::from_staged_import(engine, "");
    fixture.execute_as_owner("UPDATE remark SET body = 'new'");
    fixture.run_swap(&[]).assert_failure("precondition_failed", &["remark", "--unstaged-tables"]);
    assert_eq!(fixture.live.read_rows("night"), ["0"]);
    fixture.run_swap(&["--unstaged-tables", "keep-live"]).assert_exit_code(0, &["live rows were kept"]);
    assert_eq!(fixture.live.read_rows("night"), ["1"]);
    assert_eq!(fixture.live.read_rows("remark"), ["1|new"]);

    fixture.execute_as_owner("INSERT INTO remark VALUES (2, 'later')");
    fixture.run_swap(&["--back"]).assert_failure("precondition_failed", &["remark", "2 live rows"]);
    fixture.run_swap(&["--back", "--unstaged-tables", "keep-staged"]).assert_exit_code(0, &["remark was not staged"]);
    assert_eq!(fixture.live.read_rows("night"), ["0"]);
    assert_eq!(fixture.live.read_rows("remark"), ["1|new"]);
}

fn swap_accepts_unstaged_table_that_is_equal(engine: Engine) {
    let fixture = SwapFixture::from_staged_import(engine, "");
    if fixture.live.server.is_emulator() {
        crate::support::skip("the emulator's staging database starts without the live rows");
    }
    fixture.run_swap(&[]).assert_success();
    assert_eq!(fixture.live.read_rows("night"), ["1"]);
}

fn swap_is_reverted_after_write_that_follows_comparison() {
    for (engine, setting) in
        [(Postgres, "SELECT 1"), (Sqlite, "PRAGMA journal_mode = DELETE"), (Sqlite, "PRAGMA journal_mode = WAL")]
    {
        let fixture = SwapFixture::from_staged_import(engine, "");
        connect(&fixture.live.url).query(setting).unwrap();
        let paused = PausedProcess::spawn_ibb(&fixture.directory, "swap-checked", &["swap", &fixture.live.url]);
        fixture.live.run_script("INSERT INTO remark VALUES (2, 'late')");
        paused
            .resume()
            .assert_failure("concurrent_change", &["remark changed during the swap", "Every target is unchanged"]);
        assert_eq!(fixture.live.read_rows("night"), ["0"]);
        assert_eq!(fixture.live.read_rows("remark"), ["1|old", "2|late"]);
    }
}

fn swap_compares_rows_outside_staged_where() {
    let fixture = SwapFixture::from_staged_import(Postgres, "import.tables.night.where = 'n < 10'");
    fixture.execute_as_owner("INSERT INTO night VALUES (50)");
    fixture.run_swap(&[]).assert_failure("precondition_failed", &["night outside its `where`"]);
    fixture.run_swap(&["--unstaged-tables", "keep-live"]).assert_success();
    assert_eq!(fixture.live.read_rows("night"), ["1", "50"]);
}

fn swap_fails_instead_of_discarding_data_outside_catalog() {
    for (engine, definition, write, expected) in [
        (Sqlite, "CREATE VIRTUAL TABLE note USING fts5(body)", "INSERT INTO note VALUES ('new')", "virtual table note"),
        (Postgres, "", "SELECT lo_from_bytea(0, 'new')", "large objects"),
    ] {
        let live = TestDatabase::with_script(engine, &format!("{NIGHT_TABLE};\n{definition}"));
        let directory =
            export_bundle(&TestDatabase::with_script(Sqlite, &format!("{NIGHT_TABLE};\nINSERT INTO night VALUES (1)")));
        import_bundle(&directory, &live, "--stage").assert_success();
        directory.run_ibb(&["swap", &live.url]).assert_success();
        live.run_script(write);
        directory
            .run_ibb(&["swap", &live.url, "--back", "--unstaged-tables", "keep-live"])
            .assert_failure("precondition_failed", &[expected]);
        assert_eq!(live.read_rows("night"), ["1"]);
    }
}

fn swap_reads_row_filter_from_journal_fixture() {
    let directory = TestDirectory::new();
    let dump = std::fs::read_to_string(get_repository_path("fixtures/journals/format-1/row-filter.sql")).unwrap();
    for name in ["shop.db", "shop_load.db"] {
        directory.write(name, "");
        connect(&format!("sqlite:{}", directory.join_path(name).display())).execute(&dump).unwrap();
    }
    let mut live = connect(&format!("sqlite:{}", directory.join_path("shop.db").display()));
    live.execute("DROP TABLE _ibb_journal; INSERT INTO orders (id) VALUES (100)").unwrap();
    directory
        .run_ibb(&["swap", "sqlite:shop.db"])
        .assert_failure("precondition_failed", &["orders outside its `where` (1 live row"]);
    directory
        .run_ibb(&["swap", "sqlite:shop.db", "--unstaged-tables", "keep-live"])
        .assert_failure("untrusted_sql", &["--trust-journal"]);
}

engine_tests![swap_fails_or_keeps_rows_written_after_staging, swap_accepts_unstaged_table_that_is_equal];
tests![
    swap_is_reverted_after_write_that_follows_comparison,
    swap_compares_rows_outside_staged_where,
    swap_fails_instead_of_discarding_data_outside_catalog,
    swap_reads_row_filter_from_journal_fixture
];
