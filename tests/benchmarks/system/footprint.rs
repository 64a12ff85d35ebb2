//! Memory and CPU when nothing is being done.

use std::{thread::sleep, time::Duration};

use crate::{harness::*, measure::*};

pub fn idle() {
    const WINDOW: Duration = Duration::from_secs(10);
    let machine = Workstation::new();
    let mut up = Daemon::new("up", machine.path("state"), &["--listen", "127.0.0.1:0"]);
    up.start(&[]);
    let pid = up.process().pid();
    sleep(Duration::from_secs(1));
    let before = cpu_time(pid);
    sleep(WINDOW);
    let percent = (cpu_time(pid) - before).div_duration_f64(WINDOW) * 100.0;
    let memory = mebibytes(pid, "smaps_rollup", "Pss:");
    report("`creel up`", format!("{memory:.1} MiB, {percent:.2}% of a core"));
}

pub fn sleepers() {
    const TASKS: u32 = 5000;
    let mut cluster = Cluster::start(0);
    cluster.add_node("n1", &["--cpu", "10", "--memory", "64GiB"]);
    let options = format!("submit --array 1-{TASKS} --cpu 0.001 --memory 8MiB --disk 1MiB");
    let id = cluster.guest(&options, "sleep").ok().word();
    cluster.status_when(&id, |status| status["tasks"]["running"] == TASKS);
    let last = TASKS.to_string();
    wait_until("the last task", || cluster.creel(&["logs", &id, "--task", &last]).run().code == 0);
    sleep(Duration::from_secs(2));
    let node = cluster.node("n1");
    let processes = node.runners().into_iter().chain([node.process().pid()]);
    let memory = |pid| mebibytes(pid, "smaps_rollup", "Pss:") + mebibytes(pid, "status", "VmPTE:");
    let each = processes.map(memory).sum::<f64>() * 1024.0 / f64::from(TASKS);
    report("5,000 sleeping containers, with page tables", format!("{each:.0} KiB each"));
}
