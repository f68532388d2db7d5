//! Converts a very large text to UTF-16 without a second buffer.

const BLOCK_BYTES: usize = 64 << 10;
pub const BYTE_ORDER_MARK: [u8; 2] = [0xFF, 0xFE];

/// Returns `text` as UTF-16LE with a byte order mark. Reuses its buffer if that has twice its length, plus 2 bytes.
pub fn encode_in_place(text: String) -> Vec<u8> {
    // Only an ASCII character grows, by one byte. After this shift, the output never overtakes the input.
    let shift_bytes = BYTE_ORDER_MARK.len() + text.bytes().filter(u8::is_ascii).count();
    let text_bytes = text.len();
    let mut buffer = text.into_bytes();
    buffer.resize(text_bytes + shift_bytes, 0);
    buffer.copy_within(..text_bytes, shift_bytes);
    let mut read_position = shift_bytes;
    let mut write_position = 0;
    let mut encoded = BYTE_ORDER_MARK.to_vec();
    while !encoded.is_empty() {
        buffer[write_position..][..encoded.len()].copy_from_slice(&encoded);
        write_position += encoded.len();
        let end = buffer.len().min(read_position + BLOCK_BYTES);
        // A character that the block's end splits is left for the next block.
        let block = buffer[read_position..end].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        encoded.clear();
        encoded.extend(block.encode_utf16().flat_map(u16::to_le_bytes));
        read_position += block.len();
    }
    buffer.truncate(write_position);
    buffer
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::value::property_test::build_config;

    proptest! {
        #![proptest_config(build_config(32))]

        #[test]
        fn matches_copying_conversion(segments in ["[aé中😀]{0,3}"; 3], repeat_count in 0..20_000_usize) {
            let text = segments.map(|segment| segment.repeat(repeat_count)).concat();
            let expected = Vec::from_iter([0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes));
            prop_assert!(encode_in_place(text) == expected);
        }
    }
}
