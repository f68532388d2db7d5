use std::collections::{BTreeSet, HashSet};

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::value::{datetime, property_test::build_config};

const SHIFT: Mask = Mask::DateShift { days: 30, by: None };

fn mask_values<'a>(
    mask: Mask,
    logical_type: LogicalType,
    unique: bool,
    values: impl IntoIterator<Item = Value<'a>>,
) -> Vec<String> {
    let mut array = ColumnBuilder::new(logical_type);
    values.into_iter().for_each(|value| array.push(value));
    let column = Column::new("c", logical_type);
    let masker =
        Masker::new(mask, column.clone(), MaskDomain::from_column(&column, unique), Some(&MaskKey::new("secret")))
            .unwrap();
    let array = masker.apply(&array.finish().unwrap(), None).unwrap();
    (0..array.array().len()).map(|row| array.get(row).to_string()).collect()
}

fn mask_value(mask: Mask, logical_type: LogicalType, value: Value) -> String {
    mask_values(mask, logical_type, false, [value]).remove(0)
}

#[test]
fn masked_values_are_stable_across_releases() {
    let text = |mask, text| mask_value(mask, LogicalType::TEXT, Value::Text(text));
    let results = [
        text(Mask::Hash, "ada"),
        mask_value(Mask::Hash, LogicalType::varchar(6), Value::Text("Ada-42")),
        text(Mask::Digits, "123-45-6789"),
        text(Mask::Email, "ada@corp.example"),
        text(Mask::Name, "Ada Lovelace"),
        text(SHIFT, "1985-12-10 08:30"),
    ];
    assert_eq!(
        results,
        [
            "lxkqhzldcayhlgoh",
            "Gxj-64",
            "770-74-0812",
            "tpsjcjfdiadwwepv@example.com",
            "Branelpol Dovadrek",
            "1985-12-16 08:30"
        ]
    );
}

/// Computes the output of one row of the test vectors in `docs/mask-algorithm.md`.
fn compute_vector_output(mode: &str, parameters: &str, input: &str) -> String {
    let key = MaskKey::new("secret");
    let find_parameter = |prefix| parameters.split(' ').find_map(|parameter| parameter.strip_prefix(prefix));
    let text_type =
        find_parameter("length=").map_or(LogicalType::TEXT, |length| LogicalType::varchar(length.parse().unwrap()));
    let mask_text = |mask| mask_values(mask, text_type, parameters.contains("unique"), [Value::Text(input)]).remove(0);
    match mode {
        "derive" => hex::encode(key.derive(input.as_bytes()).to_u128().to_le_bytes()),
        "permute" => {
            let count = find_parameter("n=").unwrap().parse().unwrap();
            permutation::permute(&key, input.parse().unwrap(), count).to_string()
        }
        "digits" => mask_text(Mask::Digits),
        "hash" => mask_text(Mask::Hash),
        "email" => mask_text(Mask::Email),
        "name" => mask_text(Mask::Name),
        "number" => mask_value(Mask::Digits, LogicalType::NUMBER, Value::Number(input)),
        "uuid" => {
            mask_value(Mask::Hash, LogicalType::Uuid, Value::Uuid(uuid::Uuid::parse_str(input).unwrap().into_bytes()))
        }
        "binary" => {
            let binary_type = LogicalType::Binary { length: None, fixed: false };
            mask_value(Mask::Hash, binary_type, Value::Bytes(&hex::decode(input).unwrap()))
        }
        "date" => {
            let days = find_parameter("days=").unwrap().parse().unwrap();
            let shifter = date::DateShifter::new(days, &Column::new("c", LogicalType::TEXT));
            shifter.apply(&key, Value::Text(input), find_parameter("group="), &mut String::new()).unwrap().to_string()
        }
        _ => panic!("unknown mode {mode}"),
    }
}

