//! Reads one partition of a few runs as one sorted sequence.

use std::collections::{BinaryHeap, binary_heap::PeekMut};
use std::{cmp::Ordering, ops::Range, sync::Arc};

use creel_model::LineOrder;

use crate::order::{HEAD, is_whole, unrank};
use crate::run::{PREFIX_BYTES, Run, RunWriter, Segment, take_number};
use crate::{CHUNK, Result, numeric};

/// A place in one segment.
struct Cursor {
    run: Arc<Run>,
    segment: Segment,
    /// How much of the segment has been read into `buffer`, and the checksum of that.
    read: u64,
    checksum: crc32fast::Hasher,
    /// Holds any record, and [`HEAD`] more bytes past `filled`.
    buffer: Vec<u8>,
    filled: usize,
    /// The current record.
    line: Range<usize>,
    count: u64,
    /// The bits that are flipped in each head: all of them in a reversed order, and otherwise none.
    flipped: u128,
}

impl Cursor {
    fn new(run: Arc<Run>, partition: u32, reverse: bool) -> Result<Self> {
        let segment = run.segment(partition)?;
        let buffer = vec![0; memory_for(segment.size, segment.longest_line)];
        let checksum = crc32fast::Hasher::new();
        let flipped = if reverse { u128::MAX } else { 0 };
        Ok(Self {
            run,
            segment,
            read: 0,
            checksum,
            buffer,
            filled: 0,
            line: 0..0,
            count: 0,
            flipped,
        })
    }

    fn line(&self) -> &[u8] {
        &self.buffer[self.line.clone()]
    }

    /// Moves to the next record, and returns its head, which is least for the line that comes first.
    fn advance(&mut self) -> Result<Option<u128>> {
        while self.parse().is_none() {
            if !self.refill()? {
                return Ok(None);
            }
        }
        let first = self.buffer[self.line.start..].first_chunk().expect("the buffer is padded");
        let beyond = u128::MAX.unbounded_shr(8 * self.line.len().min(HEAD) as u32);
        Ok(Some((u128::from_be_bytes(*first) & !beyond) ^ self.flipped))
    }

    fn parse(&mut self) -> Option<()> {
        let mut rest = &self.buffer[self.line.end..self.filled];
        let (length, count) = (take_number(&mut rest)?, take_number(&mut rest)?);
        let start = self.filled - rest.len();
        (1..=rest.len() as u64).contains(&length).then(|| {
            (self.line, self.count) = (start..start + length as usize, count);
        })
    }

    /// Returns false at the end of the segment.
    #[cold]
    fn refill(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.line.end..self.filled, 0);
        (self.filled, self.line) = (self.filled - self.line.end, 0..0);
        let unread = self.segment.size - self.read;
        let more = unread.min((self.buffer.len() - HEAD - self.filled) as u64) as usize;
        let fresh = &mut self.buffer[self.filled..][..more];
        self.run.read_at(fresh, self.segment.start + self.read)?;
        self.checksum.update(fresh);
        (self.filled, self.read) = (self.filled + more, self.read + more as u64);
        let is_stuck = more == 0 && self.filled > 0;
        let checksum = || u64::from(self.checksum.clone().finalize());
        if is_stuck || (self.read == self.segment.size && checksum() != self.segment.checksum) {
            return Err(self.run.damaged());
        }
        Ok(more > 0)
    }
}

/// What reading a segment takes.
pub fn memory_for(size: u64, longest_line: u64) -> usize {
    size.min(CHUNK as u64).max(longest_line) as usize + PREFIX_BYTES + HEAD
}

/// A cursor in the heap, where the line that comes first is the greatest.
struct HeapEntry {
    head: u128,
    cursor: Box<Cursor>,
}

impl Ord for HeapEntry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if self.head != other.head || is_whole(self.head ^ self.cursor.flipped) {
            return other.head.cmp(&self.head);
        }
        let ordering = other.cursor.line().cmp(self.cursor.line());
        if self.cursor.flipped == 0 { ordering } else { ordering.reverse() }
    }
}

impl PartialOrd for HeapEntry {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for HeapEntry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for HeapEntry {}

/// A merge of sorted runs. A checksum is only known at a segment's end, so the output must not be
/// trusted until the merge has finished.
pub struct Merge {
    heap: BinaryHeap<HeapEntry>,
    /// How many bytes of the least line's repetitions have been given.
    given: u64,
    has_prefixes: bool,
    /// The length of that line's [`numeric`] prefix, which is not given.
    prefix_length: usize,
}

impl Merge {
    pub(crate) fn new(runs: &[Arc<Run>], partition: u32, order: LineOrder) -> Result<Self> {
        let mut heap = BinaryHeap::new();
        for run in runs {
            let mut cursor = Box::new(Cursor::new(run.clone(), partition, order.reverse)?);
            heap.extend(cursor.advance()?.map(|head| HeapEntry { head, cursor }));
        }
        Ok(Self { heap, given: 0, has_prefixes: order.numeric, prefix_length: 0 })
    }

    /// The next bytes of the sorted lines, or `None` at their end.
    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        let mut chunk = Vec::with_capacity(CHUNK);
        while let Some(HeapEntry { cursor, .. }) = self.heap.peek() {
            if self.has_prefixes && self.given == 0 {
                self.prefix_length = numeric::prefix_length(cursor.line());
            }
            let (line, room) = (&cursor.line()[self.prefix_length..], CHUNK - chunk.len());
            let left = cursor.count.saturating_mul(line.len() as u64) - self.given;
            repeat(&mut chunk, line, self.given, left.min(room as u64) as usize);
            if left > room as u64 {
                self.given += room as u64;
                break;
            }
            self.given = 0;
            self.advance()?;
        }
        chunk.iter_mut().for_each(|byte| *byte = unrank(*byte));
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    /// Copies the next few records, and returns whether there are more.
    pub(crate) fn copy_some(&mut self, run: &mut RunWriter) -> Result<bool> {
        let mut copied = 0;
        while let Some(HeapEntry { cursor, .. }) = self.heap.peek().filter(|_| copied < CHUNK) {
            run.push(cursor.line(), cursor.count)?;
            copied += cursor.line.len();
            self.advance()?;
        }
        Ok(!self.heap.is_empty())
    }

    fn advance(&mut self) -> Result<()> {
        let Some(mut least) = self.heap.peek_mut() else { return Ok(()) };
        match least.cursor.advance()? {
            Some(head) => least.head = head,
            None => drop(PeekMut::pop(least)),
        }
        Ok(())
    }
}

/// Appends `bytes` bytes of `line` repeated without end, from the offset `from`.
#[inline]
fn repeat(chunk: &mut Vec<u8>, line: &[u8], from: u64, bytes: usize) {
    let (start, end) = (chunk.len(), chunk.len() + bytes);
    let from = if from == 0 { 0 } else { (from % line.len() as u64) as usize };
    chunk.extend_from_slice(&line[from..line.len().min(from + bytes)]);
    if chunk.len() < end {
        chunk.extend_from_slice(&line[..from.min(end - chunk.len())]);
    }
    while chunk.len() < end {
        chunk.extend_from_within(start..chunk.len().min(start + end - chunk.len()));
    }
}
