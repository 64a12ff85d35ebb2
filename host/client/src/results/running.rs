//! The tasks that are running now, and how long they take beside those that have finished.

use std::collections::BTreeMap;

use creel_model::wire::user::{GetJob, GetStatus, ListRunning};
use creel_model::{AppId, JobKind, NodeName, NodeTasks, Result, RunningTask};
use creel_rpc::Calls;

use super::stream::{Producer, ResultStream};
use super::submitted_job::SubmittedJob;
use super::tasks::{TaskRow, TaskState};
use crate::client::Client;

impl SubmittedJob<'_> {
    /// Returns a row for each running task, by its step and id. Of two copies of one task, the older
    /// is shown.
    pub(super) async fn running_rows(
        &mut self,
        node: Option<NodeName>,
    ) -> Result<BTreeMap<(usize, u64), TaskRow>> {
        let (client, app) = (self.client, self.app);
        let ((), mut stream) = client.manager().open(ListRunning { app, node }).await?;
        let mut running = Vec::new();
        while let Some(NodeTasks { node, tasks }) = stream.reader.next().await? {
            running.extend(tasks.into_iter().map(|task| (node.clone(), task)));
        }
        running.sort_by_key(|(_, task)| (task.name.id, task.micros));
        if running.iter().any(|(_, task)| self.lacks(task.name.id)) {
            self.refresh().await?;
        }
        let attempts = match self.job.kind {
            JobKind::Program => client.call(GetStatus(app)).await?.attempts,
            _ => 1,
        };
        let mut rows = BTreeMap::new();
        for (node, task) in running {
            let RunningTask { name, phase, paused, started, micros, fuel, peak_memory } = task;
            let Some((step, _)) = self.locate(name.id) else { continue };
            let (id, listed) = (name.id, self.waiting_row(step, name.id).await?);
            let row = TaskRow {
                state: TaskState::started(paused),
                phase: Some(phase),
                attempts,
                node: Some(node),
                started: Some(started),
                seconds: Some(micros as f64 / 1e6),
                fuel: Some(fuel),
                peak_memory: Some(peak_memory),
                ..listed.unwrap_or_else(|| TaskRow::waiting(String::new(), name))
            };
            rows.insert((step, id), row);
        }
        Ok(rows)
    }
}

impl Client {
    /// Lists an application's running and paused tasks, or those on one node, the longest first.
    pub async fn running_tasks(&self, app: AppId, node: Option<NodeName>) -> Result<Vec<TaskRow>> {
        let job = self.call(GetJob(app)).await?;
        let rows = SubmittedJob::new(self, app, &job).running_rows(node).await?;
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by(|a, b| b.seconds.unwrap_or(0.0).total_cmp(&a.seconds.unwrap_or(0.0)));
        Ok(rows)
    }

    /// Returns, by the name of each step in which a task has succeeded, the median seconds of those.
    pub async fn median_seconds(&self, app: AppId) -> Result<BTreeMap<String, f64>> {
        let job = self.call(GetJob(app)).await?;
        let mut results = ResultStream::new(SubmittedJob::new(self, app, &job), 0, false);
        let mut micros = vec![Vec::new(); job.steps.len()];
        while let Some(result) = results.next_result().await? {
            if result.producer == Producer::Task && result.succeeded {
                micros[result.step].push(result.task.outcome.micros);
            }
        }
        let steps = job.steps.iter().zip(micros).filter(|(_, micros)| !micros.is_empty());
        let median = |mut micros: Vec<u64>| {
            let middle = micros.len() / 2;
            *micros.select_nth_unstable(middle).1 as f64 / 1e6
        };
        Ok(steps.map(|(step, micros)| (step.name.clone(), median(micros))).collect())
    }
}
