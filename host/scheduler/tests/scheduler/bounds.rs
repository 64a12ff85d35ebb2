//! What one tenant can ask for, and the most extreme numbers that it can name.
//!
//! The tests that repeat a change thousands of times would take minutes if each change read
//! everything that waits.

use creel_model::{AppId, ContainerId, Locality, Need, NodeOffer, RefusalKind, Resource, Result};
use creel_scheduler::{AppSpec, ContainerKind, Decision, Lease};

use crate::scenario::*;

/// Each number is a size of its own.
fn ask_sized(cluster: &mut Scenario, app: AppId, request: u32, number: u32) -> Result<()> {
    let resource = Resource { memory: number.into(), ..cores(1) };
    cluster.scheduler.ask(app, request, &need(resource), 1, ContainerKind::Task)
}

#[test]
fn every_waiting_request_may_have_a_size_of_its_own() {
    let mut cluster = Scenario::with_nodes("", 1, size(1, 1));
    let app = cluster.add_app(spec("eve", "default"));
    (0..50_000).for_each(|number| ask_sized(&mut cluster, app, number, number).unwrap());
    let refusal = ask_sized(&mut cluster, app, 50_000, 0).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::Limit);

    // The node holds one container at a time, and requests are served in the order of their ids.
    cluster.step();
    cluster.release(cluster.containers(app));
    assert!(matches!(cluster.log.last(), Some(Decision::Grant { request: 1, .. })));
    ask_sized(&mut cluster, app, 50_000, 0).unwrap();
}

#[test]
fn every_application_may_have_a_blacklist_of_its_own() {
    let mut cluster = Scenario::with_nodes("", 1, cores(1000));
    for number in 1..=1000 {
        let app = cluster.enter(spec("eve", "default"), 1, &need(cores(1)), ContainerKind::Task);
        cluster.scheduler.set_blacklist(app, &[name(&format!("n{number}"))]);
    }
    cluster.step();
    // Only the first application has blacklisted n1, the one node.
    assert_eq!((cluster.leases.len(), cluster.log.len()), (999, 999));
}

#[test]
fn any_number_of_requests_wait_for_the_places_that_they_prefer() {
    let mut cluster = Scenario::with_nodes("", 1, cores(1000));
    let app = cluster.add_app(spec("ann", "default"));
    for request in 0..1000 {
        let locality =
            Locality { nodes: vec![name(&format!("x{request}"))], ..Locality::default() };
        let near = Need { locality, ..need(cores(1)) };
        cluster.scheduler.ask(app, request, &near, 1, ContainerKind::Task).unwrap();
    }
    cluster.step();
    assert_eq!(cluster.running([app]), [0]);
    // Each waits half a second for its node, and as long again for that node's rack.
    cluster.advance(SECOND);
    assert_eq!(cluster.running([app]), [1000]);
}

#[test]
fn the_most_extreme_counts_sizes_and_priorities_are_served_in_order_or_refused() {
    let vast = Resource { millicores: u64::MAX, memory: u64::MAX, disk: u64::MAX };
    for policy in ["fifo", "capacity", "fair"] {
        let mut cluster = Scenario::new(&format!("scheduler.policy = '{policy}'"));
        let apps = [i32::MIN, i32::MAX].map(|priority| {
            let app = cluster
                .add_app(AppSpec { priority: i32::into(priority), ..spec("eve", "default") });
            for (request, resource) in [(0, vast), (u32::MAX, cores(1))] {
                let need = Need { priority, ..need(resource) };
                cluster.scheduler.ask(app, request, &need, u64::MAX, ContainerKind::Task).unwrap();
            }
            app
        });
        cluster.step();
        assert_eq!(cluster.queue("default").unwrap().demand, vast);
        cluster.add_node("n1", offer(cores(2)));
        cluster.step();
        assert!(matches!(cluster.log[..2], [Decision::Refuse { .. }, Decision::Refuse { .. }]));
        assert_eq!(cluster.running(apps), [0, 2]);
        assert_says(cluster.why(apps[0]), &["full, 2 of 2 vcores"]);
        assert!((cluster.queue("default").unwrap().share - 1.0).abs() < 1e-6);
        cluster.finish(apps[1]);
        assert_eq!(cluster.running(apps), [2, 0]);
    }
}

