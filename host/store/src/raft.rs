//! The types and timings that openraft runs with.

use std::{fmt, sync::Arc, time::Duration};

use creel_model::Term;
use openraft::{SnapshotPolicy, type_config::alias};
use serde::{Deserialize, Serialize};

use crate::{Change, image::Image};

const HEARTBEAT_MS: u64 = 75;
/// A follower votes for nobody else for this long after it hears from its leader.
const LEADER_LEASE_MS: u64 = 600;
/// After that it waits a random time, from this up to [`LEADER_LEASE_MS`], before it stands for
/// election.
const ELECTION_DELAY_MS: u64 = 200;
/// How long a leader relies on its followers not voting for another. The margin allows for clocks
/// that run at different rates, and for the news to reach the manager.
pub const LEASE: Duration = Duration::from_millis(LEADER_LEASE_MS - 50);
/// A transfer that stalls fails much sooner; this only has to outlast the largest honest one.
const SNAPSHOT_MS: u64 = 24 * 60 * 60 * 1000;

openraft::declare_raft_types!(
    /// A command's response is the term in force once it has been applied.
    pub Types: D = RaftCommand, R = Term
);

pub type Metrics = openraft::RaftMetrics<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, Image>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RaftCommand {
    /// Begins the next term.
    Lead,
    /// Has no effect once a later term has begun.
    Write { term: Term, changes: Arc<Vec<Change>> },
}

impl fmt::Display for RaftCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lead => f.write_str("lead"),
            Self::Write { term, changes } => write!(f, "{} changes in term {term}", changes.len()),
        }
    }
}

/// The changes that an entry carries, if any.
pub fn changes(entry: &Entry) -> &[Change] {
    match &entry.payload {
        openraft::EntryPayload::Normal(RaftCommand::Write { changes, .. }) => changes.as_slice(),
        _ => &[],
    }
}

pub fn config() -> Arc<openraft::Config> {
    Arc::new(openraft::Config {
        cluster_name: "creel".into(),
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_DELAY_MS,
        election_timeout_max: LEADER_LEASE_MS,
        enable_pre_vote: Some(true),
        // Without this, a leader that restarts would skip the pre-vote, and depose its successor.
        enable_leader_restore: Some(false),
        backoff: Some("20ms 40ms ...200ms".into()),
        install_snapshot_timeout: SNAPSHOT_MS,
        // Entries differ in size a millionfold, so the voter compacts by bytes and not by count.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Default::default()
    })
}
