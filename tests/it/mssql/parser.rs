//! Assertions on T-SQL statements: substring checks, and syntax checks with Microsoft's parser, ScriptDom.

use std::{path::Path, process::Command};

use ibb::testing::sql::tokenizer;

use crate::support::{CommandOutput, TestDirectory, require_env};

/// Asserts that each text in `expected` occurs in one of `items`, which are SQL statements or diagnostics.
#[track_caller]
pub fn assert_contains(items: &[impl ToString], expected: &[&str]) {
    let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
    for text in expected {
        assert!(texts.iter().any(|item| item.contains(text)), "{text}\nis not in:\n{}", texts.join("\n"));
    }
}

#[track_caller]
pub fn assert_not_contains(statements: &[String], unexpected: &[&str]) {
    for text in unexpected {
        assert!(!statements.iter().any(|sql| sql.contains(text)), "{text}\nis in:\n{}", statements.join("\n"));
    }
}

/// Parses each batch, and the dynamic SQL that it passes to `EXEC`, with the grammar of `release`, such as `2012`.
#[track_caller]
pub fn assert_parses(release: &str, batches: &[String]) {
    assert!(!batches.is_empty());
    let maxdop = Path::new(&require_env("IBB_TEST_PYTHON")).with_file_name("maxdop");
    let directory = TestDirectory::new();
    let dynamic_batches = batches.iter().flat_map(|batch| {
        let tokens = tokenizer::tokenize(batch, true).unwrap();
        let calls = tokens.windows(4).filter(|call| {
            call[0].is_keyword_or_symbol("exec")
                && call[1].is_keyword_or_symbol("(")
                && call[2].is_keyword_or_symbol("n")
        });
        calls.map(|call| call[3].to_unquoted()).collect::<Vec<_>>()
    });
    // The parser does not support KEEP_NULLS, which Microsoft's own drivers send.
    let all_batches: Vec<_> =
        batches.iter().map(|batch| batch.replace("(KEEP_NULLS, ", "(")).chain(dynamic_batches).collect();
    all_batches
        .iter()
        .enumerate()
        .for_each(|(batch_index, batch)| directory.write(&format!("sql/{batch_index}.sql"), batch));
    let output = CommandOutput::from_command(
        Command::new(maxdop).args(["--write", "--parser-version", release]).arg(directory.join_path("sql")),
    );
    let invalid_batches: Vec<_> = (0..all_batches.len())
        .filter(|batch_index| output.stderr.contains(&format!("/{batch_index}.sql: could not")))
        .map(|batch_index| &all_batches[batch_index])
        .collect();
    assert!(output.exit_code == Some(0), "{}\n{invalid_batches:#?}", output.stderr);
}
