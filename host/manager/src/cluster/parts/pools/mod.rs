//! The nodes that pools have asked for, from before `start` runs until `stop` has succeeded.
//!
//! A node is stored before its `start` runs. So the next manager counts it, and stops it if it never
//! joins.

mod history;

use std::collections::BTreeMap;

use creel_model::config::PoolConfig;
use creel_model::{NodeName, PoolName, PoolStatus, Result, Time};
use creel_scheduler::PoolRoom;

pub use self::history::{PoolFailure, PoolHistory, pause_after};
use crate::schema::{self, PoolNodeRecord, PoolNodeStage};
use crate::table::Records;

/// How many of one pool's `start` commands may be running with no node to show for it.
const CONCURRENT_STARTS: usize = 32;

pub struct PoolNode {
    pub record: PoolNodeRecord,
    /// When it last had something to do, or while it is pending, was last wanted.
    pub needed: Time,
    /// Whether it has had a container. This is taken to be so for one that an earlier manager knew.
    pub has_worked: bool,
    /// Whether it is being stopped because its start came to nothing.
    pub was_given_up: bool,
    pub stops: StopAttempts,
}

#[derive(Default)]
pub struct StopAttempts {
    pub count: u32,
    pub is_running: bool,
    /// When the running one is given up, or else when the next may begin.
    pub due: Time,
}

impl PoolNode {
    fn new(record: PoolNodeRecord, now: Time) -> Self {
        let has_worked = record.stage == PoolNodeStage::Joined;
        Self { record, needed: now, has_worked, was_given_up: false, stops: Default::default() }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.record.stage, PoolNodeStage::Pending(_))
    }

    pub fn is_live(&self) -> bool {
        self.record.stage != PoolNodeStage::Stopping
    }

    /// The command that stops the node, unless there is none, or it needs what `start` never printed.
    pub fn stop_command(&self) -> Option<Vec<String>> {
        let PoolNodeRecord { stop, handle, .. } = &self.record;
        let fill = |word: &String| match word.contains(PoolConfig::HANDLE) {
            true => Some(word.replace(PoolConfig::HANDLE, handle.as_ref()?)),
            false => Some(word.clone()),
        };
        stop.iter().map(fill).collect::<Option<Vec<_>>>().filter(|words| !words.is_empty())
    }
}

pub struct NodePools {
    pub nodes: BTreeMap<NodeName, PoolNode>,
    pub histories: BTreeMap<PoolName, PoolHistory>,
    last_number: u64,
}

impl NodePools {
    pub fn load(records: &Records, now: Time) -> Result<Self> {
        let node = |(name, record)| (name, PoolNode::new(record, now));
        Ok(Self {
            nodes: schema::POOL_NODES.all(records.durable())?.into_iter().map(node).collect(),
            histories: BTreeMap::new(),
            last_number: records.get(schema::LAST_POOL_NODE, &())?.unwrap_or_default(),
        })
    }

    pub fn of(&self, pool: &PoolName) -> impl Iterator<Item = (&NodeName, &PoolNode)> + Clone {
        self.nodes.iter().filter(move |(_, node)| node.record.pool == *pool)
    }

    /// A pool's pending nodes, the earliest first.
    pub fn pending(&self, pool: &PoolName) -> Vec<(NodeName, Time)> {
        let pending = self.of(pool).filter(|(_, node)| node.is_pending());
        let mut pending = Vec::from_iter(pending.map(|(name, it)| (name.clone(), it.record.asked)));
        pending.sort_by_key(|(_, asked)| *asked);
        pending
    }

    pub fn history(&mut self, pool: &PoolName) -> &mut PoolHistory {
        self.histories.entry(pool.clone()).or_default()
    }

    /// A node counts against `max-nodes` at every stage, and as pending until it has had work. So one
    /// that joins and is of no use does not bring up the next. After a failure, one node at a time is
    /// tried.
    pub fn room(&self, pool: &PoolName, config: &PoolConfig, now: Time) -> PoolRoom {
        let pending = self.of(pool).filter(|(_, node)| node.is_live() && !node.has_worked);
        let is_starting = |node: &PoolNode| node.is_pending() && node.record.handle.is_none();
        let starting = pending.clone().filter(|(_, node)| is_starting(node)).count();
        let pending = pending.count() as u32;
        let free = config.max_nodes.saturating_sub(self.of(pool).count() as u32);
        let at_once = match self.histories.get(pool).and_then(PoolHistory::retry_at) {
            Some(retry_at) => u32::from(retry_at <= now && pending == 0),
            None => CONCURRENT_STARTS.saturating_sub(starting) as u32,
        };
        PoolRoom { pending, startable: free.min(at_once) }
    }

    /// Gives out the next name, such as `batch-7`.
    pub fn next_name(&mut self, records: &mut Records, pool: &PoolName) -> NodeName {
        self.last_number += 1;
        records.put(schema::LAST_POOL_NODE, &(), &self.last_number);
        format!("{pool}-{}", self.last_number).parse().expect("a pool's name leaves room")
    }

    pub fn add(
        &mut self,
        records: &mut Records,
        name: &NodeName,
        (pool, config): (&PoolName, &PoolConfig),
        now: Time,
    ) {
        let record = PoolNodeRecord {
            pool: pool.clone(),
            stage: PoolNodeStage::Pending(now + config.start_timeout.0),
            asked: now,
            handle: None,
            stop: config.stop.clone(),
            command_timeout: config.start_timeout.0,
        };
        records.put(schema::POOL_NODES, name, &record);
        self.nodes.insert(name.clone(), PoolNode::new(record, now));
    }

    /// Changes and stores the record of a node that is known to be here.
    pub fn update(
        &mut self,
        records: &mut Records,
        name: &NodeName,
        change: impl FnOnce(&mut PoolNodeRecord),
    ) {
        let record = &mut self.nodes.get_mut(name).expect("the node is a pool's").record;
        change(record);
        records.put(schema::POOL_NODES, name, record);
    }

    pub fn remove(&mut self, records: &mut Records, name: &NodeName) {
        self.nodes.remove(name);
        records.delete(schema::POOL_NODES, name);
    }

    /// Notes that a node has registered, and returns its pool if it has one.
    pub fn note_joined(
        &mut self,
        records: &mut Records,
        name: &NodeName,
        now: Time,
    ) -> Option<PoolName> {
        let node = self.nodes.get_mut(name)?;
        let pool = node.record.pool.clone();
        if node.is_pending() {
            node.needed = now;
            self.update(records, name, |record| record.stage = PoolNodeStage::Joined);
        }
        Some(pool)
    }

    /// Notes that a node, which need not be a pool's, has a container.
    pub fn note_work(&mut self, name: &NodeName, now: Time) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.needed = now;
        if !std::mem::replace(&mut node.has_worked, true) {
            self.histories.entry(node.record.pool.clone()).or_default().end_pause();
        }
    }

    pub fn status(&self, pool: &PoolName, max_nodes: u32, shows_output: bool) -> PoolStatus {
        let at = |stage| {
            let nodes = self.of(pool).filter(|(_, node)| node.record.stage == stage);
            nodes.map(|(name, _)| name.clone()).collect()
        };
        let history = self.histories.get(pool);
        PoolStatus {
            name: pool.clone(),
            max_nodes,
            nodes: at(PoolNodeStage::Joined),
            pending: self.pending(pool),
            stopping: at(PoolNodeStage::Stopping),
            failures: history.map_or(0, |history| history.failures),
            last_error: history.and_then(|history| history.last_error(shows_output)),
            retry_at: history.and_then(PoolHistory::retry_at),
        }
    }
}
