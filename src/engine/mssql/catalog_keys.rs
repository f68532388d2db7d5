//! A table's indexes, foreign keys and checks, from the `sys` views.

use std::collections::HashMap;

use super::{
    properties::{NOT_FOR_REPLICATION, NOT_REPRODUCED, build_flag_properties},
    system_views::{GroupedRows, SystemViewRow, SystemViews},
};
use crate::schema::{
    CheckConstraint, ForeignKey, Index, IndexKeyColumn, IndexKind, QualifiedName, ReferentialAction, Table,
};

/// In an index's `native`: its `type_desc`, such as `CLUSTERED COLUMNSTORE`.
pub const LAYOUT: &str = "layout";
/// In the `native` of an index or a heap: `NAME = value, …` for `WITH`, omitting the defaults.
pub const OPTIONS: &str = "options";

pub fn get_index_layout(index: &Index) -> Option<&str> {
    index.native.get(LAYOUT).map(String::as_str)
}

pub fn is_columnstore(table: &Table) -> bool {
    table.indexes.iter().any(|index| get_index_layout(index) == Some("CLUSTERED COLUMNSTORE"))
}

pub struct ConstraintCatalog<'a> {
    columns: &'a GroupedRows<'a>,
    tables: &'a HashMap<&'a str, QualifiedName>,
    indexes: GroupedRows<'a>,
    index_columns: GroupedRows<'a>,
    storage: IndexStorage<'a>,
    foreign_keys: GroupedRows<'a>,
    foreign_key_columns: GroupedRows<'a>,
    checks: GroupedRows<'a>,
}

/// The index properties that are in `sys.partitions` and `sys.stats` rather than `sys.indexes`.
pub struct IndexStorage<'a> {
    partitions: GroupedRows<'a>,
    statistics: GroupedRows<'a>,
}

impl<'a> IndexStorage<'a> {
    pub fn new(views: &'a SystemViews) -> Self {
        Self {
            partitions: views.group_by("partitions", "object_id"),
            statistics: views.group_by("statistics", "object_id"),
        }
    }

    pub fn list_partitions(&self, index: &SystemViewRow) -> Vec<&'a SystemViewRow> {
        self.partitions.filter_group(index.get_text("object_id"), "index_id", index.get_text("index_id")).collect()
    }

    /// The options that are lost when `index` is disabled. With `by_partition`, compression is listed per partition.
    pub fn list_rebuild_options(&self, index: &SystemViewRow, by_partition: bool) -> Vec<String> {
        let statistics =
            self.statistics.filter_group(index.get_text("object_id"), "stats_id", index.get_text("index_id")).next();
        let has = |flag| statistics.is_some_and(|row| row.is_true(flag)) && matches!(index.get_integer("type"), 1 | 2);
        let mut options = Vec::new();
        if has("no_recompute") {
            options.push("STATISTICS_NORECOMPUTE = ON".to_owned());
        }
        if by_partition && has("is_incremental") {
            options.push("STATISTICS_INCREMENTAL = ON".to_owned());
        }
        for partition in self.list_partitions(index).into_iter().take(if by_partition { usize::MAX } else { 1 }) {
            let partition_clause = format!(" ON PARTITIONS ({})", partition.get_integer("partition_number"));
            let partition_clause = if by_partition { partition_clause.as_str() } else { "" };
            let compression =
                partition.get("data_compression_desc").filter(|kind| !matches!(*kind, "NONE" | "COLUMNSTORE"));
            options.extend(compression.map(|kind| format!("DATA_COMPRESSION = {kind}{partition_clause}")));
            if partition.is_true("xml_compression") {
                options.push(format!("XML_COMPRESSION = ON{partition_clause}"));
            }
        }
        options
    }
}

impl<'a> ConstraintCatalog<'a> {
    pub fn new(
        views: &'a SystemViews,
        columns: &'a GroupedRows<'a>,
        tables: &'a HashMap<&'a str, QualifiedName>,
    ) -> Self {
        Self {
            columns,
            tables,
            indexes: views.group_by("indexes", "object_id"),
            index_columns: views.group_by("index_columns", "object_id"),
            storage: IndexStorage::new(views),
            foreign_keys: views.group_by("foreign_keys", "parent_object_id"),
            foreign_key_columns: views.group_by("foreign_key_columns", "constraint_object_id"),
            checks: views.group_by("checks", "parent_object_id"),
        }
    }

    pub fn populate_table(&self, table: &mut Table, object_id: &str) {
        for row in self.indexes.iter_group(object_id) {
            let partitions = self.storage.list_partitions(row);
            let row_count = partitions.iter().filter_map(|partition| partition.parse::<u64>("rows")).sum();
            table.estimated_row_count = table.estimated_row_count.max(row_count);
            if partitions.len() > 1 && row.get_integer("index_id") < 2 {
                let omitted_features = table.native.entry(NOT_REPRODUCED.to_owned()).or_default();
                *omitted_features += if omitted_features.is_empty() { "partitioning" } else { ", partitioning" };
            }
            if row.is_true("index_id") {
                table.indexes.push(self.build_index(row));
            } else if let options @ [_, ..] = self.storage.list_rebuild_options(row, false).as_slice() {
                table.native.insert(OPTIONS.to_owned(), options.join(", "));
            }
        }
        table.foreign_keys =
            self.foreign_keys.iter_group(object_id).filter_map(|row| self.build_foreign_key(row)).collect();
        table.checks = self.checks.iter_group(object_id).map(build_check_constraint).collect();
    }

