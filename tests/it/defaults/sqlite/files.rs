//! A file's identity, its statistics, and the constraints that it did not enforce.

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine::Sqlite, TestDatabase},
    support::{skip, tests},
};

fn file_is_recognised_through_a_hard_link_but_not_as_a_copy() {
    if !cfg!(unix) {
        skip("inode numbers need Unix");
    }
    let source = TestDatabase::with_script(Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY)");
    let path = source.url.strip_prefix("sqlite:").unwrap();
    let directory = export_bundle(&source);
    std::fs::hard_link(path, directory.join_path("link.db")).unwrap();
    std::fs::copy(path, directory.join_path("copy.db")).unwrap();
    directory.run_ibb(&["import", "bundle", "sqlite:link.db"]).assert_failure("protected_target", &["--allow-origin"]);
    directory.run_ibb(&["import", "bundle", "sqlite:copy.db"]).assert_success();
}

fn statistics_are_refreshed_only_for_imported_tables() {
    let define_table = |index| format!("CREATE TABLE t{index} (n);\nINSERT INTO t{index} VALUES (1), (2);\n");
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, &(0..40).map(define_table).collect::<String>()));
    for flags in ["--create", "--create --mode sync"] {
        let target = TestDatabase::with_script(
            Sqlite,
            "CREATE TABLE analyzed (n);
             INSERT INTO analyzed VALUES (1);
             ANALYZE;
             INSERT INTO analyzed VALUES (2), (3);
             CREATE TABLE unanalyzed AS SELECT 1 AS n",
        );
        import_bundle(&directory, &target, flags).assert_success();
        assert_eq!(target.query_rows("SELECT count(*) FROM sqlite_stat1 WHERE tbl GLOB 't*' AND stat = '2'"), ["40"]);
        assert_eq!(target.query_rows("SELECT tbl, stat FROM sqlite_stat1 WHERE tbl NOT GLOB 't*'"), ["analyzed|1"]);
    }
}

fn orphans_of_the_source_load_with_the_suggested_flag() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE parent (id INTEGER PRIMARY KEY);
         CREATE TABLE child (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES parent);
         INSERT INTO child VALUES (1, 7)",
    );
    let directory = export_bundle(&source);
    let target = TestDatabase::new(Sqlite);
    import_bundle(&directory, &target, "--create").assert_failure("constraint_violation", &["--orphans leave"]);
    import_bundle(&directory, &target, "--create --orphans leave --verify").assert_success();
    assert_eq!(target.read_rows("child"), ["1|7"]);
    assert_eq!(target.dump_schema(), source.dump_schema());
}

fn rows_that_violate_source_check_are_rejected_with_suggested_flags() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE t (n INTEGER CHECK (n > 0));\nPRAGMA ignore_check_constraints = ON;\nINSERT INTO t VALUES (1), (-1)",
    );
    let directory = export_bundle(&source);
    let target = TestDatabase::new(Sqlite);
    import_bundle(&directory, &target, "--create")
        .assert_failure("constraint_violation", &["n > 0", "--rejects", "--max-rejects"]);
    import_bundle(&directory, &target, "--create --rejects rejects.csv --max-rejects 1").assert_success();
    assert_eq!(target.read_rows("t"), ["1"]);
}

tests![
    file_is_recognised_through_a_hard_link_but_not_as_a_copy,
    statistics_are_refreshed_only_for_imported_tables,
    orphans_of_the_source_load_with_the_suggested_flag,
    rows_that_violate_source_check_are_rejected_with_suggested_flags,
];
