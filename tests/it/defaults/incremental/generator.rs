//! Generates random schemas, and series of valid states for them.

use std::collections::HashSet;

use ibb::testing::{engine::Dialect, value::Value};
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

/// Few values, so that keys and unique values move between rows.
const MAX_VALUE: i32 = 9;
const TYPES: [&str; 5] = ["INTEGER", "VARCHAR(8)", "NUMERIC(9,2)", "DATE", "BIGINT"];

/// Each number encodes a value of its column's type.
pub type GeneratedRow = Vec<Option<i32>>;

#[derive(Clone, Copy)]
pub struct SchemaFeatures {
    pub has_not_null_cycles: bool,
    /// Every referential action, on any foreign key.
    pub has_all_actions: bool,
    pub has_many_nulls_in_unique_keys: bool,
    pub has_bigint: bool,
}

struct GeneratedColumn {
    sql_type: &'static str,
    is_nullable: bool,
}

struct GeneratedForeignKey {
    columns: Vec<usize>,
    parent: usize,
    parent_columns: Vec<usize>,
    clause: &'static str,
}

#[derive(Default)]
pub struct GeneratedTable {
    columns: Vec<GeneratedColumn>,
    primary_key: Vec<usize>,
    unique_columns: Vec<usize>,
    foreign_keys: Vec<GeneratedForeignKey>,
    pub rows: Vec<GeneratedRow>,
}

pub struct GeneratedSchema {
    pub tables: Vec<GeneratedTable>,
    features: SchemaFeatures,
}

fn format_columns(columns: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    Vec::from_iter(columns.into_iter().map(|index| format!("c{index}"))).join(", ")
}

fn project_row(row: &GeneratedRow, columns: &[usize]) -> GeneratedRow {
    columns.iter().map(|&index| row[index]).collect()
}

impl GeneratedTable {
    fn add_column(&mut self, sql_type: &'static str, is_nullable: bool) -> usize {
        self.columns.push(GeneratedColumn { sql_type, is_nullable });
        self.columns.len() - 1
    }

    fn list_keys(&self) -> Vec<Vec<usize>> {
        let unique = self.unique_columns.iter().map(|&index| vec![index]);
        unique.chain([self.primary_key.clone()]).filter(|key| !key.is_empty()).collect()
    }

    pub fn format_column_names(&self) -> String {
        format_columns(0..self.columns.len())
    }

    pub fn format_column_definitions(&self) -> Vec<String> {
        let format_column = |(index, column): (usize, &GeneratedColumn)| {
            format!("c{index} {}{}", column.sql_type, if column.is_nullable { "" } else { " NOT NULL" })
        };
        self.columns.iter().enumerate().map(format_column).collect()
    }

    pub fn format_keys(&self) -> Vec<String> {
        let primary =
            (!self.primary_key.is_empty()).then(|| format!("PRIMARY KEY ({})", format_columns(&self.primary_key)));
        primary.into_iter().chain(self.unique_columns.iter().map(|index| format!("UNIQUE (c{index})"))).collect()
    }

    pub fn format_foreign_keys(&self) -> Vec<String> {
        let format_key = |key: &GeneratedForeignKey| {
            let [columns, parent_columns] = [&key.columns, &key.parent_columns].map(format_columns);
            format!("FOREIGN KEY ({columns}) REFERENCES t{} ({parent_columns}) {}", key.parent, key.clause)
        };
        self.foreign_keys.iter().map(format_key).collect()
    }

    pub fn format_rows(&self, dialect: &dyn Dialect) -> Vec<String> {
        let format_value = |(value, column): (&Option<i32>, &GeneratedColumn)| match (value, column.sql_type) {
            (None, _) => "NULL".to_owned(),
            (Some(value), "VARCHAR(8)") => format!("'it''s {value}'"),
            (Some(value), "NUMERIC(9,2)") => format!("{value}.25"),
            (Some(value), "DATE") => dialect.format_literal(Value::Date(18_000 + value)).unwrap(),
            (Some(value), "BIGINT") => format!("-900719925474099{value}"),
            (Some(value), _) => value.to_string(),
        };
        self.rows.iter().map(|row| Vec::from_iter(row.iter().zip(&self.columns).map(format_value)).join(", ")).collect()
    }

    fn mutate_rows(&mut self, random: &mut StdRng) {
        let generate_value = |random: &mut StdRng, column: &GeneratedColumn| {
            let value = random.random_range(1..=MAX_VALUE);
            (!column.is_nullable || random.random_bool(0.8)).then_some(value)
        };
        self.rows.retain(|_| random.random_bool(0.8));
        for row in &mut self.rows {
            for (value, column) in row.iter_mut().zip(&self.columns) {
                if random.random_bool(0.12) {
                    *value = generate_value(random, column);
                }
            }
        }
        for &index in &self.unique_columns {
            let mut values: Vec<_> = self.rows.iter().map(|row| row[index]).collect();
            let shuffled_count = random.random_range(0..=values.len());
            values[..shuffled_count].shuffle(random);
            self.rows.iter_mut().zip(values).for_each(|(row, value)| row[index] = value);
        }
        for _ in 0..random.random_range(1..6) {
            self.rows.push(self.columns.iter().map(|column| generate_value(random, column)).collect());
        }
        self.rows.push(self.rows[0].clone());
        // A NOT NULL reference needs a parent.
        for &index in &self.unique_columns {
            self.rows[0][index].get_or_insert(1);
        }
    }
}

