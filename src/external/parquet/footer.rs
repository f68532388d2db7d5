//! Reads a Parquet footer, and patches a field from old writers that the library cannot skip.

use std::fs::File;

use anyhow::Result;
use parquet::file::{
    metadata::{ParquetMetaData, ParquetMetaDataReader},
    reader::{ChunkReader, Length},
};

use crate::error::{Classify, ErrorKind, ensure};

const MAX_DEPTH: usize = 32;
/// The path of Thrift field ids: `row_groups`, `columns`, `meta_data`, `bloom_filter_length`.
const BLOOM_FILTER_LENGTH: [i64; 4] = [4, 1, 3, 15];
/// Types of Thrift's compact protocol.
const LIST: u8 = 9;
const STRUCT: u8 = 12;

pub fn read(file: &File) -> Result<ParquetMetaData> {
    const NOT_PARQUET: &str = "the file has no Parquet footer: it is truncated, encrypted or of another format";
    let end = file.len().checked_sub(8).context_as(ErrorKind::InvalidFile, NOT_PARQUET)?;
    let tail = file.get_bytes(end, 8)?;
    ensure!(tail.ends_with(b"PAR1"), InvalidFile, "{NOT_PARQUET}");
    let length = u32::from_le_bytes(tail[..4].try_into()?);
    let start = end.checked_sub(length.into()).context_as(ErrorKind::InvalidFile, NOT_PARQUET)?;
    let mut footer = file.get_bytes(start, length as usize)?.to_vec();
    ThriftScanner { bytes: &mut footer, offset: 0, path: Vec::new() }
        .scan_value(STRUCT, 0)
        .context_as(ErrorKind::InvalidFile, "the Parquet footer is damaged")?;
    ParquetMetaDataReader::decode_metadata(&footer).context_as(ErrorKind::InvalidFile, "the Parquet footer is damaged")
}

struct ThriftScanner<'a> {
    bytes: &'a mut [u8],
    offset: usize,
    /// The field ids from the root to the current field.
    path: Vec<i64>,
}

impl ThriftScanner<'_> {
    fn read_byte(&mut self) -> Option<u8> {
        self.offset = self.offset.checked_add(1)?;
        self.bytes.get(self.offset - 1).copied()
    }

    fn read_varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.read_byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn skip(&mut self, length: u64) -> Option<()> {
        self.offset = self.offset.checked_add(length.try_into().ok()?).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }

    fn scan_value(&mut self, field_type: u8, depth: usize) -> Option<()> {
        match field_type {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.skip(1),
            4..=6 => self.read_varint().map(drop),
            7 => self.skip(8),
            8 => self.read_varint().and_then(|length| self.skip(length)),
            LIST | 10 => {
                let header = self.read_byte()?;
                let count = if header >> 4 == 15 { self.read_varint()? } else { (header >> 4).into() };
                (0..count).try_for_each(|_| self.scan_value(header & 15, depth + 1))
            }
            STRUCT => self.scan_fields(depth),
            _ => None,
        }
    }

    fn scan_fields(&mut self, depth: usize) -> Option<()> {
        let mut field_id = 0;
        loop {
            let start = self.offset;
            let header = self.read_byte()?;
            let id_delta = header >> 4;
            let field_type = header & 15;
            field_id = match id_delta {
                _ if header == 0 => return Some(()),
                0 => (self.read_varint()? >> 1) as u16 as i64,
                _ => field_id + i64::from(id_delta),
            };
            self.path.push(field_id);
            // Dremio stored a list under this id before Parquet assigned it. Rewrite it to an unknown id.
            if self.path == BLOOM_FILTER_LENGTH && field_type == LIST && id_delta > 0 {
                self.bytes[start] = 0xF0 | LIST;
            }
            // A boolean field's value is encoded in its header.
            if field_type > 2 {
                self.scan_value(field_type, depth + 1)?;
            }
            self.path.pop();
        }
    }
}
