//! The master of a MapReduce. Its job has a step of maps, and one of reduces unless the maps'
//! output is the result.
//!
//! The journal has each task's first success. Notes add the boundaries of a total order, and where
//! the output of a map that had to run again is now.
//!
//! A map that runs again may print other lines, as one that salts its keys does. Every reduce so
//! far has then read lines that the rest will not, so all of them run again. That map and those
//! reduces are journalled a second time, and a task's last result is the one that counts.

mod boundaries;
mod counters;
mod note;
mod outputs;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use creel_sdk::api::*;
use creel_sdk::{Cluster, Error, Master, Plan, Result, mib};

use self::outputs::{MapOutputs, OutputChange};
use self::{boundaries::KeySamples, counters::Counters, note::JournalNote};

/// The job fails once one map's output has been lost more often than this.
const MAX_LOSSES: u32 = 10;
/// The running reduces may take this much of the 256 MiB that a master may have queued.
const QUEUED_BYTES: u64 = mib(240);

#[derive(Clone, Copy, PartialEq, Eq)]
enum TaskKind {
    Map,
    Reduce,
}

/// The job's maps, or its reduces.
struct StepTasks {
    plan: Plan,
    tasks: Vec<Task>,
    /// For each task, whether the journal has its success.
    done: Vec<bool>,
    finished: usize,
}

struct MapReduceRun<'a> {
    master: &'a mut Master,
    maps: StepTasks,
    reduces: StepTasks,
    outputs: MapOutputs,
    counters: Counters,
    /// The master's tracking text, which is also its answer to any `creel call`.
    tracking: Rc<RefCell<String>>,
}

/// Runs the job, and returns its counters. A task's failure is an error with [`Error::task`] set.
pub fn run(master: &mut Master) -> Result<String> {
    let mut job = MapReduceRun::new(master)?;
    job.master.replay().try_for_each(|entry| job.apply(entry?))?;
    job.choose_boundaries()?;
    while !job.is_done() {
        match job.missing_maps() {
            missing if missing.is_empty() => job.reduce()?,
            missing => job.map(missing)?,
        }
    }
    job.update_progress();
    job.master.progress().running = 0;
    job.master.cluster().report(job.master.progress())?;
    Ok(job.counters.summary())
}

impl StepTasks {
    fn read(cluster: &dyn Cluster, step: &Step, pages: &[Content]) -> Result<Self> {
        let mut tasks = Vec::new();
        for page in pages {
            tasks.extend(cluster.read_tasks(page)?);
        }
        // Each task gets a container of its own, so that the manager places it afresh. The master
        // counts failures itself, since a reduce that lacks an input is not a failure of the job.
        let plan = Plan { reuse: false, speculate: true, max_fails: None, ..Plan::of(step) };
        Ok(Self { plan, done: vec![false; tasks.len()], tasks, finished: 0 })
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.tasks.binary_search_by_key(&id, |task| task.name.id).ok()
    }

    fn unfinished(&self) -> Vec<usize> {
        (0..self.tasks.len()).filter(|at| !self.done[*at]).collect()
    }

    fn keep(&mut self) -> Option<&mut Keep> {
        match &mut self.plan.template.shuffle {
            Some(Shuffle::Keep(keep)) => Some(keep),
            _ => None,
        }
    }
}

impl<'a> MapReduceRun<'a> {
    fn new(master: &'a mut Master) -> Result<Self> {
        let cluster = master.cluster();
        let steps = &master.registration().job.steps;
        let maps = StepTasks::read(&*cluster, &steps[0], &steps[0].pages)?;
        let mut reduces = match steps.get(1) {
            Some(step) => StepTasks::read(&*cluster, step, &step.pages)?,
            None => StepTasks::read(&*cluster, &steps[0], &[])?,
        };
        // The pool fills in the outputs from its plan.
        for (partition, task) in (0..).zip(&mut reduces.tasks) {
            task.invocation.feed = Some(Feed::Merge(Merge { partition, outputs: Vec::new() }));
        }
        let tracking = Rc::new(RefCell::new(String::new()));
        let answer = tracking.clone();
        master.on_call(move |_| answer.borrow().clone().into());
        let outputs = MapOutputs::new(maps.tasks.len());
        Ok(Self { master, maps, reduces, outputs, counters: Counters::default(), tracking })
    }

