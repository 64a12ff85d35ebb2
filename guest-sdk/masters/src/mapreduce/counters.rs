//! What a job has read and written, and what its programs counted on their standard error.

use std::{collections::BTreeMap, fmt::Write};

use creel_sdk::api::{Content, Flow, Outcome};
use creel_sdk::mapreduce::COUNTER_PREFIX;
use creel_sdk::{Cluster, Result, mib};

/// Counters beyond this many are left out, and so are those with longer names.
const MAX_COUNTERS: usize = 100;
const MAX_NAME_BYTES: usize = 100;
/// How much of a task's standard error is read at a time.
const READ_BYTES: u64 = mib(1);

#[derive(Default)]
pub struct Counters {
    pub rerun_maps: u64,
    pub rerun_reduces: u64,
    pub speculative_runs: u64,
    /// The counters of each map and of each reduce, by position. They are summed only at the end,
    /// so that a task that runs again replaces its earlier counts.
    tasks: [BTreeMap<usize, TaskCounters>; 2],
    /// The programs' own counters, each with the number that it has here.
    names: BTreeMap<String, u8>,
    overflowed: bool,
}

#[derive(Default)]
struct TaskCounters {
    /// Lines read, bytes read, lines printed, bytes printed and bytes kept.
    flow: [u64; 5],
    /// The program's own counters, by their numbers in [`Counters::names`].
    own: Vec<(u8, i64)>,
}

impl Counters {
    /// Replaces the counts of the map or reduce at position `at` with those of `outcome`.
    pub fn set(
        &mut self,
        cluster: &dyn Cluster,
        is_map: bool,
        at: usize,
        outcome: &Outcome,
    ) -> Result<()> {
        let mut task = TaskCounters::default();
        if let Some(Flow { read, printed, kept, .. }) = &outcome.flow {
            let kept = kept.map_or(0, |(_, size)| size);
            task.flow = [read.lines, read.bytes, printed.lines, printed.bytes, kept];
        }
        match &outcome.stderr {
            Content::Inline(text) => self.scan(text, &mut task),
            Content::Blob(blob) => {
                let mut offset = 0;
                while offset < blob.size {
                    let part = cluster.read(&outcome.stderr, offset, READ_BYTES)?;
                    let whole = part
                        .iter()
                        .rposition(|byte| *byte == b'\n')
                        .map_or(part.len(), |at| at + 1);
                    self.scan(&part[..whole], &mut task);
                    offset += whole as u64;
                }
            }
        }
        self.tasks[usize::from(!is_map)].insert(at, task);
        Ok(())
    }

    fn scan(&mut self, text: &[u8], task: &mut TaskCounters) {
        for (name, amount) in text.split(|byte| *byte == b'\n').filter_map(parse) {
            let next = self.names.len();
            if name.len() > MAX_NAME_BYTES
                || (next == MAX_COUNTERS && !self.names.contains_key(name))
            {
                self.overflowed = true;
                continue;
            }
            let number = *self.names.entry(name.into()).or_insert(next as u8);
            match task.own.iter_mut().find(|(known, _)| *known == number) {
                Some((_, sum)) => *sum = sum.saturating_add(amount),
                None => task.own.push((number, amount)),
            }
        }
    }

    pub fn summary(&self) -> String {
        let mut text = String::from("counters:");
        let mut shuffled = 0;
        for (name, tasks) in ["map", "reduce"].iter().zip(&self.tasks) {
            let [lines_in, bytes_in, lines_out, bytes_out, kept]: [u64; 5] =
                std::array::from_fn(|at| tasks.values().map(|task| task.flow[at]).sum());
            shuffled += kept;
            _ = write!(
                text,
                "\n  {name} tasks: {}\
                 \n  {name} input: {lines_in} lines, {bytes_in} bytes\
                 \n  {name} output: {lines_out} lines, {bytes_out} bytes",
                tasks.len()
            );
        }
        let events = [
            ("shuffled bytes", shuffled),
            ("maps run again", self.rerun_maps),
            ("reduces run again, since a map's output changed", self.rerun_reduces),
            ("speculative twins", self.speculative_runs),
        ];
        for (name, count) in events.into_iter().filter(|(_, count)| *count > 0) {
            _ = write!(text, "\n  {name}: {count}");
        }
        let mut sums = [0_i64; MAX_COUNTERS];
        for (number, amount) in self.tasks.iter().flatten().flat_map(|(_, task)| &task.own) {
            let sum = &mut sums[usize::from(*number)];
            *sum = sum.saturating_add(*amount);
        }
        for (name, number) in &self.names {
            _ = write!(text, "\n  {}: {}", name.replacen(',', " ", 1), sums[usize::from(*number)]);
        }
        if self.overflowed {
            _ = write!(
                text,
                "\n  left out: counters past {MAX_COUNTERS}, and names past {MAX_NAME_BYTES} bytes"
            );
        }
        text
    }
}

fn parse(line: &[u8]) -> Option<(&str, i64)> {
    let counter = str::from_utf8(line.strip_prefix(COUNTER_PREFIX.as_bytes())?).ok()?;
    let (name, amount) = counter.rsplit_once(',')?;
    Some((name, amount.trim().parse().ok()?))
}
