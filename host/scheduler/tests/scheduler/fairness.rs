//! Users share first, and tasks are paused rather than killed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use creel_model::{AppId, ContainerId, Resource};
use creel_scheduler::{AppSpec, ContainerKind, Decision, Lease, Priority};
use fastrand::Rng;

use crate::scenario::*;

const MINUTE: Duration = Duration::from_secs(60);

fn array(cluster: &mut Scenario, owner: &str, each: Resource) -> AppId {
    cluster.submit(spec(owner, "default"), ENDLESS, &need(each), ContainerKind::Task)
}

/// The containers that run at some moment of the next `seconds`.
fn running_within(cluster: &mut Scenario, seconds: u32) -> BTreeSet<ContainerId> {
    let mut ran = BTreeSet::new();
    for _ in 0..seconds {
        cluster.advance(SECOND);
        ran.extend(cluster.leases.keys().filter(|id| !cluster.paused.contains(id)));
    }
    ran
}

#[test]
fn a_second_user_has_half_after_a_second_and_the_first_has_all_back() {
    let mut cluster = Scenario::with_nodes("", 2, size(4, 16));
    let long = array(&mut cluster, "ann", size(1, 1));
    let (before, late) = (cluster.containers(long), array(&mut cluster, "bob", size(1, 1)));
    assert_says(cluster.why(late), &["to finish or be paused"]);
    cluster.advance(SECOND);
    assert_eq!(cluster.running([long, late]), [4, 4]);
    assert_says(cluster.why(long), &["4 of its tasks are paused"]);
    let queue = cluster.queue("default").unwrap();
    // Eight running tasks hold 8 vcores and 8 GiB, and the four paused ones 4 GiB more.
    assert_eq!((queue.paused_containers, queue.used), (4, size(8, 12)));

    cluster.finish(late);
    assert_eq!((cluster.containers(long), cluster.paused.len(), cluster.kills()), (before, 0, 0));
}

#[test]
fn a_task_that_ends_in_time_is_not_paused() {
    let mut cluster = Scenario::with_nodes("", 1, cores(8));
    let apps = ["ann", "bob"].map(|owner| array(&mut cluster, owner, cores(1)));
    cluster.advance(SECOND / 2);
    cluster.task_boundary();
    cluster.advance(MINUTE);
    assert_eq!(cluster.running(apps), [4, 4]);
    assert!(!cluster.log.iter().any(|decision| matches!(decision, Decision::Pause { .. })));
}

#[test]
fn only_an_administrator_raises_an_application_above_other_users() {
    for (by_administrator, shares) in [(false, [0, 4, 4]), (true, [0, 8, 0])] {
        let mut cluster = Scenario::with_nodes("", 1, cores(8));
        let apps = ["ann", "ann", "bob"].map(|owner| array(&mut cluster, owner, cores(1)));
        cluster.scheduler.set_priority(apps[1], Priority { level: 1000, by_administrator });
        for _ in 0..10 {
            cluster.step();
            cluster.task_boundary();
            cluster.advance(SECOND);
        }
        assert_eq!(cluster.running(apps), shares);
    }
}

#[test]
fn a_raised_application_keeps_to_its_users_limit() {
    let mut cluster = Scenario::with_nodes("queues.default.user-limit = '50%'", 1, cores(8));
    let ordinary = cluster.submit(spec("ann", "default"), 3, &need(cores(1)), ContainerKind::Task);
    let priority = Priority { level: 1, by_administrator: true };
    let raised = AppSpec { priority, ..spec("ann", "default") };
    let raised = cluster.submit(raised, ENDLESS, &need(cores(1)), ContainerKind::Task);
    assert_eq!(cluster.running([ordinary, raised]), [3, 1]);
}

#[test]
fn nothing_is_paused_in_a_fifo_line_for_ones_own_work_or_with_pausing_off() {
    let never = "scheduler.pause-after = 'never'";
    for (config, second) in [("scheduler.policy = 'fifo'", "bob"), ("", "ann"), (never, "bob")] {
        let mut cluster = Scenario::with_nodes(config, 1, cores(4));
        let first = array(&mut cluster, "ann", cores(1));
        let urgent = AppSpec { priority: 1.into(), ..spec(second, "default") };
        let urgent = cluster.submit(urgent, ENDLESS, &need(cores(1)), ContainerKind::Task);
        cluster.advance(MINUTE);
        assert_eq!(cluster.running([first, urgent]), [4, 0], "{config}");
    }
}

