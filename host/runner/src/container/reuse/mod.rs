//! Takes a stored result in place of running a task, and stores the successes of those that ran.
//!
//! Nothing here can fail a task. Whatever goes wrong makes a miss, or leaves a result unsaved.

mod kept;
mod program;
mod queue;

use std::collections::BTreeSet;

use creel_model::bounds::{AUTHORIZED_BLOBS, RESULT_BYTES, RESULTS_PER_CALL};
use creel_model::wire::blob::Authorize;
use creel_model::wire::reuse::{FindResults, SaveResults};
use creel_model::wire::shuffle::ReadObject;
use creel_model::{Blob, Feed, Outcome, Result, ResultKey, ResultLimits, StoredResult, codec};
use creel_reuse::{TaskKey, TemplateKey};
use creel_rpc::Calls;
use creel_sandbox::stdio::TaskLogs;

pub use self::program::{find_program, save_program};
pub use self::queue::{Lookup, QueueLookups};
use super::{executor::TaskExecutor, task::TaskSpec};
use crate::daemon::{AppClient, retry_transient};
use crate::upload::DeferredUploads;

/// Returns what the keys of a task's template share, unless its results cannot be reused.
async fn template_key<'a>(executor: &TaskExecutor, spec: &TaskSpec<'a>) -> Option<&'a TemplateKey> {
    let TaskExecutor { app, permit, .. } = executor;
    let make = || async {
        let secrets = if permit.has_secrets { app.secrets().await.ok()? } else { &[] };
        let versions =
            Vec::from_iter(secrets.iter().map(|(name, it)| (name.clone(), it.version())));
        let is_allowed = |address: &str| permit.allows(address);
        let key = TemplateKey::new(&spec.prepared.template, &versions, is_allowed, &app.client);
        let key = key.await.ok()?;
        authorize(&app.client, key.blobs().iter().copied().collect()).await.ok()?;
        Some(Box::new(key))
    };
    spec.prepared.key.get_or_init(make).await.as_deref()
}

/// Checks that the application may read `blobs`. A master that only knows their hashes could
/// otherwise get what another application made of them.
async fn authorize(app: &AppClient, blobs: BTreeSet<Blob>) -> Result<()> {
    let manager = app.daemon.manager();
    for some in Vec::from_iter(blobs).chunks(AUTHORIZED_BLOBS) {
        retry_transient(|| manager.call(Authorize { app: app.id, blobs: some.to_vec() })).await?;
    }
    Ok(())
}

fn limits_of(executor: &TaskExecutor, spec: &TaskSpec<'_>) -> ResultLimits {
    let limits = executor.limits(spec);
    let resource = executor.container.resource;
    ResultLimits {
        fuel: limits.fuel(),
        timeout: limits.timeout(),
        memory: resource.memory,
        disk: resource.disk,
    }
}

/// Looks tasks up, and returns an answer for each of the first few. After an error, all are misses.
async fn find(
    app: &AppClient,
    tasks: &[TaskKey],
    limits: ResultLimits,
) -> Vec<Option<StoredResult>> {
    let manager = app.daemon.manager();
    let found = async {
        let blobs = BTreeSet::from_iter(tasks.iter().flat_map(|task| task.blobs.iter().copied()));
        authorize(app, blobs).await?;
        let keys = Vec::from_iter(tasks.iter().map(|task| task.key));
        retry_transient(|| manager.call(FindResults { app: app.id, keys: keys.clone(), limits }))
            .await
    };
    found.await.unwrap_or_else(|_| vec![None; tasks.len()])
}

/// Makes a stored result the outcome of a task, unless the task must run after all.
async fn restore(app: &AppClient, spec: &TaskSpec<'_>, result: StoredResult) -> Option<Outcome> {
    // Opening the object shows that the queue may read it, and that it has not changed.
    if let Some(Feed::Object(object, range)) = spec.feed() {
        let manager = app.daemon.manager();
        let read = ReadObject { app: app.id, object: object.clone(), offset: range.start };
        retry_transient(|| manager.open(read.clone())).await.ok()?;
    }
    let mut outcome = Outcome { started: creel_os::now().0, cached: true, ..result.outcome };
    if let Some(kept) = outcome.flow.as_mut().and_then(|flow| flow.kept.as_mut()) {
        *kept = kept::restore(app, result.kept.as_ref()?, kept.0).await?;
    }
    Some(outcome)
}

/// Returns what is to be stored of a task that has run, if it may be reused.
pub async fn result_of(
    app: &AppClient,
    logs: &TaskLogs,
    outcome: &Outcome,
    uploads: &DeferredUploads,
) -> Option<StoredResult> {
    if outcome.failure.is_some() || logs.met_a_limit() {
        return None;
    }
    let mut result = StoredResult {
        outcome: outcome.clone(),
        peak_disk: logs.quota.peak(),
        blobs: BTreeSet::from_iter(uploads.named.iter().copied()).into_iter().collect(),
        ..StoredResult::default()
    };
    if let Some((id, size)) = outcome.flow.as_ref().and_then(|flow| flow.kept) {
        result.kept = Some(kept::store(app, id, size).await.ok()?);
    }
    result.is_storable().then_some(result)
}

/// Stores results whose blobs are durable.
pub async fn save(app: &AppClient, results: Vec<(ResultKey, StoredResult)>) {
    let manager = app.daemon.manager();
    let mut rest = results.into_iter().peekable();
    while rest.peek().is_some() {
        let mut call = SaveResults { app: app.id, results: Vec::new() };
        let mut bytes = 0;
        while let Some(result) =
            rest.next_if(|_| bytes < RESULT_BYTES && call.results.len() < RESULTS_PER_CALL)
        {
            bytes += codec::encoded_len(&result);
            call.results.push(result);
        }
        if let Err(refusal) = retry_transient(|| manager.call(call.clone())).await {
            tracing::debug!(app = %app.id, "results were not saved for reuse: {refusal}");
        }
    }
}
