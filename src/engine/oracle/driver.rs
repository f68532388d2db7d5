//! The interface of an Oracle driver, and the classification of `ORA-` errors.

use std::fmt;

use anyhow::Result;

use super::{OracleConnectionString, timestamp::CivilTimestamp};
use crate::{
    error::{DatabaseError, DatabaseErrorKind, ErrorKind, error},
    value::{
        Interval, Value,
        datetime::{NANOS_PER_DAY, NANOS_PER_SECOND},
    },
};

/// One session, without autocommit. DDL still commits implicitly.
pub trait Driver: Send {
    fn get_features(&self) -> DriverFeatures;

    /// Opens another session with the same driver.
    fn open_session(&self, connection_string: &OracleConnectionString) -> Result<Box<dyn Driver>>;

    /// Returns whether the driver decodes national text in this character set. If not, its queries reject such results.
    fn set_national_charset(&mut self, _name: &str) -> bool {
        true
    }

    /// Returns the number of rows changed.
    fn execute(&mut self, sql: &str) -> Result<u64>;

    fn commit(&mut self) -> Result<()>;

    fn rollback(&mut self) -> Result<()>;

    /// Calls `visit` for every row, and returns the column names.
    fn query(&mut self, sql: &str, fetch_options: FetchOptions, visit: RowVisitor) -> Result<Vec<String>>;

    /// Returns the name and type of each result column of `sql`, approximately in `CREATE TABLE` syntax.
    fn describe_query(&mut self, sql: &str) -> Result<Vec<(String, String)>>;

    /// Runs `sql` once for each row of `data`, in one round trip. `bind_types` has the bind types of one row.
    fn insert_rows(&mut self, sql: &str, bind_types: &[BindType], data: &[DriverValue]) -> Result<u64>;
}

#[derive(Clone, Copy)]
pub struct DriverFeatures {
    /// The server's major version.
    pub release: usize,
    /// Binds national text without passing it through the database's character set.
    pub supports_national_binds: bool,
    /// The largest reply that the driver reads efficiently.
    pub max_reply_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct FetchOptions {
    /// The number of rows per round trip.
    pub row_count: usize,
    /// The maximum total length of a row's LOBs.
    pub max_lob_length: usize,
}

pub type RowVisitor<'a> = &'a mut dyn FnMut(&mut dyn DriverRow) -> Result<()>;

pub trait DriverRow {
    fn column_count(&self) -> usize;

    /// A NUMBER may be any exact numeric variant, regardless of the column's scale. An empty LOB may be NULL.
    fn get_value(&mut self, column_index: usize) -> Result<DriverValue<'_>>;

    /// Frees the driver's copy of a large value that has been read.
    fn release_buffers(&mut self) {}
}

#[derive(Clone, Debug, PartialEq)]
pub enum DriverValue<'a> {
    Value(Value<'a>),
    Timestamp(CivilTimestamp),
    /// Text that was allocated for a bind, rather than borrowed from a batch.
    OwnedText(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BindType {
    Number,
    Float32,
    Float64,
    Bool,
    Text { is_national: bool, is_long: bool },
    Bytes { is_long: bool },
    Timestamp,
    YearToMonth,
    DayToSecond,
}

impl BindType {
    pub const SHORT_TEXT: Self = Self::Text { is_national: false, is_long: false };

    pub fn is_long(self) -> bool {
        matches!(self, Self::Text { is_long: true, .. } | Self::Bytes { is_long: true })
    }
}

impl DriverValue<'_> {
    pub const NULL: Self = Self::Value(Value::Null);

    pub fn from_year_month(years: i32, months: i32) -> Result<Self> {
        let months = (i64::from(years) * 12 + i64::from(months)).try_into();
        let months =
            months.map_err(|_| error!(LimitExceeded, "an interval of {years} years exceeds the 32-bit month count"))?;
        Ok(Self::Value(Value::Interval(Interval { months, ..Interval::default() })))
    }

    pub fn from_day_second(days: i32, [hours, minutes, seconds]: [i32; 3], nanos: i32) -> Self {
        let seconds = (hours * 3600 + minutes * 60 + seconds).into();
        Self::Value(Value::Interval(Interval { months: 0, days, seconds, nanos }))
    }

    /// The size in bytes of a text or binary value; 0 for the fixed-size types.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Value(Value::Text(text)) => text.len(),
            Self::Value(Value::Bytes(bytes)) => bytes.len(),
            Self::OwnedText(text) => text.len(),
            _ => 0,
        }
    }

