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
use crate::cluster::{Cluster, Effect, SessionId};
use crate::host::Host;

pub struct Active {
    pub term: Term,
    pub store: Store,
    pub blobs: Blobs,
    state: Mutex<State>,
    /// The cluster's clock never jumps: it is the wall clock at the takeover, plus what has passed.
    epoch: (Time, Instant),
    unsaved: Notify,
    earlier_wake: Notify,
    pub garbage: Notify,
    /// Woken when some blobs' deletion is over.
    pub deleted: Notify,
    /// Woken when the blob store is found not to answer.
    pub outage: Notify,
    ballast: Arc<Mutex<Ballast>>,
    pub holders: Mutex<crate::serve::Holders>,
    /// The `creel call`s that wait for an answer.
    pub calls: Mutex<HashMap<(SessionId, u64), oneshot::Sender<Bytes>>>,
    revoked: broadcast::Sender<Member>,
    pub over: CancellationToken,
}

pub enum Session {
    Node(UnboundedSender<ToNode>, Connection),
    Master(UnboundedSender<ToMaster>),
}

/// An application as its watchers see it: only as far as it is durable.
#[derive(Clone)]
pub struct Published {
    pub status: AppStatus,
    pub retried_at: u64,
    pub incarnation: ClusterId,
}

/// What waits for a commit.
enum Held {
    Effect(Effect),
    Publish(AppId, Box<Result<Published>>),
    Wake(oneshot::Sender<()>),
}

struct State {
    cluster: Cluster,
    sessions: FxHashMap<SessionId, Session>,
    last_session: SessionId,
    watchers: FxHashMap<AppId, watch::Sender<Result<Published>>>,
    held: Vec<Held>,
    is_saving: bool,
    wake_at: Time,
}

fn deposed() -> Refusal {
    refusal!(Unavailable, "the manager is no longer the active one")
}

impl Active {
    pub fn start(host: &Host, term: Term, cluster: Cluster, blobs: Blobs) -> Arc<Self> {
        let active = Arc::new(Self {
            term,
            store: host.store.clone(),
            blobs,
            epoch: (cluster.now(), Instant::now()),
            state: Mutex::new(State {
                cluster,
                sessions: FxHashMap::default(),
                last_session: 0,
                watchers: FxHashMap::default(),
                held: Vec::new(),
                is_saving: false,
                wake_at: Time::NEVER,
            }),
            unsaved: Notify::new(),
            earlier_wake: Notify::new(),
            garbage: Notify::new(),
            deleted: Notify::new(),
            outage: Notify::new(),
            ballast: host.ballast.clone(),
            holders: Mutex::default(),
            calls: Mutex::default(),
            revoked: host.revoked.clone(),
            over: host.stopping.child_token(),
        });
        active.spawn(active.clone().save(host.failure.clone()));
        active.spawn(active.clone().keep_time());
        active
    }

