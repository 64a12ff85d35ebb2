//! Keeps the tree in step with the configuration, the cluster's size and the applications present.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use creel_model::config::{Config, PolicyName};
use creel_model::{Action, JobOption, QueueName, Resource, Result, User, refuse};

use super::catalog::{QueueCatalog, lineage};
use super::entry::QueueEntry;
use super::policy::{self, Entitlement};
use super::users::master_share;
use crate::api::{Admission, Priority};
use crate::apps::{AppEntry, AppStage, AppTable, Seniority};
use crate::measure::{Partition, narrowest};
use crate::nodes::NodeTable;
use crate::tree::{MemberKey, Ranking, ShareTree};

/// The tier of a queue. Tier 0 is for those below their guarantee.
const ORDINARY_TIER: u32 = 1;

pub(crate) struct QueueTable {
    catalog: QueueCatalog,
    policy: PolicyName,
    /// The configured queues, and those made on demand while they have applications.
    queues: BTreeMap<QueueName, QueueEntry>,
    stopped: BTreeSet<QueueName>,
    /// The applications of each queue that wait for it, or one above it, to run fewer.
    queued_apps: BTreeMap<QueueName, BTreeSet<Seniority>>,
    /// The cluster's size or the set of queues has changed.
    sizes_stale: bool,
    /// A queued application may be free to run.
    queued_apps_stale: bool,
    /// What each user may hold of the allowance for masters has changed.
    master_limits_stale: bool,
}

impl Index<&QueueName> for QueueTable {
    type Output = QueueEntry;

    fn index(&self, name: &QueueName) -> &QueueEntry {
        &self.queues[name]
    }
}

impl QueueTable {
    pub fn new(tree: &mut ShareTree, config: &Config) -> Self {
        let mut table = Self {
            catalog: QueueCatalog::new(config),
            policy: config.scheduler.policy,
            queues: BTreeMap::new(),
            stopped: BTreeSet::new(),
            queued_apps: BTreeMap::new(),
            sizes_stale: true,
            queued_apps_stale: false,
            master_limits_stale: false,
        };
        for name in Vec::from_iter(table.catalog.names().cloned()) {
            table.open(tree, &name);
        }
        table
    }

    pub fn catalog(&self) -> &QueueCatalog {
        &self.catalog
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QueueName, &QueueEntry)> + Clone {
        self.queues.iter()
    }

    fn entry_mut(&mut self, name: &QueueName) -> &mut QueueEntry {
        self.queues.get_mut(name).expect("a queue exists while it has applications")
    }

    /// Refuses a configuration that has no place for the applications that exist.
    pub fn check_config(&self, config: &Config, apps: &AppTable) -> Result<()> {
        let next = QueueCatalog::new(config);
        for (name, queue) in self.queues.iter().filter(|(_, queue)| !queue.is_drained()) {
            let holds_apps = || apps.iter().any(|app| app.spec.queue == *name);
            let change = if self.catalog.is_explicit(name) && !next.contains(name) {
                "be removed"
            } else if next.is_parent(name) && !self.catalog.is_parent(name) && holds_apps() {
                "hold other queues"
            } else {
                continue;
            };
            refuse!(
                Invalid,
                "queue {name} cannot {change} while it has applications, and it has {}\n\
                 help: run `creel admin queue stop {name}`, and reload when they have ended",
                queue.apps.iter().sum::<u64>()
            );
        }
        Ok(())
    }

    /// Builds the queues afresh, and moves every application into them. There must be no claims.
    pub fn reconfigure(&mut self, tree: &mut ShareTree, apps: &AppTable, config: &Config) {
        let mut apps = Vec::from_iter(apps.iter());
        apps.sort_unstable_by_key(|app| app.id);
        apps.iter().for_each(|app| self.leave(tree, app));
        // A parent's name sorts before its children's, so this removes the children first.
        self.queues.values().rev().for_each(|queue| tree.remove(queue.member));
        let old = std::mem::replace(self, Self::new(tree, config));
        apps.iter().for_each(|app| self.join(tree, app));
        old.stopped.iter().for_each(|name| _ = self.keep_stopped(name));
    }

    /// Whether the queue, or one above it, is stopped.
    pub fn is_stopped(&self, name: &QueueName) -> bool {
        lineage(name).any(|name| self.stopped.contains(&name))
    }

    /// Stops a queue that exists or could be made on demand, and says whether it did.
    pub fn keep_stopped(&mut self, queue: &QueueName) -> bool {
        let may_exist = self.queues.contains_key(queue) || self.catalog.creates_queues();
        self.stopped.extend(may_exist.then(|| queue.clone()));
        may_exist
    }

