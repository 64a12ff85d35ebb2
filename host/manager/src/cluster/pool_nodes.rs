//! The life of one node of a pool: asked for, started, joined, dismissed and stopped.

use creel_model::config::PoolConfig;
use creel_model::units::Span;
use creel_model::wire::admin::{Invite, Invitee};
use creel_model::{NodeName, PoolName, PoolNodeSpec, Reason, Result};
use creel_scheduler::{ContainerKind, Lease};

use super::parts::identities::members;
use super::parts::pools::{PoolFailure, StopAttempts, pause_after};
use super::{Cluster, CommandEnd, Effect, PoolCommand, PoolEffect, PoolStep};
use crate::schema::PoolNodeStage;

/// How often `stop` is run for one node before that is left to an administrator.
const STOP_ATTEMPTS: u32 = 5;

impl Cluster {
    pub(super) fn start_pool_node(&mut self, pool: &PoolName, config: &PoolConfig) -> Result<()> {
        let mut name = self.pools.next_name(&mut self.records, pool);
        while members::has_node(&self.records, &name)? {
            name = self.pools.next_name(&mut self.records, pool);
        }
        let life = config.start_timeout.0.saturating_add(config.join_timeout.0);
        let secret =
            self.invite(Invite { invitee: Invitee::PoolNode(name.clone()), uses: 1, life })?;
        self.pools.add(&mut self.records, &name, (pool, config), self.now);
        self.records.checkpoint();
        tracing::info!(%pool, node = %name, "starting a node");
        let spec = PoolNodeSpec {
            name: name.clone(),
            millicores: config.cpu.0,
            memory: config.memory.map(|size| size.0),
            disk: config.disk.map(|size| size.0),
            labels: config.labels.clone(),
        };
        self.run_pool_command(&name, config.start.clone(), PoolStep::Start(secret, spec));
        Ok(())
    }

    fn run_pool_command(&mut self, node: &NodeName, words: Vec<String>, step: PoolStep) {
        let pool = self.pools.nodes[node].record.pool.clone();
        let command = PoolCommand { pool, node: node.clone(), words, step };
        self.outbox.once_saved.push(Effect::Pool(PoolEffect::Run(Box::new(command))));
    }

    pub fn start_ended(&mut self, name: &NodeName, CommandEnd { printed, failure }: CommandEnd) {
        // The node may have been given up since.
        let Some(node) = self.pools.nodes.get(name) else { return };
        let (is_pending, pool) = (node.is_pending(), self.config.pools.get(&node.record.pool));
        let deadline = self.now + pool.map(|pool| pool.join_timeout.0).unwrap_or_default();
        // A `start` may fail after it has made a machine and printed its id.
        if failure.is_none() || printed.split_whitespace().count() == 1 {
            self.pools.update(&mut self.records, name, |record| {
                record.handle = Some(printed);
                if is_pending {
                    record.stage = PoolNodeStage::Pending(deadline);
                }
            });
        }
        // A `start` may run for as long as its node. The node's own end is what counts then.
        if let Some(failure) = failure.filter(|_| is_pending) {
            self.give_up(name, failure);
        }
    }

    pub fn stop_ended(&mut self, name: &NodeName, failure: Option<PoolFailure>) {
        // The command may have been given up since.
        let Some(node) = self.pools.nodes.get_mut(name).filter(|it| it.stops.is_running) else {
            return;
        };
        let Some(failure) = failure else { return self.forget_pool_node(name) };
        node.stops.is_running = false;
        node.stops.due = self.now + pause_after(node.stops.count);
        let (is_last, output) = (node.stops.count >= STOP_ATTEMPTS, failure.output.clone());
        // After a start that failed there may be nothing to stop, and its error matters more.
        if !node.was_given_up {
            self.note_pool_failure(name, failure);
        }
        if is_last {
            self.abandon(name, &format!("`stop` failed {STOP_ATTEMPTS} times: {output}"));
        }
    }

    /// Moves one node on, if its time has come.
    pub(super) fn review_pool_node(&mut self, name: &NodeName) {
        let node = &self.pools.nodes[name];
        match node.record.stage {
            PoolNodeStage::Pending(deadline) if deadline <= self.now => {
                let cause = match node.record.handle {
                    None => "`start` did not end within its `start-timeout`",
                    Some(_) => "no node joined within its `join-timeout`",
                };
                self.give_up(name, String::from(cause).into());
            }
            PoolNodeStage::Pending(_) => {}
            PoolNodeStage::Joined => self.review_joined_node(name),
            PoolNodeStage::Stopping if node.stops.due > self.now => {}
            PoolNodeStage::Stopping if node.stops.is_running => {
                self.outbox.now.push(Effect::Pool(PoolEffect::Kill(name.clone())));
                let cause = format!("`stop` ran for over {}", Span(node.record.command_timeout));
                self.stop_ended(name, Some(cause.into()));
            }
            PoolNodeStage::Stopping => self.stop_pool_node(name),
        }
    }

