//! An anonymous temporary file. It can contain rows of an encrypted bundle, so it is encrypted too, with a key that
//! exists only in memory.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::{Mutex, PoisonError},
};

use chacha20::{
    ChaCha20, KeyIvInit,
    cipher::{StreamCipher, StreamCipherSeek},
};

pub const WRITE_ERROR_MESSAGE: &str = "cannot write a temporary file; set TMPDIR to a directory with more free space";
pub const READ_ERROR_MESSAGE: &str = "cannot read a temporary file";

const MAX_IO_BYTES: usize = 256 << 10;
/// ChaCha20's key stream for one nonce ends at 256 GiB, so each segment of the file has its own nonce.
const SEGMENT_BYTES: u64 = 1 << 30;

/// Append-only, so that no part of the key stream is used twice.
pub struct SpillFile {
    /// Created by the first write.
    file: Mutex<Option<File>>,
    /// Random, and used for no other file.
    key: [u8; 32],
    size_bytes: u64,
}

/// A reader with an independent file position.
pub struct SpillReader<'a> {
    spill: &'a SpillFile,
    position: u64,
}

impl SpillFile {
    pub fn new() -> Self {
        Self { file: Mutex::default(), key: rand::random(), size_bytes: 0 }
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn read_from(&self, position: u64) -> SpillReader<'_> {
        SpillReader { spill: self, position }
    }

    fn encrypt_or_decrypt(&self, mut position: u64, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let offset = position % SEGMENT_BYTES;
            let length = bytes.len().min((SEGMENT_BYTES - offset) as usize);
            let mut nonce = [0; 12];
            nonce[..8].copy_from_slice(&(position / SEGMENT_BYTES).to_le_bytes());
            let mut cipher = ChaCha20::new(&self.key.into(), &nonce.into());
            cipher.seek(offset);
            cipher.apply_keystream(&mut bytes[..length]);
            bytes = &mut bytes[length..];
            position += length as u64;
        }
    }
}

impl Write for SpillFile {
    fn write(&mut self, plaintext: &[u8]) -> io::Result<usize> {
        let start = self.size_bytes;
        let mut bytes = plaintext[..plaintext.len().min(MAX_IO_BYTES)].to_vec();
        self.encrypt_or_decrypt(start, &mut bytes);
        // Advanced before the write, so that a retry after an error does not reuse the key stream.
        self.size_bytes += bytes.len() as u64;
        let optional_file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        let file = optional_file.take().map_or_else(tempfile::tempfile, Ok)?;
        let file = optional_file.insert(file);
        file.seek(SeekFrom::Start(start))?;
        file.write_all(&bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for SpillReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Other readers wait for the lock during the read.
        let length = buffer.len().min(MAX_IO_BYTES);
        let buffer = &mut buffer[..length];
        let read_bytes = match &mut *self.spill.file.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(file) => file.seek(SeekFrom::Start(self.position)).and_then(|_| file.read(buffer))?,
            None => 0,
        };
        self.spill.encrypt_or_decrypt(self.position, &mut buffer[..read_bytes]);
        self.position += read_bytes as u64;
        Ok(read_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_data_and_encrypts_it_on_disk() {
        let mut spill = SpillFile::new();
        let secret = "a secret, ".repeat(30_000);
        spill.write_all(b"abc").and_then(|()| spill.write_all(secret.as_bytes())).unwrap();
        assert_eq!(io::read_to_string(spill.read_from(5)).unwrap(), secret[2..]);

        let mut file = spill.file.into_inner().unwrap().unwrap();
        let mut stored = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut stored)).unwrap();
        assert_eq!((stored.len(), memchr::memmem::find(&stored, b"secret")), (3 + secret.len(), None));
    }

    #[test]
    fn key_stream_is_seekable_and_distinct_across_segments_and_files() {
        let spill = SpillFile::new();
        let read_key_stream = |spill: &SpillFile, position| {
            let mut bytes = [0; 32];
            spill.encrypt_or_decrypt(position, &mut bytes);
            bytes
        };
        let first = read_key_stream(&spill, 0);
        assert_ne!(read_key_stream(&SpillFile::new(), 0), first);
        for boundary in [SEGMENT_BYTES, 256 << 30, 1 << 50] {
            let after = read_key_stream(&spill, boundary);
            assert_ne!(after, first);
            let spanning = read_key_stream(&spill, boundary - 7);
            assert_eq!(spanning[..7], read_key_stream(&spill, boundary - 32)[25..]);
            assert_eq!(spanning[7..], after[..25]);
        }
    }
}
