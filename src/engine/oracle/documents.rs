//! Passes large XML and JSON values to their constructors as CLOBs.
//!
//! A long bind has the type LONG, which no function accepts (ORA-01461), and the thin driver cannot bind a CLOB.

use std::iter;

use anyhow::Result;

use super::driver::{BindType, Driver, DriverValue};
use crate::value::Value;

/// Fits a VARCHAR2 bind in any character set.
pub const CHUNK_BYTES: usize = 1000;
const MAX_CHUNK_COUNT: usize = 128;
/// Every user may write to this temporary table, and using it requires no DDL, which would commit.
const STAGE_SQL: &str = "INSERT INTO plan_table (statement_id, id, other_xml) VALUES ('_ibb_document', :1, :2)";
const UNSTAGE_SQL: &str = "DELETE FROM plan_table WHERE statement_id = '_ibb_document'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DocumentTransfer {
    /// Concatenated from this many binds.
    Chunks(usize),
    /// Selected from a row of `PLAN_TABLE`.
    Staged,
}

impl DocumentTransfer {
    pub fn from_text(text: &str) -> Self {
        match split_chunks(text).take(MAX_CHUNK_COUNT + 1).count() {
            // Rounded up, so that a few statements serve every length.
            count @ ..=MAX_CHUNK_COUNT => Self::Chunks(count.next_power_of_two()),
            _ => Self::Staged,
        }
    }

    /// The CLOB expression. `add_bind` returns the placeholder of a new bind.
    pub fn build_expression(self, mut add_bind: impl FnMut(BindType) -> String) -> String {
        match self {
            Self::Chunks(count) => {
                let chunks: Vec<_> =
                    (0..count).map(|_| format!("TO_CLOB({})", add_bind(BindType::SHORT_TEXT))).collect();
                concatenate_balanced(&chunks)
            }
            Self::Staged => format!(
                "(SELECT other_xml FROM plan_table WHERE statement_id = '_ibb_document' AND id = {})",
                add_bind(BindType::Number)
            ),
        }
    }

    /// Appends the binds of [`Self::build_expression`] to `data`, and a text that must be staged to `staged`.
    pub fn push_binds<'a>(self, text: &'a str, data: &mut Vec<DriverValue<'a>>, staged: &mut Vec<&'a str>) {
        match self {
            Self::Chunks(count) => {
                let chunks = split_chunks(text).map(Value::Text).chain(iter::repeat(Value::Null));
                data.extend(chunks.take(count).map(DriverValue::Value));
            }
            Self::Staged => {
                data.push(DriverValue::Value(Value::Int(staged.len() as i64)));
                staged.push(text);
            }
        }
    }
}

/// Runs `insert` while each of `texts` is staged under its index.
pub fn run_with_staged<T>(
    driver: &mut dyn Driver,
    texts: &[&str],
    insert: impl FnOnce(&mut dyn Driver) -> Result<T>,
) -> Result<T> {
    if texts.is_empty() {
        return insert(driver);
    }
    let bind_types = [BindType::Number, BindType::Text { is_national: false, is_long: true }];
    let staging = (0..).zip(texts).try_for_each(|(index, text)| {
        driver
            .insert_rows(STAGE_SQL, &bind_types, &[Value::Int(index), Value::Text(text)].map(DriverValue::Value))
            .map(drop)
    });
    let result = staging.and_then(|()| insert(driver));
    let cleanup = driver.execute(UNSTAGE_SQL);
    result.and_then(|value| cleanup.map(|_| value))
}

fn split_chunks(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        let chunk;
        (chunk, text) = text.split_at(text.floor_char_boundary(CHUNK_BYTES));
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// A balanced tree, so that the server neither nests deeply nor copies the text once for each chunk.
fn concatenate_balanced(chunks: &[String]) -> String {
    match chunks.split_at(chunks.len() / 2) {
        ([], single_chunk) => single_chunk.concat(),
        (first, second) => format!("({} || {})", concatenate_balanced(first), concatenate_balanced(second)),
    }
}
