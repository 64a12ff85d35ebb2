//! The master of arrays and workflows. It runs each step's tasks in a pool, once the steps before
//! it have succeeded, and skips what the journal holds.

use std::{mem::take, vec::IntoIter};

use creel_clashes::StepOrder;
use creel_sdk::api::{Content, Entry, File, Source, Step, Task, TaskResult, Visibility};
use creel_sdk::{Master, Plan, PoolFault, PoolId, Result, TaskSet};

use crate::clashes::{Clashes, is_clash};
use crate::{COULD_NOT, TASKS_FAILED, outputs::Outputs};

/// How many steps may hold an unpacked page of tasks at once.
const OPEN_PAGES: usize = 8;

struct Stage {
    step: Step,
    /// The id of its first task.
    first: u64,
    succeeded: u64,
    failed: u64,
    /// A later step needs its outputs.
    followed: bool,
    /// The outputs of the steps before it, while it runs.
    inherited: Option<File>,
    /// Why none of its tasks can run.
    fault: Option<String>,
    phase: Phase,
}

enum Phase {
    Waiting,
    Running { pool: PoolId, pages: IntoIter<Content>, tasks: IntoIter<Task> },
    Over,
}

struct Workflow<'a> {
    master: &'a mut Master,
    stages: Vec<Stage>,
    order: StepOrder,
    outputs: Outputs,
    clashes: Clashes,
    has_clashed: bool,
    /// Tasks for which earlier attempts have results.
    done: TaskSet,
}

/// Runs the job, and returns its exit code and a summary of its failures.
pub fn run(master: &mut Master) -> Result<(u8, String)> {
    let mut workflow = Workflow::new(master);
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
    Ok(workflow.verdict())
}

impl<'a> Workflow<'a> {
    fn new(master: &'a mut Master) -> Self {
        let steps = master.registration().job.steps.clone();
        let order = StepOrder::new(steps.iter().map(|step| &step.after[..]));
        let clashes = Clashes::new(&steps, order.clone());
        let (mut stages, mut first) = (Vec::<Stage>::new(), 0);
        for step in steps {
            let (tasks, followed) = (step.tasks, order.is_followed(stages.len()));
            let phase = Phase::Waiting;
            stages.push(Stage {
                step,
                first,
                succeeded: 0,
                failed: 0,
                followed,
                inherited: None,
                fault: None,
                phase,
            });
            first += tasks;
        }
        master.progress().total = first;
        let (outputs, done) = (Outputs::new(stages.len()), TaskSet::default());
        Self { master, stages, order, outputs, clashes, has_clashed: false, done }
    }

    fn count(&mut self, result: &mut TaskResult) -> Result<()> {
        let at = self.stages.partition_point(|stage| stage.first <= result.name.id) - 1;
        let (stage, cluster) = (&mut self.stages[at], self.master.cluster());
        self.clashes.judge(&*cluster, at, result)?;
        if let Some(failure) = &result.outcome.failure {
            stage.failed += 1;
            self.has_clashed |= is_clash(failure);
            // The pool counts failures too, but it does not know of clashes.
            return match stage.phase {
                Phase::Running { pool, .. } if stage.fails_left() == Some(0) => {
                    self.master.close(pool)
                }
                _ => Ok(()),
            };
        }
        stage.succeeded += 1;
        if stage.followed {
            self.outputs.add(&*cluster, at, &result.outcome.outputs)
        } else {
            Ok(())
        }
    }

    /// Notes that a step can run nothing. In a workflow, the task that found that out is a failure
    /// to be journalled. An array has nothing else to show, so its message says it all.
    fn fail_step(&mut self, PoolFault { pool, error, result }: PoolFault) -> Option<TaskResult> {
        let runs_it = |stage: &&mut Stage| matches!(stage.phase, Phase::Running { pool: own, .. } if own == pool);
        let stage = self.stages.iter_mut().find(runs_it)?;
        stage.fault = Some(error.message);
        result.filter(|_| !stage.step.name.is_empty())
    }

