//! SQLite's row ids, storage classes, file identity and unenforced constraints.

mod files;
mod row_ids;
mod types;
