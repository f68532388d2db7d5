//! The digest of the rows in a database table.

use anyhow::Result;

use crate::{
    batch::Batch,
    engine::{ReadRequest, Target},
    transform::{Digest, RowHasher},
};

pub fn read_digest(target: &mut dyn Target, request: &ReadRequest) -> Result<Digest> {
    let mut hasher = RowHasher::for_all_columns(request.columns);
    let mut digest = Digest::default();
    target.read(request, &mut |batch: Batch| {
        digest.add_rows(&hasher.hash(&batch));
        Ok(())
    })?;
    Ok(digest)
}
