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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueStatus {
    pub name: QueueName,
    pub guarantee: Resource,
    pub limit: Resource,
    pub used: Resource,
    /// What is asked for and not yet granted.
    pub demand: Resource,
}
