//! Reuse for a plain program, whose standard input may still be with its user.
//!
//! That input may be a pipe that never ends, so it is fetched only if the program is known to read
//! it. A run that left it alone is stored under a key with no input. A run that read it leaves a
//! marker there, and is stored under the key with that input.

use creel_model::{CacheMode, Content, Invocation, Outcome, StoredResult};
use creel_reuse::TaskKey;

use super::{find, limits_of, restore, result_of, save, template_key};
use crate::container::task::{FinishedTask, StdinUse, TaskSpec};
use crate::container::{executor::TaskExecutor, stdin};
use crate::upload::DeferredUploads;

/// Returns the stored outcome that stands in for running the program, if there is one.
pub async fn find_program(executor: &TaskExecutor, spec: &TaskSpec<'_>) -> Option<Outcome> {
    if spec.mode().cache == CacheMode::Replace {
        return None;
    }
    let app = &executor.app.client;
    let mut result = find_with(executor, spec, None).await?;
    if result.reads_stdin {
        result = find_with(executor, spec, Some(stdin::fetch(app).await.ok()?)).await?;
    }
    restore(app, spec, result).await
}

pub async fn save_program(
    executor: &TaskExecutor,
    spec: &TaskSpec<'_>,
    finished: &FinishedTask,
    uploads: &DeferredUploads,
) -> Option<()> {
    let app = &executor.app.client;
    let result = result_of(app, spec.logs, &finished.outcome, uploads).await?;
    let key = key_with(executor, spec, None).await?.key;
    let results = match &finished.stdin {
        StdinUse::Untouched => vec![(key, result)],
        StdinUse::Awaited => return None,
        StdinUse::Read(content) => {
            let marker = StoredResult { reads_stdin: true, ..StoredResult::default() };
            let whole = key_with(executor, spec, Some(content.clone())).await?.key;
            vec![(whole, result), (key, marker)]
        }
    };
    save(app, results).await;
    Some(())
}

async fn find_with(
    executor: &TaskExecutor,
    spec: &TaskSpec<'_>,
    stdin: Option<Content>,
) -> Option<StoredResult> {
    let task = key_with(executor, spec, stdin).await?;
    find(&executor.app.client, &[task], limits_of(executor, spec)).await.pop()?
}

async fn key_with(
    executor: &TaskExecutor,
    spec: &TaskSpec<'_>,
    stdin: Option<Content>,
) -> Option<TaskKey> {
    let own = Invocation { stdin, ..Invocation::default() };
    template_key(executor, spec).await?.task(&own, &executor.app.client).await.ok()
}
