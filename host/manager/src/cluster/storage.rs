//! Uploads, reads and deletions: who may store or read what, and in which order the steps come.

use creel_model::config::Storage;
use creel_model::{AppId, Blob, Hash, NodeName, QueueName, Result, Time, User, UserName};
use creel_model::{refusal, refuse};

use super::parts::storage::{accounts, catalog};
use super::{BlobKey, BlobState, Cluster, HoldId, Timer, blob_cost};

impl Cluster {
    pub fn look_up_blob(&self, owner: &UserName, blob: Blob) -> Result<BlobState> {
        catalog::look_up(&self.records, &self.blobs, owner, blob)
    }

    /// Reserves room for an upload, so that several at once cannot pass their owner's quota. Other
    /// users' reservations do not count against the disk, since they may never send the bytes.
    pub fn reserve_room(&mut self, hold: HoldId, owner: &UserName, bytes: u64) -> Result<()> {
        if bytes > 0 {
            let arriving = self.blobs.reserved(owner);
            let limits = &self.config.limits;
            accounts::check_room_for_bytes(&self.records, limits, owner, bytes, arriving)?;
            self.disks.check_blob_room(bytes, arriving)?;
            self.blobs.reserve(hold, bytes);
        }
        Ok(())
    }

    /// Records an uploaded blob, as [`catalog::add`] does, and frees the room that was kept for it.
    pub fn record_blob(
        &mut self,
        hold: HoldId,
        owner: &UserName,
        blob: Blob,
        pack: Option<Hash>,
        lost: bool,
    ) -> Result<Option<Hash>> {
        self.blobs.unreserve(hold, blob_cost(blob.size));
        let pack = catalog::add(&mut self.records, owner, blob, pack, lost, self.now)?;
        self.note_growth(owner);
        Ok(pack)
    }

    /// Frees what a refused upload had stored.
    pub fn refuse_upload(&mut self, hold: HoldId, hashes: &[Hash]) {
        self.blobs.unpin(hold, hashes);
        self.blobs.note_refusal(hold);
        self.outbox.garbage = true;
    }

    /// Closes the hold of a caller who has gone, and who has as long to come back as a node has.
    pub fn close_hold(&mut self, hold: HoldId) {
        let expires = self.now + self.config.timing.node_expiry.0;
        if let Some(due) = self.blobs.close_hold(hold, self.now, expires) {
            self.timers.set(due, Timer::ExpireHolds);
        }
    }

    pub(super) fn expire_holds(&mut self) {
        let later = self.now + self.config.timing.node_expiry.0;
        if self.blobs.expire_holds(self.now, later) {
            self.timers.set(later, Timer::ExpireHolds);
        }
        self.outbox.garbage = true;
    }

    /// Makes recorded blobs outputs of a live application.
    pub fn name_outputs(&mut self, id: AppId, hashes: &[Hash]) -> Result<()> {
        let app = self.apps.get(id).ok_or_else(|| refusal!(Denied, "{id} has ended"))?;
        catalog::name_blobs(&mut self.records, &mut self.blobs, &app.record, hashes, self.now)
    }

    /// Makes blobs that `user` has uploaded inputs of one of their own live applications.
    pub fn attach_blobs(&mut self, user: &User, id: AppId, hashes: &[Hash]) -> Result<()> {
        if self.record_for(user, id, super::Right::Modify)?.user != user.name {
            refuse!(Denied, "only its owner may add files to {id}");
        }
        if hashes.len() > creel_model::bounds::BLOBS_PER_JOB {
            refuse!(Limit, "{} files are too many to add at once", hashes.len());
        }
        self.name_outputs(id, hashes)
    }

    /// Returns the blob's pack.
    pub fn check_readable(&self, app: AppId, blob: Blob) -> Result<Option<Hash>> {
        catalog::check_named(&self.records, app, blob)
    }

    /// Forgets a blob that no application named at `since`, unless it has been wanted since. If
    /// this returns true, the caller deletes the bytes and then calls `end_deletion` on
    /// [`Self::blobs`].
    pub fn begin_deletion(&mut self, key: &BlobKey, since: Time) -> Result<bool> {
        catalog::remove(&mut self.records, &mut self.blobs, key, since)
    }

    /// Returns how to reach `url`, if the queue that would take the user's job may read it.
    pub fn s3_for_user(
        &self,
        user: &User,
        queue: Option<&QueueName>,
        url: &str,
    ) -> Result<Storage> {
        self.s3_for_queue(&self.scheduler.admit(user, queue)?.queue, url)
    }

    /// Returns how to reach `url`, if `node` runs an application whose queue may read it.
    pub fn s3_for_node(&self, node: &NodeName, app: AppId, url: &str) -> Result<Storage> {
        self.owner_for_node(node, app)?;
        self.s3_for_queue(&self.apps[app].record.queue, url)
    }

    fn s3_for_queue(&self, queue: &QueueName, url: &str) -> Result<Storage> {
        let mut lineage = std::iter::successors(Some(queue.clone()), QueueName::parent);
        let allowed = lineage.find_map(|queue| self.config.queues.get(&queue)?.allow_s3.as_ref());
        let covers = |prefix: &String| {
            let rest = url.strip_prefix(prefix.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && !self.config.storage.is_exposed_by(prefix)
        };
        if !allowed.into_iter().flatten().any(covers) {
            refuse!(
                Denied,
                "queue {queue} does not allow reading {url}\n\
                 help: an administrator can add its prefix to the queue's `allow-s3`"
            );
        }
        Ok(self.config.storage.clone())
    }
}
