//! Applications and their attempts.

use creel_model::{
    AppId, AppState, AppStatus, AttemptStatus, Explanation, Interface, JobKind, TaskCounts, Time,
    units::MIB,
};
use serde::Serialize;

use super::scheduler::queue_path;
use super::units::{megabytes, vcores};

pub fn app_state(state: AppState) -> &'static str {
    match state {
        AppState::Accepted => "ACCEPTED",
        AppState::Running => "RUNNING",
        AppState::Succeeded => "FINISHED",
        AppState::Failed => "FAILED",
        AppState::Killed => "KILLED",
    }
}

pub fn final_status(state: AppState) -> &'static str {
    match state {
        AppState::Accepted | AppState::Running => "UNDEFINED",
        AppState::Succeeded => "SUCCEEDED",
        AppState::Failed => "FAILED",
        AppState::Killed => "KILLED",
    }
}

pub fn application_type(kind: JobKind) -> &'static str {
    match kind {
        JobKind::Program => "PROGRAM",
        JobKind::Master => "MASTER",
        JobKind::Tasks => "TASKS",
        JobKind::MapReduce => "MAPREDUCE",
    }
}

/// When an application ended, or zero if it has not.
pub fn finished_time(app: &AppStatus) -> u64 {
    app.ending.as_ref().map_or(0, |ending| ending.at.0)
}

/// An application's page in the web UI that is served at `url`.
fn page_url(url: &str, app: AppId) -> String {
    format!("{url}/#/apps/{app}")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppInfo {
    id: String,
    cluster_id: u32,
    user: String,
    name: String,
    queue: String,
    state: &'static str,
    final_status: &'static str,
    progress: f64,
    #[serde(rename = "trackingUI")]
    tracking_ui: &'static str,
    tracking_url: String,
    diagnostics: String,
    application_type: &'static str,
    application_tags: &'static str,
    priority: i32,
    started_time: u64,
    launch_time: u64,
    finished_time: u64,
    elapsed_time: u64,
    am_container_logs: String,
    am_host_http_address: &'static str,
    master_node_id: String,
    #[serde(rename = "allocatedMB")]
    allocated_mb: u64,
    #[serde(rename = "allocatedVCores")]
    allocated_vcores: u64,
    running_containers: u64,
    memory_seconds: u64,
    vcore_seconds: u64,
    unmanaged_application: bool,
}

impl AppInfo {
    /// `url` is where the web UI is served.
    pub fn new(app: &AppStatus, url: &str, now: Time, interface: &dyn Interface) -> Self {
        let ending = app.ending.as_ref();
        let TaskCounts { total, succeeded, failed, .. } = app.tasks;
        let part_done = (succeeded as f64 + failed as f64) / total.max(1) as f64;
        let byte_seconds = app.usage.memory_seconds + app.usage.master_memory_seconds;
        Self {
            id: app.id.to_string(),
            cluster_id: app.id.cluster.0,
            user: app.user.to_string(),
            name: app.name.clone(),
            queue: queue_path(&app.queue),
            state: app_state(app.state),
            final_status: final_status(app.state),
            progress: if ending.is_some() { 100.0 } else { part_done * 100.0 },
            tracking_ui: if ending.is_some() { "History" } else { "ApplicationMaster" },
            tracking_url: page_url(url, app.id),
            diagnostics: match ending {
                Some(ending) => interface.reword(&ending.message),
                None => app.tracking.clone(),
            },
            application_type: application_type(app.kind),
            application_tags: "",
            priority: app.priority,
            started_time: app.submitted.0,
            launch_time: app.started.map_or(0, |time| time.0),
            finished_time: finished_time(app),
            elapsed_time: ending.map_or(now, |ending| ending.at).0.saturating_sub(app.submitted.0),
            am_container_logs: page_url(url, app.id),
            am_host_http_address: "",
            master_node_id: app.node.as_ref().map(ToString::to_string).unwrap_or_default(),
            allocated_mb: megabytes(app.held),
            allocated_vcores: vcores(app.held),
            running_containers: app.containers,
            memory_seconds: (byte_seconds / MIB as f64) as u64,
            vcore_seconds: (app.usage.vcore_seconds + app.usage.master_vcore_seconds) as u64,
            unmanaged_application: false,
        }
    }

    /// Like [`Self::new`], but the diagnostics of an application that waits say why.
    pub fn explained(why: &Explanation, url: &str, now: Time, interface: &dyn Interface) -> Self {
        let mut info = Self::new(&why.status, url, now, interface);
        if !why.reasons.is_empty() {
            let reasons = Vec::from_iter(why.reasons.iter().map(ToString::to_string));
            info.diagnostics = interface.reword(&reasons.join("\n"));
        }
        info
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppAttemptInfo {
    id: u32,
    app_attempt_id: String,
    node_id: String,
    node_http_address: &'static str,
    container_id: &'static str,
    logs_link: String,
    start_time: u64,
    finished_time: u64,
    diagnostics_info: String,
}

impl AppAttemptInfo {
    /// Lists an application's attempts. `url` is where the web UI is served.
    pub fn list(why: &Explanation, url: &str, interface: &dyn Interface) -> Vec<Self> {
        let app = why.status.id;
        let convert = |attempt: &AttemptStatus| Self {
            id: attempt.number,
            app_attempt_id: format!("{app}-{}", attempt.number),
            node_id: attempt.node.to_string(),
            node_http_address: "",
            container_id: "",
            logs_link: page_url(url, app),
            start_time: attempt.started.0,
            finished_time: attempt.ended.map_or(0, |time| time.0),
            diagnostics_info: interface.reword(&attempt.message),
        };
        why.attempts.iter().map(convert).collect()
    }
}
