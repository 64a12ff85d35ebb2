//! What users ask of the manager.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::journal::StoredBatch;
use crate::token::{ClientClaims, Secret, Token};
use crate::{AppId, AppState, AppStatus, ClusterId, Content, Hash, Job, NodeName, QueueName};
use crate::{ListedTasks, SecretName, SecretValue, Template, Time, UserName, index::Lookup};

/// Makes a submission safe to repeat: a second one with the same key gets the first one's id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SubmissionKey {
    pub key: u128,
    /// A hash of the request, if its user chose the key. The same key with another is refused.
    pub request: Option<Hash>,
}

impl From<u128> for SubmissionKey {
    fn from(key: u128) -> Self {
        Self { key, request: None }
    }
}

/// Returns the application that the caller has submitted with this key, if there is one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindSubmission(pub SubmissionKey);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submit {
    pub key: SubmissionKey,
    pub job: Job,
    /// Every blob that the job names, directly or inside its pages, all uploaded already.
    pub blobs: Vec<Hash>,
}

/// Submits a job, and goes on as a [`Watch`] that follows its whole journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubmitAndWatch(pub Submit);

/// Lists the applications that the caller may view, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListApps {
    /// Empty for any state.
    pub states: Vec<AppState>,
    pub user: Option<UserName>,
    /// This queue, or any below it.
    pub queue: Option<QueueName>,
    /// Only those older than this one, to ask for the next page.
    pub before: Option<AppId>,
    /// At most [`Self::PAGE`], which is also the default.
    pub limit: Option<usize>,
}

impl ListApps {
    pub const PAGE: usize = 500;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetStatus(pub AppId);

/// Returns the job as it was admitted, with its queue's defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetJob(pub AppId);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explain(pub AppId);

/// Reads an application. After the reply, a [`Watching`], come [`Update`] frames: the
/// batches that a status counts always arrive before that status does, the first included.
/// The last frame is a status, a settled one if `follow` is set. Open to a node that holds one of
/// the application's containers too, for its master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub app: AppId,
    /// The first batch wanted, or `None` for statuses alone.
    pub journal: Option<u64>,
    /// Leave out the batches that are known not to hold this.
    pub only: Option<Lookup>,
    pub follow: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watching {
    pub status: AppStatus,
    /// Changes when the cluster is restored from a backup. The journal's offsets then count other
    /// batches, so a reader cannot carry on from where it was.
    pub incarnation: ClusterId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    Batch(StoredBatch),
    Status(Box<AppStatus>),
}

/// Reads the output of something that is running. After the reply, a [`LogStart`], come [`LogChunk`] frames.
/// `NotFound` means that it is not running, or not yet. The journal has the whole output once it
/// has ended, so a reader that counts bytes can take the rest from there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLog {
    pub app: AppId,
    pub of: LogOf,
    /// Where to start in each stream, or `None` to leave that stream out.
    pub stdout: Option<u64>,
    pub stderr: Option<u64>,
    /// Start later if need be, so as to take at most this much of what each stream has so far.
    pub last: Option<u64>,
    /// Go on until it ends.
    pub follow: bool,
}

/// Where the chunks of standard output and of standard error start.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogStart(pub [u64; 2]);

/// Asks an application's nodes, or only one, what they are running. After the reply comes a
/// [`crate::NodeTasks`] frame for each node that answers in time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListRunning {
    pub app: AppId,
    pub node: Option<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogOf {
    /// The first container of the attempt with this number.
    Attempt(u32),
    /// The task with this id.
    Task(u64),
    /// A task with this index. Only a user's own master knows its tasks' ids.
    Index(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LogChunk {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// Waits until the program of a job with `stdin_on_demand` reads its standard input. Returns false
/// if the application ended first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitStdinRead(pub AppId);

/// Makes `content`, which is uploaded already, the standard input of every attempt from now on.
/// A repeat changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SupplyStdin {
    pub app: AppId,
    pub content: Content,
}

/// From the node whose program has begun to read standard input. It waits for [`SupplyStdin`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadStdin(pub AppId);

/// Ends an application and keeps its finished results. Harmless if it has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kill(pub AppId);

/// Forgets an application that has ended, and its results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remove(pub AppId);

/// Opens a failed or killed application again, under the same id, for what has not succeeded.
/// Each limit that is given replaces every step's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    /// A repeat with the same key does nothing more.
    #[serde(default)]
    pub key: Option<u128>,
    pub app: AppId,
    pub changes: LimitChanges,
    /// Only the application's owner may give this.
    pub fix: Option<JobFix>,
}

/// New programs, inputs or variables for the tasks of a retry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobFix {
    /// For each step that changes: its position, its template, and the same tasks in new pages.
    pub steps: Vec<(Template, ListedTasks)>,
    /// The blobs that these name and the job did not, all uploaded already.
    pub blobs: Vec<Hash>,
}

/// From the node that runs a built-in master. It gives steps the tasks that their
/// [listings](crate::Listing) made. A repeat changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListTasks {
    pub app: AppId,
    pub steps: Vec<ListedTasks>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LimitChanges {
    pub millicores: Option<u64>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub master_memory: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetPriority {
    pub app: AppId,
    pub priority: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetMasterToken(pub AppId);

/// Hands a message to an application's master, and returns its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallMaster {
    pub token: Token<ClientClaims>,
    pub message: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListNodes;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetNode(pub NodeName);

/// Lists the queues, each before its children.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListQueues;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListPools;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WhoAmI;

/// Makes a delegation token, which stands for the caller where there is no key: over HTTP.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateToken {
    /// How long it lasts, and how far each renewal extends it.
    pub life: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegation {
    pub secret: Secret,
    pub expires: Time,
}

/// Returns the token's new expiry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RenewToken(pub Secret);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CancelToken(pub Secret);

/// Sets one of the caller's secrets, or with no value removes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetSecret {
    pub name: SecretName,
    pub value: Option<SecretValue>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListSecrets;

/// A node asks for the secrets that the job of one of its applications names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSecrets(pub AppId);

/// Lets one of the caller's live applications read blobs that the caller has uploaded since it was
/// submitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttachBlobs {
    pub app: AppId,
    pub blobs: Vec<Hash>,
}
