//! Maps SQL Server's types to and from logical types.

use anyhow::Result;
use mssql_tds::datatypes::{
    bulk_copy_metadata::{BulkCopyColumnMetadata, SqlDbType},
    sql_string::ResolvedEncoding,
};

use crate::{
    schema::{
        CastError, Catalog, Charset, Column, LengthUnit, LogicalType, TimeResolution, ValueCheck, ValueConstraints,
    },
    transform::ColumnStatistics,
    value::{
        CodePage, OwnedValue, Timestamp, Value,
        datetime::{NANOS_PER_DAY, NANOS_PER_SECOND},
    },
};

/// In the `native` of a `char`, `varchar` or `text` column, and of the catalog for the database's default.
pub const CODE_PAGE: &str = "code_page";
/// In a column's `native`: the system type under an alias type, or `varbinary(max)` under a CLR type.
pub const BASE_TYPE: &str = "base";
pub const CLR: &str = "clr";
/// The column was created with `ANSI_PADDING OFF`, so the server trims trailing spaces and zeros.
pub const ANSI_PADDING_OFF: &str = "trims";
/// Why the column's values cannot be transferred exactly.
pub const UNSUPPORTED_REASON: &str = "immovable";

/// In days since 1970-01-01: 0001-01-01, 1753-01-01, 1900-01-01, 2079-06-06 and 9999-12-31.
pub const FIRST_DAY: i64 = -719_162;
const FIRST_DATETIME_DAY: i64 = -79_257;
pub const DAY_1900: i64 = -25_567;
const LAST_SMALLDATETIME_DAY: i64 = DAY_1900 + 65_535;
const LAST_DAY: i64 = 2_932_896;

/// From this size on, the codecs avoid copying a value.
pub const LARGE_VALUE_BYTES: usize = 1 << 20;
pub const MONEY_SCALE: u8 = 4;
/// The maximum sizes of an index key, and of a column that is not `(max)`.
const MAX_KEY_BYTES: u64 = 900;
const MAX_COLUMN_BYTES: u64 = 8000;

impl CodePage {
    /// The code page from the catalog. The driver derives it from the locale, and defaults to Western if unknown.
    pub fn from_column(column: &Column) -> Option<Self> {
        Self::from_number(column.native.get(CODE_PAGE)?)
    }

    pub(super) fn from_driver_encoding(encoding: ResolvedEncoding) -> Option<Self> {
        match encoding {
            ResolvedEncoding::Oem437 => Self::from_number("437"),
            ResolvedEncoding::Oem850 => Self::from_number("850"),
            _ => encoding.as_encoding_rs().map(Self::Whatwg),
        }
    }
}

pub fn get_base_type(column: &Column) -> &str {
    column.native.get(BASE_TYPE).unwrap_or(&column.native_type)
}

/// A column of an alias type has the database's collation, and cannot specify another.
pub fn is_alias(column: &Column) -> bool {
    column.native.contains_key(BASE_TYPE)
}

/// The base type without its arguments.
pub fn get_type_family(column: &Column) -> &str {
    get_base_type(column).split('(').next().unwrap_or_default()
}

/// The type to cast `column` to when reading, if any. The driver stops at 100 MB of a `text`, `ntext` or `image`, and
/// only the server can decode an unknown code page.
pub fn get_read_cast_type(column: &Column) -> Option<&'static str> {
    match get_type_family(column) {
        "char" | "varchar" | "text" if CodePage::from_column(column).is_none() => match column.logical_type {
            LogicalType::Text { length: Some(..=4000), .. } => Some("nvarchar(4000)"),
            _ => Some("nvarchar(max)"),
        },
        "text" => Some("varchar(max)"),
        "ntext" | "xml" | "json" => Some("nvarchar(max)"),
        "image" => Some("varbinary(max)"),
        _ => column.native.contains_key(CLR).then_some("varbinary(max)"),
    }
}

/// Formats a system type from the sizes in `sys.columns` or `sys.types`.
pub fn format_native_type(name: &str, max_length: i64, precision: i64, scale: i64) -> String {
    match name {
        "varchar" | "nvarchar" | "varbinary" if max_length < 0 => format!("{name}(max)"),
        "char" | "varchar" | "binary" | "varbinary" => format!("{name}({max_length})"),
        "nchar" | "nvarchar" => format!("{name}({})", max_length / 2),
        "decimal" | "numeric" => format!("{name}({precision},{scale})"),
        "time" | "datetime2" | "datetimeoffset" => format!("{name}({scale})"),
        "timestamp" => "rowversion".to_owned(),
        _ => name.to_owned(),
    }
}

