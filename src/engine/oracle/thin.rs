//! Oracle's thin driver, which needs no client library.

use std::{fmt::Write, sync::mpsc, thread, time::Duration};

use anyhow::Result;
use oracledb::{
    Config, DbType, ErrorKind as DriverErrorKind, Lob, OracleIntervalDS, OracleIntervalYM, OracleNumber,
    OracleTimestamp, ToDbValue,
};

use super::{
    OracleConnectionString,
    dictionary::DictionaryRecords,
    driver::{
        BindType, Driver, DriverFeatures, DriverRow, DriverValue, FetchOptions, OCI_HINT, RowVisitor,
        build_server_error, classify_server_error, split_time_fields,
    },
    liveness::{self, SessionId},
    lob_reader::LobReader,
    number_parser, socket,
    timestamp::CivilTimestamp,
    tns_names,
    watchdog::{POLL_INTERVAL, Watchdog},
};
use crate::{
    error::{DatabaseError, DatabaseErrorKind, ErrorKind, bail, ensure},
    runtime::catch_expected_panic,
    value::Value,
};

/// Servers before release 23 do not mark the end of a reply, so the driver parses it again after every packet.
const REPLY_MARKER_RELEASE: usize = 23;
const SHORT_REPLY_BYTES: usize = 64 << 10;
/// The driver keeps four copies of a value that it fetches inline, so longer LOBs are read through their locators.
const MAX_INLINE_LOB_LENGTH: usize = 8 << 20;
const LOB_CHUNK_BYTES: usize = 2 << 20;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct ThinDriver {
    connection: oracledb::Connection,
    /// Declared after `connection`, so that it outlives the logoff.
    watchdog: Watchdog,
    release: usize,
    decodes_national_text: bool,
}

impl ThinDriver {
    pub fn connect(connection_string: &OracleConnectionString) -> Result<Self> {
        let mut driver = Self::log_in(connection_string)?;
        let Some(socket) = socket::acquire_socket(&driver.connection)? else { return Ok(driver) };
        // The query for the session's identifier executes at once, so a timeout is safe for it.
        driver.watchdog = Watchdog::start(socket.try_clone()?, POLL_INTERVAL, || true)?;
        let unique_id = match DictionaryRecords::fetch(&mut driver, "SELECT DBMS_SESSION.UNIQUE_SESSION_ID FROM dual") {
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient => return Err(error),
            result => result.ok().and_then(|records| records.into_values().pop()),
        };
        let sid = driver.connection.session_id().map_err(classify_driver_error)?;
        let session =
            SessionId { sid, serial_number: driver.connection.serial_num().map_err(classify_driver_error)?, unique_id };
        let instance_name = driver.connection.instance_name().map_err(classify_driver_error)?.to_owned();
        let connection_string = connection_string.clone();
        let is_stalled = move || Self::probe_session(&connection_string, &instance_name, &session).unwrap_or(false);
        driver.watchdog = Watchdog::start(socket, POLL_INTERVAL, is_stalled)?;
        Ok(driver)
    }

    fn probe_session(
        connection_string: &OracleConnectionString,
        instance_name: &str,
        session: &SessionId,
    ) -> Result<bool> {
        let mut observer = Self::log_in(connection_string)?;
        if let Some(socket) = socket::acquire_socket(&observer.connection)? {
            observer.watchdog = Watchdog::start(socket, POLL_INTERVAL, || true)?;
        }
        let is_same_instance = observer.connection.instance_name().map_err(classify_driver_error)? == instance_name;
        Ok(is_same_instance && liveness::is_session_stalled(&mut observer, session)?)
    }