    /// Builds the error for a value that cannot be bound as `kind`.
    pub fn build_bind_error(&self, kind: BindType) -> anyhow::Error {
        let excerpt = if let Self::Value(value) = self { value.format_excerpt() } else { self.to_string() };
        DatabaseError::new(DatabaseErrorKind::Data, format!("cannot bind {excerpt} as {kind:?}"))
            .with_code(ErrorKind::LossyConversion)
            .into()
    }
}

/// Splits the time part of `interval` into hours, minutes and seconds.
pub fn split_time_fields(interval: Interval) -> [i8; 3] {
    let seconds = interval.seconds % (NANOS_PER_DAY / NANOS_PER_SECOND);
    [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|count| count as i8)
}

impl fmt::Display for DriverValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => value.fmt(f),
            Self::Timestamp(timestamp) => timestamp.fmt(f),
            Self::OwnedText(text) => f.write_str(text),
        }
    }
}

/// Classifies the `ORA-` error with the number `code`.
pub fn classify_server_error(code: u32, message: String) -> DatabaseError {
    let kind = match code {
        1 => DatabaseErrorKind::UniqueViolation,
        54 | 4021 | 30006 => DatabaseErrorKind::LockTimeout,
        1650..=1659 | 1683 | 1688 | 1691 | 1692 | 4030 | 4031 | 30036 => DatabaseErrorKind::ResourceExhausted,
        1031 | 1536 | 1950 | 41900 => DatabaseErrorKind::Permission,
        18 | 20 | 28 | 31 | 60 | 1012 | 1033 | 1034 | 1089 | 1090 | 1092 | 1109 | 2396 | 3113 | 3114 | 3135 => {
            DatabaseErrorKind::Transient
        }
        4020 | 3136 | 12170 | 12516 | 12518..=12520 | 12528 | 12537 | 12541 | 12547 | 12571 => {
            DatabaseErrorKind::Transient
        }
        1400 | 1407 | 1426 | 1438 | 1452 | 1722 | 1830..=1883 | 2290..=2293 | 2298 | 2299 | 2437 | 12899 => {
            DatabaseErrorKind::Data
        }
        2091 | 14400 | 20000..=20999 | 31011 | 40441 => DatabaseErrorKind::Data,
        _ => DatabaseErrorKind::Other,
    };
    let error = DatabaseError::new(kind, message).with_server_code(format!("ORA-{code:05}"));
    match code {
        1005 | 1017 | 1045 | 28000 | 28001 | 28040 | 28041 => error.with_code(ErrorKind::AuthenticationFailed),
        1435 | 12154 | 12505 | 12514 => error.with_code(ErrorKind::NotFound),
        12543 | 12545 => error.with_code(ErrorKind::ConnectionFailed),
        1555 | 8180 | 8181 | 22924 => error.with_code(ErrorKind::SnapshotUnavailable),
        1466 => error.with_code(ErrorKind::ConcurrentChange),
        _ => error,
    }
}

/// Builds an `ORA-` error, and appends a hint where the server's `message` has none.
pub fn build_server_error(code: u32, message: &str) -> anyhow::Error {
    let hint = match code {
        1555 | 8180 | 8181 | 22924 => "; the undo data for the export's snapshot was overwritten: raise UNDO_RETENTION",
        972 => "; this server limits identifiers to 30 bytes: choose shorter ones with `into` and `columns`",
        1466 => "; a table was altered or truncated during the export: run it again",
        1536 | 1950 => "; the schema needs a larger quota: ALTER USER … QUOTA UNLIMITED ON that tablespace",
        2291 => "; if the parent is a later row of the same table, make the foreign key DEFERRABLE, or omit --atomic",
        2266 | 2297 => "; a table that this user cannot see references it: have that foreign key disabled",
        32795 => "; list the column in `skip_columns`, or: ALTER TABLE … MODIFY (… GENERATED BY DEFAULT AS IDENTITY)",
        _ => "",
    };
    let lines = message.lines().filter(|line| !line.starts_with("Help: "));
    classify_server_error(code, lines.collect::<Vec<_>>().join(" ").trim().to_owned() + hint).into()
}

/// Returns the `ORA-` number of `error`, if it is a server error.
pub fn get_ora_code(error: &anyhow::Error) -> Option<u32> {
    error.downcast_ref::<DatabaseError>()?.server_code.as_ref()?.strip_prefix("ORA-")?.parse().ok()
}

pub const OCI_HINT: &str = "add ?driver=oci to the connection string, with Oracle Instant Client installed";
