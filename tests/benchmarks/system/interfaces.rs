//! Every command, endpoint and page, with 10,000 applications kept and an array of 1,000,000 tasks.

use std::{process::Command, time::Instant};

use futures::StreamExt;
use serde_json::json;

use crate::{harness::*, latency, measure::*};

const APPS: usize = 10_000;

/// In these, `ID` stands for the array.
const COMMANDS: &[&str] = &[
    "ls",
    "ls --json",
    "ls --state failed",
    "status ID",
    "why ID",
    "wait ID",
    "tasks ID",
    "tasks ID --json",
    "tasks ID --failed",
    "logs ID",
    "logs ID --task 999999",
    "fetch ID",
    "fetch ID --failed --into failed",
    "kill ID",
    "nodes",
    "queues",
    "top --once",
    "token create",
    "ui",
    "admin usage",
    "admin managers",
    "admin reload",
    "admin roll-keys",
    "admin backup backup",
];

const ENDPOINTS: &[&str] = &[
    "/api/v1/session",
    "/api/v1/overview",
    "/api/v1/nodes",
    "/api/v1/nodes/n1",
    "/api/v1/apps",
    "/api/v1/apps?limit=20000",
    "/api/v1/apps?search=nothing",
    "/api/v1/apps/ID",
    "/api/v1/apps/ID/results",
    "/api/v1/apps/ID/stdout",
    "/api/v1/apps/ID/log?task=999999",
    "/api/v1/apps/ID/outputs",
    "/ws/v1/cluster/info",
    "/ws/v1/cluster/metrics",
    "/ws/v1/cluster/nodes",
    "/ws/v1/cluster/scheduler",
    "/ws/v1/cluster/apps",
    "/ws/v1/cluster/apps/ID",
    "/ws/v1/cluster/apps/ID/appattempts",
    "/metrics",
];

/// Each page, and a text that it shows once it has its data.
const PAGES: &[[&str; 2]] = &[
    ["/", "hello.wasm"],
    ["/apps", "hello.wasm"],
    ["/nodes", "n1"],
    ["/nodes/n1", "Cache"],
    ["/queues", "default"],
    ["/apps/ID", "Finished tasks"],
    ["/apps/ID", "The first"],
];

pub fn crowded() {
    let mut cluster = warm_cluster();
    let start = Instant::now();
    block_on(async {
        let (client, plan) = latency::ready(&cluster).await;
        let each = |_| latency::submit_and_wait(&client, &plan);
        futures::stream::iter(0..APPS).for_each_concurrent(64, each).await;
    });
    let rate = APPS as f64 / start.elapsed().as_secs_f64();
    report("10,000 applications, 64 at a time", format!("{rate:.0}/s"));
    cluster.creel(&["run", "--array", "1-1000000", HELLO]).ok();
    let id = &cluster.newest_app();

    let time_command = |machine: &Workstation, line: &str, by: &str| {
        let command = machine.creel(&Vec::from_iter(line.replace("ID", id).split(' ')));
        report(&format!("`creel {line}`{by}"), format!("{:.1?}", time(command).0));
    };
    let (http, stranger) = (Http::to(&mut cluster.managers[0]), cluster.user("stranger", &[]));
    COMMANDS.iter().for_each(|line| time_command(&cluster, line, ""));
    time_command(&stranger, "ls", " by a user who may see none");
    time_endpoints(&http.by(&cluster), id);
    time_pages(&cluster, id);
    time_command(&cluster, "rm ID", "");
}

/// One task's log and one output, of an array in which every task writes a file.
pub fn lookups() {
    let mut cluster = warm_cluster();
    let submit =
        cluster.guest("submit --array 1-1000000 --output out/{}", "echo {} then write out/{} {}");
    let id = submit.ok().word();
    cluster.creel(&["wait", &id]).ok();
    let command = median_of(21, || time(cluster.creel(&["logs", &id, "--task", "777777"])).0);
    report("`creel logs --task`, of 1,000,000 tasks", format!("{command:.1?}"));
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    for path in ["log?task=777777", "outputs/out/777777"] {
        let request = median_of(21, || {
            let start = Instant::now();
            http.get(&format!("/api/v1/apps/{id}/{path}")).is(200).says("777777");
            start.elapsed()
        });
        report(&format!("GET {path}"), format!("{request:.1?}"));
    }
}

fn time_endpoints(http: &Http, id: &str) {
    let timed = |what: &str, ask: &dyn Fn()| {
        let start = Instant::now();
        ask();
        report(what, format!("{:.1?}", start.elapsed()));
    };
    for path in ENDPOINTS {
        timed(&format!("GET {path}"), &|| drop(http.get(&path.replace("ID", id)).is(200)));
    }
    let (program, large) = (std::fs::read(HELLO).unwrap(), vec![7; 100 << 20]);
    http.send("PUT", "/api/v1/uploads/f/hello.wasm", program).is(201);
    timed("PUT /api/v1/uploads/f/large, of 100 MiB", &|| {
        http.send("PUT", "/api/v1/uploads/f/large", &large).is(201);
    });
    timed("POST /api/v1/apps, wait, and GET its standard output", &|| {
        let job = json!({"program": "hello.wasm"});
        let submitted = http.send_json("POST", "/api/v1/apps?folder=f", job).is(201);
        let app = submitted.header("location");
        http.get(&format!("{app}?wait=1m")).is(200);
        http.get(&format!("{app}/stdout")).says("Hello");
    });
}

fn time_pages(machine: &Workstation, id: &str) {
    let Some(python) = std::env::var_os("CREEL_PYTHON") else {
        return report("the pages", "not timed: CREEL_PYTHON names no Python with Playwright");
    };
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benchmarks/pages.py"));
    command.arg(machine.creel(&["ui"]).ok().word());
    let output =
        command.args(PAGES.concat().iter().map(|it| it.replace("ID", id))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for ([page, text], time) in PAGES.iter().zip(str::from_utf8(&output.stdout).unwrap().lines()) {
        report(&format!("the page #{page}, until it shows {text:?}"), time);
    }
}