fn parse_logical_type(native_type: &str) -> Option<LogicalType> {
    let (name, arguments) = native_type.trim_end_matches(')').split_once('(').unwrap_or((native_type, ""));
    let mut numbers = arguments.split(',').map(|number| number.trim().parse::<u32>().ok());
    let length = numbers.next().flatten();
    let scale = numbers.next().flatten();
    let digits = length.map_or(7, |digits| digits.min(7) as u8);
    Some(match name {
        "bit" => LogicalType::Bool,
        "tinyint" => LogicalType::Int { bits: 8 },
        "smallint" => LogicalType::Int { bits: 16 },
        "int" => LogicalType::Int { bits: 32 },
        "bigint" => LogicalType::INT64,
        "decimal" | "numeric" => {
            LogicalType::from_precision_and_scale(length.unwrap_or(18), scale.unwrap_or(0).min(38) as i32)
        }
        "money" => LogicalType::Decimal { precision: 19, scale: MONEY_SCALE },
        "smallmoney" => LogicalType::Decimal { precision: 10, scale: MONEY_SCALE },
        "real" => LogicalType::Float32,
        "float" => LogicalType::Float64,
        "char" | "varchar" | "text" => LogicalType::Text { length, unit: LengthUnit::Bytes, fixed: name == "char" },
        "nchar" | "nvarchar" | "ntext" => LogicalType::Text { length, unit: LengthUnit::Utf16, fixed: name == "nchar" },
        "sysname" => return parse_logical_type("nvarchar(128)"),
        "binary" | "varbinary" | "image" => LogicalType::Binary { length, fixed: name == "binary" },
        "rowversion" => LogicalType::Binary { length: Some(8), fixed: true },
        "date" => LogicalType::Date,
        "time" => LogicalType::Time { precision: digits },
        "smalldatetime" => LogicalType::Timestamp { precision: 0 },
        "datetime" => LogicalType::Timestamp { precision: 3 },
        "datetime2" => LogicalType::Timestamp { precision: digits },
        "datetimeoffset" => LogicalType::TimestampWithOffset { precision: digits },
        "uniqueidentifier" => LogicalType::Uuid,
        "xml" => LogicalType::Xml,
        "json" => LogicalType::Json,
        "sql_variant" | "vector" => LogicalType::Native,
        _ => return None,
    })
}

pub fn resolve_column_type(column: &mut Column, catalog: &Catalog) {
    let Some(logical_type) = parse_logical_type(get_base_type(column)) else { return };
    if matches!(logical_type, LogicalType::Text { unit: LengthUnit::Bytes, .. }) && column.collation.is_none() {
        column.native.extend(catalog.native.get(CODE_PAGE).map(|code_page| (CODE_PAGE.to_owned(), code_page.clone())));
    }
    let check = match logical_type {
        _ if column.native.contains_key(UNSUPPORTED_REASON) => Some(ValueCheck::new(|_| Err(CastError::Type))),
        LogicalType::TimestampWithOffset { .. } => Some(ValueCheck::new(check_offset)),
        _ => (column.native.contains_key(ANSI_PADDING_OFF)).then(|| ValueCheck::new(check_untrimmed)),
    };
    column.value_constraints = ValueConstraints {
        range: get_value_range(get_type_family(column), logical_type)
            .map(|(min, max)| (OwnedValue::Plain(min), OwnedValue::Plain(max))),
        time_resolution: match get_type_family(column) {
            "datetime" => Some(TimeResolution::ThreeHundredth),
            "smalldatetime" => Some(TimeResolution::Minute),
            _ => None,
        },
        charset: CodePage::from_column(column).and_then(Charset::from_code_page),
        check,
        // Whatever the collation, comparisons ignore trailing spaces, trailing zero bytes and offsets.
        loose_equality: matches!(
            logical_type,
            LogicalType::Text { .. }
                | LogicalType::Binary { fixed: false, .. }
                | LogicalType::TimestampWithOffset { .. }
                | LogicalType::Float32
                | LogicalType::Float64
        ),
        requires_server_validation: matches!(logical_type, LogicalType::Xml | LogicalType::Json)
            || column.native.contains_key(CLR),
        ..ValueConstraints::default()
    };
    column.logical_type = logical_type;
}

/// A column of a query's result. Its code page stays unknown.
pub fn build_result_column(metadata: &BulkCopyColumnMetadata) -> Result<Column> {
    let mut column = Column::new(&metadata.column_name, LogicalType::Native);
    column.native_type = metadata.get_sql_type_definition()?.replace(' ', "");
    let property = match metadata.sql_type {
        SqlDbType::Udt => Some((CLR, "true")),
        SqlDbType::Variant => Some((UNSUPPORTED_REASON, "a sql_variant")),
        SqlDbType::Vector => Some((UNSUPPORTED_REASON, "a vector")),
        _ => None,
    };
    column.native.extend(property.map(|(key, value)| (key.to_owned(), value.to_owned())));
    resolve_column_type(&mut column, &Catalog::default());
    Ok(column)
}

