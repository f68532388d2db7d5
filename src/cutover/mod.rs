//! Blue/green swap: makes the staging database live on all targets or on none. Each target's state is read from the
//! journals of its two databases, so running the swap again completes an interrupted one.

mod live_rows;

use anyhow::{Context as _, Result};
use serde::Serialize;

use crate::{
    engine::{ConnectOptions, Database, DatabaseSwap},
    error::{Diagnostic, bail, diagnostic, ensure, fail_on_problems},
    import::{
        ImportRecord, ImportSettings, ImportTarget, UnstagedTablePolicy,
        journal::recover::{self, JournalStatus},
    },
    runtime::{self, Context, failpoint, format_count},
    schema::QualifiedName,
    swap::{
        self, ExchangeTarget,
        unstaged::{self, DefinitionSide, TableChecksum, UnstagedTable},
    },
};

#[derive(Debug, Serialize)]
pub struct SwapReport {
    pub target: String,
    /// `false` if an earlier, interrupted swap had already swapped this target.
    #[serde(rename = "exchanged")]
    pub was_swapped: bool,
    /// The bundle that is live now, if ibb loaded it.
    pub bundle: Option<String>,
    pub created: Option<String>,
    /// How the unstaged tables that differed were handled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

struct SwapTarget<'a> {
    label: String,
    settings: &'a ImportSettings,
    connect_options: ConnectOptions,
    database_swap: Box<dyn DatabaseSwap>,
    live_record: ImportRecord,
    staging_record: ImportRecord,
    was_interrupted: bool,
    problems: Vec<Diagnostic>,
    notes: Vec<String>,
    /// The live and the staging journal, each only if a less privileged role can write to it.
    exposed_journals: [Option<QualifiedName>; 2],
    unstaged_tables: Vec<UnstagedTable>,
    /// The checksums of `unstaged_tables` in the live database, before the swap.
    live_checksums: Vec<TableChecksum>,
}

pub fn run(context: Context, targets: &[ImportTarget], is_rollback: bool) -> Result<Vec<SwapReport>> {
    let targets: Vec<_> = targets.iter().collect();
    let mut swap_targets = runtime::map_on_threads(targets.len(), &targets, |&ImportTarget { database, options }| {
        SwapTarget::open(*database, &options.settings).with_context(|| database.get_redacted_url())
    })?;
    let records = swap_targets.iter().flat_map(|swap_target| [&swap_target.live_record, &swap_target.staging_record]);
    let newest_record = records.max_by_key(|record| &record.created).cloned().unwrap_or_default();
    ensure!(!newest_record.bundle.is_empty(), PreconditionFailed, "nothing has been staged"; hint = "run ibb import --stage first");
    let needs_swap = |swap_target: &SwapTarget| (swap_target.live_record.bundle == newest_record.bundle) == is_rollback;
    let problems = swap_targets.iter().flat_map(|swap_target| {
        let problems = if needs_swap(swap_target) {
            swap_target.check_preconditions(&newest_record, is_rollback)
        } else {
            Vec::new()
        };
        problems
            .into_iter()
            .map(|problem| Diagnostic { message: format!("{}: {}", swap_target.label, problem.message), ..problem })
    });
    fail_on_problems(&problems.collect::<Vec<_>>()).context("nothing was swapped")?;
    let swap_flags: Vec<_> = swap_targets.iter().map(needs_swap).collect();
    if !swap_flags.contains(&true) && !swap_targets.iter().any(|swap_target| swap_target.was_interrupted) {
        if is_rollback {
            bail!(PreconditionFailed, "nothing was swapped: the live database already contains the older bundle");
        }
        bail!(
            PreconditionFailed,
            "nothing was swapped: no staging database is newer than the live database, which contains the bundle of {}",
            newest_record.created
        );
    }
    let mut targets_to_swap: Vec<_> = swap_targets
        .iter_mut()
        .zip(&swap_flags)
        .filter(|(_, swap_flags)| **swap_flags)
        .map(|(swap_target, _)| swap_target)
        .collect();
    // One at a time, because each may use all of --memory.
    let errors = targets_to_swap.iter_mut().filter_map(|swap_target| {
        let error = swap_target.reconcile_unstaged_tables(context, is_rollback).err()?;
        Some(Diagnostic::from(&error.context(swap_target.label.clone())))
    });
    fail_on_problems(&errors.collect::<Vec<_>>()).context("nothing was swapped")?;
    failpoint::trigger_failpoint("swap-checked")?;
    targets_to_swap.iter().for_each(|swap_target| context.start_step(&swap_target.label, "swap", ""));
    swap::swap_all_targets(&mut targets_to_swap)?;
    let build_report = |(swap_target, was_swapped): (SwapTarget, bool)| {
        let live = Some(if was_swapped { swap_target.staging_record } else { swap_target.live_record })
            .filter(|record| !record.bundle.is_empty());
        let (bundle, created) = live.map(|record| (record.bundle, record.created)).unzip();
        SwapReport { target: swap_target.label, was_swapped, bundle, created, notes: swap_target.notes }
    };
    Ok(swap_targets.into_iter().zip(swap_flags).map(build_report).collect())
}

