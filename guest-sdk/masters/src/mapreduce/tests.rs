//! MapReduce jobs against the fake cluster.

use std::{cell::RefCell, rc::Rc, time::Duration};

use creel_sdk::api::*;
use creel_sdk::fake::{Fake, Incident, Run, prints};
use creel_sdk::{Cluster, Master, Result, mib};

const MAPS: u64 = 4;

/// Every run so far, as its task's id and its node.
type Runs = Rc<RefCell<Vec<(u64, String)>>>;

/// A job of four maps and two reduces. Each run keeps an output that is named after its place in
/// [`Runs`], and then `change` may edit the outcome, given how often the task has run.
fn job(mut change: impl FnMut(&Run, usize, &mut Outcome) + 'static) -> (Fake, Runs) {
    let runs = Runs::default();
    let seen = runs.clone();
    let fake = Fake::new(move |run| {
        let (mut seen, nothing) = (seen.borrow_mut(), Volume { lines: 0, bytes: 0 });
        let kept = Some((seen.len() as u64, 10)).filter(|_| run.name.id < MAPS);
        seen.push((run.name.id, run.node.into()));
        let flow = Flow { read: nothing, printed: nothing, kept, lost: Vec::new() };
        let stderr = Content::Inline(b"reporter:counter:runs,counted,1\r\n".into());
        let mut outcome = Outcome { flow: Some(flow), stderr, ..prints("") };
        change(run, seen.iter().filter(|(id, _)| *id == run.name.id).count(), &mut outcome);
        Ok(outcome)
    });
    submit(&fake, MAPS, 2);
    (fake, runs)
}

fn name(id: u64) -> TaskName {
    TaskName { id, index: id, item: String::new() }
}

fn submit(fake: &Fake, maps: u64, reduces: u64) {
    let task = |id| Task { name: name(id), invocation: Invocation::default() };
    let pages = [0..maps, maps..maps + reduces]
        .map(|ids| (ids.end - ids.start, vec![fake.page(ids.map(task).collect())]));
    fake.edit_job(|job| {
        job.kind = JobKind::MapReduce;
        job.steps = pages.map(|(tasks, pages)| Step { pages, tasks, ..job.steps[0].clone() }).into()
    });
}

fn attempt(fake: &Fake) -> Result<String> {
    let mut master = Master::register_with(fake.clone())?;
    let lister = crate::tests::FixedSteps::of(&master);
    crate::steps::run(&mut master, &lister).map(|(_, message)| message)
}

fn ids(runs: &Runs) -> Vec<u64> {
    runs.borrow().iter().map(|(id, _)| *id).collect()
}

fn lose(outcome: &mut Outcome, lost: Vec<KeptId>) {
    outcome.failure = Some(Failure { cause: Cause::Lost, message: "lost".into() });
    outcome.flow.as_mut().unwrap().lost = lost;
}

fn merged(run: &Run) -> Vec<KeptId> {
    let Some(Feed::Merge(merge)) = run.feed else { return Vec::new() };
    merge.outputs.iter().flat_map(|(_, ids)| ids.clone()).collect()
}

#[test]
fn a_straggler_gets_a_twin_and_only_one_of_them_counts() {
    let (fake, runs) = job(|run, nth, outcome| match run.name.id {
        1 if nth == 1 => outcome.micros = 3_600_000_000,
        MAPS.. => assert_eq!(merged(run), [0, 4, 2, 3]),
        _ => {}
    });
    let counters = attempt(&fake).unwrap();
    // The four maps run, then map 1's twin, and then the two reduces.
    assert_eq!(ids(&runs), [0, 1, 2, 3, 1, 4, 5]);
    assert!(counters.contains("twins: 1") && counters.contains("runs counted: 6"), "{counters}");
    assert!(fake.record().elapsed < Duration::from_secs(3));
    assert_eq!((fake.results().len(), fake.record().held), (6, 0));
}

