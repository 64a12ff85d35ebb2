//! Blobs on their way to and from the blob store, and the submission of a job that names them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use creel_auth::Member;
use creel_blobs::StoredBlob;
use creel_model::wire::blob::{Authorize, Download, ResumeDownload, SharedFile, Upload, batches};
use creel_model::wire::user::{AttachBlobs, Submit};
use creel_model::{AppId, Blob, Hash, RefusalKind, Result, UserName, bounds, refuse};
use creel_rpc::{Reader, Stream};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream, stream::BoxStream};
use tokio::{io::AsyncWriteExt, sync::SemaphorePermit};

use super::RequestContext;
use crate::cluster::{BlobState, HoldId, blob_cost};
use crate::{active::ActiveTerm, eviction};

/// How many blobs are looked up under the cluster's lock at a time.
const LOOKUP_BATCH: usize = 256;
/// How many blobs are looked for in the blob store at a time.
const CONCURRENT_LOOKUPS: usize = 32;
/// How many batches are being made durable at a time.
const CONCURRENT_WRITES: usize = 3;
/// A download that takes less than [`WRITE_BYTES`] in this long is cut off, if its user has no
/// transfer permit left for another.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const WRITE_BYTES: usize = 256 << 10;

/// Keeps what a caller has offered from being collected, until this is dropped.
pub struct HoldGuard {
    active: Arc<ActiveTerm>,
    id: HoldId,
}

impl HoldGuard {
    fn open(active: &Arc<ActiveTerm>, owner: &UserName) -> Arc<Self> {
        Arc::new(Self { active: active.clone(), id: active.with(|c| c.blobs.open_hold(owner)) })
    }
}

impl Drop for HoldGuard {
    fn drop(&mut self) {
        self.active.with(|cluster| cluster.close_hold(self.id));
    }
}

/// What the caller writes for each blob that is missing.
#[derive(Clone, Copy, PartialEq)]
pub enum UploadBody {
    Bytes,
    Files,
}

