//! The filter that the manifest records. In a job with masks it keeps its literals only if it is known to compare
//! them with unmasked columns.

use std::{cell::OnceCell, collections::HashSet};

use super::{identifier_scan, resolved_table::ResolvedTable};
use crate::{
    bundle::crypto::secret_verifier::derive_slow_key,
    sql::tokenizer::{Token, TokenKind},
};

const KEYWORDS: &str = "and or not in is null like ilike escape between true false case when then else end cast as \
    distinct from n date timestamp interval current_date current_timestamp sysdate";

/// `masked_names` are the names of the job's masked columns, in lower case.
pub fn build_recorded_filter(
    resolved_table: &ResolvedTable,
    resolved_tables: &[ResolvedTable],
    masked_names: &HashSet<String>,
) -> Option<String> {
    let filter = build_full_filter(resolved_table)?;
    if masked_names.is_empty()
        || !resolved_table.is_derived && reads_only_unmasked_columns(&filter, resolved_table, masked_names)
    {
        return Some(filter);
    }
    Some(redact_literals(&filter, resolved_table, resolved_tables))
}

fn build_full_filter(resolved_table: &ResolvedTable) -> Option<String> {
    match (&resolved_table.rules.query, &resolved_table.rules.filter) {
        (Some(query), Some(filter)) => Some(format!("SELECT * FROM ({query}) WHERE {filter}")),
        (query, filter) => query.clone().or(filter.clone()),
    }
}

/// Lets `delta` compare redacted filters. Without a secret there is no digest, as it would confirm a guessed literal.
pub struct FilterHasher<'a> {
    secret: Option<&'a str>,
    key: OnceCell<[u8; 32]>,
}

impl<'a> FilterHasher<'a> {
    pub fn new(secret: Option<&'a str>) -> Self {
        Self { secret, key: OnceCell::new() }
    }

    /// `None` if `recorded_filter` is the table's unredacted filter.
    pub fn compute_digest(&self, resolved_table: &ResolvedTable, recorded_filter: Option<&str>) -> Option<String> {
        let filter = build_full_filter(resolved_table).filter(|filter| Some(filter.as_str()) != recorded_filter)?;
        Some(self.secret.map_or_default(|secret| {
            let key = self.key.get_or_init(|| derive_slow_key(secret, "ibb filter digest, version 1"));
            format!("{:.32}", blake3::keyed_hash(key, filter.as_bytes()).to_hex())
        }))
    }
}

fn reads_only_unmasked_columns(filter: &str, resolved_table: &ResolvedTable, masked_names: &HashSet<String>) -> bool {
    let Some(tokens) = identifier_scan::tokenize_expression(filter, resolved_table.dialect) else { return false };
    let is_listed = |token: &Token, list: &str| list.split_whitespace().any(|word| token.is_keyword_or_symbol(word));
    let is_safe = |(index, token): (usize, &Token)| {
        let name = token.to_unquoted().to_lowercase();
        let precedes = |symbol| tokens.get(index + 1).is_some_and(|next| next.is_keyword_or_symbol(symbol));
        let is_type = tokens[..index]
            .last()
            .is_some_and(|previous| previous.is_keyword_or_symbol(":") || previous.is_keyword_or_symbol("as"));
        !masked_names.contains(&name)
            && (resolved_table.find_column_index(&name).is_some()
                || is_listed(token, KEYWORDS)
                || is_type
                || precedes("(")
                    && resolved_table
                        .dialect
                        .get_allowed_functions()
                        .iter()
                        .any(|function| token.is_keyword_or_symbol(function))
                || precedes(".") && name == resolved_table.table.name.name.to_lowercase())
    };
    tokens.iter().enumerate().filter(|(_, token)| token.is_name()).all(is_safe)
}

/// Writes `?` for each string, number and comment.
fn redact_literals(filter: &str, resolved_table: &ResolvedTable, resolved_tables: &[ResolvedTable]) -> String {
    let is_known_name = |name: &str| {
        resolved_tables.iter().any(|candidate| {
            let table_name = &candidate.table.name;
            candidate.find_column_index(name).is_some()
                || table_name.name.eq_ignore_ascii_case(name)
                || table_name.schema.as_deref() == Some(name)
        })
    };
    let redact = |token: &Token, _: Option<&Token>| match token.kind {
        TokenKind::String | TokenKind::Number | TokenKind::Comment => Some("?".to_owned()),
        // SQLite treats a quoted identifier that resolves to nothing as a string.
        TokenKind::QuotedName if !is_known_name(&token.to_unquoted()) => Some("?".to_owned()),
        // The rest of a number such as 0x1F or 1_000.
        TokenKind::Word if filter[..token.start].ends_with(|c: char| c.is_ascii_digit()) => Some(String::new()),
        _ => None,
    };
    identifier_scan::replace_tokens(filter, resolved_table.dialect, redact).unwrap_or_else(|| "?".to_owned())
}
