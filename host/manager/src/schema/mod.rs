//! Everything that the manager stores. The names of fields and variants are part of the store's
//! format, and a test compares them with a golden file. The names of types are not.
//!
//! Containers are not here: they are rebuilt from what nodes report. An application's key in each
//! table is its number.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, collections::BTreeSet, time::Duration};

use bytes::Bytes;
use creel_model::index::BatchSummary;
use creel_model::journal::Tally;
use creel_model::token::SigningKey;
use creel_model::wire::admin::{Invitee, NodeService};
use creel_model::{
    Acl, AppEnding, AppId, AppState, AttemptStatus, ClusterId, ContainerId, Content,
};
use creel_model::{GroupName, Hash, Job, JobKind, NodeName, NodeOffer, PoolName, QueueName, Time};
use creel_model::{ResultKey, ResultUsage, SecretName, SecretValue, StoredResult, Usage, UserName};
use serde::{Deserialize, Serialize};

use crate::table::Table;

pub const CLUSTER: Table<(), ClusterRecord> = Table::new(b'F');
pub const SETTINGS: Table<(), Settings> = Table::new(b'S');
/// The master keys, oldest first. The last one signs.
pub const KEYS: Table<(), Vec<KeyRecord>> = Table::new(b'K');
/// What stands for the cluster in new applications' ids, once it has been restored from a backup.
pub const INCARNATION: Table<(), ClusterId> = Table::new(b'I');
/// The number of the newest application.
pub const LAST_APP: Table<(), u64> = Table::new(b'L');

pub const APPS: Table<u64, AppRecord> = Table::new(b'a');
pub const JOBS: Table<u64, Job> = Table::new(b'b');
/// The applications that have not settled, which are all that a new manager loads.
pub const LIVE: Table<u64, ()> = Table::new(b'l');
/// The applications that have settled, by when they expire.
pub const EXPIRY: Table<(Time, u64), ()> = Table::new(b'e');
/// Applications' numbers, by their owners and idempotency keys.
pub const SUBMISSIONS: Table<(UserName, u128), u64> = Table::new(b's');
/// The pages of journals, by application and offset.
pub const JOURNALS: Table<(u64, u64), Content> = Table::new(b'j');
/// The summaries of those pages that have one. They are apart, so that a search reads no page.
pub const SUMMARIES: Table<(u64, u64), BatchSummary> = Table::new(b'i');

pub const BLOBS: Table<(UserName, Hash), BlobRecord> = Table::new(b'o');
/// The blobs that each application names, with their owner. The collector deletes all others,
/// unless a stored result needs them.
pub const ROOTS: Table<(u64, Hash), UserName> = Table::new(b'r');
pub const ACCOUNTS: Table<UserName, Account> = Table::new(b'c');
/// Stored results, by their owners and keys.
pub const RESULTS: Table<(UserName, ResultKey), StoredResult> = Table::new(b'p');
/// What it takes to evict each of those. This is apart, so that using one does not write it again.
pub const RESULT_RECORDS: Table<(UserName, ResultKey), ResultRecord> = Table::new(b'q');
/// Each user's results, by when they were last used.
pub const RESULT_AGES: Table<(UserName, (Time, ResultKey)), ()> = Table::new(b'v');
/// What each user's results cost, with the blobs that only they keep. It is not in [`ACCOUNTS`].
pub const RESULT_ACCOUNTS: Table<UserName, ResultUsage> = Table::new(b'w');
/// The blobs that each application may read and does not name: its maps' stored outputs.
pub const BORROWED: Table<(u64, Hash), UserName> = Table::new(b'y');
/// What each user has used in each queue, by the start of the hour.
pub const USAGE: Table<(Time, (UserName, QueueName)), Usage> = Table::new(b'g');

pub const NODES: Table<NodeName, NodeRecord> = Table::new(b'n');
pub const NODE_KEYS: Table<NodeName, Hash> = Table::new(b'k');
/// The nodes that pools have asked for, until they have been stopped.
pub const POOL_NODES: Table<NodeName, PoolNodeRecord> = Table::new(b'm');
/// The number in the name of the newest of those.
pub const LAST_POOL_NODE: Table<(), u64> = Table::new(b'M');
pub const USERS: Table<UserName, UserRecord> = Table::new(b'u');
pub const SECRETS: Table<UserName, BTreeMap<SecretName, SecretRecord>> = Table::new(b'x');
/// Tickets, by the hash of their secret, which itself is stored nowhere.
pub const TICKETS: Table<Hash, TicketRecord> = Table::new(b't');
/// The owners of delegation tokens, by the hash of the token.
pub const DELEGATIONS: Table<Hash, UserName> = Table::new(b'd');

