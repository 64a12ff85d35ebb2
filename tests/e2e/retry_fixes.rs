//! `retry` with a new program, input or variable.

use std::fs;

use serde_json::json;

use crate::harness::*;
use crate::pipelines::write_flow;

#[test]
fn a_fix_reaches_only_the_tasks_that_run_again() {
    let cluster = Cluster::start(1);
    cluster.write("data/1", "old\n");
    let options = "submit --array 1-2 --input data --env V=old";
    let id = cluster.guest(options, "cat data/{} then env").ok().word();
    cluster.creel(&["wait", &id]).run().exits(1);

    cluster.write("data/1", "new\n");
    cluster.write("data/2", "new\n");
    cluster.creel(&["retry", &id]).run().exits(1).says("as they were submitted");
    cluster.creel(&["retry", &id, "--input", "data", "--env", "V=new"]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "old\nV=old\nnew\nV=new\n");
}

#[test]
fn a_failed_step_gets_a_new_program_and_the_next_keeps_its_own() {
    let cluster = Cluster::start(1);
    let steps = "
        [steps.a]
        output = 'c/'
        run scatter c 2 1
        [steps.b]
        after = 'a'
        each-file = 'c/*'
        args = '{}'
        [steps.c]
        after = 'b'
        run echo last";
    write_flow(&cluster, steps);
    let id = cluster.submit(&["flow.toml"]);
    cluster.creel(&["wait", &id]).run().exits(1);
    cluster.creel(&["retry", &id, "--program", HELLO]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "Hello, c/0!\nHello, c/1!\nlast\n");
}

#[test]
fn only_the_owner_may_replace_anything() {
    let mut cluster = Cluster::start(1);
    let (alice, bob) = (cluster.user("alice", &[]), cluster.user("bob", &[]));
    let id = alice.guest("submit --array 1 --modify bob", "exit {}").ok().word();
    alice.creel(&["wait", &id]).run().exits(1);
    for other in [&bob, &cluster] {
        for fix in [["--program", HELLO], ["--env", "A=1"], ["--input", HELLO]] {
            other.creel(&["retry", &id]).args(&fix).run().exits(125).says("only alice may replace");
        }
        other.creel(&["retry", &id, "--memory", "64MiB"]).run().exits(1);
    }

    let http = Http::to(&mut cluster.managers[0]);
    let retry = |user: &Workstation| {
        let http = http.by(user);
        http.send("PUT", "/api/v1/uploads/f/new.wasm", fs::read(HELLO).unwrap()).is(201);
        let fix = json!({"folder": "f", "program": "new.wasm"});
        http.send_json("POST", &format!("/api/v1/apps/{id}/retry"), fix)
    };
    retry(&bob).is(403);
    retry(&alice).is(204);
    alice.creel(&["wait", &id]).ok();
    assert!(alice.creel(&["fetch", &id]).ok().out().starts_with("Hello, exit"));
}

#[test]
fn a_fix_replaces_standard_input_and_a_program_that_was_missing() {
    let cluster = Cluster::start(1);
    cluster.write("tests/1", "old");
    let id = cluster.submit(&["--param", "t=1", "--stdin", "tests/{t}", "bin/{t}.wasm", "cat"]);
    cluster.creel(&["wait", &id]).run().exits(1);
    cluster.creel(&["retry", &id, "--program", HELLO]).run().exits(125).says("none has this");
    cluster.write("tests/1", "new");
    cluster.write("bin/1.wasm", fs::read(GUEST_P2).unwrap());
    cluster.creel(&["retry", &id, "--program", "bin/1.wasm", "--input", "tests/1"]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "new");
}

#[test]
fn a_combiner_can_be_fixed_and_what_no_task_would_read_is_refused() {
    let cluster = Cluster::start(1);
    cluster.write("text", "b a b\n");
    cluster.write("combine.wasm", fs::read(PRIMES).unwrap());
    let steps = format!(
        "[steps.first]
        output = 'made'
        run write made x
        [steps.count]
        after = 'first'
        mapper = {SPLIT_WORDS:?}
        combiner = 'combine.wasm'
        reducer = {SUM:?}
        reducers = 1
        input = 'text'
        output = 'counts'"
    );
    write_flow(&cluster, &steps);
    let id = cluster.submit(&["flow.toml"]);
    cluster.creel(&["wait", &id]).run().exits(1);
    cluster.write("made", "y");
    cluster.creel(&["retry", &id, "--input", "made"]).run().exits(125).says("step `first`");
    cluster.creel(&["retry", &id, "--input", "text"]).run().exits(125).says("MapReduce's data");
    cluster.write("combine.wasm", fs::read(SUM).unwrap());
    cluster.creel(&["retry", &id, "--program", "combine.wasm"]).ok();
    cluster.creel(&["fetch", &id]).ok();
    assert_eq!(cluster.read("counts/part-00000"), "a\t1\nb\t2\n");
}
