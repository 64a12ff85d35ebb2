//! One line in memory, in the form in which it is counted and sorted.

use std::hash::Hasher;

use rustc_hash::FxHasher;

use crate::order::{HEAD, NEWLINE, TAB};

/// A line, and how often it came.
#[derive(Clone, Copy, Default)]
pub struct LineEntry {
    /// The whole of a short line. For a long one, the part that it is being sorted by.
    pub head: u128,
    /// Where a long line is in the arena.
    pub at: u32,
    /// The line's length, with its newline.
    pub length: u32,
    pub count: u32,
    /// The line's hash while it is being counted, and its partition once sorting begins.
    pub bin: u32,
}

impl LineEntry {
    /// The line that starts at `at`, with `text` as its arena.
    #[inline]
    pub fn of_line(text: &[u8], at: usize) -> Self {
        let rest = &text[at..];
        let first = u128::from_le_bytes(*rest.first_chunk().expect("the text is padded"));
        let mut hasher = FxHasher::default();
        let (first, length) = match first_below(first, NEWLINE + 1) {
            HEAD => {
                let length =
                    HEAD + memchr::memchr(NEWLINE, &rest[HEAD..]).expect("the line is whole");
                hasher.write(&rest[..length]);
                (first, length)
            }
            length => (first & !(u128::MAX << (8 * length)), length),
        };
        hasher.write_u128(first);
        let (at, length, bin) = (at as u32, length as u32 + 1, hasher.finish() as u32);
        Self { head: first.swap_bytes(), at, length, count: 1, bin }
    }

    pub fn is_long(&self) -> bool {
        self.length as usize > HEAD
    }

    /// The length of the line's key, if that ends within the head. Sorting must not have begun.
    pub fn short_key_length(&self) -> Option<usize> {
        Some(first_below(self.head.swap_bytes(), TAB + 1)).filter(|length| *length < HEAD)
    }

    pub fn long<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.at as usize..][..self.length as usize]
    }

    pub fn with_line<T>(&self, arena: &[u8], then: impl FnOnce(&[u8]) -> T) -> T {
        let short = self.head.to_be_bytes();
        then(if self.is_long() { self.long(arena) } else { &short[..self.length as usize] })
    }
}

/// The position of the lowest byte that is less than `limit`, or [`HEAD`] if there is none. The
/// limit is at most 128.
fn first_below(bytes: u128, limit: u8) -> usize {
    const ONES: u128 = u128::MAX / 0xff;
    let below = bytes.wrapping_sub(ONES * u128::from(limit)) & !bytes & (ONES << 7);
    below.trailing_zeros() as usize / 8
}
