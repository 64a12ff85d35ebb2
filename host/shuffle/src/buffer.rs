//! Ranked lines in memory.
//!
//! Mappers repeat themselves, so a line first goes to a cache that counts it if it is there
//! already. The cache is lossy: it costs one probe whatever the input, and the repeats that it
//! misses meet again in the sort.

use std::mem;

use crate::entry::LineEntry;
use crate::order::Partitioner;
use crate::prefetch::prefetch;
use crate::run::RunWriter;
use crate::sort::{STRIDE, Sort};
use crate::{Accounting, Result};

/// The cache starts small, and grows while it overflows.
const FIRST_SETS: usize = 1 << 10;
const MAX_SETS: usize = 1 << 16;
/// How many entries ahead of their use memory is [prefetched](prefetch).
const BATCH: usize = 64;

/// The two entries that a line may be in, which share a line of the processor's cache.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set([LineEntry; 2]);

pub struct Buffer {
    cache: Vec<Set>,
    most_sets: usize,
    /// The entries that have been evicted from the cache.
    entries: Vec<LineEntry>,
    arena: Vec<u8>,
}

impl Buffer {
    /// Reserves address space for `bytes`. Memory is only touched as it is used.
    pub fn new(bytes: usize) -> Self {
        Self {
            cache: vec![Set::default(); FIRST_SETS],
            most_sets: MAX_SETS.min(bytes / 16 / size_of::<Set>()),
            entries: Vec::with_capacity(bytes / size_of::<LineEntry>()),
            arena: Vec::with_capacity(bytes),
        }
    }

    /// What it will take up when it is sorted.
    pub fn bytes(&self) -> usize {
        2 * size_of_val(&self.cache[..]) + size_of_val(&self.entries[..]) + self.arena.len()
    }

    /// Adds the whole lines in `text[..end]`. At least [`HEAD`](crate::order::HEAD) bytes follow them.
    pub fn add(&mut self, text: &[u8], end: usize) {
        let (mut at, mut batch) = (0, Vec::with_capacity(BATCH));
        while at < end {
            while at < end && batch.len() < BATCH {
                let entry = batch.push_mut(LineEntry::of_line(text, at));
                prefetch(&self.cache[self.set_of(entry)]);
                at += entry.length as usize;
            }
            batch.drain(..).for_each(|entry| self.count(entry, text));
        }
        if self.entries.len() > self.cache.len() && 4 * self.cache.len() <= self.most_sets {
            self.replace_cache(4 * self.cache.len());
        }
    }

    fn set_of(&self, entry: &LineEntry) -> usize {
        entry.bin as usize & (self.cache.len() - 1)
    }

    /// Counts a line of `text`. If the line is not in its cache set, it replaces the less frequent
    /// of the two there.
    #[inline]
    fn count(&mut self, mut new: LineEntry, text: &[u8]) {
        let set = self.set_of(&new);
        let Set(ways) = &mut self.cache[set];
        let way = &mut ways[usize::from(ways[1].bin == new.bin)];
        let is_same = (way.bin, way.length, way.head) == (new.bin, new.length, new.head)
            && (!new.is_long() || way.long(&self.arena) == new.long(text));
        if is_same && way.count < u32::MAX {
            way.count += 1;
            return;
        }
        if new.is_long() {
            let line = new.long(text);
            new.at = self.arena.len() as u32;
            self.arena.extend_from_slice(line);
        }
        let evicted = mem::replace(&mut ways[usize::from(ways[1].count < ways[0].count)], new);
        if evicted.count > 0 {
            self.entries.push(evicted);
        }
    }

    fn replace_cache(&mut self, sets: usize) {
        let old = mem::replace(&mut self.cache, vec![Set::default(); sets]);
        self.entries.extend(old.iter().flat_map(|set| set.0).filter(|entry| entry.count > 0));
    }

    /// Writes the lines in order, partition by partition. With `reverse`, both the lines and the
    /// partitions are written from last to first, so the highest range of keys is partition 0.
    pub async fn write(
        mut self,
        partitioner: &Partitioner,
        reverse: bool,
        run: &mut RunWriter,
        account: &dyn Accounting,
    ) -> Result<()> {
        self.replace_cache(0);
        let Self { mut entries, arena, .. } = self;
        for stride in entries.chunks_mut(STRIDE) {
            assign(stride, &arena, partitioner);
            account.pace().await;
        }
        let mut sort = Sort::new(&mut entries, &arena);
        while sort.advance() {
            account.pace().await;
        }
        if reverse {
            entries.reverse();
        }
        for stride in entries.chunks(STRIDE) {
            write_all(stride, &arena, partitioner, reverse, run)?;
            account.pace().await;
        }
        Ok(())
    }
}

/// Sets the bin that each entry is first sorted by. Ranges follow the order of the lines, so those
/// need only one bin, and are told apart as the lines are written.
fn assign(entries: &mut [LineEntry], arena: &[u8], partitioner: &Partitioner) {
    if partitioner.follows_order() {
        return entries.iter_mut().for_each(|entry| entry.bin = 0);
    }
    for batch in entries.chunks_mut(BATCH) {
        let long_keys = batch.iter().filter(|entry| entry.short_key_length().is_none());
        long_keys.for_each(|entry| prefetch(&arena[entry.at as usize]));
        for entry in batch {
            entry.bin = match entry.short_key_length() {
                Some(length) => partitioner.of_key(&entry.head.to_be_bytes()[..length]),
                None => partitioner.of(entry.long(arena)),
            };
        }
    }
}

fn write_all(
    entries: &[LineEntry],
    arena: &[u8],
    partitioner: &Partitioner,
    reverse: bool,
    run: &mut RunWriter,
) -> Result<()> {
    let partition_of = |entry: &LineEntry| match partitioner.follows_order() {
        true => entry.with_line(arena, |line| partitioner.of(line)),
        false => entry.bin,
    };
    let mut rest = entries;
    while let Some(first) = rest.first() {
        let partition = partition_of(first);
        let others = rest[1..].partition_point(|entry| partition_of(entry) == partition);
        let (members, later) = rest.split_at(1 + others);
        run.skip_to(if reverse { partitioner.partitions() - 1 - partition } else { partition })?;
        write_lines(members, arena, run)?;
        rest = later;
    }
    Ok(())
}

fn write_lines(entries: &[LineEntry], arena: &[u8], run: &mut RunWriter) -> Result<()> {
    for (position, entry) in entries.iter().enumerate() {
        if let Some(ahead) = entries.get(position + BATCH).filter(|ahead| ahead.is_long()) {
            let line = ahead.long(arena);
            prefetch(&line[0]);
            prefetch(&line[line.len() - 1]);
        }
        if entry.count > 0 {
            entry.with_line(arena, |line| run.push(line, entry.count.into()))?;
        }
    }
    Ok(())
}