    pub fn set_stopped(&mut self, queue: &QueueName, stopped: bool) -> Result<()> {
        if !self.queues.contains_key(queue) && !self.stopped.contains(queue) {
            refuse!(NotFound, "there is no queue {queue}\nhelp: {} lists them", Action::ListQueues);
        }
        match stopped {
            true => self.stopped.insert(queue.clone()),
            false => self.stopped.remove(queue),
        };
        Ok(())
    }

    /// Chooses the queue for a new application, and refuses it if that queue takes no more.
    pub fn admit(&self, user: &User, queue: Option<&QueueName>) -> Result<Admission> {
        let chosen = self.catalog.choose(user, queue)?;
        for name in lineage(&chosen) {
            if self.stopped.contains(&name) {
                refuse!(
                    Invalid,
                    "queue {name} is stopped, and takes no new applications\n\
                     help: choose another with {}, or have an administrator run \
                     `creel admin queue start {name}`",
                    JobOption("queue")
                );
            }
            // A queue that is made on demand does not exist before its first application.
            let Some(queue) = self.queues.get(&name) else { continue };
            let waiting = queue.count(AppStage::WAITING);
            if let Some(most) = queue.settings.max_waiting_apps.filter(|&most| waiting >= most) {
                refuse!(
                    Limit,
                    "queue {name} has {waiting} applications waiting, and allows {most}\n\
                     help: submit again when some have started, or choose another with {}",
                    JobOption("queue")
                );
            }
        }
        Ok(self.catalog.terms(&chosen))
    }

    /// Makes a queue and its ancestors, where they are missing.
    fn open(&mut self, tree: &mut ShareTree, name: &QueueName) -> MemberKey {
        if let Some(queue) = self.queues.get(name) {
            return queue.member;
        }
        let parent = match name.parent() {
            Some(parent) => self.open(tree, &parent),
            None => tree.root(Partition::Ordinary),
        };
        let member = tree.add_under(parent);
        let order = policy::named(self.policy).order();
        self.queues
            .insert(name.clone(), QueueEntry::new(member, self.catalog.settings(name), order));
        self.sizes_stale = true;
        member
    }

    /// Puts an application in the tree, with what it holds and wants.
    pub fn join(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        self.open(tree, &app.spec.queue);
        self.entry_mut(&app.spec.queue).attach(tree, app);
        let has_no_limit = |member: MemberKey| tree[member].limit.is_none();
        self.master_limits_stale |= tree.path(app.members[Partition::Masters]).all(has_no_limit);
        self.count(tree, app);
    }

    /// Takes an application out of the tree, and with it a queue that was made on demand for it.
    pub fn leave(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        self.uncount(tree, app);
        self.entry_mut(&app.spec.queue).detach(tree, app);
        for name in lineage(&app.spec.queue) {
            if self.queues[&name].is_drained() && !self.catalog.contains(&name) {
                tree.remove(self.queues[&name].member);
                self.queues.remove(&name);
                self.sizes_stale = true;
            }
        }
    }

    /// Whether a new priority would put an application above its queue's users, or back among them.
    pub fn moves_in_tree(&self, app: &AppEntry, priority: Priority) -> bool {
        let queue = &self[&app.spec.queue];
        queue.outranks_users(priority) != queue.outranks_users(app.spec.priority)
    }

    pub fn set_priority(&mut self, tree: &mut ShareTree, app: &mut AppEntry, priority: Priority) {
        if self.moves_in_tree(app, priority) {
            self.leave(tree, app);
            app.spec.priority = priority;
            self.join(tree, app);
        } else {
            self.uncount(tree, app);
            app.spec.priority = priority;
            self.count(tree, app);
            self[&app.spec.queue].rank_app(tree, app);
        }
    }

    /// The stage at which a new application begins in a queue.
    pub fn first_stage(&self, name: &QueueName) -> AppStage {
        let is_limited = self.catalog.upwards(name).any(|(_, up)| up.max_running_apps.is_some());
        if is_limited { AppStage::Queued } else { AppStage::Runnable }
    }

    pub fn set_stage(&mut self, tree: &mut ShareTree, app: &mut AppEntry, stage: AppStage) {
        self.uncount(tree, app);
        app.stage = stage;
        self.count(tree, app);
    }

    /// Enters an application in the records of its stage.
    fn count(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        let name = &app.spec.queue;
        lineage(name).for_each(|name| self.entry_mut(&name).apps[app.stage as usize] += 1);
        let is_queued = app.stage == AppStage::Queued;
        if is_queued {
            self.queued_apps.entry(name.clone()).or_default().insert(app.seniority());
        } else {
            self.entry_mut(name).set_active(tree, app.seniority(), true);
        }
        for partition in Partition::BOTH {
            tree.change(app.members[partition], |member| member.hidden = is_queued);
        }
        self.queued_apps_stale = true;
    }

