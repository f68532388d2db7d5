//! The OCI driver, which loads Oracle's client library at run time.

use anyhow::Result;
use oracle::{
    Connector, SqlValue,
    sql_type::{InnerValue, IntervalDS, IntervalYM, OracleType, Timestamp, ToSql},
};

use super::{
    OracleConnectionString,
    driver::{
        BindType, Driver, DriverFeatures, DriverRow, DriverValue, FetchOptions, RowVisitor, build_server_error,
        split_time_fields,
    },
    timestamp::CivilTimestamp,
};
use crate::{
    error::{Classify, DatabaseError, DatabaseErrorKind, ErrorKind, bail},
    value::Value,
};

/// ODPI-C error codes for a missing client library and a lost connection.
const MISSING_LIBRARY_CODE: i32 = 1047;
const CONNECTION_LOST_CODES: [i32; 2] = [1010, 1080];

pub struct OciDriver {
    connection: oracle::Connection,
    release: usize,
}

impl OciDriver {
    pub fn connect(connection_string: &OracleConnectionString) -> Result<Self> {
        if connection_string.wallet.is_some() {
            bail!(InvalidConnectionString, "the OCI driver finds its wallet through sqlnet.ora"; hint = "set TNS_ADMIN, and omit wallet=");
        }
        let mut connector = Connector::new(
            &connection_string.user,
            &connection_string.password,
            connection_string.get_connect_string(),
        );
        let connection =
            connector.external_auth(connection_string.password.is_empty()).connect().map_err(classify_driver_error)?;
        Ok(Self {
            release: connection.server_version().map_err(classify_driver_error)?.0.major().try_into()?,
            connection,
        })
    }
}

impl Driver for OciDriver {
    fn get_features(&self) -> DriverFeatures {
        DriverFeatures { release: self.release, supports_national_binds: true, max_reply_bytes: usize::MAX }
    }

    fn open_session(&self, connection_string: &OracleConnectionString) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Self::connect(connection_string)?))
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        let mut statement =
            self.connection.statement(sql).exclude_from_cache().build().map_err(classify_driver_error)?;
        if statement.is_query() {
            let mut rows = statement.query(&[]).map_err(classify_driver_error)?;
            return rows.try_for_each(|row| row.map(drop)).map(|()| 0).map_err(classify_driver_error);
        }
        // OCI finds binds in a trigger's `:new`, which DDL leaves unbound.
        statement.execute_named(&[]).and_then(|()| statement.row_count()).map_err(classify_driver_error)
    }

    fn commit(&mut self) -> Result<()> {
        self.connection.commit().map_err(classify_driver_error)
    }

    fn rollback(&mut self) -> Result<()> {
        self.connection.rollback().map_err(classify_driver_error)
    }

    fn query(&mut self, sql: &str, fetch: FetchOptions, visit: RowVisitor) -> Result<Vec<String>> {
        let row_count = fetch.row_count.try_into()?;
        let mut statement =
            self.connection.statement(sql).fetch_array_size(row_count).build().map_err(classify_driver_error)?;
        let results = statement.query(&[]).map_err(classify_driver_error)?;
        let names = results.column_info().iter().map(|column| column.name().to_owned()).collect();
        for row in results {
            visit(&mut OciRow(row.map_err(classify_driver_error)?))?;
        }
        Ok(names)
    }

    fn describe_query(&mut self, sql: &str) -> Result<Vec<(String, String)>> {
        let mut statement = self.connection.statement(sql).lob_locator().build().map_err(classify_driver_error)?;
        let format_type =
            |kind: &OracleType| if *kind == OracleType::Xml { "XMLTYPE".to_owned() } else { kind.to_string() };
        let results = statement.query(&[]).map_err(classify_driver_error)?;
        Ok(results
            .column_info()
            .iter()
            .map(|column| (column.name().to_owned(), format_type(column.oracle_type())))
            .collect())
    }

    fn insert_rows(&mut self, sql: &str, bind_types: &[BindType], data: &[DriverValue]) -> Result<u64> {
        let row_count = data.len() / bind_types.len();
        // One extra row of capacity, because a full batch executes automatically.
        let mut batch = self.connection.batch(sql, row_count + 1).build().map_err(classify_driver_error)?;
        for (column_index, &kind) in bind_types.iter().enumerate() {
            let max_length = data
                .iter()
                .skip(column_index)
                .step_by(bind_types.len())
                .map(DriverValue::size_bytes)
                .max()
                .unwrap_or(0);
            batch
                .set_type(column_index + 1, &get_oracle_type(kind, max_length.max(1).try_into()?))
                .map_err(classify_driver_error)?;
        }
        for row in data.chunks(bind_types.len()) {
            for (column_index, (datum, &kind)) in row.iter().zip(bind_types).enumerate() {
                batch.set(column_index + 1, &OciBind(datum, kind)).map_err(classify_driver_error)?;
            }
            batch.append_row(&[]).map_err(classify_driver_error)?;
        }
        batch.execute().map_err(classify_driver_error)?;
        Ok(row_count as u64)
    }
}

struct OciRow(oracle::Row);

impl DriverRow for OciRow {
    fn column_count(&self) -> usize {
        self.0.sql_values().len()
    }

