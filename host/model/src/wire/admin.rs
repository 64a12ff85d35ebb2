//! What administrators ask of the manager.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{GroupName, Hash, NodeName, PoolNodeSpec, QueueName, Time, UserName, token::Secret};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invite {
    pub invitee: Invitee,
    pub uses: u32,
    pub life: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Invitee {
    /// Joining sets the user's groups and adds a key; keys from earlier logins keep working.
    User {
        name: UserName,
        groups: Vec<GroupName>,
        administrator: bool,
    },
    Node,
    Manager,
    /// The one node of this name, which a pool is starting.
    PoolNode(NodeName),
}

/// What a ticket holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    pub managers: Vec<String>,
    /// The hash of the cluster authority's certificate.
    pub pin: Hash,
    pub secret: Secret,
    #[serde(default)]
    pub pool_node: Option<PoolNodeSpec>,
}

/// Withdraws every key, ticket and delegation token of a member, and closes its connections.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Revoke {
    User(UserName),
    Node(NodeName),
}

/// Makes the active manager read its configuration file again, and apply all of it or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reload;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetQueueState {
    pub queue: QueueName,
    /// A stopped queue takes no new applications, and drains.
    pub stopped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetNodeService {
    pub node: NodeName,
    pub service: NodeService,
}

/// Whether a node has been taken out of service. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NodeService {
    #[default]
    Admitted,
    /// It gets no more work, and is decommissioned once what it has is done.
    Draining,
    /// Its containers end now.
    Excluded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RollKeys;

/// Sums use by user and queue. It is kept by the hour, and every hour that overlaps counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetUsage {
    pub from: Option<Time>,
    pub to: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListManagers;

/// Makes the manager at this address the active one, or any standby.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandOver(pub Option<String>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveManager(pub String);

/// After the reply come the backup's bytes, unframed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupSummary {
    pub bytes: u64,
    /// Where the blobs are, which a backup leaves out.
    pub blobs_at: String,
}
