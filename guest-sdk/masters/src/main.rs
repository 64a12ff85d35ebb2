//! The built-in masters, in one component. They are ordinary masters, and use only the SDK.

mod clashes;
mod mapreduce;
mod outputs;
mod steps;
#[cfg(test)]
mod tests;

use creel_sdk::{Master, Result, api::JobKind};

const TASKS_FAILED: u8 = 1;
/// The exit code for what Creel could not do, as opposed to what the tasks did.
const COULD_NOT: u8 = 125;

fn main() -> Result<()> {
    run(Master::register()?)
}

fn run(mut master: Master) -> Result<()> {
    let verdict = match master.registration().job.kind {
        JobKind::Tasks => steps::run(&mut master),
        JobKind::MapReduce => {
            let began = std::time::Instant::now();
            match mapreduce::run(&mut master, move || began.elapsed()) {
                Ok(counters) => Ok((0, counters)),
                Err(error) if error.task.is_some() => Ok((TASKS_FAILED, error.message)),
                Err(error) => Err(error),
            }
        }
        JobKind::Master => Ok((COULD_NOT, "this job has a master of its own".into())),
    };
    let (exit_code, message) = verdict.unwrap_or_else(|error| (COULD_NOT, error.message));
    master.finish(exit_code, message)
}
