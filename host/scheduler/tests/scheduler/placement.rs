//! Where containers go, and what is said when they cannot.

use creel_model::{Locality, Need, NodeOffer, Resource};
use creel_scheduler::{AppSpec, ContainerKind, Decision};

use crate::scenario::*;

/// `n1` and `n2` are in rack `r1`; `n3` is in `r2` and has an SSD.
fn three_nodes() -> Scenario {
    let mut cluster = Scenario::with_nodes("", 2, cores(1));
    cluster.add_node(
        "n3",
        NodeOffer { rack: name("r2"), labels: vec![name("ssd")], ..offer(cores(1)) },
    );
    cluster
}

fn near(node: &str, strict: bool) -> Need {
    Need {
        locality: Locality { nodes: vec![name(node)], racks: Vec::new(), strict },
        ..need(cores(1))
    }
}

#[test]
fn locality_relaxes_to_the_rack_and_then_to_anywhere() {
    let mut cluster = three_nodes();
    let app = cluster.submit(spec("ann", "default"), 3, &near("n2", false), ContainerKind::Task);
    assert_says(cluster.why(app), &["nodes that it prefers"]);
    for nodes in [&["n2"][..], &["n2", "n1"], &["n2", "n1", "n3"]] {
        assert_eq!(cluster.nodes_of(app), nodes);
        cluster.advance(SECOND / 2);
    }
    assert_eq!(cluster.scheduler.next_wake(), None);
}

#[test]
fn strict_locality_waits_for_its_node() {
    let mut cluster = three_nodes();
    let app = cluster.submit(spec("ann", "default"), 1, &near("n4", true), ContainerKind::Task);
    cluster.advance(GRACE);
    assert_eq!(cluster.why(app), "no node is named n4");
    cluster.add_node("n4", offer(cores(1)));
    cluster.step();
    assert_eq!(cluster.nodes_of(app), ["n4"]);
}

#[test]
fn labels_bind_tasks_but_not_masters() {
    let mut cluster = three_nodes();
    let on_ssd = AppSpec { require: vec![name("ssd")], ..spec("ann", "default") };
    let app = cluster.submit(on_ssd, 1, &need(cores(1)), ContainerKind::Master);
    cluster.scheduler.ask(app, 1, &need(cores(1)), 3, ContainerKind::Task).unwrap();
    cluster.step();
    assert_eq!(cluster.nodes_of(app), ["n1", "n3"]);
    let refusal = cluster.scheduler.check_fit(
        &name("default"),
        cores(1),
        ContainerKind::Task,
        &[name("gpu")],
    );
    assert_says(refusal.unwrap_err(), &["no node is labelled gpu", "the `require` option"]);
}

#[test]
fn a_blacklist_holds_until_it_is_replaced() {
    let mut cluster = three_nodes();
    let app = cluster.enter(spec("ann", "default"), 3, &need(cores(1)), ContainerKind::Task);
    for (blacklist, nodes) in
        [(vec![name("n3"), name("n1")], &["n2"][..]), (vec![], &["n2", "n3", "n1"])]
    {
        cluster.scheduler.set_blacklist(app, &blacklist);
        cluster.step();
        assert_eq!(cluster.nodes_of(app), nodes);
    }
}

#[test]
fn an_avoided_node_is_used_only_when_no_other_has_room() {
    let mut cluster = Scenario::with_nodes("", 2, cores(1));
    for node in ["n2", "n1"] {
        let app = cluster.enter(spec("ann", "default"), 1, &need(cores(1)), ContainerKind::Program);
        cluster.scheduler.set_avoided(app, &[name("n1")]);
        cluster.step();
        assert_eq!(cluster.nodes_of(app), [node]);
    }
}

#[test]
fn a_request_that_can_never_fit_is_refused_with_the_largest_that_would() {
    let cluster = Scenario::with_nodes("queues = { a = {}, b.limit = '25%' }", 2, size(4, 8));
    let refusal = |queue, resource, kind| {
        cluster.scheduler.check_fit(&name(queue), resource, kind, &[]).unwrap_err()
    };
    assert_says(
        refusal("a", size(1, 9), ContainerKind::Task),
        &["9GiB", "lower the `memory` option to 8GiB"],
    );
    assert_says(
        refusal("b", cores(3), ContainerKind::Program),
        &["queue b", "lower the `cpu` option to 2 "],
    );
    assert_says(refusal("a", size(1, 1), ContainerKind::Master), &["the `master-memory` option"]);
    assert_says(refusal("a", Resource::ZERO, ContainerKind::Task), &["the `cpu` option"]);
}

#[test]
fn with_no_node_a_request_waits_and_is_judged_when_one_comes() {
    let mut cluster = Scenario::new("");
    let [small, large] = [1, 8].map(|each| cluster.program("default", cores(each)));
    assert_eq!(cluster.why(large), "no node has registered yet");
    assert_eq!(cluster.scheduler.largest(large), None);
    cluster.add_node("n1", offer(cores(4)));
    cluster.step();
    assert!(matches!(cluster.log[0], Decision::Refuse { app, .. } if app == large));
    assert_eq!((cluster.running([small]), cluster.scheduler.largest(large)), ([1], Some(cores(4))));
    assert!(cluster.scheduler.ask(large, 0, &need(cores(8)), 1, ContainerKind::Program).is_err());
}

