//! Finding the nodes that other nodes cannot connect to.
//!
//! Masters and reduces dial a node at the address that it advertises. The manager never does, and
//! may stand where a wrong address works, so it has other nodes try.

use std::time::Duration;

use creel_model::wire::{NodeAddress, node::ToNode};
use creel_model::{End, NodeName, bounds, clip};

use super::{Cluster, Timer, nodes::Link, nodes::Node};

/// How many nodes are asked to try. One that gets through is enough.
const WITNESSES: usize = 2;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq)]
pub enum Reach {
    #[default]
    Untried,
    /// These nodes have yet to answer.
    Trying(Vec<NodeName>),
    Reached,
    /// With what to tell people.
    Unreachable(String),
}

impl Node {
    fn is_witness(&self) -> bool {
        matches!(self.link, Link::Connected(..)) && !matches!(self.reach, Reach::Unreachable(_))
    }
}

impl Cluster {
    /// A node that has just registered is tried, and so are those that had nobody to try them.
    pub(super) fn probe_after_registering(&mut self, name: &NodeName) {
        match self.nodes.get_mut(name).map(|node| &mut node.reach) {
            Some(Reach::Unreachable(_)) => self.probe(name),
            Some(reach) => *reach = Reach::Untried,
            None => {}
        }
        let untried =
            self.nodes.iter().filter(|(_, node)| node.is_witness() && node.reach == Reach::Untried);
        let mut untried = Vec::from_iter(untried.map(|(name, _)| name.clone()));
        untried.sort_unstable();
        untried.iter().for_each(|name| self.probe(name));
    }

    pub(super) fn probe(&mut self, name: &NodeName) {
        let others = self.nodes.iter().filter(|(other, node)| *other != name && node.is_witness());
        // A node on the same machine gets through to addresses that work for nobody else.
        let ip_of = |node: &Node| node.record.offer.address.ip();
        let ip = self.nodes.get(name).map(ip_of);
        let has_remote = others.clone().any(|(_, node)| Some(ip_of(node)) != ip);
        let others = others.filter(|(_, node)| !has_remote || Some(ip_of(node)) != ip);
        // Those that were heard last are likeliest to answer, and differ from one time to the next.
        let mut others =
            Vec::from_iter(others.map(|(other, node)| (std::cmp::Reverse(node.heard), other)));
        others.sort_unstable();
        let witnesses =
            Vec::from_iter(others.into_iter().take(WITNESSES).map(|(_, other)| other.clone()));

        let is_in_doubt = |node: &&mut Node| {
            matches!(node.link, Link::Connected(..)) && node.reach != Reach::Reached
        };
        let Some(node) = self.nodes.get_mut(name).filter(is_in_doubt) else { return };
        let target = NodeAddress { name: name.clone(), address: node.record.offer.address };
        if witnesses.is_empty() {
            // Alone, it needs to be reached by nobody.
            node.reach = Reach::Untried;
            return self.review_node(name);
        }
        if !matches!(node.reach, Reach::Unreachable(_)) {
            node.reach = Reach::Trying(witnesses.clone());
        }
        witnesses.iter().for_each(|witness| self.tell_node(witness, ToNode::Probe(target.clone())));
        self.set_timer(self.now + RETRY, Timer::Reach(name.clone()));
    }

    /// Takes what `witness` found: `None` if it got through.
    pub(super) fn hear_probe(
        &mut self,
        witness: &NodeName,
        name: &NodeName,
        failure: Option<String>,
    ) {
        // Of two that cannot reach each other, one stays in service.
        let is_believed = self.nodes.get(witness).is_some_and(Node::is_witness);
        let Some(node) = self.nodes.get_mut(name) else { return };
        match (failure, &mut node.reach) {
            (None, _) => node.reach = Reach::Reached,
            (Some(why), Reach::Trying(witnesses)) if is_believed => {
                witnesses.retain(|other| other != witness);
                if !witnesses.is_empty() {
                    return;
                }
                let why = format!(
                    "other nodes cannot reach it ({why}); check its `--advertise` and its firewall"
                );
                tracing::warn!(node = %name, "{why}");
                node.reach = Reach::Unreachable(clip(why, bounds::TITLE_BYTES));
                let waiting = node.containers.iter().filter(|id| self.unstarted.contains_key(id));
                Vec::from_iter(waiting.copied())
                    .into_iter()
                    .for_each(|id| self.stop_container(id, End::Revoked));
            }
            (Some(_), _) => return,
        }
        self.review_node(name);
    }
}
