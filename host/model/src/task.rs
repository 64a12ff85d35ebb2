//! One run of a WASI program: what goes in, and what comes out.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Blob, Content, Feed, File, LineOrder, Program, Shuffle, ShuffleStats, Source, SplitFile,
    TaskPath, Visibility, is_default,
};

/// What a program is started with. A task's own is added to its template's: arguments are
/// appended, and a variable, input path or standard input given twice is the task's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    /// The arguments, without `argv[0]`.
    #[serde(skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<(String, String)>,
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Vec<File>,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Vec<TaskPath>,
    #[serde(skip_serializing_if = "is_default")]
    pub stdin: Option<Content>,
    /// A source of lines for MapReduce, which is used in place of `stdin`.
    #[serde(skip_serializing_if = "is_default")]
    pub feed: Option<Box<Feed>>,
    /// A task's own counts, unless it is the default.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: TaskMode,
    #[serde(skip_serializing_if = "is_default")]
    pub extras: Option<Box<TaskExtras>>,
}

/// The settings of a step that `wit/` has no place for. A master never sees or chooses them: its
/// runner copies them from the job to each task that the master sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskMode {
    #[serde(skip_serializing_if = "is_default")]
    pub cache: CacheMode,
    #[serde(skip_serializing_if = "is_default")]
    pub order: LineOrder,
    /// Whether a map leaves out the first line of each file.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_header: bool,
}

/// What a task does with its user's stored results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CacheMode {
    #[default]
    Off,
    /// It takes a stored result if there is one, and otherwise runs and stores its own.
    Reuse,
    /// It runs, and its result replaces any that is stored.
    Replace,
}

/// What a listed task has that `wit/` has no place for. The master's runner finds it in the job's
/// pages, by the task's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskExtras {
    /// The value for each of its step's [names](crate::Delivery::names).
    #[serde(skip_serializing_if = "is_default")]
    pub values: Vec<String>,
    /// The program that it runs in place of [`crate::Code::PerTask`], or why it has none.
    #[serde(skip_serializing_if = "is_default")]
    pub program: Option<Result<Program, String>>,
    /// The local files that its own program and its standard input came from, for a retry to replace.
    #[serde(skip_serializing_if = "is_default")]
    pub program_file: Option<TaskPath>,
    #[serde(skip_serializing_if = "is_default")]
    pub stdin_file: Option<TaskPath>,
    /// Where later steps find its standard output.
    #[serde(skip_serializing_if = "is_default")]
    pub stdout: Option<TaskPath>,
    /// The files whose lines a map reads, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<SplitFile>,
}

impl Invocation {
    pub fn values(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |extras| &extras.values)
    }

    pub fn set_extras(&mut self, extras: TaskExtras) {
        self.extras = (!is_default(&extras)).then(|| extras.into());
    }

    /// The blobs that are its input files and its standard input, without those inside folders.
    pub fn input_blobs(&self) -> impl Iterator<Item = (Blob, Visibility)> {
        let files = self.inputs.iter().filter_map(|input| match &input.source {
            Source::File(content) => Some((content, input.visibility)),
            Source::Folder(_) => None,
        });
        let stdin = self.stdin.iter().map(|content| (content, Visibility::Application));
        files.chain(stdin).filter_map(|(content, visibility)| match content {
            Content::Blob(blob) => Some((*blob, visibility)),
            Content::Inline(_) => None,
        })
    }
}

/// What the tasks of one step share. Memory, disk and vcores are their container's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template {
    pub program: Program,
    pub invocation: Invocation,
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    /// The exit codes that count as success.
    pub ok_exit: Vec<u8>,
    /// `HOST:PORT` addresses that the tasks may connect to, if their [`Permit`] has them too.
    pub allow_net: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shuffle: Option<Box<Shuffle>>,
    /// Whether an outcome also lists inputs that lie under the task's outputs and that it did not
    /// change. Users' own masters get outputs in that form, so that they can pass a whole folder
    /// on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_outputs: bool,
    /// Whether standard input is still with the client, to be fetched only if the program reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin_on_demand: bool,
}

/// What an application's queue and submitter let its tasks do, whatever its master asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit {
    pub max_fuel: Option<u64>,
    pub max_timeout: Option<Duration>,
    pub allow_net: Vec<String>,
    /// Whether the job names secrets, which a runner then asks the manager for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_secrets: bool,
}

impl Permit {
    /// In a queue's `allow-net`, this stands for whichever addresses a job names.
    pub const ANY_ADDRESS: &str = "*";

    pub fn allows(&self, address: &str) -> bool {
        self.allow_net.iter().any(|at| at == Self::ANY_ADDRESS || at.eq_ignore_ascii_case(address))
    }
}

/// How a task is known to its master and to people.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskName {
    /// Unique in the application. In a submitted job, ids count from [`crate::Job::first_ids`].
    pub id: u64,
    /// The task's number for `--array`, else its position in its step from 1.
    pub index: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub item: String,
}

impl TaskName {
    /// The name under which a plain program is listed, as its application's one task.
    pub fn of_program() -> Self {
        Self { id: 0, index: 1, item: String::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub name: TaskName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invocation: Invocation,
}

/// Opens the message of a task that failed for want of something on its node, and may succeed on
/// another. Masters look for these words, since `wit/` can gain no [`Cause`].
pub const NODE_FAULT: &str = "its node cannot run it";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The program's own if it ended by itself, and otherwise [`Cause::exit_code`].
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: u8,
    /// `None` for success.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Content::is_default")]
    pub stdout: Content,
    #[serde(skip_serializing_if = "Content::is_default")]
    pub stderr: Content,
    /// What it wrote under its declared outputs, even if it then failed.
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Vec<File>,
    /// When it started, in milliseconds since the Unix epoch by its node's clock.
    pub started: u64,
    /// Wall time.
    pub micros: u64,
    pub fuel: u64,
    pub peak_memory: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub flow: Option<Box<ShuffleStats>>,
    /// Whether this is the stored result of an earlier run, whose time, fuel and memory it gives.
    #[serde(skip_serializing_if = "is_default")]
    pub cached: bool,
}

impl Outcome {
    /// The outcome of a task that left nothing behind.
    pub fn failed(cause: Cause, message: impl Into<String>) -> Self {
        let failure = Some(Failure { cause, message: message.into() });
        Self { exit_code: cause.exit_code(), failure, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    /// Names the cause, the limit and the option to change.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// It ended by itself, with a code that does not count as success.
    Exit,
    Timeout,
    Trap,
    /// It failed after being refused memory.
    Memory,
    /// It failed after being refused disk.
    Disk,
    Fuel,
    Killed,
    /// It was running in [`crate::bounds::CRASHES`] crashes.
    Crashes,
    /// It succeeded without writing a declared output.
    MissingOutput,
    /// No task of this template can start: not a WASI program, or an import that is not here.
    Unrunnable,
    /// A kept output that it merges is gone, damaged or out of reach.
    Lost,
    /// Creel could not set it up or collect its results.
    Error,
}

impl Cause {
    /// The exit code that stands for this cause, where the program gave none of its own.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Exit => 1,
            Self::Timeout => 124,
            Self::MissingOutput | Self::Unrunnable | Self::Lost | Self::Error => 125,
            Self::Trap => 134,
            Self::Memory | Self::Disk | Self::Killed | Self::Crashes => 137,
            Self::Fuel => 152,
        }
    }
}

/// The same word as in JSON.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
