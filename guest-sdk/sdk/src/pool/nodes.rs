//! Which nodes a master has found to be faulty.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{Cluster, Result};

/// A node is avoided after this many crashes or errors of its own with no success between them.
pub const STRIKES: u32 = 3;
/// The most names that a blacklist may have.
const BLACKLIST_NAMES: usize = 1000;
const PARDON_AFTER: Duration = Duration::from_secs(10);

/// Keeps a master away from the nodes on which its tasks keep failing.
#[derive(Default)]
pub struct Nodes {
    /// Every node that has granted a container, and its strikes.
    strikes: BTreeMap<String, u32>,
    avoided: BTreeSet<String>,
    changed: bool,
}

impl Nodes {
    pub fn meet(&mut self, node: &str) {
        self.strikes.entry(node.into()).or_default();
    }

    pub fn known(&self) -> impl Iterator<Item = &str> {
        self.strikes.keys().map(String::as_str)
    }

    /// How long a master with nothing running should wait for an event before it pardons.
    pub fn patience(&self) -> Option<Duration> {
        (!self.avoided.is_empty()).then_some(PARDON_AFTER)
    }

    pub fn are_several(&self) -> bool {
        self.strikes.len() > 1
    }

    pub fn praise(&mut self, node: &str) {
        self.strikes.get_mut(node).into_iter().for_each(|strikes| *strikes = 0);
    }

    /// At most half of the nodes are avoided, since the fault may be the tasks' own.
    pub fn blame(&mut self, node: &str) {
        let most = BLACKLIST_NAMES.min(self.strikes.len() / 2);
        let Some(strikes) = self.strikes.get_mut(node) else { return };
        *strikes += 1;
        if *strikes >= STRIKES && self.avoided.len() < most {
            self.changed |= self.avoided.insert(node.into());
        }
    }

    pub fn avoids(&self, node: &str) -> bool {
        self.avoided.contains(node)
    }

    /// Starts afresh: the other nodes may have gone.
    pub fn pardon(&mut self) {
        *self = Self { changed: true, ..Self::default() };
    }

    pub fn publish(&mut self, cluster: &dyn Cluster) -> Result<()> {
        if std::mem::take(&mut self.changed) {
            cluster.blacklist(&self.avoided.iter().cloned().collect::<Vec<_>>())?;
        }
        Ok(())
    }
}
