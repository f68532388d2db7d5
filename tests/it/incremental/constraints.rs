//! `import --mode sync` with every constraint enabled.

use super::{Scenario, get_change_counts};
use crate::{
    servers::{Engine, TestDatabase},
    support::{engine_tests, tests},
};

const NOTES: &str =
    "CREATE TABLE notes (id INTEGER NOT NULL PRIMARY KEY, who INTEGER REFERENCES users (id) ON DELETE CASCADE)";

/// Only the target has `notes`, whose rows a cascade would remove.
fn create_users_scenario(engine: Engine, columns: &str, rows: &[&str]) -> Scenario {
    let table = |columns: &str| format!("CREATE TABLE users (id INTEGER NOT NULL PRIMARY KEY, {columns})");
    let unconstrained_columns = columns.replace(" UNIQUE", "");
    let scenario = Scenario::with_target(
        TestDatabase::with_script(engine, &format!("{};\n{NOTES}", table(columns))),
        &table(&unconstrained_columns),
    );
    scenario.insert_rows("users", rows);
    scenario.target.insert_rows("notes", ["1, 1", "2, 2"]);
    scenario
}

fn swaps_unique_values_without_cascading(engine: Engine) {
    let columns = "email VARCHAR(20) NOT NULL UNIQUE, seat INTEGER NOT NULL UNIQUE, badge INTEGER UNIQUE";
    let scenario = create_users_scenario(engine, columns, &["1, 'a', 1, 1", "2, 'b', 2, 2", "3, 'c', 3, 3"]);
    let edits = "DELETE FROM users;\nINSERT INTO users VALUES (1, 'b', 2, 2), (2, 'a', 3, 1), (4, 'c', 1, 3)";
    assert_eq!(get_change_counts(&scenario.sync_edits(edits), "users"), [1, 2, 1, 0]);
    scenario.assert_tables_equal(&["users"]);
    assert_eq!(scenario.target.read_rows("notes").len(), 2);
}

fn reinserts_rows_if_check_rejects_placeholder_values(engine: Engine) {
    let scenario = create_users_scenario(
        engine,
        "seat INTEGER NOT NULL UNIQUE CHECK (seat BETWEEN 1 AND 4)",
        &["1, 1", "2, 2", "3, 3", "4, 4"],
    );
    scenario.target.run_script("ALTER TABLE users ADD own INTEGER;\nUPDATE users SET own = id * 10");
    assert_eq!(
        get_change_counts(&scenario.sync_edits("UPDATE users SET seat = 7 - seat WHERE id > 2"), "users"),
        [0, 2, 0, 2]
    );
    assert_eq!(scenario.target.read_rows("users"), ["1|1|10", "2|2|20", "3|4|30", "4|3|40"]);
    let swapped = scenario.sync_edits("UPDATE users SET seat = 3 - seat WHERE id <= 2");
    // Oracle cannot suspend the foreign key, but checks unique keys only when a statement ends. Its emulator does not.
    if engine == Engine::Oracle && scenario.target.server.is_emulator() {
        swapped.assert_failure("constraint_violation", &["other rows reference them"]);
    } else {
        assert_eq!(get_change_counts(&swapped, "users"), [0, 2, 0, 2]);
        assert_eq!(scenario.target.read_rows("users"), ["1|2|10", "2|1|20", "3|4|30", "4|3|40"]);
    }
    assert_eq!(scenario.target.read_rows("notes").len(), 2);
}

fn delete_does_not_cascade_to_other_table(engine: Engine) {
    let scenario = create_users_scenario(engine, "name VARCHAR(5)", &["1, 'a'", "2, 'b'", "3, 'c'"]);
    scenario
        .sync_edits("DELETE FROM users WHERE id > 1")
        .assert_failure("constraint_violation", &["1 row of", "notes", "refer to"]);
    assert_eq!(scenario.target.read_rows("users").len(), 3);
    assert_eq!(scenario.target.read_rows("notes").len(), 2);
}

