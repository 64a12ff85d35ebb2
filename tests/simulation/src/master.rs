//! A master: the real session's [`SessionState`], under a small guest that runs an array.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::LazyLock,
    time::Instant,
};

use creel_model::index::BatchSummary;
use creel_model::journal::{Batch, Entry, Tally, TaskResult};
use creel_model::wire::lease::Command;
use creel_model::wire::master::{NodeAccess, ToMaster};
use creel_model::wire::node::MasterLaunch;
use creel_model::{AppId, Content, Need, NodeName, RequestId, Step, Task, TaskName, Time, codec};
use creel_session::page::paginate;
use creel_session::{ContainerHandle, SessionEvent, SessionState, SizedCommand};

use crate::disk::Disk;
use crate::network::{Delivery, Frame, Network, Party, StreamId};

/// The most containers that the guest holds at once.
const MAX_CONTAINERS: usize = 3;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A stream, and whether its far end has answered.
type Link = Option<(StreamId, bool)>;

pub struct Master {
    pub me: Party,
    app: AppId,
    step: Step,
    disk: Disk,
    session: SessionState,
    manager: Link,
    nodes: BTreeMap<NodeName, (NodeAccess, Link)>,
    next_tick: Time,
    /// The guest starts once the session has first resumed.
    guest: Option<Guest>,
}

struct Guest {
    waiting: BTreeSet<u64>,
    running: BTreeMap<ContainerHandle, (u64, NodeName)>,
    noticed: BTreeSet<ContainerHandle>,
    request: RequestId,
    granted: u64,
    wanted: u64,
}

impl Master {
    pub fn new(me: Party, app: AppId, mut launch: MasterLaunch, disk: &Disk) -> Self {
        let (step, session) = (launch.job.steps.remove(0), SessionState::new(launch.token));
        Self {
            me,
            app,
            step,
            disk: disk.clone(),
            session,
            manager: None,
            nodes: BTreeMap::new(),
            next_tick: Time(0),
            guest: None,
        }
    }

    pub fn has_exited(&self) -> bool {
        self.session.check_unfinished().is_err() && self.session.is_durable()
    }

    pub fn tick(&mut self, has_daemon: bool, network: &mut Network) {
        if self.session.has_resumed() && self.next_tick <= network.now {
            self.next_tick = network.now + self.session.tick(*EPOCH + (network.now - Time(0)));
        }
        if has_daemon && self.manager.is_none() {
            let resume = Frame::Resume(self.session.restate());
            self.manager = Some((network.dial(self.me, Party::Manager, resume), false));
        }
        for (name, (access, link)) in &mut self.nodes {
            if has_daemon && link.is_none() && self.session.containers.uses(name) {
                let node = Party::Node(access.node.address.port().into());
                *link =
                    Some((network.dial(self.me, node, Frame::Open(access.token.clone())), false));
            }
        }
        self.act(network);
    }

    pub fn receive(&mut self, Delivery { stream, frame, .. }: Delivery, network: &mut Network) {
        let is_on = |link: &Link| link.is_some_and(|(open, _)| open == stream);
        if is_on(&self.manager) {
            self.handle_manager_frame(stream, frame, network);
        } else if let Some((name, (_, link))) = self.nodes.iter_mut().find(|(_, (_, l))| is_on(l)) {
            match frame {
                Frame::Opened => {
                    *link = Some((stream, true));
                    self.session.containers.restate(name);
                }
                Frame::FromLease(frame) => self.session.handle_node_message(name, frame),
                _ => *link = None,
            }
        }
        self.act(network);
    }

    fn handle_manager_frame(&mut self, stream: StreamId, frame: Frame, network: &mut Network) {
        match frame {
            Frame::Resumed(resumed) => {
                self.manager = Some((stream, true));
                self.session.resume(resumed);
            }
            Frame::ToMaster(message) => {
                if let ToMaster::NodeAccess(access) = &message
                    && let Some((_, Some((old, _)))) =
                        self.nodes.insert(access.node.name.clone(), (access.clone(), None))
                {
                    network.close(old, self.me);
                }
                self.session.handle_manager_message(message, *EPOCH + (network.now - Time(0)));
            }
            _ => self.manager = None,
        }
    }

