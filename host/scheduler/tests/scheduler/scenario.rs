//! A scheduler with a clock and obedient surroundings. It keeps its own accounts, and checks them
//! against the scheduler's after every step.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt::Debug, str::FromStr, time::Duration};

use creel_model::units::GIB;
use creel_model::{
    AppId, ClusterId, ContainerId, Need, NodeName, NodeOffer, QueueStatus, Resource, Time, User,
    config::Config,
};
use creel_scheduler::{AppSpec, ContainerKind, Decision, Lease, Scheduler};

pub const ENDLESS: u64 = 1_000_000;
pub const SECOND: Duration = Duration::from_secs(1);
pub const GRACE: Duration = Duration::from_secs(15);

pub fn name<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn size(cores: u64, gibibytes: u64) -> Resource {
    Resource { millicores: cores * 1000, memory: gibibytes * GIB, disk: 0 }
}

pub fn cores(count: u64) -> Resource {
    size(count, 0)
}

pub fn need(resource: Resource) -> Need {
    Need { resource, ..Need::default() }
}

/// `alice`, or with her groups `alice etl ops`.
pub fn user(text: &str) -> User {
    let mut words = text.split(' ');
    let own = name(words.next().unwrap());
    User { name: own, groups: words.map(name).collect(), administrator: false }
}

pub fn spec(owner: &str, queue: &str) -> AppSpec {
    AppSpec { user: name(owner), queue: name(queue), priority: 0.into(), require: Vec::new() }
}

/// Its allowance holds four masters of one core.
pub fn offer(capacity: Resource) -> NodeOffer {
    let address = name("127.0.0.1:1");
    NodeOffer { rack: name("r1"), labels: Vec::new(), address, capacity, allowance: cores(4) }
}

pub struct Scenario {
    pub scheduler: Scheduler,
    pub now: Time,
    pub nodes: BTreeMap<NodeName, NodeOffer>,
    pub leases: BTreeMap<ContainerId, Lease>,
    /// Containers that have had a notice and are still there.
    pub noticed: BTreeSet<ContainerId>,
    pub paused: BTreeSet<ContainerId>,
    pub log: Vec<Decision>,
    apps: u64,
}

impl Scenario {
    pub fn new(config: &str) -> Self {
        Self {
            scheduler: Scheduler::new(&Config::parse(config).unwrap(), 1),
            now: Time(1_000_000),
            nodes: BTreeMap::new(),
            leases: BTreeMap::new(),
            noticed: BTreeSet::new(),
            paused: BTreeSet::new(),
            log: Vec::new(),
            apps: 0,
        }
    }

    /// The nodes are `n1` and onwards.
    pub fn with_nodes(config: &str, count: usize, each: Resource) -> Self {
        let mut scenario = Self::new(config);
        (1..=count).for_each(|number| scenario.add_node(&format!("n{number}"), offer(each)));
        scenario
    }

    pub fn add_node(&mut self, node: &str, offer: NodeOffer) {
        self.scheduler.set_node(&name(node), &offer);
        self.nodes.insert(name(node), offer);
    }

    pub fn add_app(&mut self, spec: AppSpec) -> AppId {
        self.apps += 1;
        let app = AppId { cluster: ClusterId(1), number: self.apps };
        self.scheduler.add_app(app, spec);
        app
    }

    /// Adds an application with one request, and does not schedule.
    pub fn enter(&mut self, spec: AppSpec, count: u64, need: &Need, kind: ContainerKind) -> AppId {
        let app = self.add_app(spec);
        self.scheduler.ask(app, 0, need, count, kind).unwrap();
        app
    }

    pub fn submit(&mut self, spec: AppSpec, count: u64, need: &Need, kind: ContainerKind) -> AppId {
        let app = self.enter(spec, count, need, kind);
        self.step();
        app
    }

    pub fn array(&mut self, queue: &str, count: u64, each: Resource) -> AppId {
        self.submit(spec("ann", queue), count, &need(each), ContainerKind::Task)
    }

    pub fn program(&mut self, queue: &str, resource: Resource) -> AppId {
        self.submit(spec("ann", queue), 1, &need(resource), ContainerKind::Program)
    }

