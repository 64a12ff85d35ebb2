//! Inner values to convert. Neighbouring fields differ, so that a swap of two shows in the JSON.

use std::{fmt::Debug, str::FromStr};

use creel_client::{TaskRow, TaskState};
use creel_manager::ClusterSnapshot;
use creel_model::{config::PolicyName, units::MIB, *};
use creel_scheduler::simulate::{ReportRow, SimulationReport};

pub const APP: AppId = AppId { number: 12, cluster: ClusterId(0x5f3a_9c01) };
pub const SUBMITTED: Time = Time(1_900_000_000_000);
const STARTED: Time = Time(SUBMITTED.0 + 2_000);
const ENDED: Time = Time(SUBMITTED.0 + 30_000);
pub const NOW: Time = Time(SUBMITTED.0 + 60_000);

pub const USAGE: Usage = Usage {
    vcore_seconds: 10.5,
    memory_seconds: 640.0 * MIB as f64,
    master_vcore_seconds: 2.75,
    master_memory_seconds: 128.0 * MIB as f64,
    fuel: 9_000,
    stored_bytes: 4_096,
};

pub fn name<Name: FromStr<Err: Debug>>(text: &str) -> Name {
    text.parse().unwrap()
}

/// A message with advice in it.
pub fn message() -> String {
    format!("it ran out of memory\nhelp: raise {}", JobOption("memory"))
}

/// So many halves of a vcore, each with 100 MiB of memory and 300 MiB of disk.
fn halves(count: u64) -> Resource {
    Resource { millicores: count * 500, memory: count * 100 * MIB, disk: count * 300 * MIB }
}

pub fn user() -> User {
    User { name: name("alice"), groups: vec![name("etl")], administrator: false }
}

pub fn waiting_app() -> AppStatus {
    AppStatus {
        id: APP,
        name: "sweep".into(),
        user: name("alice"),
        queue: name("etl/nightly"),
        kind: JobKind::Tasks,
        priority: -3,
        state: AppState::Accepted,
        attempts: 0,
        node: None,
        fuel: 0,
        tasks: TaskCounts::default(),
        held: Resource::ZERO,
        containers: 0,
        usage: Usage::default(),
        tracking: String::new(),
        activity: None,
        submitted: SUBMITTED,
        opened: SUBMITTED,
        started: None,
        ending: None,
        journal: 0,
    }
}

pub fn running_app() -> AppStatus {
    AppStatus {
        state: AppState::Running,
        attempts: 2,
        node: Some(name("n1")),
        fuel: 8_000,
        tasks: TaskCounts { total: 20, waiting: 7, running: 3, paused: 1, succeeded: 5, failed: 4 },
        held: halves(3),
        containers: 4,
        usage: USAGE,
        tracking: "round 2".into(),
        activity: Some("compiling".into()),
        started: Some(STARTED),
        journal: 6,
        ..waiting_app()
    }
}

pub fn failed_app() -> AppStatus {
    let ending = AppEnding { exit_code: 137, message: message(), at: ENDED, expires: NOW };
    AppStatus { state: AppState::Failed, node: None, ending: Some(ending), ..running_app() }
}

pub fn explanation() -> Explanation {
    let attempt = |number, ended, message| AttemptStatus {
        number,
        node: name("n1"),
        started: STARTED,
        ended,
        message,
    };
    Explanation {
        status: running_app(),
        reasons: vec![Reason::NoNodes, Reason::StoreAway { cause: message() }],
        attempts: vec![attempt(1, Some(ENDED), message()), attempt(2, None, String::new())],
        may_modify: true,
    }
}

