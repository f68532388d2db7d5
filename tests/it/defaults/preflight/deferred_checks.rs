//! Checks that call functions, and unvalidated constraints that the new rows violate.

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine::Postgres, Role, TestDatabase},
    support::tests,
};

/// `a_price` sorts, and so would load, before the table that its check reads.
fn create_prices(column: &str, currency: &str) -> TestDatabase {
    let db = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE currency (code text PRIMARY KEY);
        CREATE FUNCTION is_currency(text) RETURNS bool LANGUAGE sql AS 'SELECT $1 IN (SELECT code FROM public.currency)';
        CREATE DOMAIN currency_code AS text CHECK (is_currency(VALUE))",
    );
    db.run_script(&format!(
        "CREATE TABLE a_price (id int PRIMARY KEY, code {column});\nINSERT INTO currency VALUES ('{currency}')"
    ));
    db.run_script(&format!("INSERT INTO a_price SELECT n, '{currency}' FROM generate_series(1, 20) n"));
    db
}

const CHECKED_COLUMN: &str = "text CONSTRAINT known CHECK (is_currency(code))";

fn function_checks_see_the_new_rows_of_other_tables() {
    for (source_column, target_column, flags) in [
        (CHECKED_COLUMN, CHECKED_COLUMN, ""),
        ("text", CHECKED_COLUMN, ""),
        (CHECKED_COLUMN, CHECKED_COLUMN, "--constraints keep"),
        (CHECKED_COLUMN, CHECKED_COLUMN, "--atomic"),
        ("text", CHECKED_COLUMN, "--rejects out.csv --max-rejects 100"),
        ("currency_code", "currency_code", ""),
    ] {
        let source = create_prices(source_column, "CHF");
        let target = create_prices(target_column, "NOK");
        let schema = target.dump_schema();
        import_bundle(&export_bundle(&source), &target, &format!("--mode replace {flags}")).assert_success();
        assert_eq!(target.read_rows("a_price"), source.read_rows("a_price"), "{source_column} {flags}");
        assert_eq!(target.dump_schema(), schema);
    }
}

fn function_check_violation_keeps_the_old_rows() {
    let source = create_prices("text", "CHF");
    let target = create_prices(CHECKED_COLUMN, "CHF");
    source.run_script("INSERT INTO a_price VALUES (99, 'unknown')");
    let directory = export_bundle(&source);
    let rows = target.read_rows("a_price");
    let schema = target.dump_schema();
    for flags in ["", "--constraints keep", "--table a_price"] {
        import_bundle(&directory, &target, &format!("--mode replace {flags}"))
            .assert_failure("constraint_violation", &["known"]);
        assert_eq!((&target.read_rows("a_price"), &target.dump_schema()), (&rows, &schema), "{flags}");
    }
}

/// The new prices are valid under the target's old currencies, and invalid under its new ones.
fn check_that_fails_only_on_the_new_tables_keeps_the_old_rows() {
    let source = create_prices("text", "CHF");
    source.run_script("UPDATE a_price SET code = 'NOK'");
    let directory = export_bundle(&source);
    let add_check = |call: &str| format!("ALTER TABLE a_price ADD CONSTRAINT known CHECK ({call})");
    let wrap = |body: &str| {
        format!(
            "CREATE FUNCTION wrapper(text) RETURNS bool IMMUTABLE LANGUAGE sql {body}; {}",
            add_check("wrapper(code)")
        )
    };
    let definitions = [
        add_check("is_currency(code)"),
        wrap("AS 'SELECT EXISTS (SELECT FROM public.currency WHERE code = $1)'"),
        wrap("AS 'SELECT public.is_currency($1)'"),
        wrap("RETURN is_currency($1)"),
        "DROP TABLE a_price; CREATE TABLE a_price (id int, code text) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF a_price (CONSTRAINT known CHECK (is_currency(code))) DEFAULT;
        INSERT INTO a_price VALUES (50, 'NOK')"
            .to_owned(),
    ];
    for definition in definitions {
        let target = create_prices("text", "NOK");
        target.run_script(&format!("DELETE FROM a_price WHERE id > 1; {definition}"));
        let rows = target.read_rows("a_price");
        let schema = target.dump_schema();
        import_bundle(&directory, &target, "--mode replace")
            .assert_failure("constraint_violation", &["known", "unchanged"]);
        assert_eq!(target.read_rows("a_price"), rows, "{definition}");
        assert_eq!(target.read_rows("currency"), ["NOK"], "{definition}");
        assert_eq!(target.dump_schema(), schema, "{definition}");
    }
}

fn check_that_reads_its_own_table_keeps_the_old_rows() {
    let source =
        TestDatabase::with_script(Postgres, "CREATE TABLE seat (room int); INSERT INTO seat VALUES (1), (1), (1)");
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE seat (room int); INSERT INTO seat VALUES (2);
        CREATE FUNCTION count_seats(int) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM public.seat WHERE room = $1';
        ALTER TABLE seat ADD CONSTRAINT capacity CHECK (count_seats(room) <= 2)",
    );
    import_bundle(&export_bundle(&source), &target, "--mode replace")
        .assert_failure("constraint_violation", &["capacity", "unchanged"]);
    assert_eq!(target.read_rows("seat"), ["2"]);
}

