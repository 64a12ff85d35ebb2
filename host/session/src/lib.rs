//! A master's session: what the master holds, what it still needs, and what each peer has yet to
//! be told. It does no I/O and reads no clock.
//!
//! [`SessionState`] stands between a guest, the manager and the nodes. The guest calls its methods
//! and takes [`SessionEvent`]s. A driver hands it the messages that arrive, and takes those that
//! are to be sent. The guest sees only numbered handles, never a token or a broken connection.
//!
//! # Example
//!
//! A master runs one task and finishes. Its stream to the node breaks on the way.
//!
//! | Input | What the session does |
//! | --- | --- |
//! | The guest asks for one container | It sends the manager `Ask { wanted: 1 }` |
//! | The manager sends `Granted`, with a token | It keeps the token, and gives the guest `Granted` with handle 1 |
//! | The guest sends handle 1 a template and a task | It sends the node `Start` with the token, then commands 0 and 1, and keeps all three |
//! | The stream breaks, and the driver opens another | It restates all three. The node ignores what it has seen, so the task runs once |
//! | The node reports the outcome, acknowledging two commands | It forgets the token and the commands, and gives the guest `Outcomes` |
//! | The guest appends the result and finishes | Once the driver has packed the entry, it sends `Append { offset: 0 }` and then `Finish` |
//! | The manager sends `Appended(1)` and `Finished` | [`SessionState::is_durable`] turns true, and the master's container may end |
//!
//! A new stream to the manager is handled in the same way. [`SessionState::restate`] lists the
//! containers held, and marks the unmet requests, the batch in flight and the finish as unsent.
//! Every message states a fact, such as a total and not an increase, so a repeat does no harm.

mod containers;
mod inbox;
mod journal;
pub mod page;
mod requests;
#[cfg(test)]
mod tests;
pub mod weight;

use std::{
    collections::BTreeMap,
    mem::take,
    time::{Duration, Instant},
};

use bytes::Bytes;
use creel_model::token::{MasterClaims, Token};
use creel_model::wire::lease::{FromLease, Report};
use creel_model::wire::master::{FromMaster, Resume, Resumed, ToMaster};
use creel_model::{Cause, Refusal};
use creel_model::{End, NodeName, Progress, RackName, Result, bounds, clip, refuse, units::Size};
use rustc_hash::FxHashMap;

pub use self::{containers::ContainerHandle, containers::SizedCommand, inbox::SessionEvent};
use self::{containers::HeldContainers, inbox::Inbox, journal::JournalBuffer, requests::Requests};

/// The most calls that may await the guest's answer. One more makes the session forget the oldest.
const OPEN_CALLS: usize = 1024;
/// One call for events stops taking more once they weigh this much.
const DELIVERY_BYTES: usize = 4 * bounds::PAGE_TARGET_BYTES;

pub struct SessionState {
    pub requests: Requests,
    pub containers: HeldContainers,
    pub inbox: Inbox,
    pub journal: JournalBuffer,
    pub activity: GuestActivity,
    /// The manager's first answer.
    pub resumed: Option<Resumed>,
    token: Token<MasterClaims>,
    heartbeat: Duration,
    racks: FxHashMap<NodeName, RackName>,
    /// The manager's number for each open call, by the guest's.
    calls: BTreeMap<u64, u64>,
    calls_made: u64,
    blacklist: Vec<NodeName>,
    progress: Progress,
    progressed: bool,
    finish: Option<FinishRequest>,
    unsent: UnsentMessages,
}

/// The guest's sign of life since the last heartbeat.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GuestActivity {
    /// The guest is waiting for the host, either to be set up or inside a call.
    Waiting,
    /// The guest has made a call since the last heartbeat.
    Called,
    /// The guest has done neither, so no heartbeat is sent for it.
    Silent,
}

struct FinishRequest {
    exit_code: u8,
    message: String,
    durable: bool,
}

/// What the manager has yet to be told. Values are read as they are sent, so changes coalesce.
#[derive(Default)]
struct UnsentMessages {
    heartbeat: bool,
    blacklist: bool,
    progress: bool,
    finish: bool,
    /// Releases and answers. Each replies to a message of the manager's, which bounds their number.
    replies: Vec<FromMaster>,
}

impl SessionState {
    pub fn new(token: Token<MasterClaims>) -> Self {
        Self {
            requests: Requests::default(),
            containers: HeldContainers::default(),
            inbox: Inbox::default(),
            journal: JournalBuffer::default(),
            activity: GuestActivity::Waiting,
            resumed: None,
            token,
            heartbeat: Duration::ZERO,
            racks: FxHashMap::default(),
            calls: BTreeMap::new(),
            calls_made: 0,
            blacklist: Vec::new(),
            progress: Progress::default(),
            progressed: false,
            finish: None,
            unsent: UnsentMessages::default(),
        }
    }

