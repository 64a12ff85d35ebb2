//! Moving blobs by naming their files, between a manager and a caller who share those files.
//!
//! The receiver opens each file itself, so the bytes pass through no socket. Whatever is copied is
//! checked against its hash. This only saves time: after any failure the caller sends or asks for
//! the bytes on a stream, which also finds the cause.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

use creel_model::wire::blob::{Download, FindFiles, SharedFile, Upload, UploadFiles};
use creel_model::{AppId, Blob, Context, Result, bounds::LINK_BYTES, refusal, refuse};
use rustix::fs::{Advice, Mode, OFlags, fadvise};
use tokio::sync::oneshot;

use crate::blob::{BlobSource, check_hash};
use crate::{Dial, Stream};

/// A piece this small is still in the processor's cache when it is hashed and written.
const PIECE_BYTES: usize = 256 << 10;

thread_local! {
    static PIECE: RefCell<Vec<u8>> = RefCell::new(vec![0; PIECE_BYTES]);
}

/// Stores those of `blobs` that are in files, if the manager can take them from there. Returns the
/// blobs that are still to be sent.
pub(crate) async fn hand_over<'a>(
    manager: &dyn Dial,
    app: Option<AppId>,
    blobs: &'a [(Blob, BlobSource)],
    progress: &(dyn Fn(u64) + Send + Sync),
) -> Cow<'a, [(Blob, BlobSource)]> {
    let is_in_memory = |(_, source): &&(_, BlobSource)| matches!(source, BlobSource::Memory(_));
    let (in_memory, in_files): (Vec<_>, Vec<_>) = blobs.iter().partition(is_in_memory);
    if !in_files.is_empty()
        && let Some(stream) = manager.dial_for_files().await
        && upload_files(stream, app, &in_files).await.is_ok()
    {
        progress(in_files.iter().map(|(blob, _)| blob.size).sum());
        return in_memory.into_iter().cloned().collect();
    }
    blobs.into()
}

async fn upload_files(
    mut stream: Stream,
    app: Option<AppId>,
    blobs: &[&(Blob, BlobSource)],
) -> Result<()> {
    let offer = Upload { app, blobs: blobs.iter().map(|(blob, _)| *blob).collect() };
    for at in stream.call(UploadFiles(offer)).await? {
        let file = blobs.get(at as usize).and_then(|(_, source)| share(source));
        stream.writer.queue(&file.ok_or_else(|| refusal!(Failed, "a blob has no path"))?)?;
    }
    stream.writer.flush().await?;
    stream.reader.reply().await
}

fn share(source: &BlobSource) -> Option<SharedFile> {
    let mut inode = None;
    let (path, offset, may_link) = match source {
        BlobSource::Memory(_) => return None,
        BlobSource::Path(path) => (std::path::absolute(path).ok()?, 0, false),
        BlobSource::File(file, offset) => (creel_os::descriptor_path(file), *offset, false),
        BlobSource::Finished(file, path) => {
            inode = Some(inode_of(&file.metadata().ok()?));
            (std::path::absolute(path).ok()?, 0, true)
        }
        BlobSource::Snapshot { copy, .. } => (copy.clone(), 0, true),
    };
    // Only text can be encoded as a path.
    path.to_str()?;
    Some(SharedFile { path, offset, inode, may_link })
}

fn inode_of(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Returns where each blob of one batch is, if the manager's files can be read from here.
pub async fn find(manager: &dyn Dial, app: AppId, blobs: Vec<Blob>) -> Option<Vec<SharedFile>> {
    let count = blobs.len();
    let found = manager.dial_for_files().await?.call(FindFiles(Download { app, blobs })).await;
    found.ok().filter(|files| files.len() == count)
}

/// A blob in a file that is open.
pub struct OpenBlob {
    blob: Blob,
    file: File,
    offset: u64,
    may_link: bool,
}

impl OpenBlob {
    pub fn open(
        blob: Blob,
        SharedFile { path, offset, inode, may_link }: &SharedFile,
    ) -> Result<Self> {
        let opening = || format!("open {}", path.display());
        // Without `NONBLOCK`, opening a named pipe would wait for its writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).context(opening)?);
        let found = file.metadata().context(opening)?;
        let is_another = inode.is_some_and(|inode| inode != inode_of(&found));
        if is_another || !found.is_file() || found.len() < offset.saturating_add(blob.size) {
            refuse!(Failed, "{} does not hold blob {}", path.display(), blob.hash);
        }
        Ok(Self { blob, file, offset: *offset, may_link: *may_link && found.len() == blob.size })
    }

    /// The file, if a link to it may stand in for a copy.
    pub fn linkable(&self) -> Option<&File> {
        self.may_link.then_some(&self.file)
    }

    /// Frees the memory that caches a large blob, once its copy will be read in its place.
    pub fn uncache(&self) {
        if self.blob.size >= LINK_BYTES {
            fadvise(&self.file, self.offset, self.blob.size.try_into().ok(), Advice::DontNeed).ok();
        }
    }

    /// Gives the blob to `sink` a piece at a time, and then fails if its hash is wrong. This blocks.
    pub fn copy(&self, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut hasher = blake3::Hasher::new();
        PIECE.with_borrow_mut(|buffer| {
            for start in (0..self.blob.size).step_by(PIECE_BYTES) {
                let piece = &mut buffer[..PIECE_BYTES.min((self.blob.size - start) as usize)];
                self.file.read_exact_at(piece, self.offset + start).context(|| "read a file")?;
                hasher.update(piece);
                sink(piece)?;
            }
            check_hash(self.blob, &hasher)
        })
    }
}

/// Runs `copy` on a thread that may block. The check that it is given fails once nobody waits for
/// the result, so that a long copy can stop.
pub async fn copy_on_thread<T: Send + 'static>(
    copy: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, copied) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let copied = copy(&|| match sender.is_closed() {
            true => refuse!(Failed, "the copy is not wanted any more"),
            false => Ok(()),
        });
        sender.send(copied).ok();
    });
    copied.await.context(|| "copy a file")?
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use super::*;

    #[test]
    fn a_finished_file_is_not_taken_from_a_path_that_leads_elsewhere_by_now() {
        let dir = tempfile::tempdir().unwrap();
        let (path, other) = (dir.path().join("output"), dir.path().join("other"));
        fs::write(&path, "ours").and_then(|()| fs::write(&other, "keys")).unwrap();
        let source = BlobSource::Finished(Arc::new(File::open(&path).unwrap()), path.clone());
        let (blob, shared) = (Blob::of(b"ours"), share(&source).unwrap());
        assert!(OpenBlob::open(blob, &shared).is_ok());
        fs::rename(other, path).unwrap();
        assert!(OpenBlob::open(blob, &shared).is_err());
    }
}
