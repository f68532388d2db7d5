//! The reports of a comparison. Values are data in each of them: never markup, formulas or commands.

mod difference;
mod html;
mod rows;

use std::{
    fs::File,
    io::{Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use difference::{HIDDEN_PLACEHOLDER, ReportLayout, RowDifference};

use super::Comparison;
use crate::{error::ensure, runtime};

/// The extension of the sidecar file that stores the scope, for a row file whose format has no metadata.
const SCOPE_EXTENSION: &str = "scope.json";

/// The requested reports. Each is built in an anonymous temporary file, so that a failed run leaves an
/// existing report unchanged.
#[derive(Default)]
pub struct ComparisonReports {
    rows: Option<(PathBuf, rows::RowReport)>,
    html: Option<(PathBuf, File, html::HtmlReport)>,
}

impl ComparisonReports {
    pub fn new(rows: Option<PathBuf>, html: Option<PathBuf>) -> Result<Self> {
        let rows = rows.map(|path| rows::RowReport::new(&path, create_temporary_file(&path)?).map(|rows| (path, rows)));
        let html = html.map(|path| create_temporary_file(&path).map(|file| (path, file, html::HtmlReport::default())));
        Ok(Self { rows: rows.transpose()?, html: html.transpose()? })
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_none() && self.html.is_none()
    }

    pub(super) fn add_difference(&mut self, table: &str, difference: &RowDifference) -> Result<()> {
        self.html.iter_mut().for_each(|(_, _, page)| page.add_difference(table, difference));
        self.rows.iter_mut().try_for_each(|(path, rows)| {
            rows.add_difference(table, difference).with_context(|| format_write_error(path))
        })
    }

    /// Returns the paths that it wrote.
    pub fn finish(self, comparison: &Comparison) -> Result<Vec<PathBuf>> {
        let scope = self.rows.as_ref().filter(|(_, rows)| !rows.has_metadata()).map(|(rows_path, _)| {
            let path = rows_path.with_added_extension(SCOPE_EXTENSION);
            let file = create_temporary_file(&path).and_then(|mut file| {
                writeln!(file, "{}", serde_json::to_string_pretty(&comparison.scope)?)?;
                Ok(file)
            });
            (path, file)
        });
        let rows = self.rows.map(|(path, rows)| (path, rows.finish(&comparison.scope)));
        let html = self.html.map(|(path, file, page)| (path, page.write(comparison, file)));
        let publish = |(path, file): (PathBuf, Result<File>)| {
            let copy = || {
                let mut file = file?;
                file.rewind()?;
                runtime::replace_private_file(&path, &mut file)
            };
            copy().with_context(|| format_write_error(&path)).map(|()| path)
        };
        rows.into_iter().chain(scope).chain(html).map(publish).collect()
    }
}

fn create_temporary_file(path: &Path) -> Result<File> {
    ensure!(!path.is_dir(), InvalidOption, "{}: the path is a directory", format_write_error(path));
    let directory = path.parent().filter(|directory| !directory.is_empty()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(directory).with_context(|| format_write_error(path))
}

fn format_write_error(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}
