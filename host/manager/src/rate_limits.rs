//! Keeps users from starving administrators, nodes and one another.
//!
//! Administrators and nodes go straight to the cluster's lock. Each user is first held to a rate of
//! their own, and then all users wait in one queue. So an administrator or a node never has more
//! than one user ahead of it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use creel_model::{UserName, bounds, config::Limits};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A caller who has been quiet may use a second's worth of their rate, divided by this, at once.
const BURST_DIVISOR: u32 = 4;

pub struct RateLimits {
    /// A copy of `limits.request-rate`, which can be read without the cluster's lock.
    request_rate: AtomicU32,
    /// A user or a master holds this while it takes the cluster's lock.
    pub user_queue: tokio::sync::Mutex<()>,
    /// A user holds this while the store is scanned for them.
    pub scan_queue: tokio::sync::Mutex<()>,
    /// The key `None` stands for all who have no certificate.
    users: Mutex<HashMap<Option<UserName>, Arc<UserLimits>>>,
}

/// The limits that all of one user's connections share.
pub struct UserLimits {
    connections: Arc<Semaphore>,
    /// This is held while a large request is read and decoded.
    pub large_request: tokio::sync::Mutex<()>,
    pub transfers: Semaphore,
    pub local_streams: Arc<Semaphore>,
    /// This is replaced when the configured rate changes, since a limiter's rate is fixed.
    requests: Mutex<Arc<Pacer>>,
}

impl RateLimits {
    pub fn new() -> Self {
        Self {
            request_rate: Limits::default().request_rate.into(),
            user_queue: Default::default(),
            scan_queue: Default::default(),
            users: Default::default(),
        }
    }

    pub fn set_request_rate(&self, per_second: u32) {
        self.request_rate.store(per_second, Relaxed);
    }

    pub fn of_user(&self, user: Option<&UserName>) -> Arc<UserLimits> {
        let new = || UserLimits {
            connections: Arc::new(Semaphore::new(bounds::CONNECTIONS_PER_USER)),
            large_request: Default::default(),
            transfers: Semaphore::new(bounds::TRANSFERS_PER_USER),
            local_streams: Arc::new(Semaphore::new(bounds::LOCAL_STREAMS_PER_USER)),
            requests: Mutex::new(Arc::new(Pacer::new(self.request_rate.load(Relaxed)))),
        };
        self.users.lock().entry(user.cloned()).or_insert_with(|| Arc::new(new())).clone()
    }

    /// Waits until `user` may make one more request.
    pub async fn pace_request(&self, user: &UserLimits) {
        let per_second = self.request_rate.load(Relaxed);
        let pacer = {
            let mut pacer = user.requests.lock();
            if pacer.per_second != per_second {
                *pacer = Arc::new(Pacer::new(per_second));
            }
            pacer.clone()
        };
        pacer.wait(1).await;
    }
}

impl UserLimits {
    /// Counts one more connection, or returns `None` if the user has too many.
    pub fn try_connect(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().ok()
    }
}

/// Holds events to a rate by making them wait, in the order in which they came.
pub struct Pacer {
    per_second: u32,
    limiter: DefaultDirectRateLimiter,
    /// The limiter itself keeps no order among those who wait.
    queue: tokio::sync::Mutex<()>,
}

impl Pacer {
    pub fn new(per_second: u32) -> Self {
        let at_least_one = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::per_second(at_least_one(per_second))
            .allow_burst(at_least_one(per_second / BURST_DIVISOR));
        Self { per_second, limiter: RateLimiter::direct(quota), queue: Default::default() }
    }

    /// Returns once `count` more events are within the rate. `count` must fit in one burst.
    pub async fn wait(&self, count: u32) {
        let Some(count) = NonZeroU32::new(count) else { return };
        let _first_in_line = self.queue.lock().await;
        // The limiter's own way to wait would start a timer thread beside tokio's.
        while let Err(later) = self.limiter.check_n(count).expect("the count fits in a burst") {
            tokio::time::sleep(later.wait_time_from(self.limiter.clock().now())).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_user_past_their_rate_waits_alone_and_until_it_is_raised() {
        let limits = RateLimits::new();
        limits.set_request_rate(1);
        let [ann, bob] = ["ann", "bob"].map(|name| limits.of_user(Some(&name.parse().unwrap())));
        let passes_at_once = |user: &UserLimits| limits.pace_request(user).now_or_never().is_some();

        assert!(passes_at_once(&ann));
        assert!(!passes_at_once(&ann));
        assert!(passes_at_once(&bob));
        limits.set_request_rate(1000);
        assert!(passes_at_once(&ann));
    }
}