#[test]
fn paused_tasks_take_turns_even_where_another_user_has_their_whole_node() {
    let mut cluster = Scenario::with_nodes("", 1, cores(4));
    let long = array(&mut cluster, "ann", cores(1));
    cluster.add_node("n2", offer(cores(4)));
    cluster.step();
    let late = array(&mut cluster, "bob", cores(1));
    cluster.advance(SECOND);
    assert_eq!(cluster.nodes_of(late), ["n2"; 4]);
    let ran = running_within(&mut cluster, 180);
    assert!(cluster.containers(long).iter().all(|container| ran.contains(container)));
}

#[test]
fn more_users_than_vcores_take_turns() {
    let mut cluster = Scenario::with_nodes("", 1, cores(2));
    for owner in ["ann", "bob", "cy"] {
        cluster.submit(spec(owner, "default"), 1, &need(cores(1)), ContainerKind::Program);
    }
    for _ in 0..5 {
        assert_eq!(running_within(&mut cluster, 8).len(), 3);
    }
}

/// Each user's mean part of the vcores over two minutes, in percent. If `short` names an
/// application, its tasks end within a tenth of a second, so it answers notices.
fn mean_parts<const N: usize>(
    cluster: &mut Scenario,
    users: [&[AppId]; N],
    short: Option<AppId>,
) -> [u64; N] {
    const SAMPLES: u64 = 1200;
    let total: u64 = cluster.nodes.values().map(|offer| offer.capacity.millicores).sum();
    let mut sums = [0; N];
    for _ in 0..SAMPLES {
        cluster.advance(SECOND / 10);
        let running = cluster.noticed.difference(&cluster.paused).copied();
        cluster.release(running.filter(|id| Some(cluster.leases[id].app) == short).collect());
        for (sum, apps) in sums.iter_mut().zip(users) {
            let held = apps.iter().map(|&app| cluster.scheduler.held(app).ordinary.millicores);
            *sum += held.sum::<u64>();
        }
    }
    sums.map(|sum| 100 * sum / (SAMPLES * total))
}

/// Two users are each promised nine tenths of a half.
#[track_caller]
fn assert_even(parts: [u64; 2]) {
    assert!(parts.iter().all(|&percent| percent >= 45), "{parts:?}");
}

#[test]
fn a_task_too_large_to_share_evenly_takes_turns_with_another_users_array() {
    for (vcores, kind, tasks) in [
        (3, ContainerKind::Program, 1),
        (3, ContainerKind::Task, 1),
        (3, ContainerKind::Task, ENDLESS),
        (4, ContainerKind::Program, 1),
    ] {
        for has_short_tasks in [false, true] {
            println!("{tasks} of {kind:?} with {vcores} vcores; short tasks: {has_short_tasks}");
            let mut cluster = Scenario::with_nodes("", 1, size(4, 16));
            let large = need(size(vcores, 1));
            let alice = cluster.submit(spec("alice", "default"), tasks, &large, kind);
            let bob = array(&mut cluster, "bob", size(1, 1));
            let short = has_short_tasks.then_some(bob);
            assert_even(mean_parts(&mut cluster, [&[alice], &[bob]], short));
            // Turns reuse the paused containers: alice's one, and the four that fill the node.
            assert!(cluster.leases.len() <= 1 + 4 && cluster.kills() == 0);
        }
    }
}

#[test]
fn a_large_task_takes_turns_with_another_users_many_programs() {
    let mut cluster = Scenario::with_nodes("", 1, size(4, 16));
    let alice = cluster.submit(spec("alice", "default"), 1, &need(size(3, 1)), ContainerKind::Task);
    let bob = [(); 8].map(|()| {
        cluster.submit(spec("bob", "default"), 1, &need(size(1, 1)), ContainerKind::Program)
    });
    assert_even(mean_parts(&mut cluster, [&[alice], &bob], None));
}

#[test]
fn an_odd_vcore_changes_hands_only_if_a_user_is_under_nine_tenths_of_a_half() {
    // Two of five vcores are 40%, and five of eleven are 45.5%.
    for (vcores, changes_hands) in [(5, true), (11, false)] {
        let mut cluster = Scenario::with_nodes("", 1, cores(vcores));
        let [ann, bob] = ["ann", "bob"].map(|user| {
            cluster.enter(spec(user, "default"), ENDLESS, &need(cores(1)), ContainerKind::Task)
        });
        cluster.step();
        assert_even(mean_parts(&mut cluster, [&[ann], &[bob]], None));
        assert_eq!(!cluster.paused.is_empty(), changes_hands);
    }
}

