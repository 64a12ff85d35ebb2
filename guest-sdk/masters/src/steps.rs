//! The master of arrays, workflows and MapReduces. It starts each [`Stage`] once those before it have
//! succeeded, gives it their outputs, and keeps the journal.

use std::{cell::RefCell, ops::Range, rc::Rc};

use creel_clashes::StepOrder;
use creel_sdk::api::{Entry, File, Source, Step, TaskResult, Visibility};
use creel_sdk::steps::{Role, StepDetails};
use creel_sdk::{Master, PoolFault, Result};

use crate::array::ArrayRun;
use crate::clashes::{ClashChecker, is_clash};
use crate::exit_code::{CREEL_FAILED, TASKS_FAILED};
use crate::listing::Lister;
use crate::mapreduce::{self, MapReduceRun};
use crate::outputs::StepOutputs;
use crate::stage::{Stage, name_of};

/// At most this many stages hold an unpacked page of tasks at once.
const MAX_OPEN_PAGES: usize = 8;

/// One stage of the job, and how far it has got.
struct StageRun {
    /// The positions of its steps.
    steps: Range<usize>,
    /// This is made when it is first needed, and dropped when it ends.
    stage: Option<Box<dyn Stage>>,
    /// Why none of its tasks can run.
    fault: Option<String>,
    state: StageState,
}

#[derive(PartialEq)]
enum StageState {
    Waiting,
    Running,
    /// It has ended, with this [summary](Stage::summary).
    Finished(Result<String, String>),
}

struct WorkflowRun<'a> {
    master: &'a mut Master,
    lister: &'a dyn Lister,
    steps: Vec<Step>,
    details: Vec<StepDetails>,
    /// Whether a later step needs each step's outputs.
    is_followed: Vec<bool>,
    runs: Vec<StageRun>,
    order: StepOrder,
    outputs: StepOutputs,
    clashes: ClashChecker,
    has_clashed: bool,
    /// The step of the last result, which is usually that of the next one too.
    recent_step: usize,
    /// The master's tracking text, which is also a MapReduce's answer to any `creel call`.
    tracking: Rc<RefCell<String>>,
}

/// Runs the job, and returns its exit code and what it has to say.
pub fn run(master: &mut Master, lister: &dyn Lister) -> Result<(u8, String)> {
    let mut workflow = WorkflowRun::new(master, lister)?;
    for entry in workflow.master.replay() {
        workflow.apply(&mut entry?)?;
    }
    while workflow.advance()? {
        let mut results = workflow.master.poll()?;
        while let Some(fault) = workflow.master.take_fault() {
            results.extend(workflow.fail_stage(fault));
        }
        workflow.record(results)?;
        for node in workflow.master.take_lost_nodes() {
            workflow
                .runs
                .iter_mut()
                .flat_map(|run| &mut run.stage)
                .for_each(|it| it.lose_node(&node));
        }
    }
    Ok(workflow.summary())
}

impl<'a> WorkflowRun<'a> {
    fn new(master: &'a mut Master, lister: &'a dyn Lister) -> Result<Self> {
        let (steps, details) = (master.registration().job.steps.clone(), lister.describe()?);
        let order = StepOrder::new(steps.iter().map(|step| &step.after[..]));
        let mut runs = Vec::<StageRun>::new();
        for (at, step) in details.iter().enumerate() {
            match runs.last_mut() {
                Some(maps) if step.role == Role::Reduces => maps.steps.end += 1,
                _ => {
                    let (steps, state) = (at..at + 1, StageState::Waiting);
                    runs.push(StageRun { steps, stage: None, fault: None, state });
                }
            }
        }
        let tracking = Rc::new(RefCell::new(String::new()));
        if details.iter().any(|step| step.role == Role::Maps) {
            let answer = tracking.clone();
            master.on_call(move |_| answer.borrow().clone().into());
        }
        Ok(Self {
            master,
            lister,
            is_followed: (0..steps.len()).map(|at| order.is_followed(at)).collect(),
            outputs: StepOutputs::new(steps.len()),
            clashes: ClashChecker::new(&steps, &details, order.clone()),
            steps,
            details,
            runs,
            order,
            has_clashed: false,
            recent_step: 0,
            tracking,
        })
    }

