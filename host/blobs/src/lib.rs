//! Content-addressed files, in a folder or in S3.
//!
//! A blob is kept at `v1/CLUSTER/OWNER/HASH`, or in a pack that is named in the same way, so
//! clusters that are given the same place never see each other's.
//!
//! This crate does not know who may read a blob, nor which are still wanted.

mod backend;
mod files;
mod folder;
mod listing;
mod objects;
mod pack;
mod sharing;
#[cfg(test)]
mod tests;
mod upload;
mod verify;

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use creel_model::{Blob, ClusterId, Hash, Result, Time, UserName, config::Storage};
use creel_model::{Context, refuse};
use creel_rpc::{Reader, blob::IncomingBlob, blob::RoomCheck};
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange, GetResultPayload, ObjectMeta};
use object_store::{ObjectStoreExt, path::Path as Key};
use parking_lot::Mutex;
use tokio_util::io::StreamReader;

use self::backend::Backend;
pub use self::objects::{list_objects, read_object};
use self::pack::Packs;
pub use self::upload::Commit;

/// The size of the pieces that a blob is read in.
const CHUNK_BYTES: u64 = 1 << 20;
/// How many objects one download opens ahead of the one that is being sent.
const OPENED_AHEAD: usize = 8;
/// An unfinished file that has not grown for this long was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);
/// How many keys the cache of blobs that are known to exist may hold.
const MAX_SEEN: usize = 10_000;
/// The name of the file that [`Blobs::mark`] writes. It cannot clash with a user's folder, since no
/// user name starts with a dot.
const MARKER: &str = ".shared";

/// A blob, and where it is among its owner's objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredBlob {
    pub blob: Blob,
    /// The pack that holds it, or `None` if it is an object of its own.
    pub pack: Option<Hash>,
}

/// The blob store. Clones share it.
#[derive(Clone)]
pub struct Blobs {
    backend: Arc<Backend>,
    packs: Arc<Packs>,
    /// Every key starts with this.
    scope: Key,
    /// Blobs that were lately seen, so that offering one again costs no trip to the store.
    seen: Arc<Mutex<HashSet<Key>>>,
    /// Blobs whose bytes were found to be wrong, until they are stored again.
    damaged: Arc<Mutex<HashSet<Key>>>,
    is_linking: bool,
}

impl Blobs {
    /// Opens the configured store, or else `default_folder`. Nothing is sent to S3 yet.
    pub fn open(storage: &Storage, default_folder: &Path) -> Result<Self> {
        let backend = Backend::open(storage, default_folder, &|name| std::env::var(name).ok())?;
        Ok(Self::over(backend))
    }

    fn over(backend: Backend) -> Self {
        let backend = Arc::new(backend);
        let packs = Arc::new(Packs::new(backend.clone()));
        Self {
            backend,
            packs,
            scope: Key::default(),
            seen: Arc::default(),
            damaged: Arc::default(),
            is_linking: false,
        }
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
        self.backend.root()
    }

    /// Proves that the store can be written, read and deleted from.
    pub async fn check(&self) -> Result<()> {
        self.backend.check().await
    }

    /// Writes a marker file, by which another manager can tell that it has the same store.
    pub async fn mark(&self) -> Result<()> {
        self.backend.put(&self.scope.clone().join(MARKER), "shared".into()).await
    }

    pub async fn is_marked(&self) -> Result<bool> {
        Ok(self.size(&self.scope.clone().join(MARKER)).await?.is_some())
    }

    pub async fn has(
        &self,
        owner: &UserName,
        StoredBlob { blob, pack }: StoredBlob,
    ) -> Result<bool> {
        if self.is_damaged(owner, blob.hash) {
            return Ok(false);
        }
        if let Some(pack) = pack {
            return self.packs.has(&self.key(owner, pack), blob).await;
        }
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
        Ok(self.backend.find(|| self.backend.objects.head(key)).await?.map(|object| object.size))
    }

    /// Stores a blob that `source` has, in the same place. A pack is copied whole.
    pub async fn copy(&self, source: &Self, owner: &UserName, stored: StoredBlob) -> Result<()> {
        if let Some(pack) = stored.pack {
            return self.packs.copy(&source.packs, &self.key(owner, pack)).await;
        }
        let chunks = source.get_unpacked(owner, stored.blob, 0).await?;
        let (mut near, far) = tokio::io::duplex(CHUNK_BYTES as usize);
        let read = async {
            let mut chunks = StreamReader::new(chunks.map_err(std::io::Error::other));
            let copied = tokio::io::copy_buf(&mut chunks, &mut near).await;
            copied.context(|| format!("copy blob {}", stored.blob.hash))
        };
        let write = async {
            self.receive(owner, &[stored.blob], &mut Reader::new(far), &|_| Ok(())).await?.1.await
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// Reads one [batch](creel_model::wire::blob::batches) of blobs from `reader`, and returns their
    /// pack, if they are several. Nothing appears in the store unless every hash is right.
    pub async fn receive(
        &self,
        owner: &UserName,
        batch: &[Blob],
        reader: &mut Reader,
        check_room: &RoomCheck<'_>,
    ) -> Result<(Option<Hash>, Commit<'_>)> {
        if let [blob] = *batch {
            let incoming = IncomingBlob::new(reader, blob).checking_room(check_room);
            let commit =
                upload::receive_one(&self.backend, self.key(owner, blob.hash), blob.size, incoming);
            return Ok((None, commit.await?));
        }
        let pack = Hash(creel_os::random());
        let commit =
            upload::receive_pack(&self.backend, self.key(owner, pack), batch, reader, check_room);
        Ok((Some(pack), commit.await?))
    }

    /// The bytes of one batch of blobs, one after another. Whoever receives them checks them against
    /// the hashes. It fails at once if the first cannot be read.
    pub async fn get<'a>(
        &'a self,
        owner: &'a UserName,
        batch: &'a [StoredBlob],
    ) -> Result<BoxStream<'a, Result<Bytes>>> {
        let objects = batch.chunk_by(|left, right| left.pack.is_some() && left.pack == right.pack);
        let opening = Vec::from_iter(objects.map(|blobs| self.get_from_one_object(owner, blobs)));
        let mut opened = stream::iter(opening).buffered(OPENED_AHEAD);
        let first = opened.try_next().await?;
        Ok(stream::iter(first.map(Ok)).chain(opened).try_flatten().boxed())
    }

