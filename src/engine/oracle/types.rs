//! Maps Oracle's types to and from logical types.

use super::{
    Connection, Oracle, charset, dictionary::DictionaryRecord, driver::BindType, properties::set_flag,
    timestamp::CivilTimestamp,
};
use crate::{
    engine::SqlSyntax,
    schema::{CastError, Catalog, Column, EngineProperties, LengthUnit, LogicalType, ValueCheck, ValueConstraints},
    transform::ColumnStatistics,
    value::{
        Interval, OwnedValue, Timestamp, Value,
        datetime::{NANOS_PER_DAY, SECONDS_PER_DAY},
        decimal::{DecimalDigits, POWERS_OF_TEN},
    },
};

/// In the catalog's `native`.
const CHARSET: &str = "charset";
const ESCAPES_NATIONAL: &str = "escapes_national";
/// In a column's `native`: it may hold more than 4,000 bytes.
pub const EXTENDED: &str = "extended";

const MAX_VARCHAR_BYTES: u32 = 4000;
const MAX_EXTENDED_BYTES: u32 = 32_767;
const MAX_CHAR_OR_RAW_BYTES: u32 = 2000;
/// 1 January 4712 BC and 31 December 9999.
const MIN_EPOCH_DAY: i64 = -2_440_184;
const MAX_EPOCH_DAY: i64 = 2_932_896;

/// How the values of a type are fetched and bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferFormat {
    /// NULL if empty.
    Plain(BindType),
    /// Can be empty without being NULL.
    Lob(BindType),
    WithTimeZone,
    WithLocalTimeZone,
    Xml,
    Json,
    Rowid,
}

/// Splits `native_type` into its name and its arguments.
fn parse_type_name(native_type: &str) -> (String, Vec<&str>) {
    let split_parts = || native_type.split(['(', ')']);
    let name = split_parts().step_by(2).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    (
        name,
        split_parts()
            .skip(1)
            .step_by(2)
            .flat_map(|list| list.split([',', ' ']))
            .filter(|item| !item.is_empty())
            .collect(),
    )
}

/// Returns `None` for an unsupported type.
pub fn get_transfer_format(column: &Column) -> Option<TransferFormat> {
    let text = |national, long| BindType::Text { is_national: national, is_long: long };
    Some(match parse_type_name(&column.native_type).0.as_str() {
        "NUMBER" | "FLOAT" => TransferFormat::Plain(BindType::Number),
        "BINARY_FLOAT" => TransferFormat::Plain(BindType::Float32),
        "BINARY_DOUBLE" => TransferFormat::Plain(BindType::Float64),
        "BOOLEAN" => TransferFormat::Plain(BindType::Bool),
        "CHAR" | "VARCHAR2" => TransferFormat::Plain(text(false, false)),
        "NCHAR" | "NVARCHAR2" => TransferFormat::Plain(text(true, false)),
        "LONG" => TransferFormat::Plain(text(false, true)),
        "RAW" => TransferFormat::Plain(BindType::Bytes { is_long: false }),
        "LONG RAW" => TransferFormat::Plain(BindType::Bytes { is_long: true }),
        "CLOB" => TransferFormat::Lob(text(false, true)),
        "NCLOB" => TransferFormat::Lob(text(true, true)),
        "BLOB" => TransferFormat::Lob(BindType::Bytes { is_long: true }),
        "DATE" | "TIMESTAMP" => TransferFormat::Plain(BindType::Timestamp),
        "TIMESTAMP WITH TIME ZONE" => TransferFormat::WithTimeZone,
        "TIMESTAMP WITH LOCAL TIME ZONE" => TransferFormat::WithLocalTimeZone,
        "INTERVAL YEAR TO MONTH" => TransferFormat::Plain(BindType::YearToMonth),
        "INTERVAL DAY TO SECOND" => TransferFormat::Plain(BindType::DayToSecond),
        "XMLTYPE" => TransferFormat::Xml,
        "JSON" => TransferFormat::Json,
        "ROWID" | "UROWID" => TransferFormat::Rowid,
        _ => return None,
    })
}

/// Returns the server properties that [`resolve_column_type`] needs.
pub fn get_server_properties(connection: &Connection) -> EngineProperties {
    let mut native = EngineProperties::from([(CHARSET.to_owned(), connection.charset.clone())]);
    set_flag(&mut native, ESCAPES_NATIONAL, needs_national_escaping(connection));
    native
}

/// Whether national text needs `UNISTR`, because conversion through the database character set would lose characters.
pub fn needs_national_escaping(connection: &Connection) -> bool {
    !connection.driver.get_features().supports_national_binds && !charset::is_unicode(&connection.charset)
}

