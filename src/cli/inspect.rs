//! `ibb inspect`, and the manifest summaries that other commands share.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome,
    json::{
        self,
        bundles::{InspectJson, ManifestJson, SecurityJson},
    },
    output::{format_size, format_table},
};
use crate::{
    bundle::{Bundle, BundleKind, BundleTable, Manifest, RawBundle},
    config::options::RawBundleOpenOptions,
    runtime::{format_count, format_thousands},
};

/// Show a bundle's tables, rows, sizes, origin and snapshot position
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb inspect sales-bundle --json")]
pub struct Args {
    /// A directory, or an s3://, az:// or gs:// URL
    bundle: String,

    #[command(flatten)]
    open: RawBundleOpenOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let open_options = run.job.resolve_open_options(&self.bundle, &self.open)?;
        let Bundle { manifest, raw_bundle, .. } = &Bundle::open(&self.bundle, &open_options)?;
        let origin = &manifest.origin;
        let mut properties = vec![
            (
                "Bundle",
                format!("{} ({}, {})", manifest.id, format_variant(manifest.kind), manifest.format.get_extension()),
            ),
            ("Origin", format!("{} ({} {})", origin.address, origin.engine, origin.version)),
            ("Read at", manifest.created.clone()),
            ("Consistency", format_variant(manifest.consistency)),
        ];
        if raw_bundle.is_encrypted() {
            properties.push(("Encrypted", "with age".to_owned()));
        }
        properties.extend(format_signer(raw_bundle).map(|signer| ("Signed by", signer)));
        properties.extend(manifest.base.iter().map(|base| ("Applies to", base.clone())));
        properties.extend(manifest.position.iter().map(|(name, value)| ("Position", format!("{name} {value}"))));
        for entry in &manifest.tables {
            let name = &entry.table.name;
            properties.extend(entry.filter.iter().map(|filter| ("Filtered", format!("{name}: {filter}"))));
            properties.extend(entry.masks.iter().map(|(column, mask)| ("Masked", format!("{name}.{column}: {mask}"))));
        }
        let properties: String = properties.iter().map(|(name, text)| format!("{name:<12} {text}\n")).collect();
        let json = InspectJson { manifest: ManifestJson::new(manifest), security: SecurityJson::new(raw_bundle) };
        Ok(CommandOutcome::new(json, format!("{properties}\n{}\n{}", format_tables(manifest), format_totals(manifest))))
    }
}

/// The name that `variant` has in the manifest.
fn format_variant(variant: impl serde::Serialize) -> String {
    json::to_value(variant).as_str().unwrap_or_default().to_owned()
}

pub fn format_signer(raw_bundle: &RawBundle) -> Option<String> {
    let trust_status = if raw_bundle.trusted_key.is_some() { "trusted" } else { "unverified; check it with --trust" };
    raw_bundle.get_signer().map(|key| format!("{key} ({trust_status})"))
}

/// All tables except those in which a delta stores its old rows.
pub fn list_visible_tables(manifest: &Manifest) -> impl Iterator<Item = &BundleTable> {
    manifest.tables.iter().filter(|entry| manifest.kind == BundleKind::Full || entry.delta.is_some())
}

const CHANGE_HEADINGS: [&str; 3] = ["Inserted", "Updated", "Deleted"];

/// The inserted, updated and deleted counts; empty for a table of a full bundle.
fn list_change_counts(entry: &BundleTable) -> impl Iterator<Item = u64> {
    entry.delta.iter().flat_map(|delta| [delta.inserted_count, delta.updated_count, delta.deleted_count])
}

pub fn format_tables(manifest: &Manifest) -> String {
    let build_row = |entry: &BundleTable| {
        let properties =
            [entry.table.name.to_string(), format_thousands(entry.row_count), format_size(entry.sum_part_bytes())];
        properties.into_iter().chain(list_change_counts(entry).map(format_thousands)).collect()
    };
    let extra_headings: &[_] = if manifest.kind == BundleKind::Delta { &CHANGE_HEADINGS } else { &[] };
    format_table(
        &[&["Table", "Rows", "Size"], extra_headings].concat(),
        1,
        list_visible_tables(manifest).map(build_row),
    )
}

/// `3 tables (1,200 rows, 45 kB)`
pub fn format_totals(manifest: &Manifest) -> String {
    let rows = format_count(list_visible_tables(manifest).map(|entry| entry.row_count).sum(), "row");
    let bytes = manifest.tables.iter().map(BundleTable::sum_part_bytes).fold(0, u64::saturating_add);
    format!("{} ({rows}, {})", format_count(list_visible_tables(manifest).count() as u64, "table"), format_size(bytes))
}
