//! One live application: its record, its job, and what is known of it only in this term.

use std::{collections::BTreeSet, time::Duration};

use creel_model::config::Limits;
use creel_model::index::BatchSummary;
use creel_model::journal::Entry;
use creel_model::{Container, ContainerId, Content, Job, JobKind, NodeName, Outcome, Permit};
use creel_model::{Result, Time, bounds, clip, codec, refuse};
use creel_scheduler::{AppSpec, ContainerKind, Forecast, Priority, Scheduler};

use super::master::MasterState;
use crate::schema::{self, AppRecord};
use crate::table::Records;

/// What a journal's batch is charged beyond its bytes.
const BATCH_OVERHEAD: u64 = 64;
/// How many of the latest attempts' nodes the next attempt avoids.
const AVOIDED_ATTEMPTS: usize = 3;

pub struct LiveApp {
    pub record: AppRecord,
    pub job: Job,
    /// The encoded size of the job when it became live.
    pub(super) job_bytes: u64,
    /// The current attempt's master, while there is one.
    pub master: Option<MasterState>,
    /// The nodes that have had any of its containers, and so may hold its files.
    pub nodes: BTreeSet<NodeName>,
    /// Something slow that a node is doing for it, such as compiling.
    activity: Option<(NodeName, String)>,
    /// Its program has begun to read standard input that the client has yet to supply.
    pub waits_for_stdin: bool,
    /// It has held a container for its master's tasks in this term.
    pub has_had_task_container: bool,
    /// The size of the map outputs that nodes have kept for it in this term.
    pub kept_bytes: u64,
}

/// The kind of each attempt's first container.
pub fn first_kind(job: &Job) -> ContainerKind {
    if job.has_master() { ContainerKind::Master } else { ContainerKind::Program }
}

/// What a journal's page counts against its owner's stored bytes. A page that is a blob has been
/// charged for as one.
pub fn journal_cost(page: &Content, summary: Option<&BatchSummary>) -> u64 {
    let inline = match page {
        Content::Inline(bytes) => bytes.len(),
        Content::Blob(_) => 0,
    };
    BATCH_OVERHEAD + (inline + summary.map_or(0, codec::encoded_len)) as u64
}

impl LiveApp {
    pub fn new(record: AppRecord, job: Job, job_bytes: u64) -> Self {
        Self {
            record,
            job,
            job_bytes,
            master: None,
            nodes: BTreeSet::new(),
            activity: None,
            waits_for_stdin: false,
            has_had_task_container: false,
            kept_bytes: 0,
        }
    }

    pub fn spec(&self) -> AppSpec {
        let record = &self.record;
        AppSpec {
            user: record.user.clone(),
            queue: record.queue.clone(),
            priority: Priority {
                level: record.priority,
                by_administrator: record.priority_by_administrator,
            },
            require: self.job.require.clone(),
        }
    }

    /// The longest timeout of any step, or zero if none has one.
    pub fn longest_timeout(&self) -> Duration {
        self.job.steps.iter().filter_map(|step| step.template.timeout).max().unwrap_or_default()
    }

    /// What the built-in master first asks for: containers for the steps that wait for no other.
    pub fn forecast(&self) -> Vec<Forecast> {
        let first = self.job.steps.iter().filter(|step| step.after.is_empty());
        let first =
            first.filter(|_| self.job.kind.is_built_in() && !self.record.has_task_results());
        let forecast = first.map(|step| Forecast {
            resource: step.resource,
            containers: step.tasks.min(step.max_running.unwrap_or(u64::MAX)),
        });
        forecast.collect()
    }

