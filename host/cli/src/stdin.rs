//! The command's own standard input, which belongs to whatever comes next unless a job reads it.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use creel_client::{Client, Piped, StagedStdin};
use creel_model::wire::user::AwaitStdinRead;
use creel_model::{AppId, Doing, Job, Refusal, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::terminal;

/// How long a command that has been hung up on goes on reading, so that its job can do without it.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);

/// How a single task is to get it. `attached` says that the command stays with its job.
pub fn piped(attached: bool) -> Piped {
    let is_null = || {
        let (own, null) =
            (rustix::fs::fstat(io::stdin()).ok()?, rustix::fs::stat("/dev/null").ok()?);
        Some((own.st_dev, own.st_ino) == (null.st_dev, null.st_ino))
    };
    match attached {
        _ if io::stdin().is_terminal() || is_null() == Some(true) => Piped::Nothing,
        true => Piped::OnDemand,
        false => Piped::ReadNow,
    }
}

/// Standard input, which says so when it has been silent for a second.
#[derive(Default)]
pub struct WatchedStdin {
    told: bool,
}

impl Read for WatchedStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (stdin, second) = (rustix::stdio::stdin(), Timespec { tv_sec: 1, tv_nsec: 0 });
        if !self.told && poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&second)) == Ok(0) {
            self.told = true;
            terminal::say(
                "waiting for the end of standard input, which is read before anything runs\n\
                 help: if there is to be none, add `< /dev/null`",
            );
        }
        Ok(rustix::io::read(stdin, buffer)?)
    }
}

/// Sends standard input to a job that takes it on demand, once its program reads it.
#[derive(Default)]
pub struct StdinSupplier {
    task: JoinSet<Result<()>>,
    hurry: Option<oneshot::Sender<()>>,
}

impl StdinSupplier {
    /// It does nothing unless the job `is_own`, which is to say submitted by this command.
    pub fn start(client: &Client, app: AppId, job: &Job, is_own: bool) -> Self {
        if !(is_own && job.steps[0].template.stdin_on_demand) {
            return Self::default();
        }
        let (client, mut task, (hurry, hurried)) =
            (client.clone(), JoinSet::new(), oneshot::channel());
        task.spawn(async move {
            let is_wanted = tokio::select! {
                is_read = client.call(AwaitStdinRead(app)) => is_read?,
                _ = hurried => true,
            };
            if is_wanted {
                let read = tokio::task::spawn_blocking(|| StagedStdin::read(&mut io::stdin()));
                client.supply_stdin(app, read.await.doing(|| "read standard input")??).await?;
            }
            Ok(())
        });
        Self { task, hurry: Some(hurry) }
    }

    /// Completes only if the input could not be sent.
    pub async fn failure(&mut self) -> Refusal {
        match self.task.join_next().await {
            Some(Ok(Err(refusal))) => refusal,
            _ => std::future::pending().await,
        }
    }

    /// Sends it whether or not it has been asked for, since the command is leaving.
    pub async fn hand_over(&mut self) {
        self.hurry = None;
        let sent = tokio::time::timeout(HAND_OVER_TIMEOUT, self.task.join_next()).await;
        if !matches!(sent, Ok(None | Some(Ok(Ok(()))))) {
            terminal::say("standard input was not sent, so the program will wait if it reads that");
        }
    }
}
