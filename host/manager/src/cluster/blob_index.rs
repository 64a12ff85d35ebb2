//! Which blobs may not be deleted just now, and how many bytes are on their way in.
//!
//! A blob lasts while an application names it, which is stored. All else is here, in memory: a
//! *hold* pins what one caller has offered until a submission names it or the caller has gone.

use std::collections::BTreeMap;

use creel_model::{Hash, Time, UserName};
use rustc_hash::{FxHashMap, FxHashSet};

pub type HoldId = u64;
type Key = (UserName, Hash);

struct Hold {
    owner: UserName,
    /// How often each blob has been offered and not yet named.
    pins: FxHashMap<Hash, u32>,
    /// The cost of the blobs that it has room for, and that have not arrived.
    arriving: u64,
    was_refused: bool,
    /// Set once its caller has gone.
    lapses: Option<Time>,
}

#[derive(Default)]
pub struct BlobIndex {
    last_hold: HoldId,
    holds: BTreeMap<HoldId, Hold>,
    /// How many holds pin each blob.
    pinned: FxHashMap<Key, u32>,
    /// When each was last named, for a collector that read the names before that.
    named: FxHashMap<Key, Time>,
    /// Their records are gone, and their bytes are going. None may be stored anew until they have.
    deleting: FxHashSet<Key>,
    arriving: FxHashMap<UserName, u64>,
}

impl BlobIndex {
    pub fn open_hold(&mut self, owner: &UserName) -> HoldId {
        self.last_hold += 1;
        let (owner, pins) = (owner.clone(), FxHashMap::default());
        let hold = Hold { owner, pins, arriving: 0, was_refused: false, lapses: None };
        self.holds.insert(self.last_hold, hold);
        self.last_hold
    }

    pub fn pin(&mut self, id: HoldId, hash: Hash) {
        let Some(hold) = self.holds.get_mut(&id) else { return };
        let count = hold.pins.entry(hash).or_default();
        *count = count.saturating_add(1);
        if *count == 1 {
            *self.pinned.entry((hold.owner.clone(), hash)).or_default() += 1;
        }
    }

    pub fn unpin(&mut self, id: HoldId, hashes: &[Hash]) {
        let Some(hold) = self.holds.get_mut(&id) else { return };
        for hash in hashes {
            if count_down(&mut hold.pins, hash) {
                count_down(&mut self.pinned, &(hold.owner.clone(), *hash));
            }
        }
    }

    /// The rest of its job will not be submitted either, so it is not kept once its caller goes.
    pub fn note_refusal(&mut self, id: HoldId) {
        self.holds.entry(id).and_modify(|hold| hold.was_refused = true);
    }

    /// Keeps its pins until `lapses`, for a caller who may come back. Returns when to [`Self::lapse`].
    pub fn close_hold(&mut self, id: HoldId, now: Time, lapses: Time) -> Option<Time> {
        self.arrived(id, u64::MAX);
        let hold = self.holds.get_mut(&id)?;
        if hold.pins.is_empty() {
            self.holds.remove(&id);
            return None;
        }
        hold.lapses = Some(if hold.was_refused { now } else { lapses });
        hold.lapses
    }

    /// Drops the closed holds that are due. One whose owner is still uploading, perhaps the rest of
    /// the same job, is put off until `later`, and then this returns true.
    pub fn lapse(&mut self, now: Time, later: Time) -> bool {
        let mut is_put_off = false;
        self.holds.retain(|_, hold| {
            if hold.lapses.is_none_or(|lapses| lapses > now) {
                return true;
            }
            if !hold.was_refused && self.arriving.contains_key(&hold.owner) {
                (hold.lapses, is_put_off) = (Some(later), true);
                return true;
            }
            for hash in hold.pins.keys() {
                count_down(&mut self.pinned, &(hold.owner.clone(), *hash));
            }
            false
        });
        is_put_off
    }

    /// The owner's bytes that are on their way.
    pub fn arriving(&self, owner: &UserName) -> u64 {
        self.arriving.get(owner).copied().unwrap_or(0)
    }

    pub fn expect(&mut self, id: HoldId, bytes: u64) {
        let Some(hold) = self.holds.get_mut(&id).filter(|_| bytes > 0) else { return };
        hold.arriving += bytes;

        *self.arriving.entry(hold.owner.clone()).or_default() += bytes;
    }

    /// Takes note that so many expected bytes have come, or never will.
    pub fn arrived(&mut self, id: HoldId, bytes: u64) {
        let Some(hold) = self.holds.get_mut(&id) else { return };
        let bytes = bytes.min(hold.arriving);
        hold.arriving -= bytes;

        let left = self.arriving.remove(&hold.owner).unwrap_or(0) - bytes;
        self.arriving.extend((left > 0).then(|| (hold.owner.clone(), left)));
    }

    pub fn note_named(&mut self, key: Key, now: Time) {
        self.named.insert(key, now);
    }

    /// Begins to delete a blob that nothing named at `since`, unless it has been wanted after all.
    pub fn condemn(&mut self, key: &Key, since: Time) -> bool {
        let is_wanted =
            self.pinned.contains_key(key) || self.named.get(key).is_some_and(|at| *at >= since);
        !is_wanted && self.deleting.insert(key.clone())
    }

    pub fn is_deleting(&self, key: &Key) -> bool {
        self.deleting.contains(key)
    }

    pub fn deleted(&mut self, key: &Key) {
        self.deleting.remove(key);
    }

    /// Ends a collection that read the names at `since`.
    pub fn collected(&mut self, since: Time) {
        self.named.retain(|_, at| *at >= since);
    }

    /// Whether no upload holds anything.
    pub fn is_idle(&self) -> bool {
        self.holds.is_empty() && self.pinned.is_empty() && self.arriving.is_empty()
    }
}

/// Returns whether that was the last.
fn count_down<K: Eq + std::hash::Hash>(counts: &mut FxHashMap<K, u32>, key: &K) -> bool {
    let Some(count) = counts.get_mut(key) else { return false };
    *count -= 1;
    *count == 0 && counts.remove(key).is_some()
}
