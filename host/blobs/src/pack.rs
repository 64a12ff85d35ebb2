//! Packs: objects that hold several blobs, so that a batch costs one write and one sync.
//!
//! A pack starts with an index: [`MAGIC`], the number of blobs (4 bytes), and then each blob's hash
//! (32 bytes) and size (8 bytes). Numbers are big-endian. The blobs' bytes follow in the same order.
//!
//! A pack keeps its name for life. Deleting some of its blobs replaces it with a shorter pack, so
//! the manager's records, and those in its backups, need name only the pack and no offset.

use std::{collections::HashMap, ops::Range, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use creel_model::{Blob, Hash, Result, bounds::BATCH_BLOBS, refusal, refuse};
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt, PutPayload, path::Path as Key};
use parking_lot::Mutex;

use crate::backend::Backend;

const MAGIC: &[u8; 8] = b"creelpk1";
const HEADER_BYTES: usize = MAGIC.len() + 4;
const ENTRY_BYTES: usize = 32 + 8;
const MAX_CACHED_INDEXES: usize = 1000;
/// A read starts again if the pack is replaced meanwhile, up to this many times.
const READ_ATTEMPTS: usize = 8;

/// Joins the index of `blobs` and their bytes, which `chunks` hold in order.
pub fn encode(blobs: &[Blob], chunks: Vec<Bytes>) -> PutPayload {
    [encode_index(blobs).into()].into_iter().chain(chunks).collect()
}

pub fn encode_index(blobs: &[Blob]) -> Vec<u8> {
    let mut index = MAGIC.to_vec();
    index.put_u32(blobs.len() as u32);
    for blob in blobs {
        index.put_slice(&blob.hash.0);
        index.put_u64(blob.size);
    }
    index
}

struct PackIndex {
    /// The version of the pack that this was read from.
    e_tag: Option<String>,
    /// Each blob, and where its bytes are.
    entries: Vec<(Blob, Range<u64>)>,
}

impl PackIndex {
    /// Blobs that lie past the end of a pack that was cut short are left out.
    fn decode(
        start_of_pack: &[u8],
        ObjectMeta { size: length, e_tag, .. }: ObjectMeta,
    ) -> Option<Self> {
        let mut rest = start_of_pack.strip_prefix(MAGIC)?;
        let count = rest.try_get_u32().ok()? as usize;
        let mut end = (HEADER_BYTES + count * ENTRY_BYTES) as u64;
        let mut entry = |_| {
            let mut hash = Hash([0; 32]);
            rest.try_copy_to_slice(&mut hash.0).ok()?;
            let (start, size) = (end, rest.try_get_u64().ok()?);
            end = start.checked_add(size)?;
            Some((Blob { hash, size }, start..end))
        };
        let mut entries = (0..count).map(&mut entry).collect::<Option<Vec<_>>>()?;
        entries.retain(|(_, range)| range.end <= length);
        Some(Self { entries, e_tag })
    }

    fn range_of(&self, blob: Blob) -> Option<Range<u64>> {
        self.entries.iter().find(|(packed, _)| *packed == blob).map(|(_, range)| range.clone())
    }
}

/// Reads and shortens the packs in one store.
pub struct Packs {
    backend: Arc<Backend>,
    indexes: Mutex<HashMap<Key, Arc<PackIndex>>>,
    /// One of these, chosen by the pack's name, is held while a pack is being replaced, so that two
    /// deletions do not undo each other.
    rewriting: [tokio::sync::Mutex<()>; 32],
}

