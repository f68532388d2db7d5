//! A keyed permutation of any range, as `docs/mask-algorithm.md` specifies it. It is not FF1. The outputs must never
//! change: a change would alter every masked value of every job.

use super::MaskKey;

/// For small ranges a Feistel network needs more than the standard four rounds.
const ROUNDS: u8 = 10;

#[derive(Clone, Copy)]
enum Direction {
    Encrypt,
    Decrypt,
}

/// The successor of `number` in a keyed cyclic permutation of `0..count`, where `count` is at most 2^120. The
/// mapping is bijective, and has no fixed point unless `count` is 1.
pub fn permute(key: &MaskKey, number: u128, count: u128) -> u128 {
    let position = apply_feistel_network(key, number, count, Direction::Encrypt);
    apply_feistel_network(key, (position + 1) % count, count, Direction::Decrypt)
}

/// Works on the smallest square domain that covers `count`, with cycle walking to stay in range.
fn apply_feistel_network(key: &MaskKey, mut number: u128, count: u128, direction: Direction) -> u128 {
    let modulus = (count - 1).isqrt() as u64 + 1;
    let mut input = [0; 25];
    input[..16].copy_from_slice(&count.to_le_bytes());
    loop {
        let mut halves = [(number / u128::from(modulus)) as u64, (number % u128::from(modulus)) as u64];
        for step in 0..ROUNDS {
            let round = match direction {
                Direction::Encrypt => step,
                Direction::Decrypt => ROUNDS - 1 - step,
            };
            let half_index = usize::from(round % 2);
            input[16] = round;
            input[17..].copy_from_slice(&halves[1 - half_index].to_le_bytes());
            let offset = key.derive(&input).to_u128() as u64 % modulus;
            let addend = match direction {
                Direction::Encrypt => offset,
                Direction::Decrypt => modulus - offset,
            };
            halves[half_index] = (halves[half_index] + addend) % modulus;
        }
        number = u128::from(halves[0]) * u128::from(modulus) + u128::from(halves[1]);
        if number < count {
            return number;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::value::property_test::build_config;

    #[test]
    fn successors_form_one_cycle() {
        let key = MaskKey::new("k");
        for count in [1, 2, 3, 9, 10, 17, 156, 1000] {
            let cycle = std::iter::successors(Some(0), |&number| Some(permute(&key, number, count)));
            assert_eq!(cycle.skip(1).position(|number| number == 0), Some(count as usize - 1));
        }
    }

    proptest! {
        #![proptest_config(build_config(256))]

        #[test]
        fn decryption_inverts_encryption(secret in ".{0,8}", bits in any::<[u128; 2]>(), shift in 8..128_u32) {
            let key = MaskKey::new(&secret);
            let count = (bits[0] >> shift) + 1;
            let number = bits[1] % count;
            let encrypted = apply_feistel_network(&key, number, count, Direction::Encrypt);
            prop_assert!(encrypted < count);
            prop_assert_eq!(apply_feistel_network(&key, encrypted, count, Direction::Decrypt), number);
        }
    }
}
