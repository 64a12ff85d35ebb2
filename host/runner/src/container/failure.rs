//! The outcomes of tasks that failed for a reason other than a limit.

use creel_model::{Cause, End, JobOption, Outcome, Refusal, TaskPath};
use creel_model::{NODE_FAULT, bounds::MESSAGE_BYTES, clip};
use wasmtime::{Trap, WasmBacktrace};

pub fn failed(cause: Cause, message: String) -> Outcome {
    Outcome::failed(cause, clip(message, MESSAGE_BYTES))
}

pub fn stopped(end: End) -> Outcome {
    failed(Cause::Killed, end.to_string())
}

pub fn keeps_faulting(fault: &Refusal) -> Outcome {
    let help =
        "help: its node has less than it offers; tell an administrator, or run fewer tasks at once";
    failed(Cause::Error, format!("{NODE_FAULT}, time after time: {}\n{help}", fault.cause()))
}

pub fn missing(output: &TaskPath) -> Outcome {
    let help =
        format!("help: check that {} names the path that the program writes", JobOption("output"));
    failed(Cause::MissingOutput, format!("it did not write its output {output}\n{help}"))
}

pub fn trapped(error: &wasmtime::Error) -> Outcome {
    let mut message = match error.downcast_ref() {
        Some(Trap::UnreachableCodeReached) => {
            "it trapped: it reached `unreachable`, as a panic or an abort does".into()
        }
        Some(trap) => format!("it trapped: {}", trap.to_string().trim_start_matches("wasm trap: ")),
        None => format!("it trapped: {}", error.root_cause()),
    };
    if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
        message.push_str("\nbacktrace:");
        // The first line is wasmtime's own heading.
        message.extend(backtrace.to_string().lines().skip(1).flat_map(|frame| ["\n", frame]));
    }
    failed(Cause::Trap, message)
}

pub fn from_refusal(refusal: Refusal) -> Outcome {
    failed(Cause::Error, refusal.message)
}

/// Makes a success into `failure`. A task that had failed already keeps its own reason.
pub fn fail_if_successful(outcome: &mut Outcome, failure: Outcome) {
    if outcome.failure.is_none() {
        (outcome.exit_code, outcome.failure) = (failure.exit_code, failure.failure);
    }
}
