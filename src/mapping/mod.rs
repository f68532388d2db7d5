//! Matches the tables and columns of a source to those of a target, by name and by the job file's rules.

mod assignment;
pub mod columns;
pub mod identifiers;
pub mod rules;
mod table_matcher;

pub use assignment::{TableAssigner, TableAssignment};
pub use columns::{ColumnMapping, ConvertedBatch, MappedColumn, MappingSource};
pub use rules::{MappingRules, TableRules, compute_specificity};
pub use table_matcher::{TableIndex, TableMatcher};
