//! What the scheduler tells people: why something waits, and how the queues stand.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{QueueName, Resource};

/// Why a request has not been met, with the numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    NoNodes,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("no node has registered yet"),
        }
    }
}

/// One queue, with the queues below it counted in. Lists put a parent before its children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueStatus {
    pub name: QueueName,
    /// It admits no applications, and those that it has run to their end.
    pub stopped: bool,
    pub weight: f64,
    pub guarantee: Resource,
    pub limit: Resource,
    /// The part of the cluster, from 0 to 1, that the policy owes it under today's demand.
    pub share: f64,
    pub used: Resource,
    /// What its masters hold of the nodes' allowances, outside `used`.
    pub masters: Resource,
    /// What is asked for and not yet granted.
    pub demand: Resource,
    pub running_apps: u64,
    /// Applications that have not had a container yet.
    pub waiting_apps: u64,
}
