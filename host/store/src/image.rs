//! The whole state as a run of bytes: a backup, or a snapshot on its way to a follower.
//!
//! The layout is [`MAGIC`], the format version (4 bytes), the term (8 bytes), each key and value
//! after its length (4 bytes), and the BLAKE3 hash of all that. Numbers are big-endian. An image
//! names no voter, so that a backup can found a new cluster.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
};

use creel_model::{Context, Result, Term, refuse};

use crate::{FORMAT, check_format};

const MAGIC: &[u8; 12] = b"creel state\n";
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>() + size_of::<Term>();
const BUFFER_BYTES: usize = 256 * 1024;

type Row = (Vec<u8>, Vec<u8>);

pub struct Image {
    pub term: Term,
    pub rows: Box<dyn Iterator<Item = io::Result<Row>> + Send>,
}

impl Image {
    pub fn empty() -> Self {
        Self { term: 0, rows: Box::new(std::iter::empty()) }
    }

    /// Returns the number of bytes written.
    pub fn write(self, sink: impl Write) -> io::Result<u64> {
        let mut sink = BufWriter::with_capacity(BUFFER_BYTES, sink);
        let mut hasher = blake3::Hasher::new();
        let mut put = |bytes: &[u8]| {
            hasher.update(bytes);
            sink.write_all(bytes)
        };
        put(MAGIC)?;
        put(&FORMAT.to_be_bytes())?;
        put(&self.term.to_be_bytes())?;
        for row in self.rows {
            for field in <[_; 2]>::from(row?) {
                put(&(field.len() as u32).to_be_bytes())?;
                put(&field)?;
            }
        }
        sink.write_all(hasher.finalize().as_bytes())?;
        sink.flush()?;
        Ok(hasher.count() + blake3::OUT_LEN as u64)
    }

    /// Checks all of `file`, and then reads its rows as they are asked for.
    pub fn read(mut file: File, name: impl Display) -> Result<Self> {
        let reading = || format!("read {name}");
        let length = file.metadata().context(reading)?.len();
        file.rewind().context(reading)?;
        if length < (HEADER_BYTES + blake3::OUT_LEN) as u64
            || array(&mut file).context(reading)? != *MAGIC
        {
            refuse!(
                Invalid,
                "{name} is not a backup of a Creel manager\n\
                 help: give a file that `creel admin backup` wrote"
            );
        }
        check_format(&name, u32::from_be_bytes(array(&mut file).context(reading)?))?;
        let term = Term::from_be_bytes(array(&mut file).context(reading)?);

        let hashed = length - blake3::OUT_LEN as u64;
        if !is_intact(&file, hashed).context(reading)? {
            refuse!(
                Invalid,
                "{name} is damaged or cut short: its checksum does not match\n\
                 help: copy it again, or use another backup"
            );
        }
        file.seek(io::SeekFrom::Start(HEADER_BYTES as u64)).context(reading)?;
        let rows = file.take(hashed - HEADER_BYTES as u64);
        let mut rows = BufReader::with_capacity(BUFFER_BYTES, rows);
        Ok(Self { term, rows: Box::new(std::iter::from_fn(move || row(&mut rows).transpose())) })
    }

    /// Replaces the file at `path`, at once and only when the new one is durable.
    pub fn save(self, path: &Path) -> Result<u64> {
        let save = || {
            let replacement = creel_os::Replacement::of(path)?;
            let size = self.write(replacement.file())?;
            replacement.commit().map(|()| size)
        };
        save().context(|| format!("write a backup to {}", path.display()))
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::read(File::open(path).context(|| format!("read {}", path.display()))?, path.display())
    }
}

/// Whether the first `length` bytes of `file` are followed by their hash.
fn is_intact(mut file: &File, length: u64) -> io::Result<bool> {
    file.rewind()?;
    let hash = blake3::Hasher::new().update_reader(file.take(length))?.finalize();
    Ok(hash == array(&mut file)?)
}

fn array<const N: usize>(source: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map(|()| bytes)
}

fn row(source: &mut impl BufRead) -> io::Result<Option<Row>> {
    if source.fill_buf()?.is_empty() {
        return Ok(None);
    }
    Ok(Some((field(source)?, field(source)?)))
}

fn field(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = u32::from_be_bytes(array(source)?);
    let mut bytes = Vec::new();
    if source.take(length.into()).read_to_end(&mut bytes)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}
