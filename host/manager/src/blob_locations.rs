//! The nodes that have lately fetched each blob, and so probably have a copy. MapReduce uses this
//! to run a map near its input.

use std::{collections::HashMap, mem};

use creel_model::NodeName;

use crate::cluster::BlobKey;

/// At least this many of the most recently fetched blobs are remembered, and at most twice as many.
const BLOBS_PER_GENERATION: usize = 50_000;
const NODES_PER_BLOB: usize = 3;

#[derive(Default)]
pub struct BlobLocations {
    newer: HashMap<BlobKey, Vec<NodeName>>,
    /// This generation is dropped whenever the newer one is full.
    older: HashMap<BlobKey, Vec<NodeName>>,
}

impl BlobLocations {
    pub fn note_fetch(&mut self, key: BlobKey, node: NodeName) {
        let mut nodes = self.nodes_with(&key);
        nodes.retain(|other| *other != node);
        nodes.truncate(NODES_PER_BLOB - 1);
        nodes.insert(0, node);
        if self.newer.len() == BLOBS_PER_GENERATION {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(key, nodes);
    }

    pub fn forget(&mut self, key: &BlobKey) {
        self.newer.remove(key);
        self.older.remove(key);
    }

    /// Lists the nodes that fetched a blob, latest first.
    pub fn nodes_with(&self, key: &BlobKey) -> Vec<NodeName> {
        self.newer.get(key).or_else(|| self.older.get(key)).cloned().unwrap_or_default()
    }
}
