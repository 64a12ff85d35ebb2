//! What one tenant can ask for, and the most extreme numbers that it can name.

use creel_model::{AppId, ContainerId, Locality, Need, RefusalKind, Resource, Result};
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