/// Formats the type of an `ALL_TAB_COLS` row in `CREATE TABLE` syntax.
pub fn format_declared_type(column: DictionaryRecord) -> String {
    let name = column.get_text("data_type");
    let precision = column.get_text("data_precision");
    let scale = column.get_text("data_scale");
    let char_length = column.get_text("char_length");
    let bytes = column.get_text("data_length");
    match (name, precision, scale) {
        ("NUMBER", "", "") | ("XMLTYPE", ..) => name.to_owned(),
        ("NUMBER", "", _) => format!("NUMBER(*,{scale})"),
        ("NUMBER" | "FLOAT", _, "0" | "") => format!("{name}({precision})"),
        ("NUMBER", ..) => format!("NUMBER({precision},{scale})"),
        ("CHAR" | "VARCHAR2", ..) if column.get_text("char_used") == "C" => format!("{name}({char_length} CHAR)"),
        ("CHAR" | "VARCHAR2", ..) => format!("{name}({bytes} BYTE)"),
        ("NCHAR" | "NVARCHAR2", ..) => format!("{name}({char_length})"),
        ("RAW" | "UROWID", ..) => format!("{name}({bytes})"),
        _ if column.get_text("data_type_owner").is_empty() => name.to_owned(),
        _ => Oracle.quote_name(&column.get_qualified_name("data_type_owner", "data_type")),
    }
}

/// Normalizes the type that a driver reports for a result column. The driver omits the length semantics (BYTE or CHAR),
/// reports a length of 0 for NULL, and reports a FLOAT as a NUMBER with scale -127.
pub fn normalize_result_type(driver_type: &str) -> String {
    let (name, arguments) = parse_type_name(driver_type);
    match (name.as_str(), arguments.as_slice()) {
        ("CHAR" | "VARCHAR2", ["0"]) => "VARCHAR2(1 CHAR)".to_owned(),
        ("CHAR" | "VARCHAR2", [length]) => format!("{name}({length} CHAR)"),
        ("NUMBER", [bits, "-127"]) => format!("FLOAT({bits})"),
        _ => driver_type.to_owned(),
    }
}

