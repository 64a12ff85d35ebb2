//! Keeps the tree in step with the configuration, the cluster's size and the applications present.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use creel_model::config::{Amount, Config, Order, Percent, QueueConfig};
use creel_model::{Action, JobOption, QueueName, Resource, Result, User, refuse};

use crate::apps::{AppKey, Seniority, Stage};
use crate::catalog::{Catalog, lineage};
use crate::measure::{Pool, narrowest};
use crate::policy::{self, Standing};
use crate::tree::{MemberKey, Rank, Ranking, Tree};
use crate::users::Users;
use crate::{Admission, Priority, Scheduler};

/// The tier of a queue. Tier 0 is for those below their guarantee.
const ORDINARY_TIER: u32 = 1;

pub(crate) struct Queue {
    pub member: MemberKey,
    pub settings: QueueConfig,
    /// Applications here and below, by [`Stage`].
    pub apps: [u64; Stage::COUNT],
    /// If it has a `user-limit`, the level just below the queue, which holds each user to that.
    limited_users: Users,
    /// If its users compete, the level just above their applications.
    pub users: Users,
    /// Its users in the allowance for masters, where each is an equal of any other queue's.
    pub master_users: Users,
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
        if !self.users.compete() {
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

    /// Whether an application goes before all users. `min-user-share` is above any priority.
    pub fn raises(&self, Priority { level, by_administrator }: Priority) -> bool {
        by_administrator && level > 0 && self.settings.min_user_share.is_none()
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
            refuse!(NotFound, "there is no queue {queue}\nhelp: {} lists them", Action::ListQueues);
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
                     help: choose another with {}, or have an administrator run \
                     `creel admin queue start {name}`",
                    JobOption("queue")
                );
            }
            let Some(queue) = self.queues.get(&name) else { continue };
            let waiting = queue.count(Stage::WAITING);
            if let Some(most) = queue.settings.max_waiting_apps.filter(|&most| waiting >= most) {
                refuse!(
                    Limit,
                    "queue {name} has {waiting} applications waiting, and allows {most}\n\
                     help: submit again when some have started, or choose another with {}",
                    JobOption("queue")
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
        let seats = match settings.min_user_share {
            Some(least) => Some((Percent::ALL.0 / least.0.max(1)) as usize),
            None => (self.order_of(&settings) == Order::Fair).then_some(Users::ALL),
        };
        let queue = Queue {
            member,
            settings,
            apps: Default::default(),
            limited_users: Users::default(),
            users: Users::with_seats(seats),
            master_users: Users::with_seats(Some(Users::ALL)),
            reordered: BTreeSet::new(),
        };
        self.queues.insert(name.clone(), queue);
        self.pending.sizes = true;
        member
    }

    /// Puts an application in the tree, with what it holds and wants.
    pub(crate) fn join_queue(&mut self, key: AppKey) {
        let (spec, members) = (self.apps[key].spec.clone(), self.apps[key].members);
        let mut parent = self.open_queue(&spec.queue);
        let mut allowance = self.tree.roots[Pool::Masters];
        if let Some(queue) = self.queues.get_mut(&spec.queue) {
            if queue.settings.user_limit.is_some() {
                parent = queue.limited_users.enter(&mut self.tree, parent, &spec.user);
            }
            if queue.users.compete() && !queue.raises(spec.priority) {
                parent = queue.users.enter(&mut self.tree, parent, &spec.user);
            }
            allowance = queue.master_users.enter(&mut self.tree, allowance, &spec.user);
        }
        self.rank_app(key);
        self.tree.attach(members[Pool::Ordinary], parent);
        self.tree.attach(members[Pool::Masters], allowance);
        self.pending.masters |= self.tree[allowance].limit.is_none();
        self.count_app(key, 1);
    }

    /// Takes an application out of the tree, and with it a queue that was made on demand for it.
    pub(crate) fn leave_queue(&mut self, key: AppKey) {
        self.count_app(key, -1);
        let (spec, members) = (&self.apps[key].spec, self.apps[key].members);
        Pool::BOTH.into_iter().for_each(|pool| self.tree.detach(members[pool]));
        if let Some(queue) = self.queues.get_mut(&spec.queue) {
            for users in [&mut queue.users, &mut queue.limited_users, &mut queue.master_users] {
                if let Some(gone) = users.tidy(&mut self.tree, &spec.user) {
                    self.reclaim.starvation.forget(gone);
                }
            }
        }
        for name in lineage(&spec.queue) {
            if self.queues[&name].is_drained() && !self.catalog.contains(&name) {
                self.tree.remove(self.queues[&name].member);
                self.queues.remove(&name);
                self.pending.sizes = true;
            }
        }
    }

    fn order_of(&self, queue: &QueueConfig) -> Order {
        queue.order.unwrap_or(policy::named(self.settings.policy).order())
    }

    /// Ranks an application by its priority and its queue's order.
    pub(crate) fn rank_app(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let tier = Rank::tier_of(app.spec.priority.level);
        let arrival = by_arrival((Reverse(app.spec.priority.level), app.id));
        let ordinary = match self.order_of(&self.queues[&app.spec.queue].settings) {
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
            let user_limit = queue.settings.user_limit.map(|most: Amount| most.of(limit));
            queue.limited_users.set_limit(&mut self.tree, user_limit);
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
