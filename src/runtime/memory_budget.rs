//! Divides `--memory`. Every share is listed here, so that a test can add up those that exist at the same time.

/// The bytes that a job, or one target of an import, may use.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    total_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum MemoryShare {
    /// All workers that read or decode rows.
    Workers,
    /// An export's workers, with the parts that they are encoding.
    ExportWorkers,
    /// The decoded parts that the targets of an import share.
    SharedParts,
    /// All targets that an import is loading at one time.
    ImportTargets,
    /// The page cache of an embedded engine.
    EngineCache,
    /// The most for a set of keys in a preflight check.
    MaxKeySet,
    /// The size of such a set where more passes over the bundle cost little.
    PreferredKeySet,
    /// Each external sorter of a diff.
    Sorter,
    /// The decoded parts of each side of a comparison.
    PartCache,
    /// The rows that a comparison is reporting.
    ReportedRows,
    /// Each part of a delta that is being written.
    DeltaPart,
    /// The longest record of a delimited file.
    TextRecord,
}

impl MemoryShare {
    /// Each share is a number of these equal units.
    const UNIT_COUNT: usize = 48;

    fn count_units(self) -> usize {
        match self {
            Self::ExportWorkers | Self::ImportTargets => 32,
            Self::Workers | Self::MaxKeySet => 24,
            Self::SharedParts => 16,
            Self::PreferredKeySet | Self::TextRecord => 12,
            Self::EngineCache | Self::ReportedRows => 6,
            Self::PartCache | Self::DeltaPart => 3,
            Self::Sorter => 2,
        }
    }
}

impl MemoryBudget {
    pub fn new(total_bytes: usize) -> Self {
        Self { total_bytes }
    }

    pub fn total_bytes(self) -> usize {
        self.total_bytes
    }

    pub fn get_share_bytes(self, share: MemoryShare) -> usize {
        self.total_bytes / MemoryShare::UNIT_COUNT * share.count_units()
    }

    /// The budget that remains beside `reserved_bytes`.
    pub fn without_bytes(self, reserved_bytes: usize) -> Self {
        Self::new(self.total_bytes.saturating_sub(reserved_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::{MemoryShare::*, *};

    #[test]
    fn simultaneous_shares_fit_in_the_budget() {
        let budget = MemoryBudget::new(512_000_000);
        for shares in [
            &[ImportTargets, SharedParts][..],
            &[Workers, MaxKeySet],
            &[Workers, PreferredKeySet, EngineCache],
            &[Workers, EngineCache, Sorter, Sorter, Sorter, Sorter],
            &[Workers, PartCache, PartCache, ReportedRows, Sorter, Sorter, Sorter, Sorter],
            &[Workers, PartCache, PartCache, DeltaPart, DeltaPart, Sorter, Sorter, Sorter, Sorter],
            &[Workers, TextRecord],
        ] {
            let used_bytes: usize = shares.iter().map(|&share| budget.get_share_bytes(share)).sum();
            assert!(used_bytes <= budget.total_bytes(), "{shares:?}");
        }
    }
}
