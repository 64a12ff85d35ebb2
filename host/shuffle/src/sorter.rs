//! From bytes as a program prints them to one sorted run.

use std::mem;

use creel_model::LineOrder;

use crate::buffer::Buffer;
use crate::order::{HEAD, NEWLINE, Partitioner, rank};
use crate::run::{Run, RunWriter};
use crate::{Error, Result, RunSet, SortBudget, numeric};

/// A larger buffer would only lengthen the sort's steps between pauses.
const MAX_BUFFERED: usize = 128 << 20;
/// How much is added to the buffer between two looks at its size.
const PIECE: usize = 16 << 10;

pub struct Sorter {
    room: SortBudget,
    partitioner: Partitioner,
    order: LineOrder,
    /// The ranked start of a line.
    pending: Vec<u8>,
    buffer: Option<Buffer>,
    spills: RunSet,
}

impl Sorter {
    pub fn new(room: SortBudget, partitioner: Partitioner, order: LineOrder) -> Self {
        let spills = RunSet::new(room.clone(), order);
        Self { room, partitioner, order, pending: Vec::new(), buffer: None, spills }
    }

    /// Takes the next bytes, which may begin and end anywhere in a line.
    pub async fn push(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE) {
            let used = |buffer: &Buffer| buffer.bytes() + 2 * self.pending.len();
            if self.buffer.as_ref().is_some_and(|buffer| used(buffer) > self.capacity()) {
                self.spill().await?;
            }
            self.add(piece)?;
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.room.memory.min(MAX_BUFFERED)
    }

    fn add(&mut self, piece: &[u8]) -> Result<()> {
        let (held, limit, capacity) =
            (self.pending.len(), self.room.longest_line(), self.capacity());
        if held + memchr::memchr(b'\n', piece).unwrap_or(piece.len()) >= limit {
            return Err(Error::LongLine { limit });
        }
        match self.order.numeric {
            true => self.append_with_prefixes(piece),
            false => self.pending.extend(piece.iter().copied().map(rank)),
        }
        if let Some(last) = memchr::memrchr(b'\n', piece) {
            let length = self.pending.len();
            let end = length - (piece.len() - last - 1);
            self.pending.extend([NEWLINE; HEAD]);
            self.buffer.get_or_insert_with(|| Buffer::new(capacity)).add(&self.pending, end);
            self.pending.truncate(length);
            self.pending.drain(..end);
            self.pending.shrink_to(4 * PIECE);
        }
        Ok(())
    }

    /// Appends `piece` to the pending bytes, and gives each line that it ends a [`numeric`] prefix.
    fn append_with_prefixes(&mut self, piece: &[u8]) {
        let mut line_start = 0;
        let mut prefix = Vec::new();
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.pending.extend(part.iter().copied().map(rank));
            if part.ends_with(b"\n") {
                numeric::push_prefix(&self.pending[line_start..], &mut prefix);
                self.pending.splice(line_start..line_start, prefix.drain(..));
                line_start = self.pending.len();
            }
        }
    }

    /// A last line that has no newline gets one.
    pub async fn finish(mut self) -> Result<Run> {
        if !self.pending.is_empty() {
            self.push(b"\n").await?;
        }
        self.spill().await?;
        match self.spills.into_run().await? {
            Some(run) => Ok(run),
            None => RunWriter::new(&self.room, self.partitioner.partitions())?.finish(),
        }
    }

    async fn spill(&mut self) -> Result<()> {
        let Some(buffer) = mem::take(&mut self.buffer) else { return Ok(()) };
        let mut run = RunWriter::new(&self.room, self.partitioner.partitions())?;
        buffer.write(&self.partitioner, self.order.reverse, &mut run, &*self.room.account).await?;
        self.spills.add(run.finish()?).await
    }
}
