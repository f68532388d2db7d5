//! Reads PostgreSQL's catalog. A partitioned table is one `Table`, with its partitions listed in `native`.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;

use super::{
    Connection, DIALECT,
    catalog_types::{self, UserTypeRegistry},
    nested,
    properties::{
        CACHE, CONSTRAINT, DEFINITION, INHERITED, INHERITS, NO_INHERIT, NOT_NULL, ON_PARTITION, OPTIONS, OWNED_BY,
        PARTITION_KEY, PARTITIONS, PERIOD, Partition, SET_COLUMNS, TO_PARTITION, UNLOGGED, VERSION,
    },
    types::{ENCODING, MONEY_SCALE},
};
use crate::{
    engine::Session,
    schema::{
        Catalog, CheckConstraint, Column, ForeignKey, Generated, Identity, IdentityKind, Index, IndexKeyColumn,
        IndexKind, QualifiedName, ReferentialAction, Sequence, SequenceState, Table,
    },
    sql::tokenizer,
};

/// For `pg_class c` joined to `pg_namespace n`.
pub const USER_RELATION: &str = "nspname !~ '^pg_' AND nspname <> 'information_schema' AND relname !~* '^_ibb_'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')";

const RELATIONS: &str = "SELECT c.oid::bigint, nspname AS schema, relname AS name, relpersistence = 'u' AS unlogged,
    coalesce(pg_partition_root(c.oid)::oid, c.oid)::bigint AS root, array_to_string(reloptions, ', ') AS options,
    (SELECT count(*) FROM pg_partition_ancestors(c.oid)) AS depth, pg_get_partkeydef(c.oid) AS key, pg_get_expr(relpartbound, c.oid) AS bound,
    CASE WHEN relispartition THEN pg_get_partition_constraintdef(c.oid) END AS filter,
    ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) AS parents,
    greatest(reltuples, 0)::bigint AS rows, greatest(relpages, 0)::bigint * 8192 AS bytes,
    has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AND NOT row_security_active(c.oid) AND relkind <> 'f' AS readable
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE (relkind IN ('r', 'p') OR relkind = 'f' AND relispartition) AND {user} ORDER BY depth, nspname, relname";

#[derive(Deserialize)]
struct RelationRow {
    oid: u32,
    #[serde(flatten)]
    name: QualifiedName,
    unlogged: bool,
    root: u32,
    options: Option<String>,
    key: Option<String>,
    bound: Option<String>,
    filter: Option<String>,
    parents: Vec<u32>,
    #[serde(rename = "rows")]
    row_count: u64,
    #[serde(rename = "bytes")]
    size_bytes: u64,
    /// The size of the relation's TOAST table.
    #[serde(default)]
    toast_bytes: u64,
    readable: bool,
}

/// `relpages` is stale until the next vacuum. A table with an ACCESS EXCLUSIVE lock keeps that estimate, because
/// `pg_relation_size` would block.
const SIZES: &str = "SELECT c.oid::bigint, pg_relation_size(c.oid) AS bytes,
    pg_relation_size(nullif(reltoastrelid, 0)) AS toast_bytes FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND {user} AND c.oid NOT IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL)";

#[derive(Deserialize)]
struct SizeRow {
    oid: u32,
    bytes: Option<u64>,
    toast_bytes: Option<u64>,
}

/// A partition has its own attribute numbers, so its columns are read if it takes part in a foreign key.
const COLUMNS: &str = "SELECT attrelid::bigint AS relation, attnum AS number, attname AS name, format_type(atttypid, atttypmod) AS native_type,
    atttypid::bigint AS type_oid, attnotnull AS not_null, attidentity AS identity, attgenerated AS generated, NOT attislocal AS inherited,
    pg_get_expr(adbin, adrelid) AS default, coalesce(NOT collisdeterministic, false) AS loose,
    CASE WHEN attcollation <> typcollation THEN json_build_object('schema', cn.nspname, 'name', collname) END AS collation,
    CASE WHEN attidentity <> '' THEN ARRAY(SELECT objid::bigint FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum AND deptype = 'i')
        WHEN d.oid IS NOT NULL THEN ARRAY(SELECT refobjid::bigint FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid)
        ELSE '{}' END AS draws_on
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
    LEFT JOIN pg_collation co ON co.oid = attcollation LEFT JOIN pg_namespace cn ON cn.oid = collnamespace
    WHERE relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND attnum > 0 AND NOT attisdropped
        AND (NOT relispartition OR c.oid IN (SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_constraint WHERE contype = 'f' AND conparentid = 0))
    ORDER BY attrelid, attnum";