#[test]
fn outputs_match_documented_test_vectors() {
    let (_, section) = include_str!("../../../docs/mask-algorithm.md").split_once("## Test vectors").unwrap();
    let rows: Vec<_> = section.lines().filter(|line| line.starts_with('|')).skip(2).collect();
    assert!(rows.len() >= 35);
    for row in rows {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let ["", mode, parameters, input, expected, ""] = cells[..] else { panic!("malformed row {row}") };
        assert_eq!(compute_vector_output(mode, parameters, input), expected, "{row}");
    }
}

#[test]
fn digits_are_the_same_in_every_type() {
    let as_int = mask_value(Mask::Digits, LogicalType::Int { bits: 32 }, Value::Int(1_234_567_890));
    assert_eq!(mask_value(Mask::Digits, LogicalType::NUMBER, Value::Number("1234567890.00")), as_int);
    assert_eq!(
        mask_value(Mask::Digits, LogicalType::TEXT, Value::Text("(123) 456-7890")).replace(['(', ')', ' ', '-'], ""),
        as_int
    );
}

#[test]
fn numbers_stay_distinct_and_within_their_type() {
    let boundary_values = (-32_768..-32_700).chain(-120..300).chain(32_700..32_768);
    let results =
        mask_values(Mask::Digits, LogicalType::Int { bits: 16 }, true, boundary_values.clone().map(Value::Int));
    assert_eq!(results.iter().collect::<HashSet<_>>().len(), results.len());
    for (plaintext, result) in boundary_values.zip(results) {
        assert!(result.len() == plaintext.to_string().len() && (result != plaintext.to_string() || plaintext == 0));
        assert!(result.parse::<i128>().unwrap().abs() <= get_max_masked_value(plaintext.into()).abs());
    }
    let cents = (-150..450).map(|unscaled_value| Value::Decimal(unscaled_value, 2));
    let results = mask_values(Mask::Digits, LogicalType::Decimal { precision: 3, scale: 2 }, true, cents);
    assert_eq!(results.into_iter().collect::<HashSet<_>>().len(), 600);
}

#[test]
fn date_shift_is_bounded_injective_and_preserves_sentinels() {
    let results = mask_values(SHIFT, LogicalType::Date, true, (-100..100).map(Value::Date));
    assert_eq!(results.iter().collect::<HashSet<_>>().len(), 200);
    let day = |text: &str| datetime::parse(text).unwrap().to_timestamp().unwrap().to_days();
    assert!((-100..100).zip(&results).all(|(plaintext, result)| (1..30).contains(&(day(result) - plaintext).abs())));
    let shift_date = |text| mask_value(SHIFT, LogicalType::Date, datetime::parse(text).unwrap());
    assert_eq!(shift_date("9999-12-31"), "9999-12-31");
    assert!(shift_date("0001-01-01").starts_with("0001-"));
}

proptest! {
    #![proptest_config(build_config(3))]

    #[test]
    fn unique_text_stays_unique_and_fits_at_every_width(texts in vec("[abAB01 -]{1,4}", 1..300)) {
        let fold = |text: &String| text.trim_end().to_lowercase();
        let cases = [(Mask::Hash, [1, 3, 15, 16]), (Mask::Name, [2, 17, 18, 40]), (Mask::Email, [19, 23, 28, 99])];
        for (mask, widths) in cases {
            for width in widths {
                let plaintext: BTreeSet<String> =
                    texts.iter().map(|text| text.chars().take(width as usize).collect()).collect();
                let values = plaintext.iter().map(|text| Value::Text(text));
                let results = mask_values(mask.clone(), LogicalType::varchar(width), true, values);
                let distinct_count = results.iter().collect::<HashSet<_>>().len();
                prop_assert_eq!(distinct_count, plaintext.len(), "{:?} in {}", mask, width);
                let pairs: HashSet<_> = plaintext.iter().map(fold).zip(results.iter().map(fold)).collect();
                let folded_count = plaintext.iter().map(fold).collect::<HashSet<_>>().len();
                prop_assert_eq!(pairs.len(), folded_count, "{:?} in {}", mask, width);
            }
        }
    }
}
