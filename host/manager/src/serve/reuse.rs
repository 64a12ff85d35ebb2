//! Stored results, which nodes find and save for a user's tasks, and which that user may look at.

use std::collections::BTreeSet;

use bytes::Bytes;
use creel_blobs::StoredBlob;
use creel_model::wire::reuse::{FindResults, ReadResultBlob, SaveResults};
use creel_model::{Blob, Result, ResultKey, StoredResult, UserName, bounds, refuse};
use creel_reuse::{first_batch, fits};
use futures::{StreamExt, TryStreamExt, stream};

use super::RequestContext;
use crate::{cluster::BlobState, eviction, schema};

/// How many blobs one lookup reads at a time.
const CONCURRENT_CHECKS: usize = 8;

impl RequestContext<'_> {
    pub async fn find_results(&self, find: FindResults) -> Result<Vec<Option<StoredResult>>> {
        let FindResults { app, keys, limits } = find;
        let owner = self.as_node(|cluster, node| cluster.owner_for_node(node, app))?;
        let read = |key: &ResultKey| self.read_result(&owner, *key).filter(|it| fits(it, &limits));
        let mut answers = first_batch(keys.iter().map(read));
        let blobs = BTreeSet::from_iter(answers.iter().flatten().flat_map(StoredResult::all_blobs));
        let has_blobs = !blobs.is_empty();
        let intact = self.intact_blobs(&owner, blobs).await?;
        self.as_node(|cluster, node| {
            for (key, answer) in keys.iter().zip(&mut answers) {
                if let Some(result) = answer
                    && !(result.all_blobs().all(|blob| intact.contains(&blob))
                        && cluster.use_result(node, app, *key, result)?)
                {
                    *answer = None;
                }
            }
            Ok(())
        })?;
        // An outcome may be journalled only once its application durably names its blobs.
        if has_blobs {
            self.active.saved().await?;
        }
        Ok(answers)
    }

    pub async fn save_results(&self, save: SaveResults) -> Result<()> {
        self.as_node(|cluster, node| cluster.save_results(node, save))?;
        self.active.saved().await
    }

    pub async fn peek_results(&self, keys: Vec<ResultKey>) -> Result<Vec<Option<StoredResult>>> {
        let owner = self.own_name().await?;
        Ok(first_batch(keys.into_iter().map(|key| self.read_result(&owner, key))))
    }

    pub async fn read_result_blob(
        &self,
        ReadResultBlob { key, blob }: ReadResultBlob,
    ) -> Result<Bytes> {
        let owner = self.own_name().await?;
        let result = self.read_result(&owner, key).filter(|result| result.blobs.contains(&blob));
        let Some(stored) = result.and_then(|_| self.locate_blob(&owner, blob)) else {
            refuse!(NotFound, "you have no stored result with blob {}", blob.hash);
        };
        if blob.size > bounds::BATCH_BYTES {
            refuse!(Limit, "blob {} is too large to read at once", blob.hash);
        }
        let _permit = self.transfer_permit().await;
        let chunks = self.active.blobs.get_from(&owner, stored, 0).await?;
        let bytes = chunks.try_collect::<Vec<_>>().await?.concat();
        if Blob::of(&bytes) != blob {
            refuse!(Failed, "blob {} of a stored result is damaged", blob.hash);
        }
        Ok(bytes.into())
    }

    pub async fn clear_results(&self) -> Result<()> {
        eviction::clear(self.active, self.own_name().await?).await
    }

    async fn own_name(&self) -> Result<UserName> {
        self.as_user_unsaved(|_, user| Ok(user.name.clone())).await
    }

    /// A row that cannot be read is a miss.
    fn read_result(&self, owner: &UserName, key: ResultKey) -> Option<StoredResult> {
        schema::RESULTS.get(&self.active.store, &(owner.clone(), key)).ok().flatten()
    }

    fn locate_blob(&self, owner: &UserName, blob: Blob) -> Option<StoredBlob> {
        match self.active.with(|cluster| cluster.look_up_blob(owner, blob)) {
            Ok(BlobState::Recorded { pack }) => Some(StoredBlob { blob, pack }),
            _ => None,
        }
    }

    /// Reads blobs in full, and returns those that are right. It fails if the blob store is away.
    async fn intact_blobs(
        &self,
        owner: &UserName,
        blobs: BTreeSet<Blob>,
    ) -> Result<BTreeSet<Blob>> {
        let stored = Vec::from_iter(blobs.into_iter().filter_map(|it| self.locate_blob(owner, it)));
        let check = |stored: StoredBlob| async move {
            let is_intact =
                self.active.note_outage(self.active.blobs.verify(owner, stored).await)?;
            Result::<_>::Ok(is_intact.then_some(stored.blob))
        };
        let checks = stream::iter(stored).map(check).buffer_unordered(CONCURRENT_CHECKS);
        Ok(checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}
