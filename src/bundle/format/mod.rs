//! The file formats of parts, with a common encoder and decoder interface.

pub mod delimited;
mod parquet;

use anyhow::Result;
use bytes::Bytes;
use delimited::{BcpFormat, Compression, CsvFormat, unescape_terminator};
use serde::{Deserialize, Serialize};

use super::{BundleTable, Part};
use crate::{batch::Batch, error::ensure, transform::RowHash};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum PartFormat {
    #[default]
    Parquet,
    Csv(CsvFormat),
    Tsv(CsvFormat),
    Bcp(BcpFormat),
}

/// A file format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FormatName {
    /// Apache Parquet
    #[default]
    Parquet,
    /// Comma-separated values
    Csv,
    /// Tab-separated values
    Tsv,
    /// The character format of SQL Server's `bcp`
    Bcp,
}

/// The format of a bundle's files.
#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    /// The file format.
    pub format: FormatName,
    /// `None` is zstd for Parquet, which allows no other, and no compression for the other formats.
    pub compression: Option<Compression>,
    /// The field terminator of bcp files. `None` is a tab.
    pub delimiter: Option<String>,
    /// The row terminator of bcp files. `None` is `\n`, or `\r\n` with `wide`.
    pub terminator: Option<String>,
    /// Write bcp files in UTF-16 rather than in UTF-8.
    pub wide: bool,
}

impl FormatOptions {
    #[doc(hidden)]
    pub fn resolve(&self) -> Result<PartFormat> {
        let name = self.format;
        let compression = self.compression.unwrap_or_default();
        let has_bcp_options = self.delimiter.is_some() || self.terminator.is_some() || self.wide;
        ensure!(
            name == FormatName::Bcp || !has_bcp_options,
            InvalidOption,
            "--delimiter, --terminator and --wide require --format bcp"
        );
        Ok(match name {
            FormatName::Parquet => {
                let is_zstd = self.compression.is_none_or(|requested| requested == Compression::Zstd);
                ensure!(
                    is_zstd,
                    InvalidOption,
                    "Parquet parts always use zstd";
                    hint = "use --compression with --format csv or tsv"
                );
                PartFormat::Parquet
            }
            FormatName::Csv => PartFormat::Csv(CsvFormat { compression }),
            FormatName::Tsv => PartFormat::Tsv(CsvFormat { compression }),
            FormatName::Bcp => {
                ensure!(
                    compression == Compression::None,
                    InvalidOption,
                    "bcp cannot read compressed files";
                    hint = "omit --compression"
                );
                let line_end = if self.wide { "\r\n" } else { "\n" };
                let bcp = BcpFormat {
                    field_terminator: unescape_terminator(self.delimiter.as_deref().unwrap_or("\t"))?,
                    row_terminator: unescape_terminator(self.terminator.as_deref().unwrap_or(line_end))?,
                    wide: self.wide,
                };
                bcp.validate()?;
                PartFormat::Bcp(bcp)
            }
        })
    }
}

/// Builds one part in memory.
pub trait PartEncoder: Send {
    fn write(&mut self, batch: &Batch, hashes: &[RowHash]) -> Result<()>;

    /// Estimates the current encoded size of the part.
    fn estimate_bytes(&self) -> usize;

    fn finish(self: Box<Self>) -> Result<Vec<u8>>;
}

/// The columns to decode from a part.
#[derive(Clone, Debug, Default)]
pub struct PartProjection {
    /// Indexes into the table's columns, in output order.
    pub column_indexes: Vec<usize>,
    pub includes_hashes: bool,
}

#[derive(Clone, Debug, Default)]
pub struct HashedBatch {
    pub batch: Batch,
    /// Empty unless the projection includes hashes.
    pub hashes: Vec<RowHash>,
}

/// The estimated memory of a decoder, excluding its part's bytes.
pub const DECODER_BYTES: usize = 256 << 10;

pub type PartDecoder = Box<dyn Iterator<Item = Result<HashedBatch>> + Send>;

impl PartFormat {
    pub fn get_extension(&self) -> String {
        match self {
            Self::Parquet => "parquet".into(),
            Self::Csv(csv) => format!("csv{}", csv.compression.get_suffix()),
            Self::Tsv(csv) => format!("tsv{}", csv.compression.get_suffix()),
            Self::Bcp(_) => "bcp".into(),
        }
    }

    /// Lists the manifest features that a reader needs for this format.
    pub(crate) fn list_features(&self) -> Vec<String> {
        if *self == Self::Parquet { Vec::new() } else { vec!["delimited".into()] }
    }

    pub(crate) fn create_encoder(&self, entry: &BundleTable) -> Result<Box<dyn PartEncoder>> {
        match self {
            Self::Parquet => parquet::create_encoder(entry),
            Self::Csv(csv) => csv.create_encoder(b',', entry),
            Self::Tsv(csv) => csv.create_encoder(b'\t', entry),
            Self::Bcp(bcp) => Ok(bcp.create_encoder(entry)),
        }
    }

    /// Returns a decoder and the estimated memory that it retains. The same part and projection always give the same
    /// batches.
    pub(crate) fn create_decoder(
        &self,
        entry: &BundleTable,
        part: &Part,
        file: Bytes,
        projection: &PartProjection,
    ) -> Result<(PartDecoder, usize)> {
        let file_bytes = file.len();
        let decoder = match self {
            Self::Parquet => return parquet::create_decoder(entry, part, file, projection),
            Self::Csv(csv) => csv.create_decoder(b',', (entry, part), file, projection),
            Self::Tsv(csv) => csv.create_decoder(b'\t', (entry, part), file, projection),
            Self::Bcp(bcp) => bcp.create_decoder((entry, part), file, projection),
        };
        Ok((decoder?, file_bytes + DECODER_BYTES))
    }
}