impl RequestContext<'_> {
    pub async fn upload(
        &self,
        Upload { app, blobs }: Upload,
        body: UploadBody,
        stream: &mut Stream,
    ) -> Result<()> {
        let owner = match app {
            Some(app) => self.as_node(|cluster, node| cluster.owner_for_node(node, app))?,
            None => self.as_user_unsaved(|_, user| Ok(user.name.clone())).await?,
        };
        if blobs.len() > bounds::BLOBS_PER_JOB {
            refuse!(
                Limit,
                "{} large files is past the limit of {}",
                blobs.len(),
                bounds::BLOBS_PER_JOB
            );
        }
        let _permit = self.transfer_permit().await;
        let hold = match app {
            Some(_) => HoldGuard::open(self.active, &owner),
            None => self.connection_hold(&owner),
        };
        let mut upload = PendingUpload {
            active: self.active,
            hold: hold.id,
            owner,
            body,
            pinned: Vec::new(),
            lost: HashSet::new(),
            reserved: 0,
        };
        let stored = async {
            let mut missing = upload.open(&blobs).await?;
            // A blob that stands alone would otherwise end the pack that it falls in.
            missing.sort_by_key(|at| upload.stands_alone(blobs[*at as usize]));
            stream.writer.reply(&missing).await?;
            let missing = missing.into_iter().map(|at| blobs[at as usize]);
            upload.receive(missing.collect(), &mut stream.reader).await?;
            let Some(app) = app else { return Ok(()) };
            self.active.with(|cluster| {
                cluster
                    .name_outputs(app, &upload.pinned)
                    .map(|()| cluster.blobs.unpin(hold.id, &upload.pinned))
            })
        };
        if let Err(refusal) = self.active.note_outage(stored.await) {
            if !refusal.is_transient() {
                self.active.with(|cluster| cluster.refuse_upload(hold.id, &upload.pinned));
            }
            return Err(refusal);
        }
        self.active.saved().await?;
        stream.writer.reply(()).await
    }

    /// Returns the connection's hold. It has only one, since a job may be uploaded in several
    /// calls.
    fn connection_hold(&self, owner: &UserName) -> Arc<HoldGuard> {
        let mut hold = self.caller.hold.lock();
        hold.take_if(|hold| hold.active.term != self.active.term);
        hold.get_or_insert_with(|| HoldGuard::open(self.active, owner)).clone()
    }

    /// Admits a job. Once the application names its blobs, the caller's hold stops pinning them.
    pub async fn submit(&self, submit: Submit) -> Result<AppId> {
        let app = self.submit_unsaved(submit).await;
        self.active.saved().await.and(app)
    }

    /// Admits a job. The answer must not be shown until it is durable.
    pub async fn submit_unsaved(&self, submit: Submit) -> Result<AppId> {
        self.active.measure_state_disk();
        if self.active.with(|cluster| cluster.disks.check_submission_room().is_err()) {
            self.as_user_unsaved(|_, _| Ok(())).await?;
            eviction::free_disk(self.active, 0).await?;
        }
        let hold =
            self.caller.hold.lock().clone().filter(|hold| hold.active.term == self.active.term);
        let blobs = submit.blobs.clone();
        self.as_user_unsaved(|cluster, user| {
            let app = cluster.submit(user, submit);
            match (&hold, &app) {
                (Some(hold), Ok(_)) => cluster.blobs.unpin(hold.id, &blobs),
                (Some(hold), Err(_)) => cluster.blobs.note_refusal(hold.id),
                (None, _) => {}
            }
            app
        })
        .await
    }

    pub async fn attach_blobs(&self, AttachBlobs { app, blobs }: AttachBlobs) -> Result<()> {
        let hold =
            self.caller.hold.lock().clone().filter(|hold| hold.active.term == self.active.term);
        self.as_user(|cluster, user| {
            cluster.attach_blobs(user, app, &blobs)?;
            hold.iter().for_each(|hold| cluster.blobs.unpin(hold.id, &blobs));
            Ok(())
        })
        .await
    }

    /// Waits until a user may hold the buffers of one more transfer.
    pub(super) async fn transfer_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.caller.limits.as_ref()?.transfers.acquire().await.ok()
    }

    pub async fn authorize(&self, Authorize { app, blobs }: Authorize) -> Result<()> {
        self.check_viewer(app).await?;
        if blobs.len() > bounds::AUTHORIZED_BLOBS {
            refuse!(Limit, "{} blobs are too many to check at once", blobs.len());
        }
        blobs.chunks(LOOKUP_BATCH).try_for_each(|some| {
            self.active
                .with(|c| some.iter().try_for_each(|it| c.check_readable(app, *it).map(drop)))
        })
    }

    /// Checks that the caller may read one batch of an application's blobs, and returns their owner
    /// and where they are.
    pub async fn readable(
        &self,
        app: AppId,
        blobs: &[Blob],
    ) -> Result<(UserName, Vec<StoredBlob>)> {
        let owner = self.check_viewer(app).await?;
        if batches(blobs, |blob| blob.size).count() != 1 {
            refuse!(Limit, "{} blobs of these sizes are not one batch", blobs.len());
        }
        let stored = self.active.with(|cluster| {
            let locate =
                |&blob| cluster.check_readable(app, blob).map(|pack| StoredBlob { blob, pack });
            blobs.iter().map(locate).collect::<Result<_>>()
        });
        Ok((owner, stored?))
    }

    /// Like [`Self::readable`], and notes that a node which asks will have the blobs.
    pub(super) async fn start_fetch(
        &self,
        Download { app, blobs }: Download,
    ) -> Result<(UserName, Vec<StoredBlob>)> {
        let (owner, stored) = self.readable(app, &blobs).await?;
        if let Ok(Member::Node(node)) = self.caller.member() {
            let mut locations = self.active.blob_locations.lock();
            blobs
                .iter()
                .for_each(|blob| locations.note_fetch((owner.clone(), blob.hash), node.clone()));
        }
        Ok((owner, stored))
    }

    pub async fn find_files(&self, wanted: Download) -> Result<Vec<SharedFile>> {
        let (owner, stored) = self.start_fetch(wanted).await?;
        self.active.blobs.find_files(&owner, &stored).await
    }

    pub async fn download(&self, wanted: Download, stream: &mut Stream) -> Result<()> {
        let (owner, stored) = self.start_fetch(wanted).await?;
        let _permit = self.transfer_permit().await;
        let chunks = self.active.note_outage(self.active.blobs.get(&owner, &stored).await)?;
        self.send_body(chunks.map(|chunk| self.active.note_outage(chunk)).boxed(), stream).await
    }

    pub async fn resume_download(
        &self,
        ResumeDownload { app, blob, offset }: ResumeDownload,
        stream: &mut Stream,
    ) -> Result<()> {
        let (owner, stored) = self.start_fetch(Download { app, blobs: vec![blob] }).await?;
        let _permit = self.transfer_permit().await;
        let chunks = self.active.blobs.get_from(&owner, stored[0], offset).await;
        let chunks = self.active.note_outage(chunks)?.map(|chunk| self.active.note_outage(chunk));
        self.send_body(chunks.boxed(), stream).await
    }

    /// Replies, and sends the bytes unframed.
    pub async fn send_body(
        &self,
        mut chunks: BoxStream<'_, Result<Bytes>>,
        stream: &mut Stream,
    ) -> Result<()> {
        stream.writer.reply(()).await?;
        let blocks_other_transfers =
            || self.caller.limits.as_ref().is_some_and(|it| it.transfers.available_permits() == 0);
        // From here a failure only cuts the stream short, which the reader notices.
        while let Some(chunk) = chunks.next().await {
            let Ok(chunk) = chunk.inspect_err(|why| tracing::error!("{why}")) else {
                break;
            };
            for piece in chunk.chunks(WRITE_BYTES) {
                let mut writing = std::pin::pin!(stream.writer.raw().write_all(piece));
                loop {
                    match tokio::time::timeout(STALL_TIMEOUT, &mut writing).await {
                        Ok(Ok(())) => break,
                        Err(_) if !blocks_other_transfers() => {}
                        Ok(Err(_)) | Err(_) => return Ok(()),
                    }
                }
            }
        }
        Ok(())
    }
}