    /// Lets the guest run, and sends what its session is left with.
    fn act(&mut self, network: &mut Network) {
        if self.session.has_resumed() && self.session.check_unfinished().is_ok() {
            let mut guest = self.guest.take().unwrap_or_else(|| self.register());
            guest.act(&mut self.session, &self.step);
            self.guest = Some(guest);
        }
        if self.session.journal.has_page() {
            let entries = self.session.journal.take_page();
            let (page, tally) = (Content::Inline(codec::pack(&entries)), Tally::of(&entries));
            let summary = BatchSummary::of(&entries);
            self.session.journal.packed(Batch { page, tally, summary });
        }
        for (node, frame) in take(&mut self.session.containers.outbox) {
            if let Some((_, Some((stream, true)))) = self.nodes.get(&node) {
                network.send(*stream, self.me, Frame::ToLease(frame));
            }
        }
        if let Some((stream, true)) = self.manager {
            let news = self.session.take_manager_messages().into_iter();
            news.for_each(|message| network.send(stream, self.me, Frame::FromMaster(message)));
        }
    }

    fn register(&mut self) -> Guest {
        let done = self.disk.results(self.app);
        let need = Need { resource: self.step.resource, ..Need::default() };
        Guest {
            waiting: (0..self.step.tasks).filter(|task| !done.contains(task)).collect(),
            running: BTreeMap::new(),
            noticed: BTreeSet::new(),
            request: self.session.requests.ask(need, 0).unwrap(),
            granted: 0,
            wanted: 0,
        }
    }
}

impl Guest {
    fn act(&mut self, session: &mut SessionState, step: &Step) {
        for event in session.take_events() {
            match event {
                SessionEvent::Granted { container, node, .. } => {
                    self.granted += 1;
                    assert!(self.granted <= self.wanted, "a master holds more than it asked for");
                    send(session, container, Command::Template(Box::new(step.template.clone())));
                    self.feed(session, container, node);
                }
                SessionEvent::Outcomes(container, outcomes) => {
                    let (task, node) = self.running.remove(&container).expect("it was running one");
                    let [(id, outcome)] = outcomes.try_into().unwrap();
                    assert_eq!(id, task);
                    let name = TaskName { id, ..TaskName::default() };
                    let result = TaskResult { name, attempts: 1, node: node.clone(), outcome };
                    session.journal.add(paginate("a result", vec![Entry::Task(result)]).unwrap());
                    self.feed(session, container, node);
                }
                SessionEvent::Notice(container, _) => drop(self.noticed.insert(container)),
                SessionEvent::Ended(container, _) => {
                    self.waiting.extend(self.running.remove(&container).map(|(task, _)| task));
                }
                other => panic!("the guest did not expect {other:?}"),
            }
        }
        let wanted =
            self.granted + self.waiting.len().min(MAX_CONTAINERS - self.running.len()) as u64;
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            session.requests.want(self.request, wanted).unwrap();
        }
        if self.waiting.is_empty() && self.running.is_empty() {
            session.finish(0, String::new()).unwrap();
        }
    }

    fn feed(&mut self, session: &mut SessionState, container: ContainerHandle, node: NodeName) {
        let next = (!self.noticed.contains(&container)).then(|| self.waiting.pop_first());
        let Some(id) = next.flatten() else { return session.release(container).unwrap() };
        let task = Task { name: TaskName { id, ..TaskName::default() }, ..Task::default() };
        self.running.insert(container, (id, node));
        send(session, container, Command::Run(vec![task]));
    }
}

fn send(session: &mut SessionState, container: ContainerHandle, command: Command) {
    let commands = SizedCommand::split(command).unwrap().into_iter();
    session.send(commands.map(|command| (container, command)).collect()).unwrap();
}
