//! Reusing a task's earlier success: the key that it is stored under, the limits that it must fit,
//! and the folder that keeps the results of embedded runs.
//!
//! Runners and clients work out the same keys with it. It knows no sandbox and no connection.

mod digest;
mod folder;
mod key;
#[cfg(test)]
mod tests;

use std::time::Duration;

use creel_model::{ResultLimits, StoredResult, bounds, codec};

pub use self::folder::ResultFolder;
pub use self::key::{ReadPage, TaskKey, TemplateKey};

/// Whether the run that made `result` kept within `limits`.
pub fn fits(result: &StoredResult, limits: &ResultLimits) -> bool {
    let outcome = &result.outcome;
    limits.fuel.is_none_or(|fuel| outcome.fuel <= fuel)
        && limits.timeout.is_none_or(|timeout| Duration::from_micros(outcome.micros) <= timeout)
        && outcome.peak_memory.max(result.sort_memory) <= limits.memory
        && result.peak_disk <= limits.disk
}

/// Takes as many of the first `answers` as make one reply to a lookup, which is at least one.
pub fn first_batch(
    answers: impl Iterator<Item = Option<StoredResult>>,
) -> Vec<Option<StoredResult>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    let mut blob_bytes = 0;
    for answer in answers.take(bounds::RESULTS_PER_CALL) {
        if let Some(result) = &answer {
            bytes += codec::encoded_len(result);
            blob_bytes = result.all_blobs().fold(blob_bytes, |sum, it| it.size.saturating_add(sum));
        }
        batch.push(answer);
        if bytes >= bounds::RESULT_BYTES || blob_bytes >= bounds::VERIFIED_BYTES {
            break;
        }
    }
    batch
}
