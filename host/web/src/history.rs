//! The last hour of the cluster's use, in memory, for the overview's charts.

use std::{collections::VecDeque, time::Duration};

use creel_api::SampleJson;
use creel_manager::HttpBackend;
use creel_model::Time;
use parking_lot::Mutex;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 1800;

#[derive(Default)]
pub struct History(Mutex<VecDeque<SampleJson>>);

impl History {
    pub fn after(&self, time: Time) -> Vec<SampleJson> {
        self.0.lock().iter().filter(|sample| sample.at > time.0).copied().collect()
    }

    /// Takes samples for ever, whenever the manager is the active one and knows what its nodes hold.
    pub async fn record(&self, backend: &HttpBackend) {
        loop {
            if let Ok(cluster) = backend.snapshot()
                && !cluster.is_recovering()
            {
                let mut samples = self.0.lock();
                if samples.len() == MAX_SAMPLES {
                    samples.pop_front();
                }
                samples.push_back(SampleJson::new(&cluster, creel_os::now()));
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }
}
