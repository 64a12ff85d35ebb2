//! Between a node's daemon and the processes that it starts: runners and the compiler.
//!
//! A runner is started as `creel internal runner --dir DIR --read FOLDER... --orphan-limit SPAN`,
//! and makes each call on a new connection to [`SOCKET`] in `DIR`. It keeps its working
//! directories under [`WORK`] in `DIR`. The files that [`Localize`] returns are in `DIR` too, and
//! those that [`Compile`] returns are in a `--read` folder. While the daemon is away, the runner
//! keeps trying each call, up to the orphan limit; then it ends its tasks and exits.
//!
//! The compiler is started as `creel internal compile`, with a program on standard input and a new
//! file as standard output. If it refuses the program, it exits with [`UNRUNNABLE`] and says why
//! on standard error. It limits its own memory; the daemon limits its time.

use serde::{Deserialize, Serialize};

use super::{NodeAddress, lease::*, node::Launch, user::ReadLog};
use crate::{AppId, AttemptId, Blob, Completion, Container, ContainerId, End, Permit, Program};
use crate::{Refusal, Visibility};

pub const SOCKET: &str = "daemon.sock";
pub const WORK: &str = "work";
pub const UNRUNNABLE: i32 = 3;

/// Opens the runner's control connection by stating all that it holds. Then [`FromRunner`] and
/// [`ToRunner`] frames flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attach {
    /// The runner's [`PROTOCOL`](super::PROTOCOL): it may have outlived an upgrade of the daemon.
    #[serde(default)]
    pub protocol: String,
    pub containers: Vec<Container>,
    /// Containers that have ended unacknowledged. Their completions follow, a frame each.
    pub completed: Vec<Container>,
    /// The applications whose end the runner has not been told of, whether or not they have a
    /// container.
    #[serde(default)]
    pub apps: Vec<AppId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// Runs an attempt's first container.
    Launch(Box<Launch>),
    /// Opens a container for its master's commands.
    Start(Container, Permit),
    /// Ignored unless the packet's container is this attempt's.
    Packet(AttemptId, Packet<Command>),
    /// This attempt's master has a new session: repeat its unacknowledged reports.
    Repeat(AttemptId),
    Stop(ContainerId, End),
    /// Whether this container is to be paused.
    Pause(ContainerId, bool),
    /// The manager has recorded this container's completion.
    Acknowledge(ContainerId),
    /// Nobody will read this attempt's reports any more, nor earlier ones'.
    EndAttempt(AttemptId),
    /// Drop what is kept for this application.
    EndApp(AppId),
    /// Answer with a [`CallBack`] that has this number.
    Ask(u64, Question),
    /// How many millicores the runner may use, or `None` while no other runner competes.
    CpuLimit(Option<u64>),
    /// Answer with [`FromRunner::Pong`].
    Ping,
    /// End every task, clean up and exit.
    Quit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromRunner {
    Packet(AttemptId, Packet<Report>),
    Completed(Completion),
    /// The runner's demand for CPU, which it sends whenever that changes.
    CpuDemand(CpuDemand),
    Pong,
    /// Something is wrong with this machine. The containers that met it end as revoked.
    Fault(Refusal),
    /// Sent with a pong while some master has yet to acknowledge a report, so that the runner is
    /// not taken to be idle.
    Undelivered,
}

/// The runner's containers that would use more CPU if they had it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuDemand {
    /// The sum of their leases.
    pub millicores: u64,
    /// How many such containers there are. Each can use one core at most.
    pub containers: u64,
}

/// Returns the path of the user's own verified copy of a blob, to be linked or read and never
/// written. The cache may evict a copy that has no other link; if it is gone, call again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Localize {
    pub app: AppId,
    pub blob: Blob,
    pub visibility: Visibility,
}

/// Like a [`Localize`] for each blob of one [batch](super::blob::batches), with one download for all.
/// A refusal may be about any of them, so a task that needs its cause asks for its own blob alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prefetch {
    pub app: AppId,
    pub blobs: Vec<(Blob, Visibility)>,
}

/// Uploads files from [`WORK`], given by their names there, and returns once they are durable. The
/// runner must never write to them again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreFiles {
    pub app: AppId,
    pub files: Vec<(Blob, String)>,
}

impl StoreFiles {
    /// The most files in one call, since the daemon has them all open.
    pub const MAX_FILES: usize = 64;
}

/// Returns the path of a program's native code, which may be evicted like a [`Localize`]d file.
/// An `Invalid` refusal means that the program cannot be run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compile {
    pub app: AppId,
    pub program: Program,
    /// The code that the last call returned did not load, so compile it again.
    pub damaged: bool,
}

/// Turns the connection into a stream to a peer, on which the runner makes one call. The daemon
/// lets through only calls on behalf of the runner's own applications.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Tunnel {
    Manager,
    Node(NodeAddress),
}

/// A call of the manager's that only a runner can answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Tail(ReadLog),
    Inspect(AppId),
}

impl Question {
    pub fn app(&self) -> AppId {
        match self {
            Self::Tail(read) => read.app,
            Self::Inspect(app) => *app,
        }
    }
}

/// Turns the connection into the answer to a [`ToRunner::Ask`]. After the daemon's reply, the
/// runner writes what the manager's call expects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallBack(pub u64);

/// Returns a host's addresses. A confined runner could not read the resolver's files once they had
/// been replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resolve(pub String);

/// Returns the certificates, in DER, that this machine trusts to vouch for a server. A confined
/// runner cannot read them itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrustedRoots;