#[test]
fn a_closed_node_gets_no_work_counts_in_no_percentage_and_is_named() {
    let mut cluster = Scenario::with_nodes("queues.q.limit = '50%'", 2, cores(4));
    let close = |cluster: &mut Scenario, node, cause: Option<&str>| {
        cluster.scheduler.set_closed(&name(node), cause.map(String::from));
        cluster.step();
    };
    close(&mut cluster, "n1", Some("unhealthy: its disk is 95% full"));
    close(&mut cluster, "n2", Some("draining"));
    let app = cluster.array("q", 8, cores(1));
    assert_eq!(cluster.why(app), "node n1 is unhealthy: its disk is 95% full; node n2 is draining");
    close(&mut cluster, "n2", None);
    assert_eq!(cluster.nodes_of(app), ["n2", "n2"]);
}

#[test]
fn a_full_cluster_is_explained_with_the_resource_that_ran_out() {
    let mut cluster = Scenario::with_nodes("", 2, size(4, 8));
    // Each node holds two containers of 3 GiB, and has 2 GiB left.
    let app = cluster.array("default", 9, size(1, 3));
    assert_says(
        cluster.why(app),
        &["full, 12GiB of 16GiB of memory", "needs 3GiB", "2GiB is free"],
    );
}

#[test]
fn a_lowered_request_is_granted_no_more_than_it_now_asks() {
    let mut cluster = Scenario::with_nodes("", 1, cores(2));
    let app = cluster.array("default", 10, cores(1));
    cluster.scheduler.ask(app, 0, &need(cores(1)), 1, ContainerKind::Task).unwrap();
    cluster.release(cluster.containers(app));
    assert_eq!((cluster.running([app]), cluster.why(app)), ([1], String::new()));
}

#[test]
fn restored_containers_keep_their_room_even_without_their_application() {
    let mut before = Scenario::with_nodes("", 1, cores(3));
    before.array("default", 1, cores(1));
    before.array("default", 1, cores(1));

    let mut after = Scenario::with_nodes("queues.other = {}", 1, cores(3));
    after.scheduler = creel_scheduler::Scheduler::new(&Default::default(), 2);
    after.add_node("n1", offer(cores(3)));
    let app = after.enter(spec("ann", "gone"), 5, &need(cores(1)), ContainerKind::Task);
    for lease in before.leases.values().chain(before.leases.values()) {
        after.scheduler.restore(lease.clone());
    }
    after.leases = before.leases;
    after.step();
    assert_eq!(after.scheduler.held(app).ordinary, cores(2));
    after.scheduler.remove_node(&name("n1"));
    assert_eq!(after.scheduler.held(app), Default::default());
}

#[test]
fn hundreds_of_different_sizes_are_each_placed_exactly() {
    let mut cluster = Scenario::with_nodes("", 1, size(1000, 300));
    let apps = Vec::from_iter((1..=200).rev().map(|memory| {
        cluster.enter(spec("ann", "default"), 1, &need(size(1, memory)), ContainerKind::Program)
    }));
    cluster.step();
    // The first takes 200 of the 300 GiB, and the next that fits is the one of 100 GiB.
    assert_eq!(cluster.running([apps[0], apps[100]]), [1, 1]);
    assert_eq!(cluster.leases.len(), 2);
}

#[test]
fn a_container_is_found_by_id_node_and_application_until_it_is_released() {
    let mut cluster = Scenario::with_nodes("", 2, cores(2));
    let app = cluster.array("default", 3, cores(1));
    // Containers are spread over the nodes in turn: n1, n2, n1.
    let [first, second, third] = cluster.containers(app)[..] else { panic!("three are granted") };
    assert_eq!(cluster.scheduler.container(second).as_ref(), Some(&cluster.leases[&second]));
    assert_eq!(cluster.scheduler.containers_on(&name("n1")), [first, third]);

    cluster.scheduler.remove_app(app);
    cluster.release(vec![first]);
    assert_eq!(cluster.scheduler.container(first), None);
    assert_eq!(cluster.scheduler.containers_on(&name("n1")), [third]);
    assert_eq!(cluster.scheduler.containers_of(app), [second, third]);
}

#[test]
fn a_request_for_one_node_is_granted_when_that_node_has_room_again() {
    let mut cluster = three_nodes();
    let [first, second] = [(); 2].map(|()| {
        cluster.submit(spec("ann", "default"), 1, &near("n2", true), ContainerKind::Program)
    });
    // The array is behind in line, and would take n2 if the request for it were overlooked.
    let array = cluster.array("default", ENDLESS, cores(1));
    assert_eq!(cluster.running([first, second, array]), [1, 0, 2]);
    cluster.finish(first);
    assert_eq!(cluster.nodes_of(second), ["n2"]);
}

#[test]
fn the_one_node_with_room_is_found_among_hundreds_that_have_only_vcores() {
    let mut cluster = Scenario::with_nodes("", 200, size(2, 1));
    let app = cluster.array("default", 201, size(1, 1));
    cluster.release(vec![cluster.containers(app)[99]]);
    // The hundredth container was on n100, which is far from n1, whose turn it is.
    assert_eq!(cluster.nodes_of(app).last(), Some(&"n100"));
}
