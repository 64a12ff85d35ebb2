//! The command's own standard input, which belongs to whatever comes next unless a job reads it.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use creel_client::{Client, DefaultStdin, StagedStdin};
use creel_model::wire::user::AwaitStdinRead;
use creel_model::{AppId, Context, Job, Refusal, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::terminal;

/// How long a command that has been hung up on goes on reading, so that its job can do without it.
const SEND_NOW_TIMEOUT: Duration = Duration::from_secs(10);

/// Decides how a single task gets standard input. `attached` says that the command stays with its
/// job.
pub fn default_for_task(attached: bool) -> DefaultStdin {
    let is_null = || {
        let own = rustix::fs::fstat(io::stdin()).ok()?;
        let null = rustix::fs::stat("/dev/null").ok()?;
        Some((own.st_dev, own.st_ino) == (null.st_dev, null.st_ino))
    };
    match attached {
        _ if io::stdin().is_terminal() || is_null() == Some(true) => DefaultStdin::Empty,
        true => DefaultStdin::OnDemand,
        false => DefaultStdin::ReadNow,
    }
}

/// A reader of standard input that tells the user, once, if nothing has come for a second.
#[derive(Default)]
pub struct WatchedStdin {
    told: bool,
}

impl Read for WatchedStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = rustix::stdio::stdin();
        let second = Timespec { tv_sec: 1, tv_nsec: 0 };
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
    /// Dropping this makes the task send the input without waiting for the program to ask.
    hurry: Option<oneshot::Sender<()>>,
}

impl StdinSupplier {
    /// The supplier does nothing unless the job `is_own`, which means that this command submitted
    /// it.
    pub fn start(client: &Client, app: AppId, job: &Job, is_own: bool) -> Self {
        if !(is_own && job.steps[0].template.stdin_on_demand) {
            return Self::default();
        }
        let client = client.clone();
        let mut task = JoinSet::new();
        let (hurry, hurried) = oneshot::channel();
        task.spawn(async move {
            let is_wanted = tokio::select! {
                is_read = client.call(AwaitStdinRead(app)) => is_read?,
                _ = hurried => true,
            };
            if is_wanted {
                let read = tokio::task::spawn_blocking(|| StagedStdin::read(&mut io::stdin()));
                client.supply_stdin(app, read.await.context(|| "read standard input")??).await?;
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

    /// Sends the input whether or not it has been asked for, since the command is leaving.
    pub async fn send_now(&mut self) {
        self.hurry = None;
        let sent = tokio::time::timeout(SEND_NOW_TIMEOUT, self.task.join_next()).await;
        if !matches!(sent, Ok(None | Some(Ok(Ok(()))))) {
            terminal::say("standard input was not sent, so the program will wait if it reads that");
        }
    }
}
