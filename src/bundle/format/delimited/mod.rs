//! Parts as delimited text, as `docs/files.md` specifies them, and the parser that external files share.

mod bcp;
mod chunks;
mod compression;
mod csv;
mod dialect;
mod fields;
mod formula;
mod read;
mod records;
mod utf16;
mod values;

pub use bcp::BcpFormat;
pub use chunks::{TextChunk, TextChunkReader};
pub use compression::Compression;
pub use csv::CsvFormat;
pub use dialect::{TextDialect, unescape_terminator};
pub use formula::get_formula_escape;
pub use records::TextRecord;
pub use values::parse_canonical_text;

/// A chunk, row or field of this size is read with as few copies as possible. Ordinary chunks are at most half of it.
pub const LARGE_TEXT_BYTES: usize = 8 << 20;
