//! The order of lines, and which partition each belongs to.
//!
//! Inside this crate a line is *ranked*: its lowest bytes are renumbered so that the newline is 0
//! and the tab is 1. Comparing ranked bytes then gives the order, and zeros can pad a short line.

pub const NEWLINE: u8 = 0;
pub const TAB: u8 = 1;
/// How many of a line's bytes are compared as one number.
pub const HEAD: usize = size_of::<u128>();

#[inline]
pub fn rank(byte: u8) -> u8 {
    let low = if byte < b'\t' { byte + 2 } else { b'\n'.wrapping_sub(byte) };
    if byte > b'\n' { byte } else { low }
}

#[inline]
pub fn unrank(byte: u8) -> u8 {
    let low = if byte > TAB { byte - 2 } else { b'\n' - byte };
    if byte > b'\n' { byte } else { low }
}

/// The start of a line, as a number that sorts as the line does.
#[inline]
pub fn head(line: &[u8]) -> u128 {
    let padded = || line.iter().fold(0, |head, byte| head << 8 | u128::from(*byte));
    match line.first_chunk() {
        Some(first) => u128::from_be_bytes(*first),
        None => padded().unbounded_shl(8 * (HEAD - line.len()) as u32),
    }
}

/// Whether a head holds the end of its line.
pub fn is_whole(head: u128) -> bool {
    head as u8 == NEWLINE
}

/// Sends all the lines of one key to one partition.
pub struct Partitioner {
    partitions: u32,
    /// The keys that divide the partitions, ranked like lines.
    boundaries: Option<Vec<Vec<u8>>>,
}

impl Partitioner {
    /// By a hash of the key, which is the same on every machine.
    pub fn by_hash(partitions: u32) -> Self {
        Self { partitions: partitions.max(1), boundaries: None }
    }

    /// A key's partition is the number of boundaries that are not above it.
    pub fn by_range(partitions: u32, boundaries: &[impl AsRef<[u8]>]) -> Self {
        let ranked = boundaries.iter().map(|it| it.as_ref().iter().copied().map(rank).collect());
        Self { boundaries: Some(ranked.collect()), ..Self::by_hash(partitions) }
    }

    pub(crate) fn partitions(&self) -> u32 {
        self.partitions
    }

    /// Whether sorted lines are also in the order of their partitions.
    pub(crate) fn follows_order(&self) -> bool {
        self.partitions == 1 || self.boundaries.is_some()
    }

    /// `line` is ranked, and has its newline.
    pub(crate) fn of(&self, line: &[u8]) -> u32 {
        self.of_key(&line[..memchr::memchr2(NEWLINE, TAB, line).unwrap_or(line.len())])
    }

    pub(crate) fn of_key(&self, key: &[u8]) -> u32 {
        match &self.boundaries {
            Some(all) => (all.partition_point(|it| it[..] <= *key) as u32).min(self.partitions - 1),
            None => ((u64::from(crc32fast::hash(key)) * u64::from(self.partitions)) >> 32) as u32,
        }
    }
}
