//! MapReduce's data: where it is, and objects in S3, which only the manager has the keys to.

use creel_model::wire::shuffle::{AskToFetch, FetchAccess, ListObjects, Locate, ReadObject};
use creel_model::{NodeName, Object, Result, bounds, refuse};
use creel_rpc::Stream;

use super::RequestContext;

impl RequestContext<'_> {
    pub async fn locate(&self, Locate(hashes): Locate) -> Result<Vec<Vec<NodeName>>> {
        if hashes.len() > bounds::SPLITS {
            refuse!(Limit, "at most {} blobs can be located at once", bounds::SPLITS);
        }
        let owner = self.as_user_unsaved(|_, user| Ok(user.name.clone())).await?;
        let locate = |hash| self.active.blob_locations.lock().nodes_with(&(owner.clone(), hash));
        Ok(hashes.into_iter().map(locate).collect())
    }

    pub async fn fetch_access(&self, ask: AskToFetch) -> Result<FetchAccess> {
        self.as_node(|cluster, node| cluster.fetch_access(node, self.caller.key(), ask))
    }

    pub async fn list_objects(
        &self,
        ListObjects { queue, url }: ListObjects,
    ) -> Result<Vec<Object>> {
        let storage =
            self.as_user_unsaved(|c, user| c.s3_for_user(user, queue.as_ref(), &url)).await?;
        creel_blobs::list_objects(&storage, &url).await
    }

    pub async fn read_object(&self, read: ReadObject, stream: &mut Stream) -> Result<()> {
        let ReadObject { app, object, offset } = read;
        let storage = self.as_node(|cluster, node| cluster.s3_for_node(node, app, &object.url))?;
        self.send_body(creel_blobs::read_object(&storage, object, offset).await?, stream).await
    }
}
