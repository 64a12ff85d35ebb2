//! The channels between one attempt's master and its containers here, which last until the master
//! has acknowledged each container's last report.

use std::collections::VecDeque;

use creel_model::wire::lease::{Channel, Command, Packet, Report};
use creel_model::{ContainerId, Outcome, bounds::PAGE_TARGET_BYTES};
use rustc_hash::FxHashMap;

use super::weight;

#[derive(Default)]
pub struct Reports {
    lines: FxHashMap<ContainerId, Line>,
    /// The weight of all unacknowledged reports.
    pub backlog: usize,
    /// Whether the attempt's containers have been told to start no task.
    pub paused: bool,
}

struct Line {
    channel: Channel<Report>,
    /// Of each unacknowledged report.
    weights: VecDeque<usize>,
    ended: bool,
}

impl Reports {
    /// Returns false if the container is known already.
    pub fn open(&mut self, container: ContainerId) -> bool {
        let is_new = !self.lines.contains_key(&container);
        let line =
            || Line { channel: Channel::new(container), weights: VecDeque::new(), ended: false };
        self.lines.entry(container).or_insert_with(line);
        is_new
    }

    pub fn containers(&self) -> impl Iterator<Item = ContainerId> {
        self.lines.keys().copied()
    }

    pub fn send(&mut self, container: ContainerId, report: Report) -> Option<Packet<Report>> {
        let line = self.lines.get_mut(&container)?;
        let weight = weight::report(&report);
        self.backlog += weight;
        line.weights.push_back(weight);
        line.ended = matches!(report, Report::Ended(_));
        Some(line.channel.send(report))
    }

    /// Takes in a packet's acknowledgement, and returns its command if that is the next one.
    pub fn receive(&mut self, packet: Packet<Command>) -> Option<Command> {
        let container = packet.container;
        let line = self.lines.get_mut(&container)?;
        let command = line.channel.receive(packet);
        let acknowledged = line.weights.len() - line.channel.unacknowledged().len();
        self.backlog -= line.weights.drain(..acknowledged).sum::<usize>();
        if line.ended && line.weights.is_empty() {
            self.lines.remove(&container);
        }
        command
    }

    pub fn repeat(&self) -> impl Iterator<Item = Packet<Report>> {
        self.lines.values().flat_map(|line| line.channel.repeat())
    }
}

/// Divides outcomes among reports that each fit in a frame.
pub fn batches(outcomes: Vec<(u64, Outcome)>) -> impl Iterator<Item = Report> {
    let mut outcomes = outcomes.into_iter();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |(_, outcome): &&(u64, Outcome)| {
            let had_room = bytes < PAGE_TARGET_BYTES;
            bytes += weight::outcome(outcome);
            had_room
        };
        let count = outcomes.as_slice().iter().take_while(fits).count();
        (count > 0).then(|| Report::Outcomes(outcomes.by_ref().take(count).collect()))
    })
}
