//! The built-in masters, in one component. They are ordinary masters, and use only the SDK.

mod clashes;
mod executor;
mod exit_code;
mod mapreduce;
mod outputs;
mod steps;
#[cfg(test)]
mod tests;

use creel_sdk::{Master, Result, api::JobKind};

use self::exit_code::{CREEL_FAILED, TASKS_FAILED};

fn main() -> Result<()> {
    run(Master::register()?)
}

fn run(mut master: Master) -> Result<()> {
    let result = match master.registration().job.kind {
        JobKind::Tasks => steps::run(&mut master),
        JobKind::MapReduce => match mapreduce::run(&mut master) {
            Ok(counters) => Ok((0, counters)),
            Err(error) if error.task.is_some() => Ok((TASKS_FAILED, error.message)),
            Err(error) => Err(error),
        },
        JobKind::Master => executor::run(&mut master),
    };
    let (exit_code, message) = result.unwrap_or_else(|error| (CREEL_FAILED, error.message));
    master.finish(exit_code, message)
}