impl GeneratedSchema {
    pub fn generate(random: &mut StdRng, features: SchemaFeatures) -> Self {
        let types = &TYPES[..if features.has_bigint { 5 } else { 4 }];
        let mut tables = Vec::new();
        for _ in 0..random.random_range(2..=4) {
            let mut table = GeneratedTable::default();
            for _ in 0..*[0, 1, 1, 2].choose(random).unwrap() {
                let index = table.add_column(types.choose(random).unwrap(), false);
                table.primary_key.push(index);
            }
            for _ in 0..*[0, 1, 1, 2].choose(random).unwrap() {
                let index = table.add_column(types.choose(random).unwrap(), random.random_bool(0.5));
                table.unique_columns.push(index);
            }
            table.add_column(types.choose(random).unwrap(), true);
            tables.push(table);
        }
        let mut schema = Self { tables, features };
        for child in 0..schema.tables.len() {
            for _ in 0..random.random_range(0..=2) {
                schema.add_foreign_key(random, child);
            }
        }
        schema
    }

    fn add_foreign_key(&mut self, random: &mut StdRng, child: usize) {
        let parent = random.random_range(0..self.tables.len());
        let Some(parent_columns) = self.tables[parent].list_keys().choose(random).cloned() else { return };
        let types: Vec<_> = parent_columns.iter().map(|&index| self.tables[parent].columns[index].sql_type).collect();
        let is_first = self.tables.iter().all(|table| table.foreign_keys.is_empty());
        let is_referenced = self.tables.iter().flat_map(|table| &table.foreign_keys).any(|key| key.parent == child);
        let table = &mut self.tables[child];
        let must_be_nullable = parent >= child && !self.features.has_not_null_cycles;
        if must_be_nullable && table.primary_key.is_empty() {
            return;
        }
        let is_nullable = must_be_nullable || random.random_bool(0.5);
        let columns: Vec<_> = types.into_iter().map(|sql_type| table.add_column(sql_type, is_nullable)).collect();
        if parent < child && !is_nullable && !is_referenced && random.random_bool(0.4) {
            table.primary_key.extend(&columns);
        }
        let mut clauses = vec![""];
        clauses.extend((self.features.has_all_actions || is_first && parent != child).then_some("ON DELETE CASCADE"));
        if self.features.has_all_actions {
            clauses.extend(["", "ON UPDATE CASCADE", "ON DELETE RESTRICT ON UPDATE RESTRICT"]);
            clauses.extend(["DEFERRABLE", "ON DELETE CASCADE ON UPDATE CASCADE DEFERRABLE"]);
            clauses.extend(is_nullable.then_some("ON DELETE SET NULL ON UPDATE SET NULL"));
        }
        table.foreign_keys.push(GeneratedForeignKey {
            columns,
            parent,
            parent_columns,
            clause: clauses.choose(random).unwrap(),
        });
    }

    /// Changes the rows into another valid state.
    pub fn mutate_rows(&mut self, random: &mut StdRng) {
        for index in 0..self.tables.len() {
            if self.tables[index].rows.is_empty() || random.random_bool(0.8) {
                self.tables[index].mutate_rows(random);
            }
            self.repair_references(random, index, index);
            let allows_nulls = self.features.has_many_nulls_in_unique_keys;
            let table = &mut self.tables[index];
            for key in table.list_keys() {
                let mut used_values = HashSet::new();
                table
                    .rows
                    .retain(|row| allows_nulls && row[key[0]].is_none() || used_values.insert(project_row(row, &key)));
            }
        }
        for index in 0..self.tables.len() {
            self.repair_references(random, index, self.tables.len());
        }
    }

    /// Repairs the references of `child` to the first `parent_count` tables.
    fn repair_references(&mut self, random: &mut StdRng, child: usize, parent_count: usize) {
        let mut rows = self.tables[child].rows.clone();
        for key in self.tables[child].foreign_keys.iter().filter(|key| key.parent < parent_count) {
            let candidates = self.tables[key.parent].rows.iter().map(|row| project_row(row, &key.parent_columns));
            let candidates: Vec<_> = candidates.filter(|values| !values.contains(&None)).collect();
            for row in &mut rows {
                let values = project_row(row, &key.columns);
                if !values.contains(&None) && !candidates.contains(&values) {
                    let values = candidates.choose(random).unwrap();
                    key.columns.iter().zip(values).for_each(|(&index, &value)| row[index] = value);
                }
            }
        }
        self.tables[child].rows = rows;
    }
}
