//! Applications, and the limit on how many of them a queue runs at once.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use creel_model::{AppId, ContainerId, Label, NodeName, QueueName};

use crate::catalog::lineage;
use crate::measure::{Pool, Pools};
use crate::queues::Queue;
use crate::tree::MemberKey;
use crate::{AppSpec, Held, Priority, Scheduler};

pub(crate) type AppKey = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Its queue runs as many applications as it may, so its requests are not heard.
    Gated,
    /// It may have containers, and has had none yet but its master.
    Cleared,
    Started,
    /// It is remembered until its containers are released.
    Ended,
}

impl Stage {
    pub const COUNT: usize = 4;
    pub const WAITING: &[Self] = &[Self::Gated, Self::Cleared];
    /// Those that count against `max-running-apps`.
    pub const PAST_GATE: &[Self] = &[Self::Cleared, Self::Started];
}

/// An application's place among others: by priority, then by age.
pub(crate) type Seniority = (Reverse<i32>, AppId);

/// What a grant reads comes first, so that it is fetched together.
#[repr(C)]
pub(crate) struct App {
    pub id: AppId,
    /// Its containers, oldest first, among some that have been released.
    pub granted: Vec<ContainerId>,
    pub stage: Stage,
    /// It has never held anything but its master.
    pub newcomer: bool,
    pub spec: AppSpec,
    pub members: Pools<MemberKey>,
    pub labels: Arc<[Label]>,
    /// Sorted.
    pub blacklist: Arc<[NodeName]>,
    pub avoided: Vec<NodeName>,
}

/// A list in its one canonical form, so that equal lists make equal shapes.
pub(crate) fn sorted<'a, T: Ord + Clone + 'a, C: FromIterator<T>>(
    items: impl IntoIterator<Item = &'a T>,
) -> C {
    BTreeSet::from_iter(items).into_iter().cloned().collect()
}

impl Scheduler {
    /// Makes the queue if there is none. Repeating it changes nothing. An application that was
    /// removed may be added to its queue again, even while its containers are on their way out.
    pub fn add_app(&mut self, id: AppId, spec: AppSpec) {
        let gated = self.catalog.upwards(&spec.queue).any(|(_, up)| up.max_running_apps.is_some());
        let stage = if gated { Stage::Gated } else { Stage::Cleared };
        if let Some(&key) = self.app_keys.get(&id) {
            if self.apps[key].stage == Stage::Ended {
                self.set_stage(key, stage);
            }
            return;
        }
        let members = Pools::from_fn(|pool| self.tree.add(pool));
        let key = self.apps.insert(App {
            id,
            stage,
            members,
            labels: sorted(&spec.require),
            blacklist: Arc::default(),
            avoided: Vec::new(),
            granted: Vec::new(),
            newcomer: true,
            spec,
        });
        self.app_keys.insert(id, key);
        Pool::BOTH.into_iter().for_each(|pool| self.tree[members[pool]].app = Some(key));
        self.join_queue(key);
    }

    pub fn set_priority(&mut self, app: AppId, priority: Priority) {
        let Some(key) = self.live_app(app) else { return };
        let spec = &self.apps[key].spec;
        let queue = &self.queues[&spec.queue];
        if queue.raises(priority) != queue.raises(spec.priority) {
            self.drop_all_claims();
            self.leave_queue(key);
            self.apps[key].spec.priority = priority;
            return self.join_queue(key);
        }
        self.count_app(key, -1);
        self.apps[key].spec.priority = priority;
        self.count_app(key, 1);
        self.rank_app(key);
    }

    /// Its containers keep their room until they are released.
    pub fn remove_app(&mut self, app: AppId) {
        let Some(key) = self.live_app(app) else { return };
        self.requests_of(key).into_iter().for_each(|request| self.drop_request(request));
        self.set_stage(key, Stage::Ended);
        self.forget_if_over(key);
    }

