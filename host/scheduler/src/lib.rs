//! Decides who gets which container. It does no I/O, reads no clock and starts no thread, and the
//! same calls always give the same decisions.
//!
//! Tell a [`Scheduler`] what has changed, then call [`Scheduler::schedule`]; call it also at
//! [`Scheduler::next_wake`]. Unknown applications, nodes and containers are ignored.
//!
//! `tree` says who is next, under a `policy`; `cluster` says where; `reclaim` makes room when there
//! is none. The other modules each add one topic's methods to [`Scheduler`].

mod api;
mod apps;
mod catalog;
mod cluster;
mod containers;
mod fit;
mod ledger;
mod measure;
mod pauses;
mod policy;
mod queues;
mod reclaim;
mod requests;
pub mod simulate;
mod status;
mod tree;
mod users;
mod variety;
mod why;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use creel_model::config::{Config, Scheduling};
use creel_model::{AppId, ContainerId, QueueName, RequestId, Term, Time, UserName};
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::api::*;
use self::apps::{App, AppKey, Seniority};
use self::catalog::Catalog;
use self::cluster::Cluster;
use self::containers::Container;
use self::ledger::Ledger;
use self::queues::Queue;
use self::reclaim::Reclaim;
use self::requests::{Request, RequestKey};
use self::tree::Tree;
use self::variety::Variety;

pub struct Scheduler {
    catalog: Catalog,
    settings: Scheduling,
    /// From a forced notice to its kill.
    grace: Duration,
    /// Those that are configured, and those made on demand while they have applications.
    queues: BTreeMap<QueueName, Queue>,
    stopped: BTreeSet<QueueName>,
    tree: Tree,
    cluster: Cluster,
    apps: Slab<App>,
    app_keys: FxHashMap<AppId, AppKey>,
    /// Applications that wait for a queue to run fewer.
    gated: BTreeMap<QueueName, BTreeSet<Seniority>>,
    requests: Slab<Request>,
    request_keys: FxHashMap<(AppId, RequestId), RequestKey>,
    varieties: FxHashMap<UserName, Variety>,
    /// When each request's locality next widens.
    relaxing: BTreeSet<(Time, RequestKey)>,
    containers: Ledger<Container>,
    /// For each paused container, its request to resume, unless its application has ended.
    paused: BTreeMap<ContainerId, Option<RequestKey>>,
    reclaim: Reclaim,
    pending: Pending,
}

/// Work that changes have left for [`Scheduler::schedule`].
#[derive(Default)]
struct Pending {
    /// The cluster's size or the set of queues has changed.
    sizes: bool,
    /// A gated application may be clear to run.
    gates: bool,
    /// A request was made when there was no node to check it against.
    fits: bool,
    /// What each user may hold of the allowance for masters has changed.
    masters: bool,
    /// The claims may be out of date.
    claims: bool,
    /// Requests that were dropped, of which the caller has not been told.
    refusals: Vec<Decision>,
}

impl Scheduler {
    /// `term` goes into the id of every container that it grants.
    pub fn new(config: &Config, term: Term) -> Self {
        let mut scheduler = Self {
            catalog: Catalog::new(config),
            settings: config.scheduler.clone(),
            grace: config.timing.preemption_grace.0,
            queues: BTreeMap::new(),
            stopped: BTreeSet::new(),
            tree: Tree::new(),
            cluster: Cluster::default(),
            apps: Slab::new(),
            app_keys: FxHashMap::default(),
            gated: BTreeMap::new(),
            requests: Slab::new(),
            request_keys: FxHashMap::default(),
            varieties: FxHashMap::default(),
            relaxing: BTreeSet::new(),
            containers: Ledger::starting_at(ContainerId::new(term, 1)),
            paused: BTreeMap::new(),
            reclaim: Reclaim::default(),
            pending: Pending::default(),
        };
        scheduler.open_configured_queues();
        scheduler
    }

    /// Grants all that fits, and sets about making room for the rest. It costs next to nothing
    /// when nothing has changed.
    pub fn schedule(&mut self, now: Time) -> Vec<Decision> {
        if std::mem::take(&mut self.pending.sizes) {
            self.size_queues();
            (self.pending.claims, self.pending.masters) = (true, true);
        }
        if self.pending.gates {
            self.open_gates();
        }
        if self.pending.fits && !self.cluster.is_empty() {
            self.refuse_unfit();
        }
        self.relax(now);
        let mut decisions = std::mem::take(&mut self.pending.refusals);
        self.meet_claims(now, &mut decisions);
        self.allocate(now, &mut decisions);
        self.reclaim(now, &mut decisions);
        decisions
    }

    /// When [`Scheduler::schedule`] must next be called even if nothing changes. Ask after a call.
    pub fn next_wake(&self) -> Option<Time> {
        self.relaxing.first().map(|&(time, _)| time).into_iter().chain(self.next_review()).min()
    }
}
