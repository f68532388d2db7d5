//! The DDL for `--create`: schemas, alias types, sequences, and tables without their keys and indexes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{
    DIALECT,
    ddl_fragments::{get_clause_if_set, parenthesize_expression},
    ddl_keys::{self, CascadeGraph},
    properties::{CACHE, COLUMN_SET, DEFAULT_NAME, NOT_FOR_REPLICATION, NOT_REPRODUCED, ROW_GUID, SPARSE},
    temporal::SystemTimePeriod,
    types,
};
use crate::{
    engine::{DdlScript, DdlStep, clauses},
    error::{Classify, ErrorKind},
    schema::{Catalog, Column, Generated, IdentityKind, LogicalType, QualifiedName, Sequence, Table, UserType},
    sql::SqlValidator,
};

struct MssqlDdlBuilder<'a> {
    new_objects: &'a Catalog,
    validator: &'a SqlValidator,
    schemas: BTreeSet<String>,
    /// The default constraint names in use. They are unique per schema, so a renamed copy of a table cannot reuse them.
    default_constraint_names: BTreeSet<QualifiedName>,
    ddl_script: DdlScript,
}

pub fn generate_ddl(new_objects: &Catalog, target: &Catalog, validator: &SqlValidator) -> Result<DdlScript> {
    let schemas = target.schemas.iter().cloned().chain(["dbo".to_owned()]).collect();
    let defaults = target
        .tables
        .iter()
        .flat_map(|table| table.columns.iter().filter_map(|column| get_default_constraint_name(table, column)))
        .collect();
    let mut builder = MssqlDdlBuilder {
        new_objects,
        validator,
        schemas,
        default_constraint_names: defaults,
        ddl_script: DdlScript::default(),
    };
    new_objects.types.iter().try_for_each(|alias| builder.add_alias_type(alias))?;
    new_objects.sequences.iter().try_for_each(|sequence| builder.add_sequence(sequence))?;
    let mut cascades = CascadeGraph::from_catalog(target);
    for table in &new_objects.tables {
        builder
            .add_table(table)
            .and_then(|()| {
                ddl_keys::add_constraint_steps(
                    table,
                    [new_objects, target],
                    validator,
                    &mut cascades,
                    &mut builder.ddl_script,
                )
            })
            .with_context(|| format!("table {}", table.name))?;
    }
    Ok(builder.ddl_script)
}

