//! Lets a stream cipher's output overwrite its input, so that a very large file is in memory only once.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io::{self, Read, Write},
};

/// A buffer that is read from the start, and overwritten behind the read position.
pub struct InPlaceBuffer {
    bytes: RefCell<Vec<u8>>,
    read_position: Cell<usize>,
    write_position: Cell<usize>,
    /// Output that would overwrite unread input.
    pending: RefCell<VecDeque<u8>>,
}

impl InPlaceBuffer {
    pub fn new(input: Vec<u8>) -> Self {
        Self {
            bytes: input.into(),
            read_position: Cell::new(0),
            write_position: Cell::new(0),
            pending: RefCell::default(),
        }
    }

    /// Returns the output. It is reallocated only if it exceeds the input's capacity.
    pub fn into_output(self) -> Vec<u8> {
        let mut bytes = self.bytes.into_inner();
        let pending = self.pending.into_inner();
        bytes.truncate(self.write_position.get());
        bytes.reserve_exact(pending.len());
        bytes.extend(pending);
        bytes
    }
}

impl Read for &InPlaceBuffer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&self.bytes.borrow()[self.read_position.get()..]).read(buffer)?;
        self.read_position.update(|position| position + length);
        Ok(length)
    }
}

impl Write for &InPlaceBuffer {
    fn write(&mut self, output: &[u8]) -> io::Result<usize> {
        let mut pending = self.pending.borrow_mut();
        pending.extend(output);
        let start = self.write_position.get();
        let end = self.read_position.get().min(start + pending.len());
        pending.read_exact(&mut self.bytes.borrow_mut()[start..end])?;
        self.write_position.set(end);
        Ok(output.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
