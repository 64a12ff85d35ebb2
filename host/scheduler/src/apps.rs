//! The applications that the scheduler knows.

use std::ops::{Index, IndexMut};
use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use creel_model::{AppId, ContainerId, Label, NodeName};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::api::{AppSpec, Forecast};
use crate::measure::{Partition, PerPartition};
use crate::placement::sorted;
use crate::tree::{MemberKey, RequestKey, ShareTree};

pub(crate) type AppKey = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AppStage {
    /// The application's queue runs as many as it may, so its requests are not served.
    Queued,
    /// The application may have containers, and has had none yet but its master.
    Runnable,
    Started,
    /// The application is remembered until its containers are released.
    Ended,
}

impl AppStage {
    pub const COUNT: usize = 4;
    /// The stages that count against `max-waiting-apps`.
    pub const WAITING: &[Self] = &[Self::Queued, Self::Runnable];
    /// The stages that count against `max-running-apps`.
    pub const RUNNING: &[Self] = &[Self::Runnable, Self::Started];
}

/// An application's place among others: by priority, then by age.
pub(crate) type Seniority = (Reverse<i32>, AppId);

pub(crate) struct AppEntry {
    pub id: AppId,
    pub spec: AppSpec,
    /// Queues count their applications by stage, so only `QueueTable::set_stage` changes this.
    pub stage: AppStage,
    pub members: PerPartition<MemberKey>,
    /// The application's containers. Ids are given out in order, so the oldest is first.
    pub containers: BTreeSet<ContainerId>,
    /// How many of the containers are masters.
    pub masters: usize,
    /// Whether the application has ever held anything but its master.
    pub has_run: bool,
    /// The labels that the application requires, sorted.
    pub labels: Arc<[Label]>,
    /// The nodes that its tasks must not be on, sorted.
    pub blacklist: Arc<[NodeName]>,
    /// The nodes that its first containers go to only if no other has room.
    pub avoided: Vec<NodeName>,
    /// How much time a node must have left to take one of its containers.
    pub time_needed: Duration,
    pub forecast: Vec<Forecast>,
}

impl AppEntry {
    pub fn seniority(&self) -> Seniority {
        (Reverse(self.spec.priority.level), self.id)
    }

    /// The application's requests in both partitions, in the order in which they are served.
    pub fn requests(&self, tree: &ShareTree) -> Vec<RequestKey> {
        let members = Partition::BOTH.map(|partition| &tree[self.members[partition]]);
        let mut ranked = Vec::from_iter(members.into_iter().flat_map(|member| member.requests()));
        ranked.sort();
        ranked.into_iter().map(|(_, request)| request).collect()
    }
}

#[derive(Default)]
pub(crate) struct AppTable {
    apps: Slab<AppEntry>,
    keys: FxHashMap<AppId, AppKey>,
}

impl Index<AppKey> for AppTable {
    type Output = AppEntry;

    fn index(&self, key: AppKey) -> &AppEntry {
        &self.apps[key]
    }
}

impl IndexMut<AppKey> for AppTable {
    fn index_mut(&mut self, key: AppKey) -> &mut AppEntry {
        &mut self.apps[key]
    }
}

impl AppTable {
    /// Finds an application, even one that has ended and still has containers.
    pub fn key(&self, id: AppId) -> Option<AppKey> {
        self.keys.get(&id).copied()
    }

    /// Finds an application that has not ended.
    pub fn live_key(&self, id: AppId) -> Option<AppKey> {
        self.key(id).filter(|&key| self[key].stage != AppStage::Ended)
    }

    pub fn iter(&self) -> impl Iterator<Item = &AppEntry> {
        self.apps.iter().map(|(_, app)| app)
    }

    /// Adds an application, with members that are not yet under a queue.
    pub fn add(
        &mut self,
        tree: &mut ShareTree,
        id: AppId,
        spec: AppSpec,
        stage: AppStage,
    ) -> AppKey {
        let key = self.apps.vacant_key();
        let members = PerPartition::from_fn(|partition| {
            let member = tree.add(partition);
            tree.change(member, |member| member.app = Some(key));
            member
        });
        self.keys.insert(id, key);
        self.apps.insert(AppEntry {
            id,
            stage,
            members,
            containers: BTreeSet::new(),
            masters: 0,
            has_run: false,
            labels: sorted(&spec.require),
            blacklist: Arc::default(),
            avoided: Vec::new(),
            time_needed: Duration::ZERO,
            forecast: Vec::new(),
            spec,
        })
    }

    pub fn remove(&mut self, tree: &mut ShareTree, key: AppKey) {
        let app = self.apps.remove(key);
        self.keys.remove(&app.id);
        Partition::BOTH.into_iter().for_each(|partition| tree.remove(app.members[partition]));
    }
}
