//! The master of a MapReduce. Its job has a step of maps, and one of reduces unless the maps'
//! output is the result.
//!
//! The journal has each task's first success. Notes add the boundaries of a total order, and where
//! the output of a map that had to run again is now.
//!
//! A map that runs again may print other lines, as one that salts its keys does. Every reduce so far
//! has then read lines that the rest will not, so all of them run again. That map and those reduces
//! are journalled a second time, and a task's last result is the one that counts.

mod boundaries;
mod counters;
mod median;
mod note;
mod phase;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use creel_sdk::api::*;
use creel_sdk::{Cluster, Error, Master, Plan, Result, mib};

use self::phase::{Crew, News, Phase};
use self::{boundaries::Samples, counters::Counters, note::Note};

/// How often one map's output may be lost.
const LOSSES: u32 = 10;
/// What the running reduces may take of the 256 MiB that a master may have queued.
const QUEUED_BYTES: u64 = mib(240);

/// The low bits of a kept output's id, which unlike the rest do not depend on its lines.
const KEPT_SERIAL_BITS: u32 = 24;

/// Kept outputs, by node.
type Places = Vec<(String, Vec<KeptId>)>;

struct Stage {
    plan: Plan,
    tasks: Vec<Task>,
    /// Whether the journal has a task's success.
    done: Vec<bool>,
    finished: usize,
}

/// Where a map's output is.
#[derive(Clone, Default)]
struct Output {
    place: Option<(String, KeptId)>,
    /// Of the lines that its map last printed, which outlasts their loss.
    checksum: Option<u64>,
    losses: u32,
}

fn checksum(id: KeptId) -> u64 {
    id >> KEPT_SERIAL_BITS
}

struct MapReduce {
    crew: Crew,
    maps: Stage,
    reduces: Stage,
    outputs: Vec<Output>,
    counters: Counters,
}

/// Runs the job, and returns its counters. A task's failure is an error with [`Error::task`] set.
/// `clock` tells the time since any fixed moment.
pub fn run(master: &mut Master, clock: impl Fn() -> Duration + 'static) -> Result<String> {
    let (cluster, steps) = (master.cluster(), &master.registration().job.steps);
    let maps = Stage::read(&*cluster, &steps[0], &steps[0].pages)?;
    let reduces = match steps.get(1) {
        Some(step) => Stage::read(&*cluster, step, &step.pages)?,
        None => Stage::read(&*cluster, &steps[0], &[])?,
    };
    let (crew, outputs) = (Crew::new(cluster, clock), vec![Output::default(); maps.tasks.len()]);
    let mut job = MapReduce { crew, maps, reduces, outputs, counters: Counters::default() };
    master.replay().try_for_each(|entry| job.learn(entry?))?;

    job.choose_boundaries()?;
    while !job.is_done() {
        match job.missing_maps() {
            missing if missing.is_empty() => job.reduce()?,
            missing => job.map(missing)?,
        }
    }
    job.report(0)?;
    Ok(job.counters.summary(job.crew.twins))
}

