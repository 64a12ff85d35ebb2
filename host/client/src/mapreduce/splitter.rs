//! Cuts local files into splits that end at line ends. Small files share a split.
//!
//! A split that is one range of an uncompressed file is only hashed here, and is uploaded from that
//! file. Any other split is put together in memory.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::{fs::File, path::Path, path::PathBuf, sync::Arc, vec::IntoIter};

use bytes::Bytes;
use creel_decompress::{Decompressor, Format, HEAD_BYTES};
use creel_model::units::{MIB, Size};
use creel_model::{Blob, Content, Context, FileLines, Hidden, Result, SplitFile, bounds, refuse};
use creel_rpc::blob::BlobSource;
use futures::{executor::block_on, io::AllowStdIo};

use crate::local::{PathResolver, files_below, matching_or_below, open};

/// A piece this small is still in the processor's cache when it is hashed.
const PIECE_BYTES: usize = 256 << 10;
/// What the inline splits may hold together, since the master has them all in memory.
const INLINE_BUDGET: usize = 4 * MIB as usize;

/// Returns the files that `patterns` name or match, and those in the folders that they name. A file
/// that several patterns cover comes once, and the parts that the last run left in `output` do not come.
pub fn find_files(patterns: &[String], base: &Path, output: &str) -> Result<Vec<String>> {
    let hidden = Hidden::DotAndUnderscore;
    let mut files = Vec::new();
    for pattern in patterns {
        let found = match base.join(pattern).metadata() {
            Ok(found) if found.is_dir() => files_below(pattern, base, hidden)?,
            Ok(_) => vec![pattern.clone()],
            Err(_) => matching_or_below(pattern, base, hidden)?,
        };
        if found.is_empty() {
            refuse!(
                Invalid,
                "the folder {pattern} has no file to read, so there is nothing to run"
            );
        }
        files.extend(found);
    }
    // Only a file's folder is resolved, so a link to a file counts apart from its target.
    let mut resolver = PathResolver::new(base);
    let output = resolver.resolve(output);
    let mut seen = HashSet::new();
    files.retain(|file| {
        let path = Path::new(file);
        let folder = resolver.resolve(path.parent().unwrap_or(path));
        folder != output && seen.insert(folder.join(path.file_name().unwrap_or_default()))
    });
    Ok(files)
}

/// A blocking reader of what a [`Decompressor`] yields.
struct DecompressedReader {
    chunks: Decompressor<'static>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for DecompressedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() {
            self.chunk = Cursor::new(block_on(self.chunks.next_chunk())?.unwrap_or_default());
        }
        self.chunk.read(buffer)
    }
}

fn decompressed(
    format: Format,
    bytes: impl Read + Send + 'static,
    window: u64,
) -> DecompressedReader {
    let source = Box::new(AllowStdIo::new(BufReader::with_capacity(128 << 10, bytes)));
    let chunks = Decompressor::new(format, source, window);
    DecompressedReader { chunks, chunk: Cursor::default() }
}

pub struct LocalSplit {
    /// The file in which the split starts, and the offset there.
    pub label: String,
    pub content: Content,
    pub source: BlobSource,
    pub files: Vec<SplitFile>,
    /// How many bytes have been read from disk, up to the end of this split.
    pub read: u64,
}

struct OpenInput {
    name: String,
    file: Arc<File>,
    lines: BufReader<Box<dyn Read + Send>>,
    offset: u64,
    /// How many bytes can be read again from the file, at the same offsets. That is none of a pipe
    /// or a compressed file.
    plain_bytes: u64,
    longest_line: u64,
}

impl OpenInput {
    fn open(base: &Path, name: String, memory: u64) -> Result<Self> {
        let file = Arc::new(open(&base.join(&name))?.0);
        let reading = || format!("read {name}");
        let mut head = Vec::new();
        (&*file).take(HEAD_BYTES as u64).read_to_end(&mut head).context(reading)?;
        let format = Format::detect(&name, &head).context(reading)?;
        let found = file.metadata().context(reading)?;
        let plain_bytes = if found.is_file() && format.is_none() { found.len() } else { 0 };
        let bytes = Cursor::new(head).chain(file.clone());
        let lines: Box<dyn Read + Send> = match format {
            Some(format) => Box::new(decompressed(format, bytes, 2 * memory)),
            None => Box::new(bytes),
        };
        let lines = BufReader::with_capacity(PIECE_BYTES, lines);
        Ok(Self { name, file, lines, offset: 0, plain_bytes, longest_line: memory })
    }

    /// Gives `sink` the next `size` bytes, and those up to the end of their last line. Returns
    /// whether the file has more.
    fn read(&mut self, size: u64, mut sink: impl FnMut(&[u8])) -> io::Result<bool> {
        let last = self.offset + size - 1;
        while self.offset <= last + self.longest_line {
            let piece = self.lines.fill_buf()?;
            if piece.is_empty() {
                return Ok(false);
            }
            let skipped = last.saturating_sub(self.offset).min(piece.len() as u64) as usize;
            let end = memchr::memchr(b'\n', &piece[skipped..]).map(|at| skipped + at + 1);
            let length = end.unwrap_or(piece.len());
            sink(&piece[..length]);
            self.lines.consume(length);
            self.offset += length as u64;
            if end.is_some() {
                return Ok(!self.lines.fill_buf()?.is_empty());
            }
        }
        Err(io::Error::other(format!("a line is longer than {}", Size(self.longest_line))))
    }

