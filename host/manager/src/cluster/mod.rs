//! The active manager's logic, as one pure state machine.
//!
//! It has no socket, thread or clock. Its driver sets the time with [`Cluster::advance`], calls a
//! method for each thing that happened, calls [`Cluster::settle`], and then saves the changes in
//! [`Cluster::records`] and carries out the effects in [`Cluster::outbox`]. The tokio driver and
//! the fault simulation are both such drivers.
//!
//! The state is divided among the scheduler and the `parts`, none of which knows of [`Cluster`].
//! The other modules here hold no state. Each takes one kind of event, and passes its consequences
//! from part to part.
//!
//! # Late messages and broken invariants
//!
//! A message or a timer may name something that has since ended. The function that receives it
//! looks its subject up with `get`, and says why finding nothing is harmless. The functions that it
//! goes on to call index instead, as in `self.apps[id]`, and so panic on a bug in this module.

mod admission;
mod attempts;
mod containers;
mod effects;
mod listing;
mod masters;
mod members;
mod nodes;
mod parts;
mod pool_nodes;
mod pools;
mod reuse;
mod secrets;
mod settings;
mod stdin;
mod storage;
#[cfg(test)]
mod tests;
mod timers;
mod tokens;
mod usage;
mod views;

use std::sync::Arc;

use creel_model::config::Config;
use creel_model::wire::{master::ToMaster, node::ToNode};
use creel_model::{AppId, ClusterId, NodeName, Result, Term, Time, token::Secret};
use creel_scheduler::Scheduler;

pub use self::effects::{CommandEnd, Effect, Outbox, PoolCommand, PoolEffect, PoolStep, SessionId};
pub use self::parts::apps::Right;
pub use self::parts::identities::Credential;
use self::parts::pools::NodePools;
pub use self::parts::pools::PoolFailure;
pub use self::parts::storage::results::oldest as oldest_results;
pub use self::parts::storage::{BlobKey, BlobState, DiskSpace, HoldId, blob_cost, unnamed_blobs};
use self::parts::{
    apps::LiveApps, containers::ContainerDetails, identities::Identities, nodes::NodeRegistry,
};
use self::parts::{storage::BlobIndex, storage::Disks, usage::UsageMeter};
pub use self::parts::{totals::Totals, usage::hour_of};
use self::timers::{Timer, Timers};
use crate::schema::{self, Settings};
use crate::table::{Records, Source};

pub struct Cluster {
    /// The cluster's id, or what took its place in applications' ids at the last restore.
    incarnation: ClusterId,
    term: Term,
    now: Time,
    config: Config,
    settings: Settings,

    scheduler: Scheduler,
    identities: Identities,
    nodes: NodeRegistry,
    pools: NodePools,
    apps: LiveApps,
    containers: ContainerDetails,
    usage: UsageMeter,
    totals: Totals,
    pub blobs: BlobIndex,
    pub disks: Disks,

    timers: Timers,
    /// Whether [`Timer::ReviewPools`] is set.
    is_review_set: bool,
    pub records: Records,
    pub outbox: Outbox,
}

impl Cluster {
    /// Takes over from the stored records, with `config` in place of the stored one if it is given.
    /// Every secret is drawn from `seed`, so that a simulation replays exactly.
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
            scheduler: Scheduler::new(&config, term),
            config,
            settings,
            identities: Identities::load(&records, seed, now)?,
            nodes: NodeRegistry::load(&records, term, now)?,
            pools: NodePools::load(&records, now)?,
            apps: LiveApps::default(),
            containers: ContainerDetails::default(),
            usage: UsageMeter::default(),
            totals: Totals::default(),
            blobs: BlobIndex::default(),
            disks: Disks::default(),
            timers: Timers::default(),
            is_review_set: false,
            records,
            outbox: Outbox::default(),
        };
        cluster.check_keys();
        cluster.expect_nodes();
        cluster.note_pools_changed();
        cluster.load_apps()?;
        cluster.restore_stopped_queues();
        cluster.write_usage_periodically();
        Ok(cluster)
    }

    pub fn term(&self) -> Term {
        self.term
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn incarnation(&self) -> ClusterId {
        self.incarnation
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Does what has fallen due, and gives out what has become free.
    pub fn settle(&mut self) {
        while let Some((due, timer)) = self.timers.pop_due(self.now) {
            self.handle_timer(due, timer);
        }
        self.expire_unstarted_containers();
        self.schedule();
    }

    /// When [`Self::settle`] must next be called even if nothing happens.
    pub fn next_wake(&self) -> Option<Time> {
        let wakes =
            [self.timers.next_due(), self.containers.next_expiry(), self.scheduler.next_wake()];
        wakes.into_iter().flatten().min()
    }

    fn handle_timer(&mut self, due: Time, timer: Timer) {
        let heartbeat = self.config.timing.heartbeat();
        let was_paused = self.now - due > heartbeat;
        match timer {
            // A process that was paused could not hear its peers, so they get time to speak.
            Timer::NodeExpiry(_) | Timer::MasterExpiry(_) if was_paused => {
                self.timers.set(self.now + heartbeat * 3, timer);
            }
            Timer::NodeExpiry(name) => self.check_node_expiry(&name),
            Timer::MasterExpiry(app) => self.check_master_expiry(app),
            Timer::Deadline(app) => self.check_deadlines(app),
            Timer::StdinWait(app) => self.check_stdin_wait(app),
            Timer::RetryAppend(attempt) => self.retry_append(attempt),
            Timer::Probe(name) => self.probe(&name),
            Timer::ReviewPools => self.review_pools(),
            Timer::ExpireHolds => self.expire_holds(),
            Timer::Keys => self.check_keys(),
            Timer::WriteUsage => self.write_usage_periodically(),
        }
    }

    /// Sends to a node if it is connected. One that is not is brought up to date when it registers.
    fn tell_node(&mut self, name: &NodeName, message: ToNode) {
        let effect = self.nodes.session(name).map(|session| Effect::Node(session, message));
        self.outbox.now.extend(effect);
    }

    /// Like [`Self::tell_node`], for a message that must not leave before what is stored so far.
    fn tell_node_once_saved(&mut self, name: &NodeName, message: ToNode) {
        let effect = self.nodes.session(name).map(|session| Effect::Node(session, message));
        self.outbox.once_saved.extend(effect);
    }

    /// Sends to a master if it is connected. One that is not is brought up to date when it resumes.
    fn tell_master(&mut self, app: AppId, message: ToMaster) {
        let effect = self.apps.session(app).map(|session| Effect::Master(session.id, message));
        self.outbox.now.extend(effect);
    }
}
