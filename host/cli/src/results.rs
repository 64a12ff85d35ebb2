//! `fetch` and `logs`: an application's results, at any time after it was submitted.

use std::path::PathBuf;

use creel_client::{Destination, Show, Wants};
use creel_model::wire::user::{GetJob, GetStatus, WhoAmI};
use creel_model::{AppId, AppState, Result, refuse};

use crate::{attend::Attendance, cluster::Profile, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print an application's standard output, and write its outputs under the current folder
    Fetch(Fetch),
    /// Show what an application or one of its tasks has printed
    Logs(Logs),
}

#[derive(clap::Args)]
pub struct Fetch {
    id: AppId,
    /// Take what there is so far of an application that has not ended
    #[arg(long)]
    partial: bool,
    /// Take what failed tasks left instead, into a folder for each task's index
    #[arg(long, requires = "into")]
    failed: bool,
    /// Write under this folder
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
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

impl Command {
    pub async fn run(self, profile: &Profile) -> Result<()> {
        let (Self::Fetch(Fetch { id, .. }) | Self::Logs(Logs { id, .. })) = self;
        let run = async |cluster: &_| match self {
            Self::Fetch(fetch) => fetch.run(Attendance::new(cluster)).await,
            Self::Logs(logs) => logs.run(Attendance::new(cluster)).await,
        };
        profile.with_app(id, run).await
    }
}

impl Fetch {
    async fn run(self, Attendance { client, mut console, .. }: Attendance<'_>) -> Result<()> {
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
            let (count, problems) = client.salvage(app, files).await?;
            terminal::say(format!("failed tasks fetched: {count}"));
            return terminal::none_of(problems);
        }
        // One that has just been killed may still be handing in its last output.
        let wants =
            Wants { follow: ended, stdout: Show::Once, files: Some(files), ..Wants::default() };
        let summary = client.collect(app, &job, wants, &mut console).await?;
        drop(console);
        let (state, tasks) = (summary.status.state, summary.status.tasks);
        if state != AppState::Succeeded {
            let (done, total) = (tasks.succeeded, tasks.total);
            terminal::say(format!(
                "{app} is incomplete ({state}): {done} of {total} tasks succeeded"
            ));
        }
        terminal::none_of(summary.problems)
    }
}

impl Logs {
    async fn run(self, Attendance { client, mut console, .. }: Attendance<'_>) -> Result<()> {
        let Self { id: app, task, step, follow } = self;
        client.log(app, (step.as_deref(), task), follow, &mut console).await
    }
}
