//! Counts for monitoring. They are not stored, so each term starts from zero.

use creel_model::{AppState, AppStatus, JobKind, journal::Tally};

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// How many applications were submitted. The next three fields count them by how they ended.
    pub submitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    pub tasks_succeeded: u64,
    pub tasks_failed: u64,
    pub containers_granted: u64,
}

impl Totals {
    pub(in crate::cluster) fn count_tasks(&mut self, Tally { succeeded, failed, .. }: Tally) {
        self.tasks_succeeded = self.tasks_succeeded.saturating_add(succeeded);
        self.tasks_failed = self.tasks_failed.saturating_add(failed);
    }

    /// Counts an application that has settled. A plain program counts as a task too.
    pub(in crate::cluster) fn count_ending(&mut self, status: &AppStatus) {
        match status.state {
            AppState::Succeeded => self.succeeded += 1,
            AppState::Failed => self.failed += 1,
            AppState::Killed => self.killed += 1,
            AppState::Accepted | AppState::Running => {}
        }
        if status.kind == JobKind::Program {
            let tasks = status.tasks;
            self.count_tasks(Tally { succeeded: tasks.succeeded, failed: tasks.failed, fuel: 0 });
        }
    }
}
