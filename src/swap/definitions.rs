//! Compares the object definitions of the live and staging databases.

use anyhow::Result;

use crate::{
    engine::DatabaseSwap,
    error::{Diagnostic, diagnostic},
};

const MAX_EXCERPT_LENGTH: usize = 120;

/// One problem for each live definition that the staging database lacks.
pub fn compare_definitions(database_swap: &mut dyn DatabaseSwap) -> Result<Vec<Diagnostic>> {
    let [live_definitions, staging_definitions] = database_swap.list_object_definitions()?;
    let build_problem = |definition: &String| {
        let single_line = definition.split_whitespace().collect::<Vec<_>>().join(" ");
        let excerpt: String = single_line.chars().take(MAX_EXCERPT_LENGTH).collect();
        diagnostic!(SchemaMismatch, "the staging database lacks, or differs in, {excerpt}")
    };
    Ok(live_definitions.difference(&staging_definitions).map(build_problem).collect())
}
