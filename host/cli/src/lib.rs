//! `creel`: the command, the daemons, and the processes that they start.
//!
//! This crate parses arguments, joins the others together and words their answers for people.

mod address;
mod admin;
mod advice;
mod allocator;
mod apps;
mod cache;
mod cluster;
mod command;
mod console;
mod credentials;
mod daemons;
mod dry_run;
mod embedded;
mod escape;
mod follow;
mod log;
mod mapreduce;
mod options;
mod outage;
mod overview;
mod report;
mod results;
mod retry;
mod run;
mod runtime;
mod secrets;
mod serve;
mod shell_expansion;
mod signals;
mod simulate;
mod starter;
mod stdin;
mod stored_results;
mod table;
mod terminal;
mod top;
mod usage;
mod web;
mod why;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::command::{Cli, Command, Internal};
use self::{report::REFUSED, runtime::block_on};

pub fn main() -> ExitCode {
    let Cli { profile, command } = Cli::parse();
    let profile = cluster::Profile::new(profile);
    allow_open_files();
    // No runtime is started here. The runner and the compiler must confine themselves while they
    // have one thread, and preparing a job may wait for standard input.
    let done = match command {
        Command::Internal(Internal::Runner {
            dir,
            read,
            orphan_limit,
            min_free_disk,
            deadline,
        }) => {
            rustix::thread::set_name(c"creel-runner").ok();
            let (orphan_limit, deadline) = (orphan_limit.0, deadline.map(creel_model::Time));
            let options =
                creel_runner::RunnerOptions { dir, read, orphan_limit, min_free_disk, deadline };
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
        Command::Internal(Internal::Serve) => serve::run(&profile),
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