#[test]
fn why_names_memory_when_pausing_would_free_only_vcores() {
    let limited = "queues.default.limit = '50%'";
    for (config, node) in [("", size(4, 4)), (limited, size(8, 8))] {
        let mut cluster = Scenario::with_nodes(config, 1, node);
        array(&mut cluster, "alice", size(1, 1));
        let bob = array(&mut cluster, "bob", size(1, 1));
        cluster.advance(10 * SECOND);
        assert!(cluster.paused.is_empty());
        assert_says(&cluster.scheduler.why(bob)[0], &["4GiB of 4GiB of memory"]);
        assert_says(cluster.why(bob), &["4 of 4 vcores"]);
    }
}

/// The whole seconds until the first of the containers that are paused runs again.
fn seconds_until_a_resume(cluster: &mut Scenario) -> u32 {
    let paused = cluster.paused.clone();
    let has_resumed = |_: &u32| {
        cluster.advance(SECOND);
        !paused.is_subset(&cluster.paused)
    };
    (1..100).find(has_resumed).unwrap()
}

#[test]
fn a_paused_task_waits_one_turn_unless_its_user_has_their_share_on_other_nodes() {
    // Ann runs nothing else. She waits a turn of 2 seconds, and bob's tasks get 1 second to end.
    let mut cluster = Scenario::with_nodes("", 1, cores(4));
    cluster.submit(spec("ann", "default"), 1, &need(cores(4)), ContainerKind::Program);
    array(&mut cluster, "bob", cores(1));
    cluster.advance(3 * SECOND);
    assert_eq!(seconds_until_a_resume(&mut cluster), 2 + 1);

    // Ann keeps all of n1, and bob takes all of n2, so her tasks there wait 15 turns.
    let mut cluster = Scenario::with_nodes("", 1, cores(4));
    array(&mut cluster, "ann", cores(1));
    cluster.add_node("n2", offer(cores(4)));
    cluster.step();
    array(&mut cluster, "bob", cores(1));
    cluster.advance(SECOND);
    assert_eq!(seconds_until_a_resume(&mut cluster), 15 * 2 + 1);
}

#[test]
fn a_paused_task_resumes_on_a_node_that_drains() {
    let mut cluster = Scenario::with_nodes("", 1, cores(2));
    let [long, late] = ["ann", "bob"].map(|owner| array(&mut cluster, owner, cores(1)));
    cluster.advance(SECOND);
    cluster.scheduler.set_closed(&name("n1"), Some("draining".into()));
    cluster.finish(late);
    assert_eq!(cluster.running([long]), [2]);
}

#[test]
fn a_new_scheduler_takes_over_what_is_paused() {
    let mut old = Scenario::with_nodes("", 1, cores(2));
    let [long, _] = ["ann", "bob"].map(|owner| array(&mut old, owner, cores(1)));
    old.advance(SECOND);
    let mut new = Scenario::with_nodes("", 1, cores(2));
    let [_, late] = ["ann", "bob"].map(|owner| new.add_app(spec(owner, "default")));
    old.leases.values().for_each(|lease| new.scheduler.restore(lease.clone()));
    old.paused.iter().for_each(|&container| new.scheduler.restore_pause(container));
    (new.leases, new.paused) = (old.leases, old.paused);
    new.finish(late);
    assert_eq!(new.running([long]), [2]);
}

#[test]
fn memory_is_taken_for_a_user_only_after_ten_minutes_and_from_the_youngest() {
    let mut cluster = Scenario::with_nodes("", 1, size(8, 8));
    let long = array(&mut cluster, "ann", size(1, 1));
    let (before, late) = (cluster.containers(long), array(&mut cluster, "bob", size(1, 1)));
    cluster.advance(10 * MINUTE);
    assert_eq!((cluster.kills(), cluster.running([late])), (0, [0]));
    cluster.advance(GRACE + 2 * SECOND);
    assert_eq!((cluster.containers(long), cluster.running([late])), (before[..4].to_vec(), [4]));
    cluster.advance(60 * MINUTE);
    assert_eq!(cluster.kills(), 4);
}

#[test]
fn nothing_is_killed_for_a_user_who_has_half_their_share_or_with_that_turned_off() {
    let (never, off) = ("scheduler.kill-for-user-after = 'never'", "scheduler.preemption = false");
    for (config, memory) in [("", 10), (never, 8), (off, 8)] {
        let mut cluster = Scenario::with_nodes(config, 1, size(8, memory));
        ["ann", "bob"].into_iter().for_each(|owner| _ = array(&mut cluster, owner, size(1, 1)));
        cluster.advance(30 * MINUTE);
        assert_eq!(cluster.kills(), 0, "{config}");
    }
}

