//! Values of every logical type: ones that all engines support, boundary values, and seeded random values.

use ibb::testing::{
    schema::{Column, LengthUnit, LogicalType},
    transform::cast,
    value::{OwnedValue, datetime},
};

pub struct TypeCase {
    pub name: &'static str,
    pub column: Column,
    pub values: Vec<OwnedValue>,
    /// The number of leading `values` that every engine must accept.
    pub required_count: usize,
}

/// SplitMix64.
struct SplitMix64(u64);

impl SplitMix64 {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn generate_below(&mut self, end: u64) -> u64 {
        self.next() % end
    }

    fn generate_string(&mut self, alphabet: &str, max_length: u64) -> String {
        let alphabet: Vec<_> = alphabet.chars().collect();
        (0..=self.generate_below(max_length))
            .map(|_| alphabet[self.generate_below(alphabet.len() as u64) as usize])
            .collect()
    }

    /// Biased towards zeros and nines, which exercise carries in the encodings.
    fn generate_digits(&mut self, max_length: u64) -> String {
        self.generate_string("00099912345678", max_length)
    }

    fn generate_number(&mut self, integer_part: u64, fraction: u64) -> String {
        let sign = ["", "-"][self.generate_below(2) as usize];
        let integer_part = format!("1{}", self.generate_digits(integer_part - 1));
        if fraction == 0 {
            format!("{sign}{integer_part}")
        } else {
            format!("{sign}{integer_part}.{}", self.generate_digits(fraction))
        }
    }

    fn generate_date(&mut self) -> String {
        let mut text = String::new();
        datetime::write_date(self.generate_below(3_650_000) as i64 - 719_000, &mut text);
        text
    }

    fn generate_time(&mut self, digits: u8) -> String {
        let clock =
            format!("{:02}:{:02}:{:02}", self.generate_below(24), self.generate_below(60), self.generate_below(60));
        if digits == 0 { clock } else { format!("{clock}.{}", self.generate_digits(digits.into())) }
    }

    fn generate_literal(&mut self, logical_type: LogicalType) -> Option<String> {
        Some(match logical_type {
            LogicalType::Int { bits: 8 } => self.generate_below(256).to_string(),
            LogicalType::Int { bits } => (self.next() as i64 >> (64 - bits)).to_string(),
            LogicalType::Decimal { precision, scale } if precision > scale => {
                self.generate_number((precision - scale).into(), scale.into())
            }
            LogicalType::Number { .. } => self.generate_number(18, 10),
            LogicalType::Float32 => format!("{:e}", f32::from_bits(self.next() as u32 & 0xbfff_ffff)),
            LogicalType::Float64 => format!("{:e}", f64::from_bits(self.next() & 0xbfff_ffff_ffff_ffff)),
            LogicalType::Text { fixed: false, .. } => {
                self.generate_string("aZ0 '\"\\%\t\n\ré߿かな\u{feff}\u{ffff}😀", 10)
            }
            LogicalType::Binary { length, fixed } => {
                let length = if fixed { length?.into() } else { 1 + self.generate_below(16) };
                (0..length).map(|_| format!("{:02x}", self.generate_below(256))).collect()
            }
            LogicalType::Date => self.generate_date(),
            LogicalType::Time { precision: digits } => self.generate_time(digits),
            LogicalType::Timestamp { precision: digits } => {
                format!("{} {}", self.generate_date(), self.generate_time(digits))
            }
            LogicalType::TimestampUtc { precision: digits } => {
                format!("{} {}+00:00", self.generate_date(), self.generate_time(digits))
            }
            LogicalType::TimestampWithOffset { precision: digits } => {
                let offset = ["+00:00", "-08:00", "+05:45", "-00:30"][self.generate_below(4) as usize];
                format!("{} {}{offset}", self.generate_date(), self.generate_time(digits))
            }
            LogicalType::Interval { .. } => {
                format!("P{}M{}DT{}S", self.generate_below(999), self.generate_below(999), self.generate_below(99_999))
            }
            LogicalType::Uuid => uuid::Uuid::from_u64_pair(self.next(), self.next()).to_string(),
            _ => return None,
        })
    }
}

/// Reads a value of the column's type from its text form.
pub fn parse_value(text: &str, column: &Column) -> OwnedValue {
    let parse_as = |class| OwnedValue::parse(class, text).unwrap();
    match column.logical_type {
        LogicalType::Binary { .. } => parse_as("bytes"),
        LogicalType::Float32 => parse_as("float32"),
        LogicalType::Float64 => parse_as("float64"),
        logical_type => cast::parse_text(text, logical_type)
            .and_then(|value| {
                cast::cast_exact(value, cast::SourceProperties::default(), column, &mut String::new())
                    .map(|v| v.to_owned())
            })
            .unwrap_or_else(|cast_error| panic!("{text:?} is {} for {logical_type}", cast_error.get_description())),
    }
}

