//! Who has stored what, who may read it, and how much more they may store.

use std::collections::HashSet;

use creel_model::units::{KIB, Size};
use creel_model::{
    Action, AppId, Blob, Content, Hash, NodeName, Result, Time, UserName, refusal, refuse,
};

use super::{Cluster, HoldId, Timer, nodes::Link};
use crate::schema::{self, Account, AppRecord, BlobRecord};
use crate::table::Source;

/// What a journal's batch is charged beyond its bytes.
const BATCH_OVERHEAD: u64 = 64;

/// What the index knows of a blob that is offered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offered {
    Recorded,
    Missing,
    /// Ask again when the deletion is over.
    BeingDeleted,
}

impl Cluster {
    pub(super) fn account(&self, user: &UserName) -> Result<Account> {
        Ok(self.records.get(schema::ACCOUNTS, user)?.unwrap_or_default())
    }

    pub(super) fn change_account(
        &mut self,
        user: &UserName,
        change: impl FnOnce(&mut Account),
    ) -> Result<()> {
        let mut account = self.account(user)?;
        change(&mut account);
        self.records.put(schema::ACCOUNTS, user, &account);
        Ok(())
    }

    pub fn check_room(&self, user: &UserName, more: u64) -> Result<()> {
        let (stored, limit) = (self.account(user)?.bytes, self.config.limits.stored_bytes);
        if more > 0 && stored.saturating_add(more) > limit.0 {
            refuse!(
                Limit,
                "{user} has {} stored, and {} more would pass `limits.stored-bytes`, which is \
                 {limit}\nhelp: remove finished applications with {}",
                Size(stored),
                Size(more),
                Action::Remove
            );
        }
        Ok(())
    }

    pub fn look_up(&self, owner: &UserName, blob: Blob) -> Result<Offered> {
        let key = (owner.clone(), blob.hash);
        Ok(match self.records.get(schema::BLOBS, &key)? {
            _ if self.blobs.is_deleting(&key) => Offered::BeingDeleted,
            Some(stored) if stored.size == blob.size => Offered::Recorded,
            _ => Offered::Missing,
        })
    }

    /// Keeps room for an upload, so that several at once cannot pass their owner's quota.
    /// What other users have announced does not count against the disk, since they may never send it.
    pub fn make_room(&mut self, hold: HoldId, owner: &UserName, bytes: u64) -> Result<()> {
        if bytes > 0 {
            let own = self.blobs.arriving(owner);
            self.check_room(owner, own.saturating_add(bytes))?;
            self.disks.check_blob_room(bytes, own)?;
            self.blobs.expect(hold, bytes);
        }
        Ok(())
    }

    /// Frees what a refused upload had stored.
    pub fn refuse_upload(&mut self, hold: HoldId, hashes: &[Hash]) {
        self.blobs.unpin(hold, hashes);
        self.blobs.note_refusal(hold);
        self.outbox.garbage = true;
    }

    /// A caller who has gone has as long to come back as a node has.
    pub fn close_hold(&mut self, hold: HoldId) {
        let lapses = self.now + self.config.timing.node_expiry.0;
        if let Some(due) = self.blobs.close_hold(hold, self.now, lapses) {
            self.set_timer(due, Timer::Holds);
        }
    }

    pub(super) fn lapse_holds(&mut self) {
        let later = self.now + self.config.timing.node_expiry.0;
        if self.blobs.lapse(self.now, later) {
            self.set_timer(later, Timer::Holds);
        }
        self.outbox.garbage = true;
    }

    /// Records a blob whose bytes are durable.
    pub fn stored(&mut self, hold: HoldId, owner: &UserName, blob: Blob) -> Result<()> {
        let key = (owner.clone(), blob.hash);
        self.blobs.arrived(hold, blob_cost(blob.size));
        if self.records.get(schema::BLOBS, &key)?.is_none() {
            self.change_account(owner, |account| account.bytes += blob_cost(blob.size))?;
            let record = BlobRecord { size: blob.size, unnamed_since: Some(self.now) };
            self.records.put(schema::BLOBS, &key, &record);
        }
        Ok(())
    }

    /// Lets an application read blobs of its owner's, all of them or none.
    pub(super) fn root(&mut self, app: &AppRecord, hashes: &[Hash]) -> Result<()> {
        let find = |hash: &Hash| {
            self.records.get(schema::BLOBS, &(app.user.clone(), *hash))?.ok_or_else(|| {
                refusal!(Invalid, "a file of the job has not been uploaded\nhelp: submit it again")
            })
        };
        let blobs = hashes.iter().map(find).collect::<Result<Vec<_>>>()?;
        for (hash, mut blob) in hashes.iter().zip(blobs) {
            if blob.unnamed_since.take().is_some() {
                self.records.put(schema::BLOBS, &(app.user.clone(), *hash), &blob);
            }
            self.records.put(schema::ROOTS, &(app.id.number, *hash), &app.user);
            self.blobs.note_named((app.user.clone(), *hash), self.now);
        }
        Ok(())
    }

