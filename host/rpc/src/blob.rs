//! The caller's side of moving blobs, shared by clients, nodes and runners.

use std::{fs, io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use creel_model::wire::blob::{Download, ResumeDownload, Upload};
use creel_model::{AppId, Blob, Content, Context, Refusal, Result};
use creel_model::{bounds, refusal, refuse, units::Size};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::{Dial, Reader, Stream, broken, shared};

const CHUNK: usize = 1 << 20;

/// Where the bytes of a blob are on this machine.
#[derive(Clone, Debug)]
pub enum BlobSource {
    Memory(Bytes),
    Path(PathBuf),
    /// The part of an open file that starts at this offset.
    File(Arc<fs::File>, u64),
    /// A whole open file that nobody will write to again, and a path that no other file has had.
    Finished(Arc<fs::File>, PathBuf),
    /// One of the user's files, with a private copy that never changes but may be deleted.
    Snapshot {
        original: PathBuf,
        copy: PathBuf,
    },
}

impl BlobSource {
    pub fn read_blocking(&self, offset: u64, length: usize) -> Result<Bytes> {
        let read = |file: &fs::File, start: u64| match creel_os::read_range(
            file,
            start + offset,
            length,
        ) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                refuse!(Invalid, "a file shrank while it was being uploaded\nhelp: try again")
            }
            read => read.map(Bytes::from).context(|| "read a file"),
        };
        match self {
            Self::Memory(bytes) => Ok(bytes.slice(offset as usize..).split_to(length)),
            Self::Path(path) | Self::Snapshot { original: path, .. } => {
                read(&fs::File::open(path).context(|| format!("read {}", path.display()))?, 0)
            }
            Self::File(file, start) => read(file, *start),
            Self::Finished(file, _) => read(file, 0),
        }
    }
}

/// Stores `blobs` durably, sending only those that are not stored yet. `progress` is told of
/// bytes as they are sent or found to be unnecessary.
pub async fn upload(
    manager: &dyn Dial,
    app: Option<AppId>,
    blobs: &[(Blob, BlobSource)],
    progress: &(dyn Fn(u64) + Send + Sync),
) -> Result<()> {
    let blobs = &*shared::hand_over(manager, app, blobs, progress).await;
    if blobs.is_empty() {
        return Ok(());
    }
    let offer = Upload { app, blobs: blobs.iter().map(|(blob, _)| *blob).collect() };
    let mut stream = manager.dial_for_blobs().await?;
    let missing = stream.call(offer).await?;
    let missing: Vec<_> = missing.iter().filter_map(|at| blobs.get(*at as usize)).collect();
    let unsent = missing.iter().map(|(blob, _)| blob.size).sum();
    progress(blobs.iter().map(|(blob, _)| blob.size).sum::<u64>().saturating_sub(unsent));

    let groups = read_groups(&missing);
    let sending = async {
        for group in groups {
            let bytes = group.iter().map(|(.., length)| length).sum::<usize>();
            let read =
                |(origin, offset, length): (BlobSource, _, _)| origin.read_blocking(offset, length);
            let chunks = tokio::task::spawn_blocking(move || {
                group.into_iter().map(read).collect::<Result<Vec<_>>>()
            });
            for chunk in chunks.await.context(|| "read a file")?? {
                if stream.writer.raw().write_all(&chunk).await.is_err() {
                    // The manager's reply, which is read meanwhile, says why the write failed.
                    return Ok(());
                }
            }
            progress(bytes as u64);
        }
        Ok(())
    };
    tokio::try_join!(sending, stream.reader.reply::<()>()).map(drop)
}

/// Cuts blobs into pieces, each with its offset and length, and groups those so that each trip to
/// another thread reads about a chunk's worth, however small the files are.
fn read_groups(blobs: &[&(Blob, BlobSource)]) -> Vec<Vec<(BlobSource, u64, usize)>> {
    let mut groups = vec![Vec::new()];
    let mut bytes = 0;
    for (blob, source) in blobs {
        for offset in (0..blob.size).step_by(CHUNK) {
            if bytes >= CHUNK {
                groups.push(Vec::new());
                bytes = 0;
            }
            let length = CHUNK.min((blob.size - offset) as usize);
            groups
                .last_mut()
                .into_iter()
                .for_each(|group| group.push((source.clone(), offset, length)));
            bytes += length;
        }
    }
    groups
}

