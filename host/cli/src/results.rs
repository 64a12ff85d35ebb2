//! `fetch` and `logs`: an application's results, at any time after it was submitted.

use std::path::{Path, PathBuf};

use creel_client::{CollectOptions, Destination, LogError, ReportFormat, Show};
use creel_model::wire::user::{GetJob, GetStatus, WhoAmI};
use creel_model::{AppId, AppState, AppStatus, Refusal, Result, refusal, refuse};

use crate::{cluster::Profile, follow::Follower, report, terminal};

#[derive(clap::Args)]
pub struct Fetch {
    id: AppId,
    /// Take what there is of an application that has not ended or has failed, and exit 0
    #[arg(long)]
    partial: bool,
    /// Take what failed tasks left instead, into a folder for each task's index
    #[arg(long, requires = "into")]
    failed: bool,
    /// Write under this folder
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Write a row for each task to this .csv or .jsonl file too
    #[arg(long, value_name = "FILE", conflicts_with = "failed", value_parser = report_path)]
    report: Option<String>,
}

fn report_path(path: &str) -> Result<String> {
    ReportFormat::of_path(path).map(|_| path.into())
}

#[derive(clap::Args)]
pub struct Logs {
    id: AppId,
    /// Only the task with this index
    #[arg(long, value_name = "N")]
    task: Option<u64>,
    /// The step of a workflow that the task is in
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Go on until it ends
    #[arg(long, short)]
    follow: bool,
}

impl Fetch {
    pub async fn run(self, profile: &Profile) -> Result<u8> {
        profile.with_app(self.id, async |cluster| self.fetch(Follower::new(cluster)).await).await
    }

    async fn fetch(self, Follower { client, mut console, .. }: Follower<'_>) -> Result<u8> {
        let app = self.id;
        let (status, job, user) = tokio::try_join!(
            client.call(GetStatus(app)),
            client.call(GetJob(app)),
            client.call(WhoAmI)
        )?;
        let ended = status.state.has_ended();
        if !ended && !self.partial && !self.failed {
            refuse!(
                Invalid,
                "{app} has not ended\n\
                 help: `creel wait {app}` waits for it, and `--partial` fetches what has finished"
            );
        }
        let files = Destination::open(&self.into.unwrap_or_default(), status.user == user.name)?;
        if self.failed {
            let (count, problems) = client.fetch_failed(app, files).await?;
            terminal::say(format!("failed tasks fetched: {count}"));
            return terminal::none_of(problems).map(|()| 0);
        }
        // An application that has just been killed may still be handing in its last output.
        let options = CollectOptions {
            follow: ended,
            stdout: Show::Once,
            files: Some(files),
            ..CollectOptions::default()
        };
        let summary = client.collect(app, &job, options, &mut console).await?;
        drop(console);
        if let Some(report) = &self.report {
            client.write_report(app, &mut Destination::open(Path::new(""), true)?, report).await?;
        }
        let AppStatus { state, tasks, .. } = summary.status;
        if state != AppState::Succeeded {
            let (done, total) = (tasks.succeeded, tasks.total);
            terminal::say(format!(
                "{app} is incomplete ({state}): {done} of {total} tasks succeeded"
            ));
        }
        report::report_kept(&summary);
        terminal::none_of(summary.problems)?;
        Ok(summary.status.ending.filter(|_| !self.partial).map_or(0, |ending| ending.exit_code))
    }
}

impl Logs {
    pub async fn run(self, profile: &Profile) -> Result<()> {
        let Self { id: app, task, step, follow } = self;
        let show = async |cluster: &_| {
            let Follower { client, mut console, .. } = Follower::new(cluster);
            client
                .log(app, (step.as_deref(), task), follow, &mut console)
                .await
                .map_err(with_advice)
        };
        profile.with_app(app, show).await
    }
}

/// Words a [`LogError`] with the flag or the command that would help.
fn with_advice(error: LogError) -> Refusal {
    match error {
        LogError::UnknownStep { steps } => {
            refusal!(NotFound, "which step?\nhelp: give `--step` one of: {}", steps.join(", "))
        }
        LogError::UnknownTask { app, index } => {
            refusal!(NotFound, "{app} has no task {index}\nhelp: `creel tasks {app}` lists them")
        }
        LogError::Refused(refusal) => refusal,
    }
}
