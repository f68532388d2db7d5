//! Propagates masks to every column that would otherwise disclose a masked value: along foreign keys, into computed
//! columns, and into the tables that inherit a column or store its history.

use anyhow::Result;

use super::{
    identifier_scan::ReferencedIdentifiers,
    resolved_table::{ResolvedColumn, ResolvedTable},
    uniqueness_check,
};
use crate::{
    engine::Dialect,
    error::{bail, ensure},
    runtime::Progress,
    schema::{Catalog, ForeignKeyGraph, Generated, LogicalType, Table, graph::ColumnLocation},
    sql::tokenizer::Token,
    transform::mask::Mask,
};

struct MaskPropagator<'a> {
    resolved_tables: &'a mut [ResolvedTable],
    progress: &'a dyn Progress,
}

pub fn propagate_masks(
    resolved_tables: &mut [ResolvedTable],
    catalog: &Catalog,
    progress: &dyn Progress,
) -> Result<()> {
    if resolved_tables.iter().all(|resolved_table| resolved_table.list_masked_columns().next().is_none()) {
        return Ok(());
    }
    let tables = resolved_tables.iter().map(|resolved_table| &*resolved_table.table);
    let mut edges = ForeignKeyGraph::from_tables(tables).list_column_pairs();
    let inheritance_edges = list_inherited_columns(resolved_tables);
    let mut propagator = MaskPropagator { resolved_tables, progress };
    let is_unmasked = |propagator: &MaskPropagator, index| propagator.get_column(index).mask.is_none();
    let unmasked_edges: Vec<_> = edges
        .iter()
        .copied()
        .filter(|&(parent, child)| is_unmasked(&propagator, parent) && is_unmasked(&propagator, child))
        .collect();
    propagator.nullify_routine_results(catalog);
    // No target could recompute the stored values of the referencing column.
    for (parent, child) in unmasked_edges {
        ensure!(
            is_unmasked(&propagator, parent) || !is_unmasked(&propagator, child) || !propagator.is_exported(child),
            InvalidJobFile, "{} references {}, which a routine computes",
            propagator.format_column_name(child),
            propagator.format_column_name(parent); hint = "give the referenced column a mask or \"keep\""
        );
    }
    while propagator.propagate_along_foreign_keys(&edges)
        | propagator.propagate_to_children(&inheritance_edges)
        | propagator.nullify_computed_columns()
    {}
    edges.iter().try_for_each(|&(parent, child)| propagator.check_join(parent, child))?;
    edges.extend(inheritance_edges);
    propagator.share_domains(&edges);
    propagator.adopt_table_domains();
    propagator.warn_about_checks();
    Ok(())
}

/// Whether `sql` uses the name of `routine` only for a column of `table`, and never calls it.
fn names_only_column(sql: &str, routine: &str, table: &Table, dialect: &dyn Dialect) -> bool {
    let name = routine.rsplit('.').next().unwrap_or(routine);
    let is_call = |[token, next]: &[Token; 2]| {
        token.to_unquoted().eq_ignore_ascii_case(name)
            && (next.is_keyword_or_symbol("(") || next.is_keyword_or_symbol("."))
    };
    table.find_column(name).is_some()
        && super::identifier_scan::tokenize_expression(sql, dialect)
            .is_some_and(|tokens| !tokens.array_windows().any(is_call))
}

/// Lists the (ancestor, descendant) pairs of all inherited columns.
fn list_inherited_columns(resolved_tables: &[ResolvedTable]) -> Vec<(ColumnLocation, ColumnLocation)> {
    let mut edges = Vec::new();
    for (descendant, resolved_table) in
        resolved_tables.iter().enumerate().filter(|(_, resolved_table)| !resolved_table.ancestors.is_empty())
    {
        for (table_index, ancestor) in resolved_tables.iter().enumerate() {
            if ancestor.rules.query.is_none() && resolved_table.ancestors.contains(&ancestor.table.name) {
                for (column_index, column) in ancestor.table.columns.iter().enumerate() {
                    edges.extend(
                        resolved_table
                            .table
                            .find_column_index(&column.name)
                            .map(|child_column_index| ((table_index, column_index), (descendant, child_column_index))),
                    );
                }
            }
        }
    }
    edges
}