fn read_status(
    database: &dyn Database,
    connect_options: ConnectOptions,
    settings: &ImportSettings,
) -> Result<JournalStatus> {
    recover::read_status(&mut *database.connect_target(connect_options)?, settings)
}

impl<'a> SwapTarget<'a> {
    fn open(database: &dyn Database, settings: &'a ImportSettings) -> Result<Self> {
        let connect_options = ConnectOptions { create_if_missing: false, ..settings.build_connect_options() };
        let mut database_swap = database.open_swap(connect_options)?;
        ensure!(
            database_swap.try_advisory_lock()?,
            ImportInProgress,
            "cannot acquire the swap lock: another ibb swap is running on this database"
        );
        let was_interrupted = database_swap.recover_interrupted_swap()?;
        let staging = read_status(&*swap::get_staging_database(&mut *database_swap)?, connect_options, settings)?;
        let live = read_status(&*database_swap.get_live_database()?, connect_options, settings)?;
        let exposed_journals = [&live, &staging].map(|status| (!status.is_trusted).then(|| status.journal.clone()));
        let live = live.contents;
        let staging = staging.contents;
        let mut problems = database_swap.check_preconditions()?;
        if staging.pending.is_some()
            || staging.last_import.as_ref().is_some_and(|record| !record.complete && !record.bundle.is_empty())
        {
            problems.push(diagnostic!(UnfinishedImport, "the import into the staging database did not finish"));
        }
        problems.extend(swap::compare_definitions(&mut *database_swap)?);
        let live = live.last_import.unwrap_or_default();
        let staging = staging.last_import.unwrap_or_default();
        Ok(Self {
            label: database.get_redacted_url(),
            settings,
            connect_options,
            database_swap,
            live_record: live,
            staging_record: staging,
            was_interrupted,
            problems,
            notes: Vec::new(),
            exposed_journals,
            unstaged_tables: Vec::new(),
            live_checksums: Vec::new(),
        })
    }

    fn check_preconditions(&self, newest_record: &ImportRecord, is_rollback: bool) -> Vec<Diagnostic> {
        let mut problems = self.problems.clone();
        if is_rollback && self.staging_record.bundle == newest_record.bundle {
            problems.push(diagnostic!(
                PreconditionFailed,
                "the staging database contains the same bundle as the live database"
            ));
        } else if !is_rollback && self.staging_record.bundle != newest_record.bundle {
            problems.push(diagnostic!(
                PreconditionFailed,
                "the staging database does not contain bundle {}, of {}, as another target does",
                newest_record.bundle,
                newest_record.created
            ));
        }
        problems
    }