#[test]
fn a_crowd_of_requests_is_bounded_and_does_not_keep_notices_from_those_behind_it() {
    let mut cluster = Scenario::with_nodes("", 1, cores(2));
    cluster.array("default", ENDLESS, cores(1));
    let locality = Locality { nodes: vec![name("absent")], racks: Vec::new(), strict: true };
    let stuck = Need { locality, ..need(cores(1)) };
    for _ in 0..5 {
        let app = cluster.add_app(spec("eve", "default"));
        (0..10_000)
            .for_each(|id| cluster.scheduler.ask(app, id, &stuck, 1, ContainerKind::Task).unwrap());
    }
    let late = cluster.add_app(spec("eve", "default"));
    let refusal = cluster.scheduler.ask(late, 0, &stuck, 1, ContainerKind::Task).unwrap_err();
    assert_says(refusal, &["eve has 50000 requests waiting", "help:"]);
    let short = cluster.program("default", cores(1));
    cluster.task_boundary();
    assert_eq!(cluster.running([short]), [1]);
}

#[test]
fn a_node_that_reports_a_future_id_or_a_paused_master_corrupts_nothing() {
    let mut cluster = Scenario::with_nodes("", 1, cores(2));
    let app = cluster.add_app(spec("ann", "default"));
    let container = ContainerId::new(1, 2);
    let master =
        Lease { container, app, node: name("n1"), resource: cores(1), kind: ContainerKind::Master };
    cluster.scheduler.restore(master.clone());
    cluster.scheduler.restore_pause(container);
    assert!(!cluster.scheduler.is_paused(container));

    cluster.leases.insert(container, master);
    let later = cluster.array("default", 2, cores(1));
    assert_eq!(cluster.containers(later), [1, 3].map(|number| ContainerId::new(1, number)));
}

/// Asks for one vcore on the named nodes and no others.
fn pinned(nodes: impl IntoIterator<Item = String>) -> Need {
    let nodes = nodes.into_iter().map(|node| name(&node)).collect();
    Need { locality: Locality { nodes, racks: Vec::new(), strict: true }, ..need(cores(1)) }
}

#[test]
fn reviews_do_not_look_up_the_same_absent_nodes_again() {
    let mut cluster = Scenario::with_nodes("", 1, cores(2));
    let stuck = pinned((0..10_000).map(|number| format!("x{number}")));
    let app = cluster.add_app(spec("eve", "default"));
    (0..20).for_each(|id| cluster.scheduler.ask(app, id, &stuck, 1, ContainerKind::Task).unwrap());
    for _ in 0..5000 {
        cluster.now = cluster.now + SECOND;
        let short = cluster.program("default", cores(1));
        assert_eq!(cluster.running([short]), [1]);
        cluster.finish(short);
    }
}

#[test]
fn a_review_pays_for_the_names_that_it_looks_up() {
    let mut cluster = Scenario::with_nodes("scheduler.kill-for-user-after = 'never'", 1, cores(1));
    let app = cluster.add_app(spec("eve", "default"));
    for id in 0..200 {
        let stuck = pinned((id..id + 1000).map(|number| format!("x{number}")));
        cluster.scheduler.ask(app, id, &stuck, 1, ContainerKind::Task).unwrap();
    }
    cluster.step();
    assert_eq!(cluster.scheduler.next_wake(), None);

    // For each request, the review looks at 1,000 new nodes and 1,000 names. Those 400,000 steps
    // are 150,000 more than reviews may run ahead, so the next one is put off for 150 ms.
    (0..1001).for_each(|number| cluster.add_node(&format!("new{number}"), offer(cores(1))));
    cluster.step();
    cluster.program("default", cores(1));
    let delay = cluster.scheduler.next_wake().unwrap().0 - cluster.now.0;
    assert!((150..200).contains(&delay), "{delay}");
}

