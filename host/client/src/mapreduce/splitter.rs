//! Cuts local files into splits that end at line ends. Small files share a split.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::{fs::File, path::Path, sync::Arc, vec::IntoIter};

use bytes::Bytes;
use creel_decompress::{Decompressor, Format, HEAD_BYTES};
use creel_model::units::{GIB, MIB, Size};
use creel_model::{Blob, Content, Context, Hidden, Result, bounds, refuse};
use futures::{executor::block_on, io::AllowStdIo};

use crate::local::{PathResolver, files_below, matching_or_below, open};

/// The most that a compressed file's window may take.
const WINDOW_BYTES: u64 = 2 * GIB;
/// No task could sort a line that is longer than this.
const LONGEST_LINE: u64 = GIB;
/// What the inline splits may hold together, since the master has them all in memory.
const INLINE_BUDGET: usize = 4 * MIB as usize;

/// Returns the files that `patterns` name or match, and those in the folders that they name. A file
/// that several patterns cover comes once.
pub fn find_files(patterns: &[String]) -> Result<Vec<String>> {
    let hidden = Hidden::DotAndUnderscore;
    let mut files = Vec::new();
    for pattern in patterns {
        let found = match Path::new(pattern).metadata() {
            Ok(found) if found.is_dir() => files_below(pattern, hidden)?,
            Ok(_) => vec![pattern.clone()],
            Err(_) => matching_or_below(pattern, hidden)?,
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
    let mut resolver = PathResolver::new(Path::new(""));
    let mut seen = HashSet::new();
    files.retain(|file| {
        let path = Path::new(file);
        let folder = resolver.resolve(path.parent().unwrap_or(path));
        seen.insert(folder.join(path.file_name().unwrap_or_default()))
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

fn decompressed(name: &str, file: Arc<File>) -> io::Result<Box<dyn Read + Send>> {
    let mut head = Vec::new();
    (&*file).take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    let format = Format::detect(name, &head)?;
    let bytes = Cursor::new(head).chain(file);
    let Some(format) = format else { return Ok(Box::new(bytes)) };
    let source = Box::new(AllowStdIo::new(BufReader::with_capacity(128 << 10, bytes)));
    let chunks = Decompressor::new(format, source, WINDOW_BYTES);
    Ok(Box::new(DecompressedReader { chunks, chunk: Cursor::default() }))
}

pub struct LocalSplit {
    /// The file in which the split starts, and the offset there.
    pub label: String,
    pub bytes: Bytes,
    pub content: Content,
    /// How many bytes have been read from disk, up to the end of this split.
    pub read: u64,
}

struct OpenInput {
    name: String,
    file: Arc<File>,
    lines: BufReader<Box<dyn Read + Send>>,
    offset: u64,
}

impl OpenInput {
    fn open(name: String) -> Result<Self> {
        let file = Arc::new(open(Path::new(&name))?.0);
        let lines = decompressed(&name, file.clone()).context(|| format!("read {name}"))?;
        Ok(Self { name, file, lines: BufReader::new(lines), offset: 0 })
    }

    /// Fills `split` to `size` and on to a line's end. Returns false if the file ended first.
    fn read(&mut self, split: &mut Vec<u8>, size: u64) -> io::Result<bool> {
        let before = split.len();
        (&mut self.lines).take(size - before as u64).read_to_end(split)?;
        if split.len() > before && split.last() != Some(&b'\n') {
            let rest = (&mut self.lines).take(LONGEST_LINE).read_until(b'\n', split)?;
            if rest as u64 == LONGEST_LINE {
                return Err(io::Error::other(format!(
                    "a line is longer than {}",
                    Size(LONGEST_LINE)
                )));
            }
            split.extend((split.last() != Some(&b'\n')).then_some(b'\n'));
        }
        self.offset += (split.len() - before) as u64;
        Ok(!self.lines.fill_buf()?.is_empty())
    }

    /// How far the file on disk has been read. For a pipe this is always 0.
    fn position(&self) -> u64 {
        (&*self.file).stream_position().unwrap_or(0)
    }
}

pub struct Splitter {
    files: IntoIter<String>,
    size: u64,
    source: Option<OpenInput>,
    /// The size of the files that are finished.
    read: u64,
    inline_budget: usize,
}

impl Splitter {
    pub fn new(files: Vec<String>, size: u64) -> Self {
        Self { files: files.into_iter(), size, source: None, read: 0, inline_budget: INLINE_BUDGET }
    }

    fn next_split(&mut self) -> Result<Option<LocalSplit>> {
        let mut split = Vec::with_capacity((self.size + self.size / 64) as usize);
        let mut label = String::new();
        while (split.len() as u64) < self.size {
            let source =
                self.source.take().map(Ok).or_else(|| self.files.next().map(OpenInput::open));
            let Some(mut source) = source.transpose()? else { break };
            if split.is_empty() {
                label = format!("{}:{}", source.name, source.offset);
            }
            match source.read(&mut split, self.size).context(|| format!("read {}", source.name))? {
                true => self.source = Some(source),
                false => self.read += source.position(),
            }
        }
        let content = if split.len() <= bounds::INLINE_BYTES.min(self.inline_budget) {
            self.inline_budget -= split.len();
            Content::Inline(Bytes::copy_from_slice(&split))
        } else {
            Content::Blob(Blob::of(&split))
        };
        let read = self.read + self.source.as_ref().map_or(0, OpenInput::position);
        Ok((!split.is_empty()).then(|| LocalSplit { label, bytes: split.into(), content, read }))
    }
}

impl Iterator for Splitter {
    type Item = Result<LocalSplit>;

    fn next(&mut self) -> Option<Result<LocalSplit>> {
        self.next_split().transpose()
    }
}
