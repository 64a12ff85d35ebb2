//! How the policies divide a cluster that is in demand.

use creel_model::{AppId, Resource};
use creel_scheduler::{ContainerKind, Decision};

use crate::scenario::*;

fn hungry(cluster: &mut Scenario, owner: &str, queue: &str, each: Resource) -> AppId {
    cluster.enter(spec(owner, queue), ENDLESS, &need(each), ContainerKind::Task)
}

/// A bound of zero is none. Checks both what is granted and what `queues` reports.
#[track_caller]
fn check_shares(total: u64, weights: [f64; 4], min: [u64; 4], max: [u64; 4], shares: [usize; 4]) {
    let bound = |key, cpu| if cpu > 0 { format!("{key} = {{ cpu = {cpu} }}\n") } else { "".into() };
    let table = |q: usize| {
        let bounds = bound("guarantee", min[q]) + &bound("limit", max[q]);
        format!("[queues.q{q}]\nweight = {}\n{bounds}", weights[q])
    };
    let mut cluster = Scenario::with_nodes(&String::from_iter((0..4).map(table)), 1, cores(total));
    let apps = [0, 1, 2, 3].map(|q| hungry(&mut cluster, "ann", &format!("q{q}"), cores(1)));
    cluster.step();
    assert_eq!(cluster.running(apps), shares);
    assert!(cluster.noticed.is_empty());
    for (queue, share) in cluster.scheduler.queues().iter().zip(shares) {
        assert!((queue.share * total as f64 - share as f64).abs() < 1e-6, "{queue:?}");
    }
}

#[test]
fn a_share_is_the_weight_clamped_to_the_guarantee_and_the_limit() {
    let (equal, uneven, none) = ([1.0; 4], [2.0, 1.0, 1.0, 0.5], [0; 4]);
    // Each share is weight × R, clamped. The values of R are 10, 13, 0, 10, 16 and 5.
    check_shares(40, equal, none, none, [10, 10, 10, 10]);
    check_shares(40, equal, none, [100, 50, 11, 3], [13, 13, 11, 3]);
    check_shares(40, equal, [20, 18, 0, 2], none, [20, 18, 0, 2]);
    check_shares(45, uneven, none, none, [20, 10, 10, 5]);
    check_shares(45, uneven, none, [10, 11, 30, 20], [10, 11, 16, 8]);
    check_shares(45, uneven, [20, 0, 5, 15], none, [20, 5, 5, 15]);
}

#[test]
fn only_active_queues_divide_their_parent() {
    let config = r#"queues = { default = {}, A.weight = 8, "A/1" = {}, "A/2" = {}, "A/3" = {}, "B/1" = {}, "B/2" = {} }"#;
    let mut cluster = Scenario::with_nodes(config, 10, cores(10));
    let apps = ["A/1", "A/2", "B/1", "default"].map(|q| hungry(&mut cluster, "ann", q, cores(1)));
    cluster.step();
    // A, B and default divide 100 vcores 8:1:1, and the two active queues of A halve its 80.
    assert_eq!(cluster.running(apps), [40, 40, 10, 10]);
    assert!((cluster.queue("A/2").unwrap().share - 0.4).abs() < 1e-6);
}

#[test]
fn dominant_shares_are_equalized_under_fair_and_capacity() {
    for policy in ["fair", "capacity"] {
        let config = format!("scheduler.policy = '{policy}'\nqueues = {{ a = {{}}, b = {{}} }}");
        let mut cluster = Scenario::with_nodes(&config, 1, size(9, 18));
        let apps = [("a", size(1, 4)), ("b", size(3, 1))];
        let apps = apps.map(|(queue, each)| hungry(&mut cluster, "ann", queue, each));
        cluster.step();
        // Both hold two thirds: a has 12 of 18 GiB, and b has 6 of 9 vcores.
        assert_eq!((cluster.running(apps), cluster.noticed.len()), ([3, 2], 0));
    }
}

#[test]
fn disk_counts_as_a_dominant_resource() {
    let with_disk = |disk, rest| Resource { disk, ..rest };
    let mut cluster = Scenario::with_nodes("", 1, with_disk(100, cores(10)));
    let apps =
        [with_disk(40, cores(1)), cores(1)].map(|r| hungry(&mut cluster, "ann", "default", r));
    cluster.step();
    // Both hold four fifths: 80 of the 100 bytes of disk, and 8 of the 10 vcores.
    assert_eq!(cluster.running(apps), [2, 8]);
}

#[test]
fn the_lowest_dominant_share_is_served_first() {
    let mut cluster = Scenario::with_nodes("", 1, size(5, 8));
    for each in [size(1, 2), size(2, 1)] {
        cluster.enter(spec("ann", "default"), 2, &need(each), ContainerKind::Task);
    }
    cluster.step();
    // After one each, the first has 2/8 of the memory and the second 2/5 of the vcores.
    assert_eq!(Vec::from_iter(cluster.leases.values().map(|lease| lease.app.number)), [1, 2, 1]);
}

#[test]
fn fifo_serves_by_priority_and_then_by_age_across_queues() {
    let config = "scheduler.policy = 'fifo'\nqueues = { a = {}, b = {} }";
    let mut cluster = Scenario::with_nodes(config, 1, cores(5));
    let apps = ["a", "b", "a", "b"]
        .map(|q| cluster.enter(spec("ann", q), 2, &need(cores(1)), ContainerKind::Task));
    cluster.scheduler.set_priority(apps[3], 1.into());
    cluster.step();
    // The raised application gets its two, then the oldest its two, and the next the fifth vcore.
    assert_eq!(cluster.running(apps), [2, 1, 0, 2]);
}