    /// Schedules, and carries out the kills.
    pub fn step(&mut self) {
        let decisions = self.scheduler.schedule(self.now);
        let mut killed = Vec::new();
        for decision in &decisions {
            match decision {
                Decision::Grant { lease, .. } => {
                    assert!(self.leases.insert(lease.container, lease.clone()).is_none());
                }
                Decision::Notice { container, .. } => drop(self.noticed.insert(*container)),
                Decision::Kill { container, .. } => {
                    let is_master = self.leases[container].kind == ContainerKind::Master;
                    assert!(
                        is_master || self.noticed.contains(container),
                        "a kill follows a notice"
                    );
                    killed.push(*container);
                }
                Decision::Pause { container, paused: true, .. } => {
                    assert!(self.paused.insert(*container))
                }
                Decision::Pause { container, paused: false, .. } => {
                    assert!(self.paused.remove(container))
                }
                Decision::Refuse { .. } => {}
            }
        }
        self.log.extend(decisions);
        self.check_nodes();
        if !killed.is_empty() {
            self.release(killed);
        }
    }

    fn check_nodes(&self) {
        let holds = |lease: &Lease| match self.paused.contains(&lease.container) {
            true => lease.resource.without_vcores(),
            false => lease.resource,
        };
        for (node, offer) in &self.nodes {
            let sum = |masters| {
                let here = self.leases.values().filter(|lease| lease.node == *node);
                here.filter(|l| (l.kind == ContainerKind::Master) == masters).map(holds).sum()
            };
            let used = self.scheduler.used(node);
            assert_eq!((used.ordinary, used.masters), (sum(false), sum(true)));
            let paused = self.paused.iter().filter_map(|id| self.leases.get(id));
            assert_eq!(used.paused, paused.filter(|lease| lease.node == *node).count() as u64);
            assert!(used.ordinary.fits_in(offer.capacity) && used.masters.fits_in(offer.allowance));
        }
    }

    /// Lets time pass, and schedules only when the scheduler asks to be woken.
    pub fn advance(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(wake) = self.scheduler.next_wake().filter(|&wake| wake <= end) {
            assert!(wake > self.now, "a wake that is already due would spin the manager");
            self.now = wake;
            self.step();
        }
        self.now = end;
    }

    pub fn release(&mut self, containers: Vec<ContainerId>) {
        for container in containers {
            self.leases.remove(&container);
            self.noticed.remove(&container);
            self.paused.remove(&container);
            self.scheduler.release(container);
        }
        self.step();
    }

    /// Every array reaches a task boundary, and gives back the containers that had a notice.
    pub fn task_boundary(&mut self) {
        let answers = |id: &&ContainerId| {
            self.leases[id].kind == ContainerKind::Task && !self.paused.contains(id)
        };
        self.release(self.noticed.iter().filter(answers).copied().collect());
    }

    pub fn finish(&mut self, app: AppId) {
        self.scheduler.remove_app(app);
        self.release(self.containers(app));
    }

    /// The oldest first.
    pub fn containers(&self, app: AppId) -> Vec<ContainerId> {
        self.leases.values().filter(|lease| lease.app == app).map(|l| l.container).collect()
    }

    pub fn running<const N: usize>(&self, apps: [AppId; N]) -> [usize; N] {
        apps.map(|app| self.containers(app).iter().filter(|id| !self.paused.contains(id)).count())
    }

    pub fn nodes_of(&self, app: AppId) -> Vec<&str> {
        self.containers(app).iter().map(|id| self.leases[id].node.as_str()).collect()
    }

    pub fn kills(&self) -> usize {
        self.log.iter().filter(|decision| matches!(decision, Decision::Kill { .. })).count()
    }

    pub fn why(&self, app: AppId) -> String {
        self.scheduler
            .why(app)
            .iter()
            .map(|reason| reason.to_string())
            .collect::<Vec<_>>()
            .join("; ")
    }

    pub fn queue(&self, queue: &str) -> Option<QueueStatus> {
        self.scheduler.queues().into_iter().find(|status| status.name.as_str() == queue)
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in {text:?}"));
}
