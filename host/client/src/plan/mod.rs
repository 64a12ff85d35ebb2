//! From what a user asks for to a job and the files that go with it. Every mistake that can be
//! found without a cluster is found here, and only [`Draft::finish`] uses the network.

mod claims;
mod confine;
mod earlier;
mod items;
mod job_file;
mod lines;
mod locate;
mod mapreduce;
mod options;
mod planner;
mod program;
mod recipe;
mod stage;

use std::{io::Read, path::PathBuf};

use creel_model::{Acl, Blob, Content, Job, JobKind, Result, Task, codec, refusal, refuse};
use creel_rpc::blob::Origin;

pub use self::{
    items::Numbers, mapreduce::Draft, mapreduce::MapReduce, options::Options, options::Variable,
};
pub(crate) use self::{locate::Locator, stage::open, stage::unreadable, stage::utf8};
use self::{planner::Planner, stage::Stage};

/// A job as its user describes it.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where its relative paths start. Empty for the current folder.
    pub base: PathBuf,
    application: Options,
    steps: Vec<StepRequest>,
    confined: bool,
    /// Its results are to be written into `base`, so whether they could be is checked first.
    pub is_delivered_here: bool,
}

#[derive(Clone, Debug, Default)]
struct StepRequest {
    name: String,
    after: Vec<u32>,
    options: Options,
}

impl Request {
    /// One program, array or master.
    pub fn new(options: Options) -> Self {
        let step = StepRequest { options: options.clone(), ..StepRequest::default() };
        Self {
            base: PathBuf::new(),
            application: options,
            steps: vec![step],
            confined: false,
            is_delivered_here: false,
        }
    }

    /// A list of items uses standard input up, and whatever read it next would find it empty.
    fn check_stdin_readers(&self) -> Result<()> {
        let count = |key: fn(&Options) -> &Option<String>| {
            self.steps.iter().filter(|step| key(&step.options).as_deref() == Some("-")).count()
        };
        let (lists, streams) = (count(|it| &it.each_line), count(|it| &it.stdin));
        if lists > 0 && lists + streams > 1 {
            refuse!(
                Invalid,
                "standard input can be read only once, and `each-line` is not its only reader\n\
                 help: put the list in a file"
            );
        }
        Ok(())
    }
}

/// The user's standard input.
pub struct Stdin<'a> {
    pub source: &'a mut dyn Read,
    pub piped: Piped,
}

/// What a single task that names no standard input gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Piped {
    Nothing,
    /// The user's, read to its end as the job is planned.
    ReadNow,
    /// The user's, which the caller [supplies](crate::Client::supply_stdin) if the program reads it.
    OnDemand,
}

/// Standard input that has been read to its end, and is ready to upload.
pub struct StagedStdin {
    pub(crate) content: Content,
    pub(crate) blobs: Vec<(Blob, Origin)>,
}

impl StagedStdin {
    /// This blocks.
    pub fn read(source: &mut dyn Read) -> Result<Self> {
        let mut stage = Stage::default();
        let content = stage.stream(source, &"standard input")?;
        Ok(Self { content, blobs: stage.blobs })
    }
}

/// A job that is ready to upload and submit.
pub struct Plan {
    pub job: Job,
    blobs: Vec<(Blob, Origin)>,
    /// Its other blobs, which were uploaded as it was made.
    pub(crate) stored: Vec<creel_model::Hash>,
}

impl Plan {
    /// Reads the request's files and expands its arrays. This blocks.
    pub fn new(request: &Request, stdin: Stdin) -> Result<Self> {
        Self::of_kind(JobKind::Program, request, stdin)
    }

    /// A plain program turns out to be of another kind if it is an array, a workflow or a master.
    fn of_kind(kind: JobKind, request: &Request, stdin: Stdin) -> Result<Self> {
        request.check_stdin_readers()?;
        let mut planner = Planner::new(kind, request, stdin);
        let steps = request.steps.iter().enumerate().map(|(at, step)| {
            planner.step(at).map_err(|mut refusal| {
                if !step.name.is_empty() {
                    refusal.message = format!("step `{}`: {refusal}", step.name);
                }
                refusal
            })
        });
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let options = request.application.clone();
        let job = Job {
            name: options.name.unwrap_or_else(|| steps[0].template.program.name.clone()),
            queue: options.queue,
            priority: options.priority.unwrap_or(0),
            view: Acl(options.view),
            modify: Acl(options.modify),
            require: options.require,
            lifetime: options.lifetime.map(|span| span.0),
            queue_timeout: options.queue_timeout.map(|span| span.0),
            kind: planner.kind,
            master_memory: options.master_memory.map_or(planner.master_memory(), |size| size.0),
            steps,
        };
        Ok(Self { job, blobs: planner.stage.blobs, stored: Vec::new() })
    }

    /// The size of its blobs, whether or not the cluster has them already.
    pub fn upload_bytes(&self) -> u64 {
        self.blobs.iter().map(|(blob, _)| blob.size).sum()
    }

    pub(crate) fn blobs(&self) -> &[(Blob, Origin)] {
        &self.blobs
    }

    /// The tasks in one of its steps' pages.
    pub fn tasks(&self, page: &Content) -> Result<Vec<Task>> {
        let blob = match page {
            Content::Inline(bytes) => return codec::unpack(bytes),
            Content::Blob(blob) => blob,
        };
        let found = self.blobs.iter().find(|(staged, _)| staged == blob);
        let (_, origin) = found.ok_or_else(|| refusal!(NotFound, "not a page of this job"))?;
        codec::unpack(&origin.read_blocking(0, blob.size as usize)?)
    }
}
