//! Lists object definitions, grants and settings, to compare the live and staging databases before a swap.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{
    Connection, MssqlConnectionString,
    system_views::{SystemViewQuery, SystemViews},
};

/// Rows with the same value in the `what` column are merged into one line.
const QUERIES: [SystemViewQuery; 9] = [
    (
        "the definition of",
        "",
        "SCHEMA_NAME(o.schema_id) + '.' + o.name AS what, m.definition AS detail
        FROM sys.objects o LEFT JOIN sys.sql_modules m ON m.object_id = o.object_id
        WHERE o.is_ms_shipped = 0 AND o.type IN ('V', 'P', 'PC', 'FN', 'IF', 'TF', 'FS', 'FT', 'AF', 'TR')",
    ),
    ("synonym", "", "SCHEMA_NAME(schema_id) + '.' + name AS what, base_object_name AS detail FROM sys.synonyms"),
    (
        "column",
        "",
        "SCHEMA_NAME(t.schema_id) + '.' + t.name + '.' + c.name AS what, TYPE_NAME(c.user_type_id) AS detail
        FROM sys.tables t JOIN sys.columns c ON c.object_id = t.object_id WHERE LEFT(t.name, 5) <> '_ibb_'",
    ),
    (
        "user or role",
        "",
        "p.name AS what, r.name AS detail FROM sys.database_principals p
        LEFT JOIN sys.database_role_members m ON m.member_principal_id = p.principal_id
        LEFT JOIN sys.database_principals r ON r.principal_id = m.role_principal_id",
    ),
    (
        "the login of",
        "",
        // Azure cannot resolve a login's name from its SID. A contained user, or one without a login, has a random SID.
        "name AS what, CASE WHEN authentication_type NOT IN (0, 2) THEN sid END AS detail FROM sys.database_principals
        WHERE type <> 'R' AND name NOT IN ('dbo', 'guest')",
    ),
    (
        "the owner of",
        "sys.server_principals",
        "N'the database' AS what, p.name AS detail FROM sys.server_principals p
        JOIN sys.databases d ON d.owner_sid = p.sid WHERE d.name = DB_NAME()",
    ),
    (
        "the grants on",
        "",
        "s.what, p.state_desc AS detail, p.permission_name, COL_NAME(p.major_id, p.minor_id) AS column_name,
            USER_NAME(p.grantee_principal_id) AS grantee
        FROM (SELECT 0 AS class, 0 AS id, N'the database' AS what
            UNION ALL SELECT 3, schema_id, N'schema ' + name FROM sys.schemas
            UNION ALL SELECT 1, object_id, SCHEMA_NAME(schema_id) + '.' + name FROM sys.objects
            WHERE is_ms_shipped = 0 AND parent_object_id = 0 AND LEFT(name, 5) <> '_ibb_') s
        LEFT JOIN sys.database_permissions p ON p.class = s.class AND p.major_id = s.id",
    ),
    (
        "row-level security on",
        "sys.security_policies",
        "OBJECT_NAME(f.target_object_id) AS what, f.predicate_definition AS detail FROM sys.security_predicates f
        JOIN sys.security_policies p ON p.object_id = f.object_id WHERE p.is_enabled = 1",
    ),
    (
        "the mask on",
        "sys.masked_columns",
        "OBJECT_NAME(object_id) + '.' + name AS what, masking_function AS detail FROM sys.masked_columns",
    ),
];

/// Columns of `sys.databases`.
const SETTINGS: [&str; 12] = [
    "collation_name",
    "compatibility_level",
    "is_read_only",
    "snapshot_isolation_state",
    "is_read_committed_snapshot_on",
    "is_trustworthy_on",
    "is_encrypted",
    "is_broker_enabled",
    "is_honor_broker_priority_on",
    "is_db_chaining_on",
    "is_cdc_enabled",
    "recovery_model_desc",
];

pub fn list_object_definitions(connection_string: &MssqlConnectionString) -> Result<BTreeSet<String>> {
    let mut connection = Connection::open(connection_string, None)?;
    let views = SystemViews::read(&mut connection, &QUERIES)?;
    let database = connection.query_database_properties()?;
    let mut details_by_object: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for row in QUERIES.iter().flat_map(|(label, ..)| views.get_rows(label)) {
        details_by_object
            .entry((row.get_text("label"), row.get_text("what")))
            .or_default()
            .insert(row.iter_values().skip(2).collect::<Vec<_>>().join(" "));
    }
    let lines = details_by_object
        .into_iter()
        .map(|((kind, object_name), details)| format!("{kind} {object_name}: {}", Vec::from_iter(details).join(", ")));
    Ok(lines.chain(SETTINGS.map(|setting| format!("the setting {setting}: {}", database.get_text(setting)))).collect())
}
