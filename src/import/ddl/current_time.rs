//! Recognizes the defaults that read the clock, and writes them for another engine with the same time zone, the
//! same truncation and the same text or numeric format.

use super::{
    default_translation::{Constant, ExpressionTranslator},
    expression::Expression,
};
use crate::schema::{Column, LogicalType};

const UNIX_EPOCH_JULIAN_DAY: &str = "2440587.5";

#[derive(Clone, Copy, Debug, PartialEq)]
struct CurrentTime {
    zone: ClockZone,
    fields: TimeFields,
    format: TimeFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ClockZone {
    /// Local time that carries its offset.
    LocalWithOffset,
    Local,
    Utc,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TimeFields {
    All,
    WholeSeconds,
    Date,
    Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TimeFormat {
    /// A date or time type of the engine.
    Native,
    /// ISO 8601, with `length` characters before `suffix`.
    Text {
        length: usize,
        has_t_separator: bool,
        suffix: &'static str,
    },
    UnixSeconds,
    UnixMilliseconds,
    JulianDay,
    UnixDays,
}

impl CurrentTime {
    fn new_native(zone: ClockZone, fields: TimeFields) -> Self {
        Self { zone, fields, format: TimeFormat::Native }
    }

    /// Drops the fields that `fields` lacks. Returns `None` if none would be left.
    fn truncate_to(self, fields: TimeFields) -> Option<Self> {
        let fields = match (self.fields, fields) {
            (TimeFields::Time, TimeFields::Time) => fields,
            (TimeFields::Time, _) | (TimeFields::Date, TimeFields::Time) => return None,
            (TimeFields::Date, _) | (_, TimeFields::All) => self.fields,
            _ => fields,
        };
        Some(Self { fields, ..self })
    }

    fn cast_to(self, logical_type: LogicalType) -> Option<Self> {
        let zone = if self.zone == ClockZone::LocalWithOffset { ClockZone::Local } else { self.zone };
        let get_fields = |digits| if digits == 0 { TimeFields::WholeSeconds } else { TimeFields::All };
        match (self.format, logical_type) {
            (TimeFormat::Native, LogicalType::Date) => Self { zone, ..self }.truncate_to(TimeFields::Date),
            (TimeFormat::Native, LogicalType::Time { .. }) => Self { zone, ..self }.truncate_to(TimeFields::Time),
            (TimeFormat::Native, LogicalType::Timestamp { precision: digits }) => {
                Self { zone, ..self }.truncate_to(get_fields(digits))
            }
            (
                TimeFormat::Native,
                LogicalType::TimestampUtc { precision: digits }
                | LogicalType::TimestampWithOffset { precision: digits },
            ) => self.truncate_to(get_fields(digits)),
            (TimeFormat::UnixSeconds, LogicalType::Int { .. }) => self.truncate_to(TimeFields::WholeSeconds),
            (TimeFormat::UnixMilliseconds, LogicalType::Int { .. })
            | (TimeFormat::UnixSeconds | TimeFormat::UnixMilliseconds, LogicalType::NUMBER | LogicalType::Float64) => {
                Some(self)
            }
            _ => None,
        }
    }

    /// Applies a `strftime` pattern.
    fn format_with(self, pattern: &str) -> Option<Self> {
        let pattern = pattern.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S");
        let suffix = ["Z", "+00:00"].into_iter().find(|suffix| pattern.ends_with(suffix)).unwrap_or_default();
        let has_t_separator = pattern.contains("%dT");
        let (fields, length) = match pattern.trim_suffix(suffix).replace("%dT", "%d ").as_str() {
            "%s" if suffix.is_empty() => {
                return self.truncate_to(TimeFields::WholeSeconds)?.to_epoch_count(TimeFormat::UnixSeconds);
            }
            "%Y-%m-%d %H:%M:%f" => (TimeFields::All, 23),
            "%Y-%m-%d %H:%M:%S" => (TimeFields::WholeSeconds, 19),
            "%Y-%m-%d" => (TimeFields::Date, 10),
            "%H:%M:%S" => (TimeFields::Time, 8),
            _ => return None,
        };
        Some(Self { format: TimeFormat::Text { length, has_t_separator, suffix }, ..self.truncate_to(fields)? })
    }

    /// Converts to a number that counts from an epoch, which only an absolute point in time has.
    fn to_epoch_count(self, format: TimeFormat) -> Option<Self> {
        let is_absolute =
            self.zone != ClockZone::Local && matches!(self.fields, TimeFields::All | TimeFields::WholeSeconds);
        is_absolute.then_some(Self { zone: ClockZone::Utc, format, ..self })
    }
}

impl ExpressionTranslator {
    pub(super) fn translate_current_time(
        &self,
        expression: &Expression,
        source_column: &Column,
        target_column: &Column,
    ) -> Option<String> {
        let mut time = self.evaluate_current_time(expression)?;
        // The target's type may have more fields than the source's.
        if source_column.logical_type == LogicalType::Date && time.format == TimeFormat::Native {
            time = time.truncate_to(TimeFields::Date)?;
        }
        let syntax = self.target.get_current_time_syntax()?;
        let clock = if time.zone == ClockZone::Utc { &syntax.utc } else { &syntax.local };
        let get_timestamp_sql = |fields| match fields {
            TimeFields::All => Some(clock.timestamp),
            TimeFields::WholeSeconds => Some(clock.whole_seconds),
            TimeFields::Date => Some(clock.midnight),
            TimeFields::Time => None,
        };
        let is_numeric =
            |logical_type: LogicalType| logical_type.is_exact_number() || logical_type == LogicalType::Float64;
        let milliseconds = syntax.unix_milliseconds;
        let sql = match (target_column.logical_type, time.format) {
            (LogicalType::Date, _) => time.truncate_to(TimeFields::Date).map(|_| clock.date)?,
            (LogicalType::Time { .. }, _) => time.truncate_to(TimeFields::Time).and(clock.time)?,
            (LogicalType::Timestamp { precision: 0 }, _) => {
                get_timestamp_sql(time.truncate_to(TimeFields::WholeSeconds)?.fields)?
            }
            (LogicalType::Timestamp { .. }, _) => get_timestamp_sql(time.fields)?,
            (LogicalType::TimestampUtc { .. } | LogicalType::TimestampWithOffset { .. }, _) => {
                match (time.zone, time.fields) {
                    // The source stores local time as if it were UTC, which is not the current instant.
                    (ClockZone::Local, _) if self.source.get_current_time_syntax()?.assumes_utc => return None,
                    (_, TimeFields::Time) => return None,
                    (ClockZone::Utc, TimeFields::Date) => syntax.utc_midnight_instant,
                    (_, TimeFields::Date) => syntax.local_midnight_instant,
                    _ => syntax.instant,
                }
            }
            (LogicalType::Text { length: max_length, .. }, TimeFormat::Text { length, has_t_separator, suffix }) => {
                let is_midnight = time.fields == TimeFields::Date && length > 10;
                if is_midnight || max_length.is_some_and(|max_length| (max_length as usize) < length + suffix.len()) {
                    return None;
                }
                let start = if time.fields == TimeFields::Time { "12" } else { "1" };
                let template = syntax.text_template.replace("{start}", start).replace("{length}", &length.to_string());
                let mut sql = template.replace("{timestamp}", clock.timestamp);
                if has_t_separator {
                    sql = format!("REPLACE({sql}, ' ', 'T')");
                }
                if !suffix.is_empty() {
                    sql = format!("{sql} {} '{suffix}'", syntax.concatenation_operator);
                }
                return Some(sql);
            }
            (LogicalType::Text { length: None | Some(10..), .. }, TimeFormat::UnixSeconds)
                if time.fields != TimeFields::All =>
            {
                syntax.unix_seconds
            }
            (logical_type, _) if !is_numeric(logical_type) => return None,
            (_, TimeFormat::UnixMilliseconds) => milliseconds,
            (LogicalType::Int { .. }, TimeFormat::UnixSeconds) => syntax.unix_seconds,
            (_, TimeFormat::UnixSeconds) if time.fields == TimeFields::WholeSeconds => syntax.unix_seconds,
            (_, TimeFormat::UnixSeconds) => return Some(format!("({milliseconds}) / 1000.0")),
            (LogicalType::Float64 | LogicalType::NUMBER, TimeFormat::JulianDay) => {
                return Some(format!("({milliseconds}) / 86400000.0 + {UNIX_EPOCH_JULIAN_DAY}"));
            }
            _ => return None,
        };
        Some(sql.to_owned())
    }

    fn evaluate_current_time(&self, expression: &Expression) -> Option<CurrentTime> {
        let returns_text = self.source.get_current_time_syntax()?.keywords_return_utc_text;
        match expression {
            Expression::Identifier { name, is_quoted: false } => self.evaluate_clock_function(&name.to_lowercase()),
            Expression::Call(name, arguments) if returns_text => self.evaluate_text_function(name, arguments),
            Expression::Call(name, arguments) => self.evaluate_function(name, arguments),
            Expression::Cast(operand, type_name) => {
                let time = match self.evaluate_word(operand).as_deref() {
                    Some("now") if !returns_text => {
                        CurrentTime::new_native(ClockZone::LocalWithOffset, TimeFields::All)
                    }
                    Some("today") if !returns_text => CurrentTime::new_native(ClockZone::Local, TimeFields::Date),
                    _ => self.evaluate_current_time(operand)?,
                };
                time.cast_to(self.resolve_source_type(type_name).logical_type)
            }
            Expression::Arithmetic(left, operator, right) => {
                let time = self.evaluate_current_time(left)?;
                let Constant::Number(operand) = self.evaluate_constant(right)? else { return None };
                let format = match (time.format, *operator, operand.trim_suffix(".0")) {
                    (TimeFormat::JulianDay, "-", UNIX_EPOCH_JULIAN_DAY) => TimeFormat::UnixDays,
                    (TimeFormat::UnixDays, "*", "86400") => TimeFormat::UnixSeconds,
                    (TimeFormat::UnixDays, "*", "86400000") | (TimeFormat::UnixSeconds, "*", "1000") => {
                        TimeFormat::UnixMilliseconds
                    }
                    _ => return None,
                };
                Some(CurrentTime { format, ..time })
            }
            _ => None,
        }
    }

    /// Returns a keyword or a constant argument as lower-case text.
    fn evaluate_word(&self, expression: &Expression) -> Option<String> {
        if let Expression::Identifier { name, .. } = expression {
            return Some(name.to_lowercase());
        }
        match self.evaluate_constant(expression)? {
            Constant::Text(text) | Constant::Number(text) => Some(text.to_lowercase()),
            _ => None,
        }
    }

    /// Evaluates a keyword, or a function that needs no argument.
    fn evaluate_clock_function(&self, name: &str) -> Option<CurrentTime> {
        let syntax = self.source.get_current_time_syntax()?;
        if syntax.keywords_return_utc_text {
            let function = match name {
                "current_timestamp" => "datetime",
                "current_date" => "date",
                "current_time" => "time",
                _ => return None,
            };
            return self.evaluate_text_function(function, &[]);
        }
        let local = CurrentTime::new_native(ClockZone::Local, TimeFields::All);
        match name {
            "current_timestamp" if syntax.assumes_utc => Some(local),
            "current_timestamp"
            | "now"
            | "clock_timestamp"
            | "statement_timestamp"
            | "transaction_timestamp"
            | "sysdatetimeoffset"
            | "systimestamp" => Some(CurrentTime { zone: ClockZone::LocalWithOffset, ..local }),
            "localtimestamp" | "getdate" | "sysdatetime" => Some(local),
            "getutcdate" | "sysutcdatetime" => Some(CurrentTime { zone: ClockZone::Utc, ..local }),
            // Oracle's DATE includes a time of day.
            "current_date" | "sysdate" => local.cast_to(self.resolve_source_type("date").logical_type),
            "current_time" | "localtime" => local.truncate_to(TimeFields::Time),
            _ => None,
        }
    }

    fn evaluate_function(&self, name: &str, arguments: &[Expression]) -> Option<CurrentTime> {
        let evaluate_native =
            |operand| self.evaluate_current_time(operand).filter(|time| time.format == TimeFormat::Native);
        match (name, arguments) {
            (_, []) => self.evaluate_clock_function(name),
            (_, [Expression::Number(digits)]) if digits == "0" => {
                let time = self.evaluate_clock_function(name)?;
                time.truncate_to(TimeFields::WholeSeconds).or(Some(time))
            }
            (_, [Expression::Number(_)]) => self.evaluate_clock_function(name),
            ("floor" | "round", [operand]) => self.evaluate_current_time(operand)?.cast_to(LogicalType::INT64),
            ("trunc" | "date", [operand]) => {
                let time = self.evaluate_current_time(operand)?;
                time.cast_to(LogicalType::Date).or_else(|| time.cast_to(LogicalType::INT64))
            }
            ("date_trunc" | "datetrunc", [unit, operand]) | ("trunc", [operand, unit]) => evaluate_native(operand)?
                .truncate_to(match self.evaluate_word(unit)?.as_str() {
                    "day" if name != "trunc" => TimeFields::Date,
                    "dd" | "ddd" => TimeFields::Date,
                    "second" | "seconds" => TimeFields::WholeSeconds,
                    "millisecond" | "milliseconds" | "microsecond" | "microseconds" => TimeFields::All,
                    _ => return None,
                }),
            ("sys_extract_utc", [operand]) => self.convert_to_utc(evaluate_native(operand)?),
            ("timezone", [zone, operand]) => {
                let is_utc = ["utc", "etc/utc", "gmt", "+00:00"].contains(&self.evaluate_word(zone)?.as_str());
                if is_utc { self.convert_to_utc(evaluate_native(operand)?) } else { None }
            }
            ("date_part", [field, operand]) if self.evaluate_word(field)? == "epoch" => {
                evaluate_native(operand)?.to_epoch_count(TimeFormat::UnixSeconds)
            }
            ("datediff" | "datediff_big", [unit, start, operand]) => {
                let is_epoch =
                    ["1970-01-01", "19700101"].contains(&self.evaluate_word(start)?.trim_suffix(" 00:00:00"));
                if !is_epoch {
                    return None;
                }
                let time = evaluate_native(operand)?;
                match self.evaluate_word(unit)?.as_str() {
                    "second" => time.truncate_to(TimeFields::WholeSeconds)?.to_epoch_count(TimeFormat::UnixSeconds),
                    "millisecond" => time.to_epoch_count(TimeFormat::UnixMilliseconds),
                    _ => None,
                }
            }
            // The idiom DATEADD(day, DATEDIFF(day, 0, GETDATE()), 0).
            ("dateadd", [unit, Expression::Call(inner_name, inner_arguments), start]) if inner_name == "datediff" => {
                let [inner_unit, inner_start, operand] = inner_arguments.as_slice() else { return None };
                let is_idiom = unit.is_keyword("day") && inner_unit == unit && inner_start == start;
                if !is_idiom || self.evaluate_word(start)? != "0" {
                    return None;
                }
                evaluate_native(operand)?.cast_to(LogicalType::Date)
            }
            _ => None,
        }
    }

    /// Evaluates `time AT TIME ZONE 'UTC'`.
    fn convert_to_utc(&self, time: CurrentTime) -> Option<CurrentTime> {
        let zone = match (time.zone, time.fields) {
            (ClockZone::Local, _) | (_, TimeFields::Date | TimeFields::Time) => return None,
            (ClockZone::Utc, _) if !self.source.get_current_time_syntax()?.assumes_utc => ClockZone::LocalWithOffset,
            _ => ClockZone::Utc,
        };
        Some(CurrentTime { zone, ..time })
    }

    /// Evaluates a function of an engine that has no date types: `name([pattern,] 'now', modifier, …)`.
    fn evaluate_text_function(&self, name: &str, mut arguments: &[Expression]) -> Option<CurrentTime> {
        if let ("round", [operand]) = (name, arguments) {
            return self.evaluate_current_time(operand)?.cast_to(LogicalType::INT64);
        }
        let pattern = if name == "strftime" { arguments.split_off_first() } else { None };
        let mut time = CurrentTime::new_native(ClockZone::Utc, TimeFields::All);
        let mut has_fraction = false;
        for (index, argument) in arguments.iter().enumerate() {
            match (index, self.evaluate_word(argument).as_deref()) {
                (0, Some("now" | "current_timestamp")) => {}
                (_, Some("subsec" | "subsecond")) => has_fraction = true,
                (1.., Some("localtime")) if time.fields == TimeFields::All => time.zone = ClockZone::Local,
                (1.., Some("utc")) if time.fields == TimeFields::All => time.zone = ClockZone::Utc,
                (1.., Some("start of day")) => time.fields = TimeFields::Date,
                _ => return None,
            }
        }
        match (name, pattern) {
            (_, Some(Expression::Text(pattern))) => time.format_with(pattern),
            ("datetime", _) => time.format_with(if has_fraction { "%F %H:%M:%f" } else { "%F %T" }),
            ("date", _) => time.format_with("%F"),
            ("time", _) if !has_fraction => time.format_with("%T"),
            ("unixepoch", _) if has_fraction => time.to_epoch_count(TimeFormat::UnixSeconds),
            ("unixepoch", _) => time.format_with("%s"),
            ("julianday", _) => time.to_epoch_count(TimeFormat::JulianDay),
            _ => None,
        }
    }
}
