//! What holds for any tree, nodes and workload. A failure names the seed that repeats it.

use std::collections::BTreeMap;

use creel_model::{AppId, ContainerId, Need, NodeOffer, Resource, Time, config::Config};
use creel_scheduler::{AppSpec, ContainerKind, Decision, Holdings, Lease, Priority};
use fastrand::Rng;

use crate::scenario::*;

const SEEDS: u64 = 150;
const LEAVES: [&str; 6] = ["a/x", "a/y", "b/x/p", "b/x/q", "b/y", "c"];

fn for_each_seed(check: impl Fn(&mut Rng)) {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

fn random_config(rng: &mut Rng) -> String {
    let mut text =
        format!("scheduler.policy = '{}'\n", ["fifo", "capacity", "fair"][rng.usize(..3)]);
    for queue in ["a", "b", "b/x"].into_iter().chain(LEAVES) {
        text += &format!("[queues.'{queue}']\n");
        let settings = [
            format!("guarantee = '{}%'\n", rng.u32(1..=33)),
            format!("limit = '{}%'\n", rng.u32(50..=100)),
            format!("weight = {}\n", rng.u32(1..5)),
            format!("order = '{}'\n", ["fifo", "fair"][rng.usize(..2)]),
            format!("user-limit = '{}%'\n", rng.u32(50..=100)),
            format!("min-user-share = '{}%'\n", rng.u32(20..=100)),
            format!("max-running-apps = {}\n", rng.u32(1..6)),
        ];
        text.extend(settings.into_iter().filter(|_| rng.u8(..3) == 0));
    }
    text
}

/// Random applications, each with the tasks that it has still to finish.
struct Workload {
    cluster: Scenario,
    jobs: BTreeMap<AppId, (Need, ContainerKind, u64)>,
}

impl Workload {
    fn new(rng: &mut Rng) -> Self {
        let mut cluster = Scenario::new(&random_config(rng));
        for number in 0..rng.u32(1..8) {
            let labels = Vec::from_iter(rng.bool().then(|| name("ssd")));
            let capacity = size(rng.u64(2..12), rng.u64(4..24));
            cluster.add_node(&format!("n{number}"), NodeOffer { labels, ..offer(capacity) });
        }
        Self { cluster, jobs: BTreeMap::new() }
    }

    fn submit(&mut self, rng: &mut Rng) {
        let app = self.cluster.add_app(AppSpec {
            priority: Priority {
                level: rng.i32(..).rem_euclid(5) / 4,
                by_administrator: rng.bool(),
            },
            require: Vec::from_iter((rng.u8(..5) == 0).then(|| name("ssd"))),
            ..spec(["ann", "bob", "cy"][rng.usize(..3)], LEAVES[rng.usize(..LEAVES.len())])
        });
        let mut need = need(size(rng.u64(1..5), rng.u64(0..6)));
        need.locality.nodes.extend((rng.u8(..5) == 0).then(|| name("n1")));
        let (kind, tasks) = match rng.u8(..5) {
            0 => (ContainerKind::Program, 1),
            1 => (ContainerKind::Master, 1),
            _ => (ContainerKind::Task, rng.u64(1..20)),
        };
        need.resource.memory *= u64::from(kind != ContainerKind::Master);
        self.jobs.insert(app, (need, kind, tasks));
    }

    /// Some tasks end, every application restates its need, and a few seconds pass.
    fn tick(&mut self, rng: &mut Rng) {
        let cluster = &mut self.cluster;
        for (id, lease) in cluster.leases.clone().into_iter().filter(|_| rng.u8(..4) == 0) {
            if cluster.paused.contains(&id) {
                continue;
            }
            let held = cluster.containers(lease.app).len() as u64;
            let left = self.jobs.get_mut(&lease.app).map_or(0, |(.., left)| {
                *left -= 1;
                *left
            });
            if left < held || cluster.noticed.remove(&id) {
                cluster.noticed.remove(&id);
                cluster.leases.remove(&id);
                cluster.scheduler.release(id);
            }
        }
        self.jobs.retain(|&app, (need, kind, left)| {
            let outstanding = *left - cluster.containers(app).len() as u64;
            let lives =
                *left > 0 && cluster.scheduler.ask(app, 0, need, outstanding, *kind).is_ok();
            if !lives {
                cluster.scheduler.remove_app(app);
            }
            lives
        });
        cluster.step();
        cluster.advance(SECOND * rng.u32(..8));
    }

    fn check_limits_and_reasons(&self) {
        for queue in self.cluster.scheduler.queues() {
            assert!(queue.used.fits_in(queue.limit), "{queue:?}");
        }
        for &app in self.jobs.keys().filter(|&&app| self.cluster.containers(app).is_empty()) {
            let killed = |d: &Decision| matches!(d, Decision::Kill { app: hit, .. } if *hit == app);
            assert!(!self.cluster.why(app).is_empty() || self.cluster.log.iter().any(killed));
        }
    }

    fn check_empty(&mut self) {
        self.cluster.release(self.cluster.leases.keys().copied().collect());
        let Scenario { scheduler, nodes, .. } = &self.cluster;
        assert!(nodes.keys().all(|node| scheduler.used(node) == Holdings::default()));
        for queue in scheduler.queues() {
            assert_eq!(queue.used + queue.demand + queue.masters, Resource::ZERO);
            assert_eq!(queue.running_apps + queue.waiting_apps, 0);
        }
        assert_eq!(scheduler.next_wake(), None);
    }
}

fn run_to_the_end(rng: &mut Rng) -> Vec<Decision> {
    let mut workload = Workload::new(rng);
    for tick in 0..3000 {
        if tick < 30 {
            workload.submit(rng);
        } else if workload.jobs.is_empty() {
            break;
        }
        workload.tick(rng);
        if tick % 8 == 0 {
            workload.check_limits_and_reasons();
        }
    }
    let stuck = Vec::from_iter(workload.jobs.keys().map(|&app| workload.cluster.why(app)));
    assert_eq!(stuck, [""; 0]);
    workload.check_empty();
    workload.cluster.log
}

#[test]
fn no_limit_is_passed_everything_finishes_and_accounts_return_to_zero() {
    for_each_seed(|rng| drop(run_to_the_end(rng)));
}

#[test]
fn the_same_calls_give_the_same_decisions() {
    assert_eq!(run_to_the_end(&mut Rng::with_seed(1)), run_to_the_end(&mut Rng::with_seed(1)));
}

#[test]
fn accounts_survive_reloads_lost_nodes_and_killed_applications() {
    for_each_seed(|rng| {
        let mut workload = Workload::new(rng);
        for _ in 0..40 {
            workload.submit(rng);
            workload.tick(rng);
            let Workload { cluster, jobs } = &mut workload;
            let node = rng.choice(cluster.nodes.keys()).unwrap().clone();
            match (rng.u8(..8), rng.choice(jobs.keys().copied())) {
                (0, _) => cluster
                    .scheduler
                    .reconfigure(&Config::parse(&random_config(rng)).unwrap())
                    .unwrap(),
                (1, _) => cluster.scheduler.set_closed(&node, rng.bool().then(|| "away".into())),
                (2, _) => {
                    cluster.scheduler.remove_node(&node);
                    cluster.leases.retain(|_, lease| lease.node != node);
                    cluster.scheduler.set_node(&node, &cluster.nodes[&node]);
                }
                (3, Some(app)) => cluster.scheduler.set_blacklist(app, &[node]),
                (4, Some(app)) => cluster.scheduler.set_priority(
                    app,
                    Priority { level: rng.i32(..), by_administrator: rng.bool() },
                ),
                (5, Some(app)) => {
                    cluster.scheduler.remove_app(app);
                    jobs.remove(&app);
                }
                (6, Some(app)) => {
                    cluster.scheduler.remove_app(app);
                    cluster.scheduler.add_app(app, spec("ann", LEAVES[0]));
                }
                _ => {}
            }
        }
        workload.jobs.keys().for_each(|&app| workload.cluster.scheduler.remove_app(app));
        workload.check_empty();
    });
}

#[test]
fn shares_converge_from_any_start_and_then_stay() {
    for_each_seed(|rng| {
        let mut config = format!("scheduler.policy = '{}'\n", ["fair", "capacity"][rng.usize(..2)]);
        config += "scheduler.pause-after = 'never'\n";
        for queue in ["a", "b", "b/x"].into_iter().chain(LEAVES) {
            config += &format!("queues.'{queue}'.weight = {}\n", rng.u32(1..4));
        }
        let mut cluster = Scenario::with_nodes(&config, rng.usize(5..8), cores(32));
        let mut leaves = LEAVES;
        rng.shuffle(&mut leaves);
        for queue in &leaves[..rng.usize(2..=LEAVES.len())] {
            cluster.array(queue, ENDLESS, cores(1));
            cluster.advance(SECOND);
        }
        for _ in 0..4 {
            cluster.task_boundary();
            cluster.advance(SECOND);
        }
        assert!(cluster.noticed.is_empty());
        for queue in cluster.scheduler.queues() {
            let owed = queue.share * 32.0 * cluster.nodes.len() as f64;
            assert!((queue.used.millicores as f64 / 1000.0 - owed).abs() < 3.0, "{owed} {queue:?}");
        }
    });
}

#[test]
fn an_array_does_not_starve_a_large_request_of_its_own_application() {
    for_each_seed(|rng| {
        let mut cluster = Scenario::with_nodes("", rng.usize(1..5), size(8, 16));
        let app = cluster.array("default", ENDLESS, size(rng.u64(1..4), rng.u64(1..9)));
        let large = size(rng.u64(4..=8), rng.u64(9..=16));
        cluster.scheduler.ask(app, 1, &need(large), 1, ContainerKind::Task).unwrap();
        cluster.step();
        while let Some(&container) = rng.choice(&cluster.noticed) {
            cluster.release(vec![container]);
            assert!(cluster.log.len() < 100, "the exchange never ends");
        }
        assert!(cluster.leases.values().any(|lease| lease.resource == large));
    });
}

#[test]
fn a_request_that_fits_is_not_starved_by_endless_arrays() {
    for_each_seed(|rng| {
        let mut cluster = Scenario::with_nodes("", rng.usize(1..5), size(8, 16));
        for _ in 0..rng.u32(1..12) {
            cluster.array("default", ENDLESS, size(rng.u64(1..5), rng.u64(1..9)));
        }
        let late = cluster.program("default", size(rng.u64(1..=8), rng.u64(1..=16)));
        for _ in 0..40 {
            cluster.advance(SECOND);
            cluster.task_boundary();
        }
        assert_eq!(cluster.running([late]), [1], "{}", cluster.why(late));
    });
}

/// Runs random applications on the node n1, and returns who was granted what, in order. With
/// `is_parked` they require its label while another node is idle, so that they are parked.
fn grants_on_one_node(mut rng: Rng, is_parked: bool) -> Vec<(AppId, u32)> {
    let config = |rng: &mut Rng| {
        let policy = ["fifo", "capacity", "fair"][rng.usize(..3)];
        let order = ["fifo", "fair"][rng.usize(..2)];
        format!("scheduler.policy = '{policy}'\nqueues.a.order = '{order}'\nqueues.b.weight = 2")
    };
    let mut cluster = Scenario::new(&config(&mut rng));
    cluster.add_node("n1", NodeOffer { labels: vec![name("ssd")], ..offer(cores(8)) });
    if is_parked {
        cluster.add_node("n2", offer(cores(8)));
    }
    // Containers are restored on a closed node, so that they change only their owners' ranks.
    cluster.scheduler.set_node(&name("n3"), &offer(cores(1000)));
    cluster.scheduler.set_closed(&name("n3"), Some("away".into()));
    // Reviews grant in the right order whatever is parked, and would hide a mistake. Once the clock
    // has been set back, they wait for it to pay off their debt, which it never does here.
    cluster.step();
    cluster.now = Time(0);

    let mut apps = Vec::new();
    for number in 0..150 {
        if apps.is_empty() || rng.bool() {
            let require = Vec::from_iter(is_parked.then(|| name("ssd")));
            let owner = spec(["ann", "bob"][rng.usize(..2)], ["a", "b"][rng.usize(..2)]);
            let spec = AppSpec { require, ..owner };
            apps.push(cluster.enter(spec, rng.u64(1..3), &need(cores(1)), ContainerKind::Task));
        }
        let app = apps[rng.usize(..apps.len())];
        let scheduler = &mut cluster.scheduler;
        match rng.u8(..20) {
            0 => scheduler.reconfigure(&Config::parse(&config(&mut rng)).unwrap()).unwrap(),
            1 => scheduler.remove_app(app),
            2..5 => scheduler.set_priority(app, rng.i32(0..3).into()),
            5..12 => {
                let need = Need { priority: rng.i32(0..2), ..need(cores(rng.u64(1..3))) };
                scheduler.ask(app, rng.u32(..4), &need, rng.u64(..3), ContainerKind::Task).unwrap();
            }
            12..15 => scheduler.restore(Lease {
                container: ContainerId::new(0, number),
                app,
                node: name("n3"),
                resource: cores(1),
                kind: ContainerKind::Task,
            }),
            _ => {}
        }
        let ending = if rng.u8(..4) == 0 { rng.usize(..6) } else { 0 };
        cluster.release(cluster.leases.keys().copied().take(ending).collect());
    }
    let grants = cluster.log.into_iter().filter_map(|decision| match decision {
        Decision::Grant { request, lease } => Some((lease.app, request)),
        _ => None,
    });
    grants.collect()
}

#[test]
fn parking_does_not_change_the_order_of_grants() {
    for_each_seed(|rng| {
        assert_eq!(grants_on_one_node(rng.clone(), true), grants_on_one_node(rng.clone(), false));
    });
}
