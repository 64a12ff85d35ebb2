//! A replicated, ordered key-value store: openraft over redb.
//!
//! One voter or several run the same code. The leading voter holds a *term*, which is a counter in
//! the replicated state and not Raft's own term. A voter begins one by committing an increment, so
//! by then it has applied all that came before; and each write names its term, so one that arrives
//! late is skipped by every voter alike.
//!
//! Keys and values are opaque here: this crate knows nothing of Creel's tables, nor of how a peer
//! is reached or trusted.

mod bootstrap;
mod disk;
mod image;
mod log;
mod machine;
mod peers;
mod raft;
mod serve;
mod syncs;
#[cfg(test)]
mod tests;
mod voter;
mod voters;

use std::{
    ops::{ControlFlow, RangeBounds},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use creel_model::{Refusal, Result, Term, refuse, units::MIB, units::Size};
use creel_rpc::Stream;
use redb::ReadableTable;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::syncs::SyncSwitch;
use self::{disk::Disk, image::Image, voter::Voter};

/// The version of the layout of stored data and of backups.
/// In format 2, a blob may be in a pack, which a reader of format 1 would delete as garbage.
pub const FORMAT: u32 = 2;
/// The most that the keys and values of one commit may add up to.
pub const COMMIT_BYTES: usize = 128 * MIB as usize;
/// The cluster may have begun more terms after a backup was taken, and its nodes remember them.
const TERMS_SKIPPED_BY_RESTORE: Term = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Put(#[serde(with = "serde_bytes")] Vec<u8>, Bytes),
    Delete(#[serde(with = "serde_bytes")] Vec<u8>),
    DeletePrefix(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Change {
    /// An upper bound on the size of this change when it is encoded.
    pub fn size(&self) -> usize {
        const FRAMING: usize = 24;
        match self {
            Self::Put(key, value) => FRAMING + key.len() + value.len(),
            Self::Delete(key) | Self::DeletePrefix(key) => FRAMING + key.len(),
        }
    }
}

/// How one voter reaches another.
#[async_trait]
pub trait Network: Send + Sync {
    /// A new stream whose far end is handed to [`Store::serve`].
    async fn dial(&self, address: &str) -> Result<Stream>;
}

/// What to do with a folder that holds no state yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Found a cluster of one voter.
    Found,
    /// Wait for a leader to call [`Store::add_voter`].
    Join,
}

pub struct Options {
    pub dir: PathBuf,
    /// Where other voters reach this one.
    pub address: String,
    pub start: Start,
    pub network: Arc<dyn Network>,
    pub syncs: SyncSwitch,
}

/// One voter's view of its place in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VoterStatus {
    /// Set while this voter leads and has applied every earlier commit. It is cleared before
    /// another voter can be elected, and each time that it is set it is greater.
    pub leading: Option<Term>,
    /// Whether this is one of the voters.
    pub votes: bool,
    /// The voters' addresses, in order.
    pub voters: Vec<String>,
    /// Why this voter has stopped for good.
    pub failure: Option<Refusal>,
}

/// One voter. Clones share it.
#[derive(Clone)]
pub struct Store {
    voter: Arc<Voter>,
    _supervisor: Arc<AbortOnDropHandle<()>>,
}

impl Store {
    /// Opens a folder, which no other process may have open. A sole voter is leading on return.
    pub async fn open(options: Options) -> Result<Self> {
        let Options { dir, address, start, network, syncs } = options;
        let founder = (start == Start::Found).then(|| address.clone());
        let disk = disk::blocking(move || bootstrap::open(&dir, founder, &syncs)).await?;
        Self::start(disk, address, network).await
    }

    async fn start(disk: Disk, address: String, network: Arc<dyn Network>) -> Result<Self> {
        let voter = Arc::new(Voter::start(disk, address, network).await?);
        let supervisor = AbortOnDropHandle::new(tokio::spawn(voter.clone().supervise()));
        let store = Self { voter, _supervisor: Arc::new(supervisor) };
        if let Err(failure) = store.voter.ready().await {
            store.close().await;
            return Err(failure);
        }
        Ok(store)
    }

    /// Whether `dir` holds a voter's state.
    pub fn exists(dir: &Path) -> bool {
        dir.join(disk::FILE).exists()
    }

    /// This voter's id, drawn at random when its folder was made.
    pub fn id(&self) -> u64 {
        self.voter.id
    }

    pub fn standing(&self) -> watch::Receiver<VoterStatus> {
        self.voter.standing.subscribe()
    }

    /// Waits until this voter's present status is on disk. A change of status is published before
    /// it is written.
    pub async fn sync(&self) -> Result<()> {
        self.voter.disk.write(redb::Durability::Immediate, |_| Ok(())).await
    }

    /// Whether `term` leads at this instant. Unlike [`Self::standing`], this is right even in a
    /// process that has just woken from a long pause. Once it has said no, that term is over.
    pub fn leads(&self, term: Term) -> bool {
        self.voter.leads(term)
    }

    /// Makes all of `changes`, in order, or none. On return they are durable on a quorum and can
    /// be read here.
    ///
    /// A term that no longer leads is refused as unavailable, without effect. So is one that ends
    /// during the call, but then the changes may have been made: that is settled before the next
    /// term begins.
    pub async fn commit(&self, term: Term, changes: Vec<Change>) -> Result<()> {
        self.commit_and_notify(term, changes, || ()).await
    }

    /// Like [`Self::commit`], but may call `on_durable` earlier: once no failure can undo the
    /// changes, and before they can be read.
    pub async fn commit_and_notify(
        &self,
        term: Term,
        changes: Vec<Change>,
        on_durable: impl FnOnce(),
    ) -> Result<()> {
        let size: usize = changes.iter().map(Change::size).sum();
        if size > COMMIT_BYTES {
            let (size, limit) = (Size(size as u64), Size(COMMIT_BYTES as u64));
            refuse!(Limit, "{size} is too much to store at once; the limit is {limit}");
        }
        self.voter.commit(term, changes, on_durable).await
    }

    /// Reads this voter's copy, which may lag unless it is leading.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.voter.disk.read(|view| {
            let data = view.open_table(disk::DATA)?;
            Ok(data.get(key)?.map(|value| Bytes::copy_from_slice(value.value())))
        })
    }

    /// Visits the keys in `range` and their values, as they all stood at one moment.
    pub fn scan(
        &self,
        range: impl RangeBounds<Vec<u8>>,
        reverse: bool,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let bounds = (range.start_bound().map(Vec::as_slice), range.end_bound().map(Vec::as_slice));
        self.voter.disk.read(|view| {
            let data = view.open_table(disk::DATA)?;
            let mut rows = data.range(bounds)?;
            while let Some(row) = if reverse { rows.next_back() } else { rows.next() } {
                let (key, value) = row?;
                if visit(key.value(), value.value()).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Answers another voter until it ends the stream. The caller has checked who it is.
    pub async fn serve(&self, stream: Stream) {
        if let Err(why) = serve::serve(&self.voter, stream).await {
            tracing::debug!("a stream from another manager ended: {why}");
        }
    }

    /// Writes the state as it stands to a private file, and returns the file's size. It blocks.
    pub fn backup(&self, path: &Path) -> Result<u64> {
        self.voter.disk.read(machine::capture)?.snapshot.save(path)
    }

    /// Fills a folder that holds no state from a backup, or from a stopped voter's folder. It
    /// blocks. The folder then opens as a cluster of one new voter, in a term above the source's.
    pub fn restore(dir: &Path, source: &Path) -> Result<()> {
        let mut image = match source.is_dir() {
            true => bootstrap::salvage(source, dir.parent().unwrap_or(dir))?,
            false => Image::load(source)?,
        };
        // Two restores from one backup must not share terms either, since ids are made of them.
        let spread = u64::from_le_bytes(creel_os::random()) % TERMS_SKIPPED_BY_RESTORE;
        image.term += TERMS_SKIPPED_BY_RESTORE + spread;
        bootstrap::restore(dir, image)
    }

    /// Stops this voter and releases its folder.
    pub async fn close(&self) {
        self.voter.close().await;
    }
}

/// Refuses data that a later release wrote.
fn check_format(what: impl std::fmt::Display, format: u32) -> Result<()> {
    if format > FORMAT {
        refuse!(
            Invalid,
            "{what} has format version {format}, and this release reads up to version {FORMAT}\n\
             help: use the release of Creel that wrote it, or a later one"
        );
    }
    Ok(())
}
