//! Detects changes that triggers make to the imported tables.
//!
//! The expected rows are read from the server, so that neither `coerce` rules nor values that the server normalizes,
//! such as binary JSON, count as differences.

use anyhow::Result;

use super::{
    staging_table::{RowOperation, StagingTable},
    target_table::TargetTable,
};
use crate::{
    engine::{ReadRequest, Target},
    error::ensure,
    transform::Digest,
};

/// The digest that some rows of a table must have once its staged changes are applied.
pub struct ExpectedRows<'a> {
    target_table: &'a TargetTable<'a>,
    /// Selects those rows; `None` for all.
    condition: Option<String>,
    /// Also includes `replaced_digest`, since digests can only be added.
    digest: Digest,
    /// The digest of the old rows that the changes update or delete.
    replaced_digest: Digest,
}

impl<'a> ExpectedRows<'a> {
    /// Expects the rows that `staging_table` does not modify, and those that it writes.
    pub fn read_whole_table(
        target: &mut dyn Target,
        target_table: &'a TargetTable<'a>,
        staging_table: Option<&StagingTable>,
    ) -> Result<Self> {
        let mut digest = read_table_digest(target, target_table, None)?;
        let mut replaced_digest = Digest::default();
        if let Some(staging_table) = staging_table {
            digest.merge(read_staged_digest(target, staging_table)?);
            let condition = staging_table.build_staged_condition(
                &staging_table.target_qualifier,
                &[RowOperation::Update, RowOperation::UpdateKey, RowOperation::Delete],
            );
            replaced_digest = read_table_digest(target, target_table, Some(&condition))?;
        }
        Ok(Self { target_table, condition: None, digest, replaced_digest })
    }

    /// Only the rows that `staging_table` inserts, since other sessions may write to the table.
    pub fn read_inserted_rows(target: &mut dyn Target, staging_table: &StagingTable<'a>) -> Result<Self> {
        let condition =
            Some(staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Insert]));
        let digest = read_staged_digest(target, staging_table)?;
        Ok(Self { target_table: staging_table.target_table, condition, digest, replaced_digest: Digest::default() })
    }

    pub fn verify(&self, target: &mut dyn Target) -> Result<()> {
        let mut actual = read_table_digest(target, self.target_table, self.condition.as_deref())?;
        actual.merge(self.replaced_digest);
        ensure!(actual == self.digest, VerificationFailed, "the table does not read back as the bundle's rows");
        Ok(())
    }
}

fn read_table_digest(target: &mut dyn Target, target_table: &TargetTable, condition: Option<&str>) -> Result<Digest> {
    let mut hasher = target_table.get_projection().create_hasher();
    let mut digest = Digest::default();
    target_table.read_rows(target, &target_table.list_mapped_columns(), condition, |batch| {
        digest.add_rows(&hasher.hash(&batch));
        Ok(())
    })?;
    Ok(digest)
}

fn read_staged_digest(target: &mut dyn Target, staging_table: &StagingTable) -> Result<Digest> {
    let columns = staging_table.get_temp_columns(&staging_table.target_table.list_mapped_columns());
    let written_filter = staging_table.build_operation_filter(&[
        RowOperation::Insert,
        RowOperation::Update,
        RowOperation::UpdateKey,
        RowOperation::Reinsert,
    ]);
    let mut hasher = staging_table.target_table.get_projection().create_hasher();
    let mut digest = Digest::default();
    target.read(
        &ReadRequest { filter: Some(&written_filter), ..ReadRequest::from_table(&staging_table.temp_table, &columns) },
        &mut |batch| {
            digest.add_rows(&hasher.hash(&batch));
            Ok(())
        },
    )?;
    Ok(digest)
}
