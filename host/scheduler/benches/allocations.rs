//! Allocations a second on one core, in a cluster that is full and in demand.
//!
//! Each round ends some containers chosen at random, tops up their applications' requests and
//! schedules. Containers that get a notice end in the next round. All of that is timed, by
//! the thread's CPU clock. Arguments name the policies to measure; the default is all three.

use creel_model::units::GIB;
use creel_model::{
    AppId, ClusterId, ContainerId, Need, NodeOffer, Resource, Result, Time, config::Config,
};
use creel_scheduler::{AppSpec, ContainerKind, Decision, Scheduler};
use rustix::time::{ClockId, clock_gettime};

/// The allocator of the `creel` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ALLOCATIONS: u64 = 500_000;
/// The scheduler's clock runs as if it made this many allocations a millisecond.
const PER_MILLISECOND: u64 = 500;
/// The vcores and gibibytes of the applications' containers.
const SIZES: [(u64, u64); 8] = [(1, 1), (1, 2), (1, 4), (2, 2), (2, 8), (4, 4), (4, 16), (8, 16)];
const WANTED: u64 = 1000;

struct Setting {
    nodes: u64,
    queues: u64,
    apps: u64,
    /// Completions for each call of `schedule`.
    batch: usize,
    /// Applications of one more user, each of which waits for 10,000 different sizes.
    hoarders: u64,
}

fn size((cores, memory): (u64, u64)) -> Resource {
    Resource { millicores: cores * 1000, memory: memory * GIB, disk: memory * GIB }
}

fn queue_name(number: u64) -> String {
    format!("d{}/t{}/q{}", number / 100, number / 10 % 10, number % 10)
}

/// Three levels, ten wide, with guarantees at each and a limit on every fifth leaf.
fn config(policy: &str, queues: u64) -> Result<Config> {
    let mut text = format!("scheduler.policy = '{policy}'\n");
    for number in 0..queues {
        let leaf = queue_name(number);
        for (_, end) in
            [(100, 2), (10, 5), (1, 8)].into_iter().filter(|(each, _)| number % each == 0)
        {
            let weight = 1 + number % 3;
            text += &format!("[queues.'{}']\nguarantee = '8%'\nweight = {weight}\n", &leaf[..end]);
        }
        if number % 5 == 4 {
            text += "limit = '1%'\n";
        }
    }
    Config::parse(&text)
}

struct Bench {
    scheduler: Scheduler,
    running: Vec<(ContainerId, AppId)>,
    noticed: Vec<(ContainerId, AppId)>,
    allocations: u64,
    rng: fastrand::Rng,
}

impl Bench {
    fn new(policy: &str, setting: &Setting) -> Result<Self> {
        let mut scheduler = Scheduler::new(&config(policy, setting.queues)?, 1);
        for number in 0..setting.nodes {
            let offer = NodeOffer {
                rack: format!("r{}", number / 40).parse()?,
                labels: Vec::new(),
                address: ([127, 0, 0, 1], 1).into(),
                capacity: size((32, 128)),
                allowance: Resource::ZERO,
            };
            scheduler.set_node(&format!("n{number}").parse()?, &offer);
        }
        let rng = fastrand::Rng::with_seed(1);
        let mut bench =
            Self { scheduler, running: Vec::new(), noticed: Vec::new(), allocations: 0, rng };
        for number in 0..setting.apps {
            let app = AppId { cluster: ClusterId(1), number };
            let user = format!("u{}", number % 200);
            let queue = queue_name(number % setting.queues).parse()?;
            let spec =
                AppSpec { user: user.parse()?, queue, priority: 0.into(), require: Vec::new() };
            bench.scheduler.add_app(app, spec);
            bench.ask(app)?;
        }
        (0..setting.hoarders).try_for_each(|number| bench.hoard(setting.apps + number))?;
        bench.schedule();
        Ok(bench)
    }

    /// Adds an application with 10,000 requests, each of its own size, for a node that never comes.
    fn hoard(&mut self, number: u64) -> Result<()> {
        let app = AppId { cluster: ClusterId(1), number };
        let queue = queue_name(0).parse()?;
        let spec =
            AppSpec { user: "hoarder".parse()?, queue, priority: 0.into(), require: Vec::new() };
        self.scheduler.add_app(app, spec);
        let mut need = Need { resource: size(SIZES[0]), ..Need::default() };
        need.locality.nodes = vec!["absent".parse()?];
        need.locality.strict = true;
        for request in 0..10_000 {
            need.resource.memory += 1;
            self.scheduler.ask(app, request, &need, 1, ContainerKind::Task)?;
        }
        Ok(())
    }

    fn ask(&mut self, app: AppId) -> Result<()> {
        let resource = size(SIZES[(app.number + app.number / 1000) as usize % SIZES.len()]);
        self.scheduler.ask(
            app,
            0,
            &Need { resource, ..Need::default() },
            WANTED,
            ContainerKind::Task,
        )
    }

    fn schedule(&mut self) {
        for decision in self.scheduler.schedule(Time(self.allocations / PER_MILLISECOND)) {
            match decision {
                Decision::Grant { lease, .. } => {
                    self.running.push((lease.container, lease.app));
                    self.allocations += 1;
                }
                Decision::Notice { app, container, .. } => self.noticed.push((container, app)),
                Decision::Kill { .. } | Decision::Pause { .. } | Decision::Refuse { .. } => {}
            }
        }
    }

    fn run(&mut self, allocations: u64, batch: usize) -> Result<()> {
        let end = self.allocations + allocations;
        while self.allocations < end {
            let mut ended = std::mem::take(&mut self.noticed);
            for _ in 0..batch.min(self.running.len()) {
                ended.push(self.running.swap_remove(self.rng.usize(..self.running.len())));
            }
            for (container, app) in ended {
                self.scheduler.release(container);
                self.ask(app)?;
            }
            self.schedule();
        }
        Ok(())
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn measure(policy: &str, setting: &Setting) -> Result<()> {
    let Setting { nodes, queues, apps, batch, hoarders } = *setting;
    let mut bench = Bench::new(policy, setting)?;
    bench.run(ALLOCATIONS / 4, batch)?;
    let before = bench.allocations;
    let start = cpu_seconds();
    bench.run(ALLOCATIONS, batch)?;
    let rate = (bench.allocations - before) as f64 / (cpu_seconds() - start);
    let tops = bench.scheduler.queues().into_iter().filter(|queue| queue.name.parent().is_none());
    let full = tops.map(|queue| queue.used.millicores).sum::<u64>() as f64 / (320.0 * nodes as f64);
    println!(
        "{policy:8} {nodes:6} nodes {queues:4} queues {apps:4} apps {hoarders} hoarders, {batch:2} a round: \
         {rate:8.0} allocations/s, {full:5.1}% full"
    );
    Ok(())
}

fn main() -> Result<()> {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    let all = ["fifo", "capacity", "fair"].map(String::from);
    for policy in if named.is_empty() { &all[..] } else { &named } {
        for (nodes, batch, hoarders) in
            [(10_000, 1, 0), (10_000, 32, 0), (100_000, 32, 0), (10_000, 32, 5)]
        {
            measure(policy, &Setting { nodes, queues: 1000, apps: 5000, batch, hoarders })?;
        }
    }
    measure("fair", &Setting { nodes: 1, queues: 1, apps: 1, batch: 1, hoarders: 0 })
}
