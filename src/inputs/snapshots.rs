//! Turns the two operands of a comparison into bundles. A database is exported to a temporary one, so that it is read
//! once, from one snapshot, and under exactly the rules of an export.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};

use crate::{
    bundle::{Bundle, BundleKind, Manifest, PartFormat, TempBundle, footprint},
    compare::{CompareOptions, CompareSnapshots, Exclusion, ExclusionKind, SourceSide, match_tables, swap_to_front},
    engine::Database,
    error::ensure,
    export::{self, ExportOptions, ExportTableRules},
    mapping::{MappingRules, TableRules},
    runtime::Context,
    schema::{NamePattern, QualifiedName, TablePatterns, TableSelection},
};

/// The manifest that its export returns, and the one that is parsed to open its temporary bundle.
const DEFINITION_COPIES_PER_DATABASE: usize = 2;

pub enum OpenedInput<'a> {
    Bundle(Box<Bundle>),
    Database(&'a dyn Database),
}

/// A [`super::CompareOperand`] whose bundle has been opened, or whose files have been converted to one.
pub struct OpenedOperand<'a> {
    pub input: OpenedInput<'a>,
    pub rules: MappingRules,
    pub into_schema: Vec<String>,
}

/// The export options with which a comparison reads a database.
#[derive(Clone, Copy)]
pub struct ExportRules<'a> {
    /// Called only for a live source, as it may prompt for secrets.
    pub load_options: &'a dyn Fn() -> Result<ExportOptions>,
    /// The same options without those that need variables.
    pub static_options: &'a ExportOptions,
}

pub fn take_snapshots(
    context: Context,
    operands: [OpenedOperand; 2],
    options: &CompareOptions,
    export_rules: ExportRules,
) -> Result<CompareSnapshots> {
    let static_export_options = export_rules.static_options;
    let source = options.source.map_or_else(|| infer_source_side(&operands), Ok)?;
    let is_database = operands.each_ref().map(|operand| matches!(operand.input, OpenedInput::Database(_)));
    let source_index = usize::from(source == SourceSide::New);
    let [origin, counterpart] = swap_to_front(operands, source_index);
    let mut excluded = Vec::new();
    let mut exclusions = Vec::new();
    let exclude_table = |name: &QualifiedName| Exclusion::for_table(ExclusionKind::ExcludedTable, name, None);
    let mut read_as_source = |context, input| match input {
        OpenedInput::Bundle(bundle) => Ok(*bundle),
        OpenedInput::Database(database) => {
            let mut export_options = (export_rules.load_options)()?;
            let unselected_tables =
                merge_table_selection(&mut export_options.table_selection, &options.table_selection, database)?;
            exclusions.extend(unselected_tables.iter().map(exclude_table));
            let not_excluded = TableSelection::new(&[], &options.table_selection.exclude);
            excluded.extend(unselected_tables.into_iter().filter(|name| !not_excluded.contains(name)));
            for (table, rules) in &static_export_options.tables {
                let skip = |column: &String| Exclusion::for_column(ExclusionKind::SkippedColumn, table, column, None);
                exclusions.extend(rules.skip_columns.iter().map(skip));
            }
            export_database(context, database, &export_options)
        }
    };
    let origin = read_as_source(context, origin.input)?;
    let origin_bytes = origin.estimate_definition_bytes();
    if matches!(counterpart.input, OpenedInput::Database(_)) {
        // The other side will be about as large, and reading it could take long.
        let definition_bytes = origin_bytes * (1 + DEFINITION_COPIES_PER_DATABASE);
        footprint::check_memory(definition_bytes, origin.manifest.tables.len(), context.memory)?;
    }
    let counterpart_context = Context { memory: context.memory.without_bytes(origin_bytes), ..context };
    let OpenedOperand { input, mut rules, mut into_schema } = counterpart;
    // The selection may have excluded the tables that a rule matches.
    let is_used = |pattern: &str| {
        let pattern = NamePattern::new(pattern);
        origin.manifest.tables.iter().any(|entry| pattern.matches(&entry.table.name))
    };
    let keeps_all_rules = source != SourceSide::Both && options.table_selection.to_selection().selects_all_tables();
    rules.0.retain(|pattern, _| keeps_all_rules || is_used(pattern));
    let (counterpart, mut unread_tables) = match input {
        _ if source == SourceSide::Both => {
            rules
                .0
                .values_mut()
                .for_each(|rules| *rules = TableRules { key: rules.key.clone(), ..TableRules::default() });
            into_schema.clear();
            (read_as_source(counterpart_context, input)?, Vec::new())
        }
        OpenedInput::Bundle(bundle) => (*bundle, Vec::new()),
        OpenedInput::Database(database) => export_matching_tables(
            counterpart_context,
            database,
            &origin.manifest,
            &rules,
            &into_schema,
            options,
            static_export_options,
        )?,
    };
    let exported_by_job = static_export_options.table_selection.to_selection();
    exclusions
        .extend(unread_tables.extract_if(.., |name| !exported_by_job.contains(name)).map(|name| exclude_table(&name)));
    unread_tables.extend(excluded);
    for bundle in [&origin, &counterpart] {
        ensure!(
            bundle.manifest.kind == BundleKind::Full,
            InvalidOption,
            "{} is a delta, which contains only changes",
            bundle.label
        );
    }
    Ok(CompareSnapshots {
        bundles: swap_to_front([origin, counterpart], source_index),
        source_index,
        rules,
        into_schema,
        is_database,
        unread_tables,
        exclusions,
    })
}

