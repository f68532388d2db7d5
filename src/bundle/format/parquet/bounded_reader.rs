//! Validates a part's pages for the Parquet decoder, which trusts every size and count in a file.
//!
//! Allocations here and in the decoder are bounded by a limit that is derived from the manifest.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use arrow_schema::Schema;
use bytes::Bytes;
use parquet::{
    arrow::{ArrowSchemaConverter, arrow_reader::RowGroups},
    basic::{Compression, Encoding, Type},
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result as ParquetResult},
    file::{
        metadata::{
            ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, RowGroupMetaData,
        },
        serialized_reader::SerializedPageReader,
    },
};
use zstd::bulk::Decompressor;

use crate::{
    bundle::{
        Part,
        limits::{self, EXPANSION_LIMIT_MESSAGE},
    },
    error::{Classify, ErrorKind, bail, ensure},
};

const ROW_COUNT_MISMATCH: &str = "the row count differs from the manifest's";

#[derive(Clone)]
pub struct BoundedFile {
    /// The bytes of the projected columns, by row group index and column index.
    chunks: Arc<HashMap<(usize, usize), Bytes>>,
    /// The memory of the parsed footer and of `chunks`, or of the whole file if they are slices of it.
    pub retained_bytes: usize,
    metadata: Arc<ParquetMetaData>,
    decompressor: Arc<Mutex<BoundedDecompressor>>,
}

struct BoundedDecompressor {
    remaining_bytes: u64,
    zstd: Decompressor<'static>,
}

