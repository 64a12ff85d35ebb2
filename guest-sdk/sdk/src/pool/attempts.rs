//! Decides whether a task runs again, and whether its node is at fault.

use super::nodes::{MAX_FAULTS, NodeHealth};
use crate::api::{Cause, End, ErrorKind, Failure, Outcome};
use crate::{Error, Result};

/// A task fails once it has been running in this many crashes.
const MAX_CRASHES: u32 = 5;
/// A failure's message starts with this when the node lacks something that another may have.
const NODE_FAULT: &str = "its node cannot run it";

/// Counts the runs of one task that did not give its result.
#[derive(Clone, Default)]
pub struct Attempts {
    /// The runs that used up one of the task's retries.
    failures: u32,
    /// The runs that ended through no fault of the task's. They include the two counts below.
    interruptions: u32,
    crashes: u32,
    node_faults: u32,
}

impl Attempts {
    /// How many times the task has been started, the present run included.
    pub fn count(&self) -> u32 {
        self.failures.saturating_add(self.interruptions).saturating_add(1)
    }

    /// Records the outcome of a run on `node`, and returns whether the task should run again. It
    /// returns an error if no task with this template can run.
    pub fn should_retry(
        &mut self,
        outcome: &Outcome,
        retries: u32,
        node: &str,
        nodes: &mut NodeHealth,
    ) -> Result<bool> {
        let is_node_fault = outcome.failure.as_ref().is_some_and(|failure| {
            failure.cause == Cause::Error && failure.message.starts_with(NODE_FAULT)
        });
        if is_node_fault {
            nodes.record_fault(node)
        } else {
            nodes.record_success(node)
        }
        match &outcome.failure {
            Some(Failure { cause: Cause::Unrunnable, message }) => {
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            // The task gets one more run than it takes for its node to be blacklisted.
            Some(_) if is_node_fault && nodes.count() > 1 && self.node_faults < MAX_FAULTS => {
                self.node_faults += 1;
                self.interruptions += 1;
            }
            Some(_) if self.failures < retries => self.failures += 1,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Records the end of the container in which the task was running. It returns the task's
    /// outcome if the task should not run again.
    pub fn record_lost_container(
        &mut self,
        end: End,
        node: &str,
        nodes: &mut NodeHealth,
    ) -> Option<Outcome> {
        if end.is_crash() {
            self.crashes += 1;
            nodes.record_fault(node);
        }
        if self.crashes == MAX_CRASHES {
            let message = format!("it was running in {MAX_CRASHES} crashes, the last on {node}");
            return Some(Outcome::failed(137, Cause::Crashes, message));
        }
        // An expired container never started the task.
        self.interruptions += u32::from(end != End::Expired);
        None
    }

    /// Records a speculative run that was stopped because the other run finished first.
    pub fn record_stopped_twin(&mut self) {
        self.interruptions += 1;
    }
}
