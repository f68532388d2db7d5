//! `ibb verify`.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome, inspect,
    json::bundles::{ManifestJson, SecurityJson, VerifyJson},
};
use crate::{
    bundle::{
        Bundle, RawBundle,
        verify::{self, IntegrityError},
    },
    config::options::RawBundleOpenOptions,
    error::{Diagnostic, Error, ErrorKind, ensure},
    runtime::format_count,
};

const EXAMPLES: &str = "\
Examples:
  ibb verify sales-bundle
  ibb verify sales-bundle --identity ibb.identity --trust ibb.pub
  ibb verify sales-bundle --files-only --json";

/// Check every file and every row hash of a bundle, with no database
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A directory, or an s3://, az:// or gs:// URL
    bundle: String,

    /// Check only the files' checksums and the signature, which needs no secret key
    #[arg(long)]
    files_only: bool,

    #[command(flatten)]
    open: RawBundleOpenOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let options = run.job.resolve_open_options(&self.bundle, &self.open)?;
        let raw_bundle = RawBundle::open(&self.bundle, &options)?;
        // If the encrypted manifest is corrupt, the checksums of the other files can still be verified.
        if self.files_only || !raw_bundle.has_intact_manifest() {
            let totals =
                format!("the checksums of {} match", format_count(raw_bundle.list_files()?.len() as u64, "file"));
            let problems = verify::verify_checksums(run.context, &raw_bundle)?;
            ensure!(
                self.files_only || !problems.is_empty(),
                ConcurrentChange,
                "{} changed during verification",
                self.bundle
            );
            return Ok(self.build_outcome(&raw_bundle, None, &totals, &problems));
        }
        let bundle = Bundle::from_raw_bundle(raw_bundle, &self.bundle, &options)?;
        let json = Some(ManifestJson::new(&bundle.manifest));
        let totals = inspect::format_totals(&bundle.manifest);
        Ok(self.build_outcome(&bundle.raw_bundle, json, &totals, &verify::verify_bundle(run.context, &bundle)?))
    }

    fn build_outcome(
        &self,
        raw_bundle: &RawBundle,
        manifest: Option<ManifestJson>,
        totals: &str,
        problems: &[IntegrityError],
    ) -> CommandOutcome {
        let lines: Vec<_> = problems.iter().map(IntegrityError::to_string).collect();
        let damaged = problems.iter().filter_map(|problem| problem.path.as_deref()).collect();
        let json = VerifyJson { manifest, security: SecurityJson::new(raw_bundle), problems: &lines, damaged };
        if let Some(error) = problems.iter().map(classify_problem).reduce(Error::merge) {
            let message = format!("{} is damaged:\n  {}", self.bundle, lines.join("\n  "));
            return CommandOutcome::new(json, String::new()).with_error(error.with_message(message));
        }
        let signed = inspect::format_signer(raw_bundle).map_or_default(|signer| format!("\nSigned by {signer}."));
        CommandOutcome::new(json, format!("{} is intact: {totals}.{signed}", self.bundle))
    }
}

/// A file that is missing, or that a decoder rejects, makes the bundle invalid.
fn classify_problem(problem: &IntegrityError) -> Error {
    let mut diagnostic = Diagnostic::from(&problem.error);
    if matches!(diagnostic.code, ErrorKind::NotFound | ErrorKind::Other) {
        diagnostic.code = ErrorKind::InvalidBundle;
    }
    diagnostic.into()
}
