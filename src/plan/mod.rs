//! A dry run of an import, or of an export followed by an import. No database is modified.

mod order;

use anyhow::Result;
use order::compute_load_order;

use crate::{
    bundle::{Bundle, Manifest, TempBundle},
    copy::{self, SelectionOverride},
    engine::Database,
    export::{self, ExportOptions},
    import::{self, ImportMode, ImportPreview, ImportReport, ImportTarget, PlannedTable},
    inputs::FileInput,
    runtime::Context,
    schema::{Consistency, TableSelection},
};

pub struct Plan {
    /// The location of the bundle, or the URL of the source database.
    pub label: String,
    /// The order that follows from the input's own foreign keys.
    pub load_order: Vec<PlannedTable>,
    /// The export's requirements and problems, if the input is a database.
    pub export: ImportPreview,
    /// The dry run on each target.
    pub reports: Vec<ImportReport>,
}

/// `selection` applies to [`Plan::load_order`]. Each target has its own.
pub fn plan_import(
    context: Context,
    input: &FileInput,
    selection: &TableSelection,
    targets: Vec<ImportTarget>,
) -> Result<Plan> {
    let bundle = input.open_for_import(context, &targets)?;
    selection.validate(bundle.manifest.tables.iter().map(|entry| &entry.table.name))?;
    let table_sizes: Vec<_> = bundle.manifest.tables.iter().map(|entry| entry.sum_part_bytes()).collect();
    let load_order = compute_load_order(&bundle.manifest, &table_sizes, selection);
    let reports = check_targets(context, &bundle, targets)?;
    Ok(Plan { label: bundle.label.clone(), load_order, export: ImportPreview::default(), reports })
}

/// Reads the source's rows only for an incremental mode, whose plan depends on which rows differ.
pub fn plan_copy(
    context: Context,
    source: &dyn Database,
    export_options: ExportOptions,
    mut targets: Vec<ImportTarget>,
    selection_override: SelectionOverride,
) -> Result<Plan> {
    let estimate = export::estimate_export(context, source, &export_options)?;
    let export = ImportPreview { problems: estimate.problems, ..describe_export_requirements(&export_options) };
    let is_bulk =
        |target: &ImportTarget| matches!(target.options.settings.mode(), ImportMode::Insert | ImportMode::Replace);
    let rows_unknown = targets.iter().all(is_bulk);
    let bundle = if rows_unknown {
        let bundle = create_bundle_without_parts(&estimate.manifest, &estimate.row_counts, &source.get_redacted_url())?;
        context
            .progress
            .report_note("sizes are the server's estimates, and no value is checked; ibb copy --dry-run checks them");
        bundle
    } else {
        export::export_to_temp_bundle(context, source, ExportOptions { before: Vec::new(), ..export_options })?.0
    };
    for ImportTarget { options, .. } in &mut targets {
        options.settings.rows_unknown = rows_unknown;
        copy::retain_matching_rules(options, selection_override, &bundle);
    }
    let load_order = compute_load_order(&bundle.manifest, &estimate.table_sizes, &TableSelection::default());
    let reports = check_targets(context, &bundle, targets)?;
    Ok(Plan { label: bundle.label.clone(), load_order, export, reports })
}

fn create_bundle_without_parts(manifest: &Manifest, row_counts: &[u64], label: &str) -> Result<Bundle> {
    let temporary = TempBundle::new()?;
    temporary.create_writer()?.finish(manifest)?;
    let mut bundle = temporary.open(label)?;
    for (entry, &row_count) in bundle.manifest.tables.iter_mut().zip(row_counts) {
        entry.row_count = row_count;
    }
    Ok(bundle)
}

fn check_targets(context: Context, bundle: &Bundle, mut targets: Vec<ImportTarget>) -> Result<Vec<ImportReport>> {
    if targets.is_empty() {
        return Ok(Vec::new());
    }
    for target in &mut targets {
        target.options.settings.dry_run = true;
    }
    import::run(context, bundle, &targets)
}

/// The privileges that an export requires on the source, and the sessions that it blocks.
fn describe_export_requirements(options: &ExportOptions) -> ImportPreview {
    let consistency = options.read_options.consistency;
    let privileges = [
        (true, "read the exported tables"),
        (consistency == Consistency::Lock, "lock them"),
        (consistency == Consistency::DatabaseSnapshot, "create and drop a database snapshot"),
        (!options.before.is_empty(), "run the SQL of [export] before"),
    ];
    let locking_impact = match consistency {
        Consistency::Snapshot => {
            "changes to the tables' structure wait until it ends, and so do writers where readers block them"
        }
        Consistency::DatabaseSnapshot => "nobody",
        Consistency::Lock => "writers to the exported tables wait until it ends",
        Consistency::None => {
            "changes to a table's structure wait while it is read, and so do writers where readers block them"
        }
    };
    let privileges = privileges
        .into_iter()
        .filter(|(is_required, _)| *is_required)
        .map(|(_, privilege)| privilege.to_owned())
        .collect();
    ImportPreview {
        required_privileges: privileges,
        locking_impact: locking_impact.to_owned(),
        ..ImportPreview::default()
    }
}