#[test]
fn a_lost_output_is_made_again_and_a_new_master_knows_where_it_is() {
    let (fake, runs) = job(|run, _, outcome| {
        if merged(run).contains(&2) {
            lose(outcome, vec![2]);
        }
    });
    fake.at(Duration::from_micros(4500), Incident::MasterDies);
    attempt(&fake).unwrap_err();
    let counters = attempt(&fake).unwrap();
    // Both reduces find map 2's output lost, so that map runs again. The master dies during the
    // reduces' second runs, and the next master runs only the reduces.
    let (maps, reduces) = (&[0, 1, 2, 3][..], &[4, 5][..]);
    assert_eq!(ids(&runs), [maps, reduces, &[2], reduces, reduces].concat());
    assert!(counters.contains("run again: 1") && counters.contains("map tasks: 4"), "{counters}");
    assert_eq!(fake.results().len(), 6);
}

#[test]
fn an_output_that_is_always_lost_fails_the_job() {
    let (fake, _) = job(|run, _, outcome| {
        if let Some(first) = merged(run).first() {
            lose(outcome, vec![*first]);
        }
    });
    assert_eq!(attempt(&fake).unwrap(), "a reduce task failed");
    assert_eq!(fake.results().pop().unwrap().outcome.failure.unwrap().cause, Cause::Lost);
}

#[test]
fn the_finished_maps_of_a_lost_node_run_again_before_any_reduce() {
    let (fake, runs) = job(|_, _, _| ());
    fake.at(Duration::from_micros(1500), Incident::End(End::NodeLost));
    attempt(&fake).unwrap();
    // Map 2 was running in the lost container, and maps 0 and 1 had their outputs on its node.
    assert_eq!(ids(&runs), [0, 1, 2, 3, 2, 0, 1, 4, 5]);
}

#[test]
fn boundaries_are_sampled_once_and_divide_the_keys_evenly() {
    let (fake, runs) = job(|run, _, outcome| match run.shuffle {
        Some(Shuffle::Sample(_)) => {
            outcome.stdout = Content::Inline(format!("{0}a\n{0}b\n", run.name.id).into());
            outcome.flow.as_mut().unwrap().printed.lines = 100;
        }
        Some(Shuffle::Keep(keep)) => assert_eq!(keep.boundaries, Some(vec![b"2a".into()])),
        None => {}
    });
    let keep = Keep { partitions: 2, boundaries: Some(Vec::new()), combiner: None };
    fake.edit_job(|job| job.steps[0].template.shuffle = Some(Shuffle::Keep(keep)));
    fake.at(Duration::from_micros(3500), Incident::MasterDies);
    attempt(&fake).unwrap_err();
    attempt(&fake).unwrap();
    // The master dies while maps 2 and 3 run. The next one neither samples nor runs maps 0 and 1.
    let (samples, maps, reduces) = (&[0, 1, 2, 3][..], &[0, 1, 2, 3][..], &[4, 5][..]);
    assert_eq!(ids(&runs), [samples, maps, &[2, 3], reduces].concat());
}

#[test]
fn a_call_is_answered_with_the_progress() {
    let (fake, _) = job(|_, _, _| ());
    fake.at(Duration::from_micros(1500), Incident::Call(Vec::new()));
    attempt(&fake).unwrap();
    assert_eq!(fake.record().answers, [b"map 2/4, reduce 0/2"]);
}

#[test]
fn the_reduces_of_the_most_maps_stay_within_what_a_master_may_queue() {
    let (fake, maps) = (Fake::new(|_| Ok(prints(""))), 50_000);
    fake.node("n1", 700);
    submit(&fake, maps, 700);
    let mapped = |id| {
        let nothing = Volume { lines: 0, bytes: 0 };
        let flow = Flow { read: nothing, printed: nothing, kept: Some((id, 0)), lost: Vec::new() };
        let outcome = Outcome { flow: Some(flow), ..Outcome::default() };
        Entry::Task(TaskResult { name: name(id), attempts: 1, node: "n1".into(), outcome })
    };
    fake.append(&Vec::from_iter((0..maps).map(mapped))).unwrap();
    attempt(&fake).unwrap();
    assert!(fake.record().most_held as u64 * maps * 9 <= mib(256));
}
