//! Fan-outs, and the pools under them, against the fake cluster.

mod pool_set;
mod pools;

use std::{cell::Cell, time::Duration};

use crate::api::{self, Cause, Content, End, FolderEntry, Outcome, Source};
use crate::fake::{Fake, Incident, Run, prints};
use crate::{Cluster, Master, Output, Result, Task, mib};

const MS: Duration = Duration::from_millis(1);
const SECOND: u64 = 1_000_000;

fn cluster(program: impl FnMut(&Run) -> Result<Outcome, End> + 'static) -> Fake {
    let fake = Fake::new(program);
    fake.input("task.wasm", b"");
    fake
}

/// Each task prints its argument, and takes the microseconds that `length` gives for its id.
fn echoing(length: impl Fn(u64) -> u64 + 'static) -> Fake {
    cluster(move |run| Ok(Outcome { micros: length(run.name.id), ..prints(&run.args[0]) }))
}

fn master(fake: &Fake) -> Master {
    Master::register_with(fake.clone()).unwrap()
}

fn task(number: u64) -> Task {
    Task::new("task.wasm").arg(number)
}

fn run(fake: &Fake, tasks: u64) -> Vec<Result<Output>> {
    master(fake).fan_out((0..tasks).map(task)).collect()
}

/// Checks that each of so many tasks was yielded once and journalled once.
#[track_caller]
fn assert_complete(fake: &Fake, outputs: Vec<Result<Output>>, tasks: u64) {
    let number = |output: Result<Output>| output.unwrap().text().unwrap().parse::<u64>().unwrap();
    let mut printed: Vec<_> = outputs.into_iter().map(number).collect();
    let mut journalled: Vec<_> = fake.results().iter().map(|result| result.name.id).collect();
    printed.sort_unstable();
    journalled.sort_unstable();
    assert!(printed.into_iter().eq(0..tasks) && journalled.into_iter().eq(0..tasks));
}

fn exits() -> Outcome {
    Outcome::failed(3, Cause::Exit, "it exited with code 3")
}

#[test]
fn short_tasks_share_containers_in_large_batches_and_nothing_is_left_held() {
    let fake = echoing(|_| 20);
    assert_complete(&fake, run(&fake, 20_000), 20_000);
    let record = fake.record();
    assert!(record.batches.len() < 200, "{} batches", record.batches.len());
    assert_eq!((record.grants, record.held, record.unmet), (2, 0, 0));
    assert_eq!(record.progress.unwrap().total, 20_000);
}

#[test]
fn long_tasks_go_one_at_a_time() {
    let fake = echoing(|_| SECOND);
    assert_complete(&fake, run(&fake, 40), 40);
    assert_eq!(fake.record().batches, [1; 40]);
    assert_eq!(fake.record().elapsed, Duration::from_secs(20));
}

#[test]
fn long_tasks_that_were_queued_as_short_ones_are_taken_back() {
    let fake = echoing(|id| if id < 980 { 10 } else { SECOND });
    assert_complete(&fake, run(&fake, 1000), 1000);
    assert_eq!(fake.record().elapsed.as_secs(), 10);
}

#[test]
fn tasks_are_taken_lazily_and_dropping_the_fan_out_stops_them() {
    let (fake, taken) = (echoing(|_| 20), Cell::new(0));
    let mut master = master(&fake);
    let endless = (0..).map(task).inspect(|_| taken.set(taken.get() + 1));
    assert_eq!(master.fan_out(endless).take(20_000).flatten().count(), 20_000);
    assert!(taken.get() < 30_000, "{} were taken", taken.get());
    assert_eq!((fake.record().held, fake.record().unmet), (0, 0));
    assert_eq!(master.events(Some(MS)).unwrap(), []);
}

#[test]
fn large_tasks_are_taken_only_as_memory_allows() {
    let (fake, taken) = (echoing(|_| SECOND), Cell::new(0));
    let large = |number| task(number).stdin(Content::Inline(vec![0; 32 * 1024]));
    let tasks = (0..).map(large).inspect(|_| taken.set(taken.get() + 1));
    assert!(master(&fake).fan_out(tasks).next().unwrap().is_ok());
    assert!(taken.get() < 1100, "{} were taken", taken.get());
}

#[test]
fn many_containers_that_come_at_once_can_each_be_given_a_large_template() {
    let fake = echoing(|_| SECOND);
    fake.node("n1", 100);
    let inputs = (0..32).map(|number| api::File {
        path: number.to_string(),
        source: Source::File(Content::Inline(vec![0; 32 * 1024])),
        visibility: api::Visibility::Private,
    });
    fake.edit_job(|job| job.steps[0].template.invocation.inputs.extend(inputs));
    assert_complete(&fake, run(&fake, 100), 100);
    assert_eq!(fake.record().most_held, 100);
}

