//! Applications and their attempts.

use creel_model::{
    AppEnding, AppId, AppState, AppStatus, AttemptStatus, Explanation, Interface, Job, JobKind,
    TaskCounts,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::cluster::{ResourceJson, UsageJson};
use crate::convert_variants;

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = State)]
pub enum AppStateJson {
    Accepted,
    Running,
    Succeeded,
    Failed,
    Killed,
}

convert_variants!(AppState => AppStateJson: Accepted, Running, Succeeded, Failed, Killed);
convert_variants!(AppStateJson => AppState: Accepted, Running, Succeeded, Failed, Killed);

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Kind)]
pub(crate) enum JobKindJson {
    Program,
    Master,
    Tasks,
    MapReduce,
}

convert_variants!(JobKind => JobKindJson: Program, Master, Tasks, MapReduce);

#[derive(Serialize, ToSchema)]
#[schema(as = TaskCounts)]
struct TaskCountsJson {
    total: u64,
    waiting: u64,
    running: u64,
    /// Tasks that have begun, and are waiting to have their vcores back.
    paused: u64,
    succeeded: u64,
    failed: u64,
}

impl From<TaskCounts> for TaskCountsJson {
    fn from(TaskCounts { total, waiting, running, paused, succeeded, failed }: TaskCounts) -> Self {
        Self { total, waiting, running, paused, succeeded, failed }
    }
}

/// An application. It has ended if `ending` is not null.
#[derive(Serialize, ToSchema)]
#[schema(as = App)]
pub struct AppJson {
    #[schema(examples("app-5f3a9c01-12"))]
    id: String,
    name: String,
    user: String,
    queue: String,
    kind: JobKindJson,
    priority: i32,
    state: AppStateJson,
    /// How many attempts have started.
    attempts: u32,
    /// The node on which the current attempt runs.
    #[schema(required)]
    node: Option<String>,
    /// The fuel that its finished tasks burnt.
    fuel: u64,
    tasks: TaskCountsJson,
    /// What its containers hold at present.
    held: ResourceJson,
    containers: u64,
    /// What its containers have held. While it runs, this may be a minute old.
    usage: UsageJson,
    /// What its master says of itself.
    tracking: String,
    /// Something slow that a node is doing for it, such as compiling.
    #[schema(required)]
    activity: Option<String>,
    submitted: u64,
    /// When it was submitted, or last retried.
    opened: u64,
    /// When it stopped being `accepted`.
    #[schema(required)]
    started: Option<u64>,
    #[schema(required)]
    ending: Option<EndingJson>,
    /// There are no more results once a page's `next` has reached this.
    journal: u64,
}

