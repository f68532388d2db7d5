//! Translates the tables, sequences and types that `--create` creates to the target engine.
//! All SQL in the result was either validated against the allow-list or generated here.

mod current_time;
mod default_translation;
mod expression;
mod keys;
mod predicate;
mod relocation;
mod sequences;
mod type_unification;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use default_translation::ExpressionTranslator;

use super::table_mapping::TableMapping;
use crate::{
    bundle::{BundleTable, Manifest},
    engine::{self, Dialect, IdentifierCase},
    error::bail,
    mapping::{TableMatcher, TableRules, identifiers},
    runtime::format_count,
    schema::{Catalog, CheckConstraint, Column, Generated, Index, LogicalType, QualifiedName, Table, UserType},
    sql::{DisallowedFunction, SqlValidator},
    transform::ColumnStatistics,
};

pub struct SchemaTranslator<'a> {
    manifest: &'a Manifest,
    dialect: &'static dyn Dialect,
    translator: ExpressionTranslator,
    is_same_engine: bool,
    target: &'a Catalog,
    matcher: &'a TableMatcher<'a>,
    validator: &'a SqlValidator,
    /// Each column's type and statistics, unified with the columns that foreign keys link it to.
    unified_types: HashMap<(&'a QualifiedName, &'a str), (LogicalType, Option<ColumnStatistics>)>,
    /// The names in use, with their schemas, in lower case.
    used_names: HashSet<(Option<String>, String)>,
    /// For each constraint name that a relocated table kept, the table's schema in the source.
    relocated_names: HashMap<QualifiedName, Option<String>>,
    source_sequences: HashSet<&'a QualifiedName>,
    /// The new tables that keep their name on the source's engine, and so their sequences and constraint names.
    unrenamed_tables: HashSet<&'a QualifiedName>,
    /// The sequences that an identity column replaces.
    replaced_sequences: HashSet<QualifiedName>,
    pub omitted_objects: Vec<String>,
}

/// For each table of the bundle that is not selected, its existing target table and its rules.
pub type UnselectedTables<'a> = HashMap<&'a QualifiedName, Option<(&'a Table, TableRules)>>;

/// A new table under construction.
struct TableDraft<'a> {
    source: &'a Table,
    table: Table,
    /// The index in the new table of each source column that is not skipped.
    column_indexes: HashMap<&'a str, usize>,
    /// Whether the source's SQL is valid unchanged: the engine and the columns are the same.
    is_verbatim: bool,
    /// Whether the table has the source's engine and name, in whichever schema that is mapped to.
    keeps_name: bool,
    /// The source's columns that an index or a foreign key uses.
    key_columns: HashSet<&'a str>,
    /// The source's columns that a unique index uses.
    unique_columns: HashSet<&'a str>,
    has_identity: bool,
}

impl<'a> TableDraft<'a> {
    /// Returns the source's column that an identifier in its SQL refers to, and the new column.
    fn resolve_column(
        &self,
        name: &str,
        is_quoted: bool,
        source_case: Option<IdentifierCase>,
    ) -> Option<(&Column, &Column)> {
        let source = match source_case {
            Some(IdentifierCase::Lower) if !is_quoted => self.source.find_column(&name.to_ascii_lowercase()),
            Some(IdentifierCase::Upper) if !is_quoted => self.source.find_column(&name.to_uppercase()),
            Some(_) => self.source.find_column(name),
            None => {
                let mut columns = self.source.columns.iter();
                self.source.find_column(name).or_else(|| columns.find(|column| column.name.eq_ignore_ascii_case(name)))
            }
        }?;
        Some((source, &self.table.columns[*self.column_indexes.get(source.name.as_str())?]))
    }
}

impl<'a> SchemaTranslator<'a> {
    pub fn new(
        manifest: &'a Manifest,
        dialect: &'static dyn Dialect,
        target: &'a Catalog,
        matcher: &'a TableMatcher<'a>,
        validator: &'a SqlValidator,
    ) -> Self {
        let is_same_engine = manifest.origin.engine == dialect.name();
        let used_names = target.tables.iter().flat_map(|table| {
            let indexes = table.indexes.iter().map(|index| &index.name);
            let names = indexes.chain(table.foreign_keys.iter().map(|key| &key.name));
            let names = names.chain(table.checks.iter().map(|check| &check.name)).chain([&table.name.name]);
            names.map(|name| (table.name.schema.clone(), name.to_lowercase()))
        });
        let length_unit = dialect.get_capabilities().identifier_length_unit;
        let tables = manifest
            .tables
            .iter()
            .map(|entry| matcher.build_new_name(&entry.table.name, None, &target.schemas, length_unit));
        let source_dialect = engine::dialect(&manifest.origin.engine).unwrap_or(dialect);
        let source_catalog =
            Catalog { types: manifest.types.clone(), native: manifest.native.clone(), ..Catalog::default() };
        Self {
            manifest,
            dialect,
            translator: ExpressionTranslator { source: source_dialect, target: dialect, source_catalog },
            is_same_engine,
            target,
            matcher,
            validator,
            unified_types: HashMap::new(),
            used_names: used_names.chain(tables.map(|name| (name.schema, name.name.to_lowercase()))).collect(),
            relocated_names: HashMap::new(),
            source_sequences: manifest.sequences.iter().map(|sequence| &sequence.name).collect(),
            unrenamed_tables: HashSet::new(),
            replaced_sequences: HashSet::new(),
            omitted_objects: Vec::new(),
        }
    }

