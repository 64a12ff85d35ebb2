//! The runner process: its start, its connection to the daemon, and its end.
//!
//! The main thread runs the control loop and drives every timer and socket. Guests run on other
//! threads, so a busy one delays no message.

mod answers;
mod reports;
mod state;

use std::{path::Path, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use creel_model::wire::runner::{CpuDemand, FromRunner, SOCKET, ToRunner};
use creel_model::{Context, Result, Time};
use creel_rpc::{Dial, Reader, Stream};
use creel_sandbox::confine;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep};

use self::state::{ContainerEvent, RunnerState};
use crate::daemon::{DaemonClient, RETRY_PAUSE};
use crate::{app::RunnerResources, cpu::CpuExecutor, master, programs::ProgramCache, workdir};

/// How often the demand for CPU is looked at while there is any. Short tasks come and go unseen.
const DEMAND_PERIOD: Duration = Duration::from_millis(50);
/// The most threads for blocking work, such as reading files to upload and removing folders.
const BLOCKING_THREADS: usize = 32;

pub struct RunnerOptions {
    /// The user's folder on this node, which holds the daemon's socket.
    pub dir: PathBuf,
    /// The folders that hold compiled code.
    pub read: Vec<PathBuf>,
    /// How long to go on without a daemon. With zero, the runner ends as soon as it is gone.
    pub orphan_limit: Duration,
    pub min_free_disk: u64,
    /// When the node's time limit ends its tasks.
    pub deadline: Option<Time>,
}

/// Runs a runner process to its end. Call it while the process has one thread.
pub fn run_runner(options: RunnerOptions) -> ExitCode {
    let Err(refusal) = run(options) else { return ExitCode::SUCCESS };
    eprintln!("the runner stopped: {refusal}");
    ExitCode::FAILURE
}

fn run(options: RunnerOptions) -> Result<()> {
    let RunnerOptions { dir, read, orphan_limit, min_free_disk, deadline } = options;
    let read: Vec<_> = read.iter().filter_map(|folder| std::path::absolute(folder).ok()).collect();
    // Relative paths keep the socket's address short, however deep the folder is.
    std::env::set_current_dir(&dir).context(|| format!("enter {}", dir.display()))?;
    workdir::clear_all().context(|| "clear old working directories")?;

    // Making the engine and counting the cores read files under /proc and /sys, so both come before
    // the confinement.
    let daemon = DaemonClient::at(Path::new(SOCKET));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let programs = ProgramCache::new(daemon.clone(), master::add_to_linker, cores)?;
    confine::runner(Path::new("."), &read).context(|| "confine the runner")?;

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(BLOCKING_THREADS).build();
    let runtime = runtime.context(|| "start the runner")?;
    let cpu =
        CpuExecutor::start(cores, runtime.handle()).context(|| "start the runner's threads")?;
    let (sender, events) = mpsc::unbounded_channel();
    let resources = RunnerResources::new(min_free_disk, deadline);
    let state = RunnerState::new(daemon.clone(), cpu.clone(), programs, resources, sender);
    let mut control = ControlLoop { daemon, cpu: cpu.clone(), state, events };
    runtime.block_on(control.run(orphan_limit));

    cpu.halt();
    // Dropping the runtime waits for removals that are under way. The sandboxes are leaked, since
    // the process's end frees them faster than unwinding each would.
    drop(runtime);
    std::mem::forget(control);
    workdir::clear_all().context(|| "remove the working directories")
}

struct ControlLoop {
    daemon: DaemonClient,
    cpu: Arc<CpuExecutor>,
    state: RunnerState,
    events: UnboundedReceiver<ContainerEvent>,
}

impl ControlLoop {
    /// Returns when told to quit, or once the daemon has been away for `orphan_limit`.
    async fn run(&mut self, orphan_limit: Duration) {
        let mut last_seen = Instant::now();
        loop {
            if let Ok((stream, link, outgoing)) = self.attach().await {
                match self.serve_connection(stream, link, outgoing).await {
                    Ok(()) => return,
                    Err(refusal) => tracing::debug!("the daemon has gone: {refusal}"),
                }
                last_seen = Instant::now();
            }
            self.state.detach();
            if last_seen.elapsed() >= orphan_limit {
                return;
            }
            sleep(RETRY_PAUSE).await;
            while let Ok(event) = self.events.try_recv() {
                self.state.handle_event(event);
            }
        }
    }

    async fn attach(
        &mut self,
    ) -> Result<(Stream, UnboundedSender<FromRunner>, UnboundedReceiver<FromRunner>)> {
        let mut stream = self.daemon.dial().await?;
        let (link, outgoing) = mpsc::unbounded_channel();
        stream.call(self.state.attach(link.clone())).await?;
        Ok((stream, link, outgoing))
    }

    /// Returns `Ok` when the daemon says to quit, and an error when the connection breaks.
    async fn serve_connection(
        &mut self,
        Stream { reader, mut writer }: Stream,
        link: UnboundedSender<FromRunner>,
        mut outgoing: UnboundedReceiver<FromRunner>,
    ) -> Result<()> {
        let cpu = self.cpu.clone();
        tokio::select! {
            handled = self.handle_messages(reader) => handled,
            never = report_cpu_demand(&cpu, link) => never,
            sent = writer.forward(&mut outgoing) => sent,
        }
    }

    async fn handle_messages(&mut self, mut reader: Reader) -> Result<()> {
        loop {
            tokio::select! {
                message = reader.receive() => match message? {
                    ToRunner::Quit => return Ok(()),
                    message => self.state.handle_message(message),
                },
                Some(event) = self.events.recv() => self.state.handle_event(event),
            }
        }
    }
}

/// Tells the daemon of each change in the demand for CPU. An idle runner sets no timer.
async fn report_cpu_demand(cpu: &CpuExecutor, link: UnboundedSender<FromRunner>) -> Result<()> {
    let mut reported = CpuDemand::default();
    loop {
        sleep(DEMAND_PERIOD).await;
        let demand = cpu.demand();
        if std::mem::replace(&mut reported, demand) != demand {
            link.send(FromRunner::CpuDemand(demand)).ok();
        }
        if demand.containers == 0 {
            cpu.busy().await;
        }
    }
}
