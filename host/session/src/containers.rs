//! The containers that a master holds, and its end of each one's channel.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use creel_model::token::{ContainerClaims, Token};
use creel_model::units::{MIB, Size};
use creel_model::wire::lease::{Channel, Command, Packet, Report, ToLease};
use creel_model::{ContainerId, NodeName, Result, refuse, wire::master::Grant};
use rustc_hash::FxHashMap;

use crate::page::{check_item, paginate, weigh};

/// With this much of its commands unacknowledged, the guest's next send waits.
pub const UNACKNOWLEDGED_BYTES: usize = 16 * MIB as usize;
/// Added to that for each container, since a node acknowledges small commands only as it reports.
const SLACK_BYTES: usize = 4096;
/// Reports are acknowledged with the next command, at the next heartbeat, or once the guest has read
/// this much, which is far less than would make a node hold back.
pub const RECEIPT_BYTES: usize = MIB as usize;
/// Tasks that are queued on nodes and have no outcome yet.
pub const QUEUED_BYTES: usize = 256 * MIB as usize;
/// The least that a command or a task counts for.
const LEAST_BYTES: usize = 256;
/// How long a node has to deliver the outcomes of a container that the manager knows has finished.
pub const OUTCOMES_WAIT: Duration = Duration::from_secs(60);

/// The guest's number for a container, from 1.
pub type ContainerHandle = u64;

/// A command that fits in a frame.
pub struct SizedCommand {
    command: Command,
    bytes: usize,
}

impl SizedCommand {
    pub fn split(command: Command) -> Result<Vec<Self>> {
        let bytes = match command {
            Command::Run(tasks) => {
                let pages = paginate("a task", tasks)?.into_iter().map(|page| {
                    let bytes = page.bytes.max(LEAST_BYTES * page.items.len());
                    Self { command: Command::Run(page.items), bytes }
                });
                return Ok(pages.collect());
            }
            Command::Template(ref template) => check_item("a template", weigh(template))?,
            Command::TakeBack(_) | Command::Close | Command::Stop => 0,
        };
        Ok(vec![Self { command, bytes: bytes.max(LEAST_BYTES) }])
    }
}

#[derive(Default)]
pub struct HeldContainers {
    /// Frames for the driver to take.
    pub outbox: Vec<(NodeName, ToLease)>,
    all: BTreeMap<ContainerHandle, HeldContainer>,
    handles: FxHashMap<ContainerId, ContainerHandle>,
    last: ContainerHandle,
    /// Reports to acknowledge, unless a command gets to do it first.
    owed: FxHashMap<ContainerId, (NodeName, u64)>,
    /// What the guest has read since those were last sent.
    read_bytes: usize,
    unacknowledged_bytes: usize,
    queued_bytes: usize,
}

struct HeldContainer {
    id: ContainerId,
    node: NodeName,
    phase: Phase,
    /// Kept until the node shows that it has started the container.
    token: Option<Token<ContainerClaims>>,
    has_metadata: bool,
    channel: Channel<Command>,
    /// The size of each unacknowledged command.
    unacknowledged: VecDeque<usize>,
    queued_tasks: usize,
    queued_bytes: usize,
    /// Set once the manager has said that it finished.
    outcomes_due: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Granted,
    Open,
    Closed,
}

impl HeldContainers {
    pub fn add(&mut self, grant: Grant) -> ContainerHandle {
        self.last += 1;
        self.handles.insert(grant.container, self.last);
        let lease = HeldContainer {
            id: grant.container,
            node: grant.node,
            phase: Phase::Granted,
            token: Some(grant.token),
            has_metadata: false,
            channel: Channel::new(grant.container),
            unacknowledged: VecDeque::new(),
            queued_tasks: 0,
            queued_bytes: 0,
            outcomes_due: None,
        };
        self.all.insert(self.last, lease);
        self.last
    }

    pub fn remove(&mut self, handle: ContainerHandle) -> Option<ContainerId> {
        let lease = self.all.remove(&handle)?;
        self.handles.remove(&lease.id);
        self.unacknowledged_bytes -= lease.unacknowledged.iter().sum::<usize>();
        self.queued_bytes -= lease.queued_bytes;
        Some(lease.id)
    }

    pub fn handle(&self, id: ContainerId) -> Option<ContainerHandle> {
        self.handles.get(&id).copied()
    }

    /// A node may speak only of its own containers.
    pub fn handle_on(&self, node: &NodeName, id: ContainerId) -> Option<ContainerHandle> {
        self.handle(id).filter(|handle| self.all[handle].node == *node)
    }

