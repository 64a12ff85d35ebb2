//! Arrays: items, placeholders, the order of output, and failures.

use crate::harness::*;

#[test]
fn output_comes_in_item_order_whatever_order_tasks_finish_in() {
    let cluster = Cluster::start(2);
    let run =
        cluster.guest("run --each-line - --tag", "sleep {} then echo {#} then warn e then print 2");
    let ran = run.stdin("0.5\n0\n0.2\n").ok().says("0.5\te\n0\te\n0.2\te\n");
    assert_eq!(ran.out(), "0.5\t1\n0.5\txx\n0\t2\n0\txx\n0.2\t3\n0.2\txx\n");
}

#[test]
fn short_tasks_are_reported_while_a_later_one_never_ends() {
    let cluster = Cluster::start(1);
    for (command, forever) in [("spin", u64::MAX), ("sleep", 1 << 24)] {
        let items = format!("{0}{forever}\n{0}", "0\n".repeat(2000));
        let script = format!("{command} {{}} then echo task {{#}} ended");
        let mut run =
            cluster.guest("run --each-line - --max-running 1", &script).stdin(items).start();
        run.wait_for("task 2000 ended");
        assert_eq!(run.stdout().lines().count(), 2000);
        cluster.creel(&["kill", &cluster.newest_app()]).ok();
    }
}

/// A container gets an engine of its own after 2,048 tasks.
#[test]
fn a_long_run_of_tasks_in_one_container_keeps_its_limits_and_outlasts_traps() {
    let machine = Workstation::new();
    machine.write("items", format!("{0}64\n{0}", "0\n".repeat(3000)));
    for guest in GUESTS {
        let options = "run --each-line items --max-running 1 --memory 16MiB --retries 0";
        let run = machine.creel(&Vec::from_iter(options.split(' ')));
        let ran = run.args(&[guest, "allocate", "{}", "then", "echo", "{#}"]).run().exits(1);
        let succeeded =
            (1..=6001).filter(|number| *number != 3001).map(|number| number.to_string());
        assert!(ran.says("more memory than its limit of 16MiB").out().lines().eq(succeeded));
    }
}

#[test]
fn many_pages_of_tasks_each_run_once() {
    let (machine, padding) = (Workstation::new(), "p".repeat(1000));
    let script = format!("echo {{}} then write {{}}.o {{}} then true {padding}");
    let ran = machine.guest("run --array 1-3000 --output {}.o", &script).ok();
    assert!(ran.out().lines().eq((1..=3000).map(|number| number.to_string())));
    assert_eq!((machine.list("").len(), machine.read("2999.o")), (3000, "2999".into()));
}

#[test]
fn an_item_is_one_argument_and_is_appended_if_nothing_names_it() {
    let machine = Workstation::new();
    machine.write("items.txt", "\u{feff}a b\r\n\r\n--help\r\n$(x) '{#}' *\r\né");
    let ran = machine.guest("run --each-line items.txt", "echo {{}}").ok();
    assert_eq!(ran.out(), "{} a b\n{} --help\n{} $(x) '{#}' *\n{} é\n");
    let run = machine.guest("run --each-line - --colsep , --env K={1}", "env then echo {2/.}");
    assert_eq!(run.stdin("x,in/y.txt").ok().out(), "K=x\ny\n");
}

#[test]
fn each_file_is_its_tasks_input_wherever_it_is() {
    let machine = Workstation::new();
    for name in ["b b.txt", "a.txt", "-é'.txt", ".hidden.txt"] {
        machine.write(&format!("in/{name}"), name);
    }
    let options = "run --each-file in/*.txt --output out/{/.}.o --stdout logs/{#}";
    machine.guest(options, "cp {} out/{/.}.o then echo {}").ok();
    assert_eq!(machine.list("out"), ["-é'.o", "a.o", "b b.o"]);
    assert_eq!(
        (machine.read("out/b b.o"), machine.read("logs/2")),
        ("b b.txt".into(), "in/a.txt\n".into())
    );
    let absolute = format!("run --each-file {}", machine.path("in/a*").display());
    assert_eq!(machine.guest(&absolute, "cat").ok().out(), "a.txt");
    assert_eq!(machine.guest("run --each-file ../work/in/a*", "cat").ok().out(), "a.txt");
}

