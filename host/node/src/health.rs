//! Whether the node should be given work: its disk, the operator's script, and what tasks run into.

use std::{path::Path, process::Stdio, sync::Arc, time::Duration, time::Instant};

use creel_model::{NodeVitals, Refusal, bounds, clip, units::Span, wire::node::FromNode};
use parking_lot::Mutex;

use crate::{cache::Cache, disk::DiskBudget, uplink::Uplink};

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a node takes no work after a task has met a fault that the node's checks do not find.
const FAULT_COOLDOWN: Duration = Duration::from_secs(3);

/// Knows whether the node is healthy, and tells the manager as soon as that changes.
pub struct Health {
    cache: Arc<Cache>,
    uplink: Arc<Uplink>,
    state: Mutex<HealthState>,
}

#[derive(Default)]
struct HealthState {
    /// Why the node should be given no work.
    unhealthy: Option<String>,
    /// The fault that a task last met on this machine, and when its cooldown ends.
    last_fault: Option<(String, Instant)>,
}

impl Health {
    pub fn new(cache: Arc<Cache>, uplink: Arc<Uplink>) -> Self {
        Self { cache, uplink, state: Mutex::default() }
    }

    pub fn vitals(&self) -> NodeVitals {
        let unhealthy = self.state.lock().unhealthy.clone();
        NodeVitals { unhealthy, ..self.cache.vitals() }
    }

    pub fn send_heartbeat(&self) {
        self.uplink.send(FromNode::Heartbeat(self.vitals()));
    }

    /// Takes the node out of service at once, so that the manager does not send it the task that
    /// met `fault` again.
    pub fn note_fault(&self, fault: &Refusal) {
        let fault = clip(fault.cause().into(), bounds::TITLE_BYTES);
        let mut state = self.state.lock();
        state.last_fault = Some((fault.clone(), Instant::now() + FAULT_COOLDOWN));
        let unhealthy = state.unhealthy.clone().unwrap_or(fault);
        drop(state);
        self.set(Some(unhealthy));
    }

    /// Checks the disk, and then runs the operator's script if there is one.
    pub async fn check(&self, disk: &DiskBudget, script: Option<&Path>) {
        let mut fault = disk.check().err();
        if let (None, Some(script)) = (&fault, script) {
            fault = run_script(script).await.err();
        }
        let recent =
            self.state.lock().last_fault.clone().filter(|(_, until)| Instant::now() < *until);
        self.set(
            fault.map(|fault| clip(fault, bounds::TITLE_BYTES)).or(recent.map(|(why, _)| why)),
        );
    }

    fn set(&self, unhealthy: Option<String>) {
        if std::mem::replace(&mut self.state.lock().unhealthy, unhealthy.clone()) != unhealthy {
            match unhealthy {
                Some(fault) => tracing::warn!("unhealthy: {fault}"),
                None => tracing::info!("healthy again"),
            }
            self.send_heartbeat();
        }
    }
}

/// The script finds a fault by failing, or as in YARN by printing a line that starts with `ERROR`.
async fn run_script(script: &Path) -> Result<(), String> {
    let mut command = tokio::process::Command::new(std::path::absolute(script).unwrap_or_default());
    let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let ended = tokio::time::timeout(SCRIPT_TIMEOUT, run)
        .await
        .map_err(|_| format!("its health script took more than {}", Span(SCRIPT_TIMEOUT)))?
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
