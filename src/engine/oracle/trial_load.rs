//! Copies a table's definition into the session's first schema, for a trial load.

use anyhow::Result;

use super::{Connection, catalog_keys::PARTIAL_NULLS, write::TEMP_TABLE_PREFIX};
use crate::{
    engine::{
        self,
        trial_load::{self, TrialLoad, TrialRequest},
    },
    schema::{Index, Table},
};

impl TrialLoad for Connection {
    /// The copy has the prefix of temporary tables, so that the next import drops it if this one is killed.
    fn create_trial_table(&mut self, request: &TrialRequest) -> Result<Table> {
        let name = format!("{TEMP_TABLE_PREFIX}{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let copy = request.build_copy(engine::build_internal_table_name(Some(&self.schemas[0]), &name));
        trial_load::create_copy(self, &copy)?;
        Ok(copy)
    }

    fn has_custom_conflict_rule(&self, index: &Index) -> bool {
        index.native.contains_key(PARTIAL_NULLS)
    }
}
