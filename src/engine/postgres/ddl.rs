//! PostgreSQL's DDL for `--create`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::{DIALECT, properties::*};
use crate::{
    engine::{DdlPhase, DdlScript, DdlStep, clauses},
    error::{Classify, ErrorKind, bail},
    schema::{
        Catalog, CheckConstraint, Column, ForeignKey, Generated, IdentityKind, Index, IndexKind, LogicalType,
        QualifiedName, Sequence, Table, UserType, graph,
    },
    sql::{DisallowedFunction, SqlValidator, calls_user_function, tokenizer},
};

pub fn generate_ddl(definitions: &Catalog, target: &Catalog, validator: &SqlValidator) -> Result<DdlScript> {
    // Without a target connection, the script is for the latest version.
    let is_version_18 =
        target.native.get(VERSION).and_then(|text| text.parse().ok()).is_none_or(|number: u32| number >= 180_000);
    let mut generator =
        DdlGenerator { validator, target, is_version_18, script: DdlScript::default(), schemas: BTreeSet::new() };
    definitions.types.iter().try_for_each(|user_type| generator.add_user_type(user_type, definitions))?;
    definitions.sequences.iter().try_for_each(|sequence| generator.add_sequence(sequence))?;
    let table_indexes: HashMap<_, _> =
        definitions.tables.iter().enumerate().map(|(table_index, table)| (&table.name, table_index)).collect();
    // A table whose parents are not all created with it gets no INHERITS clause, and declares all its columns.
    let find_parent_indexes = |table: &Table| -> Option<Vec<usize>> {
        DIALECT.list_inherited_tables(table).iter().map(|name| table_indexes.get(name).copied()).collect()
    };
    let parents: Vec<_> =
        definitions.tables.iter().map(|table| find_parent_indexes(table).unwrap_or_default()).collect();
    let edges: Vec<_> = parents
        .iter()
        .enumerate()
        .flat_map(|(child, parents)| parents.iter().map(move |&parent| (child, parent)))
        .chain(list_row_type_dependencies(&definitions.tables))
        .collect();
    for table_index in graph::sort_topologically(definitions.tables.len(), &edges).tables {
        let table = &definitions.tables[table_index];
        let parents: Vec<_> = parents[table_index].iter().map(|&parent| &definitions.tables[parent]).collect();
        generator.add_table(table, &parents).with_context(|| format!("table {}", table.name))?;
    }
    for sequence in &definitions.sequences {
        let owner =
            sequence.native.get(OWNED_BY).and_then(|owner| serde_json::from_str::<(QualifiedName, String)>(owner).ok());
        if let Some((table, column)) = owner.filter(|(table, column)| {
            table_indexes
                .get(table)
                .is_some_and(|&table_index| definitions.tables[table_index].find_column(column).is_some())
        }) {
            generator.add_statement(format!(
                "ALTER SEQUENCE {} OWNED BY {}.{}",
                DIALECT.quote_name(&sequence.name),
                DIALECT.quote_name(&table),
                DIALECT.quote_identifier(&column)
            ));
        }
    }
    Ok(generator.script)
}

/// Dependency edges from each table to the tables whose row type one of its columns has.
fn list_row_type_dependencies(tables: &[Table]) -> Vec<(usize, usize)> {
    let table_indexes: HashMap<_, _> =
        tables.iter().enumerate().map(|(table_index, table)| (table.name.to_string(), table_index)).collect();
    let columns = tables
        .iter()
        .enumerate()
        .flat_map(|(table_index, table)| table.columns.iter().map(move |column| (table_index, column)));
    columns
        .filter_map(|(table_index, column)| {
            Some((table_index, *table_indexes.get(&column.native_type.trim_end_matches("[]").replace('"', ""))?))
        })
        .collect()
}

/// The parenthesized column names, or an empty string for a table without columns.
pub fn build_column_list(columns: &[Column]) -> String {
    if columns.is_empty() { String::new() } else { format!("({})", clauses::quote_column_names(DIALECT, columns)) }
}

/// A column's name, type and collation.
pub fn build_column_declaration(column: &Column) -> String {
    let collation = column.collation.as_ref().map(|name| format!(" COLLATE {}", DIALECT.quote_name(name)));
    format!("{} {}{}", DIALECT.quote_identifier(&column.name), column.native_type, collation.unwrap_or_default())
}

