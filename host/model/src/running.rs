//! Tasks that are under way, as their runners see them. Nothing here is stored, and nothing is sent
//! until someone asks.

use serde::{Deserialize, Serialize};

use crate::{NodeName, TaskName};

/// What a container is doing for its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskPhase {
    /// Its inputs are being fetched and laid out.
    #[default]
    Fetching,
    /// Its program is being fetched or compiled.
    Compiling,
    Executing,
    /// Its program has ended, and its outputs are being stored.
    Storing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningTask {
    pub name: TaskName,
    pub phase: TaskPhase,
    pub paused: bool,
    /// When its container took it up, in milliseconds since the Unix epoch.
    pub started: u64,
    /// The time since then, less what it has spent paused.
    pub micros: u64,
    pub fuel: u64,
    pub peak_memory: u64,
}

/// One application's running tasks on one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeTasks {
    pub node: NodeName,
    pub tasks: Vec<RunningTask>,
}

impl NodeTasks {
    /// The most tasks that one node names, and how much of each one's item. They fit in one frame.
    pub const MAX_TASKS: usize = 20_000;
    pub const ITEM_BYTES: usize = 512;
}
