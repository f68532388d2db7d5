//! Copies a database to any number of targets: an export to a temporary bundle, followed by an import.

use anyhow::Result;

use crate::{
    bundle::Bundle,
    engine::Database,
    error::ensure,
    export::{self, ExportOptions},
    import::{self, ImportMode, ImportOptions, ImportReport, ImportTarget, journal::recover},
    runtime::Context,
    schema::NamePattern,
};

/// How one run changes the job's table selection. The import rules were written for the job's whole selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectionOverride {
    None,
    /// It excludes more tables.
    Exclude,
    /// It has its own list of tables.
    Replace,
}

pub fn run(
    context: Context,
    source: &dyn Database,
    mut export_options: ExportOptions,
    mut targets: Vec<ImportTarget>,
    selection_override: SelectionOverride,
) -> Result<Vec<ImportReport>> {
    for ImportTarget { database, options: import } in &targets {
        import.settings.validate()?;
        let label = database.get_redacted_url();
        ensure!(
            import.settings.allow_origin || label != source.get_redacted_url(),
            ProtectedTarget,
            "{label} is the source";
            hint = "see --allow-origin"
        );
    }
    if targets.iter().all(|target| target.options.settings.dry_run) {
        export_options.before.clear();
    }
    let (bundle, _) = export::export_to_temp_bundle(context, source, export_options)?;
    for target in &mut targets {
        retain_matching_rules(&mut target.options, selection_override, &bundle);
        abort_interrupted_copy(context, target);
    }
    import::run(context, &bundle, &targets)
}

/// If the run selects a subset of the job's tables, removes the rules and patterns that match no table of `bundle`.
pub fn retain_matching_rules(options: &mut ImportOptions, selection_override: SelectionOverride, bundle: &Bundle) {
    if selection_override == SelectionOverride::None {
        return;
    }
    let matches_table = |pattern: &String| {
        let pattern = NamePattern::new(pattern);
        bundle.manifest.tables.iter().any(|entry| pattern.matches(&entry.table.name))
    };
    options.settings.tables.0.retain(|pattern, _| matches_table(pattern));
    options.table_selection.exclude.retain(matches_table);
    if selection_override == SelectionOverride::Replace {
        options.table_selection.table.clear();
    } else if options.table_selection.table.iter().any(matches_table) {
        // `--exclude` only removes tables, and an empty list would select every table.
        options.table_selection.table.retain(matches_table);
    }
}

/// An interrupted copy's bundle no longer exists, so in replace mode `--resume` aborts that import and starts again.
fn abort_interrupted_copy(context: Context, ImportTarget { database, options }: &ImportTarget) {
    let settings = &options.settings;
    if options.resume && settings.mode() == ImportMode::Replace && !settings.dry_run && !settings.stage {
        // On failure, the import reports the error for this target and continues with the others.
        let recovery = recover::run(context, *database, settings);
        if let Ok(Some(_)) = recovery {
            context.progress.report_note(&format!("{}: aborted the unfinished import", database.get_redacted_url()));
        }
    }
}
