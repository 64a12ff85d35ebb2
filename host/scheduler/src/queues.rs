//! Keeps the tree in step with the configuration, the cluster's size and the applications present.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use creel_model::config::{Amount, Config, Order, Percent, QueueConfig};
use creel_model::{QueueName, Resource, Result, User, UserName, refuse};

use crate::apps::{AppKey, Seniority, Stage};
use crate::catalog::{Catalog, lineage};
use crate::measure::{Pool, narrowest};
use crate::policy::{self, Standing};
use crate::tree::{MemberKey, Rank, Ranking, Tree};
use crate::{Admission, Scheduler};

/// The tier of a queue or a user. Tier 0 is for those below their guarantee.
const ORDINARY_TIER: u32 = 1;

pub(crate) struct Queue {
    pub member: MemberKey,
    pub settings: QueueConfig,
    /// Applications here and below, by [`Stage`].
    pub apps: [u64; Stage::COUNT],
    pub users: Users,
    /// Its own applications that are past the gate, if it does not serve them by seniority.
    reordered: BTreeSet<Seniority>,
}

impl Queue {
    pub fn count(&self, stages: &[Stage]) -> u64 {
        stages.iter().map(|&stage| self.apps[stage as usize]).sum()
    }

    fn is_drained(&self) -> bool {
        self.apps == [0; Stage::COUNT]
    }

    /// Takes note that an application is now past the gate, or no longer.
    pub fn note_app(&mut self, tree: &mut Tree, app: Seniority, present: bool) {
        if self.users.seats.is_none() && self.settings.order != Some(Order::Fair) {
            return;
        }
        match present {
            true => self.reordered.insert(app),
            false => self.reordered.remove(&app),
        };
        if !matches!(tree[self.member].ranking, Ranking::Share { .. }) {
            tree[self.member].ranking = self.ranking_in_one_line();
            tree.refresh(self.member);
        }
    }

    /// Where queues do not contend. An order of its own means nothing outside the queue, so such
    /// a queue stands where its most senior application would.
    fn ranking_in_one_line(&self) -> Ranking {
        self.reordered.first().map_or(Ranking::Through, |&senior| by_arrival(senior))
    }
}

fn by_arrival((Reverse(priority), id): Seniority) -> Ranking {
    Ranking::Arrival { tier: Rank::tier_of(priority), number: id.number as u32 }
}

/// The level of the tree between a parent and its applications, in the users' order of arrival.
#[derive(Default)]
pub(crate) struct Users {
    members: Vec<(UserName, MemberKey)>,
    /// So many of the first users share evenly, and the rest have what they leave. With `None`,
    /// applications compete whoever owns them.
    seats: Option<usize>,
    limit: Option<Resource>,
}

impl Users {
    pub fn evenly() -> Self {
        Self { seats: Some(usize::MAX), ..Self::default() }
    }

    fn enter(&mut self, tree: &mut Tree, parent: MemberKey, user: &UserName) -> MemberKey {
        let index = self.members.iter().position(|(name, _)| name == user).unwrap_or_else(|| {
            self.members.push((user.clone(), tree.add_under(parent)));
            self.members.len() - 1
        });
        self.apply(tree, index);
        self.members[index].1
    }

    /// Removes the user if no application is left, and passes the seat on.
    fn tidy(&mut self, tree: &mut Tree, member: MemberKey) {
        let index = self.members.iter().position(|(_, known)| *known == member);
        if let Some(index) = index.filter(|_| tree[member].line.is_empty()) {
            tree.remove(self.members.remove(index).1);
            if let Some(seats) = self.seats.filter(|&seats| seats <= self.members.len()) {
                self.apply(tree, seats - 1);
            }
        }
    }

    fn apply(&self, tree: &mut Tree, index: usize) {
        let key = self.members[index].1;
        tree[key].limit = self.limit;
        tree[key].ranking = self.seats.map_or(Ranking::Through, |seats| Ranking::Share {
            tier: ORDINARY_TIER + u32::from(index >= seats),
            weight: 1.0,
        });
        tree.refresh(key);
    }
}

