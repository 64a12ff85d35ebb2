//! Reaching the node's daemon, and through it the rest of the cluster.

use std::io::Read;
use std::{fs::File, io, net::IpAddr, path::Path, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use creel_model::bounds::PAGE_BYTES;

use creel_model::wire::runner::{Localize, Prefetch, Resolve, TrustedRoots, Tunnel};
use creel_model::wire::{Call, DaemonCall, NodeAddress, blob::batches};
use creel_model::{AppId, Blob, Context, RefusalKind, Result, Visibility, refusal};
use creel_reuse::ReadPage;
use creel_rpc::{Calls, Dial, Stream};
use creel_sandbox::Resolver;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::net::UnixStream;

use crate::bounds;

/// The pause before something that failed for a passing reason is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The pause when the blob store is away. It is longer because each try may send a file.
const STORE_PAUSE: Duration = Duration::from_millis(500);

/// Dials the daemon. While it is away, dialling fails with a transient refusal.
#[derive(Clone)]
pub struct DaemonClient {
    socket: Arc<Path>,
}

impl DaemonClient {
    pub fn at(socket: &Path) -> Self {
        Self { socket: socket.into() }
    }

    /// Dials the active manager.
    pub fn manager(&self) -> impl Dial + Clone + use<> {
        TunnelDialer(self.clone(), Tunnel::Manager)
    }

    pub fn node(&self, node: NodeAddress) -> impl Dial + Clone + use<> {
        TunnelDialer(self.clone(), Tunnel::Node(node))
    }

    /// Makes a call to the daemon itself, waiting for it if it is away.
    pub async fn ask<C: Call<Envelope = DaemonCall> + Clone>(&self, call: C) -> Result<C::Reply> {
        retry_transient(move || self.call(call.clone())).await
    }
}

#[async_trait]
impl Resolver for DaemonClient {
    async fn resolve(&self, host: &str) -> Vec<IpAddr> {
        self.ask(Resolve(host.into())).await.unwrap_or_default()
    }

    async fn trusted_roots(&self) -> Option<Vec<Bytes>> {
        self.ask(TrustedRoots).await.ok()
    }
}

/// Reaches the daemon on behalf of one application.
pub struct AppClient {
    pub id: AppId,
    pub daemon: DaemonClient,
    /// Where the node has put the inputs that were prefetched and have not been used yet.
    prefetched: Mutex<FxHashMap<(Blob, Visibility), PathBuf>>,
}

impl AppClient {
    pub fn new(id: AppId, daemon: DaemonClient) -> Self {
        Self { id, daemon, prefetched: Mutex::default() }
    }

    /// Calls `with` on the node's cached copy of a blob, and again if the copy is evicted
    /// meanwhile.
    pub async fn with_cached_blob<T>(
        &self,
        blob: Blob,
        visibility: Visibility,
        with: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let prefetched = self.prefetched.lock().remove(&(blob, visibility));
        if let Some(Ok(done)) = prefetched.map(|path| with(&path)) {
            return Ok(done);
        }
        let mut tries_left = 3;
        loop {
            match with(&self.daemon.ask(Localize { app: self.id, blob, visibility }).await?) {
                Err(gone) if gone.kind() == io::ErrorKind::NotFound && tries_left > 0 => {
                    tries_left -= 1;
                }
                result => return result.context(|| "use the node's copy of an input"),
            }
        }
    }

    /// Has the node fetch the first batch of `wanted` in one call. A
    /// failure is left for the task that needs the blob to meet.
    pub async fn prefetch(&self, wanted: Vec<(Blob, Visibility)>) {
        let Some(batch @ [_, _, ..]) = batches(&wanted, |(blob, _)| blob.size).next() else {
            return;
        };
        if let Ok(paths) = self.daemon.call(Prefetch { app: self.id, blobs: batch.to_vec() }).await
        {
            let mut prefetched = self.prefetched.lock();
            if prefetched.len() > bounds::PREFETCHED_BLOBS {
                prefetched.clear();
            }
            prefetched.extend(batch.iter().copied().zip(paths));
        }
    }

    pub fn has_prefetched(&self, wanted: &(Blob, Visibility)) -> bool {
        self.prefetched.lock().contains_key(wanted)
    }

    pub async fn open_blob(&self, blob: Blob, visibility: Visibility) -> Result<File> {
        self.with_cached_blob(blob, visibility, |cached| File::open(cached)).await
    }
}

impl ReadPage for AppClient {
    async fn read_page(&self, page: Blob, visibility: Visibility) -> Result<Bytes> {
        let mut packed = Vec::new();
        let mut file = self.open_blob(page, visibility).await?.take(PAGE_BYTES as u64);
        file.read_to_end(&mut packed).context(|| "read a folder's listing")?;
        Ok(packed.into())
    }
}

#[async_trait]
impl Dial for DaemonClient {
    async fn dial(&self) -> Result<Stream> {
        let socket = UnixStream::connect(&self.socket).await.and_then(UnixStream::into_std);
        socket
            .and_then(Stream::local)
            .map_err(|error| refusal!(Unavailable, "the node is away: {error}"))
    }
}

#[derive(Clone)]
struct TunnelDialer(DaemonClient, Tunnel);

#[async_trait]
impl Dial for TunnelDialer {
    async fn dial(&self) -> Result<Stream> {
        let ((), stream) = self.0.open(self.1.clone()).await?;
        Ok(stream)
    }
}

/// Repeats `attempt` until it succeeds or fails for good.
pub async fn retry_transient<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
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