    fn step(&mut self, kind: TaskKind) -> &mut StepTasks {
        match kind {
            TaskKind::Map => &mut self.maps,
            TaskKind::Reduce => &mut self.reduces,
        }
    }

    fn is_done(&self) -> bool {
        let last = if self.reduces.tasks.is_empty() { &self.maps } else { &self.reduces };
        last.finished == last.tasks.len()
    }

    fn missing_maps(&self) -> Vec<usize> {
        if self.reduces.tasks.is_empty() { self.maps.unfinished() } else { self.outputs.missing() }
    }

    /// Runs the mapper over a few splits to see what keys there are, if the job wants a total
    /// order and has no boundaries yet.
    fn choose_boundaries(&mut self) -> Result<()> {
        let Some(Keep { partitions, boundaries: Some(known), .. }) = self.maps.keep() else {
            return Ok(());
        };
        if *partitions == 1 || !known.is_empty() {
            return Ok(());
        }
        let mut samples = KeySamples::new(*partitions, self.maps.tasks.len());
        let mut plan = self.maps.plan.clone();
        plan.template.shuffle = Some(Shuffle::Sample(samples.keys_per_split()));
        self.run_tasks(TaskKind::Map, plan, samples.splits(), |job, at, result| {
            if result.outcome.failure.is_some() {
                return job.record(Entry::Task(result));
            }
            samples.add(&job.master.cluster().read_all(&result.outcome.stdout)?, &result.outcome);
            // The node that sampled the split has a copy of it, so the map should run there.
            if let Some(Feed::Split(split)) = &mut job.maps.tasks[at].invocation.feed {
                split.nodes.push(result.node);
            }
            Ok(())
        })?;
        self.record(JournalNote::Boundaries(samples.boundaries()).into())
    }

    fn map(&mut self, missing: Vec<usize>) -> Result<()> {
        self.run_tasks(TaskKind::Map, self.maps.plan.clone(), missing, |job, at, result| {
            job.record(match kept_output(&result) {
                Some(id) if job.outputs.compare(at, id) == OutputChange::SameLines => {
                    JournalNote::OutputMoved(at, result.node, id).into()
                }
                _ => Entry::Task(result),
            })
        })
    }

    /// Runs the unfinished reduces. One that fails because a map's output is lost stays unfinished.
    fn reduce(&mut self) -> Result<()> {
        let mut plan = Plan { merge_outputs: self.outputs.by_node(), ..self.reduces.plan.clone() };
        let most = max_running_reduces(&plan.merge_outputs);
        plan.max_running = Some(most.min(plan.max_running.unwrap_or(u64::MAX)));
        self.run_tasks(TaskKind::Reduce, plan, self.reduces.unfinished(), |job, _, result| {
            let lost = result.outcome.flow.iter().flat_map(|flow| &flow.lost);
            let lost = BTreeSet::from_iter(lost.copied());
            if lost.is_empty() || job.outputs.lose(|_, id| lost.contains(&id)) > MAX_LOSSES {
                return job.record(Entry::Task(result));
            }
            Ok(())
        })
    }