struct DdlGenerator<'a> {
    validator: &'a SqlValidator,
    target: &'a Catalog,
    /// The target has virtual columns, temporal keys, NOT ENFORCED, and NOT NULL … NOT VALID.
    is_version_18: bool,
    script: DdlScript,
    schemas: BTreeSet<String>,
}

impl DdlGenerator<'_> {
    fn add_statement(&mut self, statement: String) {
        self.script.statements.push(statement);
    }

    /// Returns `name` quoted, after adding CREATE SCHEMA if its schema does not exist.
    fn prepare_object_name(&mut self, name: &QualifiedName) -> String {
        if let Some(schema) = name.schema.as_ref().filter(|schema| !self.target.schemas.contains(schema))
            && self.schemas.insert(schema.clone())
        {
            self.add_statement(format!("CREATE SCHEMA IF NOT EXISTS {}", DIALECT.quote_identifier(schema)));
        }
        DIALECT.quote_name(name)
    }

    fn add_user_type(&mut self, user_type: &UserType, definitions: &Catalog) -> Result<()> {
        let name = self.prepare_object_name(&user_type.name);
        let base = || {
            user_type
                .base
                .as_deref()
                .with_context_as(ErrorKind::InvalidBundle, || format!("type {name} has no base type"))
        };
        let list = |items: Vec<String>| items.join(", ");
        self.add_statement(match user_type.kind.as_str() {
            "enum" => format!(
                "CREATE TYPE {name} AS ENUM ({})",
                list(user_type.labels.iter().map(|label| DIALECT.format_text_literal(label)).collect())
            ),
            "composite" => {
                let fields = user_type
                    .fields
                    .iter()
                    .map(|(field, native_type)| format!("{} {native_type}", DIALECT.quote_identifier(field)));
                format!("CREATE TYPE {name} AS ({})", list(fields.collect()))
            }
            "range" => {
                let multirange = super::catalog_types::get_custom_multirange(user_type)
                    .map_or_default(|name| format!(", multirange_type_name = {}", DIALECT.quote_name(&name)));
                format!("CREATE TYPE {name} AS RANGE (subtype = {}{multirange})", base()?)
            }
            "domain" => {
                let default = user_type.default.as_ref().map_or_default(|default| format!(" DEFAULT ({default})"));
                format!(
                    "CREATE DOMAIN {name} AS {}{default}{}",
                    base()?,
                    if user_type.not_null { " NOT NULL" } else { "" }
                )
            }
            unknown_kind => bail!(Unsupported, "type {name} is of an unknown kind, {unknown_kind:?}"),
        });
        for check in &user_type.checks {
            let statement = format!("ALTER DOMAIN {name} ADD {}", build_check_clause(check));
            // `DdlPhase::Trigger` starts after every table is loaded, so the step can belong to any table.
            if check.unvalidated
                && let Some(table) = definitions.tables.first()
            {
                let description = format!("check {}", check.name);
                self.script.steps.push(DdlStep::new(
                    DdlPhase::Trigger,
                    &table.name,
                    description,
                    vec![],
                    vec![statement],
                ));
            } else {
                self.add_statement(statement);
            }
        }
        Ok(())
    }

    fn add_sequence(&mut self, sequence: &Sequence) -> Result<()> {
        let name = self.prepare_object_name(&sequence.name);
        let narrow_type = ["smallint", "integer"].into_iter().find(|&narrow_type| sequence.native_type == narrow_type);
        let cache: u64 = sequence
            .native
            .get(CACHE)
            .map_or(Ok(1), |cache| cache.parse())
            .with_context_as(ErrorKind::InvalidBundle, || format!("sequence {name} has an invalid cache size"))?;
        self.add_statement(format!(
            "CREATE SEQUENCE {name} AS {} {} CACHE {cache}",
            narrow_type.unwrap_or("bigint"),
            clauses::format_sequence_options(&sequence.state)
        ));
        Ok(())
    }

    fn add_table(&mut self, table: &Table, parents: &[&Table]) -> Result<()> {
        let name = self.prepare_object_name(&table.name);
        let is_system_column =
            |column: &&Column| ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].contains(&column.name.as_str());
        if let Some(column) = table.columns.iter().find(is_system_column) {
            bail!(
                Unsupported,
                "column {} has the name of a PostgreSQL system column", column.name;
                hint = "rename it with `columns` in the job file";
                table = table.name;
                column = column.name
            );
        }
        let is_local = |native: &crate::schema::EngineProperties| parents.is_empty() || !native.contains_key(INHERITED);
        let (local, inherited): (Vec<_>, Vec<_>) = table.columns.iter().partition(|column| is_local(&column.native));
        // A function may read tables that are loaded later.
        let is_deferred = |check: &&CheckConstraint| {
            check.unvalidated || check.disabled || calls_user_function(&check.expression, DIALECT)
        };
        let (deferred_checks, checks): (Vec<_>, Vec<_>) =
            table.checks.iter().filter(|check| is_local(&check.native)).partition(is_deferred);
        let columns = local.into_iter().map(|column| build_column_clause(column, self.is_version_18));
        let items: Vec<_> = columns.chain(checks.into_iter().map(build_check_clause)).collect();
        let unlogged = if table.native.contains_key(UNLOGGED) { "UNLOGGED " } else { "" };
        let mut create = format!("CREATE {unlogged}TABLE {name} (\n    {}\n)", items.join(",\n    "));
        if !parents.is_empty() {
            let parent_names: Vec<_> = parents.iter().map(|parent| DIALECT.quote_name(&parent.name)).collect();
            create += &format!(" INHERITS ({})", parent_names.join(", "));
        }
        create += &self.build_partition_clause(table.native.get(PARTITION_KEY))?;
        if let Some(options) = table.native.get(OPTIONS) {
            create += &format!(" {}", self.validator.validate_expression(&format!("WITH ({options})"))?);
        }
        self.add_statement(create);
        for column in inherited.into_iter().filter(|column| column.generated.is_none()) {
            let alter = format!("ALTER COLUMN {}", DIALECT.quote_identifier(&column.name));
            let default =
                column.default.as_ref().map_or("DROP DEFAULT".to_owned(), |default| format!("SET DEFAULT ({default})"));
            // From version 18, repeating an inherited NOT NULL would make it the child's own constraint.
            let inherits_not_null =
                parents.iter().any(|parent| parent.find_column(&column.name).is_some_and(|column| !column.nullable));
            let not_null =
                if column.nullable || inherits_not_null { String::new() } else { format!(", {alter} SET NOT NULL") };
            self.add_statement(format!("ALTER TABLE ONLY {name} {alter} {default}{not_null}"));
        }
        for partition in list_partitions(table)? {
            let parent = if partition.parent.name == table.name.name {
                name.clone()
            } else {
                DIALECT.quote_name(&partition.parent)
            };
            let partition_name = self.prepare_object_name(&partition.name);
            let bound = self.validator.validate_expression(&partition.bound)?;
            let key = self.build_partition_clause(partition.key.as_ref())?;
            self.add_statement(format!("CREATE TABLE {partition_name} PARTITION OF {parent} {bound}{key}"));
        }
        for check in deferred_checks {
            self.add_deferred_check(table, check);
        }
        for index in &table.indexes {
            if !self.is_version_18 && is_temporal(index) {
                self.omit_before_version_18(&format!("key {}", index.name), table, "WITHOUT OVERLAPS");
                continue;
            }
            match self.build_index_step(table, index) {
                Ok(step) => self.script.steps.push(step),
                Err(error) if error.is::<DisallowedFunction>() => {
                    self.script.omitted_objects.push(format!("index {} on {}: {error}", index.name, table.name))
                }
                Err(error) => return Err(error),
            }
        }
        for key in &table.foreign_keys {
            let description = format!("foreign key {}", key.name);
            if key.native.contains_key(TO_PARTITION) {
                self.script.omitted_objects.push(format!("{description} on {} to a partition", table.name));
            } else if !self.is_version_18 && key.disabled {
                self.omit_before_version_18(&description, table, "NOT ENFORCED");
            } else if !self.is_version_18 && has_period(key) {
                self.omit_before_version_18(&description, table, "PERIOD");
            } else {
                self.script.steps.push(build_foreign_key_step(table, key)?);
            }
        }
        Ok(())
    }

    fn omit_before_version_18(&mut self, description: &str, table: &Table, feature: &str) {
        self.script.omitted_objects.push(format!("{description} on {}: {feature} needs PostgreSQL 18", table.name));
    }

    /// Adds `check` once every table is loaded.
    fn add_deferred_check(&mut self, table: &Table, check: &CheckConstraint) {
        let description = format!("check {}", check.name);
        if check.disabled && !self.is_version_18 {
            return self.omit_before_version_18(&description, table, "NOT ENFORCED");
        }
        let build_statements = |unvalidated| {
            let clause = if self.is_version_18
                && let Some(column) = check.native.get(NOT_NULL)
            {
                format!(
                    "CONSTRAINT {} NOT NULL {}{}",
                    DIALECT.quote_identifier(&check.name),
                    DIALECT.quote_identifier(column),
                    build_check_attributes(check)
                )
            } else {
                build_check_clause(&CheckConstraint { unvalidated, ..check.clone() })
            };
            vec![format!("ALTER TABLE {} ADD {clause}", DIALECT.quote_name(&table.name))]
        };
        let step =
            DdlStep::new(DdlPhase::Trigger, &table.name, description, vec![], build_statements(check.unvalidated));
        let restore_novalidate_sql = build_statements(true);
        self.script.steps.push(DdlStep { restore_novalidate_sql, ..step });
    }

    fn build_partition_clause(&self, key: Option<&String>) -> Result<String> {
        key.map_or(Ok(String::new()), |key| Ok(format!(" PARTITION BY {}", self.validator.validate_expression(key)?)))
    }

    fn build_index_step(&self, table: &Table, index: &Index) -> Result<DdlStep> {
        let table_name = DIALECT.quote_name(&table.name);
        let name = DIALECT.quote_identifier(&index.name);
        let mut keys = format!("({})", clauses::format_index_keys(DIALECT, index));
        let native = |key| index.native.get(key).map(|sql| self.validator.validate_expression(sql)).transpose();
        let is_constraint = index.is_constraint() || index.native.contains_key(CONSTRAINT);
        if is_constraint {
            keys = format!("({})", DIALECT.quote_list(&index.get_column_names().unwrap_or_default()));
        }
        if !index.include.is_empty() {
            keys += &format!(" INCLUDE ({})", clauses::quote_names(DIALECT, &index.include));
        }
        let statement = if is_constraint {
            let standard =
                format!("{} {keys}", if index.kind == IndexKind::Primary { "PRIMARY KEY" } else { "UNIQUE" });
            format!("ALTER TABLE {table_name} ADD CONSTRAINT {name} {}", native(CONSTRAINT)?.unwrap_or(&standard))
        } else {
            let unique = if index.is_unique() { "UNIQUE " } else { "" };
            format!("CREATE {unique}INDEX {name} ON {table_name} {}", native(DEFINITION)?.unwrap_or(&keys))
        };
        Ok(DdlStep {
            shared: !is_constraint,
            ..DdlStep::new(DdlPhase::Index, &table.name, format!("index {}", index.name), vec![], vec![statement])
        })
    }
}

