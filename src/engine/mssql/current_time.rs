//! SQL Server's expressions for the current time. All of them work on SQL Server 2012.

use crate::engine::{CurrentTimeSyntax, WallClockSyntax};

pub const SYNTAX: CurrentTimeSyntax = CurrentTimeSyntax {
    keywords_return_utc_text: false,
    assumes_utc: true,
    instant: "SYSDATETIMEOFFSET()",
    local_midnight_instant: "TODATETIMEOFFSET(CAST(CAST(SYSDATETIME() AS date) AS datetime2), \
        DATEPART(tzoffset, SYSDATETIMEOFFSET()))",
    utc_midnight_instant: "CAST(SYSUTCDATETIME() AS date)",
    local: WallClockSyntax {
        timestamp: "SYSDATETIME()",
        whole_seconds: "CAST(SYSDATETIME() AS datetime2(0))",
        midnight: "CAST(SYSDATETIME() AS date)",
        date: "CAST(SYSDATETIME() AS date)",
        time: Some("CAST(SYSDATETIME() AS time)"),
    },
    utc: WallClockSyntax {
        timestamp: "SYSUTCDATETIME()",
        whole_seconds: "CAST(SYSUTCDATETIME() AS datetime2(0))",
        midnight: "CAST(SYSUTCDATETIME() AS date)",
        date: "CAST(SYSUTCDATETIME() AS date)",
        time: Some("CAST(SYSUTCDATETIME() AS time)"),
    },
    // DATEDIFF returns an int, so counting from 1970 would overflow in 2038. DATEDIFF_BIG needs SQL Server 2016.
    unix_seconds: "CAST(1767225600 AS bigint) + DATEDIFF(second, '20260101', GETUTCDATE())",
    unix_milliseconds: "(CAST(1767225600 AS bigint) + DATEDIFF(second, '20260101', GETUTCDATE())) * 1000 \
        + DATEPART(millisecond, GETUTCDATE())",
    text_template: "SUBSTRING(CONVERT(varchar(27), {timestamp}, 121), {start}, {length})",
    concatenation_operator: "+",
};
