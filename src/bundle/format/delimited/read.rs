//! Decodes a delimited part, a chunk at a time.

use std::io::Cursor;

use anyhow::{Context, Result};
use bytes::Bytes;
use encoding_rs::UTF_8;

use super::{Compression, LARGE_TEXT_BYTES, TextChunk, TextChunkReader, TextDialect, TextRecord};
use crate::{
    batch::{BatchBuilder, BatchLimit},
    bundle::{HashedBatch, Part, format::PartDecoder, limits},
    error::{Classify, ErrorKind, ensure},
    schema::Column,
    transform::RowHash,
};

const CHUNK_BYTES: usize = 512 << 10;

/// Twice the default size limit of a part.
const MIN_UNCHUNKED_BYTES: usize = 32 << 20;

/// `push` appends a record's values to a builder for `columns`, and optionally its hash. It returns false for a header.
pub fn create_decoder(
    (part, file, compression, text): (&Part, Bytes, Compression, encoding_rs::Decoder),
    dialect: TextDialect,
    field_count: usize,
    columns: &[Column],
    mut push: impl FnMut(&TextRecord, &mut BatchBuilder, &mut Vec<RowHash>) -> Result<bool> + Send + 'static,
) -> Result<PartDecoder> {
    // An overflow value is written twice, and hexadecimal doubles the size of binary values.
    let max_row_bytes = usize::try_from(part.compute_max_decoded_bytes().saturating_mul(2)).unwrap_or(usize::MAX);
    let mut remaining_bytes =
        part.compute_max_decoded_bytes().saturating_mul(16).saturating_add(part.row_count.saturating_mul(64));
    // The buffer of a part with one very large batch becomes its only chunk, which saves a copy.
    let is_unchunked = compression == Compression::None
        && text.encoding() == UTF_8
        && file.len() >= MIN_UNCHUNKED_BYTES
        && part.row_count <= BatchLimit::default().max_rows as u64;
    let mut builder =
        BatchBuilder::new(columns, BatchLimit { max_rows: BatchLimit::default().max_rows, max_bytes: usize::MAX });
    let max_row_count = part.row_count;
    let mut row_count = 0;
    let mut decode = move |chunk: &TextChunk, dialect: &TextDialect| {
        remaining_bytes = remaining_bytes
            .checked_sub(chunk.text.len() as u64)
            .context_as(ErrorKind::InvalidBundle, limits::EXPANSION_LIMIT_MESSAGE)?;
        let mut decoded = Vec::new();
        let mut hashes = Vec::new();
        dialect.visit_records(chunk, |record| {
            let line = || format!("line {}", chunk.get_line_number(record.start));
            ensure!(
                record.fields.len() == field_count,
                InvalidBundle,
                "{} has {} fields, not {field_count}",
                line(),
                record.fields.len()
            );
            ensure!(
                !is_unchunked || row_count <= max_row_count,
                InvalidBundle,
                "the row count differs from the manifest's"
            );
            if !push(record, &mut builder, &mut hashes).with_context(line)? {
                return Ok(());
            }
            row_count += 1;
            let mut batch = builder.end_row(0)?;
            // Appending to a very large value would reallocate it.
            if batch.is_none() && chunk.is_large() && record.fields.count_bytes() >= LARGE_TEXT_BYTES {
                batch = builder.finish()?;
            }
            if let Some(batch) = batch {
                decoded.push(Ok(HashedBatch { batch, hashes: std::mem::take(&mut hashes) }));
            }
            Ok(())
        })?;
        decoded.extend(builder.finish()?.map(|batch| Ok(HashedBatch { batch, hashes })));
        Ok(decoded)
    };
    if is_unchunked {
        let decode_file = move || {
            let text = String::from_utf8(file.into())
                .ok()
                .context_as(ErrorKind::InvalidBundle, "the text is not valid UTF-8")?;
            decode(&TextChunk { text, preceding_line_count: 0, is_first: true, is_last: true }, &dialect)
        };
        let batches =
            std::iter::once_with(decode_file).flat_map(|result| result.unwrap_or_else(|error| vec![Err(error)]));
        return Ok(Box::new(batches));
    }
    let mut chunks = TextChunkReader::new(
        compression.create_reader(Cursor::new(file))?,
        text,
        (max_row_bytes, limits::EXPANSION_LIMIT_MESSAGE),
    );
    let next = move || {
        let chunk = chunks.read_chunk(&dialect, CHUNK_BYTES).transpose()?;
        Some(chunk.and_then(|chunk| decode(&chunk, &dialect)).unwrap_or_else(|error| vec![Err(error)]))
    };
    Ok(Box::new(std::iter::from_fn(next).flatten()))
}

pub fn format_invalid_value_error(column: &Column) -> String {
    format!("column {} does not contain a value of type {}", column.name, column.logical_type)
}
