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

    /// Drops the commands for a container that has ended.
    pub fn forget(&mut self, container: Container) {
        self.commands.retain(|(id, _)| *id != container);
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Sends everything, except that commands which meet back-pressure stay for the next call.
    pub async fn send(&mut self, cluster: &mut impl AsyncCluster, plan: &Plan) -> Result<()> {
        let mut commands = take(&mut self.commands).into_iter();
        while commands.len() > 0 {
            let orders = next_batch(&mut commands, plan);
            match cluster.send(&orders).await {
                Err(error) if error.is_back_pressure() => {
                    let refused = orders.into_iter();
                    let refused =
                        refused.map(|it| (it.container, PendingCommand::of(it.command, plan)));
                    self.commands = refused.chain(commands).collect();
                    break;
                }
                sent => sent?,
            }
        }
        if !self.released.is_empty() {
            cluster.release(take(&mut self.released)).await?;
        }
        Ok(())
    }
}

/// Completes as many commands as one call should carry.
fn next_batch(
    commands: &mut impl Iterator<Item = (Container, PendingCommand)>,
    plan: &Plan,
) -> Vec<Order> {
    let mut orders = Vec::new();
    let mut copied_bytes = 0;
    while copied_bytes < COPIED_BYTES
        && let Some((container, pending)) = commands.next()
    {
        let (command, bytes) = pending.complete(plan);
        orders.push(Order { container, command });
        copied_bytes += bytes;
    }
    orders
}

impl PendingCommand {
    /// Undoes [`Self::complete`], so that a command which has to wait holds no copy of the plan.
    fn of(mut command: Command, plan: &Plan) -> Self {
        match &mut command {
            Command::Start(_) => return Self::Start,
            Command::Run(tasks) => {
                for task in tasks {
                    if let Some(Feed::Merge(merge)) = &mut task.invocation.feed
                        && merge.outputs == plan.merge_outputs
                    {
                        merge.outputs = Vec::new();
                    }
                }
            }
            Command::TakeBack(_) | Command::Close | Command::Stop => {}
        }
        Self::Other(command)
    }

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
