//! The commands that a pool has decided on and not yet sent.

use std::mem::take;

use super::plan::Plan;
use crate::api::{Command, Container, Feed, Order};
use crate::{Result, async_cluster::AsyncCluster, weight};

/// Each container gets its own copy of the template, and each merge a copy of the plan's outputs.
/// Orders are sent as soon as those copies take up this much.
const COPIED_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct OrderOutbox {
    commands: Vec<(Container, PendingCommand)>,
    released: Vec<Container>,
}

#[expect(clippy::large_enum_variant, reason = "most commands are of the large kind")]
enum PendingCommand {
    /// The template is copied into the command only as it is sent.
    Start,
    Other(Command),
}

impl OrderOutbox {
    pub fn start(&mut self, container: Container) {
        self.commands.push((container, PendingCommand::Start));
    }

    pub fn command(&mut self, container: Container, command: Command) {
        self.commands.push((container, PendingCommand::Other(command)));
    }

    pub fn release(&mut self, container: Container) {
        self.released.push(container);
    }

    pub fn discard_commands(&mut self) {
        self.commands = Vec::new();
    }

    pub async fn send(&mut self, cluster: &mut impl AsyncCluster, plan: &Plan) -> Result<()> {
        let mut orders = Vec::new();
        let mut copied_bytes = 0;
        for (container, pending) in take(&mut self.commands) {
            let (command, bytes) = pending.complete(plan);
            orders.push(Order { container, command });
            copied_bytes += bytes;
            if copied_bytes >= COPIED_BYTES {
                cluster.send(take(&mut orders)).await?;
                copied_bytes = 0;
            }
        }
        if !orders.is_empty() {
            cluster.send(orders).await?;
        }
        if !self.released.is_empty() {
            cluster.release(take(&mut self.released)).await?;
        }
        Ok(())
    }
}

impl PendingCommand {
    /// Adds what the command needs from the plan, and returns it with the bytes that were copied.
    fn complete(self, plan: &Plan) -> (Command, usize) {
        match self {
            Self::Start => (Command::Start(plan.template.clone()), plan.template.weight()),
            Self::Other(Command::Run(mut tasks)) if !plan.merge_outputs.is_empty() => {
                let mut bytes = 0;
                for task in &mut tasks {
                    if let Some(Feed::Merge(merge)) = &mut task.invocation.feed
                        && merge.outputs.is_empty()
                    {
                        merge.outputs = plan.merge_outputs.clone();
                        bytes += weight::of_kept(&merge.outputs);
                    }
                }
                (Command::Run(tasks), bytes)
            }
            Self::Other(command) => (command, 0),
        }
    }
}
