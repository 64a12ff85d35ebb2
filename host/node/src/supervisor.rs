//! One supervisor for each user, which starts their runner on demand and ends it when idle.

use std::{
    fs,
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use creel_model::wire::runner::{self, Attach, CpuDemand, FromRunner, ToRunner};
use creel_model::wire::{PROTOCOL, lease::FromLease};
use creel_model::{Context, End, Refusal, RefusalKind, Result, UserName, refusal, refuse};
use creel_rpc::{Reader, Stream, Writer};
use tokio::{net::UnixListener, sync::mpsc};

use crate::{
    daemon::Daemon, gateway, process::RunnerProcess, runners::RunnerInbox, tenant::Tenant,
};

/// A runner that has had nothing to do for this long is told to quit.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a runner has to attach after it starts or is adopted.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a runner has to clean up after it is told to quit.
const QUIT_TIMEOUT: Duration = Duration::from_secs(10);
/// A runner that misses this many pings in a row, one for each heartbeat, is killed.
const MISSED_PINGS: u32 = 10;

/// Takes over the runners that outlived the last daemon, and returns once each has said what it
/// holds, or has been given up on.
pub async fn adopt(daemon: &Arc<Daemon>) -> Result<()> {
    let folder = daemon.layout.runners();
    creel_os::create_private_folder(&folder)?;
    let (pending, mut all_attached) = mpsc::channel::<()>(1);
    for entry in fs::read_dir(&folder).context(|| format!("read {}", folder.display()))?.flatten() {
        let name = entry.file_name();
        let Some(Ok(user)) = name.to_str().and_then(|n| n.strip_suffix(".lock")).map(str::parse)
        else {
            continue;
        };
        match RunnerProcess::find(&daemon.layout, &user) {
            Some(process) => {
                let adopted = Some((process, pending.clone()));
                let inbox = daemon.state.lock().runners.insert(user.clone());
                daemon.spawn(Supervisor { daemon: daemon.clone(), user, inbox }.run(adopted, true));
            }
            None => remove_work(daemon, &user).await,
        }
    }
    drop(pending);
    all_attached.recv().await;
    Ok(())
}

/// Starts the runner of [`crate::Options::first_user`], unless it has been adopted.
pub fn start_first_runner(daemon: &Arc<Daemon>) {
    let runners = &mut daemon.state.lock().runners;
    if let Some(user) = daemon.options.first_user.clone().filter(|user| !runners.has(user)) {
        let inbox = runners.insert(user.clone());
        daemon.spawn(Supervisor { daemon: daemon.clone(), user, inbox }.run(None, true));
    }
}

/// Starts a supervisor for each user who has a container here for the first time.
pub async fn supervise_new_users(
    daemon: Arc<Daemon>,
    mut unsupervised: mpsc::UnboundedReceiver<(UserName, RunnerInbox)>,
) {
    while let Some((user, inbox)) = unsupervised.recv().await {
        daemon.spawn(Supervisor { daemon: daemon.clone(), user, inbox }.run(None, false));
    }
}

/// A runner that was found alive, and a sender to drop once it has attached.
type Adopted = (RunnerProcess, mpsc::Sender<()>);

struct Supervisor {
    daemon: Arc<Daemon>,
    user: UserName,
    inbox: RunnerInbox,
}

impl Supervisor {
    /// Unless `at_once` is set, the first runner waits for a container, as every later one does.
    async fn run(mut self, mut adopted: Option<Adopted>, mut at_once: bool) {
        loop {
            let first = match std::mem::take(&mut at_once) {
                true => ToRunner::Ping,
                false => match self.wait_for_work().await {
                    Some(work) => work,
                    None => return,
                },
            };
            if let Err(error) = self.supervise_process(adopted.take(), first).await {
                tracing::warn!(user = %self.user, "a runner ended early: {error}");
                let is_machine_fault = error.kind == RefusalKind::MachineFault;
                if is_machine_fault {
                    self.daemon.health.note_fault(&error);
                }
                self.end_containers(if is_machine_fault { End::Revoked } else { End::Crashed });
            }
            self.daemon.state.lock().runners.set_demand(&self.user, CpuDemand::default());
            remove_work(&self.daemon, &self.user).await;
        }
    }

    /// Ends the containers of a runner that is gone, and drops the messages that were for it.
    fn end_containers(&mut self, end: End) {
        self.daemon.step(|state, _| {
            while self.inbox.try_recv().is_ok() {}
            state.containers.runner_ended(&self.user, end);
        });
    }

    /// Waits for a new container. While no runner is alive, every other message is dropped.
    async fn wait_for_work(&mut self) -> Option<ToRunner> {
        loop {
            let message = self.daemon.ending.run_until_cancelled(self.inbox.recv()).await??;
            if matches!(message, ToRunner::Launch(_) | ToRunner::Start(..)) {
                return Some(message);
            }
        }
    }

    /// Starts or adopts one runner, and serves it until it exits. An error means that it crashed or hung.
    async fn supervise_process(&mut self, adopted: Option<Adopted>, first: ToRunner) -> Result<()> {
        let machine_fault = |why: Refusal| why.of_kind(RefusalKind::MachineFault);
        let listener = self.listen().map_err(machine_fault)?;
        let (process, attaching) = match adopted {
            Some((process, attaching)) => (process, Some(attaching)),
            None => {
                let spawned = spawn(&self.daemon, &self.user, self.daemon.options.orphan_limit);
                (spawned.map_err(machine_fault)?, None)
            }
        };
        let (attachments, mut attached) = mpsc::channel(1);
        let (daemon, user) = (self.daemon.clone(), self.user.clone());

        let tenant = Arc::new(Tenant {
            daemon,
            user,
            process,
            compiling: Default::default(),
            attachments,
            has_attached: false.into(),
        });

        let control = async {
            let (attach, stream) = wait_for_attach(&mut attached).await?;
            self.daemon.step(|state, _| state.containers.attached(&self.user, attach));
            tenant.has_attached.store(true, Relaxed);
            drop(attaching);
            self.control(stream, first).await
        };
        let file = |extension| tenant.daemon.layout.runner_file(&tenant.user, extension);
        let died = || refusal!(Failed, "it died");
        let ended = tokio::select! {
            biased;
            ended = control => ended,
            () = gateway::serve(&tenant, listener) => Err(died()),
            () = tenant.process.exited() => Err(died()),
        };
        if ended.is_ok() {
            tokio::time::timeout(QUIT_TIMEOUT, tenant.process.exited()).await.ok();
        }
        tenant.process.kill();
        tenant.process.exited().await;
        if tenant.process.was_terminated() {
            self.end_containers(End::Revoked);
            return Ok(());
        }
        // Keep the log of a crash, since the next runner overwrites the log file.
        ended.map_err(|why| {
            fs::rename(file("log"), file("crash")).ok();
            refusal!(Failed, "{why}; its last words are in {}", file("crash").display())
                .of_kind(why.kind)
        })
    }

    fn listen(&self) -> Result<UnixListener> {
        let dir = self.daemon.layout.user(&self.user);
        creel_os::create_private_folder(&dir)?;
        creel_os::spread_subfolders(&dir);
        let bind = || {
            // A socket's path may have only 108 bytes, so reach the folder by its descriptor.
            let folder = fs::File::open(&dir)?;
            let path = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), runner::SOCKET);
            fs::remove_file(&path).ok();
            UnixListener::bind(path)
        };
        bind().context(|| format!("make a socket in {}", dir.display()))
    }

    /// Exchanges messages with an attached runner until it has been told to quit.
    async fn control(&mut self, stream: Stream, first: ToRunner) -> Result<()> {
        let Stream { reader, mut writer } = stream;
        writer.reply(()).await?;
        writer.send(&first).await?;
        let (daemon, user, unanswered) =
            (self.daemon.clone(), self.user.clone(), AtomicU32::new(0));
        tokio::select! {
            biased;
            done = self.send_messages(&mut writer) => done,
            Err(error) = handle_messages(&daemon, &user, reader, &unanswered) => Err(error),
            error = ping(&daemon, &user, &unanswered) => Err(error),
        }
    }

    /// Passes messages on, up to and including a quit. Later ones are for the next runner.
    async fn send_messages(&mut self, writer: &mut Writer) -> Result<()> {
        loop {
            let next = self.daemon.ending.run_until_cancelled(self.inbox.recv()).await;
            let mut next = Some(next.flatten().unwrap_or(ToRunner::Quit));
            while let Some(message) = next {
                writer.queue(&message)?;
                if matches!(message, ToRunner::Quit) {
                    return writer.flush().await;
                }
                next = self.inbox.try_recv().ok();
            }
            writer.flush().await?;
        }
    }
}

