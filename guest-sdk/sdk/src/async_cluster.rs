//! The calls that pools make, in a form that serves both a guest and the runner.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::api::{Container, Event, Need, Order, Request};
use crate::{Cluster, Result};

/// The part of [`Cluster`] that pools use, as futures.
///
/// A guest's calls block, but the runner's must yield to other sandboxes while they wait. Pools are
/// written once against this trait so that both can drive them.
pub trait AsyncCluster {
    /// The time since any fixed moment.
    fn now(&self) -> Duration;
    /// Lets other sandboxes run if this one's turn is over. Loops that grow with the number of
    /// pools call it.
    fn yield_if_due(&mut self) -> impl Future<Output = ()>;
    fn events(&mut self, timeout: Option<u64>) -> impl Future<Output = Result<Vec<Event>>>;
    fn ask(&mut self, need: Need, count: u64) -> impl Future<Output = Result<Request>>;
    fn want(&mut self, request: Request, total: u64) -> impl Future<Output = Result<()>>;
    fn cancel(&mut self, request: Request) -> impl Future<Output = Result<()>>;
    fn blacklist(&mut self, nodes: Vec<String>) -> impl Future<Output = Result<()>>;
    fn release(&mut self, containers: Vec<Container>) -> impl Future<Output = Result<()>>;
    fn send(&mut self, orders: &[Order]) -> impl Future<Output = Result<()>>;
}

/// Makes each call on a [`Cluster`], so its futures are ready the first time that they are polled.
pub struct Blocking<'a>(pub &'a dyn Cluster);

/// Runs a future that waits for nothing but the calls of a [`Blocking`] cluster.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a blocking call never yields"),
    }
}

impl AsyncCluster for Blocking<'_> {
    fn now(&self) -> Duration {
        self.0.now()
    }

    /// Fuel already makes a guest yield.
    async fn yield_if_due(&mut self) {}

    async fn events(&mut self, timeout: Option<u64>) -> Result<Vec<Event>> {
        self.0.events(timeout)
    }

    async fn ask(&mut self, need: Need, count: u64) -> Result<Request> {
        self.0.ask(&need, count)
    }

    async fn want(&mut self, request: Request, total: u64) -> Result<()> {
        self.0.want(request, total)
    }

    async fn cancel(&mut self, request: Request) -> Result<()> {
        self.0.cancel(request)
    }

    async fn blacklist(&mut self, nodes: Vec<String>) -> Result<()> {
        self.0.blacklist(&nodes)
    }

    async fn release(&mut self, containers: Vec<Container>) -> Result<()> {
        self.0.release(&containers)
    }

    async fn send(&mut self, orders: &[Order]) -> Result<()> {
        self.0.send(orders)
    }
}