#[test]
fn capacity_lends_what_is_idle_in_proportion_to_guarantees_and_up_to_the_limit() {
    let config = "scheduler.policy = 'capacity'
        [queues]
        a = { guarantee = '30%', limit = '90%' }
        b.guarantee = '10%'
        idle.guarantee = '60%'";
    let mut cluster = Scenario::with_nodes(config, 10, cores(10));
    let a = cluster.array("a", ENDLESS, cores(1));
    assert_eq!(cluster.running([a]), [90]);
    let b = cluster.array("b", ENDLESS, cores(1));
    cluster.task_boundary();
    // The guarantees of a and b are as 3 to 1.
    assert_eq!(cluster.running([a, b]), [75, 25]);
}

#[test]
fn a_minimum_user_share_of_a_quarter_divides_a_queue_among_four_users() {
    let config = "scheduler.policy = 'capacity'\nqueues.q.min-user-share = '25%'";
    let mut cluster = Scenario::with_nodes(config, 1, cores(12));
    let mut apps = Vec::new();
    let held = |cluster: &Scenario, apps: &[AppId]| {
        Vec::from_iter(apps.iter().map(|&app| cluster.containers(app).len()))
    };
    for shares in [&[12][..], &[6, 6], &[4, 4, 4], &[3, 3, 3, 3], &[3, 3, 3, 3, 0]] {
        apps.push(hungry(&mut cluster, &format!("user{}", shares.len()), "q", cores(1)));
        cluster.step();
        cluster.task_boundary();
        assert_eq!(held(&cluster, &apps), shares);
    }
    cluster.finish(apps[0]);
    assert_eq!(held(&cluster, &apps), [0, 3, 3, 3, 3]);
}

#[test]
fn an_application_is_served_in_the_order_of_its_requests_priorities() {
    let mut cluster = Scenario::with_nodes("", 1, cores(1));
    let app = cluster.enter(spec("ann", "default"), 1, &need(cores(1)), ContainerKind::Task);
    let urgent = creel_model::Need { priority: 5, ..need(cores(1)) };
    cluster.scheduler.ask(app, 7, &urgent, 1, ContainerKind::Task).unwrap();
    cluster.step();
    assert!(matches!(cluster.log[..], [Decision::Grant { request: 7, .. }]));
}

#[test]
fn a_higher_priority_goes_ahead_of_a_program_that_already_waits() {
    let mut cluster = Scenario::with_nodes("", 1, cores(1));
    let [running, early, late] = [(); 3].map(|()| cluster.program("default", cores(1)));
    cluster.scheduler.set_priority(late, 1.into());
    cluster.finish(running);
    assert_eq!(cluster.running([early, late]), [0, 1]);
}

#[test]
fn the_allowance_is_shared_among_users_and_counts_against_no_queue() {
    let mut cluster = Scenario::with_nodes("queues.q.limit = { cpu = 1 }", 1, cores(2));
    let masters = ["ann", "ann", "ann", "ann", "bob", "bob"]
        .map(|owner| cluster.enter(spec(owner, "q"), 1, &need(cores(1)), ContainerKind::Master));
    cluster.step();
    // Of 4 vcores, ann may hold 3/4 × (4 − bob's 1) = 2.25, and bob 3/4 × (4 − ann's 2) = 1.5.
    assert_eq!(cluster.running(masters), [1, 1, 0, 0, 1, 0]);
    assert_says(cluster.why(masters[2]), &["one user's part of the allowance, 2 of 2.25 vcores"]);
    let queue = cluster.queue("q").unwrap();
    assert_eq!((queue.used, queue.masters), (Resource::ZERO, cores(3)));
}

#[test]
fn ten_masters_on_four_slots_all_finish() {
    let mut cluster = Scenario::with_nodes("", 1, cores(4));
    let apps = [(); 10].map(|()| {
        cluster.submit(spec("ann", "default"), 1, &need(cores(1)), ContainerKind::Master)
    });
    for app in apps {
        cluster.scheduler.ask(app, 1, &need(cores(1)), 4, ContainerKind::Task).unwrap();
        cluster.step();
        assert_eq!(cluster.scheduler.held(app).containers, 5);
        cluster.finish(app);
    }
}

#[test]
fn under_fifo_a_queue_with_an_order_of_its_own_keeps_its_place_in_line() {
    for own in ["min-user-share = '50%'", "order = 'fair'"] {
        let config = format!("scheduler.policy = 'fifo'\nqueues = {{ a = {{}}, b.{own} }}");
        let mut cluster = Scenario::with_nodes(&config, 1, cores(4));
        let apps = [("ann", "a"), ("bob", "b"), ("cy", "b"), ("ann", "a")]
            .map(|(owner, queue)| hungry(&mut cluster, owner, queue, cores(1)));
        cluster.step();
        assert_eq!((cluster.running(apps), cluster.noticed.len()), ([4, 0, 0, 0], 0));
        cluster.finish(apps[0]);
        assert_eq!((cluster.running(apps), cluster.noticed.len()), ([0, 2, 2, 0], 0));
        cluster.scheduler.set_priority(apps[3], 1.into());
        cluster.step();
        cluster.task_boundary();
        assert_eq!(cluster.running(apps), [0, 0, 0, 4]);
    }
}
