//! Masters' sessions: their requests, journals and liveness. All that they say is untrusted.

use std::collections::BTreeMap;

use creel_model::journal::Batch;
use creel_model::wire::master::{Ask, FromMaster, Resume, Resumed, ToMaster};
use creel_model::{
    AppId, AttemptId, ContainerId, End, Hash, NodeName, Progress, Refusal, RequestId,
};
use creel_model::{Result, Time, UserName, bounds, clip, refusal, refuse};
use creel_scheduler::Kind;
use rustc_hash::FxHashSet;

use super::{Cluster, Effect, SessionId, Timer, admission, lifecycle::Event, nodes::Link};
use crate::schema::Finish;

/// A session that has named this many requests is closed. The next one starts with a clean slate.
const REMEMBERED_REQUESTS: usize = 100_000;
const APPEND_RETRY: std::time::Duration = std::time::Duration::from_secs(1);

pub struct Master {
    pub session: Option<Session>,
    /// It has told this manager what it holds.
    pub has_resumed: bool,
    has_been_granted: bool,
    heard: Time,
    pub running: u64,
}

pub struct Session {
    pub id: SessionId,
    requests: BTreeMap<RequestId, Request>,
    /// How many of them are not met in full.
    open: usize,
    /// The nodes for which it has been sent a token.
    pub access: FxHashSet<NodeName>,
    /// An append that waits for room on the manager's disk. A master has one at a time.
    deferred_append: Option<FromMaster>,
}

#[derive(Clone, Copy)]
struct Request {
    wanted: u64,
    granted: u64,
}

impl Master {
    pub fn waits_for_first_grant(&self) -> bool {
        !self.has_been_granted && self.session.as_ref().is_some_and(|session| session.open > 0)
    }
}

impl Session {
    /// Changes a request, which is made if need be, and returns how many grants it still needs.
    fn change(&mut self, id: RequestId, received: u64, change: impl FnOnce(&mut Request)) -> u64 {
        let request = self.requests.entry(id).or_insert(Request { wanted: 0, granted: received });
        self.open -= usize::from(request.wanted > request.granted);
        change(request);
        self.open += usize::from(request.wanted > request.granted);
        request.wanted.saturating_sub(request.granted)
    }
}

impl Cluster {
    /// Starts the clock on the current attempt's master, if it has one.
    pub(super) fn expect_master(&mut self, id: AppId) {
        if let Some(app) = self.apps.get_mut(&id).filter(|app| app.job.has_master()) {
            let (has_resumed, has_been_granted, heard) = (false, false, self.now);
            app.master =
                Some(Master { session: None, has_resumed, has_been_granted, heard, running: 0 });
            self.check_master(id);
        }
    }

