//! Holds back a master's commands for a new container until the services have answered, so that the
//! master has the metadata before any outcome. Its other containers are not held up.

use std::collections::HashMap;

use creel_model::wire::lease::{Command, Packet};
use creel_model::{ContainerId, wire::service::Metadata};
use tokio::task::JoinSet;

use super::events::Services;

#[derive(Default)]
pub struct Gate {
    held: HashMap<ContainerId, Vec<Packet<Command>>>,
    answers: JoinSet<(ContainerId, Metadata)>,
}

impl Gate {
    /// Does nothing unless some service was told of the container's start.
    pub fn close(&mut self, container: ContainerId, services: &Services) {
        if let Some(answers) = services.answers(container)
            && !self.held.contains_key(&container)
        {
            self.held.insert(container, Vec::new());

            self.answers.spawn(async move { (container, answers.gather().await) });
        }
    }

    /// Returns the packet if it may go on at once.
    pub fn pass(&mut self, packet: Packet<Command>) -> Option<Packet<Command>> {
        let Some(held) = self.held.get_mut(&packet.container) else { return Some(packet) };
        held.push(packet);
        None
    }

    /// Waits until a container may go on. Returns `None` at once if none is held.
    pub async fn opened(&mut self) -> Option<(ContainerId, Metadata, Vec<Packet<Command>>)> {
        let (container, metadata) = self.answers.join_next().await?.ok()?;
        Some((container, metadata, self.held.remove(&container)?))
    }
}
