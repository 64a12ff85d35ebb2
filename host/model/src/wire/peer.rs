//! Passing a large input from node to node, so that it leaves the manager about once.
//!
//! A node asks the manager where to get the blob with [`FindPeer`]. If it is sent to another node,
//! it gets the blob's [range hashes](GetRangeHashes) and then sends that node a [`FetchBlob`].

use serde::{Deserialize, Serialize};

use super::NodeAddress;
use crate::token::{BlobClaims, Token};
use crate::{AppId, Blob, NodeName};

/// Asks for a node that has a blob or is getting it. The caller must have the authority to download
/// the blob, and is then offered to those who ask later. `None` sends it to the manager.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindPeer {
    pub app: AppId,
    pub blob: Blob,
    /// The nodes that the caller has tried in vain.
    pub failed: Vec<NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlobPeer {
    pub node: NodeAddress,
    pub token: Token<BlobClaims>,
    /// How many nodes the bytes pass through on their way from the manager, this one included.
    pub depth: u32,
}

/// Asks for the hash of each range of a blob, as `creel_rpc::ranges` defines them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRangeHashes {
    pub app: AppId,
    pub blob: Blob,
}

/// Asks a node for the blob that the token names. After the reply come its bytes from `offset` on,
/// unframed, as fast as that node gets them. The caller must not trust them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchBlob {
    pub token: Token<BlobClaims>,
    pub offset: u64,
}
