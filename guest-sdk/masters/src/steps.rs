//! The master of arrays and workflows. It runs each step's tasks in a pool, once the steps before
//! it have succeeded, and skips what the journal holds.

use std::{mem::take, vec::IntoIter};

use creel_clashes::StepOrder;
use creel_sdk::api::{Content, Entry, File, Source, Step, Task, TaskResult, Visibility};
use creel_sdk::{Master, Plan, PoolFault, PoolId, Result, TaskSet};

use crate::clashes::{ClashChecker, is_clash};
use crate::exit_code::{CREEL_FAILED, TASKS_FAILED};
use crate::outputs::StepOutputs;

/// At most this many steps hold an unpacked page of tasks at once.
const MAX_OPEN_PAGES: usize = 8;

/// One step of the job, and how far it has got.
struct StepRun {
    step: Step,
    first_id: u64,
    succeeded: u64,
    failed: u64,
    /// Whether a later step needs this step's outputs.
    is_followed: bool,
    /// The outputs of the earlier steps, which are held only while this step runs.
    inherited: Option<File>,
    /// Why none of the step's tasks can run.
    fault: Option<String>,
    state: StepState,
}

enum StepState {
    Waiting,
    Running { pool: PoolId, pages: IntoIter<Content>, tasks: IntoIter<Task> },
    Finished,
}

struct WorkflowRun<'a> {
    master: &'a mut Master,
    runs: Vec<StepRun>,
    order: StepOrder,
    outputs: StepOutputs,
    clashes: ClashChecker,
    has_clashed: bool,
    /// The tasks for which earlier attempts have results.
    done: TaskSet,
}

/// Runs the job, and returns its exit code and a summary of its failures.
pub fn run(master: &mut Master) -> Result<(u8, String)> {
    let mut workflow = WorkflowRun::new(master);
    for entry in workflow.master.replay() {
        if let Entry::Task(mut result) = entry?
            && workflow.done.insert(result.name.id)
        {
            workflow.count(&mut result)?;
        }
    }
    while workflow.advance()? {
        let mut results = workflow.master.poll()?;
        while let Some(fault) = workflow.master.take_fault() {
            results.extend(workflow.fail_step(fault));
        }
        results.iter_mut().try_for_each(|result| workflow.count(result))?;
        workflow.master.record(results)?;
    }
    Ok(workflow.summary())
}

impl<'a> WorkflowRun<'a> {
    fn new(master: &'a mut Master) -> Self {
        let steps = master.registration().job.steps.clone();
        let order = StepOrder::new(steps.iter().map(|step| &step.after[..]));
        let clashes = ClashChecker::new(&steps, order.clone());
        let mut runs = Vec::<StepRun>::new();
        let mut first = 0;
        for step in steps {
            let (tasks, is_followed) = (step.tasks, order.is_followed(runs.len()));
            let state = StepState::Waiting;
            runs.push(StepRun {
                step,
                first_id: first,
                succeeded: 0,
                failed: 0,
                is_followed,
                inherited: None,
                fault: None,
                state,
            });
            first += tasks;
        }
        master.progress().total = first;
        let outputs = StepOutputs::new(runs.len());
        let done = TaskSet::default();
        Self { master, runs, order, outputs, clashes, has_clashed: false, done }
    }

    /// Counts a result towards its step. A result that clashes is first turned into a failure.
    fn count(&mut self, result: &mut TaskResult) -> Result<()> {
        let at = self.runs.partition_point(|run| run.first_id <= result.name.id) - 1;
        let (run, cluster) = (&mut self.runs[at], self.master.cluster());
        self.clashes.check(&*cluster, at, result)?;
        if let Some(failure) = &result.outcome.failure {
            run.failed += 1;
            self.has_clashed |= is_clash(failure);
            // The pool counts failures too, but it does not know of clashes.
            return match run.state {
                StepState::Running { pool, .. } if run.fails_left() == Some(0) => {
                    self.master.close(pool)
                }
                _ => Ok(()),
            };
        }
        run.succeeded += 1;
        if run.is_followed {
            self.outputs.add(&*cluster, at, &result.outcome.outputs)
        } else {
            Ok(())
        }
    }

    /// Records that a step can run nothing. In a workflow, it returns the run that showed this, to
    /// be journalled as a failure. An array journals nothing, since its final message is the fault.
    fn fail_step(&mut self, PoolFault { pool, error, result }: PoolFault) -> Option<TaskResult> {
        let run = self.runs.iter_mut().find(|run| run.pool() == Some(pool))?;
        run.fault = Some(error.message);
        result.filter(|_| !run.step.name.is_empty())
    }

    /// Starts, feeds and ends steps. Returns whether any is running.
    fn advance(&mut self) -> Result<bool> {
        let mut open = self.runs.iter().filter(|run| run.holds_a_page()).count();
        // A step follows only earlier ones, so one pass settles them all.
        for at in 0..self.runs.len() {
            if self.is_ready(at) {
                self.start(at);
            }
            open -= usize::from(self.runs[at].holds_a_page());
            self.feed(at, open < MAX_OPEN_PAGES)?;
            open += usize::from(self.runs[at].holds_a_page());
        }
        let running = self.runs.iter().filter(|run| run.pool().is_some());
        let names: Vec<_> = running.map(|run| run.step.name.as_str()).collect();
        self.master.progress().tracking = names.join(", ");
        Ok(!names.is_empty())
    }

