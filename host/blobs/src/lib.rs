//! Content-addressed files, in a folder or in S3.
//!
//! A blob is kept at `v1/CLUSTER/OWNER/HASH`, so clusters that are given the same place never see
//! each other's. This crate does not know who may read a blob, nor which are still wanted.

mod backend;
mod listing;
mod objects;
mod sharing;
#[cfg(test)]
mod tests;
mod upload;

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use creel_model::{Blob, ClusterId, Hash, Result, Time, UserName, config::Storage};
use creel_model::{Context, RefusalKind, refusal, refuse};
use creel_rpc::{Reader, blob::IncomingBlob};
use futures::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt, path::Path as Key};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use self::backend::Backend;
pub use self::objects::{list_objects, read_object};
pub use self::upload::Received;

/// The size of the pieces that a blob is read in.
const CHUNK_BYTES: u64 = 1 << 20;
/// An unfinished file that has not grown for this long was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);
/// How many keys the cache of blobs that are known to exist may hold.
const MAX_SEEN: usize = 10_000;
/// The name of the file that [`Blobs::mark`] writes. It cannot clash with a user's folder, since no
/// user name starts with a dot.
const MARKER: &str = ".shared";

/// The blob store. Clones share it.
#[derive(Clone)]
pub struct Blobs {
    backend: Arc<Backend>,
    /// Every key starts with this.
    scope: Key,
    /// Blobs that were lately seen, so that offering one again costs no trip to the store.
    seen: Arc<Mutex<HashSet<Key>>>,
}

impl Blobs {
    /// Opens the configured store, or else `default_folder`. Nothing is sent to S3 yet.
    pub fn open(storage: &Storage, default_folder: &Path) -> Result<Self> {
        let backend = Backend::open(storage, default_folder, &|name| std::env::var(name).ok())?;
        Ok(Self { backend: Arc::new(backend), scope: Key::default(), seen: Arc::default() })
    }

    /// Makes a shared folder that is to be used for the first time.
    pub fn create(&self) -> Result<()> {
        self.backend.create()
    }

    /// The part of the store that holds one cluster's blobs.
    pub fn within(&self, cluster: ClusterId) -> Self {
        Self { scope: cluster.to_string().into(), ..self.clone() }
    }

    fn key(&self, owner: &UserName, hash: Hash) -> Key {
        let key = Key::parse(format!("{}/{owner}/{hash}", self.scope));
        key.expect("a user name is safe as a file name")
    }

    /// Whether the store was configured, and so is taken to be the same for every manager.
    pub fn is_shared(&self) -> bool {
        self.backend.is_shared
    }

    /// The store's URL or folder, for people to read.
    pub fn location(&self) -> String {
        self.backend.location.clone()
    }

    /// The folder that holds the blobs, or `None` for S3.
    pub fn folder(&self) -> Option<&Path> {
        self.backend.folder.as_deref()
    }

    /// Proves that the store can be written, read and deleted from.
    pub async fn check(&self) -> Result<()> {
        self.backend.check_present()?;
        let objects = &self.backend.objects;
        let key = Key::from(format!(".probe-{}", Hash(creel_os::random())));
        let probe = async {
            objects.put(&key, "probe".into()).await?;
            objects.get(&key).await?.bytes().await?;
            objects.delete(&key).await
        };
        probe.await.map_err(|error| self.backend.failure("use", error))
    }

    /// Writes a marker file, by which another manager can tell that it has the same store.
    pub async fn mark(&self) -> Result<()> {
        let key = self.scope.clone().join(MARKER);
        let marked = self.backend.objects.put(&key, "shared".into()).await;
        marked
            .map(|_| self.backend.share(&key))
            .map_err(|error| self.backend.failure("write to", error))
    }

    pub async fn is_marked(&self) -> Result<bool> {
        Ok(self.size(&self.scope.clone().join(MARKER)).await?.is_some())
    }

    pub async fn has(&self, owner: &UserName, blob: Blob) -> Result<bool> {
        let key = self.key(owner, blob.hash);
        if self.seen.lock().contains(&key) {
            return Ok(true);
        }
        let is_there = self.size(&key).await? == Some(blob.size);
        let mut seen = self.seen.lock();
        if seen.len() >= MAX_SEEN {
            seen.clear();
        }
        seen.extend(is_there.then_some(key));
        Ok(is_there)
    }

    async fn size(&self, key: &Key) -> Result<Option<u64>> {
        Ok(self.find(|| self.backend.objects.head(key)).await?.map(|object| object.size))
    }

    /// Reads one key, which may be missing. If that keeps failing while the store as a whole works,
    /// the fault is in that one object, and waiting would not mend it.
    async fn find<T, F>(&self, read: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut has_failed_before = false;
        loop {
            let why = match read().await.map_err(|error| self.backend.confirm_missing(error)) {
                Ok(found) => return Ok(Some(found)),
                Err(Ok(())) => return Ok(None),
                Err(Err(why)) => why,
            };
            if self.check().await.is_err_and(|away| away.is_transient()) {
                return Err(why);
            }
            if std::mem::replace(&mut has_failed_before, true) {
                return Err(why.of_kind(RefusalKind::Failed));
            }
        }
    }

