//! What the cluster leaves for its driver to do.

use std::collections::BTreeSet;

use creel_auth::Member;
use creel_model::AppId;
use creel_model::wire::{master::ToMaster, node::ToNode};

/// The driver's name for one stream from a node or a master.
pub type SessionId = u64;

#[derive(Debug)]
pub enum Effect {
    Node(SessionId, ToNode),
    Master(SessionId, ToMaster),
    Close(SessionId),
    /// Close this member's connections.
    Disconnect(Member),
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
