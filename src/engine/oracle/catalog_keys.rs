//! Reads constraints and indexes from the dictionary.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{
    Connection, Oracle,
    dictionary::DictionaryRecord,
    properties::{PARTITIONED, set_flag},
};
use crate::{
    engine::SqlSyntax,
    schema::{
        CheckConstraint, EngineProperties, ForeignKey, Index, IndexKeyColumn, IndexKind, QualifiedName,
        ReferentialAction, Table,
    },
    sql::tokenizer,
};

/// In an index's `native`: its type, unless it is a B-tree.
pub const TYPE: &str = "type";
/// In an index's `native`: its owner, if it can be marked `UNUSABLE` and rebuilt without losing any attribute.
pub const REBUILDABLE: &str = "rebuildable";
/// In the `native` of a key or check: `DEFERRABLE`, perhaps `INITIALLY DEFERRED`.
pub const DEFERRABLE: &str = "deferrable";
pub const DEFERRED: &str = "deferred";
pub const UNVALIDATED: &str = "unvalidated";
/// In the `native` of an unvalidated key: a unique index enforces it, so no rows violate it.
pub const UNIQUE_INDEX: &str = "unique_index";
/// In the `native` of a unique index on several nullable columns: keys collide unless they are NULL in every column.
pub const PARTIAL_NULLS: &str = "partial_nulls";
/// In a table's `native`: the statement without which the table rejects every insert.
pub const REQUIRED_DDL: &str = "required_ddl";

type RecordGroups<'a> = HashMap<QualifiedName, Vec<DictionaryRecord<'a>>>;

pub fn attach_constraints_and_indexes(connection: &mut Connection, tables: &mut [Table]) -> Result<()> {
    let schemas = connection.format_schema_filter();
    let constraints = connection.query_records(&format!(
        "SELECT * FROM all_constraints WHERE owner {schemas} AND constraint_type IN ('P', 'U', 'R', 'C') ORDER BY constraint_name"
    ))?;
    // A foreign key's parent may be in any schema.
    let mut owners: Vec<_> = constraints
        .iter()
        .flat_map(|constraint_record| [constraint_record.get_text("owner"), constraint_record.get_text("r_owner")])
        .collect();
    owners.sort_unstable();
    owners.dedup();
    let owners: Vec<_> = owners
        .iter()
        .filter(|owner| !owner.is_empty())
        .map(|owner_name| Oracle.format_text_literal(owner_name))
        .collect();
    let key_columns = match owners.join(", ").as_str() {
        "" => Default::default(),
        owners => connection.query_records(&format!(
            "SELECT * FROM all_cons_columns WHERE owner IN ({owners}) AND position IS NOT NULL ORDER BY position"
        ))?,
    };
    let mut query_index_view = |view: &str, order: &str| {
        connection.query_records(&format!("SELECT * FROM {view} WHERE table_owner {schemas} ORDER BY {order}"))
    };
    let indexes = query_index_view("all_indexes", "index_name")?;
    let parts = query_index_view("all_ind_columns", "column_position")?;
    let expressions = query_index_view("all_ind_expressions", "column_position")?;

    let constraints = constraints.group_by_name("owner", "table_name");
    let key_columns = key_columns.group_by_name("owner", "constraint_name");
    let indexes = indexes.group_by_name("table_owner", "table_name");
    let parts = parts.group_by_name("index_owner", "index_name");
    let expressions = expressions.group_by_name("index_owner", "index_name");
    let enabled_keys = constraints.values().flatten().filter(|record| record.get_text("status") != "DISABLED");
    let referenced_keys: HashSet<_> =
        enabled_keys.map(|record| record.get_qualified_name("r_owner", "r_constraint_name")).collect();
    for table in tables {
        // Maps the name of each index that enforces a constraint to the name of that constraint.
        let mut constraints_by_index = HashMap::new();
        for &record in constraints.get(&table.name).into_iter().flatten() {
            add_constraint(table, record, &key_columns);
            if matches!(record.get_text("constraint_type"), "P" | "U") {
                constraints_by_index.insert(
                    Some(record.get_text("index_name"))
                        .filter(|name| !name.is_empty())
                        .unwrap_or(record.get_text("constraint_name")),
                    record.get_text("constraint_name"),
                );
            }
        }
        for &record in indexes.get(&table.name).into_iter().flatten() {
            if record.get_text("index_type") != "LOB" {
                let mut index = parse_index(record, &parts, &expressions);
                if index.disabled && (index.is_unique() || constraints_by_index.contains_key(index.name.as_str())) {
                    let name = Oracle.quote_name(&record.get_qualified_name("owner", "index_name"));
                    table.native.insert(REQUIRED_DDL.to_owned(), format!("ALTER INDEX {name} REBUILD"));
                }
                let key_name = if index.is_unique() { constraints_by_index.get(index.name.as_str()) } else { None };
                for key in
                    table.indexes.iter_mut().filter(|key| key.is_constraint() && key_name == Some(&key.name.as_str()))
                {
                    let is_unvalidated = key.native.contains_key(UNVALIDATED);
                    set_flag(&mut key.native, UNIQUE_INDEX, is_unvalidated);
                }
                let is_key = |key: &Index| key.is_constraint() && key.key_columns == index.key_columns;
                if !constraints_by_index.contains_key(index.name.as_str()) {
                    table.indexes.push(index);
                } else if !table.indexes.iter().any(is_key) {
                    // A constraint may use an index with more columns, which must then stay usable.
                    index.native.remove(REBUILDABLE);
                    table.indexes.push(index);
                }
            }
        }
        for key in table.indexes.iter_mut().filter(|key| may_have_duplicates(key)) {
            // ORA-02297: a key cannot be disabled while an enabled foreign key references it.
            let is_referenced =
                referenced_keys.contains(&QualifiedName { name: key.name.clone(), ..table.name.clone() });
            set_flag(&mut key.native, CheckConstraint::DROPPED_FOR_LOAD, !is_referenced);
        }
        for index_position in 0..table.indexes.len() {
            table.indexes[index_position].nulls_equal = treats_nulls_as_equal(table, &table.indexes[index_position]);
            let index = &table.indexes[index_position];
            let columns = index.get_unique_columns().unwrap_or_default();
            let is_nullable = |name: &&str| table.find_column(name).is_some_and(|column| column.nullable);
            let has_partial_nulls = !index.nulls_equal && columns.len() > 1 && columns.iter().all(is_nullable);
            set_flag(&mut table.indexes[index_position].native, PARTIAL_NULLS, has_partial_nulls);
        }
    }
    Ok(())
}

