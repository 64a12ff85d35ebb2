//! How many nodes pools should start, and where containers go on nodes that come and go.

use std::time::Duration;

use creel_model::{Locality, Need, NodeOffer, Resource};
use creel_scheduler::ContainerKind::{Master, Task};
use creel_scheduler::{AppSpec, Decision, Forecast, PoolRoom, PoolShape, Tenure};

use crate::scenario::*;

const HOUR: Duration = Duration::from_secs(3600);
const POOLED: Tenure = Tenure { is_pooled: true, time_left: None };

fn pool(text: &str, capacity: Resource, labels: &[&str]) -> PoolShape {
    let labels = labels.iter().map(|label| name(label)).collect();
    let allowance = offer(capacity).allowance;
    PoolShape { name: name(text), capacity, allowance, labels, lifetime: None, max_nodes: 10 }
}

fn with_pools(config: &str, pools: &[PoolShape]) -> Scenario {
    let mut cluster = Scenario::new(config);
    cluster.scheduler.set_pools(pools.to_vec());
    cluster
}

/// What is wanted of pools that have no node yet.
fn wanted<const N: usize>(cluster: &Scenario) -> [u32; N] {
    let rooms = [PoolRoom { pending: 0, startable: 10 }; N];
    cluster.scheduler.nodes_wanted(&rooms).try_into().unwrap()
}

fn add_node(cluster: &mut Scenario, node: &str, capacity: Resource, tenure: Tenure) {
    cluster.add_node(node, offer(capacity));
    cluster.scheduler.set_tenure(&name(node), tenure);
}

fn requiring(label: &str) -> AppSpec {
    AppSpec { require: vec![name(label)], ..spec("ann", "default") }
}

#[test]
fn nodes_are_counted_by_whichever_resource_binds() {
    let mut cluster = with_pools("", &[pool("batch", size(8, 32), &[])]);
    assert_eq!(wanted(&cluster), [0]);
    // Eight of these fit on a node.
    let light = cluster.array("default", 17, size(1, 1));
    assert_eq!(wanted(&cluster), [3]);
    cluster.finish(light);
    // Two of these do.
    cluster.array("default", 9, size(1, 16));
    assert_eq!(wanted(&cluster), [5]);
    cluster.array("default", ENDLESS, size(1, 1));
    assert_eq!(wanted(&cluster), [10]);
}

#[test]
fn the_example_in_the_modules_comment_holds() {
    let config = "[queues.default]\nlimit = { cpu = 20 }";
    let mut cluster = with_pools(config, &[pool("batch", cores(8), &[])]);
    cluster.array("default", 100, cores(1));
    cluster.array("default", 2, cores(6));
    assert_eq!(cluster.scheduler.nodes_wanted(&[PoolRoom { pending: 1, startable: 9 }]), [3]);
}

#[test]
fn limits_on_a_part_a_user_and_running_applications_bound_the_nodes() {
    for (setting, nodes) in
        [("limit = '30%'", 3), ("user-limit = { cpu = 9 }", 2), ("max-running-apps = 1", 5)]
    {
        let config = format!("[queues.default]\n{setting}");
        let mut cluster = with_pools(&config, &[pool("batch", cores(8), &[])]);
        // Each could use five nodes.
        cluster.array("default", 40, cores(1));
        cluster.array("default", 40, cores(1));
        assert_eq!(wanted(&cluster), [nodes], "{setting}");
    }
}

#[test]
fn each_container_goes_to_a_pool_with_its_labels_and_size() {
    let pools = [
        pool("gpu", cores(4), &["gpu"]),
        pool("large", cores(16), &[]),
        pool("small", cores(2), &[]),
    ];
    let mut cluster = with_pools("", &pools);
    let plain = cluster.array("default", 2, cores(1));
    assert_eq!(wanted(&cluster), [0, 0, 1]);
    assert_eq!(cluster.scheduler.pools_for(plain).len(), 3);
    cluster.finish(plain);
    cluster.array("default", 1, cores(16));
    let special = cluster.submit(requiring("gpu"), 2, &need(cores(4)), Task);
    assert_eq!(wanted(&cluster), [2, 1, 0]);
    assert_eq!(cluster.scheduler.pools_for(special), [name("gpu")]);
}

#[test]
fn a_pending_node_is_used_before_a_better_one_is_started() {
    let mut cluster =
        with_pools("", &[pool("large", cores(16), &[]), pool("small", cores(2), &[])]);
    cluster.array("default", 1, cores(1));
    let rooms = [PoolRoom { pending: 3, startable: 7 }, PoolRoom { pending: 0, startable: 10 }];
    assert_eq!(cluster.scheduler.nodes_wanted(&rooms), [1, 0]);
}

#[test]
fn only_what_no_pool_could_hold_is_refused() {
    let mut cluster = with_pools("", &[pool("gpu", cores(8), &["gpu"])]);
    cluster.add_node("n1", offer(cores(2)));
    let waiting = cluster.submit(requiring("gpu"), 1, &need(cores(8)), Task);
    assert_eq!(cluster.why(waiting), "");
    let refusal = cluster.scheduler.ask(waiting, 1, &need(cores(9)), 1, Task).unwrap_err();
    assert_says(refusal, &["can never fit", "8 vcores"]);

    cluster.scheduler.set_pools(Vec::new());
    cluster.step();
    assert!(matches!(cluster.log[..], [Decision::Refuse { app, .. }] if app == waiting));
}

