//! Fetches a large input, from another node if the manager knows of one that has it.
//!
//! The blob is written in order, a range at a time, to a partial file that outlives a broken
//! transfer and even the daemon. So whenever a source fails, the next one goes on from the same
//! place. A range from another node is checked before it is written, and the whole is checked before
//! it enters the cache.

use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, fs::File, sync::Arc, time::Duration};

use bytes::Bytes;
use creel_auth::Member;
use creel_model::wire::peer::{BlobPeer, FetchBlob, FindPeer, GetRangeHashes};
use creel_model::{
    Blob, Context, Hash, NodeName, Refusal, RefusalKind, Result, Visibility, refusal,
};
use creel_rpc::ranges::{self, RANGE_BYTES};
use creel_rpc::{Calls, blob};
use tokio::{sync::watch, time::Instant};

use crate::{daemon::Daemon, layout::Scope};

/// A peer has this long, times its depth in the tree, for each [`RANGES_PER_TIMEOUT`] ranges. When a
/// node stalls, those that it feeds therefore find another source before those that they feed give
/// up on them.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
const RANGES_PER_TIMEOUT: usize = 4;
/// The pause before the manager or the blob store is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Puts a verified copy of `blob` at `path`, whose lock in the cache the caller holds. It waits out
/// an outage of the manager or the blob store.
pub async fn fetch(daemon: &Daemon, scope: Scope<'_>, blob: Blob, path: &Path) -> Result<()> {
    let partial = PartialFile::open(daemon, scope, blob)?;
    let leftover = partial.file.metadata().context(|| "measure a partial input")?.len();
    let _room = daemon.disk.reserve(blob.size.saturating_sub(leftover))?;
    daemon.cache.count(|vitals| &mut vitals.fetches);
    tracing::debug!(app = %scope.app, blob = %blob.hash, size = blob.size, "fetching");
    let mut transfer = Transfer {
        daemon,
        scope,
        blob,
        file: partial.file.clone(),
        has_leftover: leftover > 0,
        // The download is listed before the manager hears of it, and sends other nodes here.
        written: daemon.downloads.add(scope.app, blob, &partial.file),
        received: Vec::new(),
        expected: Vec::new(),
        failed: Vec::new(),
        from_manager: 0,
        from_peers: 0,
    };
    while let Err(why) = transfer.run().await {
        if !why.is_transient() {
            // On a full disk, what has been written could keep the node out of service.
            if why.kind == RefusalKind::MachineFault {
                fs::remove_file(&partial.path).ok();
            }
            return Err(why);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    let Transfer { from_manager, from_peers, .. } = transfer;
    tracing::debug!(blob = %blob.hash, from_manager, from_peers, "fetched a large input");
    if let Err(damaged) = ranges::check(blob, &transfer.received) {
        fs::remove_file(&partial.path).ok();
        return Err(damaged);
    }
    creel_os::create_private_folder(path.parent().unwrap_or(path)).map_err(machine_fault)?;
    let placed = fs::rename(&partial.path, path);
    placed.context(|| format!("write {}", path.display())).map_err(machine_fault)
}

fn machine_fault(why: Refusal) -> Refusal {
    why.of_kind(RefusalKind::MachineFault)
}

/// The file that a blob is downloaded to. If it is still there when this is dropped, the cache keeps
/// it for a later download, and may evict it like any other file.
struct PartialFile<'a> {
    daemon: &'a Daemon,
    scope: Scope<'a>,
    path: PathBuf,
    file: Arc<File>,
}

impl<'a> PartialFile<'a> {
    fn open(daemon: &'a Daemon, scope: Scope<'a>, blob: Blob) -> Result<Self> {
        let path = daemon.layout.partial_blob(scope, blob.hash);
        daemon.cache.release(&path);
        creel_os::create_private_folder(path.parent().unwrap_or(&path)).map_err(machine_fault)?;
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).mode(0o600).open(&path);
        let file = file.context(|| format!("write {}", path.display())).map_err(machine_fault)?;
        Ok(Self { daemon, scope, path, file: file.into() })
    }
}

impl Drop for PartialFile<'_> {
    fn drop(&mut self) {
        // The state stays locked, so that the application cannot end before the cache has the file.
        let state = self.daemon.state.lock();
        let is_wanted = self.scope.visibility != Visibility::Application
            || state.containers.user_of(self.scope.app).is_some();
        match fs::metadata(&self.path) {
            Ok(file) if file.len() > 0 && is_wanted => {
                self.daemon.cache.adopt(&self.path, file.len())
            }
            _ => self.daemon.cache.remove(&self.path),
        }
    }
}

struct Transfer<'a> {
    daemon: &'a Daemon,
    scope: Scope<'a>,
    blob: Blob,
    file: Arc<File>,
    /// Whether the file has bytes from an earlier download that are yet to be checked.
    has_leftover: bool,
    /// Tells the nodes that this one feeds how much of the file they may read.
    written: watch::Sender<u64>,
    /// The hashes of the ranges that are in the file.
    received: Vec<Hash>,
    /// The hashes of all the ranges. This stays empty while every byte comes from the manager, which
    /// would have to read the blob once more for them.
    expected: Vec<Hash>,
    failed: Vec<NodeName>,
    from_manager: u64,
    from_peers: u64,
}