fn repoints_child_to_replacement_parent(engine: Engine) {
    let scenario = Scenario::new(
        engine,
        &format!("CREATE TABLE users (id INTEGER NOT NULL PRIMARY KEY, email VARCHAR(9) NOT NULL UNIQUE);\n{NOTES}"),
    );
    scenario.insert_rows("users", &["1, 'a'"]);
    scenario.insert_rows("notes", &["1, 1"]);
    assert_eq!(
        get_change_counts(&scenario.sync_edits("UPDATE users SET id = 2;\nUPDATE notes SET who = 2"), "notes"),
        [0, 1, 0, 0]
    );
    scenario.assert_tables_equal(&["users", "notes"]);
}

fn rejects_orphan_row(engine: Engine) {
    let scenario = Scenario::new(engine, &format!("CREATE TABLE users (id INTEGER NOT NULL PRIMARY KEY);\n{NOTES}"));
    scenario
        .sync_edits("INSERT INTO users VALUES (1);\nINSERT INTO notes VALUES (1, 2)")
        .assert_failure("constraint_violation", &["notes"]);
    assert!(scenario.target.read_rows("users").is_empty());
}

fn sqlite_accepts_orphans_with_orphans_leave() {
    let scenario = Scenario::new(Engine::Sqlite, &format!("CREATE TABLE users (id INTEGER PRIMARY KEY);\n{NOTES}"));
    scenario.insert_rows("users", &["1"]);
    scenario.insert_rows("notes", &["1, 1"]);
    let bundle = scenario.export_bundle("DELETE FROM users;\nINSERT INTO notes VALUES (2, 2)");
    scenario.import_bundle(&bundle, &["--mode", "sync", "--orphans", "leave"]).assert_success();
    scenario.assert_tables_equal(&["users", "notes"]);
}

fn inserts_and_deletes_rows_in_foreign_key_cycles(engine: Engine) {
    let tables = "CREATE TABLE teams (id INTEGER NOT NULL PRIMARY KEY, chief INTEGER);
        CREATE TABLE staff (id INTEGER NOT NULL PRIMARY KEY, team INTEGER NOT NULL REFERENCES teams (id), boss INTEGER REFERENCES staff (id))";
    let scenario = Scenario::new(engine, tables);
    if engine != Engine::Sqlite {
        scenario
            .target
            .run_script("ALTER TABLE teams ADD CONSTRAINT teams_chief FOREIGN KEY (chief) REFERENCES staff (id)");
    }
    for edits in [
        "INSERT INTO teams VALUES (1, 2);\nINSERT INTO staff VALUES (1, 1, 2), (2, 1, 3), (3, 1, 1)",
        "INSERT INTO teams VALUES (2, 4);\nINSERT INTO staff VALUES (4, 2, 4);\nUPDATE staff SET boss = 4 WHERE id = 3",
        "DELETE FROM teams WHERE id = 1;\nDELETE FROM staff WHERE team = 1",
    ] {
        scenario.sync_edits(edits).assert_success();
        scenario.assert_tables_equal(&["teams", "staff"]);
    }
}

fn key_case_change_is_update() {
    let tables = "CREATE TABLE states (code TEXT COLLATE NOCASE NOT NULL PRIMARY KEY);
        CREATE TABLE towns (state TEXT REFERENCES states ON DELETE CASCADE)";
    let scenario = Scenario::new(Engine::Sqlite, tables);
    scenario.insert_rows("states", &["'ca'"]);
    scenario.insert_rows("towns", &["'ca'"]);
    assert_eq!(get_change_counts(&scenario.sync_edits("UPDATE states SET code = 'CA'"), "states"), [0, 1, 0, 0]);
    scenario.assert_tables_equal(&["states", "towns"]);
}

