//! The target's `_ibb_journal` table: the record of the last import, and one row for each pending work item.
//!
//! Each row carries the fencing token of one attempt. A transaction dequeues its work by deleting that work's rows, and
//! a later attempt writes its token to all rows, so no work is committed twice, however late a commit arrives.

mod location;
pub mod records;
pub mod recover;
pub(super) mod steps;

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
pub use location::{InternalTableLocation, find_internal_table};
use records::{ImportPhase, ImportRecord, PartKey, PendingImport};
use serde::Serialize;

use super::ImportSettings;
use crate::{
    batch::Batch,
    engine::{DdlStep, Dialect, LoadRequest, ReadRequest, Target, build_internal_column, journal::InternalTable},
    error::{Classify, ErrorKind, bail, ensure},
    schema::{Catalog, Column, Index, IndexKind, LogicalType, QualifiedName, Table},
    sql::SqlValidator,
    value::Value,
};

const JOURNAL_VERSION: &str = "1";
const LAST_IMPORT_ID: &str = "held";
const RUN_ID: &str = "run";
const PHASE_ID: &str = "stage";
const ABORTED_ID: &str = "given_up";

pub struct Journal {
    table: Table,
    dialect: &'static dyn Dialect,
    exists: bool,
    fencing_token: String,
    /// The less privileged roles that could write to the journal when it was located.
    untrusted_writers: Vec<String>,
    /// `--trust-journal`
    is_explicitly_trusted: bool,
    /// The hash of each row with SQL that this process wrote.
    written_sql: Mutex<HashSet<blake3::Hash>>,
    /// The journals of other roles.
    other_journals: Vec<InternalTable>,
}

/// A row's id and detail.
pub struct JournalEntry(String, String);

#[derive(Default)]
pub struct JournalContents {
    pub last_import: Option<ImportRecord>,
    pub pending: Option<PendingImport>,
}

impl JournalEntry {
    fn new(id: impl Into<String>, detail: &impl Serialize) -> Self {
        Self(id.into(), serde_json::to_string(detail).expect("journal records have only text keys"))
    }

    pub fn from_step(step_index: usize, step: &DdlStep) -> Self {
        Self::new(format_step_id(step_index), step)
    }

    pub fn from_part(part_key: PartKey) -> Self {
        Self::new(format_part_id(part_key), &0)
    }

    /// An entry for rejected `rows`. The first row number makes its id unique among the table's entries.
    pub fn from_rejected_rows(table_index: usize, rows: &[u64]) -> Self {
        Self::new(format!("omit:{table_index}:{}", rows.first().unwrap_or(&0)), &rows)
    }
}

pub fn format_step_id(step_index: usize) -> String {
    format!("step:{step_index}")
}

pub fn format_part_id((table_index, part_index): PartKey) -> String {
    format!("part:{table_index}:{part_index}")
}

impl Journal {
    pub fn locate(target: &mut dyn Target, settings: &ImportSettings) -> Result<Self> {
        let kind = settings.journal.as_deref().unwrap_or("journal");
        let location = find_internal_table(target, kind, settings.journal_schema.as_deref())?;
        Ok(Self { is_explicitly_trusted: settings.trust_journal, ..Self::new(target.dialect(), location) })
    }

    fn new(
        dialect: &'static dyn Dialect,
        InternalTableLocation { name, existing, other_tables: other_journals }: InternalTableLocation,
    ) -> Self {
        let key = Index::from_columns(format!("{}_key", name.name), IndexKind::Primary, &["id"]);
        let column = |name, logical_type| Column {
            nullable: false,
            ..build_internal_column(dialect, name, logical_type, name == "id")
        };
        let table = Table {
            name,
            columns: vec![
                column("id", LogicalType::varchar(80)),
                column("attempt", LogicalType::varchar(40)),
                column("detail", LogicalType::TEXT),
            ],
            indexes: vec![key],
            ..Table::default()
        };
        let fencing_token = format!("{JOURNAL_VERSION}:{}", uuid::Uuid::new_v4().simple());
        Self {
            table,
            dialect,
            exists: existing.is_some(),
            fencing_token,
            untrusted_writers: existing.map_or_default(|table| table.untrusted_writers),
            is_explicitly_trusted: false,
            written_sql: Mutex::default(),
            other_journals,
        }
    }

    pub fn get_name(&self) -> &QualifiedName {
        &self.table.name
    }

