//! Keeps a master away from the nodes on which its tasks keep failing.

use std::collections::{BTreeMap, BTreeSet};
use std::{mem::take, time::Duration};

/// A node is blacklisted after this many crashes or errors of its own with no success between them.
pub const MAX_FAULTS: u32 = 3;
/// The most names that `containers.blacklist` takes.
const MAX_BLACKLISTED: usize = 1000;
/// The blacklist is cleared once tasks have waited this long with none running.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// What all of a master's pools have learnt about nodes.
#[derive(Default)]
pub struct NodeHealth {
    /// Every node that has granted a container, with its faults since its last success.
    faults: BTreeMap<String, u32>,
    blacklist: BTreeSet<String>,
    has_blacklist_changed: bool,
    stalled_since: Option<Duration>,
    /// The nodes that went silent, until the master takes them.
    lost: BTreeSet<String>,
}

impl NodeHealth {
    pub fn add(&mut self, node: &str) {
        self.faults.entry(node.into()).or_default();
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.faults.keys()
    }

    pub fn count(&self) -> usize {
        self.faults.len()
    }

    pub fn record_success(&mut self, node: &str) {
        if let Some(faults) = self.faults.get_mut(node) {
            *faults = 0;
        }
    }

    /// At most half of the nodes are blacklisted, since the tasks themselves may be at fault.
    pub fn record_fault(&mut self, node: &str) {
        let most = MAX_BLACKLISTED.min(self.faults.len() / 2);
        let Some(faults) = self.faults.get_mut(node) else { return };
        *faults += 1;
        if *faults >= MAX_FAULTS && self.blacklist.len() < most {
            self.has_blacklist_changed |= self.blacklist.insert(node.into());
        }
    }

    pub fn record_loss(&mut self, node: &str) {
        self.lost.insert(node.into());
    }

    pub fn take_lost(&mut self) -> Vec<String> {
        take(&mut self.lost).into_iter().collect()
    }

    pub fn is_blacklisted(&self, node: &str) -> bool {
        self.blacklist.contains(node)
    }

    /// Returns the blacklist if the cluster has not been told of its latest change.
    pub fn take_changed_blacklist(&mut self) -> Option<Vec<String>> {
        take(&mut self.has_blacklist_changed).then(|| self.blacklist.iter().cloned().collect())
    }

    /// Clears the blacklist after a long stall, because the other nodes may all have gone. It
    /// returns how long the master may wait for events before it must dispatch again.
    pub fn check_stall(&mut self, is_stalled: bool, now: Duration) -> Option<Duration> {
        if !is_stalled || self.blacklist.is_empty() {
            self.stalled_since = None;
            return None;
        }
        let left = (*self.stalled_since.get_or_insert(now) + STALL_TIMEOUT).saturating_sub(now);
        if left.is_zero() {
            let lost = take(&mut self.lost);
            *self = Self { has_blacklist_changed: true, lost, ..Self::default() };
        }
        Some(left)
    }
}