fn resolves_conflicts_on_partial_and_expression_indexes() {
    let table = "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, email VARCHAR(40) NOT NULL, who INTEGER NOT NULL, main INTEGER NOT NULL)";
    for engine in [Engine::Sqlite, Engine::Postgres] {
        let scenario = Scenario::new(engine, table);
        scenario
            .target
            .run_script("CREATE UNIQUE INDEX a ON t (lower(email));\nCREATE UNIQUE INDEX b ON t (who) WHERE main = 1");
        scenario.insert_rows("t", &["1, 'a', 1, 0", "2, 'b', 1, 1"]);
        scenario
            .sync_edits("UPDATE t SET main = 1 - main, email = CASE id WHEN 1 THEN 'B' ELSE 'A' END")
            .assert_success();
        scenario.assert_tables_equal(&["t"]);
    }
}

fn update_does_not_cascade_to_unchanged_rows() {
    let table = "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, code INTEGER UNIQUE)";
    let scenario = Scenario::new(Engine::Postgres, table);
    scenario.insert_rows("t", &["1, 10"]);
    scenario.target.run_script(
        "CREATE TABLE uses (code int REFERENCES t (code) ON UPDATE CASCADE);\nINSERT INTO uses VALUES (10)",
    );
    scenario.sync_edits("UPDATE t SET code = 11").assert_failure("constraint_violation", &["would cascade", "uses"]);
    assert_eq!(scenario.target.read_rows("uses"), ["10"]);
}

fn on_conflict_replace_clause_deletes_no_row() {
    let target = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER UNIQUE ON CONFLICT REPLACE)",
    );
    let scenario = Scenario::with_target(target, "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER)");
    scenario.insert_rows("t", &["1, 1", "2, 2"]);
    scenario
        .import_bundle(&scenario.export_bundle("UPDATE t SET code = 1"), &["--mode", "sync"])
        .assert_failure("unique_violation", &["UNIQUE"]);
    assert_eq!(scenario.target.read_rows("t"), ["1|1", "2|2"]);
}

fn cyclic_delete_does_not_cascade_to_third_table() {
    let tables =
        "CREATE TABLE a (id INTEGER PRIMARY KEY, b INTEGER);\nCREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER)";
    for referenced_table in ["a", "b"] {
        let scenario = Scenario::new(Engine::Postgres, tables);
        scenario.target.run_script(&format!(
            "INSERT INTO a VALUES (1, 1);\nINSERT INTO b VALUES (1, 1);
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b ON DELETE CASCADE DEFERRABLE;
        ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a ON DELETE CASCADE DEFERRABLE;
        CREATE TABLE uses (id int REFERENCES {referenced_table} ON DELETE CASCADE);\nINSERT INTO uses VALUES (1)"
        ));
        scenario.sync_edits("").assert_failure("constraint_violation", &["uses", "refer to"]);
        assert_eq!(scenario.target.read_rows("uses"), ["1"]);
    }
}

fn update_does_not_cascade_through_changed_table() {
    let tables = "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER UNIQUE);
        CREATE TABLE m (id INTEGER PRIMARY KEY, code INTEGER UNIQUE REFERENCES t (code) ON UPDATE CASCADE);
        INSERT INTO t VALUES (1, 10);\nINSERT INTO m VALUES (1, 10)";
    let scenario = Scenario::new(Engine::Postgres, tables);
    scenario.target.run_script("CREATE TABLE uses (code int REFERENCES m (code) ON UPDATE CASCADE)");
    scenario.target.insert_rows("uses", ["10"]);
    scenario
        .sync_edits("UPDATE t SET code = 11;\nUPDATE m SET code = 11")
        .assert_failure("constraint_violation", &["would cascade", "uses"]);
    assert_eq!(scenario.target.read_rows("uses"), ["10"]);
}

