//! From what a task left to an outcome that may be reported, which is once its blobs are durable.

use creel_model::{Doing, Outcome, Refusal};
use futures::{StreamExt, channel::mpsc::Receiver};

use super::{Aftermath, Order, Worker, error, spoil, verdict};
use crate::logs::{Logs, Which};
use crate::shipment::{self, Later, Shipment};
use crate::{bounds, workdir};

/// A task's id and outcome, and what has yet to be stored of that.
pub type Finished = (u64, Outcome, Later);

impl Worker {
    /// Adds what the task printed and wrote to its outcome, once all of that is stored or in `later`.
    pub(super) async fn gather(&self, order: &Order<'_>, over: &mut Aftermath, later: &mut Later) {
        let (outcome, declared) = (&mut over.outcome, order.outputs());
        self.gather_logs(order.logs, outcome, later).await;
        let Some((workdir, _)) = over.files.as_ref().filter(|_| !declared.is_empty()) else {
            return;
        };
        let (files, whole) = ((workdir, &over.edits), order.recipe.template.whole_outputs);
        let found =
            match Box::pin(workdir::collect(&self.app, files, &declared, whole, later)).await {
                Ok(found) => found,
                Err(refusal) => return spoil(outcome, order.error(refusal)),
            };
        outcome.outputs = found.outputs;
        // A master's outputs are its tasks' to write.
        match (found.cut, found.missing.filter(|_| !self.container.master)) {
            (Some(path), _) => spoil(outcome, self.terms(order).cut_output(&path)),
            (None, Some(_)) if order.logs.quota.was_refused() => {
                spoil(outcome, self.terms(order).out_of_disk());
            }
            (None, Some(path)) => spoil(outcome, verdict::missing(&path)),
            (None, None) => {}
        }
    }

    pub(super) async fn gather_logs(&self, logs: &Logs, outcome: &mut Outcome, later: &mut Later) {
        for which in [Which::Stdout, Which::Stderr] {
            let stored = async {
                let mut shipment = Shipment::new(&self.app);
                let printed = logs.whole(which).doing(|| "keep what the task printed")?;
                let content = shipment.printed(printed).await?;
                shipment.finish(later).await.map(|()| content)
            };
            match (stored.await, which) {
                (Ok(content), Which::Stdout) => outcome.stdout = content,
                (Ok(content), Which::Stderr) => outcome.stderr = content,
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
            let blobs = Vec::from_iter(batch.iter().flat_map(|(.., later)| later.blobs.clone()));
            let is_stored = shipment::upload(&self.app, &blobs).await.is_ok();
            for (task, mut outcome, later) in batch {
                // A refusal, such as a quota's, may be about another task's blobs.
                if !is_stored && let Err(refusal) = shipment::upload(&self.app, &later.blobs).await
                {
                    lose_blobs(&mut outcome, &later, refusal);
                }
                self.mailbox.finish(task, outcome);
            }
        }
    }
}

fn lose_logs(outcome: &mut Outcome, refusal: Refusal) {
    match &mut outcome.failure {
        Some(failure) => failure.message.insert_str(0, "what it printed could not be stored, and "),
        None => spoil(outcome, error(refusal)),
    }
}

fn lose_blobs(outcome: &mut Outcome, later: &Later, refusal: Refusal) {
    let streams = [&mut outcome.stdout, &mut outcome.stderr].into_iter();
    match streams.filter(|stream| later.holds(stream)).map(std::mem::take).count() {
        0 => spoil(outcome, error(refusal)),
        _ => lose_logs(outcome, refusal),
    }
    outcome.outputs.clear();
}
