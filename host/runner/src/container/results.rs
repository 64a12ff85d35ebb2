//! Turns what a task left into an outcome, and reports that once the outcome's blobs are durable.

use std::time::Duration;

use creel_model::{Context, Outcome, Refusal, ResultKey, StoredResult, units::MIB};
use creel_sandbox::stdio::{StdStream, TaskLogs};
use futures::{StreamExt, channel::mpsc::Receiver};

use super::failure::{self, fail_if_successful};
use super::task::{FinishedTask, TaskSpec};
use super::{executor::TaskExecutor, mailbox::Mailbox, reuse};
use crate::upload::{self, DeferredUploads, Uploader};
use crate::{bounds, daemon::AppClient, workdir};

/// An upload costs two syncs and a commit, whatever its size. So while more tasks are queued, one
/// of less than [`GATHER_BYTES`] waits up to this long for theirs.
const GATHER_TIME: Duration = Duration::from_millis(50);
const GATHER_BYTES: u64 = 4 * MIB;

/// A task that has finished, and what has yet to be stored of it.
#[derive(Default)]
pub struct UnreportedTask {
    pub id: u64,
    pub outcome: Outcome,
    pub deferred: DeferredUploads,
    /// The result to save for reuse, once its blobs are durable.
    pub result: Option<Box<(ResultKey, StoredResult)>>,
}

impl UnreportedTask {
    /// A task that did not run, and so has nothing to store.
    pub fn without_run(id: u64, outcome: Outcome) -> Self {
        Self { id, outcome, ..Self::default() }
    }
}

/// Adds what the task printed and wrote to its outcome, once all of that is stored or in
/// `deferred`.
pub async fn gather(
    executor: &TaskExecutor,
    spec: &TaskSpec<'_>,
    finished: &mut FinishedTask,
    deferred: &mut DeferredUploads,
) {
    let (outcome, declared) = (&mut finished.outcome, spec.outputs());
    let app = &executor.app.client;
    gather_logs(app, spec.logs, outcome, deferred).await;
    let Some((workdir, _)) = finished.files.as_ref().filter(|_| !declared.is_empty()) else {
        return;
    };
    let (files, whole) = ((workdir, &finished.edits), spec.prepared.template.whole_outputs);
    let found = match Box::pin(workdir::collect(app, files, &declared, whole, deferred)).await {
        Ok(found) => found,
        Err(refusal) => return fail_if_successful(outcome, spec.error(refusal)),
    };
    outcome.outputs = found.outputs;
    // A master's declared outputs are written by its tasks, so it is not missing any.
    match (found.incomplete, found.missing.filter(|_| !executor.container.master)) {
        (Some(path), _) => {
            fail_if_successful(outcome, executor.limits(spec).incomplete_output(&path))
        }
        (None, Some(_)) if spec.logs.quota.was_refused() => {
            fail_if_successful(outcome, executor.limits(spec).out_of_disk());
        }
        (None, Some(path)) => fail_if_successful(outcome, failure::missing(&path)),
        (None, None) => {}
    }
}

pub async fn gather_logs(
    app: &AppClient,
    logs: &TaskLogs,
    outcome: &mut Outcome,
    deferred: &mut DeferredUploads,
) {
    for which in [StdStream::Stdout, StdStream::Stderr] {
        let stored = async {
            let mut uploader = Uploader::new(app);
            let printed = logs.whole(which).context(|| "keep what the task printed")?;
            let content = uploader.printed(printed).await?;
            uploader.finish(deferred).await.map(|()| content)
        };
        match (stored.await, which) {
            (Ok(content), StdStream::Stdout) => outcome.stdout = content,
            (Ok(content), StdStream::Stderr) => outcome.stderr = content,
            (Err(refusal), _) => {
                logs.quota.record_if_machine_fault(&refusal);
                lose_logs(outcome, refusal);
            }
        }
    }
}

fn is_small_upload(batch: &[UnreportedTask]) -> bool {
    let bytes = batch.iter().map(|task| task.deferred.bytes()).sum();
    batch.len() < bounds::UNREPORTED_TASKS && (1..GATHER_BYTES).contains(&bytes)
}

/// Reports outcomes in order. Tasks that finish during one upload share the next upload.
pub async fn report(app: &AppClient, mailbox: &Mailbox, finished: Receiver<UnreportedTask>) {
    let mut batches = finished.ready_chunks(bounds::UNREPORTED_TASKS);
    while let Some(mut batch) = batches.next().await {
        if is_small_upload(&batch) {
            let gather = async {
                while mailbox.has_queued() && is_small_upload(&batch) {
                    let Some(more) = batches.next().await else { break };
                    batch.extend(more);
                }
            };
            Box::pin(tokio::time::timeout(GATHER_TIME, gather)).await.ok();
        }
        let blobs = Vec::from_iter(batch.iter().flat_map(|task| task.deferred.blobs.clone()));
        let is_stored = upload::upload(app, &blobs).await.is_ok();
        let mut results = Vec::new();
        for UnreportedTask { outcome, deferred, result, .. } in &mut batch {
            // The batch's refusal, such as a quota's, may be about another task's blobs, so each
            // task tries alone.
            if !is_stored && let Err(refusal) = upload::upload(app, &deferred.blobs).await {
                lose_blobs(outcome, deferred, refusal);
            } else {
                results.extend(result.take().map(|boxed| *boxed));
            }
        }
        if !results.is_empty() {
            Box::pin(reuse::save(app, results)).await;
        }
        batch.into_iter().for_each(|task| mailbox.finish(task.id, task.outcome));
    }
}

fn lose_logs(outcome: &mut Outcome, refusal: Refusal) {
    match &mut outcome.failure {
        Some(failure) => failure.message.insert_str(0, "what it printed could not be stored, and "),
        None => fail_if_successful(outcome, failure::from_refusal(refusal)),
    }
}

fn lose_blobs(outcome: &mut Outcome, deferred: &DeferredUploads, refusal: Refusal) {
    let streams = [&mut outcome.stdout, &mut outcome.stderr].into_iter();
    match streams.filter(|stream| deferred.holds(stream)).map(std::mem::take).count() {
        0 => fail_if_successful(outcome, failure::from_refusal(refusal)),
        _ => lose_logs(outcome, refusal),
    }
    outcome.outputs.clear();
}
