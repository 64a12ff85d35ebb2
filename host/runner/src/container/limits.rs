//! A task's limits, and the outcome of a run under them. This module works out the values and words
//! the failures. The executor hands the values to the sandbox, which enforces them.

use std::time::Duration;

use creel_model::units::{Fuel, Size, Span};
use creel_model::{Cause, Container, JobOption, Outcome, Permit, TaskPath, Template};
use creel_sandbox::{GuestRun, Termination, stdio::TaskLogs};
use wasmtime::{Trap, WasmBacktrace};

use super::failure::{failed, stopped, trapped};

/// What one task is held to.
pub struct TaskLimits<'a> {
    pub container: &'a Container,
    pub template: &'a Template,
    pub permit: &'a Permit,
    /// Whether the program shares the container with the shuffle.
    pub is_piped: bool,
}

impl TaskLimits<'_> {
    pub fn memory(&self) -> u64 {
        self.container.resource.memory / if self.is_piped { 2 } else { 1 }
    }

    pub fn fuel(&self) -> Option<u64> {
        self.tighter(self.template.fuel, self.permit.max_fuel)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.tighter(self.template.timeout, self.permit.max_timeout)
    }

    /// The lower of what was asked and the queue's maximum. That maximum does not apply to a
    /// master, which must outlast all its tasks.
    fn tighter<T: Ord>(&self, asked: Option<T>, most: Option<T>) -> Option<T> {
        asked.into_iter().chain(most.filter(|_| !self.container.master)).min()
    }

    /// Decides whether a run succeeded. Only the exit code and the failure of the outcome are set.
    pub fn outcome_of(&self, run: &GuestRun, logs: &TaskLogs) -> Outcome {
        let write_error = logs.write_error();
        match &run.ending {
            Termination::Stopped(end) => stopped(*end),
            Termination::Timeout => self.timed_out(),
            Termination::NoStdin(refusal) => failed(Cause::Error, refusal.message.clone()),
            Termination::OutOfFuel => {
                let limit = Fuel(self.fuel().unwrap_or(u64::MAX));
                let help = raise("fuel", self.fuel() == self.permit.max_fuel);
                failed(Cause::Fuel, format!("it ran out of fuel, with a limit of {limit}\n{help}"))
            }
            Termination::Exit(code)
                if self.template.ok_exit.contains(code) && write_error.is_none() =>
            {
                Outcome { exit_code: *code, ..Outcome::default() }
            }
            _ if run.refused_memory => self.out_of_memory(),
            _ if logs.quota.was_refused() => self.out_of_disk(),
            Termination::Trap(error) if error.is::<Trap>() || error.is::<WasmBacktrace>() => {
                trapped(error)
            }
            Termination::Trap(error) => {
                failed(Cause::Error, format!("could not run it: {error:#}"))
            }
            Termination::Exit(code) => match write_error {
                Some(why) => failed(Cause::Error, format!("could not keep what it printed: {why}")),
                None => Outcome {
                    exit_code: *code,
                    ..failed(Cause::Exit, format!("it exited with code {code}"))
                },
            },
        }
    }

    pub fn timed_out(&self) -> Outcome {
        let limit = Span(self.timeout().unwrap_or_default());
        let help = raise("timeout", self.timeout() == self.permit.max_timeout);
        failed(Cause::Timeout, format!("it timed out after {limit}\n{help}"))
    }

    fn out_of_memory(&self) -> Outcome {
        let (limit, half) =
            (Size(self.memory()), if self.is_piped { ", half of its container's" } else { "" });
        let help = raise(if self.container.master { "master-memory" } else { "memory" }, false);
        failed(
            Cause::Memory,
            format!("it needed more memory than its limit of {limit}{half}\n{help}"),
        )
    }

    /// The failure of a program that went on as if a refused write had worked.
    pub fn incomplete_output(&self, path: &TaskPath) -> Outcome {
        let path = if path.is_root() { "." } else { path.as_str() };
        failed(Cause::Disk, format!("its output {path} was cut short: {}", self.disk_shortage()))
    }

    pub fn out_of_disk(&self) -> Outcome {
        failed(Cause::Disk, self.disk_shortage())
    }

    fn disk_shortage(&self) -> String {
        let (limit, help) = (Size(self.container.resource.disk), raise("disk", false));
        let counted = match self.is_piped {
            true => "which counts files, what it prints, and the lines that it sorts or fetches",
            false => "which counts files, standard output and standard error",
        };
        format!("it needed more disk than its limit of {limit}, {counted}\n{help}")
    }
}

fn raise(key: &str, is_queues_maximum: bool) -> String {
    let (limit, queue) = (JobOption(key), JobOption("queue"));
    if is_queues_maximum {
        format!("help: its queue allows no more for {limit}; choose another with {queue}")
    } else {
        format!("help: raise the limit with {limit}")
    }
}
