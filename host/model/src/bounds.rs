//! Fixed limits on what a tenant can make grow. Those that an operator can change are in
//! [`crate::config::Limits`].

use crate::units::{GIB, KIB, MIB};

/// One frame on any stream.
pub const FRAME_BYTES: usize = 16 * MIB as usize;
/// The name of a user, group, node, rack or label, or one part of a queue's.
pub const NAME_BYTES: usize = 64;
pub const QUEUE_DEPTH: usize = 8;
/// An application's name, and a master's tracking text.
pub const TITLE_BYTES: usize = KIB as usize;
/// A diagnostic: why a task or an application failed.
pub const MESSAGE_BYTES: usize = 16 * KIB as usize;
/// A `creel call`, and its answer.
pub const CALL_BYTES: usize = 64 * KIB as usize;
/// A path inside a task's working directory.
pub const PATH_BYTES: usize = 4 * KIB as usize;
/// A file or stream up to this size travels inside messages; a larger one is a blob.
pub const INLINE_BYTES: usize = 32 * KIB as usize;
/// Writers close a page of tasks, files or journal entries once it holds this much.
pub const PAGE_TARGET_BYTES: usize = MIB as usize;
/// Readers refuse a page that unpacks to more than this.
pub const PAGE_BYTES: usize = 16 * MIB as usize;
/// The ranges of tasks in the summary of one batch of a journal.
pub const SUMMARY_RANGES: usize = 8;
/// The outputs that such a summary names. A batch with more is read in the search for any output.
pub const SUMMARY_OUTPUTS: usize = 16_384;
/// An encoded job. Its tasks and its folders' listings are in pages, which do not count.
pub const JOB_BYTES: usize = 4 * MIB as usize;
/// The encoded jobs of all of one user's applications that have not ended.
pub const UNFINISHED_JOB_BYTES: u64 = 512 * MIB;
pub const STEPS_PER_JOB: usize = 1000;
pub const TASKS_PER_JOB: u64 = 10_000_000;
/// Blobs submitted with one job.
pub const BLOBS_PER_JOB: usize = 200_000;
/// The blobs in one batch, which is stored as one pack or downloaded in one call.
pub const BATCH_BLOBS: usize = 256;
/// The size of a batch of several blobs.
pub const BATCH_BYTES: u64 = 8 * MIB;
/// An embedded cluster links a file of this size or more. A smaller one is copied into a pack,
/// which costs less than a sync of its own.
pub const LINK_BYTES: u64 = 256 * KIB;
/// Nodes pass blobs of these sizes to each other. A smaller one is not worth the calls, and the
/// range hashes of a larger one would not fit in a frame.
pub const PEER_BLOB_BYTES: std::ops::RangeInclusive<u64> = 16 * MIB..=256 * GIB;
/// The maps of one MapReduce, and the objects in one listing of S3.
pub const SPLITS: usize = 50_000;
/// The files that share one split.
pub const FILES_PER_SPLIT: usize = 1000;
/// The partitions of a kept output, and so the reducers of a MapReduce.
pub const PARTITIONS: u32 = 10_000;
/// The keys that one task samples.
pub const SAMPLED_KEYS: u32 = 10_000;
/// The blobs whose authority is checked in one call.
pub const AUTHORIZED_BLOBS: usize = 4096;
/// An encoded stored result. A batch of results is closed once it holds this much.
pub const RESULT_BYTES: usize = 2 * MIB as usize;
pub const BLOBS_PER_RESULT: usize = 10_000;
/// The results that are looked up or saved in one call.
pub const RESULTS_PER_CALL: usize = 256;
/// A lookup ends with the result that brings the blobs which it must verify to this size.
pub const VERIFIED_BYTES: u64 = 256 * MIB;
/// The files, folders, variables and outputs in one task's key.
pub const KEYED_NAMES: usize = 2_000_000;
/// A cluster forgets a result that has not been used for this long.
pub const RESULT_LIFE: std::time::Duration = std::time::Duration::from_secs(30 * 24 * 60 * 60);
/// A result's time of last use is written again only once it is this old.
pub const RESULT_AGE_STEP: std::time::Duration = std::time::Duration::from_secs(60);
/// Entries in one ACL, label list, locality list or blacklist.
pub const LIST_ENTRIES: usize = 1000;
/// A master's requests that are not yet met in full.
pub const OPEN_REQUESTS: usize = 10_000;
pub const RETRIES: u32 = 1000;
/// A task that was running in this many crashes fails.
pub const CRASHES: u32 = 5;
/// Streams that one user's connection may have open.
pub const STREAMS_PER_CONNECTION: u32 = 256;
/// Connections that one user may have open. Peers with no certificate together get this many too.
pub const CONNECTIONS_PER_USER: usize = 1024;
/// Streams that one connection has open on its local socket. Further ones go over QUIC.
pub const LOCAL_STREAMS_PER_CONNECTION: usize = 16;
/// Streams that one user may have open on local sockets, each of which costs file descriptors.
pub const LOCAL_STREAMS_PER_USER: usize = 256;
/// Uploads and downloads that one user may have under way. More wait.
pub const TRANSFERS_PER_USER: usize = 128;
/// Secrets that one user may keep, and the size of each.
pub const SECRETS_PER_USER: usize = 100;
pub const SECRET_BYTES: usize = 32 * KIB as usize;
/// Keys that one user may hold. A further login displaces the oldest.
pub const KEYS_PER_USER: usize = 100;
/// Delegation tokens that one user may hold.
pub const TOKENS_PER_USER: usize = 1000;
/// The longest that a delegation token lasts without being renewed.
pub const TOKEN_LIFE: std::time::Duration = std::time::Duration::from_secs(90 * 24 * 60 * 60);

/// A pool's name leaves room for the number that makes it a node's.
pub const POOL_NAME_BYTES: usize = NAME_BYTES / 2;
pub const NODES_PER_POOL: u32 = 10_000;
