//! What the manager shows of applications, nodes and use.

use std::{fmt, net::SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{AppId, Container, JobKind, Label, NodeName, QueueName, RackName, Reason, Resource};
use crate::{Time, UserName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AppState {
    Accepted,
    Running,
    Succeeded,
    Failed,
    Killed,
}

impl AppState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Accepted | Self::Running)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppStatus {
    pub id: AppId,
    pub name: String,
    pub user: UserName,
    pub queue: QueueName,
    pub kind: JobKind,
    pub priority: i32,
    pub state: AppState,
    /// How many attempts have started. The last one's number is the same.
    pub attempts: u32,
    /// Where the current attempt runs. After a kill it is set until that attempt's last output is
    /// in the journal.
    pub node: Option<NodeName>,
    /// The fuel that the tasks in its journal used.
    pub fuel: u64,
    pub tasks: TaskCounts,
    /// What its containers hold now.
    pub held: Resource,
    pub containers: u64,
    /// What its containers have held over time. While it runs, this may be a minute old.
    pub usage: Usage,
    /// The master's tracking text.
    pub tracking: String,
    /// Something slow that a node is doing for it, such as compiling.
    pub activity: Option<String>,
    pub submitted: Time,
    /// When it was submitted, or last retried.
    pub opened: Time,
    /// When it left the state `Accepted`.
    pub started: Option<Time>,
    pub ending: Option<AppEnding>,
    /// How many batches the journal holds.
    pub journal: u64,
}

impl AppStatus {
    /// Whether it has ended and its journal will grow no more.
    pub fn is_settled(&self) -> bool {
        self.state.has_ended() && self.node.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppEnding {
    /// What `creel run` and `creel wait` exit with.
    pub exit_code: u8,
    /// Why it failed, or the message that its master finished with.
    pub message: String,
    pub at: Time,
    /// When its results will be removed.
    pub expires: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCounts {
    pub total: u64,
    pub waiting: u64,
    pub running: u64,
    /// Tasks that have begun, and whose vcores are lent to others for now.
    #[serde(default)]
    pub paused: u64,
    pub succeeded: u64,
    pub failed: u64,
}

/// What a master says of its own progress. Finished tasks are counted from the journal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub total: u64,
    pub running: u64,
    pub tracking: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptStatus {
    pub number: u32,
    pub node: NodeName,
    pub started: Time,
    pub ended: Option<Time>,
    /// How it ended.
    pub message: String,
}

/// The answer to `creel why`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub status: AppStatus,
    /// Empty if nothing that it asked for is waiting.
    pub reasons: Vec<Reason>,
    /// The most recent attempts, oldest first.
    pub attempts: Vec<AttemptStatus>,
    /// Whether the caller may kill it, retry it and change its priority.
    pub may_modify: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Running,
    Unhealthy,
    Draining,
    Decommissioned,
    Lost,
}

/// What a node says of itself when it registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeOffer {
    pub rack: RackName,
    pub labels: Vec<Label>,
    /// Where other nodes reach it.
    pub address: SocketAddr,
    pub capacity: Resource,
    /// The room that the node keeps for masters, on top of `capacity`.
    pub allowance: Resource,
}

/// What a node says of itself with every heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeVitals {
    /// Why the node should be given no more work, if it is unhealthy.
    pub unhealthy: Option<String>,
    pub cache_bytes: u64,
    pub cache_files: u64,
    /// This and the next two count from the daemon's start.
    pub cache_hits: u64,
    pub fetches: u64,
    pub compilations: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: NodeName,
    pub state: NodeState,
    pub offer: NodeOffer,
    pub vitals: NodeVitals,
    /// Held by containers other than masters.
    pub used: Resource,
    pub containers: u64,
    /// `None` if it has not been heard from since a manager took over.
    pub heard: Option<Time>,
    /// Whether it has a session with the manager. If not, its vitals are old or missing.
    pub connected: bool,
    /// Why it takes no work, if it takes none.
    pub reason: Option<String>,
    /// The pool that started it.
    pub pool: Option<crate::PoolName>,
    /// When its time limit ends its tasks.
    pub ends: Option<Time>,
}

impl NodeStatus {
    /// What the node adds to the cluster's size. One that takes no more work adds what is in use.
    pub fn usable(&self) -> Resource {
        if self.state == NodeState::Running { self.offer.capacity } else { self.used }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDetail {
    pub status: NodeStatus,
    /// The node's containers that belong to applications that the caller may view.
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagerStatus {
    pub address: String,
    pub active: bool,
    /// Whether the active one has heard from it lately.
    pub answering: bool,
}

/// Resources held, multiplied by how long, and what else was consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub vcore_seconds: f64,
    /// Memory held, in byte-seconds.
    pub memory_seconds: f64,
    /// Masters are counted apart, since they draw on the nodes' allowance.
    pub master_vcore_seconds: f64,
    pub master_memory_seconds: f64,
    pub fuel: u64,
    /// The blobs, jobs, journals and map outputs that are held now. It is set only in `creel admin
    /// usage`.
    pub stored_bytes: u64,
}

impl Usage {
    pub fn add(&mut self, more: Self) {
        self.vcore_seconds += more.vcore_seconds;
        self.memory_seconds += more.memory_seconds;
        self.master_vcore_seconds += more.master_vcore_seconds;
        self.master_memory_seconds += more.master_memory_seconds;
        self.fuel = self.fuel.saturating_add(more.fuel);
        self.stored_bytes = self.stored_bytes.saturating_add(more.stored_bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    pub user: UserName,
    /// `None` for uploads that no application names.
    pub queue: Option<QueueName>,
    pub usage: Usage,
}

/// States are shown with the same words as in JSON.
macro_rules! display_as_serialized {
    ($($type:ty),+) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

display_as_serialized!(AppState, NodeState, JobKind, crate::TaskPhase);
