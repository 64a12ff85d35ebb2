//! `creel`: the command, the daemons, and the processes that they start.
//!
//! This crate parses arguments, joins the others together and words their answers for people.

mod admin;
mod advice;
mod apps;
mod attend;
mod cache;
mod cluster;
mod command;
mod console;
mod credentials;
mod daemons;
mod dry_run;
mod embedded;
mod expanded;
mod mapreduce;
mod overview;
mod results;
mod run;
mod signals;
mod simulate;
mod starter;
mod stdin;
mod table;
mod terminal;
mod top;
mod usage;
mod web;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use creel_model::{Doing, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::command::{Cli, Command, Internal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Creel could not do what was asked.
const REFUSED: u8 = 125;

pub fn main() -> ExitCode {
    let Cli { profile, command } = Cli::parse();
    let profile = cluster::Profile::new(profile);
    allow_open_files();
    // The runner and the compiler confine themselves, and planning may wait for standard input:
    // all of that comes before there is a second thread.
    let done = match command {
        Command::Internal(Internal::Runner { dir, read, orphan_limit, min_free_disk }) => {
            rustix::thread::set_name(c"creel-runner").ok();
            let orphan_limit = orphan_limit.0;
            let options = creel_runner::RunnerOptions { dir, read, orphan_limit, min_free_disk };
            return creel_runner::run_runner(options);
        }
        Command::Internal(Internal::Compile) => {
            rustix::thread::set_name(c"creel-compile").ok();
            return creel_runner::run_compiler();
        }
        Command::Internal(Internal::Service) => {
            rustix::thread::set_name(c"creel-service").ok();
            return creel_runner::run_service();
        }
        Command::Internal(Internal::Parse { line }) => {
            Cli::parse_from(line);
            Ok(0)
        }
        Command::Run(job) => job.run(&profile),
        Command::Submit(job) => job.submit(&profile),
        Command::Mapreduce(job) => job.run(&profile),
        Command::Wait(wait) => block_on(wait.run(&profile)),
        Command::Retry(retry) => block_on(retry.run(&profile)),
        Command::Fetch(fetch) => block_on(fetch.run(&profile)),
        Command::Other(other) => other.run(&profile).map(|()| 0),
    };
    ExitCode::from(match done {
        Ok(code) => code,
        Err(_) if terminal::reader_has_gone() => signals::exit_code(libc::SIGPIPE),
        Err(refusal) => {
            terminal::say(refusal);
            REFUSED
        }
    })
}

/// The usual soft limit of 1024 is too few for a node, and for a runner's many sandboxes.
fn allow_open_files() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

/// Runs a command. It has the main thread to itself, so it may block on files and the terminal
/// while the runtime's workers keep its connections alive.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    const WORKERS: usize = 4;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    block_on_workers(cores.min(WORKERS), command)
}

fn block_on_workers<T>(workers: usize, command: impl Future<Output = Result<T>>) -> Result<T> {
    // Threads for blocking work take turns, so a trickle of it would keep alive all that a burst
    // ever started, each with megabytes of the allocator's pages.
    const SPARE_THREAD_LIFE: Duration = Duration::from_millis(100);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(workers).thread_keep_alive(SPARE_THREAD_LIFE);
    let runtime = builder.enable_all().build().doing(|| "start threads")?;
    let done = runtime.block_on(command);
    runtime.shutdown_background();
    done
}
