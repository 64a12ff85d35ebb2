//! What follows when a master connects, speaks or falls silent. All that it says is untrusted.

use std::collections::BTreeMap;
use std::time::Duration;

use creel_model::index::BatchSummary;
use creel_model::journal::Batch;
use creel_model::wire::master::{Ask, FromMaster, Resume, Resumed, ToMaster};
use creel_model::{AppId, AttemptId, ContainerId, End, Hash, Need, NodeName, Progress, Refusal};
use creel_model::{RequestId, Result, bounds, clip, refuse};
use creel_scheduler::{ContainerKind, Lease};

use super::parts::apps::{AppEvent, MasterState, job_checks, journal_cost};
use super::parts::storage::accounts;
use super::{Cluster, Effect, SessionId, Timer};
use crate::schema::Finish;

/// How often an append is tried again while the manager's disk is full.
const APPEND_RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Cluster {
    /// Starts the clock on the current attempt's master, if the job has one.
    pub(super) fn expect_master(&mut self, id: AppId) {
        let app = &mut self.apps[id];
        if app.job.has_master() {
            app.master = Some(MasterState::new(self.now));
            self.check_master_expiry(id);
        }
    }

    pub(super) fn check_master_expiry(&mut self, id: AppId) {
        // The attempt may have ended since the timer was set.
        let Some(app) = self.apps.get_mut(id) else { return };
        let Some((master, attempt)) = app.master.as_mut().zip(app.record.attempt()) else { return };
        let timing = &self.config.timing;
        // While its node is silent too, the master is not to blame, and the node's expiry decides.
        if self.nodes[&attempt.node].is_silent(timing.heartbeat(), self.now) {
            master.heard = self.now;
        }
        match master.heard + timing.master_expiry.0 {
            expires if expires <= self.now => self.handle_event(id, AppEvent::Hung),
            expires => self.timers.set(expires, Timer::MasterExpiry(id)),
        }
    }

    /// Opens a master's session. `holder` is the key of the connection that it came on.
    pub fn resume(
        &mut self,
        holder: Hash,
        session: SessionId,
        Resume { token, held }: Resume,
    ) -> Result<(AttemptId, Resumed)> {
        let attempt = self.identities.keys.verify(&token, holder, self.now)?.attempt;
        let id = attempt.app;
        let is_running = self.apps.is_running(attempt);
        let Some(master) = self.apps.master_mut(id).filter(|_| is_running) else {
            refuse!(Denied, "{attempt} has ended");
        };
        let replaced = master.resume(session, !held.is_empty(), self.now);
        self.outbox.now.extend(replaced.map(Effect::Close));
        let record = &self.apps[id].record;
        let resumed = Resumed {
            queue: record.queue.clone(),
            largest: self.scheduler.largest(id),
            journal: record.journal.batches,
            heartbeat: self.config.timing.heartbeat(),
        };
        self.scheduler.drop_requests(id);
        self.reconcile_master(attempt, held.into_iter().collect());
        self.renew_master_token(id);
        Ok((attempt, resumed))
    }

    /// Releases the containers that a master does not list, and tells it which of the rest are
    /// over.
    fn reconcile_master(&mut self, attempt: AttemptId, held: BTreeMap<ContainerId, NodeName>) {
        for id in self.scheduler.containers_of(attempt.app) {
            if !held.contains_key(&id) {
                self.release_container(attempt, id);
            }
        }
        for (id, name) in held {
            if let Some(lease) = self.lease_of(attempt, id) {
                self.give_access(attempt.app, &lease.node);
            } else if !self.nodes.get_mut(&name).is_some_and(|node| node.claim(id, attempt)) {
                self.tell_master(attempt.app, ToMaster::Ended(id, End::Revoked));
            }
        }
    }

    /// Looks up a container that a master speaks of. It has no say over another attempt's.
    fn lease_of(&self, attempt: AttemptId, id: ContainerId) -> Option<Lease> {
        self.containers.get(id).filter(|facts| facts.attempt == attempt).map(|_| self.lease(id))
    }

    /// Takes back a task container. Any other, such as one that is already over, is left alone.
    fn release_container(&mut self, attempt: AttemptId, id: ContainerId) {
        match self.lease_of(attempt, id) {
            Some(lease) if lease.kind == ContainerKind::Task => {
                self.stop_container(id, End::Released)
            }
            // A container from an earlier term may be on a node that has yet to register.
            None if id.term() < self.term => {
                if self.nodes.iter_mut().any(|node| node.drop_claim(id, attempt)) {
                    self.tell_master(attempt.app, ToMaster::Ended(id, End::Released));
                }
            }
            Some(_) | None => {}
        }
    }

    pub fn handle_master_message(
        &mut self,
        attempt: AttemptId,
        session: SessionId,
        message: FromMaster,
    ) {
        let id = attempt.app;
        // A message from a session that has been closed or replaced is late.
        let master = self.apps.master_mut(id);
        let Some(master) = master.filter(|master| master.session_id() == Some(session)) else {
            return;
        };
        master.heard = self.now;
        match message {
            // The driver passes an answer to its caller itself.
            FromMaster::Heartbeat | FromMaster::Answer { .. } => {}
            FromMaster::Ask(ask) => {
                if let Err(refusal) = self.ask(id, &ask) {
                    self.refuse_request(id, ask.request, refusal);
                }
            }
            FromMaster::Blacklist(nodes) => {
                self.scheduler.set_blacklist(id, &nodes[..nodes.len().min(bounds::LIST_ENTRIES)]);
            }
            FromMaster::Release(container) => self.release_container(attempt, container),
            FromMaster::Progress(Progress { total, running, tracking }) => {
                master.running_tasks = running;
                let record = &mut self.apps[id].record;
                record.tasks = total;
                record.tracking = clip(tracking, bounds::TITLE_BYTES);
                self.outbox.changed.insert(id);
            }
            FromMaster::Append { offset, batch } if self.disks.is_state_full() => {
                let session = self.apps.session_mut(id).expect("the message came on a session");
                session.deferred_append = Some((offset, batch));
                // The collector evicts stored results from a disk that is this full.
                self.outbox.garbage = true;
                self.timers.set(self.now + APPEND_RETRY_INTERVAL, Timer::RetryAppend(attempt));
            }
            FromMaster::Append { offset, batch } => match self.append_at(id, offset, batch) {
                Ok(length) => {
                    let receipt = Effect::Master(session, ToMaster::Appended(length));
                    self.outbox.once_saved.push(receipt);
                }
                Err(refusal) => self.fail(id, refusal),
            },
            FromMaster::Finish { exit_code, message } => {
                let message = clip(message, bounds::MESSAGE_BYTES);
                self.handle_event(id, AppEvent::Finished(Finish { exit_code, message }));
                self.scheduler.drop_requests(id);
                self.outbox.once_saved.push(Effect::Master(session, ToMaster::Finished));
            }
        }
    }

    fn ask(&mut self, app: AppId, ask: &Ask) -> Result<()> {
        let session = self.apps.session_mut(app).expect("the request came on a session");
        let outstanding = session.ask(ask)?;
        if session.has_too_many_requests() {
            let id = session.id;
            self.master_disconnected(app, id);
            self.outbox.now.push(Effect::Close(id));
            return Ok(());
        }
        job_checks::check_size(ask.need.resource)?;
        self.scheduler.ask(app, ask.request, &ask.need, outstanding, ContainerKind::Task)
    }

    pub(super) fn refuse_request(&mut self, app: AppId, id: RequestId, refusal: Refusal) {
        if let Some(session) = self.apps.session_mut(app) {
            session.cancel(id);
        }
        // Asking for none drops the request, which cannot fail.
        self.scheduler.ask(app, id, &Need::default(), 0, ContainerKind::Task).ok();
        self.tell_master(app, ToMaster::Refused(id, refusal));
    }

    /// Tries a deferred append again. If its session has closed, the master will repeat it.
    pub(super) fn retry_append(&mut self, attempt: AttemptId) {
        if self.apps.is_running(attempt)
            && let Some(session) = self.apps.session_mut(attempt.app)
            && let Some((offset, batch)) = session.deferred_append.take()
        {
            let session = session.id;
            self.handle_master_message(attempt, session, FromMaster::Append { offset, batch });
        }
    }

    /// Appends a batch unless it is a repeat, and returns the journal's length.
    fn append_at(&mut self, id: AppId, offset: u64, batch: Batch) -> Result<u64> {
        let app = &mut self.apps[id];
        let length = app.record.journal.batches;
        if offset < length {
            return Ok(length);
        }
        if offset > length {
            refuse!(Invalid, "the master appended at {offset} to a journal of {length} batches");
        }
        let limits = &self.config.limits;
        app.check_journal_room(limits, &batch.page)?;
        // A batch does without a summary that is too large. Every search then reads it.
        let summary = batch.summary.filter(BatchSummary::is_within_bounds);
        let cost = journal_cost(&batch.page, summary.as_ref());
        accounts::check_room_for_bytes(&self.records, limits, &app.record.user, cost, 0)?;
        app.record.journal.tally.add(batch.tally);
        self.totals.count_tasks(batch.tally);
        self.append_to_journal(id, &batch.page, summary.as_ref());
        Ok(length + 1)
    }

    /// Drops a master's requests until it is back, so that it misses no grant.
    pub fn master_disconnected(&mut self, app: AppId, session: SessionId) {
        // The attempt may have ended, or its master have resumed on another session.
        if self.apps.master_mut(app).is_some_and(|master| master.disconnect(session)) {
            self.scheduler.drop_requests(app);
        }
    }
}
