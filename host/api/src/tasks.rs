//! An application's tasks.

use std::collections::BTreeMap;

use creel_client::{ResultPage, TaskRow, TaskState};
use creel_model::{Cause, Interface};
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

/// A task. What is not known until it has finished is null until then.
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
        let convert = |task: TaskRow| Self {
            step: task.step,
            index: task.index,
            item: task.item,
            values: task.values.into_iter().collect(),
            state: task.state.into(),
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
        };
        tasks.into_iter().map(convert).collect()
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
