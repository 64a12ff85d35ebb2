//! Between a master and the manager. The runner speaks for the guest, which sees no token.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::NodeAddress;
use crate::journal::Batch;
use crate::token::{ContainerClaims, MasterClaims, NodeClaims, Token};
use crate::{ContainerId, End, Need, NodeName, Progress, QueueName, RackName, Refusal, RequestId};
use crate::{Resource, UserName};

/// Opens a master's session, or opens it again, by stating what the master holds. The manager
/// takes back the attempt's other containers and forgets its requests. Then [`FromMaster`] and
/// [`ToMaster`] frames flow, starting with the requests, blacklist, progress, appends and finish
/// that the master still stands by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub token: Token<MasterClaims>,
    pub held: Vec<(ContainerId, NodeName)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resumed {
    pub queue: QueueName,
    /// The most of each resource that any one container can have, or `None` with no node yet.
    pub largest: Option<Resource>,
    /// How many batches the journal holds: the offset of the next append.
    pub journal: u64,
    /// How often to send [`FromMaster::Heartbeat`].
    pub heartbeat: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromMaster {
    /// The guest is being set up, is waiting for events, or has made a call since the last one.
    Heartbeat,
    Ask(Ask),
    /// Replaces the list of nodes that the master wants no containers on.
    Blacklist(Vec<NodeName>),
    Release(ContainerId),
    Progress(Progress),
    /// Appends a batch to the journal. If the journal is already longer than `offset`, this is a
    /// repeat, and is only acknowledged.
    Append {
        offset: u64,
        batch: Batch,
    },
    Answer {
        call: u64,
        message: Bytes,
    },
    /// The application's result; 0 is success. The attempt ends when the master exits.
    Finish {
        exit_code: u8,
        message: String,
    },
}

/// Sets how many containers a request is for. The counts are cumulative, so an update that crosses
/// a grant on the wire allocates nothing twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub request: RequestId,
    pub need: Need,
    /// How many containers the master wants for this request in all, past grants included.
    pub wanted: u64,
    /// How many grants for it the master had received before this session opened.
    pub received: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToMaster {
    /// A token for a node. It comes before the first grant on that node, and again whenever the old
    /// token goes stale.
    NodeAccess(NodeAccess),
    Granted(Grant),
    /// The request can never be met, and is dropped.
    Refused(RequestId, Refusal),
    /// Please give this container back at the next task boundary. With a grace, it is killed
    /// when that has passed.
    Notice {
        container: ContainerId,
        grace: Option<Duration>,
    },
    Ended(ContainerId, End),
    /// The journal durably holds this many batches.
    Appended(u64),
    /// Replaces the master's token.
    Token(Token<MasterClaims>),
    Call {
        call: u64,
        user: UserName,
        message: Bytes,
    },
    /// The finish is durable.
    Finished,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeAccess {
    pub node: NodeAddress,
    pub rack: RackName,
    pub token: Token<NodeClaims>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub request: RequestId,
    pub container: ContainerId,
    pub node: NodeName,
    pub token: Token<ContainerClaims>,
}