    pub(super) fn check_master(&mut self, id: AppId) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let Some((master, attempt)) = app.master.as_mut().zip(app.record.attempt()) else { return };
        let timing = &self.config.timing;
        // While its node is silent too, the master is not to blame, and the node's expiry decides.
        let is_heard = |heard: Time| self.now - heard <= timing.heartbeat() * 3;
        let node = self.nodes.get(&attempt.node);
        if !node
            .is_some_and(|node| matches!(node.link, Link::Connected(..)) && is_heard(node.heard))
        {
            master.heard = self.now;
        }
        match master.heard + timing.master_expiry.0 {
            expires if expires <= self.now => self.happen(id, Event::Hung),
            expires => self.set_timer(expires, Timer::Master(id)),
        }
    }

    /// Opens a master's session. `holder` is the key of the connection that it came on.
    pub fn resume(
        &mut self,
        holder: Hash,
        id: SessionId,
        Resume { token, held }: Resume,
    ) -> Result<(AttemptId, Resumed)> {
        let attempt = self.verify(&token, holder)?.attempt;
        let app = self.apps.get_mut(&attempt.app).filter(|app| app.record.is_running(attempt));
        let Some((master, record)) = app.and_then(|app| Some((app.master.as_mut()?, &app.record)))
        else {
            refuse!(Denied, "{attempt} has ended");
        };
        let session = Session {
            id,
            requests: BTreeMap::new(),
            open: 0,
            access: FxHashSet::default(),
            deferred_append: None,
        };
        (master.has_resumed, master.heard) = (true, self.now);
        master.has_been_granted |= !held.is_empty();
        if let Some(old) = master.session.replace(session) {
            self.outbox.now.push(Effect::Close(old.id));
        }
        let resumed = Resumed {
            queue: record.queue.clone(),
            largest: self.scheduler.largest(attempt.app),
            journal: record.journal.batches,
            heartbeat: self.config.timing.heartbeat(),
        };
        self.scheduler.drop_requests(attempt.app);
        self.reconcile_master(attempt, held.into_iter().collect());
        self.renew_master_token(attempt.app);
        Ok((attempt, resumed))
    }

    fn reconcile_master(&mut self, attempt: AttemptId, held: BTreeMap<ContainerId, NodeName>) {
        let known = self.apps.get(&attempt.app).map(|app| app.containers.clone());
        for id in known.into_iter().flatten().filter(|id| !held.contains_key(id)) {
            self.release(attempt, id);
        }
        for (id, name) in held {
            let own = self.containers.get(&id).filter(|held| held.container.attempt == attempt);
            match (own.map(|held| held.node.clone()), self.nodes.get_mut(&name)) {
                (Some(node), _) => self.give_access(attempt.app, &node),
                (None, Some(node)) if node.link == Link::Expected => {
                    node.claims.entry(id).or_insert(attempt);
                }
                (None, _) => self.tell_master(attempt.app, ToMaster::Ended(id, End::Revoked)),
            }
        }
    }

    /// Gives back a task container, if it is this attempt's.
    fn release(&mut self, attempt: AttemptId, id: ContainerId) {
        match self.containers.get(&id) {
            Some(held) if held.container.attempt == attempt && held.kind == Kind::Task => {
                self.stop_container(id, End::Released);
            }
            Some(_) => {}
            // One from an earlier term may be on a node that has yet to register.
            None if id.term() < self.term => {
                let is_own = |claims: &&mut BTreeMap<_, _>| claims.get(&id) == Some(&attempt);
                let claims = self.nodes.values_mut().map(|node| &mut node.claims).find(is_own);
                if claims.and_then(|claims| claims.remove(&id)).is_some() {
                    self.tell_master(attempt.app, ToMaster::Ended(id, End::Released));
                }
            }
            None => {}
        }
    }

    pub fn hear_master(&mut self, attempt: AttemptId, session: SessionId, message: FromMaster) {
        let (id, now) = (attempt.app, self.now);
        let Some(master) = self.master_mut(id).filter(|master| is_on(master, session)) else {
            return;
        };
        master.heard = now;
        match message {
            // The driver answers calls itself.
            FromMaster::Heartbeat | FromMaster::Answer { .. } => {}
            FromMaster::Ask(ask) => {
                if let Err(refusal) = self.ask(id, &ask) {
                    self.refuse_request(id, ask.request, refusal);
                }
            }
            FromMaster::Blacklist(nodes) => {
                self.scheduler.set_blacklist(id, &nodes[..nodes.len().min(bounds::LIST_ENTRIES)]);
            }
            FromMaster::Release(container) => self.release(attempt, container),
            FromMaster::Progress(Progress { total, running, tracking }) => {
                master.running = running;
                self.apps.entry(id).and_modify(|app| {
                    app.record.tasks = total;
                    app.record.tracking = clip(tracking, bounds::TITLE_BYTES);
                });
                self.outbox.changed.insert(id);
            }
            append @ FromMaster::Append { .. } if self.disks.is_state_full() => {
                if let Some(session) = self.session_mut(id) {
                    session.deferred_append = Some(append);
                }
                self.set_timer(now + APPEND_RETRY, Timer::Append(attempt));
            }
            FromMaster::Append { offset, batch } => match self.append_at(id, offset, batch) {
                Ok(length) => {
                    self.outbox
                        .once_saved
                        .push(Effect::Master(session, ToMaster::Appended(length)));
                }
                Err(refusal) => self.fail(id, refusal),
            },
            FromMaster::Finish { exit_code, message } => {
                let message = clip(message, bounds::MESSAGE_BYTES);
                self.happen(id, Event::Finished(Finish { exit_code, message }));
                self.scheduler.drop_requests(id);
                self.outbox.once_saved.push(Effect::Master(session, ToMaster::Finished));
            }
        }
    }

    fn ask(&mut self, app: AppId, Ask { request, need, wanted, received }: &Ask) -> Result<()> {
        let Some(session) = self.session_mut(app) else { return Ok(()) };
        let outstanding = session.change(*request, *received, |request| request.wanted = *wanted);
        let (id, open, remembered) = (session.id, session.open, session.requests.len());
        if open > bounds::OPEN_REQUESTS {
            refuse!(Limit, "a master may have {} open requests at most", bounds::OPEN_REQUESTS);
        }
        if need.locality.nodes.len() + need.locality.racks.len() > bounds::LIST_ENTRIES {
            refuse!(Limit, "a request may name {} places at most", bounds::LIST_ENTRIES);
        }
        if remembered > REMEMBERED_REQUESTS {
            self.master_disconnected(app, id);
            self.outbox.now.push(Effect::Close(id));
            return Ok(());
        }
        admission::check_size(need.resource)?;
        self.scheduler.ask(app, *request, need, outstanding, Kind::Task)
    }

    pub(super) fn refuse_request(&mut self, app: AppId, id: RequestId, refusal: Refusal) {
        if let Some(session) = self.session_mut(app) {
            session.change(id, 0, |request| request.wanted = 0);
        }
        self.scheduler.ask(app, id, &Default::default(), 0, Kind::Task).ok();
        self.tell_master(app, ToMaster::Refused(id, refusal));
    }

    /// Counts a grant against its request, and returns whose it is.
    pub(super) fn count_grant(
        &mut self,
        id: AppId,
        of: RequestId,
    ) -> Option<(AttemptId, UserName)> {
        let app = self.apps.get_mut(&id)?;
        let master = app.master.as_mut()?;
        master.has_been_granted = true;
        master.session.as_mut()?.change(of, 0, |request| request.granted += 1);
        Some((app.record.attempt_id(), app.record.user.clone()))
    }

    pub(super) fn retry_append(&mut self, attempt: AttemptId) {
        let is_current =
            self.apps.get(&attempt.app).is_some_and(|app| app.record.attempt_id() == attempt);
        if let Some(session) = self.session_mut(attempt.app).filter(|_| is_current)
            && let Some(append) = session.deferred_append.take()
        {
            let session = session.id;
            self.hear_master(attempt, session, append);
        }
    }

    /// Returns the journal's length.
    fn append_at(&mut self, id: AppId, offset: u64, batch: Batch) -> Result<u64> {
        let record = &self.apps.get(&id).ok_or_else(|| refusal!(NotFound, "no {id}"))?.record;
        let length = record.journal.batches;
        if offset < length {
            return Ok(length);
        }
        if offset > length {
            refuse!(Invalid, "the master appended at {offset} to a journal of {length} batches");
        }
        self.check_journal_room(record, &batch.page)?;
        self.apps.entry(id).and_modify(|app| app.record.journal.tally.add(batch.tally));
        self.totals.count_tasks(batch.tally);
        self.append(id, batch.page);
        Ok(length + 1)
    }

    /// Until it is back, nothing is granted that it could not be told of.
    pub fn master_disconnected(&mut self, app: AppId, session: SessionId) {
        if let Some(master) = self.master_mut(app).filter(|master| is_on(master, session)) {
            master.session = None;
            self.scheduler.drop_requests(app);
        }
    }

    fn master_mut(&mut self, app: AppId) -> Option<&mut Master> {
        self.apps.get_mut(&app)?.master.as_mut()
    }

    pub(super) fn session_mut(&mut self, app: AppId) -> Option<&mut Session> {
        self.master_mut(app)?.session.as_mut()
    }

    pub(super) fn master_session(&self, app: AppId) -> Option<SessionId> {
        Some(self.apps.get(&app)?.master.as_ref()?.session.as_ref()?.id)
    }

    pub(super) fn tell_master(&mut self, app: AppId, message: ToMaster) {
        if let Some(session) = self.master_session(app) {
            self.outbox.now.push(Effect::Master(session, message));
        }
    }
}

fn is_on(master: &Master, session: SessionId) -> bool {
    master.session.as_ref().is_some_and(|current| current.id == session)
}
