//! The checks that the cluster has put off until later.

use std::collections::BTreeSet;

use creel_model::{AppId, AttemptId, NodeName, Time};

/// A check to make at some time. Its subject may have gone by then, and then it does nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    NodeExpiry(NodeName),
    MasterExpiry(AppId),
    Deadline(AppId),
    StdinWait(AppId),
    RetryAppend(AttemptId),
    Probe(NodeName),
    ReviewPools,
    ExpireHolds,
    Keys,
    WriteUsage,
}

#[derive(Default)]
pub struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    pub fn set(&mut self, due: Time, timer: Timer) {
        self.0.insert((due, timer));
    }

    pub fn cancel(&mut self, due: Time, timer: Timer) {
        self.0.remove(&(due, timer));
    }

    /// Cancels a timer whatever it is set for. This visits every timer.
    pub fn cancel_all(&mut self, timer: &Timer) {
        self.0.retain(|(_, other)| other != timer);
    }

    pub fn next_due(&self) -> Option<Time> {
        self.0.first().map(|(due, _)| *due)
    }

    /// Removes the earliest timer if it is due, and returns it with the time that it was set for.
    pub fn pop_due(&mut self, now: Time) -> Option<(Time, Timer)> {
        self.next_due().filter(|due| *due <= now).and_then(|_| self.0.pop_first())
    }
}
