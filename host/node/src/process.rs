//! A runner's process, whether this daemon started it or an earlier one did.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use creel_model::{Context, Result, Time, UserName, units::Span};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use tokio::io::unix::AsyncFd;

use crate::layout::Layout;

pub struct RunnerProcess {
    pid: Pid,
    /// A pidfd, which names this process and never a later one with the same id.
    handle: AsyncFd<OwnedFd>,
    /// After an upgrade of the daemon, a runner still needs code from its own compiler.
    pub code_version: String,
    was_terminated: AtomicBool,
}

/// A command for `creel internal JOB`, run from the executable of the process `of`. It is given
/// nothing of the daemon's environment, and Ctrl-C at the daemon's terminal does not reach it.
pub fn internal_command(of: &str, job: &str) -> Command {
    let mut command = Command::new(format!("/proc/{of}/exe"));
    command.arg0("creel").args(["internal", job]).env_clear().process_group(0);
    command
}

impl RunnerProcess {
    pub fn spawn(
        layout: &Layout,
        user: &UserName,
        orphan_limit: Duration,
        min_free_disk: u64,
        deadline: Option<Time>,
        code_version: &str,
    ) -> Result<Self> {
        let mut command = internal_command("self", "runner");
        command.arg("--dir").arg(layout.user(user));
        for folder in layout.code_folders(user) {
            creel_os::create_private_folder(&folder)?;
            command.arg("--read").arg(folder);
        }
        command.arg("--orphan-limit").arg(Span(orphan_limit).to_string());
        command.arg("--min-free-disk").arg(min_free_disk.to_string());
        command.args(deadline.map(|deadline| format!("--deadline={}", deadline.0)));

        let mut start = || {
            // The runner inherits the locked file, so the lock lasts just as long as it lives.
            let path = layout.runner_file(user, "lock");
            fs::remove_file(&path).ok();
            let mut lock = File::create_new(&path)?;
            lock.lock()?;
            let log = File::create(layout.runner_file(user, "log"))?;
            let child =
                command.stdin(lock.try_clone()?).stdout(Stdio::null()).stderr(log).spawn()?;
            let process = Self::open(Pid::from_child(&child), code_version)?;
            writeln!(lock, "{} {}", child.id(), process.code_version)?;
            io::Result::Ok(process)
        };
        start().context(|| format!("start a runner for {user}"))
    }

    /// The runner that an earlier daemon started for `user`, if it still lives.
    pub fn find(layout: &Layout, user: &UserName) -> Option<Self> {
        let path = layout.runner_file(user, "lock");
        let text = fs::read_to_string(&path).ok()?;
        let (pid, code_version) = text.trim().split_once(' ')?;
        let process = Self::open(Pid::from_raw(pid.parse().ok()?)?, code_version).ok()?;
        File::open(&path).ok()?.try_lock().is_err().then_some(process)
    }

    fn open(pid: Pid, code_version: &str) -> io::Result<Self> {
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        // SAFETY: the `AsyncFd` owns the descriptor, and nothing takes or replaces it.
        let handle = unsafe { AsyncFd::register(handle) }?;
        Ok(Self { pid, handle, code_version: code_version.into(), was_terminated: false.into() })
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    /// A command for the compiler whose code this runner can load.
    pub fn compiler(&self) -> Command {
        internal_command(&self.pid().to_string(), "compile")
    }

    pub fn kill(&self) {
        rustix::process::pidfd_send_signal(&self.handle, Signal::KILL).ok();
    }

    /// Waits for it to end, and reaps it if it is this daemon's child.
    pub async fn exited(&self) {
        self.handle.readable().await.ok();
        let handle = std::os::fd::AsFd::as_fd(&self.handle);
        let status = rustix::process::waitid(WaitId::PidFd(handle), WaitIdOptions::EXITED);
        let signal = status.ok().flatten().and_then(|status| status.terminating_signal());
        self.was_terminated.fetch_or(signal == Some(Signal::TERM.as_raw()), Relaxed);
    }

    /// Whether SIGTERM ended it. A batch system sends that to every process of a job, and so does a
    /// machine that shuts down, so it is no task's fault.
    pub fn was_terminated(&self) -> bool {
        self.was_terminated.load(Relaxed)
    }
}
