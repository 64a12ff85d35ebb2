//! The pools of one master together, as the runner drives them.

use std::time::Duration;

use super::{cluster, echoing, pools::task};
use crate::api::{Container, ErrorKind, Event, Feed, Merge, Need, Order, Request};
use crate::async_cluster::{AsyncCluster, block_on};
use crate::fake::{Fake, prints};
use crate::pool_set::PoolSet;
use crate::{Cluster, Error, Plan, PoolId, Result};

/// Passes calls on to a fake cluster, but can refuse its sends.
struct RefusingCluster {
    fake: Fake,
    refusal: Option<Error>,
    yields: usize,
}

impl RefusingCluster {
    fn new(fake: Fake) -> Self {
        Self { fake, refusal: None, yields: 0 }
    }

    fn plan(&self) -> Plan {
        Plan::of(&self.fake.register().unwrap().job.steps[0])
    }

    fn turn(&mut self, pools: &mut PoolSet) -> Result<()> {
        block_on(pools.dispatch(self))?;
        block_on(pools.wait(self, None)).map(drop)
    }
}

impl AsyncCluster for RefusingCluster {
    fn now(&self) -> Duration {
        self.fake.now()
    }

    async fn yield_if_due(&mut self) {
        self.yields += 1;
    }

    async fn events(&mut self, timeout: Option<u64>) -> Result<Vec<Event>> {
        self.fake.events(timeout)
    }

    async fn ask(&mut self, need: Need, count: u64) -> Result<Request> {
        self.fake.ask(&need, count)
    }

    async fn want(&mut self, request: Request, total: u64) -> Result<()> {
        self.fake.want(request, total)
    }

    async fn cancel(&mut self, request: Request) -> Result<()> {
        self.fake.cancel(request)
    }

    async fn blacklist(&mut self, nodes: Vec<String>) -> Result<()> {
        self.fake.blacklist(&nodes)
    }

    async fn release(&mut self, containers: Vec<Container>) -> Result<()> {
        self.fake.release(&containers)
    }

    async fn send(&mut self, orders: &[Order]) -> Result<()> {
        self.refusal.clone().map_or_else(|| self.fake.send(orders), Err)
    }
}

/// Opens two pools, and fills the first until the second has no room.
fn one_full_pool(cluster: &RefusingCluster) -> (PoolSet, [PoolId; 2]) {
    let mut pools = PoolSet::default();
    let [full, other] = [(); 2].map(|()| pools.open(cluster.plan()));
    for id in 0..40 {
        let mut large = task(id);
        large.name.item = "x".repeat(1 << 20);
        pools.push(full, large, &[]);
    }
    assert!(!pools.has_room(other));
    (pools, [full, other])
}

#[test]
fn draining_a_pool_makes_room_in_the_others() {
    let (mut pools, [full, other]) = one_full_pool(&RefusingCluster::new(echoing(|_| 1000)));
    pools.drain(full);
    assert!(pools.has_room(other));
}

#[test]
fn a_refused_send_halts_its_pool_and_makes_room_in_the_others() {
    let mut cluster = RefusingCluster::new(echoing(|_| 1000));
    let (mut pools, [full, other]) = one_full_pool(&cluster);
    cluster.turn(&mut pools).unwrap();
    cluster.refusal = Some(Error::new(ErrorKind::Limit, "the task is too large"));
    assert_eq!(cluster.turn(&mut pools).err(), cluster.refusal);
    assert!(pools.is_halted(full) && pools.has_room(other));
}

#[test]
fn commands_that_meet_back_pressure_are_sent_once_it_has_passed() {
    let merge = |outputs| Some(Feed::Merge(Merge { partition: 0, outputs }));
    let merge_outputs = vec![(String::from("n1"), vec![7])];
    let expected = merge(merge_outputs.clone());
    let mut cluster = RefusingCluster::new(cluster(move |run| {
        assert_eq!(run.feed, expected.as_ref());
        Ok(prints(""))
    }));
    let mut pools = PoolSet::default();
    let pool = pools.open(Plan { merge_outputs, ..cluster.plan() });
    for id in 0..5 {
        let mut reduce = task(id);
        reduce.invocation.feed = merge(Vec::new());
        pools.push(pool, reduce, &[]);
    }

    cluster.refusal = Some(Error::new(ErrorKind::Limit, "the nodes are waiting for this master"));
    (0..3).for_each(|_| cluster.turn(&mut pools).unwrap());
    assert_eq!((pools.unfinished(pool), cluster.fake.record().runs), (5, 0));

    cluster.refusal = None;
    while pools.unfinished(pool) > 0 {
        cluster.turn(&mut pools).unwrap();
    }
    assert_eq!((pools.take_results().len(), cluster.fake.record().runs), (5, 5));
}

#[test]
fn a_turn_may_yield_before_each_pool_and_each_event() {
    let mut cluster = RefusingCluster::new(echoing(|_| 1000));
    let mut pools = PoolSet::default();
    let [first, ..] = [(); 10].map(|()| pools.open(cluster.plan()));
    pools.push(first, task(0), &[]);
    cluster.turn(&mut pools).unwrap();
    // The one event is the grant.
    assert_eq!(cluster.yields, 10 + 1);
}
