//! What a simulation measures.

use std::collections::BTreeMap;

use creel_model::{QueueName, Resource, Time, UserName};

use crate::measure::dominant;
use crate::queues::lineage;

#[derive(Clone, Debug, PartialEq)]
pub struct SimulationReport {
    /// The time from the start until the last task ended.
    pub seconds: f64,
    /// The queues that were given an application, each with the queues below it counted in.
    pub queues: Vec<ReportRow>,
    /// The users whom the workload names, each over all queues.
    pub users: Vec<ReportRow>,
    /// The applications that were refused or could not finish, and why.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReportRow {
    pub name: String,
    pub applications: u64,
    /// The tasks that ran to their end.
    pub tasks: u64,
    /// Seconds from an application's submission to its first task.
    pub mean_wait: f64,
    pub p95_wait: f64,
    pub max_wait: f64,
    /// The dominant share of the cluster, from 0 to 1, over the time when there were applications.
    pub mean_share: f64,
    pub peak_share: f64,
    /// Containers that were killed.
    pub preempted: u64,
    /// How often a container was paused. Until it resumes it is not in the share.
    pub pauses: u64,
}

#[derive(Default)]
pub(super) struct RowCounters {
    pub applications: u64,
    pub active: u64,
    pub tasks: u64,
    pub preempted: u64,
    pub pauses: u64,
    pub waits: Vec<f64>,
    pub used: Resource,
    since: Time,
    busy_seconds: f64,
    share_seconds: f64,
    peak_share: f64,
}

#[derive(Default)]
pub(super) struct ReportCounters {
    pub total: Resource,
    queues: BTreeMap<QueueName, RowCounters>,
    users: BTreeMap<UserName, RowCounters>,
}

impl ReportCounters {
    /// Brings a user, a queue and its ancestors up to `now`, and changes them.
    pub fn record(
        &mut self,
        queue: &QueueName,
        user: Option<&UserName>,
        now: Time,
        change: impl Fn(&mut RowCounters),
    ) {
        for name in lineage(queue) {
            change(self.queues.entry(name).or_default().at(now, self.total));
        }
        if let Some(user) = user {
            change(self.users.entry(user.clone()).or_default().at(now, self.total));
        }
    }

    /// Returns the queues' rows, and the users'.
    pub fn into_reports(self) -> (Vec<ReportRow>, Vec<ReportRow>) {
        let queues =
            self.queues.into_iter().map(|(name, counters)| counters.into_row(name.to_string()));
        let users =
            self.users.into_iter().map(|(name, counters)| counters.into_row(name.to_string()));
        (queues.collect(), users.collect())
    }
}

impl RowCounters {
    fn at(&mut self, now: Time, total: Resource) -> &mut Self {
        if now > self.since && self.active > 0 {
            let seconds = (now - self.since).as_secs_f64();
            let share = dominant(self.used, total);
            self.busy_seconds += seconds;
            self.share_seconds += seconds * share;
            self.peak_share = self.peak_share.max(share);
        }
        self.since = now;
        self
    }

    fn into_row(mut self, name: String) -> ReportRow {
        let mean = |sum: f64, count: f64| if count > 0.0 { sum / count } else { 0.0 };
        self.waits.sort_by(f64::total_cmp);
        let waits = &self.waits;
        let percentile = |p: usize| waits[..(waits.len() * p).div_ceil(100)].last().copied();
        ReportRow {
            name,
            applications: self.applications,
            tasks: self.tasks,
            mean_wait: mean(waits.iter().sum(), waits.len() as f64),
            p95_wait: percentile(95).unwrap_or(0.0),
            max_wait: percentile(100).unwrap_or(0.0),
            mean_share: mean(self.share_seconds, self.busy_seconds),
            peak_share: self.peak_share,
            preempted: self.preempted,
            pauses: self.pauses,
        }
    }
}
