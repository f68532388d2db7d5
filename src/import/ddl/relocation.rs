//! Rewrites the references to sequences, partitions and parent tables when tables are created in another schema of
//! the same engine.

use serde_json::Value as Json;

use super::SchemaTranslator;
use crate::{
    engine::IdentifierCase,
    schema::{EngineProperties, QualifiedName},
    sql::tokenizer::{self, Token, TokenKind},
};

impl SchemaTranslator<'_> {
    /// Returns `name` in the schema that its own is mapped to.
    pub(super) fn relocate_name(&self, name: &QualifiedName) -> QualifiedName {
        QualifiedName { name: name.name.clone(), ..self.build_new_name(name, None) }
    }

    /// Engines store a reference to another object in `native` as the JSON form of a [`Name`].
    pub(super) fn relocate_properties(&self, properties: &EngineProperties) -> EngineProperties {
        let mut relocated = properties.clone();
        for value in relocated.values_mut() {
            if let Ok(mut json) = serde_json::from_str::<Json>(value)
                && self.relocate_json(&mut json)
            {
                *value = json.to_string();
            }
        }
        relocated
    }

    /// Returns whether any name changed.
    fn relocate_json(&self, json: &mut Json) -> bool {
        if let (Some(schema), Some(name)) = (json["schema"].as_str(), json["name"].as_str()) {
            let new_schema = Json::from(self.relocate_name(&QualifiedName::new(schema, name)).schema);
            return std::mem::replace(&mut json["schema"], new_schema) != json["schema"];
        }
        let children: Vec<_> = match json {
            Json::Array(items) => items.iter_mut().collect(),
            Json::Object(members) => members.values_mut().collect(),
            _ => Vec::new(),
        };
        let mut is_changed = false;
        for child in children {
            is_changed |= self.relocate_json(child);
        }
        is_changed
    }

    /// Returns the default `sql` without comments, and with each sequence under its new name. The caller must validate
    /// it.
    pub(super) fn relocate_default(&self, sql: &str) -> String {
        let has_bracket_quotes = self.dialect.get_capabilities().bracket_quotes;
        let Ok(tokens) = tokenizer::tokenize(sql, has_bracket_quotes) else { return sql.to_owned() };
        let mut relocated = String::new();
        let mut copied_length = 0;
        for (index, token) in tokens.iter().enumerate() {
            let replacement = match &tokens[index..] {
                _ if token.start < copied_length => None,
                _ if token.kind == TokenKind::Comment => Some((" ".to_owned(), token.get_end_offset())),
                [_, _, _, type_name, ..]
                    if token.kind == TokenKind::String && type_name.is_keyword_or_symbol("regclass") =>
                {
                    let text = token.to_unquoted();
                    let name = tokenizer::tokenize(&text, has_bracket_quotes)
                        .ok()
                        .and_then(|name| self.relocate_sequence(&name));
                    name.map(|name| (self.dialect.format_text_literal(&name), token.get_end_offset()))
                }
                [_, _, name, ..] => {
                    self.relocate_sequence(&tokens[index..index + 3]).map(|quoted| (quoted, name.get_end_offset()))
                }
                _ => None,
            };
            if let Some((text, end)) = replacement {
                relocated += &sql[copied_length..token.start];
                relocated += &text;
                copied_length = end;
            }
        }
        (relocated + &sql[copied_length..]).trim().to_owned()
    }

    /// Returns the quoted new name, if `tokens` are the qualified name of a sequence that moves.
    fn relocate_sequence(&self, tokens: &[Token]) -> Option<String> {
        let [schema, dot, name] = tokens else { return None };
        let resolve_identifier = |token: &Token| match (token.kind, self.matcher.source_case) {
            (TokenKind::Word, Some(IdentifierCase::Upper)) => token.text.to_uppercase(),
            (TokenKind::Word, Some(IdentifierCase::Lower)) => token.text.to_ascii_lowercase(),
            _ => token.to_unquoted(),
        };
        let name = QualifiedName::new(resolve_identifier(schema), resolve_identifier(name));
        if !dot.is_keyword_or_symbol(".") || !self.source_sequences.contains(&name) {
            return None;
        }
        let new_name = self.relocate_name(&name);
        (new_name != name).then(|| self.dialect.quote_name(&new_name))
    }
}
