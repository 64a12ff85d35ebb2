//! Looking at applications, and steering them.

use creel_api::{AppStateJson, AppSummaryJson, TaskJson};
use creel_client::TaskRow;
use creel_model::units::Size;
use creel_model::wire::user::{GetStatus, Kill, ListApps, Remove, SetPriority};
use creel_model::{AppId, AppState, AppStatus, QueueName, Result, TaskCounts, UserName};
use serde::de::{Deserialize, IntoDeserializer};

use crate::advice::CommandLine;
use crate::cluster::{ClusterConnection, Profile};
use crate::terminal::{self, escaped, or_blank, row};
use crate::{embedded, embedded::EmbeddedCluster, report, why};

#[derive(clap::Subcommand)]
pub enum AppCommand {
    /// List applications, newest first
    Ls(Ls),
    /// Show one application
    Status {
        id: AppId,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List an application's tasks
    Tasks {
        id: AppId,
        /// Only those that failed
        #[arg(long)]
        failed: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say why an application waits, or why it failed
    Why { id: AppId },
    /// End applications, keeping the results that are finished
    Kill {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<AppId>,
    },
    /// Remove applications that have ended, and their results
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<AppId>,
    },
    /// Change an application's priority; higher goes first within a queue
    Priority {
        id: AppId,
        #[arg(value_name = "N", allow_negative_numbers = true)]
        priority: i32,
    },
    /// Send a message to an application's master, and print its answer
    Call {
        id: AppId,
        #[arg(allow_hyphen_values = true)]
        message: String,
    },
}

impl AppCommand {
    pub async fn run(self, profile: &Profile) -> Result<()> {
        match self {
            Self::Ls(ls) => ls.run(profile).await,
            Self::Status { id, json } => match profile.call(id, GetStatus(id)).await? {
                status if json => terminal::print_json(&AppSummaryJson::new(status, &CommandLine)),
                status => print_status(&status),
            },
            Self::Tasks { id, failed, json } => {
                let list = async |cluster: &ClusterConnection| {
                    let status = cluster.client.call(GetStatus(id)).await?;
                    Ok((cluster.client.tasks(id, failed, u64::MAX).await?, status))
                };
                let (tasks, status) = profile.with_app(id, list).await?;
                if json {
                    terminal::print_json(&TaskJson::list(tasks, &CommandLine))
                } else {
                    print_tasks(tasks, status.state.has_ended())
                }
            }
            Self::Why { id } => terminal::print(
                profile
                    .with_app(id, async |cluster| why::explain(&cluster.client, id).await)
                    .await?,
            ),
            Self::Kill { ids } => {
                for_each_app(ids, async |id| profile.call(id, Kill(id)).await).await
            }
            Self::Rm { ids } => {
                for_each_app(ids, async |id| {
                    profile.with_app(id, async |cluster| remove(cluster, id).await).await
                })
                .await
            }
            Self::Priority { id, priority } => {
                profile.call(id, SetPriority { app: id, priority }).await
            }
            Self::Call { id, message } => {
                let ask = async |cluster: &ClusterConnection| {
                    cluster.client.ask_master(id, message.into()).await
                };
                let answer = profile.with_app(id, ask).await?;
                terminal::write_out(
                    &[answer.strip_suffix(b"\n").unwrap_or(&answer), b"\n"].concat(),
                )
            }
        }
    }
}

/// Acts on every application, even if some are refused, and then reports the refusals.
async fn for_each_app(ids: Vec<AppId>, act: impl AsyncFn(AppId) -> Result<()>) -> Result<()> {
    let mut refusals = Vec::new();
    for id in ids {
        refusals.extend(act(id).await.err());
    }
    terminal::none_of(refusals)
}

async fn remove(cluster: &ClusterConnection, app: AppId) -> Result<()> {
    cluster.client.call(Remove(app)).await?;
    cluster.embedded.as_ref().map_or(Ok(()), EmbeddedCluster::forget)
}

#[derive(clap::Args)]
pub struct Ls {
    /// Only those in these states: accepted, running, succeeded, failed or killed
    #[arg(long, value_delimiter = ',', value_parser = parse_state)]
    state: Vec<AppState>,
    /// Only this user's
    #[arg(long)]
    user: Option<UserName>,
    /// Only those in this queue, or below it
    #[arg(long)]
    queue: Option<QueueName>,
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_state(text: &str) -> Result<AppState, serde::de::value::Error> {
    AppStateJson::deserialize(text.to_lowercase().into_deserializer()).map(Into::into)
}

impl Ls {
    async fn run(&self, profile: &Profile) -> Result<()> {
        let apps = if profile.file().is_some() {
            let query = ListApps {
                states: self.state.clone(),
                user: self.user.clone(),
                queue: self.queue.clone(),
                before: None,
                limit: self.limit,
            };
            profile.with(async |client| client.list(query).await).await?
        } else {
            let apps = embedded::list().await.into_iter().filter(|app| self.matches(app));
            apps.take(self.limit.unwrap_or(usize::MAX)).collect()
        };
        if self.json {
            let apps = apps.into_iter().map(|app| AppSummaryJson::new(app, &CommandLine));
            return terminal::print_json(&Vec::from_iter(apps));
        }
        let row = |app: &AppStatus| {
            let TaskCounts { total, succeeded, failed, .. } = app.tasks;
            let failed = or_blank((failed > 0).then(|| format!(", {failed} failed")));
            let tasks = format!("{succeeded}/{total}{failed}");
            row![app.id, app.name, app.user, app.queue, app.state, tasks, app.submitted]
        };
        let headings = ["ID", "NAME", "USER", "QUEUE", "STATE", "TASKS", "SUBMITTED"];
        terminal::print_table(headings, apps.iter().map(row))
    }