#[test]
fn tasks_share_an_output_folder_but_never_a_file() {
    let machine = Workstation::new();
    machine.guest("run --array 1-3 --output same.txt", "true").run().exits(125).says("same.txt");
    machine
        .guest("run --array 1-3 --stdout same", "true")
        .run()
        .exits(125)
        .says("would both write");
    assert!(machine.embedded_runs().is_empty());
    machine.guest("run --array 1-3 --output out/", "mkdir out then write out/{} x").ok();
    assert_eq!(machine.list("out"), ["1", "2", "3"]);
    let clash = machine.guest("run --array 1-2 --output out", "mkdir out then write out/same {}");
    clash.run().exits(125).says("both wrote out/same");
}

#[test]
fn a_failed_embedded_array_is_inspected_and_retried_by_its_id() {
    let machine = Workstation::new();
    let script = "echo {} then write {}.o {} then allocate {} then echo done";
    let ran = machine.guest("run --array 1,40,2 --memory 16MiB --output {}.o", script).run();
    let ran = ran.exits(1).says("task 40: ").says("--memory");
    assert_eq!((ran.out(), machine.list("").len()), ("1\ndone\n40\n2\ndone\n", 2));

    let id = machine.newest_app();
    ran.says(&format!("creel retry {id}"));
    let failed = machine.json(&["tasks", &id, "--failed"]);
    assert_eq!((&failed[0]["index"], &failed[0]["cause"]), (&40.into(), &"memory".into()));
    assert!(machine.creel(&["why", &id]).ok().out().contains("task 40: "));
    machine.creel(&["fetch", &id, "--failed", "--into", "left"]).ok();
    assert_eq!(
        (machine.read("left/40/stdout"), machine.read("left/40/40.o")),
        ("40\n".into(), "40".into())
    );

    let before = machine.json(&["tasks", &id]);
    machine.creel(&["retry", &id, "--memory", "128MiB"]).ok();
    assert_eq!(machine.json(&["tasks", &id])[0], before[0]);
    assert_eq!(machine.creel(&["fetch", &id]).ok().out(), "1\ndone\n40\ndone\n2\ndone\n");
    assert_eq!(machine.read("40.o"), "40");
    machine.creel(&["rm", &id]).ok();
    assert!(machine.embedded_runs().is_empty());
}

#[test]
fn max_fails_stops_the_array() {
    let machine = Workstation::new();
    let ran =
        machine.guest("run --array 1-5000 --max-fails 3 --max-running 1", "echo {} then exit 1");
    let ran = ran.run().exits(1);
    assert!(ran.out().starts_with("1\n2\n3\n") && ran.out().lines().count() < 100, "{}", ran.out());
}

#[test]
fn ctrl_c_keeps_what_an_embedded_array_has_finished() {
    let machine = Workstation::new();
    let run = machine.guest("run --array 0,9999 --max-running 1", "sleep {} then echo {}").start();
    let id = machine.newest_app();
    machine.status_when(&id, |status| status["tasks"]["succeeded"] == 1);
    run.signal(Signal::INT);
    assert_eq!(run.finish().exits(130).says("creel retry").out(), "0\n");
    assert_eq!(machine.json(&["status", &id])["state"], "killed");
    assert_eq!(machine.creel(&["fetch", &id]).run().exits(137).says("incomplete").out(), "0\n");
}

#[test]
fn a_crashed_embedded_run_is_swept_and_a_live_one_is_not() {
    let machine = Workstation::new();
    let [_live, crashed] = [(); 2].map(|()| {
        let mut run = machine.guest("run", "warn started then sleep").start();
        run.wait_for("started");
        run
    });
    drop(crashed);
    machine.guest("run", "true").ok();
    assert_eq!(machine.json(&["ls"]).as_array().unwrap().len(), 1);
    assert_eq!(machine.embedded_runs().len(), 1);
}

#[test]
fn a_dry_run_prints_each_command_line_and_needs_no_cluster() {
    let machine = Workstation::new();
    let ran = machine.guest("submit --dry-run --each-line -", "echo {#} {}").stdin("a b\nc").ok();
    assert_eq!(ran.says("2 tasks").out(), "guest.wasm echo 1 'a b'\nguest.wasm echo 2 c\n");
}

#[test]
fn an_embedded_array_that_cannot_print_keeps_its_results() {
    let machine = Workstation::new();
    let full = std::fs::File::create("/dev/full").unwrap();
    let run = machine.guest("run --array 1-3 --max-running 1", "echo {}");
    run.start_with(|command| _ = command.stdout(full)).finish().exits(125).says("creel fetch");
    assert!(
        machine.creel(&["fetch", &machine.newest_app(), "--partial"]).ok().out().starts_with("1\n")
    );
}
