//! Arrays and workflows against the fake cluster.

use std::{cell::RefCell, rc::Rc, time::Duration};

use creel_sdk::fake::{Fake, Incident, Run, prints};
use creel_sdk::steps::{Listing, Role, StepDetails};
use creel_sdk::{Cluster, Master, api::*};

use crate::listing::Lister;

/// Makes the job of these steps: each has a name, the steps that it follows and so many tasks.
fn submit(fake: &Fake, steps: &[(&str, &[u32], u64)]) {
    let (mut blank, mut first) = (None, 0);
    fake.edit_job(|job| (job.kind, blank) = (JobKind::Tasks, job.steps.pop()));
    for &(name, after, tasks) in steps {
        let task = |id| Task {
            name: TaskName { id, index: id - first + 1, item: name.into() },
            invocation: Invocation::default(),
        };
        let all: Vec<_> = (first..first + tasks).map(task).collect();
        let pages = all.chunks(3000).map(|page| fake.page(page.into())).collect();
        let (name, after) = (name.into(), after.into());
        let step = Step { name, after, pages, tasks, ..blank.clone().unwrap() };
        fake.edit_job(|job| job.steps.push(step));
        first += tasks;
    }
}

/// Describes a job whose steps all have their tasks already.
pub struct FixedSteps(Job);

impl FixedSteps {
    pub fn of(master: &Master) -> Self {
        Self(master.registration().job.clone())
    }
}

impl Lister for FixedSteps {
    fn describe(&self) -> creel_sdk::Result<Vec<StepDetails>> {
        let details = |at: usize| StepDetails {
            first_id: self.0.steps[..at].iter().map(|step| step.tasks).sum(),
            role: match (self.0.kind, at) {
                (JobKind::MapReduce, 0) => Role::Maps,
                (JobKind::MapReduce, _) => Role::Reduces,
                _ => Role::Tasks,
            },
            is_late: false,
            has_stdout_paths: false,
        };
        Ok((0..self.0.steps.len()).map(details).collect())
    }

    fn list_tasks(&self, _: usize, _: &[Content]) -> creel_sdk::Result<Listing> {
        unreachable!("no step is late")
    }

    fn stdout_path(&self, _: u64) -> creel_sdk::Result<Option<String>> {
        unreachable!("no step has such paths")
    }
}

fn attempt(fake: &Fake) -> (u8, String) {
    let master = Master::register_with(fake.clone()).unwrap();
    let lister = FixedSteps::of(&master);
    crate::run(master, &lister).unwrap();
    fake.record().finish.unwrap()
}

fn fails_if(condition: bool) -> Result<Outcome, End> {
    Ok(if condition { Outcome::failed(1, Cause::Exit, "exit 1") } else { prints("") })
}

#[test]
fn an_array_runs_past_its_failures_and_a_retry_runs_only_those() {
    let mut runs = 0;
    let fake = Fake::new(move |run| {
        runs += 1;
        fails_if(runs <= 10_000 && run.name.id % 4000 == 0)
    });
    submit(&fake, &[("", &[], 10_000)]);
    assert_eq!(attempt(&fake), (1, "3 of 10000 tasks failed".into()));
    assert_eq!(attempt(&fake), (1, "3 of 10000 tasks failed".into()));
    fake.retry();
    assert_eq!(attempt(&fake), (0, String::new()));
    assert_eq!((fake.results().len(), fake.record().runs), (10_000, 10_003));
}

#[test]
fn max_fails_stops_an_array_at_that_failure_across_attempts() {
    let fake = Fake::new(|run| fails_if(run.name.id >= 500));
    submit(&fake, &[("", &[], 10_000)]);
    fake.edit_job(|job| job.steps[0].max_fails = Some(5));
    for _ in 0..2 {
        let (code, message) = attempt(&fake);
        assert!(code == 1 && message.starts_with("5 of 10000 tasks failed, and"), "{message}");
    }
    assert_eq!(fake.record().held, 0);
}

#[test]
fn a_program_that_cannot_run_or_fit_stops_the_job_with_one_message() {
    let fake = Fake::new(|_| Ok(Outcome::failed(125, Cause::Unrunnable, "it is not wasm")));
    submit(&fake, &[("", &[], 1000)]);
    fake.edit_job(|job| job.steps[0].template.program.code = Content::Inline(b"text".into()));
    assert_eq!(attempt(&fake), (125, "it is not wasm".into()));
    fake.edit_job(|job| job.steps[0].resources.memory = u64::MAX);
    assert_eq!(attempt(&fake), (125, "no node is that large".into()));
    assert_eq!((fake.results().len(), fake.record().runs), (0, 2));
}

/// A cluster whose tasks each write `STEP-INDEX`, and the inputs of the last task to run.
fn workflow(fails: impl Fn(&Run) -> bool + 'static) -> (Fake, Rc<RefCell<Vec<File>>>) {
    let inputs = Rc::new(RefCell::new(Vec::new()));
    let seen = inputs.clone();
    let fake = Fake::new(move |run| {
        seen.replace(run.inputs.clone());
        let path = format!("{}-{}", run.name.item, run.name.index);
        let source = Source::File(Content::Inline(Vec::new()));
        let outputs = vec![File { path, source, visibility: Visibility::Private }];
        Ok(Outcome { outputs, ..fails_if(fails(run))? })
    });
    submit(&fake, &[("synth", &[], 1), ("lint", &[], 1), ("place", &[0], 3), ("pack", &[2], 1)]);
    (fake, inputs)
}

fn listing(fake: &Fake, inputs: &[File]) -> Vec<String> {
    let [File { source: Source::Folder(pages), .. }] = inputs else { panic!("{inputs:?}") };
    let entries = pages.iter().flat_map(|page| fake.read_folder(page).unwrap());
    let mut paths: Vec<_> = entries.map(|entry| entry.path).collect();
    paths.sort();
    paths
}

const INHERITED: [&str; 4] = ["place-1", "place-2", "place-3", "synth-1"];

#[test]
fn a_step_gets_the_outputs_of_all_that_it_follows_even_after_a_restart() {
    let (fake, inputs) = workflow(|_| false);
    fake.at(Duration::from_micros(2500), Incident::MasterDies);
    attempt(&fake);
    assert_eq!(fake.results().len(), 4);
    assert_eq!(attempt(&fake), (0, String::new()));
    assert_eq!(listing(&fake, &inputs.borrow()), INHERITED);
    assert_eq!(fake.results().len(), 6);
}

#[test]
fn a_failed_step_holds_back_only_those_after_it_and_a_retry_resumes_there() {
    let failures = RefCell::new(vec![3]);
    let (fake, inputs) =
        workflow(move |run| failures.borrow_mut().pop_if(|id| *id == run.name.id).is_some());
    let summary = "in step place, 1 of 3 tasks failed; step pack did not run";
    assert_eq!(attempt(&fake), (1, summary.into()));
    fake.retry();
    assert_eq!(attempt(&fake), (0, String::new()));
    assert_eq!(listing(&fake, &inputs.borrow()), INHERITED);
    assert_eq!(fake.record().runs, 7);
}

#[test]
fn more_long_steps_than_may_hold_a_page_all_run() {
    let fake = Fake::new(|_| fails_if(false));
    submit(&fake, &[("wide", &[][..], 5000); 10]);
    assert_eq!(attempt(&fake), (0, String::new()));
    assert_eq!(fake.record().runs, 50_000);
}
