//! Asks the server, over a second connection, whether a session is executing a call.

use anyhow::Result;

use super::{
    Oracle,
    dictionary::{DictionaryRecord, DictionaryRecords},
    driver::{Driver, get_ora_code},
    watchdog::POLL_INTERVAL,
};
use crate::engine::SqlSyntax;

/// Wait events of a session that is blocked in the middle of a request or a reply.
const TRANSFER_EVENTS: [&str; 2] = ["SQL*Net more data from client", "SQL*Net more data to client"];
const SESSION_ENDED_CODE: u32 = 20_998;

pub struct SessionId {
    pub sid: usize,
    pub serial_number: usize,
    /// From `DBMS_SESSION.UNIQUE_SESSION_ID`.
    pub unique_id: Option<String>,
}

/// `observer` must be connected to the same instance as `session`. Without `SELECT` on `V$SESSION`, only a session that
/// has ended is detected.
pub fn is_session_stalled(observer: &mut dyn Driver, session: &SessionId) -> Result<bool> {
    let sql = format!("SELECT * FROM v$session WHERE sid = {}", session.sid);
    if let Ok(sessions) = DictionaryRecords::fetch(observer, &sql) {
        let mut matching = sessions.iter().filter(|record| record.get_number("serial#") == Some(session.serial_number));
        // A serial number can change, as when a session is killed.
        if let Some(record) = matching.next() {
            return Ok(is_waiting_for_client(record));
        }
        if sessions.iter().next().is_none() {
            return Ok(true);
        }
    }
    let Some(unique_id) = &session.unique_id else { return Ok(false) };
    let block = format!(
        "BEGIN IF NOT DBMS_SESSION.IS_SESSION_ALIVE({}) THEN \
         RAISE_APPLICATION_ERROR(-{SESSION_ENDED_CODE}, 'session ended'); END IF; END;",
        Oracle.format_text_literal(unique_id)
    );
    match observer.execute(&block) {
        Err(error) if get_ora_code(&error) == Some(SESSION_ENDED_CODE) => Ok(true),
        result => result.map(|_| false),
    }
}

fn is_waiting_for_client(session: DictionaryRecord) -> bool {
    let is_transfer_blocked = session.get_text("state") == "WAITING"
        && TRANSFER_EVENTS.contains(&session.get_text("event"))
        && session.get_number("seconds_in_wait") >= Some(POLL_INTERVAL.as_secs());
    is_transfer_blocked || matches!(session.get_text("status"), "INACTIVE" | "SNIPED")
}
