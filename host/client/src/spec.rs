//! What a user asks for, as plain values. Every front end produces these, and nothing that follows
//! knows which front end it was.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use creel_model::units::{GIB, MIB};
use creel_model::{Delivery, Grantee, Label, QueueName, Resource, SecretName, Visibility};

use crate::numbers::NumberRanges;

/// A program, an array, a master or a workflow, before any of its files has been read.
#[derive(Clone, Debug, Default)]
pub struct JobSpec {
    /// The folder in which relative paths start. An empty path is the current folder.
    pub base: PathBuf,
    /// The application is named after its first program if this is `None`.
    pub name: Option<String>,
    /// The cluster chooses a queue if this is `None`.
    pub queue: Option<QueueName>,
    pub priority: i32,
    /// A node must have all of these labels to run the job's tasks.
    pub require: Vec<Label>,
    pub view: Vec<Grantee>,
    pub modify: Vec<Grantee>,
    pub lifetime: Option<Duration>,
    pub queue_timeout: Option<Duration>,
    /// With `None`, the master gets enough memory to track the outputs that the job declares.
    pub master_memory: Option<u64>,
    pub secrets: Vec<SecretName>,
    /// Whether the program must be a master. A script is one only if this says so.
    pub is_master: bool,
    /// A job has at least one step. A job whose steps have names is a workflow.
    pub steps: Vec<StepSpec>,
}

/// One program, and the items for which it runs.
///
/// Only `items` says which tasks there are. The other fields describe the task for any one item,
/// and in an array their arguments, variables and paths may hold placeholders such as `{}`.
#[derive(Clone, Debug)]
pub struct StepSpec {
    /// The name is empty outside a workflow.
    pub name: String,
    /// The positions of the earlier steps that must succeed first.
    pub after: Vec<u32>,
    /// The step is a single task if this is `None`.
    pub items: Option<ItemSource>,
    /// Only a step of a MapReduce may have no program, and it then passes its lines through.
    pub program: Option<PathBuf>,
    /// If `program` is a script, this is the WASI program that runs it. The script is then one of
    /// the inputs, and its place there is `argv[0]`. No option sets this.
    pub interpreter: Option<PathBuf>,
    /// The packages that a script needs, and the files that list more.
    pub packages: Vec<String>,
    pub requirements: Vec<String>,
    pub args: Vec<String>,
    /// If a variable is set twice, the later value counts.
    pub env: Vec<(String, String)>,
    /// The variables that are copied from whoever prepares the job.
    pub copied_env: Vec<String>,
    pub inputs: Vec<InputSpec>,
    /// The paths that a task writes. One that ends in `/` is a folder that is made for the task.
    pub outputs: Vec<String>,
    pub stdin: Option<FileOrStdin>,
    pub visibility: Visibility,
    /// Where a task's standard streams go, and how an item is split into columns.
    pub delivery: Delivery,
    pub resource: Resource,
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub ok_exit: Vec<u8>,
    pub allow_net: Vec<String>,
    pub max_fails: Option<u64>,
    pub max_running: Option<NonZeroU64>,
}

impl Default for StepSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            after: Vec::new(),
            items: None,
            program: None,
            interpreter: None,
            packages: Vec::new(),
            requirements: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            copied_env: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            stdin: None,
            visibility: Visibility::default(),
            delivery: Delivery::default(),
            resource: Resource { millicores: 1000, memory: 512 * MIB, disk: GIB },
            fuel: None,
            timeout: None,
            retries: 0,
            ok_exit: vec![0],
            allow_net: Vec::new(),
            max_fails: None,
            max_running: None,
        }
    }
}

impl StepSpec {
    /// Whether each item is a local file, which is also an input of its task.
    pub(crate) fn items_are_files(&self) -> bool {
        matches!(self.items, Some(ItemSource::Files(_)))
    }

    /// The local file that lists the items, if one does.
    pub(crate) fn item_list(&self) -> Option<&str> {
        match &self.items {
            Some(ItemSource::Lines(list)) => list.file(),
            _ => None,
        }
    }
}

/// Where the items of an array come from. Each item makes one task.
#[derive(Clone, Debug)]
pub enum ItemSource {
    Numbers(NumberRanges),
    /// Each line that is not blank is an item.
    Lines(FileOrStdin),
    /// Each local file that matches this pattern is an item.
    Files(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileOrStdin {
    File(String),
    /// The standard input of whoever prepares the job.
    Stdin,
}

impl FileOrStdin {
    pub(crate) fn file(&self) -> Option<&str> {
        match self {
            Self::File(path) => Some(path),
            Self::Stdin => None,
        }
    }
}

/// A local file or folder that a task is given.
#[derive(Clone, Debug)]
pub struct InputSpec {
    pub source: String,
    /// Where the task finds it. The default is the same relative path, or else the last part of it.
    pub place: Option<String>,
}

impl InputSpec {
    /// Reads `SRC[:DEST]`. If the whole of `text` names a file in `base`, its colon is only text.
    pub(crate) fn parse(text: &str, base: &Path) -> Self {
        match text.rsplit_once(':').filter(|_| !base.join(text).exists()) {
            Some((source, place)) => Self { source: source.into(), place: Some(place.into()) },
            None => Self { source: text.into(), place: None },
        }
    }
}

/// A MapReduce, before any of its files has been read.
#[derive(Clone, Debug)]
pub struct MapReduceSpec {
    /// The application's settings. Its first step has the limits, files and variables that the maps
    /// and the reduces share.
    pub job: JobSpec,
    /// The files, folders, patterns and `s3://` URLs whose lines the maps read.
    pub inputs: Vec<String>,
    /// The folder for the result, which must be new or empty.
    pub output: String,
    /// Lines pass through unchanged where there is no mapper, or no reducer.
    pub mapper: Option<ProgramSpec>,
    pub combiner: Option<ProgramSpec>,
    pub reducer: Option<ProgramSpec>,
    /// With `None`, the size of the input decides how many reducers there are.
    pub reducers: Option<u32>,
    /// Whether the reducers get ranges of keys, so that the part files are in order too.
    pub total_order: bool,
    /// How many bytes each map reads. With `None`, the size of the input decides.
    pub split_size: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct ProgramSpec {
    pub path: PathBuf,
    /// As for [`StepSpec::interpreter`].
    pub interpreter: Option<PathBuf>,
    pub args: Vec<String>,
}

/// The name of one of the files in a MapReduce's output folder. They are numbered from 0.
pub(crate) fn part_file_name(number: u64) -> String {
    format!("part-{number:05}")
}
