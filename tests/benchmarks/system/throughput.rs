//! Tasks and bytes a second.

use std::time::{Duration, Instant};
use std::{fs, io::Write, process::Command};

use crate::{harness::*, measure::*};

fn report_rate(what: &str, tasks: usize, time: Duration) {
    let rate = tasks as f64 / time.as_secs_f64();
    report(what, format!("{rate:.0}/s{}", beside_peers("tasks_per_second", rate)));
}

pub fn array() {
    hello_array("a cluster", &warm_cluster());
    hello_array("embedded", &Workstation::new());
}

fn hello_array(place: &str, machine: &Workstation) {
    const TASKS: usize = 100_000;
    let expected: String = (1..=TASKS).map(|item| format!("Hello, {item}!\n")).collect();
    let time = median_of(3, || {
        let (time, ran) = time(machine.creel(&["run", "--array", &format!("1-{TASKS}"), HELLO]));
        assert!(ran.out() == expected);
        time
    });
    report_rate(&format!("100,000 tasks that print a line, {place}"), TASKS, time);
}

pub fn containers() {
    const TASKS: usize = 20_000;
    let (cluster, task) = (warm_cluster(), format!("{TEST_MASTER}:task.wasm"));
    let sum = ["run", "--input", &task, TEST_MASTER, "sum", &TASKS.to_string(), "per-task"];
    let time = median_of(3, || {
        let (time, ran) = time(cluster.creel(&sum));
        assert_eq!(ran.word(), (0..TASKS).sum::<usize>().to_string());
        time
    });
    report_rate("a container for each task, from a master on the SDK", TASKS, time);
}

pub fn files() {
    const TASKS: usize = 10_000;
    let cluster = warm_cluster();
    (0..TASKS).for_each(|n| cluster.write(&format!("in/{n}"), format!("{n:>1000}")));
    let mut round = 0;
    // Each round writes a new folder, since ext4 is slow to reuse inodes that were just freed.
    let mut rate = |copy: &dyn Fn(&str) -> Duration| {
        let time = median_of(3, || {
            round += 1;
            let time = copy(&format!("out{round}"));
            assert_eq!(cluster.read(&format!("out{round}/77")), cluster.read("in/77"));
            assert_eq!(cluster.list(&format!("out{round}")).len(), TASKS);
            time
        });
        TASKS as f64 / time.as_secs_f64()
    };
    let ours = rate(&|out| {
        let options = format!("run --each-file in/* --output {out}/{{/}}");
        time(cluster.guest(&options, &format!("cp {{}} {out}/{{/}}"))).0
    });
    let native = rate(&|out| {
        let script = format!("mkdir {out} && ls in | xargs -P2 -I@ cp in/@ {out}/@");
        let start = Instant::now();
        let status =
            Command::new("sh").args(["-c", &script]).current_dir(cluster.path("")).status();
        assert!(status.unwrap().success());
        start.elapsed()
    });
    let figure = format!("{ours:.0}/s, {:.1}x xargs -P2 cp at {native:.0}", ours / native);
    report("tasks that each read one small file and write another", figure);
}

pub fn input() {
    move_bytes(&warm_cluster());
}

/// Files too large to travel in a message, so that each is a blob.
fn move_bytes(cluster: &Cluster) {
    const MEBIBYTES: u32 = 1024;
    const FILES: u32 = 2000;
    let mut file = fs::File::create(cluster.path("big")).unwrap();
    (0..MEBIBYTES).for_each(|n| file.write_all(&n.to_le_bytes().repeat(1 << 18)).unwrap());
    (0..FILES).for_each(|n| cluster.write(&format!("in/{n}"), n.to_le_bytes().repeat(25_000)));
    rustix::fs::sync();

    let run = || time(cluster.guest("run --input big", "inode big")).0;
    let (first, again) = (run(), run());
    let rate = f64::from(MEBIBYTES) / first.as_secs_f64();
    report("a 1 GiB input, from client to running task", format!("{first:.2?}, {rate:.0} MiB/s"));
    report("the same input again", format!("{again:.2?}"));

    let script = "cp {} out/{/} then append out/{/} !";
    let (time, _) = time(cluster.guest("run --each-file in/* --output out/{/}", script));
    assert_eq!(cluster.list("out").len(), FILES as usize);
    assert_eq!(cluster.read("out/77"), cluster.read("in/77") + "!");
    let rate = f64::from(FILES) / time.as_secs_f64();
    report("tasks that each read 100 KB and write 100 KB", format!("{rate:.0}/s"));
}

/// The same paths with three managers, whose blobs are in S3.
pub fn replicated() {
    let mut cluster = Cluster::with_config(&shared_s3(), 1);
    cluster.add_manager();
    cluster.add_manager();
    cluster.guest("run --array 1-100", "true").ok();
    hello_array("three managers", &cluster);
    crate::latency::one_task(&cluster);
    move_bytes(&cluster);
}