    fn review_joined_node(&mut self, name: &NodeName) {
        let has_worked = self.pools.nodes[name].has_worked;
        let Some(known) = self.nodes.get(name).filter(|known| !known.is_lost()) else {
            return match has_worked {
                true => self.dismiss(name),
                false => self.give_up(name, format!("node {name} left before it had work").into()),
            };
        };
        if !known.is_idle(self.scheduler.used(name).containers) {
            if !known.keeps_outputs() && self.only_blocks_its_successor(name) {
                return self.dismiss(name);
            }
            return self.pools.note_work(name, self.now);
        }
        let is_ending = known.deadline.is_some_and(|it| it.service != Default::default());
        if is_ending || self.is_unneeded(name) {
            let history = self.pools.histories.get(&self.pools.nodes[name].record.pool);
            let was_wanted = history.is_some_and(|history| history.last_wanted > 0);
            let unfit = was_wanted.then(|| "it did not suit what waits".into());
            match known.explain_state(&self.config.nodes).or(unfit).filter(|_| !has_worked) {
                Some(why) => self.give_up(name, format!("node {name} took no work: {why}").into()),
                None => self.dismiss(name),
            }
        }
    }

    /// Whether a node of a full pool holds nothing but masters, whose tasks it can no longer take.
    fn only_blocks_its_successor(&self, name: &NodeName) -> bool {
        let (node, pool) = (&self.nodes[name], &self.pools.nodes[name].record.pool);
        let is_closed = node.explain_state(&self.config.nodes).is_some();
        let is_stuck = |id| {
            let Lease { app, kind, .. } = self.lease(id);
            let lacks_time = |reason: &Reason| matches!(reason, Reason::TimeLimit { .. });
            kind == ContainerKind::Master
                && self.scheduler.held(app).containers == 1
                && self.scheduler.pools_for(app).contains(pool)
                && (is_closed || self.scheduler.why(app).iter().any(lacks_time))
        };
        let is_full =
            |config: &PoolConfig| self.pools.of(pool).count() >= config.max_nodes as usize;
        node.session().is_some()
            && (is_closed || node.deadline.is_some())
            && self.scheduler.containers_on(name).into_iter().all(is_stuck)
            && self.config.pools.get(pool).is_some_and(|it| it.max_nodes > 0 && is_full(it))
    }

    /// Whether a node has gone unneeded for its pool's `idle`, or its pool is gone.
    pub(super) fn is_unneeded(&self, name: &NodeName) -> bool {
        let node = &self.pools.nodes[name];
        let pool = self.config.pools.get(&node.record.pool);
        pool.is_none_or(|pool| node.needed + pool.idle.0 <= self.now)
    }

    /// Dismisses a node that came to nothing, and has its pool pause before the next.
    fn give_up(&mut self, name: &NodeName, failure: PoolFailure) {
        let record = &self.pools.nodes[name].record;
        let (pool, asked) = (record.pool.clone(), record.asked);
        self.pools.history(&pool).note_failed_start(asked, self.now);
        self.pools.nodes.entry(name.clone()).and_modify(|node| node.was_given_up = true);
        self.note_pool_failure(name, failure);
        self.dismiss(name);
    }

    fn note_pool_failure(&mut self, name: &NodeName, failure: PoolFailure) {
        let record = &self.pools.nodes[name].record;
        let (pool, handle) = (record.pool.clone(), record.handle.as_deref());
        tracing::warn!(%pool, node = %name, handle, output = ?failure.output, "{}", failure.cause);
        self.pools.history(&pool).note_failure(failure, self.now);
    }

    /// Takes a node out of the cluster for good. One that is running exits when it finds that out,
    /// and one that has yet to start finds that its ticket is void.
    pub(super) fn dismiss(&mut self, name: &NodeName) {
        tracing::info!(node = %name, "dismissing a pool's node");
        self.outbox.now.push(Effect::Pool(PoolEffect::Kill(name.clone())));
        self.identities.withdraw_pool_ticket(&mut self.records, name);
        // There is nothing to revoke if the node never joined.
        self.revoke_node(name).ok();
        self.pools.update(&mut self.records, name, |it| it.stage = PoolNodeStage::Stopping);
        self.stop_pool_node(name);
    }

    fn stop_pool_node(&mut self, name: &NodeName) {
        let node = self.pools.nodes.get_mut(name).expect("the node is a pool's");
        let words = match node.stop_command() {
            Some(words) => words,
            None if node.record.stop.is_empty() => return self.forget_pool_node(name),
            None => return self.abandon(name, "`start` printed nothing for the `{}` of `stop`"),
        };
        let due = self.now + node.record.command_timeout;
        node.stops = StopAttempts { count: node.stops.count + 1, is_running: true, due };
        self.run_pool_command(name, words, PoolStep::Stop);
    }

    fn abandon(&mut self, name: &NodeName, why: &str) {
        let handle = self.pools.nodes[name].record.handle.as_deref();
        tracing::warn!(node = %name, handle, why, "if this node has a machine, remove it yourself");
        self.forget_pool_node(name);
    }

    fn forget_pool_node(&mut self, name: &NodeName) {
        self.pools.remove(&mut self.records, name);
        self.records.checkpoint();
    }
}
