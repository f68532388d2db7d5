//! The DDL for `--create`.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::{
    Oracle,
    catalog_keys::{DEFERRABLE, DEFERRED, TYPE, UNVALIDATED, may_have_duplicates},
    connect::IF_NOT_EXISTS,
    properties::{ARCHIVE_STATE, INDEX_ORGANIZED, INVISIBLE, NO_IDENTITY, ON_NULL, PARTITIONED},
    sequences, types,
};
use crate::{
    engine::{DdlPhase, DdlScript, DdlStep, SqlSyntax, clauses},
    error::{bail, ensure},
    schema::{
        Catalog, Column, EngineProperties, ForeignKey, Generated, IdentityKind, Index, IndexKeyColumn, IndexKind,
        QualifiedName, ReferentialAction, Table,
    },
    value::Value,
};

pub fn generate_ddl(desired_catalog: &Catalog, target: &Catalog) -> Result<DdlScript> {
    let mut builder =
        OracleDdlBuilder { desired_catalog, target, script: DdlScript::default(), used_names: HashSet::new() };
    for table in &target.tables {
        let indexes = table.indexes.iter().map(|index| &index.name);
        let names = indexes
            .chain(table.checks.iter().map(|check| &check.name))
            .chain(table.foreign_keys.iter().map(|key| &key.name));
        builder.used_names.extend(names.map(|name| QualifiedName { name: name.clone(), ..table.name.clone() }));
    }
    for sequence in &desired_catalog.sequences {
        let sequence_name = builder.resolve_sequence_name(&sequence.name);
        if target.sequences.iter().any(|existing| existing.name == sequence_name) {
            continue;
        }
        let name = builder.quote_new_name(&sequence_name)?;
        let options = sequences::format_options(&sequence.state, &sequence.native);
        builder.script.statements.push(format!("CREATE SEQUENCE {name} {options}"));
    }
    for table in &desired_catalog.tables {
        builder.add_table(table).with_context(|| format!("table {}", table.name))?;
    }
    Ok(builder.script)
}

struct OracleDdlBuilder<'a> {
    desired_catalog: &'a Catalog,
    target: &'a Catalog,
    script: DdlScript,
    /// Index and constraint names must be unique per schema, whereas other engines scope them to the table.
    used_names: HashSet<QualifiedName>,
}

/// Oracle has no way to escape a quote in a name.
fn quote_identifier(name: &str) -> Result<String> {
    ensure!(
        !name.contains(['"', '\0']),
        Unsupported,
        "an Oracle identifier cannot contain a double quote or NUL: {}",
        Value::Text(name).format_excerpt()
    );
    Ok(Oracle.quote_identifier(name))
}

/// Formats a constraint's state, such as ` DEFERRABLE` or ` DISABLE`, and omits the defaults.
fn format_constraint_state(
    native: &EngineProperties,
    using_index: Option<&str>,
    disabled: bool,
    unvalidated: bool,
) -> String {
    let parts = [
        (native.contains_key(DEFERRABLE), " DEFERRABLE"),
        (native.contains_key(DEFERRED), " INITIALLY DEFERRED"),
        (using_index.is_some(), using_index.unwrap_or_default()),
        (disabled, " DISABLE"),
        (unvalidated && !disabled, " ENABLE NOVALIDATE"),
    ];
    parts.into_iter().filter_map(|(is_set, clause)| is_set.then_some(clause)).collect()
}

