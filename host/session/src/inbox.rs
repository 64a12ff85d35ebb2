//! Events that the guest has yet to read.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use creel_model::wire::service::Metadata;
use creel_model::{End, NodeName, Outcome, RackName, Refusal, RequestId, UserName, units::MIB};
use creel_model::{Result, codec::encoded_len, refuse};
use rustc_hash::FxHashSet;

use crate::containers::ContainerHandle;
use crate::weight::{self, MIN_WEIGHT};

/// With this much unread, the session stops reading from nodes and taking calls.
pub const INBOX_BYTES: usize = 32 * MIB as usize;
/// The manager's messages are read even when the inbox is full, so a session fails once this many
/// events are unread.
const UNREAD_EVENTS: usize = 1_000_000;

#[derive(Debug, PartialEq, Eq)]
pub enum SessionEvent {
    Granted {
        request: RequestId,
        container: ContainerHandle,
        node: NodeName,
        rack: Option<RackName>,
    },
    Refused(RequestId, Refusal),
    Started(ContainerHandle, Metadata),
    Outcomes(ContainerHandle, Vec<(u64, Outcome)>),
    Returned(ContainerHandle, Vec<u64>),
    Notice(ContainerHandle, Option<Duration>),
    Ended(ContainerHandle, End),
    Call {
        id: u64,
        user: UserName,
        message: Bytes,
    },
}

impl SessionEvent {
    fn weight(&self) -> usize {
        let data = match self {
            Self::Outcomes(_, outcomes) => weight::outcomes(outcomes),
            Self::Started(_, metadata) => encoded_len(metadata),
            Self::Returned(_, ids) => size_of_val(&ids[..]),
            Self::Call { message, .. } => message.len(),
            Self::Granted { .. } | Self::Refused(..) | Self::Notice(..) | Self::Ended(..) => 0,
        };
        MIN_WEIGHT + data
    }
}

#[derive(Default)]
pub struct Inbox {
    events: VecDeque<(SessionEvent, usize)>,
    bytes: usize,
    /// The containers that the guest was never shown, whose events are dropped.
    hidden: FxHashSet<ContainerHandle>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < INBOX_BYTES
    }

    pub fn check(&self) -> Result<()> {
        if self.events.len() > UNREAD_EVENTS {
            refuse!(
                Limit,
                "the master has left {UNREAD_EVENTS} events unread\nhelp: call `events`"
            );
        }
        Ok(())
    }

    pub fn push(&mut self, event: SessionEvent) {
        let weight = event.weight();
        self.bytes += weight;
        self.events.push_back((event, weight));
    }

    /// Takes the oldest event, with its weight.
    pub fn pop(&mut self) -> Option<(SessionEvent, usize)> {
        while let Some((event, weight)) = self.events.pop_front() {
            self.bytes -= weight;
            match &event {
                SessionEvent::Notice(container, _) | SessionEvent::Ended(container, _)
                    if self.hidden.contains(container) => {}
                _ => return Some((event, weight)),
            }
        }
        self.hidden.clear();
        None
    }

    /// Drops the events about a container that was never started and is no longer held.
    pub fn hide(&mut self, container: ContainerHandle) {
        self.hidden.insert(container);
    }
}
