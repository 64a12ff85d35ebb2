//! `creel mapreduce` on real data, and on more of it than fits in memory.

use std::{fs, process::Command, time::Duration};

use rustix::process::Pid;

use crate::harness::*;
use crate::mapreduce::{COUNT, counted, mapreduce, parts, sorted};
use crate::mapreduce_faults::{kill_a_node, kill_the_master, survive};

fn gcide() -> String {
    std::env::var("CREEL_TEST_GCIDE").expect("tests/suites/data sets it")
}

#[test]
#[ignore = "needs the GCIDE dictionary: run tests/suites/data"]
fn the_dictionary_is_counted_and_sorted_whatever_dies() {
    let (cluster, path) = (Cluster::start(3), gcide());
    let text = fs::read(&path).unwrap();
    let by_sort = Command::new("sort").env("LC_ALL", "C").arg(&path).output().unwrap().stdout;
    assert!(by_sort == sorted(&text));

    let run = |options: &str| {
        mapreduce(&cluster, options).args(&["--input", &path, "--reducers", "3"]).ok()
    };
    run(&format!("{COUNT} --output counts"))
        .says("map output: 5399736 lines")
        .says("sum keys: 668163");
    assert!(sorted(&parts(&cluster, "counts").concat()) == counted(&text));
    run("--total-order --output sorted");
    assert!(parts(&cluster, "sorted").concat() == by_sort);
    drop(cluster);
    for counts in [true, false] {
        survive(&text, counts, kill_a_node).says("maps run again");
        survive(&text, counts, kill_the_master);
    }
}

#[test]
#[ignore = "is slow without optimization: run tests/suites/data"]
fn a_line_of_a_hundred_megabytes_is_sorted_and_counted() {
    let (machine, text) =
        (Workstation::new(), [&b"z\n"[..], &vec![b'm'; 100_000_000], b"\na z\n"].concat());
    machine.write("in", &text);
    mapreduce(&machine, "--input in --output sorted --total-order --reducers 2").ok();
    assert!(parts(&machine, "sorted").concat() == sorted(&text));
    mapreduce(&machine, &format!("{COUNT} --input in --output counts --memory 2GiB")).ok();
    assert!(parts(&machine, "counts") == [counted(&text)]);
    mapreduce(&machine, "--input in --output none --memory 256MiB")
        .run()
        .exits(1)
        .says("`--memory`");
}

/// The most memory that a process has had, in mebibytes.
fn peak_memory(pid: Pid) -> u64 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    kibibytes.map_or(0, |text| text.trim().parse::<u64>().unwrap() / 1024)
}

/// Runs a pipeline in the machine's folder, and returns what it printed.
fn shell(machine: &Workstation, script: &str) -> Vec<u8> {
    let mut bash = Command::new("bash");
    let ran = bash
        .args(["-o", "pipefail", "-c", script])
        .env("LC_ALL", "C")
        .current_dir(machine.path(""))
        .output()
        .unwrap();
    assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    ran.stdout
}

#[test]
#[ignore = "needs 25 GB of disk: run tests/suites/data"]
fn four_gigabytes_are_sorted_in_small_containers() {
    let mut cluster = Cluster::start(2);
    // Forty million different lines of 101 bytes.
    shell(&cluster, "head -c 3000000000 /dev/urandom | base64 --wrap 100 >in");

    let options = "--input in --output out --total-order --memory 256MiB --reducers 10";
    let (mut run, mut client, mut runners) = (mapreduce(&cluster, options).start(), 0, 0);
    while !run.has_ended() {
        client = peak_memory(run.pid()).max(client);
        runners = cluster
            .nodes
            .values()
            .flat_map(Daemon::runners)
            .map(peak_memory)
            .fold(runners, u64::max);
        std::thread::sleep(Duration::from_millis(250));
    }
    run.finish().exits(0);
    let daemons = cluster.managers.iter_mut().chain(cluster.nodes.values_mut());
    let daemons = Vec::from_iter(daemons.map(|daemon| peak_memory(daemon.process().pid())));
    println!("peak MiB: daemons {daemons:?}, a runner {runners}, the client {client}");
    // A runner holds two containers, and perhaps the master.
    assert!(daemons.iter().all(|peak| *peak < 256) && runners < 2 * 256 + 128 && client < 512);

    shell(&cluster, "cat out/* | sort --check --unique");
    assert_eq!(shell(&cluster, "cat out/* | wc -lc"), shell(&cluster, "cat in | wc -lc"));
    assert!(shell(&cluster, "grep -h ^Q out/*") == shell(&cluster, "grep ^Q in | sort"));
}
