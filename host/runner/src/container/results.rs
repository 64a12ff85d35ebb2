//! From what a task left to an outcome that may be reported, which is once its blobs are durable.

use creel_model::{Doing, Outcome, Refusal};
use creel_sandbox::stdio::{StdStream, TaskLogs};
use futures::{StreamExt, channel::mpsc::Receiver};

use super::{FinishedTask, Order, Worker, error, fail_if_successful, verdict};
use crate::upload::{self, DeferredUploads, Uploader};
use crate::{bounds, workdir};

/// A task's id and outcome, and what has yet to be stored of that.
pub type Finished = (u64, Outcome, DeferredUploads);

impl Worker {
    /// Adds what the task printed and wrote to its outcome, once all of that is stored or in `later`.
    pub(super) async fn gather(
        &self,
        order: &Order<'_>,
        over: &mut FinishedTask,
        deferred: &mut DeferredUploads,
    ) {
        let (outcome, declared) = (&mut over.outcome, order.outputs());
        self.gather_logs(order.logs, outcome, deferred).await;
        let Some((workdir, _)) = over.files.as_ref().filter(|_| !declared.is_empty()) else {
            return;
        };
        let (files, whole) = ((workdir, &over.edits), order.prepared.template.whole_outputs);
        let found =
            match Box::pin(workdir::collect(&self.app.client, files, &declared, whole, deferred))
                .await
            {
                Ok(found) => found,
                Err(refusal) => return fail_if_successful(outcome, order.error(refusal)),
            };
        outcome.outputs = found.outputs;
        // A master's outputs are its tasks' to write.
        match (found.cut, found.missing.filter(|_| !self.container.master)) {
            (Some(path), _) => fail_if_successful(outcome, self.limits(order).cut_output(&path)),
            (None, Some(_)) if order.logs.quota.was_refused() => {
                fail_if_successful(outcome, self.limits(order).out_of_disk());
            }
            (None, Some(path)) => fail_if_successful(outcome, verdict::missing(&path)),
            (None, None) => {}
        }
    }

    pub(super) async fn gather_logs(
        &self,
        logs: &TaskLogs,
        outcome: &mut Outcome,
        deferred: &mut DeferredUploads,
    ) {
        for which in [StdStream::Stdout, StdStream::Stderr] {
            let stored = async {
                let mut uploader = Uploader::new(&self.app.client);
                let printed = logs.whole(which).doing(|| "keep what the task printed")?;
                let content = uploader.printed(printed).await?;
                uploader.finish(deferred).await.map(|()| content)
            };
            match (stored.await, which) {
                (Ok(content), StdStream::Stdout) => outcome.stdout = content,
                (Ok(content), StdStream::Stderr) => outcome.stderr = content,
                (Err(refusal), _) => {
                    logs.quota.note(&refusal);
                    lose_logs(outcome, refusal);
                }
            }
        }
    }

    /// Reports outcomes in order. Those that came during one upload share the next.
    pub(super) async fn report(&self, finished: Receiver<Finished>) {
        let mut batches = finished.ready_chunks(bounds::UNREPORTED_TASKS);
        while let Some(batch) = batches.next().await {
            let blobs =
                Vec::from_iter(batch.iter().flat_map(|(.., deferred)| deferred.blobs.clone()));
            let is_stored = upload::upload(&self.app.client, &blobs).await.is_ok();
            for (task, mut outcome, deferred) in batch {
                // A refusal, such as a quota's, may be about another task's blobs.
                if !is_stored
                    && let Err(refusal) = upload::upload(&self.app.client, &deferred.blobs).await
                {
                    lose_blobs(&mut outcome, &deferred, refusal);
                }
                self.mailbox.finish(task, outcome);
            }
        }
    }
}

fn lose_logs(outcome: &mut Outcome, refusal: Refusal) {
    match &mut outcome.failure {
        Some(failure) => failure.message.insert_str(0, "what it printed could not be stored, and "),
        None => fail_if_successful(outcome, error(refusal)),
    }
}

fn lose_blobs(outcome: &mut Outcome, deferred: &DeferredUploads, refusal: Refusal) {
    let streams = [&mut outcome.stdout, &mut outcome.stderr].into_iter();
    match streams.filter(|stream| deferred.holds(stream)).map(std::mem::take).count() {
        0 => fail_if_successful(outcome, error(refusal)),
        _ => lose_logs(outcome, refusal),
    }
    outcome.outputs.clear();
}
