//! Maps logical types to and from an engine's native types.

use super::TypeSample;
use crate::{
    schema::{Catalog, Column},
    transform::ColumnStatistics,
};

pub trait TypeMapper {
    /// The narrowest native type that stores another engine's `column` exactly. `statistics` describes the column's values,
    /// if known; `is_indexed` is set if a key or index uses the column.
    fn choose_native_type(&self, column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String;

    /// Sets the logical type and value constraints of a `column` that is yet to be created in `target`, from its
    /// native type and collation. For an unknown native type, the logical type is unchanged.
    fn resolve_column_type(&self, column: &mut Column, target: &Catalog);

    /// Whether `=` works on the column.
    fn supports_equality(&self, column: &Column) -> bool {
        use crate::schema::LogicalType::*;
        !matches!(
            column.logical_type,
            Json | Xml | Native | Any | Text { length: None, .. } | Binary { length: None, .. }
        )
    }

    /// Boundary values of every native type, for `ibb selftest`.
    fn list_type_samples(&self) -> &'static [TypeSample] {
        &[]
    }
}