impl OracleDdlBuilder<'_> {
    /// A bundle stores a sequence with its owner. If the target does not cover that schema, use the default schema.
    fn resolve_sequence_name(&self, sequence: &QualifiedName) -> QualifiedName {
        let is_known = sequence.schema.as_ref().is_some_and(|schema| self.target.schemas.contains(schema));
        let schema = match &self.target.default_schema {
            Some(default_schema) if !is_known => Some(default_schema.clone()),
            _ => sequence.schema.clone(),
        };
        QualifiedName { schema, name: sequence.name.clone() }
    }

    fn quote_new_name(&self, name: &QualifiedName) -> Result<String> {
        let known_schemas = &self.target.schemas;
        if let Some(schema) =
            name.schema.as_ref().filter(|schema| !known_schemas.is_empty() && !known_schemas.contains(schema))
        {
            let hint = format!(
                "use --into-schema {}, or create {schema} and add ?schema={},{schema} to the connection string",
                known_schemas[0],
                known_schemas.join(",")
            );
            bail!(NotFound, "the schema {schema} is an Oracle user, which ibb does not create"; hint = hint);
        }
        quote_identifier(name.schema.as_deref().unwrap_or_default())
            .and(quote_identifier(&name.name))
            .map(|_| Oracle.quote_name(name))
    }

    /// Reserves `requested_name`, or else the first unused name with a suffix `_2`, `_3` and so on.
    fn reserve_unique_name(&mut self, table: &QualifiedName, requested_name: &str) -> QualifiedName {
        let prefix = &requested_name[..requested_name.floor_char_boundary(120)];
        let mut name = QualifiedName { name: requested_name.replace(['"', '\0'], "_"), ..table.clone() };
        for suffix in 2.. {
            if self.used_names.insert(name.clone()) {
                break;
            }
            name.name = format!("{}_{suffix}", prefix.replace(['"', '\0'], "_"));
        }
        name
    }

    /// Returns `CONSTRAINT name `, or an empty string for a system-generated `name`.
    fn format_constraint_name(&mut self, table: &QualifiedName, name: &str) -> String {
        let is_system_generated =
            name.strip_prefix("SYS_C").is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()));
        if is_system_generated {
            return String::new();
        }
        format!("CONSTRAINT {} ", Oracle.quote_identifier(&self.reserve_unique_name(table, name).name))
    }

    fn omit_object(&mut self, table: &QualifiedName, description: impl AsRef<str>, reason: &str) {
        self.script.omitted_objects.push(format!("{} of {table}: {reason}", description.as_ref()));
    }

    fn add_table(&mut self, table: &Table) -> Result<()> {
        let name = self.quote_new_name(&table.name)?;
        let is_archive_state = |column: &Column| column.native.contains_key(ARCHIVE_STATE);
        let mut items = table
            .columns
            .iter()
            .filter(|column| !is_archive_state(column))
            .map(|column| self.build_column_definition(table, column))
            .collect::<Result<Vec<_>>>()?;
        for check in &table.checks {
            let constraint_prefix = self.format_constraint_name(&table.name, &check.name);
            let clause = format!(
                "{constraint_prefix}CHECK ({}){}",
                check.expression,
                format_constraint_state(&check.native, None, check.disabled, check.unvalidated)
            );
            if check.unvalidated && !check.disabled {
                self.add_step(
                    DdlPhase::Trigger,
                    table,
                    format!("check {}", check.name),
                    format!("ALTER TABLE {name} ADD {clause}"),
                );
            } else {
                items.push(clause);
            }
        }
        let organizing_key = if table.native.contains_key(INDEX_ORGANIZED) { table.find_primary_key() } else { None };
        items.extend(organizing_key.map(|key| self.build_key_clause(table, key)));
        let organization = if organizing_key.is_some() { " ORGANIZATION INDEX OVERFLOW" } else { "" };
        let archival = if table.columns.iter().any(is_archive_state) { " ROW ARCHIVAL" } else { "" };
        self.script
            .statements
            .push(format!("CREATE TABLE {name} (\n    {}\n){organization}{archival}", items.join(",\n    ")));
        if table.native.contains_key(PARTITIONED) {
            self.omit_object(&table.name, "the partitioning", "the table is created without partitions");
        }

        // Keys come first, since Oracle indexes one list of columns only once.
        let mut indexes: Vec<_> =
            table.indexes.iter().map(|index| self.promote_referenced_index(table, index)).collect();
        indexes.sort_by_key(|index| index.kind);
        let mut indexed_column_lists: Vec<&[IndexKeyColumn]> = Vec::new();
        for index in &indexes {
            let description = format!("index {}", index.name);
            let is_unindexable = |part: &IndexKeyColumn| {
                let form = if part.expression {
                    None
                } else {
                    table.find_column(&part.column).and_then(types::get_transfer_format)
                };
                matches!(form, Some(types::TransferFormat::Lob(_)))
                    || (form == Some(types::TransferFormat::WithTimeZone) && index.is_constraint())
            };
            if index.is_non_btree || index.filter.is_some() || index.key_columns.iter().any(is_unindexable) {
                self.omit_object(&table.name, description, "Oracle has no equivalent B-tree index");
            } else if indexed_column_lists.contains(&index.key_columns.as_slice()) {
                self.omit_object(&table.name, description, "its columns are already indexed");
            } else if index.disabled && !index.is_constraint() {
                self.omit_object(&table.name, description, "it is unusable");
            } else {
                indexed_column_lists.push(&index.key_columns);
                if organizing_key != Some(index) {
                    let statement = self.build_index_sql(table, index);
                    self.add_step(
                        if index.is_constraint() { DdlPhase::Index } else { DdlPhase::Key },
                        table,
                        description,
                        statement,
                    );
                }
            }
        }
        table.foreign_keys.iter().for_each(|key| self.add_foreign_key(table, key));
        Ok(())
    }

    /// ORA-02270: a foreign key needs a constraint on its parent, where other engines accept a unique index.
    fn promote_referenced_index(&self, table: &Table, index: &Index) -> Index {
        let mut keys = self.desired_catalog.tables.iter().flat_map(|child| &child.foreign_keys);
        let is_referenced = index.kind == IndexKind::Unique
            && index.get_unique_columns().is_some_and(|unique_columns| {
                keys.any(|key| key.parent == table.name && key.parent_columns == unique_columns)
            });
        Index { kind: if is_referenced { IndexKind::UniqueConstraint } else { index.kind }, ..index.clone() }
    }

    fn add_step(&mut self, phase: DdlPhase, table: &Table, description: String, statement: String) {
        self.script.steps.push(DdlStep::new(phase, &table.name, description, vec![], vec![statement + IF_NOT_EXISTS]));
    }

    fn build_column_definition(&mut self, table: &Table, column: &Column) -> Result<String> {
        ensure!(
            types::get_transfer_format(column).is_some(),
            Unsupported,
            "column {} is of type {}, which ibb cannot create",
            column.name,
            column.native_type;
            table = table.name;
            column = column.name
        );
        let mut identity = if column.logical_type.is_exact_number() { column.identity.as_ref() } else { None };
        let first_identity_column = table.columns.iter().find(|other_column| {
            other_column.identity.as_ref().is_some_and(|other_identity| other_identity.kind != IdentityKind::Sequence)
        });
        let is_extra = identity.is_some_and(|other_identity| other_identity.kind != IdentityKind::Sequence)
            && first_identity_column.is_some_and(|other_column| other_column.name != column.name);
        if identity.is_some() && (is_extra || self.target.native.contains_key(NO_IDENTITY)) {
            let reason = if is_extra { "a table can have only one" } else { "this server has none" };
            self.omit_object(&table.name, format!("the identity on {}", column.name), reason);
            identity = None;
        }
        let default = if column.native.contains_key(ON_NULL) { "DEFAULT ON NULL" } else { "DEFAULT" };
        let value_clause = match (&column.generated, identity, &column.default) {
            (Some(Generated::Stored(sql) | Generated::Virtual(sql)), ..) => {
                format!(" GENERATED ALWAYS AS ({sql}) VIRTUAL")
            }
            (_, Some(identity), _) => {
                match identity.sequence.as_ref().filter(|_| identity.kind == IdentityKind::Sequence) {
                    Some(sequence) => {
                        format!(" {default} {}.NEXTVAL", Oracle.quote_name(&self.resolve_sequence_name(sequence)))
                    }
                    // ALWAYS would reject explicit values, so it is set after the load.
                    None => {
                        if identity.kind == IdentityKind::Always {
                            let restore_sql =
                                vec![sequences::build_modify_identity_sql(&table.name, column, identity.kind, None)];
                            self.script.steps.push(DdlStep::new(
                                DdlPhase::Trigger,
                                &table.name,
                                format!("identity {}", column.name),
                                vec![],
                                restore_sql,
                            ));
                        }
                        let options = sequences::format_options(&identity.sequence_state, &column.native);
                        format!(" {} ({options})", sequences::format_identity_clause(IdentityKind::ByDefault, column))
                    }
                }
            }
            (.., Some(sql)) if column.identity.is_none() => format!(" {default} {sql}"),
            _ => String::new(),
        };
        let invisible = if column.native.contains_key(INVISIBLE) { " INVISIBLE" } else { "" };
        let not_null_clause = if column.nullable { "" } else { " NOT NULL" };
        Ok(format!(
            "{} {}{invisible}{value_clause}{not_null_clause}",
            quote_identifier(&column.name)?,
            column.native_type
        ))
    }

    fn build_key_clause(&mut self, table: &Table, key: &Index) -> String {
        let constraint = self.format_constraint_name(&table.name, &key.name);
        let columns = Oracle.quote_list(&key.get_column_names().unwrap_or_default());
        // ORA-02299: by default the server builds a unique index, even for a key that it does not validate.
        let using_index = may_have_duplicates(key).then(|| {
            let name = Oracle.quote_name(&self.reserve_unique_name(&table.name, &key.name));
            format!(" USING INDEX (CREATE INDEX {name} ON {} ({columns}))", Oracle.quote_name(&table.name))
        });
        format!(
            "{constraint}{} ({columns}){}",
            if key.kind == IndexKind::Primary { "PRIMARY KEY" } else { "UNIQUE" },
            format_constraint_state(
                &key.native,
                using_index.as_deref(),
                key.disabled,
                key.native.contains_key(UNVALIDATED)
            )
        )
    }

    fn build_index_sql(&mut self, table: &Table, index: &Index) -> String {
        let table_name = Oracle.quote_name(&table.name);
        if index.is_constraint() {
            return format!("ALTER TABLE {table_name} ADD {}", self.build_key_clause(table, index));
        }
        let (kind, reverse) = match index.native.get(TYPE).map(String::as_str) {
            Some("BITMAP") => ("BITMAP ", ""),
            index_type => (
                if index.is_unique() { "UNIQUE " } else { "" },
                if index_type == Some("NORMAL/REV") { " REVERSE" } else { "" },
            ),
        };
        let name = Oracle.quote_name(&self.reserve_unique_name(&table.name, &index.name));
        let mut index = index.clone();
        // A descending unique index treats NULLs as equal.
        let is_nullable = |part: &IndexKeyColumn| table.find_column(&part.column).is_some_and(|column| column.nullable);
        if index.is_unique() && !index.nulls_equal && index.key_columns.iter().all(is_nullable) {
            index.key_columns.iter_mut().for_each(|part| part.descending = false);
        }
        format!("CREATE {kind}INDEX {name} ON {table_name} ({}){reverse}", clauses::format_index_keys(&Oracle, &index))
    }

    fn add_foreign_key(&mut self, table: &Table, key: &ForeignKey) {
        let description = format!("foreign key {}", key.name);
        let has_action = |action| !matches!(action, ReferentialAction::NoAction | ReferentialAction::Restrict);
        if has_action(key.on_update) {
            self.omit_object(
                &table.name,
                format!("ON UPDATE {} on {description}", key.on_update.as_sql()),
                "Oracle has none",
            );
        }
        let on_delete = if matches!(key.on_delete, ReferentialAction::Cascade | ReferentialAction::SetNull) {
            key.on_delete
        } else {
            ReferentialAction::NoAction
        };
        if key.on_delete == ReferentialAction::SetDefault {
            self.omit_object(&table.name, format!("ON DELETE SET DEFAULT on {description}"), "Oracle has none");
        }
        let add_sql = format!(
            "ALTER TABLE {} ADD {}{}{}{}",
            Oracle.quote_name(&table.name),
            self.format_constraint_name(&table.name, &key.name),
            clauses::format_foreign_key(&Oracle, key),
            clauses::format_referential_actions(&ForeignKey { on_delete, ..ForeignKey::default() }),
            clauses::format_deferrability(key)
        );
        let [restore_sql, restore_novalidate_sql] = [key.unvalidated, true].map(|unvalidated| {
            vec![format!(
                "{add_sql}{}{IF_NOT_EXISTS}",
                format_constraint_state(&EngineProperties::new(), None, key.disabled, unvalidated)
            )]
        });
        self.script.steps.push(DdlStep {
            parent: Some(key.parent.clone()),
            restore_novalidate_sql,
            ..DdlStep::new(DdlPhase::ForeignKey, &table.name, description, vec![], restore_sql)
        });
    }
}