impl AppJson {
    pub fn new(app: AppStatus, interface: &dyn Interface) -> Self {
        Self {
            id: app.id.to_string(),
            name: app.name,
            user: app.user.to_string(),
            queue: app.queue.to_string(),
            kind: app.kind.into(),
            priority: app.priority,
            state: app.state.into(),
            attempts: app.attempts,
            node: app.node.map(|node| node.to_string()),
            fuel: app.fuel,
            tasks: app.tasks.into(),
            held: app.held.into(),
            containers: app.containers,
            usage: app.usage.into(),
            tracking: app.tracking,
            activity: app.activity,
            submitted: app.submitted.0,
            opened: app.opened.0,
            started: app.started.map(|time| time.0),
            ending: app.ending.map(|ending| EndingJson::new(&ending, interface)),
            journal: app.journal,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = AppEnding)]
struct EndingJson {
    /// What `creel run` would exit with.
    exit_code: u8,
    /// Why the application failed, or its master's last message.
    message: String,
    at: u64,
    /// When its results will be removed.
    expires: u64,
}

impl EndingJson {
    fn new(ending: &AppEnding, interface: &dyn Interface) -> Self {
        Self {
            exit_code: ending.exit_code,
            message: interface.reword(&ending.message),
            at: ending.at.0,
            expires: ending.expires.0,
        }
    }
}

/// An application, with why it waits and its attempts.
#[derive(Serialize, ToSchema)]
#[schema(as = AppDetail)]
pub struct AppDetailJson {
    #[serde(flatten)]
    app: AppJson,
    /// Why it waits. The list is empty if nothing that it asked for is waiting.
    reasons: Vec<String>,
    /// Its most recent attempts, oldest first.
    history: Vec<AttemptJson>,
    /// Whether you may kill it, retry it and change its priority.
    may_modify: bool,
}

impl AppDetailJson {
    pub fn new(explanation: Explanation, interface: &dyn Interface) -> Self {
        let Explanation { status, reasons, attempts, may_modify } = explanation;
        Self {
            app: AppJson::new(status, interface),
            reasons: reasons.iter().map(|reason| interface.reword(&reason.to_string())).collect(),
            history: attempts.iter().map(|attempt| AttemptJson::new(attempt, interface)).collect(),
            may_modify,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Attempt)]
struct AttemptJson {
    number: u32,
    node: String,
    started: u64,
    #[schema(required)]
    ended: Option<u64>,
    /// How the attempt ended.
    message: String,
}

impl AttemptJson {
    fn new(attempt: &AttemptStatus, interface: &dyn Interface) -> Self {
        Self {
            number: attempt.number,
            node: attempt.node.to_string(),
            started: attempt.started.0,
            ended: attempt.ended.map(|time| time.0),
            message: interface.reword(&attempt.message),
        }
    }
}

/// A step of a job. An array is one step, with an empty name.
#[derive(Serialize, ToSchema)]
#[schema(as = Step)]
pub struct StepJson {
    name: String,
    /// The steps that must succeed first.
    after: Vec<String>,
    /// How many tasks it has, or null until they have been listed.
    #[schema(required)]
    tasks: Option<u64>,
}

impl StepJson {
    pub fn list(Job { steps, .. }: &Job) -> Vec<Self> {
        let name = |position: &u32| Some(steps.get(*position as usize)?.name.clone());
        let convert = |step: &creel_model::Step| Self {
            name: step.name.clone(),
            after: step.after.iter().filter_map(name).collect(),
            tasks: (!step.is_unlisted()).then_some(step.tasks),
        };
        steps.iter().map(convert).collect()
    }
}

/// An application's output files.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = FileList)]
pub struct FileListJson {
    /// The sizes of the first 10,000 files, by path.
    pub files: std::collections::BTreeMap<String, u64>,
    /// Whether it has more than these.
    pub more: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Priority)]
pub struct PriorityJson {
    pub priority: i32,
}

/// The application that a submission started.
#[derive(Serialize, ToSchema)]
#[schema(as = Submitted)]
pub struct SubmittedJson {
    id: String,
}

impl From<AppId> for SubmittedJson {
    fn from(id: AppId) -> Self {
        Self { id: id.to_string() }
    }
}

/// An application as `creel status` and `creel ls` print it: flat, and with times in RFC 3339.
#[derive(Serialize)]
pub struct AppSummaryJson {
    id: String,
    name: String,
    user: String,
    queue: String,
    kind: JobKindJson,
    priority: i32,
    state: AppStateJson,
    attempts: u32,
    node: Option<String>,
    fuel: u64,
    tasks: TaskCountsJson,
    containers: u64,
    tracking: String,
    submitted: String,
    started: Option<String>,
    ended: Option<String>,
    expires: Option<String>,
    exit_code: Option<u8>,
    message: Option<String>,
}

impl AppSummaryJson {
    pub fn new(app: AppStatus, interface: &dyn Interface) -> Self {
        let ending = app.ending.as_ref();
        Self {
            id: app.id.to_string(),
            name: app.name,
            user: app.user.to_string(),
            queue: app.queue.to_string(),
            kind: app.kind.into(),
            priority: app.priority,
            state: app.state.into(),
            attempts: app.attempts,
            node: app.node.map(|node| node.to_string()),
            fuel: app.fuel,
            tasks: app.tasks.into(),
            containers: app.containers,
            tracking: app.tracking,
            submitted: app.submitted.to_string(),
            started: app.started.map(|time| time.to_string()),
            ended: ending.map(|ending| ending.at.to_string()),
            expires: ending.map(|ending| ending.expires.to_string()),
            exit_code: ending.map(|ending| ending.exit_code),
            message: ending.map(|ending| interface.reword(&ending.message)),
        }
    }
}