    /// When its lifetime and its queue timeout run out.
    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        let limits = [self.job.lifetime, self.job.queue_timeout];
        limits.into_iter().flatten().map(|limit| self.record.opened + limit)
    }

    /// What its queue allows its tasks, with only those addresses that its job asked for.
    pub fn permit(&self, scheduler: &Scheduler) -> Permit {
        let queues = scheduler.terms(&self.record.queue).permit;
        let asked = self.job.steps.iter().flat_map(|step| &step.template.allow_net);
        let allowed = BTreeSet::from_iter(asked.filter(|asked| queues.allows(asked)));
        let allow_net = allowed.into_iter().cloned().collect();
        Permit { allow_net, has_secrets: !self.job.secrets.is_empty(), ..queues }
    }

    /// The current attempt's first container and its node, unless it is waiting for one.
    pub fn first_container(&self) -> Option<(Container, NodeName)> {
        let attempt = self.record.attempt()?;
        let container = Container {
            id: attempt.container,
            attempt: self.record.attempt_id(),
            user: self.record.user.clone(),
            resource: self.job.first_resource(),
            master: self.job.has_master(),
            paused: false,
        };
        Some((container, attempt.node.clone()))
    }

    pub fn is_first_container(&self, id: ContainerId) -> bool {
        self.record.attempt().is_some_and(|attempt| attempt.container == id)
    }

    /// The nodes on which its latest attempts ran, and which may be why they failed.
    pub fn nodes_to_avoid(&self) -> Vec<NodeName> {
        let latest = self.record.history.iter().rev().take(AVOIDED_ATTEMPTS);
        latest.map(|attempt| attempt.node.clone()).collect()
    }

    /// Whether it has waited for room all along. A master starts at once on a node's allowance, so
    /// for a job with one, what counts is whether its tasks have had room.
    pub fn has_had_no_room(&self) -> bool {
        let is_unserved = self.master.as_ref().is_some_and(MasterState::waits_for_first_grant);
        self.record.started.is_none() || (is_unserved && !self.record.has_task_results())
    }

    /// Whether this is an array, workflow or MapReduce of which only the master has started.
    pub(super) fn waits_for_first_task(&self) -> bool {
        self.job.kind.is_built_in()
            && !self.has_had_task_container
            && !self.record.has_new_results()
    }

    /// Something slow that it is waiting for, other than room.
    pub(super) fn activity(&self) -> Option<String> {
        if self.waits_for_stdin {
            return Some("waiting for the end of standard input, from `creel run`".into());
        }
        self.activity.as_ref().map(|(_, text)| text.clone())
    }

    /// Notes what a node is doing for it, or with `None` that the node has finished.
    pub fn set_activity(&mut self, node: &NodeName, text: Option<String>) {
        self.activity.take_if(|(on, _)| on == node);
        if let Some(text) = text {
            self.activity = Some((node.clone(), clip(text, bounds::TITLE_BYTES)));
        }
    }

    pub fn forget_node(&mut self, node: &NodeName) {
        self.nodes.remove(node);
        self.set_activity(node, None);
    }

    /// Forgets what belonged to the current attempt, and returns its master.
    pub fn end_attempt(&mut self) -> Option<MasterState> {
        self.activity = None;
        self.master.take()
    }

    /// Counts the fuel of an attempt that is over, and returns the journal's page about it.
    pub fn attempt_page(&mut self, node: NodeName, outcome: Outcome) -> Content {
        let fuel = &mut self.record.journal.tally.fuel;
        *fuel = match self.record.kind {
            JobKind::Program if outcome.cached => 0,
            JobKind::Program => outcome.fuel,
            JobKind::Master => fuel.saturating_add(outcome.fuel),
            JobKind::Tasks | JobKind::MapReduce => *fuel,
        };
        let entry = Entry::Attempt { number: self.record.attempt_id().number, node, outcome };
        Content::Inline(codec::pack(&[entry]))
    }

    pub fn check_journal_room(&self, limits: &Limits, page: &Content) -> Result<()> {
        let limit = limits.journal_bytes;
        if self.record.journal.size.saturating_add(page.size()) > limit.0 {
            refuse!(
                Limit,
                "the journal has reached `limits.journal-bytes`, which is {limit}\n\
                 help: split the job, or have its tasks print less"
            );
        }
        Ok(())
    }

    /// Adds a page to the journal. The caller saves the record and charges its owner.
    pub fn append(
        &mut self,
        records: &mut Records,
        page: &Content,
        summary: Option<&BatchSummary>,
    ) {
        let journal = &mut self.record.journal;
        let key = (self.record.id.number, journal.batches);
        records.put(schema::JOURNALS, &key, page);
        if let Some(summary) = summary {
            records.put(schema::SUMMARIES, &key, summary);
        }
        journal.batches += 1;
        journal.size = journal.size.saturating_add(page.size());
        self.record.bytes += journal_cost(page, summary);
    }
}
