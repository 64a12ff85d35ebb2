//! The part files of a MapReduce's result, which are held back until all of them are known to count.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::{AppState, Content, Job, JobKind, JobOption, StepRole, part_file_name, refusal};

use super::stream::RunResult;
use super::submitted_step::DeclaredPath;
use super::writer::{IfExists, OutputWriter};
use crate::mapreduce::replaces_parts;

#[derive(Default)]
pub struct PartFiles {
    /// The standard output of each task of a MapReduce's last step, by its step and its position there.
    parts: BTreeMap<usize, BTreeMap<u64, Content>>,
    /// The steps in which a task has failed.
    failed: BTreeSet<usize>,
}

impl PartFiles {
    /// Takes out of the result of a map or a reduce the streams that are not to be printed. Standard
    /// output is a part file if the task is in the last step. Standard error is printed only if the task
    /// failed.
    pub fn take(&mut self, job: &Job, result: &mut RunResult) {
        let stdout = std::mem::take(&mut result.task.outcome.stdout);
        if !result.succeeded {
            self.failed.insert(result.step);
            return;
        }
        result.task.outcome.stderr = Content::default();
        if job.parts_folder(result.step).is_some() {
            self.parts.entry(result.step).or_default().insert(result.position, stdout);
        }
    }

    /// Writes the parts of each MapReduce that succeeded, in an application that ended in `state`.
    pub async fn write(mut self, job: &Job, state: AppState, writer: &mut OutputWriter<'_>) {
        for (position, step) in job.steps.iter().enumerate() {
            let Some(folder) = job.parts_folder(position) else { continue };
            let parts = self.parts.remove(&position).unwrap_or_default();
            let first = position - usize::from(job.role(position) == StepRole::Reduces);
            let has_failure = self.failed.range(first..=position).next().is_some();
            let is_whole = !has_failure && !parts.is_empty() && parts.len() as u64 == step.tasks;
            let failed_elsewhere = state == AppState::Failed && job.kind == JobKind::Tasks;
            if state == AppState::Succeeded || (failed_elsewhere && is_whole) {
                let replaces = replaces_parts(job.kind, step.template.invocation.mode);
                write_folder(folder, parts, replaces, writer).await;
            }
        }
    }
}

/// With `replaces`, the further parts that an earlier run left are removed.
async fn write_folder(
    folder: &str,
    mut parts: BTreeMap<u64, Content>,
    replaces: bool,
    writer: &mut OutputWriter<'_>,
) {
    // A job with no input and no reducers has no task, and its result is one empty file.
    parts.entry(1).or_default();
    let path = |number| format!("{folder}/{}", part_file_name(number));
    for stray in (parts.len() as u64..).map(path) {
        if !writer.destination.exists(&stray) {
            break;
        }
        if !replaces || !writer.destination.remove(&stray) {
            return writer.record(Err(refusal!(
                Invalid,
                "{stray} is from another job, and would be taken for a part of this one\n\
                 help: remove {folder}, or fetch into another folder with {}",
                JobOption("into")
            )));
        }
    }
    for (position, content) in parts {
        let path = DeclaredPath::whole(&path(position - 1));
        writer.write_stream(&path, &content, None, IfExists::Replace).await;
    }
}
