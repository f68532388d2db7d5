//! Imports and swaps modify only rows, and omit none.

use ibb::testing::{
    engine::DdlPhase,
    schema::{Catalog, CheckConstraint},
    sql::SqlValidator,
};
use serde_json::json;

use crate::{
    mssql::{
        imports,
        live::{copy_database, create_database},
        microsoft::create_sql_server_database,
        mock_server::MockServer,
        parser::{assert_contains, assert_not_contains, assert_parses},
        statements::find_table,
        swaps::{ENTERPRISE_EDITION, start_swap_server},
    },
    servers::connect,
    support::tests,
};

fn hidden_rows_stop_every_import_mode() {
    let directory = imports::export_bundles();
    let object = json!([{ "schema_name": "dbo", "name": "t", "what": "Restricted" }]);
    let cases = [
        ("filters", object.clone(), "row-level security (Restricted)"),
        ("masks", object, "GRANT UNMASK"),
        ("definitions", json!([{ "seen": 0 }]), "GRANT VIEW DEFINITION"),
    ];
    for (view, rows, expected) in cases {
        let server = imports::start_server(3);
        server.edit_views(|views| views[view] = rows);
        for mode in ["replace", "append", "sync"] {
            directory
                .run_ibb(&["import", "new", &server.get_url(), "--mode", mode])
                .assert_failure("permission_denied", &[expected]);
        }
        assert_not_contains(&server.get_batches(), &["TRUNCATE", "DELETE FROM", "INSERT BULK"]);
    }
}

fn statistics_are_updated_by_name() {
    let server = MockServer::start();
    let mut target = connect(&server.get_url());
    let catalog = target.read_catalog().unwrap();
    let statements = target.build_analyze_sql(find_table(&catalog, "Fact]s")).unwrap();
    let expected =
        ["N'UPDATE STATISTICS [o''dd]]].[Fact]]s] ' + QUOTENAME(s.name)", "WITH NORECOMPUTE", "modification_counter"];
    assert_contains(&statements, &expected);
    assert_parses("2012", &statements);
}

fn replace_keeps_norecompute_and_untrusted_constraints() {
    let script = "CREATE TABLE parent (id int CONSTRAINT parent_key PRIMARY KEY);
        CREATE TABLE child (parent_id int, amount int);
        INSERT INTO child VALUES (9, -1);
        CREATE STATISTICS manual ON child (amount) WITH NORECOMPUTE;
        ALTER TABLE child WITH NOCHECK ADD CONSTRAINT untrusted_key FOREIGN KEY (parent_id) REFERENCES parent;
        ALTER TABLE child WITH NOCHECK ADD CONSTRAINT untrusted_check CHECK (amount > 0)";
    let source = create_sql_server_database(script);
    let (directory, created) = copy_database(&source);
    assert_eq!(created.dump_schema(), source.dump_schema());
    let target = create_sql_server_database(script);
    directory.run_ibb(&["import", "bundle", &target.url, "--mode", "replace"]).assert_success();
    assert_eq!(target.read_rows("child"), ["9|-1"]);
    assert_eq!(target.dump_schema(), source.dump_schema());
    assert_eq!(target.query_rows("SELECT no_recompute FROM sys.stats WHERE name = 'manual'"), ["1"]);
}

fn untrusted_check_is_exempt_from_the_preflight() {
    let catalog = connect(&MockServer::start().get_url()).read_catalog().unwrap();
    let checks = find_table(&catalog, "Orders")
        .checks
        .iter()
        .filter(|check| check.native.contains_key(CheckConstraint::DROPPED_FOR_LOAD));
    assert_eq!(checks.map(|check| check.name.as_str()).collect::<Vec<_>>(), ["CK_Recent"]);
}

fn created_check_that_calls_a_function_waits_for_all_tables() {
    let server = MockServer::start();
    server.edit_views(|views| views["checks"][0]["definition"] = "([dbo].[is_valid]([Total])=(1))".into());
    let mut target = connect(&server.get_url());
    let catalog = target.read_catalog().unwrap();
    let dialect = target.dialect();
    let steps = dialect.generate_ddl(&catalog, &Catalog::default(), &SqlValidator::new(dialect, true)).unwrap().steps;
    let get_phase = |name: &str| steps.iter().find(|step| step.description == name).unwrap().phase;
    assert_eq!(get_phase("check CK_Total"), DdlPhase::Trigger);
    assert_eq!(get_phase("check CK_Recent"), DdlPhase::Check);
}

fn staging_database_keeps_service_broker_enabled() {
    let (server, mut database_swap) = start_swap_server(ENTERPRISE_EDITION);
    database_swap.create_staging_database().unwrap();
    assert_not_contains(&server.get_batches(), &["BROKER"]);
    let [original_settings, _] = database_swap.list_object_definitions().unwrap();

    server.edit_views(|views| {
        for column in ["is_broker_enabled", "is_honor_broker_priority_on", "is_db_chaining_on", "is_cdc_enabled"] {
            views["database"][0][column] = 1.into();
        }
        views["database"][0]["recovery_model_desc"] = "FULL".into();
    });
    database_swap.create_staging_database().unwrap();
    let expected = ["RECOVERY, NEW_BROKER, MOVE", "[shop_load] SET ENABLE_BROKER", "SET HONOR_BROKER_PRIORITY ON"];
    assert_contains(&server.get_batches(), &expected);
    assert_parses("2012", &server.get_batches());
    let [settings, _] = database_swap.list_object_definitions().unwrap();
    assert_eq!(settings.difference(&original_settings).count(), 5);
}

fn large_values_between_small_ones_are_exact() {
    copy_database(&create_database(
        "CREATE TABLE t (id int, wide nvarchar(max), narrow varchar(max), bytes varbinary(max), legacy ntext, tail int);
         INSERT INTO t (id, wide, tail) VALUES (1, N'small', 1);
         DECLARE @text varchar(max) = REPLICATE(CAST('abc' AS varchar(max)), 400000)
         INSERT INTO t VALUES (2, @text, @text, CAST(@text AS varbinary(max)), @text, 2),
            (3, CAST(@text AS nvarchar(max)) + N'😀', @text + 'é', 0x00, NULL, 3)",
    ));
}

tests![
    hidden_rows_stop_every_import_mode,
    statistics_are_updated_by_name,
    replace_keeps_norecompute_and_untrusted_constraints,
    untrusted_check_is_exempt_from_the_preflight,
    created_check_that_calls_a_function_waits_for_all_tables,
    staging_database_keeps_service_broker_enabled,
    large_values_between_small_ones_are_exact,
];
