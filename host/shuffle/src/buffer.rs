//! Ranked lines in memory, and their sorting.
//!
//! Mappers repeat themselves, so a line first goes to a cache that counts it if it is there
//! already. The cache is lossy: it costs one probe whatever the input, and the repeats that it
//! misses meet again in the sort.

use std::{hash::Hasher, mem, ops::Range};

use rustc_hash::FxHasher;

use crate::order::{HEAD, NEWLINE, Partitioner, head, is_whole};
use crate::run::RunWriter;
use crate::{Account, Result};

/// The cache starts small, and grows while it overflows.
const FIRST_SETS: usize = 1 << 10;
const MOST_SETS: usize = 1 << 16;
/// How many entries are sorted, or otherwise gone through, between two pauses.
const STRIDE: usize = 1 << 15;

/// A line, and how often it came.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// The whole of a short line. For a long one, the part that it is being sorted by.
    head: u128,
    /// Where a long line is in the arena.
    at: u32,
    /// With its newline.
    length: u32,
    count: u32,
    partition: u32,
}

impl Entry {
    fn is_long(&self) -> bool {
        self.length as usize > HEAD
    }

    fn long<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.at as usize..][..self.length as usize]
    }

    fn with_line<T>(&self, arena: &[u8], then: impl FnOnce(&[u8]) -> T) -> T {
        let short = self.head.to_be_bytes();
        then(if self.is_long() { self.long(arena) } else { &short[..self.length as usize] })
    }
}

/// The two entries that a line may be in, which share a line of the processor's cache.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set([Entry; 2]);

pub struct Buffer {
    cache: Vec<Set>,
    most_sets: usize,
    /// Those that have left the cache.
    entries: Vec<Entry>,
    arena: Vec<u8>,
}

impl Buffer {
    /// It reserves addresses for `bytes`, and touches only what it uses.
    pub fn new(bytes: usize) -> Self {
        Self {
            cache: vec![Set::default(); FIRST_SETS],
            most_sets: MOST_SETS.min(bytes / 16 / size_of::<Set>()),
            entries: Vec::with_capacity(bytes / size_of::<Entry>()),
            arena: Vec::with_capacity(bytes),
        }
    }

    /// What it will take up when it is sorted.
    pub fn bytes(&self) -> usize {
        2 * size_of_val(&self.cache[..]) + size_of_val(&self.entries[..]) + self.arena.len()
    }

    /// Adds the whole lines in `text[..end]`. At least [`HEAD`] bytes follow them.
    pub fn add(&mut self, text: &[u8], end: usize) {
        let mut at = 0;
        while at < end {
            let rest = &text[at..];
            let first = u128::from_le_bytes(*rest.first_chunk().expect("the text is padded"));
            at += match first_zero(first) {
                HEAD => self.add_long(rest),
                length => {
                    self.add_short((first & !(u128::MAX << (8 * length))).swap_bytes(), length + 1)
                }
            };
        }
        if self.entries.len() > self.cache.len() && 4 * self.cache.len() <= self.most_sets {
            self.replace_cache(4 * self.cache.len());
        }
    }

    /// Like [`Self::add_long`], it returns the line's length.
    fn add_short(&mut self, head: u128, length: usize) -> usize {
        let set = self.set_for(head as u64, (head >> 64) as u64);
        let Set(ways) = &mut self.cache[set];
        let way = &mut ways[usize::from(ways[1].head == head && ways[1].count > 0)];
        if way.head == head && way.count < u32::MAX {
            // An empty line and an unused way look alike.
            (way.count, way.length) = (way.count + 1, length as u32);
        } else {
            self.admit(set, Entry { head, length: length as u32, count: 1, ..Entry::default() });
        }
        length
    }

    fn add_long(&mut self, text: &[u8]) -> usize {
        let line = &text[..=memchr::memchr(NEWLINE, text).expect("the line is whole")];
        let (head, mut hasher) = (head(line), FxHasher::default());
        hasher.write(line);
        let set = self.set_for(hasher.finish(), 0);
        let is_same = |way: &&mut Entry| {
            way.head == head && way.count < u32::MAX && way.long(&self.arena) == line
        };
        if let Some(way) = self.cache[set].0.iter_mut().find(is_same) {
            way.count += 1;
        } else {
            let (at, length) = (self.arena.len() as u32, line.len() as u32);
            self.arena.extend_from_slice(line);
            self.admit(set, Entry { head, at, length, count: 1, partition: 0 });
        }
        line.len()
    }

