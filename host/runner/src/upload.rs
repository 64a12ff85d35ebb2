//! Turns a task's results into [`Content`], uploading what is too large to travel in its outcome.

use std::{fs::File, io::Read, sync::Arc};

use bytes::Bytes;
use creel_model::wire::runner::{StoreFiles, WORK};
use creel_model::{Blob, Content, Context, Result, bounds::INLINE_BYTES, units::KIB, units::MIB};
use creel_rpc::blob::{self, BlobSource};

use creel_sandbox::{stdio::LogContent, yield_if_due};

use tempfile::TempPath;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::bounds;
use crate::daemon::{AppClient, retry_transient};

/// Blobs are uploaded once this many wait, since each may hold a page in memory.
const BATCH: usize = 32;
/// How much of one outcome's outputs may be inline, which keeps it well inside a frame.
const INLINE_BUDGET: usize = MIB as usize;
const HASH_CHUNK: u64 = 256 * KIB;

/// A blob that is yet to be uploaded.
#[derive(Clone)]
pub struct PendingBlob {
    blob: Blob,
    place: PendingPlace,
}

#[derive(Clone)]
enum PendingPlace {
    /// The daemon reads the file by this name, even after the task's folder has been cleared.
    Named(Arc<TempPath>),
    /// The runner sends the bytes itself.
    Held(BlobSource),
}

impl PendingBlob {
    fn new(blob: Blob, source: BlobSource) -> Self {
        let place = if let BlobSource::File(file, 0) = &source
            && let Ok(name) = tempfile::Builder::new()
                .rand_bytes(20)
                .make_in(WORK, |path| creel_os::link(file, path))
        {
            PendingPlace::Named(name.into_temp_path().into())
        } else {
            PendingPlace::Held(source)
        };
        Self { blob, place }
    }
}

/// Blobs that are uploaded while the container's next task runs. The default value has no room, so
/// nothing is deferred.
#[derive(Default)]
pub struct DeferredUploads {
    pub blobs: Vec<PendingBlob>,
    /// Every blob that the task's outcome names, whether or not it was deferred.
    pub named: Vec<Blob>,
    /// The container's room for deferred blobs, in KiB, and the part of it that these hold.
    budget: Option<Arc<Semaphore>>,
    held: Vec<OwnedSemaphorePermit>,
}

impl DeferredUploads {
    /// Deferred blobs stay on the disk beside the next task's files, so they may take only a small
    /// part of the container's `disk`.
    pub fn budget(disk: u64) -> Arc<Semaphore> {
        Arc::new(Semaphore::new((bounds::UNREPORTED_BYTES.min(disk / 32) / KIB) as usize))
    }

    pub fn within(budget: &Arc<Semaphore>) -> Self {
        Self { budget: Some(budget.clone()), ..Self::default() }
    }

    /// Takes room for `bytes` more, if the budget has it.
    fn reserve(&mut self, bytes: u64) -> Option<()> {
        let kibibytes = u32::try_from(bytes.div_ceil(KIB)).ok()?;
        self.held.push(self.budget.clone()?.try_acquire_many_owned(kibibytes).ok()?);
        Some(())
    }

    pub fn bytes(&self) -> u64 {
        self.blobs.iter().map(|pending| pending.blob.size).sum()
    }

    pub fn holds(&self, content: &Content) -> bool {
        self.blobs.iter().any(|pending| *content == Content::Blob(pending.blob))
    }
}

/// Collects the blobs of one outcome. No content that it returns may be reported before
/// [`Uploader::finish`] has succeeded.
pub struct Uploader<'a> {
    app: &'a AppClient,
    waiting: Vec<PendingBlob>,
    named: Vec<Blob>,
    inline: usize,
}

impl<'a> Uploader<'a> {
    pub fn new(app: &'a AppClient) -> Self {
        Self { app, waiting: Vec::new(), named: Vec::new(), inline: 0 }
    }

    pub async fn printed(&mut self, printed: LogContent) -> Result<Content> {
        match printed {
            LogContent::Small(bytes) => Ok(Content::Inline(bytes)),
            LogContent::Large(blob, file) => self.add(blob, BlobSource::File(file, 0)).await,
        }
    }

    /// Makes content that goes in the outcome itself. It is inline while the outcome's budget
    /// lasts.
    pub async fn bytes(&mut self, bytes: Bytes) -> Result<Content> {
        if bytes.len() <= INLINE_BYTES.min(INLINE_BUDGET - self.inline) {
            self.inline += bytes.len();
            return Ok(Content::Inline(bytes));
        }
        self.add(Blob::of(&bytes), BlobSource::Memory(bytes)).await
    }

    /// Makes a file's content, which is inline if the file is small.
    pub async fn file(&mut self, file: File, size: u64) -> Result<Content> {
        let mut chunk = Vec::with_capacity(size.min(HASH_CHUNK) as usize);
        let read = |chunk: &mut Vec<u8>, most: u64| {
            chunk.clear();
            (&file).take(most).read_to_end(chunk).context(|| "read an output")
        };
        if size <= INLINE_BYTES as u64 {
            read(&mut chunk, size)?;
            return Ok(Content::Inline(chunk.into()));
        }
        let mut hasher = blake3::Hasher::new();
        while read(&mut chunk, HASH_CHUNK)? > 0 {
            hasher.update(&chunk);
            yield_if_due().await;
        }
        self.add(Blob::from(&hasher), BlobSource::File(Arc::new(file), 0)).await
    }

    async fn add(&mut self, blob: Blob, origin: BlobSource) -> Result<Content> {
        if self.waiting.iter().all(|waiting| waiting.blob != blob) {
            self.waiting.push(PendingBlob::new(blob, origin));
            self.named.push(blob);
        }
        if self.waiting.len() >= BATCH {
            upload(self.app, &std::mem::take(&mut self.waiting)).await?;
        }
        Ok(Content::Blob(blob))
    }

    /// Uploads the remaining blobs, unless they fit in `deferred`.
    pub async fn finish(mut self, deferred: &mut DeferredUploads) -> Result<()> {
        deferred.named.append(&mut self.named);
        let bytes = self.waiting.iter().map(|waiting| waiting.blob.size).sum();
        if self.waiting.is_empty() || deferred.reserve(bytes).is_none() {
            return upload(self.app, &self.waiting).await;
        }
        deferred.blobs.append(&mut self.waiting);
        Ok(())
    }
}

/// Uploads blobs, waiting for the daemon and the manager if they are away.
pub async fn upload(app: &AppClient, blobs: &[PendingBlob]) -> Result<()> {
    let (mut named, mut sent) = (Vec::new(), Vec::new());
    for PendingBlob { blob, place } in blobs {
        match place {
            PendingPlace::Named(path) => {
                named.push((*blob, path.file_name().unwrap_or_default().display().to_string()));
            }
            PendingPlace::Held(source) => sent.push((*blob, source.clone())),
        }
    }
    for files in named.chunks(StoreFiles::MAX_FILES) {
        Box::pin(app.daemon.ask(StoreFiles { app: app.id, files: files.to_vec() })).await?;
    }
    if sent.is_empty() {
        return Ok(());
    }
    let manager = app.daemon.manager();
    Box::pin(retry_transient(|| blob::upload(&manager, Some(app.id), &sent, &|_| ()))).await
}