    fn log_in(connection_string: &OracleConnectionString) -> Result<Self> {
        ensure!(
            !connection_string.user.is_empty() && !connection_string.password.is_empty(),
            InvalidConnectionString,
            "the connection string has no user or no password";
            hint = format!("add both, or set ORACLE_PASSWORD; for wallet or operating system authentication, {OCI_HINT}")
        );
        let descriptor = connection_string.get_alias().map_or(Ok(None), tns_names::resolve_alias)?;
        let config = catch_driver_panic(|| {
            let mut config = Config::default()
                .set_credentials(&connection_string.user, &connection_string.password)
                .set_transport_connect_timeout(Some(Duration::from_secs(30)))
                .set_wallet_password(&connection_string.wallet_password);
            if let Some(wallet) = &connection_string.wallet {
                config = config.set_wallet_location(wallet);
            }
            config.set_connect_string(descriptor.as_deref().unwrap_or(connection_string.get_connect_string()))
        })?;
        // The driver has no timeout for the handshake. An address list may use its connect timeout once for each host.
        let host_count = config.get_connect_descriptor().matches("(HOST=").count().max(1);
        let timeout = LOGIN_TIMEOUT * host_count.try_into()?;
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || _ = sender.send(catch_driver_panic(|| oracledb::connect(config))))?;
        let connection = receiver.recv_timeout(timeout).map_err(|_| {
            DatabaseError::build_error(
                DatabaseErrorKind::Transient,
                format!("the login timed out after {} s", timeout.as_secs()),
            )
        })??;
        let release = connection.version().map_err(classify_driver_error)?.0;
        Ok(Self { connection, watchdog: Watchdog::default(), release, decodes_national_text: true })
    }

    #[inline]
    fn call_driver<T>(&self, call: impl FnOnce() -> Result<T, oracledb::Error>) -> Result<T> {
        self.watchdog.monitor_call(|| catch_driver_panic(call))
    }

    fn get_form(&self, column: &oracledb::Metadata) -> Result<ThinColumnForm> {
        use oracledb::{DB_TYPE_LONG_NVARCHAR, DB_TYPE_NCHAR, DB_TYPE_NCLOB, DB_TYPE_NVARCHAR};
        let is_national =
            matches!(column.db_type(), DB_TYPE_NCHAR | DB_TYPE_NVARCHAR | DB_TYPE_NCLOB | DB_TYPE_LONG_NVARCHAR);
        ensure!(
            self.decodes_national_text || !is_national,
            Unsupported,
            "the thin driver cannot read column {} unless NLS_NCHAR_CHARACTERSET is AL16UTF16",
            column.name();
            hint = OCI_HINT;
            column = column.name()
        );
        ThinColumnForm::from_db_type(column.db_type())
    }
}

impl Drop for ThinDriver {
    fn drop(&mut self) {
        self.watchdog.begin_close();
    }
}

impl Driver for ThinDriver {
    fn get_features(&self) -> DriverFeatures {
        let reply_bytes = if self.release < REPLY_MARKER_RELEASE { SHORT_REPLY_BYTES } else { usize::MAX };
        DriverFeatures { release: self.release, supports_national_binds: false, max_reply_bytes: reply_bytes }
    }

