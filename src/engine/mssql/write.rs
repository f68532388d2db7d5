//! Writing to SQL Server.

use anyhow::Result;

use super::{
    Connection, DIALECT, connect::TransactionState, identity, load_preparation, privileges::LoginPrivileges,
    statistics, types,
};
use crate::{
    engine::{
        self, BatchIterator, LoadPreparationPlan, LoadPreparationRequest, LoadRequest, SequenceRef, Session, Target,
    },
    error::{DatabaseErrorKind, Diagnostic},
    schema::{Column, LogicalType, QualifiedName, Sequence, SequenceState, Table},
    sql::SqlValidator,
};

impl Target for Connection {
    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN TRANSACTION")?;
        self.transaction = TransactionState::Open;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT TRANSACTION")?;
        self.transaction = TransactionState::None;
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.transaction = TransactionState::None;
        self.execute("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION").map(drop)
    }

    fn try_advisory_lock(&mut self) -> Result<bool> {
        self.try_application_lock(&format!("ibb import into {}", self.client.database().to_lowercase()))
    }

    fn lock_table(&mut self, table: &QualifiedName) -> Result<()> {
        self.execute(&format!("SELECT TOP (1) 1 FROM {} WITH (TABLOCKX, HOLDLOCK)", DIALECT.quote_name(table)))
            .map(drop)
    }

    fn check_row_visibility(&mut self, tables: &[&Table]) -> Result<Vec<Diagnostic>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        Ok(LoginPrivileges::read(self)?.check_row_visibility(tables.iter().map(|table| &table.name)))
    }

    fn plan_load_preparation(&mut self, request: &LoadPreparationRequest) -> Result<LoadPreparationPlan> {
        load_preparation::plan_load_preparation(self, request)
    }

    fn load_rows(&mut self, request: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        self.bulk_load(request, batches)
    }

    fn create_temp_table(&mut self, columns: &[Column]) -> Result<Table> {
        self.temp_table_count += 1;
        let name = QualifiedName::without_schema(format!(
            "#{}",
            engine::build_internal_table_name(None, &format!("scratch_{}", self.temp_table_count))
        ));
        let definitions = columns.iter().map(build_temp_column_definition).collect::<Result<Vec<_>>>()?;
        self.execute(&format!("CREATE TABLE {} ({})", DIALECT.quote_name(&name), definitions.join(", ")))?;
        Ok(Table { name, columns: columns.to_vec(), ..Table::default() })
    }

    fn build_reseed_sql(&mut self, sequence_ref: SequenceRef, next_value: i128) -> Result<Vec<String>> {
        match sequence_ref {
            SequenceRef::Sequence(sequence) => Ok(build_sequence_restart_sql(sequence, next_value)),
            SequenceRef::Identity(table, column) => identity::build_reseed_sql(table, column, next_value),
        }
    }

    fn build_analyze_sql(&mut self, table: &Table) -> Result<Vec<String>> {
        Ok(if self.supports_index_maintenance { vec![statistics::build_update_sql(&table.name)] } else { Vec::new() })
    }

    fn list_blocking_sessions(&mut self) -> Result<Vec<String>> {
        let result = self.query(
            "IF OBJECT_ID(N'sys.dm_tran_locks') IS NOT NULL EXEC(N'
            SELECT DISTINCT TOP (10) s.session_id, s.login_name, s.host_name, s.program_name
            FROM sys.dm_tran_locks l JOIN sys.dm_exec_sessions s ON s.session_id = l.request_session_id
            WHERE l.resource_database_id = DB_ID() AND l.resource_type = ''OBJECT'' AND l.request_status = ''GRANT''
                AND s.program_name <> APP_NAME()')",
        );
        let format_session = |row: Vec<Option<String>>| {
            let mut values = row.into_iter().flatten();
            format!(
                "session {} ({}) holds locks",
                values.next().unwrap_or_default(),
                values.collect::<Vec<_>>().join(", ")
            )
        };
        match result {
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Permission => {
                Ok(vec!["ibb could name the session if it had VIEW SERVER STATE".to_owned()])
            }
            result => Ok(result?.into_iter().map(format_session).collect()),
        }
    }
}

/// `tempdb` has its own collation, and none of the database's types.
fn build_temp_column_definition(column: &Column) -> Result<String> {
    let native_type = match types::get_base_type(column) {
        "rowversion" => "binary(8)",
        base => base,
    };
    let collation = match &column.collation {
        Some(collation) => format!(" COLLATE {}", SqlValidator::new(DIALECT, false).validate_word(&collation.name)?),
        None if matches!(column.logical_type, LogicalType::Text { .. }) => " COLLATE DATABASE_DEFAULT".to_owned(),
        None => String::new(),
    };
    Ok(format!("{} {native_type}{collation} NULL", DIALECT.quote_identifier(&column.name)))
}

fn build_sequence_restart_sql(sequence: &Sequence, next_value: i128) -> Vec<String> {
    let name = DIALECT.quote_name(&sequence.name);
    let SequenceState { min, max, .. } = sequence.state;
    let clamped_value = next_value.max(min.unwrap_or(i128::MIN)).min(max.unwrap_or(i128::MAX));
    // A sequence cannot restart beyond its bounds, so restart it at the bound and consume that value.
    let exhaust_sql = (clamped_value != next_value).then(|| format!("SELECT NEXT VALUE FOR {name}"));
    [format!("ALTER SEQUENCE {name} RESTART WITH {clamped_value}")].into_iter().chain(exhaust_sql).collect()
}
