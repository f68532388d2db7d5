//! Copies a table's definition, with all its partitions, into temporary tables for a trial load.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;

use super::{
    Connection, DIALECT, ddl, deferred_checks,
    properties::{CONSTRAINT, DEFINITION, PARTITION_KEY},
};
use crate::{
    engine::{
        self, Session,
        trial_load::{Replacement, TrialLoad, TrialRequest},
    },
    error::{Classify, ErrorKind},
    schema::{Catalog, Index, QualifiedName, Table},
    sql::tokenizer::{self, Token},
};

/// A B-tree entry may take 2,704 bytes after compression, its header included.
const MAX_ENTRY_BYTES: u64 = 2_680;
/// A row may take 8,160 bytes, its header and null bitmap included.
const MAX_ROW_BYTES: u64 = 7_900;
/// Each copy locks several relations, and the server's lock table is small.
const COPIES_PER_TRANSACTION: usize = 100;

/// The table and its partitions, parents first.
const PARTITION_TREE: &str = "SELECT c.oid::bigint, c.oid::regclass::text AS name, parentrelid::oid::bigint AS parent,
    pg_get_partkeydef(c.oid) AS partition_key, pg_get_expr(relpartbound, c.oid) AS bound,
    ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'n') AND NOT convalidated) AS unvalidated_checks,
    ARRAY(SELECT json_build_object('column', attname, 'expression', pg_get_expr(adbin, adrelid), 'name', seqrelid::regclass::text,
            'options', format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s%s', seqtypid::regtype, seqincrement, seqmin, seqmax,
                CASE WHEN seqcycle THEN ' CYCLE' END),
            'last_value', CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END)
        FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
        JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
        JOIN pg_sequence ON seqrelid = refobjid WHERE adrelid = c.oid AND level = 0) AS sequences
    FROM (SELECT relid, parentrelid, level FROM pg_partition_tree({table}::regclass) UNION SELECT {table}::regclass, NULL, 0) t
    JOIN pg_class c ON c.oid = relid ORDER BY level, c.oid";

/// For each partitioned table, the constraints and indexes that only its partitions have, with the partition bounds.
const PARTITION_CONSTRAINTS: &str = "SELECT nspname AS schema, r.relname AS name, string_agg(item, ';' ORDER BY item) AS definitions
    FROM (SELECT pg_partition_root(c.oid) AS root, concat(pg_get_partition_constraintdef(c.oid), ':', definition) AS item
        FROM pg_class c, LATERAL (
            SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k WHERE conrelid = c.oid AND contype IN ('c', 'x') AND conislocal
            UNION ALL SELECT concat(a.attname, ' NOT NULL') FROM pg_attribute a
                JOIN pg_attribute p ON p.attrelid = pg_partition_root(c.oid) AND p.attname = a.attname
                WHERE a.attrelid = c.oid AND a.attnotnull AND NOT p.attnotnull
            UNION ALL SELECT concat(indisunique, substring(pg_get_indexdef(indexrelid) FROM ' USING .*'))
                FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid AND NOT i.relispartition
                AND (indisunique OR indexprs IS NOT NULL OR indpred IS NOT NULL
                    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = indexrelid AND attlen < 0))
            UNION ALL SELECT concat(attname, pg_get_expr(adbin, adrelid)) FROM pg_attribute
                JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE attrelid = c.oid AND attgenerated <> ''
        ) d (definition) WHERE relispartition AND relkind IN ('r', 'p', 'f')
        UNION ALL SELECT pg_partition_root(inhparent), 'hash partitions with a gap' FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
        GROUP BY inhparent HAVING sum(1.0 / substring(pg_get_expr(relpartbound, c.oid) FROM '^FOR VALUES WITH \\(modulus (\\d+)')::int) < 0.999999
    ) t JOIN pg_class r ON r.oid = root JOIN pg_namespace n ON n.oid = relnamespace GROUP BY 1, 2";

#[derive(Deserialize)]
struct PartitionTreeNode {
    oid: u32,
    /// Qualified and quoted.
    name: String,
    parent: Option<u32>,
    partition_key: Option<String>,
    bound: Option<String>,
    unvalidated_checks: Vec<String>,
    sequences: Vec<DefaultSequence>,
}

/// A sequence that a column's default uses.
#[derive(Deserialize)]
struct DefaultSequence {
    column: String,
    expression: String,
    name: String,
    options: String,
    last_value: Option<i64>,
}

#[derive(Deserialize)]
struct PartitionConstraints {
    #[serde(flatten)]
    table: QualifiedName,
    definitions: String,
}

/// Sets `Table::UNLISTED_CONSTRAINTS` on the partitioned tables whose partitions have local constraints.
pub fn annotate_partitioned_tables(connection: &mut Connection, catalog: &mut Catalog) -> Result<()> {
    if !catalog.tables.iter().any(|table| table.native.contains_key(PARTITION_KEY)) {
        return Ok(());
    }
    let [records] = connection.query_catalog([PARTITION_CONSTRAINTS])?;
    let records = records.parse::<PartitionConstraints>()?.into_iter();
    let definitions: HashMap<_, _> = records.map(|record| (record.table, record.definitions)).collect();
    for table in &mut catalog.tables {
        if let Some(definitions) = definitions.get(&table.name) {
            let digest = format!("{:.32}", blake3::hash(definitions.as_bytes()).to_hex());
            table.native.insert(Table::UNLISTED_CONSTRAINTS.to_owned(), digest);
        }
    }
    Ok(())
}

