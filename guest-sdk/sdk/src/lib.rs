//! Write a Creel ApplicationMaster in Rust.
//!
//! ```no_run
#![doc = include_str!("../../../examples/src/bin/fan-out.rs")]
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

mod cluster;
mod error;
pub mod fake;
mod fan_out;
mod inputs;
pub mod mapreduce;
mod master;
mod past;
mod pool;
mod replay;
mod task;
#[cfg(test)]
mod tests;
mod tries;
mod weight;

pub use self::{
    cluster::{Cluster, api},
    error::{Error, Result},
    fan_out::{FanOut, Output},
    master::{Master, PoolFault, PoolId},
    pool::{Nodes, Plan},
    replay::{Replay, TaskSet},
    task::Task,
    tries::Tries,
};

/// The bytes in so many mebibytes.
pub const fn mib(count: u64) -> u64 {
    count << 20
}

fn nanoseconds(span: std::time::Duration) -> api::Duration {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}