    fn set_for(&self, low: u64, high: u64) -> usize {
        let product =
            u128::from(low ^ 0x243f_6a88_85a3_08d3) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
        let mixed = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xf135_7aea_2e62_a9c5);
        (mixed >> 40) as usize & (self.cache.len() - 1)
    }

    /// The rarer of the set's two lines makes way.
    fn admit(&mut self, set: usize, entry: Entry) {
        let Set(ways) = &mut self.cache[set];
        let evicted = mem::replace(&mut ways[usize::from(ways[1].count < ways[0].count)], entry);
        if evicted.count > 0 {
            self.entries.push(evicted);
        }
    }

    fn replace_cache(&mut self, sets: usize) {
        let old = mem::replace(&mut self.cache, vec![Set::default(); sets]);
        self.entries.extend(old.iter().flat_map(|set| set.0).filter(|entry| entry.count > 0));
    }

    /// Writes the lines in order, partition by partition.
    pub async fn write(
        mut self,
        partitioner: &Partitioner,
        run: &mut RunWriter,
        account: &dyn Account,
    ) -> Result<()> {
        self.replace_cache(0);
        let Self { mut entries, arena, .. } = self;
        if partitioner.partitions() > 1 {
            for stride in entries.chunks_mut(STRIDE) {
                for entry in stride {
                    entry.partition = entry.with_line(&arena, |line| partitioner.of(line));
                }
                account.pace().await;
            }
            sort_by_key(&mut entries, |entry| entry.partition, account).await;
        }
        for partition in entries.chunk_by_mut(|a, b| a.partition == b.partition) {
            sort_lines(partition, &arena, account).await;
            run.skip_to(partition[0].partition)?;
            for stride in partition.chunks(STRIDE) {
                for entry in stride.iter().filter(|entry| entry.count > 0) {
                    entry.with_line(&arena, |line| run.push(line, entry.count.into()))?;
                }
                account.pace().await;
            }
        }
        Ok(())
    }
}

/// The position of the lowest zero byte, or [`HEAD`] if there is none.
fn first_zero(bytes: u128) -> usize {
    const ONES: u128 = u128::MAX / 0xff;
    (bytes.wrapping_sub(ONES) & !bytes & (ONES << 7)).trailing_zeros() as usize / 8
}

/// Sorts by heads, and then each group that ties by its next bytes, and so on. Of equal lines, the
/// first takes the others' counts.
async fn sort_lines(entries: &mut [Entry], arena: &[u8], account: &dyn Account) {
    sort_by_key(entries, |entry| entry.head, account).await;
    // Ranges that are sorted by their heads, and how far into the lines those are.
    let mut open: Vec<(Range<usize>, usize)> = vec![(0..entries.len(), 0)];
    let mut work = 0;
    while let Some((range, depth)) = open.pop() {
        let first = entries[range.start].head;
        let tied = entries[range.clone()].iter().take_while(|entry| entry.head == first).count();
        let (group, rest) = (range.start..range.start + tied, range.start + tied..range.end);
        open.extend((!rest.is_empty()).then_some((rest, depth)));
        let members = &mut entries[group.clone()];
        if is_whole(first) {
            unite(members);
        } else if tied > 1 {
            members
                .iter_mut()
                .for_each(|entry| entry.head = head(&entry.long(arena)[depth + HEAD..]));
            sort_by_key(members, |entry| entry.head, account).await;
            open.push((group, depth + HEAD));
        }
        work += tied;
        if work >= STRIDE {
            work = 0;
            account.pace().await;
        }
    }
}

fn unite(equal: &mut [Entry]) {
    let Some((first, others)) = equal.split_first_mut() else { return };
    for other in others {
        if let Some(sum) = first.count.checked_add(other.count) {
            (first.count, other.count) = (sum, 0);
        }
    }
}

/// Halves the entries until the pieces are small enough to sort between two pauses.
async fn sort_by_key<K: Ord>(
    entries: &mut [Entry],
    key: impl Fn(&Entry) -> K + Copy,
    account: &dyn Account,
) {
    if entries.len() <= STRIDE {
        return entries.sort_unstable_by_key(key);
    }
    let mut pieces = vec![entries];
    while let Some(piece) = pieces.pop() {
        if piece.len() <= STRIDE {
            piece.sort_unstable_by_key(key);
        } else if !piece.is_sorted_by_key(key) {
            let (low, _, high) = piece.select_nth_unstable_by_key(piece.len() / 2, key);
            pieces.extend([high, low]);
        }
        account.pace().await;
    }
}
