//! SQLite needs no trial loads: an import is one transaction, so a failure keeps the old rows.

use super::Connection;
use crate::engine::trial_load::TrialLoad;

impl TrialLoad for Connection {}
