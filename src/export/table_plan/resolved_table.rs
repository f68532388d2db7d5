//! Each table and query with the rules that apply to it. Tables that are not exported are included, because
//! their masks propagate to other tables.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::Arc,
};

use anyhow::{Context, Result};

use super::{identifier_scan::ReferencedIdentifiers, is_effective_mask};
use crate::{
    engine::{Dialect, IdentifierCase, Source},
    error::{Classify, ErrorKind, bail, ensure},
    export::{
        ExportOptions, ExportTableRules,
        rules::{ColumnPatternMap, build_column_matcher, find_column_index},
    },
    mapping::{compute_specificity, identifiers::convert_identifier_in_bytes},
    schema::{Catalog, Column, Generated, LogicalType, NamePattern, QualifiedName, Table},
    transform::mask::{Mask, MaskDomain},
};

pub struct ResolvedTable {
    pub dialect: &'static dyn Dialect,
    /// The definition from the source, or that of the query's result.
    pub table: Arc<Table>,
    /// The catalog's definition, with all columns that indexes and checks may use. A query may return only some.
    pub declared: Arc<Table>,
    /// Its rows come from a query, a view or a materialized view.
    pub is_derived: bool,
    pub rules: ExportTableRules,
    pub is_selected: bool,
    /// The tables from which it inherits columns, directly or indirectly, and the table whose history it stores.
    pub ancestors: Vec<QualifiedName>,
    /// One for each column of `table`, and then for each added one.
    pub columns: Vec<ResolvedColumn>,
}

pub struct ResolvedColumn {
    pub column: SharedColumn,
    /// The SQL of an added column.
    pub added_sql: Option<String>,
    pub is_skipped: bool,
    pub mask: Option<Mask>,
    /// Its mask comes from a rule that matches it, and not from a related column.
    pub has_mask_rule: bool,
    /// A `keep` matches it, if only by a glob.
    pub is_explicitly_unmasked: bool,
    pub domain: MaskDomain,
}

/// A column of a shared table, so that a large catalog is not copied.
pub struct SharedColumn {
    table: Arc<Table>,
    index: usize,
}

impl Deref for SharedColumn {
    type Target = Column;

    fn deref(&self) -> &Column {
        &self.table.columns[self.index]
    }
}

impl From<Column> for SharedColumn {
    fn from(column: Column) -> Self {
        Self { table: Arc::new(Table { columns: vec![column], ..Table::default() }), index: 0 }
    }
}

