//! An application's tasks.

use std::collections::BTreeMap;

use creel_client::{LogExcerpt, ResultPage, StreamExcerpt, TaskRow, TaskState};
use creel_model::{Cause, Interface, TaskPhase};
use serde::Serialize;
use utoipa::ToSchema;

use crate::convert_variants;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = TaskState)]
pub(crate) enum TaskStateJson {
    Waiting,
    Running,
    Paused,
    Succeeded,
    Failed,
}

convert_variants!(TaskState => TaskStateJson: Waiting, Running, Paused, Succeeded, Failed);

/// What is being done for a task that is running or paused.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Phase)]
pub(crate) enum TaskPhaseJson {
    Fetching,
    Compiling,
    Executing,
    Storing,
}

convert_variants!(TaskPhase => TaskPhaseJson: Fetching, Compiling, Executing, Storing);

/// Why a task failed.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Cause)]
pub(crate) enum CauseJson {
    Exit,
    Timeout,
    Trap,
    Memory,
    Disk,
    Fuel,
    Killed,
    Crashes,
    MissingOutput,
    Unrunnable,
    Lost,
    Error,
}

convert_variants!(Cause => CauseJson:
    Exit, Timeout, Trap, Memory, Disk, Fuel, Killed, Crashes, MissingOutput, Unrunnable, Lost, Error
);

/// A task. While it runs, its figures are those so far. What is not known yet is null.
#[derive(Serialize, ToSchema)]
#[schema(as = Task)]
pub struct TaskJson {
    /// The task's step. Only the tasks of a job with several steps have this field.
    #[serde(skip_serializing_if = "String::is_empty")]
    step: String,
    index: u64,
    item: String,
    /// Its row's columns and its parameters, by name. Only a task that has any has this field.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<String, String>,
    state: TaskStateJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    phase: Option<TaskPhaseJson>,
    attempts: u32,
    #[schema(required)]
    exit_code: Option<u8>,
    #[schema(required)]
    cause: Option<CauseJson>,
    #[schema(required)]
    message: Option<String>,
    #[schema(required)]
    node: Option<String>,
    /// When the task started, by its node's clock.
    #[schema(required)]
    started: Option<u64>,
    #[schema(required)]
    seconds: Option<f64>,
    #[schema(required)]
    fuel: Option<u64>,
    #[schema(required)]
    peak_memory: Option<u64>,
    /// Whether its result is that of an earlier run, whose seconds, fuel and memory these are.
    cached: bool,
}

impl TaskJson {
    pub fn list(tasks: Vec<TaskRow>, interface: &dyn Interface) -> Vec<Self> {
        tasks.into_iter().map(|task| Self::new(task, interface)).collect()
    }

    pub fn new(task: TaskRow, interface: &dyn Interface) -> Self {
        Self {
            step: task.step,
            index: task.index,
            item: task.item,
            values: task.values.into_iter().collect(),
            state: task.state.into(),
            phase: task.phase.map(Into::into),
            attempts: task.attempts,
            exit_code: task.exit_code,
            cause: task.cause.map(Into::into),
            message: task.message.map(|message| interface.reword(&message)),
            node: task.node.map(|node| node.as_str().to_owned()),
            started: task.started,
            seconds: task.seconds,
            fuel: task.fuel,
            peak_memory: task.peak_memory,
            cached: task.cached,
        }
    }
}

/// Some of an application's finished tasks, in the order in which they were recorded.
#[derive(Serialize, ToSchema)]
#[schema(as = ResultPage)]
pub struct ResultPageJson {
    tasks: Vec<TaskJson>,
    /// The `from` of the next page.
    next: u64,
    /// Whether this page was cut short, so that the next can be asked for at once.
    more: bool,
}

impl ResultPageJson {
    pub fn new(page: ResultPage, interface: &dyn Interface) -> Self {
        Self { tasks: TaskJson::list(page.tasks, interface), next: page.next, more: page.more }
    }
}

/// The ends of one task's streams, as the web UI shows them.
#[derive(Serialize)]
pub struct LogExcerptJson {
    /// Null for a user's own master.
    task: Option<TaskJson>,
    stdout: StreamExcerptJson,
    stderr: StreamExcerptJson,
}

#[derive(Serialize)]
struct StreamExcerptJson {
    /// How many bytes come before the text.
    skipped: u64,
    text: String,
}

impl LogExcerptJson {
    pub fn new(LogExcerpt { task, streams }: LogExcerpt, interface: &dyn Interface) -> Self {
        let [stdout, stderr] = streams.map(|StreamExcerpt { skipped, bytes }| StreamExcerptJson {
            skipped,
            text: String::from_utf8_lossy(&bytes).into(),
        });
        Self { task: task.map(|task| TaskJson::new(task, interface)), stdout, stderr }
    }
}
