//! Workloads in simulated time.

use creel_model::config::Config;
use creel_scheduler::simulate::{SimulationReport, simulate};

use crate::scenario::assert_says;

fn run(config: &str, apps: &str) -> creel_model::Result<SimulationReport> {
    simulate(
        &Config::parse(config)?,
        &format!("nodes = [{{ count = 2, cpu = 4 }}]\napps = [{apps}]"),
    )
}

#[test]
fn a_simulation_shows_what_a_policy_does_to_waits_and_shares() {
    let apps = "{ queue = 'etl', tasks = 80, duration = '10s' },
        { queue = 'web', at = '4s', tasks = 4, duration = '10s' }";
    // There are 840 seconds of work for 8 vcores. Under fair, web waits `pause-after` and no vcore
    // is ever idle. Under fifo, it waits from second 4 until etl ends at 100, and then runs for 10.
    for (policy, wait, seconds) in [("fair", 1.0, 105.0), ("fifo", 96.0, 110.0)] {
        let config =
            format!("scheduler.policy = '{policy}'\nqueues = {{ etl = {{}}, web = {{}} }}");
        let report = run(&config, apps).unwrap();
        let [etl, web] = &report.queues[..] else { panic!("{report:?}") };
        assert_eq!((report.seconds, etl.tasks, etl.peak_share), (seconds, 80, 1.0));
        // Web holds half of the cluster for 10 seconds.
        assert_eq!((web.max_wait, web.mean_share), (wait, 5.0 / (wait + 10.0)));
    }
}

#[test]
fn preempted_tasks_run_again_and_refusals_are_reported() {
    let apps =
        "{ queue = 'a', count = 8, duration = '1h' }, { queue = 'b', at = '1s', duration = '1s' },
        { queue = 'a', cpu = 5, duration = '1s' }";
    let report =
        run("scheduler.pause-after = 'never'\nqueues = { a = {}, b.guarantee = '50%' }", apps)
            .unwrap();
    assert_eq!((report.queues[0].preempted, report.queues[0].tasks), (1, 8));
    // Queue b waits for the grace of the one program that is killed.
    assert_eq!(report.queues[1].mean_wait, 15.0);
    assert_says(report.problems.concat(), &["[[apps]] 3 was refused", "the `cpu` option"]);
}

#[test]
fn a_bad_workload_is_refused() {
    assert_says(run("", "{ duraton = '1s' }").unwrap_err(), &["line 2", "`duration`"]);
    assert_says(run("", "{ duration = '1s', tasks = 0 }").unwrap_err(), &["line 2", "zero"]);
    assert_says(run("", "{ duration = '1s', count = 999999 }").unwrap_err(), &["scale it down"]);
}

#[test]
fn pauses_are_shown_for_each_user_and_lose_no_work() {
    let apps = "{ user = 'ann', tasks = 8, duration = '1h' },
        { user = 'bob', at = '1m', tasks = 480, duration = '500ms' }";
    let report = run("", apps).unwrap();
    let [ann, bob] = &report.users[..] else { panic!("{report:?}") };
    assert_eq!((ann.tasks, ann.preempted, bob.max_wait, bob.pauses), (8, 0, 1.0, 0));
    assert!(ann.pauses >= 4 && bob.mean_share > 0.45, "{report:?}");
    // Bob's 240 seconds of work delay 8 vcores by 30 seconds, and turns are 2 seconds long.
    assert!(report.seconds < 3600.0 + 32.0, "{report:?}");
}
