//! The last part of the life of a node that has a time limit.

use std::time::Duration;

use creel_model::wire::admin::NodeService;
use creel_model::{Time, TimeLimit};

/// A node drains for a tenth of its lifetime, up to this.
const LONGEST_DRAIN: Duration = Duration::from_secs(5 * 60);
/// A tenth of a new node's lifetime, up to this, may pass before its first task starts.
const LONGEST_WARM_UP: Duration = Duration::from_secs(30);
/// How far the scheduler's figure for the time left may lag by when a task starts.
const LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct NodeDeadline {
    lifetime: Duration,
    /// When the node's containers are ended.
    pub ends: Time,
    /// What the deadline made of the node when it was last checked.
    pub service: NodeService,
}

impl NodeDeadline {
    pub(super) fn new(TimeLimit { lifetime, left }: TimeLimit, now: Time) -> Self {
        let mut deadline = Self { lifetime, ends: now + left, service: NodeService::Admitted };
        deadline.check(now);
        deadline
    }

    /// Brings `service` up to date, and returns whether it has changed.
    pub fn check(&mut self, now: Time) -> bool {
        let service = match self.ends - now {
            Duration::ZERO => NodeService::Excluded,
            left if left <= (self.lifetime / 10).min(LONGEST_DRAIN) => NodeService::Draining,
            _ => NodeService::Admitted,
        };
        std::mem::replace(&mut self.service, service) != service
    }

    /// The longest task that the node can still take.
    pub fn time_left(&self, now: Time) -> Duration {
        (self.ends - now).saturating_sub(LAG)
    }

    /// The longest task that a new node with the same limit is sure to be able to take.
    pub fn time_when_new(&self) -> Duration {
        self.lifetime.saturating_sub((self.lifetime / 10).min(LONGEST_WARM_UP) + LAG)
    }
}