    /// Describes the roles, if any, that could have written SQL to the journal for this role to run.
    pub fn describe_exposure(&self) -> Option<String> {
        let is_exposed = !self.is_explicitly_trusted && !self.untrusted_writers.is_empty();
        is_exposed.then(|| format!("{} can write to {}", self.untrusted_writers.join(", "), self.table.name))
    }

    /// Reads the journals of other roles. Their SQL is never run.
    pub fn read_other_journals(&self, target: &mut dyn Target) -> Vec<(InternalTable, JournalContents)> {
        let read = |other_journal: &InternalTable| {
            let location = InternalTableLocation {
                name: other_journal.name.clone(),
                existing: Some(other_journal.clone()),
                other_tables: Vec::new(),
            };
            // A corrupt journal must not block the roles that do not use it.
            Some((other_journal.clone(), Self::new(self.dialect, location).read(target).ok()?))
        };
        self.other_journals.iter().filter_map(read).collect()
    }

    /// The statements that create the table; empty if it exists.
    pub fn build_create_statements(&self) -> Result<Vec<String>> {
        let new_objects = Catalog { tables: vec![self.table.clone()], ..Catalog::default() };
        let target = Catalog { schemas: self.table.name.schema.iter().cloned().collect(), ..Catalog::default() };
        let ddl_script = self.dialect.generate_ddl(&new_objects, &target, &SqlValidator::new(self.dialect, false))?;
        let statements =
            ddl_script.statements.into_iter().chain(ddl_script.steps.into_iter().flat_map(|step| step.restore_sql));
        Ok(if self.exists { Vec::new() } else { statements.collect() })
    }

    /// Creates the table if it is missing. Without transactional DDL, this commits.
    pub fn create(&mut self, target: &mut dyn Target) -> Result<()> {
        let statements = self.build_create_statements()?;
        if !statements.is_empty() {
            target.execute_all(&statements).with_context(|| {
                let name = &self.table.name;
                let script = statements.join("; ").replace("\n   ", "").replace('\n', " ");
                let alternative = self.other_journals.first().map_or_default(|other_journal| {
                    format!(" ({} belongs to {}; --journal-schema would use it)", other_journal.name, other_journal.owner)
                });
                format!(
                    "cannot create {name}{alternative}; a DBA can, and grant SELECT, INSERT, UPDATE and DELETE on it: {script}"
                )
            })?;
            target.restrict_writers(&self.table.name)?;
        }
        self.exists = true;
        Ok(())
    }

    /// Reads the journal without a trust check. Use `read_to_execute` before running any SQL from the result.
    pub fn read(&self, target: &mut dyn Target) -> Result<JournalContents> {
        parse_journal_rows(self.read_rows(target)?)
            .with_context_as(ErrorKind::InvalidJournal, || format!("cannot read {}", self.table.name))
    }

    /// Fails if the journal contains SQL that a less privileged role could have written.
    pub fn read_to_execute(&self, target: &mut dyn Target) -> Result<JournalContents> {
        let rows = self.read_rows(target)?;
        let written_sql = self.written_sql.lock().unwrap_or_else(PoisonError::into_inner);
        let has_external_sql = rows
            .iter()
            .any(|[id, _, detail]| hash_sql_row(id, detail).is_some_and(|hash| !written_sql.contains(&hash)));
        let has_run = rows.iter().any(|[id, ..]| id == RUN_ID);
        let name = &self.table.name;
        if has_run && has_external_sql && !self.is_explicitly_trusted {
            // Grants may have changed since it was located.
            let tables = target.inspect_internal_tables(&name.name, None)?.tables;
            let current = tables.into_iter().find(|table| table.name == *name);
            let writers = current.map_or_else(|| self.untrusted_writers.clone(), |table| table.untrusted_writers);
            ensure!(
                writers.is_empty(),
                UntrustedSql,
                "ibb will not run the SQL of the unfinished import in {name}, because {} could have written it",
                writers.join(", ");
                hint = format!("review it (SELECT * FROM {}), and then add --trust-journal", self.dialect.quote_name(name))
            );
        }
        parse_journal_rows(rows).with_context_as(ErrorKind::InvalidJournal, || format!("cannot read {name}"))
    }

