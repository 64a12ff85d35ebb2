//! Steps that fan out over earlier steps' outputs, MapReduces as steps, and running a pipeline again.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::json;

use crate::harness::*;
use crate::mapreduce::prose;

/// Writes `flow.toml`. In `steps`, a line `run SCRIPT` stands for the guest's arguments.
pub fn write_flow(machine: &Workstation, steps: &str) {
    let line = |line: &str| match line.trim().strip_prefix("run ") {
        Some(script) => format!("args = {:?}\n", Vec::from_iter(script.split(' '))),
        None => format!("{line}\n"),
    };
    machine.write("guest.wasm", fs::read(GUEST_P2).unwrap());
    let steps = String::from_iter(steps.lines().map(line));
    machine.write("flow.toml", format!("program = 'guest.wasm'\n{steps}"));
}

pub fn run_flow(machine: &Workstation, options: &[&str]) -> Ran {
    machine.creel(&["run"]).args(options).args(&["flow.toml"]).run()
}

const FAN_OUT: &str = "
    [steps.split]
    input = ['a', 'b']
    output = 'chunks/'
    run cp a chunks/a.txt then cp b chunks/b.txt then write chunks/notes.md n
    [steps.upper]
    after = 'split'
    each-file = 'chunks/*.txt'
    stdout = 'upper/{/}'
    run upper {} tmp/x then cat tmp/x
    [steps.merge]
    after = 'upper'
    stdout = 'total'
    run cat upper/a.txt upper/b.txt";

fn with_fan_out(machine: &Workstation) {
    write_flow(machine, FAN_OUT);
    machine.write("a", "one ");
    machine.write("b", "two");
}

#[test]
fn a_step_fans_out_over_earlier_outputs_and_never_over_local_copies() {
    for machine in [&Workstation::new(), &Cluster::start(2)] {
        with_fan_out(machine);
        machine.write("chunks/stale.txt", "stale");
        for (b, total) in [("two", "ONE TWO"), ("three", "ONE THREE")] {
            machine.write("b", b);
            run_flow(machine, &[]).exits(0);
            assert_eq!(machine.read("total"), total);
            assert_eq!(machine.list("upper"), ["a.txt", "b.txt"]);
        }
    }
}

#[test]
fn a_task_gets_its_own_item_and_none_of_its_siblings() {
    let machine = Workstation::new();
    let steps = "
        [steps.a]
        output = 'c/'
        run write c/1.txt 1 then write c/2.txt 2 then write c/shared s
        [steps.b]
        after = 'a'
        each-file = 'c/*.txt'
        run true {} then tree";
    write_flow(&machine, steps);
    let seen = |own| format!("/c/\n/c/{own}.txt\n/c/shared\n/tmp/\n");
    assert_eq!(run_flow(&machine, &[]).exits(0).out(), seen(1) + &seen(2));
}

#[test]
fn lines_and_rows_are_read_from_an_earlier_output() {
    let machine = Workstation::new();
    machine.write("source", "Title\nn;word\r\n1;x\r\n\r\n2;y\r\n");
    let steps = "
        [steps.plan]
        input = 'source'
        output = 'plan.csv'
        run cp source plan.csv
        [steps.list]
        array = '1-2'
        stdout = 'list-{}'
        run echo line {}
        [steps.rows]
        after = 'plan'
        each-row = 'plan.csv'
        param = { k = ['a', 'b'] }
        run echo {word}{n}{k}
        [steps.lines]
        after = ['list', 'rows']
        each-line = 'list-2'
        run echo {}";
    write_flow(&machine, steps);
    let ran = run_flow(&machine, &["--report", "r.csv"]).exits(0);
    assert_eq!(ran.out(), "x1a\nx1b\ny2a\ny2b\nline 2\n");
    assert_eq!(machine.read("r.csv").lines().count(), 1 + 1 + 2 + 4 + 1);

    machine.write("source", "n,word\n1,x,y\n");
    run_flow(&machine, &[]).exits(125).says("rows").says("line 2 of plan.csv has more cells");
}