fn is_temporal(index: &Index) -> bool {
    let tokens = index.native.get(CONSTRAINT).and_then(|sql| tokenizer::tokenize(sql, false).ok()).unwrap_or_default();
    tokens
        .array_windows()
        .any(|[first, second]| first.is_keyword_or_symbol("WITHOUT") && second.is_keyword_or_symbol("OVERLAPS"))
}

fn build_column_clause(column: &Column, allows_virtual: bool) -> String {
    let identity = column.identity.as_ref().filter(|identity| {
        identity.kind != IdentityKind::Sequence && matches!(column.logical_type, LogicalType::Int { .. })
    });
    let source = match (&column.generated, identity, &column.default) {
        (Some(Generated::Virtual(expression)), ..) if allows_virtual => {
            format!(" GENERATED ALWAYS AS ({expression}) VIRTUAL")
        }
        (Some(Generated::Stored(expression) | Generated::Virtual(expression)), ..) => {
            format!(" GENERATED ALWAYS AS ({expression}) STORED")
        }
        (_, Some(identity), _) => {
            let generation = if identity.kind == IdentityKind::Always { "ALWAYS" } else { "BY DEFAULT" };
            let name = identity.sequence.as_ref().map(|name| format!("SEQUENCE NAME {} ", DIALECT.quote_name(name)));
            // MINVALUE defaults to 1 for an ascending sequence, and MAXVALUE to -1 for a descending one.
            let min = identity
                .sequence_state
                .min
                .or((identity.sequence_state.increment > 0 && identity.sequence_state.start < 1)
                    .then_some(identity.sequence_state.start));
            let max = identity
                .sequence_state
                .max
                .or((identity.sequence_state.increment < 0 && identity.sequence_state.start > -1)
                    .then_some(identity.sequence_state.start));
            let options =
                clauses::format_sequence_options(&crate::schema::SequenceState { min, max, ..identity.sequence_state });
            format!(" GENERATED {generation} AS IDENTITY ({}{options})", name.unwrap_or_default())
        }
        (.., Some(default)) => format!(" DEFAULT ({default})"),
        _ => String::new(),
    };
    format!("{}{source}{}", build_column_declaration(column), if column.nullable { "" } else { " NOT NULL" })
}