pub fn resolve_column_type(column: &mut Column, catalog: &Catalog) {
    let Some(form) = get_transfer_format(column) else {
        column.value_constraints.check = Some(ValueCheck::new(|_| Err(CastError::Type)));
        return;
    };
    let (name, arguments) = parse_type_name(&column.native_type);
    let number =
        |argument_index: usize| arguments.get(argument_index).and_then(|argument| argument.parse::<i32>().ok());
    let length = number(0).map(i32::unsigned_abs);
    let get_precision = |argument_index| number(argument_index).map_or(6, |precision| precision.clamp(0, 9) as u8);
    let charset = catalog.native.get(CHARSET).map_or("AL32UTF8", String::as_str);
    let mut constraints =
        ValueConstraints { rejects_empty: !matches!(form, TransferFormat::Lob(_)), ..ValueConstraints::default() };
    let build_range = |min, max| Some((OwnedValue::Plain(min), OwnedValue::Plain(max)));
    let logical_type = match form {
        TransferFormat::Plain(BindType::Number) => match (name.as_str(), length, number(1)) {
            // A FLOAT's precision is in bits.
            ("FLOAT", bits, _) => LogicalType::Number {
                precision: Some((bits.unwrap_or(126).min(126) * 30_103).div_ceil(100_000)),
                scale: None,
            },
            (_, None, None) => LogicalType::NUMBER,
            (_, Some(digits @ 1..=18), None | Some(0)) => {
                let max = POWERS_OF_TEN[digits as usize] as i64 - 1;
                constraints.range = build_range(Value::Int(-max), Value::Int(max));
                LogicalType::Int {
                    bits: if digits <= 4 {
                        16
                    } else if digits <= 9 {
                        32
                    } else {
                        64
                    },
                }
            }
            (_, precision, scale) => LogicalType::from_precision_and_scale(precision.unwrap_or(38), scale.unwrap_or(0)),
        },
        TransferFormat::Plain(BindType::Float32) => LogicalType::Float32,
        TransferFormat::Plain(BindType::Float64) => LogicalType::Float64,
        TransferFormat::Plain(BindType::Bool) => LogicalType::Bool,
        TransferFormat::Plain(BindType::Text { is_national: national, .. })
        | TransferFormat::Lob(BindType::Text { is_national: national, .. }) => {
            let fixed = name.ends_with("CHAR");
            let in_characters = arguments.contains(&"CHAR");
            let unit = match charset {
                _ if national => LengthUnit::Utf16,
                _ if length.is_some() && !in_characters => LengthUnit::Bytes,
                "UTF8" => LengthUnit::Utf16,
                _ => LengthUnit::Chars,
            };
            constraints.charset = if national {
                catalog.native.contains_key(ESCAPES_NATIONAL).then(charset::build_escapable_charset)
            } else {
                charset::find_charset(charset)
            };
            let max_bytes = if fixed {
                MAX_CHAR_OR_RAW_BYTES
            } else if column.native.contains_key(EXTENDED) || length > Some(MAX_VARCHAR_BYTES) {
                MAX_EXTENDED_BYTES
            } else {
                MAX_VARCHAR_BYTES
            };
            if in_characters && length > Some(max_bytes / 4) {
                constraints.check = Some(build_byte_length_check(max_bytes, &constraints));
            }
            LogicalType::Text { length, unit, fixed }
        }
        TransferFormat::Plain(BindType::Bytes { .. }) | TransferFormat::Lob(_) => {
            LogicalType::Binary { length, fixed: false }
        }
        TransferFormat::Plain(BindType::Timestamp) => {
            LogicalType::Timestamp { precision: if name == "DATE" { 0 } else { get_precision(0) } }
        }
        TransferFormat::WithTimeZone => LogicalType::TimestampWithOffset { precision: get_precision(0) },
        TransferFormat::WithLocalTimeZone => LogicalType::TimestampUtc { precision: get_precision(0) },
        TransferFormat::Plain(kind @ (BindType::YearToMonth | BindType::DayToSecond)) => {
            let limit = 10_i64.pow(length.unwrap_or(2).min(9));
            constraints.check = Some(ValueCheck::new(move |value| check_interval(value, kind, limit)));
            LogicalType::Interval { precision: if kind == BindType::YearToMonth { 0 } else { get_precision(1) } }
        }
        TransferFormat::Xml => LogicalType::Xml,
        TransferFormat::Json => LogicalType::Json,
        TransferFormat::Rowid => LogicalType::Native,
    };
    match logical_type {
        LogicalType::Number { .. } => constraints.check = Some(ValueCheck::new(check_number)),
        LogicalType::Float32 | LogicalType::Float64 => {
            constraints.allows_nan = true;
            constraints.allows_infinity = true;
            constraints.check = Some(ValueCheck::new(check_float));
        }
        LogicalType::Timestamp { precision: digits }
        | LogicalType::TimestampUtc { precision: digits }
        | LogicalType::TimestampWithOffset { precision: digits } => {
            let max_timestamp = Timestamp::new(MAX_EPOCH_DAY, NANOS_PER_DAY - 10_i64.pow(9 - u32::from(digits)));
            constraints.range =
                build_range(Value::Timestamp(Timestamp::from_days(MIN_EPOCH_DAY)), Value::Timestamp(max_timestamp));
            constraints.check = Some(ValueCheck::new(check_timestamp));
            constraints.affinity_fallback = (form != TransferFormat::WithTimeZone).then_some(preserve_julian_date);
            constraints.loose_equality = form == TransferFormat::WithTimeZone;
        }
        LogicalType::Xml | LogicalType::Json | LogicalType::Native => {
            constraints.requires_server_validation = true;
            constraints.loose_equality = true;
            constraints.rejects_nul = true;
            constraints.charset = charset::find_charset(charset);
        }
        _ => {}
    }
    column.logical_type = logical_type;
    column.value_constraints = constraints;
}

/// Builds a check for `max` bytes, which limit a column even if its length is declared in characters.
fn build_byte_length_check(max: u32, constraints: &ValueConstraints) -> ValueCheck {
    let charset = constraints.charset.clone();
    ValueCheck::new(move |value| match value {
        Value::Text(text) if charset.as_ref().map_or(Some(text.len()), |set| set.0(text)) > Some(max as usize) => {
            Err(CastError::Length)
        }
        _ => Ok(()),
    })
}

/// A NUMBER has up to 20 base-100 digits, aligned on the decimal point, and a magnitude from 1e-130 to under 1e126.
pub fn check_number(value: Value) -> Result<(), CastError> {
    let Value::Number(text) = value else { return Ok(()) };
    let digits = DecimalDigits::parse(text).ok_or(CastError::Type)?;
    let count_digit_pairs = |digits: i64| (digits + 1).div_euclid(2);
    match digits.get_magnitude() {
        127.. => Err(if digits.negative { CastError::TooLow } else { CastError::TooHigh }),
        magnitude
            if magnitude < -129 || count_digit_pairs(magnitude) + count_digit_pairs(digits.get_min_scale()) > 20 =>
        {
            Err(CastError::Precision)
        }
        _ => Ok(()),
    }
}

/// The server turns -0 into 0.
fn check_float(value: Value) -> Result<(), CastError> {
    match value {
        Value::Float32(float) => check_float(Value::Float64(float.into())),
        Value::Float64(float) if float == 0.0 && float.is_sign_negative() => Err(CastError::Precision),
        _ => Ok(()),
    }
}