/// An `ENABLE NOVALIDATE` key on a non-unique index rejects only new duplicates.
pub fn may_have_duplicates(key: &Index) -> bool {
    !key.disabled && key.native.contains_key(UNVALIDATED) && !key.native.contains_key(UNIQUE_INDEX)
}

/// Whether `index` treats NULLs as equal. Partly NULL keys conflict, but entirely NULL keys are not indexed, which no
/// other engine can express. So this is true only with a `NOT NULL` column, or a descending one, which indexes NULL.
fn treats_nulls_as_equal(table: &Table, index: &Index) -> bool {
    let columns = index.get_unique_columns().unwrap_or_default();
    let has_nullability =
        |nullable| columns.iter().filter_map(|name| table.find_column(name)).any(|column| column.nullable == nullable);
    has_nullability(true) && (has_nullability(false) || index.key_columns.iter().any(|part| part.descending))
}

fn add_constraint(table: &mut Table, record: DictionaryRecord, key_columns: &RecordGroups) {
    let name = record.get_text("constraint_name").to_owned();
    let members = |owner: &str, name: &str| {
        key_columns.get(&record.get_qualified_name(owner, name)).map_or(&[][..], Vec::as_slice)
    };
    let names = |members: &[DictionaryRecord]| {
        members.iter().map(|member| member.get_text("column_name").to_owned()).collect::<Vec<_>>()
    };
    let columns = names(members("owner", "constraint_name"));
    let disabled = record.get_text("status") == "DISABLED";
    let unvalidated = record.get_text("validated") == "NOT VALIDATED";
    let deferrable = record.get_text("deferrable") == "DEFERRABLE";
    let initially_deferred = record.get_text("deferred") == "DEFERRED";
    let mut native = EngineProperties::new();
    set_flag(&mut native, DEFERRABLE, deferrable);
    set_flag(&mut native, DEFERRED, initially_deferred);
    // ORA-25128: DISABLE VALIDATE forbids DML.
    if disabled && record.get_text("validated") == "VALIDATED" {
        let statement = build_alter_constraint_sql(&table.name, "DISABLE NOVALIDATE", &name);
        table.native.insert(REQUIRED_DDL.to_owned(), statement);
    }
    match record.get_text("constraint_type") {
        "C" => {
            set_flag(&mut native, CheckConstraint::DROPPED_FOR_LOAD, unvalidated && !disabled);
            let expression = record.get_text("search_condition").trim().to_owned();
            let not_null_column = expression.strip_suffix(" IS NOT NULL").and_then(parse_column_reference);
            let is_implied =
                not_null_column.is_some_and(|name| table.find_column(&name).is_some_and(|column| !column.nullable));
            if !is_implied && !expression.is_empty() {
                table.checks.push(CheckConstraint { name, expression, unvalidated, disabled, native });
            }
        }
        "R" => {
            let parent = members("r_owner", "r_constraint_name");
            table.foreign_keys.extend(parent.first().map(|first| ForeignKey {
                name,
                columns,
                parent: first.get_qualified_name("owner", "table_name"),
                parent_columns: names(parent),
                on_delete: ReferentialAction::from_sql(record.get_text("delete_rule")),
                deferrable,
                initially_deferred,
                unvalidated,
                disabled,
                ..ForeignKey::default()
            }));
        }
        constraint_type => {
            let kind = if constraint_type == "P" { IndexKind::Primary } else { IndexKind::UniqueConstraint };
            set_flag(&mut native, UNVALIDATED, unvalidated);
            table.indexes.push(Index { disabled, native, ..Index::from_columns(name, kind, &columns) });
        }
    }
}

