//! An application's files for callers that do not [collect](Client::collect) them into one folder.

use creel_items::stream_place;
use creel_model::index::Lookup;
use creel_model::wire::user::GetJob;
use creel_model::{AppId, Content, Refusal, Result, TaskPath};

use super::observer::StdStream;
use super::stream::{Producer, ResultStream, RunResult};
use super::submitted_job::{OutputEntry, SubmittedJob};
use super::{destination::Destination, writer::OutputWriter};
use crate::client::Client;

/// The file in the job's folder that a successful result's standard output goes to, if there is one.
async fn stdout_file(job: &mut SubmittedJob<'_>, result: &RunResult) -> Result<Option<TaskPath>> {
    let file = job.stream_path(result, StdStream::Stdout).await?.filter(|_| result.succeeded);
    Ok(file.and_then(|file| stream_place(&file.path)))
}

impl Client {
    /// Gives `each` the files that [`Self::collect`] would write for outputs, standard output and
    /// parts, and the folders, which have no content.
    pub async fn outputs(
        &self,
        app: AppId,
        follow: bool,
        mut each: impl AsyncFnMut(&TaskPath, Option<&Content>) -> Result<()>,
    ) -> Result<()> {
        let job = self.call(GetJob(app)).await?;
        let mut results = ResultStream::new(SubmittedJob::new(self, app, &job), 0, follow);
        while let Some(result) = results.next_result().await? {
            if let Some(path) = stdout_file(&mut results.job, &result).await? {
                each(&path, Some(&result.task.outcome.stdout)).await?;
            }
            let each = async |entry: OutputEntry<'_>| each(entry.path, entry.content).await;
            results.job.outputs(result.task.name.id, result.output_files(), each).await?;
        }
        Ok(())
    }

    /// Returns the file that [`Self::collect`] would write at `path`, if there is one.
    pub async fn output(
        &self,
        app: AppId,
        path: &TaskPath,
        follow: bool,
    ) -> Result<Option<Content>> {
        let job = self.call(GetJob(app)).await?;
        let submitted = SubmittedJob::new(self, app, &job);
        // A journal's summaries do not name the files that standard output goes to.
        let mut results = match job.steps.iter().any(|step| step.delivery.stdout.is_some()) {
            true => ResultStream::new(submitted, 0, follow),
            false => ResultStream::search(submitted, Lookup::Output(path.clone()), follow),
        };
        let mut found = None;
        while let Some(result) = results.next_result().await? {
            if stdout_file(&mut results.job, &result).await?.as_ref() == Some(path) {
                found = Some(result.task.outcome.stdout.clone());
            }
            let files = result.output_files().iter().filter(|file| file.path.contains(path));
            let note = async |entry: OutputEntry<'_>| {
                if entry.path == path {
                    found = entry.content.cloned();
                }
                Ok(())
            };
            results.job.outputs(result.task.name.id, &Vec::from_iter(files.cloned()), note).await?;
        }
        Ok(found)
    }

    /// Writes what each failed task left into the folder `[STEP/]INDEX`: its `stdout`, its `stderr`
    /// and any outputs. Returns how many tasks had failed, and what could not be written.
    pub async fn fetch_failed(
        &self,
        app: AppId,
        into: Destination,
    ) -> Result<(usize, Vec<Refusal>)> {
        let job = self.call(GetJob(app)).await?;
        let mut results = ResultStream::new(SubmittedJob::new(self, app, &job), 0, false);
        let mut writer = OutputWriter::new(self, app, &job, into);
        let mut count = 0;
        let written = async {
            while let Some(result) = results.next_result().await? {
                let outcome = &result.task.outcome;
                if result.producer == Producer::Master || outcome.failure.is_none() {
                    continue;
                }
                count += 1;
                let name = &result.task.name;
                let folder: TaskPath =
                    format!("{}/{}", job.steps[result.step].name, name.index).parse()?;
                for (file, content) in [("stdout", &outcome.stdout), ("stderr", &outcome.stderr)] {
                    writer.write_inside(&folder.join(&file.parse()?), Some(content)).await;
                }
                let write = async |entry: OutputEntry<'_>| {
                    writer.write_inside(&folder.join(entry.path), entry.content).await;
                    Ok(())
                };
                results.job.outputs(name.id, &outcome.outputs, write).await?;
            }
            Result::<()>::Ok(())
        };
        let written = written.await;
        let (problems, _) = writer.finish().await;
        written.map(|()| (count, problems))
    }
}