    /// Replaces the nodes that the application's task containers must not be on.
    pub fn set_blacklist(&mut self, app: AppId, nodes: &[NodeName]) {
        let Some(key) = self.live_app(app) else { return };
        let blacklist: Arc<[NodeName]> = sorted(nodes);
        if self.apps[key].blacklist != blacklist {
            self.apps[key].blacklist = blacklist;
            self.asked_by(key).into_iter().for_each(|request| self.reshape(request));
        }
    }

    /// Replaces the nodes that its first containers go to only if no other has room.
    pub fn set_avoided(&mut self, app: AppId, nodes: &[NodeName]) {
        if let Some(key) = self.live_app(app) {
            self.apps[key].avoided = nodes.to_vec();
        }
    }

    pub fn held(&self, app: AppId) -> Held {
        self.app_keys.get(&app).map_or_else(Held::default, |&key| {
            let members = self.apps[key].members;
            Held {
                ordinary: self.tree[members[Pool::Ordinary]].held(),
                paused: self.tree[members[Pool::Ordinary]].paused_containers,
                masters: self.tree[members[Pool::Masters]].used,
                containers: self.container_count(key) as u64,
            }
        })
    }

    fn container_count(&self, key: AppKey) -> usize {
        Pool::BOTH.into_iter().map(|pool| self.tree[self.apps[key].members[pool]].containers).sum()
    }

    pub(crate) fn live_app(&self, id: AppId) -> Option<AppKey> {
        self.app_keys.get(&id).copied().filter(|&key| self.apps[key].stage != Stage::Ended)
    }

    pub(crate) fn forget_if_over(&mut self, key: AppKey) {
        if self.apps[key].stage == Stage::Ended && self.container_count(key) == 0 {
            self.leave_queue(key);
            let app = self.apps.remove(key);
            self.app_keys.remove(&app.id);
            Pool::BOTH.into_iter().for_each(|pool| self.tree.remove(app.members[pool]));
        }
    }

    pub(crate) fn set_stage(&mut self, key: AppKey, stage: Stage) {
        self.count_app(key, -1);
        self.apps[key].stage = stage;
        self.count_app(key, 1);
    }

    /// Enters an application in the records of its stage, or with -1 strikes it out.
    pub(crate) fn count_app(&mut self, key: AppKey, change: i64) {
        let App { id, ref spec, stage, members, .. } = self.apps[key];
        for name in lineage(&spec.queue) {
            if let Some(count) = self.queues.get_mut(&name).map(|q| &mut q.apps[stage as usize]) {
                *count = count.saturating_add_signed(change);
            }
        }
        let place = (Reverse(spec.priority.level), id);
        if stage == Stage::Gated {
            let line = self.gated.entry(spec.queue.clone()).or_default();
            if change > 0 {
                line.insert(place);
            } else if line.remove(&place) && line.is_empty() {
                self.gated.remove(&spec.queue);
            }
        } else if let Some(queue) = self.queues.get_mut(&spec.queue) {
            queue.note_app(&mut self.tree, place, change > 0);
        }
        for member in Pool::BOTH.map(|pool| members[pool]) {
            self.tree[member].hidden = stage == Stage::Gated;
            self.tree.refresh(member);
        }
        (self.pending.gates, self.pending.claims) = (true, true);
    }

    /// The nearest queue on the way up that runs as many applications as it may.
    pub(crate) fn shut_gate(&self, name: &QueueName) -> Option<(&QueueName, &Queue)> {
        lineage(name).filter_map(|name| self.queues.get_key_value(&name)).find(|(_, queue)| {
            queue
                .settings
                .max_running_apps
                .is_some_and(|most| queue.count(Stage::PAST_GATE) >= most)
        })
    }

    /// Clears gated applications, in order, while their queues have room.
    pub(crate) fn open_gates(&mut self) {
        let mut heads: BTreeSet<_> =
            self.gated.values().filter_map(|l| l.first().copied()).collect();
        while let Some((_, id)) = heads.pop_first() {
            let key = self.app_keys[&id];
            if self.shut_gate(&self.apps[key].spec.queue).is_none() {
                self.set_stage(key, Stage::Cleared);
                heads.extend(self.gated.get(&self.apps[key].spec.queue).and_then(BTreeSet::first));
            }
        }
        self.pending.gates = false;
    }
}