impl Transfer<'_> {
    /// Fills the file. After an error this may be called again.
    async fn run(&mut self) -> Result<()> {
        if self.has_leftover {
            self.load_expected().await?;
            self.check_leftover().await?;
            self.has_leftover = false;
        }
        while self.offset() < self.blob.size {
            let find =
                FindPeer { app: self.scope.app, blob: self.blob, failed: self.failed.clone() };
            let Some(peer) = self.daemon.managers.call(find).await? else {
                return self.read_from_manager().await;
            };
            if self.expected.is_empty() {
                // The manager may hash the blob for longer than the peer's token lasts.
                self.load_expected().await?;
                continue;
            }
            let name = peer.node.name.clone();
            if let Err(why) = self.read_from_peer(peer).await? {
                tracing::warn!(blob = %self.blob.hash, "gave up on node {name}: {}", why.cause());
                self.failed.push(name);
            }
        }
        Ok(())
    }

    fn offset(&self) -> u64 {
        self.blob.size.min(self.received.len() as u64 * RANGE_BYTES)
    }

    fn next_length(&self) -> usize {
        ranges::length(self.blob, self.offset())
    }

    async fn load_expected(&mut self) -> Result<()> {
        if self.expected.is_empty() {
            let get = GetRangeHashes { app: self.scope.app, blob: self.blob };
            self.expected = self.daemon.managers.call(get).await?;
        }
        Ok(())
    }

    /// Keeps the file's ranges up to the first that is wrong. The file was never synced, so a crash
    /// may have left anything in it.
    async fn check_leftover(&mut self) -> Result<()> {
        while self.offset() < self.blob.size {
            let file = self.file.clone();
            let (index, offset, length) = (self.received.len(), self.offset(), self.next_length());
            let hash = tokio::task::spawn_blocking(move || {
                creel_os::read_range(&file, offset, length).map(|range| ranges::hash(index, &range))
            });
            match hash.await {
                Ok(Ok(hash)) if self.expected.get(index) == Some(&hash) => self.advance(hash),
                _ => break,
            }
        }
        self.file.set_len(self.offset()).context(|| "shorten a partial input")
    }

    async fn read_from_manager(&mut self) -> Result<()> {
        let managers = &self.daemon.managers;
        let mut stream = blob::resume(managers, self.scope.app, self.blob, self.offset()).await?;
        while self.offset() < self.blob.size {
            let range = blob::read_exactly(&mut stream.reader, self.next_length()).await?;
            self.from_manager += range.len() as u64;
            self.append(range).await??;
        }
        Ok(())
    }

    /// The inner error is the peer's failure, and the outer one is this node's own.
    async fn read_from_peer(&mut self, peer: BlobPeer) -> Result<Result<()>> {
        let BlobPeer { node, token, depth } = peer;
        let (daemon, offset) = (self.daemon, self.offset());
        let mut time_left = PEER_TIMEOUT * depth;
        let open = async {
            let address = node.address.to_string();
            let mut stream = daemon.peers.dial(&address, Member::Node(node.name)).await?;
            stream.call(FetchBlob { token, offset }).await.map(|()| stream)
        };
        let mut stream = match within(&mut time_left, open).await {
            Ok(stream) => stream,
            Err(why) => return Ok(Err(why)),
        };
        while self.offset() < self.blob.size {
            let read = blob::read_exactly(&mut stream.reader, self.next_length());
            let appended = match within(&mut time_left, read).await {
                Ok(range) => {
                    self.from_peers += range.len() as u64;
                    self.append(range).await?
                }
                Err(why) => Err(why),
            };
            if appended.is_err() {
                return Ok(appended);
            }
            if self.received.len().is_multiple_of(RANGES_PER_TIMEOUT) {
                time_left = PEER_TIMEOUT * depth;
            }
        }
        Ok(Ok(()))
    }

    /// Writes the next range. The inner error says that it is not the expected one.
    async fn append(&mut self, range: Bytes) -> Result<Result<()>> {
        let (file, index, offset) = (self.file.clone(), self.received.len(), self.offset());
        let expected = self.expected.get(index).copied();
        let write = tokio::task::spawn_blocking(move || {
            let hash = ranges::hash(index, &range);
            let is_right = expected.is_none_or(|expected| expected == hash);
            is_right.then(|| file.write_all_at(&range, offset).map(|()| hash)).transpose()
        });
        let writing = || "write a downloaded file";
        let hash = write.await.context(writing)?.context(writing)?;
        Ok(hash.map(|hash| self.advance(hash)).ok_or_else(|| {
            refusal!(Failed, "the bytes at {offset} of blob {} do not match it", self.blob.hash)
        }))
    }

    fn advance(&mut self, hash: Hash) {
        self.received.push(hash);
        self.written.send_replace(self.offset());
    }
}

/// Waits for a peer, and takes the wait off `time_left`. This node's own work is not counted.
async fn within<T>(time_left: &mut Duration, wait: impl Future<Output = Result<T>>) -> Result<T> {
    let start = Instant::now();
    let result = tokio::time::timeout(*time_left, wait).await;
    *time_left = time_left.saturating_sub(start.elapsed());
    result.map_err(|_| refusal!(Unavailable, "it is too slow"))?
}
