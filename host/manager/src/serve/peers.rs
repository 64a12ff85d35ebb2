//! Sending a node to another node for a large input, with the means to check what it gets there.

use creel_blobs::{Blobs, StoredBlob};
use creel_model::token::BlobClaims;
use creel_model::wire::blob::Download;
use creel_model::wire::peer::{BlobPeer, FindPeer, GetRangeHashes};
use creel_model::{AppId, Blob, Hash, Result, UserName, bounds, refuse, units::Size};
use creel_rpc::ranges::{self, RANGE_BYTES};
use futures::TryStreamExt;

use super::RequestContext;

impl RequestContext<'_> {
    pub async fn find_peer(
        &self,
        FindPeer { app, blob, failed }: FindPeer,
    ) -> Result<Option<BlobPeer>> {
        let (user, _) = self.start_peer_fetch(app, blob).await?;
        self.as_node(|cluster, asker| {
            let is_connected = |node: &_| cluster.is_connected(node);
            let mut trees = self.active.peer_trees.lock();
            let parent = trees.get(app, blob).choose_parent(asker, &failed, is_connected);
            Ok(parent.and_then(|(node, depth)| {
                cluster.blob_peer(&node, depth, self.caller.key(), BlobClaims { app, user, blob })
            }))
        })
    }

    /// The blob is read for this once, however many nodes ask.
    pub async fn range_hashes(
        &self,
        GetRangeHashes { app, blob }: GetRangeHashes,
    ) -> Result<Vec<Hash>> {
        let (owner, stored) = self.start_peer_fetch(app, blob).await?;
        let hashes = self.active.peer_trees.lock().get(app, blob).range_hashes.clone();
        let hashes = hashes.get_or_try_init(|| hash_ranges(&self.active.blobs, &owner, stored));
        self.active.note_outage(hashes.await).cloned()
    }

    /// Checks that the caller is a node that may download `blob`, and returns its owner and where it
    /// is.
    async fn start_peer_fetch(&self, app: AppId, blob: Blob) -> Result<(UserName, StoredBlob)> {
        self.as_node(|_, _| Ok(()))?;
        if !bounds::PEER_BLOB_BYTES.contains(&blob.size) {
            refuse!(Invalid, "nodes do not pass blobs of {} to each other", Size(blob.size));
        }
        let (owner, stored) = self.start_fetch(Download { app, blobs: vec![blob] }).await?;
        Ok((owner, stored[0]))
    }
}

async fn hash_ranges(store: &Blobs, owner: &UserName, stored: StoredBlob) -> Result<Vec<Hash>> {
    let mut chunks = store.get_from(owner, stored, 0).await?;
    let mut hashes = Vec::new();
    let mut range = Vec::with_capacity(RANGE_BYTES as usize);
    while let Some(mut chunk) = chunks.try_next().await? {
        while !chunk.is_empty() {
            if range.len() == RANGE_BYTES as usize {
                hashes.push(ranges::hash(hashes.len(), &range));
                range.clear();
            }
            let taken = chunk.len().min(RANGE_BYTES as usize - range.len());
            range.extend_from_slice(&chunk.split_to(taken));
        }
    }
    if !range.is_empty() {
        hashes.push(ranges::hash(hashes.len(), &range));
    }
    ranges::check(stored.blob, &hashes).map(|()| hashes)
}
