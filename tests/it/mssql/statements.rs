//! Checks the text and syntax of the statements generated for SQL Server-specific features, from a mock catalog.

use std::time::Duration;

use ibb::testing::{
    batch::Batch,
    engine::{
        ConnectOptions, DdlStep, LoadPreparationPlan, LoadPreparationRequest, LoadRequest, SequenceRef, Snapshot,
        Source, SuspendedForeignKey, TableLoadSpec, connection_string,
    },
    schema::{Catalog, Column, Consistency, ForeignKey, QualifiedName, Table, TableSelection},
    sql::SqlValidator,
    value::Value,
};
use serde_json::json;

use super::{
    mock_server::{MockServer, encode_done, encode_message, encode_metadata},
    parser::{assert_contains, assert_not_contains, assert_parses},
};
use crate::{
    servers::connect,
    support::{TestDirectory, tests},
};

pub fn collect_step_sql(steps: &[DdlStep]) -> Vec<String> {
    steps
        .iter()
        .flat_map(|step| [&step.disable_sql, &step.restore_sql, &step.restore_novalidate_sql])
        .flatten()
        .cloned()
        .collect()
}

pub fn find_table<'a>(catalog: &'a Catalog, name: &str) -> &'a Table {
    catalog.tables.iter().find(|table| table.name.name == name).unwrap()
}

pub fn begin_snapshot(server: &MockServer, consistency: Consistency) -> (Box<dyn Source>, Snapshot) {
    let mut source = connection_string::open(&server.get_url()).unwrap().connect_source().unwrap();
    let snapshot = source.begin_snapshot(consistency, &TableSelection::default()).unwrap();
    (source, snapshot)
}

/// The plan for replacing the rows of every table, and all its statements.
pub fn plan_replace(server: &MockServer, atomic: bool) -> (LoadPreparationPlan, Vec<String>) {
    let mut target = connect(&server.get_url());
    let catalog = target.read_catalog().unwrap();
    let build_load_spec = |table| TableLoadSpec {
        table,
        row_count: 1_000_000,
        has_rows_to_delete: true,
        row_filter: None,
        rebuild_indexes: true,
    };
    let keys = catalog.tables.iter().flat_map(|table| {
        table.foreign_keys.iter().map(move |key| SuspendedForeignKey {
            table,
            key,
            is_prevalidated: true,
            blocks_load: false,
        })
    });
    let tables = catalog.tables.iter().map(build_load_spec).collect();
    let foreign_keys = keys.collect();
    let request =
        LoadPreparationRequest { catalog: &catalog, tables, foreign_keys, rebuild: true, fire_triggers: false, atomic };
    let preparation_plan = target.plan_load_preparation(&request).unwrap();
    let statements = [collect_step_sql(&preparation_plan.steps), preparation_plan.delete_sql.clone()].concat();
    (preparation_plan, statements)
}

