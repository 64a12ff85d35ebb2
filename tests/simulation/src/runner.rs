//! A model of a runner, whose tasks do nothing but take time.

use std::collections::{BTreeMap, VecDeque};

use creel_model::wire::lease::{Channel, Command, Report};
use creel_model::wire::runner::{Attach, FromRunner, ToRunner};
use creel_model::{
    AppId, AttemptId, Cause, Completion, Container, ContainerId, End, Outcome, Time, UserName,
};

use crate::network::{Delivery, Network, Party, TICK};
use crate::{disk::Disk, master::Master};

pub struct Runner {
    machine: usize,
    disk: Disk,
    slots: BTreeMap<ContainerId, Slot>,
    apps: BTreeMap<AppId, UserName>,
    pub outbox: Vec<FromRunner>,
    /// Every task that has been started here. A plain program is its application's task 0.
    pub started: Vec<(AppId, u64)>,
}

/// A container, from its start until its completion is acknowledged.
struct Slot {
    container: Container,
    work: Work,
    completion: Option<Completion>,
}

enum Work {
    Program { ends: Time },
    Master(Box<Master>),
    Tasks { channel: Channel<Report>, queue: VecDeque<u64>, running: Option<(u64, Time)> },
}

impl Runner {
    pub fn new(machine: usize, disk: &Disk) -> Self {
        Self {
            machine,
            disk: disk.clone(),
            slots: BTreeMap::new(),
            apps: BTreeMap::new(),
            outbox: Vec::new(),
            started: Vec::new(),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.slots.values().filter(|slot| slot.completion.is_none()).map(|slot| &slot.container)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.apps.is_empty()
    }

    pub fn attach(&mut self, user: &UserName) -> Attach {
        let completions = self.slots.values().filter_map(|slot| slot.completion.clone());
        self.outbox = completions.map(FromRunner::Completed).collect();
        Attach {
            protocol: creel_model::wire::PROTOCOL.into(),
            containers: self.slots.values().map(|slot| slot.container.clone()).collect(),
            completed: Vec::new(),
            apps: self
                .apps
                .iter()
                .filter(|(_, owner)| *owner == user)
                .map(|(app, _)| *app)
                .collect(),
        }
    }

    pub fn crash(&mut self, network: &mut Network) {
        self.slots.clear();
        self.apps.clear();
        network.break_streams(
            |_, [from, _]| matches!(from, Party::Master(at, _) if at == self.machine),
        );
    }

    pub fn handle_command(&mut self, message: ToRunner, network: &mut Network) {
        match message {
            ToRunner::Launch(launch) => {
                let attempt = launch.container.attempt;
                let work = match launch.master {
                    Some(master) => {
                        let me = Party::Master(self.machine, attempt);
                        Work::Master(Box::new(Master::new(me, attempt.app, master, &self.disk)))
                    }
                    None => {
                        self.started.push((attempt.app, 0));
                        Work::Program { ends: network.after(0..20_000) }
                    }
                };
                self.start(launch.container, work);
            }
            ToRunner::Start(container, _) => {
                let channel = Channel::new(container.id);
                self.start(
                    container,
                    Work::Tasks { channel, queue: VecDeque::new(), running: None },
                );
            }
            ToRunner::Packet(_, packet) => {
                if let Some(Slot { work: Work::Tasks { channel, queue, .. }, .. }) =
                    self.slots.get_mut(&packet.container)
                    && let Some(Command::Run(tasks)) = channel.receive(packet)
                {
                    queue.extend(tasks.iter().map(|task| task.name.id));
                }
            }
            ToRunner::Repeat(attempt) => self.repeat(attempt),
            ToRunner::Stop(id, end) => self.end(id, end, network),
            ToRunner::Pause(id, paused) => {
                self.slots.entry(id).and_modify(|slot| slot.container.paused = paused);
            }
            ToRunner::Acknowledge(id) => drop(self.slots.remove(&id)),
            ToRunner::EndApp(app) => _ = self.apps.remove(&app),
            _ => {}
        }
    }

    fn start(&mut self, container: Container, work: Work) {
        self.apps.insert(container.attempt.app, container.user.clone());
        let earlier = self.slots.insert(container.id, Slot { container, work, completion: None });
        assert!(earlier.is_none(), "a container was started twice");
    }

    fn repeat(&mut self, attempt: AttemptId) {
        for slot in self.slots.values().filter(|slot| slot.container.attempt == attempt) {
            if let Work::Tasks { channel, .. } = &slot.work {
                self.outbox.extend(channel.repeat().map(|p| FromRunner::Packet(attempt, p)));
            }
        }
    }

    fn end(&mut self, id: ContainerId, end: End, network: &mut Network) {
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.completion.is_none()) else {
            return;
        };
        let outcome = match (&slot.work, end) {
            (Work::Tasks { .. }, _) => None,
            (_, End::Finished) => Some(Outcome::default()),
            _ => Some(Outcome::failed(Cause::Killed, end.to_string())),
        };
        if let Work::Master(master) = &slot.work {
            network.break_streams(|_, [from, _]| from == master.me);
        }
        let completion = Completion { outcome: outcome.map(Box::new), ..Completion::bare(id, end) };
        self.outbox.push(FromRunner::Completed(slot.completion.insert(completion).clone()));
    }

    pub fn receive(&mut self, delivery: Delivery, network: &mut Network) {
        for slot in self.slots.values_mut().filter(|slot| slot.completion.is_none()) {
            if let Work::Master(master) = &mut slot.work
                && master.me == delivery.to
            {
                return master.receive(delivery, network);
            }
        }
    }

    pub fn tick(&mut self, has_daemon: bool, network: &mut Network) {
        let mut finished = Vec::new();
        for (id, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.completion.is_none()) {
            let attempt = slot.container.attempt;
            match &mut slot.work {
                Work::Program { ends } | Work::Tasks { running: Some((_, ends)), .. }
                    if slot.container.paused =>
                {
                    *ends = *ends + TICK;
                }
                Work::Program { ends } => finished.extend((*ends <= network.now).then_some(*id)),
                Work::Master(master) => {
                    master.tick(has_daemon, network);
                    finished.extend(master.has_exited().then_some(*id));
                }
                Work::Tasks { channel, queue, running } => {
                    if let Some((task, _)) = running.take_if(|(_, ends)| *ends <= network.now) {
                        let report = Report::Outcomes(vec![(task, Outcome::default())]);
                        self.outbox.push(FromRunner::Packet(attempt, channel.send(report)));
                    }
                    if running.is_none()
                        && let Some(task) = queue.pop_front()
                    {
                        self.started.push((attempt.app, task));
                        let longest = if network.rng.u8(..10) == 0 { 25_000 } else { 1500 };
                        *running = Some((task, network.after(0..longest)));
                    }
                }
            }
        }
        finished.into_iter().for_each(|id| self.end(id, End::Finished, network));
    }
}