    /// Translates a table without its foreign keys, which `finish` adds.
    pub fn translate_table(&mut self, entry: &'a BundleTable, rules: &TableRules) -> Result<Table> {
        if !self.is_same_engine && self.unified_types.is_empty() {
            self.unified_types = type_unification::unify_column_types(self.manifest);
        }
        let source = &entry.table;
        let name = self.build_new_name(&source.name, rules.into.as_deref());
        let has_column_changes =
            source.columns.iter().any(|column| rules.is_skipped(column) || rules.find_target_name(column).is_some());
        let is_verbatim = self.is_same_engine && !has_column_changes;
        let keeps_name = self.is_same_engine && name == self.relocate_name(&source.name);
        let native =
            if is_verbatim && keeps_name { self.relocate_properties(&source.native) } else { Default::default() };
        if self.is_same_engine && native.len() != source.native.len() {
            self.omitted_objects.push(format!("any partitioning, inheritance or storage options of {name}"));
        }
        if keeps_name {
            self.unrenamed_tables.insert(&source.name);
        }
        let previous_omitted_count = self.omitted_objects.len();
        let indexed_columns = source.indexes.iter().flat_map(|index| &index.key_columns).map(|part| &part.column);
        let referencing_columns = source.foreign_keys.iter().flat_map(|key| &key.columns);
        let mut draft = TableDraft {
            source,
            table: Table { name, native, ..Table::default() },
            column_indexes: HashMap::new(),
            is_verbatim,
            keeps_name,
            key_columns: indexed_columns.chain(referencing_columns).map(String::as_str).collect(),
            unique_columns: source.indexes.iter().filter_map(Index::get_unique_columns).flatten().collect(),
            has_identity: false,
        };
        self.translate_columns(&mut draft, rules)?;
        self.translate_checks(&mut draft)?;
        if self.omitted_objects.len() > previous_omitted_count {
            draft.table.native.remove(Table::CREATE_STATEMENT);
        }
        self.translate_indexes(&mut draft)?;
        Ok(draft.table)
    }

    fn translate_columns(&mut self, draft: &mut TableDraft<'a>, rules: &TableRules) -> Result<()> {
        let ignores_case = self.matcher.target.identifier_case.is_none() && !self.is_same_engine;
        let mut source_names = HashMap::new();
        for column in draft.source.columns.iter().filter(|column| !rules.is_skipped(column) && !column.is_row_id()) {
            let mut new_column = if self.is_same_engine {
                self.copy_column(draft, column)?
            } else {
                self.translate_column(draft, column, rules.resolve_coercion(column, column)?.is_unconditional())
            };
            new_column.name =
                rules.find_target_name(column).map_or_else(|| self.convert_identifier(&column.name), str::to_owned);
            let key = if ignores_case { new_column.name.to_ascii_lowercase() } else { new_column.name.clone() };
            if let Some(conflicting_name) = source_names.insert(key, &column.name) {
                bail!(
                    SchemaMismatch,
                    "columns {conflicting_name} and {} would both map to {}", column.name, new_column.name;
                    hint = "give each its own name with `columns` in the job file"; table = draft.source.name
                );
            }
            draft.has_identity |= new_column.identity.is_some();
            draft.column_indexes.insert(&column.name, draft.table.columns.len());
            draft.table.columns.push(new_column);
        }
        Ok(())
    }