    /// Starts, feeds and ends steps. Returns whether any is running.
    fn advance(&mut self) -> Result<bool> {
        let mut open = self.stages.iter().filter(|stage| stage.holds_a_page()).count();
        // A step follows only earlier ones, so one pass settles them all.
        for at in 0..self.stages.len() {
            if self.is_ready(at) {
                self.start(at);
            }
            open -= usize::from(self.stages[at].holds_a_page());
            self.feed(at, open < OPEN_PAGES)?;
            open += usize::from(self.stages[at].holds_a_page());
        }
        let running = self.stages.iter().filter(|it| matches!(it.phase, Phase::Running { .. }));
        let names: Vec<_> = running.map(|stage| stage.step.name.as_str()).collect();
        self.master.progress().tracking = names.join(", ");
        Ok(!names.is_empty())
    }

    fn is_ready(&self, at: usize) -> bool {
        let Stage { step, phase, .. } = &self.stages[at];
        matches!(phase, Phase::Waiting)
            && step.after.iter().all(|earlier| self.stages[*earlier as usize].has_succeeded())
    }

    fn start(&mut self, at: usize) {
        let inherited = self.inherited(at);
        let stage = &mut self.stages[at];
        let mut plan = Plan::of(&stage.step);
        plan.max_fails = stage.fails_left();
        if plan.max_fails == Some(0) || stage.succeeded + stage.failed == stage.step.tasks {
            stage.step.pages.clear();
        }
        plan.template.invocation.inputs.extend(inherited.clone());
        stage.inherited = inherited;
        let (pool, pages) = (self.master.pool(plan), take(&mut stage.step.pages).into_iter());
        stage.phase = Phase::Running { pool, pages, tasks: IntoIter::default() };
    }

    /// The outputs of every step that this one follows, directly or not, the latest last.
    fn inherited(&self, at: usize) -> Option<File> {
        let steps = self.order.before(at);
        let pages: Vec<_> = steps.flat_map(|step| self.outputs.pages(step)).cloned().collect();
        let (path, visibility) = (String::new(), Visibility::Application);
        (!pages.is_empty()).then_some(File { path, source: Source::Folder(pages), visibility })
    }

    fn feed(&mut self, at: usize, may_open: bool) -> Result<()> {
        let (stage, cluster) = (&mut self.stages[at], self.master.cluster());
        let Phase::Running { pool, pages, tasks } = &mut stage.phase else { return Ok(()) };
        let pool = *pool;
        while self.master.has_room(pool) {
            match tasks.next() {
                Some(task) if self.done.contains(task.name.id) => {}
                Some(mut task) => {
                    // A task's own input at the top would take the place of the inherited one.
                    let inputs = &mut task.invocation.inputs;
                    if inputs.iter().any(|input| input.path.is_empty()) {
                        inputs.extend(stage.inherited.clone());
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
            stage.phase = Phase::Over;
            stage.inherited = None;
            self.master.close(pool)?;
            self.outputs.flush(&*cluster, at)?;
        }
        Ok(())
    }

    fn verdict(&self) -> (u8, String) {
        let complaints: Vec<_> = self.stages.iter().filter_map(Stage::complaint).collect();
        let exit_code = match complaints.is_empty() {
            true => 0,
            false if self.has_clashed || self.stages.iter().any(|it| it.fault.is_some()) => {
                COULD_NOT
            }
            false => TASKS_FAILED,
        };
        (exit_code, complaints.join("; "))
    }
}

impl Stage {
    fn has_succeeded(&self) -> bool {
        matches!(self.phase, Phase::Over) && self.succeeded == self.step.tasks
    }

    /// How many more failures end it.
    fn fails_left(&self) -> Option<u64> {
        self.step.max_fails.map(|most| most.max(1).saturating_sub(self.failed))
    }

    fn holds_a_page(&self) -> bool {
        matches!(&self.phase, Phase::Running { tasks, .. } if tasks.len() > 0)
    }

    fn complaint(&self) -> Option<String> {
        let Self { step: Step { name, tasks, .. }, succeeded, failed, .. } = self;
        if matches!(self.phase, Phase::Waiting) {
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
            unfinished => format!(", and --max-fails stopped {unfinished} more"),
        };
        (!self.has_succeeded()).then(|| format!("{step}{failed} of {tasks} tasks failed{rest}"))
    }
}