impl TrialLoad for Connection {
    fn create_trial_table(&mut self, request: &TrialRequest) -> Result<Table> {
        let table = DIALECT.format_text_literal(&DIALECT.quote_name(&request.table.name));
        let [nodes] = self.query_catalog([&PARTITION_TREE.replace("{table}", &table)])?;
        let nodes: Vec<PartitionTreeNode> = nodes.parse()?;
        let root =
            nodes.first().with_context_as(ErrorKind::NotFound, || format!("{} does not exist", request.table.name))?;
        self.temp_table_count += 1;
        let name = engine::build_internal_table_name(Some("pg_temp"), &format!("trial_{}", self.temp_table_count));
        let builder = TrialTableBuilder { request, root_oid: root.oid, name: &name };
        for nodes in nodes.chunks(COPIES_PER_TRANSACTION) {
            let statements: Vec<_> = nodes.iter().flat_map(|node| builder.build_statements(node)).collect();
            self.execute_all(&statements)?;
        }
        let mut columns = request.table.columns.clone();
        columns.push(request.row_number.clone());
        Ok(Table { name, columns, ..Table::default() })
    }

    fn find_uncopyable_rule(&mut self, replacement: &Replacement) -> Result<Option<String>> {
        deferred_checks::find_table_reading_check(self, replacement)
    }

    fn has_custom_conflict_rule(&self, index: &Index) -> bool {
        // An exclusion constraint, or a key WITHOUT OVERLAPS.
        let is_exclusion = index.is_non_btree && index.native.contains_key(CONSTRAINT);
        is_exclusion || index.is_unique() && index.native.get(DEFINITION).is_some_and(|sql| has_column_options(sql))
    }

    fn get_index_entry_limit(&self, index: &Index) -> Option<u64> {
        let stores_hashes = index.native.get(DEFINITION).is_some_and(|sql| sql.starts_with("USING hash "));
        (!stores_hashes).then_some(MAX_ENTRY_BYTES)
    }

    fn get_row_size_limit(&self) -> Option<u64> {
        Some(MAX_ROW_BYTES)
    }
}

/// Whether a column in `USING method (…)` names a collation or an operator class.
fn has_column_options(definition: &str) -> bool {
    let Ok(tokens) = tokenizer::tokenize(definition, false) else { return true };
    let Some(open) = tokens.iter().position(|token| token.is_keyword_or_symbol("(")) else { return true };
    let Some(close) = tokenizer::find_closing_parenthesis(&tokens, open) else { return true };
    let is_ordering =
        |token: &Token| ["ASC", "DESC", "NULLS", "FIRST", "LAST"].iter().any(|word| token.is_keyword_or_symbol(word));
    tokenizer::split_list_items(&tokens[open + 1..close]).any(|item| !item.iter().skip(1).all(is_ordering))
}

struct TrialTableBuilder<'a> {
    request: &'a TrialRequest<'a>,
    root_oid: u32,
    name: &'a QualifiedName,
}

impl TrialTableBuilder<'_> {
    fn quote_copy_name(&self, oid: u32) -> String {
        if oid == self.root_oid { DIALECT.quote_name(self.name) } else { self.quote_suffixed_name(&oid.to_string()) }
    }

    fn quote_suffixed_name(&self, suffix: &str) -> String {
        DIALECT.quote_name(&QualifiedName { name: format!("{}_{suffix}", self.name.name), ..self.name.clone() })
    }

    fn build_statements(&self, node: &PartitionTreeNode) -> Vec<String> {
        let copy = self.quote_copy_name(node.oid);
        let partitioning = node.partition_key.as_ref().map_or_default(|key| format!(" PARTITION BY {key}"));
        let identity = if node.parent.is_some() { " EXCLUDING IDENTITY" } else { "" };
        let mut statements = vec![format!(
            "CREATE TABLE {copy} (LIKE {} INCLUDING ALL EXCLUDING COMMENTS EXCLUDING STATISTICS{identity}, {}){partitioning}",
            node.name,
            ddl::build_column_declaration(self.request.row_number)
        )];
        if !self.request.enforces_unvalidated_checks {
            for name in &node.unvalidated_checks {
                statements.push(format!("ALTER TABLE {copy} DROP CONSTRAINT {}", DIALECT.quote_identifier(name)));
            }
        }
        statements.extend(self.redirect_sequences(node, &copy));
        if let (Some(parent), Some(bound)) = (node.parent, &node.bound) {
            statements.push(format!("ALTER TABLE {} ATTACH PARTITION {copy} {bound}", self.quote_copy_name(parent)));
        }
        statements
    }

    /// `nextval` is never rolled back, so the copy's defaults use temporary sequences.
    fn redirect_sequences(&self, node: &PartitionTreeNode, copy: &str) -> Vec<String> {
        let mut statements = Vec::new();
        let mut defaults: HashMap<&str, String> = HashMap::new();
        for (number, sequence) in node.sequences.iter().enumerate() {
            let name = self.quote_suffixed_name(&format!("sequence_{number}"));
            let literal = DIALECT.format_text_literal(&name);
            statements.push(format!("CREATE SEQUENCE {name} {}", sequence.options));
            statements.extend(sequence.last_value.map(|value| format!("SELECT pg_catalog.setval({literal}, {value})")));
            let default = defaults.entry(&sequence.column).or_insert_with(|| sequence.expression.clone());
            let original = format!("{}::regclass", DIALECT.format_text_literal(&sequence.name));
            *default = default.replace(&original, &format!("{literal}::regclass"));
        }
        for (column, default) in defaults {
            statements
                .push(format!("ALTER TABLE {copy} ALTER {} SET DEFAULT {default}", DIALECT.quote_identifier(column)));
        }
        statements
    }
}