fn check_timestamp(value: Value) -> Result<(), CastError> {
    let offset = if let Value::Zoned(_, offset) = value { offset } else { 0 };
    match value.to_timestamp() {
        _ if offset % 60 != 0 || !(-12 * 3600..=14 * 3600).contains(&offset) => Err(CastError::Zone),
        Some(timestamp)
            if CivilTimestamp::from_timestamp(timestamp)
                .and(CivilTimestamp::from_timestamp(timestamp.add_seconds(offset.into())))
                .is_none() =>
        {
            Err(CastError::Type)
        }
        _ => Ok(()),
    }
}

fn preserve_julian_date(value: Value, _: &Column) -> Option<OwnedValue> {
    matches!(value, Value::Text(text) if CivilTimestamp::parse_julian(text).is_some()).then(|| value.to_owned())
}

/// Each interval type stores only its own fields, all with one sign, and would normalize 24 hours to a day.
pub fn check_interval(value: Value, kind: BindType, limit: i64) -> Result<(), CastError> {
    let Value::Interval(interval @ Interval { months, days, seconds, .. }) = value else { return Ok(()) };
    let time = interval.get_time_nanos().signum() as i32;
    let leading = match kind {
        BindType::YearToMonth if days == 0 && time == 0 => months / 12,
        BindType::DayToSecond if months == 0 && seconds.abs() < SECONDS_PER_DAY && days.signum() * time >= 0 => days,
        _ => return Err(CastError::Type),
    };
    match i64::from(leading) {
        count if count >= limit => Err(CastError::TooHigh),
        count if count <= -limit => Err(CastError::TooLow),
        _ => Ok(()),
    }
}

pub fn choose_native_type(column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String {
    let fits = |bytes: u32| statistics.is_some_and(|statistics| statistics.max_bytes <= bytes.into());
    // An index entry must fit in a block, so an unbounded key column is sized from the column statistics.
    let get_key_length = |required_length: Option<u64>, max: u32| {
        required_length.unwrap_or(0).next_power_of_two().clamp(256, max.into())
    };
    match column.logical_type {
        LogicalType::Bool => "NUMBER(1)".into(),
        LogicalType::Int { bits } => format!("NUMBER({})", LogicalType::get_integer_range(bits).1.ilog10() + 1),
        LogicalType::Decimal { precision, scale: 0 } => format!("NUMBER({precision})"),
        LogicalType::Decimal { precision, scale } => format!("NUMBER({precision},{scale})"),
        LogicalType::Number { .. } => "NUMBER".into(),
        LogicalType::Float32 => "BINARY_FLOAT".into(),
        LogicalType::Float64 => "BINARY_DOUBLE".into(),
        LogicalType::Text { length: Some(length @ 1..=500), fixed: true, .. } => format!("CHAR({length} CHAR)"),
        LogicalType::Text { length: Some(length @ 1..=MAX_VARCHAR_BYTES), .. }
            if is_indexed || statistics.is_none() || fits(MAX_VARCHAR_BYTES) =>
        {
            format!("VARCHAR2({length} CHAR)")
        }
        LogicalType::Json | LogicalType::Xml if !is_indexed => "CLOB".into(),
        LogicalType::Text { .. } | LogicalType::Json | LogicalType::Xml | LogicalType::Native | LogicalType::Any => {
            if is_indexed {
                format!(
                    "VARCHAR2({} CHAR)",
                    get_key_length(statistics.map(|statistics| statistics.max_length), MAX_VARCHAR_BYTES)
                )
            } else if fits(MAX_VARCHAR_BYTES) {
                format!("VARCHAR2({MAX_VARCHAR_BYTES} CHAR)")
            } else {
                "CLOB".into()
            }
        }
        LogicalType::Binary { length: Some(length @ 1..=MAX_CHAR_OR_RAW_BYTES), .. } => format!("RAW({length})"),
        LogicalType::Binary { .. } if is_indexed => {
            format!("RAW({})", get_key_length(statistics.map(|statistics| statistics.max_bytes), MAX_CHAR_OR_RAW_BYTES))
        }
        LogicalType::Binary { .. } => "BLOB".into(),
        LogicalType::Uuid => "RAW(16)".into(),
        LogicalType::Date | LogicalType::Timestamp { precision: 0 } => "DATE".into(),
        LogicalType::Timestamp { precision: digits } => format!("TIMESTAMP({digits})"),
        LogicalType::TimestampUtc { precision: digits } => format!("TIMESTAMP({digits}) WITH LOCAL TIME ZONE"),
        LogicalType::TimestampWithOffset { precision: digits } => format!("TIMESTAMP({digits}) WITH TIME ZONE"),
        // Oracle has no time of day, and no interval with both months and days.
        LogicalType::Time { .. } => "VARCHAR2(18 CHAR)".into(),
        LogicalType::Interval { .. } => "VARCHAR2(80 CHAR)".into(),
    }
}
