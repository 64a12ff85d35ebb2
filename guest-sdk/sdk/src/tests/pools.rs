//! Pools that a master fills itself: late tasks, locality, speculation and draining.

use std::time::Duration;

use super::{MS, SECOND, cluster, echoing, exits, master};
use crate::api::{self, Cause, End, Event, Feed, Merge, Outcome, TaskResult};
use crate::async_cluster::{Blocking, block_on};
use crate::fake::{Fake, Incident, prints};
use crate::pool::{NodeHealth, TaskPool};
use crate::{Cluster, Master, Plan, PoolId};

const HOUR: u64 = 3600 * SECOND;

pub(super) fn task(id: u64) -> api::Task {
    let name = api::TaskName { id, index: id, item: String::new() };
    api::Task { name, invocation: api::Invocation { args: vec![id.to_string()], ..<_>::default() } }
}

fn open(fake: &Fake, edit: impl FnOnce(&mut Plan)) -> (Master, PoolId) {
    let mut master = master(fake);
    let mut plan = master.plan("task.wasm").unwrap();
    edit(&mut plan);
    let pool = master.pool(plan);
    (master, pool)
}

/// Runs the pool until it is idle, closes it, and returns its results in order of id.
fn run_to_end(fake: &Fake, master: &mut Master, pool: PoolId) -> Vec<TaskResult> {
    while !master.is_idle(pool) {
        master.turn().unwrap();
    }
    master.close(pool).unwrap();
    assert_eq!((fake.record().held, fake.record().unmet), (0, 0));
    let mut results = fake.results();
    results.sort_by_key(|result| result.name.id);
    results
}

fn ids(results: &[TaskResult]) -> Vec<u64> {
    results.iter().map(|result| result.name.id).collect()
}

#[test]
fn tasks_may_be_added_while_others_run_and_after_the_pool_has_gone_idle() {
    let fake = echoing(|_| 1000);
    let (mut master, pool) = open(&fake, |_| ());
    master.push(pool, task(0));
    while !master.is_idle(pool) {
        // Each of the first 50 results leads to the next task.
        for id in ids(&master.turn().unwrap()).into_iter().filter(|id| *id < 50) {
            master.push(pool, task(id + 1));
        }
    }
    assert_eq!(fake.record().grants, 1, "one container serves the whole chain");
    master.turn().unwrap();
    assert_eq!(fake.record().held, 0, "an idle pool holds no container");
    master.push(pool, task(51));
    assert_eq!(ids(&run_to_end(&fake, &mut master, pool)), Vec::from_iter(0..=51));
}

#[test]
fn tasks_run_on_the_nodes_that_they_prefer_in_reused_containers() {
    let fake = echoing(|_| 1000);
    fake.node("n2", 2);
    let (mut master, pool) = open(&fake, |_| ());
    let preferred = |id: u64| format!("n{}", 2 - id % 2);
    (0..40).for_each(|id| master.push_near(pool, task(id), &[preferred(id)]));
    let results = run_to_end(&fake, &mut master, pool);
    assert_eq!(ids(&results), Vec::from_iter(0..40));
    assert!(results.iter().all(|result| result.node == preferred(result.name.id)));
    assert_eq!(fake.record().grants, 4);
}

#[test]
fn max_running_counts_tasks_with_and_without_a_preference() {
    let fake = echoing(|_| 1000);
    fake.node("n1", 20);
    let (mut master, pool) = open(&fake, |plan| plan.max_running = Some(3));
    (0..20).for_each(|id| master.push_near(pool, task(id), &["absent".into()]));
    (20..22).for_each(|id| master.push(pool, task(id)));
    assert_eq!(run_to_end(&fake, &mut master, pool).len(), 22);
    assert_eq!(fake.record().most_held, 3);
}

#[test]
fn tasks_with_and_without_a_preference_start_in_the_order_that_they_were_pushed() {
    let fake = echoing(|_| 1000);
    let (mut master, pool) = open(&fake, |plan| (plan.max_running, plan.reuse) = (Some(1), false));
    let nodes = [String::from("n1")];
    for (id, preferred) in (0..).zip([&nodes[..], &nodes, &[], &nodes, &[]]) {
        master.push_near(pool, task(id), preferred);
    }
    run_to_end(&fake, &mut master, pool);
    assert_eq!(ids(&fake.results()), [0, 1, 2, 3, 4]);
}

#[test]
fn a_straggler_in_a_reused_container_runs_again_on_another_node_and_counts_once() {
    let fake = cluster(|run| {
        let is_stuck = run.name.id == 0 && run.node == "n1";
        Ok(Outcome { micros: if is_stuck { HOUR } else { 1000 }, ..prints("") })
    });
    fake.node("n2", 1);
    let (mut master, pool) = open(&fake, |plan| plan.speculate = true);
    (0..200).for_each(|id| master.push(pool, task(id)));
    let results = run_to_end(&fake, &mut master, pool);
    assert_eq!(ids(&results), Vec::from_iter(0..200));
    assert_eq!((&*results[0].node, results[0].attempts), ("n2", 2));
    assert!(fake.record().elapsed < Duration::from_secs(3));
}

#[test]
fn a_straggler_carries_on_when_its_copy_fails() {
    let mut runs_of_first = 0;
    let fake = cluster(move |run| {
        runs_of_first += u64::from(run.name.id == 0);
        Ok(match (run.name.id, runs_of_first) {
            (0, 1) => Outcome { micros: 3 * SECOND, ..prints("") },
            (0, _) => Outcome { micros: SECOND * 3 / 4, ..exits() },
            _ => prints(""),
        })
    });
    let (mut master, pool) = open(&fake, |plan| (plan.speculate, plan.retries) = (true, 1));
    (0..2).for_each(|id| master.push(pool, task(id)));
    let results = run_to_end(&fake, &mut master, pool);
    // The copy fails at 2.75 s, and the original ends at 3 s.
    assert_eq!((results[0].outcome.exit_code, results[0].attempts), (0, 2));
}

