//! Write a Creel ApplicationMaster in Rust.
//!
//! ```no_run
#![doc = include_str!("../doc/fan-out.rs")]
//! ```
//!
//! There are three levels, each built on the next:
//!
//! - [`Master::fan_out`] runs an iterator of [`Task`]s and yields their results.
//! - A [pool](Master::pool) runs tasks that are pushed as the master thinks of them.
//! - [`Cluster`] is `wit/` itself: ask, send, events and the journal.
//!
//! [`fake::Fake`] stands in for the cluster in a master's unit tests, and [`mapreduce`] helps to
//! write mappers and reducers.

pub mod api;
mod async_cluster;
mod bindings;
mod cluster;
mod error;
pub mod fake;
mod fan_out;
mod history;
mod inputs;
pub mod mapreduce;
mod master;
mod pool;
mod pool_set;
mod replay;
mod task;
mod task_set;
#[cfg(test)]
mod tests;
mod weight;

pub use self::{
    cluster::Cluster,
    error::{Error, Result},
    fan_out::{FanOut, Output},
    master::Master,
    pool::Plan,
    pool_set::{PoolFault, PoolId},
    replay::Replay,
    task::Task,
    task_set::TaskSet,
};

/// What Creel's runner uses to offer the same pools through `wit/`. It is not for masters, and may
/// change in any release.
#[doc(hidden)]
pub mod runner {
    pub use crate::async_cluster::AsyncCluster;
    pub use crate::pool_set::{MasterEvents, PoolSet};
}

/// The calls of `wit/steps.wit`, which only the master of a workflow needs.
#[doc(hidden)]
pub mod steps {
    pub use crate::bindings::creel::cluster::steps::*;

    /// Converts the error of one of these calls.
    pub fn error(error: Error) -> crate::Error {
        crate::Error::from_api(error)
    }
}

/// Converts mebibytes to bytes.
pub const fn mib(count: u64) -> u64 {
    count << 20
}

fn nanoseconds(span: std::time::Duration) -> api::Duration {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}