impl BoundedFile {
    pub fn open(file: Bytes, schema: &Schema, part: &Part, column_indexes: &[usize]) -> Result<Self> {
        let max_decoded_bytes = part.compute_max_decoded_bytes();
        let widths = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(1) as u64);
        // Each row has an incompressible 16-byte hash.
        ensure!(part.row_count <= file.len() as u64 / 16, InvalidBundle, "{ROW_COUNT_MISMATCH}");
        ensure!(
            part.row_count.saturating_mul(widths.sum()) <= max_decoded_bytes,
            InvalidBundle,
            "{}",
            EXPANSION_LIMIT_MESSAGE
        );
        // Use the manifest's schema: the file's could be nested deeply enough to overflow the stack.
        let options = ParquetMetaDataOptions::new().with_schema(Arc::new(ArrowSchemaConverter::new().convert(schema)?));
        let metadata =
            ParquetMetaDataReader::decode_metadata_with_options(slice_footer(&file, schema, part)?, Some(&options))?;
        let add = |sum: u64, group: &RowGroupMetaData| sum.checked_add(group.num_rows().try_into().ok()?);
        ensure!(
            metadata.row_groups().iter().try_fold(0, add) == Some(part.row_count),
            InvalidBundle,
            "{ROW_COUNT_MISMATCH}"
        );
        let decompressor = BoundedDecompressor { remaining_bytes: max_decoded_bytes, zstd: Decompressor::new()? };
        let mut chunks = HashMap::new();
        let mut retained_bytes = 0_usize;
        for (group_index, group) in metadata.row_groups().iter().enumerate() {
            for &column_index in column_indexes {
                let chunk = slice_column_chunk(&file, group.column(column_index))
                    .context_as(ErrorKind::InvalidBundle, "a column chunk is outside the file")?;
                retained_bytes = retained_bytes.saturating_add(chunk.len());
                chunks.insert((group_index, column_index), chunk);
            }
        }
        // Copy chunks that are a small fraction of the file, so that the file can be freed.
        if retained_bytes <= file.len() / 4 {
            chunks.values_mut().for_each(|chunk| *chunk = Bytes::copy_from_slice(chunk));
        } else {
            retained_bytes = file.len();
        }
        retained_bytes += metadata.memory_size();
        Ok(Self {
            chunks: Arc::new(chunks),
            retained_bytes,
            metadata: Arc::new(metadata),
            decompressor: Arc::new(Mutex::new(decompressor)),
        })
    }

    /// Returns the length of the longest dictionary value, which every row of the column could repeat.
    pub fn find_max_dictionary_value_bytes(&self, column_index: usize) -> Result<u64> {
        if self.metadata.file_metadata().schema_descr().column(column_index).physical_type() != Type::BYTE_ARRAY {
            return Ok(0);
        }
        let mut max_length = 0;
        for group_index in 0..self.metadata.num_row_groups() {
            let mut pages = self.open_page_reader(group_index, column_index)?;
            if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
                && let Some(page) = pages.read_checked_page()?
            {
                let mut remaining = &page.buffer()[..];
                while let Some((length, tail)) = remaining.split_first_chunk() {
                    let length = u32::from_le_bytes(*length);
                    max_length = max_length.max(length);
                    remaining = tail
                        .get(length as usize..)
                        .context_as(ErrorKind::InvalidBundle, "a dictionary page is truncated")?;
                }
                // Release the reservation: the decoder decompresses this page again.
                self.decompressor.lock().unwrap_or_else(PoisonError::into_inner).remaining_bytes +=
                    page.buffer().len() as u64;
            }
        }
        Ok(max_length.into())
    }

    fn open_page_reader(&self, group: usize, column_index: usize) -> Result<BoundedPageReader> {
        let bytes = self
            .chunks
            .get(&(group, column_index))
            .context_as(ErrorKind::Internal, "the column is not in the projection")?
            .clone();
        let group = self.metadata.row_group(group);
        let chunk = group.column(column_index);
        let row_count = group.num_rows() as usize;
        let is_compressed = match chunk.compression() {
            Compression::UNCOMPRESSED => false,
            Compression::ZSTD(_) => true,
            unsupported => bail!(InvalidBundle, "the part is compressed with {unsupported}, which no bundle uses"),
        };
        // Declare the pages uncompressed, so that `BoundedDecompressor` decompresses them instead of the library.
        let raw = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
        let raw = raw
            .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0))
            .set_data_page_offset(0)
            .build()?;
        let raw = SerializedPageReader::new(Arc::new(bytes), &raw, row_count, None)?;
        Ok(BoundedPageReader {
            raw,
            is_compressed,
            is_first: true,
            remaining_row_count: row_count as u64,
            decompressor: self.decompressor.clone(),
        })
    }
}

fn slice_column_chunk(file: &Bytes, chunk: &ColumnChunkMetaData) -> Option<Bytes> {
    let start = usize::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    let end = start.checked_add(chunk.compressed_size().try_into().ok()?)?;
    (end <= file.len()).then(|| file.slice(start..end))
}

fn slice_footer<'a>(file: &'a [u8], schema: &Schema, part: &Part) -> Result<&'a [u8]> {
    const ROWS_PER_GROUP: u64 = 1 << 20;
    let split = || file.strip_circumfix(b"PAR1", b"PAR1")?.split_last_chunk();
    let (body, length) = split().context_as(ErrorKind::InvalidBundle, "the part is not a Parquet file")?;
    let length = u32::from_le_bytes(*length) as usize;
    let bytes_per_group: u64 = schema.fields().iter().map(|field| 256 + field.name().len() as u64).sum();
    let max_bytes =
        ((64 << 10) + bytes_per_group * (2 + part.row_count / ROWS_PER_GROUP)).min(limits::MAX_FOOTER_BYTES);
    ensure!(length <= body.len() && length as u64 <= max_bytes, InvalidBundle, "the Parquet footer is over the limit");
    Ok(&body[body.len() - length..])
}

impl RowGroups for BoundedFile {
    fn num_rows(&self) -> usize {
        self.row_groups().map(|group| group.num_rows() as usize).sum()
    }

