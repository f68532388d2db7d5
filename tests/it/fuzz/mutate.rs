//! Small random mutations, biased towards boundary values and syntax characters.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

const SYNTAX_BYTES: &[u8] = b"\0\x01\x7f\x80\xff\r\n\t ,;:'\"\\/@%?&=.-+[]{}()09eT";
const BOUNDARY_VALUES: [&[u8]; 7] = [
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\x80\0\0\0\0\0\0\0",
    b"99999999999999999999",
    b"2147483648",
    "İ".as_bytes(),
    "😀".as_bytes(),
];

pub fn mutate_bytes(input: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        let start = rng.random_range(0..=bytes.len());
        let end = (start + rng.random_range(1..=8)).min(bytes.len());
        let single_byte_range = start..end.min(start + 1);
        let boundary_value = BOUNDARY_VALUES.choose(rng).unwrap().to_vec();
        let (range, replacement) = match rng.random_range(0..8) {
            0 | 1 => (single_byte_range, vec![rng.random()]),
            2 => (single_byte_range, vec![*SYNTAX_BYTES.choose(rng).unwrap()]),
            3 => (start..start, vec![*SYNTAX_BYTES.choose(rng).unwrap()]),
            4 => (start..(start + boundary_value.len()).min(bytes.len()), boundary_value),
            5 => (start..start, boundary_value),
            6 => (start..start, bytes[start..end].to_vec()),
            _ => (start..end, Vec::new()),
        };
        bytes.splice(range, replacement);
    }
    bytes
}

/// Replaces one value with a boundary value or with another from the document.
pub fn mutate_json(input: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut document: Value = serde_json::from_slice(input).unwrap();
    let json_pointers = list_pointers(&document, "");
    let boundaries = json!([null, true, 0, 1, -1, 255, u32::MAX, i64::MIN, u64::MAX, "", "é", [], {}]);
    let kinds = json!(["bool", "date", "float32", "uuid", "any", "number", "json", "delta", "csv"]);
    let value = match rng.random_range(0..4) {
        0 => document.pointer(json_pointers.choose(rng).unwrap()).unwrap().clone(),
        1 => kinds.as_array().unwrap().choose(rng).unwrap().clone(),
        _ => boundaries.as_array().unwrap().choose(rng).unwrap().clone(),
    };
    *document.pointer_mut(json_pointers.choose(rng).unwrap()).unwrap() = value;
    document.to_string().into()
}

fn list_pointers(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| (format!("{pointer}/{name}"), field)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (format!("{pointer}/{index}"), item)).collect()
        }
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|(pointer, child)| list_pointers(child, &pointer).into_iter().chain([pointer]))
        .collect()
}
