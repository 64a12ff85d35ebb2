//! The containers that a master holds, and its end of each one's channel.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use creel_model::token::{ContainerClaims, Token};
use creel_model::units::{MIB, Size};
use creel_model::wire::lease::{Channel, Command, Packet, Report, ToLease};
use creel_model::{ContainerId, NodeName, Result, codec::encoded_len, refuse, wire::master::Grant};
use rustc_hash::FxHashMap;

use crate::page::{check_item, paginate};
use crate::weight;

/// With this much of its commands unacknowledged, the guest's next send waits.
pub const UNACKNOWLEDGED_BYTES: usize = 16 * MIB as usize;
/// The extra unacknowledged bytes allowed for each container, since a node acknowledges small
/// commands only when it reports.
const SLACK_BYTES: usize = 4096;
/// Reports are acknowledged with the next command, at the next heartbeat, or once the guest has read
/// this much, which is far less than would make a node hold back.
pub const RECEIPT_BYTES: usize = MIB as usize;
/// The most that the tasks which are queued on nodes, and have no outcome yet, may weigh.
pub const QUEUED_BYTES: usize = 256 * MIB as usize;
/// How long a node has to deliver the outcomes of a container that the manager knows has finished.
pub const OUTCOMES_TIMEOUT: Duration = Duration::from_secs(60);

/// The guest's number for a container, from 1.
pub type ContainerHandle = u64;

/// A command that fits in a frame, and its weight.
pub struct SizedCommand {
    command: Command,
    bytes: usize,
}

impl SizedCommand {
    /// Splits a long list of tasks among several commands. Fails if one task, or a template, is too
    /// large for a frame.
    pub fn split(command: Command) -> Result<Vec<Self>> {
        let sized = |command| Self { bytes: weight::command(&command), command };
        match command {
            Command::Run(tasks) => {
                let pages = paginate("a task", tasks)?.into_iter();
                Ok(pages.map(|page| sized(Command::Run(page.items))).collect())
            }
            Command::Template(ref template) => {
                check_item("a template", encoded_len(template))?;
                Ok(vec![sized(command)])
            }
            Command::TakeBack(_) | Command::Close | Command::Stop => Ok(vec![sized(command)]),
        }
    }
}

#[derive(Default)]
pub struct HeldContainers {
    /// Frames for the driver to take.
    pub outbox: Vec<(NodeName, ToLease)>,
    all: BTreeMap<ContainerHandle, HeldContainer>,
    handles: FxHashMap<ContainerId, ContainerHandle>,
    last: ContainerHandle,
    /// For each container, its node and how many of its reports to acknowledge, unless a command
    /// does that first.
    owed: FxHashMap<ContainerId, (NodeName, u64)>,
    /// The weight of the events that the guest has read since acknowledgements were last sent.
    read_bytes: usize,
    unacknowledged_bytes: usize,
    queued_bytes: usize,
}

struct HeldContainer {
    id: ContainerId,
    node: NodeName,
    state: ChannelState,
    /// The token is kept until the node shows that it has started the container.
    token: Option<Token<ContainerClaims>>,
    has_metadata: bool,
    channel: Channel<Command>,
    /// The size of each unacknowledged command.
    unacknowledged: VecDeque<usize>,
    queued_tasks: usize,
    queued_bytes: usize,
    /// The deadline for the container's last outcomes, set once the manager says that it has
    /// finished.
    outcomes_due: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ChannelState {
    Granted,
    Open,
    Closed,
}

impl HeldContainers {
    pub fn add(&mut self, grant: Grant) -> ContainerHandle {
        self.last += 1;
        self.handles.insert(grant.container, self.last);
        let held = HeldContainer {
            id: grant.container,
            node: grant.node,
            state: ChannelState::Granted,
            token: Some(grant.token),
            has_metadata: false,
            channel: Channel::new(grant.container),
            unacknowledged: VecDeque::new(),
            queued_tasks: 0,
            queued_bytes: 0,
            outcomes_due: None,
        };
        self.all.insert(self.last, held);
        self.last
    }

    pub fn remove(&mut self, handle: ContainerHandle) -> Option<ContainerId> {
        let held = self.all.remove(&handle)?;
        self.handles.remove(&held.id);
        self.unacknowledged_bytes -= held.unacknowledged.iter().sum::<usize>();
        self.queued_bytes -= held.queued_bytes;
        Some(held.id)
    }

    pub fn handle(&self, id: ContainerId) -> Option<ContainerHandle> {
        self.handles.get(&id).copied()
    }

    /// The container's handle, if it is on `node`. A node may speak only of its own containers.
    pub fn handle_on(&self, node: &NodeName, id: ContainerId) -> Option<ContainerHandle> {
        self.handle(id).filter(|handle| self.all[handle].node == *node)
    }

    /// Records that a node has started a container. Returns its handle, but only the first time.
    pub fn record_started(&mut self, node: &NodeName, id: ContainerId) -> Option<ContainerHandle> {
        let handle = self.handle(id)?;
        let held = self.all.get_mut(&handle).filter(|held| held.is_started_on(node))?;
        (!std::mem::replace(&mut held.has_metadata, true)).then_some(handle)
    }

    pub fn check_handle(&self, handle: ContainerHandle) -> Result<()> {
        if !(1..=self.last).contains(&handle) {
            refuse!(NotFound, "this master was never granted container {handle}");
        }
        Ok(())
    }

    /// The containers that the manager should still count as this master's.
    pub fn held(&self) -> Vec<(ContainerId, NodeName)> {
        let live = self.all.values().filter(|held| held.outcomes_due.is_none());
        live.map(|held| (held.id, held.node.clone())).collect()
    }

