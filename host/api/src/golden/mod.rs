//! Pins the JSON of every public type to a file in `golden/`.
//!
//! A failure here means that users' scripts would see a change. If the change is meant, run the
//! tests with `CREEL_UPDATE_GOLDEN=1`, read the difference, and add a step to the changelog.

mod samples;

use std::{env, fs, path::Path};

use creel_client::{ResultPage, TaskState};
use creel_model::config::PolicyName;
use creel_model::{
    Action, AppState, Cause, Interface, JobKind, ManagerStatus, NodeState, RefusalKind,
};
use serde::Serialize;
use serde_json::{Value, json};

use self::samples::{NOW, name};
use crate::yarn::{self, YarnJson};
use crate::*;

const URL: &str = "https://creel.example";

/// Marks the advice that it rewords, so that the files show which messages are reworded.
struct Marked;

impl Interface for Marked {
    fn option(&self, key: &str) -> String {
        format!("<option {key}>")
    }

    fn action(&self, _: Action) -> &'static str {
        "<action>"
    }
}

#[track_caller]
fn assert_golden(name: &str, value: impl Serialize) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("golden/{name}.json"));
    let actual = serde_json::to_string_pretty(&value).unwrap() + "\n";
    if env::var_os("CREEL_UPDATE_GOLDEN").is_some() {
        fs::write(&file, &actual).unwrap();
    }
    let expected = fs::read_to_string(&file).unwrap();
    assert!(actual == expected, "{} differs from:\n{actual}", file.display());
}

#[test]
fn applications() {
    let apps = || [samples::waiting_app(), samples::running_app(), samples::failed_app()];
    assert_golden("app", apps().map(|app| AppJson::new(app, &Marked)));
    assert_golden("app-summary", apps().map(|app| AppSummaryJson::new(app, &Marked)));
    assert_golden("app-detail", AppDetailJson::new(samples::explanation(), &Marked));
    assert_golden("submitted", SubmittedJson::from(samples::APP));
}

#[test]
fn tasks() {
    assert_golden("task", TaskJson::list(samples::tasks(), &Marked));
    let page = ResultPage { tasks: samples::tasks().split_off(1), next: 3, more: true };
    assert_golden("result-page", ResultPageJson::new(page, &Marked));
}

#[test]
fn nodes_queues_and_managers() {
    let cluster = samples::cluster(PolicyName::Fair);
    let nodes = samples::nodes();
    assert_golden("node", nodes.each_ref().map(|node| NodeJson::new(node, &Marked)));
    assert_golden("node-summary", nodes.each_ref().map(|node| NodeSummaryJson::new(node, &Marked)));
    assert_golden("node-detail", NodeDetailJson::new(&samples::node_detail(), &Marked));
    assert_golden("queue", QueueJson::from(&cluster.queues[0]));
    assert_golden("pool", PoolJson::from(&cluster.pools[0]));
    let history = vec![SampleJson::new(&cluster, samples::SUBMITTED)];
    assert_golden("overview", OverviewJson::new(&cluster, NOW, history));
    let manager =
        |active| ManagerStatus { address: "m1.example:7700".into(), active, answering: !active };
    assert_golden("manager", [true, false].map(manager).map(ManagerJson::from));
}

#[test]
fn reports() {
    let sums = [
        UsageSumJson::new(Some(name("alice")), Some(name("etl")), samples::USAGE),
        UsageSumJson::new(None, None, samples::USAGE),
    ];
    assert_golden("usage-sum", sums);
    assert_golden("simulation", SimulationJson::new(samples::simulation(), &Marked));
}

#[test]
fn sessions_and_errors() {
    assert_golden("signed-in", SignedInJson { half: "00ff".into() });
    assert_golden("session", SessionJson::new(&samples::user(), samples::APP.cluster, "1.2.3"));
    let errors = [
        ErrorJson::new("Bad Request", Some(RefusalKind::Invalid), &samples::message(), &Marked),
        ErrorJson::new("Unauthorized", None, "the request has no token", &Marked),
    ];
    assert_golden("error", errors);
}

#[test]
fn every_word_of_every_enum() {
    let app_states = {
        use AppState::*;
        [Accepted, Running, Succeeded, Failed, Killed]
    };
    let kinds = [JobKind::Program, JobKind::Master, JobKind::Tasks, JobKind::MapReduce];
    let task_states = {
        use TaskState::*;
        [Waiting, Running, Paused, Succeeded, Failed]
    };
    let causes = {
        use Cause::*;
        let ends = [Exit, Timeout, Trap, Memory, Disk, Fuel, Killed, Crashes];
        ends.into_iter().chain([MissingOutput, Unrunnable, Lost, Error])
    };
    let node_states = {
        use NodeState::*;
        [Running, Unhealthy, Draining, Decommissioned, Lost]
    };
    let refusals = {
        use RefusalKind::*;
        [Invalid, Denied, NotFound, Limit, Unavailable, Failed, MachineFault, StoreAway, StoreFull]
    };
    let words = json!({
        "app states": app_states.map(AppStateJson::from),
        "job kinds": kinds.map(JobKindJson::from),
        "task states": task_states.map(TaskStateJson::from),
        "causes": Vec::from_iter(causes.map(CauseJson::from)),
        "node states": node_states.map(NodeStateJson::from),
        "error codes": refusals.map(ErrorCodeJson::from),
        "yarn app states": app_states.map(yarn::app_state),
        "yarn final statuses": app_states.map(yarn::final_status),
        "yarn application types": kinds.map(yarn::application_type),
        "yarn node states": node_states.map(yarn::node_state),
    });
    assert_golden("words", words);
}

#[test]
fn yarns_applications() {
    let why = samples::explanation();
    let infos = [
        yarn::AppInfo::new(&samples::waiting_app(), URL, NOW, &Marked),
        yarn::AppInfo::new(&samples::running_app(), URL, NOW, &Marked),
        yarn::AppInfo::new(&samples::failed_app(), URL, NOW, &Marked),
        yarn::AppInfo::explained(&why, URL, NOW, &Marked),
    ];
    assert_golden("yarn-app", infos.map(|info| YarnJson::App(info.into())));
    let parts = [
        YarnJson::AppAttempts { app_attempt: yarn::AppAttemptInfo::list(&why, URL, &Marked) },
        YarnJson::State(yarn::app_state(why.status.state)),
        YarnJson::Queue(yarn::queue_path(&why.status.queue)),
        YarnJson::Priority(why.status.priority),
    ];
    assert_golden("yarn-app-parts", parts);
    let empty_list: Value = YarnJson::APP_LIST.concat().parse().unwrap();
    assert_golden("yarn-app-list", empty_list);
}

#[test]
fn yarns_cluster() {
    let [healthy, unhealthy] = samples::nodes().map(|node| yarn::NodeInfo::new(&node, &Marked));
    let metrics = yarn::ClusterMetricsInfo::from(&samples::cluster(PolicyName::Fair));
    let answers = [
        YarnJson::ClusterInfo(yarn::ClusterInfo::new(samples::APP.cluster, NOW, true, "1.2.3")),
        YarnJson::ClusterMetrics(metrics.into()),
        YarnJson::Nodes { node: vec![healthy] },
        YarnJson::Node(unhealthy),
    ];
    assert_golden("yarn-cluster", answers);
    let schedulers = [PolicyName::Fifo, PolicyName::Capacity, PolicyName::Fair].map(|policy| {
        let info = yarn::SchedulerInfo::from(&samples::cluster(policy));
        YarnJson::Scheduler { scheduler_info: info.into() }
    });
    assert_golden("yarn-scheduler", schedulers);
}
