//! The file of a sorted run.
//!
//! It starts with the number of partitions and a [`Segment`] for each, all little-endian. A
//! segment's records are a ranked line's length and count, as LEB128, and then the line. A run is
//! not synced, so whoever reads one checks it.

use std::{fs::File, mem, ops::Range, os::unix::fs::FileExt};

use crate::{CHUNK, Error, Result, Scratch, SortBudget};

const COUNT_BYTES: u64 = 8;
const SEGMENT_BYTES: u64 = 32;
/// The most that a record's two numbers take.
pub const PREFIX_BYTES: usize = 20;

/// Where one partition's records are.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    pub start: u64,
    pub size: u64,
    pub longest_line: u64,
    pub checksum: u64,
}

fn index_bytes(partitions: u32) -> u64 {
    COUNT_BYTES + SEGMENT_BYTES * u64::from(partitions)
}

fn encode_index(segments: &[Segment]) -> Vec<u8> {
    let fields = segments.iter().flat_map(|it| [it.start, it.size, it.longest_line, it.checksum]);
    [segments.len() as u64].into_iter().chain(fields).flat_map(u64::to_le_bytes).collect()
}

enum RunFile {
    Scratch(Scratch),
    Other(File),
}

/// Some consecutive partitions of a file.
pub struct Run {
    storage: RunFile,
    partitions: Range<u32>,
    label: Option<u64>,
    pub(crate) size: u64,
    pub(crate) longest_line: u64,
}

impl Run {
    /// One partition of a run's file. `label` names it in an [`Error::Damaged`].
    pub fn open(file: File, partition: u32, label: u64) -> Result<Self> {
        Self::one(RunFile::Other(file), partition, label)
    }

    /// Takes a file that holds what [`Self::export`] gave.
    pub fn import(scratch: Scratch, label: u64) -> Result<Self> {
        Self::one(RunFile::Scratch(scratch), 0, label)
    }

    fn one(storage: RunFile, partition: u32, label: u64) -> Result<Self> {
        let partitions = partition..partition.saturating_add(1);
        let run = Self { storage, partitions, label: Some(label), size: 0, longest_line: 0 };
        let ([count], Segment { start, size, longest_line, .. }) =
            (run.numbers(0)?, run.segment(0)?);
        let length = run.file().metadata()?.len();
        let is_inside = start >= index_bytes(1) && start.saturating_add(size) <= length;
        if u64::from(partition) >= count || !is_inside || longest_line > size {
            return Err(run.damaged());
        }
        Ok(Self { size, longest_line, ..run })
    }

    /// Its first partition as a file of its own: these bytes, and then this part of its file.
    pub fn export(&self) -> Result<(Vec<u8>, Range<u64>)> {
        let segment = self.segment(0)?;
        let index = encode_index(&[Segment { start: index_bytes(1), ..segment }]);
        Ok((index, segment.start..segment.start + segment.size))
    }

    /// A checksum that is equal for any two runs with the same lines in each partition.
    pub fn checksum(&self) -> Result<u64> {
        let mut index = vec![0; index_bytes(self.partitions.end) as usize];
        self.read_at(&mut index, 0)?;
        let hash = blake3::hash(&index);
        Ok(u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])))
    }

    /// The scratch file that it is in, unless it was [opened](Self::open).
    pub fn scratch(&self) -> Option<&Scratch> {
        match &self.storage {
            RunFile::Scratch(scratch) => Some(scratch),
            RunFile::Other(_) => None,
        }
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file().read_exact_at(buffer, offset).map_err(|_| self.damaged())
    }

    pub(crate) fn partitions(&self) -> u32 {
        self.partitions.len() as u32
    }

    pub(crate) fn segment(&self, partition: u32) -> Result<Segment> {
        let [start, size, longest_line, checksum] =
            self.numbers(index_bytes(self.partitions.start + partition))?;
        Ok(Segment { start, size, longest_line, checksum })
    }

    pub(crate) fn damaged(&self) -> Error {
        Error::Damaged(self.label)
    }

    fn numbers<const N: usize>(&self, offset: u64) -> Result<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.read_at(bytes.as_flattened_mut(), offset)?;
        Ok(bytes.map(u64::from_le_bytes))
    }

    fn file(&self) -> &File {
        match &self.storage {
            RunFile::Scratch(scratch) => scratch.file(),
            RunFile::Other(file) => file,
        }
    }
}

pub struct RunWriter {
    scratch: Scratch,
    partitions: u32,
    closed: Vec<Segment>,
    /// Where the segment that is being written starts.
    start: u64,
    longest_line: usize,
    checksum: crc32fast::Hasher,
    unwritten: Vec<u8>,
}

impl RunWriter {
    pub fn new(room: &SortBudget, partitions: u32) -> Result<Self> {
        let (mut scratch, start) = (Scratch::new(room)?, index_bytes(partitions));
        scratch.append(&vec![0; start as usize])?;
        let (closed, longest_line, checksum, unwritten) = Default::default();
        Ok(Self { scratch, partitions, closed, start, longest_line, checksum, unwritten })
    }

    #[inline]
    pub fn push(&mut self, line: &[u8], count: u64) -> Result<()> {
        self.longest_line = self.longest_line.max(line.len());
        put_number(&mut self.unwritten, line.len() as u64);
        put_number(&mut self.unwritten, count);
        for piece in line.chunks(CHUNK) {
            self.unwritten.extend_from_slice(piece);
            if self.unwritten.len() >= 4 * CHUNK {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Closes the partitions before this one.
    #[inline]
    pub fn skip_to(&mut self, partition: u32) -> Result<()> {
        while self.closed.len() < partition as usize {
            self.flush()?;
            let start = mem::replace(&mut self.start, self.scratch.size());
            self.closed.push(Segment {
                start,
                size: self.start - start,
                longest_line: mem::take(&mut self.longest_line) as u64,
                checksum: mem::take(&mut self.checksum).finalize().into(),
            });
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        self.skip_to(self.partitions)?;
        self.scratch.file().write_all_at(&encode_index(&self.closed), 0)?;
        Ok(Run {
            partitions: 0..self.partitions,
            label: None,
            size: self.scratch.size(),
            longest_line: self.closed.iter().map(|it| it.longest_line).max().unwrap_or(0),
            storage: RunFile::Scratch(self.scratch),
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.checksum.update(&self.unwritten);
        self.scratch.append(&self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }
}

fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Takes a number from the front of `bytes`, if all of it is there.
#[inline]
pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
