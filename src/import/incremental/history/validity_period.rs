//! The timestamps of one history run, converted to the types of the table's `valid_from` and `valid_to` columns.

use anyhow::Result;

use super::{HistoryColumnIndexes, HistoryRun};
use crate::{
    batch::Batch,
    engine::{Dialect, ReadRequest, Target},
    error::{Classify, ErrorKind, bail, ensure},
    import::incremental::target_table::TargetTable,
    schema::{Column, LogicalType},
    transform::{CoercionRules, Conversion, cast},
    value::{
        OwnedValue, Timestamp, Value,
        datetime::{self},
    },
};

/// 9999-12-31
const OPEN_END_DAY: i64 = 2_932_896;

pub struct ValidityPeriod {
    /// In UTC, truncated to the precision of the table's columns.
    pub as_of: Timestamp,
    /// `valid_from` of new versions, `valid_to` of closed ones, and `valid_to` of current ones.
    pub valid_from: OwnedValue,
    pub valid_to: OwnedValue,
    pub open_end: OwnedValue,
}

/// Parses an `--as-of` value. A time without a zone is in UTC.
pub fn parse_as_of(text: &str) -> Result<Timestamp> {
    let timestamp =
        datetime::parse(text).and_then(Value::to_timestamp).filter(|timestamp| timestamp.to_days() < OPEN_END_DAY - 2);
    timestamp.with_context_as(ErrorKind::InvalidOption, || {
        format!("{text:?} is not a time for --as-of, such as 2026-01-31 or 2026-01-31T18:00:00Z")
    })
}

/// A condition that selects current versions, for any time of day on 9999-12-31 and any session time zone.
pub fn build_current_version_filter(dialect: &dyn Dialect, valid_to: &Column) -> Result<String> {
    let previous_day = dialect
        .format_literal(Value::Timestamp(Timestamp::from_days(OPEN_END_DAY - 1)))
        .context_as(ErrorKind::Unsupported, "the engine has no timestamp literal")?;
    let name = dialect.quote_identifier(&valid_to.name);
    Ok(if valid_to.nullable {
        format!("({name} > {previous_day} OR {name} IS NULL)")
    } else {
        format!("{name} > {previous_day}")
    })
}

impl ValidityPeriod {
    pub fn new(target_table: &TargetTable, history_columns: HistoryColumnIndexes, as_of: Timestamp) -> Result<Self> {
        let [valid_from, valid_to, row_hash] =
            [history_columns.valid_from, history_columns.valid_to, history_columns.row_hash]
                .map(|column_index| &target_table.table.columns[column_index]);
        let sample_hash = if row_hash.logical_type.is_textual() {
            Value::Text("0123456789abcdef0123456789abcdef")
        } else {
            Value::Bytes(&[1; 16])
        };
        ensure!(
            history_columns.hash_is_supplied
                || row_hash.logical_type == LogicalType::Any
                || cast::cast_exact(sample_hash, Default::default(), row_hash, &mut String::new()).is_ok(),
            SchemaMismatch, "{} ({}) must hold 16 bytes or 32 characters", row_hash.name, row_hash.format_type_name();
            column = row_hash.name
        );
        // Truncate to the lower precision of the two columns, so that consecutive versions have no gap or overlap.
        let truncate = |timestamp, column| {
            Ok::<_, anyhow::Error>(convert_timestamp(timestamp, column)?.get().to_timestamp().unwrap_or(timestamp))
        };
        let as_of = truncate(truncate(as_of, valid_from)?, valid_to)?;
        let open_end = convert_timestamp(Timestamp::from_days(OPEN_END_DAY), valid_to)?;
        Ok(Self {
            as_of,
            valid_from: convert_timestamp(as_of, valid_from)?,
            valid_to: convert_timestamp(as_of, valid_to)?,
            open_end,
        })
    }

    /// The time of the `last_run` run or, without one, the latest timestamp in the table other than the open end.
    pub fn find_latest_timestamp(
        target: &mut dyn Target,
        target_table: &TargetTable,
        history_columns: HistoryColumnIndexes,
        last_run: Option<&HistoryRun>,
    ) -> Result<Option<Timestamp>> {
        if let Some(last_run) = last_run {
            return parse_as_of(&last_run.as_of).map(Some);
        }
        let columns = target_table.get_columns(&[history_columns.valid_from, history_columns.valid_to]);
        let mut latest = None;
        target.read(
            &ReadRequest {
                filter: target_table.table_mapping.rules.filter.as_deref(),
                ..ReadRequest::from_table(target_table.table, &columns)
            },
            &mut |batch| {
                let values = (0..batch.row_count).flat_map(|row| batch.iter_row(row));
                let timestamps = values.filter_map(|value| {
                    if let Value::Text(text) = value {
                        datetime::parse(text)?.to_timestamp()
                    } else {
                        value.to_timestamp()
                    }
                });
                latest = latest.max(timestamps.filter(|timestamp| timestamp.to_days() < OPEN_END_DAY - 1).max());
                Ok(())
            },
        )?;
        Ok(latest)
    }
}

fn convert_timestamp(timestamp: Timestamp, column: &Column) -> Result<OwnedValue> {
    let source_columns = [Column { assumed_utc: true, ..Column::new("", LogicalType::Timestamp { precision: 9 }) }];
    let array = &Batch::from_rows(&source_columns, [[Value::Timestamp(timestamp)]])?.columns[0];
    let rules = CoercionRules { truncate: !column.logical_type.is_textual(), ..CoercionRules::default() };
    let Some(conversion) = Conversion::plan(&source_columns[0], None, column, false, rules)? else {
        return Ok(array.get(0).to_owned());
    };
    let mut cast_error = None;
    let (array, _) = conversion.apply(array, &mut |_, reason| cast_error = Some(reason))?;
    if let Some(reason) = cast_error {
        bail!(
            LossyConversion, "{} ({}) cannot take {}: {}",
            column.name, column.format_type_name(), Value::Timestamp(timestamp), reason.get_description(); column = column.name
        );
    }
    Ok(array.get(0).to_owned())
}
