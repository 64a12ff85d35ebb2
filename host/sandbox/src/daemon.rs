//! Reaching the node's daemon, and through it the rest of the cluster.

use std::{fs::File, io, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use creel_model::wire::{Call, DaemonCall, NodeAddress, runner::Localize, runner::Tunnel};
use creel_model::{Doing, RefusalKind, Result, refusal};
use creel_rpc::{Calls, Dial, Stream};
use tokio::net::UnixStream;

/// The pause before something that failed for a passing reason is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The same for the blob store, each try of which may send a file.
const STORE_PAUSE: Duration = Duration::from_millis(500);

/// Dials the daemon. While it is away, dialling fails with a transient refusal.
#[derive(Clone)]
pub struct Daemon {
    socket: Arc<Path>,
}

impl Daemon {
    pub fn at(socket: &Path) -> Self {
        Self { socket: socket.into() }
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

    /// Calls `with` on the node's cached copy of a blob, again if the copy is evicted meanwhile.
    pub async fn localize<T>(
        &self,
        wanted: Localize,
        with: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let mut tries_left = 3;
        loop {
            match with(&self.ask(wanted.clone()).await?) {
                Err(gone) if gone.kind() == io::ErrorKind::NotFound && tries_left > 0 => {
                    tries_left -= 1;
                }
                result => return result.doing(|| "use the node's copy of an input"),
            }
        }
    }

    pub async fn open_blob(&self, wanted: Localize) -> Result<File> {
        self.localize(wanted, |cached| File::open(cached)).await
    }
}

#[async_trait]
impl Dial for Daemon {
    async fn dial(&self) -> Result<Stream> {
        let socket = UnixStream::connect(&self.socket).await.and_then(UnixStream::into_std);
        socket
            .and_then(Stream::local)
            .map_err(|error| refusal!(Unavailable, "the node is away: {error}"))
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

/// Repeats `attempt` until it succeeds or fails for good.
pub async fn persist<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(refusal) if refusal.kind == RefusalKind::StoreAway => {
                tokio::time::sleep(STORE_PAUSE).await
            }
            Err(refusal) if refusal.is_transient() => tokio::time::sleep(RETRY_PAUSE).await,
            settled => return settled,
        }
    }
}