#[derive(Deserialize)]
struct ColumnRow {
    relation: u32,
    number: i16,
    name: String,
    native_type: String,
    type_oid: u32,
    not_null: bool,
    identity: String,
    generated: String,
    inherited: bool,
    default: Option<String>,
    #[serde(rename = "loose")]
    has_nondeterministic_collation: bool,
    collation: Option<QualifiedName>,
    #[serde(rename = "draws_on")]
    sequence_oids: Vec<u32>,
}

const INDEXES: &str = "SELECT indrelid::bigint AS relation, c.relname AS name, contype AS constraint_kind, indisunique AS unique,
    coalesce(pg_get_constraintdef(k.oid), pg_get_indexdef(indexrelid)) AS definition, amname <> 'btree' AS special,
    pg_get_expr(indpred, indrelid) AS filter, indnkeyatts AS key_count, indoption::int2[] AS options, indkey::int2[] AS columns,
    CASE WHEN indexprs IS NULL THEN '{}' ELSE ARRAY(SELECT pg_get_indexdef(indexrelid, at, false) FROM generate_series(1, indnatts) at ORDER BY at) END AS expressions
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
    LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype IN ('p', 'u', 'x')
    WHERE indrelid >= 16384 AND (indisvalid OR relkind = 'I') AND NOT relispartition ORDER BY c.relname";

#[derive(Deserialize)]
struct IndexRow {
    relation: u32,
    name: String,
    constraint_kind: Option<char>,
    unique: bool,
    definition: String,
    #[serde(rename = "special")]
    is_non_btree: bool,
    filter: Option<String>,
    key_count: usize,
    options: Vec<u16>,
    /// Attribute numbers. 0 denotes the item of `expressions` at the same index.
    columns: Vec<i16>,
    expressions: Vec<String>,
}

const CONSTRAINTS: &str = "SELECT conrelid::bigint AS relation, conname AS name, confrelid::bigint AS parent, pg_get_expr(conbin, conrelid) AS expression,
    NOT convalidated AS unvalidated, contype = 'n' AS not_null, {enforced} AS enforced, {period} AS period,
    NOT conislocal AS inherited, connoinherit AS no_inherit, condeferrable AS deferrable, condeferred AS deferred,
    confdeltype AS on_delete, confupdtype AS on_update, confmatchtype = 'f' AS match_full, coalesce(conkey, '{}') AS columns,
    coalesce(confkey, '{}') AS parent_columns, CASE WHEN confdeltype IN ('n', 'd') THEN pg_get_constraintdef(k.oid) ELSE '' END AS definition
    FROM pg_constraint k WHERE (contype IN ('f', 'c') OR contype = 'n' AND NOT convalidated) AND conrelid <> 0 AND conparentid = 0 ORDER BY conname";

#[derive(Deserialize)]
struct ConstraintRow {
    relation: u32,
    name: String,
    parent: u32,
    expression: Option<String>,
    unvalidated: bool,
    not_null: bool,
    enforced: bool,
    /// A temporal foreign key: the last columns are ranges, and the parent's must cover the child's.
    period: bool,
    inherited: bool,
    no_inherit: bool,
    deferrable: bool,
    deferred: bool,
    on_delete: char,
    on_update: char,
    match_full: bool,
    /// Empty unless the key is ON DELETE SET NULL or SET DEFAULT, which may have a column list.
    definition: String,
    columns: Vec<i16>,
    parent_columns: Vec<i16>,
}

