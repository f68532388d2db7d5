//! Splitting of hook scripts under the engines' own rules.

use crate::sql::hooks::{Hook, ScriptBatch};

fn format_batches(script: &str, engine: &str) -> Vec<String> {
    let format_batch = |batch: ScriptBatch| format!("{} x{} {}", batch.line_number, batch.repeat_count, batch.sql);
    let dialect = crate::engine::dialect(engine).unwrap();
    Hook::Sql(script.to_owned())
        .parse_batches(dialect.get_lexical_syntax(), dialect.get_capabilities().requires_single_statements)
        .unwrap()
        .into_iter()
        .map(format_batch)
        .collect()
}

#[test]
fn go_separator_requires_separate_line_outside_quotes_and_comments() {
    let script = "a;\r\n go -- it's over\r\nb 'x\nGO\n' [y\nGO\n]\nGO 3\n/*\nGO\n*/ c\nGOTO d\nGO\n-- nothing\nGO";
    assert_eq!(format_batches(script, "mssql"), ["1 x1 a;", "3 x3 b 'x\nGO\n' [y\nGO\n]", "9 x1 /*\nGO\n*/ c\nGOTO d"]);
}

#[test]
fn separators_follow_the_comment_and_quoting_rules_of_each_engine() {
    for (engine, script, expected_batch_count) in [
        ("postgres", "a /* /* */\nGO\nb\nGO\n*/", 1),
        ("mssql", "a /* /* */\nGO\nb\nGO\n*/", 1),
        ("sqlite", "a /* /* */\nGO\nb", 2),
        ("oracle", "a /* /* */;\nb", 2),
        ("postgres", "/* /* */ unclosed", 1),
        ("postgres", "a $x$ $$\nGO\n'$x$\nGO\nb $1 a$b$\nGO\nc", 3),
        ("postgres", "a E'\\'\nGO\n' e'''\\\\'\nGO\nb", 2),
        ("postgres", "a E''\n'\\'\nGO\n'", 1),
        ("postgres", "a date'\\'\nGO\nb", 2),
        ("oracle", "a q'[it's; ]' Nq'é';é';\nb", 2),
        ("mssql", "a `\nGO\nb [c]]\nGO\n]", 2),
        ("sqlite", "a [c]]\nGO\nb", 2),
    ] {
        assert_eq!(format_batches(script, engine).len(), expected_batch_count, "{engine}: {script}");
    }
}

#[test]
fn strips_semicolon_from_statements_but_not_from_blocks() {
    let script = "a ';';\n-- note\nb;\nBEGIN c; d; END;\n/\nCREATE OR REPLACE TRIGGER t BEGIN e; END;\n/\nf";
    assert_eq!(
        format_batches(script, "oracle"),
        ["1 x1 a ';'", "3 x1 b", "4 x1 BEGIN c; d; END;", "6 x1 CREATE OR REPLACE TRIGGER t BEGIN e; END;", "8 x1 f"]
    );
}
