//! Job files and workflows.

use crate::harness::*;

#[test]
fn a_job_files_paths_start_from_its_folder_and_options_override_it() {
    let machine = Workstation::new();
    machine.write("jobs/in.txt", "data");
    machine.write("jobs/guest.wasm", std::fs::read(GUEST_P2).unwrap());
    let job = r#"
        program = "guest.wasm"
        args = ["cp", "in.txt", "out.txt", "then", "env", "then", "allocate", 40]
        input = "in.txt"
        output = ["out.txt"]
        memory = "16MiB"
        env = { MODE = "file" }
    "#;
    machine.write("jobs/job.toml", job);
    let ran =
        machine.creel(&["run", "--memory", "128M", "--env", "MODE=flag", "jobs/job.toml"]).ok();
    assert_eq!((ran.out(), machine.read("jobs/out.txt")), ("MODE=flag\n", "data".into()));
    machine
        .creel(&["run", "--input", "x", "jobs/job.toml"])
        .run()
        .exits(125)
        .says("put `input` in");
}

#[test]
fn a_workflow_hands_outputs_on_and_resumes_from_the_step_that_failed() {
    let cluster = Cluster::start(2);
    let steps = r#"
        [steps.join]
        after = ["copy"]
        args = ["allocate", 40, "then", "cat", "1.txt", "2.txt"]
        memory = "16MiB"

        [steps.copy]
        after = "seed"
        array = "1-2"
        args = ["cp", "seed.txt", "{}.txt"]
        output = "{}.txt"

        [steps.seed]
        args = ["write", "seed.txt", "ab", "then", "echo", "seeded"]
        output = "seed.txt"
    "#;
    cluster.write("flow.toml", format!("program = {GUEST_P2:?}\n{steps}"));
    let id = cluster.submit(&["flow.toml"]);
    cluster.creel(&["wait", &id]).run().exits(1).says("step join");
    cluster.creel(&["retry", &id, "--memory", "128MiB"]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "seeded\nabab");
    assert_eq!(cluster.list(""), ["1.txt", "2.txt", "flow.toml", "seed.txt"]);
    assert_eq!(cluster.json(&["tasks", &id])[3]["step"], "join");
    assert_eq!(cluster.creel(&["logs", &id, "--step", "seed"]).ok().out(), "seeded\n");
    assert_eq!(cluster.json(&["status", &id])["name"], "flow");
}

#[test]
fn a_job_file_named_with_a_leading_dot_finds_its_files() {
    let machine = Workstation::new();
    machine.write("jobs/a.txt", "data");
    machine.write(
        "jobs/job.toml",
        format!("program = {GUEST_P2:?}\neach-file = '*.txt'\nargs = ['cat']"),
    );
    assert_eq!(machine.creel(&["run", "./jobs/job.toml"]).ok().out(), "data");
}

#[test]
fn a_step_may_follow_hundreds_that_each_left_a_small_file() {
    let machine = Workstation::new();
    machine.write("noise", creel_os::random::<30_000>());
    let mut job = format!("program = {GUEST_P2:?}\n");
    job += "[steps.seed]\ninput = 'noise'\nargs = ['cp', 'noise', 'seed']\noutput = 'seed'\n";
    let names = Vec::from_iter((0..300).map(|number| format!("s{number}")));
    for name in &names {
        job += &format!(
            "[steps.{name}]\nafter = 'seed'\nargs = ['cp', 'seed', '{name}']\noutput = '{name}'\n"
        );
    }
    job +=
        &format!("[steps.last]\nafter = {names:?}\nargs = ['cp', 's299', 'last']\noutput = 'last'");
    machine.write("job.toml", job);
    machine.creel(&["run", "job.toml"]).ok();
    let [noise, last] = ["noise", "last"].map(|name| std::fs::read(machine.path(name)).unwrap());
    assert!(noise == last);
}
