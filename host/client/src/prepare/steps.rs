//! Turns each step of a specification into a step of a job, in order.
//!
//! A step is built in three parts: what all of its tasks share, one task for each item, and the
//! inputs that it inherits from earlier steps. [`TaskBuilder::build`] makes the task for one item,
//! and does not know where the items come from or how many there are.

use creel_clashes::{ClashDetector, StepOrder, Writer};
use creel_model::index::PageSummary;
use creel_model::units::MIB;
use creel_model::{Code, Content, File, Invocation, Job, JobKind, JobOption, Program};
use creel_model::{Result, Step, Task, TaskName, TaskPath, Template, bounds, refusal, refuse};

use super::context::{DefaultStdin, LocalContext};
use super::invocation::{FilledInvocation, InvocationPattern, default_place};
use super::items::{self, ArrayItem};
use super::outputs::{OutputChecker, OutputPatterns};
use super::stager::{FileStager, HASHED_AHEAD, InputBundle, PageWriter};
use super::{program::stage_program, program::stage_script, stale_inputs::StaleInputChecker};
use crate::columns::ColumnSplitter;
use crate::placeholder::{PlaceholderValues, Syntax, TaskValues};
use crate::spec::{FileOrStdin, ItemSource, JobSpec, StepSpec};

/// A master's default memory is enough to keep track of this many declared outputs.
const OUTPUTS_IN_DEFAULT_MEMORY: u64 = 1_000_000;

pub struct StepBuilder<'a, 'b> {
    context: LocalContext<'b>,
    /// What standard input held, once it has been read. Every step that asks for it gets the same.
    stdin_content: Option<Content>,
    spec: &'a JobSpec,
    kind: JobKind,
    order: StepOrder,
    tasks: TaskBuilder<'a>,
    /// For each step so far, the inputs that are also its outputs. A task returns only the files
    /// that it changes, so later steps are given these inputs to find the others in.
    edited_in_place: Vec<Vec<File>>,
}

/// The state that the tasks of all the steps share while they are made.
struct TaskBuilder<'a> {
    next_id: u64,
    stager: FileStager,
    outputs: OutputChecker<'a>,
    stale: StaleInputChecker<'a>,
}

/// A step whose tasks are still being listed.
struct OpenStep<'a> {
    position: usize,
    spec: &'a StepSpec,
    outputs: OutputPatterns,
    /// What all of the tasks are started with.
    shared: FilledInvocation,
    /// What each task is started with besides.
    own: InvocationPattern<'a>,
    /// The tasks' own inputs that must join the shared ones, since an earlier step may write them.
    to_share: InputBundle,
    /// The tasks' inputs that are also their outputs. This is `None` if no step follows.
    edited_in_place: Option<InputBundle>,
    /// A summary of each page of tasks so far.
    summaries: Vec<PageSummary>,
}

impl<'a, 'b> StepBuilder<'a, 'b> {
    pub fn new(
        kind: JobKind,
        spec: &'a JobSpec,
        context: LocalContext<'b>,
        stager: FileStager,
    ) -> Self {
        let order = StepOrder::new(spec.steps.iter().map(|step| &step.after[..]));
        let tasks = TaskBuilder {
            next_id: 0,
            stager,
            outputs: OutputChecker::new(spec, order.clone(), context.delivers_here),
            stale: StaleInputChecker::new(spec, order.clone()),
        };
        Self { context, stdin_content: None, spec, kind, order, tasks, edited_in_place: Vec::new() }
    }

    /// What kind of job the steps so far make.
    pub fn kind(&self) -> JobKind {
        self.kind
    }

    /// How much memory the built-in master needs for the steps so far.
    pub fn master_memory(&self) -> u64 {
        let more = self.tasks.outputs.count().saturating_sub(OUTPUTS_IN_DEFAULT_MEMORY);
        Job::MASTER_MEMORY + (more * ClashDetector::BYTES_PER_PATH).next_multiple_of(MIB)
    }

    pub fn into_stager(self) -> FileStager {
        self.tasks.stager
    }

    pub fn build(&mut self, position: usize) -> Result<Step> {
        let spec = &self.spec.steps[position];
        if self.kind == JobKind::Program && (spec.items.is_some() || !spec.name.is_empty()) {
            self.kind = JobKind::Tasks;
        }
        self.tasks.stale.begin_step(position);
        let program = self.program(spec)?;
        let mut step = self.open(position)?;
        let stdin_on_demand = self.take_stdin(spec, &mut step.shared.invocation)?;
        let first_id = self.tasks.next_id;
        let pages = self.list_tasks(&mut step)?;
        let summaries = std::mem::take(&mut step.summaries);
        let template = Template {
            invocation: self.close(step)?,
            fuel: spec.fuel,
            timeout: spec.timeout,
            ok_exit: spec.ok_exit.clone(),
            allow_net: spec.allow_net.clone(),
            stdin_on_demand,
            ..Template::of(program)
        };
        Ok(Step {
            name: spec.name.clone(),
            after: spec.after.clone(),
            template,
            resource: spec.resource,
            retries: spec.retries,
            max_fails: spec.max_fails,
            max_running: spec.max_running.map(u64::from),
            pages,
            summaries,
            tasks: self.tasks.next_id - first_id,
            delivery: spec.delivery.clone(),
        })
    }