#[test]
fn the_request_falls_as_work_runs_out() {
    let fake = echoing(|id| if id == 0 { 100 * SECOND } else { SECOND });
    let mut master = master(&fake);
    fake.at(50_000 * MS, Incident::MasterDies);
    let mut outputs = master.fan_out((0..10).map(task));
    assert_eq!(outputs.by_ref().map_while(Result::ok).count(), 9);
    assert_eq!((fake.record().held, fake.record().unmet, fake.record().grants), (1, 0, 2));
}

#[test]
fn a_noticed_container_ends_with_its_task_and_is_replaced() {
    let fake = echoing(|_| 1000);
    fake.at(200 * MS + MS / 2, Incident::Notice);
    let mut master = master(&fake);
    let mut outputs = master.fan_out((0..1000).map(task));
    let mut seen: Vec<_> = outputs.by_ref().take(406).collect();
    assert_eq!(fake.record().grants, 3);
    seen.extend(outputs);
    assert_complete(&fake, seen, 1000);
    assert_eq!(fake.record().runs, 1000);
}

#[test]
fn every_task_counts_once_whatever_happens_to_its_containers() {
    for seed in 1..=40_u64 {
        let fake =
            echoing(move |id| 1 + (id * seed * 7919) % [40, 3000, 90_000][seed as usize % 3]);
        fake.node("n2", 3);
        for at in 1..30 {
            let ends = [End::Preempted, End::Revoked, End::Expired];
            let incident = match (seed * at) % 4 {
                _ if at % 8 == 0 => Incident::End(End::NodeLost),
                0 => Incident::Notice,
                end => Incident::End(ends[end as usize - 1]),
            };
            fake.at(Duration::from_micros(at * at * seed * 13), incident);
        }
        assert_complete(&fake, run(&fake, 500), 500);
        assert_eq!((fake.record().held, fake.record().unmet), (0, 0), "seed {seed}");
    }
}

#[test]
fn failures_use_up_attempts_and_lost_containers_do_not() {
    let mut runs = 0;
    let fake = cluster(move |_| {
        runs += 1;
        if runs <= 7 { Err(End::Preempted) } else { Ok(exits()) }
    });
    let error = master(&fake).fan_out([task(7).attempts(3)]).next().unwrap().err().unwrap();
    assert_eq!(
        error.message,
        "task 1 (7) failed on n1, at attempt 10: it exited with code 3\n\
         help: the `logs` command shows the output of task 1 of app-00000000-1"
    );
    assert_eq!(fake.results(), [*error.task.unwrap()]);
}

#[test]
fn only_the_task_that_was_running_in_five_crashes_fails() {
    let fake = cluster(|run| match run.name.id {
        300 => Err(End::Crashed),
        _ => Ok(Outcome::default()),
    });
    let errors: Vec<_> = run(&fake, 600).into_iter().filter_map(Result::err).collect();
    let [crate::Error { task: Some(result), .. }] = &errors[..] else { panic!("{errors:?}") };
    assert_eq!((result.name.id, result.attempts, result.outcome.exit_code), (300, 5, 137));
    assert_eq!(fake.results().len(), 600);
}

fn with_a_faulty_node(fault: fn() -> Result<Outcome, End>) -> Fake {
    let fake =
        cluster(move |run| if run.node == "n1" { fault() } else { Ok(prints(&run.args[0])) });
    fake.node("n2", 2);
    fake
}

#[test]
fn a_faulty_node_is_avoided_and_its_tasks_run_elsewhere() {
    for fault in [
        || Err(End::Crashed),
        || Ok(Outcome::failed(125, Cause::Error, "its node cannot run it: no room")),
    ] {
        let fake = with_a_faulty_node(fault);
        assert_complete(&fake, run(&fake, 100), 100);
        assert!(fake.record().runs < 110, "{} runs", fake.record().runs);
    }
}

#[test]
fn a_tasks_own_error_is_not_blamed_on_its_node() {
    let fake = cluster(|_| Ok(Outcome::failed(125, Cause::Error, "its output is a link")));
    fake.node("n2", 2);
    assert!(run(&fake, 20).iter().all(Result::is_err));
    assert_eq!(fake.record().runs, 20, "none is tried on the other node");
}

