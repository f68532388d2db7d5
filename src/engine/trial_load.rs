//! Trial loads: the server validates the new rows in an empty copy of a table, while the old rows still exist.

use anyhow::Result;

use super::{Dialect, Session};
use crate::{
    error::bail,
    schema::{Catalog, CheckConstraint, Column, IdentityKind, Index, QualifiedName, Table},
    sql::{SqlValidator, calls_user_function},
};

pub trait TrialLoad {
    /// Creates an empty table that rejects the same rows as `request.table`, except by foreign keys and triggers.
    /// `Target::drop_temp_table` drops it. Called outside a transaction.
    fn create_trial_table(&mut self, _request: &TrialRequest) -> Result<Table> {
        bail!(Unsupported, "this engine does not support trial loads")
    }

    /// Describes a constraint that may reject the new rows but that a copy cannot test, because it reads other tables
    /// or is validated after the load.
    fn find_uncopyable_rule(&mut self, _replacement: &Replacement) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether `index` rejects rows by a rule other than the equality of its columns.
    fn has_custom_conflict_rule(&self, _index: &Index) -> bool {
        false
    }

    /// The size in bytes up to which an entry always fits in `index`; `None` if every entry fits.
    fn get_index_entry_limit(&self, _index: &Index) -> Option<u64> {
        None
    }

    /// The size in bytes up to which a row always fits in its page, once its long values are stored outside it.
    fn get_row_size_limit(&self) -> Option<u64> {
        None
    }
}

/// The tables that a `replace` loads.
pub struct Replacement<'a> {
    pub catalog: &'a Catalog,
    pub tables: Vec<&'a Table>,
    /// `--constraints rebuild`: unvalidated checks are neither enforced during the load nor validated after it.
    pub suspends_unvalidated_checks: bool,
}

impl Replacement<'_> {
    /// Describes the first check that applies to the new rows and calls a user-defined function.
    pub fn find_function_check(&self, dialect: &dyn Dialect) -> Option<String> {
        let is_suspended =
            |check: &CheckConstraint| check.disabled || check.unvalidated && self.suspends_unvalidated_checks;
        self.tables.iter().find_map(|table| {
            let mut checks = table.checks.iter().filter(|check| !is_suspended(check));
            let check = checks.find(|check| calls_user_function(&check.expression, dialect))?;
            Some(describe_function_check(&check.name, &table.name))
        })
    }
}

pub fn describe_function_check(check_name: &str, table: &QualifiedName) -> String {
    format!("check {check_name} of {table} calls a function that may read tables")
}

pub struct TrialRequest<'a> {
    pub table: &'a Table,
    /// The columns that the load supplies. The others take their defaults.
    pub loaded_columns: &'a [Column],
    /// An additional column for each row's number.
    pub row_number: &'a Column,
    /// Whether the rows must also satisfy the checks that are unvalidated.
    pub enforces_unvalidated_checks: bool,
}

impl TrialRequest<'_> {
    /// The definition of the copy. Its constraints have unique names, and it uses no existing sequence.
    pub fn build_copy(&self, name: QualifiedName) -> Table {
        let mut columns = self.table.columns.clone();
        for column in &mut columns {
            if self.loaded_columns.iter().any(|loaded| loaded.name == column.name) {
                column.identity = None;
                column.default = None;
            } else if let Some(identity) = &mut column.identity {
                identity.kind = IdentityKind::ByDefault;
                identity.sequence = None;
                identity.sequence_state.start = identity.sequence_state.next.unwrap_or(identity.sequence_state.start);
                column.default = None;
            }
        }
        columns.push(self.row_number.clone());
        let mut indexes = self.table.indexes.clone();
        indexes.retain(|index| {
            !index.disabled && !index.is_non_btree && !index.native.contains_key(CheckConstraint::DROPPED_FOR_LOAD)
        });
        let mut checks = self.table.checks.clone();
        checks.retain(|check| !check.disabled && (self.enforces_unvalidated_checks || !check.unvalidated));
        checks.iter_mut().for_each(|check| check.unvalidated = false);
        // 11 hexadecimal digits keep these names within the shortest identifier limit, 30 bytes.
        let prefix = format!("_ibb_{:.11}", uuid::Uuid::new_v4().simple().to_string());
        let names =
            indexes.iter_mut().map(|index| &mut index.name).chain(checks.iter_mut().map(|check| &mut check.name));
        for (number, name) in names.enumerate() {
            *name = format!("{prefix}_{number}");
        }
        Table { name, columns, indexes, checks, ..Table::default() }
    }
}

/// Creates `copy` with the engine's DDL for `--create`, and with its keys and indexes at once.
pub fn create_copy(session: &mut dyn Session, copy: &Table) -> Result<()> {
    let dialect = session.dialect();
    let new_objects = Catalog { tables: vec![copy.clone()], ..Catalog::default() };
    let existing = Catalog { schemas: copy.name.schema.iter().cloned().collect(), ..Catalog::default() };
    // The expressions come from the target's own catalog.
    let mut ddl_script = dialect.generate_ddl(&new_objects, &existing, &SqlValidator::new(dialect, true))?;
    ddl_script.steps.sort_by_key(|step| step.phase);
    session.execute_all(&ddl_script.statements)?;
    let constraints: Vec<_> = ddl_script.steps.into_iter().flat_map(|step| step.restore_sql).collect();
    session.execute_all(&constraints).inspect_err(|_| {
        session.execute(&format!("DROP TABLE {}", dialect.quote_name(&copy.name))).ok();
    })
}
