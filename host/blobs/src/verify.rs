//! Checking stored bytes against their hashes, and remembering those that were wrong.
//!
//! A damaged blob is not deleted, since a good copy may be taking its place at that moment. It only
//! counts as missing, so that the next upload of it is taken in full.

use creel_model::{Blob, Hash, Result, UserName};
use futures::TryStreamExt;

use crate::{Blobs, MAX_SEEN, StoredBlob};

impl Blobs {
    /// Reads a blob, and returns whether it is all there and right. It fails only if the store is away.
    pub async fn verify(&self, owner: &UserName, stored: StoredBlob) -> Result<bool> {
        let read = async {
            let mut chunks = self.get_from(owner, stored, 0).await?;
            let mut hasher = blake3::Hasher::new();
            while let Some(chunk) = chunks.try_next().await? {
                hasher.update(&chunk);
            }
            Result::<_>::Ok(Blob::from(&hasher))
        };
        match read.await {
            Ok(found) if found == stored.blob => Ok(true),
            Err(away) if away.is_transient() => Err(away),
            _ => {
                tracing::warn!(%owner, blob = %stored.blob.hash, "a stored blob is missing or damaged");
                let mut damaged = self.damaged.lock();
                if damaged.len() >= MAX_SEEN {
                    damaged.clear();
                }
                damaged.insert(self.key(owner, stored.blob.hash));
                Ok(false)
            }
        }
    }

    pub(crate) fn is_damaged(&self, owner: &UserName, hash: Hash) -> bool {
        let damaged = self.damaged.lock();
        !damaged.is_empty() && damaged.contains(&self.key(owner, hash))
    }

    /// Notes that a blob which was missing or damaged has been stored again.
    pub fn note_replaced(&self, owner: &UserName, hash: Hash) {
        self.damaged.lock().remove(&self.key(owner, hash));
    }
}
