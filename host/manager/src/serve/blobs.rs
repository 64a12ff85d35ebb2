//! Blobs on their way to and from the blob store.

use std::collections::HashSet;

use bytes::Bytes;
use creel_model::wire::blob::{Download, Upload};
use creel_model::{AppId, Blob, Hash, Result, UserName, bounds, refuse};
use creel_net::{Member, Reader, Stream, blob::Incoming};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream, stream::BoxStream};
use tokio::{io::AsyncWriteExt, sync::SemaphorePermit};

use super::Visit;
use crate::{active::Active, cluster::blob_cost};

/// How many blobs are looked up under the cluster's lock at a time.
const STEP: usize = 256;
/// How many are looked for in the blob store at a time.
const LOOKS: usize = 32;
/// How many small ones are being made durable at a time.
const WRITES: usize = 16;

impl Visit<'_> {
    pub async fn upload(&self, Upload { app, blobs }: Upload, stream: &mut Stream) -> Result<()> {
        let owner = match app {
            Some(app) => self.as_node(|cluster, node| cluster.owner_for_node(node, app))?,
            None => self.in_lane(|_, user| Ok(user.name.clone())).await?,
        };
        if blobs.len() > bounds::BLOBS_PER_JOB {
            refuse!(
                Limit,
                "{} large files is past the limit of {}",
                blobs.len(),
                bounds::BLOBS_PER_JOB
            );
        }
        let _turn = self.transfer().await;
        let mut offer = Offer { active: self.active, owner, pinned: Vec::new(), reserved: 0 };
        let missing = offer.open(&blobs).await?;
        stream.writer.reply(&missing).await?;
        let missing = missing.into_iter().map(|at| blobs[at as usize]);
        offer.receive(missing.collect(), &mut stream.reader).await?;
        if let Some(app) = app {
            self.active.with(|cluster| cluster.root_outputs(app, &offer.pinned))?;
        }
        // A user's pins last until a submission names the blobs.
        offer.pinned.clear();
        self.active.saved().await?;
        stream.writer.reply(()).await
    }

    /// Waits until a user may hold the buffers of one more transfer.
    async fn transfer(&self) -> Option<SemaphorePermit<'_>> {
        self.caller.share.as_ref()?.transfers.acquire().await.ok()
    }

    /// Returns the blob's owner.
    pub async fn readable(&self, app: AppId, blob: Blob) -> Result<UserName> {
        let owner = self.check_viewer(app).await?;
        self.active.with(|cluster| cluster.check_readable(app, blob)).map(|()| owner)
    }

    pub async fn download(
        &self,
        Download { app, blob }: Download,
        stream: &mut Stream,
    ) -> Result<()> {
        let owner = self.readable(app, blob).await?;
        if let Ok(Member::Node(node)) = self.caller.member() {
            self.active.holders.lock().note(&owner, blob.hash, node);
        }
        let _turn = self.transfer().await;
        pour(self.active.blobs.get(&owner, blob).await?, stream).await
    }
}

/// Replies, and sends the bytes unframed.
pub async fn pour(mut chunks: BoxStream<'_, Result<Bytes>>, stream: &mut Stream) -> Result<()> {
    stream.writer.reply(()).await?;
    // From here a failure only cuts the stream short, which the reader notices.
    while let Some(chunk) = chunks.next().await {
        let Ok(chunk) = chunk.inspect_err(|refusal| tracing::error!("{refusal}")) else {
            break;
        };
        if stream.writer.raw().write_all(&chunk).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// What an upload in progress holds, and gives back if it comes to nothing.
struct Offer<'a> {
    active: &'a Active,
    owner: UserName,
    pinned: Vec<Hash>,
    /// Counted against the owner's quota, so that uploads at the same time cannot pass it.
    reserved: u64,
}

impl Offer<'_> {
    /// Pins the blobs, makes room for those that are not stored, and returns their positions.
    async fn open(&mut self, blobs: &[Blob]) -> Result<Vec<u32>> {
        let _no_deletions = self.active.deleting.read().await;
        let (mut seen, mut missing) = (HashSet::new(), Vec::<u32>::new());
        let distinct: Vec<_> =
            (0..).zip(blobs).filter(|(_, blob)| seen.insert(blob.hash)).collect();
        for step in distinct.chunks(STEP) {
            let recorded = self.active.with(|cluster| {
                let offer = |(at, blob): &(u32, &Blob)| {
                    let is_recorded = cluster.offer(&self.owner, **blob)?;
                    self.pinned.push(blob.hash);
                    Ok((*at, **blob, is_recorded))
                };
                step.iter().map(offer).collect::<Result<Vec<_>>>()
            })?;
            // A record can outlive its bytes, as when a backup is restored without them.
            let (store, owner) = (&self.active.blobs, &self.owner);
            let looks = stream::iter(recorded).map(|(at, blob, is_recorded)| async move {
                Result::<_>::Ok((!is_recorded || !store.has(owner, blob).await?).then_some(at))
            });
            missing.extend(looks.buffered(LOOKS).try_collect::<Vec<_>>().await?.iter().flatten());
            tokio::task::coop::consume_budget().await;
        }
        let costs = missing.iter().map(|at| blob_cost(blobs[*at as usize].size));
        self.reserve(costs.fold(0, u64::saturating_add)).map(|()| missing)
    }

    /// Stores the blobs that come one after another from `reader`. After a failure, the writes under
    /// way still finish and are recorded, so that none takes up room uncounted.
    async fn receive(&mut self, blobs: Vec<Blob>, reader: &mut Reader) -> Result<()> {
        let (store, owner) = (&self.active.blobs, &self.owner.clone());
        let received =
            stream::try_unfold((blobs.into_iter(), reader), |(mut rest, reader)| async {
                let Some(blob) = rest.next() else { return Ok(None) };
                let received = store.receive(owner, blob, Incoming::new(reader, blob)).await?;
                Ok(Some((received.store().map_ok(move |()| blob), (rest, reader))))
            });
        let writes = received.map(|write: Result<_>| async { write?.await });
        let (mut stored, mut result) = (writes.buffer_unordered(WRITES).boxed(), Ok(()));
        while let Some(blob) = stored.next().await {
            result = result.and(blob.and_then(|blob| {
                self.active.with(|cluster| cluster.stored(owner, blob))?;
                self.release(blob_cost(blob.size));
                Ok(())
            }));
        }
        result
    }

    fn reserve(&mut self, bytes: u64) -> Result<()> {
        let mut uploading = self.active.uploading.lock();
        let under_way = uploading.entry(self.owner.clone()).or_default();
        if bytes > 0 {
            self.active.with(|c| c.check_room(&self.owner, under_way.saturating_add(bytes)))?;
        }
        *under_way += bytes;
        self.reserved = bytes;
        Ok(())
    }

    fn release(&mut self, bytes: u64) {
        self.reserved -= bytes;
        self.active.uploading.lock().entry(self.owner.clone()).and_modify(|all| *all -= bytes);
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.release(self.reserved);
        if !self.pinned.is_empty() {
            self.active
                .with(|c| self.pinned.iter().for_each(|hash| c.withdraw(&self.owner, *hash)));
        }
    }
}