fn generated_ddl_reproduces_catalog() {
    let server = MockServer::start();
    let (source, snapshot) = begin_snapshot(&server, Consistency::Snapshot);
    let dialect = source.dialect();
    let ddl_script =
        dialect.generate_ddl(&snapshot.catalog, &Catalog::default(), &SqlValidator::new(dialect, false)).unwrap();
    let statements = [ddl_script.statements, collect_step_sql(&ddl_script.steps)].concat();
    assert_contains(
        &statements,
        &[
            "EXEC(N'CREATE SCHEMA [o''dd]]]')",
            "CREATE TYPE [dbo].[Phone] FROM nvarchar(25) NOT NULL",
            "[OrderIds] AS bigint START WITH 1 INCREMENT BY 1 MINVALUE 1 MAXVALUE 999 CACHE 50",
            "[Id] int NOT NULL IDENTITY(10,10) NOT FOR REPLICATION",
            "[Name] varchar(40) COLLATE Japanese_CI_AS NOT NULL,\n    [Phone] [dbo].[Phone] NULL,\n    [Version] rowversion",
            "CONSTRAINT [DF_Guid] DEFAULT (newid()) ROWGUIDCOL,\n    [Node] hierarchyid NULL",
            "[Id] bigint NOT NULL DEFAULT (NEXT VALUE FOR [dbo].[OrderIds])",
            "[Tax] AS ([Total]*(0.2)) PERSISTED,\n    [Referrer] int SPARSE NULL,\n    [Extras] xml COLUMN_SET",
            "PRIMARY KEY CLUSTERED ([Id]) WITH (FILLFACTOR = 80, PAD_INDEX = ON, DATA_COMPRESSION = ROW)",
            "UNIQUE NONCLUSTERED ([Name]) WITH (IGNORE_DUP_KEY = ON)",
            "([CustomerId] DESC) INCLUDE ([Total]) WHERE ([Total]>(100)) WITH (ALLOW_PAGE_LOCKS = OFF, STATISTICS_NORECOMPUTE = ON",
            "ALTER INDEX [IX_Old] ON [dbo].[Customer] DISABLE",
            "CREATE CLUSTERED COLUMNSTORE INDEX [CCI] ON [o'dd]]].[Fact]]s] WITH (DATA_COMPRESSION = COLUMNSTORE_ARCHIVE)",
            "WITH CHECK ADD CONSTRAINT [CK_Total] CHECK ([Total]>=(0))",
            "WITH NOCHECK ADD CONSTRAINT [CK_Recent] CHECK NOT FOR REPLICATION",
            "SYSTEM_VERSIONING = ON (HISTORY_TABLE = [dbo].[PriceHistory]",
        ],
    );
    assert_eq!(ddl_script.omitted_objects, ["of dbo.Orders: partitioning"]);
    assert_eq!(json!(snapshot.catalog.unexported_objects), json!([{ "kind": "view", "name": "dbo.Totals" }]));
    assert_eq!(snapshot.notes.len(), 1, "the schema-only table is skipped");
    assert_parses("2022", &statements);
}

fn replace_restores_constraints_indexes_and_triggers() {
    let (preparation_plan, statements) = plan_replace(&MockServer::start(), false);
    assert_contains(
        &statements,
        &[
            "WITH CHECK ADD CONSTRAINT [FK_Customer] FOREIGN KEY ([CustomerId]) REFERENCES [dbo].[Customer] ([Id]) ON DELETE CASCADE",
            "SET @value = N'The order''s customer'; EXEC sp_addextendedproperty N'MS_Description'",
            "[dbo].[Orders] NOCHECK CONSTRAINT [FK_Referrer]",
            "WITH NOCHECK CHECK CONSTRAINT [CK_Recent]",
            "REBUILD PARTITION = ALL WITH (STATISTICS_NORECOMPUTE = ON, DATA_COMPRESSION = PAGE ON PARTITIONS (1))",
            "ALTER INDEX [IX_Columns] ON [dbo].[Orders] DISABLE",
            "ENABLE TRIGGER [Audit]",
            "CREATE TRIGGER [dbo].[_ibb_guard_1] ON [dbo].[Customer]",
            "[dbo].[Price] DROP PERIOD FOR SYSTEM_TIME",
            "ALTER COLUMN [From] ADD HIDDEN",
            "DATA_CONSISTENCY_CHECK = ON, HISTORY_RETENTION_PERIOD = 6 MONTH",
            "TRUNCATE TABLE [dbo].[Customer]",
            "DELETE FROM [dbo].[Setting]",
            "DELETE FROM [dbo].[Cache]",
        ],
    );
    assert_not_contains(
        &statements,
        &["PK_", "UQ_Name", "IX_Old", "CCI", "CK_Total", "WITH CHECK ADD CONSTRAINT [FK_Referrer]"],
    );
    assert_eq!(
        preparation_plan.single_stream,
        ["Customer", "Orders", "Price"].map(|name| QualifiedName::new("dbo", name))
    );
    assert_eq!(preparation_plan.problems, []);
    assert_parses("2017", &statements);
}

