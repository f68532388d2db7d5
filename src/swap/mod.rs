//! The parts of a blue/green swap that need no journal: the staging database, its comparison with the live database,
//! and the exchange of the two. `cutover` decides which targets to swap.

mod definitions;
mod exchange;
mod staging;
pub mod unstaged;

pub use definitions::compare_definitions;
pub use exchange::{ExchangeTarget, swap_all_targets};
pub use staging::{get_or_create_staging_database, get_staging_database};
