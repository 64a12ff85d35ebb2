//! Room that is kept back for particular requests.
//!
//! Reservations, notices, pauses and kills all rest on a [`RoomClaim`]: room on one node is kept
//! for one request while chosen containers leave. `preemption` decides which claims there are.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::{ContainerId, Preemption, Resource};
use rustc_hash::FxHashMap;

use crate::containers::ContainerTable;
use crate::nodes::{NodeKey, NodeTable};
use crate::tree::{MemberKey, RequestKey, ShareTree};

/// The right by which a request claims room. The claimant is the request's owner, and a giver is
/// the owner of a container that is to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    /// The claimant's queue is below its guarantee.
    Guarantee,
    /// As [`Rule::Share`], for a user who has long been under half of their share.
    Starved,
    /// The claimant would still be first in line if the giver asked for the container again. This
    /// rule never undoes an exchange that it made, so nothing flaps.
    Share,
    /// The claimant holds nothing, and is ahead of the giver in line. The giver first has its turn,
    /// unless the claimant has never run.
    Turn,
    /// The claimant holds far less than the giver, whose containers are too large for
    /// [`Rule::Share`] to even that out. So the two hold the larger part by turns.
    TimeShare,
    /// An application gives up some of its containers for another: small ones for a large one, or
    /// a running one for one that is paused. Others' containers that are in the way go too, since
    /// their owners can take as much back from the ones that it keeps.
    Swap,
}

impl Rule {
    /// Whether containers that do not leave are killed.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Guarantee | Self::Starved)
    }
}

/// How the room is to come free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Means {
    /// Only vcores are short, so containers that reach no task boundary are paused.
    Pause,
    /// The claim counts only on containers that will answer a notice.
    Notice,
    /// The claim also counts on containers that will not answer a notice.
    Wait,
    /// Masters that have no task are ended, to start again later.
    Evict,
}

/// One way to make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tactic {
    pub rule: Rule,
    pub means: Means,
}

impl Tactic {
    pub const fn new(rule: Rule, means: Means) -> Self {
        Self { rule, means }
    }

    /// Whether the tactic waits for containers to end in their own time.
    pub fn is_reservation(self) -> bool {
        self.means == Means::Wait && !self.rule.is_forced()
    }

    /// Whether only a few nodes may be held by this tactic, and one by each application.
    pub fn is_rationed(self) -> bool {
        self.is_reservation() || (self.rule == Rule::Swap && self.means != Means::Pause)
    }

    pub fn kills(self) -> bool {
        self.rule.is_forced() && self.means != Means::Pause
    }

    pub fn fate(self) -> Preemption {
        match (self.rule, self.means) {
            (_, Means::Pause) => Preemption::Pause,
            (Rule::Guarantee, _) => Preemption::KillForGuarantee,
            (Rule::Starved, _) | (_, Means::Evict) => Preemption::KillForShare,
            (Rule::Share | Rule::Turn | Rule::TimeShare | Rule::Swap, _) => Preemption::Finish,
        }
    }
}

/// Room for one container of one request.
pub(crate) struct RoomClaim {
    pub request: RequestKey,
    /// The member of the request's application.
    pub member: MemberKey,
    pub node: NodeKey,
    pub size: Resource,
    pub tactic: Tactic,
    /// The containers that must leave or pause. They are on the node, or under a limit that binds.
    pub leaving: Vec<ContainerId>,
    /// Under [`Rule::TimeShare`], the user or queue whose turn begins when the claim is met.
    pub turn_of: Option<MemberKey>,
}

#[derive(Default)]
pub(crate) struct ClaimTable {
    by_node: BTreeMap<NodeKey, Vec<RoomClaim>>,
    /// For each request, the node of each of its claims.
    by_request: FxHashMap<RequestKey, Vec<NodeKey>>,
    /// For a container that leaves to make room under a limit, the node that is claimed.
    awaited: FxHashMap<ContainerId, NodeKey>,
    /// The nodes whose claims may have become possible to meet.
    to_check: BTreeSet<NodeKey>,
}

impl ClaimTable {
    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    /// How many claims a request has.
    pub fn count(&self, request: RequestKey) -> usize {
        self.by_request.get(&request).map_or(0, Vec::len)
    }

    pub fn first_of(&self, request: RequestKey) -> Option<&RoomClaim> {
        let node = self.by_request.get(&request)?.first()?;
        self.by_node[node].iter().find(|claim| claim.request == request)
    }