    fn program(&mut self, step: &StepSpec) -> Result<Program> {
        let visibility = step.visibility;
        let Some(path) = &step.program else {
            if self.kind == JobKind::MapReduce {
                let name = "pass-through".into();
                return Ok(Program { name, code: Code::PassThrough, visibility });
            }
            refuse!(Invalid, "the job has no program\nhelp: add `program = \"FILE.wasm\"`");
        };
        self.tasks.stale.check_read_now("program", path)?;
        let stager = &mut self.tasks.stager;
        let (program, is_master) = match &step.interpreter {
            Some(runtime) => {
                (stage_script(path, runtime, visibility, stager)?, self.spec.is_master)
            }
            None => stage_program(&self.spec.base.join(path), visibility, stager)?,
        };
        if self.spec.is_master && !is_master {
            refuse!(
                Invalid,
                "{} is not a master\nhelp: leave out {}",
                program.name,
                JobOption("master")
            );
        }
        match self.kind {
            JobKind::Tasks | JobKind::MapReduce if is_master => refuse!(
                Invalid,
                "{} is a master, so it cannot be a task of an array, a workflow or a MapReduce\n\
                 help: run it on its own",
                program.name
            ),
            _ if is_master => self.kind = JobKind::Master,
            _ => {}
        }
        Ok(program)
    }

    /// Starts a step by reading the files that all of its tasks share.
    fn open(&mut self, position: usize) -> Result<OpenStep<'a>> {
        let spec = &self.spec.steps[position];
        let syntax = Syntax::of(spec.items.is_some(), &spec.delivery);
        let (shared, own) = InvocationPattern::split(spec, &self.spec.base, syntax);
        let TaskBuilder { stager, stale, .. } = &mut self.tasks;
        let mut shared = shared.fill(TaskValues::NONE, &[], stager, stale)?;
        for key in &spec.copied_env {
            let unset = |why| {
                refusal!(
                    Invalid,
                    "could not copy {key}: {why}\nhelp: export it, or write `{key}=VALUE`"
                )
            };
            shared.invocation.env.push((key.clone(), std::env::var(key).map_err(unset)?));
        }
        shared.reads.extend(spec.item_list().map(String::from));
        shared.reads.extend(spec.program.iter().map(|path| path.display().to_string()));
        Ok(OpenStep {
            position,
            spec,
            outputs: OutputPatterns::new(spec, syntax),
            shared,
            own,
            to_share: InputBundle::default(),
            edited_in_place: self.order.is_followed(position).then(InputBundle::default),
            summaries: Vec::new(),
        })
    }

    /// Gives a step the user's standard input, if it is to have it now. Returns whether it is to
    /// have it on demand.
    fn take_stdin(&mut self, step: &StepSpec, invocation: &mut Invocation) -> Result<bool> {
        let wanted = match step.stdin {
            Some(FileOrStdin::Stdin) => DefaultStdin::ReadNow,
            None if self.kind == JobKind::Program => self.context.default_stdin,
            _ => DefaultStdin::Empty,
        };
        if wanted == DefaultStdin::ReadNow {
            let content = match self.stdin_content.take() {
                Some(content) => content,
                None => self.tasks.stager.stream(self.context.stdin, &"standard input")?,
            };
            invocation.stdin = Some(self.stdin_content.insert(content).clone());
        }
        Ok(wanted == DefaultStdin::OnDemand)
    }

    /// Returns the pages of a step's tasks. Only arrays and workflows list their tasks here.
    fn list_tasks(&mut self, step: &mut OpenStep) -> Result<Vec<Content>> {
        let spec = step.spec;
        let tasks = &mut self.tasks;
        if self.kind != JobKind::Tasks {
            let writer = Writer { step: step.position, index: 1 };
            tasks.outputs.add(writer, &step.outputs, TaskValues::NONE, &step.shared.reads)?;
            return Ok(Vec::new());
        }
        if let Some(list) = spec.item_list() {
            tasks.stale.check_read_now("each-line", list)?;
        }
        if let Some(ItemSource::Files(pattern)) = &spec.items {
            tasks.stale.check_each_file(pattern)?;
        }
        let mut splitter = spec.delivery.colsep.as_deref().map(ColumnSplitter::new).transpose()?;
        let mut pages = PageWriter::default();
        let mut items = items::list(spec, &self.spec.base, self.context.stdin)?.zip(1..);
        while let chunk = Vec::from_iter(items.by_ref().take(HASHED_AHEAD))
            && !chunk.is_empty()
        {
            if step.own.has_files() {
                let listed =
                    chunk.iter().filter_map(|(item, at)| Some((&item.as_ref().ok()?.text, *at)));
                tasks.stager.hash_ahead(listed.flat_map(|(item, position)| {
                    let columns = &splitter.as_mut().map_or(Vec::new(), |it| it.split(item));
                    step.own.local_paths(PlaceholderValues { item, position, columns })
                }));
            }
            for (item, position) in chunk {
                let task = tasks.build(step, item?, position, splitter.as_mut())?;
                step.summarize(pages.position(), task.name.index);
                pages.push(task, &mut tasks.stager)?;
            }
        }
        pages.finish(&mut tasks.stager)
    }

    /// Ends a step, and returns what all of its tasks are started with.
    fn close(&mut self, step: OpenStep) -> Result<Invocation> {
        let OpenStep { position, spec, shared, to_share, edited_in_place, .. } = step;
        let stager = &mut self.tasks.stager;
        let mut invocation = shared.invocation;
        let mut edited = edited_in_place.unwrap_or_default().finish(spec.visibility, stager)?;
        let is_edited = |input: &&File| is_under(&invocation.outputs, input);
        edited.extend(invocation.inputs.iter().filter(is_edited).cloned());
        self.edited_in_place.push(edited);

        // Of two inputs with one path the later counts, so the inherited inputs come first.
        let mut inputs = Vec::new();
        for file in self.order.before(position).flat_map(|earlier| &self.edited_in_place[earlier]) {
            if !inputs.contains(file) && !invocation.inputs.contains(file) {
                inputs.push(file.clone());
            }
        }
        inputs.append(&mut invocation.inputs);
        inputs.extend(to_share.finish(spec.visibility, stager)?);
        Ok(Invocation { inputs, ..invocation })
    }
}

