//! Every message, by who speaks it.
//!
//! A stream carries one call: a request frame, then a `Result<Reply, Refusal>` frame. Some calls
//! go on to use the stream, as each one's documentation says. Messages state facts, so repeating
//! one is harmless, and after a reconnection each side restates what it holds and still needs.

pub mod admin;
pub mod blob;
pub mod lease;
pub mod master;
pub mod node;
pub mod peer;
pub mod reuse;
pub mod runner;
pub mod service;
pub mod shuffle;
pub mod user;

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::{admin::*, blob::*, lease::*, master::*, node::*};
use self::{peer::*, reuse::*, runner::*, shuffle::*, user::*};
use crate::token::{ClientClaims, Secret, Token};
use crate::{AppId, AppStatus, Content, Explanation, Job, ManagerStatus, NodeDetail, NodeName};
use crate::{
    NodeStatus, Object, QueueStatus, SecretName, SecretStatus, SecretValue, Term, Time, UsageRow,
    User,
};
use crate::{ResultUsage, StoredResult};

/// A request, with the enum that carries it and the type of its answer.
pub trait Call: Into<Self::Envelope> + Send {
    type Envelope: Serialize + Send + Sync;
    type Reply: Serialize + DeserializeOwned + Send;
}

macro_rules! calls {
    ($(#[$doc:meta])* $envelope:ident { $($call:ident -> $reply:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum $envelope {
            $($call(Box<$call>),)+
        }

        $(
            impl From<$call> for $envelope {
                fn from(call: $call) -> Self {
                    Self::$call(Box::new(call))
                }
            }

            impl Call for $call {
                type Envelope = $envelope;
                type Reply = $reply;
            }
        )+
    };
}

calls! {
    /// The first frame of a stream to a manager.
    ManagerCall {
        Join -> Joined,
        Renew -> Bytes,
        Follow -> ManagerRole,
        Replicate -> (),
        ShareStorage -> SharedStorage,
        AddManager -> (),
        CheckConfig -> ConfigCheck,

        Submit -> AppId,
        SubmitAndWatch -> Watching,
        FindSubmission -> Option<AppId>,
        AwaitStdinRead -> bool,
        SupplyStdin -> (),
        ReadStdin -> Content,
        ListApps -> Vec<AppStatus>,
        GetStatus -> AppStatus,
        GetJob -> Job,
        Explain -> Explanation,
        Watch -> Watching,
        ReadLog -> LogStart,
        ListRunning -> (),
        Kill -> (),
        Remove -> (),
        Retry -> (),
        SetPriority -> (),
        GetMasterToken -> Token<ClientClaims>,
        CallMaster -> Bytes,
        ListNodes -> Vec<NodeStatus>,
        GetNode -> NodeDetail,
        ListQueues -> Vec<QueueStatus>,
        ListPools -> Vec<crate::PoolStatus>,
        WhoAmI -> User,
        CreateToken -> Delegation,
        RenewToken -> Time,
        CancelToken -> (),
        CreateLink -> SignInLink,
        SetSecret -> (),
        ListSecrets -> Vec<SecretStatus>,
        ReadSecrets -> Vec<(SecretName, SecretValue)>,
        AttachBlobs -> (),
        ListTasks -> Job,

        Upload -> Vec<u32>,
        Download -> (),
        OpenLocal -> LocalSocket,
        UploadFiles -> Vec<u32>,
        FindFiles -> Vec<SharedFile>,
        Authorize -> (),
        ResumeDownload -> (),
        FindPeer -> Option<BlobPeer>,
        GetRangeHashes -> Vec<crate::Hash>,
        Locate -> Vec<Vec<NodeName>>,
        ListObjects -> Vec<Object>,
        ReadObject -> (),
        AskToFetch -> FetchAccess,

        FindResults -> Vec<Option<StoredResult>>,
        SaveResults -> (),
        PeekResults -> Vec<Option<StoredResult>>,
        ReadResultBlob -> Bytes,
        MeasureResults -> ResultUsage,
        ClearResults -> (),

        Invite -> Invitation,
        Revoke -> (),
        Reload -> (),
        SetQueueState -> (),
        SetNodeService -> (),
        RollKeys -> (),
        GetUsage -> Vec<UsageRow>,
        ListManagers -> Vec<ManagerStatus>,
        HandOver -> (),
        RemoveManager -> (),
        Backup -> BackupSummary,

        Register -> Registered,
        Resume -> Resumed,
    }
}

calls! {
    /// The first frame of a stream to a node, from a manager or another node.
    NodeCall {
        OpenSession -> (),
        Tail -> LogStart,
        Inspect -> Vec<crate::RunningTask>,
        Fetch -> (),
        FetchBlob -> (),
    }
}

calls! {
    /// The first frame of a connection from a runner to its node's daemon.
    DaemonCall {
        Attach -> (),
        Prefetch -> Vec<std::path::PathBuf>,
        Localize -> std::path::PathBuf,
        StoreFiles -> (),
        Compile -> std::path::PathBuf,
        Tunnel -> (),
        CallBack -> (),
        Kept -> (),
        Gather -> (),
        Resolve -> Vec<std::net::IpAddr>,
        TrustedRoots -> Vec<Bytes>,
    }
}

/// Trades a ticket for a certificate of the connection's key. The one call open to strangers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub secret: Secret,
    pub role: Role,
}

/// What a stranger means to be. A ticket for anything else is refused, and is not spent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    User,
    Node(NodeName),
    Manager,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joined {
    /// The new member's certificate. It and the authority's are in DER.
    pub certificate: Bytes,
    pub authority: Bytes,
    /// The authority's private key, for a manager only.
    pub authority_key: Option<String>,
    pub managers: Vec<String>,
}

/// Asks for a fresh certificate, in DER, for the connection's key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renew;

/// Asks any manager whether it is the active one, and who the others are. It sends a new answer at
/// each change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagerRole {
    /// The term in which this manager is the active one, if it is.
    pub active: Option<Term>,
    pub managers: Vec<String>,
    /// The URL of this manager's web UI and REST API, if it serves them.
    pub web: Option<String>,
}

/// Asks for a way to sign in to the web UI as the caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateLink;

/// A code that the web UI at `web` trades, once, for a delegation token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInLink {
    pub web: String,
    pub code: Secret,
}

impl SignInLink {
    /// How long the code can be traded.
    pub const LIFE: Duration = Duration::from_secs(5 * 60);
    /// How long the token lasts.
    pub const SESSION: Duration = Duration::from_secs(12 * 60 * 60);
}

/// Gives the rest of the stream to the replicated store. Between managers only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replicate;

/// Asks where the blobs are, for a manager that is about to join. The active one writes a marker
/// file there, which the newcomer looks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareStorage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedStorage {
    /// The text of the configuration in force.
    pub config: String,
    pub cluster: crate::ClusterId,
}

/// Makes the calling manager a voter. The reply comes once it has caught up and votes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddManager {
    pub id: u64,
    pub address: String,
}

/// Asks any manager, active or not, whether it can read this text as a configuration. Only another
/// manager may ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckConfig(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfigCheck {
    /// The version of Creel that the answering manager runs.
    pub release: String,
    /// Why it cannot read the configuration, if it cannot.
    pub problem: Option<String>,
}

/// A node, and where it listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeAddress {
    pub name: NodeName,
    pub address: SocketAddr,
}

/// The version of all that is in this module. Processes that differ in it do not talk.
pub const PROTOCOL: &str = "creel/2";
