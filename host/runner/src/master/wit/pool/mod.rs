//! `pool`: the SDK's own pools, compiled natively, for masters in any language.
//!
//! The pools reach the cluster only through the host functions that the guest itself could call, so
//! they have the guest's authority and meet the same checks. This module adds a bound on their
//! memory, and decides nothing about tasks or containers.

mod convert;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use creel_model::{Refusal, RefusalKind, Result, refuse, units::Size};
use creel_sdk::runner::{AsyncCluster, MasterEvents, PoolSet};
use creel_sdk::{self as sdk, api::ErrorKind};

use self::convert::Convert;
use super::api::pool::{Fault, Host, Plan, PoolId, PoolStatus, Task, Update};
use super::api::{containers, master, types};
use super::{HostCall, MasterContext};
use crate::bounds::POOL_BYTES;

impl Host for Option<&mut MasterContext> {
    async fn open(&mut self, plan: Plan) -> Result<PoolId> {
        let pools = &mut HostCall::begin(self).await?.pools;
        let plan = plan.convert();
        check_room(pools, PoolSet::bytes_to_open(&plan))?;
        Ok(pools.open(plan).0)
    }

    async fn push(&mut self, pool: PoolId, tasks: Vec<Task>, near: Vec<String>) -> Result<()> {
        let pools = &mut HostCall::begin(self).await?.pools;
        let pool = check_handle(pools, pool)?;
        let tasks: Vec<sdk::api::Task> = tasks.convert();
        // Checking after each task also bounds the time that a long `near` can take.
        let mut bytes = 0;
        for task in &tasks {
            bytes += PoolSet::bytes_to_push(task, &near);
            check_room(pools, bytes)?;
        }
        tasks.into_iter().for_each(|task| pools.push(pool, task, &near));
        Ok(())
    }

    async fn status(&mut self, pool: PoolId) -> Result<PoolStatus> {
        let pools = &HostCall::begin(self).await?.pools;
        let pool = check_handle(pools, pool)?;
        Ok(PoolStatus {
            unfinished: pools.unfinished(pool),
            has_room: pools.has_room(pool),
            halted: pools.is_halted(pool),
        })
    }

    async fn poll(&mut self, timeout: Option<u64>) -> Result<Update> {
        let mut pools = std::mem::take(&mut HostCall::begin(self).await?.pools);
        let cluster = &mut HostCluster(self.as_deref_mut());
        let update = poll(&mut pools, cluster, timeout.map(Duration::from_nanos)).await;
        HostCall::begin(self).await?.pools = pools;
        update.map_err(to_refusal)
    }

    async fn drain(&mut self, pool: PoolId) -> Result<()> {
        let pools = &mut HostCall::begin(self).await?.pools;
        pools.drain(check_handle(pools, pool)?);
        Ok(())
    }

    async fn close(&mut self, pool: PoolId) -> Result<()> {
        let pool = check_handle(&HostCall::begin(self).await?.pools, pool)?;
        let mut pools = std::mem::take(&mut HostCall::begin(self).await?.pools);
        let closed = pools.close(&mut HostCluster(self.as_deref_mut()), pool).await;
        HostCall::begin(self).await?.pools = pools;
        closed.map_err(to_refusal)
    }
}

async fn poll(
    pools: &mut PoolSet,
    cluster: &mut HostCluster<'_>,
    timeout: Option<Duration>,
) -> sdk::Result<Update> {
    pools.dispatch(cluster).await?;
    let running = pools.running();
    let MasterEvents { others, started } = pools.wait(cluster, timeout).await?;
    let faults = std::iter::from_fn(|| pools.take_fault()).map(|fault| Fault {
        pool: fault.pool.0,
        error: to_refusal(fault.error).into(),
        task: fault.result.convert(),
    });
    Ok(Update {
        faults: faults.collect(),
        results: pools.take_results().convert(),
        events: others.convert(),
        started: started.convert(),
        lost_nodes: pools.take_lost_nodes(),
        running,
    })
}

impl MasterContext {
    /// Refuses `master.events` to a guest that has opened a pool. The pool would miss its own
    /// events, so it would never finish and never forget its containers.
    ///
    /// The pools' own calls pass, because the pools are taken out of the context while they run.
    pub(super) fn check_has_no_pools(&self) -> Result<()> {
        if self.pools.opened() > 0 {
            refuse!(
                Invalid,
                "this master has opened a pool, which needs to see every event\n\
                 help: take the master's own events from `pool.poll`"
            );
        }
        Ok(())
    }
}

fn check_handle(pools: &PoolSet, pool: PoolId) -> Result<sdk::PoolId> {
    if !(1..=pools.opened()).contains(&pool) {
        refuse!(NotFound, "this master has no pool {pool}");
    }
    Ok(sdk::PoolId(pool))
}

fn check_room(pools: &PoolSet, more_bytes: usize) -> Result<()> {
    if pools.bytes() + more_bytes > POOL_BYTES {
        refuse!(
            Limit,
            "this master's pools would pass the limit of {}\n\
             help: push tasks only while `status` says `has-room`, and close the pools that are done",
            Size(POOL_BYTES as u64)
        );
    }
    Ok(())
}

/// Makes the pools' calls through the guest's own host functions.
struct HostCluster<'a>(Option<&'a mut MasterContext>);

impl AsyncCluster for HostCluster<'_> {
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    async fn yield_if_due(&mut self) {
        creel_sandbox::yield_if_due().await;
    }

    async fn events(&mut self, timeout: Option<u64>) -> sdk::Result<Vec<sdk::api::Event>> {
        Ok(master::Host::events(&mut self.0, timeout).await.map_err(to_sdk_error)?.convert())
    }

    async fn ask(&mut self, need: sdk::api::Need, count: u64) -> sdk::Result<u32> {
        containers::Host::ask(&mut self.0, need.convert(), count).await.map_err(to_sdk_error)
    }

    async fn want(&mut self, request: u32, total: u64) -> sdk::Result<()> {
        containers::Host::want(&mut self.0, request, total).await.map_err(to_sdk_error)
    }

    async fn cancel(&mut self, request: u32) -> sdk::Result<()> {
        containers::Host::cancel(&mut self.0, request).await.map_err(to_sdk_error)
    }

    async fn blacklist(&mut self, nodes: Vec<String>) -> sdk::Result<()> {
        containers::Host::blacklist(&mut self.0, nodes).await.map_err(to_sdk_error)
    }

    async fn release(&mut self, containers: Vec<u64>) -> sdk::Result<()> {
        containers::Host::release(&mut self.0, containers).await.map_err(to_sdk_error)
    }

    async fn send(&mut self, orders: &[sdk::api::Order]) -> sdk::Result<()> {
        containers::Host::send(&mut self.0, orders.to_vec().convert()).await.map_err(to_sdk_error)
    }
}

fn to_sdk_error(refusal: Refusal) -> sdk::Error {
    let types::Error { kind, message } = refusal.into();
    sdk::Error::new(kind.convert(), message)
}

fn to_refusal(sdk::Error { kind, message, .. }: sdk::Error) -> Refusal {
    let kind = match kind {
        ErrorKind::Invalid => RefusalKind::Invalid,
        ErrorKind::Denied => RefusalKind::Denied,
        ErrorKind::NotFound => RefusalKind::NotFound,
        ErrorKind::Limit => RefusalKind::Limit,
        ErrorKind::Failed => RefusalKind::Failed,
    };
    Refusal { kind, message }
}
