//! Charging users and applications for what their containers hold.

use std::time::Duration;

use creel_model::{ContainerId, Usage};
use creel_scheduler::{ContainerKind, Lease};

use super::{Cluster, Timer, parts::usage::usage_of};
use crate::schema::AppRecord;

/// Use is written when an application settles, and this often besides.
const WRITE_INTERVAL: Duration = Duration::from_secs(60);

impl Cluster {
    /// Charges for `fuel`, and for a container's time since it was last charged. `was_paused` says
    /// whether it spent that time without its vcores.
    pub(super) fn charge(&mut self, lease: &Lease, was_paused: bool, fuel: u64) {
        // A grant that the scheduler made later in this round has not begun to cost anything.
        let Some(facts) = self.containers.get_mut(lease.container) else { return };
        let since = std::mem::replace(&mut facts.charged_until, self.now);
        let resource = if was_paused { lease.resource.without_vcores() } else { lease.resource };
        let held = usage_of(
            resource,
            (self.now - since).as_secs_f64(),
            lease.kind == ContainerKind::Master,
        );
        let used = Usage { fuel, ..held };
        self.usage.add(&facts.user, &facts.queue, used);
        // An application's last containers may outlive it, and then only their user is charged.
        if let Some(app) = self.apps.get_mut(lease.app) {
            app.record.usage.add(used);
        }
    }

    pub(super) fn charge_up_to_now(&mut self, containers: Vec<ContainerId>) {
        for id in containers {
            self.charge(&self.lease(id), self.scheduler.is_paused(id), 0);
        }
    }

    pub(super) fn write_usage_periodically(&mut self) {
        self.write_all_usage();
        self.timers.set(self.now + WRITE_INTERVAL, Timer::WriteUsage);
    }

    /// Charges for the containers that are still running, and writes all use.
    pub fn write_all_usage(&mut self) {
        self.charge_up_to_now(self.containers.ids());
        self.usage.write(&mut self.records, self.now);
    }

    /// Lists each live application that has map outputs on nodes, with their size.
    pub fn kept_bytes(&self) -> impl Iterator<Item = (&AppRecord, u64)> {
        self.apps.iter().filter(|app| app.kept_bytes > 0).map(|app| (&app.record, app.kept_bytes))
    }
}
