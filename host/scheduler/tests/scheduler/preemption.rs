//! Notices, kills and reservations. The tests of kills turn pausing off.

use creel_model::{AppId, Need};
use creel_scheduler::{ContainerKind, Decision};

use crate::scenario::*;

const HALVES: &str = "scheduler.pause-after = 'never'
    queues = { a.guarantee = '50%', b.guarantee = '50%' }";

/// What A, B and C hold after A has asked for ten more, when no one answers a notice.
fn after_preemption([a, b, c]: [u32; 3], used: [u64; 3]) -> [usize; 3] {
    let config = format!(
        "scheduler = {{ policy = 'capacity', pause-after = 'never' }}
        queues = {{ a.guarantee = '{a}%', b.guarantee = '{b}%', c.guarantee = '{c}%' }}"
    );
    let mut cluster = Scenario::with_nodes(&config, 1, cores(used.iter().sum()));
    let apps = [0, 1, 2].map(|q| cluster.array(["a", "b", "c"][q], used[q], cores(1)));
    cluster.scheduler.ask(apps[0], 0, &need(cores(1)), 10, ContainerKind::Task).unwrap();
    cluster.step();
    cluster.advance(GRACE - SECOND);
    assert_eq!(cluster.kills(), 0);
    cluster.advance(SECOND);
    cluster.running(apps)
}

#[test]
fn force_takes_from_the_queues_furthest_over_their_guarantees() {
    // B holds 1.5 times its guarantee and C twice its own. After all ten, C is down to 1.5 times.
    assert_eq!(after_preemption([40, 40, 20], [0, 60, 40]), [10, 60, 30]);
    // B and C both end at twice their guarantees: 50 of 25, and 40 of 20.
    assert_eq!(after_preemption([55, 25, 20], [0, 54, 46]), [10, 50, 40]);
}

#[test]
fn force_takes_nothing_inside_the_dead_zone() {
    // B is 7.5% over its guarantee and C 5%, and the dead zone is 10%.
    assert_eq!(after_preemption([40, 40, 20], [39, 43, 21]), [39, 43, 21]);
}

#[test]
fn a_guarantee_is_restored_under_every_policy_youngest_first_and_sparing_masters() {
    for policy in ["fifo", "capacity", "fair"] {
        let config = format!("scheduler.policy = '{policy}'\n{HALVES}");
        let mut cluster = Scenario::with_nodes(&config, 2, cores(4));
        let hog = cluster.array("a", ENDLESS, cores(1));
        cluster.scheduler.ask(hog, 1, &need(cores(1)), 1, ContainerKind::Master).unwrap();
        let owed = cluster.array("b", ENDLESS, cores(1));
        assert_says(cluster.why(owed), &["preempted for its guarantee"]);
        let before = cluster.containers(hog);
        cluster.advance(100 * GRACE);
        // Of eight tasks the oldest four stay, and so does the master, which was granted ninth.
        assert_eq!(cluster.containers(hog), [&before[..4], &before[8..]].concat());
        assert_eq!((cluster.running([owed]), cluster.kills()), ([4], 4));
    }
}

#[test]
fn nothing_is_killed_without_a_guarantee_or_with_preemption_off() {
    let off = format!("scheduler.preemption = false\n{HALVES}");
    for config in [
        "scheduler.policy = 'capacity'\nscheduler.pause-after = 'never'\nqueues = { a = {}, b = {} }",
        &off,
    ] {
        let mut cluster = Scenario::with_nodes(config, 1, cores(4));
        let apps = ["a", "b"].map(|queue| cluster.array(queue, 4, cores(1)));
        cluster.advance(100 * GRACE);
        assert_eq!(cluster.running(apps), [4, 0]);
    }
}

#[test]
fn a_kill_is_called_off_when_the_room_is_no_longer_needed() {
    let mut cluster = Scenario::with_nodes(HALVES, 1, cores(2));
    let [_, _, owed] = ["a", "a", "b"].map(|queue| cluster.program(queue, cores(1)));
    assert_eq!(cluster.noticed.len(), 1);
    cluster.finish(owed);
    cluster.advance(2 * GRACE);
    assert_eq!((cluster.kills(), cluster.scheduler.next_wake()), (0, None));
}

