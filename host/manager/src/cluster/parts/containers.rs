//! What the manager knows of each container that the scheduler does not.
//!
//! The scheduler is the one record of which containers exist, of their nodes, sizes and kinds, and
//! of which are paused. Each container here is also there, and is released from both at once.

use std::collections::BTreeMap;

use creel_model::{AttemptId, ContainerId, End, QueueName, Time, UserName};
use rustc_hash::FxHashMap;

pub struct ContainerFacts {
    pub attempt: AttemptId,
    /// Who pays for the container, and in which queue. It may outlive its application's record.
    pub user: UserName,
    pub queue: QueueName,
    /// The container's use has been charged for up to this moment.
    pub charged_until: Time,
    /// Why its node has been told to stop it.
    pub stopping: Option<End>,
}

#[derive(Default)]
pub struct ContainerDetails {
    facts: FxHashMap<ContainerId, ContainerFacts>,
    /// The granted containers that no node has started, with when each expires. Ids grow with
    /// time, so the first expires first.
    unstarted: BTreeMap<ContainerId, Time>,
}

impl ContainerDetails {
    pub fn insert(&mut self, id: ContainerId, facts: ContainerFacts) {
        self.facts.insert(id, facts);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<ContainerFacts> {
        self.unstarted.remove(&id);
        self.facts.remove(&id)
    }

    pub fn get(&self, id: ContainerId) -> Option<&ContainerFacts> {
        self.facts.get(&id)
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut ContainerFacts> {
        self.facts.get_mut(&id)
    }

    pub fn ids(&self) -> Vec<ContainerId> {
        self.facts.keys().copied().collect()
    }

    pub fn expect_start(&mut self, id: ContainerId, by: Time) {
        self.unstarted.insert(id, by);
    }

    pub fn note_started(&mut self, id: ContainerId) {
        self.unstarted.remove(&id);
    }

    pub fn is_unstarted(&self, id: ContainerId) -> bool {
        self.unstarted.contains_key(&id)
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.unstarted.first_key_value().map(|(_, expires)| *expires)
    }

    /// Returns a container that was not started in time, once only.
    pub fn pop_expired(&mut self, now: Time) -> Option<ContainerId> {
        let oldest = self.unstarted.first_entry().filter(|entry| *entry.get() <= now)?;
        Some(oldest.remove_entry().0)
    }
}
