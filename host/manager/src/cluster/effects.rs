//! What the cluster leaves for its driver to do.

use std::collections::BTreeSet;

use creel_auth::Member;
use creel_model::wire::{master::ToMaster, node::ToNode};
use creel_model::{AppId, NodeName, PoolName, PoolNodeSpec, token::Secret};

use super::parts::pools::PoolFailure;

/// The driver's name for one stream from a node or a master.
pub type SessionId = u64;

#[derive(Debug)]
pub enum Effect {
    Node(SessionId, ToNode),
    Master(SessionId, ToMaster),
    Close(SessionId),
    /// Close this member's connections.
    Disconnect(Member),
    Pool(PoolEffect),
}

#[derive(Debug)]
pub enum PoolEffect {
    /// Run a command, and tell the cluster how it ended.
    Run(Box<PoolCommand>),
    /// End the commands that are running for this node, and report nothing of them.
    Kill(NodeName),
}

#[derive(Debug)]
pub struct PoolCommand {
    pub pool: PoolName,
    pub node: NodeName,
    /// The program and its arguments.
    pub words: Vec<String>,
    pub step: PoolStep,
}

/// How a [`PoolCommand`] ended.
pub struct CommandEnd {
    /// The end of its standard output.
    pub printed: String,
    pub failure: Option<PoolFailure>,
}

#[derive(Debug)]
pub enum PoolStep {
    /// The command is given a ticket that holds these.
    Start(Secret, PoolNodeSpec),
    Stop,
}

#[derive(Default)]
pub struct Outbox {
    /// These effects depend on nothing stored, so an allocation never waits for a disk.
    pub now: Vec<Effect>,
    /// These effects must wait until every change made before them is durable.
    pub once_saved: Vec<Effect>,
    /// The applications whose status has changed.
    pub changed: BTreeSet<AppId>,
    /// An application was removed or an upload came to nothing, so some blobs may be garbage.
    pub garbage: bool,
}
