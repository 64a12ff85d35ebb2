//! The runner, which holds one user's sandboxes on one node, and the compiler that feeds it.
//!
//! Both are processes that a node's daemon starts. They hold no cluster key and open no cluster
//! connection: whatever they need from outside, they ask of the daemon.

mod daemon;
pub mod master;

use std::{path::PathBuf, process::ExitCode, time::Duration};

pub use self::daemon::Daemon;

pub struct RunnerOptions {
    /// The user's folder on this node, which holds the daemon's socket.
    pub dir: PathBuf,
    /// The folders that hold compiled code.
    pub read: Vec<PathBuf>,
    /// How long to go on without a daemon. With zero, the runner ends as soon as it is gone.
    pub orphan_limit: Duration,
}

/// The whole life of a runner process. Call it while the process has one thread.
pub fn run_runner(_: RunnerOptions) -> ExitCode {
    ExitCode::FAILURE
}

/// The whole life of a compiler process. Call it while the process has one thread.
pub fn run_compiler() -> ExitCode {
    ExitCode::FAILURE
}

/// Names the cache folder of compiled code.
pub fn code_version() -> String {
    env!("CARGO_PKG_VERSION").into()
}