    fn is_ready(&self, at: usize) -> bool {
        let StepRun { step, state, .. } = &self.runs[at];
        matches!(state, StepState::Waiting)
            && step.after.iter().all(|earlier| self.runs[*earlier as usize].has_succeeded())
    }

    fn start(&mut self, at: usize) {
        let inherited = self.inherited(at);
        let run = &mut self.runs[at];
        let mut plan = Plan::of(&run.step);
        plan.max_fails = run.fails_left();
        if plan.max_fails == Some(0) || run.succeeded + run.failed == run.step.tasks {
            run.step.pages.clear();
        }
        plan.template.invocation.inputs.extend(inherited.clone());
        run.inherited = inherited;
        let (pool, pages) = (self.master.pool(plan), take(&mut run.step.pages).into_iter());
        run.state = StepState::Running { pool, pages, tasks: IntoIter::default() };
    }

    /// The outputs of every step that this one follows, directly or not, the latest last.
    fn inherited(&self, at: usize) -> Option<File> {
        let steps = self.order.before(at);
        let pages: Vec<_> = steps.flat_map(|step| self.outputs.pages(step)).cloned().collect();
        let (path, visibility) = (String::new(), Visibility::Application);
        (!pages.is_empty()).then_some(File { path, source: Source::Folder(pages), visibility })
    }

    /// Pushes a step's tasks while its pool has room, and ends the step once they have all
    /// finished.
    fn feed(&mut self, at: usize, may_open: bool) -> Result<()> {
        let (run, cluster) = (&mut self.runs[at], self.master.cluster());
        let StepState::Running { pool, pages, tasks } = &mut run.state else { return Ok(()) };
        let pool = *pool;
        while self.master.has_room(pool) {
            match tasks.next() {
                Some(task) if self.done.contains(task.name.id) => {}
                Some(mut task) => {
                    // A task's own input at the top would take the place of the inherited one.
                    let inputs = &mut task.invocation.inputs;
                    if inputs.iter().any(|input| input.path.is_empty()) {
                        inputs.extend(run.inherited.clone());
                    }
                    self.master.push(pool, task);
                }
                None if may_open && let Some(page) = pages.next() => {
                    *tasks = cluster.read_tasks(&page)?.into_iter();
                }
                None => break,
            }
        }
        let exhausted = tasks.len() + pages.len() == 0 || self.master.is_halted(pool);
        if exhausted && self.master.is_idle(pool) {
            run.state = StepState::Finished;
            run.inherited = None;
            self.master.close(pool)?;
            self.outputs.flush(&*cluster, at)?;
        }
        Ok(())
    }

    fn summary(&self) -> (u8, String) {
        let failures: Vec<_> = self.runs.iter().filter_map(StepRun::failure_summary).collect();
        let exit_code = match failures.is_empty() {
            true => 0,
            false if self.has_clashed || self.runs.iter().any(|it| it.fault.is_some()) => {
                CREEL_FAILED
            }
            false => TASKS_FAILED,
        };
        (exit_code, failures.join("; "))
    }
}

impl StepRun {
    fn pool(&self) -> Option<PoolId> {
        match self.state {
            StepState::Running { pool, .. } => Some(pool),
            StepState::Waiting | StepState::Finished => None,
        }
    }

    fn has_succeeded(&self) -> bool {
        matches!(self.state, StepState::Finished) && self.succeeded == self.step.tasks
    }

    /// How many more failures will end the step.
    fn fails_left(&self) -> Option<u64> {
        self.step.max_fails.map(|most| most.max(1).saturating_sub(self.failed))
    }

    fn holds_a_page(&self) -> bool {
        matches!(&self.state, StepState::Running { tasks, .. } if tasks.len() > 0)
    }

    /// Describes how the step failed, if it did.
    fn failure_summary(&self) -> Option<String> {
        let Self { step: Step { name, tasks, .. }, succeeded, failed, .. } = self;
        if matches!(self.state, StepState::Waiting) {
            return Some(format!("step {name} did not run"));
        }
        match &self.fault {
            Some(fault) if name.is_empty() => return Some(fault.clone()),
            Some(fault) => {
                let cause = fault.lines().next().unwrap_or_default();
                return Some(format!("step {name} cannot run: {cause}"));
            }
            None => {}
        }
        let step = if name.is_empty() { String::new() } else { format!("in step {name}, ") };
        let rest = match tasks.saturating_sub(succeeded + failed) {
            0 => String::new(),
            unfinished => format!(", and the `max-fails` option stopped {unfinished} more"),
        };
        (!self.has_succeeded()).then(|| format!("{step}{failed} of {tasks} tasks failed{rest}"))
    }
}
