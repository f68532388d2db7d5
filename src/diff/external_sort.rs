//! Sorts more records than fit in memory. Sorted runs spill to a temporary file.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{self, BufReader, BufWriter, Read, Write},
    ops::Range,
};

use anyhow::{Context, Result};

use super::spill::{self, READ_ERROR_MESSAGE, SpillFile, WRITE_ERROR_MESSAGE};
use crate::error::{Classify, ErrorKind};

pub struct SortRecord<const N: usize> {
    pub key: [u64; N],
    pub payload: Vec<u8>,
}

/// A key, and where its payload starts and ends.
type SortEntry<const N: usize> = ([u64; N], u32, u32);

pub struct ExternalSorter<const N: usize> {
    budget_bytes: usize,
    entries: Vec<SortEntry<N>>,
    payloads: Vec<u8>,
    file: SpillFile,
    /// Each run's file offset and record count.
    runs: Vec<(u64, usize)>,
}

/// Can be read any number of times.
pub struct SortedRecords<const N: usize>(ExternalSorter<N>);

pub type RecordIterator<'a, const N: usize> = Box<dyn Iterator<Item = Result<SortRecord<N>>> + Send + 'a>;

impl<const N: usize> ExternalSorter<N> {
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            budget_bytes: budget_bytes.min(1 << 30),
            entries: Vec::new(),
            payloads: Vec::new(),
            file: SpillFile::new(),
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, key: [u64; N], write_payload: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.payloads.len() as u32;
        write_payload(&mut self.payloads);
        self.entries.push((
            key,
            start,
            self.payloads.len().try_into().context_as(ErrorKind::LimitExceeded, "a row is too large to compare")?,
        ));
        if size_of_val(self.entries.as_slice()) + self.payloads.len() >= self.budget_bytes {
            self.spill_run().context(WRITE_ERROR_MESSAGE)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<SortedRecords<N>> {
        if self.runs.is_empty() {
            self.entries.sort_unstable();
        } else {
            self.spill_run().context(WRITE_ERROR_MESSAGE)?;
            self.entries = Vec::new();
            self.payloads = Vec::new();
        }
        Ok(SortedRecords(self))
    }

    fn spill_run(&mut self) -> io::Result<()> {
        self.entries.sort_unstable();
        self.runs.push((self.file.size_bytes(), self.entries.len()));
        let mut writer = BufWriter::with_capacity(256 << 10, &mut self.file);
        for &(key, start, end) in &self.entries {
            writer.write_all(key.map(u64::to_le_bytes).as_flattened())?;
            writer.write_all(&(end - start).to_le_bytes())?;
            writer.write_all(&self.payloads[start as usize..end as usize])?;
        }
        writer.flush()?;
        self.entries.clear();
        self.payloads.clear();
        Ok(())
    }
}

impl<const N: usize> SortedRecords<N> {
    pub fn read_records(&self) -> RecordIterator<'_, N> {
        let sorter = &self.0;
        if sorter.runs.is_empty() {
            let record = |&(key, start, end): &SortEntry<N>| {
                Ok(SortRecord { key, payload: sorter.payloads[start as usize..end as usize].into() })
            };
            return Box::new(sorter.entries.iter().map(record));
        }
        let buffer_bytes = (sorter.budget_bytes / sorter.runs.len()).clamp(512, 64 << 10);
        let open_run = |&(position, remaining_count): &(u64, usize)| {
            (BufReader::with_capacity(buffer_bytes, sorter.file.read_from(position)), remaining_count)
        };
        let mut merge = RunMerger {
            runs: sorter.runs.iter().map(open_run).collect(),
            heads: BinaryHeap::new(),
            runs_to_advance: 0..sorter.runs.len(),
        };
        Box::new(std::iter::from_fn(move || merge.next().context(READ_ERROR_MESSAGE).transpose()))
    }
}

/// Holds only each run's next key, so that large payloads are in memory one at a time.
struct RunMerger<'a, const N: usize> {
    runs: Vec<(BufReader<spill::SpillReader<'a>>, usize)>,
    heads: BinaryHeap<Reverse<([u64; N], usize)>>,
    /// The runs whose next key is not among the heads.
    runs_to_advance: Range<usize>,
}

impl<const N: usize> RunMerger<'_, N> {
    fn next(&mut self) -> io::Result<Option<SortRecord<N>>> {
        for run_index in self.runs_to_advance.by_ref() {
            if let (run, remaining_count @ 1..) = &mut self.runs[run_index] {
                *remaining_count -= 1;
                let mut key_bytes = [[0; 8]; N];
                run.read_exact(key_bytes.as_flattened_mut())?;
                self.heads.push(Reverse((key_bytes.map(u64::from_le_bytes), run_index)));
            }
        }
        let Some(Reverse((key, run_index))) = self.heads.pop() else { return Ok(None) };
        let run = &mut self.runs[run_index].0;
        let mut length = [0; 4];
        run.read_exact(&mut length)?;
        let mut payload = vec![0; u32::from_le_bytes(length) as usize];
        run.read_exact(&mut payload)?;
        self.runs_to_advance = run_index..run_index + 1;
        Ok(Some(SortRecord { key, payload }))
    }
}

/// A full outer merge join that pairs records one to one where the first `prefix_length` elements of their keys are equal.
pub fn merge_join<const N: usize>(
    sides: &[SortedRecords<N>; 2],
    prefix_length: usize,
) -> impl Iterator<Item = Result<[Option<SortRecord<N>>; 2]>> + Send {
    let [mut left_records, mut right_records] = sides.each_ref().map(|side| side.read_records().peekable());
    std::iter::from_fn(move || {
        let (take_left, take_right) = match (left_records.peek(), right_records.peek()) {
            (None, None) => return None,
            (Some(Ok(left)), Some(Ok(right))) => (
                left.key[..prefix_length] <= right.key[..prefix_length],
                left.key[..prefix_length] >= right.key[..prefix_length],
            ),
            _ => (true, true),
        };
        let left = left_records.next_if(|_| take_left).transpose();
        let right = right_records.next_if(|_| take_right).transpose();
        Some(left.and_then(|left| Ok([left, right?])))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::value::property_test::build_config;

    proptest! {
        #![proptest_config(build_config(32))]

        #[test]
        fn sorts_records_with_any_memory_budget(
            budget_bytes in select(vec![1, 300, 5000, 1 << 20]),
            inputs in vec((0..9_u8, any::<u8>(), 0..700_usize), 0..400),
        ) {
            let mut records = Vec::new();
            let mut sorter = ExternalSorter::new(budget_bytes);
            for (index, (key, byte, length)) in (0..).zip(inputs) {
                let key = [key.into(), index];
                let payload = vec![byte; length];
                sorter.push(key, |writer| writer.extend(&payload)).unwrap();
                records.push((key, payload));
            }
            let sorted = sorter.finish().unwrap();
            records.sort();
            for _ in 0..2 {
                let read = sorted.read_records().map(|record| record.map(|record| (record.key, record.payload)));
                prop_assert_eq!(&read.collect::<Result<Vec<_>>>().unwrap(), &records);
            }
        }
    }
}