/// Moves the tables out of `catalog`.
pub fn resolve_tables(
    source: &mut dyn Source,
    catalog: &mut Catalog,
    options: &ExportOptions,
) -> Result<Vec<ResolvedTable>> {
    let dialect = source.dialect();
    let tables = std::mem::take(&mut catalog.tables);
    let catalog = &*catalog;
    let mut parents: HashMap<QualifiedName, Vec<QualifiedName>> = HashMap::new();
    for table in &tables {
        for parent in dialect.list_inherited_tables(table) {
            parents.entry(table.name.clone()).or_default().push(parent);
        }
        if let Some(history_table) = source.get_history_table(table) {
            parents.entry(history_table).or_default().push(table.name.clone());
        }
    }
    let materialized_views: HashSet<_> = catalog
        .unexported_objects
        .iter()
        .filter(|candidate| candidate.kind.ends_with("view"))
        .map(|view| &view.name)
        .collect();
    let resolve_table = |mut table: Table| {
        table.columns.shrink_to_fit();
        table.indexes.shrink_to_fit();
        table.indexes.iter_mut().for_each(|index| index.key_columns.shrink_to_fit());
        table.foreign_keys.shrink_to_fit();
        let is_derived = materialized_views.contains(&table.name.to_string());
        let ancestors = list_ancestors(&table.name, &parents);
        ResolvedTable { is_derived, ancestors, ..ResolvedTable::new(Arc::new(table), dialect) }
    };
    let mut resolved_tables: Vec<_> = tables.into_iter().map(resolve_table).collect();
    for (name, rules) in &options.tables {
        let query = resolve_query(name, rules, source, catalog, &resolved_tables)
            .with_context(|| format!("the job file's table `{name}`"))?;
        let Some(resolved_table) = query else { continue };
        for replaced in resolved_tables.iter_mut().filter(|candidate| candidate.table.name == resolved_table.table.name)
        {
            ensure!(
                replaced.rules.query.is_none(),
                InvalidJobFile,
                "the job file has two queries for {}",
                resolved_table.table.name
            );
            replaced.is_selected = false;
        }
        resolved_tables.push(resolved_table);
    }
    resolved_tables.sort_by(|a, b| a.table.name.cmp(&b.table.name));
    let selection = options.table_selection.to_selection();
    selection.validate(resolved_tables.iter().map(|resolved_table| &resolved_table.table.name))?;
    resolved_tables
        .iter_mut()
        .for_each(|resolved_table| resolved_table.is_selected &= selection.contains(&resolved_table.table.name));

    let mut sections: Vec<_> = options.tables.iter().map(|(name, rules)| (NamePattern::new(name), rules)).collect();
    sections.sort_by_key(|(pattern, _)| compute_specificity(&pattern.text));
    for resolved_table in &mut resolved_tables {
        let inherited =
            sections.iter().filter(|(pattern, _)| resolved_table.ancestors.iter().any(|name| pattern.matches(name)));
        inherited.for_each(|(_, rules)| resolved_table.rules.merge_skips_and_masks(rules));
        let matching_sections = sections.iter().filter(|(pattern, _)| pattern.matches(&resolved_table.table.name));
        matching_sections.for_each(|(_, rules)| resolved_table.rules.merge(rules));
        resolved_table.rules.rename_columns.values_mut().for_each(|new| *new = fold_identifier_case(new, dialect));
        resolved_table
            .resolve_columns(source, catalog)
            .with_context(|| format!("table {}", resolved_table.table.name))?;
    }
    for (pattern, rules) in sections {
        let matching: Vec<_> =
            resolved_tables.iter().filter(|resolved_table| pattern.matches(&resolved_table.table.name)).collect();
        pattern.require_table(resolved_tables.iter().map(|resolved_table| &resolved_table.table.name))?;
        let columns = matching
            .iter()
            .flat_map(|resolved_table| &resolved_table.columns)
            .map(|resolved_column| &*resolved_column.column);
        rules.validate(columns).with_context(|| format!("the job file's table `{}`", pattern.text))?;
    }
    Ok(resolved_tables)
}

fn list_ancestors(table: &QualifiedName, parents: &HashMap<QualifiedName, Vec<QualifiedName>>) -> Vec<QualifiedName> {
    let mut ancestors = parents.get(table).cloned().unwrap_or_default();
    let mut next_index = 0;
    while let Some(ancestor) = ancestors.get(next_index) {
        for parent in parents.get(ancestor).into_iter().flatten() {
            if !ancestors.contains(parent) {
                ancestors.push(parent.clone());
            }
        }
        next_index += 1;
    }
    ancestors
}

/// Converts a new lower-case name to the case that needs no quotes in the source.
fn fold_identifier_case(name: &str, dialect: &dyn Dialect) -> String {
    convert_identifier_in_bytes(name, Some(IdentifierCase::Lower), dialect.get_capabilities())
}