impl Scheduler {
    /// Whether [`Scheduler::reconfigure`] would succeed.
    pub fn check_config(&self, config: &Config) -> Result<()> {
        let next = Catalog::new(config);
        for (name, queue) in self.queues.iter().filter(|(_, queue)| !queue.is_drained()) {
            let holds_apps = || self.apps.iter().any(|(_, app)| app.spec.queue == *name);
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

    /// All or nothing. Refuses to remove a queue that still has applications.
    pub fn reconfigure(&mut self, config: &Config) -> Result<()> {
        self.check_config(config)?;
        self.drop_all_claims();
        let mut apps: Vec<_> = self.apps.iter().map(|(key, app)| (app.id, key)).collect();
        apps.sort_unstable();
        apps.iter().for_each(|&(_, key)| self.leave_queue(key));
        for queue in std::mem::take(&mut self.queues).values().rev() {
            self.tree.remove(queue.member);
        }
        (self.catalog, self.settings) = (Catalog::new(config), config.scheduler.clone());
        self.grace = config.timing.preemption_grace.0;
        self.open_configured_queues();
        apps.iter().for_each(|&(_, key)| self.join_queue(key));
        std::mem::take(&mut self.stopped).iter().for_each(|name| _ = self.keep_stopped(name));
        Ok(())
    }

    /// Takes up an earlier stop, unless the queue is gone and could not be made on demand.
    pub fn keep_stopped(&mut self, queue: &QueueName) -> bool {
        let may_exist = self.queues.contains_key(queue) || self.catalog.creates_queues();
        self.stopped.extend(may_exist.then(|| queue.clone()));
        may_exist
    }

    /// Stops or starts a queue and those below it. Refuses an unknown queue.
    pub fn set_stopped(&mut self, queue: &QueueName, stopped: bool) -> Result<()> {
        if !self.queues.contains_key(queue) && !self.stopped.contains(queue) {
            refuse!(NotFound, "there is no queue {queue}\nhelp: `creel queues` lists them");
        }
        match stopped {
            true => self.stopped.insert(queue.clone()),
            false => self.stopped.remove(queue),
        };
        Ok(())
    }

    /// Applies placement, submit lists, stops and limits on waiting applications.
    pub fn admit(&self, user: &User, queue: Option<&QueueName>) -> Result<Admission> {
        let chosen = self.catalog.choose(user, queue)?;
        for name in lineage(&chosen) {
            if self.stopped.contains(&name) {
                refuse!(
                    Invalid,
                    "queue {name} is stopped, and takes no new applications\n\
                     help: choose another with `--queue`, or have an administrator run \
                     `creel admin queue start {name}`"
                );
            }
            let Some(queue) = self.queues.get(&name) else { continue };
            let waiting = queue.count(Stage::WAITING);
            if let Some(most) = queue.settings.max_waiting_apps.filter(|&most| waiting >= most) {
                refuse!(
                    Limit,
                    "queue {name} has {waiting} applications waiting, and allows {most}\n\
                     help: submit again when some have started, or choose another with `--queue`"
                );
            }
        }
        Ok(self.terms(&chosen))
    }

    /// A queue's terms as they are now, for an application that is already admitted.
    pub fn terms(&self, queue: &QueueName) -> Admission {
        self.catalog.terms(queue)
    }

    /// Whether the user administers the cluster, the queue or one above it.
    pub fn administers(&self, user: &User, queue: &QueueName) -> bool {
        self.catalog.administers(user, queue)
    }

    pub(crate) fn open_configured_queues(&mut self) {
        for name in self.catalog.names().cloned().collect::<Vec<_>>() {
            self.open_queue(&name);
        }
        self.pending.gates = true;
    }

    /// Makes a queue and its ancestors, where they are missing.
    fn open_queue(&mut self, name: &QueueName) -> MemberKey {
        if let Some(queue) = self.queues.get(name) {
            return queue.member;
        }
        let parent = match name.parent() {
            Some(parent) => self.open_queue(&parent),
            None => self.tree.roots[Pool::Ordinary],
        };
        let (member, settings) = (self.tree.add_under(parent), self.catalog.settings(name));
        let seats = settings.min_user_share.map(|least| (Percent::ALL.0 / least.0.max(1)) as usize);
        let users = Users { seats, ..Users::default() };
        let (apps, reordered) = Default::default();
        self.queues.insert(name.clone(), Queue { member, settings, apps, users, reordered });
        self.pending.sizes = true;
        member
    }

    /// Puts an application in the tree, with what it holds and wants.
    pub(crate) fn join_queue(&mut self, key: AppKey) {
        let (spec, members) = (self.apps[key].spec.clone(), self.apps[key].members);
        let mut parent = self.open_queue(&spec.queue);
        if let Some(Queue { settings, users, .. }) = self.queues.get_mut(&spec.queue)
            && (settings.user_limit.is_some() || users.seats.is_some())
        {
            parent = users.enter(&mut self.tree, parent, &spec.user);
        }
        let allowance = self.tree.roots[Pool::Masters];
        let owner = self.master_users.enter(&mut self.tree, allowance, &spec.user);
        self.rank_app(key);
        self.tree.attach(members[Pool::Ordinary], parent);
        self.tree.attach(members[Pool::Masters], owner);
        self.count_app(key, 1);
    }

    /// Takes an application out of the tree, and with it a queue that was made on demand for it.
    pub(crate) fn leave_queue(&mut self, key: AppKey) {
        self.count_app(key, -1);
        let (name, members) = (&self.apps[key].spec.queue, self.apps[key].members);
        let own = self.queues.get_mut(name).map(|queue| &mut queue.users);
        for (pool, users) in [(Pool::Ordinary, own), (Pool::Masters, Some(&mut self.master_users))]
        {
            let parent = self.tree[members[pool]].parent();
            self.tree.detach(members[pool]);
            if let Some((users, parent)) = users.zip(parent) {
                users.tidy(&mut self.tree, parent);
            }
        }
        for name in lineage(name) {
            if self.queues[&name].is_drained() && !self.catalog.contains(&name) {
                self.tree.remove(self.queues[&name].member);
                self.queues.remove(&name);
                self.pending.sizes = true;
            }
        }
    }

    /// Ranks an application by its priority and its queue's order.
    pub(crate) fn rank_app(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let tier = Rank::tier_of(app.spec.priority);
        let arrival = by_arrival((Reverse(app.spec.priority), app.id));
        let order = self.queues[&app.spec.queue].settings.order;
        let ordinary = match order.unwrap_or(policy::named(self.settings.policy).order()) {
            Order::Fifo => arrival,
            Order::Fair => Ranking::Share { tier, weight: 1.0 },
        };
        for (pool, ranking) in [(Pool::Ordinary, ordinary), (Pool::Masters, arrival)] {
            self.tree[app.members[pool]].ranking = ranking;
            self.tree.refresh(app.members[pool]);
        }
    }

    /// Turns percentages into amounts, and asks the policy for each queue's weight.
    pub(crate) fn size_queues(&mut self) {
        self.tree.totals = self.cluster.totals;
        let total = self.cluster.totals[Pool::Ordinary];
        let standings = self.standings(total);
        for ((name, queue), standing) in self.queues.iter_mut().zip(standings) {
            let limit = self.catalog.limit(name, total);
            let member = &mut self.tree[queue.member];
            member.limit = queue.settings.limit.map(|_| limit);
            member.guarantee = self.catalog.guarantee(name, total);
            member.ranking = match policy::named(self.settings.policy).weight(&standing) {
                Some(weight) => Ranking::Share { tier: ORDINARY_TIER, weight },
                None => queue.ranking_in_one_line(),
            };
            queue.users.limit = queue.settings.user_limit.map(|most: Amount| most.of(limit));
            (0..queue.users.members.len()).for_each(|at| queue.users.apply(&mut self.tree, at));
        }
        self.tree.refresh_all();
    }

    /// One for each queue, in the order of their names.
    fn standings(&self, total: Resource) -> Vec<Standing> {
        let part = |amount| narrowest(amount, total);
        let mut standings = Vec::new();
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
            standings.push(Standing { weight, guarantee, unpromised: 0.0 });
        }
        for (name, standing) in self.queues.keys().zip(&mut standings) {
            if let (None, (left, weights)) = (standing.guarantee, spare[&name.parent()]) {
                standing.unpromised = left * standing.weight / weights;
            }
        }
        standings
    }
}