/// A task that waits, and one of a workflow that has failed.
pub fn tasks() -> Vec<TaskRow> {
    let failed = TaskRow {
        step: "align".into(),
        index: 2,
        item: "b.txt".into(),
        values: vec![("seed".into(), "7".into())],
        state: TaskState::Failed,
        phase: None,
        attempts: 3,
        exit_code: Some(137),
        cause: Some(Cause::Memory),
        message: Some(message()),
        node: Some(name("n1")),
        started: Some(STARTED.0),
        seconds: Some(0.25),
        fuel: Some(700),
        peak_memory: Some(64 * MIB),
        cached: false,
    };
    vec![TaskRow { index: 1, item: "a.txt".into(), ..TaskRow::default() }, failed]
}

/// A node that runs, and one that is unhealthy.
pub fn nodes() -> [NodeStatus; 2] {
    let node = |node, state, unhealthy: Option<String>| NodeStatus {
        reason: unhealthy.clone(),
        name: name(node),
        state,
        offer: NodeOffer {
            rack: name("r1"),
            labels: vec![name("ssd")],
            address: name("192.0.2.1:7701"),
            capacity: halves(16),
            allowance: halves(1),
        },
        vitals: NodeVitals {
            unhealthy,
            cache_bytes: 5_000,
            cache_files: 6,
            cache_hits: 7,
            fetches: 8,
            compilations: 9,
        },
        used: halves(3),
        containers: 4,
        heard: Some(NOW),
        connected: true,
        pool: Some(name("batch")),
        ends: Some(NOW),
    };
    [node("n1", NodeState::Running, None), node("n2", NodeState::Unhealthy, Some(message()))]
}

pub fn node_detail() -> NodeDetail {
    let [status, _] = nodes();
    let container = Container {
        id: ContainerId::new(2, 40),
        attempt: AttemptId { app: APP, number: 2 },
        user: name("alice"),
        resource: halves(1),
        master: true,
        paused: false,
    };
    NodeDetail { status, containers: vec![container] }
}

/// A cluster with the queue `etl`, and the stopped queue `etl/nightly` below it.
pub fn cluster(policy: PolicyName) -> ClusterSnapshot {
    let queue = |queue, stopped, guarantee| QueueStatus {
        name: name(queue),
        stopped,
        weight: 2.0,
        guarantee,
        limit: halves(12),
        guarantee_setting: Some("25%".into()),
        limit_setting: None,
        at_limit: false,
        below_guarantee: true,
        users: vec![(name("alice"), halves(2))],
        share: 0.625,
        used: halves(3),
        masters: halves(1),
        demand: halves(5),
        waiting_containers: 5,
        paused_containers: 1,
        running_apps: 2,
        waiting_apps: 3,
    };
    let mut cluster = ClusterSnapshot {
        term: 2,
        policy,
        nodes: nodes().into(),
        queues: vec![queue("etl", false, halves(8)), queue("etl/nightly", true, halves(4))],
        pools: vec![PoolStatus {
            name: name("batch"),
            max_nodes: 20,
            nodes: vec![name("batch-1")],
            pending: vec![(name("batch-3"), SUBMITTED)],
            stopping: vec![name("batch-2")],
            failures: 1,
            last_error: Some(PoolError { at: NOW, message: "it failed".into() }),
            retry_at: Some(NOW),
        }],
        totals: Default::default(),
        is_store_away: false,
    };
    cluster.totals.submitted = 50;
    cluster.totals.succeeded = 30;
    cluster.totals.failed = 11;
    cluster.totals.killed = 4;
    cluster.totals.tasks_succeeded = 600;
    cluster.totals.tasks_failed = 70;
    cluster
}

pub fn simulation() -> SimulationReport {
    let row = |name: &str| ReportRow {
        name: name.into(),
        applications: 2,
        tasks: 100,
        mean_wait: 1.5,
        p95_wait: 2.5,
        max_wait: 3.0,
        mean_share: 0.25,
        peak_share: 0.5,
        preempted: 6,
        pauses: 7,
    };
    SimulationReport {
        seconds: 90.5,
        queues: vec![row("etl")],
        users: vec![row("alice")],
        problems: vec![message()],
    }
}
