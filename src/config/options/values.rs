//! The command-line names and help texts of the jobs' enums, which do not depend on `clap` themselves.

use clap::{ValueEnum, builder::PossibleValue};

use crate::{
    bundle::{Compression, FormatName},
    compare::SourceSide,
    export::OnNew,
    external::{BlankRows, DecimalMark},
    import::{ConstraintMode, ImportMode, MissingTablePolicy, OrphanPolicy, TriggerMode, UnstagedTablePolicy},
    schema::Consistency,
};

/// Each `method = argument` after a variant's name calls that method of [`PossibleValue`].
macro_rules! impl_value_enum {
    ($name:ident { $($variant:ident = $text:literal $(, $method:ident = $argument:literal)*;)+ }) => {
        impl ValueEnum for $name {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),+]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $(Self::$variant => PossibleValue::new($text)$(.$method($argument))*,)+
                })
            }
        }
    };
}

impl_value_enum!(ImportMode {
    Insert = "insert", help = "Load into empty tables";
    Replace = "replace", help = "Delete the existing rows, then load";
    Append = "append", help = "Add only the rows that the target lacks";
    Sync = "sync", help = "Insert, update and delete only what differs, in one transaction";
    History = "history", help = "Keep every version of each row in a history table (SCD Type 2)";
});

impl_value_enum!(ConstraintMode {
    Rebuild = "rebuild", help = "Disable or drop them, load, then re-enable or rebuild them";
    Keep = "keep", help = "Leave them enforced, and load parents first";
});

impl_value_enum!(OrphanPolicy {
    Fail = "fail", help = "Fail before any change";
    Leave = "leave", help = "Load them, and leave their constraint unvalidated";
    Skip = "skip", help = "Skip them and their descendants, and save them to the reject file";
});

impl_value_enum!(TriggerMode {
    Disable = "disable";
    Fire = "fire";
});

impl_value_enum!(MissingTablePolicy {
    Error = "error";
    Skip = "skip";
});

impl_value_enum!(UnstagedTablePolicy {
    Fail = "fail", help = "Fail without swapping";
    KeepLive = "keep-live", help = "Copy the live rows to the staging database first";
    KeepStaged = "keep-staged", help = "Make the staging database's rows live";
});

impl_value_enum!(FormatName {
    Parquet = "parquet";
    Csv = "csv";
    Tsv = "tsv";
    Bcp = "bcp";
});

impl_value_enum!(Compression {
    None = "none";
    Zstd = "zstd";
    Gzip = "gzip";
});

impl_value_enum!(Consistency {
    Snapshot = "snapshot", help = "Read all tables from one consistent snapshot, without blocking writers where the engine allows";
    DatabaseSnapshot = "database-snapshot", help = "Read from a temporary database snapshot (SQL Server)";
    Lock = "lock", help = "Lock the tables against writes until the export ends";
    None = "none", help = "Read each table, and each chunk of a large table, at a different point in time";
});

impl_value_enum!(OnNew {
    Stop = "stop", help = "Fail before any row is read";
    Warn = "warn", help = "Export it, and print a warning";
    Include = "include", help = "Export it";
});

impl_value_enum!(SourceSide {
    Old = "old", help = "NEW is a target that OLD was imported into";
    New = "new", help = "OLD is a target that NEW was imported into";
    Both = "both", help = "They are two states of one source";
});

impl_value_enum!(BlankRows {
    Skip = "skip", help = "Ignore the row";
    Keep = "keep", help = "Load a row of NULLs";
});

impl_value_enum!(DecimalMark {
    Point = "point", help = "1,234.5", alias = ".";
    Comma = "comma", help = "1.234,5", alias = ",";
});
