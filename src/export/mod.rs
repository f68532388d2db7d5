//! Writes a database's tables to a bundle, from one consistent snapshot.

mod drift;
mod options;
mod plan;
mod rate_limit;
mod resume;
mod resume_digest;
mod rules;
mod table_plan;
mod transfer;

use std::time::Instant;

use anyhow::{Context as _, Result};
use plan::{ExportPlan, ExportTask};
use rate_limit::ExportLimiter;
use resume::Checkpoints;
use transfer::ExportTransfer;

use crate::{
    bundle::{Bundle, BundleWriter, Manifest, TempBundle},
    engine::{ConnectOptions, Database, hooks},
    error::{DatabaseErrorKind, Diagnostic},
    runtime::{Context, StepCompleted, failpoint},
    schema::Consistency,
};

pub use drift::{OnNew, SchemaBaseline, check_drift};
pub use options::{ExportOptions, ReadOptions, Secret};
pub use rules::{AddedColumn, ColumnTemplate, ExportTableRules};
pub use table_plan::{TableInventory, TableReader, list_table_inventories};

pub fn run(context: Context, database: &dyn Database, location: &str, options: &ExportOptions) -> Result<Manifest> {
    context.cancellation.fail_if_cancelled()?;
    let format = options.format.resolve()?;
    let limiter = ExportLimiter::new(&options.read_options);
    let _redaction = options.redact_quoted_names();
    context.start_step(&database.get_redacted_url(), "plan export", "");
    let mut source = database.connect_source()?;
    let writer = BundleWriter::create_or_resume(location, &options.storage, &options.resume_options)?;
    let prepare = || {
        limiter.register_canceller(&mut *source)?;
        let plan = match resume::restore_plan(context, &writer, &mut *source, &format, options)? {
            Some(plan) => plan,
            None => {
                run_hooks(context, database, options)?;
                ExportPlan::new(context, &mut *source, format.clone(), options)?
            }
        };
        check_drift(&plan.tables, &plan.manifest.sequences, options, context.progress)?;
        Ok(plan)
    };
    let plan = limiter.run_with_deadline(prepare).inspect_err(|_| {
        if !options.resume_options.resume {
            writer.abort();
        }
    })?;
    let consistency = plan.manifest.consistency;
    let position = plan.manifest.position.clone();
    // If the connection fails, assume that the snapshot is still valid, and keep the checkpoints.
    let is_snapshot_expired = || {
        let snapshot = database.connect_source().and_then(|mut source| {
            source.resume_snapshot(consistency, &options.table_selection.to_selection(), &position)
        });
        matches!(snapshot, Ok(None))
    };
    let write_bundle = || {
        let checkpoints = Checkpoints::start(&writer, &plan, options)?;
        let transfer =
            ExportTransfer { context, writer: &writer, plan: &plan, checkpoints: &checkpoints, limiter: &limiter };
        let written = limiter.run_with_deadline(|| transfer.run(source))?;
        let restrictions = plan.get_restrictions(options);
        let manifest = plan.into_manifest(written);
        context.start_step(&database.get_redacted_url(), "write manifest", "");
        failpoint::trigger_failpoint("before-manifest")?;
        context.cancellation.fail_if_cancelled()?;
        if let Some(reason) = writer.publish(&manifest, restrictions)? {
            context
                .progress
                .report_note(&format!("removed the files of the previous bundle at once, because {reason}"));
        }
        Ok(manifest)
    };
    write_bundle().inspect_err(|error| {
        if consistency != Consistency::None
            && (DatabaseErrorKind::from_error(error) != DatabaseErrorKind::Transient || is_snapshot_expired())
        {
            writer.abort();
        }
    })
}

/// Exports to a bundle that is deleted on drop. Also returns the manifest that still has the value constraints.
pub fn export_to_temp_bundle(
    context: Context,
    database: &dyn Database,
    options: ExportOptions,
) -> Result<(Bundle, Manifest)> {
    let temporary = TempBundle::new()?;
    let options = ExportOptions {
        storage: temporary.build_write_options(),
        format: Default::default(),
        resume_options: Default::default(),
        ..options
    };
    let manifest = run(context, database, temporary.location(), &options)?;
    Ok((temporary.open(&database.get_redacted_url())?, manifest))
}

/// An estimate of what an export would write.
pub struct ExportEstimate {
    /// Has no parts.
    pub manifest: Manifest,
    /// The server's estimates for each table, before any filter.
    pub row_counts: Vec<u64>,
    pub table_sizes: Vec<u64>,
    pub problems: Vec<Diagnostic>,
}

/// Reads no rows, runs no hook, and takes no lock that blocks writers.
pub fn estimate_export(context: Context, database: &dyn Database, options: &ExportOptions) -> Result<ExportEstimate> {
    let mut source = database.connect_source()?;
    let _redaction = options.redact_quoted_names();
    let origin = source.get_origin()?;
    let requested_consistency = options.read_options.consistency;
    let non_blocking_consistency =
        if requested_consistency == Consistency::Snapshot { requested_consistency } else { Consistency::None };
    let snapshot = source.begin_snapshot(non_blocking_consistency, &options.table_selection.to_selection())?;
    let plan = ExportPlan::from_snapshot(context, &mut *source, snapshot, origin, options.format.resolve()?, options)?;
    let drift = check_drift(&plan.tables, &plan.manifest.sequences, options, context.progress);
    let errors = [drift, hooks::check_hooks(&options.before, database.dialect())].into_iter().filter_map(Result::err);
    let (row_counts, table_sizes) = plan
        .tables
        .iter()
        .map(|table| (table.get_source_table().estimated_row_count, table.get_source_table().estimated_bytes))
        .unzip();
    let problems = errors.map(|error| Diagnostic::from(&error)).collect();
    Ok(ExportEstimate {
        manifest: Manifest { consistency: requested_consistency, ..plan.into_manifest(Vec::new()) },
        row_counts,
        table_sizes,
        problems,
    })
}

fn run_hooks(context: Context, database: &dyn Database, options: &ExportOptions) -> Result<()> {
    if !options.before.is_empty() {
        context.start_step(&database.get_redacted_url(), "before", "");
        let started = Instant::now();
        hooks::run_hooks(&options.before, &mut *database.connect_target(ConnectOptions::default())?)
            .context("[export] before")?;
        let elapsed = started.elapsed();
        context.progress.report_step(StepCompleted {
            database: &database.get_redacted_url(),
            step: "before",
            elapsed,
            ..StepCompleted::default()
        });
    }
    Ok(())
}