const SEQUENCES: &str = "SELECT c.oid::bigint, nspname AS schema, relname AS name, format_type(seqtypid, NULL) AS native_type, seqstart AS start,
    seqincrement AS increment, seqmin AS min, seqmax AS max, seqcache AS cache, seqcycle AS cycle, coalesce(deptype = 'i', false) AS is_identity,
    refobjid::bigint AS owner, attname AS owner_column, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS readable,
    has_sequence_privilege(seqrelid, 'USAGE') AS usable, relpersistence = 'u' AND pg_is_in_recovery() AS unavailable
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_class'::regclass AND deptype IN ('a', 'i')
    LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid WHERE {user} ORDER BY nspname, relname";

#[derive(Deserialize)]
struct SequenceRow {
    oid: u32,
    schema: String,
    name: String,
    native_type: String,
    start: i64,
    increment: i64,
    min: i64,
    max: i64,
    cache: i64,
    cycle: bool,
    is_identity: bool,
    owner: Option<u32>,
    owner_column: Option<String>,
    readable: bool,
    /// The role has USAGE, which reveals the last value once `nextval` has been called.
    usable: bool,
    /// A standby has no data for an unlogged sequence.
    unavailable: bool,
}

const UNEXPORTED_OBJECTS: &str = "SELECT CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' ELSE 'foreign table' END AS kind, nspname || '.' || relname AS name
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('v', 'm', 'f') AND NOT relispartition AND {user}
    UNION SELECT 'routine', nspname || '.' || proname FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE p.oid >= 16384 AND nspname !~ '^pg_'
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype IN ('e', 'i'))
    UNION SELECT 'trigger', tgname || ' on ' || tgrelid::regclass FROM pg_trigger WHERE NOT tgisinternal AND tgname !~ '^_ibb_'
    UNION SELECT 'rule', rulename || ' on ' || ev_class::regclass FROM pg_rewrite WHERE rulename <> '_RETURN' AND ev_class >= 16384
    UNION SELECT 'policy', polname || ' on ' || polrelid::regclass FROM pg_policy
    UNION SELECT 'row security setting', oid::regclass::text FROM pg_class WHERE relrowsecurity
    UNION SELECT 'collation', collname FROM pg_collation WHERE oid >= 16384
    UNION SELECT 'partition check', conname FROM pg_constraint JOIN pg_class t ON t.oid = conrelid WHERE relispartition AND contype = 'c' AND conislocal
    UNION SELECT 'large object store', 'pg_largeobject' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
    UNION SELECT 'extension', extname FROM pg_extension WHERE extname <> 'plpgsql'
    UNION SELECT 'partition index', indexrelid::regclass::text FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_class t ON t.oid = indrelid
        WHERE t.relispartition AND NOT i.relispartition ORDER BY 1, 2";

const SCHEMAS: &str = "SELECT nspname AS name FROM pg_namespace";