/// What a cluster is given when it is founded: its id and its certificate authority.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterRecord {
    pub id: ClusterId,
    pub authority: Bytes,
    pub authority_key: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The configuration file's text.
    pub config: String,
    pub stopped: BTreeSet<QueueName>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyRecord {
    pub key: SigningKey,
    pub made: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppRecord {
    pub id: AppId,
    /// The idempotency key that it was submitted with.
    pub submission: u128,
    /// The hash of the request that it was submitted with, if its user chose the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Hash>,
    /// The idempotency key of its last retry.
    #[serde(default)]
    pub retry: Option<u128>,
    pub name: String,
    pub user: UserName,
    pub queue: QueueName,
    pub kind: JobKind,
    pub priority: i32,
    /// An administrator of its queue chose the priority.
    #[serde(default)]
    pub priority_by_administrator: bool,
    pub view: Acl,
    pub modify: Acl,
    pub submitted: Time,
    /// When it was submitted, or last retried. Its lifetime and queue timeout count from here.
    pub opened: Time,
    /// When its first attempt since `opened` started.
    pub started: Option<Time>,
    /// When it first had a container for a task since `opened`. This is saved with the next change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<Time>,
    pub phase: AppPhase,
    /// The most recent attempts, oldest first.
    pub history: Vec<AttemptStatus>,
    /// When the attempts that count against it failed.
    pub failures: Vec<Time>,
    /// How many attempts a crash has ended.
    pub crashes: u32,
    pub tasks: u64,
    pub tracking: String,
    pub journal: JournalSummary,
    /// What its owner's account is charged for its job and journal, apart from their blobs.
    pub bytes: u64,
    #[serde(default)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AppPhase {
    /// The application waits for its next attempt's first container.
    Waiting,
    Running(Attempt),
    /// It has ended, and the attempt's first container has yet to report its output.
    Stopping(Attempt, Verdict),
    /// It has ended, and its journal is complete.
    Settled(Verdict),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub container: ContainerId,
    pub node: NodeName,
    /// What the master declared. It takes effect when the master has exited.
    pub finish: Option<Finish>,
    /// The master stopped responding, and is being killed for it.
    pub hung: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub exit_code: u8,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub state: AppState,
    pub ending: AppEnding,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct JournalSummary {
    pub batches: u64,
    /// The bytes in all of the journal's pages.
    pub size: u64,
    /// How many batches it held at the last `creel retry`.
    pub retried_at: u64,
    pub tally: Tally,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BlobRecord {
    pub size: u64,
    /// When it was uploaded, until an application first names it.
    pub unnamed_since: Option<Time>,
    /// The pack that holds it, or `None` if it is an object of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<Hash>,
    /// How many stored results need it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub results: u64,
    /// Whether it is charged in [`RESULT_ACCOUNTS`], because no application names it any more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_charged_to_results: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResultRecord {
    /// When it was saved or last reused.
    pub used: Time,
    /// What its rows cost, apart from its blobs.
    pub bytes: u64,
    pub blobs: Vec<Hash>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Account {
    /// How many of the user's applications are on record.
    pub apps: u64,
    /// The cost of the user's blobs, jobs and journals.
    pub bytes: u64,
}

impl Account {
    pub fn of_bytes(bytes: u64) -> Self {
        Self { apps: 0, bytes }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub offer: NodeOffer,
    pub service: NodeService,
    /// When it was last heard from, if it is lost.
    pub lost: Option<Time>,
    /// Whether `lost` is only when a manager took over, and never heard from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unheard: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolName>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PoolNodeRecord {
    pub pool: PoolName,
    pub stage: PoolNodeStage,
    pub asked: Time,
    /// What `start` printed, once it has succeeded.
    pub handle: Option<String>,
    /// The pool's `stop` and `start-timeout` when the node was asked for. They outlast the pool.
    pub stop: Vec<String>,
    pub command_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PoolNodeStage {
    /// The node is given up if it has not joined by this time.
    Pending(Time),
    Joined,
    Stopping,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UserRecord {
    pub groups: Vec<GroupName>,
    pub administrator: bool,
    /// The hashes of the user's keys, oldest first.
    pub keys: Vec<Hash>,
    pub delegations: Vec<DelegationRecord>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DelegationRecord {
    pub hash: Hash,
    pub life: Duration,
    pub expires: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TicketRecord {
    pub invitee: Invitee,
    pub uses: u32,
    pub expires: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SecretRecord {
    pub value: SecretValue,
    pub set: Time,
}