/// A database that is compared with a bundle is treated as its target, unless it is the bundle's origin.
fn infer_source_side([old, new]: &[OpenedOperand; 2]) -> Result<SourceSide> {
    let (bundle, database, side) = match (&old.input, &new.input) {
        (OpenedInput::Bundle(_), OpenedInput::Bundle(_)) => return Ok(SourceSide::Both),
        (OpenedInput::Database(_), OpenedInput::Database(_)) => return Ok(SourceSide::Old),
        (OpenedInput::Bundle(bundle), OpenedInput::Database(database)) => (bundle, database, SourceSide::Old),
        (OpenedInput::Database(database), OpenedInput::Bundle(bundle)) => (bundle, database, SourceSide::New),
    };
    let is_origin = database.connect_source()?.get_origin()?.fingerprint == bundle.manifest.origin.fingerprint;
    Ok(if is_origin { SourceSide::Both } else { side })
}

/// Merges the comparison's table selection into the export's, and returns the tables that the result omits.
fn merge_table_selection(
    export: &mut TablePatterns,
    table_selection: &TablePatterns,
    database: &dyn Database,
) -> Result<Vec<QualifiedName>> {
    if !table_selection.table.is_empty() {
        export.table.clone_from(&table_selection.table);
    }
    if table_selection.exclude.is_empty() && export.to_selection().selects_all_tables() {
        return Ok(Vec::new());
    }
    let mut names: Vec<_> =
        database.connect_source()?.read_catalog()?.tables.into_iter().map(|table| table.name).collect();
    // An export rejects a pattern that matches nothing, and one of these may be meant for the other side.
    let is_used = |text: &&String| {
        let pattern = NamePattern::new(text);
        names.iter().any(|name| pattern.matches(name))
    };
    export.exclude.extend(table_selection.exclude.iter().filter(is_used).cloned());
    let selection = export.to_selection();
    names.retain(|name| !selection.contains(name));
    Ok(names)
}

fn export_database(context: Context, database: &dyn Database, options: &ExportOptions) -> Result<Bundle> {
    let (mut bundle, manifest) = export::export_to_temp_bundle(
        context,
        database,
        ExportOptions { before: Vec::new(), is_for_comparison: true, ..options.clone() },
    )
    .with_context(|| format!("cannot read {}", database.get_redacted_url()))?;
    bundle.manifest.tables = manifest.tables;
    Ok(bundle)
}

/// Exports the target tables into which `source` would be imported, and returns the names of the other tables.
fn export_matching_tables(
    context: Context,
    database: &dyn Database,
    source: &Manifest,
    rules: &MappingRules,
    into_schema: &[String],
    options: &CompareOptions,
    static_export_options: &ExportOptions,
) -> Result<(Bundle, Vec<QualifiedName>)> {
    let mut session = database.connect_source()?;
    let catalog = session.read_catalog()?;
    let origin = session.get_origin()?;
    drop(session);
    let names: Vec<_> = catalog.tables.into_iter().map(|table| table.name).collect();
    let selection = options.table_selection.to_selection();
    let table_matches = match_tables(
        source,
        rules,
        into_schema,
        (database.dialect(), catalog.default_schema.as_deref()),
        &names,
        &selection,
    )?;
    let mut patterns = Vec::new();
    let mut row_filters = BTreeMap::new();
    let mut unread_tables: Vec<_> = names.iter().cloned().map(Some).collect();
    for (entry, (target_index, rules)) in source.tables.iter().zip(table_matches) {
        if let Some(name) = target_index.and_then(|index| unread_tables[index].take())
            && selection.contains(&entry.table.name)
        {
            let pattern = globset::escape(&name.to_string());
            if rules.filter.is_some() {
                row_filters
                    .insert(pattern.clone(), ExportTableRules { filter: rules.filter, ..ExportTableRules::default() });
            }
            patterns.push(pattern);
        }
    }
    let unread_tables = unread_tables.into_iter().flatten().collect();
    if patterns.is_empty() {
        let temporary = TempBundle::new()?;
        temporary.create_writer()?.finish(&Manifest::new(origin, PartFormat::Parquet))?;
        return Ok((temporary.open(&database.get_redacted_url())?, unread_tables));
    }
    let export_options = ExportOptions {
        read_options: export::ReadOptions { on_new: None, ..static_export_options.read_options.clone() },
        table_selection: TablePatterns { table: patterns, exclude: Vec::new() },
        tables: row_filters,
        ..ExportOptions::default()
    };
    Ok((export_database(context, database, &export_options)?, unread_tables))
}
