//! What each user has used in each queue, by the hour. It outlives their applications.

use std::collections::BTreeMap;

use creel_model::{QueueName, Resource, Time, Usage, UserName};

use crate::{schema, table::Records};

const HOUR_MILLIS: u64 = 60 * 60 * 1000;

/// The start of the hour in which `time` falls.
pub fn hour_of(time: Time) -> Time {
    Time(time.0 / HOUR_MILLIS * HOUR_MILLIS)
}

/// What it comes to when a container holds `resource` for so many seconds.
pub fn usage_of(resource: Resource, seconds: f64, is_master: bool) -> Usage {
    let vcore_seconds = resource.millicores as f64 / 1000.0 * seconds;
    let memory_seconds = resource.memory as f64 * seconds;
    if is_master {
        Usage {
            master_vcore_seconds: vcore_seconds,
            master_memory_seconds: memory_seconds,
            ..Usage::default()
        }
    } else {
        Usage { vcore_seconds, memory_seconds, ..Usage::default() }
    }
}

/// Gathers use in memory, so that ending a container costs no write.
#[derive(Default)]
pub struct UsageMeter {
    unwritten: BTreeMap<(UserName, QueueName), Usage>,
}

impl UsageMeter {
    pub fn add(&mut self, user: &UserName, queue: &QueueName, used: Usage) {
        self.unwritten.entry((user.clone(), queue.clone())).or_default().add(used);
    }

    /// Adds all that has been gathered to the rows of the present hour.
    pub fn write(&mut self, records: &mut Records, now: Time) {
        for (whose, mut usage) in std::mem::take(&mut self.unwritten) {
            let key = (hour_of(now), whose);
            match records.get(schema::USAGE, &key) {
                Ok(earlier) => {
                    usage.add(earlier.unwrap_or_default());
                    records.put(schema::USAGE, &key, &usage);
                }
                Err(refusal) => tracing::error!("use was not recorded: {refusal}"),
            }
        }
    }
}
