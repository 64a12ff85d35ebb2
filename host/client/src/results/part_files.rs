//! The part files of a MapReduce's result, which are held back until the job has succeeded.

use std::collections::BTreeMap;

use creel_model::{Content, Job, JobKind, JobOption, refusal};

use super::stream::RunResult;
use super::writer::{IfExists, OutputWriter};
use crate::spec::part_file_name;

/// The standard output of each task of the last step, by the task's position there.
#[derive(Default)]
pub struct PartFiles(BTreeMap<u64, Content>);

impl PartFiles {
    /// Takes out of `result` the streams that are not to be printed. Standard output is a part file
    /// if the task is in the last step. Standard error is printed only if the task failed.
    pub fn take(&mut self, job: &Job, result: &mut RunResult) {
        let stdout = std::mem::take(&mut result.task.outcome.stdout);
        if result.succeeded {
            result.task.outcome.stderr = Content::default();
            if result.step + 1 == job.steps.len() {
                self.0.insert(result.position, stdout);
            }
        }
    }

    pub async fn write(self, job: &Job, writer: &mut OutputWriter<'_>) {
        let folder = job.steps.last().and_then(|last| last.delivery.stdout.as_ref());
        let Some(folder) = folder.filter(|_| job.kind == JobKind::MapReduce) else { return };
        // A job with no input and no reducers has no task, and its result is one empty file.
        let files = if self.0.is_empty() { [(1, Content::default())].into() } else { self.0 };
        let path = |number| format!("{folder}/{}", part_file_name(number));
        let stray = path(files.len() as u64);
        if writer.exists(&stray) {
            return writer.record(Err(refusal!(
                Invalid,
                "{stray} is from another job, and would be taken for a part of this one\n\
                 help: remove {folder}, or fetch into another folder with {}",
                JobOption("into")
            )));
        }
        for (position, content) in files {
            writer.write_stream(&path(position - 1), &content, None, IfExists::Replace).await;
        }
    }
}