    /// Returns the container's handle, the first time that its node says so.
    pub fn hear_started(&mut self, node: &NodeName, id: ContainerId) -> Option<ContainerHandle> {
        let handle = self.handle(id)?;
        let lease = self.all.get_mut(&handle).filter(|lease| lease.is_started_on(node))?;
        (!std::mem::replace(&mut lease.has_metadata, true)).then_some(handle)
    }

    pub fn check_handle(&self, handle: ContainerHandle) -> Result<()> {
        if !(1..=self.last).contains(&handle) {
            refuse!(NotFound, "this master was never granted container {handle}");
        }
        Ok(())
    }

    /// The containers that the manager should still count as this master's.
    pub fn held(&self) -> Vec<(ContainerId, NodeName)> {
        let live = self.all.values().filter(|lease| lease.outcomes_due.is_none());
        live.map(|lease| (lease.id, lease.node.clone())).collect()
    }

    pub fn uses(&self, node: &NodeName) -> bool {
        self.all.values().any(|lease| lease.is_started_on(node))
    }

    /// Repeats, for a new stream, what `node` has not acknowledged.
    pub fn restate(&mut self, node: &NodeName) {
        for lease in self.all.values().filter(|lease| lease.is_started_on(node)) {
            let start = lease.token.clone().map(ToLease::Start);
            let frames = start.into_iter().chain(lease.channel.repeat().map(ToLease::Packet));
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
        let Some(lease) = self.all.get_mut(&handle) else { return Ok(()) };
        let phase = lease.phase.after(&command, handle)?;
        if let Command::Run(tasks) = &command {
            if self.queued_bytes + bytes > QUEUED_BYTES {
                refuse!(
                    Limit,
                    "this master's queued tasks would pass the limit of {}\n\
                     help: wait for outcomes before queueing more",
                    Size(QUEUED_BYTES as u64)
                );
            }
            lease.queued_tasks += tasks.len();
            lease.queued_bytes += bytes;
            self.queued_bytes += bytes;
        }
        if lease.phase == Phase::Granted {
            let start = lease.token.clone().map(ToLease::Start);
            self.outbox.extend(start.map(|frame| (lease.node.clone(), frame)));
        }
        lease.phase = phase;
        lease.unacknowledged.push_back(bytes);
        self.unacknowledged_bytes += bytes;
        self.owed.remove(&lease.id);
        self.outbox.push((lease.node.clone(), ToLease::Packet(lease.channel.send(command))));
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
            // Too late, and the guest will not be woken for it. But the node keeps it, and may
            // hold other tasks back, until it is acknowledged.
            self.outbox.extend(count.map(|count| (node.clone(), acknowledgement(id, count))));
            return None;
        };
        let lease = self.all.get_mut(&handle).filter(|lease| lease.phase != Phase::Granted)?;
        lease.token = None;
        let report = lease.channel.receive(packet);
        let acknowledged = lease.unacknowledged.len() - lease.channel.unacknowledged().len();
        self.unacknowledged_bytes -= lease.unacknowledged.drain(..acknowledged).sum::<usize>();

        let report = report?;
        self.owed.extend(count.map(|count| (id, (node.clone(), count))));
        self.queued_bytes -= lease.unqueue(match &report {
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
        self.all.entry(handle).and_modify(|lease| lease.outcomes_due = Some(now + OUTCOMES_WAIT));
    }

    pub fn overdue(&self, now: Instant) -> Vec<ContainerHandle> {
        let late = |lease: &HeldContainer| lease.outcomes_due.is_some_and(|due| due <= now);
        self.all.iter().filter(|(_, lease)| late(lease)).map(|(handle, _)| *handle).collect()
    }
}

fn acknowledgement(container: ContainerId, acknowledged: u64) -> ToLease {
    ToLease::Packet(Packet { container, acknowledged, message: None })
}

impl HeldContainer {
    fn is_started_on(&self, node: &NodeName) -> bool {
        self.phase != Phase::Granted && self.node == *node
    }

    /// Takes tasks off the books at their average size, and returns the bytes freed.
    fn unqueue(&mut self, tasks: usize) -> usize {
        let tasks = tasks.min(self.queued_tasks);
        let bytes = (self.queued_bytes * tasks).checked_div(self.queued_tasks).unwrap_or(0);
        self.queued_tasks -= tasks;
        self.queued_bytes -= bytes;
        bytes
    }
}

impl Phase {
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