    fn column_chunks(&self, column_index: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(ColumnChunkIterator {
            file: self.clone(),
            column_index,
            group_indexes: 0..self.metadata.num_row_groups(),
        }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct ColumnChunkIterator {
    file: BoundedFile,
    column_index: usize,
    group_indexes: std::ops::Range<usize>,
}

impl PageIterator for ColumnChunkIterator {}

impl Iterator for ColumnChunkIterator {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(
            self.file
                .open_page_reader(self.group_indexes.next()?, self.column_index)
                .map(|pages| Box::new(pages) as _)
                .map_err(to_parquet_error),
        )
    }
}

struct BoundedPageReader {
    raw: SerializedPageReader<Bytes>,
    is_compressed: bool,
    is_first: bool,
    remaining_row_count: u64,
    decompressor: Arc<Mutex<BoundedDecompressor>>,
}

impl BoundedPageReader {
    fn read_checked_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.raw.get_next_page()? else { return Ok(None) };
        let mut decompressor = self.decompressor.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = std::mem::take(&mut self.is_first);
        let value_count = page.num_values();
        let encoding = page.encoding();
        match &mut page {
            Page::DictionaryPage { buf, .. } if is_first => {
                decompressor.decompress_page(buf, self.is_compressed)?;
                ensure!(value_count as usize <= buf.len(), InvalidBundle, "a dictionary page is truncated");
            }
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                self.remaining_row_count = self
                    .remaining_row_count
                    .checked_sub(value_count.into())
                    .context_as(ErrorKind::InvalidBundle, "a page has too many values")?;
                decompressor.decompress_page(buf, self.is_compressed)?;
                match encoding {
                    Encoding::PLAIN | Encoding::RLE_DICTIONARY | Encoding::DELTA_BINARY_PACKED => {}
                    Encoding::DELTA_LENGTH_BYTE_ARRAY => {
                        let length_count =
                            read_length_count(buf).filter(|&length_count| length_count <= value_count.into());
                        decompressor.reserve_bytes(
                            4 * length_count.context_as(ErrorKind::InvalidBundle, "a page has too many values")?,
                        )?;
                    }
                    unsupported => bail!(InvalidBundle, "a page has the encoding {unsupported}, which no bundle uses"),
                }
            }
            _ => bail!(InvalidBundle, "the part has a page type that no bundle uses"),
        }
        Ok(Some(page))
    }
}

impl BoundedDecompressor {
    fn reserve_bytes(&mut self, bytes: u64) -> Result<()> {
        self.remaining_bytes =
            self.remaining_bytes.checked_sub(bytes).context_as(ErrorKind::InvalidBundle, EXPANSION_LIMIT_MESSAGE)?;
        Ok(())
    }

    fn decompress_page(&mut self, page: &mut Bytes, is_compressed: bool) -> Result<()> {
        if is_compressed {
            let size = zstd::zstd_safe::get_frame_content_size(page)
                .ok()
                .flatten()
                .context_as(ErrorKind::InvalidBundle, "a page has no size")?;
            self.reserve_bytes(size)?;
            *page = self.zstd.decompress(page, usize::try_from(size)?)?.into();
        }
        Ok(())
    }
}

/// Reads the value count: the third varint of the delta header, which follows the page's definition levels.
fn read_length_count(page: &[u8]) -> Option<u64> {
    let (levels, remaining) = page.split_first_chunk()?;
    let varint = remaining.get(u32::from_le_bytes(*levels) as usize..)?.split_inclusive(|byte| *byte < 0x80).nth(2)?;
    varint.iter().rev().try_fold(0_u64, |sum, byte| sum.checked_mul(128)?.checked_add((byte & 0x7F).into()))
}

fn to_parquet_error(error: anyhow::Error) -> ParquetError {
    ParquetError::General(format!("{error:#}"))
}

impl Iterator for BoundedPageReader {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for BoundedPageReader {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.read_checked_page().map_err(to_parquet_error)
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.raw.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }
}