/// Resolves a section that has a `resolve_query` or names a view. Returns `None` for any other section.
fn resolve_query(
    name: &str,
    rules: &ExportTableRules,
    source: &mut dyn Source,
    catalog: &Catalog,
    resolved_tables: &[ResolvedTable],
) -> Result<Option<ResolvedTable>> {
    let dialect = source.dialect();
    let parse_name = |text: &str| match (text.split_once('.'), &catalog.default_schema) {
        (Some((schema, name)), Some(_)) => QualifiedName::new(schema, name),
        (_, schema) => QualifiedName { schema: schema.clone(), name: text.to_owned() },
    };
    let is_named = |candidate: &QualifiedName| {
        [&candidate.name, &candidate.to_string()].iter().any(|text| text.eq_ignore_ascii_case(name))
    };
    let mut tables: Vec<_> = resolved_tables
        .iter()
        .filter(|resolved_table| resolved_table.rules.query.is_none() && is_named(&resolved_table.table.name))
        .collect();
    if tables.len() > 1 {
        tables.retain(|resolved_table| resolved_table.table.name == parse_name(name));
        ensure!(
            tables.len() == 1 || rules.query.is_none(),
            InvalidJobFile,
            "several tables are named {name}";
            hint = "qualify the name with its schema"
        );
    }
    let views = catalog.unexported_objects.iter().filter(|candidate| candidate.kind.ends_with("view"));
    let view = views.map(|view| parse_name(&view.name)).find(is_named);
    let select = match (&rules.query, &view) {
        (Some(select), _) => select.trim().trim_end_matches(';').to_owned(),
        (None, Some(view)) if tables.is_empty() => format!("SELECT * FROM {}", dialect.quote_name(view)),
        (None, _) => return Ok(None),
    };
    ensure!(!name.contains(['*', '?']), InvalidJobFile, "a query needs one table's name, not a glob");
    let described = source.describe_query(&select, catalog).context("invalid `query`")?;
    let mut names = HashSet::new();
    if let Some(column) = described.iter().find(|column| column.name.is_empty() || !names.insert(&column.name)) {
        bail!(
            InvalidJobFile,
            "each column of the query needs a unique name, and `{}` is empty or repeated",
            column.name
        );
    }
    let create_table =
        || Table { name: view.unwrap_or_else(|| parse_name(&fold_identifier_case(name, dialect))), ..Table::default() };
    let mut resolved_table = ResolvedTable::new(
        tables.first().map_or_else(|| Arc::new(create_table()), |resolved_table| resolved_table.table.clone()),
        dialect,
    );
    resolved_table.ancestors = tables.first().map_or_default(|replaced| replaced.ancestors.clone());
    resolved_table.is_derived = true;
    let as_declared = |column: Column| {
        let is_same = |declared: &&Column| declared.native_type.eq_ignore_ascii_case(&column.native_type);
        resolved_table.table.find_column(&column.name).filter(is_same).cloned().unwrap_or(column)
    };
    let columns = described.into_iter().map(as_declared).collect();
    Arc::make_mut(&mut resolved_table.table).columns = columns;
    resolved_table.rules.query = Some(select);
    Ok(Some(resolved_table))
}

impl ResolvedTable {
    fn new(table: Arc<Table>, dialect: &'static dyn Dialect) -> Self {
        Self {
            dialect,
            declared: table.clone(),
            table,
            is_derived: false,
            rules: ExportTableRules::default(),
            is_selected: true,
            ancestors: Vec::new(),
            columns: Vec::new(),
        }
    }

    fn resolve_columns(&mut self, source: &mut dyn Source, catalog: &Catalog) -> Result<()> {
        let masks = ColumnPatternMap::new(&self.rules.mask);
        let is_skipped = build_column_matcher(&self.rules.skip_columns);
        let resolve_column = |(index, column): (usize, &Column)| ResolvedColumn {
            is_skipped: is_skipped(column),
            ..ResolvedColumn::new(SharedColumn { table: self.table.clone(), index }, None, &masks)
        };
        self.columns = self.table.columns.iter().enumerate().map(resolve_column).collect();
        // A column that is computed from a skipped one cannot be created, and would disclose its values.
        while let Some(column_index) = (0..self.columns.len()).find(|&column_index| {
            !self.columns[column_index].is_skipped
                && self.list_input_columns(column_index).iter().any(|&input| self.columns[input].is_skipped)
        }) {
            self.columns[column_index].is_skipped = true;
        }
        let stored = self
            .columns
            .iter()
            .filter(|resolved_column| !resolved_column.is_skipped)
            .map(|resolved_column| &*resolved_column.column);
        let stored: Vec<_> = stored.filter(|column| column.is_loadable()).collect();
        let mut added = Vec::new();
        for (name, addition) in &self.rules.add_columns {
            let mut resolve_added_column = || {
                let sql = addition.expand_sql(&stored, self.dialect)?;
                let column = if self.is_selected {
                    self.describe_expression(&sql, &fold_identifier_case(name, self.dialect), source, catalog)?
                } else {
                    Column::new(name, LogicalType::Any)
                };
                anyhow::Ok(ResolvedColumn::new(column.into(), Some(sql), &masks))
            };
            added.push(resolve_added_column().with_context(|| format!("the added column {name}"))?);
        }
        self.columns.extend(added);
        Ok(())
    }

    /// The `FROM` item of its rows.
    pub fn build_from_item(&self, source: &dyn Source) -> String {
        self.rules.query.as_ref().map_or_else(|| source.build_from_item(&self.table), |select| format!("({select}\n)"))
    }