    pub fn uses(&self, node: &NodeName) -> bool {
        self.all.values().any(|held| held.is_started_on(node))
    }

    /// Repeats, for a new stream, what `node` has not acknowledged.
    pub fn restate(&mut self, node: &NodeName) {
        for held in self.all.values().filter(|held| held.is_started_on(node)) {
            let start = held.token.clone().map(ToLease::Start);
            let frames = start.into_iter().chain(held.channel.repeat().map(ToLease::Packet));
            self.outbox.extend(frames.map(|frame| (node.clone(), frame)));
        }
    }

    pub fn has_room(&self) -> bool {
        self.unacknowledged_bytes < UNACKNOWLEDGED_BYTES + SLACK_BYTES * self.all.len()
    }

    pub fn send(
        &mut self,
        handle: ContainerHandle,
        SizedCommand { command, bytes }: SizedCommand,
    ) -> Result<()> {
        self.check_handle(handle)?;
        let Some(held) = self.all.get_mut(&handle) else { return Ok(()) };
        let state = held.state.after(&command, handle)?;
        if let Command::Run(tasks) = &command {
            if self.queued_bytes + bytes > QUEUED_BYTES {
                refuse!(
                    Limit,
                    "this master's queued tasks would pass the limit of {}\n\
                     help: wait for outcomes before queueing more",
                    Size(QUEUED_BYTES as u64)
                );
            }
            held.queued_tasks += tasks.len();
            held.queued_bytes += bytes;
            self.queued_bytes += bytes;
        }
        if held.state == ChannelState::Granted {
            let start = held.token.clone().map(ToLease::Start);
            self.outbox.extend(start.map(|frame| (held.node.clone(), frame)));
        }
        held.state = state;
        held.unacknowledged.push_back(bytes);
        self.unacknowledged_bytes += bytes;
        self.owed.remove(&held.id);
        self.outbox.push((held.node.clone(), ToLease::Packet(held.channel.send(command))));
        Ok(())
    }

    /// Returns the packet's report, if it is new and its container is held.
    pub fn receive(
        &mut self,
        node: &NodeName,
        packet: Packet<Report>,
    ) -> Option<(ContainerHandle, Report)> {
        let id = packet.container;
        let count = packet.message.as_ref().map(|(number, _)| number.saturating_add(1));
        let Some(handle) = self.handle_on(node, id) else {
            // The container is not held any more, so the guest gets no event. But the node keeps
            // the report, and may hold other tasks back, until it is acknowledged.
            self.outbox.extend(count.map(|count| (node.clone(), acknowledgement(id, count))));
            return None;
        };
        let held = self.all.get_mut(&handle).filter(|held| held.state != ChannelState::Granted)?;
        held.token = None;
        let report = held.channel.receive(packet);
        let acknowledged = held.unacknowledged.len() - held.channel.unacknowledged().len();
        self.unacknowledged_bytes -= held.unacknowledged.drain(..acknowledged).sum::<usize>();

        let report = report?;
        self.owed.extend(count.map(|count| (id, (node.clone(), count))));
        self.queued_bytes -= held.unqueue(match &report {
            Report::Outcomes(outcomes) => outcomes.len(),
            Report::Returned(ids) => ids.len(),
            Report::Ended(_) => 0,
        });
        Some((handle, report))
    }

    pub(super) fn count_read(&mut self, bytes: usize) {
        self.read_bytes += bytes;
        if self.read_bytes > RECEIPT_BYTES {
            self.acknowledge();
        }
    }

    /// Sends the acknowledgements that no command has carried.
    pub(super) fn acknowledge(&mut self) {
        self.read_bytes = 0;
        let owed = self.owed.drain();
        self.outbox.extend(owed.map(|(id, (node, count))| (node, acknowledgement(id, count))));
    }

    pub fn await_outcomes(&mut self, handle: ContainerHandle, now: Instant) {
        self.all.entry(handle).and_modify(|held| held.outcomes_due = Some(now + OUTCOMES_TIMEOUT));
    }

    pub fn overdue(&self, now: Instant) -> Vec<ContainerHandle> {
        let late = |held: &HeldContainer| held.outcomes_due.is_some_and(|due| due <= now);
        self.all.iter().filter(|(_, held)| late(held)).map(|(handle, _)| *handle).collect()
    }
}

fn acknowledgement(container: ContainerId, acknowledged: u64) -> ToLease {
    ToLease::Packet(Packet { container, acknowledged, message: None })
}

impl HeldContainer {
    fn is_started_on(&self, node: &NodeName) -> bool {
        self.state != ChannelState::Granted && self.node == *node
    }

    /// Stops counting `tasks` of the queued tasks, at their average weight, and returns the weight
    /// freed.
    fn unqueue(&mut self, tasks: usize) -> usize {
        let tasks = tasks.min(self.queued_tasks);
        let bytes = (self.queued_bytes * tasks).checked_div(self.queued_tasks).unwrap_or(0);
        self.queued_tasks -= tasks;
        self.queued_bytes -= bytes;
        bytes
    }
}

impl ChannelState {
    fn after(self, command: &Command, container: ContainerHandle) -> Result<Self> {
        match (self, command) {
            (Self::Granted | Self::Open, Command::Template(_)) => Ok(Self::Open),
            (Self::Granted, _) => refuse!(
                Invalid,
                "container {container} is not started\n\
                 help: send `start` first, or give it back with `release`"
            ),
            (Self::Closed, Command::Template(_) | Command::Run(_)) => {
                refuse!(Invalid, "container {container} is closed, and takes no more tasks")
            }
            (_, Command::Close | Command::Stop) => Ok(Self::Closed),
            (_, Command::Run(_) | Command::TakeBack(_)) => Ok(self),
        }
    }
}