#[test]
fn nothing_is_killed_unless_the_request_then_fits() {
    let mut cluster =
        Scenario::with_nodes("queues = { a = {}, b.guarantee = '100%' }", 2, cores(4));
    cluster.array("b", 2, cores(1));
    cluster.array("a", ENDLESS, cores(1));
    let large = cluster.array("b", 1, cores(4));
    cluster.advance(100 * GRACE);
    assert_eq!((cluster.kills(), cluster.running([large])), (0, [0]));
}

#[test]
fn the_room_that_kills_free_is_on_one_node_and_goes_to_the_starved_request() {
    let mut cluster = Scenario::with_nodes(HALVES, 2, cores(4));
    let hog = cluster.array("a", ENDLESS, cores(1));
    let large = cluster.array("b", 1, cores(4));
    cluster.release(vec![*cluster.noticed.first().unwrap()]);
    assert_eq!(cluster.running([hog]), [7]);
    cluster.advance(GRACE);
    // One of the node's four containers left by itself, so three are killed.
    assert_eq!((cluster.kills(), cluster.running([hog, large])), (3, [4, 1]));
}

#[test]
fn a_short_job_starts_at_the_next_task_boundary_of_a_long_array() {
    let limited = "queues.default.limit = { cpu = 2 }";
    for (config, slots) in [("", 1), ("", 2), ("", 64), (limited, 8)] {
        let mut cluster = Scenario::with_nodes(config, 1, cores(slots));
        cluster.array("default", 100_000, cores(1));
        let short = cluster.program("default", cores(1));
        assert!(matches!(cluster.log.last(), Some(Decision::Notice { grace: None, .. })));
        assert_eq!(cluster.noticed.len(), 1);
        cluster.task_boundary();
        assert_eq!((cluster.running([short]), cluster.noticed.len()), ([1], 0));
    }
}

#[test]
fn shares_that_cannot_be_equal_do_not_flap() {
    let mut cluster = Scenario::with_nodes("", 1, cores(5));
    let apps = [(); 2].map(|()| cluster.array("default", ENDLESS, cores(1)));
    cluster.task_boundary();
    cluster.advance(100 * GRACE);
    assert_eq!((cluster.running(apps), cluster.noticed.len()), ([3, 2], 0));
}

#[test]
fn more_arrays_than_slots_take_even_turns() {
    for slots in [1, 2] {
        let mut cluster = Scenario::with_nodes("", 1, cores(slots));
        let apps: [AppId; 3] = [(); 3].map(|()| cluster.array("default", ENDLESS, cores(1)));
        let mut seconds = [0; 3];
        for _ in 0..300 {
            cluster.advance(SECOND);
            cluster.task_boundary();
            seconds.iter_mut().zip(cluster.running(apps)).for_each(|(sum, held)| *sum += held);
        }
        // Each of three arrays is owed a third of 300 seconds on each slot.
        assert!(seconds.iter().all(|sum| sum.abs_diff(100 * slots as usize) < 10), "{seconds:?}");
        assert!(cluster.log.len() <= 310 * slots as usize, "a turn lasts two seconds");
    }
}

#[test]
fn a_large_request_gets_a_node_from_containers_that_are_being_reused() {
    let mut cluster = Scenario::with_nodes("", 2, cores(4));
    let small = cluster.array("default", ENDLESS, cores(1));
    let large = cluster.program("default", cores(4));
    assert_says(cluster.why(large), &["is reserved for it, waiting for 4 containers"]);
    for _ in 0..4 {
        cluster.release(vec![*cluster.noticed.first().unwrap()]);
    }
    assert_eq!(cluster.running([small, large]), [4, 1]);
}

#[test]
fn a_large_request_outlasts_a_stream_of_small_programs() {
    for config in ["queues = { a = {}, b = {} }", "queues.a.limit = { cpu = 4 }"] {
        let nodes = if config.contains("limit") { 2 } else { 1 };
        let mut cluster = Scenario::with_nodes(config, nodes, cores(4));
        let first = [(); 4].map(|()| cluster.program("a", cores(1)));
        let large = cluster.program(if nodes == 1 { "b" } else { "a" }, cores(4));
        for app in first {
            cluster.program("a", cores(1));
            cluster.finish(app);
        }
        assert_eq!(cluster.running([large]), [1]);
    }
}