fn uses_delete_where_truncate_is_not_allowed() {
    let server = MockServer::start();
    assert_not_contains(&plan_replace(&server, true).1, &["TRUNCATE", "ALTER INDEX", "FK_", "_ibb_guard"]);
    server.edit_views(|views| {
        views["indexed_views"] =
            json!([{ "definition": "CREATE VIEW v WITH SCHEMABINDING AS SELECT Id FROM dbo.ORDERS" }]);
        views["properties"][0]["base_type"] = "int".into();
    });
    let statements = plan_replace(&server, false).1;
    let expected =
        ["DELETE FROM [dbo].[Orders]", "DELETE FROM [dbo].[Customer]", "WITH CHECK CHECK CONSTRAINT [FK_Customer]"];
    assert_contains(&statements, &expected);
    assert_parses("2017", &statements);
}

fn table_names_differing_in_case_stay_distinct() {
    let server = MockServer::start();
    let row = |name: &str| json!({ "schema_name": "dbo", "name": name, "TABLE_SCHEMA": "dbo", "TABLE_NAME": name });
    let rows = |names: [&str; 3]| names.map(row).into();
    server.edit_views(|views| {
        views["tables"] = rows(["b", "a", "B"]);
        views["spellings"] = rows(["B", "b", "A"]);
    });
    let names: Vec<_> =
        connect(&server.get_url()).read_catalog().unwrap().tables.into_iter().map(|t| t.name.name).collect();
    assert_eq!(names, ["A", "B", "b"]);
}

fn clustered_columnstore_gets_no_write_blocking_trigger() {
    let server = MockServer::start();
    server.edit_views(|views| views["foreign_keys"][0]["parent_object_id"] = 5.into());
    let statements = plan_replace(&server, false).1;
    assert_contains(&statements, &["[Fact]]s] DROP CONSTRAINT [FK_Customer]", "CREATE TRIGGER [dbo].[_ibb_guard_1]"]);
    assert_not_contains(&statements, &["_ibb_guard_5"]);
}

fn heap_with_disabled_index_or_trigger_loads_in_single_stream() {
    let is_serial = |edit: fn(&mut serde_json::Value)| {
        let server = MockServer::start();
        server.edit_views(edit);
        plan_replace(&server, false).0.single_stream.contains(&QualifiedName::new("dbo", "PriceHistory"))
    };
    assert!(!is_serial(|_| ()));
    assert!(is_serial(|views| views["indexes"][2]["object_id"] = 4.into()));
    assert!(is_serial(|views| views["indexes"][4]["object_id"] = 4.into()));
    assert!(is_serial(|views| views["foreign_keys"][0]["parent_object_id"] = 4.into()));
}

fn preflight_checks_reseed_privilege() {
    let server = MockServer::start();
    assert_eq!(plan_replace(&server, false).0.problems, []);
    server.add_reply("('[dbo].[Customer]', NORESEED)", encode_message(2557, 14, "User 'me' does not have permission"));
    assert_contains(&plan_replace(&server, false).0.problems, &["ALTER ROLE db_ddladmin ADD MEMBER [me]"]);
    assert_parses("2012", &server.get_batches());
}

fn omits_foreign_key_with_mismatched_type_or_collation() {
    let mut target = connect(&MockServer::start().get_url());
    let catalog = target.read_catalog().unwrap();
    let dialect = target.dialect();
    let list_omitted_objects = |parent_column: &str, column_index: usize, edit: fn(&mut Column)| {
        let mut column = Column {
            name: "c".into(),
            identity: None,
            ..find_table(&catalog, "Customer").columns[column_index].clone()
        };
        edit(&mut column);
        let key = ForeignKey {
            name: "k".into(),
            columns: vec!["c".into()],
            parent: find_table(&catalog, "Customer").name.clone(),
            parent_columns: vec![parent_column.into()],
            ..ForeignKey::default()
        };
        let child = Table {
            name: QualifiedName::new("dbo", "t"),
            columns: vec![column],
            foreign_keys: vec![key],
            ..Table::default()
        };
        let new_catalog = Catalog { tables: vec![child], ..Catalog::default() };
        let ddl_script = dialect.generate_ddl(&new_catalog, &catalog, &SqlValidator::new(dialect, false)).unwrap();
        assert_eq!(ddl_script.steps.len() + ddl_script.omitted_objects.len(), 1);
        ddl_script.omitted_objects.concat()
    };
    assert_eq!([list_omitted_objects("Id", 0, |_| ()), list_omitted_objects("Name", 1, |_| ())], ["", ""]);
    assert_eq!(
        list_omitted_objects("Notes", 6, |column| column.collation = None),
        "",
        "that is the database's collation"
    );
    assert!(list_omitted_objects("Id", 0, |column| column.native_type = "bigint".into()).contains("c is bigint"));
    assert!(
        list_omitted_objects("Name", 1, |column| column.collation = None)
            .contains("varchar(40) COLLATE Japanese_CI_AS")
    );
}

