//! An hour of mixed work, after which the daemons must hold no more than they did early on.
//!
//! Results and cached files are meant to stay, so their bounds are set low enough to be reached.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, os::unix::fs::MetadataExt, path::Path, thread};

use rustix::process::Pid;

use crate::{harness::*, measure::*};

const CONFIG: &str = "[timing]\nretention = \"30s\"\nkey-roll = \"2m\"\n";
/// The run is reported in this many parts, each the median of its samples.
const PARTS: u32 = 6;
const SAMPLE_PERIOD: Duration = Duration::from_secs(2);

static ROUNDS: AtomicU64 = AtomicU64::new(0);

pub fn hour() {
    let minutes = std::env::var("CREEL_MINUTES").map_or(60, |text| text.parse().unwrap());
    let length = Duration::from_mins(minutes);
    let mut cluster = Cluster::with_config(CONFIG, 0);
    cluster.add_node("n1", &["--cache-size", "16MiB", "--code-cache", &code_folder(&cluster)]);
    let http = Http::to(&mut cluster.managers[0]);
    let users = ["a", "b"].map(|name| cluster.user(name, &[]));
    let end = Instant::now() + length;
    thread::scope(|scope| {
        for user in &users {
            let http = http.by(user);
            scope.spawn(move || {
                while Instant::now() < end {
                    work(user, &http, ROUNDS.fetch_add(1, Relaxed));
                }
            });
        }
        for part in 1..=PARTS {
            let until = end - length / PARTS * (PARTS - part);
            let samples = std::iter::repeat_with(|| sample(&mut cluster));
            let samples = Vec::from_iter(samples.take_while(|_| Instant::now() < until));
            report_part(length / PARTS * part, samples);
        }
    });
}

fn code_folder(cluster: &Cluster) -> String {
    cluster.root().join("n1/code").display().to_string()
}

/// Six applications, of every kind and ending, with files that no earlier round had.
fn work(user: &Workstation, http: &Http, round: u64) {
    user.write("text", format!("round {round}\n").repeat(5000));
    user.guest("run --input text --output copy", "cp text copy then append copy !").ok();
    let array = user.guest("run --array 1-1000", "echo {}").ok();
    assert_eq!(array.out(), numbered(1000));
    user.guest("run --array 1-3 --retries 1", "write scrap x then trap").run().exits(1);
    let task = format!("{TEST_MASTER}:task.wasm");
    user.creel(&["run", "--input", &task, TEST_MASTER, "sum", "20", "per-task"]).ok();
    let count = ["mapreduce", "--mapper", SPLIT_WORDS, "--reducer", SUM];
    user.creel(&count).args(&["--input", "text", "--output", "counts"]).ok();
    fs::remove_dir_all(user.path("counts")).unwrap();

    let sleeper = user.guest("submit", "echo asleep then sleep").ok().word();
    let app = format!("/api/v1/apps/{sleeper}");
    let follower = http.open("GET", &format!("{app}/log?follow=true"), b"");
    for path in ["/api/v1/apps", "/api/v1/overview", "/metrics", &app] {
        http.get(path).is(200);
    }
    drop(follower);
    user.creel(&["kill", &sleeper]).ok();
}

/// MiB of memory and descriptors, for manager, node and runners, and MiB of disk for the first two.
fn sample(cluster: &mut Cluster) -> [f64; 8] {
    thread::sleep(SAMPLE_PERIOD);
    let manager = vec![cluster.managers[0].process().pid()];
    let groups = [manager, vec![cluster.node("n1").process().pid()], cluster.node("n1").runners()];
    let total = |each: fn(Pid) -> f64| {
        groups.each_ref().map(|group| group.iter().copied().map(each).sum::<f64>())
    };
    let memory = total(|pid| mebibytes(pid, "status", "RssAnon:"));
    let open =
        total(|pid| fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count) as f64);
    let disk = ["m1", "n1"].map(|name| disk(&cluster.root().join(name)));
    [&memory[..], &open, &disk].concat().try_into().unwrap()
}

fn disk(folder: &Path) -> f64 {
    let files = files_under(folder).into_iter().filter_map(|file| file.symlink_metadata().ok());
    files.map(|file| file.blocks()).sum::<u64>() as f64 / 2048.0
}

fn report_part(at: Duration, samples: Vec<[f64; 8]>) {
    let [a, b, c, d, e, f, g, h] = std::array::from_fn(|figure| {
        let mut values = Vec::from_iter(samples.iter().map(|sample| sample[figure]));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    });
    report(
        &format!(
            "to minute {}, after {} applications",
            at.as_secs() / 60,
            6 * ROUNDS.load(Relaxed)
        ),
        format!(
            "{a:.0}, {b:.0}, {c:.0} MiB; {d}, {e}, {f} descriptors; {g:.0}, {h:.0} MiB of disk"
        ),
    );
}