    /// Returns the call that opens a new stream to the manager, and marks all that still holds as
    /// unsent.
    pub fn restate(&mut self) -> Resume {
        self.requests.restate();
        self.journal.restate();
        self.calls.clear();
        self.unsent = UnsentMessages {
            blacklist: !self.blacklist.is_empty(),
            progress: self.progress != Progress::default(),
            finish: self.finish.is_some(),
            ..UnsentMessages::default()
        };
        Resume { token: self.token.clone(), held: self.containers.held() }
    }

    pub fn resume(&mut self, resumed: Resumed) {
        self.heartbeat = resumed.heartbeat;
        self.journal.acknowledge(resumed.journal);
        self.resumed.get_or_insert(resumed);
    }

    pub fn has_resumed(&self) -> bool {
        self.resumed.is_some()
    }

    pub fn has_manager_messages(&self) -> bool {
        let UnsentMessages { heartbeat, blacklist, progress, replies, .. } = &self.unsent;
        let own = *heartbeat || *blacklist || *progress || !replies.is_empty();
        own || self.requests.have_changed() || self.journal.has_unsent() || self.can_send_finish()
    }

    fn can_send_finish(&self) -> bool {
        self.unsent.finish && self.journal.is_packed()
    }

    /// Takes the messages that the manager has yet to be sent.
    pub fn take_manager_messages(&mut self) -> Vec<FromMaster> {
        let mut messages = Vec::new();
        messages.extend(take(&mut self.unsent.heartbeat).then_some(FromMaster::Heartbeat));
        if take(&mut self.unsent.blacklist) {
            messages.push(FromMaster::Blacklist(self.blacklist.clone()));
        }
        // Asks go before releases, or the manager might grant a released container's room to a
        // request that has been lowered.
        messages.extend(self.requests.take_changes().map(FromMaster::Ask));
        messages.append(&mut self.unsent.replies);
        if take(&mut self.unsent.progress) {
            messages.push(FromMaster::Progress(self.progress.clone()));
        }
        messages.extend(self.journal.take_unsent());
        if self.can_send_finish()
            && let Some(FinishRequest { exit_code, message, .. }) = &self.finish
        {
            messages.push(FromMaster::Finish { exit_code: *exit_code, message: message.clone() });
            self.unsent.finish = false;
        }
        messages
    }

    pub fn handle_manager_message(&mut self, frame: ToMaster, now: Instant) {
        match frame {
            ToMaster::NodeAccess(access) => drop(self.racks.insert(access.node.name, access.rack)),
            ToMaster::Granted(grant) => {
                let (request, node) = (grant.request, grant.node.clone());
                let rack = self.racks.get(&node).cloned();
                self.requests.count_grant(request);
                let container = self.containers.add(grant);
                self.inbox.push(SessionEvent::Granted { request, container, node, rack });
            }
            ToMaster::Refused(request, refusal) => {
                if self.requests.forget(request) {
                    self.inbox.push(SessionEvent::Refused(request, refusal));
                }
            }
            ToMaster::Notice { container, grace } => {
                if let Some(container) = self.containers.handle(container) {
                    self.inbox.push(SessionEvent::Notice(container, grace));
                }
            }
            ToMaster::Ended(container, end) => match (self.containers.handle(container), end) {
                (Some(container), End::Finished) => self.containers.await_outcomes(container, now),
                (Some(container), end) => self.end(container, end),
                (None, _) => {}
            },
            ToMaster::Appended(batches) => self.journal.acknowledge(batches),
            ToMaster::Token(token) => self.token = token,
            // A guest that does not read its events leaves its callers to time out.
            ToMaster::Call { .. } if !self.inbox.has_room() => {}
            ToMaster::Call { call, user, message } => {
                self.calls_made += 1;
                self.calls.insert(self.calls_made, call);
                if self.calls.len() > OPEN_CALLS {
                    self.calls.pop_first();
                }
                self.inbox.push(SessionEvent::Call { id: self.calls_made, user, message });
            }
            ToMaster::Finished => self.finish.iter_mut().for_each(|finish| finish.durable = true),
        }
    }

    pub fn handle_node_message(&mut self, node: &NodeName, frame: FromLease) {
        match frame {
            FromLease::Refused(container, refusal) => {
                if let Some(handle) = self.containers.handle_on(node, container) {
                    tracing::info!("{node} would not start {container}: {refusal}");
                    self.give_back(handle);
                    self.inbox.push(SessionEvent::Ended(handle, End::Revoked));
                }
            }
            FromLease::Started(container, metadata) => {
                if let Some(handle) = self.containers.record_started(node, container) {
                    self.inbox.push(SessionEvent::Started(handle, metadata));
                }
            }
            FromLease::Packet(packet) => match self.containers.receive(node, packet) {
                Some((handle, Report::Outcomes(all))) => {
                    self.inbox.push(SessionEvent::Outcomes(handle, all))
                }
                Some((handle, Report::Returned(ids))) => {
                    self.inbox.push(SessionEvent::Returned(handle, ids))
                }
                Some((handle, Report::Ended(end))) => self.end(handle, end),
                None => {}
            },
        }
    }