impl Stage {
    fn read(cluster: &dyn Cluster, step: &Step, pages: &[Content]) -> Result<Self> {
        let mut tasks = Vec::new();
        for page in pages {
            tasks.extend(cluster.read_tasks(page)?);
        }
        Ok(Self { plan: Plan::of(step), done: vec![false; tasks.len()], tasks, finished: 0 })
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

impl MapReduce {
    fn is_done(&self) -> bool {
        let last = if self.reduces.tasks.is_empty() { &self.maps } else { &self.reduces };
        last.finished == last.tasks.len()
    }

    fn missing_maps(&self) -> Vec<usize> {
        if self.reduces.tasks.is_empty() {
            return self.maps.unfinished();
        }
        (0..self.outputs.len()).filter(|at| self.outputs[*at].place.is_none()).collect()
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
        let mut samples = Samples::new(*partitions, self.maps.tasks.len());
        let mut plan = self.maps.plan.clone();
        plan.template.shuffle = Some(Shuffle::Sample(samples.keys_each()));
        let mut phase = Phase::new(plan, samples.splits());
        while let Some(news) = self.next(&mut phase, None)? {
            if let News::Ended(at, result) = news {
                if result.outcome.failure.is_some() {
                    return self.record(Entry::Task(*result));
                }
                samples.add(&self.crew.cluster.read_all(&result.outcome.stdout)?, &result.outcome);
                if let Some(Feed::Split(split)) = &mut self.maps.tasks[at].invocation.feed {
                    split.nodes.push(result.node);
                }
            }
        }
        self.record(Note::Boundaries(samples.boundaries()).into())
    }

    fn map(&mut self, missing: Vec<usize>) -> Result<()> {
        let mut phase = Phase::new(self.maps.plan.clone(), missing);
        while let Some(news) = self.next(&mut phase, None)? {
            let News::Ended(at, result) = news else { continue };
            self.record(match kept(&result) {
                Some((node, id)) if self.outputs[at].checksum == Some(checksum(id)) => {
                    Note::Moved(at, node, id).into()
                }
                _ => Entry::Task(*result),
            })?;
        }
        Ok(())
    }

    /// Stops starting reduces once a map's output is lost.
    fn reduce(&mut self) -> Result<()> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (node, id) in self.outputs.iter().filter_map(|output| output.place.clone()) {
            by_node.entry(node).or_default().push(id);
        }
        let outputs = Vec::from_iter(by_node);
        let mut plan = self.reduces.plan.clone();
        plan.max_running = Some(most_reduces(&outputs).min(plan.max_running.unwrap_or(u64::MAX)));
        let mut phase = Phase::new(plan, self.reduces.unfinished());
        while let Some(news) = self.next(&mut phase, Some(&outputs))? {
            let has_lost = match news {
                News::NodeLost(node) => outputs.iter().any(|(holder, _)| *holder == node),
                News::Ended(_, result) => self.reduced(*result)?,
            };
            if has_lost {
                phase.wind_down(&self.crew)?;
            }
        }
        Ok(())
    }

    /// Returns whether the reduce failed for want of maps' outputs.
    fn reduced(&mut self, result: TaskResult) -> Result<bool> {
        let lost = result.outcome.flow.iter().flat_map(|flow| &flow.lost);
        let lost = BTreeSet::from_iter(lost.copied());
        if lost.is_empty() || self.lose(|_, id| lost.contains(&id)) > LOSSES {
            return self.record(Entry::Task(result)).map(|()| false);
        }
        Ok(true)
    }

    /// Forgets outputs, and returns the most times that any of their maps has lost one.
    fn lose(&mut self, is_lost: impl Fn(&str, KeptId) -> bool) -> u32 {
        let mut most = 0;
        for output in &mut self.outputs {
            if output.place.take_if(|(node, id)| is_lost(node, *id)).is_some() {
                output.losses += 1;
                most = most.max(output.losses);
            }
        }
        most
    }

    /// Waits for a phase's next news. Its tasks are maps, or else reduces of `outputs`.
    fn next(&mut self, phase: &mut Phase, outputs: Option<&Places>) -> Result<Option<News>> {
        let news = loop {
            let stage = if outputs.is_some() { &self.reduces } else { &self.maps };
            if let Some(news) = phase.take_news() {
                break news;
            } else if phase.is_over() {
                return Ok(None);
            }
            phase.turn(&mut self.crew, &stage.tasks, |at, task| {
                let merge =
                    |outputs: &Places| Merge { partition: at as u32, outputs: outputs.clone() };
                task.invocation.feed =
                    outputs.map(merge).map(Feed::Merge).or(task.invocation.feed.take());
            })?;
            self.report(phase.running())?;
        };
        if let News::NodeLost(lost) = &news {
            self.lose(|node, _| node == lost);
        }
        Ok(Some(news))
    }

    fn record(&mut self, entry: Entry) -> Result<()> {
        self.crew.cluster.append(std::slice::from_ref(&entry))?;
        self.learn(entry)
    }

    /// Takes in an entry of the journal, this attempt's or an earlier one's.
    fn learn(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Task(result) => return self.count(result),
            Entry::Note(bytes) => match Note::parse(&bytes)? {
                Note::Boundaries(keys) => {
                    if let Some(keep) = self.maps.keep() {
                        keep.boundaries = Some(keys);
                    }
                }
                Note::Moved(at, node, id) => self.place_output(at, Some((node, id))),
            },
        }
        Ok(())
    }

    fn count(&mut self, result: TaskResult) -> Result<()> {
        let is_map = self.maps.position(result.name.id).is_some();
        if result.outcome.failure.is_some() {
            let message = format!("a {} task failed", if is_map { "map" } else { "reduce" });
            return Err(Error {
                task: Some(result.into()),
                ..Error::new(ErrorKind::Failed, message)
            });
        }
        let stage = if is_map { &mut self.maps } else { &mut self.reduces };
        let Some(at) = stage.position(result.name.id) else { return Ok(()) };
        stage.finished += usize::from(!std::mem::replace(&mut stage.done[at], true));
        if is_map {
            self.place_output(at, kept(&result));
        }
        self.counters.set(&*self.crew.cluster, is_map, at, &result.outcome)
    }

    fn place_output(&mut self, map: usize, place: Option<(String, KeptId)>) {
        let (output, now) = (&mut self.outputs[map], place.as_ref().map(|(_, id)| checksum(*id)));
        let before = std::mem::replace(&mut output.checksum, now);
        output.place = place;
        self.counters.rerun_maps += u64::from(before.is_some());
        if before.is_some() && before != now {
            self.counters.rerun_reduces += std::mem::take(&mut self.reduces.finished) as u64;
            self.reduces.done.fill(false);
        }
    }

    /// The tracking text is also the answer to any `creel call`.
    fn report(&mut self, running: u64) -> Result<()> {
        let [maps, reduces] = [&self.maps, &self.reduces].map(|it| (it.finished, it.tasks.len()));
        let tracking = format!("map {}/{}, reduce {}/{}", maps.0, maps.1, reduces.0, reduces.1);
        for call in self.crew.calls.drain(..) {
            self.crew.cluster.answer(call, tracking.as_bytes())?;
        }
        self.crew.cluster.report(&Progress {
            total: (maps.1 + reduces.1) as u64,
            running,
            tracking,
        })
    }
}

/// How many reduces can run at once, given that each names every one of `outputs`.
fn most_reduces(outputs: &Places) -> u64 {
    // Encoded, an id takes up to nine bytes, and a node up to sixteen beside its name.
    let places = outputs.iter().map(|(node, ids)| 16 + node.len() + 9 * ids.len());
    QUEUED_BYTES / (256 + places.sum::<usize>() as u64)
}

fn kept(result: &TaskResult) -> Option<(String, KeptId)> {
    let (id, _) = result.outcome.flow.as_ref()?.kept?;
    result.outcome.failure.is_none().then(|| (result.node.clone(), id))
}
