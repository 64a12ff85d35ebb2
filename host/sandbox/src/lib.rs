//! The runner, which holds one user's sandboxes on one node, and the compiler that feeds it.
//!
//! Both are processes that a node's daemon starts. They hold no cluster key and open no cluster
//! connection: whatever they need from outside, they ask of the daemon.
//!
//! A task passes from `runner` (the control loop) to a `container`, which takes turns on the `cpu`.
//! The container has its `programs` loaded and a `workdir` laid out, and runs the `guest` under a
//! `disk` ledger. Its `logs` and outputs leave as a `shipment`, or go through the `shuffle`.

mod app;
mod bounds;
mod compiler;
mod confine;
mod container;
mod cpu;
mod daemon;
mod disk;
mod engine;
mod guest;
mod health;
mod imports;
mod logs;
mod master;
mod programs;
mod runner;
mod shipment;
mod shuffle;
mod stopwatch;
mod throttle;
mod workdir;

pub use self::guest::service::run_service;
pub use self::runner::{RunnerOptions, run_runner};
pub use self::{compiler::run_compiler, daemon::Daemon, engine::code_version};
