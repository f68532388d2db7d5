//! Finds the sequences that column defaults use.

use crate::{
    schema::{Column, Identity, IdentityKind, QualifiedName, Sequence, Table},
    sql::tokenizer,
};

/// A `NEXT VALUE FOR` in a default.
struct SequenceCall {
    name: QualifiedName,
    is_whole_default: bool,
}

fn parse_sequence_calls(column: &Column) -> Vec<SequenceCall> {
    let Some(Ok(mut tokens)) = column.default.as_deref().map(|sql| tokenizer::tokenize(sql, true)) else {
        return Vec::new();
    };
    tokens.retain(|token| !token.is_keyword_or_symbol("(") && !token.is_keyword_or_symbol(")"));
    let parse_call = |start: usize| {
        let [next, value, keyword, name_tokens @ ..] = &tokens[start..] else { return None };
        if !(next.is_keyword_or_symbol("next")
            && value.is_keyword_or_symbol("value")
            && keyword.is_keyword_or_symbol("for"))
        {
            return None;
        }
        let dot_count =
            name_tokens.iter().skip(1).step_by(2).take_while(|token| token.is_keyword_or_symbol(".")).count();
        let name = match name_tokens.get(..=2 * dot_count)? {
            [.., schema, _, name] => QualifiedName::new(schema.to_unquoted(), name.to_unquoted()),
            [.., name] => QualifiedName::without_schema(name.to_unquoted()),
            [] => return None,
        };
        Some(SequenceCall { name, is_whole_default: start == 0 && name_tokens.len() == 2 * dot_count + 1 })
    };
    (0..tokens.len()).filter_map(parse_call).collect()
}

/// The server stores a default's text as written, so `name` may differ in case or lack its schema.
fn find_sequence_index(sequences: &[Sequence], name: &QualifiedName, table: &QualifiedName) -> Option<usize> {
    let schemas = match &name.schema {
        Some(schema) => vec![schema.as_str()],
        None => table.schema.as_deref().into_iter().chain(["dbo"]).collect(),
    };
    let qualified_index = schemas.into_iter().find_map(|schema| {
        let name = QualifiedName::new(schema, name.name.as_str());
        let lowercase_name = name.to_string().to_lowercase();
        let exact_index = sequences.iter().position(|sequence| sequence.name == name);
        exact_index.or_else(|| {
            sequences.iter().position(|sequence| sequence.name.to_string().to_lowercase() == lowercase_name)
        })
    });
    let has_same_name = |sequence: &Sequence| sequence.name.name.to_lowercase() == name.name.to_lowercase();
    if qualified_index.is_none() && name.schema.is_none() {
        sequences.iter().position(has_same_name)
    } else {
        qualified_index
    }
}

/// Records `table` as a user of its sequences. A default that only calls one makes its column an identity.
pub fn link_sequences(table: &mut Table, sequences: &mut [Sequence]) {
    for column in &mut table.columns {
        for call in parse_sequence_calls(column) {
            let Some(index) = find_sequence_index(sequences, &call.name, &table.name) else { continue };
            let sequence = &mut sequences[index];
            if sequence.used_by.last() != Some(&table.name) {
                sequence.used_by.push(table.name.clone());
            }
            if call.is_whole_default {
                let name = Some(sequence.name.clone());
                column.identity =
                    Some(Identity { kind: IdentityKind::Sequence, sequence_state: sequence.state, sequence: name });
            }
        }
    }
}

/// The sequences that the defaults of `table` use, and whose current value this login cannot read.
pub fn list_unreadable_sequences(table: &Table, sequences: &[Sequence]) -> Vec<QualifiedName> {
    let is_unreadable = |name: &QualifiedName| {
        find_sequence_index(sequences, name, &table.name).is_none_or(|index| sequences[index].state.next.is_none())
    };
    table.columns.iter().flat_map(parse_sequence_calls).map(|call| call.name).filter(is_unreadable).collect()
}
