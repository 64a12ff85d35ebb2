//! Mappers and reducers for `creel mapreduce`, which are plain programs that read and print lines.
//!
//! ```no_run
#![doc = include_str!("../doc/split-words.rs")]
//! ```
//!
//! ```no_run
#![doc = include_str!("../doc/sum.rs")]
//! ```

use std::io::{self, Read, Write};
use std::{collections::BTreeMap, str::FromStr, str::Utf8Error};

use crate::Result;

/// A line of standard error adds to a counter if it is this prefix and then `GROUP,NAME,AMOUNT`.
pub const COUNTER_PREFIX: &str = "reporter:counter:";

/// Standard input and output are read and written this many bytes at a time.
const CHUNK_BYTES: usize = 64 << 10;
/// A key or a value of up to this length takes a faster path.
const SHORT_BYTES: usize = size_of::<u128>();

/// Calls `mapper` with each line of standard input, without its newline.
pub fn map(mut mapper: impl FnMut(&[u8], &mut Emitter) -> Result<()>) -> Result<()> {
    let (mut lines, mut out) = (LineReader::default(), Emitter::default());
    while lines.advance()? {
        mapper(lines.current(), &mut out)?;
        out.take_error()?;
    }
    out.finish()
}

/// Calls `reducer` once for each key on standard input, with its values. It serves as a combiner
/// too.
pub fn reduce(
    mut reducer: impl FnMut(&[u8], &mut Values, &mut Emitter) -> Result<()>,
) -> Result<()> {
    let (mut lines, mut out, mut key) = (LineReader::default(), Emitter::default(), Vec::new());
    let mut has_line = lines.advance()?;
    while has_line {
        key.clear();
        key.extend(lines.current().iter().take_while(|byte| **byte != b'\t'));
        let mut values = Values { lines: &mut lines, key: Key::new(&key), state: LineState::First };
        reducer(&key, &mut values, &mut out)?;
        while values.next_bytes()?.is_some() {}
        has_line = values.state == LineState::NextKey;
        out.take_error()?;
    }
    out.finish()
}

/// The values of one key, read as they are wanted, so there may be any number.
pub struct Values<'a> {
    lines: &'a mut LineReader,
    key: Key<'a>,
    state: LineState,
}

/// How the current line relates to the key whose values are being read.
#[derive(PartialEq)]
enum LineState {
    /// The line has the key's first value, which has not been returned yet.
    First,
    /// The line has a value that has been returned.
    Returned,
    NextKey,
    End,
}

impl Values<'_> {
    /// Returns the next value. A line with no tab has an empty value.
    #[inline(always)]
    pub fn next_bytes(&mut self) -> Result<Option<&[u8]>> {
        self.state = match self.state {
            LineState::First => LineState::Returned,
            LineState::Returned if !self.lines.advance()? => LineState::End,
            LineState::Returned if self.key.is_current(self.lines) => LineState::Returned,
            LineState::Returned => LineState::NextKey,
            LineState::NextKey | LineState::End => return Ok(None),
        };
        let value = || self.lines.current().get(self.key.bytes.len() + 1..).unwrap_or_default();
        Ok((self.state == LineState::Returned).then(value))
    }

    /// The values that are left, each parsed from its text.
    #[inline]
    pub fn parsed<T: FromStr<Err: std::error::Error>>(
        &mut self,
    ) -> impl Iterator<Item = Result<T>> {
        let parse = |bytes: &[u8]| Ok(as_text(bytes)?.parse()?);
        std::iter::from_fn(move || Some(self.next_bytes().transpose()?.and_then(parse)))
    }
}

/// Does what [`str::from_utf8`] does, without the cost of a call for a few ASCII bytes.
#[inline(always)]
fn as_text(bytes: &[u8]) -> Result<&str, Utf8Error> {
    if bytes.len() <= SHORT_BYTES && bytes.iter().all(u8::is_ascii) {
        // SAFETY: ASCII is valid UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes)
}

/// The key whose values are being read. WebAssembly's `memcmp` goes a byte at a time, so a short
/// key is compared as one number.
struct Key<'a> {
    bytes: &'a [u8],
    /// The key's first bytes in little-endian order, and the bits that those take up.
    head: u128,
    mask: u128,
}

impl<'a> Key<'a> {
    #[inline]
    fn new(bytes: &'a [u8]) -> Self {
        let length = bytes.len().min(SHORT_BYTES);
        let head = bytes[..length].iter().rev().fold(0, |head, byte| head << 8 | u128::from(*byte));
        Self { bytes, head, mask: !u128::MAX.unbounded_shl(8 * length as u32) }
    }

    /// Whether the current line has this key.
    #[inline(always)]
    fn is_current(&self, lines: &LineReader) -> bool {
        // A key holds no newline, so it cannot match beyond the current line.
        let text = &lines.buffer[lines.start..];
        matches!(text.get(self.bytes.len()), Some(b'\t' | b'\n'))
            && match text.first_chunk() {
                Some(head) if self.bytes.len() <= SHORT_BYTES => {
                    u128::from_le_bytes(*head) & self.mask == self.head
                }
                _ => text.starts_with(self.bytes),
            }
    }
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
        if self.unwritten.len() >= CHUNK_BYTES {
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
    fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    fn finish(mut self) -> Result<()> {
        self.write();
        for ((group, name), amount) in &self.counters {
            eprintln!("{COUNTER_PREFIX}{group},{name},{amount}");
        }
        self.take_error()
    }
}

/// Standard input, a line at a time.
#[derive(Default)]
struct LineReader {
    /// The buffer holds whole lines up to the offset `whole`, and then the start of another.
    buffer: Vec<u8>,
    whole: usize,
    /// The offsets at which the current line and the next one start.
    start: usize,
    next: usize,
}

impl LineReader {
    #[inline]
    fn current(&self) -> &[u8] {
        &self.buffer[self.start..self.next - 1]
    }

    /// Moves to the next line, or returns false at the end of the input.
    #[inline(always)]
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
            self.buffer.resize(held + CHUNK_BYTES, 0);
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

/// Measures the first line of `text` with its newline, which must be there. It tests eight bytes at
/// a time.
#[inline(always)]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_a_key_only_if_all_of_its_own_is_the_same() {
        let keys =
            Vec::from_iter((0..20).flat_map(|at| ["", "a", "\0"].map(|end| "k".repeat(at) + end)));
        for (key, other) in keys.iter().flat_map(|key| keys.iter().map(move |other| (key, other))) {
            for rest in ["\n", "\t1\n", "\nk\t1234567890123456\n"] {
                let buffer = format!("{other}{rest}").into_bytes();
                let lines = LineReader { buffer, ..LineReader::default() };
                assert_eq!(Key::new(key.as_bytes()).is_current(&lines), key == other);
            }
        }
    }

    #[test]
    fn only_valid_bytes_are_text() {
        assert_eq!([as_text(b"12"), as_text("é".as_bytes())], [Ok("12"), Ok("é")]);
        assert!(as_text(b"1\xff").is_err());
    }
}
