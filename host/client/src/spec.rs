//! What a user asks for, as plain values. Every front end produces these, and nothing that follows
//! knows which front end it was.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use creel_items::{ArrayShape, ItemKind, NumberRanges, Param};
use creel_model::units::{GIB, MIB};
use creel_model::{
    Delivery, Grantee, Label, QueueName, Resource, SecretName, TaskMode, Visibility,
};
use creel_model::{StepRole, TaskText};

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
    /// The local file for a table of the results.
    pub report: Option<String>,
    /// If this names a step, only that one and those before it run.
    pub until: Option<String>,
    /// The steps that run again even if their results are stored. `None` stands for all of them.
    pub force: Vec<Option<String>>,
    /// A job has at least one step. A job whose steps have names is a workflow.
    pub steps: Vec<StepSpec>,
}

/// One program, and the items for which it runs.
///
/// Only `items` and `params` say which tasks there are. The other fields describe the task for any one item,
/// and in an array their arguments, variables and paths may hold placeholders such as `{}`.
#[derive(Clone, Debug)]
pub struct StepSpec {
    /// The name is empty outside a workflow.
    pub name: String,
    /// The positions of the earlier steps that must succeed first.
    pub after: Vec<u32>,
    /// The step is a single task if it has neither items nor parameters.
    pub items: Option<ItemSource>,
    pub params: Vec<Param>,
    /// If this is given, the step is a MapReduce, whose programs share the rest of its settings.
    pub mapreduce: Option<MapReduceSpec>,
    /// No option sets this. Preparing a job makes a step of maps and one of reduces of a MapReduce.
    pub role: StepRole,
    /// Only a step of a MapReduce may have no program, and it then passes its lines through.
    pub program: Option<PathBuf>,
    /// If `program` is a script, this is the WASI program that runs it. The script is then one of
    /// the inputs, and its place there is `argv[0]`. No option sets this.
    pub interpreter: Option<PathBuf>,
    /// Whether a script does without the modules beside it, since those may be other people's.
    pub skips_local_modules: bool,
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
    pub mode: TaskMode,
}

impl Default for StepSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            after: Vec::new(),
            items: None,
            params: Vec::new(),
            mapreduce: None,
            role: StepRole::Tasks,
            program: None,
            interpreter: None,
            skips_local_modules: false,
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
            mode: TaskMode::default(),
        }
    }
}

impl StepSpec {
    pub(crate) fn shape(&self) -> ArrayShape {
        let items = match &self.items {
            None => ItemKind::None,
            Some(ItemSource::Numbers(_) | ItemSource::Lines(_) | ItemSource::Texts(_)) => {
                ItemKind::Text
            }
            Some(ItemSource::Files(_)) => ItemKind::File,
            Some(ItemSource::Rows(_) | ItemSource::Table(_)) => ItemKind::Row,
        };
        ArrayShape { items, has_params: !self.params.is_empty() }
    }

    /// The list or the table that the items are read from, if they are.
    pub(crate) fn item_list(&self) -> Option<&FileOrStdin> {
        match &self.items {
            Some(ItemSource::Lines(list) | ItemSource::Rows(list)) => Some(list),
            _ => None,
        }
    }

    /// A pattern that every item matches.
    pub(crate) fn item_glob(&self) -> &str {
        if let Some(ItemSource::Files(pattern)) = &self.items { pattern } else { "*" }
    }

    pub(crate) fn item_file(&self) -> Option<&str> {
        self.item_list().and_then(FileOrStdin::file)
    }

    pub(crate) fn task_text(&self) -> TaskText {
        let input = |input: &InputSpec| (input.source.clone(), input.place.clone());
        TaskText {
            program: self.program.as_ref().map(|path| path.to_string_lossy().into()),
            args: self.args.clone(),
            env: self.env.clone(),
            inputs: self.inputs.iter().map(input).collect(),
            outputs: self.outputs.clone(),
            stdin: self.stdin.as_ref().and_then(FileOrStdin::file).map(String::from),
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
    /// Each row of a table with a header is an item, whose values have the names of the columns.
    Rows(FileOrStdin),
    /// The items themselves.
    Texts(Vec<String>),
    /// The text of a table like those of [`Self::Rows`].
    Table(String),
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

/// What only a MapReduce has.
#[derive(Clone, Debug, Default)]
pub struct MapReduceSpec {
    /// The files, folders, patterns and `s3://` URLs whose lines the maps read.
    pub inputs: Vec<String>,
    /// The folders that were named for the result, of which there must be one.
    pub outputs: Vec<String>,
    pub mapper: ProgramSpec,
    pub combiner: ProgramSpec,
    pub reducer: ProgramSpec,
    /// With `None`, the size of the input decides how many reducers there are.
    pub reducers: Option<u32>,
    /// Whether the reducers get ranges of keys, so that the part files are in order too.
    pub total_order: bool,
    /// How many bytes each map reads. With `None`, the size of the input decides.
    pub split_size: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct ProgramSpec {
    /// Lines pass through unchanged where there is no program.
    pub path: Option<PathBuf>,
    /// As for [`StepSpec::interpreter`].
    pub interpreter: Option<PathBuf>,
    pub args: Vec<String>,
}
