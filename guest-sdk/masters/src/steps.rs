//! The master of arrays and workflows. It runs each step's tasks in a pool, once the steps before
//! it have succeeded, and skips what the journal holds.

use std::{mem::take, vec::IntoIter};

use creel_sdk::api::{Content, Entry, File, Source, Step, Task, TaskResult, Visibility};
use creel_sdk::{Master, Plan, PoolId, Result, TaskSet};

use crate::outputs::Outputs;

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
    outputs: Outputs,
    /// Tasks for which earlier attempts have results.
    done: TaskSet,
}

/// Runs the job, and returns a summary of its failures if it has any.
pub fn run(master: &mut Master) -> Result<Option<String>> {
    let mut workflow = Workflow::new(master);
    for entry in workflow.master.replay() {
        if let Entry::Task(result) = entry?
            && workflow.done.insert(result.name.id)
        {
            workflow.count(result)?;
        }
    }
    while workflow.advance()? {
        workflow.master.turn()?.into_iter().try_for_each(|result| workflow.count(result))?;
    }
    Ok(workflow.summary())
}

impl<'a> Workflow<'a> {
    fn new(master: &'a mut Master) -> Self {
        let (mut stages, mut first) = (Vec::<Stage>::new(), 0);
        for step in master.registration().job.steps.clone() {
            for earlier in &step.after {
                stages[*earlier as usize].followed = true;
            }
            let (tasks, phase) = (step.tasks, Phase::Waiting);
            stages.push(Stage { step, first, succeeded: 0, failed: 0, followed: false, phase });
            first += tasks;
        }
        master.progress().total = first;
        Self { master, outputs: Outputs::new(stages.len()), stages, done: TaskSet::default() }
    }

    fn count(&mut self, result: TaskResult) -> Result<()> {
        let at = self.stages.partition_point(|stage| stage.first <= result.name.id) - 1;
        let stage = &mut self.stages[at];
        if result.outcome.failure.is_some() {
            stage.failed += 1;
            return Ok(());
        }
        stage.succeeded += 1;
        if !stage.followed {
            return Ok(());
        }
        let cluster = self.master.cluster();
        result
            .outcome
            .outputs
            .into_iter()
            .try_for_each(|file| self.outputs.add(&*cluster, at, file))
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
        plan.max_fails = plan.max_fails.map(|most| most.max(1).saturating_sub(stage.failed));
        if plan.max_fails == Some(0) || stage.succeeded + stage.failed == stage.step.tasks {
            stage.step.pages.clear();
        }
        plan.template.invocation.inputs.extend(inherited);
        let (pool, pages) = (self.master.pool(plan), take(&mut stage.step.pages).into_iter());
        stage.phase = Phase::Running { pool, pages, tasks: IntoIter::default() };
    }

    /// The outputs of every step that this one follows, directly or not, the latest last.
    fn inherited(&self, at: usize) -> Option<File> {
        let mut followed = vec![false; at + 1];
        for later in (0..=at).rev() {
            if later == at || followed[later] {
                self.stages[later].step.after.iter().for_each(|it| followed[*it as usize] = true);
            }
        }
        let steps = (0..at).filter(|step| followed[*step]);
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
                Some(task) => self.master.push(pool, task),
                None if may_open && let Some(page) = pages.next() => {
                    *tasks = cluster.read_tasks(&page)?.into_iter();
                }
                None => break,
            }
        }
        let exhausted = tasks.len() + pages.len() == 0 || self.master.is_halted(pool);
        if exhausted && self.master.is_idle(pool) {
            stage.phase = Phase::Over;
            self.master.close(pool)?;
            self.outputs.flush(&*cluster, at)?;
        }
        Ok(())
    }

    fn summary(&self) -> Option<String> {
        let complaints: Vec<_> = self.stages.iter().filter_map(Stage::complaint).collect();
        (!complaints.is_empty()).then(|| complaints.join("; "))
    }
}

impl Stage {
    fn has_succeeded(&self) -> bool {
        matches!(self.phase, Phase::Over) && self.succeeded == self.step.tasks
    }

    fn holds_a_page(&self) -> bool {
        matches!(&self.phase, Phase::Running { tasks, .. } if tasks.len() > 0)
    }

    fn complaint(&self) -> Option<String> {
        let Self { step: Step { name, tasks, .. }, succeeded, failed, .. } = self;
        if matches!(self.phase, Phase::Waiting) {
            return Some(format!("step {name} did not run"));
        }
        let step = if name.is_empty() { String::new() } else { format!("in step {name}, ") };
        let rest = match tasks.saturating_sub(succeeded + failed) {
            0 => String::new(),
            unfinished => format!(", and --max-fails stopped {unfinished} more"),
        };
        (!self.has_succeeded()).then(|| format!("{step}{failed} of {tasks} tasks failed{rest}"))
    }
}
