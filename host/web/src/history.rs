//! The last hour of the cluster's use, in memory, for the overview's charts.

use std::{collections::VecDeque, time::Duration};

use creel_manager::ClusterSnapshot;
use creel_model::{Resource, Time};
use parking_lot::Mutex;
use serde::Serialize;

use crate::Shared;

const PERIOD: Duration = Duration::from_secs(2);
const SAMPLES: usize = 1800;

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    at: Time,
    capacity: Resource,
    used: Resource,
    /// These two only grow, until another manager takes over.
    tasks_succeeded: u64,
    tasks_failed: u64,
}

impl Sample {
    pub fn of(census: &ClusterSnapshot) -> Self {
        Self {
            at: creel_os::now(),
            capacity: census.capacity(),
            used: census.sum(|queue| queue.used),
            tasks_succeeded: census.totals.tasks_succeeded,
            tasks_failed: census.totals.tasks_failed,
        }
    }
}

#[derive(Default)]
pub struct History(Mutex<VecDeque<Sample>>);

impl History {
    pub fn after(&self, time: Time) -> Vec<Sample> {
        self.0.lock().iter().filter(|sample| sample.at > time).copied().collect()
    }
}

pub async fn keep(site: Shared) {
    loop {
        if let Ok(census) = site.front.snapshot() {
            let mut samples = site.history.0.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Sample::of(&census));
        }
        tokio::time::sleep(PERIOD).await;
    }
}
