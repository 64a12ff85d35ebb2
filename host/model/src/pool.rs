//! Nodes that come and go: those that a pool starts on demand, and those with a time limit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Label, NodeName, PoolName, Time};

/// What a pool's ticket tells its node to be. The node's own options may add to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolNodeSpec {
    pub name: NodeName,
    pub millicores: u64,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    pub labels: Vec<Label>,
}

/// For how long a node can run tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLimit {
    /// The whole time, from the node's start.
    pub lifetime: Duration,
    /// What is left of it. This is a span, so that the node's clock need not agree with the
    /// manager's.
    pub left: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: PoolName,
    /// This is 0 for a pool that has left the configuration and still has nodes.
    pub max_nodes: u32,
    /// The nodes that have joined.
    pub nodes: Vec<NodeName>,
    /// When each node that has yet to join was asked for, the earliest first.
    pub pending: Vec<(NodeName, Time)>,
    /// The nodes whose `stop` has yet to succeed.
    pub stopping: Vec<NodeName>,
    /// How many starts and stops have failed under this active manager.
    pub failures: u64,
    pub last_error: Option<PoolError>,
    /// After a failure, no node is started before this time.
    pub retry_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolError {
    pub at: Time,
    pub message: String,
}