async fn handle_messages(
    daemon: &Arc<Daemon>,
    user: &UserName,
    mut reader: Reader,
    unanswered: &AtomicU32,
) -> Result<()> {
    loop {
        match reader.receive().await? {
            FromRunner::Packet(attempt, packet) => {
                if let Some((owner, session)) = daemon.state.lock().sessions.get(&attempt)
                    && owner == user
                {
                    session.send(FromLease::Packet(packet)).ok();
                }
            }
            FromRunner::Completed(completion) => daemon.step(|state, _| {
                state.containers.completed(user, completion);
                state.runners.note_busy(user);
            }),
            FromRunner::Fault(fault) => daemon.health.note_fault(&fault),
            FromRunner::Undelivered => daemon.state.lock().runners.note_busy(user),
            FromRunner::CpuDemand(demand) => daemon.state.lock().runners.set_demand(user, demand),
            FromRunner::Pong => unanswered.store(0, Relaxed),
        }
    }
}

/// Tells an idle runner to quit, and returns if a runner stops answering or loses its folder.
async fn ping(daemon: &Daemon, user: &UserName, unanswered: &AtomicU32) -> Refusal {
    while unanswered.fetch_add(1, Relaxed) < MISSED_PINGS {
        tokio::time::sleep(daemon.heartbeat_interval()).await;
        // Without its socket and its work folder, a runner could neither call nor work, and would wait for ever.
        let home = daemon.layout.user(user);
        if [runner::SOCKET, runner::WORK].iter().any(|name| !home.join(name).exists()) {
            return refusal!(MachineFault, "files have gone from {}", home.display());
        }
        let state = daemon.state.lock();
        let is_idle = !state.containers.running().any(|container| container.user == *user)
            && state.runners.idle_for(user) > IDLE_TIMEOUT;
        state.runners.send(user, if is_idle { ToRunner::Quit } else { ToRunner::Ping });
    }
    refusal!(Failed, "it stopped answering")
}

