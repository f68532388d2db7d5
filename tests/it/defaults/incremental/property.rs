//! Sends random schemas and changes through replace, sync, delta and history. The server compares the result with
//! tables that it filled from `INSERT` statements. `IBB_TEST_SEEDS=FIRST..END` runs other seeds.

use std::ops::Range;

use ibb::testing::engine::sqlite;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::generator::{GeneratedSchema, SchemaFeatures};
use crate::{
    incremental::Scenario,
    servers::{Engine, Role, TestDatabase},
    support::{CommandOutput, engine_tests, tests},
};

fn get_seeds(engine: Engine) -> Range<u64> {
    let is_fast = matches!(engine, Engine::Sqlite | Engine::Postgres);
    let text = std::env::var("IBB_TEST_SEEDS").unwrap_or(if is_fast { "0..4" } else { "0..1" }.to_owned());
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// The tables `t0`, `t1`, … with their keys.
fn build_ddl(schema: &GeneratedSchema, engine: Engine) -> String {
    let mut statements = Vec::new();
    let mut alterations = Vec::new();
    for (index, table) in schema.tables.iter().enumerate() {
        let mut items = [table.format_column_definitions(), table.format_keys()].concat();
        if engine == Engine::Sqlite {
            items.extend(table.format_foreign_keys());
        } else {
            alterations.extend(table.format_foreign_keys().iter().map(|key| format!("ALTER TABLE t{index} ADD {key}")));
        }
        statements.push(format!("CREATE TABLE t{index} ({})", items.join(", ")));
    }
    [statements, alterations].concat().join(";\n")
}

/// With `role`, sync and deltas run without the privilege to alter the tables.
fn run_seed(engine: Engine, seed: u64, role: Option<&Role>) {
    let mut random = StdRng::seed_from_u64(seed * 4 + engine as u64);
    let features = SchemaFeatures {
        has_not_null_cycles: engine != Engine::Oracle,
        has_all_actions: matches!(engine, Engine::Postgres | Engine::Sqlite),
        has_many_nulls_in_unique_keys: engine != Engine::Mssql,
        has_bigint: engine != Engine::Oracle,
    };
    let mut schema = GeneratedSchema::generate(&mut random, features);
    let ddl = build_ddl(&schema, engine);
    let scene = Scenario::with_target(TestDatabase::with_script(engine, &ddl), &build_ddl(&schema, Engine::Sqlite));
    let history = Scenario::with_target(TestDatabase::new(engine), "");
    let dialect = scene.target.connect().dialect();
    for (index, table) in schema.tables.iter().enumerate() {
        scene
            .target
            .run_script(&format!("CREATE TABLE expected{index} ({})", table.format_column_definitions().join(", ")));
    }
    let mut modes = ["sync", "sync", "delta", "delta", "replace"];
    let mut url = scene.target.url.clone();
    if let Some(role) = role {
        let name = &role.name;
        scene
            .target
            .run_script(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {name}"));
        scene.target.run_script(&format!("GRANT CREATE ON SCHEMA public TO {name}"));
        url = role.build_url(&scene.target);
        modes[4] = "sync";
    }
    modes.shuffle(&mut random);
    let target_schema = scene.target.dump_schema();

    let mut old_bundle = scene.export_bundle("");
    let mut states = Vec::new();
    for (day, mode) in (1..).zip(modes) {
        let old_rows: Vec<_> = schema.tables.iter().map(|table| table.format_rows(sqlite::DIALECT)).collect();
        schema.mutate_rows(&mut random);
        for (index, table) in schema.tables.iter().enumerate() {
            scene.source.run_script(&format!("DELETE FROM t{index}"));
            scene.source.insert_rows(&format!("t{index}"), table.format_rows(sqlite::DIALECT));
            scene.target.run_script(&format!("DELETE FROM expected{index}"));
            scene.target.insert_rows(&format!("expected{index}"), table.format_rows(dialect));
        }
        let new_rows: Vec<_> = schema.tables.iter().map(|table| table.format_rows(sqlite::DIALECT)).collect();
        let context = format!("seed {seed}, day {day}, {mode}\n{ddl}\nold: {old_rows:#?}\nnew: {new_rows:#?}");
        let assert_success = |command_output: CommandOutput| {
            assert_eq!(command_output.exit_code, Some(0), "{}{}{context}", command_output.stderr, command_output.stdout)
        };
        let bundle = scene.export_bundle("");
        if mode == "delta" {
            let delta = format!("delta{day}");
            assert_success(scene.write_delta(&old_bundle, &bundle, &delta, &[]));
            assert_success(scene.directory.run_ibb(&["import", &delta, &url]));
        } else {
            assert_success(scene.directory.run_ibb(&["import", &bundle, &url, "--mode", mode]));
        }
        let read_tables = |prefix: &str| {
            Vec::from_iter((0..schema.tables.len()).map(|index| scene.target.read_rows(&format!("{prefix}{index}"))))
        };
        let expected = read_tables("expected");
        assert_eq!(read_tables("t"), expected, "{context}");
        if role.is_none() {
            assert_success(history.import_history(scene.directory.join_path(&bundle).to_str().unwrap(), day));
            states.push(expected);
        }
        old_bundle = bundle;
    }
    assert_eq!(scene.target.dump_schema(), target_schema, "seed {seed}");
    for (day, expected) in (1..).zip(states) {
        for (index, table) in schema.tables.iter().enumerate() {
            let actual = history.query_as_of(day, &format!("t{index}"), &table.format_column_names());
            assert_eq!(actual, expected[index], "seed {seed}, history of t{index} on day {day}\n{ddl}");
        }
    }
}

fn random_changes_are_applied_to_target(engine: Engine) {
    get_seeds(engine).for_each(|seed| run_seed(engine, seed, None));
}

fn random_changes_need_no_ddl_privilege() {
    let role = Role::new();
    get_seeds(Engine::Postgres).for_each(|seed| run_seed(Engine::Postgres, seed, Some(&role)));
}

engine_tests![random_changes_are_applied_to_target];
tests![random_changes_need_no_ddl_privilege];