    /// Runs the maps or reduces at `positions` in a pool, and calls `handle_result` with the
    /// position and result of each. No more reduces start once a map's output has been lost.
    fn run_tasks(
        &mut self,
        kind: TaskKind,
        plan: Plan,
        positions: Vec<usize>,
        mut handle_result: impl FnMut(&mut Self, usize, TaskResult) -> Result<()>,
    ) -> Result<()> {
        let pool = self.master.pool(plan);
        let earlier_losses = self.outputs.losses();
        let mut positions = positions.into_iter();
        loop {
            while self.master.has_room(pool)
                && let Some(at) = positions.next()
            {
                let mut task = self.step(kind).tasks[at].clone();
                let nodes = match &mut task.invocation.feed {
                    Some(Feed::Split(split)) => std::mem::take(&mut split.nodes),
                    _ => Vec::new(),
                };
                self.master.push_near(pool, task, &nodes);
            }
            if self.master.is_idle(pool) {
                break;
            }
            self.update_progress();
            for result in self.master.poll()? {
                let at = self.step(kind).position(result.name.id).expect("the task was pushed");
                handle_result(self, at, result)?;
            }
            if let Some(fault) = self.master.take_fault() {
                return Err(fault.error);
            }
            for lost in self.master.take_lost_nodes() {
                self.outputs.lose(|node, _| node == lost);
            }
            if kind == TaskKind::Reduce && self.outputs.losses() > earlier_losses {
                self.master.drain(pool);
            }
        }
        self.counters.speculative_runs += self.master.speculative_runs(pool);
        self.master.close(pool)
    }

    fn record(&mut self, entry: Entry) -> Result<()> {
        self.master.cluster().append(std::slice::from_ref(&entry))?;
        self.apply(entry)
    }

    /// Updates the job's state from an entry of the journal, this attempt's or an earlier one's.
    fn apply(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Task(result) => return self.apply_result(result),
            Entry::Note(bytes) => match JournalNote::parse(&bytes)? {
                JournalNote::Boundaries(keys) => {
                    if let Some(keep) = self.maps.keep() {
                        keep.boundaries = Some(keys);
                    }
                }
                JournalNote::OutputMoved(map, node, id) => self.set_output(map, node, id),
            },
        }
        Ok(())
    }

    fn apply_result(&mut self, result: TaskResult) -> Result<()> {
        let is_map = self.maps.position(result.name.id).is_some();
        if result.outcome.failure.is_some() {
            let message = format!("a {} task failed", if is_map { "map" } else { "reduce" });
            return Err(Error {
                task: Some(result.into()),
                ..Error::new(ErrorKind::Failed, message)
            });
        }
        let step = if is_map { &mut self.maps } else { &mut self.reduces };
        let Some(at) = step.position(result.name.id) else { return Ok(()) };
        step.finished += usize::from(!std::mem::replace(&mut step.done[at], true));
        if is_map && let Some(id) = kept_output(&result) {
            self.set_output(at, result.node, id);
        }
        self.counters.set(&*self.master.cluster(), is_map, at, &result.outcome)
    }

    /// Records where a map's output is. If its lines have changed, every reduce must run again.
    fn set_output(&mut self, map: usize, node: String, id: KeptId) {
        let change = self.outputs.compare(map, id);
        self.outputs.set(map, node, id);
        self.counters.rerun_maps += u64::from(change != OutputChange::First);
        if change == OutputChange::OtherLines {
            self.counters.rerun_reduces += std::mem::take(&mut self.reduces.finished) as u64;
            self.reduces.done.fill(false);
        }
    }

    fn update_progress(&mut self) {
        let [maps, reduces] = [&self.maps, &self.reduces].map(|it| (it.finished, it.tasks.len()));
        let tracking = format!("map {}/{}, reduce {}/{}", maps.0, maps.1, reduces.0, reduces.1);
        self.tracking.replace(tracking.clone());
        self.master.progress().total = (maps.1 + reduces.1) as u64;
        self.master.progress().tracking = tracking;
    }
}

/// How many reduces can run at once, given that each names every one of `outputs`.
fn max_running_reduces(outputs: &[(String, Vec<KeptId>)]) -> u64 {
    // Encoded, an id takes up to nine bytes, and a node up to sixteen beside its name.
    let encoded = outputs.iter().map(|(node, ids)| 16 + node.len() + 9 * ids.len());
    QUEUED_BYTES / (256 + encoded.sum::<usize>() as u64)
}

/// The id of the output that a map kept, if the map succeeded.
fn kept_output(result: &TaskResult) -> Option<KeptId> {
    let (id, _) = result.outcome.flow.as_ref()?.kept?;
    result.outcome.failure.is_none().then_some(id)
}