fn operator_that_reads_a_table_needs_a_transaction() {
    let target = create_prices("text", "NOK");
    target.run_script(
        "CREATE OPERATOR ?! (RIGHTARG = text, FUNCTION = is_currency);
        ALTER TABLE a_price ADD CONSTRAINT known CHECK (?! code)",
    );
    let directory = export_bundle(&create_prices("text", "NOK"));
    import_bundle(&directory, &target, "--mode replace --table a_price")
        .assert_exit_code(0, &["single transaction", "check known"]);
}

fn check_of_a_created_table_keeps_the_old_rows_of_others() {
    let source = create_prices(CHECKED_COLUMN, "CHF");
    source.run_script("UPDATE currency SET code = 'EUR'");
    let target = create_prices("text", "CHF");
    target.run_script("DROP TABLE a_price");
    import_bundle(&export_bundle(&source), &target, "--mode replace --create --trust-expressions")
        .assert_failure("constraint_violation", &["known", "unchanged"]);
    assert_eq!(target.read_rows("currency"), ["CHF"]);
}

fn check_that_reads_no_table_needs_no_transaction() {
    let create_database = |max_length: u32, code: &str| {
        let db = create_prices("text", code);
        db.run_script(&format!(
            "CREATE FUNCTION is_short(text) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT length($1) <= {max_length}';
            ALTER TABLE a_price ADD CONSTRAINT short_code CHECK (is_short(code))"
        ));
        db
    };
    let target = create_database(3, "NOK");
    // The source has the same check, but its function accepts more.
    import_bundle(&export_bundle(&create_database(9, "francs")), &target, "--mode replace")
        .assert_failure("constraint_violation", &["short_code", "unchanged"]);
    assert_eq!(target.read_rows("currency"), ["NOK"]);
    let result = import_bundle(&export_bundle(&create_database(9, "CHF")), &target, "--mode replace");
    assert!(!result.assert_success().stdout.contains("single transaction"), "{}", result.stdout);
    assert_eq!(target.read_rows("currency"), ["CHF"]);
}

fn unvalidated_checks_accept_violating_rows() {
    let definition = "CREATE DOMAIN grade AS int;
        CREATE TABLE base (n int, mark grade);
        CREATE TABLE heir () INHERITS (base);
        CREATE TABLE own_copy () INHERITS (base);
        CREATE TABLE split (n int) PARTITION BY LIST (n);
        CREATE TABLE part PARTITION OF split DEFAULT;
        INSERT INTO heir VALUES (-1, -1); INSERT INTO own_copy VALUES (-2, 1); INSERT INTO split VALUES (-3);
        ALTER TABLE own_copy ADD CONSTRAINT positive CHECK (n > 0) NOT VALID;
        ALTER TABLE base ADD CONSTRAINT positive CHECK (n > 0) NOT VALID;
        ALTER TABLE split ADD CONSTRAINT positive CHECK (n > 0) NOT VALID;
        ALTER DOMAIN grade ADD CONSTRAINT passing CHECK (VALUE > 0) NOT VALID;
        CREATE TABLE validated () INHERITS (base);
        COMMENT ON CONSTRAINT positive ON heir IS 'legacy rows'";
    let states = "SELECT conrelid::regclass, conname, convalidated, conislocal, coninhcount, obj_description(oid) \
        FROM pg_constraint WHERE conname IN ('positive', 'passing')";
    let source = TestDatabase::with_script(Postgres, definition);
    let target = TestDatabase::with_script(Postgres, definition);
    let directory = export_bundle(&source);
    for flags in ["", "--table heir", "--atomic"] {
        target.run_script("DELETE FROM heir");
        import_bundle(&directory, &target, &format!("--mode replace {flags}")).assert_success();
        assert_eq!(
            (target.read_rows("base"), target.read_rows("split")),
            (source.read_rows("base"), source.read_rows("split"))
        );
        assert_eq!(target.query_rows(states), source.query_rows(states), "{flags}");
    }
}

fn unvalidated_foreign_key_with_orphans_causes_no_data_loss() {
    let definition = "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (parent int); \
        INSERT INTO child VALUES (7); ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent NOT VALID";
    let directory = export_bundle(&TestDatabase::with_script(Postgres, definition));
    let role = Role::new();
    let target = TestDatabase::new(Postgres);
    target.run_script(&format!("GRANT CREATE ON SCHEMA public TO {0}; SET ROLE {0}; {definition}", role.name));
    let url = role.build_url(&target);
    let schema = target.dump_schema();
    let replace =
        |flags: &[&str]| directory.run_ibb(&[&["import", "bundle", &url, "--mode", "replace"], flags].concat());
    replace(&["--constraints", "keep"]).assert_failure("constraint_violation", &["orphans", "unchanged"]);
    for flags in [&[][..], &["--atomic"], &["--constraints", "keep", "--orphans", "leave"], &[]] {
        assert_eq!(target.read_rows("child"), ["7"]);
        replace(flags).assert_success();
        assert_eq!(target.dump_schema(), schema, "{flags:?}");
    }
}

tests![
    unvalidated_foreign_key_with_orphans_causes_no_data_loss,
    function_checks_see_the_new_rows_of_other_tables,
    function_check_violation_keeps_the_old_rows,
    check_that_fails_only_on_the_new_tables_keeps_the_old_rows,
    check_that_reads_its_own_table_keeps_the_old_rows,
    check_of_a_created_table_keeps_the_old_rows_of_others,
    check_that_reads_no_table_needs_no_transaction,
    operator_that_reads_a_table_needs_a_transaction,
    unvalidated_checks_accept_violating_rows,
];
