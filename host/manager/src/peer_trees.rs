//! Which node gets a large input from which.
//!
//! The nodes that want one blob for one application form a tree, in the order in which they asked.
//! A node is fed only by an earlier one, so there is never a cycle, and the first is fed by the
//! manager. Each node passes ranges on as it gets them. With seven nodes:
//!
//! ```text
//! manager - 1 -+- 2 -+- 4
//!              |     +- 5
//!              +- 3 -+- 6
//!                    +- 7
//! ```
//!
//! If 1 dies, 2 and 3 ask again. 2 has no earlier node left and goes to the manager, 3 goes to 2,
//! and the rest notice nothing. This is only advice, and is lost when the term ends.

use std::{collections::VecDeque, sync::Arc};

use creel_model::{AppId, Blob, Hash, NodeName, units::GIB};
use tokio::sync::OnceCell;

/// A node feeds this many others, unless every node that could feed one has as many.
const FAN_OUT: usize = 2;
/// A node that has tried this many others in vain is sent to the manager.
const MAX_FAILED_PEERS: usize = 4;
/// Past either of these limits, the tree that was used longest ago is forgotten. The second is on
/// the blobs' sizes, and keeps their range hashes to 32 MiB.
const MAX_TREES: usize = 1024;
const MAX_BLOB_BYTES: u64 = 1024 * GIB;

#[derive(Default)]
pub struct PeerTrees {
    /// The most recently used tree is first.
    trees: VecDeque<PeerTree>,
}

pub struct PeerTree {
    app: AppId,
    blob: Blob,
    /// These are worked out when a node first needs them.
    pub range_hashes: Arc<OnceCell<Vec<Hash>>>,
    nodes: Vec<TreeNode>,
}

struct TreeNode {
    name: NodeName,
    /// The position of the node that feeds it, or `None` for the manager.
    parent: Option<usize>,
    /// Whether another node has tried it in vain. It is then chosen last.
    has_failed: bool,
}

impl PeerTrees {
    pub fn get(&mut self, app: AppId, blob: Blob) -> &mut PeerTree {
        let at = self.trees.iter().position(|tree| (tree.app, tree.blob) == (app, blob));
        let tree = at.and_then(|at| self.trees.remove(at)).unwrap_or_else(|| {
            let mut bytes = blob.size;
            let fits = |tree: &&PeerTree| {
                bytes += tree.blob.size;
                bytes <= MAX_BLOB_BYTES
            };
            let kept = self.trees.iter().take(MAX_TREES - 1).take_while(fits).count();
            self.trees.truncate(kept);
            PeerTree { app, blob, range_hashes: Arc::default(), nodes: Vec::new() }
        });
        self.trees.push_front(tree);
        &mut self.trees[0]
    }
}

impl PeerTree {
    /// Chooses the node that is to feed `asker`, and returns it with its depth, which is 1 for a
    /// node that the manager feeds. `None` means that the manager is to feed `asker`.
    pub fn choose_parent(
        &mut self,
        asker: &NodeName,
        failed: &[NodeName],
        is_connected: impl Fn(&NodeName) -> bool,
    ) -> Option<(NodeName, u32)> {
        let own = self.nodes.iter().position(|node| node.name == *asker).unwrap_or_else(|| {
            self.nodes.push(TreeNode { name: asker.clone(), parent: None, has_failed: false });
            self.nodes.len() - 1
        });
        self.nodes[own].parent = None;
        if failed.len() >= MAX_FAILED_PEERS {
            return None;
        }
        let mut children = vec![0; self.nodes.len()];
        for node in &mut self.nodes {
            node.has_failed |= failed.contains(&node.name);
            node.parent.into_iter().for_each(|parent| children[parent] += 1);
        }
        let earlier = self.nodes[..own].iter().enumerate();
        let (parent, _) = earlier
            .filter(|(_, node)| !failed.contains(&node.name) && is_connected(&node.name))
            .min_by_key(|(at, node)| (node.has_failed, children[*at].max(FAN_OUT - 1)))?;
        self.nodes[own].parent = Some(parent);
        let depth = std::iter::successors(Some(parent), |at| self.nodes[*at].parent).count();
        Some((self.nodes[parent].name.clone(), depth as u32))
    }
}

#[cfg(test)]
mod tests {
    use creel_model::ClusterId;

    use super::*;

    const APP: AppId = AppId { cluster: ClusterId(1), number: 1 };

    fn blob(number: usize, size: u64) -> Blob {
        Blob { hash: Hash::of(&number.to_le_bytes()), size }
    }

    /// Returns the number of the node that is to feed node `asker`, and its depth.
    fn ask(tree: &mut PeerTree, asker: u32, failed: &[u32]) -> Option<(u32, u32)> {
        let name = |number: &u32| format!("n{number}").parse::<NodeName>().unwrap();
        let failed = Vec::from_iter(failed.iter().map(name));
        let (parent, depth) = tree.choose_parent(&name(&asker), &failed, |_| true)?;
        Some((parent.as_str()[1..].parse().unwrap(), depth))
    }

    #[test]
    fn nodes_form_a_binary_tree_that_needs_the_manager_once_more_if_its_root_fails() {
        let mut trees = PeerTrees::default();
        let tree = trees.get(APP, blob(0, GIB));
        assert_eq!(ask(tree, 1, &[]), None);
        for node in 2..=7 {
            assert_eq!(ask(tree, node, &[]), Some((node / 2, node.ilog2())));
        }
        assert_eq!(ask(tree, 3, &[1]), Some((2, 2)));
        assert_eq!(ask(tree, 2, &[1]), None);
        // Node 1 has no children now, but is passed over.
        assert_eq!(ask(tree, 8, &[]), Some((4, 2)));
        assert_eq!(ask(tree, 8, &[4, 5, 6, 7]), None);
    }

    #[test]
    fn only_so_many_trees_and_range_hashes_are_kept() {
        for (size, kept) in [(1, MAX_TREES), (MAX_BLOB_BYTES / 4, 4)] {
            let mut trees = PeerTrees::default();
            for number in 0..2 * MAX_TREES {
                trees.get(APP, blob(number, size));
            }
            assert_eq!(trees.trees.len(), kept);
        }
    }
}
