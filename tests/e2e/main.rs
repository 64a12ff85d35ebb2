//! End-to-end tests: the real `creel` binary, as real processes on loopback.

mod arrays;
mod commands;
mod errors;
mod exits;
mod failing_nodes;
mod failover;
mod harness;
mod localization;
mod masters;
mod masters_misbehaving;
mod partition;
mod recovery;
mod run;
mod run_job_files;
mod run_terminal;
mod sandbox;
mod sandbox_files;
mod sandbox_permits;
mod scheduling;
mod soak;
mod stored_state;
mod tenancy;
mod tokens;
mod web_access;
mod web_client;
mod web_jobs;
