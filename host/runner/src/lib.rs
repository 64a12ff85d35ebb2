//! The runner: the process that holds one user's containers on one node.
//!
//! A node's daemon starts it. It holds no cluster key and opens no cluster connection: whatever it
//! needs from outside, it asks of the `daemon`.
//!
//! A task passes from the `control` loop to a `container`, which takes turns on the `cpu`. The
//! container loads the task's program through `programs`, prepares a `workdir`, and runs the guest
//! in a sandbox. What the task printed and wrote leaves through `upload`, or through the `shuffle`.
//! A container that runs a `master` also gives its guest the host functions of `wit/`.

mod app;
mod bounds;
mod container;
mod control;
mod cpu;
mod daemon;
mod faults;
mod master;
mod programs;
mod shuffle;
mod upload;
mod workdir;

use std::process::ExitCode;

pub use creel_sandbox::code_version;

pub use self::control::{RunnerOptions, run_runner};

/// Runs a compiler process, which accepts the programs that a runner can link. Call it while the
/// process has one thread.
pub fn run_compiler() -> ExitCode {
    creel_sandbox::run_compiler(master::add_to_linker)
}

/// Runs the process of an auxiliary service. Call it while the process has one thread.
pub fn run_service() -> ExitCode {
    creel_sandbox::run_service(master::add_to_linker)
}
