//! Finding and saving a user's stored results.
//!
//! A runner sends its calls to the manager through its daemon. An embedded cluster's daemon answers
//! them itself, from a folder that outlasts the cluster.

use serde::{Deserialize, Serialize};

use crate::{AppId, Blob, ResultKey, ResultLimits, StoredResult};

/// From a node that runs the application. The reply has an answer for each of the first keys: at
/// least one, and as many as fit in a batch. A result is given only if it fits the limits and its
/// blobs are intact, and the application may then read those.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindResults {
    pub app: AppId,
    pub keys: Vec<ResultKey>,
    pub limits: ResultLimits,
}

/// From a node that runs the application, once it has uploaded the results' blobs. Each result
/// replaces any that has its key. One that there is no room for is left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveResults {
    pub app: AppId,
    pub results: Vec<(ResultKey, StoredResult)>,
}

/// Returns the caller's own results for the first keys, as [`FindResults`] does. It changes nothing,
/// and checks neither limits nor blobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeekResults(pub Vec<ResultKey>);

/// Returns a blob of one of the caller's own results, of up to
/// [`BATCH_BYTES`](crate::bounds::BATCH_BYTES).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadResultBlob {
    pub key: ResultKey,
    pub blob: Blob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeasureResults;

/// Forgets all of the caller's results. Applications keep theirs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClearResults;
