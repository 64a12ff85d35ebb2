//! Steps that meet at a path: which may write it, and which copy a later one reads.

use crate::harness::*;

fn flow(machine: &Workstation, command: &str, steps: &str) -> Ran {
    machine.write("flow.toml", format!("program = {GUEST_P2:?}\n{steps}"));
    machine.creel(&[command, "flow.toml"]).run()
}

#[test]
fn independent_steps_that_declare_one_path_are_refused() {
    let machine = Workstation::new();
    for (a, b) in [
        ("output = 'x.txt'", "output = './x.txt'"),
        ("stdout = 'log'", "stdout = 'log'"),
        ("output = 'x.txt'", "stderr = '../work/x.txt'"),
    ] {
        let ran = flow(&machine, "run", &format!("[steps.a]\n{a}\n[steps.b]\n{b}"));
        ran.exits(125).says("step `b`: it and step `a` would both write");
    }
    assert!(machine.embedded_runs().is_empty());
}

#[test]
fn a_clash_fails_the_second_task_for_every_reader() {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    let array = "[steps.a]\narray = '1-2'\nargs = ['write', 'out/same', '{}']\n";
    let apart =
        "[steps.a]\nargs = ['write', 'out/same', 1]\n[steps.b]\nargs = ['write', 'out/same', 2]\n";
    for (steps, after) in [(array, "'a'"), (apart, "['a', 'b']")] {
        let steps = format!(
            "output = 'out/'\n{steps}[steps.next]\nafter = {after}\nargs = ['cat', 'out/same']"
        );
        let id = flow(&cluster, "submit", &steps).exits(0).word();
        cluster
            .creel(&["wait", &id])
            .run()
            .exits(125)
            .says("both wrote out/same")
            .says("next did not run");
        assert_eq!(cluster.creel(&["fetch", &id]).run().exits(125).out(), "");
        let tasks = cluster.json(&["tasks", &id]);
        let winner = tasks.as_array().unwrap().iter().position(|task| task["state"] == "succeeded");
        let winner = (winner.unwrap() + 1).to_string();
        assert_eq!(cluster.read("out/same"), winner);
        assert_eq!(http.get(&format!("/api/v1/apps/{id}/outputs/out/same")).text(), winner);
        cluster.creel(&["retry", &id]).run().exits(125).says("both wrote out/same");
    }
}

#[test]
fn a_step_may_replace_an_earlier_file_and_returns_none_that_it_left_alone() {
    let machine = Workstation::new();
    let steps = "output = 'out/'
        [steps.a]
        args = ['write', 'out/x', 'a', 'then', 'write', 'out/y', 'a']
        [steps.edit]
        after = 'a'
        args = ['append', 'out/x', '+edit']
        [steps.each]
        after = 'a'
        array = '1-3'
        args = ['cp', 'out/y', 'out/{}']
        [steps.last]
        after = ['edit', 'each']
        args = ['cat', 'out/x', 'out/3']";
    for _ in 0..2 {
        assert_eq!(flow(&machine, "run", steps).exits(0).out(), "a+edita");
        assert_eq!(machine.read("out/x"), "a+edit");
    }
}

#[test]
fn a_later_step_finds_the_files_that_an_edit_in_place_left_alone() {
    let machine = Workstation::new();
    for name in ["d/changed", "d/kept", "e/1.txt"] {
        machine.write(name, "old");
    }
    let steps = "
        [steps.a]
        input = 'd'
        output = 'd'
        args = ['write', 'd/changed', 'new']
        [steps.each]
        each-file = 'e/*.txt'
        output = '{}'
        args = ['true']
        [steps.b]
        after = ['a', 'each']
        args = ['cat', 'd/changed', 'd/kept', 'e/1.txt']";
    assert_eq!(flow(&machine, "run", steps).exits(0).out(), "newoldold");
}

