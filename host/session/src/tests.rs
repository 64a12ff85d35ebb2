//! Scenarios that drive a session one message at a time.

use std::marker::PhantomData;

use creel_model::journal::{Batch, Entry, Tally};
use creel_model::token::Secret;
use creel_model::wire::lease::{Channel, Command, ToLease};
use creel_model::wire::master::Grant;
use creel_model::*;

use super::containers::{OUTCOMES_TIMEOUT, QUEUED_BYTES, RECEIPT_BYTES, UNACKNOWLEDGED_BYTES};
use super::{inbox::INBOX_BYTES, *};
use crate::page::paginate;

const MIB: usize = 1 << 20;

fn token<C>() -> Token<C> {
    Token { generation: 0, claims: Bytes::new(), signature: Secret([0; 32]), kind: PhantomData }
}

fn node() -> NodeName {
    "n1".parse().unwrap()
}

fn template() -> Command {
    let (code, visibility) = (Code::BuiltIn, Visibility::Private);
    Command::Template(Box::new(Template::of(Program { name: "task".into(), code, visibility })))
}

/// A session, and the node's end of the channel of container 1.
struct TestSession {
    state: SessionState,
    far: Channel<Report>,
    now: Instant,
}

impl TestSession {
    fn new() -> Self {
        let (state, far) = (SessionState::new(token()), Channel::new(ContainerId(1)));
        let mut session = Self { state, far, now: Instant::now() };
        session.reconnect(0);
        session
    }

    /// A session in which container 1 has been granted, started and heard from.
    fn running() -> Self {
        let mut session = Self::new();
        session.state.requests.ask(Need::default(), 1).unwrap();
        session.state.take_manager_messages();
        session.grant(1..=1);
        session.state.take_events();
        session.send(template()).unwrap();
        session.deliver();
        session
    }

    fn reconnect(&mut self, journal: u64) -> Resume {
        let (resume, queue) = (self.state.restate(), "default".parse().unwrap());
        self.state.resume(Resumed { queue, largest: None, journal, heartbeat: Duration::ZERO });
        resume
    }

    fn hear(&mut self, frame: ToMaster) {
        self.state.handle_manager_message(frame, self.now);
    }

    fn grant(&mut self, ids: std::ops::RangeInclusive<u64>) {
        for container in ids.map(ContainerId) {
            let grant = Grant { request: 1, container, node: node(), token: token() };
            self.hear(ToMaster::Granted(grant));
        }
    }

    fn send(&mut self, command: Command) -> Result<()> {
        self.state
            .send(SizedCommand::split(command)?.into_iter().map(|command| (1, command)).collect())
    }

    /// Carries frames to the node, which acknowledges them. Returns those that took effect.
    fn deliver(&mut self) -> Vec<&'static str> {
        let effect = |(_, frame)| match frame {
            ToLease::Start(_) => Some("token"),
            ToLease::Packet(packet) => self.far.receive(packet).map(|command| match command {
                Command::Template(_) => "template",
                Command::Run(_) => "run",
                Command::TakeBack(_) | Command::Close | Command::Stop => "other",
            }),
        };
        let effects = self.state.containers.outbox.drain(..).filter_map(effect).collect();
        self.state.handle_node_message(&node(), FromLease::Packet(self.far.acknowledgement()));
        effects
    }

    fn report(&mut self, report: Report) {
        self.state.handle_node_message(&node(), FromLease::Packet(self.far.send(report)));
    }

    fn append(&mut self, bytes: usize) {
        self.state.journal.add(paginate("", vec![Entry::Note(vec![0; bytes].into())]).unwrap());
    }

    fn pack(&mut self) -> usize {
        assert!(self.state.journal.has_page());
        let entries = self.state.journal.take_page();
        self.state.journal.packed(Batch {
            page: Content::default(),
            tally: Tally::default(),
            summary: None,
        });
        entries.len()
    }

    /// What the manager is told, in brief.
    fn news(&mut self) -> Vec<String> {
        let brief = |frame| match frame {
            FromMaster::Ask(ask) => format!("want {} had {}", ask.wanted, ask.received),
            FromMaster::Release(container) => format!("release {}", container.0),
            FromMaster::Append { offset, .. } => format!("append {offset}"),
            FromMaster::Progress(progress) => format!("total {}", progress.total),
            FromMaster::Finish { message, .. } => format!("finish {}", message.len()),
            other => format!("{other:?}"),
        };
        let due = self.state.has_manager_messages();
        let news: Vec<_> = self.state.take_manager_messages().into_iter().map(brief).collect();
        assert!(due != news.is_empty() && !self.state.has_manager_messages());
        news
    }
}

fn outcome(id: u64) -> Vec<(u64, Outcome)> {
    vec![(id, Outcome::default())]
}

fn large_task() -> Command {
    let name = TaskName { item: "x".repeat(MIB), ..TaskName::default() };
    Command::Run(vec![Task { name, ..Task::default() }])
}

