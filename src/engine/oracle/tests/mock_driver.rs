//! A mock driver that returns scripted results and logs the statements that it receives.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::{
    engine::oracle::{
        Connection, OracleConnectionString,
        driver::{
            BindType, Driver, DriverFeatures, DriverRow, DriverValue, FetchOptions, RowVisitor, build_server_error,
        },
        timestamp::{CivilTimestamp, JULIAN_SUFFIX},
    },
    error::bail,
    value::Value,
};

const DICTIONARY: &str = include_str!("../../../../fixtures/oracle/dictionary.txt");

#[derive(Clone, Default)]
pub struct StatementLog(Arc<Mutex<Vec<String>>>);

impl StatementLog {
    fn push(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    /// Returns the lines logged since the previous call.
    pub fn take_lines(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[derive(Clone)]
struct MockDriver {
    release: usize,
    script: String,
    log: StatementLog,
}

/// `script` has the format of `DICTIONARY`, and takes precedence over it. A value that begins with `@` is a timestamp,
/// one that begins with `0x` is binary, and a row `ORA-n` raises that error.
pub fn connect_mock(release: usize, script: &str) -> (Connection, StatementLog) {
    let log = StatementLog::default();
    let driver = MockDriver { release, script: format!("{script}\n\n{DICTIONARY}"), log: log.clone() };
    let connection = Connection::from_driver(Box::new(driver), &OracleConnectionString::default(), None).unwrap();
    log.take_lines();
    (connection, log)
}

impl Driver for MockDriver {
    fn get_features(&self) -> DriverFeatures {
        DriverFeatures { release: self.release, supports_national_binds: false, max_reply_bytes: usize::MAX }
    }

    fn open_session(&self, _: &OracleConnectionString) -> Result<Box<dyn Driver>> {
        self.log.push("-- second session".to_owned());
        Ok(Box::new(self.clone()))
    }

    fn set_national_charset(&mut self, name: &str) -> bool {
        name == "AL16UTF16"
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.query(sql, FetchOptions { row_count: 1, max_lob_length: 0 }, &mut |_| Ok(())).map(|_| 0)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }

    fn query(&mut self, sql: &str, _: FetchOptions, visit: RowVisitor) -> Result<Vec<String>> {
        self.log.push(sql.to_owned());
        let mut sections =
            self.script.split("\n\n").filter_map(|section| section.strip_prefix("== ")?.split_once('\n'));
        let mut lines = sections.find(|(heading, _)| sql.contains(heading)).map_or("", |(_, table)| table).lines();
        let names = lines.next().unwrap_or("none").split('|').map(str::to_owned).collect();
        for line in lines {
            match line.strip_prefix("ORA-") {
                Some(code) => return Err(build_server_error(code.parse()?, line)),
                None => visit(&mut line.split('|').collect::<Vec<_>>())?,
            }
        }
        Ok(names)
    }

    fn describe_query(&mut self, _: &str) -> Result<Vec<(String, String)>> {
        bail!(Unsupported, "the mock driver cannot describe a query")
    }

    fn insert_rows(&mut self, sql: &str, bind_types: &[BindType], data: &[DriverValue]) -> Result<u64> {
        self.log.push(sql.to_owned());
        for row in data.chunks(bind_types.len()) {
            let values: Vec<String> = row.iter().map(|datum| datum.to_string().chars().take(40).collect()).collect();
            self.log.push(format!("-- {}", values.join("|")));
        }
        Ok((data.len() / bind_types.len()) as u64)
    }
}

impl DriverRow for Vec<&str> {
    fn column_count(&self) -> usize {
        self.len()
    }

    fn get_value(&mut self, column_index: usize) -> Result<DriverValue<'_>> {
        Ok(match (self[column_index], self[column_index].strip_prefix('@')) {
            ("", _) => DriverValue::NULL,
            (_, Some(timestamp)) => {
                DriverValue::Timestamp(CivilTimestamp::parse_julian(&format!("{timestamp}{JULIAN_SUFFIX}")).unwrap())
            }
            (text, None) if text.starts_with("0x") => DriverValue::Value(Value::Bytes(hex::decode(&text[2..])?.leak())),
            (text, None) => DriverValue::Value(Value::Text(text)),
        })
    }
}