#[test]
fn a_request_for_a_named_node_starts_none() {
    let mut cluster = with_pools("", &[pool("batch", cores(8), &[])]);
    let locality = Locality { nodes: vec![name("n9")], racks: Vec::new(), strict: true };
    cluster.submit(spec("ann", "default"), 1, &Need { locality, ..need(cores(1)) }, Task);
    assert_eq!(wanted(&cluster), [0]);
}

#[test]
fn masters_alone_want_one_node_and_their_first_tasks_are_foreseen() {
    let mut cluster = with_pools("", &[pool("batch", cores(8), &[])]);
    let apps =
        [(); 50].map(|()| cluster.submit(spec("ann", "default"), 1, &need(cores(1)), Master));
    assert_eq!(wanted(&cluster), [1]);
    cluster.scheduler.set_forecast(apps[0], vec![Forecast { resource: cores(2), containers: 12 }]);
    assert_eq!(wanted(&cluster), [3]);
}

#[test]
fn permanent_nodes_fill_first_and_then_pooled_ones_one_by_one() {
    let mut cluster = with_pools("", &[pool("batch", cores(4), &[])]);
    for node in ["p1", "p2", "p3"] {
        add_node(&mut cluster, node, cores(4), POOLED);
    }
    cluster.add_node("n1", offer(cores(1)));
    let app = cluster.array("default", 4, cores(1));
    let nodes = cluster.nodes_of(app);
    assert!(nodes[0] == "n1" && nodes[1..].iter().all(|node| *node == nodes[1]), "{nodes:?}");
}

#[test]
fn a_node_takes_only_what_can_end_in_its_time() {
    let mut cluster = with_pools("", &[]);
    for (node, hours) in [("short", 1), ("long", 3), ("middle", 2)] {
        let tenure = Tenure { is_pooled: false, time_left: Some(hours * HOUR) };
        add_node(&mut cluster, node, cores(1), tenure);
    }
    let master = cluster.submit(spec("ann", "default"), 1, &need(cores(1)), Master);
    assert_eq!(cluster.nodes_of(master), ["long"]);
    let app = cluster.enter(spec("ann", "default"), 3, &need(cores(1)), Task);
    cluster.scheduler.raise_time_needed(app, 3 * HOUR);
    cluster.step();
    assert_eq!(cluster.nodes_of(app), ["long"]);
    assert_says(cluster.why(app), &["may take 3h", "less time left"]);
}

#[test]
fn a_task_that_would_outlast_every_new_node_is_refused() {
    let batch = PoolShape { lifetime: Some(HOUR), ..pool("batch", cores(8), &[]) };
    let mut cluster = with_pools("", &[batch]);
    let app = cluster.array("default", 1, cores(1));
    cluster.scheduler.raise_time_needed(app, HOUR);
    cluster.step();
    assert_eq!((wanted(&cluster), cluster.log.len()), ([1], 0));
    cluster.scheduler.raise_time_needed(app, 2 * HOUR);
    cluster.step();
    let [Decision::Refuse { refusal, .. }] = &cluster.log[..] else { panic!("{:?}", cluster.log) };
    assert_says(refusal, &["for 2h or more", "give a task 1h"]);
}

/// Adds the nodes that are wanted until none is. Each round must get some work going, no pool may
/// pass its bound, and whatever still waits in the end must be held by a limit or by that bound.
#[test]
fn whatever_waits_the_plan_is_useful_bounded_and_complete() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let config = format!("[queues.a]\nlimit = {{ cpu = {} }}\n[queues.b]", rng.u64(4..40));
        let pools = [("plain", &[][..]), ("ssd", &["ssd"])].map(|(text, labels)| PoolShape {
            max_nodes: rng.u32(1..8),
            ..pool(text, size(rng.u64(4..9), rng.u64(8..33)), labels)
        });
        let mut cluster = with_pools(&config, &pools);
        let mut apps = Vec::new();
        for _ in 0..rng.u32(1..6) {
            let require = Vec::from_iter(rng.bool().then(|| name("ssd")));
            let spec = AppSpec { require, ..spec("ann", ["a", "b"][rng.usize(0..2)]) };
            let each = need(size(rng.u64(1..5), rng.u64(1..9)));
            apps.push(cluster.submit(spec, rng.u64(1..12), &each, Task));
        }
        let mut started = [0; 2];
        loop {
            let room =
                |at: usize| PoolRoom { pending: 0, startable: pools[at].max_nodes - started[at] };
            let wanted = cluster.scheduler.nodes_wanted(&[room(0), room(1)]);
            let pending = wanted.iter().map(|&pending| PoolRoom { pending, startable: 0 });
            assert_eq!(cluster.scheduler.nodes_wanted(&Vec::from_iter(pending)), wanted, "{seed}");
            if wanted == [0, 0] {
                break;
            }
            let running = cluster.leases.len();
            for (at, pool) in pools.iter().enumerate() {
                for _ in 0..wanted[at] {
                    started[at] += 1;
                    let node = format!("{}-{}", pool.name, started[at]);
                    let labels = pool.labels.clone();
                    cluster.add_node(&node, NodeOffer { labels, ..offer(pool.capacity) });
                    cluster.scheduler.set_tenure(&name(&node), POOLED);
                }
                assert!(started[at] <= pool.max_nodes, "{seed}");
            }
            cluster.step();
            assert!(cluster.leases.len() > running, "seed {seed}: the new nodes got no work");
        }
        for pool in apps.into_iter().flat_map(|app| cluster.scheduler.pools_for(app)) {
            let at = pools.iter().position(|it| it.name == pool).unwrap();
            assert_eq!(started[at], pools[at].max_nodes, "seed {seed}: work waits needlessly");
        }
    }
}
