//! Loads a bundle into any number of targets, as many concurrently as `--memory` allows. Each target has its own
//! thread, so a slow or failed target neither blocks nor rolls back the others.

mod bulk;
mod connection;
mod ddl;
mod dispatch;
pub mod guards;
mod importer;
pub mod incremental;
mod job_hash;
pub mod journal;
mod load_policy;
mod mask_requirement;
mod memory;
mod notes;
mod options;
mod part_cache;
mod preflight;
pub mod report;
mod row_reader;
mod schema_mapping;
mod sequences;
mod table_mapping;
#[cfg(test)]
mod tests;
mod verification;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use anyhow::Result;
use importer::Importer;
pub use journal::{
    find_internal_table,
    records::{ImportPhase, ImportRecord, PendingImport},
};
pub use mask_requirement::MaskRequirement;
use memory::MemoryPlan;
pub use options::*;
use part_cache::SharedPartReader;
pub use report::{ImportPreview, ImportReport, PlannedTable, TableImportReport, TargetState};
pub use schema_mapping::generate_schema_script;

use crate::{
    bundle::{Bundle, verify},
    engine::Database,
    error::{Error, diagnostic, ensure},
    runtime::{self, Context, MemoryBudget},
};

pub struct ImportTarget<'a> {
    pub database: &'a dyn Database,
    pub options: ImportOptions,
}

/// Fails only if the bundle or the options are invalid. Each target's result is in its report.
pub fn run(context: Context, bundle: &Bundle, targets: &[ImportTarget]) -> Result<Vec<ImportReport>> {
    let mut selected_tables = BTreeMap::new();
    for ImportTarget { options, .. } in targets {
        options.settings.validate()?;
        selected_tables.extend(
            table_mapping::list_selected_tables(&bundle.manifest, options)?
                .into_iter()
                .map(|(entry, _)| (&entry.table.name, entry)),
        );
    }
    let imported_tables: Vec<_> = selected_tables.into_values().collect();
    let memory_plan = MemoryPlan::new(context, bundle, &imported_tables, targets)?;
    let integrity_errors = verify::verify_parts(context, bundle, &imported_tables)?;
    ensure!(
        integrity_errors.is_empty(),
        InvalidBundle,
        "{} is damaged:\n  {}",
        bundle.label,
        integrity_errors.join("\n  ")
    );

    let has_multiple_targets = targets.len() > 1;
    let part_reader = SharedPartReader::new(bundle, memory_plan.shared_bytes, context);
    let context = Context { memory: MemoryBudget::new(memory_plan.bytes_per_target), ..context };
    let import_target = |ImportTarget { database, options }: &ImportTarget| {
        let started = Instant::now();
        let mut staging_database = None;
        let mut report = ImportReport { target: database.get_redacted_url(), ..ImportReport::default() };
        let mut import = || {
            if options.settings.stage {
                let staging_database = staging_database.insert(crate::swap::get_or_create_staging_database(
                    context,
                    *database,
                    options.settings.build_connect_options(),
                    options.settings.dry_run,
                )?);
                report.target = staging_database.get_redacted_url();
            }
            Importer::open(
                context,
                &part_reader,
                staging_database.as_deref().unwrap_or(*database),
                options,
                has_multiple_targets,
                &mut report,
            )?
            .run()
        };
        let result = import();
        report.ok = result.is_ok();
        report.error = result.err().map(Error::from);
        (ImportReport { seconds: started.elapsed().as_secs_f64(), ..report }, staging_database)
    };
    let results = runtime::map_on_threads(memory_plan.concurrent_target_count, targets, |target| {
        let build_panic_report = |_| ImportReport {
            target: target.database.get_redacted_url(),
            state: TargetState::Unfinished,
            error: Some(diagnostic!(Internal, "internal error"; hint = "please report it, and see ibb status").into()),
            ..ImportReport::default()
        };
        Ok(catch_unwind(AssertUnwindSafe(|| import_target(target)))
            .unwrap_or_else(|panic| (build_panic_report(panic), None)))
    })?;
    let (reports, staging_databases): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    for ((target, report), staging_database) in targets.iter().zip(&reports).zip(&staging_databases) {
        let is_pending =
            report.state == TargetState::AlreadyLoaded || has_multiple_targets && report.state == TargetState::Loaded;
        if is_pending && reports.iter().all(|report| report.ok) && !target.options.settings.dry_run {
            // If this fails, the next --resume of the same bundle skips a target that already contains it.
            journal::recover::mark_all_targets_finished(
                staging_database.as_deref().unwrap_or(target.database),
                &target.options.settings,
            )
            .ok();
        }
    }
    Ok(reports)
}
