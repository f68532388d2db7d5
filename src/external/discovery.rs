//! Finds the data files at a path, and the table that each is named after.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    bundle::format::delimited::Compression,
    error::{bail, ensure},
};

/// A file's format, according to its extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Parquet,
    Csv,
    Tsv,
    Bcp,
    /// May be data, or other text such as a licence.
    Text,
    Other,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: PathBuf,
    /// The name without its extensions.
    pub stem: String,
    pub kind: FileKind,
    pub compression: Compression,
}

impl DataFile {
    fn from_path(path: PathBuf) -> Self {
        let name = get_file_name(&path);
        let ends_with = |suffix: &str| name.to_ascii_lowercase().ends_with(suffix);
        let compression =
            [Compression::Zstd, Compression::Gzip].into_iter().find(|candidate| ends_with(candidate.get_suffix()));
        let compression = compression.unwrap_or_default();
        let uncompressed_name = &name[..name.len() - compression.get_suffix().len()];
        let (stem, extension) = uncompressed_name.rsplit_once('.').unwrap_or((uncompressed_name, ""));
        let kind = match extension.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => FileKind::Parquet,
            "csv" => FileKind::Csv,
            "tsv" | "tab" => FileKind::Tsv,
            "bcp" => FileKind::Bcp,
            "txt" | "dat" | "psv" => FileKind::Text,
            _ => FileKind::Other,
        };
        // Spark puts the codec's name before the extension.
        let codecs: &[&str] =
            if kind == FileKind::Parquet { &[".snappy", ".zstd", ".gz", ".gzip", ".lz4"] } else { &[] };
        let stem = codecs.iter().find_map(|codec| stem.strip_suffix(codec)).unwrap_or(stem).to_owned();
        Self { path, stem, kind, compression }
    }

    pub fn format_path(&self) -> String {
        self.path.display().to_string()
    }
}

#[derive(Default)]
pub struct FileListing {
    /// Keyed by the name of the file, or of the directory that contains several.
    pub tables: BTreeMap<String, Vec<DataFile>>,
    pub ignored: Vec<String>,
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Lists `directory`, excluding hidden files, Excel's lock files and Spark's markers.
fn list_entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let read = || fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut paths = read().with_context(|| format!("cannot read the directory {}", directory.display()))?;
    let is_ignored =
        |name: &str| name.starts_with('.') || name.starts_with("~$") || ["_SUCCESS", "__MACOSX"].contains(&name);
    paths.retain(|path| !is_ignored(&get_file_name(path)));
    paths.sort();
    Ok(paths)
}

/// Finds a Hive-style partition such as `year=2021`, in `directory` or one level down. Its files lack that column.
fn find_partition_directory(directory: &Path) -> Option<PathBuf> {
    let children = |path: &Path| list_entries(path).unwrap_or_default();
    let mut paths = children(directory).into_iter().flat_map(|path| [vec![path.clone()], children(&path)].concat());
    paths.find(|path| get_file_name(path).contains('=') && path.is_dir())
}

/// Whether `location` is a file, or a directory with data files and no manifest. An unfinished export is
/// neither, as its parts are nested more deeply.
pub fn is_external_data(location: &str) -> bool {
    let path = Path::new(location);
    let is_manifest = |path: &Path| get_file_name(path).starts_with("manifest.json");
    let is_data = |path: &PathBuf| path.is_file() && DataFile::from_path(path.clone()).kind != FileKind::Other;
    let Ok(paths) = list_entries(path) else { return path.exists() && !path.is_dir() && !is_manifest(path) };
    let contains_data =
        |path: &PathBuf| is_data(path) || list_entries(path).is_ok_and(|children| children.iter().any(is_data));
    !paths.iter().any(|path| is_manifest(path))
        && (paths.iter().any(contains_data) || find_partition_directory(path).is_some())
}

impl FileListing {
    pub fn from_path(location: &Path, is_single_table: bool) -> Result<Self> {
        let mut listing = Self::default();
        if !location.is_dir() {
            ensure!(
                location.is_file(),
                Unsupported,
                "{} is a pipe or a device", location.display();
                hint = "save it to a file first"
            );
            let file = DataFile::from_path(location.to_owned());
            listing.tables.insert(file.stem.clone(), vec![file]);
            return Ok(listing);
        }
        if let Some(partition) = find_partition_directory(location) {
            bail!(
                Unsupported,
                "{} has a column value in its name, and partitioned directories are not read",
                partition.display();
                hint = "write the table without partitions"
            );
        }
        for path in list_entries(location)? {
            let children = if path.is_dir() { list_entries(&path)? } else { vec![path.clone()] };
            let nested = children.iter().find(|path| path.is_dir()).cloned();
            let (files, ignored_files): (Vec<_>, Vec<_>) = children
                .into_iter()
                .map(DataFile::from_path)
                .partition(|file| file.kind != FileKind::Other && !file.path.is_dir());
            listing.ignored.extend(ignored_files.iter().map(DataFile::format_path));
            let Some(first) = files.first() else { continue };
            if let Some(nested) = nested {
                bail!(
                    Unsupported,
                    "{} is a directory inside a table's directory; partitioned directories are not read",
                    nested.display()
                );
            }
            let is_part = first.stem.strip_prefix("part-").is_some_and(|suffix| suffix.starts_with(char::is_numeric));
            ensure!(
                is_single_table || path.is_dir() || !is_part,
                InvalidFile,
                "{} is a part of a table",
                first.format_path();
                hint = "name the table with --as-table, or give the parent directory"
            );
            let name = if path.is_dir() {
                DataFile::from_path(path.clone()).into_directory_name()
            } else {
                first.stem.clone()
            };
            if let Some(duplicate) = listing.tables.insert(name.clone(), files) {
                bail!(
                    InvalidFile,
                    "{} and {} are both named after the table {name}",
                    duplicate[0].format_path(),
                    path.display()
                );
            }
        }
        Ok(listing)
    }
}

impl DataFile {
    /// A directory may have a file extension, as Spark's `orders.parquet` does.
    fn into_directory_name(self) -> String {
        if self.kind == FileKind::Other { get_file_name(&self.path) } else { self.stem }
    }
}