fn reports_missing_privileges_with_grant_statements() {
    let server = MockServer::start();
    server.edit_views(|views| {
        for privilege in ["ALTER", "REFERENCES", "DELETE", "SELECT"] {
            views["privileges"][0][privilege] = 0.into();
        }
        views["privileges"][3]["CONTROL"] = 0.into();
    });
    let grants =
        ["ALTER", "REFERENCES", "DELETE"].map(|privilege| format!("GRANT {privilege} ON [dbo].[Customer] TO [me]"));
    let problems = plan_replace(&server, false).0.problems;
    assert_contains(&problems, &[&grants[0], &grants[1], &grants[2], "GRANT CONTROL ON [dbo].[PriceHistory]"]);
    TestDirectory::new()
        .run_ibb(&["export", &server.get_url(), "bundle"])
        .assert_failure("permission_denied", &["GRANT SELECT ON [dbo].[Customer] TO [me]"]);
}

fn rejects_masked_filtered_or_inconsistent_export() {
    let cases = [
        (
            "masks",
            json!([{ "schema_name": "dbo", "name": "Customer", "what": "Phone" }]),
            "permission_denied",
            ["dbo.Customer.Phone", "GRANT UNMASK"],
        ),
        (
            "filters",
            json!([{ "schema_name": "dbo", "name": "Orders", "what": "ByRegion" }]),
            "permission_denied",
            ["ByRegion", "allow_row_security"],
        ),
        ("definitions", json!([{ "seen": 0 }]), "permission_denied", ["row-level security", "GRANT VIEW DEFINITION"]),
        (
            "database",
            json!([{ "name": "shop" }]),
            "snapshot_unavailable",
            ["[shop] SET ALLOW_SNAPSHOT_ISOLATION ON", "--consistency lock"],
        ),
        (
            "database",
            json!([{ "is_read_only": 1, "is_in_standby": 1 }]),
            "snapshot_unavailable",
            ["cannot be read consistently", "--consistency none"],
        ),
    ];
    for (view, rows, expected_code, expected_messages) in cases {
        let server = MockServer::start();
        let directory = TestDirectory::new();
        // The owner sees every definition, but policies and masks are checked for everyone.
        let user = if view == "definitions" { "me" } else { "dbo" };
        server.edit_views(|views| {
            views["login"][0]["user_name"] = user.into();
            views[view] = rows;
        });
        directory.run_ibb(&["export", &server.get_url(), "bundle"]).assert_failure(expected_code, &expected_messages);
        assert!(!directory.join_path("bundle/manifest.json").exists());
    }
    TestDirectory::new()
        .run_ibb(&["export", &MockServer::start().get_url(), "bundle", "--table", "Setting"])
        .assert_failure("unsupported", &["Value", "sql_variant"]);
}