impl MaskPropagator<'_> {
    fn get_column(&self, (table_index, column_index): ColumnLocation) -> &ResolvedColumn {
        &self.resolved_tables[table_index].columns[column_index]
    }

    fn format_column_name(&self, location: ColumnLocation) -> String {
        format!("{}.{}", self.resolved_tables[location.0].table.name, self.get_column(location).column.name)
    }

    fn is_exported(&self, location: ColumnLocation) -> bool {
        self.resolved_tables[location.0].is_selected && !self.get_column(location).is_skipped
    }

    fn set_mask(&mut self, location: ColumnLocation, mask: Mask, reason: &str, origin: ColumnLocation) {
        if self.is_exported(location) && self.format_column_name(location) != self.format_column_name(origin) {
            self.progress.report_note(&format!(
                "{} gets the mask `{}`, {reason} {}",
                self.format_column_name(location),
                mask.get_name(),
                self.format_column_name(origin)
            ));
        }
        self.resolved_tables[location.0].columns[location.1].mask = Some(mask);
    }

    /// Propagates masks along foreign keys, in both directions. Returns whether any mask changed.
    fn propagate_along_foreign_keys(&mut self, edges: &[(ColumnLocation, ColumnLocation)]) -> bool {
        let mut changed = false;
        for &(parent, child) in edges {
            match (self.get_column(parent).mask.clone(), self.get_column(child).mask.clone()) {
                (Some(mask), None) if mask.is_one_to_one() || mask == Mask::Null => {
                    self.set_mask(child, mask, "as it references", parent);
                }
                (None, Some(mask)) if mask.is_one_to_one() => {
                    self.set_mask(parent, mask, "as it is referenced by", child)
                }
                _ => continue,
            }
            changed = true;
        }
        changed
    }

    /// Foreign keys are not inherited, but the masks propagated along them are. Returns whether any mask changed.
    fn propagate_to_children(&mut self, inheritance_edges: &[(ColumnLocation, ColumnLocation)]) -> bool {
        let mut changed = false;
        for &(ancestor, descendant) in inheritance_edges {
            let has_no_rule =
                self.get_column(descendant).mask.is_none() && !self.get_column(descendant).is_explicitly_unmasked;
            if has_no_rule && let Some(mask) = self.get_column(ancestor).get_effective_mask().cloned() {
                self.set_mask(descendant, mask, "as it inherits", ancestor);
                changed = true;
            }
        }
        changed
    }

    /// Sets the `null` mask on columns computed from masked ones, as a target recomputes them. Returns whether any
    /// mask changed.
    fn nullify_computed_columns(&mut self) -> bool {
        let mut changed = false;
        for table_index in 0..self.resolved_tables.len() {
            for column_index in 0..self.resolved_tables[table_index].columns.len() {
                let masked = self.resolved_tables[table_index]
                    .list_input_columns(column_index)
                    .into_iter()
                    .find(|&input| self.get_column((table_index, input)).get_effective_mask().is_some());
                if let Some(input) = masked
                    && self.get_column((table_index, column_index)).mask != Some(Mask::Null)
                {
                    self.set_mask(
                        (table_index, column_index),
                        Mask::Null,
                        "as it is computed from",
                        (table_index, input),
                    );
                    changed = true;
                }
            }
        }
        changed
    }

    /// Sets the `null` mask on columns computed by a user-defined routine, which can read any table.
    fn nullify_routine_results(&mut self, catalog: &Catalog) {
        let is_routine = |kind: &str| ["routine", "function", "package"].contains(&kind);
        let routines: Vec<_> =
            catalog.unexported_objects.iter().filter(|candidate| is_routine(&candidate.kind)).collect();
        for resolved_table in self.resolved_tables.iter_mut() {
            for resolved_column in resolved_table
                .columns
                .iter_mut()
                .filter(|resolved_column| resolved_column.mask.is_none() && !resolved_column.is_explicitly_unmasked)
            {
                let Some(Generated::Stored(sql) | Generated::Virtual(sql)) = &resolved_column.column.generated else {
                    continue;
                };
                let identifiers = ReferencedIdentifiers::from_sql(sql, resolved_table.dialect);
                let Some(routine) = routines.iter().find(|routine| {
                    identifiers.contains_object(&routine.name)
                        && !names_only_column(sql, &routine.name, &resolved_table.table, resolved_table.dialect)
                }) else {
                    continue;
                };
                resolved_column.mask = Some(Mask::Null);
                if resolved_table.is_selected && !resolved_column.is_skipped {
                    self.progress.report_note(&format!(
                        "{}.{} gets the mask `null`, as it is computed by {}, which may read masked columns",
                        resolved_table.table.name, resolved_column.column.name, routine.name
                    ));
                }
            }
        }
    }

    /// Gives a query's column the domain of the table columns with the same name and mask, so that they still join.
    fn adopt_table_domains(&mut self) {
        let (queries, tables): (Vec<_>, Vec<_>) =
            self.resolved_tables.iter_mut().partition(|resolved_table| resolved_table.rules.query.is_some());
        for query in queries {
            // These already share a domain with the columns at the other end of their foreign keys.
            if !query.table.foreign_keys.is_empty() || !query.table.indexes.is_empty() {
                continue;
            }
            for resolved_column in
                query.columns.iter_mut().filter(|resolved_column| resolved_column.get_effective_mask().is_some())
            {
                let same_name_columns = tables
                    .iter()
                    .filter_map(|table| Some(&table.columns[table.find_column_index(&resolved_column.column.name)?]));
                let domains: Vec<_> = same_name_columns
                    .filter(|candidate| candidate.mask == resolved_column.mask)
                    .map(|candidate| candidate.domain)
                    .collect();
                if let [first, other_domains @ ..] = &domains[..]
                    && other_domains.iter().all(|candidate| candidate == first)
                {
                    resolved_column.domain = resolved_column.domain.merge(*first);
                }
            }
        }
    }

    fn check_join(&self, parent: ColumnLocation, child: ColumnLocation) -> Result<()> {
        let parent_mask = self.get_column(parent).get_effective_mask();
        let child_mask = self.get_column(child).get_effective_mask();
        let parent_type = self.get_column(parent).column.logical_type;
        let child_type = self.get_column(child).column.logical_type;
        let is_mixed = |number: LogicalType, text: LogicalType| {
            number.is_exact_number() && matches!(text, LogicalType::Text { .. })
        };
        let are_hashed = parent_mask == Some(&Mask::Hash) && child_mask == parent_mask;
        let have_mixed_types = is_mixed(parent_type, child_type) || is_mixed(child_type, parent_type);
        ensure!(
            !(are_hashed && self.is_exported(child) && have_mixed_types),
            InvalidJobFile, "{} references {}, and they would no longer join, as hash differs for text and numbers",
            self.format_column_name(child),
            self.format_column_name(parent); hint = "use digits"
        );
        let is_explicit_override = matches!(child_mask, Some(Mask::Null | Mask::Constant(_) | Mask::Sql(_)));
        if !self.is_exported(child)
            || is_explicit_override
            || (parent_mask == child_mask && child_mask.is_none_or(Mask::is_one_to_one))
        {
            return Ok(());
        }
        let describe = |location, mask: Option<&Mask>| {
            format!("{} ({})", self.format_column_name(location), mask.map_or("not masked", Mask::get_name))
        };
        bail!(
            InvalidJobFile, "{} references {}, and they would no longer join",
            describe(child, child_mask),
            describe(parent, parent_mask);
            hint = "give both the same one of hash, digits, email, name and date_shift without `by`, or give the first \
                    a null, constant or sql mask"
        )
    }

    /// Columns whose masked values must match get the intersection of their domains.
    fn share_domains(&mut self, edges: &[(ColumnLocation, ColumnLocation)]) {
        for resolved_table in self.resolved_tables.iter_mut() {
            for column_index in Vec::from_iter(
                uniqueness_check::list_unique_keys(resolved_table).into_iter().flat_map(|key| key.column_indexes),
            ) {
                resolved_table.columns[column_index].domain.unique = true;
            }
        }
        let have_different_domains = |propagator: &Self, (a, b): (ColumnLocation, ColumnLocation)| {
            let first = propagator.get_column(a);
            let second = propagator.get_column(b);
            first.mask == second.mask && first.get_effective_mask().is_some() && first.domain != second.domain
        };
        while let Some(&(a, b)) = edges.iter().find(|&&edge| have_different_domains(self, edge)) {
            let shared = self.get_column(a).domain.merge(self.get_column(b).domain);
            for (table_index, column_index) in [a, b] {
                self.resolved_tables[table_index].columns[column_index].domain = shared;
            }
        }
    }

    fn warn_about_checks(&self) {
        for resolved_table in self.resolved_tables.iter().filter(|resolved_table| resolved_table.is_selected) {
            for check in &resolved_table.table.checks {
                let mut used = resolved_table
                    .list_referenced_columns(&check.expression)
                    .into_iter()
                    .map(|column_index| &resolved_table.columns[column_index]);
                if let Some(resolved_column) = used.find(|resolved_column| {
                    resolved_column.get_effective_mask().is_some() && !resolved_column.is_skipped
                }) {
                    self.progress.report_note(&format!(
                        "masked values of {}.{} may violate the check {}",
                        resolved_table.table.name, resolved_column.column.name, check.name
                    ));
                }
            }
        }
    }
}
