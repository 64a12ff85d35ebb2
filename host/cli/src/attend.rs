//! Staying with an application until it ends: saying why it waits, acting on signals, and giving
//! the verdict.

use std::{fmt::Write, time::Duration};

use creel_client::{Client, Contact, FailedTask, Summary, Wants};
use creel_model::wire::user::{Explain, GetStatus, Kill};
use creel_model::{
    AppId, AppState, AppStatus, Cause, Explanation, Job, JobKind, RefusalKind, Result, clip,
};
use tokio::{sync::watch, task::JoinSet, time::Instant};

use crate::console::{Console, Voice};
use crate::signals::{self, Stops};
use crate::{REFUSED, cluster::Cluster, stdin::StdinSupplier, terminal};

/// How long nothing may seem to happen before the reason is looked up.
const SILENCE: Duration = Duration::from_secs(2);
/// Reasons hold numbers that keep changing, so a new one is given no more often than this.
const REASON_INTERVAL: Duration = Duration::from_secs(30);
/// How much of an item, and of why it failed, the list of failures shows.
const LISTED_BYTES: usize = 300;

/// A client that waits out an outage of up to `limit`, and says so.
pub fn patient(client: &Client, limit: Duration, voice: Voice) -> Client {
    client.patient(limit, move |contact| match contact {
        Contact::Lost(why) if why.kind == RefusalKind::StoreAway => {
            voice.say(format!("waiting for the blob store: {}", why.cause()));
        }
        Contact::Lost(why) => {
            voice.say(format!("lost touch with the manager, and waiting for it: {}", why.cause()))
        }
        Contact::Restored => voice.say("back in touch with the manager; carrying on"),
    })
}

pub struct Attendance<'a> {
    cluster: &'a Cluster,
    pub client: Client,
    pub console: Console,
}

impl<'a> Attendance<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let console = Console::new();
        let client = match cluster.lasting {
            true => patient(&cluster.client, Duration::MAX, console.voice()),
            false => cluster.client.clone(),
        };
        Self { cluster, client, console }
    }

    /// Returns the exit code. With `stops`, the application is this command's to kill.
    pub async fn attend(
        self,
        app: AppId,
        job: &Job,
        wants: Wants,
        stops: Option<Stops>,
    ) -> Result<u8> {
        let Self { cluster, client, mut console } = self;
        let delivering = wants.files.is_some();
        let (tell, signal) = watch::channel(0);
        let mut helpers = JoinSet::new();
        helpers.spawn(narrate(cluster.client.clone(), app, console.voice()));
        let mut stdin = StdinSupplier::start(&client, app, job, stops.is_some() && delivering);
        if let Some(stops) = stops {
            let detach = cluster.lasting;
            helpers.spawn(obey(stops, detach, tell, client.clone(), app, console.voice()));
        }
        let collected = tokio::select! {
            collected = client.collect(app, job, wants, &mut console) => collected,
            refusal = stdin.failure() => {
                cluster.client.call(Kill(app)).await.ok();
                return Err(refusal);
            }
            () = hung_up(signal.clone()), if cluster.lasting => {
                stdin.hand_over().await;
                terminal::say(format!("{app} goes on; `creel wait {app}` waits for it"));
                return Ok(signals::exit_code(libc::SIGHUP));
            }
        };
        drop((helpers, console, stdin));
        if terminal::reader_has_gone() {
            cluster.client.call(Kill(app)).await.ok();
        } else if let Err(refusal) = &collected
            && delivering
            && save(cluster, app, job).await.is_ok()
        {
            terminal::say(refusal);
            terminal::say(format!("`creel fetch {app} --partial` gives its results"));
            return Ok(REFUSED);
        }
        let summary = collected?;

        let failed = summary.status.state != AppState::Succeeded;
        let resumable = is_resumable(&summary.status);
        if let Some(embedded) = &cluster.embedded
            && (resumable
                || !delivering
                || !summary.problems.is_empty()
                || !summary.kept.is_empty())
        {
            embedded.keep(&summary.status)?;
        }
        let code = report(&summary, delivering);
        Ok(match *signal.borrow() {
            signal if signal != 0 && failed => signals::exit_code(signal),
            _ => code,
        })
    }
}

/// Keeps what an application has done so far, when this command cannot take its results.
async fn save(cluster: &Cluster, app: AppId, job: &Job) -> Result<()> {
    let Some(embedded) = &cluster.embedded else {
        return cluster.client.call(GetStatus(app)).await.map(drop);
    };
    cluster.client.call(Kill(app)).await?;
    let wants = Wants { follow: true, ..Wants::default() };
    embedded.keep(&cluster.client.collect(app, job, wants, &mut Console::new()).await?.status)
}

