//! Between a node and the manager.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{NodeAddress, user::ReadLog};
use crate::token::{MasterClaims, SigningKey, Token};
use crate::{AppId, AttemptId, Completion, Container, ContainerId, End, Job, NodeOffer, Permit};
use crate::{NodeName, NodeVitals, Registration, Template, Time, TimeLimit};

/// Opens a node's session by stating all that it holds. Then [`FromNode`] and [`ToNode`] frames
/// flow until the stream breaks, and the node registers again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Register {
    pub offer: NodeOffer,
    pub vitals: NodeVitals,
    /// The node's containers. They include ended ones whose completions were not acknowledged,
    /// which it then sends again.
    pub containers: Vec<Container>,
    /// Applications for which it keeps files.
    pub apps: Vec<AppId>,
    /// The applications for which it keeps map outputs.
    pub kept: Vec<AppId>,
    #[serde(default)]
    pub time_limit: Option<TimeLimit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registered {
    /// Tokens for any other registration are void.
    pub registration: Registration,
    pub terms: NodeSettings,
}

/// The settings and keys that the manager gives a node. They are sent again whenever they change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeSettings {
    pub now: Time,
    pub keys: Vec<SigningKey>,
    pub heartbeat: Duration,
    /// How long a node may be silent before it is lost.
    pub node_expiry: Duration,
    /// How long a container token lasts, and so how long the node must remember a used one.
    pub token_life: Duration,
    pub compile_limit: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromNode {
    Heartbeat(NodeVitals),
    Started(ContainerId),
    Completed(Completion),
    /// The node has begun something slow for an application, or with `None` has finished it.
    Activity(AppId, Option<String>),
    /// The node keeps one more output for an application, of this many bytes.
    Kept(AppId, u64),
    /// The answer to a probe of this other node: why it could not be reached, or `None`.
    Probed(NodeName, Option<String>),
    /// The node is ending its containers and shutting down. The manager closes the session.
    Leaving,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToNode {
    /// The answer to a heartbeat: the time by which tokens expire.
    Clock(Time),
    Terms(NodeSettings),
    Launch(Box<Launch>),
    /// End this container, or never start it, and report its completion.
    Stop(ContainerId, End),
    /// Whether this container, which may not have started yet, is to be paused.
    Pause(ContainerId, bool),
    /// This container's completion is recorded.
    Acknowledge(ContainerId),
    /// Refuse this attempt's tokens, and earlier ones'.
    EndAttempt(AttemptId),
    /// Remove what is kept for this application.
    EndApp(AppId),
    /// Try to connect to this other node.
    Probe(NodeAddress),
}

/// Starts an attempt's first container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub container: Container,
    pub template: Template,
    pub permit: Permit,
    /// `None` for a plain program.
    pub master: Option<MasterLaunch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MasterLaunch {
    pub token: Token<MasterClaims>,
    pub job: Job,
}

/// A [`ReadLog`] that the manager has allowed and relays to a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tail(pub ReadLog);

/// The manager asks which of an application's tasks a node is running.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect(pub AppId);
