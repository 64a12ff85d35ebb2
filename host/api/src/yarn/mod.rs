//! The answers of YARN's ResourceManager API, with YARN's field names, types and units. The types
//! are named after Hadoop's own.

mod apps;
mod cluster;
mod scheduler;
mod units;

use serde::Serialize;

pub use self::{apps::*, cluster::*, scheduler::*};

/// Each of YARN's answers is an object with one key, which says what it holds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum YarnJson {
    ClusterInfo(ClusterInfo),
    ClusterMetrics(Box<ClusterMetricsInfo>),
    Scheduler { scheduler_info: Box<SchedulerInfo> },
    Nodes { node: Vec<NodeInfo> },
    Node(NodeInfo),
    App(Box<AppInfo>),
    AppAttempts { app_attempt: Vec<AppAttemptInfo> },
    State(&'static str),
    Queue(String),
    Priority(i32),
}

impl YarnJson {
    /// A list of applications is too long to hold whole, so its [`AppInfo`]s are written one by one
    /// between these two pieces of text.
    pub const APP_LIST: [&str; 2] = [r#"{"apps":{"app":["#, "]}}"];
}