/// Whether it is an array or a workflow that stopped short, other than one that could not start.
fn is_resumable(status: &AppStatus) -> bool {
    let began =
        status.state == AppState::Killed || status.tasks.succeeded + status.tasks.failed > 0;
    status.kind.is_built_in() && status.state != AppState::Succeeded && began
}

async fn hung_up(mut signal: watch::Receiver<i32>) {
    if signal.wait_for(|signal| *signal == libc::SIGHUP).await.is_err() {
        std::future::pending().await
    }
}

/// Kills the application at the first signal, and gives up on it at the second.
async fn obey(
    mut stops: Stops,
    detach: bool,
    tell: watch::Sender<i32>,
    client: Client,
    app: AppId,
    voice: Voice,
) {
    let signal = stops.next().await;
    tell.send_replace(signal);
    if signal == libc::SIGHUP && detach {
        return;
    }
    voice.say(format!("killing {app}; press Ctrl-C again to leave without waiting"));
    let kill = async {
        if let Err(refusal) = client.call(Kill(app)).await {
            voice.say(refusal);
        }
    };
    let leave = async {
        // `timeout` and a closing terminal each send their signal more than once.
        while stops.next().await != libc::SIGINT {}
        std::process::exit(signals::exit_code(signal).into())
    };
    tokio::join!(kill, leave);
}

/// Says what an application is waiting for, whenever none of its tasks runs.
async fn narrate(client: Client, app: AppId, voice: Voice) {
    let (mut activity, mut reasons) = (None, Vec::new());
    let mut next_reasons = Instant::now();
    loop {
        tokio::time::sleep(SILENCE).await;
        let Ok(Explanation { status, reasons: now, .. }) = client.call(Explain(app)).await else {
            continue;
        };
        if let Some(new) = status.activity.as_ref().filter(|_| status.activity != activity) {
            voice.say(new);
        }
        activity = status.activity;
        let stalled = status.tasks.running == 0 && !now.is_empty();
        if stalled && now != reasons && Instant::now() >= next_reasons {
            now.iter().for_each(|reason| voice.say(format!("{app} is waiting: {reason}")));
            (reasons, next_reasons) = (now, Instant::now() + REASON_INTERVAL);
        }
    }
}

/// Says how the application ended, and returns the exit code.
fn report(summary: &Summary, delivering: bool) -> u8 {
    let Summary { status, failure, failed, problems, .. } = summary;
    let (app, Some(ending)) = (status.id, &status.ending) else { return REFUSED };
    // A program that ends by itself has had its say, as it would have here.
    let own_exit = status.kind == JobKind::Program
        && failure.as_ref().is_some_and(|failure| failure.cause == Cause::Exit)
        && status.state == AppState::Failed;
    let mut text = if own_exit && delivering { String::new() } else { ending.message.clone() };
    if status.state != AppState::Succeeded && status.kind != JobKind::Program {
        text += &list_failures(failed, status.tasks.failed, app);
        if is_resumable(status) {
            text += &format!("\nhelp: `creel retry {app}` runs the failed and unfinished items");
        }
    }
    if !text.is_empty() {
        terminal::say(text.trim_start());
    }
    report_kept(summary);
    if !problems.is_empty() {
        terminal::say(format!("some results were not written; `creel fetch {app}` tries again"));
    }
    problems.iter().for_each(terminal::say);
    if ending.exit_code == 0 && !problems.is_empty() { REFUSED } else { ending.exit_code }
}

pub fn report_kept(Summary { status, kept, .. }: &Summary) {
    for path in kept {
        terminal::say(format!("{} stays as it was, since its task failed", terminal::inert(path)));
    }
    if !kept.is_empty() {
        terminal::say(format!("`creel logs {}` shows what was printed", status.id));
    }
}

/// A line for each task, each after a line break.
pub fn list_failures(failed: &[FailedTask], total: u64, app: AppId) -> String {
    let mut text = String::new();
    for FailedTask { step, name, failure } in failed {
        let mut label = format!("task {}", name.index);
        if !step.is_empty() {
            label = format!("step {step}, {label}");
        }
        if !name.item.is_empty() && name.item != name.index.to_string() {
            label = format!("{label} ({})", clip(terminal::inert(&name.item), LISTED_BYTES));
        }
        let why = failure.message.lines().next().unwrap_or_default();
        _ = write!(text, "\n  {label}: {}", clip(why.into(), LISTED_BYTES));
    }
    if let more @ 1.. = total.saturating_sub(failed.len() as u64) {
        _ = write!(text, "\n  and {more} more, which `creel tasks {app} --failed` lists");
    }
    let advice = failed.iter().flat_map(|task| task.failure.message.lines().last());
    for line in
        std::collections::BTreeSet::from_iter(advice.filter(|line| line.starts_with("help:")))
    {
        _ = write!(text, "\n{line}");
    }
    text
}
