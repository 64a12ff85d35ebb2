//! The reports of `creel admin usage` and `creel simulate`.

use creel_model::{Interface, QueueName, Usage, UserName};
use creel_scheduler::simulate::{ReportRow, SimulationReport};
use serde::Serialize;

use crate::cluster::UsageJson;

/// What one user, one queue, or one user in one queue has consumed.
#[derive(Serialize)]
pub struct UsageSumJson {
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    /// The queue is left out of a sum by user, and of the sum of uploads that no application names.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<String>,
    #[serde(flatten)]
    usage: UsageJson,
}

impl UsageSumJson {
    pub fn new(user: Option<UserName>, queue: Option<QueueName>, usage: Usage) -> Self {
        Self {
            user: user.map(|user| user.to_string()),
            queue: queue.map(|queue| queue.to_string()),
            usage: usage.into(),
        }
    }
}

#[derive(Serialize)]
pub struct SimulationJson {
    seconds: f64,
    queues: Vec<SimulationRowJson>,
    users: Vec<SimulationRowJson>,
    problems: Vec<String>,
}

impl SimulationJson {
    pub fn new(report: SimulationReport, interface: &dyn Interface) -> Self {
        Self {
            seconds: report.seconds,
            queues: report.queues.into_iter().map(Into::into).collect(),
            users: report.users.into_iter().map(Into::into).collect(),
            problems: report.problems.iter().map(|problem| interface.reword(problem)).collect(),
        }
    }
}

/// How one queue or one user fared in a simulation.
#[derive(Serialize)]
struct SimulationRowJson {
    name: String,
    applications: u64,
    tasks: u64,
    mean_wait: f64,
    p95_wait: f64,
    max_wait: f64,
    mean_share: f64,
    peak_share: f64,
    preempted: u64,
    pauses: u64,
}

impl From<ReportRow> for SimulationRowJson {
    fn from(row: ReportRow) -> Self {
        Self {
            name: row.name,
            applications: row.applications,
            tasks: row.tasks,
            mean_wait: row.mean_wait,
            p95_wait: row.p95_wait,
            max_wait: row.max_wait,
            mean_share: row.mean_share,
            peak_share: row.peak_share,
            preempted: row.preempted,
            pauses: row.pauses,
        }
    }
}