    fn translate_checks(&mut self, draft: &mut TableDraft) -> Result<()> {
        for check in
            draft.source.checks.iter().filter(|check| !check.native.contains_key(CheckConstraint::PARTITION_BOUND))
        {
            let description = format!("check {}", check.name);
            let is_unsupported =
                check.disabled || check.unvalidated && !self.dialect.get_capabilities().supports_unvalidated_checks;
            if is_unsupported && !self.is_same_engine {
                let state = if check.disabled { "disabled" } else { "not validated" };
                self.omitted_objects.push(format!(
                    "{description} on {}, which is {state} in the source, so rows may violate it: {}",
                    draft.table.name, check.expression
                ));
            } else if let Some(expression) = self.translate_predicate(draft, &check.expression, &description)? {
                let name = self.choose_constraint_name(draft, &check.name);
                let native = if draft.is_verbatim { check.native.clone() } else { Default::default() };
                draft.table.checks.push(CheckConstraint { name, expression, native, ..check.clone() });
            }
        }
        Ok(())
    }

    /// Adds the new tables' foreign keys, and returns the sequences and types that they need. If `includes_unused`, also returns
    /// those that no table uses.
    pub fn finish(
        &mut self,
        table_mappings: &mut [TableMapping],
        unselected_tables: &UnselectedTables,
        includes_unused: bool,
    ) -> Result<Catalog> {
        self.translate_foreign_keys(table_mappings, unselected_tables)?;
        let new_tables: HashSet<_> = table_mappings
            .iter()
            .filter(|table_mapping| table_mapping.is_new)
            .map(|table_mapping| &table_mapping.entry.table.name)
            .collect();
        if new_tables.is_empty() {
            return Ok(Catalog::default());
        }
        let is_needed = |used_by: &[QualifiedName]| {
            used_by.is_empty() && includes_unused || used_by.iter().any(|user| new_tables.contains(user))
        };
        let mut new_objects = Catalog { default_schema: self.target.default_schema.clone(), ..Catalog::default() };
        new_objects.sequences = self.translate_sequences(is_needed)?;
        let existing_types: HashSet<_> = self.target.types.iter().map(|user_type| &user_type.name).collect();
        for user_type in self
            .manifest
            .types
            .iter()
            .filter(|user_type| self.is_same_engine && is_needed(&user_type.used_by))
            .collect::<Vec<_>>()
        {
            if !existing_types.contains(&user_type.name) {
                new_objects.types.push(self.translate_user_type(user_type)?);
            }
        }
        let mut unexported_objects: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        self.manifest
            .unexported_objects
            .iter()
            .for_each(|object| unexported_objects.entry(&object.kind).or_default().push(&object.name));
        self.omitted_objects.extend(
            unexported_objects
                .iter()
                .map(|(kind, names)| format!("{}: {}", format_count(names.len() as u64, kind), names.join(", "))),
        );
        self.omitted_objects.iter_mut().for_each(|item| item.insert_str(0, "not created: "));
        Ok(new_objects)
    }

    fn build_new_name(&self, name: &QualifiedName, into: Option<&str>) -> QualifiedName {
        self.matcher.build_new_name(
            name,
            into,
            &self.target.schemas,
            self.dialect.get_capabilities().identifier_length_unit,
        )
    }

    fn convert_identifier(&self, name: &str) -> String {
        identifiers::convert_identifier(
            name,
            self.matcher.source_case,
            self.matcher.target,
            self.dialect.get_capabilities().identifier_length_unit,
        )
    }

    /// Chooses the name of a constraint or index. The scope in which it must be unique differs between engines.
    fn choose_constraint_name(&mut self, draft: &TableDraft, name: &str) -> String {
        if draft.keeps_name {
            return self.keep_constraint_name(&draft.source.name, &draft.table.name, name);
        }
        self.allocate_unique_name(&draft.table.name, name)
    }

    /// Names from one source schema cannot conflict with each other, but can with those already in another schema.
    fn keep_constraint_name(&mut self, source_table: &QualifiedName, table: &QualifiedName, name: &str) -> String {
        let key = QualifiedName { schema: table.schema.clone(), name: name.to_owned() };
        if source_table == table || self.relocated_names.get(&key) == Some(&source_table.schema) {
            return name.to_owned();
        }
        let unique_name = self.allocate_unique_name(table, name);
        if unique_name == name {
            self.relocated_names.insert(key, source_table.schema.clone());
        }
        unique_name
    }

    fn allocate_unique_name(&mut self, table: &QualifiedName, name: &str) -> String {
        let numbered = (1..).map(|number| format!("{}_{name}_{number}", table.name));
        for candidate in [name.to_owned(), format!("{}_{name}", table.name)].into_iter().chain(numbered) {
            let candidate = self.convert_identifier(&candidate);
            if self.used_names.insert((table.schema.clone(), candidate.to_lowercase())) {
                return candidate;
            }
        }
        String::new()
    }