pub fn read(connection: &mut Connection) -> Result<Catalog> {
    let constraints = if connection.version >= 180_000 {
        CONSTRAINTS.replace("{enforced}", "conenforced").replace("{period}", "conperiod")
    } else {
        CONSTRAINTS.replace("{enforced}", "true").replace("{period}", "false")
    };
    let queries = [
        RELATIONS,
        SIZES,
        COLUMNS,
        INDEXES,
        &constraints,
        SEQUENCES,
        UNEXPORTED_OBJECTS,
        SCHEMAS,
        catalog_types::USER_TYPES_SQL,
    ]
    .map(|query| query.replace("{user}", USER_RELATION));
    let [relations, sizes, columns, indexes, constraints, sequences, unexported_objects, schemas, types] =
        connection.query_catalog(queries.each_ref().map(String::as_str))?;
    let sequences: Vec<SequenceRow> = sequences.parse()?;
    let mut catalog = Catalog { unexported_objects: unexported_objects.parse()?, ..Catalog::default() };
    catalog.schemas = schemas.parse::<QualifiedName>()?.into_iter().map(|schema| schema.name).collect();
    let next_values = read_settings_and_sequences(connection, &sequences, &mut catalog)?;

    let mut relations: Vec<RelationRow> = relations.parse()?;
    let sizes: HashMap<_, _> = sizes.parse::<SizeRow>()?.into_iter().map(|size| (size.oid, size)).collect();
    for relation in &mut relations {
        if let Some(&SizeRow { bytes: Some(bytes), toast_bytes, .. }) = sizes.get(&relation.oid) {
            relation.size_bytes = bytes;
            relation.toast_bytes = toast_bytes.unwrap_or(0);
        }
    }
    let mut builder = CatalogBuilder::new(&relations, UserTypeRegistry::new(types.parse()?))?;
    for (row, next_value) in sequences.iter().zip(next_values) {
        builder.add_sequence(row, next_value)?;
    }
    columns.parse()?.into_iter().for_each(|row| builder.add_column(row, &catalog));
    indexes.parse()?.into_iter().try_for_each(|row| builder.add_index(row))?;
    constraints.parse()?.into_iter().try_for_each(|row| builder.add_constraint(row))?;

    let standalone = sequences.iter().filter(|row| !row.is_identity);
    catalog.sequences = standalone.filter_map(|row| builder.sequences.remove(&row.oid)).collect();
    catalog.types = builder.types.into_user_types();
    catalog.tables = builder.tables;
    catalog.tables.sort_by(|a, b| a.name.cmp(&b.name));
    nested::add_element_checks(&mut catalog);
    super::trial_load::annotate_partitioned_tables(connection, &mut catalog)?;
    Ok(catalog)
}

/// Returns each sequence's next value.
fn read_settings_and_sequences(
    connection: &mut Connection,
    sequences: &[SequenceRow],
    catalog: &mut Catalog,
) -> Result<Vec<Option<i128>>> {
    let sequence_queries = sequences.iter().map(|row| {
        let increment = row.increment;
        if row.unavailable || !(row.readable || row.usable) {
            "SELECT NULL".to_owned()
        } else if row.readable {
            let name = DIALECT.quote_name(&QualifiedName::new(&row.schema, &row.name));
            format!("SELECT last_value::numeric + is_called::int * {increment}::numeric FROM {name}")
        } else {
            format!("SELECT pg_catalog.pg_sequence_last_value({})::numeric + {increment}::numeric", row.oid)
        }
    });
    let settings =
        "SELECT coalesce(pg_catalog.current_schema(), 'public'), pg_catalog.getdatabaseencoding()".to_owned();
    let mut values = connection
        .query(&[settings].into_iter().chain(sequence_queries).collect::<Vec<_>>().join("; "))?
        .into_iter()
        .flatten();
    catalog.default_schema = values.next().flatten();
    catalog.native.extend(values.next().flatten().map(|encoding| (ENCODING.to_owned(), encoding)));
    catalog.native.insert(MONEY_SCALE.to_owned(), connection.money_scale.to_string());
    catalog.native.insert(VERSION.to_owned(), connection.version.to_string());
    Ok(values.map(|next_value| next_value?.parse().ok()).collect())
}

struct CatalogBuilder<'a> {
    relations: HashMap<u32, &'a RelationRow>,
    /// Maps the OID of a table that is not a partition to its index in `tables`.
    table_indexes: HashMap<u32, usize>,
    tables: Vec<Table>,
    /// By relation OID and attribute number. A missing column was added concurrently, as was any object that uses it.
    column_names: HashMap<(u32, i16), String>,
    sequences: HashMap<u32, Sequence>,
    types: UserTypeRegistry,
}

