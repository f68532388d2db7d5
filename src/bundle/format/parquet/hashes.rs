//! Writes the row hash column directly as plain pages. The library would allocate an object for each hash.

use anyhow::Result;
use bytes::Bytes;
use parquet::{
    basic::Encoding,
    column::{
        page::{CompressedPage, Page, PageWriter},
        writer::ColumnCloseResult,
    },
    file::{
        metadata::ColumnChunkMetaData,
        writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite},
    },
    schema::types::ColumnDescPtr,
};

use crate::transform::RowHash;

pub struct HashColumn {
    pages: TrackedWrite<Vec<u8>>,
    row_count: u64,
}

impl HashColumn {
    pub fn new() -> Self {
        Self { pages: TrackedWrite::new(Vec::new()), row_count: 0 }
    }

    pub fn add_page(&mut self, hashes: &[RowHash]) -> Result<()> {
        let page = Page::DataPage {
            buf: Bytes::copy_from_slice(hashes.as_flattened()),
            num_values: hashes.len().try_into()?,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        SerializedPageWriter::new(&mut self.pages).write_page(CompressedPage::new(page, size_of_val(hashes)))?;
        self.row_count += hashes.len() as u64;
        Ok(())
    }

    pub fn get_size_bytes(&self) -> usize {
        self.pages.bytes_written()
    }

    pub fn append_to(self, group: &mut SerializedRowGroupWriter<Vec<u8>>, column: ColumnDescPtr) -> Result<()> {
        let size_bytes = self.get_size_bytes() as i64;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN])
            .set_num_values(self.row_count as i64)
            .set_total_compressed_size(size_bytes)
            .set_total_uncompressed_size(size_bytes)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: size_bytes as u64,
            rows_written: self.row_count,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(group.append_column(&Bytes::from(self.pages.into_inner()?), closed)?)
    }
}