/// Ends the one container that there is, and returns the application and request that follow it.
fn next_grant(cluster: &mut Scenario) -> (AppId, u32) {
    cluster.release(cluster.leases.keys().copied().collect());
    let mut grants = cluster.log.drain(..).filter_map(|decision| match decision {
        Decision::Grant { request, lease } => Some((lease.app, request)),
        _ => None,
    });
    grants.next_back().unwrap()
}

#[test]
fn requests_that_are_pinned_to_a_busy_node_are_woken_one_by_one() {
    let mut cluster = Scenario::with_nodes("", 2, cores(1));
    let app = cluster.add_app(spec("eve", "default"));
    let on_n1 = pinned(["n1".into()]);
    for id in 0..30_000 {
        cluster.scheduler.ask(app, id, &on_n1, 1, ContainerKind::Task).unwrap();
    }
    (0..30_000).for_each(|id| assert_eq!(next_grant(&mut cluster), (app, id)));
}

#[test]
fn programs_that_are_pinned_to_a_busy_node_are_woken_one_by_one() {
    let mut cluster = Scenario::with_nodes("", 2, cores(1));
    let on_n1 = pinned(["n1".into()]);
    let enter = |_| cluster.enter(spec("eve", "default"), 1, &on_n1, ContainerKind::Program);
    for app in Vec::from_iter((0..15_000).map(enter)) {
        assert_eq!(next_grant(&mut cluster), (app, 0));
    }
}

/// `enter` adds an application that cannot use n1, which is idle, but can use a node that has the
/// label gpu and is in rack r2. Many of those wait, ahead of one whose tasks come and go on n1.
fn check_that_others_do_not_pay_for(enter: impl Fn(&mut Scenario) -> AppId) {
    let mut cluster = Scenario::with_nodes("scheduler.policy = 'fifo'", 1, cores(1));
    let special = NodeOffer { labels: vec![name("gpu")], rack: name("r2"), ..offer(cores(1)) };
    cluster.add_node("n2", special);
    cluster.scheduler.set_closed(&name("n2"), Some("away".into()));
    let blocked = Vec::from_iter((0..20_000).map(|_| enter(&mut cluster)));
    let other = cluster.array("default", ENDLESS, cores(1));
    (0..20_000).for_each(|_| assert_eq!(next_grant(&mut cluster), (other, 0)));

    cluster.scheduler.set_closed(&name("n2"), None);
    cluster.step();
    assert_eq!(cluster.nodes_of(blocked[0]), ["n2"]);
}

#[test]
fn others_do_not_pay_for_programs_that_wait_for_a_label() {
    check_that_others_do_not_pay_for(|cluster| {
        let spec = AppSpec { require: vec![name("gpu")], ..spec("ann", "default") };
        cluster.enter(spec, 1, &need(cores(1)), ContainerKind::Program)
    });
}

#[test]
fn others_do_not_pay_for_programs_that_wait_for_a_rack() {
    let locality = Locality { nodes: Vec::new(), racks: vec![name("r2")], strict: true };
    let in_r2 = Need { locality, ..need(cores(1)) };
    check_that_others_do_not_pay_for(|cluster| {
        cluster.enter(spec("ann", "default"), 1, &in_r2, ContainerKind::Program)
    });
}

#[test]
fn others_do_not_pay_for_tasks_that_have_blacklisted_the_idle_node() {
    check_that_others_do_not_pay_for(|cluster| {
        let app = cluster.enter(spec("ann", "default"), 1, &need(cores(1)), ContainerKind::Task);
        cluster.scheduler.set_blacklist(app, &[name("n1")]);
        app
    });
}

#[test]
fn what_a_node_has_given_out_is_known_without_reading_its_containers() {
    let mut cluster = Scenario::with_nodes("", 1, cores(10_000));
    let app = cluster.array("default", 10_000, cores(1));
    cluster.scheduler.restore_pause(cluster.containers(app)[0]);
    let node = name("n1");
    for _ in 0..200_000 {
        let used = cluster.scheduler.used(&node);
        assert_eq!((used.containers, used.paused), (10_000, 1));
    }
}