    fn get_column_name(&self, table: &str, column: &str) -> String {
        self.columns
            .filter_group(table, "column_id", column)
            .next()
            .map_or_default(|row| row.get_text("name"))
            .to_owned()
    }

    fn build_index(&self, row: &SystemViewRow) -> Index {
        let table = row.get_text("object_id");
        let is_btree = matches!(row.get_integer("type"), 1 | 2);
        let members = self.index_columns.filter_group(table, "index_id", row.get_text("index_id"));
        let get_member_name = |member: &SystemViewRow| self.get_column_name(table, member.get_text("column_id"));
        let (columns, include): (Vec<_>, Vec<_>) = if is_btree {
            // The server lists a partitioning column that is neither a key nor included.
            members
                .filter(|member| member.is_true("key_ordinal") || member.is_true("is_included_column"))
                .partition(|member| member.is_true("key_ordinal"))
        } else {
            (members.collect(), Vec::new())
        };
        let build_key_column = |member: &SystemViewRow| IndexKeyColumn {
            column: get_member_name(member),
            descending: member.is_true("is_descending_key"),
            expression: false,
        };
        let fill_factor = row.get_integer("fill_factor");
        let index_options = [
            (fill_factor > 0, format!("FILLFACTOR = {fill_factor}")),
            (row.is_true("is_padded") && fill_factor > 0, "PAD_INDEX = ON".to_owned()),
            (row.is_true("ignore_dup_key"), "IGNORE_DUP_KEY = ON".to_owned()),
            (row.is_false("allow_row_locks"), "ALLOW_ROW_LOCKS = OFF".to_owned()),
            (row.is_false("allow_page_locks"), "ALLOW_PAGE_LOCKS = OFF".to_owned()),
            (row.is_true("optimize_for_sequential_key"), "OPTIMIZE_FOR_SEQUENTIAL_KEY = ON".to_owned()),
        ];
        // A memory-optimized table's indexes have no storage, and show their locks as off.
        let index_options =
            index_options.into_iter().filter(|(is_set, _)| *is_set && is_btree && !row.is_false("data_space_id"));
        let options: Vec<_> =
            index_options.map(|(_, option)| option).chain(self.storage.list_rebuild_options(row, false)).collect();
        let layout = if row.get_integer("type") == 7 { "NONCLUSTERED" } else { row.get_text("type_desc") };
        let native = [(LAYOUT, layout.to_owned()), (OPTIONS, options.join(", "))];
        Index {
            name: row.get_text("name").to_owned(),
            kind: if row.is_true("is_primary_key") {
                IndexKind::Primary
            } else if row.is_true("is_unique_constraint") {
                IndexKind::UniqueConstraint
            } else if row.is_true("is_unique") {
                IndexKind::Unique
            } else {
                IndexKind::NonUnique
            },
            key_columns: columns.into_iter().map(build_key_column).collect(),
            include: include.into_iter().map(get_member_name).collect(),
            filter: row.is_true("has_filter").then(|| row.get_text("filter_definition").to_owned()),
            nulls_equal: row.is_true("is_unique"),
            is_non_btree: !matches!(layout, "CLUSTERED" | "NONCLUSTERED"),
            disabled: row.is_true("is_disabled"),
            native: native
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
        }
    }

    fn build_foreign_key(&self, row: &SystemViewRow) -> Option<ForeignKey> {
        let names = |table: &str, column: &str| {
            let column_pairs = self.foreign_key_columns.iter_group(row.get_text("object_id"));
            column_pairs
                .map(|column_pair| self.get_column_name(row.get_text(table), column_pair.get_text(column)))
                .collect()
        };
        Some(ForeignKey {
            name: row.get_text("name").to_owned(),
            columns: names("parent_object_id", "parent_column_id"),
            parent: self.tables.get(row.get_text("referenced_object_id"))?.clone(),
            parent_columns: names("referenced_object_id", "referenced_column_id"),
            on_delete: ReferentialAction::from_sql(row.get_text("delete_referential_action_desc")),
            on_update: ReferentialAction::from_sql(row.get_text("update_referential_action_desc")),
            unvalidated: row.is_true("is_not_trusted"),
            disabled: row.is_true("is_disabled"),
            native: build_flag_properties([(NOT_FOR_REPLICATION, row.is_true("is_not_for_replication"))]),
            ..ForeignKey::default()
        })
    }
}

fn build_check_constraint(row: &SystemViewRow) -> CheckConstraint {
    CheckConstraint {
        name: row.get_text("name").to_owned(),
        expression: row.get_text("definition").to_owned(),
        unvalidated: row.is_true("is_not_trusted"),
        disabled: row.is_true("is_disabled"),
        native: build_flag_properties([
            (NOT_FOR_REPLICATION, row.is_true("is_not_for_replication")),
            (CheckConstraint::DROPPED_FOR_LOAD, row.is_true("is_not_trusted") && !row.is_true("is_disabled")),
        ]),
    }
}