/// An upload in progress. The room for what never arrives is given back when it is dropped.
struct PendingUpload<'a> {
    active: &'a ActiveTerm,
    hold: HoldId,
    owner: UserName,
    body: UploadBody,
    pinned: Vec<Hash>,
    /// The blobs that are recorded, and yet are not in the store.
    lost: HashSet<Hash>,
    /// The bytes that are reserved for blobs which have not arrived.
    reserved: u64,
}

impl PendingUpload<'_> {
    /// Whether a blob is kept out of packs, so that it can be linked.
    fn stands_alone(&self, blob: Blob) -> bool {
        self.body == UploadBody::Files && self.active.blobs.would_link(blob)
    }

    /// Pins the blobs, makes room for those that are not stored, and returns their positions.
    async fn open(&mut self, blobs: &[Blob]) -> Result<Vec<u32>> {
        let (mut seen, mut missing) = (HashSet::new(), Vec::<u32>::new());
        let distinct: Vec<_> =
            (0..).zip(blobs.iter().copied()).filter(|(_, blob)| seen.insert(blob.hash)).collect();
        for step in distinct.chunks(LOOKUP_BATCH) {
            self.pinned.extend(step.iter().map(|(_, blob)| blob.hash));
            self.active
                .with(|c| step.iter().for_each(|(_, blob)| c.blobs.pin(self.hold, blob.hash)));
            let known = self.look_up(step).await?;
            // A record can outlive its bytes, as when a backup is restored without them.
            let (store, owner) = (&self.active.blobs, &self.owner);
            let looks = stream::iter(known.into_iter().zip(step.to_vec())).map(
                |(known, (at, blob))| async move {
                    let BlobState::Recorded { pack } = known else { return Ok(Some((at, None))) };
                    let is_stored = store.has(owner, StoredBlob { blob, pack }).await?;
                    Result::<_>::Ok((!is_stored).then_some((at, Some(blob.hash))))
                },
            );
            let found: Vec<_> = looks.buffered(CONCURRENT_LOOKUPS).try_collect().await?;
            for (at, lost) in found.into_iter().flatten() {
                missing.push(at);
                self.lost.extend(lost);
            }
            tokio::task::coop::consume_budget().await;
        }
        let costs = missing.iter().map(|at| blob_cost(blobs[*at as usize].size));
        let cost = costs.fold(0, u64::saturating_add);
        self.reserve(cost).await?;
        Ok(missing)
    }

    /// Reserves room, for which stored results give way on a full disk.
    async fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.active.measure_disks();
        while let Err(refusal) = self.active.with(|c| c.reserve_room(self.hold, &self.owner, bytes))
        {
            let wanted = bytes.saturating_add(self.active.with(|c| c.blobs.reserved(&self.owner)));
            if refusal.kind != RefusalKind::StoreFull
                || !eviction::free_disk(self.active, wanted).await?
            {
                return Err(refusal);
            }
        }
        self.reserved = bytes;
        Ok(())
    }

    /// Looks blobs up, once none of them is being deleted. They are pinned, so no new deletion of
    /// them can begin.
    async fn look_up(&self, blobs: &[(u32, Blob)]) -> Result<Vec<BlobState>> {
        loop {
            let deleted = self.active.deleted.notified();
            let known: Vec<_> = self.active.with(|cluster| {
                blobs
                    .iter()
                    .map(|(_, blob)| cluster.look_up_blob(&self.owner, *blob))
                    .collect::<Result<_>>()
            })?;
            if !known.contains(&BlobState::BeingDeleted) {
                return Ok(known);
            }
            deleted.await;
        }
    }

    /// Stores the blobs that come one after another from `reader`. After a failure, the writes
    /// under way still finish and are recorded, so that none takes up room uncounted.
    async fn receive(&mut self, blobs: Vec<Blob>, reader: &mut Reader) -> Result<()> {
        let (store, owner) = (&self.active.blobs, &self.owner.clone());
        let active = self.active;
        let check_room = &|bytes| {
            active.measure_disks();
            match active.with(|cluster| cluster.disks.check_blob_room(bytes, 0)) {
                // Another upload has taken the room. When the caller tries again, results give way.
                Err(full) if eviction::has_results(active) => {
                    Err(full.of_kind(RefusalKind::Unavailable))
                }
                checked => checked,
            }
        };
        let weight = |blob: &Blob| if self.stands_alone(*blob) { u64::MAX } else { blob.size };
        let (all, body) = (batches(&blobs, weight).collect::<Vec<_>>().into_iter(), self.body);
        let received = stream::try_unfold((all, reader), move |(mut rest, reader)| async move {
            let Some(batch) = rest.next() else { return Ok(None) };
            let (pack, commit) = match body {
                UploadBody::Bytes => store.receive(owner, batch, reader, check_room).await?,
                UploadBody::Files => store.receive_files(owner, batch, reader, check_room).await?,
            };
            Ok(Some((commit.map_ok(move |()| (batch, pack)), (rest, reader))))
        });
        let writes = received.map(|write: Result<_>| async { write?.await });
        let mut stored = writes.buffer_unordered(CONCURRENT_WRITES).boxed();
        let mut result = Ok(());
        while let Some(batch) = stored.next().await {
            result = result.and(match batch {
                Ok((batch, pack)) => self.record(batch, pack).await,
                Err(refusal) => Err(refusal),
            });
        }
        result
    }

    /// Records a batch that is durable. If another upload has recorded one of its blobs meanwhile,
    /// this copy of that blob is deleted.
    async fn record(&mut self, batch: &[Blob], pack: Option<Hash>) -> Result<()> {
        self.reserved -= batch.iter().map(|blob| blob_cost(blob.size)).sum::<u64>();
        let mut spare = Vec::new();
        self.active.with(|cluster| {
            batch.iter().try_for_each(|blob| {
                let lost = self.lost.contains(&blob.hash);
                let recorded = cluster.record_blob(self.hold, &self.owner, *blob, pack, lost)?;
                if lost {
                    self.active.blobs.note_replaced(&self.owner, blob.hash);
                }
                spare.extend((recorded != pack).then_some(blob.hash));
                Result::<()>::Ok(())
            })
        })?;
        let deleted = match (pack, &spare[..]) {
            (_, []) => Ok(()),
            (None, [blob, ..]) => self.active.blobs.delete(&self.owner, *blob).await,
            (Some(pack), _) => {
                self.active.blobs.retain(&self.owner, pack, |hash| !spare.contains(&hash)).await
            }
        };
        // The upload itself has succeeded, and the collector's daily listing finds what is left.
        deleted
            .unwrap_or_else(|why| tracing::warn!("a second copy of a blob was not deleted: {why}"));
        Ok(())
    }
}

impl Drop for PendingUpload<'_> {
    fn drop(&mut self) {
        if self.reserved > 0 {
            self.active.with(|cluster| cluster.blobs.unreserve(self.hold, self.reserved));
        }
    }
}
