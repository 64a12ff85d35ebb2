//! Raft's log and vote, kept on the [`Disk`]. It knows nothing of what an entry means.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    io,
    ops::{Bound, RangeBounds},
    sync::Arc,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use creel_model::{Result, codec, units::MIB};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use redb::{Durability, ReadableTable, ReadableTableMetadata, WriteTransaction};

use crate::Change;
use crate::disk::{Disk, DiskResult, LOG, Metadata, decode, set_metadata};
use crate::raft::{Entry, LogId, Types, Vote, changes};

const VOTE: &str = "vote";
const PURGED: &str = "purged";
/// The log holds from one to two times this much, which a follower may lag by without needing a
/// snapshot.
pub const SEGMENT_BYTES: u64 = 8 * MIB;
/// Added to each entry's size, so that a segment of tiny entries is still quick to purge.
const ENTRY_BYTES: u64 = 4096;
/// A follower is sent entries until they add up to this much.
const BATCH_BYTES: u64 = 2 * MIB;

fn size(entry: &Entry) -> u64 {
    ENTRY_BYTES + changes(entry).iter().map(Change::size).sum::<usize>() as u64
}

/// Removes the entries up to and including `last`.
pub fn purge(edit: &WriteTransaction, last: LogId) -> DiskResult {
    edit.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
    set_metadata(edit, PURGED, &last)
}

/// What has been done to the log but may not be on disk yet. openraft sends no heartbeats while it
/// waits for its log, so neither appending nor purging makes it wait.
#[derive(Clone, Default)]
struct PendingWrites {
    appended: BTreeMap<u64, Entry>,
    purged: Option<LogId>,
}

#[derive(Clone)]
pub struct Log {
    disk: Disk,
    queued: Arc<Mutex<PendingWrites>>,
    /// The size of the newest segment.
    segment: Arc<AtomicU64>,
}

impl Log {
    pub fn open(disk: Disk) -> Result<Self> {
        let size = disk.read(|view| {
            let log = view.open_table(LOG)?;
            Ok(log.len()? * ENTRY_BYTES + log.stats()?.stored_bytes())
        })?;
        Ok(Self { disk, queued: Arc::default(), segment: Arc::new(size.into()) })
    }

    /// Starts a new segment if the newest is full, and says whether it did.
    pub fn roll_segment(&self) -> bool {
        self.segment
            .fetch_update(Relaxed, Relaxed, |size| (size > SEGMENT_BYTES).then_some(0))
            .is_ok()
    }

    /// The entries in `range`, up to the one that takes their size past `budget`.
    fn entries(&self, range: impl RangeBounds<u64>, mut budget: u64) -> io::Result<Vec<Entry>> {
        // An entry leaves memory only once it is on disk, so looking in this order misses none.
        let PendingWrites { mut appended, purged } = self.queued.lock().clone();
        let first = purged.next_index();
        appended.retain(|index, _| *index >= first && range.contains(index));
        let start = match range.start_bound().cloned() {
            Bound::Included(start) => start.max(first),
            Bound::Excluded(before) => before.saturating_add(1).max(first),
            Bound::Unbounded => first,
        };
        let end = appended.keys().next().map_or(range.end_bound(), Bound::Excluded).cloned();
        let entries = self.disk.read(|view| {
            let log = view.open_table(LOG)?;
            let written = log.range((Bound::Included(start), end))?;
            let written = written.map(|row| decode(row?.1.value()));
            let mut entries = Vec::new();
            for entry in written.chain(appended.into_values().map(Ok)) {
                let entry = entry?;
                budget = budget.saturating_sub(size(&entry));
                entries.push(entry);
                if budget == 0 {
                    break;
                }
            }
            Ok(entries)
        });
        entries.map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.entries(range, u64::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.entries(start..end, BATCH_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.disk.read(|view| view.metadata(VOTE)).map_err(io::Error::other)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let PendingWrites { appended, purged } = self.queued.lock().clone();
        let state = self.disk.read(|view| {
            let log = view.open_table(LOG)?;
            let written = log.last()?.map(|row| decode::<Entry>(row.1.value())).transpose()?;
            let last_purged_log_id = purged.or(view.metadata(PURGED)?);
            let last = appended.values().next_back().or(written.as_ref());
            let last_log_id = last.map(|entry| entry.log_id).max(last_purged_log_id);
            Ok(LogState { last_purged_log_id, last_log_id })
        });
        state.map_err(io::Error::other)
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        let saving =
            self.disk.write(Durability::Immediate, move |edit| set_metadata(edit, VOTE, &vote));
        saving.await.map_err(io::Error::other)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().map(|it| (it.log_id.index, it)).collect();
        let last = entries.last().map(|(index, _)| *index);
        self.segment.fetch_add(entries.iter().map(|(_, entry)| size(entry)).sum(), Relaxed);
        self.queued.lock().appended.extend(entries.iter().cloned());

        let write = move |edit: &WriteTransaction| {
            let mut log = edit.open_table(LOG)?;
            for (index, entry) in entries {
                log.insert(index, codec::encode(&entry).as_slice())?;
            }
            Ok(())
        };
        let queued = self.queued.clone();
        self.disk.queue(Durability::Immediate, write, move |outcome| {
            queued.lock().appended.retain(|index, _| Some(*index) > last);
            flushed.io_completed(outcome.map_err(io::Error::other));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let truncating = self.disk.write(Durability::Immediate, move |edit| {
            Ok(edit.open_table(LOG)?.retain_in(last.next_index().., |_, _| false)?)
        });
        truncating.await.map_err(io::Error::other)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.queued.lock().purged = Some(last);
        // The disk remembers a failure, and reports it to the next write.
        self.disk.queue(Durability::None, move |edit| purge(edit, last), drop);
        Ok(())
    }
}
