//! The session's [`SessionState`] behind a lock, with a way to wait for it to change.

use creel_model::{AttemptId, NodeName, Refusal, Result, wire::lease::ToLease};
use creel_session::SessionState;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};

use crate::daemon::DaemonClient;

type Condition = fn(&SessionState) -> bool;

pub struct SharedSession {
    pub daemon: DaemonClient,
    pub attempt: AttemptId,
    inner: Mutex<SharedState>,
}

struct SharedState {
    state: SessionState,
    /// Why the session failed, if it has.
    failure: Option<Refusal>,
    /// A waiter is woken only once its condition holds, since a wake may cross threads.
    waiters: Vec<(Condition, oneshot::Sender<()>)>,
    routes: FxHashMap<NodeName, mpsc::UnboundedSender<Vec<ToLease>>>,
}

impl SharedSession {
    pub fn new(daemon: DaemonClient, attempt: AttemptId, state: SessionState) -> Self {
        let inner =
            SharedState { state, failure: None, waiters: vec![], routes: FxHashMap::default() };
        Self { daemon, attempt, inner: Mutex::new(inner) }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut SessionState) -> T) -> T {
        let mut inner = self.inner.lock();
        let SharedState { state, waiters, routes, .. } = &mut *inner;
        let result = change(state);
        let mut lists = FxHashMap::<_, Vec<_>>::default();
        for (node, frame) in state.containers.outbox.drain(..) {
            lists.entry(node).or_default().push(frame);
        }
        for (node, frames) in lists {
            if let Some(route) = routes.get(&node) {
                route.send(frames).ok();
            }
        }
        let woken: Vec<_> =
            waiters.extract_if(.., |(ready, wake)| wake.is_closed() || ready(state)).collect();
        // Dropping a waiter wakes it, and it will want the lock at once, so the lock is released
        // first.
        drop((inner, woken));
        result
    }

    /// Waits until `ready` holds, or fails with the session. Nothing is lost if it is dropped.
    pub async fn until(&self, ready: Condition) -> Result<()> {
        loop {
            let woken = {
                let mut inner = self.inner.lock();
                if let Some(refusal) = &inner.failure {
                    return Err(refusal.clone());
                }
                if ready(&inner.state) {
                    return Ok(());
                }
                let (wake, woken) = oneshot::channel();
                inner.waiters.push((ready, wake));
                woken
            };
            woken.await.ok();
        }
    }

    pub fn fail(&self, refusal: Refusal) {
        let mut inner = self.inner.lock();
        inner.failure = Some(refusal);
        inner.waiters.clear();
    }

    /// Returns the receiver for the session's frames to `node`. The frames of one update come as
    /// one list.
    pub fn route(&self, node: NodeName) -> mpsc::UnboundedReceiver<Vec<ToLease>> {
        let (sender, frames) = mpsc::unbounded_channel();
        self.inner.lock().routes.insert(node, sender);
        frames
    }
}
