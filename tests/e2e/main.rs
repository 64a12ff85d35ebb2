//! End-to-end tests: the real `creel` binary, as real processes on loopback.

mod arrays;
mod commands;
mod errors;
mod harness;
mod run;
mod run_job_files;
mod run_terminal;