/// Makes `bytes` fit to travel in a message, by uploading them if there are over `most_inline`.
pub async fn publish(
    manager: &dyn Dial,
    app: Option<AppId>,
    bytes: Bytes,
    most_inline: usize,
) -> Result<Content> {
    if bytes.len() <= most_inline {
        return Ok(Content::Inline(bytes));
    }
    let blob = Blob::of(&bytes);
    upload(manager, app, &[(blob, BlobSource::Memory(bytes))], &|_| ()).await?;
    Ok(Content::Blob(blob))
}

/// One blob's bytes as they come off a stream, checked against its hash.
pub struct IncomingBlob<'a> {
    source: &'a mut Reader,
    blob: Blob,
    hasher: PartialHash,
    check_room: Option<&'a RoomCheck<'a>>,
}

/// The hash of those of a blob's bytes that have arrived so far.
pub type PartialHash = blake3::Hasher;

/// Fails if so many more bytes cannot be stored.
pub type RoomCheck<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

impl<'a> IncomingBlob<'a> {
    pub fn new(reader: &'a mut Reader, blob: Blob) -> Self {
        Self::resumed(reader, blob, PartialHash::new())
    }

    /// Reads the rest of a blob whose first bytes came on another stream.
    pub fn resumed(source: &'a mut Reader, blob: Blob, hasher: PartialHash) -> Self {
        Self { source, blob, hasher, check_room: None }
    }

    /// What [`Self::resumed`] needs in order to go on after the parts that have been returned.
    pub fn into_partial_hash(self) -> PartialHash {
        self.hasher
    }

    /// Asks before each part, since the room may go while a large blob is on its way.
    pub fn checking_room(self, check: &'a RoomCheck<'a>) -> Self {
        Self { check_room: Some(check), ..self }
    }

    /// Reads the whole blob into memory. The caller must have checked that it is small.
    pub async fn into_bytes(mut self) -> Result<Bytes> {
        let bytes = self.read_part(self.blob.size).await?;
        self.next().await.map(|_| bytes)
    }

    /// The next part, or `None` once all have come and the hash is right.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.hasher.count() == self.blob.size {
            return check_hash(self.blob, &self.hasher).map(|()| None);
        }
        self.read_part(CHUNK as u64).await.map(Some)
    }

    async fn read_part(&mut self, most: u64) -> Result<Bytes> {
        let length = most.min(self.blob.size - self.hasher.count());
        let chunk = read_exactly(&mut *self.source, length as usize).await?;
        self.check_room.map_or(Ok(()), |check| check(chunk.len() as u64))?;
        self.hasher.update(&chunk);
        Ok(chunk)
    }
}

pub(crate) fn check_hash(blob: Blob, arrived: &blake3::Hasher) -> Result<()> {
    if arrived.finalize() == blob.hash.0 { Ok(()) } else { Err(mismatch(blob)) }
}

pub(crate) fn mismatch(Blob { hash, size }: Blob) -> Refusal {
    refusal!(Failed, "the {} that arrived for blob {hash} do not match it", Size(size))
}

/// Reads the next `length` bytes, which must all come.
pub async fn read_exactly(source: impl AsyncRead + Unpin, length: usize) -> Result<Bytes> {
    let mut source = source.take(length as u64);
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        if source.read_buf(&mut bytes).await.map_err(broken)? == 0 {
            return Err(broken("a file was cut short"));
        }
    }
    Ok(bytes.into())
}

/// Starts the download of one blob's bytes from `offset` on.
pub async fn resume(manager: &dyn Dial, app: AppId, blob: Blob, offset: u64) -> Result<Stream> {
    let mut stream = manager.dial_for_blobs().await?;
    stream.call(ResumeDownload { app, blob, offset }).await.map(|()| stream)
}

/// Starts the download of one batch of blobs. Each is then read from the stream with [`IncomingBlob`].
pub async fn download(manager: &dyn Dial, app: AppId, blobs: Vec<Blob>) -> Result<Stream> {
    let mut stream = manager.dial_for_blobs().await?;
    stream.call(Download { app, blobs }).await.map(|()| stream)
}

/// Reads content of at most [`bounds::PAGE_BYTES`] into memory.
pub async fn read(manager: &dyn Dial, app: AppId, content: &Content) -> Result<Bytes> {
    match content {
        Content::Inline(bytes) => Ok(bytes.clone()),
        Content::Blob(Blob { size, .. }) if *size > bounds::PAGE_BYTES as u64 => {
            let (size, limit) = (Size(*size), Size(bounds::PAGE_BYTES as u64));
            Err(refusal!(Limit, "{size} is too much to read at once; the limit is {limit}"))
        }
        Content::Blob(blob) => {
            let mut stream = download(manager, app, vec![*blob]).await?;
            IncomingBlob::new(&mut stream.reader, *blob).into_bytes().await
        }
    }
}
