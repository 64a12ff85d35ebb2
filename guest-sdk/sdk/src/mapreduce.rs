//! Mappers and reducers for `creel mapreduce`, which are plain programs that read and print lines.
//!
//! ```no_run
#![doc = include_str!("../../../examples/src/bin/split-words.rs")]
//! ```
//!
//! ```no_run
#![doc = include_str!("../../../examples/src/bin/sum.rs")]
//! ```

use std::io::{self, Read, Write};
use std::{collections::BTreeMap, str::FromStr};

use crate::Result;

/// Starts a line of standard error that adds to a counter, and goes on `GROUP,NAME,AMOUNT`.
pub const COUNTER_PREFIX: &str = "reporter:counter:";

/// How much is read and written at a time.
const CHUNK: usize = 64 << 10;

/// Calls `mapper` with each line of standard input, without its newline.
pub fn map(mut mapper: impl FnMut(&[u8], &mut Emitter) -> Result<()>) -> Result<()> {
    let (mut lines, mut out) = (Lines::default(), Emitter::default());
    while lines.advance()? {
        mapper(lines.current(), &mut out)?;
        out.check()?;
    }
    out.finish()
}

/// Calls `reducer` once for each key on standard input, with its values. It serves as a combiner
/// too.
pub fn reduce(
    mut reducer: impl FnMut(&[u8], &mut Values, &mut Emitter) -> Result<()>,
) -> Result<()> {
    let (mut lines, mut out, mut key) = (Lines::default(), Emitter::default(), Vec::new());
    let mut has_line = lines.advance()?;
    while has_line {
        key.clear();
        key.extend(lines.current().iter().take_while(|byte| **byte != b'\t'));
        let mut values = Values { lines: &mut lines, key: &key, place: Place::First };
        reducer(&key, &mut values, &mut out)?;
        while values.next_bytes()?.is_some() {}
        has_line = values.place == Place::NextKey;
        out.check()?;
    }
    out.finish()
}

/// The values of one key, read as they are wanted, so there may be any number.
pub struct Values<'a> {
    lines: &'a mut Lines,
    key: &'a [u8],
    place: Place,
}

/// What the current line is.
#[derive(PartialEq)]
enum Place {
    First,
    Given,
    NextKey,
    End,
}

impl Values<'_> {
    /// A line with no tab has an empty value.
    #[inline]
    pub fn next_bytes(&mut self) -> Result<Option<&[u8]>> {
        self.place = match self.place {
            Place::First => Place::Given,
            Place::Given if !self.lines.advance()? => Place::End,
            Place::Given if has_key(self.lines.current(), self.key) => Place::Given,
            Place::Given => Place::NextKey,
            Place::NextKey | Place::End => return Ok(None),
        };
        let value = || self.lines.current().get(self.key.len() + 1..).unwrap_or_default();
        Ok((self.place == Place::Given).then(value))
    }

    /// The values that are left, each parsed from its text.
    #[inline]
    pub fn parsed<T: FromStr<Err: std::error::Error>>(
        &mut self,
    ) -> impl Iterator<Item = Result<T>> {
        let parse = |bytes: &[u8]| Ok(str::from_utf8(bytes)?.parse()?);
        std::iter::from_fn(move || Some(self.next_bytes().transpose()?.and_then(parse)))
    }
}

#[inline]
fn has_key(line: &[u8], key: &[u8]) -> bool {
    line.get(key.len()).is_none_or(|byte| *byte == b'\t') && line.starts_with(key)
}

/// Standard output, and the task's counters.
#[derive(Default)]
pub struct Emitter {
    unwritten: Vec<u8>,
    counters: BTreeMap<(&'static str, &'static str), i64>,
    error: Option<io::Error>,
}

impl Emitter {
    /// Prints `KEY<TAB>VALUE`. A key must hold no tab, and neither may hold a newline.
    #[inline]
    pub fn emit(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.unwritten.extend_from_slice(key.as_ref());
        self.unwritten.push(b'\t');
        self.emit_line(value);
    }

    /// Prints a line as it is.
    #[inline]
    pub fn emit_line(&mut self, line: impl AsRef<[u8]>) {
        self.unwritten.extend_from_slice(line.as_ref());
        self.unwritten.push(b'\n');
        if self.unwritten.len() >= CHUNK {
            self.write();
        }
    }

    /// Adds to a counter, whose sum over the job is shown at its end.
    pub fn count(&mut self, group: &'static str, name: &'static str, amount: i64) {
        *self.counters.entry((group, name)).or_default() += amount;
    }

    #[cold]
    fn write(&mut self) {
        if self.error.is_none() {
            self.error = io::stdout().write_all(&self.unwritten).err();
        }
        self.unwritten.clear();
    }

    #[inline]
    fn check(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    fn finish(mut self) -> Result<()> {
        self.write();
        for ((group, name), amount) in &self.counters {
            eprintln!("{COUNTER_PREFIX}{group},{name},{amount}");
        }
        self.check()
    }
}

/// Standard input, a line at a time.
#[derive(Default)]
struct Lines {
    /// Whole lines up to `whole`, and then the start of another.
    buffer: Vec<u8>,
    whole: usize,
    /// The current line, and where the next one starts.
    start: usize,
    next: usize,
}

impl Lines {
    #[inline]
    fn current(&self) -> &[u8] {
        &self.buffer[self.start..self.next - 1]
    }

    /// Returns false at the end.
    #[inline]
    fn advance(&mut self) -> io::Result<bool> {
        if self.next == self.whole && !self.refill()? {
            return Ok(false);
        }
        self.start = self.next;
        self.next += line_length(&self.buffer[self.start..]);
        Ok(true)
    }

    /// Reads until there is a whole line. A last one with no newline gets one.
    #[cold]
    fn refill(&mut self) -> io::Result<bool> {
        self.buffer.drain(..self.whole);
        (self.next, self.whole) = (0, 0);
        while self.whole == 0 {
            let held = self.buffer.len();
            self.buffer.resize(held + CHUNK, 0);
            let count = io::stdin().read(&mut self.buffer[held..])?;
            self.buffer.truncate(held + count);
            match (held, count) {
                (0, 0) => return Ok(false),
                (_, 0) => self.buffer.push(b'\n'),
                _ => {}
            }
            let last = self.buffer[held..].iter().rposition(|byte| *byte == b'\n');
            self.whole = last.map_or(0, |at| held + at + 1);
        }
        Ok(true)
    }
}

/// With the newline, which must be there. It looks at eight bytes at a time.
#[inline]
fn line_length(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let (words, rest) = text.as_chunks();
    for (at, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'\n'));
        let newlines = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if newlines != 0 {
            return 8 * at + newlines.trailing_zeros() as usize / 8 + 1;
        }
    }
    text.len() - rest.len() + rest.iter().take_while(|byte| **byte != b'\n').count() + 1
}