    pub fn add(
        &mut self,
        tree: &mut ShareTree,
        nodes: &mut NodeTable,
        containers: &ContainerTable,
        claim: RoomClaim,
    ) {
        let RoomClaim { request, member, node, size, .. } = claim;
        nodes.change_bin(node, tree[member].partition, |bin| bin.claimed += size);
        tree.change_path_in_place(member, |member| member.claimed += size);
        let elsewhere = claim.leaving.iter().filter(|&&id| containers[id].node != node);
        self.awaited.extend(elsewhere.map(|&id| (id, node)));
        if claim.leaving.is_empty() {
            self.to_check.insert(node);
        }
        self.by_request.entry(request).or_default().push(node);
        self.by_node.entry(node).or_default().push(claim);
    }

    /// Takes note that a container has left its node or has paused.
    pub fn note_room(&mut self, id: ContainerId, node: NodeKey) {
        self.to_check.extend(self.awaited.remove(&id));
        if self.by_node.contains_key(&node) {
            self.to_check.insert(node);
        }
    }

    /// Removes and returns a claim whose room has come free.
    pub fn take_met(
        &mut self,
        tree: &mut ShareTree,
        nodes: &mut NodeTable,
        containers: &ContainerTable,
    ) -> Option<RoomClaim> {
        while let Some(&node) = self.to_check.first() {
            let mut claims = self.by_node.get(&node).into_iter().flatten();
            if let Some(index) = claims.position(|claim| is_met(claim, tree, nodes, containers)) {
                return Some(self.remove(tree, nodes, node, index));
            }
            self.to_check.pop_first();
        }
        None
    }

    pub fn drop_of(&mut self, tree: &mut ShareTree, nodes: &mut NodeTable, request: RequestKey) {
        while let Some(&node) = self.by_request.get(&request).and_then(|nodes| nodes.last()) {
            let index = self.by_node[&node].iter().rposition(|claim| claim.request == request);
            self.remove(tree, nodes, node, index.expect("a request lists only its own claims"));
        }
    }

    pub fn drop_on(&mut self, tree: &mut ShareTree, nodes: &mut NodeTable, node: NodeKey) {
        while let Some(claims) = self.by_node.get(&node) {
            self.remove(tree, nodes, node, claims.len() - 1);
        }
    }

    /// Returns the claims node by node, and on each node the newest first.
    pub fn drop_all(&mut self, tree: &mut ShareTree, nodes: &mut NodeTable) -> Vec<RoomClaim> {
        let by_node = std::mem::take(self).by_node;
        let claims = Vec::from_iter(by_node.into_values().flat_map(|on| on.into_iter().rev()));
        claims.iter().for_each(|claim| free_room(claim, tree, nodes));
        claims
    }

    fn remove(
        &mut self,
        tree: &mut ShareTree,
        nodes: &mut NodeTable,
        node: NodeKey,
        index: usize,
    ) -> RoomClaim {
        let claims = self.by_node.get_mut(&node).expect("the node has claims");
        let claim = claims.remove(index);
        if claims.is_empty() {
            self.by_node.remove(&node);
        }
        let claimed = self.by_request.get_mut(&claim.request).expect("the request has claims");
        let index = claimed.iter().rposition(|&known| known == node);
        claimed.swap_remove(index.expect("a request lists the node of each claim"));
        if claimed.is_empty() {
            self.by_request.remove(&claim.request);
        }
        free_room(&claim, tree, nodes);
        claim
    }
}

fn free_room(claim: &RoomClaim, tree: &mut ShareTree, nodes: &mut NodeTable) {
    nodes.change_bin(claim.node, tree[claim.member].partition, |bin| bin.claimed -= claim.size);
    tree.change_path_in_place(claim.member, |member| member.claimed -= claim.size);
}

fn is_met(
    claim: &RoomClaim,
    tree: &ShareTree,
    nodes: &NodeTable,
    containers: &ContainerTable,
) -> bool {
    // Until the claim's own containers have left, the room that is there may be another claim's.
    let runs = |&id: &ContainerId| containers.get(id).is_some_and(|container| !container.paused);
    let have_left = !claim.leaving.iter().any(runs);
    let needed = |all_claims| if have_left { claim.size } else { all_claims };
    let partition = tree[claim.member].partition;
    let node = &nodes[claim.node];
    node.takes_work()
        && needed(node.bins[partition].claimed).fits_in(node.bins[partition].unused())
        && tree.limit_passed(claim.member, |up| up.used + needed(up.claimed)).is_none()
}