    /// Makes stored blobs outputs of an application that has not settled.
    pub fn root_outputs(&mut self, app: AppId, hashes: &[Hash]) -> Result<()> {
        let live = self.apps.get(&app).ok_or_else(|| refusal!(Denied, "{app} has ended"))?;
        self.root(&live.record.clone(), hashes)
    }

    /// The owner of an application, if `node` is one that runs it.
    pub fn owner_for_node(&self, name: &NodeName, app: AppId) -> Result<UserName> {
        let node = self.nodes.get(name);
        match self.apps.get(&app) {
            Some(live) if node.is_some_and(|node| node.apps.contains(&app)) => {
                Ok(live.record.user.clone())
            }
            Some(_) if !node.is_some_and(|node| matches!(node.link, Link::Connected(..))) => {
                refuse!(Unavailable, "node {name} has not registered yet")
            }
            _ => refuse!(Denied, "{app} is not running on node {name}"),
        }
    }

    /// The answer is the same whether the blob is another's or nobody's.
    pub fn check_readable(&self, app: AppId, blob: Blob) -> Result<()> {
        let stored = match self.records.get(schema::ROOTS, &(app.number, blob.hash))? {
            Some(owner) => self.records.get(schema::BLOBS, &(owner, blob.hash))?,
            None => None,
        };
        if stored.is_none_or(|stored| stored.size != blob.size) {
            refuse!(Denied, "blob {} is neither an input nor an output of {app}", blob.hash);
        }
        Ok(())
    }

    /// Forgets a blob that no application named at `since`, unless it has been wanted lately.
    /// If this returns true, its bytes are to be deleted, and the index then told.
    pub fn condemn(&mut self, owner: &UserName, hash: Hash, since: Time) -> Result<bool> {
        let key = (owner.clone(), hash);
        let record = self.records.get(schema::BLOBS, &key)?;
        if !self.blobs.condemn(&key, since) {
            return Ok(false);
        }
        if let Some(BlobRecord { size, .. }) = record {
            self.change_account(owner, |account| {
                account.bytes = account.bytes.saturating_sub(blob_cost(size))
            })?;
            self.records.delete(schema::BLOBS, &key);
        }
        Ok(true)
    }

    pub(super) fn check_journal_room(&self, app: &AppRecord, page: &Content) -> Result<()> {
        let limit = self.config.limits.journal_bytes;
        if app.journal.size.saturating_add(page.size()) > limit.0 {
            refuse!(
                Limit,
                "the journal has reached `limits.journal-bytes`, which is {limit}\n\
                 help: split the job, or have its tasks print less"
            );
        }

        self.check_room(&app.user, journal_cost(page))
    }

    pub(super) fn append(&mut self, id: AppId, page: Content) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let (journal, cost) = (&mut app.record.journal, journal_cost(&page));
        self.records.put(schema::JOURNALS, &(id.number, journal.batches), &page);
        journal.batches += 1;
        journal.size = journal.size.saturating_add(page.size());
        app.record.bytes += cost;
        let user = app.record.user.clone();
        self.save_app(id);
        if let Err(refusal) = self.change_account(&user, |account| account.bytes += cost) {
            tracing::error!(%user, "a journal's bytes were not counted: {refusal}");
        }
    }
}

/// The recorded blobs that no application names. With `took_over`, leaves out those that were
/// offered to the last manager, whose pins went with it, and may yet be submitted to this one.
pub fn unnamed_blobs(
    stored: &dyn Source,
    took_over: Option<Time>,
) -> Result<Vec<(UserName, Hash)>> {
    let (mut named, mut unnamed) = (HashSet::new(), Vec::new());
    schema::ROOTS.scan_from(stored, &(), |(_, hash), owner| {
        named.insert((owner, hash));
        true
    })?;
    schema::BLOBS.scan_from(stored, &(), |key, blob| {
        let may_be_awaited = took_over.is_some_and(|at| blob.unnamed_since.is_some_and(|t| t < at));
        unnamed.extend((!may_be_awaited && !named.contains(&key)).then_some(key));
        true
    })?;
    Ok(unnamed)
}

/// Even an empty blob takes a file and a record.
pub fn blob_cost(size: u64) -> u64 {
    size.max(4 * KIB)
}

/// A page that is a blob has been charged as one.
fn journal_cost(page: &Content) -> u64 {
    match page {
        Content::Inline(bytes) => BATCH_OVERHEAD + bytes.len() as u64,
        Content::Blob(_) => BATCH_OVERHEAD,
    }
}
