//! Makes room for requests that do not fit: reservations, notices, pauses and kills.
//!
//! All four are one thing, a [`Claim`]: room on one node is kept back for one request while
//! chosen containers leave. A [review](review) throws the claims away and plans them afresh after
//! every change, so a claim never outlives its reason. This file keeps claims between reviews.

mod notices;
mod plan;
mod review;
mod rules;
mod starvation;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use creel_model::{ContainerId, Resource, Time};
use rustc_hash::FxHashMap;

use self::rules::{Means, Rule, Terms};
use self::starvation::Starvation;
use crate::cluster::NodeKey;
use crate::measure::Pool;
use crate::requests::{Request, RequestKey};
use crate::{Decision, Scheduler};

/// How long a notice may go unanswered, or a reservation unmet, before another is tried.
const PATIENCE: Duration = Duration::from_secs(60);
/// Reviews may take this many steps for each millisecond that passes: a few percent of a core.
const STEPS_PER_MILLISECOND: u64 = 1000;
/// They may run this many milliseconds ahead of that, so only a large, busy cluster ever waits.
const BURST_MILLISECONDS: u64 = 250;

pub(crate) struct Claim {
    pub request: RequestKey,
    pub node: NodeKey,
    pub terms: Terms,
    /// The containers that must leave or pause. They are on the node, or under a limit that binds.
    pub leaving: Vec<ContainerId>,
}

/// What a request remembers of its claims.
#[derive(Default)]
pub(crate) struct Claims {
    /// One entry for each claim.
    pub nodes: Vec<NodeKey>,
    /// Where it waits for containers to end by themselves, and until when.
    reservation: Option<(NodeKey, Time)>,
    /// Nodes where it has waited in vain.
    shunned: Vec<NodeKey>,
    /// How often it has run out of nodes to try. Its patience doubles each time.
    rounds: u32,
}

impl Claims {
    pub fn note_grant(&mut self) {
        (self.reservation, self.rounds) = (None, 0);
        self.shunned.clear();
    }
}

/// What a container has been told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Warning {
    Asked {
        at: Time,
    },
    /// It is killed once the grace has passed.
    Doomed {
        at: Time,
    },
    Killed,
}

#[derive(Default)]
pub(crate) struct Reclaim {
    pub claims: BTreeMap<NodeKey, Vec<Claim>>,
    pub warnings: FxHashMap<ContainerId, Warning>,
    /// Nodes whose claims may have become possible to meet.
    stirred: BTreeSet<NodeKey>,
    /// For a container that leaves to make room under a limit, the node that is claimed.
    awaited: FxHashMap<ContainerId, NodeKey>,
    /// When a notice or a kill falls due, or patience runs out.
    due: Option<Time>,
    /// The steps that reviews have taken, on a scale where the clock pays them off.
    steps: u64,
    pub starvation: Starvation,
}

impl Reclaim {
    /// The first moment at which a review is affordable.
    fn affordable(&self) -> Time {
        Time((self.steps / STEPS_PER_MILLISECOND).saturating_sub(BURST_MILLISECONDS))
    }
}

impl Scheduler {
    /// When the next review is wanted and affordable.
    pub(crate) fn next_review(&self) -> Option<Time> {
        let wanted = if self.pending.claims { Some(Time(0)) } else { self.reclaim.due };
        wanted.map(|time| time.max(self.reclaim.affordable()))
    }

    pub(crate) fn reclaim(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        let wanting = |pool| self.tree[self.tree.roots[pool]].line.wants();
        if !Pool::BOTH.into_iter().any(wanting) && self.reclaim.claims.is_empty() {
            (self.pending.claims, self.reclaim.due) = (false, None);
            self.reclaim.starvation.clear();
        }
        // If the clock was set back, the debt must not last until it catches up.
        let clock = now.0 * STEPS_PER_MILLISECOND;
        self.reclaim.steps = self.reclaim.steps.clamp(clock, clock + 2 * review::STEPS_PER_REVIEW);
        while self.next_review().is_some_and(|time| time <= now) {
            let before = decisions.len();
            self.resume_on_closed_nodes(now, decisions);
            self.reclaim.steps += self.paused.len() as u64 + review::review(self, now, decisions);
            self.meet_claims(now, decisions);
            self.allocate(now, decisions);
            let moves =
                |it: &Decision| matches!(it, Decision::Grant { .. } | Decision::Pause { .. });
            self.pending.claims = decisions[before..].iter().any(moves);
        }
    }