    /// Stores a blob that `source` has.
    pub async fn copy(&self, source: &Self, owner: &UserName, blob: Blob) -> Result<()> {
        let chunks = source.get(owner, blob).await?;
        let (mut near, far) = tokio::io::duplex(CHUNK_BYTES as usize);
        let read = async {
            let mut chunks = StreamReader::new(chunks.map_err(std::io::Error::other));
            let copied = tokio::io::copy_buf(&mut chunks, &mut near).await;
            copied.context(|| format!("copy blob {}", blob.hash))
        };
        let mut far = Reader::new(far);
        tokio::try_join!(read, self.put(owner, blob, IncomingBlob::new(&mut far, blob))).map(drop)
    }

    /// Stores a blob durably. It appears only when all of it has come and its hash is right.
    async fn put(&self, owner: &UserName, blob: Blob, incoming: IncomingBlob<'_>) -> Result<()> {
        self.receive(owner, blob, incoming).await?.store().await
    }

    /// The first half of [`Self::put`], after which `incoming`'s stream is free.
    pub async fn receive(
        &self,
        owner: &UserName,
        blob: Blob,
        incoming: IncomingBlob<'_>,
    ) -> Result<Received<'_>> {
        upload::receive(&self.backend, self.key(owner, blob.hash), blob.size, incoming).await
    }

    /// A blob's bytes. Whoever receives them checks them against the hash.
    pub async fn get(
        &self,
        owner: &UserName,
        Blob { hash, size }: Blob,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let backend = self.backend.clone();
        let key = self.key(owner, hash);
        let found = self.find(|| backend.objects.get(&key)).await?;
        let found = found.ok_or_else(|| {
            refusal!(NotFound, "blob {hash} is not in the store at {}", backend.location)
        })?;
        if found.meta.size != size {
            let (stored, at) = (found.meta.size, &backend.location);
            refuse!(Failed, "blob {hash} in {at} has {stored} bytes, and not {size}");
        }
        let source: Box<dyn AsyncRead + Send + Unpin> = match found.payload {
            GetResultPayload::File(file, _) => Box::new(tokio::fs::File::from_std(file)),
            GetResultPayload::Stream(pieces) => Box::new(StreamReader::new(pieces)),
        };
        let chunks = futures::stream::try_unfold((source, size), |(mut source, left)| async move {
            if left == 0 {
                return Ok(None);
            }
            let mut chunk = vec![0; left.min(CHUNK_BYTES) as usize];
            let left = left - source.read_exact(&mut chunk).await? as u64;
            std::io::Result::Ok(Some((Bytes::from(chunk), (source, left))))
        });
        Ok(chunks.map_err(move |error| backend.failure("read from", error)).boxed())
    }

    /// Deletes a blob, if it is there.
    pub async fn delete(&self, owner: &UserName, hash: Hash) -> Result<()> {
        let key = self.key(owner, hash);
        self.seen.lock().remove(&key);
        match self.backend.objects.delete(&key).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => self.backend.check_present(),
            Err(error) => Err(self.backend.failure("delete from", error)),
        }
    }

    /// Every blob, with when it was last put, in no particular order.
    pub fn list(&self) -> BoxStream<'static, Result<(UserName, Hash, Time)>> {
        let Self { backend, scope, .. } = self.clone();
        let objects = backend.objects.list(Some(&scope));
        let blobs = objects.try_filter_map(move |object| ready(Ok(identify(&scope, &object))));
        blobs.map_err(move |error| backend.failure("list", error)).boxed()
    }

    /// Removes the unfinished files that crashes left in a folder. S3 does the same for a bucket
    /// that has a lifecycle rule to abort incomplete multipart uploads.
    pub async fn sweep(&self) -> Result<()> {
        let backend = self.backend.clone();
        let swept = tokio::task::spawn_blocking(move || backend.sweep(ABANDONED_AFTER)).await;
        swept.map_err(|error| self.backend.failure("sweep", error))?
    }
}

/// The reverse of [`Blobs::key`]. It returns `None` for any other object in the store.
fn identify(scope: &Key, object: &ObjectMeta) -> Option<(UserName, Hash, Time)> {
    let parts: Vec<_> = object.location.prefix_match(scope)?.collect();
    let [owner, hash] = parts.as_slice() else { return None };
    let (owner, hash) = (owner.as_ref(), hash.as_ref());
    let modified = std::time::SystemTime::from(object.last_modified);
    Some((owner.parse().ok()?, blake3::Hash::from_hex(hash).ok()?.into(), modified.into()))
}
