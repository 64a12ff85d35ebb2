//! One supervisor for each user, which starts their runner on demand and ends it when idle.

use std::{
    fs,
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use creel_model::wire::lease::FromLease;
use creel_model::wire::runner::{self, Attach, CpuDemand, FromRunner, ToRunner};
use creel_model::{Doing, End, Refusal, RefusalKind, Result, UserName, refusal, refuse};
use creel_rpc::{Reader, Stream, Writer};
use tokio::{
    net::UnixListener,
    sync::{Mutex, mpsc},
};

use crate::daemon::{Daemon, State};
use crate::{cpu, gateway, health, process::Process};

const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// How long a runner has to attach, and to clean up when told to quit.
const PATIENCE: Duration = Duration::from_secs(10);
/// A runner that misses this many pings in a row, one for each heartbeat, is killed.
const MISSED_PINGS: u32 = 10;

/// The rest of the daemon's view of a supervisor.
pub struct Runner {
    pub inbox: mpsc::UnboundedSender<ToRunner>,
    demand: CpuDemand,
    limit: Option<u64>,
    /// When it last had a container running.
    busy: Instant,
}

/// What a runner's calls are served with.
pub struct Tenant {
    pub daemon: Arc<Daemon>,
    pub user: UserName,
    pub process: Process,
    /// Held while compiling, so that one user takes one of the node's compilers at most.
    pub compiling: Mutex<()>,
    pub attachments: mpsc::Sender<(Attach, Stream)>,
    /// Until then, the daemon may not know which applications are the runner's.
    pub has_attached: AtomicBool,
}

/// Takes over the runners that outlived the last daemon, and returns once each has said what it
/// holds, or has been given up on.
pub async fn adopt(daemon: &Arc<Daemon>) -> Result<()> {
    let folder = daemon.layout.runners();
    creel_os::create_private_folder(&folder)?;
    let (pending, mut all_attached) = mpsc::channel::<()>(1);
    for entry in fs::read_dir(&folder).doing(|| format!("read {}", folder.display()))?.flatten() {
        let name = entry.file_name();
        let Some(Ok(user)) = name.to_str().and_then(|n| n.strip_suffix(".lock")).map(str::parse)
        else {
            continue;
        };
        match Process::find(daemon, &user) {
            Some(process) => {
                let adopted = Some((process, pending.clone()));
                supervise(daemon, &mut daemon.state.lock(), user, adopted);
            }
            None => remove_work(daemon, &user).await,
        }
    }
    drop(pending);
    all_attached.recv().await;
    Ok(())
}

/// Makes sure that `user` has a supervisor.
pub fn ensure(daemon: &Arc<Daemon>, state: &mut State, user: &UserName) {
    if !state.runners.contains_key(user) {
        supervise(daemon, state, user.clone(), None);
    }
}

/// Once the daemon is ending, waits for every runner to have gone.
pub async fn ended(daemon: &Daemon) {
    let inboxes: Vec<_> = daemon.state.lock().runners.values().map(|r| r.inbox.clone()).collect();
    for inbox in inboxes {
        inbox.closed().await;
    }
}

/// A runner that was found alive, and a sender to drop once it has attached.
type Adopted = (Process, mpsc::Sender<()>);

fn supervise(daemon: &Arc<Daemon>, state: &mut State, user: UserName, adopted: Option<Adopted>) {
    let (sender, inbox) = mpsc::unbounded_channel();
    let (demand, busy) = (CpuDemand::default(), Instant::now());
    state.runners.insert(user.clone(), Runner { inbox: sender, demand, limit: None, busy });
    daemon.spawn(Supervisor { daemon: daemon.clone(), user, inbox }.run(adopted));
}

struct Supervisor {
    daemon: Arc<Daemon>,
    user: UserName,
    inbox: mpsc::UnboundedReceiver<ToRunner>,
}

impl Supervisor {
    async fn run(mut self, mut adopted: Option<Adopted>) {
        loop {
            let first = match adopted {
                Some(_) => ToRunner::Ping,
                None => match self.wait_for_work().await {
                    Some(work) => work,
                    None => return,
                },
            };
            if let Err(trouble) = self.run_one(adopted.take(), first).await {
                tracing::warn!(user = %self.user, "a runner ended early: {trouble}");
                let is_the_machines = trouble.kind == RefusalKind::MachineFault;
                if is_the_machines {
                    health::note_fault(&self.daemon, &trouble);
                }
                let end = if is_the_machines { End::Revoked } else { End::Crashed };
                self.daemon.step(|state, _| {
                    while self.inbox.try_recv().is_ok() {}
                    state.containers.runner_ended(&self.user, end);
                });
            }
            set_demand(&self.daemon, &self.user, CpuDemand::default());
            remove_work(&self.daemon, &self.user).await;
        }
    }

    /// With no runner alive, only a new container matters.
    async fn wait_for_work(&mut self) -> Option<ToRunner> {
        loop {
            let message = self.daemon.ending.run_until_cancelled(self.inbox.recv()).await??;
            if matches!(message, ToRunner::Launch(_) | ToRunner::Start(..)) {
                return Some(message);
            }
        }
    }

    /// Sees one process through its life. An error means that it did not end in good order.
    async fn run_one(&mut self, adopted: Option<Adopted>, first: ToRunner) -> Result<()> {
        let machine_fault = |why: Refusal| why.of_kind(RefusalKind::MachineFault);
        let listener = self.listen().map_err(machine_fault)?;
        let (process, attaching) = match adopted {
            Some((process, attaching)) => (process, Some(attaching)),
            None => {
                let spawned =
                    Process::spawn(&self.daemon, &self.user, self.daemon.options.orphan_limit);
                (spawned.map_err(machine_fault)?, None)
            }
        };
        let (attachments, mut attached) = mpsc::channel(1);
        let (daemon, user) = (self.daemon.clone(), self.user.clone());
        let (compiling, has_attached) = Default::default();
        let tenant =
            Arc::new(Tenant { daemon, user, process, compiling, attachments, has_attached });

        let control = async {
            let Ok(Some((attach, stream))) = tokio::time::timeout(PATIENCE, attached.recv()).await
            else {
                refuse!(Failed, "it did not attach");
            };
            if attach.protocol != creel_model::wire::PROTOCOL {
                refuse!(Failed, "it is of a release with another protocol, and is replaced");
            }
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
            tokio::time::timeout(PATIENCE, tenant.process.exited()).await.ok();
        }
        tenant.process.kill();
        tenant.process.exited().await;
        // The next runner starts the log afresh.
        ended.map_err(|why| {
            fs::rename(file("log"), file("crash")).ok();
            refusal!(Failed, "{why}; its last words are in {}", file("crash").display())
                .of_kind(why.kind)
        })
    }

    fn listen(&self) -> Result<UnixListener> {
        let dir = self.daemon.layout.user(&self.user);
        creel_os::create_private_folder(&dir)?;
        let bind = || {
            // A socket's path may have only 108 bytes, so reach the folder by its descriptor.
            let folder = fs::File::open(&dir)?;
            let path = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), runner::SOCKET);
            fs::remove_file(&path).ok();
            UnixListener::bind(path)
        };
        bind().doing(|| format!("make a socket in {}", dir.display()))
    }

    /// Speaks with an attached runner until it has been told to quit.
    async fn control(&mut self, stream: Stream, first: ToRunner) -> Result<()> {
        let Stream { reader, mut writer } = stream;
        writer.reply(()).await?;
        writer.send(&first).await?;
        let (daemon, user, unanswered) =
            (self.daemon.clone(), self.user.clone(), AtomicU32::new(0));
        tokio::select! {
            biased;
            done = self.speak(&mut writer) => done,
            Err(trouble) = hear(&daemon, &user, reader, &unanswered) => Err(trouble),
            trouble = ping(&daemon, &user, &unanswered) => Err(trouble),
        }
    }

    /// Passes messages on, up to and including a quit. Later ones are for the next runner.
    async fn speak(&mut self, writer: &mut Writer) -> Result<()> {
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

async fn hear(
    daemon: &Arc<Daemon>,
    user: &UserName,
    mut reader: Reader,
    unanswered: &AtomicU32,
) -> Result<()> {
    let note_busy = |state: &mut State| {
        state.runners.entry(user.clone()).and_modify(|runner| runner.busy = Instant::now());
    };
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
                note_busy(state);
            }),
            FromRunner::Fault(fault) => health::note_fault(daemon, &fault),
            FromRunner::Undelivered => note_busy(&mut daemon.state.lock()),
            FromRunner::CpuDemand(demand) => set_demand(daemon, user, demand),
            FromRunner::Pong => unanswered.store(0, Relaxed),
        }
    }
}

