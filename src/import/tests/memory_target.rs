//! An in-memory database that records statements and fails on demand. It does not interpret SQL.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;

use crate::{
    engine::{
        BatchIterator, BatchSink, ConnectOptions, Database, DdlPhase, DdlStep, Dialect, LoadPreparationPlan,
        LoadPreparationRequest, LoadRequest, ReadRequest, SequenceRef, Session, Source, Target, TextRows,
        journal::{InternalTables, JournalAccess},
        postgres,
        trial_load::TrialLoad,
        triggers::{Trigger, TriggerControl},
    },
    error::{DatabaseError, DatabaseErrorKind, bail},
    schema::{Catalog, Column, Origin, QualifiedName, Table},
};

#[derive(Default)]
pub struct MemoryState {
    pub catalog: Catalog,
    pub triggers: Vec<Trigger>,
    /// The single row that each of the next queries returns.
    pub query_results: VecDeque<Vec<Option<String>>>,
    /// Each fault fails the next run of its statement, in order. `COMMIT` counts as a statement.
    pub faults: VecDeque<(&'static str, DatabaseErrorKind)>,
    pub committed_statements: Vec<String>,
    pub connection_count: usize,
}

#[derive(Clone, Default)]
pub struct MemoryDatabase(Arc<Mutex<MemoryState>>);

struct MemoryTarget {
    database: MemoryDatabase,
    /// The statements of the open transaction, which are lost with the connection.
    transaction: Option<Vec<String>>,
}

impl MemoryDatabase {
    pub fn lock(&self) -> MutexGuard<'_, MemoryState> {
        self.0.lock().unwrap()
    }

    fn inject_fault(&self, sql: &str) -> Result<()> {
        match self.lock().faults.pop_front_if(|(statement, _)| *statement == sql) {
            Some((_, kind)) => Err(DatabaseError::build_error(kind, format!("injected fault in {sql}"))),
            None => Ok(()),
        }
    }
}

fn fail_as_unsupported<T>() -> Result<T> {
    bail!(Unsupported, "the in-memory database does not support this operation")
}

impl Database for MemoryDatabase {
    fn dialect(&self) -> &'static dyn Dialect {
        postgres::DIALECT
    }

    fn get_redacted_url(&self) -> String {
        "memory:".into()
    }

    fn connect_source(&self) -> Result<Box<dyn Source>> {
        fail_as_unsupported()
    }

    fn connect_target(&self, _: ConnectOptions) -> Result<Box<dyn Target>> {
        self.lock().connection_count += 1;
        Ok(Box::new(MemoryTarget { database: self.clone(), transaction: None }))
    }
}

impl Session for MemoryTarget {
    fn dialect(&self) -> &'static dyn Dialect {
        self.database.dialect()
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.database.inject_fault(sql)?;
        match &mut self.transaction {
            Some(statements) => statements.push(sql.into()),
            None => self.database.lock().committed_statements.push(sql.into()),
        }
        Ok(0)
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        Ok(vec![self.database.lock().query_results.pop_front().unwrap_or_else(|| panic!("unexpected query: {sql}"))])
    }

    fn read_catalog(&mut self) -> Result<Catalog> {
        Ok(self.database.lock().catalog.clone())
    }

    fn get_origin(&mut self) -> Result<Origin> {
        Ok(Origin::default())
    }

    fn read(&mut self, _: &ReadRequest, _: BatchSink) -> Result<()> {
        fail_as_unsupported()
    }
}

impl Target for MemoryTarget {
    fn begin(&mut self) -> Result<()> {
        self.transaction = Some(Vec::new());
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.database.inject_fault("COMMIT")?;
        self.database.lock().committed_statements.extend(self.transaction.take().unwrap_or_default());
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.transaction = None;
        Ok(())
    }

    fn try_advisory_lock(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn lock_table(&mut self, _: &QualifiedName) -> Result<()> {
        Ok(())
    }

    /// Returns one step for each suspended foreign key, with the key's name as its description.
    fn plan_load_preparation(&mut self, request: &LoadPreparationRequest) -> Result<LoadPreparationPlan> {
        let steps = request.foreign_keys.iter().map(|suspended| {
            let name = &suspended.key.name;
            let disable_sql = vec![format!("DISABLE {name}")];
            let restore_sql = vec![format!("ENABLE {name}")];
            let step = DdlStep::new(DdlPhase::ForeignKey, &suspended.table.name, name, disable_sql, restore_sql);
            DdlStep { parent: Some(suspended.key.parent.clone()), ..step }
        });
        Ok(LoadPreparationPlan { steps: steps.collect(), ..LoadPreparationPlan::default() })
    }

    fn load_rows(&mut self, _: &LoadRequest, _: BatchIterator) -> Result<u64> {
        fail_as_unsupported()
    }

    fn create_temp_table(&mut self, _: &[Column]) -> Result<Table> {
        fail_as_unsupported()
    }

    fn build_reseed_sql(&mut self, sequence: SequenceRef, next_value: i128) -> Result<Vec<String>> {
        let name = match sequence {
            SequenceRef::Identity(table, _) => &table.name,
            SequenceRef::Sequence(sequence) => &sequence.name,
        };
        Ok(vec![format!("RESEED {} {next_value}", name.name)])
    }

    fn build_analyze_sql(&mut self, _: &Table) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl JournalAccess for MemoryTarget {
    fn inspect_internal_tables(&mut self, _: &str, _: Option<&str>) -> Result<InternalTables> {
        fail_as_unsupported()
    }
}

impl TrialLoad for MemoryTarget {}

impl TriggerControl for MemoryTarget {
    fn list_triggers(&mut self, _: &[&Table]) -> Result<Vec<Trigger>> {
        Ok(self.database.lock().triggers.clone())
    }

    fn lock_definitions(&mut self, _: &[&Table]) -> Result<()> {
        Ok(())
    }

    fn list_table_ids(&mut self) -> Result<HashMap<QualifiedName, String>> {
        fail_as_unsupported()
    }
}
