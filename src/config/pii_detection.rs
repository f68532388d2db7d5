//! Heuristics that detect personal data (PII) from a column's name and type, and suggest a mask.

use crate::{
    schema::{Column, LogicalType, Table},
    transform::mask::{Mask, MaskDomain, MaskKey, Masker},
};

const DATE_SHIFT_MASK: Mask = Mask::DateShift { days: 180, by: None };

/// The first entry that lists a word of the column's name, or two adjacent words concatenated, gives the mask.
const MASK_KEYWORDS: [(&str, Mask); 6] = [
    ("password passwd pwd passphrase salt secret token apikey cvv cvc", Mask::Hash),
    ("email emailaddress", Mask::Email),
    (
        "ssn sin nino socialsecurity nationalid taxid passport licence license phone telephone tel mobile cell fax \
         iban accountnumber cardnumber creditcard zip zipcode postcode postalcode salary",
        Mask::Digits,
    ),
    ("birth birthdate birthday dob born dateofbirth", DATE_SHIFT_MASK),
    (
        "firstname lastname middlename givenname familyname surname forename maidenname fullname contactname nickname",
        Mask::Name,
    ),
    ("address street addressline username login loginid ip ipaddress photo notes", Mask::Hash),
];
/// If a table's name contains one of these words, its column `name` is taken to be a person's name.
const PERSON_TABLE_KEYWORDS: &str = "person people user customer client employee staff patient member contact student";

pub fn suggest_mask(table: &Table, column: &Column) -> Option<Mask> {
    let column_words = split_words(&column.name);
    let contains_keyword =
        |list: &str, words: &[String]| list.split_whitespace().any(|keyword| words.iter().any(|word| word == keyword));
    let candidates: Vec<_> = column_words
        .windows(2)
        .map(|adjacent_words| adjacent_words.concat())
        .chain(column_words.iter().cloned())
        .collect();
    let is_persons_name = || {
        let singular: Vec<_> =
            split_words(&table.name.name).iter().map(|word| word.trim_end_matches('s').to_owned()).collect();
        column_words == ["name"] && contains_keyword(PERSON_TABLE_KEYWORDS, &singular)
    };
    let mask =
        MASK_KEYWORDS.into_iter().find(|(keywords, _)| contains_keyword(keywords, &candidates)).map(|(_, mask)| mask);
    let mask = mask.or_else(|| is_persons_name().then_some(Mask::Name))?;
    let is_reference = table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
    let is_number = column.logical_type.is_exact_number();
    let is_row_id = is_number && column_words.last().is_some_and(|word| word == "id") && mask != Mask::Digits;
    if !column.is_loadable()
        || is_reference
        || is_row_id
        || column.logical_type == LogicalType::Bool
        || (is_number && mask != Mask::Digits)
    {
        return None;
    }
    let is_applicable = |mask: &Mask| {
        Masker::new(mask.clone(), column.clone(), MaskDomain::from_column(column, false), Some(&MaskKey::new("")))
            .is_ok()
    };
    let is_text = matches!(column.logical_type, LogicalType::Text { .. });
    let preferred =
        (mask != DATE_SHIFT_MASK || !is_text || !contains_keyword("place city country name", &column_words))
            .then_some(mask);
    preferred.into_iter().chain([Mask::Hash, Mask::Null]).find(is_applicable).or(Some(Mask::Sql(String::new())))
}

/// `HomeIPAddress2` is `home`, `ip` and `address`.
fn split_words(name: &str) -> Vec<String> {
    let chars: Vec<_> = name.chars().collect();
    let mut spaced = String::new();
    for (index, &c) in chars.iter().enumerate() {
        let is_lower =
            |index: Option<usize>| index.and_then(|index| chars.get(index)).is_some_and(|c| c.is_lowercase());
        if c.is_uppercase() && (is_lower(index.checked_sub(1)) || is_lower(Some(index + 1))) {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::QualifiedName;

    #[test]
    fn matches_whole_words_in_any_naming_convention() {
        let table = Table { name: QualifiedName::without_schema("Customers"), ..Table::default() };
        let get_mask_kind = |name, logical_type| {
            suggest_mask(&table, &Column::new(name, logical_type)).map_or("", |mask| mask.get_name())
        };
        for (name, expected) in [
            ("EMAIL_ADDRESS", "email"),
            ("HomePhone2", "digits"),
            ("NationalIDNumber", "digits"),
            ("last_name", "name"),
            ("Name", "name"),
            ("HomeIPAddress", "hash"),
            ("Hotel", ""),
            ("ProductName", ""),
        ] {
            assert_eq!(get_mask_kind(name, LogicalType::TEXT), expected, "{name}");
        }
        assert_eq!(
            (get_mask_kind("BirthDate", LogicalType::Date), get_mask_kind("AddressID", LogicalType::INT64)),
            ("date_shift", "")
        );
    }
}
