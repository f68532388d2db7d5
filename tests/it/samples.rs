//! Copies public sample databases, and verifies the results with server-side queries.

use std::process::Command;

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine, TestDatabase},
    support::{CommandOutput, get_sample_path, tests},
};

fn chinook_round_trips_from_sqlite_through_postgres() {
    let [original, round_trip_target] = [(); 2].map(|()| {
        let db = TestDatabase::new(Engine::Sqlite);
        std::fs::write(
            &db.url["sqlite:".len()..],
            std::fs::read(get_sample_path("chinook/Chinook_Sqlite.sqlite")).unwrap(),
        )
        .unwrap();
        db
    });
    let postgres = TestDatabase::new(Engine::Postgres);
    let tables = original.query_rows("SELECT name FROM sqlite_schema WHERE type = 'table'");
    round_trip_target.run_script("UPDATE Track SET Name = 'stale'; DELETE FROM InvoiceLine");
    import_bundle(&export_bundle(&original), &postgres, "--create --verify").assert_success();
    assert_eq!(
        postgres.query_rows(r#"SELECT sum("Total"), max("InvoiceDate")::date FROM "Invoice""#),
        original.query_rows("SELECT printf('%.2f', sum(Total)), date(max(InvoiceDate)) FROM Invoice")
    );
    import_bundle(&export_bundle(&postgres), &round_trip_target, "--mode replace --verify").assert_success();
    assert_eq!(tables.len(), 11);
    assert_eq!(round_trip_target.dump_schema(), original.dump_schema());
    for table in tables {
        let difference_count_sql =
            format!("SELECT count(*) FROM (SELECT * FROM {table} EXCEPT SELECT * FROM original.{table})");
        let mut connection = round_trip_target.connect();
        connection.execute(&format!("ATTACH '{}' AS original", &original.url["sqlite:".len()..])).unwrap();
        assert_eq!(connection.query_count(&difference_count_sql).unwrap(), 0, "{table}");
        assert_eq!(round_trip_target.read_rows(&table).len(), original.read_rows(&table).len(), "{table}");
    }
}

fn sakila_copies_from_postgres_to_postgres() {
    let run_sql_file = |db: &TestDatabase, file: &str| {
        _ = CommandOutput::from_command(Command::new("psql").args(["-Xq", &db.url, "-f"]).arg(get_sample_path(file)))
            .assert_success()
    };
    let [source, target] = [(); 2].map(|()| TestDatabase::new(Engine::Postgres));
    [&source, &target].iter().for_each(|db| run_sql_file(db, "sakila/postgres-sakila-schema.sql"));
    run_sql_file(&source, "sakila/postgres-sakila-insert-data-using-copy.sql");
    let read_contents = |db: &TestDatabase| {
        let tables =
            db.query_rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename !~ '^_ibb'");
        let rows = tables.iter().map(|table| {
            db.query_rows(&format!(
                "SELECT count(*), md5(string_agg(t::text, '' ORDER BY t::text)) FROM ONLY {table} t"
            ))
        });
        (rows.collect::<Vec<_>>(), db.query_rows("SELECT sequencename, last_value FROM pg_sequences"))
    };
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    for flags in ["", "--mode replace"] {
        import_bundle(&directory, &target, flags).assert_exit_code(0, &["46,273 rows"]);
        assert_eq!(read_contents(&target), read_contents(&source));
        assert_eq!(target.dump_schema(), schema);
    }
}

tests![chinook_round_trips_from_sqlite_through_postgres, sakila_copies_from_postgres_to_postgres];