impl<'a> CatalogBuilder<'a> {
    fn new(relation_rows: &'a [RelationRow], types: UserTypeRegistry) -> Result<Self> {
        let relations: HashMap<_, _> = relation_rows.iter().map(|relation| (relation.oid, relation)).collect();
        let mut builder = Self {
            relations,
            table_indexes: HashMap::new(),
            tables: Vec::new(),
            column_names: HashMap::new(),
            sequences: HashMap::new(),
            types,
        };
        let mut partitions: HashMap<usize, Vec<Partition>> = HashMap::new();
        for relation in relation_rows {
            let parents: Vec<_> =
                relation.parents.iter().filter_map(|oid| Some(&builder.relations.get(oid)?.name)).collect();
            if relation.root == relation.oid {
                let mut table = Table { name: relation.name.clone(), ..Table::default() };
                let details = [
                    (PARTITION_KEY, relation.key.clone()),
                    (OPTIONS, relation.options.clone()),
                    (UNLOGGED, relation.unlogged.then(String::new)),
                    (INHERITS, (!parents.is_empty()).then(|| serde_json::to_string(&parents)).transpose()?),
                ];
                table.native.extend(details.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
                builder.table_indexes.insert(relation.oid, builder.tables.len());
                builder.tables.push(table);
            }
            let Some(&table_index) = builder.table_indexes.get(&relation.root) else { continue };
            builder.tables[table_index].estimated_bytes += relation.size_bytes + relation.toast_bytes;
            builder.tables[table_index].estimated_row_count +=
                if relation.key.is_none() { relation.row_count } else { 0 };
            if let (Some(bound), Some(&parent)) = (&relation.bound, parents.first()) {
                let RelationRow { name, key, size_bytes: bytes, readable, .. } = relation;
                let partition = Partition {
                    name: name.clone(),
                    parent: parent.clone(),
                    bound: bound.clone(),
                    key: key.clone(),
                    bytes: *bytes,
                    readable: *readable,
                };
                partitions.entry(table_index).or_default().push(partition);
            }
        }
        for (table_index, list) in partitions {
            builder.tables[table_index].native.insert(PARTITIONS.to_owned(), serde_json::to_string(&list)?);
        }
        builder.add_partition_checks(relation_rows);
        Ok(builder)
    }

    /// Adds a check that each row matches a partition bound. Hash partitions are assumed to cover all values, because
    /// their constraints contain OIDs.
    fn add_partition_checks(&mut self, relation_rows: &[RelationRow]) {
        let mut bounds: HashMap<u32, Option<Vec<String>>> = HashMap::new();
        for relation in
            relation_rows.iter().filter(|relation| relation.key.as_ref().is_none_or(|key| key.starts_with("HASH")))
        {
            let root_bounds = bounds.entry(relation.root).or_insert(Some(Vec::new()));
            match (root_bounds.as_mut(), &relation.filter) {
                (Some(root_bounds), Some(bound)) => {
                    if !bound.contains("satisfies_hash_partition") {
                        root_bounds.push(bound.clone());
                    }
                }
                _ => *root_bounds = None,
            }
        }
        for (&table_index, bounds) in
            bounds.into_iter().filter_map(|(root, bounds)| self.table_indexes.get(&root).zip(bounds))
        {
            let native = [(CheckConstraint::PARTITION_BOUND.to_owned(), String::new())].into();
            let name = "that each row has a partition".to_owned();
            self.tables[table_index].checks.push(CheckConstraint {
                name,
                expression: bounds.join(" OR "),
                native,
                ..CheckConstraint::default()
            });
        }
    }

    fn add_sequence(&mut self, row: &SequenceRow, next_value: Option<i128>) -> Result<()> {
        let min = Some(row.min.into());
        let max = Some(row.max.into());
        let sequence_state = SequenceState {
            next: next_value,
            start: row.start.into(),
            increment: row.increment,
            min,
            max,
            cycle: row.cycle,
        };
        let mut sequence = Sequence {
            name: QualifiedName::new(&row.schema, &row.name),
            native_type: row.native_type.clone(),
            state: sequence_state,
            ..Sequence::default()
        };
        if row.cache != 1 {
            sequence.native.insert(CACHE.to_owned(), row.cache.to_string());
        }
        if let (Some(owner), Some(column)) = (row.owner.and_then(|oid| self.relations.get(&oid)), &row.owner_column) {
            sequence.native.insert(OWNED_BY.to_owned(), serde_json::to_string(&(&owner.name, column))?);
            sequence.used_by.push(owner.name.clone());
        }
        self.sequences.insert(row.oid, sequence);
        Ok(())
    }

    fn add_column(&mut self, row: ColumnRow, catalog: &Catalog) {
        self.column_names.insert((row.relation, row.number), row.name.clone());
        let Some(table) = self.table_indexes.get(&row.relation).map(|&table_index| &mut self.tables[table_index])
        else {
            return;
        };
        let mut column = Column {
            name: row.name,
            native_type: row.native_type,
            nullable: !row.not_null,
            collation: row.collation,
            ..Column::default()
        };
        self.types.resolve_column_type(&mut column, row.type_oid, &table.name, catalog);
        column.value_constraints.loose_equality |= row.has_nondeterministic_collation;
        if row.inherited {
            column.native.insert(INHERITED.to_owned(), String::new());
        }
        match row.generated.as_str() {
            "" => column.default = row.default,
            "s" => column.generated = row.default.map(Generated::Stored),
            _ => column.generated = row.default.map(Generated::Virtual),
        }
        let is_nextval_only = column.default.as_ref().is_some_and(|sql| {
            sql.starts_with("nextval('") && sql.ends_with("'::regclass)") && sql.matches('(').count() == 1
        });
        let kind = match row.identity.as_str() {
            "a" => Some(IdentityKind::Always),
            "d" => Some(IdentityKind::ByDefault),
            _ => (is_nextval_only && column.logical_type.is_exact_number()).then_some(IdentityKind::Sequence),
        };
        for oid in row.sequence_oids {
            let Some(sequence) = self.sequences.get_mut(&oid) else { continue };
            if !sequence.used_by.contains(&table.name) {
                sequence.used_by.push(table.name.clone());
            }
            column.identity = kind.map(|kind| Identity {
                kind,
                sequence_state: sequence.state,
                sequence: Some(sequence.name.clone()),
            });
        }
        table.columns.push(column);
    }

    fn add_index(&mut self, row: IndexRow) -> Result<()> {
        let Some(&table_index) = self.table_indexes.get(&row.relation) else { return Ok(()) };
        let part = |(part_index, &number): (usize, &i16)| {
            let column = if number == 0 {
                row.expressions.get(part_index)
            } else {
                self.column_names.get(&(row.relation, number))
            };
            Some(IndexKeyColumn { column: column?.clone(), expression: number == 0, descending: false })
        };
        let Some(mut parts) = row.columns.iter().enumerate().map(part).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let include = parts.split_off(row.key_count.min(parts.len())).into_iter().map(|part| part.column).collect();
        parts.iter_mut().zip(row.options).for_each(|(part, option)| part.descending = option & 1 != 0);
        let tokens = tokenizer::tokenize(&row.definition, false)?;
        let nulls_equal = tokens.windows(3).any(|window| {
            window[0].is_keyword_or_symbol("NULLS")
                && window[1].is_keyword_or_symbol("NOT")
                && window[2].is_keyword_or_symbol("DISTINCT")
        });
        let after_table = tokens
            .iter()
            .find(|token| token.is_keyword_or_symbol("USING"))
            .map_or("", |using| &row.definition[using.start..]);
        let native = match row.constraint_kind {
            Some(_) => (CONSTRAINT.to_owned(), row.definition.clone()),
            None => (DEFINITION.to_owned(), after_table.to_owned()),
        };
        let kind = match row.constraint_kind {
            Some('p') => IndexKind::Primary,
            Some('u') => IndexKind::UniqueConstraint,
            _ if row.unique => IndexKind::Unique,
            _ => IndexKind::NonUnique,
        };
        let is_non_btree = row.is_non_btree || row.constraint_kind == Some('x');
        let index = Index {
            name: row.name,
            kind,
            key_columns: parts,
            include,
            filter: row.filter,
            nulls_equal,
            is_non_btree,
            disabled: false,
            native: [native].into(),
        };
        self.tables[table_index].indexes.push(index);
        Ok(())
    }

    /// An unvalidated NOT NULL constraint becomes a check on a nullable column, as existing rows may contain NULL.
    fn add_check(&mut self, row: ConstraintRow, table_index: usize) {
        let table = &mut self.tables[table_index];
        let is_dropped_for_load = row.unvalidated && row.enforced;
        let flags = [
            (INHERITED, row.inherited),
            (NO_INHERIT, row.no_inherit),
            (CheckConstraint::DROPPED_FOR_LOAD, is_dropped_for_load),
        ];
        let mut check = CheckConstraint {
            name: row.name,
            expression: row.expression.unwrap_or_default(),
            unvalidated: row.unvalidated,
            disabled: !row.enforced,
            native: flags.into_iter().filter(|(_, set)| *set).map(|(key, _)| (key.to_owned(), String::new())).collect(),
        };
        if row.not_null {
            let name = row.columns.first().and_then(|&number| self.column_names.get(&(row.relation, number)));
            let Some(column) = table.columns.iter_mut().find(|column| Some(&column.name) == name) else { return };
            column.nullable = true;
            check.expression = format!("({} IS NOT NULL)", DIALECT.quote_identifier(&column.name));
            check.native.insert(NOT_NULL.to_owned(), column.name.clone());
        }
        table.checks.push(check);
    }

    fn add_constraint(&mut self, row: ConstraintRow) -> Result<()> {
        let find_root = |oid: u32| {
            self.relations.get(&oid).and_then(|relation| Some((*relation, *self.table_indexes.get(&relation.root)?)))
        };
        let Some((relation, table_index)) = find_root(row.relation) else { return Ok(()) };
        let on_partition = relation.root != relation.oid;
        if row.expression.is_some() || row.not_null {
            if !on_partition {
                self.add_check(row, table_index);
            }
            return Ok(());
        }
        let Some((referenced, parent)) = find_root(row.parent) else { return Ok(()) };
        let get_column_names = |relation: u32, numbers: &[i16]| -> Option<Vec<_>> {
            numbers.iter().map(|&number| self.column_names.get(&(relation, number)).cloned()).collect()
        };
        let Some((columns, parent_columns)) =
            get_column_names(row.relation, &row.columns).zip(get_column_names(row.parent, &row.parent_columns))
        else {
            return Ok(());
        };
        let parse_action = |code| match code {
            'r' => ReferentialAction::Restrict,
            'c' => ReferentialAction::Cascade,
            'n' => ReferentialAction::SetNull,
            'd' => ReferentialAction::SetDefault,
            _ => ReferentialAction::NoAction,
        };
        let mut key = ForeignKey {
            name: row.name,
            columns,
            parent: self.tables[parent].name.clone(),
            parent_columns,
            on_delete: parse_action(row.on_delete),
            on_update: parse_action(row.on_update),
            deferrable: row.deferrable,
            initially_deferred: row.deferred,
            match_full: row.match_full,
            unvalidated: row.unvalidated,
            disabled: !row.enforced,
            filter: relation.filter.clone(),
            ..ForeignKey::default()
        };
        if referenced.root != referenced.oid {
            key.native.insert(TO_PARTITION.to_owned(), String::new());
        }
        if row.period || key.native.contains_key(TO_PARTITION) {
            let reason = if row.period { PERIOD } else { TO_PARTITION };
            key.native.insert(ForeignKey::SERVER_VALIDATED.to_owned(), reason.to_owned());
        }
        if on_partition {
            key.native.insert(ON_PARTITION.to_owned(), serde_json::to_string(&relation.name)?);
        }
        let tokens = tokenizer::tokenize(&row.definition, false)?;
        if let Some(token_index) = tokens
            .windows(3)
            .position(|window| window[0].is_keyword_or_symbol("SET") && window[2].is_keyword_or_symbol("("))
        {
            let list = tokens[token_index + 3..]
                .iter()
                .take_while(|token| !token.is_keyword_or_symbol(")"))
                .filter(|token| token.is_name());
            key.native.insert(
                SET_COLUMNS.to_owned(),
                serde_json::to_string(&list.map(tokenizer::Token::to_unquoted).collect::<Vec<_>>())?,
            );
        }
        self.tables[table_index].foreign_keys.push(key);
        Ok(())
    }
}
