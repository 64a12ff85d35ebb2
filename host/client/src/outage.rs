//! Repeats a call while the manager or the blob store is away, and reports each outage once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use creel_model::{Refusal, RefusalKind, Result};

/// This pause keeps a peer that refuses at once from being asked in a tight loop.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A part of the cluster that a client can be left waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependency {
    Manager,
    BlobStore,
}

pub enum OutageEvent<'a> {
    Began(Dependency, &'a Refusal),
    Ended(Dependency),
}

/// How long a client waits out an outage, and whom it tells. All of its calls share this.
pub struct RetryPolicy {
    limit: Duration,
    /// Whether each [`Dependency`] has been reported as away.
    is_away: [AtomicBool; 2],
    notify: Box<dyn Fn(OutageEvent) + Send + Sync>,
}

impl RetryPolicy {
    pub fn new(limit: Duration, notify: impl Fn(OutageEvent) + Send + Sync + 'static) -> Self {
        Self { limit, is_away: Default::default(), notify: Box::new(notify) }
    }

    fn mark_away(&self, dependency: Dependency, refusal: &Refusal) {
        if !self.is_away[dependency as usize].swap(true, Ordering::Relaxed) {
            (self.notify)(OutageEvent::Began(dependency, refusal));
        }
    }

    fn mark_back(&self, dependency: Dependency) {
        if self.is_away[dependency as usize].swap(false, Ordering::Relaxed) {
            (self.notify)(OutageEvent::Ended(dependency));
        }
    }
}

/// Decides, after each attempt at one call, whether to make another.
pub struct Retrier<'a> {
    policy: Option<&'a RetryPolicy>,
    first_failure: Option<Instant>,
    /// Most calls succeed without the blob store, so only one that has waited for the store can
    /// tell that it is back.
    has_waited_for_store: bool,
}

impl<'a> Retrier<'a> {
    /// With no policy, the first failure is final.
    pub fn new(policy: Option<&'a RetryPolicy>) -> Self {
        Self { policy, first_failure: None, has_waited_for_store: false }
    }

    /// Counts the next failure as the start of a new outage.
    pub fn note_progress(&mut self) {
        self.first_failure = None;
    }

    /// Passes on an attempt's result, or pauses and returns `None` if another attempt is due.
    pub async fn check<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let Some(policy) = self.policy else { return result.map(Some) };
        let refusal = match result {
            Ok(value) => {
                policy.mark_back(Dependency::Manager);
                if self.has_waited_for_store {
                    policy.mark_back(Dependency::BlobStore);
                }
                return Ok(Some(value));
            }
            Err(refusal) => refusal,
        };
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !refusal.is_transient() || waited > policy.limit {
            return Err(refusal);
        }
        if refusal.kind == RefusalKind::StoreAway {
            // It is the manager that says that the store is away.
            policy.mark_back(Dependency::Manager);
            policy.mark_away(Dependency::BlobStore, &refusal);
            self.has_waited_for_store = true;
        } else {
            policy.mark_away(Dependency::Manager, &refusal);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use creel_model::refusal;

    use super::*;

    #[tokio::test]
    async fn each_outage_is_reported_once_and_ends_under_its_own_name() {
        let (sender, receiver) = mpsc::channel();
        let policy = RetryPolicy::new(Duration::MAX, move |event| {
            let event = match event {
                OutageEvent::Began(dependency, _) => format!("{dependency:?} away"),
                OutageEvent::Ended(dependency) => format!("{dependency:?} back"),
            };
            sender.send(event).unwrap();
        });
        let events = || Vec::from_iter(receiver.try_iter());
        let store_away = || Err::<(), _>(refusal!(StoreAway, "away"));
        let mut download = Retrier::new(Some(&policy));

        download.check(store_away()).await.unwrap();
        // Another call, which needs no blob, succeeds in the meantime.
        Retrier::new(Some(&policy)).check(Ok(())).await.unwrap();
        download.check(store_away()).await.unwrap();
        assert_eq!(events(), ["BlobStore away"]);

        download.check::<()>(Err(refusal!(Unavailable, "away"))).await.unwrap();
        download.check(store_away()).await.unwrap();
        assert_eq!(events(), ["Manager away", "Manager back"]);

        download.check(Ok(())).await.unwrap();
        assert_eq!(events(), ["BlobStore back"]);
    }
}
