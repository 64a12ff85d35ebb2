//! Between a master and the containers that it holds on one node.
//!
//! The two ends are runners, which outlive the daemons and the connection between them. Each
//! container has its own numbered [`Channel`] in each direction, so that whatever breaks in the
//! middle, every command and report takes effect once.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::service::Metadata;
use crate::token::{ContainerClaims, NodeClaims, Token};
use crate::{ContainerId, End, Outcome, Refusal, Task, Template, codec::Encoded};

/// Opens a master's session with a node, replacing any earlier one. Then [`ToLease`] and
/// [`FromLease`] frames flow, and both ends first repeat what is unacknowledged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSession(pub Token<NodeClaims>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToLease {
    /// Starts a container. The master repeats this in each new session until a packet has come from
    /// that container.
    Start(Token<ContainerClaims>),
    Packet(Packet<Command>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromLease {
    /// The token for this container was no good. The master should release it.
    Refused(ContainerId, Refusal),
    /// What the node's auxiliary services said of a container. A node that has services answers
    /// each `Start` with this.
    Started(ContainerId, Metadata),
    Packet(Packet<Report>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// The template for the tasks that are queued after it.
    Template(Box<Template>),
    /// Queues tasks. They run in order, one at a time.
    Run(Vec<Task>),
    /// Asks for up to this many unstarted tasks back, from the end of the queue.
    TakeBack(u64),
    /// Ends the container once its queue is empty.
    Close,
    /// Ends the container now, and kills its task.
    Stop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// Finished tasks' outcomes, by task id, in the order that they ran.
    Outcomes(Vec<(u64, Outcome)>),
    /// The answer to one [`Command::TakeBack`], by task id.
    Returned(Vec<u64>),
    /// The container has ended. No report follows this one.
    Ended(End),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Packet<T: DeserializeOwned> {
    pub container: ContainerId,
    /// How many messages the sender has taken from the other direction.
    pub acknowledged: u64,
    /// A message and its number from 0, or `None` in a bare acknowledgement. The daemons between
    /// the two ends pass it on without decoding it.
    pub message: Option<(u64, Encoded<T>)>,
}

/// One end of a container's two-way channel, which sends `T`.
#[derive(Clone, Debug)]
pub struct Channel<T: DeserializeOwned> {
    container: ContainerId,
    unacknowledged: VecDeque<Encoded<T>>,
    /// The number of the first unacknowledged message.
    first: u64,
    received: u64,
}

impl<T: Clone + Serialize + DeserializeOwned> Channel<T> {
    pub fn new(container: ContainerId) -> Self {
        Self { container, unacknowledged: VecDeque::new(), first: 0, received: 0 }
    }

    /// Keeps `message` until it is acknowledged, and returns the packet that carries it.
    pub fn send(&mut self, message: T) -> Packet<T> {
        let number = self.first + self.unacknowledged.len() as u64;
        let message = Encoded::new(&message);
        self.unacknowledged.push_back(message.clone());
        self.packet(Some((number, message)))
    }

    /// Returns the packet's message if it is the next in sequence. Any other is dropped: it is
    /// either a repeat, or it follows a lost message and will be sent again in the next session.
    /// A malformed one is dropped too, as if it had been lost.
    pub fn receive<U: DeserializeOwned>(&mut self, packet: Packet<U>) -> Option<U> {
        while self.first < packet.acknowledged && self.unacknowledged.pop_front().is_some() {
            self.first += 1;
        }
        let (_, message) = packet.message.filter(|(number, _)| *number == self.received)?;
        let message = message.decode().ok()?;
        self.received += 1;
        Some(message)
    }

    pub fn acknowledgement(&self) -> Packet<T> {
        self.packet(None)
    }

    /// What to send at the start of a new session.
    pub fn repeat(&self) -> impl Iterator<Item = Packet<T>> {
        let messages = (self.first..).zip(self.unacknowledged.iter().cloned()).map(Some);
        messages.chain([None]).map(|message| self.packet(message))
    }

    pub fn unacknowledged(&self) -> impl ExactSizeIterator<Item = &Encoded<T>> {
        self.unacknowledged.iter()
    }

    fn packet(&self, message: Option<(u64, Encoded<T>)>) -> Packet<T> {
        Packet { container: self.container, acknowledged: self.received, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_malformed_message_is_not_acknowledged() {
        let wrong = Channel::new(ContainerId(1)).send(7_u8);
        let packet: Packet<Command> = codec::decode(&codec::encode(&wrong)).unwrap();
        let mut far = Channel::<Report>::new(ContainerId(1));
        assert!(far.receive(packet).is_none());
        assert_eq!(far.acknowledgement().acknowledged, 0);
    }

    #[test]
    fn each_message_arrives_once_and_in_order_through_loss_and_repeats() {
        let (mut near, mut far) =
            (Channel::new(ContainerId(1)), Channel::<()>::new(ContainerId(1)));
        let [a, _lost, c] = ['a', 'b', 'c'].map(|message| near.send(message));
        assert_eq!([a.clone(), a, c].map(|packet| far.receive(packet)), [Some('a'), None, None]);

        let rest: Vec<_> = near.repeat().filter_map(|packet| far.receive(packet)).collect();
        assert_eq!(rest, ['b', 'c']);
        near.receive(far.acknowledgement());
        assert_eq!(near.unacknowledged().len(), 0);
    }
}