#[test]
fn an_avoided_node_is_tried_again_when_it_is_the_only_one_left() {
    let fake = with_a_faulty_node(|| {
        Ok(Outcome::failed(125, Cause::Error, "its node cannot run it: no room"))
    });
    let mut master = master(&fake);
    assert_eq!(master.fan_out((0..20).map(task)).flatten().count(), 20);
    fake.node("n2", 0);
    let error = master.fan_out([task(0)]).next().unwrap().err().unwrap();
    assert_eq!(error.task.unwrap().node, "n1");
}

#[test]
fn max_running_and_a_container_for_each_task_are_honoured() {
    let fake = echoing(|id| 1000 + id);
    fake.node("n1", 8);
    let outputs =
        master(&fake).fan_out((0..50).map(task)).max_running(3).container_per_task().collect();
    assert_complete(&fake, outputs, 50);
    assert_eq!((fake.record().most_held, fake.record().grants), (3, 50));
}

#[test]
fn tasks_of_many_shapes_take_turns_on_a_small_cluster() {
    let fake = echoing(|_| 1000);
    let tasks = (0..900).map(|number| task(number).memory(mib(1 + number % 300)));
    assert_complete(&fake, master(&fake).fan_out(tasks).collect(), 900);
}

#[test]
fn a_restarted_master_is_given_the_journals_results_and_runs_only_the_rest() {
    let fake = echoing(|_| SECOND);
    let sums = |mut master: Master| {
        let mut sum = |tasks| -> Result<u64> {
            master.fan_out((0..tasks).map(task)).map(|it| Ok(it?.text()?.parse::<u64>()?)).sum()
        };
        Result::<_>::Ok((sum(10)?, sum(20)?))
    };
    fake.at(8500 * MS, Incident::MasterDies);
    assert!(sums(master(&fake)).is_err());
    assert_eq!(fake.results().len(), 16);
    assert_eq!(sums(master(&fake)), Ok((45, 190)));
    assert_eq!((fake.results().len(), fake.record().runs), (30, 32));
}

#[test]
fn tasks_keep_distinct_numbers_when_a_replayed_fan_out_is_cut_short() {
    let fake = echoing(|_| SECOND);
    master(&fake).fan_out((0..5).map(task)).next().unwrap().unwrap();
    let mut master = master(&fake);
    master.fan_out((0..5).map(task)).next().unwrap().unwrap();
    assert!(master.fan_out([task(0)]).next().unwrap().unwrap().name.index > 1);
}

#[test]
fn what_no_task_could_survive_is_one_error() {
    let fake = cluster(|_| Ok(Outcome::failed(125, Cause::Unrunnable, "it is not wasm")));
    for (task, message) in [
        (task(0).attempts(9), "it is not wasm"),
        (task(0).memory(u64::MAX), "no node is that large"),
        (Task::new("other.wasm"), "other.wasm is not among this master's inputs"),
    ] {
        let outputs: Vec<_> = master(&fake).fan_out(vec![task; 100]).collect();
        assert!(matches!(&outputs[..], [Err(error)] if error.message.starts_with(message)));
        assert_eq!((fake.results().len(), fake.record().held), (0, 0));
    }
}

#[test]
fn a_task_sees_all_inputs_unless_it_names_some() {
    let fake = cluster(|run| {
        Ok(prints(&run.inputs.iter().map(|it| &*it.path).collect::<Vec<_>>().join(" ")))
    });
    let entry = |path: &str| FolderEntry { path: path.into(), content: fake.write(b"").ok() };
    let pages = ["a", "b"].map(|path| fake.write_folder(&[entry(path)]).unwrap()).concat();
    let (source, visibility) = (Source::Folder(pages), api::Visibility::Private);
    let folder = api::File { path: "books".into(), source, visibility };
    fake.edit_job(|job| job.steps[0].template.invocation.inputs.push(folder));

    let seen = |task| master(&fake).fan_out([task]).next().unwrap()?.text();
    assert!(seen(task(0).input("booksa")).is_err());
    assert_eq!(seen(task(0).input("./books/b").input("books/a")).unwrap(), "books/b books/a");
    let mut master = master(&fake);
    assert_eq!(
        master.fan_out([task(0)]).next().unwrap().unwrap().text().unwrap(),
        "task.wasm books"
    );
}

#[test]
fn calls_are_answered_during_a_fan_out() {
    let fake = echoing(|_| SECOND);
    fake.at(MS, Incident::Call("first".into()));
    fake.at(2001 * MS, Incident::Call("second".into()));
    let mut master = master(&fake);
    assert_eq!(master.fan_out((0..4).map(task)).count(), 4);
    master.on_call(|call| call.message.to_ascii_uppercase());
    assert_eq!(master.fan_out((0..4).map(task)).count(), 4);
    assert_eq!(fake.record().answers, [&b"2 of 4 tasks are running"[..], b"SECOND"]);
}
