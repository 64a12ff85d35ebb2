//! Looks up the tasks that a master has queued, many in one call.

use std::sync::Arc;

use creel_model::bounds::BATCH_BLOBS;
use creel_model::{
    Blob, CacheMode, Feed, Outcome, ResultKey, ResultLimits, StoredResult, Visibility,
};
use creel_sandbox::yield_if_due;

use super::{find, limits_of, restore, template_key};
use crate::app::PreparedTemplate;
use crate::container::{executor::TaskExecutor, task::TaskSpec};

pub enum Lookup {
    Hit(Box<Outcome>),
    /// The task must run, and its success is stored under this key.
    Miss(ResultKey),
    /// The task must run, and nothing is stored.
    NoKey,
}

/// The answers to a container's last lookup. A task finds its answer by its key and not by its id,
/// since a master may give two tasks one id.
#[derive(Default)]
pub struct QueueLookups {
    /// The answers, in the order of their tasks in the queue.
    answers: Vec<Answer>,
    limits: Option<ResultLimits>,
}

struct Answer {
    key: ResultKey,
    result: Option<StoredResult>,
    inputs: Vec<(Blob, Visibility)>,
}

impl QueueLookups {
    /// Looks up the task that is to run now. If that takes a call, it covers the next tasks too.
    pub async fn look_up(
        &mut self,
        executor: &TaskExecutor,
        prepared: &Arc<PreparedTemplate>,
        spec: &TaskSpec<'_>,
    ) -> Lookup {
        let app = &executor.app.client;
        let Some(shared) = template_key(executor, spec).await else { return Lookup::NoKey };
        // A user's own master, which is what gets whole outputs, could name kept outputs that are
        // not its application's.
        let is_unproven =
            prepared.template.whole_outputs && matches!(spec.feed(), Some(Feed::Merge { .. }));
        if is_unproven || prepared.template.stdin_on_demand {
            return Lookup::NoKey;
        }
        let Ok(task) = shared.task(spec.own, app).await else { return Lookup::NoKey };
        let key = task.key;
        if spec.mode().cache == CacheMode::Replace {
            self.answers.clear();
            return Lookup::Miss(key);
        }
        let limits = limits_of(executor, spec);
        let is_answered = |answer: &Answer| answer.key == key;
        if self.limits != Some(limits) || !self.answers.iter().any(is_answered) {
            let mut tasks = vec![task];
            let mut inputs = vec![Vec::new()];
            for next in executor.mailbox.upcoming_tasks(prepared) {
                if let Ok(task) = shared.task(&next, app).await {
                    tasks.push(task);
                    inputs.push(next.input_blobs().collect());
                }
                yield_if_due().await;
            }
            let found = find(app, &tasks, limits).await.into_iter().zip(tasks).zip(inputs);
            self.answers = Vec::new();
            for ((result, task), inputs) in found {
                self.answers.push(Answer { key: task.key, result, inputs });
            }
            self.limits = Some(limits);
        }
        let answer = self.answers.iter().find(|answer| is_answered(answer));
        let Some(result) = answer.and_then(|answer| answer.result.clone()) else {
            return Lookup::Miss(key);
        };
        restore(app, spec, result).await.map_or(Lookup::Miss(key), |it| Lookup::Hit(it.into()))
    }

    /// The inputs of the tasks after this one that are known to have to run, up to one batch.
    pub fn inputs_of_misses_after(&self, key: ResultKey) -> Option<Vec<(Blob, Visibility)>> {
        let position = self.answers.iter().position(|answer| answer.key == key)?;
        let misses = self.answers[position + 1..].iter().filter(|answer| answer.result.is_none());
        Some(misses.flat_map(|miss| miss.inputs.iter().copied()).take(BATCH_BLOBS).collect())
    }
}
