//! The built-in masters, in one component. They are ordinary masters, and use only the SDK.

mod mapreduce;
mod outputs;
mod steps;
#[cfg(test)]
mod tests;

use creel_sdk::{Master, Result, api::JobKind};

/// The exit code for what Creel could not do, as opposed to what the tasks did.
const COULD_NOT: u8 = 125;

fn main() -> Result<()> {
    run(Master::register()?)
}

fn run(mut master: Master) -> Result<()> {
    let complaint = match master.registration().job.kind {
        JobKind::Tasks => steps::run(&mut master),
        JobKind::MapReduce => {
            let began = std::time::Instant::now();
            match mapreduce::run(&mut master, move || began.elapsed()) {
                Ok(counters) => return master.succeed(counters),
                Err(error) if error.task.is_some() => Ok(Some(error.message)),
                Err(error) => Err(error),
            }
        }
        JobKind::Master => return master.finish(COULD_NOT, "this job has a master of its own"),
    };
    match complaint {
        Ok(None) => master.succeed(""),
        Ok(Some(summary)) => master.finish(1, summary),
        Err(error) => master.finish(COULD_NOT, error.message),
    }
}
