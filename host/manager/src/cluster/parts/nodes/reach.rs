//! Finding the nodes that other nodes cannot connect to.
//!
//! Masters and reduces dial a node at the address that it advertises. The manager never does, and
//! may stand where a wrong address works, so it asks other nodes, the *witnesses*, to try.

use std::cmp::Reverse;

use creel_model::{NodeName, bounds, clip};

use super::NodeRegistry;
use super::node::{KnownNode, Reachability};

/// How many nodes are asked to try. One that gets through is enough.
const WITNESSES: usize = 2;

pub enum ProbePlan {
    /// The node has been reached, or is not connected.
    Unneeded,
    /// No other node could try, so nobody needs to reach this one, and it counts as healthy.
    NoWitnesses,
    Ask(Vec<NodeName>),
}

pub enum ProbeVerdict {
    /// The report settles nothing.
    Undecided,
    Reached,
    Unreachable,
}

impl KnownNode {
    fn can_witness(&self) -> bool {
        self.session().is_some() && !matches!(self.reach, Reachability::Unreachable(_))
    }
}

impl NodeRegistry {
    /// Puts a node that has just registered in doubt again. Returns whether it was unreachable, in
    /// which case it stays so until a probe gets through.
    pub fn doubt_reachability(&mut self, name: &NodeName) -> bool {
        let reach = &mut self[name].reach;
        let is_unreachable = matches!(reach, Reachability::Unreachable(_));
        if !is_unreachable {
            *reach = Reachability::Untried;
        }
        is_unreachable
    }

    /// Lists, in order, the connected nodes that nobody has been asked to reach.
    pub fn unprobed(&self) -> Vec<NodeName> {
        let is_unprobed =
            |node: &&KnownNode| node.can_witness() && node.reach == Reachability::Untried;
        let unprobed = self.nodes.values().filter(is_unprobed);
        let mut names = Vec::from_iter(unprobed.map(|node| node.name.clone()));
        names.sort_unstable();
        names
    }

    pub fn begin_probe(&mut self, name: &NodeName) -> ProbePlan {
        let is_in_doubt =
            |node: &&KnownNode| node.session().is_some() && node.reach != Reachability::Reached;
        let Some(target) = self.get(name).filter(is_in_doubt) else { return ProbePlan::Unneeded };
        let witnesses = self.choose_witnesses(target);
        let reach = &mut self[name].reach;
        if witnesses.is_empty() {
            *reach = Reachability::Untried;
            return ProbePlan::NoWitnesses;
        }
        if !matches!(reach, Reachability::Unreachable(_)) {
            *reach = Reachability::Trying(witnesses.clone());
        }
        ProbePlan::Ask(witnesses)
    }

    fn choose_witnesses(&self, target: &KnownNode) -> Vec<NodeName> {
        let others = self.nodes.values().filter(|node| node.name != target.name);
        let mut candidates = Vec::from_iter(others.filter(|node| node.can_witness()));
        // A node on the same machine gets through to addresses that work for nobody else.
        let is_remote =
            |node: &&KnownNode| node.offer().address.ip() != target.offer().address.ip();
        if candidates.iter().any(is_remote) {
            candidates.retain(is_remote);
        }
        // The nodes that were heard last are likeliest to answer, and differ from probe to probe.
        candidates.sort_unstable_by_key(|&node| (Reverse(node.heard), &node.name));
        candidates.into_iter().take(WITNESSES).map(|node| node.name.clone()).collect()
    }

    /// Takes a witness's report on `name`. `failure` is `None` if the witness got through.
    pub fn record_probe(
        &mut self,
        witness: &NodeName,
        name: &NodeName,
        failure: Option<String>,
    ) -> ProbeVerdict {
        // An unreachable witness is not believed, so that of two nodes that cannot reach each
        // other, one stays in service.
        let is_believed = self[witness].can_witness();
        // The node may have been revoked while it was being probed.
        let Some(node) = self.get_mut(name) else { return ProbeVerdict::Undecided };
        match (failure, &mut node.reach) {
            (None, _) => {
                node.reach = Reachability::Reached;
                ProbeVerdict::Reached
            }
            (Some(why), Reachability::Trying(witnesses)) if is_believed => {
                witnesses.retain(|other| other != witness);
                if !witnesses.is_empty() {
                    return ProbeVerdict::Undecided;
                }
                let why = format!(
                    "other nodes cannot reach it ({why}); check its `--advertise` and its firewall"
                );
                tracing::warn!(node = %name, "{why}");
                node.reach = Reachability::Unreachable(clip(why, bounds::TITLE_BYTES));
                ProbeVerdict::Unreachable
            }
            (Some(_), _) => ProbeVerdict::Undecided,
        }
    }
}
