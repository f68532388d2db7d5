//! Reads a LOB through its locator in chunks, and checks the thin driver's results against the LOB's size.
//!
//! Servers before 23 do not mark the end of a reply, so the driver parses it again after each packet. If a packet ends
//! between the data and the status, the driver returns the data twice, and advances its offset by both copies.

use std::io::{self, ErrorKind, Read};

use anyhow::Result;

use super::{
    driver::{OCI_HINT, build_server_error},
    watchdog::Watchdog,
};
use crate::error::{DatabaseError, DatabaseErrorKind, ensure};

/// The driver requests one UTF-16 code unit for every three bytes of the buffer.
const BYTES_PER_CODE_UNIT: usize = 3;
const MAX_RETRY_COUNT: usize = 8;

pub struct LobReader<'w> {
    watchdog: &'w Watchdog,
    chunk_bytes: usize,
    chunk: Vec<u8>,
    value: Vec<u8>,
}

impl<'w> LobReader<'w> {
    pub fn new(watchdog: &'w Watchdog, chunk_bytes: usize) -> Self {
        Self { watchdog, chunk_bytes, chunk: Vec::new(), value: Vec::new() }
    }

    pub fn release_value(&mut self) {
        self.value = Vec::new();
    }

    /// `size` counts UTF-16 code units if `is_text`, and bytes otherwise. Text is returned as UTF-8.
    pub fn read_value(&mut self, lob: &mut impl Read, size: usize, is_text: bool) -> Result<&[u8]> {
        self.chunk.resize(self.chunk_bytes, 0);
        self.value.clear();
        // Reserving avoids the copies of a growing buffer.
        self.value.try_reserve_exact(size)?;
        let unit_bytes = if is_text { BYTES_PER_CODE_UNIT } else { 1 };
        let mut remaining = size;
        while remaining > 0 {
            let (length, requested) = self.read_chunk(lob, remaining, unit_bytes)?;
            let data = &self.chunk[..length];
            let received = if is_text { count_code_units(data) } else { length };
            ensure!(received > 0, ProtocolError, "a LOB of size {size} ended at offset {}", size - remaining);
            let copy_count = received.div_ceil(requested);
            let first_copy = &data[..length / copy_count];
            // The driver cannot seek, so only a repeated last chunk leaves nothing unread.
            let is_repeated_last_chunk = || {
                requested == remaining
                    && received == requested * copy_count
                    && data.chunks(first_copy.len()).all(|copy| copy == first_copy)
            };
            ensure!(
                copy_count == 1 || is_repeated_last_chunk(),
                ProtocolError,
                "the thin driver returned {received} units of a LOB for a request of {requested}";
                hint = OCI_HINT
            );
            self.value.extend_from_slice(first_copy);
            remaining -= received / copy_count;
        }
        Ok(&self.value)
    }

    /// Returns the byte count in `self.chunk` and the requested unit count. A failed read keeps the offset.
    fn read_chunk(&mut self, lob: &mut impl Read, remaining: usize, unit_bytes: usize) -> Result<(usize, usize)> {
        let mut capacity = self.chunk_bytes / unit_bytes;
        let mut retry_count = 0;
        loop {
            let requested = remaining.min(capacity);
            let buffer = &mut self.chunk[..capacity * unit_bytes];
            let error = match self.watchdog.monitor_call(|| split_retryable_error(lob.read(buffer)))? {
                Ok(length) => return Ok((length, requested)),
                Err(error) => error,
            };
            capacity = if error.kind() == ErrorKind::InvalidData { requested - 1 } else { requested / 2 };
            retry_count += 1;
            ensure!(capacity > 0 && retry_count <= MAX_RETRY_COUNT, ProtocolError, "cannot read a LOB: {error}"; hint = OCI_HINT);
        }
    }
}

fn count_code_units(utf8: &[u8]) -> usize {
    utf8.iter().map(|&byte| usize::from(byte & 0xC0 != 0x80) + usize::from(byte >= 0xF0)).sum()
}

/// The inner error may not recur with a smaller request: `InvalidData` if the chunk ends between two surrogates,
/// `InvalidInput` if repeated data overflows the buffer.
fn split_retryable_error(result: io::Result<usize>) -> Result<io::Result<usize>> {
    match result {
        Err(error) if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput) => {
            Err(classify_lob_error(error))
        }
        result => Ok(result),
    }
}

/// The driver reduces the errors of a LOB read to their text.
fn classify_lob_error(error: io::Error) -> anyhow::Error {
    let message = error.to_string();
    match message.strip_prefix("ORA-").and_then(|suffix| suffix.get(..5)?.parse().ok()) {
        Some(code) => build_server_error(code, &message),
        None if error.kind() == ErrorKind::Other => DatabaseError::build_error(DatabaseErrorKind::Transient, message),
        None => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads as the driver does, and repeats the data of the read with index `repeated_read`.
    struct MockLob {
        units: Vec<u16>,
        is_text: bool,
        offset: usize,
        read_count: usize,
        repeated_read: Option<usize>,
    }

    impl Read for MockLob {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let capacity = if self.is_text { buffer.len() / 3 } else { buffer.len() };
            let copy_count = if self.repeated_read == Some(self.read_count) { 2 } else { 1 };
            self.read_count += 1;
            let units = self.units[self.offset..self.units.len().min(self.offset + capacity)].repeat(copy_count);
            let data = if self.is_text {
                String::from_utf16(&units).map_err(|_| ErrorKind::InvalidData)?.into_bytes()
            } else {
                units.iter().map(|&unit| unit as u8).collect()
            };
            buffer.get_mut(..data.len()).ok_or(ErrorKind::InvalidInput)?.copy_from_slice(&data);
            self.offset += units.len();
            Ok(data.len())
        }
    }

    fn read_lob(text: &str, is_text: bool, repeated_read: Option<usize>, extra_size: usize) -> Result<String> {
        let units: Vec<_> = text.encode_utf16().collect();
        let size = units.len() + extra_size;
        let mut lob = MockLob { units, is_text, offset: 0, read_count: 0, repeated_read };
        let watchdog = Watchdog::default();
        Ok(String::from_utf8(LobReader::new(&watchdog, 30).read_value(&mut lob, size, is_text)?.to_vec())?)
    }

    #[test]
    fn reads_surrogate_pair_at_any_offset() {
        for prefix_length in 0..12 {
            let text = "x".repeat(prefix_length) + &"é😀€".repeat(20);
            assert_eq!(read_lob(&text, true, None, 0).unwrap(), text);
        }
    }

    #[test]
    fn discards_or_rejects_repeated_chunk() {
        let text: String = ('0'..='o').collect();
        for read_index in 0..3 {
            assert_eq!(read_lob(&text, false, Some(read_index), 0).unwrap(), text);
        }
        assert_eq!(read_lob(&text, true, Some(6), 0).unwrap(), text);
        let error = read_lob(&text, true, Some(1), 0).unwrap_err().to_string();
        assert!(error.contains("20 units of a LOB for a request of 10"), "{error}");
    }

    #[test]
    fn truncated_lob_is_an_error() {
        assert_eq!(read_lob("abc", true, None, 1).unwrap_err().to_string(), "a LOB of size 4 ended at offset 3");
    }
}
