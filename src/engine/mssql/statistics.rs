//! Updates a loaded table's statistics.

use super::DIALECT;
use crate::schema::QualifiedName;

/// Updating the whole table would clear `NORECOMPUTE`, and replace the full-scan statistics of an index that was just
/// built with sampled ones. The batch therefore names each stale statistic, as of the time that it runs.
pub fn build_update_sql(table: &QualifiedName) -> String {
    let quoted_name = DIALECT.quote_name(table);
    let name_literal = DIALECT.format_text_literal(&quoted_name);
    let statement_prefix = DIALECT.format_text_literal(&format!("UPDATE STATISTICS {quoted_name} "));
    // Without ALTER, the server updates them on the first query. Index types 5 and 6 are columnstores, whose
    // statistics cannot be updated.
    format!(
        "IF HAS_PERMS_BY_NAME({name_literal}, 'OBJECT', 'ALTER') = 1 BEGIN
    DECLARE @statement nvarchar(max);
    DECLARE statements CURSOR LOCAL STATIC FOR
        SELECT {statement_prefix} + QUOTENAME(s.name) + CASE WHEN s.no_recompute = 1 THEN N' WITH NORECOMPUTE' ELSE N'' END
        FROM sys.stats s LEFT JOIN sys.indexes i ON i.object_id = s.object_id AND i.index_id = s.stats_id
        OUTER APPLY sys.dm_db_stats_properties(s.object_id, s.stats_id) p
        WHERE s.object_id = OBJECT_ID({name_literal}) AND COALESCE(p.modification_counter, 1) > 0
            AND (i.index_id IS NULL OR i.is_disabled = 0 AND i.is_hypothetical = 0 AND i.type NOT IN (5, 6));
    OPEN statements;
    FETCH NEXT FROM statements INTO @statement;
    WHILE @@FETCH_STATUS = 0 BEGIN
        EXEC (@statement);
        FETCH NEXT FROM statements INTO @statement;
    END;
    DEALLOCATE statements;
END"
    )
}