#[test]
fn no_match_is_an_error_that_names_the_step() {
    let machine = Workstation::new();
    with_fan_out(&machine);
    machine.write("chunks/local.csv", "");
    write_flow(&machine, &FAN_OUT.replace("*.txt", "*.csv"));
    run_flow(&machine, &[]).exits(125).says("upper").says("chunks/*.csv").says("merge did not run");
}

#[test]
fn a_fan_out_over_many_files_has_a_task_for_each() {
    let machine = Workstation::new();
    let steps = "
        [steps.a]
        output = 'c/'
        run scatter c 5000 1
        [steps.b]
        after = 'a'
        each-file = 'c/*'
        run cat {}";
    write_flow(&machine, steps);
    assert_eq!(run_flow(&machine, &[]).exits(0).out(), "x".repeat(5000));
}

#[test]
fn a_fan_out_goes_on_after_its_master_and_manager_are_lost() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let steps = format!(
        "[steps.a]
        output = 'c/'
        run scatter c 6 1
        [steps.b]
        after = 'a'
        each-file = 'c/*'
        max-running = 1
        allow-net = '{at}'
        run fetch {at} then echo {{}}",
        at = gate.address
    );
    write_flow(&cluster, &steps);
    let id = cluster.submit(&["flow.toml"]);
    gate.pass(3);
    wait_until("the fourth task", || gate.arrivals() == 4);
    cluster.node("n1").kill();
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    cluster.node("n1").start(&[]);
    gate.open();
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "c/0\nc/1\nc/2\nc/3\nc/4\nc/5\n");
}

#[test]
fn only_what_changed_runs_again_and_a_dry_run_says_so() {
    for machine in [&Workstation::new(), &Cluster::start(1)] {
        with_fan_out(machine);
        let run = |options: &[&str]| run_flow(machine, &[&["--cache"], options].concat()).exits(0);
        assert!(run(&["--dry-run"]).out().starts_with("guest.wasm cp a"));
        run(&[]).says("reused 0 of 4 results");
        assert_eq!(run(&["--dry-run"]).says("upper: 2 tasks, all reused").out(), "");

        let inode = |path| fs::metadata(machine.path(path)).unwrap().ino();
        let before = ["total", "chunks/a.txt"].map(inode);
        machine.write("upper/b.txt", "TWo");
        run(&[]).says("reused 4 of 4 results");
        assert_eq!(["total", "chunks/a.txt"].map(inode), before);
        assert_eq!(machine.read("upper/b.txt"), "TWO");

        // The outputs of `upper` come out the same, but `merge` sees those of `split` too.
        machine.write("b", "Two");
        run(&[]).says("reused 1 of 4 results");
        run(&["--force=upper"]).says("reused 2 of 4 results");
        run(&["--force"]).says("reused 0 of 4 results");

        write_flow(machine, &format!("{FAN_OUT} then echo !"));
        let forecast = run(&["--dry-run"]);
        assert_eq!(forecast.out(), "guest.wasm cat upper/a.txt upper/b.txt then echo '!'\n");
        run(&["--until", "upper"]).says("reused 3 of 3 results");
        run(&[]).says("reused 3 of 4 results");
        assert_eq!(machine.read("total"), "ONE TWO!\n");
        run_flow(machine, &["--until", "uper"]).exits(125).says("upper");
    }
}