    /// Does what is due each heartbeat, and returns the time until the next.
    pub fn tick(&mut self, now: Instant) -> Duration {
        self.unsent.heartbeat |= self.activity != GuestActivity::Silent;
        if self.activity == GuestActivity::Called {
            self.activity = GuestActivity::Silent;
        }
        self.containers.acknowledge();
        // While the inbox is full, nodes are not read, and their silence means nothing.
        for handle in self.containers.overdue(now) {
            if self.inbox.has_room() {
                self.end(handle, End::NodeLost);
            } else {
                self.containers.await_outcomes(handle, now);
            }
        }
        self.heartbeat
    }

    fn end(&mut self, container: ContainerHandle, end: End) {
        self.containers.remove(container);
        self.inbox.push(SessionEvent::Ended(container, end));
    }

    /// Releases a container to the manager. Returns whether it was still held.
    fn give_back(&mut self, container: ContainerHandle) -> bool {
        let id = self.containers.remove(container);
        self.unsent.replies.extend(id.map(FromMaster::Release));
        id.is_some()
    }

    /// Takes the oldest events. A grant that its request has stopped wanting is released and not
    /// shown.
    pub fn take_events(&mut self) -> Vec<SessionEvent> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        while bytes < DELIVERY_BYTES
            && let Some((event, weight)) = self.inbox.pop()
        {
            match event {
                SessionEvent::Granted { request, container, .. }
                    if !self.requests.accept_grant(request) =>
                {
                    self.give_back(container);
                    self.inbox.hide(container);
                }
                event => {
                    events.push(event);
                    bytes += weight;
                }
            }
        }
        self.containers.count_read(bytes);
        events
    }

    pub fn release(&mut self, container: ContainerHandle) -> Result<()> {
        self.containers.check_handle(container)?;
        if self.give_back(container) {
            self.inbox.push(SessionEvent::Ended(container, End::Released));
        }
        Ok(())
    }

    /// Whether [`Self::send`] has nothing to wait for.
    pub fn is_ready_to_send(&self) -> bool {
        self.containers.has_room() || !self.inbox.has_room()
    }

    pub fn send(&mut self, commands: Vec<(ContainerHandle, SizedCommand)>) -> Result<()> {
        if !self.containers.has_room() {
            refuse!(
                Limit,
                "the nodes are waiting for this master to read their reports\n\
                 help: read the events before sending more"
            );
        }
        for (container, command) in commands {
            self.containers.send(container, command)?;
        }
        self.containers.acknowledge();
        Ok(())
    }

    pub fn set_blacklist(&mut self, nodes: Vec<NodeName>) {
        self.unsent.blacklist |= nodes != self.blacklist;
        self.blacklist = nodes;
    }

    pub fn report(&mut self, mut progress: Progress) {
        progress.tracking = clip(progress.tracking, bounds::TITLE_BYTES);
        self.progressed |= progress != self.progress;
        self.progress = progress;
    }

    pub fn has_progressed(&self) -> bool {
        self.progressed
    }

    pub fn pass_on_progress(&mut self) {
        self.unsent.progress |= take(&mut self.progressed);
    }

    pub fn answer(&mut self, call: u64, message: Bytes) -> Result<()> {
        if message.len() > bounds::CALL_BYTES {
            let (size, limit) = (Size(message.len() as u64), Size(bounds::CALL_BYTES as u64));
            refuse!(Limit, "an answer of {size} is past the limit of {limit}");
        }
        let answer = self.calls.remove(&call).map(|call| FromMaster::Answer { call, message });
        self.unsent.replies.extend(answer);
        Ok(())
    }

    pub fn check_unfinished(&self) -> Result<()> {
        if self.finish.is_some() {
            refuse!(Invalid, "this master has finished already\nhelp: exit after finishing");
        }
        Ok(())
    }

    pub fn finish(&mut self, exit_code: u8, message: String) -> Result<()> {
        self.check_unfinished()?;
        let message = clip(message, bounds::MESSAGE_BYTES);
        self.finish = Some(FinishRequest { exit_code, message, durable: false });
        self.unsent.finish = true;
        self.journal.hurry();
        self.pass_on_progress();
        Ok(())
    }

    /// Fails the application because a batch cannot be stored. This replaces the master's own
    /// finish, which cannot have been sent, since it waits for that batch.
    pub fn lose_journal(&mut self, refusal: &Refusal) {
        self.journal.abandon();
        let message = format!("the journal could not be stored: {refusal}");
        self.finish =
            Some(FinishRequest { exit_code: Cause::Error.exit_code(), message, durable: false });
        self.unsent.finish = true;
    }

    pub fn is_durable(&self) -> bool {
        self.journal.is_durable() && self.finish.as_ref().is_none_or(|finish| finish.durable)
    }
}
