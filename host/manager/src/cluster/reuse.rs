//! Stored results: who may save and use one, and when they must give way.

use creel_model::wire::reuse::SaveResults;
use creel_model::{AppId, NodeName, Result, ResultKey, ResultUsage, StoredResult, Time, UserName};
use creel_model::{bounds, refuse};

use super::Cluster;
use super::parts::storage::{accounts, catalog, results};

/// While the collector has yet to evict, a user may be past their quota by this fraction of it.
/// Beyond that no result is saved.
const OVERDRAFT_DIVISOR: u64 = 8;

impl Cluster {
    /// Stores the results of an application that `node` runs, but only those whose blobs it may read.
    pub fn save_results(&mut self, node: &NodeName, save: SaveResults) -> Result<()> {
        let user = self.owner_for_node(node, save.app)?;
        if save.results.len() > bounds::RESULTS_PER_CALL {
            refuse!(Limit, "{} results are too many to save at once", save.results.len());
        }
        let quota = self.config.limits.stored_bytes.0;
        let has_room =
            self.excess_bytes(&user)? <= quota / OVERDRAFT_DIVISOR && !self.disks.is_state_low();
        for (key, result) in save.results {
            if !result.all_blobs().all(|blob| self.check_readable(save.app, blob).is_ok()) {
                continue;
            }
            if has_room && result.is_storable() {
                results::insert(&mut self.records, &user, key, &result, self.now)?;
            } else {
                // An older result must not stand in for the one that was to replace it.
                results::remove(&mut self.records, &user, key)?;
            }
            if let Some(kept) = result.kept_blob() {
                catalog::give_to_results(&mut self.records, &self.apps[save.app].record, kept.hash);
                // The blob counts against the job until the collector has moved its cost.
                self.outbox.garbage |= accounts::account(&self.records, &user)?.bytes > quota / 2;
            }
            self.records.checkpoint();
        }
        self.note_growth(&user);
        Ok(())
    }

    /// Lets an application that `node` runs read a result's blobs. Returns false if the result has
    /// been evicted since it was read.
    pub fn use_result(
        &mut self,
        node: &NodeName,
        app: AppId,
        key: ResultKey,
        result: &StoredResult,
    ) -> Result<bool> {
        let user = self.owner_for_node(node, app)?;
        let outputs = Vec::from_iter(result.blobs.iter().map(|blob| blob.hash));
        if !results::mark_used(&mut self.records, &user, key, self.now)?
            || self.name_outputs(app, &outputs).is_err()
        {
            return Ok(false);
        }
        if let Some(kept) = result.kept_blob() {
            catalog::lend(&mut self.records, &self.apps[app].record, kept.hash);
        }
        self.records.checkpoint();
        Ok(true)
    }

    /// Forgets a result, unless it has been used since `used`. Returns the bytes that this frees.
    pub fn evict_result(&mut self, user: &UserName, key: ResultKey, used: Time) -> Result<u64> {
        if results::last_used(&self.records, user, key)? != Some(used) {
            return Ok(0);
        }
        self.outbox.garbage = true;
        results::remove(&mut self.records, user, key)
    }

    pub fn result_usage(&self, user: &UserName) -> Result<ResultUsage> {
        accounts::result_account(&self.records, user)
    }

    /// How far a user's results take them past their quota.
    pub fn excess_bytes(&self, user: &UserName) -> Result<u64> {
        let results = self.result_usage(user)?.bytes;
        if results == 0 {
            return Ok(0);
        }
        let all = accounts::account(&self.records, user)?.bytes.saturating_add(results);
        Ok(all.saturating_sub(self.config.limits.stored_bytes.0).min(results))
    }

    /// Wakes the collector if what a user has just stored leaves too little room for their results.
    pub(super) fn note_growth(&mut self, user: &UserName) {
        self.outbox.garbage |= self.excess_bytes(user).is_ok_and(|excess| excess > 0);
    }
}
