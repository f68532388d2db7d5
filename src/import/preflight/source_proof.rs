//! Identifies the constraints that need no check, because the source enforced the same constraint on the same values.

use super::{PreflightChecker, temp_table::list_referenced_columns};
use crate::{
    engine,
    import::table_mapping::TableMapping,
    mapping::MappedColumn,
    schema::{CheckConstraint, Generated, Index, Table, UserType},
    sql::calls_user_function,
};

impl PreflightChecker<'_, '_> {
    /// Whether the target column gets unchanged values from a source column of the same name, type and collation.
    pub(super) fn is_copied(&self, table_mapping: &TableMapping, mapped: &MappedColumn) -> bool {
        let source_column = &table_mapping.entry.columns()[mapped.source_index];
        let target_column = &table_mapping.table.columns[mapped.target_index];
        let is_identical = self.schema_mapping.is_same_engine
            && source_column.name == target_column.name
            && source_column.native_type == target_column.native_type
            && source_column.collation == target_column.collation;
        is_identical && is_unchanged(table_mapping, mapped)
    }

    /// Whether column `name` will contain the source's values: it is copied, or computed identically from copied
    /// columns.
    pub(super) fn has_source_values(&self, table_mapping: &TableMapping, name: &str) -> bool {
        let is_copied = |name: &str| {
            let mapping = table_mapping.mapping.select_columns(&table_mapping.table, &[name]);
            mapping.is_some_and(|mapping| self.is_copied(table_mapping, &mapping.columns[0]))
        };
        let Some(expression) = get_generation_expression(&table_mapping.table, name) else { return is_copied(name) };
        let Some((source, target)) =
            table_mapping.entry.table.find_column(name).zip(table_mapping.table.find_column(name))
        else {
            return false;
        };
        self.schema_mapping.is_same_engine
            && source.generated == target.generated
            && source.native_type == target.native_type
            && source.collation == target.collation
            && (target.nullable || !source.nullable)
            && !table_mapping.entry.masks.contains_key(name)
            && list_referenced_columns(expression, &table_mapping.table, self.schema_mapping.dialect)
                .iter()
                .all(|input| is_copied(input))
    }

    pub(super) fn is_check_proven(&self, table_mapping: &TableMapping, check: &CheckConstraint) -> bool {
        // The target's function of that name may have another body.
        if self.risks_data_loss() && calls_user_function(&check.expression, self.schema_mapping.dialect) {
            return false;
        }
        let mut enforced =
            table_mapping.entry.table.checks.iter().filter(|source| !source.unvalidated && !source.disabled);
        let names = list_referenced_columns(&check.expression, &table_mapping.table, self.schema_mapping.dialect);
        enforced.any(|source| source.expression == check.expression)
            && names.iter().all(|name| self.has_source_values(table_mapping, name))
    }

    pub(super) fn is_source_index_validated(&self, index: &Index) -> bool {
        let source_dialect = engine::dialect(&self.importer.manifest().origin.engine);
        !index.disabled && !source_dialect.is_some_and(|dialect| dialect.is_index_unvalidated(index))
    }

    /// The source's indexes on the same columns or expressions as `index`, if those columns contain the same values.
    pub(super) fn find_source_indexes<'p>(&self, table_mapping: &'p TableMapping, index: &Index) -> Vec<&'p Index> {
        let names = self.list_index_inputs(&table_mapping.table, index);
        if !names.iter().all(|name| self.has_source_values(table_mapping, name)) {
            return Vec::new();
        }
        let is_equivalent = |source: &&Index| {
            self.is_source_index_validated(source)
                && source.key_columns == index.key_columns
                && source.filter == index.filter
                && source.is_non_btree == index.is_non_btree
                && (!index.is_unique() || source.is_unique() && source.nulls_equal == index.nulls_equal)
        };
        table_mapping.entry.table.indexes.iter().filter(is_equivalent).collect()
    }

    /// The columns that an index stores, or names in its expressions and filter.
    pub(super) fn list_index_inputs(&self, table: &Table, index: &Index) -> Vec<String> {
        let (expressions, columns): (Vec<_>, Vec<_>) = index.key_columns.iter().partition(|part| part.expression);
        let expressions = expressions.into_iter().map(|part| &part.column).chain(&index.filter);
        let mut names: Vec<_> =
            expressions.flat_map(|sql| list_referenced_columns(sql, table, self.schema_mapping.dialect)).collect();
        names.extend(columns.into_iter().map(|part| part.column.clone()));
        names.extend_from_slice(&index.include);
        names
    }

    /// Whether a user-defined type that the table uses may reject values that the source's type of that name accepted.
    pub(super) fn has_stricter_types(&self, table_mapping: &TableMapping) -> bool {
        let is_same = |target: &UserType, source: &UserType| {
            *target == UserType { used_by: target.used_by.clone(), ..source.clone() }
        };
        let keeps_checks = !self.importer.options.settings.rebuilds_constraints();
        let mut used_types = self
            .schema_mapping
            .catalog
            .types
            .iter()
            .filter(|target| target.used_by.contains(&table_mapping.table.name));
        used_types.any(|target| {
            keeps_checks && target.checks.iter().any(|check| check.unvalidated)
                || !self.importer.manifest().types.iter().any(|source| is_same(target, source))
        })
    }
}

/// Returns the expression of a generated column.
pub fn get_generation_expression<'t>(table: &'t Table, column: &str) -> Option<&'t String> {
    match table.find_column(column)?.generated.as_ref()? {
        Generated::Stored(sql) | Generated::Virtual(sql) => Some(sql).filter(|sql| !sql.is_empty()),
        Generated::RowVersion => None,
    }
}

pub fn is_unchanged(table_mapping: &TableMapping, mapped: &MappedColumn) -> bool {
    !table_mapping.entry.masks.contains_key(&table_mapping.entry.columns()[mapped.source_index].name)
        && !mapped.conversion.as_ref().is_some_and(|conversion| conversion.is_lossy())
}
