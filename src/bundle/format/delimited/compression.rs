//! Compression of a whole delimited file.

use std::io::{self, Read, Write};

use flate2::{read::MultiGzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::bundle::{DEFAULT_PART_BYTES, MIN_PART_BYTES};

/// The compression of a CSV or TSV file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Uncompressed
    #[default]
    None,
    /// Zstandard
    Zstd,
    /// gzip
    Gzip,
}

impl Compression {
    /// Returns the file name suffix.
    pub(crate) fn get_suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Zstd => ".zst",
            Self::Gzip => ".gz",
        }
    }

    pub(crate) fn create_reader(self, file: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(file),
            Self::Zstd => Box::new(zstd::Decoder::new(file)?),
            Self::Gzip => Box::new(MultiGzDecoder::new(file)),
        })
    }

    pub(super) fn create_compressor(self) -> io::Result<Compressor> {
        Ok(match self {
            Self::None => Compressor::None(Vec::new()),
            Self::Zstd => Compressor::Zstd(zstd::Encoder::new(Vec::new(), 1)?),
            Self::Gzip => Compressor::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::new(2))),
        })
    }
}

/// A file that is being compressed into memory.
pub(super) enum Compressor {
    None(Vec<u8>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(GzEncoder<Vec<u8>>),
}

impl Compressor {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(file) => {
                // Reserve a whole part at once: incremental growth would copy it several times.
                if file.len() + bytes.len() > MIN_PART_BYTES && file.capacity() < DEFAULT_PART_BYTES {
                    file.reserve_exact(DEFAULT_PART_BYTES + MIN_PART_BYTES);
                }
                file.write_all(bytes)
            }
            Self::Zstd(encoder) => encoder.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
        }
    }

    /// Reserves capacity for `bytes` more uncompressed bytes. Unused capacity is never resident.
    pub fn reserve(&mut self, bytes: usize) {
        let file = match self {
            Self::None(file) => file,
            Self::Zstd(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
        };
        file.reserve_exact(bytes);
    }

    pub fn get_size_bytes(&self) -> usize {
        match self {
            Self::None(file) => file.len(),
            Self::Zstd(encoder) => encoder.get_ref().len(),
            Self::Gzip(encoder) => encoder.get_ref().len(),
        }
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::None(file) => Ok(file),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }
}
