//! Shows the standard streams of an application, or of one of its tasks.

use creel_model::index::Lookup;
use creel_model::journal::TaskResult;
use creel_model::wire::user::{GetJob, LogOf};
use creel_model::{AppId, JobKind, Refusal, Result, StepRole, TaskName, refusal, refuse};

use super::stream::{Producer, ResultEvent, ResultStream};
use super::submitted_job::SubmittedJob;
use super::{collect::CollectOptions, live::LiveOutput, observer::Observer, routes::Show};
use crate::client::Client;

/// Why a log cannot be shown. Each front end has its own way to choose a step and to list tasks,
/// so it may word its own advice. Converting this to a [`Refusal`] gives neutral words.
#[derive(Debug)]
pub enum LogError {
    /// The job has several steps, and none of these names was given.
    UnknownStep {
        steps: Vec<String>,
    },
    UnknownTask {
        app: AppId,
        index: u64,
    },
    Refused(Refusal),
}

impl From<Refusal> for LogError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<LogError> for Refusal {
    fn from(error: LogError) -> Self {
        match error {
            LogError::UnknownStep { steps } => {
                refusal!(NotFound, "which step?\nhelp: give `step` one of: {}", steps.join(", "))
            }
            LogError::UnknownTask { app, index } => {
                refusal!(NotFound, "{app} has no task {index}\nhelp: see the list of its tasks")
            }
            LogError::Refused(refusal) => refusal,
        }
    }
}

impl Client {
    /// Shows both streams of an application, or of the one task that a step and an index name.
    pub async fn log(
        &self,
        app: AppId,
        (step, index): (Option<&str>, Option<u64>),
        follow: bool,
        observer: &mut dyn Observer,
    ) -> Result<(), LogError> {
        let job = self.call(GetJob(app)).await?;
        let mut submitted = SubmittedJob::new(self, app, &job);
        let (index, id) = match (job.kind, index.or(step.map(|_| 1))) {
            (_, None) | (JobKind::Program, Some(1)) => {
                let options = CollectOptions {
                    follow,
                    stdout: Show::Live,
                    stderr: Show::Live,
                    ..Default::default()
                };
                self.collect(app, &job, options, observer).await?;
                return Ok(());
            }
            (JobKind::Program, Some(index)) => return Err(LogError::UnknownTask { app, index }),
            (JobKind::Master, Some(index)) => (index, None),
            (JobKind::Tasks | JobKind::MapReduce, Some(index)) => {
                (index, Some(find_task(&mut submitted, step, index).await?))
            }
        };
        Ok(show_task(submitted, index, id, follow, observer).await?)
    }
}

/// Returns the id of the submitted task with this index.
pub(super) async fn find_task(
    job: &mut SubmittedJob<'_>,
    step: Option<&str>,
    index: u64,
) -> Result<u64, LogError> {
    let steps = &job.job.steps;
    let position = match step {
        None if steps.len() == 1 => Some(0),
        _ => steps.iter().position(|known| Some(known.name.as_str()) == step),
    };
    let Some(position) = position else {
        return Err(LogError::UnknownStep {
            steps: steps.iter().map(|it| it.name.clone()).collect(),
        });
    };
    job.find(position, index).await?.ok_or(LogError::UnknownTask { app: job.app, index })
}

/// Shows a task's output live while it runs, and the rest once it has a result. The `id` of a task
/// of a user's own master is not known beforehand.
async fn show_task(
    mut job: SubmittedJob<'_>,
    index: u64,
    id: Option<u64>,
    follow: bool,
    observer: &mut dyn Observer,
) -> Result<()> {
    let app = job.app;
    let step = id.and_then(|id| job.locate(id)).map_or(0, |(step, _)| step);
    let may_repeat = job.job.role(step) != StepRole::Tasks;
    let is_wanted = |name: &TaskName| id.map_or(name.index == index, |id| name.id == id);
    let of = id.map_or(LogOf::Index(index), LogOf::Task);
    let mut live = LiveOutput::new(job.client, app, [true; 2]);
    let mut results = ResultStream::search(job, Lookup::Task(index), follow);
    let mut found = None;
    let TaskResult { attempts, outcome, .. } = loop {
        match live.show_until(results.next(), observer).await? {
            ResultEvent::Result(result) => {
                if result.producer == Producer::Task && is_wanted(&result.task.name) {
                    found = Some(result.task);
                }
            }
            ResultEvent::AttemptEnded(_) => {}
            // A later batch may hold another result for the task, so only a status ends the search.
            ResultEvent::BatchEnded if may_repeat => {}
            _ if let Some(task) = found.take() => break task,
            ResultEvent::Status(status) if !status.state.has_ended() => live.start(of, follow),
            ResultEvent::BatchEnded | ResultEvent::Status(_) => {}
            ResultEvent::End(status) if !status.state.has_ended() => {
                return live.snapshot(of, observer).await;
            }
            ResultEvent::End(_) if live.has_shown() => return Ok(()),
            ResultEvent::End(_) => {
                refuse!(NotFound, "{app} ended with no result for a task {index}")
            }
        }
    };
    if attempts > 1 {
        live.restart();
    }
    live.finish(of, &outcome, observer).await?;
    observer.flush()
}