fn get_value_range(family: &str, logical_type: LogicalType) -> Option<(Value<'static>, Value<'static>)> {
    let money = |min: i64, max: i64| (Value::Decimal(min.into(), MONEY_SCALE), Value::Decimal(max.into(), MONEY_SCALE));
    let days = |first: i64, last: i64, step: i64| {
        (Value::Timestamp(Timestamp::from_days(first)), Value::Timestamp(Timestamp::new(last, NANOS_PER_DAY - step)))
    };
    let step = 10_i64.pow(9 - u32::from(logical_type.get_fractional_precision().unwrap_or(0)));
    Some(match family {
        "money" => money(i64::MIN, i64::MAX),
        "smallmoney" => money(i32::MIN.into(), i32::MAX.into()),
        "date" => (Value::Date(FIRST_DAY as i32), Value::Date(LAST_DAY as i32)),
        "time" => (Value::Time(0), Value::Time(NANOS_PER_DAY - step)),
        "smalldatetime" => days(DAY_1900, LAST_SMALLDATETIME_DAY, 60 * NANOS_PER_SECOND),
        "datetime" => days(FIRST_DATETIME_DAY, LAST_DAY, 3_000_000),
        "datetime2" => days(FIRST_DAY, LAST_DAY, step),
        "datetimeoffset" => (
            Value::Zoned(Timestamp::from_days(FIRST_DAY), 0),
            Value::Zoned(Timestamp::new(LAST_DAY, NANOS_PER_DAY - step), 0),
        ),
        _ => return None,
    })
}

/// Offsets are whole minutes up to 14 hours, and the local time must be in range as well as the UTC time.
fn check_offset(value: Value) -> Result<(), CastError> {
    match value {
        Value::Zoned(_, offset) if offset % 60 != 0 || offset.abs() > 14 * 3600 => Err(CastError::Zone),
        Value::Zoned(utc, offset) => match utc.add_seconds(offset.into()).to_days() {
            ..FIRST_DAY => Err(CastError::TooLow),
            FIRST_DAY..=LAST_DAY => Ok(()),
            _ => Err(CastError::TooHigh),
        },
        _ => Ok(()),
    }
}

fn check_untrimmed(value: Value) -> Result<(), CastError> {
    match value {
        Value::Text(text) if text.len() > 1 && text.ends_with(' ') => Err(CastError::Type),
        Value::Bytes([_, .., 0]) => Err(CastError::Type),
        _ => Ok(()),
    }
}

pub fn choose_native_type(column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String {
    // A `(max)` column cannot be a key.
    let format_sized_type = |name: &str, unit: u64, declared: Option<u32>, max_length: u64| {
        let declared = declared.map(u64::from).filter(|length| !is_indexed || length * unit <= MAX_COLUMN_BYTES);
        match declared.or(is_indexed.then_some(MAX_KEY_BYTES / unit)).map(|length| length.max(max_length).max(1)) {
            Some(length) if length * unit <= MAX_COLUMN_BYTES => format!("{name}({length})"),
            _ => format!("{name}(max)"),
        }
    };
    // A character beyond the Basic Multilingual Plane takes two units.
    let max_length = statistics.map_or(0, |statistics| statistics.max_length);
    match column.logical_type {
        LogicalType::Bool => "bit".into(),
        LogicalType::Int { bits: 8 } => "tinyint".into(),
        LogicalType::Int { bits: 16 } => "smallint".into(),
        LogicalType::Int { bits: 32 } => "int".into(),
        LogicalType::Int { .. } => "bigint".into(),
        LogicalType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        // All 38 digits, so that both ends of a foreign key get the same type.
        LogicalType::Number { scale, .. } => match statistics {
            None => format!("decimal(38,{})", scale.unwrap_or(10).clamp(0, 38)),
            Some(statistics) if statistics.integer_digits.saturating_add(statistics.fraction_digits) <= 38 => {
                format!("decimal(38,{})", statistics.fraction_digits)
            }
            Some(_) => format_sized_type("varchar", 1, None, 0),
        },
        LogicalType::Float32 => "real".into(),
        LogicalType::Float64 => "float".into(),
        LogicalType::Text { length: Some(length @ 1..=4000), fixed: true, .. } if max_length <= length.into() => {
            format!("nchar({length})")
        }
        LogicalType::Text { length, .. } => format_sized_type("nvarchar", 2, length, max_length),
        // The server's `xml` and `json` would rewrite the text.
        LogicalType::Json | LogicalType::Xml | LogicalType::Native | LogicalType::Any => {
            format_sized_type("nvarchar", 2, None, max_length)
        }
        LogicalType::Binary { length: Some(length @ 1..=8000), fixed: true } => format!("binary({length})"),
        LogicalType::Binary { length, .. } => {
            format_sized_type("varbinary", 1, length, statistics.map_or(0, |statistics| statistics.max_bytes))
        }
        LogicalType::Date => "date".into(),
        LogicalType::Time { precision: digits } => format!("time({})", digits.min(7)),
        LogicalType::Timestamp { precision: digits } => format!("datetime2({})", digits.min(7)),
        LogicalType::TimestampUtc { precision: digits } | LogicalType::TimestampWithOffset { precision: digits } => {
            format!("datetimeoffset({})", digits.min(7))
        }
        LogicalType::Interval { .. } => "varchar(80)".into(),
        LogicalType::Uuid => "uniqueidentifier".into(),
    }
}