    /// Queries the server for the column definition of the expression `sql` over this table's rows.
    pub fn describe_expression(
        &self,
        sql: &str,
        name: &str,
        source: &mut dyn Source,
        catalog: &Catalog,
    ) -> Result<Column> {
        let from = self.build_from_item(source);
        let alias = self.dialect.quote_identifier(&self.table.name.name);
        let select = format!("SELECT ({sql}\n) AS {} FROM {from} {alias}", self.dialect.quote_identifier(name));
        let [column] = <[Column; 1]>::try_from(source.describe_query(&select, catalog)?)
            .ok()
            .context_as(ErrorKind::InvalidJobFile, "the SQL is not one expression")?;
        Ok(Column { name: name.to_owned(), ..column })
    }

    /// The index of the column `name`: an exact match, else a case-insensitive one. An added column takes precedence.
    pub fn find_column_index(&self, name: &str) -> Option<usize> {
        let is_added = |resolved_column: &ResolvedColumn| {
            resolved_column.added_sql.is_some() && resolved_column.column.name.eq_ignore_ascii_case(name)
        };
        self.columns.iter().position(is_added).or_else(|| find_column_index(&self.table.columns, name))
    }

    /// The indexes of the table's columns that `sql` references, excluding added columns.
    pub fn list_referenced_columns(&self, sql: &str) -> Vec<usize> {
        let identifiers = ReferencedIdentifiers::from_sql(sql, self.dialect);
        (0..self.table.columns.len())
            .filter(|&column_index| identifiers.contains(&self.table.columns[column_index].name))
            .collect()
    }

    /// The indexes of the columns from which the server computes the given column.
    pub fn list_input_columns(&self, column_index: usize) -> Vec<usize> {
        match &self.columns[column_index].column.generated {
            // The server does not expose the expression, which may reference any stored column.
            Some(Generated::Stored(sql) | Generated::Virtual(sql)) if sql.is_empty() => {
                (0..self.table.columns.len()).filter(|&input| self.table.columns[input].is_loadable()).collect()
            }
            Some(Generated::Stored(sql) | Generated::Virtual(sql)) => {
                self.list_referenced_columns(sql).into_iter().filter(|&input| input != column_index).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether its columns differ from the catalog's in number or name, or come from the job's query.
    pub fn is_reshaped(&self) -> bool {
        let differs = |resolved_column: &ResolvedColumn| {
            resolved_column.is_skipped
                || resolved_column.added_sql.is_some()
                || self.get_new_name(resolved_column) != resolved_column.column.name
        };
        self.rules.query.is_some() || self.columns.iter().any(differs)
    }

    /// The column's name in the bundle.
    pub fn get_new_name<'a>(&'a self, resolved_column: &'a ResolvedColumn) -> &'a str {
        let matches_column = |old: &str| {
            self.find_column_index(old).is_some_and(|index| std::ptr::eq(&self.columns[index], resolved_column))
        };
        self.rules
            .rename_columns
            .iter()
            .find(|(old, _)| matches_column(old))
            .map_or(&resolved_column.column.name, |(_, new)| new)
    }

    pub fn list_masked_columns(&self) -> impl Iterator<Item = (&ResolvedColumn, &Mask)> {
        self.columns.iter().filter_map(|resolved_column| Some((resolved_column, resolved_column.get_effective_mask()?)))
    }
}

impl ResolvedColumn {
    fn new(column: SharedColumn, added: Option<String>, masks: &ColumnPatternMap<Mask>) -> Self {
        let rule = masks.find_best_match(&column);
        Self {
            is_skipped: false,
            mask: rule.filter(|(mask, is_named)| is_effective_mask(mask) || *is_named).map(|(mask, _)| mask.clone()),
            has_mask_rule: rule.is_some_and(|(mask, _)| is_effective_mask(mask)),
            is_explicitly_unmasked: rule.is_some_and(|(mask, _)| !is_effective_mask(mask)),
            domain: MaskDomain::from_column(&column, false),
            column,
            added_sql: added,
        }
    }

    /// Its mask, unless that is `keep`.
    pub fn get_effective_mask(&self) -> Option<&Mask> {
        self.mask.as_ref().filter(|mask| is_effective_mask(mask))
    }
}
