//! Foreign keys: any dependency graph loads, and orphan rows are handled as `--orphans` specifies.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{servers::ServerFeature, support::engine_tests};

/// Tables that each reference two others or themselves, which gives cycles that share tables.
fn create_random_graph(engine: Engine, seed: u64, first_id: u32) -> TestDatabase {
    let db = TestDatabase::new(engine);
    let mut rng = StdRng::seed_from_u64(seed);
    let mut keys = String::new();
    for table in 0..5 {
        let references = ["a", "b"].map(|column| {
            format!("CONSTRAINT t{table}_{column} FOREIGN KEY ({column}) REFERENCES t{} (id)", rng.random_range(0..5))
        });
        // SQLite accepts foreign keys only in CREATE TABLE; the other engines need the parent table to exist first.
        let inline = if engine == Engine::Sqlite {
            format!(", {}", references.join(", "))
        } else {
            keys.extend(references.iter().map(|key| format!("ALTER TABLE t{table} ADD {key};\n")));
            String::new()
        };
        db.run_script(&format!("CREATE TABLE t{table} (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER{inline})"));
        db.insert_rows(
            &format!("t{table}"),
            (0..3).map(|row| {
                format!("{}, {}, {}", first_id + row, first_id + (row + 1) % 3, first_id + rng.random_range(0..3))
            }),
        );
    }
    db.run_script(&keys);
    db
}

fn loads_any_foreign_key_graph(engine: Engine) {
    for (seed, flags) in ["", "--constraints keep", "--constraints keep", "--orphans skip"].into_iter().enumerate() {
        let [source, target] = [1, 50].map(|first_id| create_random_graph(engine, seed as u64, first_id));
        let schema = target.dump_schema();
        import_bundle(&export_bundle(&source), &target, &format!("--mode replace {flags}")).assert_success();
        let rows = |db: &TestDatabase| (0..5).map(|table| db.read_rows(&format!("t{table}"))).collect::<Vec<_>>();
        assert_eq!(rows(&target), rows(&source), "seed {seed}");
        assert_eq!(target.dump_schema(), schema, "seed {seed}");
    }
}

fn does_not_modify_unselected_tables(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let target = create_shop(engine, SHOP, 1);
    source.run_script("UPDATE customer SET name = 'New' WHERE id = 1");
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    for flags in ["", "--constraints keep"] {
        // Deleting from `customer` would cascade to `purchase`.
        import_bundle(&directory, &target, &format!("--mode replace --table customer {flags}")).assert_success();
        assert_eq!(read_contents(&target), read_contents(&source));
        assert_eq!(target.dump_schema(), schema);
    }
    let mismatched_target = create_shop(engine, SHOP, 50);
    assert_import_rejected(
        &directory,
        &mismatched_target,
        "--mode replace --table customer",
        "constraint_violation",
        &["purchase", "orphans", "2 rows", "(50), (51)"],
    );
    assert_import_rejected(
        &directory,
        &mismatched_target,
        "--mode replace --table line",
        "constraint_violation",
        &["line", "orphans", "3 rows"],
    );
}

/// Customer 7 references a missing `boss`, and has a dependent purchase and line.
fn export_with_orphans(engine: Engine) -> (TestDatabase, TestDirectory) {
    let source = create_shop(engine, UNCONSTRAINED_SHOP, 1);
    source.run_script("INSERT INTO customer VALUES (7, 'Lost', 99);\nINSERT INTO purchase VALUES (8, 7, 1);\nINSERT INTO line VALUES (8, 1, 'x')");
    let directory = export_bundle(&source);
    (source, directory)
}

fn detects_orphans_before_deleting_target_rows(engine: Engine) {
    let directory = export_with_orphans(engine).1;
    let target = create_shop(engine, SHOP, 50);
    for flags in ["--mode replace", "--mode replace --constraints keep", "--mode replace --atomic"] {
        assert_import_rejected(
            &directory,
            &target,
            flags,
            "constraint_violation",
            &["customer_boss", "1 row", "id=7", "--orphans"],
        );
    }
}

fn writes_skipped_orphans_and_descendants_to_reject_file(engine: Engine) {
    let directory = export_with_orphans(engine).1;
    let target = create_shop(engine, SHOP, 50);
    let schema = target.dump_schema();
    import_bundle(&directory, &target, "--mode replace --orphans skip --rejects out.csv --verify")
        .assert_exit_code(0, &["rejected", "out.csv"]);
    assert_eq!(read_contents(&target), read_contents(&create_shop(engine, SHOP, 1)));
    assert_eq!(target.dump_schema(), schema);
    let reject_file = directory.read("out.csv");
    assert!(reject_file.lines().count() == 4 && reject_file.contains("Lost"), "{reject_file}");
}

fn orphans_leave_keeps_foreign_key_unvalidated_until_clean_import(engine: Engine) {
    let (source, directory) = export_with_orphans(engine);
    let target = create_shop(engine, SHOP, 50);
    target.server.require_feature(ServerFeature::UnvalidatedKeys);
    let schema = target.dump_schema();
    import_bundle(&directory, &target, "--mode replace --orphans leave")
        .assert_exit_code(0, &["customer_boss", "unvalidated"]);
    assert_eq!(read_contents(&target), read_contents(&source));
    assert!(engine == Engine::Sqlite || target.dump_schema() != schema);
    import_bundle(&export_bundle(&create_shop(engine, SHOP, 1)), &target, "--mode replace").assert_success();
    assert_eq!(target.dump_schema(), schema);
}

fn keep_constraints_continues_after_failure_and_skip_loaded_completes(engine: Engine) {
    let source = create_shop(engine, UNCONSTRAINED_SHOP, 1);
    let target = TestDatabase::with_script(engine, SHOP);
    source.run_script(
        "INSERT INTO purchase VALUES (8, 99, 1);\nCREATE TABLE apart (n INTEGER);\nINSERT INTO apart VALUES (1)",
    );
    target.server.require_feature(ServerFeature::CheckedLoads);
    target.run_script("CREATE TABLE apart (n INTEGER)");
    let schema = target.dump_schema();
    import_bundle(&export_bundle(&source), &target, "--constraints keep")
        .assert_failure("constraint_violation", &["purchase"]);
    // A SQLite import is one transaction.
    let expected = if engine == Engine::Sqlite { [0, 0, 0, 0] } else { [2, 0, 0, 1] };
    assert_eq!(["customer", "purchase", "line", "apart"].map(|table| target.read_rows(table).len()), expected);
    source.run_script("DELETE FROM purchase WHERE id = 8;\nUPDATE apart SET n = 2");
    import_bundle(&export_bundle(&source), &target, "--constraints keep --skip-loaded").assert_success();
    assert_eq!(read_contents(&target), read_contents(&source));
    assert_eq!(target.dump_schema(), schema);
    assert_eq!(target.read_rows("apart"), [if engine == Engine::Sqlite { "2" } else { "1" }]);
}

engine_tests![
    loads_any_foreign_key_graph,
    does_not_modify_unselected_tables,
    detects_orphans_before_deleting_target_rows,
    writes_skipped_orphans_and_descendants_to_reject_file,
    orphans_leave_keeps_foreign_key_unvalidated_until_clean_import,
    keep_constraints_continues_after_failure_and_skip_loaded_completes,
];