    /// The bytes of one blob from `offset` on.
    pub async fn get_from(
        &self,
        owner: &UserName,
        StoredBlob { blob, pack }: StoredBlob,
        offset: u64,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        if offset > 0 && offset >= blob.size {
            refuse!(Invalid, "blob {} has no byte at offset {offset}", blob.hash);
        }
        let Some(pack) = pack else { return self.get_unpacked(owner, blob, offset).await };
        let whole = self.packs.read(&self.key(owner, pack), &[blob]).await?.pop();
        Ok(stream::iter(whole.map(|whole| Ok(whole.slice(offset as usize..)))).boxed())
    }

    async fn get_from_one_object(
        &self,
        owner: &UserName,
        blobs: &[StoredBlob],
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Some(pack) = blobs[0].pack else {
            return self.get_unpacked(owner, blobs[0].blob, 0).await;
        };
        let blobs = Vec::from_iter(blobs.iter().map(|stored| stored.blob));
        let pieces = self.packs.read(&self.key(owner, pack), &blobs).await?;
        Ok(stream::iter(pieces).map(Ok).boxed())
    }

    async fn get_unpacked(
        &self,
        owner: &UserName,
        Blob { hash, size }: Blob,
        offset: u64,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (backend, key) = (self.backend.clone(), self.key(owner, hash));
        let range = (offset > 0).then_some(GetRange::Offset(offset));
        let options = GetOptions { range, ..GetOptions::default() };
        let found = backend.find(|| backend.objects.get_opts(&key, options.clone())).await?;
        let found = found.ok_or_else(|| backend.missing(hash))?;
        if found.meta.size != size {
            let (stored, at) = (found.meta.size, &backend.location);
            refuse!(Failed, "blob {hash} in {at} has {stored} bytes, and not {size}");
        }
        let chunks = match found.payload {
            GetResultPayload::File(file, _) => read_file(file, offset, size).boxed(),
            GetResultPayload::Stream(pieces) => pieces.map_err(std::io::Error::other).boxed(),
        };
        Ok(chunks.map_err(move |error| backend.failure("read from", error)).boxed())
    }

    /// Deletes an unpacked blob, or a whole pack, if it is there.
    pub async fn delete(&self, owner: &UserName, hash: Hash) -> Result<()> {
        let key = self.key(owner, hash);
        self.seen.lock().remove(&key);
        self.backend.delete(&key).await
    }

    /// Keeps only the blobs of a pack that `is_wanted` accepts, and deletes it if there are none.
    pub async fn retain(
        &self,
        owner: &UserName,
        pack: Hash,
        is_wanted: impl Fn(Hash) -> bool,
    ) -> Result<()> {
        self.packs.retain(&self.key(owner, pack), is_wanted).await
    }

    /// Every pack and unpacked blob, with when it was last put, in no particular order.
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

fn read_file(
    file: std::fs::File,
    start: u64,
    size: u64,
) -> impl Stream<Item = std::io::Result<Bytes>> {
    let file = Arc::new(file);
    stream::iter((start..size).step_by(CHUNK_BYTES as usize)).then(move |offset| {
        let (file, length) = (file.clone(), CHUNK_BYTES.min(size - offset) as usize);
        let read = tokio::task::spawn_blocking(move || creel_os::read_range(&file, offset, length));
        async { Ok(read.await??.into()) }
    })
}

/// The reverse of [`Blobs::key`]. It returns `None` for any other object in the store.
fn identify(scope: &Key, object: &ObjectMeta) -> Option<(UserName, Hash, Time)> {
    let parts: Vec<_> = object.location.prefix_match(scope)?.collect();
    let [owner, hash] = parts.as_slice() else { return None };
    let (owner, hash) = (owner.as_ref(), hash.as_ref());
    let modified = std::time::SystemTime::from(object.last_modified);
    Some((owner.parse().ok()?, blake3::Hash::from_hex(hash).ok()?.into(), modified.into()))
}
