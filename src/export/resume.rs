//! Checkpoints that let `export --resume` keep the tasks that an interrupted export finished.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    ExportOptions, ExportPlan, ExportTask,
    resume_digest::{self, digest_rules},
};
use crate::{
    bundle::{BundleWriter, PartFormat, WrittenParts, crypto::secret_verifier},
    engine::Source,
    error::ensure,
    runtime::{Context, failpoint},
    schema::Consistency,
};

const PLAN_CHECKPOINT_NAME: &str = "plan";
/// Reading a smaller task again is faster than writing its checkpoint.
const MIN_CHECKPOINT_BYTES: u64 = 32 << 10;

#[derive(Serialize, Deserialize)]
struct PlanCheckpoint {
    source: String,
    format: PartFormat,
    consistency: Consistency,
    created: String,
    position: BTreeMap<String, String>,
    rules: String,
    #[serde(rename = "shapes")]
    schema_digest: String,
    #[serde(rename = "pieces")]
    tasks: Vec<ExportTask>,
}

/// A plain digest of the rules would let an attacker test guesses of the mask key, or of a masked value in a filter.
fn has_secret_rules(options: &ExportOptions) -> bool {
    options.mask_key.is_some() || options.has_masks()
}

fn has_same_rules(options: &ExportOptions, recorded_rules: &str) -> bool {
    let digest = digest_rules(options);
    if has_secret_rules(options) {
        secret_verifier::verify_secret(&digest, recorded_rules)
    } else {
        digest == recorded_rules
    }
}

fn digest_schemas(plan: &ExportPlan) -> String {
    resume_digest::digest_schemas(plan.tables.iter().map(|table| &table.entry))
}

pub struct Checkpoints<'a> {
    writer: &'a BundleWriter,
    plan: &'a ExportPlan,
    options: &'a ExportOptions,
    is_plan_recorded: Mutex<bool>,
}

impl<'a> Checkpoints<'a> {
    pub fn start(writer: &'a BundleWriter, plan: &'a ExportPlan, options: &'a ExportOptions) -> Result<Self> {
        let checkpoints = Self { writer, plan, options, is_plan_recorded: Mutex::new(plan.is_resumed) };
        // Creating a verifier is deliberately slow, so it is deferred until there is a task to checkpoint.
        if !has_secret_rules(options) {
            checkpoints.record_plan()?;
        }
        Ok(checkpoints)
    }

    fn record_plan(&self) -> Result<()> {
        let mut is_recorded = self.is_plan_recorded.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_recorded || self.writer.is_temporary() {
            return Ok(());
        }
        let digest = digest_rules(self.options);
        let manifest = &self.plan.manifest;
        let checkpoint = PlanCheckpoint {
            source: manifest.origin.fingerprint.clone(),
            format: manifest.format.clone(),
            consistency: manifest.consistency,
            created: manifest.created.clone(),
            position: manifest.position.clone(),
            rules: if has_secret_rules(self.options) { secret_verifier::create_verifier(&digest)? } else { digest },
            schema_digest: digest_schemas(self.plan),
            tasks: self.plan.tasks.clone(),
        };
        self.writer.write_checkpoint(PLAN_CHECKPOINT_NAME, &checkpoint)?;
        *is_recorded = true;
        Ok(())
    }

    pub fn record_finished(&self, task: &ExportTask, written: &WrittenParts) -> Result<()> {
        let stored_bytes: u64 = written.parts.iter().map(|part| part.size_bytes).sum();
        if stored_bytes >= MIN_CHECKPOINT_BYTES && !self.writer.is_temporary() {
            self.record_plan()?;
            self.writer.write_checkpoint(&get_checkpoint_name(task), written)?;
        }
        failpoint::trigger_failpoint("piece-exported")
    }

    pub fn find_finished(&self, task: &ExportTask) -> Result<Option<WrittenParts>> {
        let written: Option<WrittenParts> =
            if self.plan.is_resumed { self.writer.read_checkpoint(&get_checkpoint_name(task))? } else { None };
        Ok(written.filter(|written| written.parts.iter().all(|part| self.writer.is_intact(part))))
    }
}

fn get_checkpoint_name(task: &ExportTask) -> String {
    format!("{}-{}", task.table_index, task.segment_index)
}

/// Restores the plan of the interrupted export, and resumes its snapshot on `source`. Returns `None` if there is
/// nothing to resume; `source` then has no snapshot yet.
pub fn restore_plan(
    context: Context,
    writer: &BundleWriter,
    source: &mut dyn Source,
    format: &PartFormat,
    options: &ExportOptions,
) -> Result<Option<ExportPlan>> {
    let Some(checkpoint) = writer.read_checkpoint::<PlanCheckpoint>(PLAN_CHECKPOINT_NAME)? else {
        // Task checkpoints without a plan cannot be validated, and a later resume would treat them as this export's.
        writer.abort();
        return Ok(None);
    };
    let restart = |reason: &str| {
        context.progress.report_note(&format!("starting again, because {reason}"));
        writer.abort();
        Ok(None)
    };
    let origin = source.get_origin()?;
    let consistency = options.read_options.consistency;
    if origin.fingerprint != checkpoint.source
        || *format != checkpoint.format
        || consistency != checkpoint.consistency
        || !has_same_rules(options, &checkpoint.rules)
    {
        return restart("the unfinished export had another source, format, consistency, rule or mask key");
    }
    let Some(snapshot) =
        source.resume_snapshot(consistency, &options.table_selection.to_selection(), &checkpoint.position)?
    else {
        return restart(
            "the snapshot of the unfinished export no longer exists; only --consistency none can mix points in time",
        );
    };
    let mut plan = ExportPlan::from_snapshot(context, source, snapshot, origin, format.clone(), options)?;
    ensure!(
        digest_schemas(&plan) == checkpoint.schema_digest,
        SchemaMismatch,
        "the tables or columns differ from those of the unfinished export";
        hint = "run it without --resume"
    );
    plan.manifest.created = checkpoint.created;
    plan.manifest.position = checkpoint.position;
    plan.tasks = checkpoint.tasks;
    plan.is_resumed = true;
    context.progress.report_note("resuming the unfinished export");
    Ok(Some(plan))
}
