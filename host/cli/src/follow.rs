//! Follows an application until it ends: collects its results, says why it waits, and acts on
//! signals.

use std::time::Duration;

use creel_client::{Client, CollectOptions};
use creel_model::wire::user::{Explain, GetStatus, Kill};
use creel_model::{AppId, AppState, Explanation, Job, Result};
use tokio::{sync::watch, task::JoinSet, time::Instant};

use crate::console::{Console, Notices};
use crate::report::{REFUSED, is_resumable, report_ending, report_reuse};
use crate::signals::{self, StopSignals};
use crate::{cluster::ClusterConnection, outage, stdin::StdinSupplier, terminal};

/// How often the manager is asked whether the application is waiting, and for what.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(2);
/// Reasons hold numbers that keep changing, so a new one is given no more often than this.
const REASON_INTERVAL: Duration = Duration::from_secs(30);

/// A console, and a client that waits out outages and says so there.
pub struct Follower<'a> {
    cluster: &'a ClusterConnection,
    pub client: Client,
    pub console: Console,
}

impl<'a> Follower<'a> {
    pub fn new(cluster: &'a ClusterConnection) -> Self {
        let console = Console::new();
        let client = match cluster.is_from_profile {
            true => outage::wait_out(&cluster.client, Duration::MAX, console.notices()),
            false => cluster.client.clone(),
        };
        Self { cluster, client, console }
    }

    /// Collects the application's results, and returns the exit code. A command that passes
    /// `signals` owns the application, and kills it when it is asked to stop.
    pub async fn follow(
        self,
        app: AppId,
        job: &Job,
        options: CollectOptions,
        signals: Option<StopSignals>,
    ) -> Result<u8> {
        let Self { cluster, client, mut console } = self;
        let delivering = options.files.is_some();
        let (signal_sender, signal) = watch::channel(0);
        let mut background = JoinSet::new();
        background.spawn(explain_waits(cluster.client.clone(), app, console.notices()));
        let mut stdin = StdinSupplier::start(&client, app, job, signals.is_some() && delivering);
        if let Some(signals) = signals {
            let detach = cluster.is_from_profile;
            background.spawn(kill_on_signal(
                signals,
                detach,
                signal_sender,
                client.clone(),
                app,
                console.notices(),
            ));
        }
        let collected = tokio::select! {
            collected = client.collect(app, job, options, &mut console) => collected,
            refusal = stdin.failure() => {
                cluster.client.call(Kill(app)).await.ok();
                return Err(refusal);
            }
            () = hung_up(signal.clone()), if cluster.is_from_profile => {
                stdin.send_now().await;
                terminal::say(format!("{app} goes on; `creel wait {app}` waits for it"));
                return Ok(signals::exit_code(libc::SIGHUP));
            }
        };
        drop((background, console, stdin));
        if terminal::reader_has_gone() {
            cluster.client.call(Kill(app)).await.ok();
        } else if let Err(refusal) = &collected
            && delivering
            && keep_partial_results(cluster, app, job).await.is_ok()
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
        report_reuse(job, &summary);
        let code = report_ending(&summary, delivering);
        Ok(match *signal.borrow() {
            signal if signal != 0 && failed => signals::exit_code(signal),
            _ => code,
        })
    }
}

/// Keeps what an application has done so far, when this command cannot take its results.
async fn keep_partial_results(cluster: &ClusterConnection, app: AppId, job: &Job) -> Result<()> {
    let Some(embedded) = &cluster.embedded else {
        return cluster.client.call(GetStatus(app)).await.map(drop);
    };
    cluster.client.call(Kill(app)).await?;
    let options = CollectOptions { follow: true, ..CollectOptions::default() };
    embedded.keep(&cluster.client.collect(app, job, options, &mut Console::new()).await?.status)
}

async fn hung_up(mut signal: watch::Receiver<i32>) {
    if signal.wait_for(|signal| *signal == libc::SIGHUP).await.is_err() {
        std::future::pending().await
    }
}

/// Kills the application at the first signal, and exits without waiting for it at the second. With
/// `detach`, a hang-up leaves the application running.
async fn kill_on_signal(
    mut signals: StopSignals,
    detach: bool,
    signal_sender: watch::Sender<i32>,
    client: Client,
    app: AppId,
    notices: Notices,
) {
    let signal = signals.next().await;
    signal_sender.send_replace(signal);
    if signal == libc::SIGHUP && detach {
        return;
    }
    notices.say(format!("killing {app}; press Ctrl-C again to leave without waiting"));
    let kill = async {
        if let Err(refusal) = client.call(Kill(app)).await {
            notices.say(refusal);
        }
    };
    let leave = async {
        // `timeout` and a closing terminal each send their signal more than once.
        while signals.next().await != libc::SIGINT {}
        std::process::exit(signals::exit_code(signal).into())
    };
    tokio::join!(kill, leave);
}

/// Says what an application is waiting for, whenever none of its tasks runs.
pub async fn explain_waits(client: Client, app: AppId, notices: Notices) {
    let mut activity = None;
    let mut reasons = Vec::new();
    let mut next_reasons = Instant::now();
    loop {
        tokio::time::sleep(EXPLAIN_INTERVAL).await;
        let Ok(Explanation { status, reasons: now, .. }) = client.call(Explain(app)).await else {
            continue;
        };
        if let Some(new) = status.activity.as_ref().filter(|_| status.activity != activity) {
            notices.say(new);
        }
        activity = status.activity;
        let stalled = status.tasks.running == 0 && !now.is_empty();
        if stalled && now != reasons && Instant::now() >= next_reasons {
            now.iter().for_each(|reason| notices.say(format!("{app} is waiting: {reason}")));
            reasons = now;
            next_reasons = Instant::now() + REASON_INTERVAL;
        }
    }
}
