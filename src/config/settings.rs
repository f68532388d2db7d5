//! The global flags. Their keys are at the top level of the job file.

use std::{num::NonZero, path::PathBuf};

use anyhow::Result;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{
    api::JobContext,
    error::{Classify, ErrorKind},
    runtime::Progress,
};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The number of concurrent connections to each database [default: the CPU cores, from 2 to 8]
    #[arg(long, short, global = true, value_name = "N")]
    pub jobs: Option<NonZero<usize>>,

    /// The memory limit [default: 512MB]
    #[arg(long, global = true, value_name = "SIZE")]
    pub memory: Option<String>,

    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,

    /// Print no progress
    #[arg(long, short, global = true)]
    pub quiet: bool,

    /// Print each step as it starts; twice, also each SQL statement and its duration, without literals
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,

    /// Append one JSON line for each step to this file
    #[arg(long, global = true, value_name = "FILE")]
    pub log: Option<PathBuf>,
}

impl Settings {
    pub fn resolve_context<'a>(&self, progress: &'a dyn Progress) -> Result<JobContext<'a>> {
        let mut context = JobContext { progress, ..JobContext::default() };
        context.jobs = self.jobs.map_or(context.jobs, NonZero::get);
        if let Some(memory) = &self.memory {
            let size = memory.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
            context.memory_bytes = size.context_as(ErrorKind::InvalidOption, "--memory takes a size such as 512MB")?;
        }
        Ok(context)
    }
}
