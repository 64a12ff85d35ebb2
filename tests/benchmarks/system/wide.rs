//! Jobs at ten times the usual size and more.

use std::time::{Duration, Instant};

use crate::{harness::*, measure::*};

/// Memory must not grow with the tasks still to run.
pub fn million() {
    for tasks in [100_000, 1_000_000] {
        let mut cluster = warm_cluster();
        let start = Instant::now();
        let mut run = cluster.guest(&format!("run --array 1-{tasks}"), "true").start();
        let runner = cluster.node("n1").runners()[0];
        let pids = [
            run.pid(),
            cluster.managers[0].process().pid(),
            cluster.node("n1").process().pid(),
            runner,
        ];
        let mut peaks = [0.0_f64; 4];
        while !run.has_ended() {
            peaks =
                std::array::from_fn(|at| peaks[at].max(mebibytes(pids[at], "status", "RssAnon:")));
            std::thread::sleep(Duration::from_millis(20));
        }
        run.finish().exits(0);
        let [client, manager, node, runner] = peaks;
        let memory = format!(
            "client {client:.0}, manager {manager:.0}, node {node:.0}, runner {runner:.0} MiB"
        );
        report(&format!("{tasks} tasks"), format!("{:.2?}; {memory}", start.elapsed()));
    }
}

pub fn folder() {
    let cluster = warm_cluster();
    (0..50_000).for_each(|n| cluster.write(&format!("in/{}/{n}", n / 500), format!("{n:>2000}")));
    let (time, ran) = time(cluster.guest("run --input in", "cat in/99/49999"));
    assert_eq!(ran.out().trim(), "49999");
    report("an input folder of 50,000 files", format!("{time:.2?}"));
}

/// Files in shapes that the data path was not tuned to, with no cluster.
pub fn shapes() {
    let machine = Workstation::new();
    machine.guest("run --array 1-2", "true").ok();
    let timed = |what: &str, command: Creel| {
        rustix::fs::sync();
        report(what, format!("{:.2?}", time(command).0));
    };

    // The sizes double from 1 KB to 16 MB, and each is half as common as the last.
    let size_of = |number: u32| 1000 << number.trailing_zeros();
    (1..=16_384).for_each(|n| machine.write(&format!("mixed/{n}"), text_of_size(n, size_of(n))));
    let upper = machine.guest("run --each-file mixed/* --output upper/{/}", "upper {} upper/{/}");
    timed("16,384 tasks with files of 1 KB to 16 MB, 131 MB in all", upper);
    assert!(machine.read("upper/4096") == machine.read("mixed/4096").to_uppercase());

    let scatter = machine.guest("run --output many/", "scatter many 100000 1000");
    timed("one task that writes 100,000 files", scatter);
    assert_eq!(machine.list("many").len(), 100_000);

    let path_of = |n: u32| format!("deep/{}{n}", "d/".repeat(n as usize / 20));
    (0..4000).for_each(|n| machine.write(&path_of(n), text_of_size(n, 50_000)));
    let last = format!("cp {} last", path_of(3999));
    timed(
        "an input of 4,000 files of 50 KB, 200 folders deep",
        machine.guest("run --input deep --output last", &last),
    );
    assert!(machine.read("last") == text_of_size(3999, 50_000));

    let steps = format!(
        "program = {GUEST_P2:?}\ndisk = '2GiB'\n\
         [steps.make]\nargs = ['fill', 'big', '1000000000']\noutput = 'big'\n\
         [steps.use]\nafter = ['make']\nargs = ['inode', 'big']\n"
    );
    machine.write("steps.toml", steps);
    timed("a workflow that passes 1 GB between two steps", machine.creel(&["run", "steps.toml"]));
    assert_eq!(machine.path("big").metadata().unwrap().len(), 1_000_000_000);

    machine.write("big", Vec::from_iter((0..125_000_000_u64).flat_map(u64::to_le_bytes)));
    for what in ["a 1 GB input, from client to running task", "the same input again"] {
        timed(what, machine.guest("run --input big", "inode big"));
    }
}

fn text_of_size(number: u32, size: usize) -> String {
    format!("file{number:06}").repeat(size / 10)
}

pub fn users() {
    let cluster = warm_cluster();
    let users = Vec::from_iter((0..50).map(|n| cluster.user(&format!("u{n}"), &[])));
    let start = Instant::now();
    let run = |user: &Workstation| {
        user.guest("run --visibility public --array 1-1000", "echo {}").start()
    };
    for run in Vec::from_iter(users.iter().map(run)) {
        assert_eq!(run.finish().exits(0).out().lines().count(), 1000);
    }
    report("50 users at once, with 1,000 tasks each", format!("{:.2?}", start.elapsed()));
}
