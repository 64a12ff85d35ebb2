//! What a simulation measures.

use std::collections::BTreeMap;

use creel_model::{QueueName, Resource, Time};
use serde::Serialize;

use crate::catalog::lineage;
use crate::measure::dominant;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// From the start until the last task ended.
    pub seconds: f64,
    /// Those that were given an application, each with the queues below it counted in.
    pub queues: Vec<QueueReport>,
    /// The applications that were refused or could not finish, and why.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QueueReport {
    pub name: QueueName,
    pub applications: u64,
    /// Those that ran to their end.
    pub tasks: u64,
    /// Seconds from an application's submission to its first task.
    pub mean_wait: f64,
    pub p95_wait: f64,
    pub max_wait: f64,
    /// Its dominant share of the cluster, from 0 to 1, over the time when it had applications.
    pub mean_share: f64,
    pub peak_share: f64,
    /// Containers that were killed.
    pub preempted: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub applications: u64,
    pub active: u64,
    pub tasks: u64,
    pub preempted: u64,
    pub waits: Vec<f64>,
    pub used: Resource,
    since: Time,
    busy_seconds: f64,
    share_seconds: f64,
    peak_share: f64,
}

#[derive(Default)]
pub(super) struct Tallies {
    pub total: Resource,
    queues: BTreeMap<QueueName, Tally>,
}

impl Tallies {
    /// Brings a queue and its ancestors up to `now`, and changes them.
    pub fn record(&mut self, queue: &QueueName, now: Time, change: impl Fn(&mut Tally)) {
        for name in lineage(queue) {
            let tally = self.queues.entry(name).or_default();
            if now > tally.since && tally.active > 0 {
                let (seconds, share) =
                    ((now - tally.since).as_secs_f64(), dominant(tally.used, self.total));
                tally.busy_seconds += seconds;
                tally.share_seconds += seconds * share;
                tally.peak_share = tally.peak_share.max(share);
            }
            tally.since = now;
            change(tally);
        }
    }

    pub fn into_reports(self) -> Vec<QueueReport> {
        let mean = |sum: f64, count: f64| if count > 0.0 { sum / count } else { 0.0 };
        let report = |(name, mut tally): (QueueName, Tally)| {
            tally.waits.sort_by(f64::total_cmp);
            let waits = &tally.waits;
            let percentile = |p: usize| waits[..(waits.len() * p).div_ceil(100)].last().copied();
            QueueReport {
                name,
                applications: tally.applications,
                tasks: tally.tasks,
                mean_wait: mean(waits.iter().sum(), waits.len() as f64),
                p95_wait: percentile(95).unwrap_or(0.0),
                max_wait: percentile(100).unwrap_or(0.0),
                mean_share: mean(tally.share_seconds, tally.busy_seconds),
                peak_share: tally.peak_share,
                preempted: tally.preempted,
            }
        };
        self.queues.into_iter().map(report).collect()
    }
}