    /// Strikes an application from the records of its stage.
    fn uncount(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        let name = &app.spec.queue;
        lineage(name).for_each(|name| self.entry_mut(&name).apps[app.stage as usize] -= 1);
        if app.stage == AppStage::Queued {
            let line = self.queued_apps.get_mut(name).expect("a queued application is in line");
            line.remove(&app.seniority());
            if line.is_empty() {
                self.queued_apps.remove(name);
            }
        } else {
            self.entry_mut(name).set_active(tree, app.seniority(), false);
        }
        self.queued_apps_stale = true;
    }

    /// The nearest queue on the way up that runs as many applications as it may, and that number.
    pub fn at_running_limit(&self, name: &QueueName) -> Option<(QueueName, u64)> {
        lineage(name).find_map(|name| {
            let queue = &self[&name];
            let most = queue.settings.max_running_apps?;
            (queue.count(AppStage::RUNNING) >= most).then_some((name, most))
        })
    }

    /// Lets queued applications run, in order of seniority, while their queues may run more.
    pub fn release_queued_apps(&mut self, tree: &mut ShareTree, apps: &mut AppTable) {
        if !self.queued_apps_stale {
            return;
        }
        let firsts = self.queued_apps.values().filter_map(BTreeSet::first);
        let mut firsts = BTreeSet::from_iter(firsts.copied());
        while let Some((_, id)) = firsts.pop_first() {
            let key = apps.key(id).expect("a queued application exists");
            let app = &mut apps[key];
            if self.at_running_limit(&app.spec.queue).is_none() {
                self.set_stage(tree, app, AppStage::Runnable);
                firsts.extend(self.queued_apps.get(&app.spec.queue).and_then(BTreeSet::first));
            }
        }
        self.queued_apps_stale = false;
    }

    pub fn note_cluster_resized(&mut self) {
        self.sizes_stale = true;
    }

    /// Turns percentages into amounts, and asks the policy for each queue's weight.
    pub fn resize_if_stale(&mut self, tree: &mut ShareTree, nodes: &NodeTable) {
        if !std::mem::take(&mut self.sizes_stale) {
            return;
        }
        let (totals, limit_base) = (nodes.open_totals(), nodes.limit_base());
        let total = totals[Partition::Ordinary];
        let entitlements = self.entitlements(total);
        for ((name, queue), entitlement) in self.queues.iter_mut().zip(entitlements) {
            let limit = self.catalog.limit(name, limit_base);
            tree.change(queue.member, |member| {
                member.limit = queue.settings.limit.map(|_| limit);
                member.guarantee = self.catalog.guarantee(name, total);
                member.ranking = match policy::named(self.policy).weight(&entitlement) {
                    Some(weight) => Ranking::Share { tier: ORDINARY_TIER, weight },
                    None => queue.ranking_in_one_line(),
                };
            });
            queue.limited_users.set_limit(tree, queue.settings.user_limit.map(|it| it.of(limit)));
        }
        tree.set_totals(totals);
        self.master_limits_stale = true;
    }

    /// Returns one for each queue, in the order of their names.
    fn entitlements(&self, total: Resource) -> Vec<Entitlement> {
        let part = |amount| narrowest(amount, total);
        let mut entitlements = Vec::new();
        // For each parent: what is not promised to its children, and the weight that shares it.
        let mut spare = BTreeMap::new();
        for (name, queue) in &self.queues {
            let weight = queue.settings.weight.unwrap_or(1.0);
            let guarantee = self.catalog.guarantee(name, total).map(part);
            let (left, weights) = spare.entry(name.parent()).or_insert_with_key(|parent| {
                (part(self.catalog.promisable(parent.as_ref(), total)), 0.0)
            });
            match guarantee {
                Some(promised) => *left -= promised,
                None => *weights += weight,
            }
            entitlements.push(Entitlement { weight, guarantee, unpromised: 0.0 });
        }
        for (name, entitlement) in self.queues.keys().zip(&mut entitlements) {
            if entitlement.guarantee.is_none() {
                let (left, weights) = spare[&name.parent()];
                entitlement.unpromised = left * entitlement.weight / weights;
            }
        }
        entitlements
    }

    pub fn note_masters_changed(&mut self) {
        self.master_limits_stale = true;
    }

    /// A user's masters may hold their share of what the others leave, so that some room is free
    /// for the next user. One who holds nothing may have what is free, up to a share of the whole.
    pub fn update_master_limits(&mut self, tree: &mut ShareTree) {
        if !std::mem::take(&mut self.master_limits_stale) {
            return;
        }
        let total = tree.total(Partition::Masters);
        let all_used = tree[tree.root(Partition::Masters)].used;
        for user in self.queues.values().flat_map(|queue| queue.master_users.members()) {
            let used = tree[user].used;
            let room = if used == Resource::ZERO { total } else { total - (all_used - used) };
            let limit = Some(master_share(room));
            if tree[user].limit != limit {
                tree.change(user, |member| member.limit = limit);
            }
        }
    }
}
