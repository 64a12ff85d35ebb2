//! The bound on how many requests one user has in progress.

use std::{collections::HashMap, sync::Arc};

use creel_model::{Result, UserName, refusal};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Requests that wait and requests that stream count too.
const MAX_REQUESTS_PER_USER: usize = 128;

#[derive(Default)]
pub struct RequestLimit(Mutex<HashMap<UserName, Arc<Semaphore>>>);

impl RequestLimit {
    /// Counts one request of `user` until the permit is dropped.
    pub fn acquire(&self, user: &UserName) -> Result<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(MAX_REQUESTS_PER_USER));
        let permits = self.0.lock().entry(user.clone()).or_insert_with(new).clone();
        permits.try_acquire_owned().map_err(|_| {
            refusal!(
                Limit,
                "a user may have {MAX_REQUESTS_PER_USER} requests in progress\n\
                 help: wait for some of them to end"
            )
        })
    }
}