impl MssqlDdlBuilder<'_> {
    /// Returns the quoted `name` of a new object, after adding a `CREATE SCHEMA` if its schema is missing.
    fn prepare_object_name(&mut self, name: &QualifiedName) -> String {
        if let Some(schema) = name.schema.as_ref().filter(|&schema| self.schemas.insert(schema.clone())) {
            let create = DIALECT.format_text_literal(&format!("CREATE SCHEMA {}", DIALECT.quote_identifier(schema)));
            self.ddl_script
                .statements
                .push(format!("IF SCHEMA_ID({}) IS NULL EXEC({create})", DIALECT.format_text_literal(schema)));
        }
        DIALECT.quote_name(name)
    }

    fn add_alias_type(&mut self, alias: &UserType) -> Result<()> {
        let name = self.prepare_object_name(&alias.name);
        let base = alias
            .base
            .as_deref()
            .with_context_as(ErrorKind::InvalidBundle, || format!("type {name} has no base type"))?;
        let nullability = if alias.not_null { "NOT NULL" } else { "NULL" };
        self.ddl_script.statements.push(format!("CREATE TYPE {name} FROM {base} {nullability}"));
        Ok(())
    }

    fn add_sequence(&mut self, sequence: &Sequence) -> Result<()> {
        let name = self.prepare_object_name(&sequence.name);
        let exceeds_bigint = |bound: Option<i128>| bound.is_some_and(|bound| i64::try_from(bound).is_err());
        let native_type = match sequence.native_type.as_str() {
            "integer" => "int",
            declared_type @ ("tinyint" | "smallint" | "int") => declared_type,
            declared_type if declared_type.starts_with("decimal(") || declared_type.starts_with("numeric(") => {
                self.validator.validate_type_name(declared_type)?
            }
            _ if exceeds_bigint(sequence.state.min) || exceeds_bigint(sequence.state.max) => "decimal(38,0)",
            _ => "bigint",
        };
        let cache_size = sequence.native.get(CACHE).map(|size| size.parse::<u32>()).transpose();
        let cache_size = cache_size
            .with_context_as(ErrorKind::InvalidBundle, || format!("sequence {name} has an invalid cache size"))?;
        let cache = match cache_size {
            Some(0) => " NO CACHE".to_owned(),
            Some(size) => format!(" CACHE {size}"),
            None => String::new(),
        };
        let options = clauses::format_sequence_options(&sequence.state);
        self.ddl_script.statements.push(format!("CREATE SEQUENCE {name} AS {native_type} {options}{cache}"));
        Ok(())
    }

    fn add_table(&mut self, table: &Table) -> Result<()> {
        let name = self.prepare_object_name(&table.name);
        let mut has_identity = false;
        let mut items = Vec::new();
        for column in &table.columns {
            let mut identity = build_identity_clause(column);
            if identity.as_deref().is_some_and(|clause| clause.is_empty() || std::mem::replace(&mut has_identity, true))
            {
                identity = None;
                self.ddl_script.omitted_objects.push(format!(
                    "the identity of {}.{}: SQL Server allows one per table, on an integer column",
                    table.name, column.name
                ));
            }
            items.push(self.build_column_definition(table, column, identity)?);
        }
        let column_set = table.native.get(COLUMN_SET);
        items.extend(column_set.map(|column_set| {
            format!("{} xml COLUMN_SET FOR ALL_SPARSE_COLUMNS", DIALECT.quote_identifier(column_set))
        }));
        let options = ddl_keys::build_options_clause(&table.native, self.validator)?;
        self.ddl_script.statements.push(format!("CREATE TABLE {name} (\n    {}\n){options}", items.join(",\n    ")));
        self.ddl_script
            .omitted_objects
            .extend(table.native.get(NOT_REPRODUCED).map(|features| format!("of {}: {features}", table.name)));
        self.add_system_versioning(table)
    }

    fn build_column_definition(&mut self, table: &Table, column: &Column, identity: Option<String>) -> Result<String> {
        let name = DIALECT.quote_identifier(&column.name);
        let native = &column.native;
        let nullability = if column.nullable && identity.is_none() { " NULL" } else { " NOT NULL" };
        match &column.generated {
            Some(Generated::Virtual(sql)) => return Ok(format!("{name} AS {}", parenthesize_expression(sql))),
            Some(Generated::Stored(sql)) => {
                return Ok(format!(
                    "{name} AS {} PERSISTED{}",
                    parenthesize_expression(sql),
                    if column.nullable { "" } else { nullability }
                ));
            }
            Some(Generated::RowVersion) | None => {}
        }
        let collation = match &column.collation {
            Some(collation) if !types::is_alias(column) => {
                format!(" COLLATE {}", self.validator.validate_word(&collation.name)?)
            }
            _ => String::new(),
        };
        let sequence = column.identity.as_ref().filter(|identity| identity.kind == IdentityKind::Sequence);
        let sequence_default = (sequence.and_then(|identity| identity.sequence.as_ref()))
            .map(|sequence| format!("NEXT VALUE FOR {}", DIALECT.quote_name(sequence)));
        let default = sequence_default.as_ref().or(column.default.as_ref()).map(|sql| {
            let name = get_default_constraint_name(table, column)
                .filter(|name| self.default_constraint_names.insert(name.clone()));
            let constraint = name.map(|name| format!(" CONSTRAINT {}", DIALECT.quote_identifier(&name.name)));
            format!("{} DEFAULT {}", constraint.unwrap_or_default(), parenthesize_expression(sql))
        });
        let sparse = get_clause_if_set(native, SPARSE, " SPARSE");
        let guid = get_clause_if_set(native, ROW_GUID, " ROWGUIDCOL");
        let source = identity.or(default).unwrap_or_default();
        Ok(format!("{name} {}{collation}{sparse}{nullability}{source}{guid}", column.native_type))
    }

    fn add_system_versioning(&mut self, table: &Table) -> Result<()> {
        let Some(period) = SystemTimePeriod::from_table(table)? else { return Ok(()) };
        if !period.has_columns_in(table)
            || period.history.iter().any(|history| self.new_objects.find_table(history).is_none())
        {
            let reason = "its period columns or its history table are not created with it";
            self.ddl_script.omitted_objects.push(format!("system versioning of {}: {reason}", table.name));
            return Ok(());
        }
        self.ddl_script.steps.push(DdlStep { disable_sql: Vec::new(), ..period.build_versioning_step(table)? });
        Ok(())
    }
}

fn get_default_constraint_name(table: &Table, column: &Column) -> Option<QualifiedName> {
    Some(QualifiedName { schema: table.name.schema.clone(), name: column.native.get(DEFAULT_NAME)?.clone() })
}

/// Empty for an identity on a type that cannot have one.
fn build_identity_clause(column: &Column) -> Option<String> {
    let sequence_state =
        column.identity.as_ref().filter(|identity| identity.kind != IdentityKind::Sequence)?.sequence_state;
    let replication = get_clause_if_set(&column.native, NOT_FOR_REPLICATION, " NOT FOR REPLICATION");
    Some(match column.logical_type {
        LogicalType::Int { .. } | LogicalType::Decimal { scale: 0, .. } => {
            format!(" IDENTITY({},{}){replication}", sequence_state.start, sequence_state.increment)
        }
        _ => String::new(),
    })
}