    fn get_value(&mut self, column_index: usize) -> Result<DriverValue<'_>> {
        let sql_value = &self.0.sql_values()[column_index];
        if sql_value.is_null().map_err(classify_driver_error)? {
            return Ok(DriverValue::NULL);
        }
        Ok(DriverValue::Value(match sql_value.as_inner_value().map_err(classify_driver_error)? {
            InnerValue::Int64(integer) => Value::Int(integer),
            InnerValue::Number(digits) => Value::Number(digits),
            InnerValue::Float(float) => Value::Float32(float),
            InnerValue::Double(float) => Value::Float64(float),
            InnerValue::Boolean(boolean) => Value::Bool(boolean),
            // The crate's own strings replace what is not UTF-8.
            InnerValue::Char(text) => Value::Text(
                str::from_utf8(text).context_as(ErrorKind::LossyConversion, "a text value is not valid UTF-8")?,
            ),
            InnerValue::Raw(bytes) => Value::Bytes(bytes),
            InnerValue::Timestamp(timestamp) => {
                let time_fields = [timestamp.hour, timestamp.minute, timestamp.second];
                return Ok(DriverValue::Timestamp(CivilTimestamp {
                    year: timestamp.year,
                    month: timestamp.month,
                    day: timestamp.day,
                    time_fields,
                    nanos: timestamp.fsecond,
                }));
            }
            InnerValue::IntervalYM(interval) => return DriverValue::from_year_month(interval.years, interval.months),
            InnerValue::IntervalDS(interval) => {
                return Ok(DriverValue::from_day_second(
                    interval.days,
                    [interval.hours, interval.minutes, interval.seconds],
                    interval.fseconds,
                ));
            }
            _ => bail!(
                Unsupported,
                "cannot read a result of type {}",
                sql_value.oracle_type().map_err(classify_driver_error)?
            ),
        }))
    }
}

/// By default, the crate binds all text as NVARCHAR2 and all timestamps with a time zone.
fn get_oracle_type(kind: BindType, max_length: u32) -> OracleType {
    match kind {
        BindType::Number => OracleType::Number(0, 0),
        BindType::Float32 => OracleType::BinaryFloat,
        BindType::Float64 => OracleType::BinaryDouble,
        BindType::Bool => OracleType::Boolean,
        BindType::Text { is_national: false, is_long: false } => OracleType::Varchar2(max_length),
        BindType::Text { is_national: false, is_long: true } => OracleType::Long,
        BindType::Text { is_national: true, is_long: false } => OracleType::NVarchar2(max_length),
        BindType::Text { is_national: true, is_long: true } => OracleType::NCLOB,
        BindType::Bytes { is_long: false } => OracleType::Raw(max_length),
        BindType::Bytes { is_long: true } => OracleType::LongRaw,
        BindType::Timestamp => OracleType::Timestamp(9),
        BindType::YearToMonth => OracleType::IntervalYM(9),
        BindType::DayToSecond => OracleType::IntervalDS(9, 9),
    }
}

struct OciBind<'a>(&'a DriverValue<'a>, BindType);

impl ToSql for OciBind<'_> {
    fn oratype(&self, _: &oracle::Connection) -> oracle::Result<OracleType> {
        Ok(get_oracle_type(self.1, self.0.size_bytes() as u32))
    }

    fn to_sql(&self, sql_value: &mut SqlValue) -> oracle::Result<()> {
        let value = match self.0 {
            DriverValue::Value(value) => *value,
            DriverValue::OwnedText(text) => Value::Text(text),
            DriverValue::Timestamp(timestamp) => {
                let [hour, minute, second] = timestamp.time_fields.map(u32::from);
                return sql_value.set(&Timestamp::new(
                    timestamp.year.into(),
                    timestamp.month.into(),
                    timestamp.day.into(),
                    hour,
                    minute,
                    second,
                    timestamp.nanos,
                )?);
            }
        };
        match (value, self.1) {
            (Value::Null, _) => sql_value.set_null(),
            (Value::Int(integer), BindType::Number) => sql_value.set(&integer),
            (Value::Decimal(..) | Value::Number(_), BindType::Number) => sql_value.set(&value.to_string()),
            (Value::Text(text), BindType::Text { .. }) => sql_value.set(&text),
            (Value::Bytes(bytes), BindType::Bytes { .. }) => sql_value.set(&bytes),
            (Value::Float32(float), BindType::Float32) => sql_value.set(&float),
            (Value::Float64(float), BindType::Float64) => sql_value.set(&float),
            (Value::Bool(boolean), BindType::Bool) => sql_value.set(&boolean),
            (Value::Interval(interval), BindType::YearToMonth) => {
                sql_value.set(&IntervalYM::new(interval.months / 12, interval.months % 12)?)
            }
            (Value::Interval(interval), BindType::DayToSecond) => {
                let [hours, minutes, seconds] = split_time_fields(interval).map(i32::from);
                sql_value.set(&IntervalDS::new(interval.days, hours, minutes, seconds, interval.nanos)?)
            }
            (_, kind) => {
                Err(oracle::Error::new(oracle::ErrorKind::InvalidArgument, self.0.build_bind_error(kind).to_string()))
            }
        }
    }
}

fn classify_driver_error(error: oracle::Error) -> anyhow::Error {
    match (error.db_error(), error.dpi_code()) {
        (_, Some(MISSING_LIBRARY_CODE)) => {
            let message = "the OCI driver needs Oracle Instant Client: install it and add its directory to the library \
                           path, or omit driver=oci";
            DatabaseError::new(DatabaseErrorKind::Other, message).with_code(ErrorKind::PreconditionFailed).into()
        }
        (_, Some(code)) if CONNECTION_LOST_CODES.contains(&code) => {
            DatabaseError::build_error(DatabaseErrorKind::Transient, error.to_string())
        }
        (Some(server), None) => build_server_error(server.code().unsigned_abs(), server.message()),
        _ => DatabaseError::build_error(DatabaseErrorKind::Other, error.to_string()),
    }
}
