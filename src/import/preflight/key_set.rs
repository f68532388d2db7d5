//! A set of keys, each packed or hashed into 128 bits.

use std::{
    collections::HashSet,
    hash::{BuildHasherDefault, Hasher},
};

/// The bytes per key in a hash set at its lowest load factor.
pub const KEY_BYTES: u64 = 40;

pub enum KeySet {
    /// One bit for each integer from `-reach` up to `max_magnitude`.
    Bitmap {
        words: Vec<u64>,
        max_magnitude: u64,
    },
    /// One or two 32-bit integers, packed into 64 bits.
    Narrow(HashSet<u64, BuildHasherDefault<KeyHasher>>),
    Hashed(HashSet<u128, BuildHasherDefault<KeyHasher>>),
}

impl KeySet {
    pub fn new_hashed(capacity: usize) -> Self {
        Self::Hashed(HashSet::with_capacity_and_hasher(capacity, Default::default()))
    }

    /// For keys of one or two integers. `None` if a value with `digit_count` digits may not fit in 32 bits.
    pub fn new_narrow(digit_count: u32, capacity: usize) -> Option<Self> {
        (digit_count <= i32::MAX.ilog10())
            .then(|| Self::Narrow(HashSet::with_capacity_and_hasher(capacity, Default::default())))
    }

    /// For single integers of up to `digit_count` digits. `None` if the bitmap would exceed `max_bytes`.
    pub fn new_bitmap(digit_count: u32, max_bytes: u64) -> Option<Self> {
        let max_magnitude = 10_u64.checked_pow(digit_count).filter(|max_magnitude| max_magnitude / 4 <= max_bytes)?;
        Some(Self::Bitmap { words: vec![0; max_magnitude.div_ceil(32) as usize], max_magnitude })
    }

    /// Returns whether `key` is new and within the set's range.
    #[inline]
    pub fn insert(&mut self, key: u128) -> bool {
        match self {
            Self::Bitmap { words, max_magnitude } => {
                let (word, bit) = locate_bit(key, *max_magnitude);
                words.get_mut(word).is_some_and(|word| std::mem::replace(word, *word | bit) & bit == 0)
            }
            Self::Narrow(keys) => pack_narrow_key(key).is_some_and(|key| keys.insert(key)),
            Self::Hashed(keys) => keys.insert(key),
        }
    }

    #[inline]
    pub fn contains(&self, key: u128) -> bool {
        match self {
            Self::Bitmap { words, max_magnitude } => {
                let (word, bit) = locate_bit(key, *max_magnitude);
                words.get(word).is_some_and(|word| word & bit != 0)
            }
            Self::Narrow(keys) => pack_narrow_key(key).is_some_and(|key| keys.contains(&key)),
            Self::Hashed(keys) => keys.contains(&key),
        }
    }
}

#[inline]
fn locate_bit(key: u128, max_magnitude: u64) -> (usize, u64) {
    let bit_index = (key as u64).wrapping_add(max_magnitude);
    (usize::try_from(bit_index / 64).unwrap_or(usize::MAX), 1 << (bit_index % 64))
}

#[inline]
fn pack_narrow_key(key: u128) -> Option<u64> {
    let pack_half = |number: u128| i32::try_from(number as i64).ok().map(|number| u64::from(number as u32));
    Some(pack_half(key >> 64)? << 32 | pack_half(key)?)
}

/// Hashes an integer key with a single `mix_key`.
#[derive(Default)]
pub struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are numbers");
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = mix_key(key.into());
    }

    fn write_u128(&mut self, key: u128) {
        self.0 = mix_key(key);
    }
}

pub fn mix_key(key: u128) -> u64 {
    let product =
        u128::from(key as u64 ^ 0x243F_6A88_85A3_08D3) * u128::from((key >> 64) as u64 ^ 0x9E37_79B9_7F4A_7C15);
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn narrow_set_has_no_false_positives() {
        let numbers = [0, 1, -1, 999_999_999, -999_999_999, 1 << 32, (1 << 32) + 1, (1 << 32) - 1, i64::MIN];
        let pairs = Vec::from_iter(numbers.into_iter().flat_map(|a| numbers.map(|b| [a, b])));
        let key = |[a, b]: [i64; 2]| u128::from(a as u64) << 64 | u128::from(b as u64);
        for &inserted in &pairs {
            let mut set = KeySet::new_narrow(9, 0).unwrap();
            let fits = inserted.iter().all(|&n| i32::try_from(n).is_ok());
            assert_eq!(set.insert(key(inserted)), fits);
            assert!(!set.insert(key(inserted)));
            assert!(pairs.iter().all(|&pair| set.contains(key(pair)) == (fits && pair == inserted)), "{inserted:?}");
        }
        assert!(KeySet::new_narrow(10, 0).is_none());
    }

    #[test]
    fn bitmap_matches_hashed_set_and_rejects_out_of_range_keys() {
        let key = |number: i64| u128::from(number as u64);
        let mut bitmap = KeySet::new_bitmap(3, 1000).unwrap();
        let mut hashed = KeySet::new_hashed(0);
        let mut random = StdRng::seed_from_u64(4);
        for number in (0..1500).map(|_| random.random_range(-999..=999)).chain([-999, 999]) {
            assert_eq!(bitmap.insert(key(number)), hashed.insert(key(number)), "{number}");
        }
        assert!(!bitmap.insert(key(1 << 32)) && !bitmap.insert(key(i64::MIN)));
        for number in (-3000..3000).chain([1 << 32, i64::MIN, i64::MAX]) {
            assert_eq!(bitmap.contains(key(number)), hashed.contains(key(number)), "{number}");
        }
    }
}
