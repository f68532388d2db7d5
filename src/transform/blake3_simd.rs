//! BLAKE3 of many short inputs at once, one to each SIMD lane.
//!
//! `Platform::hash_many` is outside the crate's stable API, so its version is pinned and a test compares the results
//! with `blake3::hash`.

use blake3::{
    BLOCK_LEN, CHUNK_LEN, IncrementCounter, OUT_LEN,
    hazmat::{self, ChainingValue, Mode},
    platform::Platform,
};

/// The first 16 bytes of a BLAKE3 hash.
pub type TruncatedHash = [u8; 16];

const IV: [u32; 8] =
    [0x6A09_E667, 0xBB67_AE85, 0x3C6E_F372, 0xA54F_F53A, 0x510E_527F, 0x9B05_688C, 0x1F83_D9AB, 0x5BE0_CD19];
const CHUNK_START: u8 = 1;
const CHUNK_END: u8 = 2;
const ROOT: u8 = 8;
const BLOCKS_PER_CHUNK: usize = 16;
/// For a longer input, `blake3::hash` already uses all SIMD lanes.
const MAX_CHUNK_COUNT: usize = 16;

#[derive(Default)]
pub struct SimdHasher {
    /// Pending chunks, grouped by block count minus one. Each is an offset in the buffer and an output index.
    chunks_by_block_count: [Vec<(usize, usize)>; BLOCKS_PER_CHUNK],
    out: Vec<u8>,
}

impl SimdHasher {
    /// Input `i` is `buffer[starts[i]..ends[i]]` with the zero padding after it, up to a block boundary.
    pub fn hash(&mut self, buffer: &[u8], starts: &[usize], ends: &[usize], hashes: &mut [TruncatedHash]) {
        let mut trees = Vec::new();
        for (input_index, (&start, &end)) in starts.iter().zip(ends).enumerate() {
            match (end - start).div_ceil(BLOCK_LEN) {
                block_count @ 1..=BLOCKS_PER_CHUNK => {
                    self.chunks_by_block_count[block_count - 1].push((start, input_index))
                }
                block_count @ 1.. if block_count <= MAX_CHUNK_COUNT * BLOCKS_PER_CHUNK => {
                    trees.push((input_index, block_count))
                }
                block_count => {
                    hashes[input_index] =
                        truncate_hash(blake3::hash(&buffer[start..][..block_count * BLOCK_LEN]).as_bytes())
                }
            }
        }
        self.hash_chunks(buffer, 0, ROOT, &mut |input_index, hash| hashes[input_index] = truncate_hash(hash));
        let mut leaves = vec![[ChainingValue::default(); MAX_CHUNK_COUNT]; trees.len()];
        for counter in 0..MAX_CHUNK_COUNT as u64 {
            let chunk = counter as usize;
            for (tree_index, &(input_index, block_count)) in trees.iter().enumerate() {
                if let left @ 1.. = block_count.saturating_sub(chunk * BLOCKS_PER_CHUNK) {
                    self.chunks_by_block_count[left.min(BLOCKS_PER_CHUNK) - 1]
                        .push((starts[input_index] + chunk * CHUNK_LEN, tree_index));
                }
            }
            self.hash_chunks(buffer, counter, 0, &mut |tree_index, hash| leaves[tree_index][chunk] = *hash);
        }
        for ((input_index, block_count), leaves) in trees.into_iter().zip(leaves) {
            let [left, right] = hash_subtrees(&leaves[..block_count.div_ceil(BLOCKS_PER_CHUNK)]);
            hashes[input_index] = truncate_hash(hazmat::merge_subtrees_root(&left, &right, Mode::Hash).as_bytes());
        }
    }

    /// Hashes and drains `chunks_by_block_count`. Every chunk has the index `counter` within its input.
    fn hash_chunks(&mut self, buffer: &[u8], counter: u64, root: u8, on_hash: &mut impl FnMut(usize, &ChainingValue)) {
        macro_rules! each_length {
            ($($blocks:literal)*) => { $(self.hash_group::<{ $blocks * BLOCK_LEN }>(buffer, counter, root, on_hash);)* };
        }
        each_length!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    }

    fn hash_group<const LEN: usize>(
        &mut self,
        buffer: &[u8],
        counter: u64,
        root: u8,
        on_hash: &mut impl FnMut(usize, &ChainingValue),
    ) {
        let group = &mut self.chunks_by_block_count[LEN / BLOCK_LEN - 1];
        if group.is_empty() {
            return;
        }
        let chunk = |&(start, _): &(usize, usize)| buffer[start..].first_chunk().expect("slots are whole blocks");
        let chunks: Vec<&[u8; LEN]> = group.iter().map(chunk).collect();
        self.out.resize(chunks.len() * OUT_LEN, 0);
        let last = CHUNK_END | root;
        Platform::detect().hash_many(&chunks, &IV, counter, IncrementCounter::No, 0, CHUNK_START, last, &mut self.out);
        group.drain(..).zip(self.out.as_chunks().0).for_each(|((_, output_index), hash)| on_hash(output_index, hash));
    }
}

/// The chaining values of the left and right subtrees over two or more `leaves`.
fn hash_subtrees(leaves: &[ChainingValue]) -> [ChainingValue; 2] {
    <[_; 2]>::from(leaves.split_at(leaves.len().next_power_of_two() / 2)).map(|half| match half {
        [leaf] => *leaf,
        _ => {
            let [left, right] = hash_subtrees(half);
            hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    })
}

fn truncate_hash(hash: &[u8; OUT_LEN]) -> TruncatedHash {
    std::array::from_fn(|index| hash[index])
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::value::property_test::build_config;

    proptest! {
        #![proptest_config(build_config(2))]

        #[test]
        fn simd_hash_matches_reference(content in vec(any::<u8>(), 20 * CHUNK_LEN)) {
            let mut buffer = Vec::new();
            let mut starts = Vec::new();
            let mut ends = Vec::new();
            for (offset, length) in (0..1200).chain((900..18 * CHUNK_LEN).step_by(BLOCK_LEN - 3)).enumerate() {
                starts.push(buffer.len());
                buffer.extend(&content[offset..offset + length]);
                ends.push(buffer.len());
                buffer.resize(buffer.len().next_multiple_of(BLOCK_LEN), 0);
            }
            let mut hashes = vec![[0; 16]; starts.len()];
            SimdHasher::default().hash(&buffer, &starts, &ends, &mut hashes);
            for ((start, end), hash) in starts.into_iter().zip(ends).zip(hashes) {
                let expected = blake3::hash(&buffer[start..end.next_multiple_of(BLOCK_LEN)]);
                prop_assert_eq!(&hash[..], &expected.as_bytes()[..16], "length {}", end - start);
            }
        }
    }
}
