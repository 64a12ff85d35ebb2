//! When a task is worth running again, and which node to blame.

use crate::api::{Cause, End, ErrorKind, Failure, Outcome};
use crate::pool::{Nodes, STRIKES};
use crate::{Error, Result};

/// A task that was running in this many crashes fails.
const CRASHES: u32 = 5;
/// How the message starts when a task's node is short of something that another may have.
const NODE_FAULT: &str = "its node cannot run it";

/// The runs of one task that came to nothing.
#[derive(Default)]
pub struct Tries {
    failures: u32,
    /// Those that were no fault of its own, and the kinds among them that cannot go on for ever.
    losses: u32,
    crashes: u32,
    node_faults: u32,
}

impl Tries {
    /// How many times the task has been started, the present run included.
    pub fn attempts(&self) -> u32 {
        1 + self.failures + self.losses
    }

    /// Takes the outcome of a run on `node`, and says whether the task should run again. It is an
    /// error if no task of its template can run.
    pub fn ran(
        &mut self,
        outcome: &Outcome,
        retries: u32,
        node: &str,
        nodes: &mut Nodes,
    ) -> Result<bool> {
        let is_node_fault = outcome.failure.as_ref().is_some_and(|failure| {
            failure.cause == Cause::Error && failure.message.starts_with(NODE_FAULT)
        });
        if is_node_fault {
            nodes.blame(node)
        } else {
            nodes.praise(node)
        }
        match &outcome.failure {
            Some(Failure { cause: Cause::Unrunnable, message }) => {
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            // One more try than it takes for its node to be avoided.
            Some(_) if is_node_fault && nodes.are_several() && self.node_faults < STRIKES => {
                self.node_faults += 1;
                self.losses += 1;
            }
            Some(_) if self.failures < retries => self.failures += 1,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Takes the end of the container that it was running in. Returns its outcome if it should not
    /// run again.
    pub fn ended(&mut self, end: End, node: &str, nodes: &mut Nodes) -> Option<Outcome> {
        if end.is_crash() {
            self.crashes += 1;
            nodes.blame(node);
        }
        if self.crashes == CRASHES {
            let message = format!("it was running in {CRASHES} crashes, the last on {node}");
            return Some(Outcome::failed(137, Cause::Crashes, message));
        }
        self.losses += u32::from(end != End::Expired);
        None
    }
}

impl End {
    pub fn is_crash(self) -> bool {
        matches!(self, Self::NodeLost | Self::Crashed)
    }
}
