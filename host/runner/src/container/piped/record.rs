//! Adds up what a piped task's programs and the host's work came to, as the task's one outcome.

use creel_model::{Cause, JobOption, bounds::MESSAGE_BYTES, clip, units::Size};

use super::{PipedTask, PipelineError};
use crate::container::failure::{self, fail_if_successful};
use crate::container::task::{FinishedTask, TaskPipes};
use crate::shuffle::ShuffleError;

impl PipedTask<'_> {
    /// Counts the lines and bytes that one run of the task's own program read and printed.
    pub(super) fn record_flow(&mut self, pipes: &TaskPipes) {
        let flow = &mut self.flow;
        for (total, pipe) in [(&mut flow.read, &pipes.stdin), (&mut flow.printed, &pipes.stdout)] {
            let passed = pipe.passed();
            total.lines += passed.lines;
            total.bytes += passed.bytes;
        }
    }

    /// Adds a program's result to the task's. A task that holds files already keeps those.
    pub(super) fn record(&mut self, next: FinishedTask) {
        let Some(FinishedTask { outcome, stopped, files, edits, .. }) = &mut self.finished else {
            return self.finished = Some(next);
        };
        outcome.fuel = outcome.fuel.saturating_add(next.outcome.fuel);
        outcome.peak_memory = outcome.peak_memory.max(next.outcome.peak_memory);
        *stopped = next.stopped;
        if files.is_none() {
            (*files, *edits) = (next.files, next.edits);
        }
        fail_if_successful(outcome, next.outcome);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.finished.as_ref().is_some_and(|finished| finished.outcome.failure.is_some())
    }

    pub(super) fn fuel_used(&self) -> u64 {
        self.finished.as_ref().map_or(0, |finished| finished.outcome.fuel)
    }

    /// Starts the message of the task's failure, if it has one, with where that happened.
    pub(super) fn locate_failure(&mut self, place: &str) {
        if let Some(failure) = self.finished.as_mut().and_then(|it| it.outcome.failure.as_mut()) {
            failure.message = clip(format!("{place}, {}", failure.message), MESSAGE_BYTES);
        }
    }

    pub(super) fn record_error(&mut self, error: PipelineError) {
        let (limits, mut stopped) = (self.limits(), None);
        let failure = match error {
            PipelineError::Stopped(end) => failure::stopped(*stopped.insert(end)),
            PipelineError::Timeout => limits.timed_out(),
            PipelineError::Shuffle(ShuffleError::Lost(ids, why)) => {
                self.flow.lost = ids;
                failure::failed(Cause::Lost, format!("an output that it reads is lost: {why}"))
            }
            PipelineError::Shuffle(ShuffleError::LongLine { limit }) => {
                let (limit, memory) = (Size(limit as u64), Size(limits.container.resource.memory));
                let message = format!(
                    "a line is longer than the {limit} that can be sorted in {memory} of memory\n\
                     help: raise the limit with {}",
                    JobOption("memory")
                );
                failure::failed(Cause::Memory, message)
            }
            PipelineError::Shuffle(ShuffleError::Unreadable(message)) => {
                // The message names the file already.
                self.file = None;
                failure::failed(Cause::Error, message)
            }
            PipelineError::Shuffle(_) if self.spec.logs.quota.was_refused() => limits.out_of_disk(),
            PipelineError::Shuffle(ShuffleError::Refused(refusal)) => self.spec.error(refusal),
        };
        self.record(FinishedTask::unstarted(failure, stopped));
    }
}
