//! A cluster in simulated time, for testing a master natively.
//!
//! ```
//! use std::time::Duration;
//!
//! use creel_sdk::fake::{Fake, Incident, prints};
//! use creel_sdk::{Master, Task, api::End};
//!
//! let fake = Fake::new(|run| Ok(prints(&run.args[0])));
//! fake.input("echo.wasm", b"");
//! fake.at(Duration::from_micros(1500), Incident::End(End::Preempted));
//!
//! let mut master = Master::register_with(fake.clone())?;
//! let tasks = (0..10).map(|number| Task::new("echo.wasm").arg(number));
//! assert_eq!(master.fan_out(tasks).flatten().count(), 10);
//! assert!(fake.results().iter().any(|result| result.attempts == 2));
//! # Ok::<(), creel_sdk::Error>(())
//! ```

mod calls;
mod state;

use std::{cell::RefCell, rc::Rc, time::Duration};

use self::state::{FakeBlob, FakeState};
use crate::api::*;

/// A handle to one fake cluster, which runs one application.
#[derive(Clone)]
pub struct Fake(Rc<RefCell<FakeState>>);

/// One run of a task, with its template's arguments and inputs before its own.
pub struct Run<'a> {
    pub program: &'a str,
    pub node: &'a str,
    pub name: &'a TaskName,
    pub args: Vec<String>,
    pub inputs: Vec<File>,
    pub feed: Option<&'a Feed>,
    pub shuffle: Option<&'a Shuffle>,
}

/// Something that happens at a set time. An incident about a container happens to the oldest one.
pub enum Incident {
    End(End),
    Notice,
    Call(Vec<u8>),
    /// The master's wait for events fails. Registering again starts the next attempt.
    MasterDies,
}

/// What the master has done so far.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The simulated time that has passed.
    pub elapsed: Duration,
    pub grants: u64,
    /// Containers that are held now, and the most that ever were.
    pub held: usize,
    pub most_held: usize,
    /// Containers that are asked for and not granted.
    pub unmet: u64,
    /// The length of each `run` command.
    pub batches: Vec<usize>,
    pub runs: u64,
    pub progress: Option<Progress>,
    pub answers: Vec<Vec<u8>>,
    pub finish: Option<(u8, String)>,
}

/// The outcome of a task that prints `text` and takes a millisecond.
pub fn prints(text: &str) -> Outcome {
    Outcome { stdout: Content::Inline(text.into()), micros: 1000, ..Outcome::default() }
}

impl Fake {
    /// A cluster whose one node, `n1`, has room for two containers. `program` stands for every
    /// task's. A task takes its outcome's `micros`; an error ends its container instead.
    pub fn new(program: impl FnMut(&Run) -> Result<Outcome, End> + 'static) -> Self {
        Self(Rc::new(RefCell::new(FakeState::new(Box::new(program)))))
    }

    /// Sets how many containers a node has room for, and adds the node if it is new.
    pub fn node(&self, name: &str, slots: usize) {
        self.0.borrow_mut().nodes.insert(name.into(), slots);
    }

    /// Adds a file to the master's inputs.
    pub fn input(&self, path: &str, bytes: &[u8]) {
        let source = Source::File(self.0.borrow_mut().store(FakeBlob::Bytes(bytes.into())));
        let file = File { path: path.into(), source, visibility: Visibility::Private };
        self.edit_job(|job| job.steps[0].template.invocation.inputs.push(file));
    }

    /// Changes the job, which starts as one step with `creel run`'s defaults.
    pub fn edit_job(&self, edit: impl FnOnce(&mut Job)) {
        edit(&mut self.0.borrow_mut().job);
    }

    /// Makes a page for a step.
    pub fn page(&self, tasks: Vec<Task>) -> Content {
        self.0.borrow_mut().store(FakeBlob::Tasks(tasks))
    }

    /// Schedules an incident at a simulated time.
    pub fn at(&self, time: Duration, incident: Incident) {
        let incidents = &mut self.0.borrow_mut().incidents;
        incidents.insert(incidents.partition_point(|(at, _)| *at <= time), (time, incident));
    }

    /// Forgets the failures in the journal, as `creel retry` does.
    pub fn retry(&self) {
        let failed =
            |entry: &Entry| matches!(entry, Entry::Task(it) if it.outcome.failure.is_some());
        self.0.borrow_mut().journal.iter_mut().for_each(|batch| batch.retain(|it| !failed(it)));
    }

    /// The results in the journal.
    pub fn results(&self) -> Vec<TaskResult> {
        self.0.borrow().journal.iter().flatten().cloned().filter_map(Entry::into_result).collect()
    }

    pub fn record(&self) -> Record {
        self.0.borrow().record()
    }
}
