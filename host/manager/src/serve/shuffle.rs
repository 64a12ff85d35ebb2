//! MapReduce's data: where it is, and objects in S3, which only the manager has the keys to.

use std::{collections::HashMap, mem};

use creel_model::wire::shuffle::{AskToFetch, FetchAccess, ListObjects, Locate, ReadObject};
use creel_model::{Hash, NodeName, Object, Result, UserName, bounds, refuse};
use creel_rpc::Stream;

use super::Visit;

/// How many blobs' holders are remembered at least, and how many holders for each.
const BLOBS: usize = 50_000;
const HOLDERS: usize = 3;

/// The nodes that have lately fetched each blob, and so probably have a copy.
#[derive(Default)]
pub struct Holders {
    /// The newer first. The older is dropped whenever the newer is full.
    generations: [HashMap<(UserName, Hash), Vec<NodeName>>; 2],
}

impl Holders {
    pub fn note(&mut self, owner: &UserName, hash: Hash, node: NodeName) {
        let mut nodes = self.of(owner, hash);
        nodes.retain(|other| *other != node);
        nodes.truncate(HOLDERS - 1);
        nodes.insert(0, node);
        let [newer, older] = &mut self.generations;
        if newer.len() == BLOBS {
            *older = mem::take(newer);
        }
        newer.insert((owner.clone(), hash), nodes);
    }

    pub fn forget(&mut self, owner: &UserName, hash: Hash) {
        let key = (owner.clone(), hash);
        self.generations.iter_mut().for_each(|all| _ = all.remove(&key));
    }

    fn of(&self, owner: &UserName, hash: Hash) -> Vec<NodeName> {
        let key = (owner.clone(), hash);
        self.generations.iter().find_map(|all| all.get(&key)).cloned().unwrap_or_default()
    }
}

impl Visit<'_> {
    pub async fn locate(&self, Locate(hashes): Locate) -> Result<Vec<Vec<NodeName>>> {
        if hashes.len() > bounds::SPLITS {
            refuse!(Limit, "at most {} blobs can be located at once", bounds::SPLITS);
        }
        let owner = self.in_lane(|_, user| Ok(user.name.clone())).await?;
        Ok(hashes.into_iter().map(|hash| self.active.holders.lock().of(&owner, hash)).collect())
    }

    pub async fn fetch_access(&self, ask: AskToFetch) -> Result<FetchAccess> {
        self.as_node(|cluster, node| cluster.fetch_access(node, self.caller.key(), ask))
    }

    pub async fn list_objects(
        &self,
        ListObjects { queue, url }: ListObjects,
    ) -> Result<Vec<Object>> {
        let storage = self.in_lane(|c, user| c.s3_for_user(user, queue.as_ref(), &url)).await?;
        creel_blobs::list_objects(&storage, &url).await
    }

    pub async fn read_object(&self, read: ReadObject, stream: &mut Stream) -> Result<()> {
        let ReadObject { app, object, offset } = read;
        let storage = self.as_node(|cluster, node| cluster.s3_for_node(node, app, &object.url))?;
        self.pour(creel_blobs::read_object(&storage, object, offset).await?, stream).await
    }
}