    /// Returns `sql` unchanged, or `None` if it calls a function that is not on the allow-list.
    fn validate_expression(&mut self, sql: &str, description: &str) -> Result<Option<String>> {
        match self.validator.validate_expression(sql) {
            Err(error) if error.is::<DisallowedFunction>() => {
                self.omitted_objects.push(format!("{description}: {error}"));
                Ok(None)
            }
            validated => Ok(Some(validated?.to_owned())),
        }
    }

    fn translate_predicate(&mut self, draft: &TableDraft, sql: &str, description: &str) -> Result<Option<String>> {
        let description = format!("{description} on {}", draft.table.name);
        if sql.trim().is_empty() {
            self.omitted_objects.push(format!("{description}: its definition was not visible to the exporting login"));
            return Ok(None);
        }
        if draft.is_verbatim {
            return self.validate_expression(sql, &description);
        }
        let source_case = self.matcher.source_case;
        let translated = self
            .translator
            .translate_predicate(sql, &|name, is_quoted| draft.resolve_column(name, is_quoted, source_case));
        if translated.is_none() {
            self.omitted_objects.push(format!("{description}: {sql}"));
        }
        Ok(translated)
    }

    fn copy_column(&mut self, draft: &TableDraft, source: &Column) -> Result<Column> {
        let mut column = source.clone();
        let description = format!("{}.{}", draft.table.name, source.name);
        if !column.native_type.is_empty() {
            self.validator.validate_type_name(&column.native_type)?;
        }
        if let Some(identity) = &mut column.identity {
            identity.sequence = identity.sequence.as_ref().map(|sequence| self.relocate_name(sequence));
        }
        if !draft.keeps_name {
            column.identity = self.build_independent_identity(source).or(column.identity);
            if column.identity.is_some() {
                column.default = None;
            }
        }
        if let Some(default) = &column.default {
            column.default =
                self.validate_expression(&self.relocate_default(default), &format!("the default of {description}"))?;
        }
        if let Some(Generated::Stored(sql) | Generated::Virtual(sql)) = &column.generated
            && self.translate_predicate(draft, sql, &format!("the formula of {}", source.name))?.as_ref() != Some(sql)
        {
            column.generated = None;
        }
        self.dialect.resolve_column_type(&mut column, self.target);
        Ok(column)
    }

    /// With `has_substitutions`, `coerce` rules replace the values that are not of the declared type.
    fn translate_column(&mut self, draft: &TableDraft<'a>, source: &'a Column, has_substitutions: bool) -> Column {
        let (mut logical_type, statistics) = self.unified_types[&(&draft.source.name, source.name.as_str())].clone();
        if has_substitutions && statistics.is_none() && source.logical_type != LogicalType::Any {
            logical_type = source.logical_type;
        }
        let mut column = Column { nullable: source.nullable, ..Column::new(&source.name, logical_type) };
        if !draft.has_identity {
            column.identity = self.build_independent_identity(source);
        }
        let is_key = draft.key_columns.contains(source.name.as_str());
        column.native_type = self.dialect.choose_native_type(&column, statistics.as_ref(), is_key);
        self.dialect.resolve_column_type(&mut column, self.target);
        let description = format!("{}.{}", draft.table.name, source.name);
        if column.identity.is_none()
            && let Some(default) = &source.default
        {
            column.default = self.translator.translate_default(default, source, &column);
            if column.default.is_none() {
                self.omitted_objects.push(format!("the default of {description}: {default}"));
            }
        }
        if self.translator.source.replaces_explicit_null(source) {
            self.omitted_objects
                .push(format!("ON NULL of {description}, which gives an explicit NULL the default too"));
        }
        let is_unique = draft.unique_columns.contains(source.name.as_str());
        if is_unique && let Some(collation) = &source.collation {
            self.omitted_objects
                .push(format!("the collation {collation} of {description}, which decides which keys are equal"));
        }
        if let Some(Generated::Stored(sql) | Generated::Virtual(sql)) = &source.generated {
            self.omitted_objects.push(format!("the formula of {description}, which becomes an ordinary column: {sql}"));
        }
        column
    }

    fn translate_user_type(&mut self, source: &UserType) -> Result<UserType> {
        for native_type in source.base.iter().chain(source.fields.iter().map(|(_, native_type)| native_type)) {
            self.validator.validate_type_name(native_type)?;
        }
        let mut user_type = UserType { checks: Vec::new(), ..source.clone() };
        if let Some(default) = &source.default {
            user_type.default = self.validate_expression(
                &self.relocate_default(default),
                &format!("the default of type {}", source.name),
            )?;
        }
        for check in &source.checks {
            let validated =
                self.validate_expression(&check.expression, &format!("check {} on type {}", check.name, source.name))?;
            user_type.checks.extend(validated.map(|_| check.clone()));
        }
        Ok(user_type)
    }
}
