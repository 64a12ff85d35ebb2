//! Keeps users from starving administrators, nodes and one another.
//!
//! Administrators and nodes go straight to the cluster's lock. Users are paced, each by their own
//! rate, and then queue in one lane, so at most one of them is ever ahead of those two.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

use creel_model::{UserName, bounds, config::Limits};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

/// A user who has been quiet may use this much of their rate at once.
const BURST: Duration = Duration::from_millis(250);

pub struct Lanes {
    /// A copy of `limits.request-rate`, which can be read without the cluster's lock.
    pub request_rate: AtomicU32,
    pub users: tokio::sync::Mutex<()>,
    /// Held while scanning the store for a user.
    pub scans: tokio::sync::Mutex<()>,
    /// `None` stands for all strangers.
    shares: Mutex<HashMap<Option<UserName>, Arc<Share>>>,
}

/// One user's part of the manager.
pub struct Share {
    connections: Arc<Semaphore>,
    /// Held while a large request is read and decoded.
    pub large: tokio::sync::Mutex<()>,
    pub transfers: Semaphore,
    pub pace: Pace,
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            request_rate: Limits::default().request_rate.into(),
            users: Default::default(),
            scans: Default::default(),
            shares: Default::default(),
        }
    }

    pub fn share(&self, user: Option<&UserName>) -> Arc<Share> {
        let new = || Share {
            connections: Arc::new(Semaphore::new(bounds::CONNECTIONS_PER_USER)),
            large: Default::default(),
            transfers: Semaphore::new(bounds::TRANSFERS_PER_USER),
            pace: Pace::default(),
        };
        self.shares.lock().entry(user.cloned()).or_insert_with(|| Arc::new(new())).clone()
    }
}

impl Share {
    pub fn connect(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().ok()
    }
}

/// Spaces events out to a rate.
#[derive(Default)]
pub struct Pace {
    /// When those let through so far would have finished at that rate.
    paid_until: Mutex<Option<Instant>>,
}

impl Pace {
    /// Returns at once unless `count` more would pass the rate.
    pub async fn wait(&self, count: usize, per_second: u32) {
        let now = Instant::now();
        let cost = Duration::from_secs(1).mul_f64(count as f64 / f64::from(per_second.max(1)));
        let turn = {
            let mut paid_until = self.paid_until.lock();
            let start = paid_until.map_or(now, |until| until.max(now));
            *paid_until.insert(start + cost)
        };
        if turn > now + BURST {
            tokio::time::sleep_until(turn - BURST).await;
        }
    }
}
