//! Cuts local files into splits that end at line ends. Small files share a split.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::{fs::File, path::Path, sync::Arc, vec::IntoIter};

use bytes::Bytes;
use creel_model::units::{GIB, MIB, Size};
use creel_model::{Blob, Content, Doing, Result, bounds, is_gzip};

use crate::plan::{matching_files, open};

/// No task could sort a longer one.
const LONGEST_LINE: u64 = GIB;
/// What the inline splits may hold together, since the master has them all in memory.
const INLINE_ROOM: usize = 4 * MIB as usize;

/// A file, all the files below a folder, or those that match a pattern.
pub fn files(pattern: &str) -> Result<Vec<String>> {
    let (path, here) = (Path::new(pattern), Path::new(""));
    if path.is_dir() {
        return matching_files(
            &format!("{}/**/*", glob::Pattern::escape(pattern.trim_end_matches('/'))),
            here,
        );
    }
    if path.exists() { Ok(vec![pattern.into()]) } else { matching_files(pattern, here) }
}

pub struct Chunk {
    /// The file that it starts in, and where.
    pub label: String,
    pub bytes: Bytes,
    pub content: Content,
    /// How much of the files has been read with it, as they are on disk.
    pub read: u64,
}

struct Source {
    name: String,
    file: Arc<File>,
    lines: BufReader<Box<dyn Read + Send>>,
    offset: u64,
}

impl Source {
    fn open(name: String) -> Result<Self> {
        let file = Arc::new(open(Path::new(&name))?.0);
        let lines: Box<dyn Read + Send> = match is_gzip(&name) {
            true => Box::new(flate2::read::MultiGzDecoder::new(file.clone())),
            false => Box::new(file.clone()),
        };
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

    /// A pipe has none.
    fn position(&self) -> u64 {
        (&*self.file).stream_position().unwrap_or(0)
    }
}

pub struct Splitter {
    files: IntoIter<String>,
    size: u64,
    source: Option<Source>,
    /// The size of the files that are finished.
    read: u64,
    inline_room: usize,
}

impl Splitter {
    pub fn new(files: Vec<String>, size: u64) -> Self {
        Self { files: files.into_iter(), size, source: None, read: 0, inline_room: INLINE_ROOM }
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let (mut split, mut label) =
            (Vec::with_capacity((self.size + self.size / 64) as usize), String::new());
        while (split.len() as u64) < self.size {
            let source = self.source.take().map(Ok).or_else(|| self.files.next().map(Source::open));
            let Some(mut source) = source.transpose()? else { break };
            if split.is_empty() {
                label = format!("{}:{}", source.name, source.offset);
            }
            match source.read(&mut split, self.size).doing(|| format!("read {}", source.name))? {
                true => self.source = Some(source),
                false => self.read += source.position(),
            }
        }
        let content = if split.len() <= bounds::INLINE_BYTES.min(self.inline_room) {
            self.inline_room -= split.len();
            Content::Inline(Bytes::copy_from_slice(&split))
        } else {
            Content::Blob(Blob::of(&split))
        };
        let read = self.read + self.source.as_ref().map_or(0, Source::position);
        Ok((!split.is_empty()).then(|| Chunk { label, bytes: split.into(), content, read }))
    }
}

impl Iterator for Splitter {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.next_chunk().transpose()
    }
}
