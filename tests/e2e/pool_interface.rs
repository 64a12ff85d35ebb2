//! The `pool` interface of `wit/`, through masters that use no SDK.

use crate::harness::*;

fn pool_master(name: &str) -> [&str; 4] {
    ["--input", GUEST_P2, POOL_MASTER, name]
}

#[test]
fn a_pool_takes_tasks_as_it_runs_and_retries_a_failure() {
    let cluster = Cluster::start(2);
    let ran = cluster.creel(&["run", "--retries", "2"]).args(&pool_master("sum")).ok();
    assert_eq!(ran.out(), format!("{}\nexit 3 after 3 runs\n", (0..10_000).sum::<u64>()));
    assert_eq!(cluster.json(&["status", &cluster.newest_app()])["tasks"]["succeeded"], 10_000);
}

#[test]
fn a_task_that_is_added_by_a_call_runs_on_the_node_that_it_prefers() {
    let cluster = Cluster::with_config("[scheduler]\nlocality-delay = '10m'", 2);
    let id = cluster.submit(&pool_master("serve"));
    for node in ["n2", "n1", "n1", "n2"] {
        let answer = eventually("an answer", || {
            Some(cluster.creel(&["call", &id, node]).run()).filter(|ran| ran.code == 0)
        });
        assert_eq!(answer.word(), node);
    }
}

#[test]
fn a_mistake_is_refused_and_halts_only_its_own_pool() {
    let ran = Workstation::new().creel(&["run"]).args(&pool_master("mistakes")).ok();
    let refusals = "handle: NotFound\ntask: Invalid\nprogram: Invalid\nevents: Invalid\n";
    assert_eq!(ran.out(), format!("{refusals}sound\n"));
}

#[test]
fn the_runner_holds_only_so_much_for_a_masters_pools() {
    let ran = Workstation::new().creel(&["run"]).args(&pool_master("flood")).ok();
    // Each task takes a little more than 1 MiB of the 64 MiB.
    assert_eq!(ran.out(), "tasks: Limit\n63 were taken\nafter closing: allowed\npools: Limit\n");
}