    fn step_of(&mut self, id: u64) -> usize {
        let has = |at: &usize| id.wrapping_sub(self.details[*at].first_id) < self.steps[*at].tasks;
        if !has(&self.recent_step) {
            self.recent_step = (0..self.steps.len()).find(has).unwrap_or(0);
        }
        self.recent_step
    }

    fn run_of(&self, step: usize) -> usize {
        self.runs.partition_point(|run| run.steps.end <= step)
    }

    /// Returns a step's stage, with the master for it to use.
    fn stage_of(&mut self, step: usize) -> Result<(&mut dyn Stage, &mut Master)> {
        let at = self.run_of(step);
        let StageRun { steps, stage, .. } = &mut self.runs[at];
        let stage = match stage {
            Some(stage) => stage,
            none if self.details[steps.start].role == Role::Tasks => {
                none.insert(Box::new(ArrayRun::new(self.steps[step].clone())))
            }
            none => {
                let (cluster, own) = (self.master.cluster(), &self.steps[steps.clone()]);
                none.insert(Box::new(MapReduceRun::new(&*cluster, steps.start, own)?))
            }
        };
        Ok((&mut **stage, self.master))
    }

    fn record(&mut self, results: Vec<TaskResult>) -> Result<()> {
        let (cluster, mut entries) = (self.master.cluster(), Vec::with_capacity(results.len()));
        for result in results {
            let step = self.step_of(result.name.id);
            if let Some(mut entry) = self.stage_of(step)?.0.entry_for(&*cluster, result)? {
                self.apply(&mut entry)?;
                entries.push(entry);
            }
        }
        if entries.is_empty() { Ok(()) } else { cluster.append(&entries) }
    }

    /// Counts an entry of the journal. A result that clashes is first turned into a failure.
    fn apply(&mut self, entry: &mut Entry) -> Result<()> {
        let step = match entry {
            Entry::Task(result) => {
                let step = self.step_of(result.name.id);
                if self.stage_of(step)?.0.is_repeat(result.name.id) {
                    return Ok(());
                }
                self.take_outputs(step, result)?;
                step
            }
            Entry::Note(note) => mapreduce::step_of_note(note)?.min(self.steps.len() - 1),
        };
        let (stage, master) = self.stage_of(step)?;
        stage.apply(master, entry)
    }

    fn take_outputs(&mut self, step: usize, result: &mut TaskResult) -> Result<()> {
        let cluster = self.master.cluster();
        self.clashes.check(&*cluster, step, result)?;
        if let Some(failure) = &result.outcome.failure {
            self.has_clashed |= is_clash(failure);
        } else if self.is_followed[step] {
            self.outputs.add(&*cluster, step, &result.outcome.outputs)?;
            if self.details[step].has_stdout_paths
                && let Some(path) = self.lister.stdout_path(result.name.id)?
            {
                let source = Source::File(result.outcome.stdout.clone());
                let file = File { path, source, visibility: Visibility::Application };
                self.outputs.add(&*cluster, step, &[file])?;
            }
        }
        Ok(())
    }

    /// Records that a stage can run nothing. In a workflow, it returns the run that showed this, to
    /// be journalled as a failure. Any other job journals nothing, since its final message is the fault.
    fn fail_stage(&mut self, PoolFault { pool, error, result }: PoolFault) -> Option<TaskResult> {
        let has_pool =
            |run: &StageRun| run.stage.as_ref().is_some_and(|it| it.pool() == Some(pool));
        let at = self.runs.iter().position(has_pool)?;
        self.runs[at].fault = Some(error.message);
        result.filter(|_| !self.name(at).is_empty())
    }

    fn name(&self, run: usize) -> &str {
        let first = self.runs[run].steps.start;
        name_of(&self.steps[first], self.details[first].role == Role::Maps)
    }