fn reads_log_position_and_catalog_in_order_around_snapshot() {
    let server = MockServer::start();
    server.edit_views(|views| {
        views["database"][0]["is_cdc_enabled"] = 1.into();
        views["tracked"] = json!([{}]);
    });
    server.add_result_set("fn_cdc_get_max_lsn", json!([{ "lsn": "0000002a" }]));
    server.add_result_set("CHANGE_TRACKING_CURRENT_VERSION", json!([{ "version": 77 }]));
    let (mut source, snapshot) = begin_snapshot(&server, Consistency::Snapshot);
    assert_eq!(json!(snapshot.position), json!({ "lsn": "0x0000002a", "change_tracking_version": "77" }));
    let mut batches = server.get_batches().into_iter();
    let snapshot_statements = ["max_lsn", "LEVEL SNAPSHOT", "BEGIN TRAN", "TOP (1)", "CURRENT_VERSION"];
    for text in
        snapshot_statements.into_iter().chain(["LEVEL READ COMMITTED", "sys.identity_columns", "LEVEL SNAPSHOT"])
    {
        assert!(batches.any(|sql| sql.contains(text)), "{text} is out of order");
    }
    assert_not_contains(&server.get_batches(), &["sys.databases WHERE database_id"]);
    assert!(source.open_snapshot_connection().unwrap().is_none());
    assert_parses("2008", &server.get_batches());
}

fn locked_or_read_only_database_allows_parallel_readers() {
    let server = MockServer::start();
    server.add_result_set("MIN([Id])", json!([{ "least": -10, "most": 1_800_000_000_000_000_000_i64 }]));
    let (mut source, snapshot) = begin_snapshot(&server, Consistency::Lock);
    assert!(source.open_snapshot_connection().unwrap().is_some());
    let segments = source.split_table(find_table(&snapshot.catalog, "Orders"), 2).unwrap();
    let predicates: Vec<_> = segments.into_iter().filter_map(|segment| segment.predicate).collect();
    assert_eq!(predicates, ["[Id] < 899999999999999995", "[Id] >= 899999999999999995"]);
    assert_contains(&server.get_batches(), &["[dbo].[Orders] WITH (TABLOCK, HOLDLOCK)"]);
    assert_parses("2008", &server.get_batches());

    let server = MockServer::start();
    server.edit_views(|views| views["database"] = json!([{ "is_read_only": 1 }]));
    assert!(begin_snapshot(&server, Consistency::Snapshot).0.open_snapshot_connection().unwrap().is_some());
    assert_not_contains(&server.get_batches(), &["BEGIN TRAN"]);
}

fn drops_database_snapshot_after_last_reader() {
    let server = MockServer::start();
    server.add_result_set(
        "source_database_id",
        json!([{ "name": "shop_ibb_snapshot_0123abcd" }, { "name": "shop_nightly" }]),
    );
    server.add_result_set("sys.database_files", json!([{ "name": "shop", "physical_name": "D:\\it's\\shop.mdf" }]));
    let (mut source, snapshot) = begin_snapshot(&server, Consistency::DatabaseSnapshot);
    let name = &snapshot.position["database_snapshot"];
    let reader = source.open_snapshot_connection().unwrap().unwrap();
    drop(source);
    let expected = [
        "DROP DATABASE [shop_ibb_snapshot_0123abcd]",
        "(NAME = [shop], FILENAME = N'D:\\it''s\\shop.mdf_ibb_",
        &format!("USE [{name}]"),
    ];
    assert_contains(&server.get_batches(), &expected);
    assert_not_contains(&server.get_batches(), &["shop_nightly", &format!("DROP DATABASE [{name}]")]);
    drop(reader);
    assert_eq!(server.get_batches().last().unwrap(), &format!("DROP DATABASE [{name}]"));
    assert_parses("2008", &server.get_batches());

    let mut source = connection_string::open(&server.get_url()).unwrap().connect_source().unwrap();
    let mut can_resume = |name: &str| {
        let position = [("database_snapshot".to_owned(), name.to_owned())].into();
        source.resume_snapshot(Consistency::DatabaseSnapshot, &TableSelection::default(), &position).unwrap().is_some()
    };
    assert!(!can_resume("shop_nightly") && can_resume("shop_ibb_snapshot_0123abcd"));
}

