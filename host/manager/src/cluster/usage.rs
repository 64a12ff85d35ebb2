//! What each user has used in each queue, by the hour. It outlives their applications.

use std::time::Duration;

use creel_model::{AppId, Container, QueueName, Time, Usage, UserName};

use super::{Cluster, Timer, containers::Held};
use crate::schema;

const HOUR: u64 = 60 * 60 * 1000;
/// Use is written when an application settles, and this often besides.
const WRITE_INTERVAL: Duration = Duration::from_secs(60);

pub fn hour_of(time: Time) -> Time {
    Time(time.0 / HOUR * HOUR)
}

impl Cluster {
    fn usage_of(&mut self, user: &UserName, queue: &QueueName) -> &mut Usage {
        self.usage.entry((user.clone(), queue.clone())).or_default()
    }

    /// Charges for a container up to now.
    pub(super) fn charge(&mut self, held: &mut Held, fuel: u64) {
        let seconds = (self.now - std::mem::replace(&mut held.charged, self.now)).as_secs_f64();
        let Container { resource, paused, .. } = held.container;
        let resource = if paused { resource.without_vcores() } else { resource };
        let (vcore_seconds, memory_seconds) =
            (resource.millicores as f64 / 1000.0 * seconds, resource.memory as f64 * seconds);
        let used = if held.container.master {
            let (master_vcore_seconds, master_memory_seconds) = (vcore_seconds, memory_seconds);
            Usage { master_vcore_seconds, master_memory_seconds, fuel, ..Usage::default() }
        } else {
            Usage { vcore_seconds, memory_seconds, fuel, ..Usage::default() }
        };
        self.usage_of(&held.container.user, &held.queue).add(used);
        self.apps.entry(held.container.attempt.app).and_modify(|app| app.record.usage.add(used));
    }

    /// Brings an application's own use up to now, since its last containers may outlive its record.
    pub(super) fn charge_app(&mut self, app: AppId) {
        let mut containers = std::mem::take(&mut self.containers);
        for id in self.apps.get(&app).map(|app| app.containers.clone()).unwrap_or_default() {
            containers.entry(id).and_modify(|held| self.charge(held, 0));
        }
        self.containers = containers;
        self.save_app(app);
    }

    pub(super) fn check_usage(&mut self) {
        self.write_all_usage();
        self.set_timer(self.now + WRITE_INTERVAL, Timer::Usage);
    }

    /// Charges for the containers that are still running, too, and writes all of it.
    pub fn write_all_usage(&mut self) {
        let mut containers = std::mem::take(&mut self.containers);
        containers.values_mut().for_each(|held| self.charge(held, 0));
        self.containers = containers;
        self.write_usage();
    }

    pub(super) fn write_usage(&mut self) {
        for (whose, mut usage) in std::mem::take(&mut self.usage) {
            let key = (hour_of(self.now), whose);
            match self.records.get(schema::USAGE, &key) {
                Ok(earlier) => {
                    usage.add(earlier.unwrap_or_default());
                    self.records.put(schema::USAGE, &key, &usage);
                }
                Err(refusal) => tracing::error!("use was not recorded: {refusal}"),
            }
        }
    }
}