fn build_check_clause(check: &CheckConstraint) -> String {
    format!(
        "CONSTRAINT {} CHECK ({}){}",
        DIALECT.quote_identifier(&check.name),
        check.expression,
        build_check_attributes(check)
    )
}

fn build_check_attributes(check: &CheckConstraint) -> String {
    let no_inherit = if check.native.contains_key(NO_INHERIT) { " NO INHERIT" } else { "" };
    format!("{no_inherit}{}", get_validity_clause(check.disabled, check.unvalidated))
}

fn get_validity_clause(is_disabled: bool, is_unvalidated: bool) -> &'static str {
    if is_disabled {
        " NOT ENFORCED"
    } else if is_unvalidated {
        " NOT VALID"
    } else {
        ""
    }
}

fn has_period(key: &ForeignKey) -> bool {
    key.native.get(ForeignKey::SERVER_VALIDATED).is_some_and(|reason| reason == PERIOD)
}

fn build_references_clause(key: &ForeignKey) -> String {
    if !has_period(key) {
        return clauses::format_foreign_key(DIALECT, key);
    }
    let build_list = |columns: &[String]| match columns.split_last() {
        Some((period, key_columns)) => {
            format!("{}, PERIOD {}", clauses::quote_names(DIALECT, key_columns), DIALECT.quote_identifier(period))
        }
        None => String::new(),
    };
    let parent = DIALECT.quote_name(&key.parent);
    format!("FOREIGN KEY ({}) REFERENCES {parent} ({})", build_list(&key.columns), build_list(&key.parent_columns))
}

