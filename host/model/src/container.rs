//! Containers: asking for them, holding them, and how they end.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{AttemptId, ContainerId, NodeName, Outcome, RackName, Resource, UserName, is_default};

/// The kind of container that a request is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    pub resource: Resource,
    /// Among one application's requests, a higher priority is served first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub locality: Locality,
}

/// Where a container should be. With no nodes and no racks, anywhere will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locality {
    pub nodes: Vec<NodeName>,
    pub racks: Vec<RackName>,
    /// Wait for the named places for ever. Otherwise the request relaxes after a short delay:
    /// to the nodes' racks, and then to anywhere.
    pub strict: bool,
}

/// A lease of vcores, memory and disk on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub attempt: AttemptId,
    pub user: UserName,
    pub resource: Resource,
    /// It holds a master, and draws on the node's allowance for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub master: bool,
    /// Whether its vcores are lent to another container. It keeps its memory and disk meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
}

/// Why a container is over. None of these counts against a task's retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// It ran all that it was given.
    Finished,
    /// Its master gave it back or stopped it.
    Released,
    /// It was not started in time.
    Expired,
    /// Another queue or user needed its room.
    Preempted,
    /// Its attempt or application ended.
    Killed,
    /// Its node was taken out of service, or registered again before it was started.
    Revoked,
    /// Its node went silent.
    NodeLost,
    /// The runner that held it died.
    Crashed,
}

impl End {
    /// Whether it counts towards [`crate::bounds::CRASHES`] for the task that was running.
    pub fn is_crash(self) -> bool {
        matches!(self, Self::NodeLost | Self::Crashed)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "it finished",
            Self::Released => "its master gave it back",
            Self::Expired => "it was not started in time",
            Self::Preempted => "it was preempted, since another application needed its room",
            Self::Killed => "it was killed",
            Self::Revoked => "its node was taken out of service",
            Self::NodeLost => "its node was lost",
            Self::Crashed => "its runner crashed",
        })
    }
}

/// A node's report that a container has ended and holds nothing. The node repeats it until the
/// manager acknowledges it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub container: ContainerId,
    pub end: End,
    /// The fuel that all of its tasks used, however they ended.
    pub fuel: u64,
    /// For an attempt's first container, how its program ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Box<Outcome>>,
    /// If its node's time limit ended it, how long its task needs: the task's timeout, or the time
    /// for which the task had run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_needed: Option<Duration>,
}

impl Completion {
    /// A completion with no fuel and no outcome, for a container that never started or whose runner
    /// is gone.
    pub fn bare(container: ContainerId, end: End) -> Self {
        Self { container, end, fuel: 0, outcome: None, time_needed: None }
    }
}