#[test]
fn small_requests_use_the_other_nodes_while_large_ones_wait() {
    let mut cluster = Scenario::with_nodes("", 2, cores(4));
    for each in [1, 1, 4, 4] {
        cluster.program("default", cores(each));
    }
    let small = cluster.array("default", ENDLESS, cores(1));
    assert_eq!(cluster.running([small]), [3]);
    assert_says(cluster.why(small), &["reserved for a request that is ahead"]);
}

#[test]
fn a_reservation_behind_a_program_that_never_ends_moves_to_another_node() {
    for lasting in 0..2 {
        let mut cluster = Scenario::with_nodes("", 2, cores(2));
        let blockers = [(); 2].map(|()| cluster.program("default", cores(1)));
        let large = cluster.program("default", cores(2));
        let small = cluster.array("default", ENDLESS, cores(1));
        cluster.advance(61 * SECOND * lasting);
        cluster.task_boundary();
        let reserved = cluster.why(large);
        assert_says(&reserved, &[["node n2 is reserved", "node n1 is reserved"][lasting as usize]]);
        cluster.finish(blockers[1 - lasting as usize]);
        assert_eq!(cluster.running([large, small]), [1, 1]);
    }
}

#[test]
fn a_master_that_ignores_notices_does_not_shield_the_others() {
    let mut cluster = Scenario::with_nodes("", 1, cores(4));
    let [deaf, polite] = [3, 1].map(|count| cluster.array("default", count, cores(1)));
    let short = cluster.program("default", cores(1));
    // Each of the first array's three containers is given a minute to answer.
    cluster.advance(181 * SECOND);
    assert!(cluster.noticed.contains(&cluster.containers(polite)[0]));
    cluster.release(cluster.containers(polite));
    assert_eq!(cluster.running([deaf, short]), [3, 1]);
}

#[test]
fn an_application_gives_up_its_own_small_containers_for_one_large_one() {
    let (guaranteed, limited) =
        ("queues.default.guarantee = '100%'", "queues.default.limit = '50%'");
    for (config, small) in [("", 4), (guaranteed, 4), (limited, 0)] {
        let mut cluster = Scenario::with_nodes(config, 2, cores(4));
        let app = cluster.array("default", ENDLESS, cores(1));
        cluster.scheduler.ask(app, 1, &need(cores(4)), 2, ContainerKind::Task).unwrap();
        cluster.step();
        for _ in 0..4 {
            cluster.release(vec![*cluster.noticed.first().unwrap()]);
        }
        cluster.advance(100 * GRACE);
        let sizes = Vec::from_iter(cluster.leases.values().map(|lease| lease.resource));
        assert_eq!(sizes, [vec![cores(1); small], vec![cores(4)]].concat(), "{config}");
        assert_eq!((cluster.noticed.len(), cluster.kills()), (0, 0));
    }
}

#[test]
fn a_large_request_gets_a_node_that_its_application_shares_with_an_equal() {
    let mut cluster = Scenario::with_nodes("", 3, cores(4));
    let apps = [(); 2].map(|()| {
        cluster.enter(spec("ann", "default"), ENDLESS, &need(cores(1)), ContainerKind::Task)
    });
    cluster.step();
    cluster.scheduler.ask(apps[0], 1, &need(cores(4)), 1, ContainerKind::Task).unwrap();
    cluster.step();
    (0..3).for_each(|_| cluster.task_boundary());
    // Each array has 6 of the 12 vcores. The first holds them as 4 + 1 + 1.
    assert_eq!((cluster.running(apps), cluster.noticed.len()), ([3, 6], 0));
}

#[test]
fn an_application_keeps_the_containers_of_its_more_urgent_requests() {
    let mut cluster = Scenario::with_nodes("", 1, cores(4));
    let app = cluster.array("default", ENDLESS, cores(1));
    let idle = Need { priority: -1, ..need(cores(4)) };
    cluster.scheduler.ask(app, 1, &idle, 1, ContainerKind::Task).unwrap();
    cluster.step();
    assert!(cluster.noticed.is_empty());
}
