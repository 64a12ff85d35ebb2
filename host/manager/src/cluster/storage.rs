//! Who has stored what, who may read it, and how much more they may store.
//!
//! A blob is kept while an application names it, or while a [`Pin`] covers the time between its
//! upload and the submission that will.

use std::time::Duration;

use creel_model::units::{KIB, Size};
use creel_model::{AppId, Blob, Content, Hash, NodeName, Result, Time, UserName, refusal, refuse};

use super::{Cluster, nodes::Link};
use crate::schema::{self, Account, AppRecord, BlobRecord};

/// How long a blob may wait for its submission, while the rest of its job crosses a slow link.
pub const PIN_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// The same once an application has named it. What is left is mostly a refused submission's offer.
const NAMED_PIN_LIFE: Duration = Duration::from_secs(60 * 60);
/// What a journal's batch is charged beyond its bytes.
const BATCH_OVERHEAD: u64 = 64;

#[derive(Default)]
pub struct Pin {
    /// Uploads that no application has taken up yet.
    waiting: u32,
    touched: Time,
    /// Counted from `touched`.
    life: Duration,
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
                 {limit}\nhelp: remove finished applications with `creel rm`",
                Size(stored),
                Size(more)
            );
        }
        Ok(())
    }

    /// Pins a blob that is being offered, and says whether `owner` has stored it already.
    pub fn offer(&mut self, owner: &UserName, blob: Blob) -> Result<bool> {
        let key = (owner.clone(), blob.hash);
        let stored = self.records.get(schema::BLOBS, &key)?;
        let pin = self.pins.entry(key).or_default();
        *pin = Pin { waiting: pin.waiting.saturating_add(1), touched: self.now, life: PIN_LIFE };
        Ok(stored.is_some_and(|stored| stored.size == blob.size))
    }

    /// Lets go of an offer that came to nothing. A blob that was never stored leaves no pin.
    pub fn withdraw(&mut self, owner: &UserName, hash: Hash) {
        let key = (owner.clone(), hash);
        if self.unpin(owner, hash).waiting == 0
            && matches!(self.records.get(schema::BLOBS, &key), Ok(None))
        {
            self.pins.remove(&key);
        }
    }

    fn unpin(&mut self, owner: &UserName, hash: Hash) -> &mut Pin {
        let pin = self.pins.entry((owner.clone(), hash)).or_default();
        (pin.waiting, pin.touched) = (pin.waiting.saturating_sub(1), self.now);
        pin
    }

    /// Records a blob whose bytes are durable.
    pub fn stored(&mut self, owner: &UserName, blob: Blob) -> Result<()> {
        let key = (owner.clone(), blob.hash);
        if self.records.get(schema::BLOBS, &key)?.is_none() {
            self.change_account(owner, |account| account.bytes += blob_cost(blob.size))?;
            let record = BlobRecord { size: blob.size, unnamed_since: Some(self.now) };
            self.records.put(schema::BLOBS, &key, &record);
        }
        self.pins.entry(key).or_default().touched = self.now;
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
                self.usage_of(&app.user, &app.queue).stored_bytes += blob.size;
            }
            self.records.put(schema::ROOTS, &(app.id.number, *hash), &app.user);
            self.unpin(&app.user, *hash).life = NAMED_PIN_LIFE;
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
    /// If this returns true, its bytes are to be deleted.
    pub fn condemn(&mut self, owner: &UserName, hash: Hash, since: Time) -> Result<bool> {
        let key = (owner.clone(), hash);
        if self.pins.get(&key).is_some_and(|pin| pin.holds(since)) {
            return Ok(false);
        }
        if let Some(BlobRecord { size, .. }) = self.records.get(schema::BLOBS, &key)? {
            self.change_account(owner, |account| {
                account.bytes = account.bytes.saturating_sub(blob_cost(size))
            })?;
            self.records.delete(schema::BLOBS, &key);
        }
        Ok(true)
    }

    pub fn drop_stale_pins(&mut self, since: Time) {
        self.pins.retain(|_, pin| pin.holds(since));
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
        let (user, queue) = (app.record.user.clone(), app.record.queue.clone());
        self.save_app(id);
        self.usage_of(&user, &queue).stored_bytes += cost;
        if let Err(refusal) = self.change_account(&user, |account| account.bytes += cost) {
            tracing::error!(%user, "a journal's bytes were not counted: {refusal}");
        }
    }
}

impl Pin {
    fn holds(&self, since: Time) -> bool {
        self.touched >= since || (self.waiting > 0 && self.touched + self.life >= since)
    }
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
