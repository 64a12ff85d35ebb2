//! What the manager knows of MapReduce's data: which nodes keep outputs, who may fetch them, and
//! who may read objects in S3. None of it is stored.

use std::time::Duration;

use creel_auth::token::{node_key, sign};
use creel_model::config::Storage;
use creel_model::token::FetchClaims;
use creel_model::wire::shuffle::{AskToFetch, FetchAccess};
use creel_model::wire::{NodeAddress, admin::Service};
use creel_model::{AppId, Hash, NodeName, QueueName, Result, User, refuse};

use super::{Cluster, nodes::Link};
use crate::schema::AppRecord;

const FETCH_TOKEN_LIFE: Duration = Duration::from_secs(60);

impl Cluster {
    /// The node now stays draining until the application ends, whose owner pays for the bytes.
    pub(super) fn note_kept(&mut self, name: &NodeName, id: AppId, bytes: u64) {
        let node = self.nodes.get_mut(name).filter(|node| node.apps.contains(&id));
        let Some((node, app)) = node.zip(self.apps.get_mut(&id)) else { return };
        node.keeps.insert(id);
        app.kept_bytes = app.kept_bytes.saturating_add(bytes);
    }

    /// Each live application that has outputs on nodes, with their size.
    pub fn kept_bytes(&self) -> impl Iterator<Item = (&AppRecord, u64)> {
        self.apps.values().filter(|app| app.kept_bytes > 0).map(|app| (&app.record, app.kept_bytes))
    }

    /// Lets `asker`, whose key is `holder`, fetch the outputs of an application that it runs.
    pub fn fetch_access(
        &self,
        asker: &NodeName,
        holder: Hash,
        ask: AskToFetch,
    ) -> Result<FetchAccess> {
        let AskToFetch { app, node: name } = ask;
        self.owner_for_node(asker, app)?;
        let node = self.nodes.get(&name).filter(|node| {
            node.link != Link::Lost && self.service_of(&name, node) != Service::Excluded
        });
        let Some(node) = node else { refuse!(NotFound, "node {name} is gone") };
        let key = node_key(self.signing_key(), &name);
        Ok(FetchAccess {
            token: sign(&key, holder, self.now + FETCH_TOKEN_LIFE, FetchClaims { app }),
            node: NodeAddress { name, address: node.record.offer.address },
        })
    }

    /// How to reach `url`, if the queue that would take the user's job allows it.
    pub fn s3_for_user(
        &self,
        user: &User,
        queue: Option<&QueueName>,
        url: &str,
    ) -> Result<Storage> {
        self.s3_for(&self.scheduler.admit(user, queue)?.queue, url)
    }

    /// The same for an application that `node` runs.
    pub fn s3_for_node(&self, node: &NodeName, app: AppId, url: &str) -> Result<Storage> {
        self.owner_for_node(node, app)?;
        self.s3_for(&self.record(app)?.queue, url)
    }

    fn s3_for(&self, queue: &QueueName, url: &str) -> Result<Storage> {
        let mut lineage = std::iter::successors(Some(queue.clone()), QueueName::parent);
        let allowed = lineage.find_map(|queue| self.config.queues.get(&queue)?.allow_s3.as_ref());
        let covers = |prefix: &String| {
            let rest = url.strip_prefix(prefix.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && !self.config.storage.is_exposed_by(prefix)
        };
        if !allowed.into_iter().flatten().any(covers) {
            refuse!(
                Denied,
                "queue {queue} does not allow reading {url}\n\
                 help: an administrator can add its prefix to the queue's `allow-s3`"
            );
        }
        Ok(self.config.storage.clone())
    }
}
