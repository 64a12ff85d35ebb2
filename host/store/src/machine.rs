//! Raft's state machine: what a committed entry does to the keys and the term.
//!
//! The state on disk is its own snapshot, so compacting the log copies nothing. Rows are read only
//! when a follower or a backup needs them.

use std::{collections::BTreeMap, io};

use creel_model::Term;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::LeaderIdOf;
use openraft::{BasicNode, EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use redb::{Durability, ReadTransaction, ReadableTable, Table, WriteTransaction};
use serde::{Deserialize, Serialize};

use crate::disk::{DATA, Disk, DiskResult, LOG, Metadata, decode, set_metadata};
use crate::raft::{Entry, LogId, Membership, RaftCommand, Snapshot, SnapshotMeta, Types, changes};
use crate::{Change, image::Image, log};

const PROGRESS: &str = "progress";
/// Changes that add up to no more than this are applied without leaving the calling thread.
const BRIEF_BYTES: usize = 16 * 1024;

#[derive(Default, Serialize, Deserialize)]
struct Applied {
    applied: Option<LogId>,
    membership: Membership,
    term: Term,
}

impl Applied {
    fn of(transaction: &impl Metadata) -> DiskResult<Self> {
        Ok(transaction.metadata(PROGRESS)?.unwrap_or_default())
    }
}

/// Applies entries, and returns the term in force after each.
fn apply(edit: &WriteTransaction, entries: Vec<Entry>) -> DiskResult<Vec<Term>> {
    let mut progress = Applied::of(edit)?;
    let mut data = edit.open_table(DATA)?;
    let mut terms = Vec::with_capacity(entries.len());
    for Entry { log_id, payload } in entries {
        progress.applied = Some(log_id);
        match payload {
            EntryPayload::Normal(RaftCommand::Lead) => progress.term += 1,
            EntryPayload::Normal(RaftCommand::Write { term, changes }) if term == progress.term => {
                changes.iter().try_for_each(|change| make(&mut data, change))?;
            }
            EntryPayload::Membership(new) => {
                progress.membership = Membership::new(Some(log_id), new)
            }
            EntryPayload::Normal(RaftCommand::Write { .. }) | EntryPayload::Blank => {}
        }
        terms.push(progress.term);
    }
    set_metadata(edit, PROGRESS, &progress)?;
    Ok(terms)
}

/// Applies the rest of the log, committed or not, for a voter that no other will speak to again.
pub fn apply_rest(edit: &WriteTransaction) -> DiskResult {
    let (next, log) = (Applied::of(edit)?.applied.next_index(), edit.open_table(LOG)?);
    let entries = log.range(next..)?.map(|row| decode(row?.1.value()));
    apply(edit, entries.collect::<DiskResult<_>>()?).map(drop)
}

fn make(data: &mut Table<&[u8], &[u8]>, change: &Change) -> DiskResult {
    match change {
        Change::Put(key, value) => drop(data.insert(key.as_slice(), value.as_ref())?),
        Change::Delete(key) => drop(data.remove(key.as_slice())?),
        Change::DeletePrefix(prefix) => match successor(prefix) {
            Some(end) => data.retain_in(prefix.as_slice()..end.as_slice(), |_, _| false)?,
            None => data.retain_in(prefix.as_slice().., |_, _| false)?,
        },
    }
    Ok(())
}

/// The least key above all that start with `prefix`, if there is one.
fn successor(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

fn is_brief(entries: &[Entry]) -> bool {
    let mut changes = entries.iter().flat_map(changes);
    changes.clone().map(Change::size).sum::<usize>() <= BRIEF_BYTES
        && !changes.any(|change| matches!(change, Change::DeletePrefix(_)))
}

/// The state as `view` sees it. Its rows are read as they are asked for.
pub fn capture(view: &ReadTransaction) -> DiskResult<Snapshot> {
    let Applied { applied, membership, term } = Applied::of(view)?;
    let rows = view.open_table(DATA)?.range_owned(..)?.map(|row| {
        let (key, value) = row.map_err(io::Error::other)?;
        Ok((key.value().to_vec(), value.value().to_vec()))
    });
    Ok(Snapshot {
        meta: SnapshotMeta { last_log_id: applied, last_membership: membership },
        snapshot: Image { term, rows: Box::new(rows) },
    })
}

fn install(edit: &WriteTransaction, meta: SnapshotMeta, image: Image) -> DiskResult {
    edit.delete_table(DATA)?;
    let mut data = edit.open_table(DATA)?;
    for row in image.rows {
        let (key, value) = row?;
        data.insert(key.as_slice(), value.as_slice())?;
    }
    let SnapshotMeta { last_log_id: applied, last_membership: membership } = meta;
    set_metadata(edit, PROGRESS, &Applied { applied, membership, term: image.term })
}

/// Makes a new file that of a sole voter whose state is `image`. The state is in no log entry, so
/// the log starts out purged and every later voter begins with a snapshot.
pub fn initialize(edit: &WriteTransaction, id: u64, address: String, image: Image) -> DiskResult {
    let first = LogId::new(LeaderIdOf::<Types> { term: 0, node_id: id }, 0);
    let voters = BTreeMap::from([(id, BasicNode::new(address))]);
    let last_membership = Membership::new(Some(first), voters.into());
    install(edit, SnapshotMeta { last_log_id: Some(first), last_membership }, image)?;
    log::purge(edit, first)
}

#[derive(Clone)]
pub struct StateMachine(pub Disk);

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let progress = self.0.read(Applied::of).map_err(io::Error::other)?;
        Ok((progress.applied, progress.membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) = entries.try_collect().await?;
        let terms = if is_brief(&entries) {
            self.0.write_briefly(|edit| apply(edit, entries)).await
        } else {
            self.0.write(Durability::None, |edit| apply(edit, entries)).await
        };
        for (responder, term) in responders.into_iter().zip(terms.map_err(io::Error::other)?) {
            if let Some(responder) = responder {
                responder.send(term);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let meta = meta.clone();
        let installing = self.0.write(Durability::Immediate, |edit| install(edit, meta, image));
        installing.await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshot = self.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.0.read(capture).map_err(io::Error::other)
    }
}
