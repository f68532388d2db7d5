//! Matches the tables and columns of two bundles, and chooses the hashed columns of each pair of tables.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context as _, Result};

use super::{
    CompareOptions, CompareSnapshots, Exclusion, ExclusionKind,
    inputs::{get_dialect, match_tables, swap_to_front},
    options::matches_column,
    report::ReportLayout,
};
use crate::{
    bundle::{Bundle, BundleTable},
    diff::{
        BundleRowSource, ColumnProjection,
        keys::{self, DuplicateKeys},
    },
    error::{bail, ensure},
    mapping::{ColumnMapping, MappedColumn, MappingSource, TableRules},
    runtime::{Context, ProgressTracker},
    schema::{Catalog, Column, NamePattern, Table, format_suggestion},
};

pub struct TablePairs<'a> {
    /// The tables that both sides have. A [`TablePair`] is several times larger, so only one is built at a time.
    shared_tables: Vec<SharedTable<'a>>,
    pub one_sided_tables: [Vec<String>; 2],
    pub exclusions: Vec<Exclusion>,
    snapshots: &'a CompareSnapshots,
    /// The types and server properties of the side that values are converted to.
    target_catalog: Catalog,
    ignored_columns: Vec<NamePattern>,
}

struct SharedTable<'a> {
    /// The entry whose values are converted comes first.
    entries: [&'a BundleTable; 2],
    rules: TableRules,
}