    /// Returns a function that describes the bytes from here on, given how many they are.
    fn describe(&self) -> impl FnOnce(u64) -> SplitFile + use<> {
        let (name, starts_file) = (self.name.clone(), self.offset == 0);
        move |bytes| SplitFile { name, lines: FileLines::InSplit { bytes, starts_file } }
    }

    /// How far the file on disk has been read. For a pipe this is always 0.
    fn position(&self) -> u64 {
        (&*self.file).stream_position().unwrap_or(0)
    }
}

pub struct Splitter {
    base: PathBuf,
    /// The longest that a line may be. A compressed file's window may be twice this.
    memory: u64,
    files: IntoIter<String>,
    size: u64,
    source: Option<OpenInput>,
    /// The size of the files that are finished.
    read: u64,
    inline_budget: usize,
}

impl Splitter {
    pub fn new(base: PathBuf, files: Vec<String>, size: u64, memory: u64) -> Self {
        Self {
            base,
            memory,
            files: files.into_iter(),
            size,
            source: None,
            read: 0,
            inline_budget: INLINE_BUDGET,
        }
    }

    fn next_split(&mut self) -> Result<Option<LocalSplit>> {
        let mut split = Vec::new();
        let mut label = String::new();
        let mut files = Vec::new();
        while (split.len() as u64) < self.size && files.len() < bounds::FILES_PER_SPLIT {
            let open = |name| OpenInput::open(&self.base, name, self.memory);
            let input = self.source.take().map(Ok).or_else(|| self.files.next().map(open));
            let Some(input) = input.transpose()? else { break };
            if split.is_empty() {
                label = format!("{}:{}", input.name, input.offset);
                let may_be_inline = self.size <= bounds::INLINE_BYTES as u64;
                if input.offset + self.size <= input.plain_bytes && !may_be_inline {
                    return self.split_in_place(label, input).map(Some);
                }
                split.reserve((self.size + self.size / 64) as usize);
            }
            let room = self.size - split.len() as u64;
            let (before, described) = (split.len(), input.describe());
            self.read_from(input, room, |piece| split.extend_from_slice(piece))?;
            split.extend(split.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
            files.extend((split.len() > before).then(|| described((split.len() - before) as u64)));
        }
        if split.is_empty() {
            return Ok(None);
        }
        let content = if split.len() <= bounds::INLINE_BYTES.min(self.inline_budget) {
            self.inline_budget -= split.len();
            Content::Inline(Bytes::copy_from_slice(&split))
        } else {
            Content::Blob(Blob::of(&split))
        };
        let source = BlobSource::Memory(split.into());
        Ok(Some(LocalSplit { label, content, source, files, read: self.bytes_read() }))
    }

    /// Makes a split of the next range of `input`. If that ends the file without a newline, the
    /// map's node adds one.
    fn split_in_place(&mut self, label: String, input: OpenInput) -> Result<LocalSplit> {
        let source = BlobSource::File(input.file.clone(), input.offset);
        let (mut hasher, described) = (blake3::Hasher::new(), input.describe());
        self.read_from(input, self.size, |piece| {
            hasher.update(piece);
        })?;
        let content = Content::Blob(Blob::from(&hasher));
        let files = vec![described(hasher.count())];
        Ok(LocalSplit { label, content, source, files, read: self.bytes_read() })
    }

    /// Reads as [`OpenInput::read`] does, and keeps `input` for the next split if it has more.
    fn read_from(
        &mut self,
        mut input: OpenInput,
        size: u64,
        sink: impl FnMut(&[u8]),
    ) -> Result<()> {
        match input.read(size, sink).context(|| format!("read {}", input.name))? {
            true => self.source = Some(input),
            false => self.read += input.position(),
        }
        Ok(())
    }

    fn bytes_read(&self) -> u64 {
        self.read + self.source.as_ref().map_or(0, OpenInput::position)
    }
}

impl Iterator for Splitter {
    type Item = Result<LocalSplit>;

    fn next(&mut self) -> Option<Result<LocalSplit>> {
        self.next_split().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_ranges_stay_in_their_file_and_the_rest_is_joined_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let line = |byte: u8, length: usize| [vec![byte; length - 1], vec![b'\n']].concat();
        let size = 100_000;
        let exact = line(b'a', size);
        let overlong = [line(b'b', size - 1), line(b'c', 2 * PIECE_BYTES)].concat();
        let unended = vec![b'e'; size];
        let contents =
            [[&exact[..], &overlong, b"tail"].concat(), line(b'd', size), unended.clone()];
        let files = contents.iter().enumerate().map(|(number, bytes)| {
            let path = folder.path().join(number.to_string());
            std::fs::write(&path, bytes).unwrap();
            path.display().to_string()
        });

        let splits =
            Splitter::new(PathBuf::new(), files.collect(), size as u64, MIB).map(|split| {
                let LocalSplit { content, source, .. } = split.unwrap();
                let bytes = source.read_blocking(0, content.size() as usize).unwrap();
                assert_eq!(content, Content::Blob(Blob::of(&bytes)));
                (bytes.to_vec(), matches!(source, BlobSource::File(..)))
            });
        let joined = [&b"tail\n"[..], &contents[1]].concat();
        assert!(splits.eq([(exact, true), (overlong, true), (joined, false), (unended, true)]));
    }
}