/// Task 0 straggles, and then finds that its kept outputs are lost. From its tenth run on it
/// succeeds, so that a pool which copies it without end fails a test instead of hanging it.
fn slow_to_find_a_loss() -> Fake {
    let mut runs_of_first = 0;
    cluster(move |run| {
        runs_of_first += u64::from(run.name.id == 0);
        Ok(match (run.name.id, runs_of_first) {
            (0, ..10) => Outcome { micros: 10 * SECOND, ..Outcome::failed(125, Cause::Lost, "") },
            _ => prints(""),
        })
    })
}

#[test]
fn a_straggler_is_copied_once_each_time_that_it_leaves_the_backlog() {
    for retries in [0, 1] {
        let fake = slow_to_find_a_loss();
        let (mut master, pool) =
            open(&fake, |plan| (plan.speculate, plan.retries) = (true, retries));
        (0..2).for_each(|id| master.push(pool, task(id)));
        let result = run_to_end(&fake, &mut master, pool).remove(0);
        assert_eq!(result.outcome.failure.map(|failure| failure.cause), Some(Cause::Lost));
        // Task 1 runs once, and each try of task 0 is an original and a copy.
        assert_eq!(fake.record().runs, 1 + 2 * (1 + u64::from(retries)));
    }
}

#[test]
fn a_pool_with_no_outputs_in_its_plan_retries_a_task_whose_outputs_are_lost() {
    let fake = slow_to_find_a_loss();
    let (mut master, pool) = open(&fake, |plan| plan.retries = 2);
    master.push(pool, task(0));
    assert_eq!(run_to_end(&fake, &mut master, pool)[0].attempts, 3);
}

#[test]
fn every_task_counts_once_with_locality_speculation_and_lost_containers() {
    for seed in 1..=40_u64 {
        let mut runs = 0;
        let fake = cluster(move |_| {
            runs += seed;
            Ok(Outcome { micros: if runs % 7 == 1 { 5 * SECOND } else { 1000 }, ..prints("") })
        });
        fake.node("n2", 3);
        for nth in 1..40 {
            let incident = match (nth + seed) % 3 {
                0 => Incident::Notice,
                _ => Incident::End(End::Preempted),
            };
            fake.at(MS * (nth * nth * seed) as u32, incident);
        }
        let (mut master, pool) = open(&fake, |plan| {
            plan.speculate = true;
            plan.reuse = seed % 2 == 0;
        });
        let nodes = [String::from("n2")];
        (0..60).for_each(|id| master.push_near(pool, task(id), &nodes[..id as usize % 2]));
        let results = run_to_end(&fake, &mut master, pool);
        assert_eq!(ids(&results), Vec::from_iter(0..60), "seed {seed}");
    }
}

#[test]
fn a_draining_pool_finishes_its_running_tasks_and_starts_no_others() {
    let fake = echoing(|_| SECOND);
    let (mut master, pool) = open(&fake, |_| ());
    (0..10).for_each(|id| master.push(pool, task(id)));
    // The first turn gets two containers, and the second starts a task in each.
    fake.at(MS, Incident::Call(Vec::new()));
    (0..2).for_each(|_| assert_eq!(master.turn().unwrap(), []));
    master.drain(pool);
    master.push(pool, task(10));
    assert_eq!(ids(&run_to_end(&fake, &mut master, pool)), [0, 1]);
}

#[test]
fn a_merge_reads_the_plans_outputs_and_is_not_retried_when_they_are_lost() {
    let outputs = vec![(String::from("n1"), vec![7, 8])];
    let expected = Feed::Merge(Merge { partition: 3, outputs: outputs.clone() });
    let fake = cluster(move |run| {
        assert_eq!(run.feed, Some(&expected));
        Ok(Outcome::failed(125, Cause::Lost, "lost"))
    });
    let (mut master, pool) = open(&fake, |plan| (plan.merge_outputs, plan.retries) = (outputs, 5));
    let mut reduce = task(0);
    reduce.invocation.feed = Some(Feed::Merge(Merge { partition: 3, outputs: Vec::new() }));
    master.push(pool, reduce);
    assert_eq!(run_to_end(&fake, &mut master, pool)[0].attempts, 1);
}

#[test]
fn a_container_whose_results_are_late_is_not_asked_for_tasks_over_and_over() {
    let fake = cluster(|_| Ok(Outcome { micros: 20, ..Outcome::default() }));
    let mut pool = TaskPool::new(Plan::of(&fake.register().unwrap().job.steps[0]));
    for id in 0..100 {
        pool.push(task(id), &[]);
    }
    let is_late = |event: &Event| match event {
        Event::Outcomes(outcomes) => outcomes.container == 1 && outcomes.tasks[0].0 > 0,
        _ => false,
    };
    let mut nodes = NodeHealth::default();
    let comes_to_rest = (0..1000).any(|_| {
        block_on(pool.dispatch(&mut Blocking(&fake), &nodes, fake.now())).unwrap();
        let Ok(events) = fake.events(None) else { return true };
        for event in events.into_iter().filter(|event| !is_late(event)) {
            pool.handle_event(event, &mut nodes, fake.now());
        }
        false
    });
    assert!(comes_to_rest && pool.running() == 1);
}