    fn read_rows(&self, target: &mut dyn Target) -> Result<Vec<[String; 3]>> {
        let mut rows = Vec::new();
        if self.exists {
            let mut collect_rows = |batch: Batch| {
                rows.extend((0..batch.row_count).map(|row_index| {
                    [0, 1, 2].map(|column_index| batch.columns[column_index].get(row_index).to_string())
                }));
                Ok(())
            };
            target.read(&ReadRequest::from_table(&self.table, &self.table.columns), &mut collect_rows)?;
        }
        Ok(rows)
    }

    /// Writes this attempt's fencing token to all rows, after every transaction of earlier attempts has ended.
    pub fn acquire_ownership(&self, target: &mut dyn Target) -> Result<()> {
        target.lock_table(&self.table.name)?;
        self.execute_template(target, &format!("UPDATE {{journal}} SET {{attempt}} = '{}'", self.fencing_token))
            .map(drop)
    }

    pub fn begin_run(&self, target: &mut dyn Target, pending: &PendingImport) -> Result<()> {
        self.add_entries(
            target,
            &[JournalEntry::new(RUN_ID, &pending.run), JournalEntry::new(PHASE_ID, &pending.phase)],
        )
    }

    /// The row lock also prevents a later attempt from acquiring ownership before this transaction ends.
    pub fn set_phase(&self, target: &mut dyn Target, phase: ImportPhase) -> Result<()> {
        let JournalEntry(id, detail) = JournalEntry::new(PHASE_ID, &phase);
        let update =
            format!("UPDATE {{journal}} SET {{detail}} = '{detail}' WHERE {}", self.build_ownership_predicate(&[id]));
        check_fencing_token(self.execute_template(target, &update)? == 1)
    }