pub fn generate_cases(seed: u64) -> Vec<TypeCase> {
    let mut rng = SplitMix64(seed);
    let mut case = |name, logical_type, required: &[&str], boundaries: &[&str]| {
        let mut column = Column::new("v", logical_type);
        column.value_constraints.allows_nan = true;
        column.value_constraints.allows_infinity = true;
        let random_values: Vec<_> = (0..12).filter_map(|_| rng.generate_literal(logical_type)).collect();
        let texts = required.iter().chain(boundaries).copied().chain(random_values.iter().map(String::as_str));
        TypeCase {
            name,
            values: texts.map(|text| parse_value(text, &column)).collect(),
            required_count: required.len(),
            column,
        }
    };
    let decimal = |precision, scale| LogicalType::Decimal { precision, scale };
    let text = |length, fixed| LogicalType::Text { length: Some(length), unit: LengthUnit::Chars, fixed };
    let bytes = |length, fixed| LogicalType::Binary { length: Some(length), fixed };
    let nines = "9".repeat(38);
    let min_decimal = format!("-{nines}");
    let fraction = format!("0.{nines}");
    let tiny = format!("0.{}1", "0".repeat(129));
    let huge = format!("1{}", "0".repeat(125));
    let long_text = "é😀x".repeat(12_000);
    let long_bytes = "00ff".repeat(40_000);
    let special_floats = ["NaN", "Infinity", "-Infinity", "-0"];
    vec![
        case("truth", LogicalType::Bool, &["true", "false"], &[]),
        case("int_8", LogicalType::Int { bits: 8 }, &["0", "255"], &[]),
        case("int_16", LogicalType::Int { bits: 16 }, &["-32768", "32767"], &[]),
        case("int_32", LogicalType::Int { bits: 32 }, &["-2147483648", "2147483647", "0", "-100"], &[]),
        case("int_64", LogicalType::INT64, &["-9223372036854775808", "9223372036854775807"], &[]),
        case("cash", decimal(19, 4), &["922337203685477.5807", "-922337203685477.5808", "0.0001", "0"], &[]),
        case("scaled", decimal(28, 13), &["-67723280.0928298500000"], &[]),
        case("widest", decimal(38, 0), &[&nines, &min_decimal], &[]),
        case("finest", decimal(38, 38), &[&fraction], &[]),
        case("unbounded", LogicalType::NUMBER, &["64.8", "0", "-0.01"], &[]),
        case("vast", LogicalType::NUMBER, &[], &[&tiny, &huge, &format!("{huge}0"), &format!("{nines}.999")]),
        case("not_a_number", LogicalType::NUMBER, &["1"], &["NaN", "-Infinity"]),
        case("float_32", LogicalType::Float32, &["0.1", "3.4028235e38", "-1.1754944e-38"], &special_floats),
        case(
            "float_64",
            LogicalType::Float64,
            &["0.1", "1.7976931348623157e308", "2.2250738585072014e-308"],
            &special_floats,
        ),
        case("short_text", text(10, false), &["a", "a ", " ", "00123", "NULL", "😀😀😀😀😀😀😀😀😀😀"], &["", "a\0b"]),
        case("padded", text(3, true), &["abc", "é  ", "かなか"], &["   "]),
        case("long_text", LogicalType::TEXT, &["a", &long_text], &[""]),
        case("short_bytes", bytes(16, false), &["00", "ff00"], &[""]),
        case("fixed_bytes", bytes(4, true), &["00000000"], &[]),
        case("long_bytes", LogicalType::BINARY, &["00", &long_bytes], &[""]),
        case(
            "days",
            LogicalType::Date,
            &["0001-01-01", "1701-10-05", "9999-12-31"],
            &["1582-10-10", "0000-12-31", "10000-01-01", "Infinity"],
        ),
        case("clock", LogicalType::Time { precision: 6 }, &["00:00:00", "23:59:59.999999"], &["24:00:00"]),
        case("seconds", LogicalType::Timestamp { precision: 0 }, &["0001-01-01 00:00:00", "9999-12-31 23:59:59"], &[]),
        case(
            "micros",
            LogicalType::Timestamp { precision: 6 },
            &["1969-12-31 23:59:59.999999", "9999-12-31 23:59:59.999999"],
            &["-Infinity"],
        ),
        case(
            "ticks",
            LogicalType::Timestamp { precision: 7 },
            &["2020-02-29 09:37:10.5"],
            &["9999-12-31 23:59:59.9999999"],
        ),
        case(
            "nanos",
            LogicalType::Timestamp { precision: 9 },
            &["2020-02-29 09:37:10"],
            &["2263-01-01 00:00:00.000000001"],
        ),
        case("instant", LogicalType::TimestampUtc { precision: 6 }, &["1970-01-01 00:00:00+00:00"], &["Infinity"]),
        case(
            "zoned",
            LogicalType::TimestampWithOffset { precision: 6 },
            &["2020-01-01 00:00:00+00:00"],
            &["2020-01-01 00:00:00+14:00", "2020-01-01 00:00:00-12:00", "1900-01-01 00:00:00+00:19:32"],
        ),
        case("span", LogicalType::Interval { precision: 6 }, &["PT0S", "P1Y-2M3DT4H5M6.5S", "PT-0.000001S"], &[]),
        case("guid", LogicalType::Uuid, &["00112233-4455-6677-8899-aabbccddeeff"], &[]),
        case("document", LogicalType::Json, &[r#"{"b": 1.0,  "a": ["é", null]}"#, "1"], &[]),
        case("markup", LogicalType::Xml, &["<a b=\"1\">é &amp; x</a>"], &[]),
    ]
}
