//! Reaching the node's daemon, and through it the rest of the cluster.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use creel_model::wire::{Call, DaemonCall, NodeAddress, runner::Tunnel};
use creel_model::{Result, refusal, refuse};
use creel_net::{Calls, Dial, Stream};
use tokio::net::UnixStream;

/// The pause before something that failed for a passing reason is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Dials the daemon. While it is away, dialling fails with a transient refusal.
#[derive(Clone)]
pub struct Daemon {
    socket: Arc<Path>,
    detached: Arc<AtomicBool>,
}

impl Daemon {
    pub fn at(socket: &Path) -> Self {
        Self { socket: socket.into(), detached: Arc::default() }
    }

    /// A daemon that has just started would deny calls for containers that it has yet to hear of,
    /// so it counts as away until the runner has attached to it.
    pub fn set_detached(&self, detached: bool) {
        self.detached.store(detached, Relaxed);
    }

    /// Connects whether or not the runner is attached.
    pub async fn connect(&self) -> Result<Stream> {
        let socket = UnixStream::connect(&self.socket).await;
        socket.map(Stream::from).map_err(|error| refusal!(Unavailable, "the node is away: {error}"))
    }

    /// Dials the active manager.
    pub fn manager(&self) -> impl Dial + Clone + use<> {
        Through(self.clone(), Tunnel::Manager)
    }

    pub fn node(&self, node: NodeAddress) -> impl Dial + Clone + use<> {
        Through(self.clone(), Tunnel::Node(node))
    }

    /// Makes a call to the daemon itself, waiting for it if it is away.
    pub async fn ask<C: Call<Envelope = DaemonCall> + Clone>(&self, call: C) -> Result<C::Reply> {
        persist(move || self.call(call.clone())).await
    }
}

#[async_trait]
impl Dial for Daemon {
    async fn dial(&self) -> Result<Stream> {
        if self.detached.load(Relaxed) {
            refuse!(Unavailable, "the node is away");
        }
        self.connect().await
    }
}

#[derive(Clone)]
struct Through(Daemon, Tunnel);

#[async_trait]
impl Dial for Through {
    async fn dial(&self) -> Result<Stream> {
        let ((), stream) = self.0.open(self.1.clone()).await?;
        Ok(stream)
    }
}

/// Repeats `attempt` until it succeeds or fails for good. The orphan limit bounds the wait.
pub async fn persist<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(refusal) if refusal.is_transient() => tokio::time::sleep(RETRY_PAUSE).await,
            settled => return settled,
        }
    }
}