#[test]
fn a_guarantee_pauses_for_vcores_and_kills_only_for_memory() {
    let halves = "queues = { a.guarantee = '50%', b.guarantee = '50%' }";
    // Queue a's eight tasks hold 8 GiB and b needs 4, so one is killed for each GiB under 12.
    for (memory, kills) in [(12, 0), (10, 2), (8, 4)] {
        let mut cluster = Scenario::with_nodes(halves, 1, size(8, memory));
        let apps = [("a", ENDLESS), ("b", 4)]
            .map(|(queue, count)| cluster.array(queue, count, size(1, 1)));
        cluster.advance(10 * GRACE);
        assert_eq!((cluster.running(apps), cluster.kills()), ([4, 4], kills));
    }
}

#[test]
fn one_user_leaves_room_for_masters_and_idle_ones_are_taken_back() {
    let mut cluster = Scenario::with_nodes("", 1, cores(1));
    let mut master =
        |owner| cluster.submit(spec(owner, "default"), 1, &need(cores(1)), ContainerKind::Master);
    let apps = ["ann", "ann", "ann", "ann", "bob"].map(&mut master);
    // Ann may hold three quarters of an allowance of four masters.
    assert_eq!(cluster.running(apps), [1, 1, 1, 0, 1]);
    assert_says(cluster.why(apps[3]), &["ann's masters hold one user's part"]);
    assert_eq!(cluster.queue("default").unwrap().waiting_apps, 5);

    cluster.scheduler.ask(apps[2], 1, &need(cores(1)), 1, ContainerKind::Task).unwrap();
    let third = cluster.submit(spec("cy", "default"), 1, &need(cores(1)), ContainerKind::Master);
    cluster.advance(5 * SECOND);
    // Ann's third application has a task, so her youngest idle master, the second, makes way.
    assert_eq!((cluster.running(apps), cluster.running([third])), ([1, 0, 2, 0, 1], [1]));

    let whole = cluster.scheduler.check_fit(&name("default"), cores(4), ContainerKind::Master, &[]);
    assert_says(whole.unwrap_err(), &["3 vcores for one user's masters"]);
}

/// Submits one of the workloads with which a user might keep others out.
fn hog(cluster: &mut Scenario, owner: &str, rng: &mut Rng) {
    let (apps, count, kind) = match rng.u8(..3) {
        0 => (1, ENDLESS, ContainerKind::Task),
        1 => (rng.u32(2..16), ENDLESS, ContainerKind::Task),
        _ => (rng.u32(100..300), 1, ContainerKind::Program),
    };
    let level = if rng.bool() { 1000 } else { 0 };
    for _ in 0..apps {
        let spec = AppSpec { priority: i32::into(level), ..spec(owner, "default") };
        cluster.enter(spec, count, &need(size(1, 1)), kind);
    }
    cluster.step();
}

#[test]
fn a_late_user_has_nine_tenths_of_an_even_share_within_five_seconds_and_nothing_is_lost() {
    for seed in 0..60 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (users, nodes) = (rng.usize(2..5), rng.usize(1..5));
        let per_node = (users * rng.usize(1..5)) as u64;
        let mut cluster = Scenario::with_nodes("", nodes, size(per_node, 1000));
        for earlier in 1..users {
            hog(&mut cluster, &format!("user{earlier}"), rng);
            cluster.advance(SECOND * rng.u32(..20));
        }
        let (late, share) =
            (array(&mut cluster, "late", size(1, 1)), per_node as usize * nodes / users);
        cluster.advance(5 * SECOND);

        // Only the late user's tasks are short. It should hold its share from now on.
        let (mut held, mut ran) = (0, BTreeSet::new());
        let begun = BTreeMap::from_iter(
            cluster.leases.clone().into_iter().filter(|(_, it)| it.app != late),
        );
        assert!(cluster.running([late])[0] * 10 >= share * 9, "{}", cluster.why(late));
        for _ in 0..480 {
            cluster.advance(SECOND / 2);
            let is_back =
                |id: &&ContainerId| matches!(cluster.leases[id], Lease { app, .. } if app == late);
            cluster.release(cluster.noticed.iter().filter(is_back).copied().collect());
            held += cluster.running([late])[0];
            ran.extend(cluster.leases.keys().filter(|id| !cluster.paused.contains(id)).copied());
        }
        assert!(held * 10 >= 480 * share * 9, "it held {} of {share}", held as f64 / 480.0);
        assert!(begun.keys().all(|container| ran.contains(container)), "a paused task starved");
        assert_eq!(cluster.kills(), 0);
    }
}
