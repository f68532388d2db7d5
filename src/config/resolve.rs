//! Merges each command's flags with the job file, and returns typed options.
//!
//! A command reads only the keys that it uses, so that the variables of the other keys need not be set.

use anyhow::Result;

use super::{
    Job, ResolvedConnection,
    options::{
        RawBundleOpenOptions, RawCompareOptions, RawDeltaOptions, RawExportOptions, RawExternalFileOptions,
        RawImportOptions, RawImportSettings,
    },
};
use crate::{
    bundle::{BundleOpenOptions, BundleWriteOptions},
    compare::CompareOptions,
    error::ensure,
    export::ExportOptions,
    external,
    import::{ImportOptions, ImportTarget},
    inputs::{CompareOperand, FileInput, OperandInput},
    schema::TablePatterns,
};

/// The keys of `[export]` that a temporary bundle ignores.
const STORAGE_KEYS: [&str; 5] = ["overwrite", "encrypt_to", "sign", "resume", "resume_identity"];
/// The keys of `[export]` that also apply to a delta: a job that encrypts or signs its bundles does so for its deltas.
const DELTA_STORAGE_KEYS: [&str; 3] = ["overwrite", "encrypt_to", "sign"];
/// The keys of `[import]` for the commands that use a target's journal without importing.
const JOURNAL_KEYS: [&str; 4] = ["lock_timeout", "journal_schema", "trust_journal", "unstaged_tables"];
/// The keys of `[import]` that affect the DDL.
const DDL_KEYS: [&str; 6] = ["table", "exclude", "group", "tables", "into_schema", "trust_expressions"];
/// The keys of `[import]` that map tables and columns.
const MAPPING_KEYS: [&str; 2] = ["tables", "into_schema"];

pub struct DeltaOptions {
    pub compare: CompareOptions,
    pub includes_old_values: bool,
    pub storage: BundleWriteOptions,
}

impl Job {
    pub fn resolve_export_options(&self, flags: &RawExportOptions) -> Result<ExportOptions> {
        self.merge_options("export", None, flags)?.resolve()
    }

    pub fn resolve_temporary_export_options(&self, flags: &RawExportOptions) -> Result<ExportOptions> {
        self.select_options("export", None, flags, |key| !STORAGE_KEYS.contains(&key))?.resolve()
    }

    /// `[export]` without the keys that reference a variable, so that the user is not prompted.
    pub fn resolve_static_export_options(&self) -> Result<ExportOptions> {
        self.parse_without_variables::<RawExportOptions>("export")?.resolve()
    }

    /// The tables that `[import]` selects. Its other options may be valid only together with a target's.
    pub fn resolve_import_selection(&self, flags: &RawImportOptions) -> Result<TablePatterns> {
        Ok(self.merge_options("import", None, flags)?.table_selection.resolve())
    }

    pub fn resolve_ddl_options(&self, flags: &RawImportOptions) -> Result<ImportOptions> {
        self.select_options("import", None, flags, |key| DDL_KEYS.contains(&key))?.resolve()
    }

    pub fn resolve_import_targets<'a>(
        &self,
        connections: &'a [ResolvedConnection],
        flags: &RawImportOptions,
    ) -> Result<Vec<ImportTarget<'a>>> {
        let resolve_target = |connection: &'a ResolvedConnection| {
            let database = &*connection.database;
            let mut options = self.merge_options("import", Some(connection), flags)?.resolve()?;
            options.settings.require_masked.merge(&connection.mask_requirement);
            if options.settings.stage {
                let requirement = self.check_staging_guards(database, options.settings.build_connect_options())?;
                options.settings.require_masked.merge(&requirement);
            }
            Ok(ImportTarget { database, options })
        };
        connections.iter().map(resolve_target).collect()
    }

    pub fn resolve_journal_targets<'a>(
        &self,
        connections: &'a [ResolvedConnection],
        settings: RawImportSettings,
    ) -> Result<Vec<ImportTarget<'a>>> {
        let flags = RawImportOptions { settings, ..RawImportOptions::default() };
        let resolve_target = |connection: &'a ResolvedConnection| {
            let options = self.select_options("import", Some(connection), &flags, |key| JOURNAL_KEYS.contains(&key))?;
            Ok(ImportTarget { database: &*connection.database, options: options.resolve()? })
        };
        connections.iter().map(resolve_target).collect()
    }

    pub fn resolve_open_options(&self, location: &str, flags: &RawBundleOpenOptions) -> Result<BundleOpenOptions> {
        self.ensure_not_database(location)?;
        self.merge_options("bundle", None, flags)?.resolve()
    }

    pub fn resolve_file_input(
        &self,
        location: &str,
        bundle_flags: &RawBundleOpenOptions,
        file_flags: &RawExternalFileOptions,
    ) -> Result<FileInput> {
        self.ensure_not_database(location)?;
        let is_external = external::is_external_data(location);
        // `trust` rejects unsigned input, so it also applies to external files.
        let bundle_options =
            self.select_options("bundle", None, bundle_flags, |key| !is_external || key != "identity")?;
        let file_options = self.select_options("files", None, file_flags, |_| is_external)?;
        Ok(FileInput {
            location: location.to_owned(),
            bundle_options: bundle_options.resolve()?,
            file_options: file_options.resolve()?,
        })
    }

    /// Also returns `into_schema`, for [`Self::resolve_compare_operand`].
    pub fn resolve_compare_options(&self, flags: &RawCompareOptions) -> Result<(CompareOptions, Vec<String>)> {
        let options = self.merge_options("compare", None, flags)?;
        let into_schema = options.into_schema.clone();
        Ok((options.resolve(), into_schema))
    }

    pub fn resolve_delta_options(&self, flags: &RawDeltaOptions) -> Result<DeltaOptions> {
        let RawDeltaOptions { matching, old_values, storage } = self.merge_options("delta", None, flags)?;
        let storage = self.select_options("export", None, &storage, |key| DELTA_STORAGE_KEYS.contains(&key))?;
        Ok(DeltaOptions { compare: matching.resolve(), includes_old_values: old_values, storage: storage.resolve() })
    }

    /// Adds the mapping rules of an import into `input`. `connection` is set if `input` is a database.
    pub fn resolve_compare_operand<'a>(
        &self,
        input: OperandInput<'a>,
        connection: Option<&ResolvedConnection>,
        into_schema: &[String],
    ) -> Result<CompareOperand<'a>> {
        let mut flags = RawImportOptions::default();
        flags.settings.into_schema = into_schema.to_vec();
        let settings = self.select_options("import", connection, &flags, |key| MAPPING_KEYS.contains(&key))?.settings;
        Ok(CompareOperand { input, rules: settings.tables, into_schema: settings.into_schema })
    }

    fn ensure_not_database(&self, location: &str) -> Result<()> {
        ensure!(
            !self.is_database(location),
            InvalidOption,
            "expected a bundle, but a database connection string was given"
        );
        Ok(())
    }
}
