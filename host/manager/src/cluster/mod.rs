//! The active manager's logic, as one pure state machine.
//!
//! It has no socket, thread or clock. Its driver sets the time with [`Cluster::advance`], calls a
//! method for each thing that happened, calls [`Cluster::settle`], and then saves the changes in
//! [`Cluster::records`] and does the effects in [`Cluster::outbox`]. The tokio driver and the
//! fault simulation are both such drivers.

mod admission;
mod apps;
mod blob_index;
mod containers;
mod disks;
mod keys;
mod lifecycle;
mod masters;
mod members;
mod nodes;
mod reach;
mod restore;
mod settings;
mod shuffle;
mod stdin;
mod storage;
#[cfg(test)]
mod tests;
mod totals;
mod usage;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use creel_auth::Member;
use creel_model::config::Config;
use creel_model::wire::{master::ToMaster, node::ToNode};
use creel_model::{AppId, ClusterId, ContainerId, Hash, NodeName, QueueName, Result, Term, Time};
use creel_model::{AttemptId, Usage, UserName, token::Secret};
use creel_scheduler::Scheduler;
use rustc_hash::FxHashMap;

pub use self::{
    blob_index::HoldId, disks::DiskSpace, members::Credential, storage::Offered,
    storage::blob_cost, storage::unnamed_blobs, totals::Totals, usage::hour_of, views::Right,
};
use crate::schema::{self, Settings, TicketRecord};
use crate::table::{Records, Source};

/// The driver's name for one stream from a node or a master.
pub type SessionId = u64;

#[derive(Debug)]
pub enum Effect {
    Node(SessionId, ToNode),
    Master(SessionId, ToMaster),
    Close(SessionId),
    /// Close this member's connections.
    Disconnect(Member),
}

#[derive(Default)]
pub struct Outbox {
    /// These rest on nothing stored, so an allocation never waits for a disk.
    pub now: Vec<Effect>,
    /// These must wait until every change made before them is durable.
    pub once_saved: Vec<Effect>,
    /// The applications whose status has changed.
    pub changed: BTreeSet<AppId>,
    /// An application was removed or an upload came to nothing, so some blobs may be garbage.
    pub garbage: bool,
}

/// Something to look at when its time comes. A stale one finds nothing to do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Node(NodeName),
    Master(AppId),
    Deadline(AppId),
    Stdin(AppId),
    Append(AttemptId),
    Reach(NodeName),
    Holds,
    Keys,
    Usage,
}

pub struct Cluster {
    /// The cluster's id, or what took its place in applications' ids at the last restore.
    incarnation: ClusterId,
    term: Term,
    now: Time,
    /// Secrets are drawn from this, so that a simulation replays exactly.
    entropy: blake3::OutputReader,
    config: Config,
    settings: Settings,
    scheduler: Scheduler,
    keys: keys::Keys,
    tickets: BTreeMap<Hash, TicketRecord>,
    /// Only those that have not settled. The rest are read from the records.
    apps: FxHashMap<AppId, apps::App>,
    unfinished: FxHashMap<UserName, admission::Unfinished>,
    nodes: FxHashMap<NodeName, nodes::Node>,
    registrations: u64,
    containers: FxHashMap<ContainerId, containers::Held>,
    /// Granted containers that no node has started, with when they expire.
    unstarted: BTreeMap<ContainerId, Time>,
    pub blobs: blob_index::BlobIndex,
    pub disks: disks::Disks,
    /// Use that has not been written yet.
    usage: BTreeMap<(UserName, QueueName), Usage>,
    totals: Totals,
    timers: BTreeSet<(Time, Timer)>,
    pub records: Records,
    pub outbox: Outbox,
}

impl Cluster {
    /// Takes over from the stored records, with `config` in place of the stored one if it is given.
    pub fn load(
        source: Arc<dyn Source>,
        id: ClusterId,
        config: Option<String>,
        term: Term,
        seed: Secret,
        now: Time,
    ) -> Result<Self> {
        let mut records = Records::new(source);
        let mut settings = records.get(schema::SETTINGS, &())?.unwrap_or_default();
        if let Some(config) = config.filter(|config| *config != settings.config) {
            settings.config = config;
            records.put(schema::SETTINGS, &(), &settings);
        }
        let config = Config::parse(&settings.config)?;
        let mut cluster = Self {
            incarnation: records.get(schema::INCARNATION, &())?.unwrap_or(id),
            term,
            now,
            entropy: blake3::Hasher::new_keyed(&seed.0).finalize_xof(),
            scheduler: Scheduler::new(&config, term),
            config,
            settings,
            keys: keys::Keys::default(),
            tickets: schema::TICKETS.all(records.durable())?.into_iter().collect(),
            apps: FxHashMap::default(),
            unfinished: FxHashMap::default(),
            nodes: FxHashMap::default(),
            registrations: 0,
            containers: FxHashMap::default(),
            unstarted: BTreeMap::new(),
            blobs: Default::default(),
            disks: Default::default(),
            usage: BTreeMap::new(),
            totals: Totals::default(),
            timers: BTreeSet::new(),
            records,
            outbox: Outbox::default(),
        };
        cluster.load_keys()?;
        cluster.load_nodes()?;
        cluster.load_apps()?;
        cluster.load_stopped_queues();
        cluster.check_usage();
        Ok(cluster)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Does what has fallen due, and gives out what has become free.
    pub fn settle(&mut self) {
        while self.timers.first().is_some_and(|(due, _)| *due <= self.now)
            && let Some((due, timer)) = self.timers.pop_first()
        {
            // If this process was paused, then the silence was its own. Give peers time to speak.
            let heartbeat = self.config.timing.heartbeat();
            let was_paused = self.now - due > heartbeat;
            match timer {
                Timer::Node(_) | Timer::Master(_) if was_paused => {
                    self.set_timer(self.now + heartbeat * 3, timer);
                }
                Timer::Node(name) => self.check_node(&name),
                Timer::Master(app) => self.check_master(app),
                Timer::Deadline(app) => self.check_deadlines(app),
                Timer::Stdin(app) => self.check_stdin_wait(app),
                Timer::Append(attempt) => self.retry_append(attempt),
                Timer::Reach(name) => self.probe(&name),
                Timer::Holds => self.lapse_holds(),
                Timer::Keys => self.check_keys(),
                Timer::Usage => self.check_usage(),
            }
        }
        self.expire_unstarted();
        self.schedule();
    }

    /// When [`Self::settle`] must next be called even if nothing happens.
    pub fn next_wake(&self) -> Option<Time> {
        let timer = self.timers.first().map(|(due, _)| *due);
        let unstarted = self.unstarted.first_key_value().map(|(_, expires)| *expires);
        [timer, unstarted, self.scheduler.next_wake()].into_iter().flatten().min()
    }

    fn set_timer(&mut self, due: Time, timer: Timer) {
        self.timers.insert((due, timer));
    }

    fn new_secret(&mut self) -> Secret {
        let mut secret = Secret([0; 32]);
        self.entropy.fill(&mut secret.0);
        secret
    }
}