    /// Runs `task` until it ends or the term does.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.over.clone().run_until_cancelled_owned(task));
    }

    pub fn now(&self) -> Time {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    /// Reads or changes the cluster. Before telling anyone the result, wait for [`Self::saved`].
    pub fn with<T>(&self, act: impl FnOnce(&mut Cluster) -> T) -> T {
        self.step(|state| act(&mut state.cluster))
    }

    /// Tells the cluster how much room its disks have now.
    pub fn measure_disks(&self) {
        self.measure_state_disk();
        let blobs = self.blobs.folder().and_then(ballast::measure);
        self.state.lock().cluster.disks.blobs = blobs;
    }

    pub fn measure_state_disk(&self) {
        let disk = self.ballast.lock().trim();
        self.state.lock().cluster.disks.state = disk;
    }

    /// Passes on what the blob store answered, having taken note if it is away.
    pub fn heed<T>(&self, answer: Result<T>) -> Result<T> {
        if let Some(away) = answer.as_ref().err().filter(|why| why.kind == RefusalKind::StoreAway) {
            self.with(|cluster| cluster.note_store(Some(away)));
            self.outage.notify_one();
        }
        answer
    }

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
            self.over.cancel();
        }
        result
    }

    fn dispatch(&self, state: &mut State) {
        let outbox = std::mem::take(&mut state.cluster.outbox);
        outbox.now.into_iter().for_each(|effect| self.perform(state, effect));
        state.held.extend(outbox.once_saved.into_iter().map(Held::Effect));
        for app in outbox.changed.into_iter().filter(|app| state.watchers.contains_key(app)) {
            state.held.push(Held::Publish(app, Box::new(published(&state.cluster, app))));
        }
        if outbox.garbage {
            self.garbage.notify_one();
        }
        if state.cluster.records.has_changes() {
            self.unsaved.notify_one();
        } else if !state.is_saving {
            let held = std::mem::take(&mut state.held);
            self.release(state, held);
        }
        if let Some(wake) = state.cluster.next_wake().filter(|wake| *wake < state.wake_at) {
            state.wake_at = wake;
            self.earlier_wake.notify_one();
        }
    }

    fn perform(&self, state: &mut State, effect: Effect) {
        match effect {
            Effect::Node(id, message) => {
                if let Some(Session::Node(node, _)) = state.sessions.get(&id) {
                    node.send(message).ok();
                }
            }
            Effect::Master(id, message) => {
                if let Some(Session::Master(master)) = state.sessions.get(&id) {
                    master.send(message).ok();
                }
            }
            Effect::Close(id) => drop(state.sessions.remove(&id)),
            Effect::Disconnect(member) => drop(self.revoked.send(member)),
        }
    }

    fn release(&self, state: &mut State, held: Vec<Held>) {
        for held in held {
            match held {
                Held::Effect(effect) => self.perform(state, effect),
                Held::Publish(app, published) => {
                    if state.watchers.get(&app).is_some_and(|all| all.send(*published).is_err()) {
                        state.watchers.remove(&app);
                    }
                }
                Held::Wake(waiter) => drop(waiter.send(())),
            }
        }
    }

    /// Waits until every change made so far is durable.
    pub async fn saved(&self) -> Result<()> {
        let (waiter, woken) = oneshot::channel();
        self.step(|state| state.held.push(Held::Wake(waiter)));
        self.over.run_until_cancelled(woken).await.and_then(Result::ok).ok_or_else(deposed)
    }

    async fn save(self: Arc<Self>, failure: watch::Sender<Option<Refusal>>) {
        loop {
            self.unsaved.notified().await;
            self.measure_state_disk();
            let (commits, held) = {
                let mut state = self.state.lock();
                state.is_saving = true;
                (state.cluster.records.take_commits(), std::mem::take(&mut state.held))
            };
            for changes in commits {
                let Err(refusal) = self.store.commit(self.term, changes).await else { continue };
                // Memory is ahead of the store now, and only a new term can mend that.
                if !refusal.is_transient() {
                    failure.send_replace(Some(refusal));
                }
                return self.over.cancel();
            }
            self.step(|state| {
                state.is_saving = false;
                state.cluster.records.saved();
                self.release(state, held);
            });
        }
    }

    async fn keep_time(self: Arc<Self>) {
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
        session: Session,
        open: impl FnOnce(&mut Cluster, SessionId) -> Result<T>,
    ) -> Result<(SessionId, T)> {
        self.step(|state| {
            state.last_session += 1;
            let (id, opened) = (state.last_session, open(&mut state.cluster, state.last_session)?);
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
            Session::Node(_, connection) => Some(connection.clone()),
            Session::Master(_) => None,
        }
    }

    /// Follows an application, from a status that is durable and no older than this call.
    pub async fn watch(&self, app: AppId) -> Result<watch::Receiver<Result<Published>>> {
        let watcher = self.step(|state| {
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

fn published(cluster: &Cluster, app: AppId) -> Result<Published> {
    let record = cluster.record(app)?;
    Ok(Published {
        status: cluster.status(&record),
        retried_at: record.journal.retried_at,
        incarnation: cluster.incarnation(),
    })
}
