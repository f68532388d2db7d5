//! The state of an import into one target: its connection, lock, journal and report.

use anyhow::Result;

use super::{
    ImportOptions, ImportRecord, ImportReport, connection::TargetConnection, job_hash::compute_job_hash,
    journal::Journal, load_policy::LoadPolicy, part_cache::SharedPartReader, schema_mapping::SchemaMapping,
    sequences::SequenceReseeder,
};
use crate::{
    bundle::Manifest,
    engine::{Database, hooks},
    error::ensure,
    runtime::{Context, MemoryShare},
};

pub struct Importer<'a> {
    pub context: Context<'a>,
    pub part_reader: &'a SharedPartReader<'a>,
    pub options: &'a ImportOptions,
    /// Holds the import lock. On a single-writer engine, its outer transaction is already open.
    pub connection: TargetConnection<'a>,
    pub journal: Journal,
    /// The journal's record of the last import.
    pub last_import: Option<ImportRecord>,
    pub report: &'a mut ImportReport,
    /// Whether to skip the tables that the last import finished.
    pub skips_loaded: bool,
    has_multiple_targets: bool,
    /// An earlier attempt of this process lost its connection, perhaps after its commit.
    pub is_retry: bool,
}

impl<'a> Importer<'a> {
    pub fn open(
        context: Context<'a>,
        part_reader: &'a SharedPartReader<'a>,
        database: &'a dyn Database,
        options: &'a ImportOptions,
        has_multiple_targets: bool,
        report: &'a mut ImportReport,
    ) -> Result<Self> {
        let manifest = &part_reader.bundle.manifest;
        let dialect = database.dialect();
        let settings = &options.settings;
        hooks::check_hooks(&settings.before, dialect).and(hooks::check_hooks(&settings.after, dialect))?;
        let mut connection = TargetConnection::new(database, settings.build_connect_options(), context.progress)
            .with_cache_limit(context.memory.get_share_bytes(MemoryShare::EngineCache));
        ensure!(
            settings.allow_origin || !connection.get()?.get_fingerprints()?.contains(&manifest.origin.fingerprint),
            ProtectedTarget,
            "the bundle was exported from the target database"; hint = "to import into it anyway, add --allow-origin"
        );
        let journal = lock_target(&mut connection, options)?;
        Ok(Self {
            context,
            part_reader,
            options,
            connection,
            journal,
            last_import: None,
            report,
            skips_loaded: settings.skip_loaded,
            has_multiple_targets,
            is_retry: false,
        })
    }

    pub fn manifest(&self) -> &'a Manifest {
        &self.part_reader.bundle.manifest
    }

    /// Maps the bundle's tables to the target's current catalog.
    pub fn build_schema_mapping(&mut self) -> Result<SchemaMapping<'a>> {
        let catalog = self.connection.get()?.read_catalog()?;
        SchemaMapping::new(self.manifest(), self.options, self.connection.database.dialect(), catalog)
    }

    /// The record to write on success, without its tables.
    pub fn build_expected_record(&self) -> ImportRecord {
        let manifest = self.manifest();
        let settings = &self.options.settings;
        ImportRecord {
            job_hash: compute_job_hash(&manifest.id, self.options),
            has_pending_targets: self.has_multiple_targets,
            keys_to_revalidate: self
                .last_import
                .iter()
                .flat_map(|last_import| last_import.keys_to_revalidate.clone())
                .collect(),
            ..ImportRecord::new(manifest, settings.mode())
        }
    }

    pub fn get_load_policy(&self) -> LoadPolicy<'a> {
        LoadPolicy {
            settings: &self.options.settings,
            dialect: self.connection.database.dialect(),
            skips_loaded: self.skips_loaded,
        }
    }

    pub fn build_reseeder<'m>(&self, schema_mapping: &'m SchemaMapping) -> Result<SequenceReseeder<'m>> {
        SequenceReseeder::new(self.manifest(), self.options, schema_mapping, self.connection.notes.clone())
    }
}

/// Acquires the import lock, and locates the journal.
pub fn lock_target(connection: &mut TargetConnection, options: &ImportOptions) -> Result<Journal> {
    if !options.settings.dry_run {
        connection.acquire_import_lock()?;
        if connection.database.dialect().get_capabilities().single_writer {
            connection.begin_outer_transaction()?;
        }
    }
    Journal::locate(connection.get()?, &options.settings)
}
