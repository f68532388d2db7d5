//! The flags and keys for reading and writing bundles.

use anyhow::Result;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{
    bundle::{BundleOpenOptions, BundleWriteOptions, Compression, FormatName, FormatOptions, ResumeOptions},
    error::{Classify, ErrorKind},
};

/// Keys and limits for opening a bundle.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawBundleOpenOptions {
    /// An age secret key file, to decrypt an encrypted bundle; may be repeated
    #[arg(long, value_name = "KEYFILE")]
    pub identity: Vec<String>,

    /// Reject a bundle unless it is signed by this minisign public key, or the key in this file; may be repeated
    #[arg(long, value_name = "PUBLIC_KEY")]
    pub trust: Vec<String>,

    /// Reject a part whose stored or decoded size exceeds this [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    pub max_part_size: Option<String>,
}

impl RawBundleOpenOptions {
    pub fn resolve(self) -> Result<BundleOpenOptions> {
        let max_part_size = self.max_part_size.as_deref().map(str::parse::<ByteSize>).transpose().ok();
        let max_part_size =
            max_part_size.context_as(ErrorKind::InvalidOption, "--max-part-size takes a size such as 2GB")?;
        Ok(BundleOpenOptions {
            identity: self.identity,
            trust: self.trust,
            max_part_size: max_part_size.map_or(BundleOpenOptions::default().max_part_size, |size| size.as_u64()),
        })
    }
}

/// How a bundle's files are stored.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawBundleWriteOptions {
    /// Replace the existing bundle, once the new one is complete
    #[arg(long)]
    pub overwrite: bool,

    /// Encrypt to an age public key, to a file of them, or with `passphrase`; may be repeated
    #[arg(long, value_name = "RECIPIENT")]
    pub encrypt_to: Vec<String>,

    /// Sign the bundle with a minisign secret key
    #[arg(long, value_name = "KEYFILE")]
    pub sign: Option<String>,
}

impl RawBundleWriteOptions {
    pub fn resolve(self) -> BundleWriteOptions {
        let Self { overwrite, encrypt_to, sign } = self;
        BundleWriteOptions { overwrite, encrypt_to, sign, ..BundleWriteOptions::default() }
    }
}

/// Whether to resume an unfinished export or remove its files.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawResumeOptions {
    /// Keep the finished parts of an interrupted export, if its snapshot is still available
    #[arg(long)]
    pub resume: bool,

    /// A recipient's secret key; without it, --resume restarts an export that is encrypted to public keys
    #[arg(long, value_name = "KEYFILE")]
    pub resume_identity: Option<String>,
}

impl RawResumeOptions {
    pub fn resolve(self) -> ResumeOptions {
        ResumeOptions { resume: self.resume, resume_identity: self.resume_identity }
    }
}

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawFormatOptions {
    /// The format of the bundle's files [default: parquet]
    #[arg(long)]
    pub format: Option<FormatName>,

    /// How to compress csv and tsv files [default: none]
    #[arg(long, value_name = "HOW")]
    pub compression: Option<Compression>,

    /// The field terminator of bcp files [default: \t]
    #[arg(long, alias = "field-terminator", value_name = "TEXT")]
    pub delimiter: Option<String>,

    /// The row terminator of bcp files [default: \n, and \r\n with --wide]
    #[arg(long, alias = "row-terminator", value_name = "TEXT")]
    pub terminator: Option<String>,

    /// Write bcp files in UTF-16, as `bcp -w` does, rather than in UTF-8
    #[arg(long)]
    pub wide: bool,
}

impl RawFormatOptions {
    pub fn resolve(self) -> FormatOptions {
        let Self { format, compression, delimiter, terminator, wide } = self;
        FormatOptions { format: format.unwrap_or_default(), compression, delimiter, terminator, wide }
    }
}