fn target_statements_parse() {
    let server = MockServer::start();
    server.add_reply("TOP (0)", [encode_metadata(&[("N", &[0x26, 4])]), encode_done(0)].concat());
    let connect_options = ConnectOptions { lock_timeout: Duration::from_secs(5), ..ConnectOptions::default() };
    let mut target = connection_string::open(&server.get_url()).unwrap().connect_target(connect_options).unwrap();
    let catalog = target.read_catalog().unwrap();
    let dialect = target.dialect();
    let [customer, history, facts] = ["Customer", "PriceHistory", "Fact]s"].map(|name| find_table(&catalog, name));
    assert_eq!(customer.columns[0].identity.as_ref().unwrap().sequence_state.next, Some(50));
    assert!(target.try_advisory_lock().unwrap() && target.list_blocking_sessions().unwrap().is_empty());
    let journal = target.inspect_internal_tables("_ibb_journal", None).unwrap().new_name;
    let temp_table = target.create_temp_table(&customer.columns).unwrap();
    target.begin().unwrap();
    target.lock_table(&journal).unwrap();
    for table in [history, facts] {
        let load = LoadRequest {
            columns: &table.columns[..1],
            exclusive: true,
            fire_triggers: false,
            ..LoadRequest::from_table(table)
        };
        target.load_rows(&load, &mut [Batch::from_rows(load.columns, [[Value::Int(1)]])].into_iter()).unwrap();
    }
    let statements = [
        target.build_reseed_sql(SequenceRef::Identity(customer, &customer.columns[0]), 50).unwrap(),
        target.build_reseed_sql(SequenceRef::Sequence(&catalog.sequences[0]), 1000).unwrap(),
        target.build_analyze_sql(facts).unwrap(),
        vec![dialect.build_savepoint_statements("ibb").create, dialect.build_savepoint_statements("ibb").rollback],
        vec![dialect.apply_row_limit("SELECT DISTINCT a FROM t ORDER BY a", 5)],
    ];
    target.execute_all(&statements.concat()).unwrap();
    target.drop_temp_table(&temp_table).and_then(|()| target.commit()).and_then(|()| target.rollback()).unwrap();
    assert_contains(
        &server.get_batches(),
        &[
            "SET LOCK_TIMEOUT 5000",
            "[PriceHistory] ([Id] int) WITH (KEEP_NULLS, TABLOCK, CHECK_CONSTRAINTS)",
            "[Fact]]s] ([N] int) WITH (KEEP_NULLS, CHECK_CONSTRAINTS)",
            "[Phone] nvarchar(25) COLLATE Latin1_General_CI_AS NULL, [Version] binary(8) NULL",
            "SET FMTONLY ON; SELECT TOP (0) [Id] FROM [dbo].[PriceHistory];",
            "last_value IS NOT NULL) DBCC CHECKIDENT ('[dbo].[Customer]', RESEED, 40)",
            "ELSE DBCC CHECKIDENT ('[dbo].[Customer]', RESEED, 50)",
            "RESTART WITH 999",
            "SELECT NEXT VALUE FOR [dbo].[OrderIds]",
        ],
    );
    assert_parses("2012", &server.get_batches());
}

fn selftest_statements_parse() {
    let type_samples = ibb::testing::engine::dialect("mssql").unwrap().list_type_samples().iter();
    let statements = type_samples.map(|type_sample| {
        let native_type = type_sample.native_type;
        let values = type_sample.values.join("), (");
        format!(
            "CREATE TABLE t (v {native_type} NULL); INSERT INTO t VALUES ({values}); SELECT {} FROM t",
            type_sample.text_expression
        )
    });
    assert_parses("2025", &statements.collect::<Vec<_>>());
}

tests![
    selftest_statements_parse,
    generated_ddl_reproduces_catalog,
    replace_restores_constraints_indexes_and_triggers,
    uses_delete_where_truncate_is_not_allowed,
    table_names_differing_in_case_stay_distinct,
    clustered_columnstore_gets_no_write_blocking_trigger,
    heap_with_disabled_index_or_trigger_loads_in_single_stream,
    preflight_checks_reseed_privilege,
    omits_foreign_key_with_mismatched_type_or_collation,
    reports_missing_privileges_with_grant_statements,
    rejects_masked_filtered_or_inconsistent_export,
    reads_log_position_and_catalog_in_order_around_snapshot,
    locked_or_read_only_database_allows_parallel_readers,
    drops_database_snapshot_after_last_reader,
    target_statements_parse,
];
