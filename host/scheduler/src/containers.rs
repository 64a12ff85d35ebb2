//! The containers that exist, from their grant to their release.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use creel_model::{AppId, ContainerId, Resource, Term, Time};
use rustc_hash::FxHashMap;

use crate::api::ContainerKind;
use crate::nodes::NodeKey;
use crate::tree::{MemberKey, RequestKey};

/// What a container has been told about giving up its room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoticeState {
    /// The container is wanted back at its next task boundary.
    Asked {
        at: Time,
    },
    /// The container is killed once the grace has passed.
    Warned {
        at: Time,
    },
    Killed,
}

#[derive(Clone, Copy)]
pub(crate) struct ContainerEntry {
    pub app: AppId,
    /// The member that is charged for the container. There is none if the container was restored
    /// after its application had ended.
    pub member: Option<MemberKey>,
    pub node: NodeKey,
    pub resource: Resource,
    pub kind: ContainerKind,
    /// The priority of the request that the container was granted for.
    pub priority: i32,
    pub granted_at: Time,
    pub paused: bool,
    /// When the container was last paused or resumed, or zero if it never was.
    pub switched_at: Time,
    pub notice: Option<NoticeState>,
}

impl ContainerEntry {
    /// Makes a running container of which no history is known.
    pub fn new(
        app: AppId,
        member: Option<MemberKey>,
        node: NodeKey,
        resource: Resource,
        kind: ContainerKind,
    ) -> Self {
        Self {
            app,
            member,
            node,
            resource,
            kind,
            priority: 0,
            granted_at: Time(0),
            paused: false,
            switched_at: Time(0),
            notice: None,
        }
    }
}

pub(crate) struct ContainerTable {
    containers: FxHashMap<ContainerId, ContainerEntry>,
    /// Each paused container, with its request to resume unless its application has ended.
    paused: BTreeMap<ContainerId, Option<RequestKey>>,
    next_id: ContainerId,
}

impl Index<ContainerId> for ContainerTable {
    type Output = ContainerEntry;

    fn index(&self, id: ContainerId) -> &ContainerEntry {
        &self.containers[&id]
    }
}

impl IndexMut<ContainerId> for ContainerTable {
    fn index_mut(&mut self, id: ContainerId) -> &mut ContainerEntry {
        self.containers.get_mut(&id).expect("only a container that exists is changed")
    }
}

impl ContainerTable {
    pub fn new(term: Term) -> Self {
        let next_id = ContainerId::new(term, 1);
        Self { containers: FxHashMap::default(), paused: BTreeMap::new(), next_id }
    }

    pub fn get(&self, id: ContainerId) -> Option<&ContainerEntry> {
        self.containers.get(&id)
    }

    /// The id for a new container.
    pub fn next_id(&self) -> ContainerId {
        self.next_id
    }

    pub fn insert(&mut self, id: ContainerId, container: ContainerEntry) {
        assert!(self.containers.insert(id, container).is_none(), "container ids are unique");
        // A node may report any id, even one that is still to be given out.
        while self.containers.contains_key(&self.next_id) {
            self.next_id.0 += 1;
        }
    }

    pub fn remove(&mut self, id: ContainerId) {
        let container = self.containers.remove(&id).expect("only a container that exists goes");
        assert!(!container.paused, "a container's pause is undone before it goes");
    }

    /// The paused containers, oldest first, each with its request to resume if it has one.
    pub fn paused(
        &self,
    ) -> impl DoubleEndedIterator<Item = (ContainerId, Option<RequestKey>)> + ExactSizeIterator
    {
        self.paused.iter().map(|(&id, &request)| (id, request))
    }

    pub fn resume_request(&self, id: ContainerId) -> Option<RequestKey> {
        self.paused[&id]
    }

    pub fn set_resume_request(&mut self, id: ContainerId, request: Option<RequestKey>) {
        *self.paused.get_mut(&id).expect("only a paused container asks to resume") = request;
    }

    pub fn set_paused(&mut self, id: ContainerId, paused: bool, now: Time) {
        let container = &mut self[id];
        assert_ne!(container.paused, paused, "a container is paused and resumed in turn");
        container.paused = paused;
        container.switched_at = now;
        match paused {
            true => self.paused.insert(id, None),
            false => self.paused.remove(&id),
        };
    }
}