impl TaskBuilder<'_> {
    /// Makes the task for the item at `position`, from 1, and checks what it reads and writes.
    fn build(
        &mut self,
        step: &mut OpenStep,
        ArrayItem { index, text }: ArrayItem,
        position: u64,
        mut splitter: Option<&mut ColumnSplitter>,
    ) -> Result<Task> {
        if self.next_id == bounds::TASKS_PER_JOB {
            refuse!(Limit, "a job may have at most {} tasks\nhelp: split it up", self.next_id);
        }
        let mut split = |item: &str| splitter.as_mut().map_or(Vec::new(), |it| it.split(item));
        let local = PlaceholderValues { item: &text, position, columns: &split(&text) };
        let place = step.spec.items_are_files().then(|| default_place(&text));
        let place = place.map(|item| (item, split(item)));
        let in_task =
            place.as_ref().map(|(item, columns)| PlaceholderValues { item, position, columns });
        let values = TaskValues { local, task: in_task.unwrap_or(local) };

        let shared_inputs = &step.shared.invocation.inputs;
        let mut filled = step.own.fill(values, shared_inputs, &mut self.stager, &mut self.stale)?;
        // Only a file for standard error is checked against what the task reads.
        if step.spec.delivery.stderr.is_some() {
            filled.reads.extend_from_slice(&step.shared.reads);
        }
        let writer = Writer { step: step.position, index };
        self.stale.add_writes(self.outputs.add(writer, &step.outputs, values, &filled.reads)?)?;
        let invocation = step.add_task(filled, &mut self.stager)?;
        let name = TaskName { id: self.next_id, index, item: text };
        self.next_id += 1;
        Ok(Task { name, invocation })
    }
}

impl OpenStep<'_> {
    /// Notes that the task with this index is the next in the page at this position.
    fn summarize(&mut self, page: usize, index: u64) {
        match self.summaries.get_mut(page) {
            Some(summary) => summary.add(index),
            None => self.summaries.push(PageSummary::new(index)),
        }
    }

    /// Keeps those of a task's inputs that the step must hold, and returns the task's own part.
    fn add_task(&mut self, task: FilledInvocation, stager: &mut FileStager) -> Result<Invocation> {
        let FilledInvocation { invocation, to_share, .. } = task;
        if let Some(edited) = &mut self.edited_in_place {
            let shared = &self.shared.invocation;
            let own = invocation.inputs.iter().chain(&to_share);
            let under_shared = own.clone().filter(|input| is_under(&shared.outputs, input));
            let under_own =
                own.chain(&shared.inputs).filter(|it| is_under(&invocation.outputs, it));
            under_shared
                .chain(under_own)
                .try_for_each(|input| edited.add(input.clone(), stager))?;
        }
        to_share.into_iter().try_for_each(|input| self.to_share.add(input, stager))?;
        Ok(invocation)
    }
}

fn is_under(outputs: &[TaskPath], input: &File) -> bool {
    outputs.iter().any(|output| output.contains(&input.path))
}