    /// Takes note that a container has left or paused.
    pub(crate) fn note_room(&mut self, id: ContainerId, node: NodeKey, pool: Pool) {
        self.reclaim.stirred.extend(self.reclaim.awaited.remove(&id));
        if self.cluster[node].bins[pool].claimed != Resource::ZERO {
            self.reclaim.stirred.insert(node);
        }
        self.pending.claims = true;
    }

    /// Grants the claims whose room has come free, ahead of everything else.
    pub(crate) fn meet_claims(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        while let Some(node) = self.reclaim.stirred.pop_first() {
            while let Some(index) = (self.reclaim.claims.get(&node))
                .and_then(|claims| claims.iter().position(|claim| self.can_meet(claim)))
            {
                let request = self.remove_claim(node, index).request;
                decisions.push(self.grant(request, node, now));
            }
        }
    }

    fn can_meet(&self, claim: &Claim) -> bool {
        let Request { member, kind, ref need, .. } = self.requests[claim.request];
        // Until its own containers have left, the room that is there may be another claim's.
        let runs = |&id: &ContainerId| self.containers.contains(id) && !self.containers[id].paused;
        let cleared = !claim.leaving.iter().any(runs);
        let wanted = |claimed| if cleared { need.resource } else { claimed };
        let node = &self.cluster[claim.node];
        let bin = node.bins[Pool::of(kind)];
        node.takes_work()
            && wanted(bin.claimed).fits_in(bin.size - bin.used)
            && self.tree.binding(member, |up| up.used + wanted(up.claimed)).is_none()
    }

    fn add_claim(&mut self, claim: Claim) {
        self.keep_back(&claim, |claimed, size| claimed + size);
        let elsewhere = claim.leaving.iter().filter(|&&id| self.containers[id].node != claim.node);
        self.reclaim.awaited.extend(elsewhere.map(|&id| (id, claim.node)));
        self.requests[claim.request].claims.nodes.push(claim.node);
        self.reclaim.claims.entry(claim.node).or_default().push(claim);
    }

    fn remove_claim(&mut self, node: NodeKey, index: usize) -> Claim {
        let claims = self.reclaim.claims.entry(node).or_default();
        let claim = claims.remove(index);
        if claims.is_empty() {
            self.reclaim.claims.remove(&node);
        }
        self.keep_back(&claim, |claimed, size| claimed - size);
        let nodes = &mut self.requests[claim.request].claims.nodes;
        if let Some(index) = nodes.iter().rposition(|&known| known == node) {
            nodes.swap_remove(index);
        }
        self.pending.claims = true;
        claim
    }

    fn keep_back(&mut self, claim: &Claim, change: fn(Resource, Resource) -> Resource) {
        let Request { member, kind, ref need, .. } = self.requests[claim.request];
        self.cluster.change(claim.node, |node| {
            let bin = &mut node.bins[Pool::of(kind)];
            bin.claimed = change(bin.claimed, need.resource);
        });
        self.tree.update(member, |up| up.claimed = change(up.claimed, need.resource));
    }

    pub(crate) fn drop_claims_of(&mut self, request: RequestKey) {
        while let Some(&node) = self.requests[request].claims.nodes.last() {
            let index = self.reclaim.claims[&node].iter().rposition(|c| c.request == request);
            self.remove_claim(node, index.expect("a request lists only its own claims"));
        }
    }

    /// Returns them, the newest first.
    pub(crate) fn drop_claims_on(&mut self, node: NodeKey) -> Vec<Claim> {
        let count = self.reclaim.claims.get(&node).map_or(0, Vec::len);
        (0..count).rev().map(|index| self.remove_claim(node, index)).collect()
    }

    pub(crate) fn drop_all_claims(&mut self) -> Vec<Claim> {
        self.reclaim.awaited.clear();
        // Emptied first, so that a request with many claims is not searched for each of them.
        for claim in self.reclaim.claims.values().flatten() {
            self.requests[claim.request].claims.nodes.clear();
        }
        let nodes: Vec<_> = self.reclaim.claims.keys().copied().collect();
        nodes.into_iter().flat_map(|node| self.drop_claims_on(node)).collect()
    }
}
