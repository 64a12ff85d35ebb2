//! One term as the active manager: the driver that gives [`Cluster`] its time, disk and sessions.
//!
//! A call changes the cluster under one lock, on the task that read it. One writer commits all
//! that has changed since its last commit, and then releases what was waiting for that.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use creel_auth::Member;
use creel_blobs::Blobs;
use creel_model::wire::{master::ToMaster, node::ToNode};
use creel_model::{AppId, AppStatus, ClusterId, Refusal, RefusalKind, Result, Term, Time, refusal};
use creel_net::Connection;
use creel_store::Store;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, broadcast, mpsc::UnboundedSender, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::ballast::{self, Ballast};
use crate::blob_locations::BlobLocations;
use crate::cluster::{Cluster, Effect, PoolEffect, SessionId};
use crate::peer_trees::PeerTrees;

/// What a term borrows from the process, which outlives it.
pub struct TermResources {
    pub store: Store,
    pub ballast: Arc<Mutex<Ballast>>,
    /// The term announces here the members whose connections are to be closed.
    pub revoked: broadcast::Sender<Member>,
    /// The term reports here a commit that failed for good, which stops the process.
    pub failure: watch::Sender<Option<Refusal>>,
    pub pool_effects: UnboundedSender<PoolEffect>,
    pub stopping: CancellationToken,
}

pub struct ActiveTerm {
    pub term: Term,
    pub store: Store,
    pub blobs: Blobs,
    state: Mutex<State>,
    /// The cluster's clock never jumps: it is the wall clock at the takeover, plus what has passed.
    epoch: (Time, Instant),
    /// This wakes the writer when there are changes to commit.
    unsaved: Notify,
    /// This wakes the timer task when the cluster must be settled sooner than it had planned.
    earlier_wake: Notify,
    /// This wakes the collector when some blobs may have become garbage.
    pub garbage: Notify,
    /// When the last collection that has ended began.
    pub collected: watch::Sender<Time>,
    /// This wakes the uploads that wait for a blob's deletion to be over.
    pub deleted: Notify,
    /// This wakes the task that watches for the end of a blob store's outage.
    pub outage: Notify,
    ballast: Arc<Mutex<Ballast>>,
    pub blob_locations: Mutex<BlobLocations>,
    pub peer_trees: Mutex<PeerTrees>,
    /// The `creel call`s that wait for an answer.
    pub calls: Mutex<HashMap<(SessionId, u64), oneshot::Sender<Bytes>>>,
    revoked: broadcast::Sender<Member>,
    pool_effects: UnboundedSender<PoolEffect>,
    /// This is cancelled when the term ends.
    pub ended: CancellationToken,
}

/// The way to send to a node or a master.
pub enum SessionSender {
    Node(UnboundedSender<ToNode>, Connection),
    Master(UnboundedSender<ToMaster>),
}

/// An application as its watchers see it: only as far as it is durable.
#[derive(Clone)]
pub struct DurableStatus {
    pub status: AppStatus,
    /// How many batches its journal held at the last retry.
    pub retried_at: u64,
    pub incarnation: ClusterId,
}

/// Something to do once the changes made before it are durable.
enum AfterCommit {
    Effect(Effect),
    Publish(AppId, Box<Result<DurableStatus>>),
    Wake(oneshot::Sender<()>),
}

struct State {
    cluster: Cluster,
    sessions: FxHashMap<SessionId, SessionSender>,
    last_session: SessionId,
    watchers: FxHashMap<AppId, watch::Sender<Result<DurableStatus>>>,
    after_commit: Vec<AfterCommit>,
    is_saving: bool,
    wake_at: Time,
}

fn deposed() -> Refusal {
    refusal!(Unavailable, "the manager is no longer the active one")
}

impl ActiveTerm {
    pub fn start(
        term: Term,
        cluster: Cluster,
        blobs: Blobs,
        resources: TermResources,
    ) -> Arc<Self> {
        let TermResources { store, ballast, revoked, failure, pool_effects, stopping } = resources;
        let active = Arc::new(Self {
            term,
            store,
            blobs,
            epoch: (cluster.now(), Instant::now()),
            state: Mutex::new(State {
                cluster,
                sessions: FxHashMap::default(),
                last_session: 0,
                watchers: FxHashMap::default(),
                after_commit: Vec::new(),
                is_saving: false,
                wake_at: Time::NEVER,
            }),
            unsaved: Notify::new(),
            earlier_wake: Notify::new(),
            garbage: Notify::new(),
            collected: watch::Sender::new(Time(0)),
            deleted: Notify::new(),
            outage: Notify::new(),
            ballast,
            blob_locations: Mutex::default(),
            peer_trees: Mutex::default(),
            calls: Mutex::default(),
            revoked,
            pool_effects,
            ended: stopping.child_token(),
        });
        active.spawn(active.clone().save(failure));
        active.spawn(active.clone().run_timers());
        active
    }

