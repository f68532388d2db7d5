//! PostgreSQL's expressions for the current time.

use crate::engine::{CurrentTimeSyntax, WallClockSyntax};

pub const SYNTAX: CurrentTimeSyntax = CurrentTimeSyntax {
    keywords_return_utc_text: false,
    assumes_utc: false,
    instant: "CURRENT_TIMESTAMP",
    local_midnight_instant: "CURRENT_DATE",
    utc_midnight_instant: "date_trunc('day', CURRENT_TIMESTAMP AT TIME ZONE 'UTC') AT TIME ZONE 'UTC'",
    local: WallClockSyntax {
        timestamp: "LOCALTIMESTAMP",
        whole_seconds: "date_trunc('second', LOCALTIMESTAMP)",
        midnight: "CURRENT_DATE",
        date: "CURRENT_DATE",
        time: Some("LOCALTIME"),
    },
    utc: WallClockSyntax {
        timestamp: "CURRENT_TIMESTAMP AT TIME ZONE 'UTC'",
        whole_seconds: "date_trunc('second', CURRENT_TIMESTAMP AT TIME ZONE 'UTC')",
        midnight: "CAST(CURRENT_TIMESTAMP AT TIME ZONE 'UTC' AS date)",
        date: "CAST(CURRENT_TIMESTAMP AT TIME ZONE 'UTC' AS date)",
        time: Some("CAST(CURRENT_TIMESTAMP AT TIME ZONE 'UTC' AS time)"),
    },
    unix_seconds: "CAST(floor(EXTRACT(EPOCH FROM CURRENT_TIMESTAMP)) AS bigint)",
    unix_milliseconds: "CAST(floor(EXTRACT(EPOCH FROM CURRENT_TIMESTAMP) * 1000) AS bigint)",
    text_template: "substr(to_char({timestamp}, 'YYYY-MM-DD HH24:MI:SS.MS'), {start}, {length})",
    concatenation_operator: "||",
};