#[test]
fn a_guest_that_never_reads_its_events_fails_at_last() {
    let mut inbox = Inbox::default();
    let mut push = |handle| {
        inbox.push(SessionEvent::Ended(handle, End::Released));
        inbox.check()
    };
    assert_eq!((0..2_000_000).position(|handle| push(handle).is_err()), Some(1_000_000));
}

#[test]
fn grants_beyond_a_lowered_request_are_released_unseen_and_still_counted() {
    let mut session = TestSession::new();
    let request = session.state.requests.ask(Need::default(), 3).unwrap();
    session.grant(1..=3);
    session.hear(ToMaster::Ended(ContainerId(3), End::Preempted));
    session.state.requests.want(request, 1).unwrap();
    assert_eq!(session.news(), ["want 1 had 0"]);
    assert!(matches!(
        session.state.take_events()[..],
        [SessionEvent::Granted { container: 1, .. }]
    ));
    assert_eq!(session.news(), ["release 2"]);

    session.state.requests.want(request, 2).unwrap();
    assert_eq!(session.news(), ["want 4 had 0"]);
    assert_eq!(session.reconnect(0).held, [(ContainerId(1), node())]);
    assert_eq!(session.news(), ["want 4 had 3"]);
}

#[test]
fn requests_are_bounded_until_some_are_cancelled() {
    let mut session = TestSession::new();
    let refusal = (0..200_000).find_map(|_| session.state.requests.ask(Need::default(), 0).err());
    assert_eq!(refusal.unwrap().kind, RefusalKind::Limit);
    session.state.requests.cancel(1).unwrap();
    session.state.take_manager_messages();
    assert!(session.state.requests.ask(Need::default(), 0).is_ok());
    assert_eq!(session.state.requests.want(0, 1).unwrap_err().kind, RefusalKind::NotFound);
}

#[test]
fn commands_and_reports_take_effect_once_across_broken_streams() {
    let mut session = TestSession::new();
    session.state.requests.ask(Need::default(), 1).unwrap();
    session.grant(1..=1);
    session.state.take_events();
    session.send(template()).unwrap();
    session.state.containers.outbox.clear();
    session.state.containers.restate(&node());
    assert_eq!(session.deliver(), ["token", "template"]);

    session.send(Command::Run(vec![Task::default()])).unwrap();
    session.state.containers.restate(&node());
    assert_eq!(session.deliver(), ["run"]);
    session.report(Report::Outcomes(outcome(0)));
    session.report(Report::Ended(End::Finished));
    for packet in session.far.repeat().collect::<Vec<_>>() {
        session.state.handle_node_message(&node(), FromLease::Packet(packet));
    }
    let events = [SessionEvent::Outcomes(1, outcome(0)), SessionEvent::Ended(1, End::Finished)];
    assert_eq!(session.state.take_events(), events);
    session.state.tick(session.now);
    session.deliver();
    assert_eq!(session.far.unacknowledged().len(), 0);
}

#[test]
fn only_heavy_reports_are_acknowledged_ahead_of_a_command_or_a_heartbeat() {
    let mut session = TestSession::running();
    for (bytes, unacknowledged) in [(1, 1), (RECEIPT_BYTES, 0), (1, 1)] {
        let stdout = Content::Inline(vec![0; bytes].into());
        session.report(Report::Outcomes(vec![(0, Outcome { stdout, ..Outcome::default() })]));
        session.state.take_events();
        session.deliver();
        assert_eq!(session.far.unacknowledged().len(), unacknowledged);
    }
}

#[test]
fn a_finished_container_delivers_its_outcomes_first_but_not_for_ever() {
    let mut session = TestSession::running();
    session.hear(ToMaster::Ended(ContainerId(1), End::Finished));
    session.state.tick(session.now + OUTCOMES_TIMEOUT / 2);
    session.report(Report::Outcomes(outcome(0)));
    assert_eq!(session.state.take_events(), [SessionEvent::Outcomes(1, outcome(0))]);
    assert_eq!(session.reconnect(0).held, []);
    session.state.tick(session.now + OUTCOMES_TIMEOUT);
    assert_eq!(session.state.take_events(), [SessionEvent::Ended(1, End::NodeLost)]);
}

#[test]
fn any_other_end_is_final() {
    let mut session = TestSession::running();
    session.hear(ToMaster::Ended(ContainerId(1), End::Preempted));
    session.report(Report::Outcomes(outcome(0)));
    session.send(Command::Close).unwrap();
    session.state.release(1).unwrap();
    assert_eq!(session.state.take_events(), [SessionEvent::Ended(1, End::Preempted)]);
    assert!(session.deliver().is_empty() && session.news().is_empty());
    assert_eq!(session.far.unacknowledged().len(), 0);
}

