//! Writes a column that contains a very large value. The library would copy that value five times.

use std::{
    collections::VecDeque,
    io::{self, Read, Write},
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use arrow_array::{Array, cast::AsArray};
use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding, ZstdLevel},
    column::writer::ColumnCloseResult,
    errors::{ParquetError, Result as ParquetResult},
    file::{
        metadata::ColumnChunkMetaData,
        reader::{ChunkReader, Length},
        writer::SerializedRowGroupWriter,
    },
    schema::types::ColumnDescPtr,
};

use crate::error::{Classify, ErrorKind};

const MIN_COLUMN_BYTES: usize = 4 << 20;
const BLOCK_BYTES: usize = 1 << 20;
const ZSTD_LEVEL: i32 = 1;

/// One plain, compressed data page, with its header.
pub struct LargeColumn {
    blocks: Mutex<BlockQueue>,
    row_count: usize,
    stored_bytes: usize,
    uncompressed_bytes: usize,
}

impl LargeColumn {
    /// Returns `None` unless `array` is a large text or binary array. Its field must be nullable.
    pub fn encode(array: &dyn Array) -> Result<Option<Self>> {
        let values: Vec<Option<&[u8]>> = if let Some(texts) = array.as_string_opt::<i32>() {
            texts.iter().map(|text| text.map(str::as_bytes)).collect()
        } else {
            array.as_binary_opt::<i32>().map_or_default(|binaries| binaries.iter().collect())
        };
        let value_bytes: usize = values.iter().flatten().map(|value| size_of::<u32>() + value.len()).sum();
        if value_bytes < MIN_COLUMN_BYTES {
            return Ok(None);
        }
        // Each definition level is an RLE run of length 1.
        let levels: Vec<u8> = values.iter().flat_map(|value| [1 << 1, u8::from(value.is_some())]).collect();
        let page_bytes = size_of::<u32>() + levels.len() + value_bytes;
        let mut compressor = zstd::Encoder::new(BlockQueue::default(), ZSTD_LEVEL)?;
        compressor.set_pledged_src_size(Some(page_bytes as u64))?;
        for item in [levels.as_slice()].into_iter().chain(values.iter().flatten().copied()) {
            compressor.write_all(&u32::try_from(item.len())?.to_le_bytes())?;
            compressor.write_all(item)?;
        }
        let mut blocks = compressor.finish()?;
        let compressed_bytes: usize = blocks.0.iter().map(VecDeque::len).sum();
        let header = encode_page_header(values.len(), page_bytes, compressed_bytes)?;
        let header_bytes = header.len();
        blocks.0.push_front(header.into());
        Ok(Some(Self {
            blocks: Mutex::new(blocks),
            row_count: values.len(),
            stored_bytes: header_bytes + compressed_bytes,
            uncompressed_bytes: header_bytes + page_bytes,
        }))
    }

    pub fn append_to(self, group: &mut SerializedRowGroupWriter<Vec<u8>>, column: ColumnDescPtr) -> Result<()> {
        let metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
            .set_num_values(self.row_count as i64)
            .set_total_compressed_size(self.stored_bytes as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: self.stored_bytes as u64,
            rows_written: self.row_count as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(group.append_column(&self, closed)?)
    }
}

/// A `PageHeader` in Thrift's compact protocol. The library writes one only together with a copy of its page.
fn encode_page_header(value_count: usize, page_bytes: usize, compressed_bytes: usize) -> Result<Vec<u8>> {
    const NEXT_I32_FIELD: u8 = 0x15;
    /// Field 5, a struct, after field 3.
    const DATA_PAGE_HEADER_FIELD: u8 = 0x2C;
    const STOP: u8 = 0;
    const DATA_PAGE: usize = 0;
    const PLAIN: usize = 0;
    const RLE: usize = 3;
    let push_field = |header: &mut Vec<u8>, value: usize| {
        let value = i32::try_from(value)
            .context_as(ErrorKind::LimitExceeded, "a value is too large to move: the limit is just under 2 GB")?;
        let mut zigzag = value.cast_unsigned() << 1;
        header.push(NEXT_I32_FIELD);
        while zigzag >= 0x80 {
            header.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        header.push(zigzag as u8);
        anyhow::Ok(())
    };
    let mut header = Vec::new();
    [DATA_PAGE, page_bytes, compressed_bytes].into_iter().try_for_each(|value| push_field(&mut header, value))?;
    header.push(DATA_PAGE_HEADER_FIELD);
    [value_count, PLAIN, RLE, RLE].into_iter().try_for_each(|value| push_field(&mut header, value))?;
    header.extend([STOP, STOP]);
    Ok(header)
}

impl Length for LargeColumn {
    fn len(&self) -> u64 {
        self.stored_bytes as u64
    }
}

/// Supports one sequential read from the start, which is all that `append_column` needs.
impl ChunkReader for LargeColumn {
    type T = BlockQueue;

    fn get_read(&self, _start: u64) -> ParquetResult<BlockQueue> {
        Ok(std::mem::take(&mut *self.blocks.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn get_bytes(&self, _start: u64, _length: usize) -> ParquetResult<Bytes> {
        Err(ParquetError::General("a large column has no random access".to_owned()))
    }
}

/// A queue of bytes that grows without reallocation, and frees each block once it has been read.
#[derive(Default)]
pub struct BlockQueue(VecDeque<VecDeque<u8>>);

impl Write for BlockQueue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let last_block = self.0.pop_back_if(|block| block.len() < BLOCK_BYTES);
        let mut block = last_block.unwrap_or_else(|| VecDeque::with_capacity(BLOCK_BYTES));
        let written = block.write(&bytes[..bytes.len().min(BLOCK_BYTES - block.len())]);
        self.0.push_back(block);
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for BlockQueue {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|block| block.is_empty()).is_some() {}
        self.0.front_mut().map_or(Ok(0), |block| block.read(buffer))
    }
}
