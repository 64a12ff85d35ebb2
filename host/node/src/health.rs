//! Whether the node should be given work: its disk, the operator's script, and what tasks run into.

use std::{path::Path, process::Stdio, sync::Arc, time::Duration, time::Instant};

use creel_model::units::{MIB, Size, Span};
use creel_model::{NODE_FAULT, Refusal, bounds, clip, refuse};
use tokio::sync::Notify;

use crate::{daemon::Daemon, link, options};

const DEFAULT_MIN_FREE_DISK: u64 = 256 * MIB;
const SCRIPT_LIMIT: Duration = Duration::from_secs(30);
/// A script that hangs must not keep a restarted node away until it expires.
const FIRST_CHECK: Duration = Duration::from_secs(5);

/// How long a node takes no work after a fault that its own checks do not find.
const FAULT_REST: Duration = Duration::from_secs(3);

/// Takes the node out of service at once, before the work that ran into `fault` can come back to it.
pub fn note_fault(daemon: &Daemon, fault: &Refusal) {
    let fault = clip(fault.cause().into(), bounds::TITLE_BYTES);
    let mut state = daemon.state.lock();
    state.fault = Some((fault.clone(), Instant::now() + FAULT_REST));
    if state.unhealthy.is_none() {
        tracing::warn!("unhealthy: {fault}");
        state.unhealthy = Some(fault);
        drop(state);
        link::send_heartbeat(daemon);
    }
}

/// Starts the checks, and waits for the first so that a faulty node is never given work.
pub async fn start(daemon: &Arc<Daemon>) {
    let checked = Arc::new(Notify::new());
    daemon.spawn(watch(daemon.clone(), checked.clone()));
    tokio::time::timeout(FIRST_CHECK, checked.notified()).await.ok();
}

/// Checks at every heartbeat, and reports a change at once.
async fn watch(daemon: Arc<Daemon>, checked: Arc<Notify>) {
    loop {
        daemon.cache.trim();
        let mut fault = check_disk(&daemon).err();
        if let (None, Some(script)) = (&fault, &daemon.options.health_script) {
            fault = run_script(script).await.err();
        }
        let recent = daemon.state.lock().fault.clone().filter(|(_, until)| Instant::now() < *until);
        let fault =
            fault.map(|fault| clip(fault, bounds::TITLE_BYTES)).or(recent.map(|(why, _)| why));
        if std::mem::replace(&mut daemon.state.lock().unhealthy, fault.clone()) != fault {
            match fault {
                Some(fault) => tracing::warn!("unhealthy: {fault}"),
                None => tracing::info!("healthy again"),
            }
            link::send_heartbeat(&daemon);
        }
        checked.notify_one();
        // The first registration may bring a shorter heartbeat.
        tokio::time::timeout(daemon.heartbeat(), daemon.new_terms.notified()).await.ok();
    }
}

pub fn min_free_disk(daemon: &Daemon) -> u64 {
    daemon.options.min_free_disk.unwrap_or(DEFAULT_MIN_FREE_DISK)
}

/// Room for an input that is being written, until this is dropped.
pub struct Reservation<'a>(&'a Daemon, u64);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.0.reserved.lock() -= self.1;
    }
}

/// Inputs count against no task's `--disk`, so one user's could put the node out of service.
pub fn reserve(daemon: &Daemon, bytes: u64) -> Result<Reservation<'_>, Refusal> {
    let (free, mut reserved) = (options::free_disk(&daemon.layout.dir)?, daemon.reserved.lock());
    let room = free.saturating_sub(min_free_disk(daemon));
    if room == 0 {
        refuse!(MachineFault, "its disk has {} free, and no room for an input", Size(free));
    }
    if bytes > room {
        refuse!(
            Limit,
            "{NODE_FAULT}: {} has room for {} more, and an input has {}\nhelp: give it smaller inputs",
            daemon.name,
            Size(room),
            Size(bytes)
        );
    }
    // What has arrived so far is counted twice, so the input may yet fit.
    if bytes > room.saturating_sub(*reserved) {
        refuse!(Unavailable, "node {} is keeping its room for other inputs", daemon.name);
    }
    *reserved += bytes;
    Ok(Reservation(daemon, bytes))
}

fn check_disk(daemon: &Daemon) -> Result<(), String> {
    let (dir, least) = (&daemon.layout.dir, min_free_disk(daemon));
    let free = options::free_disk(dir).map_err(|why| why.message)?;
    if free < least {
        let (free, least) = (Size(free), Size(least));
        return Err(format!("its disk has {free} free, below the threshold of {least}"));
    }
    tempfile::tempfile_in(dir)
        .map(drop)
        .map_err(|error| format!("its disk is not writable: {error}"))
}

/// The script finds a fault by failing, or as in YARN by printing a line that starts with `ERROR`.
async fn run_script(script: &Path) -> Result<(), String> {
    let mut command = tokio::process::Command::new(std::path::absolute(script).unwrap_or_default());
    let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let ended = tokio::time::timeout(SCRIPT_LIMIT, run)
        .await
        .map_err(|_| format!("its health script took more than {}", Span(SCRIPT_LIMIT)))?
        .map_err(|error| {
            format!("its health script {} did not start: {error}", script.display())
        })?;
    let said = [ended.stdout, ended.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    let mut lines = said.iter().flat_map(|text| text.lines()).filter(|line| !line.is_empty());
    match lines.clone().find(|line| line.starts_with("ERROR")) {
        Some(error) => Err(format!("its health script says: {error}")),
        None if ended.status.success() => Ok(()),
        None => Err(match lines.next() {
            Some(line) => format!("its health script failed: {line}"),
            None => format!("its health script failed ({})", ended.status),
        }),
    }
}