fn update_does_not_cascade_to_target_only_column() {
    let tables = "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER UNIQUE);
        CREATE TABLE m (id INTEGER PRIMARY KEY, n INTEGER);
        INSERT INTO t VALUES (1, 10);\nINSERT INTO m VALUES (1, 1)";
    let scenario = Scenario::new(Engine::Postgres, tables);
    scenario
        .target
        .run_script("ALTER TABLE m ADD own int REFERENCES t (code) ON UPDATE SET NULL;\nUPDATE m SET own = 10");
    scenario
        .sync_edits("UPDATE t SET code = 11;\nUPDATE m SET n = 2")
        .assert_failure("constraint_violation", &["would cascade"]);
    assert_eq!(scenario.target.read_rows("m"), ["1|1|10"]);
}

fn placeholder_value_does_not_cascade() {
    let table = "CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, n INTEGER NOT NULL)";
    let scenario = Scenario::new(Engine::Postgres, table);
    scenario.insert_rows("t", &["1, 5, 1", "2, 5, 2"]);
    scenario.target.run_script(
        "ALTER TABLE t ADD UNIQUE (a, id), ADD UNIQUE (a, n);
        CREATE TABLE uses (a int, id int, FOREIGN KEY (a, id) REFERENCES t (a, id) ON UPDATE CASCADE);
        INSERT INTO uses VALUES (5, 1)",
    );
    scenario.sync_edits("UPDATE t SET n = 3 - n").assert_success();
    scenario.assert_tables_equal(&["t"]);
    assert_eq!(scenario.target.read_rows("uses"), ["5|1"]);
}

fn unique_conflict_with_deleted_row_preserves_child_rows() {
    let scenario = Scenario::new(Engine::Postgres, "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER UNIQUE)");
    scenario.insert_rows("t", &["1, 10"]);
    scenario.target.run_script("CREATE TABLE uses (code int REFERENCES t (code) ON UPDATE CASCADE)");
    scenario.target.insert_rows("uses", ["10"]);
    scenario.sync_edits("UPDATE t SET id = 2").assert_success();
    scenario.assert_tables_equal(&["t"]);
    assert_eq!(scenario.target.read_rows("uses"), ["10"]);
}

fn resolves_computed_column_conflict_without_cascading() {
    let scenario = Scenario::new(Engine::Postgres, "CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT NOT NULL)");
    scenario.insert_rows("t", &["1, 'a'", "2, 'b'"]);
    scenario.target.run_script("ALTER TABLE t ADD low text GENERATED ALWAYS AS (lower(email)) STORED UNIQUE");
    scenario.sync_edits("UPDATE t SET email = CASE id WHEN 1 THEN 'B' ELSE 'A' END").assert_success();
    assert_eq!(scenario.target.read_rows("t"), ["1|B|b", "2|A|a"]);
    scenario.target.run_script("CREATE TABLE uses (low text REFERENCES t (low) ON UPDATE CASCADE)");
    scenario.target.insert_rows("uses", ["'a'"]);
    scenario
        .sync_edits("UPDATE t SET email = 'z' WHERE id = 2")
        .assert_failure("constraint_violation", &["would cascade", "uses"]);
    assert_eq!(scenario.target.read_rows("uses"), ["a"]);
}

engine_tests![
    swaps_unique_values_without_cascading,
    reinserts_rows_if_check_rejects_placeholder_values,
    delete_does_not_cascade_to_other_table,
    repoints_child_to_replacement_parent,
    rejects_orphan_row,
    inserts_and_deletes_rows_in_foreign_key_cycles,
];
tests![
    sqlite_accepts_orphans_with_orphans_leave,
    key_case_change_is_update,
    resolves_conflicts_on_partial_and_expression_indexes,
    update_does_not_cascade_to_unchanged_rows,
    on_conflict_replace_clause_deletes_no_row,
    cyclic_delete_does_not_cascade_to_third_table,
    update_does_not_cascade_through_changed_table,
    update_does_not_cascade_to_target_only_column,
    placeholder_value_does_not_cascade,
    unique_conflict_with_deleted_row_preserves_child_rows,
    resolves_computed_column_conflict_without_cascading,
];
