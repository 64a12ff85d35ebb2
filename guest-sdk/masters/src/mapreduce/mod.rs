//! A MapReduce, which is a step of maps, and one of reduces unless the maps' output is the result.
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

use std::{collections::BTreeSet, vec::IntoIter};

use creel_sdk::api::*;
use creel_sdk::{Cluster, Master, Plan, PoolId, Result, mib};

pub use self::note::step_of_note;
use self::outputs::{MapOutputs, OutputChange};
use self::{boundaries::KeySamples, counters::Counters, note::JournalNote};
use crate::stage::Stage;

/// The job fails once one map's output has been lost more often than this.
const MAX_LOSSES: u32 = 10;
/// The running reduces may take this much of the 256 MiB that a master may have queued.
const QUEUED_BYTES: u64 = mib(240);

/// What a pool of tasks is run for.
enum Phase {
    /// The mapper runs over a few splits, to show what keys there are.
    Sampling(KeySamples),
    Mapping,
    /// No more reduces start once more outputs have been lost than before they began.
    Reducing {
        earlier_losses: u64,
    },
}

struct PhaseRun {
    phase: Phase,
    pool: PoolId,
    /// The positions of the maps or reduces that are still to be pushed.
    positions: IntoIter<usize>,
}

/// The job's maps, or its reduces.
struct StepTasks {
    plan: Plan,
    tasks: Vec<Task>,
    /// For each task, whether the journal has its success.
    done: Vec<bool>,
    finished: usize,
}

pub struct MapReduceRun {
    /// The position of the step of maps in the job.
    step: usize,
    maps: StepTasks,
    reduces: StepTasks,
    outputs: MapOutputs,
    counters: Counters,
    running: Option<PhaseRun>,
    failure: Option<&'static str>,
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

impl Stage for MapReduceRun {
    fn start(&mut self, inherited: Option<File>) {
        for step in [&mut self.maps, &mut self.reduces] {
            step.plan.template.invocation.inputs.extend(inherited.clone());
        }
    }

    fn advance(&mut self, master: &mut Master, _: bool) -> Result<bool> {
        loop {
            if let Some(mut running) = self.running.take() {
                let is_halted = self.failure.is_some() || master.is_halted(running.pool);
                if !is_halted && self.feed(master, &mut running) {
                    self.running = Some(running);
                    return Ok(true);
                }
                self.counters.speculative_runs += master.speculative_runs(running.pool);
                master.close(running.pool)?;
                if is_halted {
                    self.failure.get_or_insert("its tasks cannot run");
                } else if let Phase::Sampling(samples) = running.phase {
                    let note = JournalNote::Boundaries(samples.boundaries()).into_entry(self.step);
                    master.cluster().append(std::slice::from_ref(&note))?;
                    self.apply(master, &note)?;
                }
            }
            if self.failure.is_some() || self.is_done() {
                return Ok(false);
            }
            let (phase, plan, positions) = self.next_phase();
            let (pool, positions) = (master.pool(plan), positions.into_iter());
            self.running = Some(PhaseRun { phase, pool, positions });
        }
    }

    fn pool(&self) -> Option<PoolId> {
        self.running.as_ref().map(|running| running.pool)
    }