pub fn build_alter_constraint_sql(table: &QualifiedName, state: &str, constraint: &str) -> String {
    format!("ALTER TABLE {} {state} CONSTRAINT {}", Oracle.quote_name(table), Oracle.quote_identifier(constraint))
}

fn parse_index(record: DictionaryRecord, parts: &RecordGroups, expressions: &RecordGroups) -> Index {
    let name = record.get_qualified_name("owner", "index_name");
    let part = |part: &DictionaryRecord| {
        let has_same_position = |expression_record: &&DictionaryRecord| {
            expression_record.get_text("column_position") == part.get_text("column_position")
        };
        let expression = expressions
            .get(&name)
            .into_iter()
            .flatten()
            .find(has_same_position)
            .map(|expression_record| expression_record.get_text("column_expression").trim());
        // A descending column is recorded as an expression that only names it.
        let column = expression.map_or_else(|| Some(part.get_text("column_name").to_owned()), parse_column_reference);
        IndexKeyColumn {
            expression: column.is_none(),
            column: column.unwrap_or_else(|| expression.unwrap_or_default().to_owned()),
            descending: part.get_text("descend") == "DESC",
        }
    };
    let kind = if record.get_text("uniqueness") == "UNIQUE" { IndexKind::Unique } else { IndexKind::NonUnique };
    let index_type = record.get_text("index_type").trim_start_matches("FUNCTION-BASED ");
    let mut native = EngineProperties::new();
    if index_type != "NORMAL" {
        native.insert(TYPE.to_owned(), index_type.to_owned());
    }
    set_flag(&mut native, PARTITIONED, record.is_set("partitioned"));
    // An unusable unique index rejects inserts, and a partitioned index must be rebuilt per partition.
    let is_plain = kind == IndexKind::NonUnique && matches!(index_type, "NORMAL" | "NORMAL/REV" | "BITMAP");
    if is_plain && record.get_text("partitioned") == "NO" && record.get_text("status") == "VALID" {
        native.insert(REBUILDABLE.to_owned(), record.get_text("owner").to_owned());
    }
    let parts: Vec<_> = parts.get(&name).into_iter().flatten().map(part).collect();
    Index {
        kind,
        is_non_btree: parts.is_empty() || !matches!(index_type, "NORMAL" | "NORMAL/REV" | "BITMAP" | "IOT - TOP"),
        key_columns: parts,
        disabled: record.get_text("status") == "UNUSABLE",
        native,
        name: name.name,
        ..Index::default()
    }
}

/// Returns the column name if `sql` is a single quoted identifier.
fn parse_column_reference(sql: &str) -> Option<String> {
    match tokenizer::tokenize(sql, false).ok()?.as_slice() {
        [name] if name.kind == tokenizer::TokenKind::QuotedName => Some(name.to_unquoted()),
        _ => None,
    }
}