    fn open_session(&self, connection_string: &OracleConnectionString) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Self::connect(connection_string)?))
    }

    /// The driver decodes all national text as UTF-16.
    fn set_national_charset(&mut self, name: &str) -> bool {
        self.decodes_national_text = name == "AL16UTF16";
        self.decodes_national_text
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.call_driver(|| {
            Ok(self.connection.statement(sql)?.exclude_from_cache().build()?.execute(&[])?.rows_affected())
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.call_driver(|| self.connection.commit())
    }

    fn rollback(&mut self) -> Result<()> {
        self.call_driver(|| self.connection.rollback())
    }

    fn query(&mut self, sql: &str, fetch: FetchOptions, visit: RowVisitor) -> Result<Vec<String>> {
        let row_count = fetch.row_count.try_into()?;
        let has_reply_marker = self.release >= REPLY_MARKER_RELEASE;
        let max_inline_length = if has_reply_marker { MAX_INLINE_LOB_LENGTH } else { SHORT_REPLY_BYTES / 2 };
        let chunk_bytes = if has_reply_marker { LOB_CHUNK_BYTES } else { 2 * SHORT_REPLY_BYTES };
        let mut cursor = self.call_driver(|| {
            let statement = self.connection.statement(sql)?.exclude_from_cache().fetch_array_size(row_count);
            let uses_locators = fetch.max_lob_length > max_inline_length;
            if uses_locators { statement.fetch_lobs() } else { statement }.prefetch_rows(row_count).build()?.query(&[])
        })?;
        let names = cursor.columns().iter().map(|column| column.name().to_owned()).collect();
        let mut columns: Vec<_> =
            cursor.columns().iter().map(|column| Ok((self.get_form(column)?, false))).collect::<Result<_>>()?;
        let mut text = String::new();
        let mut lob_reader = LobReader::new(&self.watchdog, chunk_bytes);
        let result = (|| {
            while let Some(row) = self.call_driver(|| cursor.next().transpose())? {
                visit(&mut ThinRow { row, columns: &mut columns, text: &mut text, lob_reader: &mut lob_reader })?;
            }
            Ok(names)
        })();
        // After a panic, dropping the cursor panics too.
        let close_result = catch_driver_panic(|| {
            drop(cursor);
            Ok(())
        });
        result.and_then(|names| close_result.map(|()| names))
    }

    fn describe_query(&mut self, sql: &str) -> Result<Vec<(String, String)>> {
        self.call_driver(|| {
            let cursor = self.connection.statement(sql)?.exclude_from_cache().fetch_lobs().build()?.query(&[])?;
            let column = |column: &oracledb::Metadata| {
                let object_type = column.object_type()?.map(|object_type| object_type.name().to_owned());
                Ok((column.name().to_owned(), object_type.unwrap_or_else(|| column.data_type())))
            };
            cursor.columns().iter().map(column).collect()
        })
    }

    fn insert_rows(&mut self, sql: &str, bind_types: &[BindType], data: &[DriverValue]) -> Result<u64> {
        let mut text = String::new();
        let mut binds = Vec::with_capacity(data.len());
        for (datum, &bind_type) in data.iter().zip(bind_types.iter().cycle()) {
            binds.push(ThinBind::new(datum, bind_type, &mut text).ok_or_else(|| datum.build_bind_error(bind_type))?);
        }
        let parameters: Vec<_> = binds.iter().map(ThinBind::as_parameter).collect();
        let rows: Vec<_> = parameters.chunks(bind_types.len()).collect();
        self.call_driver(|| Ok(self.connection.execute_batch(sql, rows.as_slice())?.rows_affected()))
    }
}

#[derive(Clone, Copy)]
enum ThinColumnForm {
    Plain(BindType),
    Locator { is_text: bool },
}

impl ThinColumnForm {
    fn from_db_type(db_type: &'static DbType) -> Result<Self> {
        use oracledb::*;
        Ok(Self::Plain(match db_type {
            DB_TYPE_NUMBER | DB_TYPE_BINARY_INTEGER => BindType::Number,
            DB_TYPE_BINARY_FLOAT => BindType::Float32,
            DB_TYPE_BINARY_DOUBLE => BindType::Float64,
            DB_TYPE_BOOLEAN => BindType::Bool,
            DB_TYPE_VARCHAR | DB_TYPE_CHAR | DB_TYPE_NVARCHAR | DB_TYPE_NCHAR | DB_TYPE_UROWID => BindType::SHORT_TEXT,
            DB_TYPE_LONG | DB_TYPE_LONG_NVARCHAR => BindType::SHORT_TEXT,
            DB_TYPE_RAW | DB_TYPE_LONG_RAW => BindType::Bytes { is_long: false },
            DB_TYPE_DATE | DB_TYPE_TIMESTAMP | DB_TYPE_TIMESTAMP_TZ | DB_TYPE_TIMESTAMP_LTZ => BindType::Timestamp,
            DB_TYPE_INTERVAL_YM => BindType::YearToMonth,
            DB_TYPE_INTERVAL_DS => BindType::DayToSecond,
            DB_TYPE_CLOB | DB_TYPE_NCLOB | DB_TYPE_BLOB => {
                return Ok(Self::Locator { is_text: db_type != DB_TYPE_BLOB });
            }
            unsupported => {
                bail!(Unsupported, "cannot read a result of type {}", unsupported.name(); hint = "convert it to text in the query")
            }
        }))
    }
}

struct ThinRow<'a, 'w> {
    row: oracledb::Row,
    /// For each column, its form and whether a NULL has been read from it.
    columns: &'a mut [(ThinColumnForm, bool)],
    text: &'a mut String,
    lob_reader: &'a mut LobReader<'w>,
}

impl DriverRow for ThinRow<'_, '_> {
    fn release_buffers(&mut self) {
        self.lob_reader.release_value();
    }

    fn column_count(&self) -> usize {
        self.columns.len()
    }

    fn get_value(&mut self, column_index: usize) -> Result<DriverValue<'_>> {
        let (form, has_nulls) = &mut self.columns[column_index];
        // The driver is much slower to return an `Option`, so one is requested only after the column's first NULL.
        macro_rules! read_value {
            (|$value:ident: $type:ty| $read:expr) => {
                if !*has_nulls && let Ok($value) = &self.row.get::<$type>(column_index) {
                    Ok($read)
                } else {
                    *has_nulls = true;
                    Ok(match &self.row.get::<Option<$type>>(column_index).map_err(classify_driver_error)? {
                        Some($value) => $read,
                        None => DriverValue::NULL,
                    })
                }
            };
        }
        match *form {
            ThinColumnForm::Plain(BindType::Number) => {
                read_value!(|number: OracleNumber| match number_parser::parse_short_number(number) {
                    Some((unscaled_value, scale)) =>
                        return Ok(DriverValue::Value(Value::Decimal(unscaled_value.into(), scale))),
                    None => format_long_number(number, self.text)?,
                })
            }
            ThinColumnForm::Plain(BindType::Text { .. }) => {
                read_value!(|text: &str| DriverValue::Value(Value::Text(text)))
            }
            ThinColumnForm::Plain(BindType::Bytes { .. }) => {
                read_value!(|bytes: &[u8]| DriverValue::Value(Value::Bytes(bytes)))
            }
            ThinColumnForm::Plain(BindType::Float32) => {
                read_value!(|float: f32| DriverValue::Value(Value::Float32(*float)))
            }
            ThinColumnForm::Plain(BindType::Float64) => {
                read_value!(|float: f64| DriverValue::Value(Value::Float64(*float)))
            }
            ThinColumnForm::Plain(BindType::Bool) => {
                read_value!(|boolean: bool| DriverValue::Value(Value::Bool(*boolean)))
            }
            ThinColumnForm::Plain(BindType::Timestamp) => {
                read_value!(|timestamp: OracleTimestamp| DriverValue::Timestamp(CivilTimestamp {
                    year: timestamp.year(),
                    month: timestamp.month(),
                    day: timestamp.day(),
                    time_fields: [timestamp.hour(), timestamp.minute(), timestamp.second()],
                    nanos: timestamp.nanoseconds(),
                }))
            }
            ThinColumnForm::Plain(BindType::YearToMonth) => {
                read_value!(|interval: OracleIntervalYM| DriverValue::from_year_month(
                    interval.years(),
                    interval.months().into()
                )?)
            }
            ThinColumnForm::Plain(BindType::DayToSecond) => read_value!(|interval: OracleIntervalDS| {
                let time_fields = [interval.hours(), interval.minutes(), interval.seconds()].map(i32::from);
                DriverValue::from_day_second(interval.days(), time_fields, interval.nanoseconds())
            }),
            ThinColumnForm::Locator { is_text: text } => {
                let Some(mut lob) = self.row.take::<Option<Lob>>(column_index).map_err(classify_driver_error)? else {
                    return Ok(DriverValue::NULL);
                };
                // The size comes with the locator, without a round trip.
                let size = catch_driver_panic(|| lob.get_size())?;
                let bytes = self.lob_reader.read_value(&mut lob, size, text)?;
                Ok(DriverValue::Value(if text { Value::Text(str::from_utf8(bytes)?) } else { Value::Bytes(bytes) }))
            }
        }
    }
}

