//! Which blobs may not be deleted just now, and how many bytes are on their way in.
//!
//! A blob lasts while an application names it, which is stored. All else is here, in memory: a
//! *hold* pins what one caller has offered until a submission names it or the caller has gone.

use std::collections::BTreeMap;

use creel_model::{Hash, Time, UserName};
use rustc_hash::{FxHashMap, FxHashSet};

use super::BlobKey;

/// Names a hold from [`BlobIndex::open_hold`] until it is closed. Using it after that is a bug.
pub type HoldId = u64;

struct Hold {
    owner: UserName,
    /// How often each blob has been offered and not yet named.
    pins: FxHashMap<Hash, u32>,
    /// The bytes that are reserved for blobs that have not arrived.
    reserved: u64,
    was_refused: bool,
    /// When the pins are dropped. This is set once the caller has gone.
    expires: Option<Time>,
}

#[derive(Default)]
pub struct BlobIndex {
    last_hold: HoldId,
    holds: BTreeMap<HoldId, Hold>,
    /// How many holds pin each blob.
    pinned: FxHashMap<BlobKey, u32>,
    /// When each blob was last named. A collection that read the names before then must spare it.
    named: FxHashMap<BlobKey, Time>,
    /// The blobs whose rows are gone and whose bytes are going. None may be stored again yet.
    deleting: FxHashSet<BlobKey>,
    /// The sum of [`Hold::reserved`] for each user who has any.
    reserved: FxHashMap<UserName, u64>,
}

impl BlobIndex {
    pub fn open_hold(&mut self, owner: &UserName) -> HoldId {
        self.last_hold += 1;
        let hold = Hold {
            owner: owner.clone(),
            pins: FxHashMap::default(),
            reserved: 0,
            was_refused: false,
            expires: None,
        };
        self.holds.insert(self.last_hold, hold);
        self.last_hold
    }

    pub fn pin(&mut self, id: HoldId, hash: Hash) {
        let hold = hold_mut(&mut self.holds, id);
        let count = hold.pins.entry(hash).or_default();
        *count = count.saturating_add(1);
        if *count == 1 {
            *self.pinned.entry((hold.owner.clone(), hash)).or_default() += 1;
        }
    }

    /// Takes one pin off each blob. A blob that this hold has not pinned is skipped.
    pub fn unpin(&mut self, id: HoldId, hashes: &[Hash]) {
        let hold = hold_mut(&mut self.holds, id);
        for hash in hashes {
            if count_down(&mut hold.pins, hash) {
                count_down(&mut self.pinned, &(hold.owner.clone(), *hash));
            }
        }
    }

    /// Notes that part of a job was refused. The rest will not be submitted either, so the hold
    /// expires as soon as its caller has gone.
    pub fn note_refusal(&mut self, id: HoldId) {
        hold_mut(&mut self.holds, id).was_refused = true;
    }

    /// Closes a hold, but keeps its pins until `expires` for a caller who may come back. If any
    /// are kept, returns when to call [`Self::expire_holds`].
    pub fn close_hold(&mut self, id: HoldId, now: Time, expires: Time) -> Option<Time> {
        self.unreserve(id, u64::MAX);
        let hold = hold_mut(&mut self.holds, id);
        if hold.pins.is_empty() {
            self.holds.remove(&id);
            return None;
        }
        hold.expires = Some(if hold.was_refused { now } else { expires });
        hold.expires
    }

    /// Drops the closed holds that are due, and returns whether any was extended until `later`
    /// instead. A hold is extended while its owner is uploading, perhaps the rest of the same job.
    pub fn expire_holds(&mut self, now: Time, later: Time) -> bool {
        let mut has_extended = false;
        self.holds.retain(|_, hold| {
            if hold.expires.is_none_or(|expires| expires > now) {
                return true;
            }
            if !hold.was_refused && self.reserved.contains_key(&hold.owner) {
                hold.expires = Some(later);
                has_extended = true;
                return true;
            }
            for hash in hold.pins.keys() {
                count_down(&mut self.pinned, &(hold.owner.clone(), *hash));
            }
            false
        });
        has_extended
    }

    /// The bytes that are reserved for all of a user's uploads.
    pub fn reserved(&self, owner: &UserName) -> u64 {
        self.reserved.get(owner).copied().unwrap_or(0)
    }

    pub fn reserve(&mut self, id: HoldId, bytes: u64) {
        if bytes > 0 {
            let hold = hold_mut(&mut self.holds, id);
            hold.reserved += bytes;
            *self.reserved.entry(hold.owner.clone()).or_default() += bytes;
        }
    }

    /// Gives back reserved bytes that have arrived, or never will.
    pub fn unreserve(&mut self, id: HoldId, bytes: u64) {
        let hold = hold_mut(&mut self.holds, id);
        let bytes = bytes.min(hold.reserved);
        hold.reserved -= bytes;
        let left = self.reserved.remove(&hold.owner).unwrap_or(0) - bytes;
        self.reserved.extend((left > 0).then(|| (hold.owner.clone(), left)));
    }

    pub(super) fn note_named(&mut self, key: BlobKey, now: Time) {
        self.named.insert(key, now);
    }

    /// Marks a blob that nothing named at `since` as being deleted. Returns false, and does
    /// nothing, if the blob is pinned, has been named since, or is being deleted already.
    pub(super) fn begin_deletion(&mut self, key: &BlobKey, since: Time) -> bool {
        !self.is_wanted(key, since) && self.deleting.insert(key.clone())
    }

    /// Whether a blob is pinned, or has been named since `since`.
    pub(super) fn is_wanted(&self, key: &BlobKey, since: Time) -> bool {
        self.pinned.contains_key(key) || self.named.get(key).is_some_and(|at| *at >= since)
    }

    pub(super) fn is_deleting(&self, key: &BlobKey) -> bool {
        self.deleting.contains(key)
    }

    pub fn end_deletion(&mut self, key: &BlobKey) {
        self.deleting.remove(key);
    }

    /// Ends a collection that read the names at `since`.
    pub fn end_collection(&mut self, since: Time) {
        self.named.retain(|_, at| *at >= since);
    }

    /// Whether no upload holds anything.
    pub fn is_idle(&self) -> bool {
        self.holds.is_empty() && self.pinned.is_empty() && self.reserved.is_empty()
    }
}

fn hold_mut(holds: &mut BTreeMap<HoldId, Hold>, id: HoldId) -> &mut Hold {
    holds.get_mut(&id).expect("a hold is not used after it is closed")
}

/// Lowers a key's count, and returns whether that removed the key.
fn count_down<K: Eq + std::hash::Hash>(counts: &mut FxHashMap<K, u32>, key: &K) -> bool {
    let Some(count) = counts.get_mut(key) else { return false };
    *count -= 1;
    *count == 0 && counts.remove(key).is_some()
}