    /// Starts, feeds and ends stages. Returns whether any is running.
    fn advance(&mut self) -> Result<bool> {
        let stages = self.runs.iter().flat_map(|run| &run.stage);
        let mut open = stages.filter(|stage| stage.holds_a_page()).count();
        let mut running = Vec::new();
        // A stage follows only earlier ones, so one pass settles them all.
        for at in 0..self.runs.len() {
            if self.is_ready(at) {
                self.start(at)?;
            }
            if self.runs[at].state != StageState::Running {
                continue;
            }
            let (stage, master) = self.stage_of(self.runs[at].steps.start)?;
            open -= usize::from(stage.holds_a_page());
            let is_running = stage.advance(master, open < MAX_OPEN_PAGES)?;
            open += usize::from(is_running && stage.holds_a_page());
            let (progress, summary) = (stage.progress(), (!is_running).then(|| stage.summary()));
            let tracking = match (self.name(at), progress) {
                (name, None) => name.into(),
                ("", Some(progress)) => progress,
                (name, Some(progress)) => format!("{name} ({progress})"),
            };
            match summary {
                Some(summary) => self.finish(at, summary)?,
                None => running.push(tracking.clone()),
            }
            // A MapReduce that is the whole job still shows its counts when it has ended.
            if self.runs.len() == 1 && self.name(at).is_empty() {
                self.tracking.replace(tracking);
            }
        }
        if !self.name(0).is_empty() {
            self.tracking.replace(running.join(", "));
        }
        self.master.progress().tracking = self.tracking.borrow().clone();
        self.master.progress().total = self.steps.iter().map(|step| step.tasks).sum();
        Ok(!running.is_empty())
    }

    fn is_ready(&self, at: usize) -> bool {
        let has_succeeded = |step: &u32| {
            matches!(self.runs[self.run_of(*step as usize)].state, StageState::Finished(Ok(_)))
        };
        let StageRun { steps, state, .. } = &self.runs[at];
        *state == StageState::Waiting && self.steps[steps.start].after.iter().all(has_succeeded)
    }

    /// Gives a stage the outputs of every step that it follows, directly or not, the latest last.
    fn start(&mut self, at: usize) -> Result<()> {
        let first = self.runs[at].steps.start;
        let earlier = self.order.before(first);
        let mut pages: Vec<_> =
            earlier.flat_map(|step| self.outputs.pages(step)).cloned().collect();
        if self.details[first].is_late {
            match self.lister.list_tasks(first, &pages) {
                Ok(listing) => (self.steps, pages) = (listing.steps, listing.shared),
                Err(error) => {
                    self.runs[at].fault = Some(error.message);
                    return self.finish(at, Ok(String::new()));
                }
            }
        }
        let (path, visibility) = (String::new(), Visibility::Application);
        let inherited =
            (!pages.is_empty()).then_some(File { path, source: Source::Folder(pages), visibility });
        self.stage_of(first)?.0.start(inherited);
        self.runs[at].state = StageState::Running;
        Ok(())
    }

    fn finish(&mut self, at: usize, summary: Result<String, String>) -> Result<()> {
        let summary = match (self.name(at), self.runs[at].fault.clone(), summary) {
            ("", Some(fault), _) => Err(fault),
            ("", None, summary) => summary,
            (name, Some(fault), _) => Err(format!("step {name} cannot run: {fault}")),
            (name, None, Err(failure)) => Err(format!("in step {name}, {failure}")),
            (_, None, Ok(text)) if text.is_empty() => Ok(text),
            (name, None, Ok(text)) => Ok(format!("step {name}'s {text}")),
        };
        let run = &mut self.runs[at];
        (run.state, run.stage) = (StageState::Finished(summary), None);
        run.steps.clone().try_for_each(|step| self.outputs.flush(&*self.master.cluster(), step))
    }

    fn summary(&self) -> (u8, String) {
        let (mut said, mut failures, mut advice) = (Vec::new(), Vec::new(), String::new());
        for (at, run) in self.runs.iter().enumerate() {
            match &run.state {
                StageState::Finished(Ok(text)) => {
                    said.extend(Some(&**text).filter(|it| !it.is_empty()))
                }
                StageState::Finished(Err(failure)) => {
                    let (cause, rest) =
                        failure.split_at(failure.find('\n').unwrap_or(failure.len()));
                    failures.push(cause.into());
                    advice += rest;
                }
                _ => failures.push(format!("step {} did not run", self.name(at))),
            }
        }
        let is_creels = self.has_clashed || self.runs.iter().any(|run| run.fault.is_some());
        match failures.is_empty() {
            true => (0, said.join("\n")),
            false => {
                (if is_creels { CREEL_FAILED } else { TASKS_FAILED }, failures.join("; ") + &advice)
            }
        }
    }
}
