//! Validation of SQL from bundles under the engines' own rules.

use crate::{
    engine::postgres::DIALECT,
    sql::{DisallowedFunction, SqlValidator},
};

#[test]
fn accepts_allowed_expressions() {
    let validator = SqlValidator::new(DIALECT, false);
    for sql in [
        "((price > (0)::numeric) AND (lower(\"Name\") <> 'a;b--'::text))",
        "nextval('public.s'::regclass)",
        "'G'::public.mpaa_rating",
        "((kind)::text = ANY (ARRAY['a'::character varying(5), 'b'::character varying]))",
    ] {
        validator.validate_expression(sql).unwrap();
    }
    validator.validate_type_name("timestamp(3) with time zone[]").unwrap();
}

#[test]
fn rejects_unknown_functions_unless_trusted() {
    for sql in
        ["pg_read_file('x') <> ''", "('x'::text).pg_read_file <> ''", "\"pg_read_file\" ('x')", "mine.lower(a)", "t.f"]
    {
        assert!(
            SqlValidator::new(DIALECT, false).validate_expression(sql).unwrap_err().is::<DisallowedFunction>(),
            "{sql}"
        );
        SqlValidator::new(DIALECT, true).validate_expression(sql).unwrap();
    }
}

#[test]
fn rejects_sql_injection() {
    let validator = SqlValidator::new(DIALECT, true);
    for sql in
        ["1); DROP TABLE t; --", "1) OR (1", "1, 2", "1 /* x", "E'\\'' || f() --'", "$$'$$", "(SELECT 1)", "'open"]
    {
        assert!(validator.validate_expression(sql).is_err(), "{sql}");
    }
    for sql in ["int DEFAULT pg_sleep(9)", "int, extra int", "int CHECK (true)"] {
        assert!(validator.validate_type_name(sql).is_err(), "{sql}");
    }
}
