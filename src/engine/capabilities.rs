//! What an engine can do. Shared code reads these fields, and never tests an engine's name.

use crate::schema::LengthUnit;

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// DDL can be rolled back, together with the journal row that records it.
    pub transactional_ddl: bool,
    /// Only one connection can write, so an import is one transaction.
    pub single_writer: bool,
    /// The engine runs in this process, and a query can read only the database's own file.
    pub is_embedded: bool,
    /// Another session can read the committed rows of a table that a transaction has locked and changed.
    pub has_nonblocking_reads: bool,
    /// The server checks foreign keys on a connection that writes.
    pub enforces_foreign_keys: bool,
    /// Foreign keys are checked at the end of a load statement, not per row, so one statement can load a
    /// self-referencing table.
    pub checks_keys_after_load: bool,
    /// A table can have a check that its existing rows violate.
    pub supports_unvalidated_checks: bool,
    pub supports_tables_without_columns: bool,
    /// `INSERT … SELECT` can give values to a `GENERATED ALWAYS` identity.
    pub can_override_identity: bool,
    /// Arithmetic on decimals is exact, not binary floating point.
    pub has_decimal_arithmetic: bool,
    /// `EXISTS` runs its subquery once for each row instead of becoming a join. It therefore needs an
    /// index, or must be written as `(a, b) IN (SELECT …)`.
    pub lacks_semi_join: bool,
    /// The server accepts only one statement or procedural block per call, so scripts must be split.
    pub requires_single_statements: bool,
    /// Square brackets quote names.
    pub bracket_quotes: bool,
    /// The case to which unquoted identifiers are folded.
    pub identifier_case: Option<IdentifierCase>,
    /// In `identifier_length_unit`.
    pub max_identifier_length: usize,
    pub identifier_length_unit: LengthUnit,
    pub schema_model: SchemaModel,
    /// The schema that every new database has, which the output of `ibb schema` uses.
    pub default_schema: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentifierCase {
    Lower,
    Upper,
}

/// What a schema is to an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaModel {
    /// Table names have no schema.
    NoSchemas,
    /// A namespace inside a database, whose name is meaningful in another database.
    Namespace,
    /// The objects of one user. It takes the role of a database.
    PerUser,
}
