//! Counts for monitoring. They are not stored, so each term starts from zero.

use creel_model::{AppId, AppState, JobKind, journal::Tally};

use super::Cluster;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// These four count applications.
    pub submitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    pub tasks_succeeded: u64,
    pub tasks_failed: u64,
    pub containers_granted: u64,
}

impl Totals {
    pub(super) fn count_tasks(&mut self, Tally { succeeded, failed, .. }: Tally) {
        self.tasks_succeeded = self.tasks_succeeded.saturating_add(succeeded);
        self.tasks_failed = self.tasks_failed.saturating_add(failed);
    }
}

impl Cluster {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Counts an application that is settling. A plain program counts as a task too.
    pub(super) fn count_ending(&mut self, id: AppId) {
        let Some(app) = self.apps.get(&id) else { return };
        let status = self.status(&app.record);
        match status.state {
            AppState::Succeeded => self.totals.succeeded += 1,
            AppState::Failed => self.totals.failed += 1,
            AppState::Killed => self.totals.killed += 1,
            AppState::Accepted | AppState::Running => {}
        }
        if status.kind == JobKind::Program {
            let (succeeded, failed) = (status.tasks.succeeded, status.tasks.failed);
            self.totals.count_tasks(Tally { succeeded, failed, fuel: 0 });
        }
    }
}