    /// Runs `task` until it ends or the term does.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub fn now(&self) -> Time {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    /// Reads or changes the cluster. Before telling anyone the result, wait for [`Self::saved`].
    pub fn with<T>(&self, act: impl FnOnce(&mut Cluster) -> T) -> T {
        self.step(|state| act(&mut state.cluster))
    }

    /// Waits for the end of a collection that begins after this call.
    pub async fn collect_garbage(&self) {
        let now = self.now();
        let mut collected = self.collected.subscribe();
        while *collected.borrow_and_update() <= now {
            self.garbage.notify_one();
            collected.changed().await.ok();
        }
    }

    /// Tells the cluster how much room its disks have now.
    pub fn measure_disks(&self) {
        self.measure_state_disk();
        let blobs = self.blobs.folder().and_then(ballast::measure);
        self.state.lock().cluster.disks.blobs = blobs;
    }

    pub fn measure_state_disk(&self) {
        let disk = self.ballast.lock().adjust();
        self.state.lock().cluster.disks.state = disk;
    }

    /// Returns the blob store's answer unchanged, after noting whether it shows an outage.
    pub fn note_outage<T>(&self, answer: Result<T>) -> Result<T> {
        if let Some(away) = answer.as_ref().err().filter(|why| why.kind == RefusalKind::StoreAway) {
            self.with(|cluster| cluster.disks.set_store_outage(Some(away)));
            self.outage.notify_one();
        }
        answer
    }

