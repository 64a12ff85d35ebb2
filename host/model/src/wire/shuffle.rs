//! Finding and reading the data of a MapReduce: its inputs, and its kept outputs.
//!
//! A runner keeps an output as the file [`kept_path`], and then tells its daemon with [`Kept`]. To
//! read another node's, it sends [`Gather`] to its daemon, which asks the manager's permission with
//! [`AskToFetch`] and then sends that node a [`Fetch`].

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::NodeAddress;
use crate::token::{FetchClaims, Token};
use crate::{AppId, Hash, KeptId, NodeName, Object, QueueName};

/// The folder of kept outputs, inside a runner's folder.
pub const KEPT: &str = "kept";

pub fn kept_path(app: AppId, id: KeptId) -> PathBuf {
    Path::new(KEPT).join(format!("{app}.{id:016x}"))
}

/// Tells the daemon of an output that the runner has written. If the daemon refuses it, the runner
/// removes the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub app: AppId,
    pub id: KeptId,
    pub size: u64,
}

/// Asks the runner's daemon for outputs that a node keeps. The answer is the same as to a
/// [`Fetch`]. `NotFound` means that the node is gone or cannot be reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gather {
    pub app: AppId,
    pub node: NodeName,
    pub partition: u32,
    pub outputs: Vec<KeptId>,
}

/// Asks the manager for a token to fetch from `node`. The caller must be a node that runs the
/// application. `NotFound` means that `node` is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AskToFetch {
    pub app: AppId,
    pub node: NodeName,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchAccess {
    pub node: NodeAddress,
    pub token: Token<FetchClaims>,
}

/// Asks a node for one partition of some outputs. After the reply comes an `Option<u64>` frame for
/// each output: `None` if it is not there, else how many unframed bytes follow, which are that
/// partition as a sorted run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub token: Token<FetchClaims>,
    pub partition: u32,
    pub outputs: Vec<KeptId>,
}

/// Asks which nodes have fetched each of the caller's blobs lately.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locate(pub Vec<Hash>);

/// Lists the object at `url`, or else those below it or those that match it as a pattern, if the
/// queue allows that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListObjects {
    pub queue: Option<QueueName>,
    pub url: String,
}

/// Reads an object in S3, for a node that runs the application. After the reply come the object's
/// bytes from `offset` on, unframed, for as long as the caller reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadObject {
    pub app: AppId,
    pub object: Object,
    pub offset: u64,
}
