//! The channels between one attempt's master and its containers here, which last until the master
//! has acknowledged each container's last report.

use std::collections::VecDeque;

use creel_model::wire::lease::{Channel, Command, Packet, Report};
use creel_model::{ContainerId, Outcome, bounds::PAGE_TARGET_BYTES};
use creel_session::weight;
use rustc_hash::FxHashMap;

/// Commands are acknowledged by the next report, which may be hours away. Once they weigh this much
/// they are acknowledged at once, since their master holds them meanwhile and has a bound on that.
const UNANSWERED_BYTES: usize = 2048;

#[derive(Default)]
pub struct AttemptReports {
    channels: FxHashMap<ContainerId, ReportChannel>,
    /// The weight of all unacknowledged reports.
    pub backlog: usize,
    /// Whether the attempt's containers have been told to start no task.
    pub held_back: bool,
}

struct ReportChannel {
    channel: Channel<Report>,
    /// The weight of each unacknowledged report, oldest first.
    weights: VecDeque<usize>,
    /// The weight of the commands taken since the last packet was sent.
    unanswered: usize,
    ended: bool,
}

impl AttemptReports {
    /// Opens a container's channel. Returns false if it is open already.
    pub fn open(&mut self, container: ContainerId) -> bool {
        let is_new = !self.channels.contains_key(&container);
        let entry = || ReportChannel {
            channel: Channel::new(container),
            weights: VecDeque::new(),
            unanswered: 0,
            ended: false,
        };
        self.channels.entry(container).or_insert_with(entry);
        is_new
    }

    pub fn containers(&self) -> impl Iterator<Item = ContainerId> {
        self.channels.keys().copied()
    }

    pub fn send(&mut self, container: ContainerId, report: Report) -> Option<Packet<Report>> {
        let entry = self.channels.get_mut(&container)?;
        let weight = weight::report(&report);
        self.backlog += weight;
        entry.weights.push_back(weight);
        entry.unanswered = 0;
        entry.ended = matches!(report, Report::Ended(_));
        Some(entry.channel.send(report))
    }

    /// Takes in a packet's acknowledgement, and returns its command if that is the next one.
    pub fn receive(&mut self, packet: Packet<Command>) -> Option<Command> {
        let container = packet.container;
        let entry = self.channels.get_mut(&container)?;
        let command = entry.channel.receive(packet);
        entry.unanswered += command.as_ref().map_or(0, weight::command);
        let acknowledged = entry.weights.len() - entry.channel.unacknowledged().len();
        self.backlog -= entry.weights.drain(..acknowledged).sum::<usize>();
        if entry.ended && entry.weights.is_empty() {
            self.channels.remove(&container);
        }
        command
    }

    /// Returns an acknowledgement if the commands received are too heavy to wait for the
    /// container's next report.
    pub fn overdue(&mut self, container: ContainerId) -> Option<Packet<Report>> {
        let entry = self
            .channels
            .get_mut(&container)
            .filter(|entry| entry.unanswered > UNANSWERED_BYTES)?;
        entry.unanswered = 0;
        Some(entry.channel.acknowledgement())
    }

    pub fn repeat(&self) -> impl Iterator<Item = Packet<Report>> {
        self.channels.values().flat_map(|entry| entry.channel.repeat())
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

#[cfg(test)]
mod tests {
    use creel_model::{Content, End, Task, TaskName, bounds::FRAME_BYTES, codec};

    use super::*;

    const ID: ContainerId = ContainerId(1);

    fn opened() -> (AttemptReports, Channel<Command>) {
        let mut reports = AttemptReports::default();
        assert!(reports.open(ID) && !reports.open(ID));
        (reports, Channel::new(ID))
    }

    #[test]
    fn reports_are_kept_and_counted_until_the_last_is_acknowledged() {
        let (mut reports, mut master) = opened();
        reports.send(ID, Report::Returned(vec![7]));
        reports.send(ID, Report::Ended(End::Finished));
        assert!(reports.backlog > 0);

        assert_eq!(reports.repeat().filter_map(|packet| master.receive(packet)).count(), 2);
        reports.receive(master.acknowledgement());
        assert_eq!((reports.backlog, reports.containers().count()), (0, 0));
    }

    #[test]
    fn only_heavy_commands_are_acknowledged_ahead_of_a_report() {
        let (mut reports, mut master) = opened();
        for (bytes, acknowledged) in [(1, None), (UNANSWERED_BYTES, Some(2)), (1, None)] {
            let name = TaskName { item: "x".repeat(bytes), ..TaskName::default() };
            reports.receive(master.send(Command::Run(vec![Task { name, ..Task::default() }])));
            assert_eq!(reports.overdue(ID).map(|packet| packet.acknowledged), acknowledged);
        }
    }

    #[test]
    fn outcomes_are_divided_in_order_among_reports_that_fit_in_a_frame() {
        let stdout = Content::Inline(vec![0; 32_000].into());
        let outcome = Outcome { stdout, ..Outcome::default() };
        let mut ids = Vec::new();
        for report in batches((0..1000).map(|id| (id, outcome.clone())).collect()) {
            assert!(codec::encode(&report).len() < FRAME_BYTES);
            let Report::Outcomes(outcomes) = report else { panic!("{report:?}") };
            ids.extend(outcomes.into_iter().map(|(id, _)| id));
        }
        assert_eq!(ids, Vec::from_iter(0..1000));
    }
}
