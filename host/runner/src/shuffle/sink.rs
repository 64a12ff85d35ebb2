//! Empties a task's standard output: into its log, a sample, or a sorted run.

use creel_model::{Keep, LineOrder, Shuffle};
use creel_sandbox::stdio::{GuestPipe, StdStream, TaskLogs};
use creel_shuffle::{Partitioner, Run, Sampler, SortBudget, Sorter};

use super::ShuffleResult;

/// Takes what one or more runs of a program print.
pub struct LineSink<'a> {
    destination: Destination,
    logs: &'a TaskLogs,
    /// Whether the last line so far has no newline.
    mid_line: bool,
}

enum Destination {
    Log,
    Sample(Sampler),
    Sort(Box<Sorter>),
}

impl<'a> LineSink<'a> {
    /// The sink of a task's own program. Lines that are for a combiner are not partitioned yet.
    pub fn for_program(
        shuffle: Option<&Shuffle>,
        order: LineOrder,
        room: SortBudget,
        logs: &'a TaskLogs,
    ) -> Self {
        let destination = match shuffle {
            None => Destination::Log,
            Some(Shuffle::Sample(keys)) => Destination::Sample(Sampler::new(*keys as usize, order)),
            Some(Shuffle::Keep(Keep { combiner: Some(_), .. })) => {
                Destination::Sort(Sorter::new(room, Partitioner::by_hash(1), order).into())
            }
            Some(Shuffle::Keep(keep)) => return Self::partitioned(keep, order, room, logs),
        };
        Self { destination, logs, mid_line: false }
    }

    /// The sink that makes the run to keep.
    pub fn partitioned(
        keep: &Keep,
        order: LineOrder,
        room: SortBudget,
        logs: &'a TaskLogs,
    ) -> Self {
        let partitioner = match &keep.boundaries {
            Some(boundaries) => Partitioner::by_range(keep.partitions, boundaries),
            None => Partitioner::by_hash(keep.partitions),
        };
        let destination = Destination::Sort(Sorter::new(room, partitioner, order).into());
        Self { destination, logs, mid_line: false }
    }

    /// Takes all that one run prints, starting on a new line.
    pub async fn drain(&mut self, pipe: &GuestPipe) -> ShuffleResult {
        if self.mid_line {
            self.push(b"\n").await?;
        }
        while let Some(bytes) = pipe.receive().await {
            self.push(&bytes).await?;
        }
        Ok(())
    }

    async fn push(&mut self, bytes: &[u8]) -> ShuffleResult {
        self.mid_line = bytes.last().map_or(self.mid_line, |last| *last != b'\n');
        match &mut self.destination {
            Destination::Log => self.logs.write(StdStream::Stdout, bytes)?,
            Destination::Sample(sampler) => sampler.push(bytes),
            Destination::Sort(sorter) => sorter.push(bytes).await?,
        }
        Ok(())
    }

    /// Returns the sorted run, if this sink sorts.
    pub async fn finish(self) -> ShuffleResult<Option<Run>> {
        match self.destination {
            Destination::Log => {}
            Destination::Sample(sampler) => {
                self.logs.write(StdStream::Stdout, &sampler.finish())?
            }
            Destination::Sort(sorter) => return Ok(Some(sorter.finish().await?)),
        }
        Ok(None)
    }
}
