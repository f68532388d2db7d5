//! Oracle's expressions for the current time.

use crate::engine::{CurrentTimeSyntax, WallClockSyntax};

pub const SYNTAX: CurrentTimeSyntax = CurrentTimeSyntax {
    keywords_return_utc_text: false,
    assumes_utc: false,
    instant: "SYSTIMESTAMP",
    local_midnight_instant: "TRUNC(CURRENT_DATE)",
    utc_midnight_instant: "FROM_TZ(CAST(TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP)) AS TIMESTAMP), 'UTC')",
    local: WallClockSyntax {
        timestamp: "SYSTIMESTAMP",
        whole_seconds: "SYSDATE",
        midnight: "TRUNC(SYSDATE)",
        date: "TRUNC(SYSDATE)",
        time: None,
    },
    utc: WallClockSyntax {
        timestamp: "SYS_EXTRACT_UTC(SYSTIMESTAMP)",
        whole_seconds: "CAST(SYS_EXTRACT_UTC(SYSTIMESTAMP) AS DATE)",
        midnight: "TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP))",
        date: "TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP))",
        time: None,
    },
    unix_seconds: "ROUND((CAST(SYS_EXTRACT_UTC(SYSTIMESTAMP) AS DATE) - DATE '1970-01-01') * 86400)",
    unix_milliseconds: "ROUND((CAST(SYS_EXTRACT_UTC(SYSTIMESTAMP) AS DATE) - DATE '1970-01-01') * 86400) * 1000 \
        + TO_NUMBER(TO_CHAR(SYSTIMESTAMP, 'FF3'))",
    text_template: "SUBSTR(TO_CHAR({timestamp}, 'YYYY-MM-DD HH24:MI:SS.FF3'), {start}, {length})",
    concatenation_operator: "||",
};