/// Removes the working directories that a runner which died has left. An untrusted guest made
/// them, so a confined process does it: a new runner empties its folder, finds no daemon, and exits.
async fn remove_work(daemon: &Daemon, user: &UserName) {
    let work = daemon.layout.user(user).join(runner::WORK);
    if fs::read_dir(work).is_ok_and(|mut left| left.next().is_some())
        && let Ok(sweeper) = spawn(daemon, user, Duration::ZERO)
    {
        sweeper.exited().await;
    }
}

fn spawn(daemon: &Daemon, user: &UserName, orphan_limit: Duration) -> Result<RunnerProcess> {
    let Daemon { layout, disk, options, .. } = daemon;
    let deadline = options.lifespan.map(|lifespan| lifespan.tasks_end());
    RunnerProcess::spawn(layout, user, orphan_limit, disk.min_free, deadline, &options.code_version)
}

/// Waits for a runner's first call, and refuses a runner that speaks another version of the
/// protocol. That happens when a runner outlives an upgrade of its daemon.
async fn wait_for_attach(calls: &mut mpsc::Receiver<(Attach, Stream)>) -> Result<(Attach, Stream)> {
    let Ok(Some((attach, stream))) = tokio::time::timeout(ATTACH_TIMEOUT, calls.recv()).await
    else {
        refuse!(Failed, "it did not attach");
    };
    match attach.protocol.as_str() {
        PROTOCOL => Ok((attach, stream)),
        "" => refuse!(
            Failed,
            "it states no protocol and this node speaks {PROTOCOL}, so it is replaced"
        ),
        other => {
            refuse!(Failed, "it speaks {other} and this node speaks {PROTOCOL}, so it is replaced")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn attach_with(protocol: &str) -> Result<()> {
        let (socket, _runner) = std::os::unix::net::UnixStream::pair().unwrap();
        let attach = Attach {
            protocol: protocol.into(),
            containers: vec![],
            completed: vec![],
            apps: vec![],
        };
        let (sender, mut calls) = mpsc::channel(1);
        assert!(sender.try_send((attach, Stream::local(socket).unwrap())).is_ok());
        wait_for_attach(&mut calls).await.map(drop)
    }

    #[tokio::test]
    async fn a_runner_of_another_protocol_is_refused_with_both_names() {
        assert_eq!(attach_with(PROTOCOL).await, Ok(()));
        for (stated, named) in [("creel/1", "speaks creel/1"), ("", "states no protocol")] {
            let message = attach_with(stated).await.unwrap_err().message;
            assert!(message.contains(named) && message.contains(PROTOCOL), "{message}");
        }
    }
}
