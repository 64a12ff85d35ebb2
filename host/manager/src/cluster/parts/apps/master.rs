//! What is known of one attempt's master, and of its session with this manager.

use std::collections::BTreeMap;

use creel_model::journal::Batch;
use creel_model::wire::master::Ask;
use creel_model::{NodeName, RequestId, Result, Time, bounds, refuse};
use rustc_hash::FxHashSet;

use crate::cluster::effects::SessionId;

/// A session that has named this many requests is closed. The next one starts with none.
const REMEMBERED_REQUESTS: usize = 100_000;

pub struct MasterState {
    pub(super) session: Option<MasterSession>,
    has_resumed: bool,
    has_been_granted: bool,
    /// When the master last sent anything, or had an excuse not to.
    pub heard: Time,
    /// How many of its tasks it says are running.
    pub running_tasks: u64,
}

pub struct MasterSession {
    pub id: SessionId,
    requests: BTreeMap<RequestId, RequestCounts>,
    /// How many of the requests are not met in full.
    open_requests: usize,
    /// The nodes for which the master has been sent a current token.
    access: FxHashSet<NodeName>,
    /// An append, with its offset, that waits for room on the manager's disk. A master has only
    /// one unacknowledged at a time.
    pub deferred_append: Option<(u64, Batch)>,
}

/// Both counts are cumulative.
#[derive(Clone, Copy)]
struct RequestCounts {
    wanted: u64,
    granted: u64,
}

impl MasterState {
    pub fn new(now: Time) -> Self {
        Self {
            session: None,
            has_resumed: false,
            has_been_granted: false,
            heard: now,
            running_tasks: 0,
        }
    }

    /// Opens a session, and returns the one that it replaces.
    pub fn resume(
        &mut self,
        id: SessionId,
        holds_containers: bool,
        now: Time,
    ) -> Option<SessionId> {
        self.has_resumed = true;
        self.has_been_granted |= holds_containers;
        self.heard = now;
        let session = MasterSession {
            id,
            requests: BTreeMap::new(),
            open_requests: 0,
            access: FxHashSet::default(),
            deferred_append: None,
        };
        self.session.replace(session).map(|old| old.id)
    }

    /// Whether the master has told this manager what it holds.
    pub fn has_resumed(&self) -> bool {
        self.has_resumed
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|session| session.id)
    }

    /// Notes that a session broke, and returns whether it was the master's current one.
    pub fn disconnect(&mut self, id: SessionId) -> bool {
        self.session.take_if(|session| session.id == id).is_some()
    }

    /// Counts a grant against its request. Returns false if the master is not connected.
    pub fn count_grant(&mut self, request: RequestId) -> bool {
        let Some(session) = &mut self.session else { return false };
        session.update(request, 0, |counts| counts.granted += 1);
        self.has_been_granted = true;
        true
    }

    pub(super) fn waits_for_first_grant(&self) -> bool {
        let is_asking = self.session.as_ref().is_some_and(|session| session.open_requests > 0);
        is_asking && !self.has_been_granted
    }
}

impl MasterSession {
    /// Takes a request's new count, and returns how many more grants it needs.
    pub fn ask(&mut self, Ask { request, need, wanted, received }: &Ask) -> Result<u64> {
        let outstanding = self.update(*request, *received, |counts| counts.wanted = *wanted);
        if self.open_requests > bounds::OPEN_REQUESTS {
            refuse!(Limit, "a master may have {} open requests at most", bounds::OPEN_REQUESTS);
        }
        if need.locality.nodes.len() + need.locality.racks.len() > bounds::LIST_ENTRIES {
            refuse!(Limit, "a request may name {} places at most", bounds::LIST_ENTRIES);
        }
        Ok(outstanding)
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.update(request, 0, |counts| counts.wanted = 0);
    }

    pub fn has_too_many_requests(&self) -> bool {
        self.requests.len() > REMEMBERED_REQUESTS
    }

    /// Changes a request's counts, and returns how many more grants it needs. A request that is new
    /// to this session starts from the `received` grants of earlier sessions.
    fn update(
        &mut self,
        id: RequestId,
        received: u64,
        change: impl FnOnce(&mut RequestCounts),
    ) -> u64 {
        let counts =
            self.requests.entry(id).or_insert(RequestCounts { wanted: 0, granted: received });
        self.open_requests -= usize::from(counts.wanted > counts.granted);
        change(counts);
        self.open_requests += usize::from(counts.wanted > counts.granted);
        counts.wanted.saturating_sub(counts.granted)
    }

    pub fn has_access(&self, node: &NodeName) -> bool {
        self.access.contains(node)
    }

    pub fn note_access(&mut self, node: &NodeName) {
        self.access.insert(node.clone());
    }

    pub fn forget_access(&mut self, node: &NodeName) {
        self.access.remove(node);
    }

    /// Returns the nodes for which the master had a current token.
    pub fn forget_all_access(&mut self) -> FxHashSet<NodeName> {
        std::mem::take(&mut self.access)
    }
}