    /// Runs `act` under the lock, settles the cluster, and carries out what that leaves to do.
    fn step<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        state.cluster.advance(self.now());
        let result = act(state);
        state.cluster.settle();
        state.cluster.records.checkpoint();
        // A manager that wakes from a pause may have been replaced, and must not grant or answer.
        if self.store.leads(self.term) {
            self.dispatch(state);
        } else {
            self.ended.cancel();
        }
        result
    }

    fn dispatch(&self, state: &mut State) {
        let outbox = std::mem::take(&mut state.cluster.outbox);
        outbox.now.into_iter().for_each(|effect| self.perform(state, effect));
        state.after_commit.extend(outbox.once_saved.into_iter().map(AfterCommit::Effect));
        for app in outbox.changed.into_iter().filter(|app| state.watchers.contains_key(app)) {
            state
                .after_commit
                .push(AfterCommit::Publish(app, Box::new(durable_status(&state.cluster, app))));
        }
        if outbox.garbage {
            self.garbage.notify_one();
        }
        if state.cluster.records.has_changes() {
            self.unsaved.notify_one();
        } else if !state.is_saving {
            let after_commit = std::mem::take(&mut state.after_commit);
            self.release(state, after_commit);
        }
        if let Some(wake) = state.cluster.next_wake().filter(|wake| *wake < state.wake_at) {
            state.wake_at = wake;
            self.earlier_wake.notify_one();
        }
    }

    fn perform(&self, state: &mut State, effect: Effect) {
        match effect {
            Effect::Node(id, message) => {
                if let Some(SessionSender::Node(node, _)) = state.sessions.get(&id) {
                    node.send(message).ok();
                }
            }
            Effect::Master(id, message) => {
                if let Some(SessionSender::Master(master)) = state.sessions.get(&id) {
                    master.send(message).ok();
                }
            }
            Effect::Close(id) => drop(state.sessions.remove(&id)),
            Effect::Disconnect(member) => drop(self.revoked.send(member)),
            Effect::Pool(effect) => drop(self.pool_effects.send(effect)),
        }
    }

    fn release(&self, state: &mut State, after_commit: Vec<AfterCommit>) {
        for action in after_commit {
            match action {
                AfterCommit::Effect(effect) => self.perform(state, effect),
                AfterCommit::Publish(app, status) => {
                    if state.watchers.get(&app).is_some_and(|all| all.send(*status).is_err()) {
                        state.watchers.remove(&app);
                    }
                }
                AfterCommit::Wake(waiter) => drop(waiter.send(())),
            }
        }
    }

    /// Releases the messages that waited for a commit which is durable, but cannot be read from the
    /// store yet. Callers of [`Self::saved`] may go on to read the store, so they are left waiting.
    fn release_early(&self, after_commit: &mut Vec<AfterCommit>) {
        let messages = after_commit.extract_if(.., |it| !matches!(it, AfterCommit::Wake(_)));
        self.release(&mut self.state.lock(), messages.collect());
    }

    /// Waits until every change made so far is durable, and can be read from the store.
    pub async fn saved(&self) -> Result<()> {
        let (waiter, woken) = oneshot::channel();
        self.step(|state| state.after_commit.push(AfterCommit::Wake(waiter)));
        self.ended.run_until_cancelled(woken).await.and_then(Result::ok).ok_or_else(deposed)
    }

    /// Commits changes for as long as the term lasts.
    async fn save(self: Arc<Self>, failure: watch::Sender<Option<Refusal>>) {
        loop {
            self.unsaved.notified().await;
            self.measure_state_disk();
            let (commits, mut after_commit) = {
                let mut state = self.state.lock();
                state.is_saving = true;
                (state.cluster.records.take_commits(), std::mem::take(&mut state.after_commit))
            };
            let mut commits = commits.into_iter();
            while let Some(changes) = commits.next() {
                let on_durable = || {
                    if commits.as_slice().is_empty() {
                        self.release_early(&mut after_commit);
                    }
                };
                let made = self.store.commit_and_notify(self.term, changes, on_durable).await;
                let Err(refusal) = made else { continue };
                // Memory is ahead of the store, and only loading a new term can mend that.
                if !refusal.is_transient() {
                    failure.send_replace(Some(refusal));
                }
                return self.ended.cancel();
            }
            self.step(|state| {
                state.is_saving = false;
                state.cluster.records.saved();
                self.release(state, after_commit);
            });
        }
    }

    async fn run_timers(self: Arc<Self>) {
        loop {
            if self.state.lock().cluster.disks.is_state_full() {
                self.measure_state_disk();
            }
            self.step(|state| state.wake_at = Time::NEVER);
            loop {
                let wait = (self.state.lock().wake_at - self.now()).min(Duration::from_secs(3600));
                if tokio::time::timeout(wait, self.earlier_wake.notified()).await.is_err() {
                    break;
                }
            }
        }
    }

    /// Opens a session, unless `open` refuses it.
    pub fn open_session<T>(
        &self,
        session: SessionSender,
        open: impl FnOnce(&mut Cluster, SessionId) -> Result<T>,
    ) -> Result<(SessionId, T)> {
        self.step(|state| {
            state.last_session += 1;
            let id = state.last_session;
            let opened = open(&mut state.cluster, id)?;
            state.sessions.insert(id, session);
            Ok((id, opened))
        })
    }

    pub fn close_session(&self, id: SessionId, closed: impl FnOnce(&mut Cluster)) {
        self.step(|state| {
            state.sessions.remove(&id);
            closed(&mut state.cluster);
        });
    }

    pub fn node_connection(&self, id: SessionId) -> Option<Connection> {
        match self.state.lock().sessions.get(&id)? {
            SessionSender::Node(_, connection) => Some(connection.clone()),
            SessionSender::Master(_) => None,
        }
    }

    /// Follows an application, from a status that is durable and no older than this call.
    pub async fn watch(&self, app: AppId) -> Result<watch::Receiver<Result<DurableStatus>>> {
        let watcher = self.step(|state| {
            // Applications that nobody watches any more are dropped before the map would grow.
            if state.watchers.len() == state.watchers.capacity() {
                state.watchers.retain(|_, watchers| !watchers.is_closed());
                state.watchers.reserve(state.watchers.len());
            }
            state.cluster.outbox.changed.insert(app);
            let first = || watch::Sender::new(Err(deposed()));
            state.watchers.entry(app).or_insert_with(first).subscribe()
        });
        self.saved().await.map(|()| watcher)
    }
}

fn durable_status(cluster: &Cluster, app: AppId) -> Result<DurableStatus> {
    let record = cluster.record(app)?;
    Ok(DurableStatus {
        status: cluster.status(&record),
        retried_at: record.journal.retried_at,
        incarnation: cluster.incarnation(),
    })
}