/// The table or partition that a foreign key is declared on.
pub fn get_declaring_relation(table: &Table, key: &ForeignKey) -> Result<QualifiedName> {
    Ok(key
        .native
        .get(ON_PARTITION)
        .map(|name| serde_json::from_str(name))
        .transpose()?
        .unwrap_or_else(|| table.name.clone()))
}

fn build_foreign_key_step(table: &Table, key: &ForeignKey) -> Result<DdlStep> {
    let set_columns = key.native.get(SET_COLUMNS).map(|list| serde_json::from_str::<Vec<String>>(list)).transpose()?;
    let add = format!(
        "ALTER TABLE {} ADD CONSTRAINT {} {}{} ON UPDATE {} ON DELETE {}{}{}",
        DIALECT.quote_name(&get_declaring_relation(table, key)?),
        DIALECT.quote_identifier(&key.name),
        build_references_clause(key),
        if key.match_full { " MATCH FULL" } else { "" },
        key.on_update.as_sql(),
        key.on_delete.as_sql(),
        set_columns.map_or_default(|columns| format!(" ({})", clauses::quote_names(DIALECT, &columns))),
        clauses::format_deferrability(key),
    );
    let restore_novalidate_sql = vec![format!("{add}{}", get_validity_clause(key.disabled, true))];
    let restore_sql = vec![format!("{add}{}", get_validity_clause(key.disabled, key.unvalidated))];
    let step =
        DdlStep::new(DdlPhase::ForeignKey, &table.name, format!("foreign key {}", key.name), vec![], restore_sql);
    Ok(DdlStep { parent: Some(key.parent.clone()), restore_novalidate_sql, ..step })
}