/// Counts the words of an earlier step's output, and sorts the counts with the highest first.
fn top_words(machine: &Workstation) -> String {
    let text = prose(20_000);
    machine.write("source", &text);
    machine.write("split-words.wasm", fs::read(SPLIT_WORDS).unwrap());
    machine.write("sum.wasm", fs::read(SUM).unwrap());
    let steps = "
        [steps.clean]
        input = 'source'
        output = 'text/'
        run upper source text/large then write text/small 0
        [steps.count]
        after = 'clean'
        mapper = 'split-words.wasm'
        reducer = 'sum.wasm'
        reducers = 3
        split-size = '100KiB'
        input = 'text'
        output = 'counts'
        [steps.rank]
        after = 'count'
        mapper = 'guest.wasm'
        mapper-arg = 'swap'
        numeric-sort = true
        reverse = true
        reducers = 1
        input = 'counts/part-*'
        output = 'ranked'
        [steps.show]
        after = 'rank'
        stdout = 'top'
        run cat ranked/part-00000";
    write_flow(machine, steps);

    let mut counts = std::collections::BTreeMap::from([("0".to_owned(), 1)]);
    for word in String::from_utf8(text).unwrap().to_uppercase().split_whitespace() {
        *counts.entry(word.into()).or_default() += 1;
    }
    let mut ranked = Vec::from_iter(counts.into_iter().map(|(word, count)| (count, word)));
    ranked.sort();
    ranked.iter().rev().map(|(count, word)| format!("{count}\t{word}\n")).collect()
}

#[test]
fn mapreduces_are_steps_whose_data_stays_in_the_cluster() {
    for machine in [&Workstation::new(), &Cluster::start(2)] {
        let expected = top_words(machine);
        machine.write("text/stale", "stale");
        for _ in 0..2 {
            run_flow(machine, &["--cache"]).exits(0);
            assert!(machine.read("top") == expected);
            assert_eq!(machine.list("counts"), ["part-00000", "part-00001", "part-00002"]);
        }
    }
}

#[test]
fn pipelines_and_sweeps_run_over_rest() {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    let expected = top_words(&cluster);
    for name in ["guest.wasm", "split-words.wasm", "sum.wasm", "source"] {
        let bytes = fs::read(cluster.path(name)).unwrap();
        http.send("PUT", &format!("/api/v1/uploads/f/{name}"), bytes).is(201);
    }
    let finished = |reply: Reply| {
        let app = reply.is(201).header("location").to_owned();
        assert_eq!(http.get(&format!("{app}?wait=10m")).json()["state"], "succeeded");
        app
    };
    let app = finished(http.send("POST", "/api/v1/apps?folder=f", cluster.read("flow.toml")));
    for output in ["top", "ranked/part-00000"] {
        assert!(http.get(&format!("{app}/outputs/{output}")).text() == expected);
    }

    let sweep = json!({
        "program": "guest.wasm", "args": ["echo", "{}{n}"], "cache": true,
        "items": ["a", "b"], "param": {"n": "1..2"},
    });
    for cached in [false, true] {
        let app = finished(http.send_json("POST", "/api/v1/apps?folder=f", sweep.clone()));
        assert_eq!(http.get(&format!("{app}/stdout")).text(), "a1\na2\nb1\nb2\n");
        assert_eq!(http.get(&format!("{app}/report")).text().contains(",true,b2"), cached);
    }
    let escaping = json!({"program": "{}", "items": ["../../guest.wasm"]});
    http.send_json("POST", "/api/v1/apps?folder=f", escaping).is(400);
}

#[test]
fn an_item_that_was_dropped_leaves_nothing_for_later_steps() {
    let machine = Workstation::new();
    let steps = "
        [steps.card]
        each-line = 'names'
        stdout = 'cards/{}.txt'
        run echo {}
        [steps.list]
        after = 'card'
        input = 'cards'
        run cat cards/ada.txt cards/own.md then try cat cards/bo.txt";
    write_flow(&machine, steps);
    machine.write("cards/own.md", "own\n");
    for (names, listed) in [("ada\nbo\n", "ada\nown\nbo\nok\n"), ("ada\n", "ada\nown\nNotFound\n")]
    {
        machine.write("names", names);
        assert_eq!(run_flow(&machine, &[]).exits(0).out(), listed);
    }
    let over_the_list = machine.guest("run --each-line names --stdout names", "echo {}");
    over_the_list.run().exits(125).says("lists the items");
}