    fn entry_for(
        &mut self,
        cluster: &(dyn Cluster + 'static),
        result: TaskResult,
    ) -> Result<Option<Entry>> {
        let map = self.maps.position(result.name.id);
        match (self.running.as_mut().map(|running| &mut running.phase), map) {
            (Some(Phase::Sampling(samples)), Some(at)) if result.outcome.failure.is_none() => {
                samples.add(&cluster.read_all(&result.outcome.stdout)?, &result.outcome);
                // The node that sampled the split has a copy of it, so the map should run there.
                if let Some(Feed::Split(split)) = &mut self.maps.tasks[at].invocation.feed {
                    split.nodes.push(result.node);
                }
                return Ok(None);
            }
            (_, Some(at)) => {
                if let Some(id) = kept_output(&result)
                    && self.outputs.compare(at, id) == OutputChange::SameLines
                {
                    return Ok(Some(
                        JournalNote::OutputMoved(at, result.node, id).into_entry(self.step),
                    ));
                }
            }
            // A reduce that fails because a map's output is lost stays unfinished.
            (_, None) => {
                let lost = result.outcome.flow.iter().flat_map(|flow| &flow.lost);
                let lost = BTreeSet::from_iter(lost.copied());
                if !lost.is_empty() && self.outputs.lose(|_, id| lost.contains(&id)) <= MAX_LOSSES {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Entry::Task(result)))
    }

    fn apply(&mut self, master: &mut Master, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Task(result) => return self.apply_result(&*master.cluster(), result),
            Entry::Note(bytes) => match JournalNote::parse(bytes)? {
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

    fn lose_node(&mut self, lost: &str) {
        self.outputs.lose(|node, _| node == lost);
    }

    fn progress(&self) -> Option<String> {
        let [maps, reduces] = [&self.maps, &self.reduces].map(|it| (it.finished, it.tasks.len()));
        Some(format!("map {}/{}, reduce {}/{}", maps.0, maps.1, reduces.0, reduces.1))
    }

    fn summary(&self) -> Result<String, String> {
        self.failure.map_or_else(|| Ok(self.counters.summary()), |failure| Err(failure.into()))
    }
}

impl MapReduceRun {
    /// `steps` has the maps, which are at `position` in the job, and any reduces.
    pub fn new(cluster: &dyn Cluster, position: usize, steps: &[Step]) -> Result<Self> {
        let mut maps = StepTasks::read(cluster, &steps[0], &steps[0].pages)?;
        let mut reduces = match steps.get(1) {
            Some(step) => StepTasks::read(cluster, step, &step.pages)?,
            None => StepTasks::read(cluster, &steps[0], &[])?,
        };
        // The pool fills in the outputs from its plan.
        for (partition, task) in (0..).zip(&mut reduces.tasks) {
            task.invocation.feed = Some(Feed::Merge(Merge { partition, outputs: Vec::new() }));
        }
        if let Some(keep) = maps.keep() {
            keep.partitions = reduces.tasks.len() as u32;
        }
        Ok(Self {
            step: position,
            outputs: MapOutputs::new(maps.tasks.len()),
            maps,
            reduces,
            counters: Counters::default(),
            running: None,
            failure: None,
        })
    }

    fn is_done(&self) -> bool {
        let last = if self.reduces.tasks.is_empty() { &self.maps } else { &self.reduces };
        last.finished == last.tasks.len()
    }

    fn missing_maps(&self) -> Vec<usize> {
        if self.reduces.tasks.is_empty() { self.maps.unfinished() } else { self.outputs.missing() }
    }

    /// Returns what to run next, with its plan and the positions of its tasks. A total order needs
    /// its boundaries first, and the reduces need every map's output.
    fn next_phase(&mut self) -> (Phase, Plan, Vec<usize>) {
        let mut plan = self.maps.plan.clone();
        if let Some(&mut Keep { partitions: partitions @ 2.., boundaries: Some(ref known), .. }) =
            self.maps.keep()
            && known.is_empty()
        {
            let samples = KeySamples::new(partitions, self.maps.tasks.len());
            plan.template.shuffle = Some(Shuffle::Sample(samples.keys_per_split()));
            let splits = samples.splits();
            return (Phase::Sampling(samples), plan, splits);
        }
        let missing = self.missing_maps();
        if !missing.is_empty() {
            return (Phase::Mapping, plan, missing);
        }
        let mut plan = Plan { merge_outputs: self.outputs.by_node(), ..self.reduces.plan.clone() };
        let most = max_running_reduces(&plan.merge_outputs);
        plan.max_running = Some(most.min(plan.max_running.unwrap_or(u64::MAX)));
        (Phase::Reducing { earlier_losses: self.outputs.losses() }, plan, self.reduces.unfinished())
    }

    /// Pushes tasks while the pool has room. Returns whether it has more results to give.
    fn feed(
        &self,
        master: &mut Master,
        PhaseRun { phase, pool, positions }: &mut PhaseRun,
    ) -> bool {
        let step = match phase {
            Phase::Sampling(_) | Phase::Mapping => &self.maps,
            Phase::Reducing { earlier_losses } => {
                if self.outputs.losses() > *earlier_losses {
                    master.drain(*pool);
                }
                &self.reduces
            }
        };
        while master.has_room(*pool)
            && let Some(at) = positions.next()
        {
            let mut task = step.tasks[at].clone();
            let nodes = match &mut task.invocation.feed {
                Some(Feed::Split(split)) => std::mem::take(&mut split.nodes),
                _ => Vec::new(),
            };
            master.push_near(*pool, task, &nodes);
        }
        !master.is_idle(*pool)
    }

    fn apply_result(&mut self, cluster: &dyn Cluster, result: &TaskResult) -> Result<()> {
        let is_map = self.maps.position(result.name.id).is_some();
        if result.outcome.failure.is_some() {
            self.failure.get_or_insert(if is_map {
                "a map task failed"
            } else {
                "a reduce task failed"
            });
            return Ok(());
        }
        let step = if is_map { &mut self.maps } else { &mut self.reduces };
        let Some(at) = step.position(result.name.id) else { return Ok(()) };
        step.finished += usize::from(!std::mem::replace(&mut step.done[at], true));
        if is_map && let Some(id) = kept_output(result) {
            self.set_output(at, result.node.clone(), id);
        }
        self.counters.set(cluster, is_map, at, &result.outcome)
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