    /// Applies `--unstaged-tables` to the unstaged rows that differ between the live and staging databases.
    fn reconcile_unstaged_tables(&mut self, context: Context, is_rollback: bool) -> Result<()> {
        let policy = self.settings.unstaged_tables;
        let record = if is_rollback { &self.live_record } else { &self.staging_record };
        let database_swap = &mut *self.database_swap;
        let tables = unstaged::find_unstaged_tables(
            database_swap,
            self.connect_options,
            record.tables.keys(),
            &record.row_filters,
        )?;
        let other_differences = database_swap.find_differences_outside_catalog()?;
        if policy == UnstagedTablePolicy::KeepStaged {
            let names = tables.iter().map(UnstagedTable::describe).chain(other_differences);
            self.notes.extend(names.map(|name| format!("{name} was not staged; the staging database's rows are live")));
            return Ok(());
        }
        ensure!(
            other_differences.is_empty(),
            PreconditionFailed,
            "the staging database differs in {}, which ibb neither stages nor copies", other_differences.join(", ");
            hint = "add --unstaged-tables keep-staged to discard the live data"
        );
        // In an embedded engine, a predicate of a SELECT can only read the file that it came from.
        let is_filter_safe = policy == UnstagedTablePolicy::Fail
            && database_swap.get_live_database()?.dialect().get_capabilities().is_embedded;
        if !is_filter_safe && let Some(journal) = &self.exposed_journals[usize::from(!is_rollback)] {
            ensure!(
                record.row_filters.is_empty(),
                UntrustedSql,
                "ibb will not run the `where` that {journal} records, because a less privileged role could have written it";
                hint = "review it, and then add --trust-journal"
            );
        }
        let live_checksums = unstaged::read_checksums(
            &*database_swap.get_live_database()?,
            self.connect_options,
            &tables,
            DefinitionSide::Live,
        )?;
        let staging_database = swap::get_staging_database(database_swap)?;
        let staging_checksums =
            unstaged::read_checksums(&*staging_database, self.connect_options, &tables, DefinitionSide::Staging)?;
        let differing: Vec<_> =
            (0..tables.len()).filter(|&index| live_checksums[index] != staging_checksums[index]).collect();
        if policy == UnstagedTablePolicy::Fail && !differing.is_empty() {
            let differences = differing.iter().map(|&index| {
                let live_rows = format_count(live_checksums[index].row_count, "live row");
                format!(
                    "{} ({live_rows}, {} in the staging database)",
                    tables[index].describe(),
                    staging_checksums[index].row_count
                )
            });
            bail!(
                PreconditionFailed,
                "these tables were not staged, and their live rows would be replaced by the staging database's: {}",
                differences.collect::<Vec<_>>().join(", ");
                hint = "add --unstaged-tables keep-live to copy the live rows first, or keep-staged to discard them"
            );
        }
        if !differing.is_empty() {
            let differing: Vec<_> = differing.iter().map(|&index| &tables[index]).collect();
            live_rows::copy_live_rows(context, database_swap, self.settings, &differing)
                .context("cannot copy the live rows to the staging database")?;
            self.notes.extend(
                differing.iter().map(|table| format!("{} was not staged; its live rows were kept", table.describe())),
            );
        }
        self.unstaged_tables = tables;
        self.live_checksums = live_checksums;
        Ok(())
    }
}

impl ExchangeTarget for SwapTarget<'_> {
    fn get_label(&self) -> &str {
        &self.label
    }

    fn get_database_swap(&mut self) -> &mut dyn DatabaseSwap {
        &mut *self.database_swap
    }

    /// Detects writes since the comparison. After the swap, the former live database has no writers.
    fn check_for_late_writes(&mut self) -> Result<()> {
        let former_live = swap::get_staging_database(&mut *self.database_swap)?;
        let tables = &self.unstaged_tables;
        let checksums = unstaged::read_checksums(&*former_live, self.connect_options, tables, DefinitionSide::Live)?;
        let changed = (0..tables.len()).filter(|&index| checksums[index] != self.live_checksums[index]);
        let names: Vec<_> = changed.map(|index| tables[index].describe()).collect();
        ensure!(
            names.is_empty(),
            ConcurrentChange,
            "{} changed during the swap, and was not staged", names.join(", ");
            hint = "stop its writers and swap again. \
                    Any row that they wrote while the databases were swapped is now in the staging database"
        );
        Ok(())
    }

    fn roll_back_swap(&mut self) -> Result<()> {
        self.database_swap.recover_interrupted_swap()?;
        if read_status(&*self.database_swap.get_live_database()?, self.connect_options, self.settings)?
            .contents
            .last_import
            .unwrap_or_default()
            .bundle
            == self.live_record.bundle
        {
            return Ok(());
        }
        let swap_result = self.database_swap.block_connections().and_then(|()| self.database_swap.swap_databases());
        swap_result.and(self.database_swap.recover_interrupted_swap().map(drop))
    }
}
