//! The built-in masters, in one component. They are ordinary masters, and use only the SDK.

mod array;
mod clashes;
mod executor;
mod exit_code;
mod listing;
mod mapreduce;
mod outputs;
mod stage;
mod steps;
#[cfg(test)]
mod tests;

use creel_sdk::{Master, Result, api::JobKind};

use self::exit_code::CREEL_FAILED;
use self::listing::{HostLister, Lister};

fn main() -> Result<()> {
    run(Master::register()?, &HostLister)
}

fn run(mut master: Master, lister: &dyn Lister) -> Result<()> {
    let result = match master.registration().job.kind {
        JobKind::Tasks | JobKind::MapReduce => steps::run(&mut master, lister),
        JobKind::Master => executor::run(&mut master),
    };
    let (exit_code, message) = result.unwrap_or_else(|error| (CREEL_FAILED, error.message));
    master.finish(exit_code, message)
}