/// Tells an idle runner to quit, and returns if a runner stops answering or loses its folder.
async fn ping(daemon: &Daemon, user: &UserName, unanswered: &AtomicU32) -> Refusal {
    while unanswered.fetch_add(1, Relaxed) < MISSED_PINGS {
        tokio::time::sleep(daemon.heartbeat()).await;
        // Without these it could neither call nor work, and would wait for ever.
        let home = daemon.layout.user(user);
        if [runner::SOCKET, runner::WORK].iter().any(|name| !home.join(name).exists()) {
            return refusal!(MachineFault, "files have gone from {}", home.display());
        }
        let state = daemon.state.lock();
        let is_idle = !state.containers.running().any(|container| container.user == *user)
            && state.runners.get(user).is_some_and(|runner| runner.busy.elapsed() > IDLE_LIMIT);
        state.tell_runner(user, if is_idle { ToRunner::Quit } else { ToRunner::Ping });
    }
    refusal!(Failed, "it stopped answering")
}

/// Divides the machine's cores anew among the runners that want them.
fn set_demand(daemon: &Daemon, user: &UserName, demand: CpuDemand) {
    let runners = &mut daemon.state.lock().runners;
    runners.entry(user.clone()).and_modify(|runner| runner.demand = demand);
    let demands: Vec<_> = runners.values().map(|runner| runner.demand).collect();
    for (runner, limit) in runners.values_mut().zip(cpu::limits(daemon.cores, &demands)) {
        if std::mem::replace(&mut runner.limit, limit) != limit {
            runner.inbox.send(ToRunner::CpuLimit(limit)).ok();
        }
    }
}

/// Removes the working directories that a runner which died has left. A guest made them, so the
/// job goes to a new runner: it starts by emptying its folder, finds no daemon, and exits.
async fn remove_work(daemon: &Daemon, user: &UserName) {
    let work = daemon.layout.user(user).join(runner::WORK);
    if fs::read_dir(work).is_ok_and(|mut left| left.next().is_some())
        && let Ok(sweeper) = Process::spawn(daemon, user, Duration::ZERO)
    {
        sweeper.exited().await;
    }
}
