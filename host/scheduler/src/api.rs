//! The values that pass between the scheduler and its caller.

use std::time::Duration;

use creel_model::{
    AppId, ContainerId, Label, NodeName, Permit, PoolName, QueueName, Refusal, RequestId, Resource,
    UserName,
};

/// What a container is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContainerKind {
    /// The container runs a master's tasks, and is given back at a task boundary after a notice.
    Task,
    /// A plain program, as an attempt's first container. It cannot answer a notice.
    Program,
    /// A master, as an attempt's first container. It draws on a node's allowance, and needs none
    /// of its application's labels.
    Master,
}

/// The queue that would take an application, and its terms.
#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub queue: QueueName,
    /// The fuel of a task that names none. It falls back to the maximum, and is never above it.
    pub default_fuel: Option<u64>,
    pub default_timeout: Option<Duration>,
    /// The most that the queue allows a task.
    pub permit: Permit,
}

/// Which of several applications goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priority {
    /// A higher level goes first. Where users share a queue, it orders only each user's own.
    pub level: i32,
    /// If an administrator of the queue chose the level, one above 0 goes before other users' too.
    pub by_administrator: bool,
}

impl From<i32> for Priority {
    fn from(level: i32) -> Self {
        Self { level, by_administrator: false }
    }
}

/// An application, as far as the scheduler cares.
#[derive(Clone, Debug)]
pub struct AppSpec {
    pub user: UserName,
    pub queue: QueueName,
    pub priority: Priority,
    /// Labels that a node must have to run its tasks.
    pub require: Vec<Label>,
}

/// A container on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub container: ContainerId,
    pub app: AppId,
    pub node: NodeName,
    pub resource: Resource,
    pub kind: ContainerKind,
}

/// What the scheduler wants done. A container keeps its room until it is released.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// A new container, which lowers the request's outstanding count by one.
    Grant { request: RequestId, lease: Lease },
    /// The container is wanted back at its next task boundary. With a grace, a kill may follow.
    Notice { app: AppId, container: ContainerId, grace: Option<Duration> },
    /// The room is still needed after the grace, or the container is an idle master.
    Kill { app: AppId, container: ContainerId },
    /// From now the container holds no vcores, or, with `paused` false, holds them again.
    Pause { app: AppId, container: ContainerId, paused: bool },
    /// A waiting request turns out never to fit, and is dropped.
    Refuse { app: AppId, request: RequestId, refusal: Refusal },
}

/// What an application holds, or a node has given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// What is held of the nodes' capacity.
    pub ordinary: Resource,
    /// What is held of the nodes' allowance for masters.
    pub masters: Resource,
    pub containers: u64,
    /// How many of the containers are paused.
    pub paused: u64,
}

/// The nodes that a pool can start. An amount that is not known yet is `u64::MAX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolShape {
    pub name: PoolName,
    pub capacity: Resource,
    pub allowance: Resource,
    pub labels: Vec<Label>,
    /// The longest task that a new node can take, if it is known to have a time limit.
    pub lifetime: Option<Duration>,
    pub max_nodes: u32,
}

/// The nodes that a pool could give to waiting work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolRoom {
    /// These have been asked for, and have yet to join.
    pub pending: u32,
    /// This many more may be asked for now.
    pub startable: u32,
}

/// What makes a node come and go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tenure {
    /// A pool started the node, and takes it away when it is idle.
    pub is_pooled: bool,
    /// The longest task that the node can still take, if it has a time limit.
    pub time_left: Option<Duration>,
}

/// The task containers that a master will ask for once it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forecast {
    pub resource: Resource,
    pub containers: u64,
}