    pub fn add_entries(&self, target: &mut dyn Target, entries: &[JournalEntry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let hashes = entries.iter().filter_map(|JournalEntry(id, detail)| hash_sql_row(id, detail));
        self.written_sql.lock().unwrap_or_else(PoisonError::into_inner).extend(hashes);
        let rows = entries
            .iter()
            .map(|JournalEntry(id, detail)| [id, &self.fencing_token, detail].map(|text| Value::Text(text)));
        let batch = Batch::from_rows(&self.table.columns, rows);
        let load = LoadRequest { row_count: Some(entries.len() as u64), ..LoadRequest::from_table(&self.table) };
        target
            .load_rows(&load, &mut [batch].into_iter())
            .with_context(|| format!("cannot write to {}", self.table.name))?;
        Ok(())
    }

    /// Deletes the entries `ids` in this transaction. `false` if an earlier transaction of this attempt deleted them.
    pub fn dequeue_entries(&self, target: &mut dyn Target, ids: &[String]) -> Result<bool> {
        let mut dequeued_count = 0;
        // A long IN list can cause a table scan, which would block on rows that other workers have locked.
        for ids in ids.chunks(50) {
            dequeued_count += self.execute_template(
                target,
                &format!("DELETE FROM {{journal}} WHERE {}", self.build_ownership_predicate(ids)),
            )?;
        }
        if dequeued_count != ids.len() as u64 {
            check_fencing_token(dequeued_count == 0).and_then(|()| self.check_ownership(target))?;
        }
        Ok(dequeued_count > 0 || ids.is_empty())
    }

    /// Fails if another attempt now owns the run.
    pub fn check_ownership(&self, target: &mut dyn Target) -> Result<()> {
        let count_sql = self.render_sql(&format!(
            "SELECT COUNT(*) FROM {{journal}} WHERE {}",
            self.build_ownership_predicate(&[RUN_ID.to_owned()])
        ));
        check_fencing_token(target.query_count(&count_sql)? == 1)
    }

    /// `failed_verification` lists the tables that have all their parts loaded, but incorrect rows.
    pub fn mark_aborted(&self, target: &mut dyn Target, failed_verification: &[QualifiedName]) -> Result<()> {
        self.check_ownership(target)?;
        self.execute_template(
            target,
            &format!("DELETE FROM {{journal}} WHERE {}", self.build_ownership_predicate(&[ABORTED_ID.to_owned()])),
        )?;
        self.add_entries(target, &[JournalEntry::new(ABORTED_ID, &failed_verification)])
    }

    /// A server that restarts or fails over can lose commits, and their work is then in the journal again.
    pub fn check_no_pending_work(&self, target: &mut dyn Target) -> Result<()> {
        let count_sql =
            self.render_sql("SELECT COUNT(*) FROM {journal} WHERE {id} LIKE 'part:%' OR {id} LIKE 'step:%'");
        let pending_count = target.query_count(&count_sql)?;
        ensure!(
            pending_count == 0,
            VerificationFailed,
            "the server has lost work that it had committed: {pending_count} journal entries are pending again"
        );
        Ok(())
    }

    /// Ends this attempt's run. If `last_import` is `None`, the previous record remains. Safe to repeat after it has
    /// committed.
    pub fn end_run(&self, target: &mut dyn Target, last_import: Option<&ImportRecord>) -> Result<()> {
        if self.execute_template(
            target,
            &format!("DELETE FROM {{journal}} WHERE {}", self.build_ownership_predicate(&[RUN_ID.to_owned()])),
        )? == 0
        {
            let mut count_rows = |filter: String| {
                target.query_count(&self.render_sql(&format!("SELECT COUNT(*) FROM {{journal}} WHERE {filter}")))
            };
            let has_ended = count_rows(format!("{{id}} = '{RUN_ID}'"))? == 0;
            return check_fencing_token(
                has_ended
                    && (last_import.is_none()
                        || count_rows(self.build_ownership_predicate(&[LAST_IMPORT_ID.to_owned()]))? == 1),
            );
        }
        self.execute_template(target, &format!("DELETE FROM {{journal}} WHERE {{id}} <> '{LAST_IMPORT_ID}'"))?;
        last_import.map_or(Ok(()), |last_import| self.set_last_import(target, last_import))
    }

    pub fn set_last_import(&self, target: &mut dyn Target, last_import: &ImportRecord) -> Result<()> {
        self.execute_template(target, &format!("DELETE FROM {{journal}} WHERE {{id}} = '{LAST_IMPORT_ID}'"))?;
        self.add_entries(target, &[JournalEntry::new(LAST_IMPORT_ID, last_import)])
    }

    fn build_ownership_predicate(&self, ids: &[String]) -> String {
        format!("{{attempt}} = '{}' AND {{id}} IN ('{}')", self.fencing_token, ids.join("', '"))
    }

    fn render_sql(&self, template: &str) -> String {
        let names = self.table.columns.iter().map(|column| &column.name);
        let sql = names.fold(template.to_owned(), |sql, name| {
            sql.replace(&format!("{{{name}}}"), &self.dialect.quote_identifier(name))
        });
        sql.replace("{journal}", &self.dialect.quote_name(&self.table.name))
    }

    fn execute_template(&self, target: &mut dyn Target, template: &str) -> Result<u64> {
        target.execute(&self.render_sql(template))
    }
}

/// `None` for the kinds of row that contain no SQL.
fn hash_sql_row(id: &str, detail: &str) -> Option<blake3::Hash> {
    (id == RUN_ID || id.starts_with("step:")).then(|| blake3::hash(format!("{id}={detail}").as_bytes()))
}

fn check_fencing_token(is_owner: bool) -> Result<()> {
    ensure!(is_owner, ImportInProgress, "another ibb has taken this import over");
    Ok(())
}

fn parse_journal_rows(rows: Vec<[String; 3]>) -> Result<JournalContents> {
    let mut last_import = None;
    let mut run = None;
    let mut pending = PendingImport::default();
    for [id, fencing_token, detail] in &rows {
        ensure!(
            fencing_token.split(':').next() == Some(JOURNAL_VERSION),
            InvalidJournal,
            "a newer ibb wrote journal row {id:?}"
        );
        match id.split(':').collect::<Vec<_>>()[..] {
            [LAST_IMPORT_ID] => last_import = Some(serde_json::from_str(detail)?),
            [RUN_ID] => run = Some(serde_json::from_str(detail)?),
            [PHASE_ID] => pending.phase = serde_json::from_str(detail)?,
            [ABORTED_ID] => pending.aborted = Some(serde_json::from_str(detail)?),
            ["step", step_index] => drop(pending.steps.insert(step_index.parse()?, serde_json::from_str(detail)?)),
            ["part", table_index, part_index] => {
                pending.parts.insert((table_index.parse()?, part_index.parse()?));
            }
            ["omit", table_index, _] => {
                pending
                    .rejected_rows
                    .entry(table_index.parse()?)
                    .or_default()
                    .extend(serde_json::from_str::<Vec<u64>>(detail)?);
            }
            _ => bail!(InvalidJournal, "the journal has a row {id:?} that ibb did not write"),
        }
    }
    Ok(JournalContents { last_import, pending: run.map(|run| PendingImport { run, ..pending }) })
}