pub struct TablePair<'a> {
    pub name: String,
    pub bundles: [&'a Bundle; 2],
    pub entries: [&'a BundleTable; 2],
    /// The compared columns of each side, in one order and under the same types.
    pub projections: [ColumnProjection; 2],
    /// Column indexes into `projections`.
    pub key: Vec<usize>,
    pub one_sided_columns: [Vec<String>; 2],
    exclusions: Vec<Exclusion>,
    source_index: usize,
    is_database: [bool; 2],
}

impl<'a> TablePairs<'a> {
    pub fn from_snapshots(
        snapshots: &'a CompareSnapshots,
        options: &CompareOptions,
        ignored: &[String],
    ) -> Result<Self> {
        let [source_manifest, target_manifest] =
            swap_to_front(snapshots.bundles.each_ref(), snapshots.source_index).map(|bundle| &bundle.manifest);
        let tables = || source_manifest.tables.iter().chain(&target_manifest.tables).map(|entry| &entry.table);
        let selection = options.table_selection.to_selection();
        selection.validate(tables().map(|table| &table.name).chain(&snapshots.unread_tables))?;
        let ignored: Vec<_> = ignored.iter().map(|text| NamePattern::new(text)).collect();
        // A column may belong to a database's table that was left unread.
        let has_all_tables = selection.selects_all_tables() || snapshots.is_database == [false; 2];
        for pattern in &ignored {
            if has_all_tables
                && !tables()
                    .any(|table| table.columns.iter().any(|column| matches_column(pattern, &table.name, column)))
            {
                let names = tables().flat_map(|table| &table.columns).map(|column| &column.name);
                bail!(NotFound, "no column matches `{}`{}", pattern.text, format_suggestion(&pattern.text, names));
            }
        }
        let keys = options.parse_keys();
        for (pattern, _) in &keys {
            let is_used = source_manifest.tables.iter().any(|entry| pattern.matches(&entry.table.name));
            ensure!(is_used, NotFound, "--key names the table `{}`, which matches nothing", pattern.text);
        }

        let target = (get_dialect(target_manifest), target_manifest.default_schema.as_deref());
        let names = target_manifest.tables.iter().map(|entry| &entry.table.name);
        let table_matches =
            match_tables(source_manifest, &snapshots.rules, &snapshots.into_schema, target, names, &selection)?;
        let catalog = Catalog {
            types: target_manifest.types.clone(),
            native: target_manifest.native.clone(),
            ..Catalog::default()
        };
        let mut shared_tables = Vec::new();
        let mut source_only_tables = Vec::new();
        let mut exclusions = snapshots.exclusions.clone();
        let exclude_table = |name| Exclusion::for_table(ExclusionKind::ExcludedTable, name, None);
        let mut target_only_tables: BTreeSet<_> =
            target_manifest.tables.iter().map(|entry| &entry.table.name).chain(&snapshots.unread_tables).collect();
        for (entry, (target_index, mut rules)) in source_manifest.tables.iter().zip(table_matches) {
            let name = &entry.table.name;
            target_index.inspect(|&index| _ = target_only_tables.remove(&target_manifest.tables[index].table.name));
            if let Some((_, key)) = keys.iter().rfind(|(pattern, _)| pattern.matches(name)) {
                rules.key.clone_from(key);
            }
            match target_index {
                _ if !selection.contains(name) => exclusions.push(exclude_table(name)),
                None => source_only_tables.push(name.to_string()),
                Some(index) => {
                    shared_tables.push(SharedTable { entries: [entry, &target_manifest.tables[index]], rules })
                }
            }
        }
        let (target_only_tables, unselected): (Vec<_>, Vec<_>) =
            target_only_tables.into_iter().partition(|name| selection.contains(name));
        exclusions.extend(unselected.into_iter().map(exclude_table));
        let mut table_pairs = Self {
            shared_tables,
            one_sided_tables: swap_to_front(
                [source_only_tables, target_only_tables.into_iter().map(ToString::to_string).collect()],
                snapshots.source_index,
            ),
            exclusions: Vec::new(),
            snapshots,
            target_catalog: catalog,
            ignored_columns: ignored,
        };
        // This pass also finds every column mapping error before any row is read.
        for table_pair in table_pairs.iter() {
            exclusions.extend(table_pair?.exclusions);
        }
        table_pairs.exclusions = exclusions;
        Ok(table_pairs)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<TablePair<'a>>> {
        self.shared_tables.iter().map(|SharedTable { entries, rules }| {
            TablePair::new(self.snapshots, *entries, &self.target_catalog, rules, &self.ignored_columns)
                .with_context(|| format!("cannot compare {}", entries[0].table.name))
        })
    }

    pub fn start_progress_bar(&self, context: Context) -> Box<dyn ProgressTracker> {
        let rows = self.shared_tables.iter().flat_map(|table| table.entries).map(|entry| entry.row_count);
        context.progress.start_progress_bar("compare", rows.fold(0, u64::saturating_add))
    }
}

impl<'a> TablePair<'a> {
    fn new(
        snapshots: &'a CompareSnapshots,
        [source_entry, target_entry]: [&'a BundleTable; 2],
        catalog: &Catalog,
        rules: &TableRules,
        ignored: &[NamePattern],
    ) -> Result<Self> {
        let [source, target] =
            swap_to_front(snapshots.bundles.each_ref(), snapshots.source_index).map(|bundle| &bundle.manifest);
        let dialect = get_dialect(target);
        let mut table = target_entry.table.clone();
        for column in &mut table.columns {
            if !snapshots.is_database[1 - snapshots.source_index] && dialect.name() == target.origin.engine {
                let mut described = column.clone();
                dialect.resolve_column_type(&mut described, catalog);
                column.value_constraints = described.value_constraints;
            }
        }
        let side = MappingSource {
            table: &source_entry.table,
            statistics: Some(&source_entry.statistics),
            is_same_engine: source.origin.engine == target.origin.engine,
        };
        let mut mapping = ColumnMapping::new(side, &table, rules, dialect.get_capabilities().max_identifier_length)?;
        let is_compared = |table: &Table, index: usize| {
            !ignored.iter().any(|pattern| matches_column(pattern, &table.name, &table.columns[index]))
        };
        let mut exclusions = list_exclusions(
            swap_to_front([source_entry, target_entry], snapshots.source_index),
            snapshots.source_index,
            rules,
            &mapping,
        );
        let is_ignored = |mapped: &mut MappedColumn| {
            !is_compared(&source_entry.table, mapped.source_index)
                || !is_compared(&target_entry.table, mapped.target_index)
        };
        let ignored_pairs =
            mapping.columns.extract_if(.., is_ignored).map(|mapped| &source_entry.columns()[mapped.source_index]);
        let ignored_sources = mapping
            .unmapped_source_columns
            .iter()
            .filter(|&&index| !is_compared(&source_entry.table, index))
            .map(|&index| &source_entry.columns()[index]);
        let ignored_targets = mapping
            .unmapped_target_columns
            .iter()
            .filter(|&&index| !is_compared(&target_entry.table, index))
            .map(|&index| &target_entry.columns()[index]);
        for column in ignored_pairs.chain(ignored_sources).chain(ignored_targets) {
            exclusions.push(Exclusion::for_column(
                ExclusionKind::IgnoredColumn,
                &source_entry.table.name,
                &column.name,
                None,
            ));
        }
        mapping.columns.sort_by_key(|mapped| mapped.target_index);
        let list_one_sided_columns = |table: &Table, column_indexes: &[usize]| {
            // A column that the other side has too, but skips or computes, is not one-sided.
            let is_one_sided = |&&index: &&usize| is_compared(table, index) && !rules.is_skipped(&table.columns[index]);
            column_indexes.iter().filter(is_one_sided).map(|&index| table.columns[index].name.clone()).collect()
        };
        let one_sided_columns = [
            list_one_sided_columns(&source_entry.table, &mapping.unmapped_source_columns),
            list_one_sided_columns(&target_entry.table, &mapping.unmapped_target_columns),
        ];

        for mapped in &mut mapping.columns {
            let source_column = &source_entry.columns()[mapped.source_index];
            let target_column = &mut table.columns[mapped.target_index];
            // The conversion is unnecessary: a value that cannot be cast is compared unchanged.
            if side.is_same_engine && source_column.logical_type == target_column.logical_type {
                mapped.conversion.take_if(|conversion| !conversion.is_lossy());
            }
            if source_column.logical_type.is_padded() && target_column.logical_type.is_textual() {
                target_column.logical_type = source_column.logical_type;
            }
        }
        let projections = [
            ColumnProjection::new(mapping.columns.iter().cloned(), &table),
            ColumnProjection::from_table_columns(mapping.columns.iter().map(|mapped| mapped.target_index), &table),
        ];
        Ok(Self {
            name: source_entry.table.name.to_string(),
            bundles: snapshots.bundles.each_ref(),
            entries: swap_to_front([source_entry, target_entry], snapshots.source_index),
            key: keys::choose_key(&projections[0], source_entry, &rules.key, &target_entry.key)?,
            projections: swap_to_front(projections, snapshots.source_index),
            one_sided_columns: swap_to_front(one_sided_columns, snapshots.source_index),
            exclusions,
            source_index: snapshots.source_index,
            is_database: snapshots.is_database,
        })
    }

    /// Builds the row source of one side, with all compared columns as its payload.
    pub fn build_row_source(&self, index: usize) -> BundleRowSource<'a> {
        BundleRowSource::new(
            self.bundles[index],
            self.entries[index],
            self.projections[index].clone(),
            self.projections[index].clone(),
        )
    }

    /// Builds both row sources without the parts that are identical, and returns the row count of those parts.
    pub fn build_row_sources(&self) -> ([BundleRowSource<'a>; 2], u64) {
        let [mut old, mut new] = [0, 1].map(|index| self.build_row_source(index));
        let is_converted =
            |projection: &ColumnProjection| projection.mapping.columns.iter().any(|mapped| mapped.conversion.is_some());
        let get_name_and_type = |column: &Column| (column.name.clone(), column.logical_type);
        let have_same_encoding =
            old.entry.columns().iter().map(get_name_and_type).eq(new.entry.columns().iter().map(get_name_and_type))
                && old.bundle.manifest.format == new.bundle.manifest.format
                && old.hashed_columns.mapping.list_source_indexes() == new.hashed_columns.mapping.list_source_indexes()
                && !self.projections.iter().any(is_converted);
        let mut identical_row_count = 0;
        if have_same_encoding {
            let mut unmatched_parts: HashMap<_, Vec<_>> = HashMap::new();
            old.parts.iter().enumerate().for_each(|(index, part)| {
                unmatched_parts.entry((&part.blake3, part.row_count)).or_default().push(index)
            });
            let mut shared = BTreeSet::new();
            new.parts.retain(|part| {
                let matching_index = unmatched_parts.get_mut(&(&part.blake3, part.row_count)).and_then(Vec::pop);
                matching_index
                    .inspect(|_| identical_row_count += part.row_count)
                    .map(|index| shared.insert(index))
                    .is_none()
            });
            old.parts = old
                .parts
                .iter()
                .enumerate()
                .filter(|(index, _)| !shared.contains(index))
                .map(|(_, &part)| part)
                .collect();
        }
        ([old, new], identical_row_count)
    }

    pub fn find_duplicate_keys(&self, context: Context) -> Result<[Option<DuplicateKeys>; 2]> {
        let find_duplicates = |index: usize| {
            keys::find_bundle_duplicates(
                context,
                &self.build_row_source(index),
                &self.projections[index].select_columns(&self.key),
            )
        };
        Ok([find_duplicates(0)?, find_duplicates(1)?])
    }

    /// Each compared column's name on one side.
    fn list_column_names(&self, side_index: usize) -> impl Iterator<Item = &String> {
        self.projections[side_index]
            .mapping
            .columns
            .iter()
            .map(move |mapped| &self.entries[side_index].columns()[mapped.source_index].name)
    }

    /// For each compared column, the kind of its mask on one side.
    pub fn list_masks(&self, side_index: usize) -> Vec<Option<&String>> {
        self.list_column_names(side_index).map(|name| self.entries[side_index].masks.get(name)).collect()
    }

    /// Estimates the maximum combined size in bytes of one row from each side.
    pub fn estimate_max_row_bytes(&self) -> usize {
        let column_sizes = self
            .entries
            .iter()
            .flat_map(|entry| &entry.statistics)
            .map(|statistics| statistics.max_bytes.saturating_add(16));
        column_sizes.fold(1, u64::saturating_add) as usize
    }

    pub fn build_layout(&self) -> ReportLayout {
        let mut columns = self.projections[self.source_index].columns.clone();
        columns
            .iter_mut()
            .zip(self.list_column_names(self.source_index))
            .for_each(|(column, name)| column.name.clone_from(name));
        // A database may contain unmasked values of a column that the other side masks.
        let hidden = |side_index: usize| {
            let masks = self.list_masks(side_index).into_iter().zip(self.list_masks(1 - side_index));
            masks
                .map(|(mask, opposite_mask)| self.is_database[side_index] && mask.is_none() && opposite_mask.is_some())
                .collect()
        };
        ReportLayout { columns, key: self.key.clone(), hidden: [hidden(0), hidden(1)] }
    }
}

/// Lists the filters, masks and job-file rules that affect a pair. `entries` are OLD's and NEW's.
fn list_exclusions(
    entries: [&BundleTable; 2],
    source_index: usize,
    rules: &TableRules,
    mapping: &ColumnMapping,
) -> Vec<Exclusion> {
    let [source, target] = swap_to_front(entries, source_index);
    let table = &source.table.name;
    let mut exclusions = Vec::new();
    for (entry, kind) in entries.into_iter().zip([ExclusionKind::OldRowFilter, ExclusionKind::NewRowFilter]) {
        exclusions.extend(entry.filter.iter().map(|filter| Exclusion::for_table(kind, table, Some(filter.clone()))));
        for (column, mask) in &entry.masks {
            exclusions.push(Exclusion::for_column(ExclusionKind::MaskedColumn, table, column, Some(mask.clone())));
        }
    }
    let mut is_compared = vec![false; source.columns().len()];
    for mapped in &mapping.columns {
        is_compared[mapped.source_index] = true;
        let column = &source.columns()[mapped.source_index];
        for coercion in rules.find_coercions(column, &target.columns()[mapped.target_index]) {
            let rule = Some(coercion.as_str().map_or_else(|| coercion.to_string(), str::to_owned));
            exclusions.push(Exclusion::for_column(ExclusionKind::Coercion, table, &column.name, rule));
        }
    }
    let unmapped_targets = mapping.unmapped_target_columns.iter().map(|&index| &target.columns()[index]);
    for column in
        source.columns().iter().chain(unmapped_targets).filter(|column| rules.is_skipped(column) && !column.is_row_id())
    {
        exclusions.push(Exclusion::for_column(ExclusionKind::SkippedColumn, table, &column.name, None));
    }
    let uncompared_sources = source.columns().iter().zip(is_compared).filter(|(_, is_compared)| !is_compared);
    let computed_sources =
        uncompared_sources.map(|(column, _)| column).filter(|column| !column.is_loadable() && !column.is_row_id());
    for column in computed_sources.chain(mapping.computed_columns.iter().map(|&index| &source.columns()[index])) {
        exclusions.push(Exclusion::for_column(ExclusionKind::ComputedColumn, table, &column.name, None));
    }
    exclusions
}