#[test]
fn a_refused_token_is_released_if_the_refusal_is_its_own_nodes() {
    let mut session = TestSession::running();
    let refused = FromLease::Refused(ContainerId(1), refusal!(Denied, "stale"));
    session.state.handle_node_message(&"n2".parse().unwrap(), refused.clone());
    assert_eq!(session.state.take_events(), []);
    session.state.handle_node_message(&node(), refused);
    assert_eq!(session.state.take_events(), [SessionEvent::Ended(1, End::Revoked)]);
    assert_eq!(session.news(), ["release 1"]);
}

#[test]
fn commands_out_of_order_or_for_a_strangers_container_are_refused() {
    let mut session = TestSession::new();
    assert_eq!(session.send(template()).unwrap_err().kind, RefusalKind::NotFound);
    session.grant(1..=1);
    assert!(session.send(large_task()).unwrap_err().message.contains("not started"));
    session.send(template()).and_then(|()| session.send(Command::Close)).unwrap();
    assert!(session.send(large_task()).unwrap_err().message.contains("closed"));
    assert!(session.send(Command::TakeBack(1)).is_ok());
}

#[test]
fn sending_waits_for_the_node_and_queued_tasks_are_bounded() {
    let mut session = TestSession::running();
    (0..=UNACKNOWLEDGED_BYTES / MIB).for_each(|_| session.send(large_task()).unwrap());
    assert!(!session.state.is_ready_to_send());
    let refusal = (0..QUEUED_BYTES / MIB).find_map(|_| {
        session.deliver();
        session.send(large_task()).err()
    });
    assert!(refusal.unwrap().message.contains("queued tasks"));
    session.report(Report::Outcomes(outcome(0)));
    assert!(session.send(large_task()).is_ok());
}

#[test]
fn a_master_that_reads_no_events_is_refused_rather_than_left_waiting() {
    let mut session = TestSession::running();
    let large = Outcome { stdout: Content::Inline(vec![0; MIB].into()), ..Outcome::default() };
    (0..INBOX_BYTES / MIB).for_each(|_| session.report(Report::Outcomes(vec![(0, large.clone())])));
    (0..=UNACKNOWLEDGED_BYTES / MIB).for_each(|_| session.send(large_task()).unwrap());
    assert!(session.state.is_ready_to_send());
    assert!(session.send(Command::Close).unwrap_err().message.contains("read the events"));
    assert_eq!(session.state.take_events().len(), DELIVERY_BYTES / MIB);
}

#[test]
fn appends_gather_behind_the_batch_in_flight_and_precede_the_finish() {
    let mut session = TestSession::new();
    session.reconnect(7);
    session.append(1);
    session.pack();
    (0..3).for_each(|_| session.append(1));
    session.state.finish(0, "x".repeat(MIB)).unwrap();
    assert!(session.state.finish(1, String::new()).is_err() && !session.state.journal.has_page());
    assert_eq!(session.news(), ["append 7"]);
    session.reconnect(7);
    assert_eq!(session.news(), ["append 7"]);

    // The batch became durable, though its acknowledgement was lost.
    session.reconnect(8);
    assert_eq!(session.pack(), 3);
    assert_eq!(session.news(), ["append 8", "finish 16384"]);
    session.hear(ToMaster::Appended(9));
    session.reconnect(9);
    assert!(session.news() == ["finish 16384"] && !session.state.is_durable());
    session.hear(ToMaster::Finished);
    assert!(session.state.is_durable());
}

#[test]
fn appending_waits_while_much_is_unpacked() {
    let mut session = TestSession::new();
    (0..8).for_each(|_| session.append(MIB));
    assert!(!session.state.journal.has_room());
    assert_eq!(session.pack(), 1);
    assert!(session.state.journal.has_room());
}

#[test]
fn heartbeats_stop_when_the_guest_neither_calls_nor_waits() {
    let mut session = TestSession::new();
    for (activity, beats) in [(GuestActivity::Waiting, 3), (GuestActivity::Called, 1)] {
        session.state.activity = activity;
        let tick = |_| {
            session.state.tick(session.now);
            session.news()
        };
        assert_eq!((0..3).flat_map(tick).collect::<Vec<_>>(), vec!["Heartbeat"; beats]);
    }
}

#[test]
fn only_the_latest_progress_is_sent_and_it_is_restated() {
    let mut session = TestSession::new();
    (1..=9).for_each(|total| session.state.report(Progress { total, ..Progress::default() }));
    session.state.pass_on_progress();
    assert_eq!(session.news(), ["total 9"]);
    session.reconnect(0);
    assert_eq!(session.news(), ["total 9"]);
}

#[test]
fn an_answer_never_reaches_a_later_managers_call_of_the_same_number() {
    let mut session = TestSession::new();
    let call = ToMaster::Call { call: 5, user: "ann".parse().unwrap(), message: Bytes::new() };
    session.hear(call.clone());
    session.reconnect(0);
    session.hear(call);
    session.state.answer(1, "old".into()).unwrap();
    assert!(session.state.answer(2, vec![0; MIB].into()).is_err());
    session.state.answer(2, "new".into()).unwrap();
    assert_eq!(session.news(), [r#"Answer { call: 5, message: b"new" }"#]);
}