impl Packs {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self { backend, indexes: Mutex::default(), rewriting: Default::default() }
    }

    /// A blob that a damaged pack has lost counts as missing, so that it is uploaded again.
    pub async fn has(&self, pack: &Key, blob: Blob) -> Result<bool> {
        let index = match self.index(pack).await {
            Err(damaged) if !damaged.is_transient() => return Ok(false),
            index => index?,
        };
        Ok(index.is_some_and(|index| index.range_of(blob).is_some()))
    }

    /// Returns the bytes of `blobs`, in order. Neighbours are read together, and come as one piece.
    pub async fn read(&self, pack: &Key, blobs: &[Blob]) -> Result<Vec<Bytes>> {
        for _ in 0..READ_ATTEMPTS {
            if let Some(pieces) = self.read_unless_replaced(pack, blobs).await? {
                return Ok(pieces);
            }
            self.indexes.lock().remove(pack);
        }
        refuse!(Unavailable, "pack {pack} keeps changing while it is read")
    }

    /// Where a blob's bytes started when the pack's index was last read.
    pub async fn offset_of(&self, pack: &Key, blob: Blob) -> Result<u64> {
        let range = self.index(pack).await?.and_then(|index| index.range_of(blob));
        range.map(|range| range.start).ok_or_else(|| self.backend.missing(blob.hash))
    }

    async fn read_unless_replaced(&self, pack: &Key, blobs: &[Blob]) -> Result<Option<Vec<Bytes>>> {
        let index = self.index(pack).await?;
        let range_of = |blob: &Blob| {
            let range = index.as_ref().and_then(|index| index.range_of(*blob));
            range.ok_or_else(|| self.backend.missing(blob.hash))
        };
        let mut ranges = blobs.iter().map(range_of).collect::<Result<Vec<_>>>()?;
        ranges.retain(|range| !range.is_empty());
        let mut pieces = Vec::new();
        for neighbours in ranges.chunk_by(|left, right| left.end == right.start) {
            let range = neighbours[0].start..neighbours[neighbours.len() - 1].end;
            let if_match = index.as_ref().and_then(|index| index.e_tag.clone());
            let Some((piece, _)) = self.read_range(pack, range.clone(), if_match).await? else {
                return Ok(None);
            };
            if piece.len() as u64 != range.end - range.start {
                return Err(self.damaged(pack));
            }
            pieces.push(piece);
        }
        Ok(Some(pieces))
    }

    /// Takes out of a pack the blobs that `is_wanted` refuses, and deletes the pack if none is left.
    pub async fn retain(&self, pack: &Key, is_wanted: impl Fn(Hash) -> bool) -> Result<()> {
        let lock = usize::from(Hash::of(pack.as_ref().as_bytes()).0[0]) % self.rewriting.len();
        let _rewriting = self.rewriting[lock].lock().await;
        self.indexes.lock().remove(pack);
        let Some(index) = self.index(pack).await? else { return Ok(()) };
        let all = index.entries.iter().map(|(blob, _)| *blob);
        let kept = Vec::from_iter(all.filter(|blob| is_wanted(blob.hash)));
        match kept.is_empty() {
            true => self.backend.delete(pack).await?,
            false if kept.len() == index.entries.len() => {}
            false => self.backend.put(pack, encode(&kept, self.read(pack, &kept).await?)).await?,
        }
        self.indexes.lock().remove(pack);
        Ok(())
    }

    /// Copies a whole pack from another store, if that has it.
    pub async fn copy(&self, source: &Self, pack: &Key) -> Result<()> {
        let read = || async { source.backend.objects.get(pack).await?.bytes().await };
        let Some(whole) = source.backend.find(read).await? else { return Ok(()) };
        self.backend.put(pack, whole.into()).await?;
        self.indexes.lock().remove(pack);
        Ok(())
    }

    /// Returns `None` if there is no such pack.
    async fn index(&self, pack: &Key) -> Result<Option<Arc<PackIndex>>> {
        if let Some(index) = self.indexes.lock().get(pack) {
            return Ok(Some(index.clone()));
        }
        let longest = (HEADER_BYTES + BATCH_BLOBS * ENTRY_BYTES) as u64;
        let Some((start, meta)) = self.read_range(pack, 0..longest, None).await? else {
            return Ok(None);
        };
        let index = Arc::new(PackIndex::decode(&start, meta).ok_or_else(|| self.damaged(pack))?);
        let mut indexes = self.indexes.lock();
        if indexes.len() >= MAX_CACHED_INDEXES {
            indexes.clear();
        }
        indexes.insert(pack.clone(), index.clone());
        Ok(Some(index))
    }

    /// Returns the bytes and the pack's size and version, or `None` if the pack is gone or is not the version
    /// `if_match`.
    async fn read_range(
        &self,
        pack: &Key,
        range: Range<u64>,
        if_match: Option<String>,
    ) -> Result<Option<(Bytes, ObjectMeta)>> {
        let options = GetOptions { range: Some(range.into()), if_match, ..Default::default() };
        let read = || async {
            let found = match self.backend.objects.get_opts(pack, options.clone()).await {
                Err(object_store::Error::Precondition { .. }) => return Ok(None),
                found => found?,
            };
            let meta = found.meta.clone();
            Ok(Some((found.bytes().await?, meta)))
        };
        Ok(self.backend.find(read).await?.flatten())
    }

    fn damaged(&self, pack: &Key) -> creel_model::Refusal {
        refusal!(Failed, "pack {pack} in {} is damaged", self.backend.location)
    }
}
