//! Tests that require SQL Server 2019 or later. Skipped on Babelfish.

use super::{
    assert_same_rows,
    live::{copy_database, create_database},
    read_contents,
};
use crate::{
    servers::{TestDatabase, mssql::is_babelfish},
    support::{TestDirectory, require_env, skip, tests},
};

pub fn create_sql_server_database(script: &str) -> TestDatabase {
    if is_babelfish(&require_env("IBB_TEST_MSSQL_URL")) {
        skip("Babelfish lacks the feature");
    }
    create_database(script)
}

/// Exports a database built by `script`, and imports it over a second such database and into an empty one.
fn replace_and_create(script: &str) -> [TestDatabase; 2] {
    let source = create_sql_server_database(script);
    let target = create_sql_server_database(script);
    let (directory, created) = copy_database(&source);
    let before = target.dump_schema();
    directory.run_ibb(&["import", "bundle", &target.url, "--mode", "replace", "--verify"]).assert_success();
    assert_same_rows(&source, &target);
    assert_eq!(target.dump_schema(), before);
    [target, created]
}

fn preserves_100ns_precision_clr_types_and_utf8() {
    replace_and_create(
        "CREATE TABLE t (a datetime2, b time, c datetimeoffset, d hierarchyid, e geography,
            f varchar(8) COLLATE Latin1_General_100_CI_AS_SC_UTF8, g varchar(8) COLLATE SQL_Latin1_General_CP437_CI_AS, h text, i xml);
         INSERT INTO t VALUES ('9999-12-31T23:59:59.9999999', '00:00:00.0000001', '0001-01-01T00:00:00.0000001-14:00', '/1/2/',
            geography::Point(1, 2, 4326), N'😀é', N'░', '', CONVERT(xml, N'<a> </a>', 1))",
    );
}

fn preserves_index_constraint_and_sequence_state() {
    let databases = replace_and_create(
        "CREATE SEQUENCE ids AS int START WITH 100;
         CREATE TABLE parent (id int CONSTRAINT parent_key PRIMARY KEY);
         CREATE TABLE child (id int CONSTRAINT child_id DEFAULT NEXT VALUE FOR ids, a int, b int, c int);
         INSERT INTO parent VALUES (1);
         INSERT INTO child (a, b, c) SELECT TOP (200000) 1, 9, -1 FROM sys.all_columns x, sys.all_columns y;
         CREATE INDEX packed ON child (a) INCLUDE (b) WHERE a > 0 WITH (DATA_COMPRESSION = PAGE, FILLFACTOR = 70);
         ALTER TABLE child ADD CONSTRAINT trusted FOREIGN KEY (a) REFERENCES parent;
         ALTER TABLE child WITH NOCHECK ADD CONSTRAINT disabled FOREIGN KEY (b) REFERENCES parent;
         ALTER TABLE child NOCHECK CONSTRAINT disabled;
         ALTER TABLE child WITH NOCHECK ADD CONSTRAINT untrusted CHECK (c > 0);
         EXEC sp_addextendedproperty N'Note', N'kept', N'SCHEMA', N'dbo', N'TABLE', N'child', N'CONSTRAINT', N'trusted'",
    );
    for db in databases {
        assert_eq!(
            db.query_rows("SELECT data_compression_desc FROM sys.partitions WHERE object_id = OBJECT_ID('child')"),
            ["NONE", "PAGE"]
        );
        assert_eq!(
            db.query_rows("SELECT name, is_disabled, is_not_trusted FROM sys.foreign_keys"),
            ["disabled|1|1", "trusted|0|0"]
        );
        assert_eq!(db.query_rows("SELECT NEXT VALUE FOR ids"), ["200100"]);
    }
}

fn loads_temporal_tables_indexed_views_and_columnstores() {
    let databases = replace_and_create(
        "CREATE TABLE price (id int CONSTRAINT price_key PRIMARY KEY, cents int,
            since datetime2 GENERATED ALWAYS AS ROW START HIDDEN, until datetime2 GENERATED ALWAYS AS ROW END,
            PERIOD FOR SYSTEM_TIME (since, until)) WITH (SYSTEM_VERSIONING = ON (HISTORY_TABLE = dbo.price_history));
         INSERT INTO price (id, cents) VALUES (1, 100);
         WAITFOR DELAY '00:00:00.050';
         UPDATE price SET cents = 200;
         CREATE TABLE fact (n int, INDEX packed CLUSTERED COLUMNSTORE);
         CREATE TABLE sale (shop int NOT NULL);
         CREATE VIEW totals WITH SCHEMABINDING AS SELECT shop, COUNT_BIG(*) AS sales FROM dbo.sale GROUP BY shop;
         CREATE UNIQUE CLUSTERED INDEX totals_key ON totals (shop);
         INSERT INTO fact VALUES (1);
         INSERT INTO sale VALUES (1), (1)",
    );
    assert_eq!(databases[0].query_rows("SELECT * FROM totals WITH (NOEXPAND)"), ["1|2"]);
    for db in databases {
        assert_eq!(db.query_rows("SELECT cents FROM price FOR SYSTEM_TIME ALL"), ["100", "200"]);
    }
}

fn export_without_snapshot_isolation_requires_consistency_option() {
    let source = create_sql_server_database(
        "CREATE TABLE t (n int);\nINSERT INTO t VALUES (1);\nALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION OFF",
    );
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["export", &source.url, "bundle"])
        .assert_failure("snapshot_unavailable", &["ALLOW_SNAPSHOT_ISOLATION"]);
    for consistency in ["database-snapshot", "lock", "none"] {
        let copy = create_database("");
        directory.run_ibb(&["export", &source.url, consistency, "--consistency", consistency]).assert_success();
        directory.run_ibb(&["import", consistency, &copy.url, "--create"]).assert_success();
        assert_eq!(read_contents(&copy), ["[dbo].[t]: 1"]);
    }
    assert_eq!(source.query_rows("SELECT name FROM sys.databases WHERE source_database_id = DB_ID()"), [""; 0]);
}

fn rejects_export_under_row_level_security() {
    let source = create_sql_server_database(
        "CREATE TABLE t (n int);
         CREATE FUNCTION visible(@n int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS yes WHERE @n > 0;
         CREATE SECURITY POLICY positives ADD FILTER PREDICATE dbo.visible(n) ON dbo.t",
    );
    TestDirectory::new()
        .run_ibb(&["export", &source.url, "bundle"])
        .assert_failure("permission_denied", &["positives", "dbo.t"]);
}

tests![
    preserves_100ns_precision_clr_types_and_utf8,
    preserves_index_constraint_and_sequence_state,
    loads_temporal_tables_indexed_views_and_columnstores,
    export_without_snapshot_isolation_requires_consistency_option,
    rejects_export_under_row_level_security,
];