    fn matches(&self, app: &AppStatus) -> bool {
        (self.state.is_empty() || self.state.contains(&app.state))
            && self.user.as_ref().is_none_or(|user| *user == app.user)
            && self.queue.as_ref().is_none_or(|queue| queue.contains(&app.queue))
    }
}

pub fn describe_counts(status: &AppStatus) -> String {
    let TaskCounts { total, waiting, running, paused, succeeded, failed } = status.tasks;
    let paused = if paused > 0 { format!("{paused} paused, ") } else { String::new() };
    let rest = match status.state.has_ended() {
        true => format!("{waiting} unfinished"),
        false => format!("{running} running, {paused}{waiting} waiting"),
    };
    format!("{total} in all: {succeeded} succeeded, {failed} failed, {rest}")
}

fn print_status(status: &AppStatus) -> Result<()> {
    let ending = status.ending.as_ref();
    let holds = (status.containers > 0)
        .then(|| format!("{} containers: {}", status.containers, status.held));
    let fields = [
        row!["id", status.id],
        row!["name", status.name],
        row!["user", status.user],
        row!["queue", status.queue],
        row!["priority", status.priority],
        row!["state", status.state],
        row!["activity", or_blank(status.activity.as_ref())],
        row!["tracking", status.tracking],
        row!["tasks", describe_counts(status)],
        row!["holds", or_blank(holds)],
        row!["attempts", status.attempts],
        row!["node", or_blank(status.node.as_ref())],
        row!["fuel", status.fuel],
        row!["submitted", status.submitted],
        row!["started", or_blank(status.started)],
        row!["ended", or_blank(ending.map(|ending| ending.at))],
        row!["exit code", or_blank(ending.map(|ending| ending.exit_code))],
        row!["message", or_blank(ending.map(|ending| first_line(&ending.message)))],
        row!["expires", or_blank(ending.map(|ending| ending.expires))],
    ];
    let given = fields.iter().filter(|[_, value]| !value.is_empty());
    let lines = given.map(|[name, value]| format!("{name:<11}{}", escaped(value)));
    terminal::print(Vec::from_iter(lines).join("\n"))
}

fn print_tasks(tasks: Vec<TaskRow>, has_ended: bool) -> Result<()> {
    let row = |task: TaskRow| {
        row![
            task.step,
            task.index,
            report::describe_item(&task.item, &task.values),
            match task.state {
                creel_client::TaskState::Waiting if has_ended => "unfinished".into(),
                _ => report::describe_state(&task),
            },
            task.attempts,
            or_blank(task.exit_code),
            or_blank(task.node),
            or_blank(task.seconds.map(|seconds| format!("{seconds:.3}"))),
            or_blank(task.fuel),
            or_blank(task.peak_memory.map(Size)),
            or_blank(task.message.as_ref().and_then(|message| message.lines().next())),
        ]
    };
    let headings = [
        "STEP", "INDEX", "ITEM", "STATE", "ATTEMPTS", "EXIT", "NODE", "SECONDS", "FUEL", "MEMORY",
        "CAUSE",
    ];
    terminal::print_table(headings, tasks.into_iter().map(row))
}

fn first_line(message: &str) -> String {
    match message.trim_end().split_once('\n') {
        Some((first, _)) => format!("{first} … (`creel why` has the rest)"),
        None => message.trim_end().into(),
    }
}
