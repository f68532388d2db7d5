//! Reads the catalog of a SQL_ASCII database, whose text need not be UTF-8.

use anyhow::Result;
use serde_json::Value;

use crate::{
    error::{Classify, ErrorKind, ensure},
    sql::tokenizer::{self, TokenKind},
};

/// During JSON parsing, an invalid UTF-8 byte is represented as this private-use code point plus the byte's value.
const PLACEHOLDER_BASE: u32 = 0x10_FE00;
/// The fields of catalog records that contain defaults and checks, which may call a function that is not immutable.
const EXPRESSION_FIELDS: [&str; 2] = ["default", "expression"];

/// An expression for the bytes of `json` in hexadecimal.
pub fn build_hex_sql(json: &str) -> String {
    format!("encode(convert_to(({json})::text, 'SQL_ASCII'), 'hex')")
}

/// Takes the result of [`build_hex_sql`]. A string constant that is not UTF-8 becomes an expression of the same value.
pub fn decode_catalog_json(hexadecimal: &str) -> Result<String> {
    let bytes = match String::from_utf8(hex::decode(hexadecimal)?) {
        Ok(json) => return Ok(json),
        Err(error) => error.into_bytes(),
    };
    let mut json = String::new();
    for chunk in bytes.utf8_chunks() {
        json.push_str(chunk.valid());
        json.extend(chunk.invalid().iter().filter_map(|&byte| char::from_u32(PLACEHOLDER_BASE + u32::from(byte))));
    }
    let mut records = serde_json::from_str(&json)
        .context_as(ErrorKind::ProtocolError, "cannot parse the result of a catalog query")?;
    remove_placeholders(&mut records, false)?;
    Ok(records.to_string())
}

fn remove_placeholders(value: &mut Value, is_expression: bool) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| remove_placeholders(item, false)),
        Value::Object(fields) => fields
            .iter_mut()
            .try_for_each(|(name, field)| remove_placeholders(field, EXPRESSION_FIELDS.contains(&name.as_str()))),
        Value::String(text) if has_placeholder(text) => {
            if is_expression {
                *text = rewrite_constants(text)?;
            }
            ensure!(
                            !has_placeholder(text),
            Unsupported,
            "the catalog has a name or definition that is not valid UTF-8: {}",
            restore_bytes(text).escape_ascii();
            hint = "rename or rewrite it in ASCII or UTF-8"
                        );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn rewrite_constants(expression: &str) -> Result<String> {
    let mut rewritten = expression.to_owned();
    for token in tokenizer::tokenize(expression, false)?.iter().rev() {
        if token.kind == TokenKind::String && has_placeholder(token.text) {
            let hexadecimal = hex::encode(restore_bytes(&token.to_unquoted()));
            let call = format!("convert_from(decode('{hexadecimal}', 'hex'), 'SQL_ASCII')");
            rewritten.replace_range(token.start..token.get_end_offset(), &call);
        }
    }
    Ok(rewritten)
}

fn get_original_byte(character: char) -> Option<u8> {
    u32::from(character).checked_sub(PLACEHOLDER_BASE)?.try_into().ok()
}

fn has_placeholder(text: &str) -> bool {
    text.chars().any(|character| get_original_byte(character).is_some())
}

fn restore_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for character in text.chars() {
        match get_original_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}
