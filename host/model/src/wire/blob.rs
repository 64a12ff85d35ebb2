//! Moving blobs to and from the manager.

use serde::{Deserialize, Serialize};

use crate::{AppId, Blob};

/// Offers blobs. The reply lists, by position, those that their owner has not stored yet. The
/// caller then writes those blobs' bytes one after another, unframed, and reads a second
/// `Result<(), Refusal>`, which comes once all are durable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    /// The application whose outputs a node is uploading, or `None` for a user's own files.
    pub app: Option<AppId>,
    pub blobs: Vec<Blob>,
}

/// After the reply come the blob's bytes, unframed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The application on whose authority it is read.
    pub app: AppId,
    pub blob: Blob,
}

/// Succeeds if a [`Download`] would. A node asks before it uses a cached copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Authorize {
    pub app: AppId,
    pub blob: Blob,
}
