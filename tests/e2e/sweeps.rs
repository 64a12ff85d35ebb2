//! Tables, products, programs as items, and the report that a sweep ends in.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

fn rows(machine: &Workstation, report: &str) -> Vec<Value> {
    machine.read(report).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn a_table_gives_the_same_tasks_however_it_was_saved() {
    let machine = Workstation::new();
    let utf16 = "\u{feff}Größe\tSeed\r\n0,5\t1\r\né\t2\r\n".encode_utf16();
    for table in [
        b"gr\xc3\xb6\xc3\x9fe,seed\n\"0,5\",1\n\xc3\xa9,2".to_vec(),
        "\u{feff}Runs for May;\r\n;\r\n GRÖßE ; Seed\r\n0,5;1\r\n\r\né;2\r\n;\r\n".into(),
        utf16.flat_map(u16::to_le_bytes).collect(),
    ] {
        machine.write("t.csv", table);
        let ran = machine.guest("run --each-row t.csv", "echo {größe} and {seed}").ok();
        assert_eq!(ran.out(), "0,5 and 1\né and 2\n");
    }
}

#[test]
fn a_table_that_could_be_misread_runs_nothing() {
    let machine = Workstation::new();
    for (table, script, cause) in [
        (&b"alpha,seed\n1,1\n0,5,2\n"[..], "echo {alpha}", "line 3 of t.csv has more cells"),
        (b"alpha,seed\n1,1\n", "echo {alpha} {sead}", "did you mean {seed}?"),
        (b"alpha,seed\ncaf\xe9,1\n", "echo {alpha}", "UTF-8"),
    ] {
        machine.write("t.csv", table);
        let ran = machine.guest("run --each-row t.csv", script).run().exits(125).says(cause);
        assert_eq!(ran.out(), "");
    }
}

#[test]
fn parameters_multiply_with_each_other_and_with_items() {
    let machine = Workstation::new();
    let ran = machine.guest("run --param a=x,y --param n=09..10", "echo {a}{n}").ok();
    assert_eq!(ran.out(), "x09\nx10\ny09\ny10\n");

    machine.write("in/1", "one ");
    machine.write("in/2", "two ");
    let options = "run --each-file in/* --param n=0..10:10 --stdout out/{/}-{n}";
    machine.guest(options, "cat {} then echo {n}").ok();
    assert_eq!(machine.list("out"), ["1-0", "1-10", "2-0", "2-10"]);
    assert_eq!(machine.read("out/2-10"), "two 10\n");

    let job = "items = ['a b', 'c']\nparam = { n = [1, '2,3'] }\nargs = ['echo', '{}={n}']";
    machine.write("job.toml", format!("program = {GUEST_P2:?}\n{job}"));
    assert_eq!(machine.creel(&["run", "job.toml"]).ok().out(), "a b=1\na b=2,3\nc=1\nc=2,3\n");
}

#[test]
fn the_report_has_every_task_in_order_and_is_the_same_from_fetch_and_rest() {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    cluster.write("t.csv", "code,text\n0,=1+1\n3,\"a,b\"\n0,-2\n");
    let options = "run --each-row t.csv --report r.csv";
    cluster.guest(options, "echo {text} then exit {code}").run().exits(1);

    let report = cluster.read("r.csv");
    let lines = Vec::from_iter(report.lines());
    assert_eq!(
        lines[0],
        "step,index,item,code,text,state,exit_code,cause,seconds,fuel,peak_memory,cached,stdout"
    );
    for (line, (start, end)) in lines[1..].iter().zip([
        (",1,0 =1+1,0,'=1+1,succeeded,0,,", ",false,'=1+1"),
        (",2,\"3 a,b\",3,\"a,b\",failed,3,exit,", ",false,\"a,b\""),
        (",3,0 -2,0,-2,succeeded,0,,", ",false,-2"),
    ]) {
        assert!(line.starts_with(start) && line.ends_with(end), "{line}");
    }
    assert_eq!(lines.len(), 4);

    let id = cluster.newest_app();
    cluster.creel(&["fetch", &id, "--into", "again"]).run().exits(1);
    assert_eq!(cluster.read("again/r.csv"), report);
    assert_eq!(http.get(&format!("/api/v1/apps/{id}/report")).is(200).text(), report);
    cluster.creel(&["fetch", &id, "--report", "r.jsonl"]).run().exits(1);
    assert_eq!(column(&rows(&cluster, "r.jsonl"), "stdout"), json!(["=1+1", "a,b", "-2"]));
}

#[test]
fn a_report_lists_the_tasks_that_never_ran_and_cannot_replace_the_table() {
    let machine = Workstation::new();
    let options = "run --array 1-3 --max-running 1 --max-fails 1 --report r.jsonl";
    machine.guest(options, "exit {}").run().exits(1);
    let rows = rows(&machine, "r.jsonl");
    assert_eq!(column(&rows, "index"), json!([1, 2, 3]));
    assert_eq!(column(&rows, "exit_code"), json!([1, null, null]));

    machine.write("t.csv", "a\n1\n");
    machine.guest("run --each-row t.csv --report t.csv", "echo {a}").run().exits(125).says("t.csv");
    assert_eq!(machine.read("t.csv"), "a\n1\n");
}

#[test]
fn programs_are_marked_and_one_that_cannot_run_fails_only_its_own_tasks() {
    let machine = Workstation::new();
    machine.write("bin/a.wasm", fs::read(GUEST_P1).unwrap());
    machine.write("bin/b.wasm", "not a program");
    machine.write("bin/c.wasm", fs::read(GUEST_P2).unwrap());
    machine.write("bin/d.wasm", b"\0asm\x01\0\0\0\x01");
    machine.write("tests/1.txt", "one\n");
    machine.write("tests/2.txt", "two\n");
    let command = "run --each-file bin/*.wasm --param test=1..2 --stdin tests/{test}.txt \
                   --report marks.jsonl {} cat then tree";
    machine.creel(&Vec::from_iter(command.split_whitespace())).run().exits(1);

    let rows = rows(&machine, "marks.jsonl");
    assert_eq!(column(&rows, "test"), json!(["1", "2", "1", "2", "1", "2", "1", "2"]));
    for (row, test) in rows.iter().zip(["one", "two"].iter().cycle()) {
        match row["item"].as_str().unwrap() {
            "bin/a.wasm" | "bin/c.wasm" => {
                let printed = row["stdout"].as_str().unwrap();
                assert!(printed.starts_with(test) && !printed.contains("tests"), "{row}");
            }
            _ => assert_eq!(row["state"], "failed", "{row}"),
        }
    }
}

#[test]
fn unordered_output_does_not_wait_for_an_earlier_task() {
    let (machine, gate) = (Workstation::new(), Gate::closed());
    let other = Gate::closed();
    other.open();
    let [slow, fast] = [&gate, &other].map(|gate| gate.address);
    let options = format!(
        "run --unordered --cpu 0.1 --allow-net {slow} --allow-net {fast} --param at={slow},{fast}"
    );
    let mut run = machine.guest(&options, "fetch {at} then echo task {#}").start();
    wait_until("the second task is printed", || run.stdout() == "task 2\n");
    assert!(!run.has_ended());
    gate.open();
    assert_eq!(run.finish().exits(0).out(), "task 2\ntask 1\n");
}