fn format_long_number<'a>(number: &OracleNumber, text: &'a mut String) -> Result<DriverValue<'a>> {
    text.clear();
    write!(text, "{number}")?;
    // The driver formats the negative infinity of old releases with this prefix.
    ensure!(!text.starts_with("-00"), Unsupported, "cannot read an infinite NUMBER");
    Ok(DriverValue::Value(Value::Number(text)))
}

enum ThinBind<'a> {
    Null(&'static DbType),
    Number(OracleNumber),
    Float32(f32),
    Float64(f64),
    Bool(bool),
    Text(&'a str),
    Bytes(&'a [u8]),
    Timestamp(OracleTimestamp),
    YearToMonth(OracleIntervalYM),
    DayToSecond(OracleIntervalDS),
}

impl<'a> ThinBind<'a> {
    #[inline]
    fn new(datum: &'a DriverValue, bind_type: BindType, text: &mut String) -> Option<Self> {
        let value = match datum {
            DriverValue::Value(value) => *value,
            DriverValue::OwnedText(owned_text) => Value::Text(owned_text),
            &DriverValue::Timestamp(CivilTimestamp {
                year,
                month,
                day,
                time_fields: [hour, minute, second],
                nanos,
            }) => {
                return Some(Self::Timestamp(OracleTimestamp::new_timestamp(
                    year, month, day, hour, minute, second, nanos,
                )));
            }
        };
        Some(match (value, bind_type) {
            (Value::Int(_) | Value::Decimal(..) | Value::Number(_), BindType::Number) => {
                text.clear();
                value.write_text(text);
                Self::Number(text.parse().ok()?)
            }
            (Value::Text(text), BindType::Text { .. }) => Self::Text(text),
            (Value::Bytes(bytes), BindType::Bytes { .. }) => Self::Bytes(bytes),
            (Value::Float32(float), BindType::Float32) => Self::Float32(float),
            (Value::Float64(float), BindType::Float64) => Self::Float64(float),
            (Value::Bool(boolean), BindType::Bool) => Self::Bool(boolean),
            (Value::Interval(interval), BindType::YearToMonth) => {
                Self::YearToMonth(OracleIntervalYM::new(interval.months / 12, (interval.months % 12) as i8))
            }
            (Value::Interval(interval), BindType::DayToSecond) => {
                let [hours, minutes, seconds] = split_time_fields(interval);
                Self::DayToSecond(OracleIntervalDS::new(interval.days, hours, minutes, seconds, interval.nanos))
            }
            // A typed NULL would widen the bind buffer to the maximum size of its type.
            (Value::Null, BindType::Text { .. }) => Self::Text(""),
            (Value::Null, BindType::Bytes { .. }) => Self::Bytes(&[]),
            (Value::Null, BindType::Number) => Self::Null(oracledb::DB_TYPE_NUMBER),
            (Value::Null, BindType::Float32) => Self::Null(oracledb::DB_TYPE_BINARY_FLOAT),
            (Value::Null, BindType::Float64) => Self::Null(oracledb::DB_TYPE_BINARY_DOUBLE),
            (Value::Null, BindType::Bool) => Self::Null(oracledb::DB_TYPE_BOOLEAN),
            (Value::Null, BindType::Timestamp) => Self::Null(oracledb::DB_TYPE_TIMESTAMP),
            (Value::Null, BindType::YearToMonth) => Self::Null(oracledb::DB_TYPE_INTERVAL_YM),
            (Value::Null, BindType::DayToSecond) => Self::Null(oracledb::DB_TYPE_INTERVAL_DS),
            _ => return None,
        })
    }

    #[inline]
    fn as_parameter(&self) -> &dyn ToDbValue {
        match self {
            Self::Null(db_type) => db_type,
            Self::Number(number) => number,
            Self::Float32(float) => float,
            Self::Float64(float) => float,
            Self::Bool(boolean) => boolean,
            Self::Text(text) => text,
            Self::Bytes(bytes) => bytes,
            Self::Timestamp(timestamp) => timestamp,
            Self::YearToMonth(interval) => interval,
            Self::DayToSecond(interval) => interval,
        }
    }
}

/// Converts a panic in `call` to an error: the driver panics on unimplemented features such as native encryption.
#[inline]
fn catch_driver_panic<T>(call: impl FnOnce() -> Result<T, oracledb::Error>) -> Result<T> {
    match catch_expected_panic(call) {
        Ok(result) => result.map_err(classify_driver_error),
        Err(_) => {
            bail!(Unsupported, "the thin driver cannot communicate with this server, which may require native network encryption"; hint = OCI_HINT)
        }
    }
}

fn classify_driver_error(error: oracledb::Error) -> anyhow::Error {
    match error.kind() {
        DriverErrorKind::DbError(server) if matches!(server.code(), 28040 | 28041) => {
            let message = format!("{}; {OCI_HINT}", server.message().trim());
            classify_server_error(server.code() as u32, message).into()
        }
        DriverErrorKind::DbError(server) => build_server_error(server.code() as u32, server.message()),
        DriverErrorKind::ServerVersionNotSupported => {
            DatabaseError::new(DatabaseErrorKind::Other, format!("{error}; {OCI_HINT}"))
                .with_code(ErrorKind::Unsupported)
                .into()
        }
        DriverErrorKind::InvalidServiceName(..) | DriverErrorKind::InvalidSid(..) => {
            DatabaseError::new(DatabaseErrorKind::Other, error.to_string()).with_code(ErrorKind::NotFound).into()
        }
        DriverErrorKind::StreamOperation
        | DriverErrorKind::DeadConnection
        | DriverErrorKind::UnableToRecover
        | DriverErrorKind::NotConnected
        | DriverErrorKind::CallTimeoutExceeded
        | DriverErrorKind::ListenerRefusedConnection(..) => {
            DatabaseError::build_error(DatabaseErrorKind::Transient, error.to_string())
        }
        _ => DatabaseError::build_error(DatabaseErrorKind::Other, error.to_string()),
    }
}
