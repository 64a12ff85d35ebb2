//! From what a user asks for to a job and the files that go with it. Every mistake that can be
//! found without a cluster is found here, and only [`Draft::finish`] uses the network.

mod claims;
mod confine;
mod items;
mod job_file;
mod mapreduce;
mod options;
mod program;
mod recipe;
mod stage;

use std::{io::Read, path::PathBuf};

use creel_model::units::{GIB, MIB};
use creel_model::{Acl, Blob, Content, Delivery, Job, JobKind, Resource, Result, Step, Task};
use creel_model::{Code, Program, TaskName, Template, bounds, codec, refusal, refuse};
use creel_net::blob::Origin;

use self::recipe::{Recipe, Sides, default_place};
use self::{claims::Claims, confine::Confinement, items::Item, stage::Pager, stage::Stage};
pub use self::{
    items::Numbers, mapreduce::Draft, mapreduce::MapReduce, options::Options, options::Variable,
};
pub(crate) use self::{items::files as matching_files, stage::open};
use crate::placeholder::{Colsep, Syntax, Values};

const DEFAULT_RESOURCE: Resource = Resource { millicores: 1000, memory: 512 * MIB, disk: GIB };

/// A job as its user describes it.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where its relative paths start. Empty for the current folder.
    pub base: PathBuf,
    application: Options,
    steps: Vec<StepRequest>,
    confined: bool,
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
        Self { base: PathBuf::new(), application: options, steps: vec![step], confined: false }
    }
}

/// The user's standard input.
pub struct Stdin<'a> {
    pub source: &'a mut dyn Read,
    /// A single task then gets it without asking.
    pub piped: bool,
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
        let stage = Stage::new(request.confined.then(|| Confinement::new(&request.base)));
        let mut planner = Planner { request, stdin, stage, kind, next_id: 0 };
        let steps = request.steps.iter().map(|step| {
            planner.step(step).map_err(|mut refusal| {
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
            master_memory: options.master_memory.map_or(Job::MASTER_MEMORY, |size| size.0),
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

struct Planner<'a, 'b> {
    request: &'a Request,
    stdin: Stdin<'b>,
    stage: Stage,
    kind: JobKind,
    next_id: u64,
}

impl Planner<'_, '_> {
    fn step(&mut self, step: &StepRequest) -> Result<Step> {
        let options = &step.options;
        let syntax = match (options.item_sources(), &options.colsep) {
            (0, _) => Syntax::Plain,
            (_, None) => Syntax::Items,
            (_, Some(_)) => Syntax::Columns,
        };
        if self.kind == JobKind::Program && (syntax != Syntax::Plain || !step.name.is_empty()) {
            self.kind = JobKind::Tasks;
        }
        let (shared, own) = Recipe::split(options, &self.request.base, syntax);
        let template = self.template(options, &shared)?;
        let first_id = self.next_id;
        let pages = self.pages(options, &own, syntax)?;
        Ok(Step {
            name: step.name.clone(),
            after: step.after.clone(),
            template,
            resource: Resource {
                millicores: options.cpu.map_or(DEFAULT_RESOURCE.millicores, |vcores| vcores.0),
                memory: options.memory.map_or(DEFAULT_RESOURCE.memory, |size| size.0),
                disk: options.disk.map_or(DEFAULT_RESOURCE.disk, |size| size.0),
            },
            retries: options.retries.unwrap_or(0),
            max_fails: options.max_fails,
            max_running: options.max_running.map(u64::from),
            pages,
            tasks: self.next_id - first_id,
            delivery: Delivery {
                stdout: options.stdout.clone(),
                stderr: options.stderr.clone(),
                colsep: options.colsep.clone(),
                tag: options.tag,
            },
        })
    }

    fn program(&mut self, options: &Options) -> Result<Program> {
        let Some(path) = &options.program else {
            if self.kind == JobKind::MapReduce {
                let (name, visibility) =
                    ("pass-through".into(), options.visibility.unwrap_or_default());
                return Ok(Program { name, code: Code::PassThrough, visibility });
            }
            refuse!(Invalid, "the job has no program\nhelp: add `program = \"FILE.wasm\"`");
        };
        let (path, visibility) = (self.request.base.join(path), options.visibility);
        let (program, master) =
            program::stage(&path, visibility.unwrap_or_default(), &mut self.stage)?;
        match self.kind {
            JobKind::Tasks | JobKind::MapReduce if master => refuse!(
                Invalid,
                "{} is a master, so it cannot be a task of an array, a workflow or a MapReduce\n\
                 help: run it on its own",
                program.name
            ),
            _ if master => self.kind = JobKind::Master,
            _ => {}
        }
        Ok(program)
    }

    fn template(&mut self, options: &Options, shared: &Recipe) -> Result<Template> {
        let program = self.program(options)?;
        let mut invocation = shared.fill(Sides::NONE, &mut self.stage)?;
        let unasked = self.kind == JobKind::Program && self.stdin.piped;
        if options.stdin.as_ref().map_or(unasked, |file| file == "-") {
            invocation.stdin = Some(self.stage.stream(self.stdin.source, &"standard input")?);
        }
        Ok(Template {
            program,
            invocation,
            fuel: options.fuel.map(|fuel| fuel.0),
            timeout: options.timeout.map(|span| span.0),
            ok_exit: if options.ok_exit.is_empty() { vec![0] } else { options.ok_exit.clone() },
            allow_net: options.allow_net.clone(),
            shuffle: None,
        })
    }

    /// A step of a workflow that is no array has one task, and a job without the built-in master
    /// has none.
    fn pages(&mut self, options: &Options, own: &Recipe, syntax: Syntax) -> Result<Vec<Content>> {
        let base = &self.request.base;
        let mut claims = Claims::new(options, base, syntax);
        if self.kind != JobKind::Tasks {
            return claims.add(Sides::NONE).map(|()| Vec::new());
        }
        let colsep = options.colsep.as_deref().map(Colsep::new).transpose()?;
        let only = || Box::new([Ok(Item { index: 1, text: String::new() })].into_iter()) as _;
        let items = items::of(options, base, self.stdin.source)?.unwrap_or_else(only);
        let mut pager = Pager::default();
        for (item, position) in items.zip(1..) {
            if self.next_id == bounds::TASKS_PER_JOB {
                refuse!(Limit, "a job may have at most {} tasks\nhelp: split it up", self.next_id);
            }
            let Item { index, text } = item?;
            let local = Values { item: &text, position, colsep: colsep.as_ref() };
            let item = if options.each_file.is_some() { default_place(&text) } else { &text };
            let sides = Sides { local, task: Values { item, ..local } };
            let invocation = own.fill(sides, &mut self.stage)?;
            claims.add(sides)?;
            let name = TaskName { id: self.next_id, index, item: text };
            pager.push(Task { name, invocation }, &mut self.stage)?;
            self.next_id += 1;
        }
        pager.finish(&mut self.stage)
    }
}
