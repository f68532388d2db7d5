//! SQLite's expressions for the current time.

use crate::engine::{CurrentTimeSyntax, WallClockSyntax};

pub const SYNTAX: CurrentTimeSyntax = CurrentTimeSyntax {
    keywords_return_utc_text: true,
    assumes_utc: true,
    instant: "strftime('%Y-%m-%d %H:%M:%f+00:00', 'now')",
    local_midnight_instant: "strftime('%Y-%m-%d %H:%M:%S+00:00', 'now', 'localtime', 'start of day', 'utc')",
    utc_midnight_instant: "strftime('%Y-%m-%d 00:00:00+00:00', 'now')",
    local: WallClockSyntax {
        timestamp: "strftime('%Y-%m-%d %H:%M:%f', 'now', 'localtime')",
        whole_seconds: "datetime('now', 'localtime')",
        midnight: "datetime('now', 'localtime', 'start of day')",
        date: "date('now', 'localtime')",
        time: Some("time('now', 'localtime')"),
    },
    utc: WallClockSyntax {
        timestamp: "strftime('%Y-%m-%d %H:%M:%f', 'now')",
        whole_seconds: "CURRENT_TIMESTAMP",
        midnight: "datetime('now', 'start of day')",
        date: "CURRENT_DATE",
        time: Some("CURRENT_TIME"),
    },
    // `unixepoch()` needs SQLite 3.38 in every program that opens the file.
    unix_seconds: "CAST(strftime('%s', 'now') AS INTEGER)",
    unix_milliseconds: "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
    text_template: "substr({timestamp}, {start}, {length})",
    concatenation_operator: "||",
};