#[test]
fn an_earlier_steps_output_wins_over_the_copy_that_the_last_run_left() {
    for output in ["c/1.txt", "c/"] {
        for reader in [
            "input = 'c/1.txt'",
            "input = 'c'",
            "array = 1\ninput = 'c/{}.txt'",
            "array = 1\ninput = 'in{}:.'",
        ] {
            let machine = Workstation::new();
            machine.write("in1/other", "");
            for word in ["first", "second"] {
                let steps = format!(
                    "[steps.a]\noutput = '{output}'\nargs = ['write', 'c/1.txt', '{word}']\n\
                     [steps.b]\nafter = 'a'\n{reader}\nargs = ['cat', 'c/1.txt']"
                );
                assert_eq!(
                    flow(&machine, "run", &steps).exits(0).out(),
                    word,
                    "{output}, {reader}"
                );
            }
        }
    }
}

#[test]
fn what_could_only_read_the_last_runs_copy_is_refused() {
    let machine = Workstation::new();
    machine.write("c/1.txt", "stale");
    machine.write("c/data.csv", "local");
    machine.link("latest", "c/1.txt");
    let run = |writer: &str, reader: &str| {
        let first = format!("[steps.a]\n{writer}\nargs = ['write', 'c/1.txt', 'new']");
        flow(
            &machine,
            "run",
            &format!(
                "{first}\n[steps.mid]\nafter = 'a'\n[steps.b]\nafter = 'mid'\nargs = 'true'\n{reader}"
            ),
        )
    };
    for writer in ["output = 'c/1.txt'", "output = 'c/'", "stdout = 'c/1.txt'"] {
        for reader in [
            "stdin = 'c/1.txt'",
            "program = 'c/1.txt'",
            "input = 'c/1.txt:renamed'",
            "input = 'c:data'",
            "input = 'latest'",
        ] {
            run(writer, reader).exits(125).says("where step `a` writes").says("help: ");
        }
    }
    run("output = 'c/1.txt'", "each-file = 'c/*.csv'\ninput = '{}:c/1.txt'")
        .exits(125)
        .says("would hide");
    run("output = 'c/1.txt'", "each-file = 'c/*.csv'").exits(0);
}

#[test]
fn standard_input_reaches_every_step_that_asks_or_is_refused() {
    let machine = Workstation::new();
    let job = |steps| {
        format!("program = {GUEST_P2:?}\nargs = 'cat'\n[steps.a]\nstdin = '-'\n[steps.b]\n{steps}")
    };
    machine.write("both.toml", job("stdin = '-'"));
    assert_eq!(machine.creel(&["run", "both.toml"]).stdin("x").ok().out(), "xx");
    machine.write("list.toml", job("each-line = '-'"));
    machine.creel(&["run", "list.toml"]).stdin("x").run().exits(125).says("only once");
}

#[test]
fn an_earlier_steps_folder_brings_nothing_that_the_last_run_left() {
    let machine = Workstation::new();
    for run in ["1", "2"] {
        let steps = format!(
            "[steps.a]\nargs = ['write', 'k/{run}', 'x']\noutput = 'k/'\n\
             [steps.b]\nafter = 'a'\ninput = 'k'\nargs = ['tree']"
        );
        assert_eq!(flow(&machine, "run", &steps).exits(0).out(), format!("/k/\n/k/{run}\n/tmp/\n"));
    }
}

#[test]
fn a_forgotten_after_is_refused() {
    let machine = Workstation::new();
    machine.write("n.txt", "the last run's");
    for (a, b) in [("output", "input"), ("input", "output")] {
        let steps = format!("[steps.a]\n{a} = 'n.txt'\n[steps.b]\n{b} = 'n.txt'");
        flow(&machine, "run", &steps).exits(125).says("add `after =");
    }
}

#[test]
fn results_clash_however_their_place_is_spelled() {
    let machine = Workstation::new();
    let options = format!("run --output o/ --stdout {}", machine.path("o/f").display());
    machine.guest(&options, "write o/f data then echo log").run().exits(125).says("two results");
    assert_eq!(machine.read("o/f"), "data");
}
