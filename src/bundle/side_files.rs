//! Generates the T-SQL script that loads a bcp bundle without ibb: parent tables first, in one transaction.

use std::collections::BTreeSet;

use super::{BundleKind, Manifest, PartFormat, format::delimited::BcpFormat};
use crate::schema::{ForeignKeyGraph, QualifiedName};

const SCRIPT_HEADER: &str = "\
-- Loads this bundle into empty tables of the current database.
-- In a copy of this file, set @folder to the folder with manifest.json as the server sees it. Then run:
--   sqlcmd -b -f 65001 -d DATABASE -i load.sql
DECLARE @folder nvarchar(max), @sql nvarchar(max);
SET @folder = N'C:\\bundle';

SET @folder = REPLACE(@folder, N'''', N'''''');
SET XACT_ABORT ON;
SET QUOTED_IDENTIFIER ON;
SET DATEFORMAT ymd;
BEGIN TRY
BEGIN TRANSACTION;
";

const CODE_PAGE_COMMENT: &str =
    "-- For SQL Server on Windows, from 2014 SP2 on. Others cannot read UTF-8, so export with --wide for them.\n";

const SCRIPT_FOOTER: &str = "
COMMIT;
END TRY
BEGIN CATCH
IF @@TRANCOUNT > 0 ROLLBACK;
SET @sql = ERROR_MESSAGE();
RAISERROR(N'%s', 16, 1, @sql);
END CATCH
";

/// Builds the files to store with the parts. Their names reveal no table names.
pub fn build_side_files(manifest: &Manifest) -> Vec<(String, Vec<u8>)> {
    match &manifest.format {
        PartFormat::Bcp(bcp) if manifest.kind == BundleKind::Full => {
            vec![("load.sql".into(), build_load_script(bcp, manifest).into_bytes())]
        }
        _ => Vec::new(),
    }
}

fn build_load_script(format: &BcpFormat, manifest: &Manifest) -> String {
    let tables = &manifest.tables;
    let graph = ForeignKeyGraph::from_tables(tables.iter().map(|entry| &entry.table));
    // These tables reference rows that are loaded later, so their constraints are checked at the end.
    let deferred_tables: BTreeSet<_> =
        graph.cycle_edges.iter().filter_map(|&edge| graph.edges[edge].child_index).collect();
    let quote_name = |name: &QualifiedName| {
        let schema =
            name.schema.iter().filter(|&schema| Some(schema) != manifest.default_schema.as_ref() || schema == "dbo");
        schema.chain([&name.name]).map(|part| format!("[{}]", part.replace(']', "]]"))).collect::<Vec<_>>().join(".")
    };
    let options = format!(
        "{}, FIELDTERMINATOR = '{}', ROWTERMINATOR = '{}', KEEPIDENTITY, KEEPNULLS, TABLOCK, MAXERRORS = 0",
        if format.wide { "DATAFILETYPE = 'widechar'" } else { "DATAFILETYPE = 'char', CODEPAGE = '65001'" },
        format_terminator(&format.field_terminator, format.wide),
        format_terminator(&format.row_terminator, format.wide),
    );
    let mut script = if format.wide { SCRIPT_HEADER.to_owned() } else { format!("{CODE_PAGE_COMMENT}{SCRIPT_HEADER}") };
    for &table_index in &graph.order {
        let start = quote_literal(&format!("BULK INSERT {} FROM N'", quote_name(&tables[table_index].table.name)));
        let check_option = if deferred_tables.contains(&table_index) { "" } else { ", CHECK_CONSTRAINTS" };
        for part in tables[table_index].parts.iter().filter(|part| part.row_count > 0) {
            let end = quote_literal(&format!("/{}' WITH ({options}{check_option})", part.path));
            script += &format!("\nSET @sql = {start} + @folder\n    + {end};\nEXEC (@sql);\n");
        }
    }
    for &table_index in &deferred_tables {
        let check =
            format!("ALTER TABLE {} WITH CHECK CHECK CONSTRAINT ALL", quote_name(&tables[table_index].table.name));
        script += &format!("\nSET @sql = {};\nEXEC (@sql);\n", quote_literal(&check));
    }
    script + SCRIPT_FOOTER
}

/// `BULK INSERT` interprets a lone `\n` as `\r\n`, so a terminator that contains one is written in hexadecimal.
fn format_terminator(text: &str, wide: bool) -> String {
    let is_printable = |c: char| (c.is_ascii_graphic() && !"\\'".contains(c)) || c == '\t';
    if text.replace("\r\n", "").chars().all(is_printable) && !text.starts_with("0x") {
        return text.replace('\t', "\\t").replace("\r\n", "\\r\\n");
    }
    let digits: String = text.bytes().map(|byte| format!("{byte:02x}{}", if wide { "00" } else { "" })).collect();
    format!("0x{digits}")
}

/// Control characters and `$` are written with `NCHAR`, because sqlcmd interprets them even inside a string.
fn quote_literal(text: &str) -> String {
    let escape = |c: char| match c {
        '\'' => "''".to_owned(),
        _ if c == '$' || c.is_control() => format!("' + NCHAR({}) + N'", u32::from(c)),
        _ => c.to_string(),
    };
    format!("N'{}'", text.chars().map(escape).collect::<String>())
}
