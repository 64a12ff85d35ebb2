//! What a job has read and written, and what its programs counted on their standard error.

use std::{collections::BTreeMap, fmt::Write};

use creel_sdk::api::{Content, Outcome, Volume};
use creel_sdk::mapreduce::COUNTER_PREFIX;
use creel_sdk::{Cluster, Result, mib};

/// Further counters, and longer names, are left out.
const COUNTERS: usize = 100;
const NAME_BYTES: usize = 100;
/// How much of a task's standard error is read at a time.
const PART: u64 = mib(1);

#[derive(Default)]
pub struct Counters {
    pub rerun_maps: u64,
    /// The maps', and the reduces'.
    stages: [Totals; 2],
    kept_bytes: u64,
    own: BTreeMap<String, i64>,
    overflowed: bool,
}

#[derive(Default)]
struct Totals {
    tasks: u64,
    /// Lines, and bytes.
    read: [u64; 2],
    printed: [u64; 2],
}

impl Counters {
    pub fn add(&mut self, cluster: &dyn Cluster, is_map: bool, outcome: &Outcome) -> Result<()> {
        let totals = &mut self.stages[usize::from(!is_map)];
        totals.tasks += 1;
        if let Some(flow) = &outcome.flow {
            let plus =
                |[lines, bytes]: [u64; 2], more: Volume| [lines + more.lines, bytes + more.bytes];
            (totals.read, totals.printed) =
                (plus(totals.read, flow.read), plus(totals.printed, flow.printed));
            self.kept_bytes += flow.kept.map_or(0, |(_, size)| size);
        }
        match &outcome.stderr {
            Content::Inline(text) => self.scan(text),
            Content::Blob(blob) => {
                let mut offset = 0;
                while offset < blob.size {
                    let part = cluster.read(&outcome.stderr, offset, PART)?;
                    let whole = part
                        .iter()
                        .rposition(|byte| *byte == b'\n')
                        .map_or(part.len(), |at| at + 1);
                    self.scan(&part[..whole]);
                    offset += whole as u64;
                }
            }
        }
        Ok(())
    }

    fn scan(&mut self, text: &[u8]) {
        for (name, amount) in text.split(|byte| *byte == b'\n').filter_map(parse) {
            if name.len() > NAME_BYTES
                || (self.own.len() == COUNTERS && !self.own.contains_key(name))
            {
                self.overflowed = true;
            } else {
                let sum = self.own.entry(name.into()).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
    }

    pub fn summary(&self, twins: u64) -> String {
        let mut text = String::from("counters:");
        for (name, Totals { tasks, read, printed }) in ["map", "reduce"].iter().zip(&self.stages) {
            let ([lines_in, bytes_in], [lines_out, bytes_out]) = (read, printed);
            _ = write!(
                text,
                "\n  {name} tasks: {tasks}\
                 \n  {name} input: {lines_in} lines, {bytes_in} bytes\
                 \n  {name} output: {lines_out} lines, {bytes_out} bytes"
            );
        }
        let events = [
            ("shuffled bytes", self.kept_bytes),
            ("maps run again", self.rerun_maps),
            ("speculative twins", twins),
        ];
        for (name, count) in events.into_iter().filter(|(_, count)| *count > 0) {
            _ = write!(text, "\n  {name}: {count}");
        }
        for (name, sum) in &self.own {
            _ = write!(text, "\n  {}: {sum}", name.replacen(',', " ", 1));
        }
        if self.overflowed {
            _ = write!(
                text,
                "\n  left out: counters past {COUNTERS}, and names past {NAME_BYTES} bytes"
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
