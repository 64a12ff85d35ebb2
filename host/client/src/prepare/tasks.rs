//! Makes a task of each of a step's items, and checks what it reads and writes.

use std::collections::HashMap;

use creel_clashes::Writer;
use creel_items::{ColumnSplitter, Item, ItemKind, Names, PlaceholderValues, StepPatterns};
use creel_items::{TaskValues, default_place, stream_place};
use creel_model::{File, Invocation, ListedTasks, Program, RefusalKind, Result, Task, TaskExtras};
use creel_model::{TaskName, TaskPath, TaskText, bounds, refuse};

use super::context::{AttachScripts, LocalContext};
use super::invocation::{InvocationStager, StagedInvocation};
use super::stager::{FileStager, HASHED_AHEAD, InputBundle, TaskWriter};
use super::{items, outputs::OutputChecker, stale_inputs::StaleInputChecker};
use super::{stage_program, stage_script};
use crate::spec::{JobSpec, StepSpec};

/// The state that the tasks of all the steps share while they are made.
pub struct TaskBuilder<'a> {
    job: &'a JobSpec,
    next_id: u64,
    pub stager: FileStager,
    pub outputs: OutputChecker<'a>,
    pub stale: StaleInputChecker<'a>,
    /// The present step's programs so far, by their paths, if its tasks have their own.
    programs: HashMap<String, OwnProgram>,
}

/// A task's program with the inputs that it needs, or why it cannot run.
type OwnProgram = Result<(Program, Vec<File>), String>;

/// A step whose tasks are still being listed.
pub struct OpenStep<'a> {
    pub position: usize,
    pub spec: &'a StepSpec,
    pub patterns: StepPatterns,
    /// What all of the tasks are started with.
    pub shared: StagedInvocation,
    /// The tasks' own inputs that must join the shared ones, since an earlier step may write them.
    pub to_share: InputBundle,
    /// The tasks' inputs that are also their outputs. This is `None` if no step follows.
    pub edited_in_place: Option<InputBundle>,
}

/// What the items of one step are filled in with.
struct ItemContext<'a> {
    names: Names,
    splitter: Option<ColumnSplitter>,
    attach_scripts: AttachScripts<'a>,
    /// Whether the tasks' own programs are each in a folder of their own.
    has_folder_for_each_program: bool,
}

impl ItemContext<'_> {
    fn columns(&mut self, item: &str) -> Vec<String> {
        self.splitter.as_mut().map_or(Vec::new(), |splitter| splitter.split(item))
    }
}

impl<'a> TaskBuilder<'a> {
    pub fn new(
        job: &'a JobSpec,
        stager: FileStager,
        outputs: OutputChecker<'a>,
        stale: StaleInputChecker<'a>,
    ) -> Self {
        Self { job, next_id: 0, stager, outputs, stale, programs: HashMap::new() }
    }

    pub fn files_of(&mut self, step: &StepSpec) -> InvocationStager<'_, 'a> {
        let Self { job, stager, stale, .. } = self;
        InvocationStager { base: &job.base, visibility: step.visibility, stager, stale }
    }

    pub fn list(&mut self, step: &mut OpenStep, local: &mut LocalContext) -> Result<ListedTasks> {
        let spec = step.spec;
        self.programs.clear();
        let mut items = items::list(self.job, spec, &step.patterns.names(), local.stdin)?;
        let program = step.patterns.own.program.as_ref().map(|it| it.as_glob(spec.item_glob()));
        let folder = program.as_deref().and_then(|it| it.rsplit_once('/')).map_or("", |it| it.0);
        let context = &mut ItemContext {
            has_folder_for_each_program: folder.contains('*') && !folder.contains("**"),
            names: items.names().clone(),
            splitter: spec.delivery.colsep.as_deref().map(ColumnSplitter::new).transpose()?,
            attach_scripts: local.attach_scripts,
        };
        let mut tasks = TaskWriter::default();
        while let chunk = Vec::from_iter(items.by_ref().take(HASHED_AHEAD))
            && !chunk.is_empty()
        {
            if step.patterns.own.has_files() {
                let sources = chunk.iter().flatten().flat_map(|item| {
                    let columns = context.columns(&item.text);
                    step.patterns.own.sources(item.placeholders(&context.names, &columns))
                });
                self.stager.hash_ahead(sources.map(|source| self.job.base.join(source)));
            }
            for item in chunk {
                let task = self.build(step, item?, context)?;
                tasks.push(task, &mut self.stager)?;
            }
        }
        self.stale.leftovers.add(step.position, &step.patterns, spec.item_glob());
        Ok(ListedTasks { names: context.names.spelled().into(), ..tasks.finish(&mut self.stager)? })
    }

    fn build(
        &mut self,
        step: &mut OpenStep,
        item: Item,
        context: &mut ItemContext,
    ) -> Result<Task> {
        if self.next_id == bounds::TASKS_PER_JOB {
            refuse!(Limit, "a job may have at most {} tasks\nhelp: split it up", self.next_id);
        }
        let place = (step.spec.shape().items == ItemKind::File).then(|| default_place(&item.text));
        let place = place.map(|place| (place, context.columns(place)));
        let columns = context.columns(&item.text);
        let local = item.placeholders(&context.names, &columns);
        let in_task =
            place.as_ref().map(|(item, columns)| PlaceholderValues { item, columns, ..local });
        let values = TaskValues { local, task: in_task.unwrap_or(local) };

        let mut text = step.patterns.own.fill(values)?;
        let program = text.program.take();
        let program_file = program.as_deref().and_then(|path| default_place(path).parse().ok());
        let program = program.map(|path| self.own_program(step.spec, path, context)).transpose()?;
        let mut staged =
            self.files_of(step.spec).stage(text, Some(&step.shared.invocation.inputs))?;
        // Only a file for standard error is checked against what the task reads.
        if step.spec.delivery.stderr.is_some() {
            staged.reads.extend_from_slice(&step.shared.reads);
        }
        let writer = Writer { step: step.position, index: item.index };
        self.stale.add_writes(self.outputs.add(
            writer,
            &step.patterns,
            values,
            &staged.reads,
        )?)?;
        if let Some(path) = step.patterns.streams[0].as_ref().filter(|_| self.stager.is_confined())
        {
            self.stager.check_readable(&self.job.base.join(path.fill(local)?))?;
        }
        let stdout = step.patterns.streams[0].as_ref().filter(|_| step.edited_in_place.is_some());
        let stdout =
            stdout.map(|path| path.fill(local)).transpose()?.and_then(|it| stream_place(&it));

        let mut invocation = step.add_task(staged, &mut self.stager)?;
        let program = program.map(|program| {
            program.map(|(program, mut inputs)| {
                inputs.retain(|new| invocation.inputs.iter().all(|known| known.path != new.path));
                invocation.inputs.append(&mut inputs);
                program
            })
        });
        let Item { index, text: item, values, .. } = item;
        let staged = invocation.extras.take().map(|extras| *extras).unwrap_or_default();
        invocation.set_extras(TaskExtras { values, program, program_file, stdout, ..staged });
        let name = TaskName { id: self.next_id, index, item };
        self.next_id += 1;
        Ok(Task { name, invocation })
    }

    /// A program that cannot run fails only its own tasks, so most refusals are kept for those.
    fn own_program(
        &mut self,
        step: &StepSpec,
        path: String,
        context: &ItemContext,
    ) -> Result<OwnProgram> {
        if let Some(known) = self.programs.get(&path) {
            return Ok(known.clone());
        }
        self.stale.check_read_now("program", &path)?;
        self.stager.check_readable(&self.job.base.join(&path))?;
        let staged = match self.stage_own_program(step, &path, context) {
            Err(refusal) if refusal.kind == RefusalKind::Limit => return Err(refusal),
            // The message is stored, so it names the file as the job does.
            staged => staged.map_err(|refusal| {
                refusal.message.replace(&self.job.base.join(&path).display().to_string(), &path)
            }),
        };
        Ok(self.programs.entry(path).or_insert(staged).clone())
    }

    fn stage_own_program(
        &mut self,
        step: &StepSpec,
        path: &str,
        context: &ItemContext,
    ) -> Result<(Program, Vec<File>)> {
        let alone = StepSpec {
            program: Some(path.into()),
            skips_local_modules: !context.has_folder_for_each_program,
            packages: step.packages.clone(),
            requirements: step.requirements.clone(),
            ..StepSpec::default()
        };
        let mut job =
            JobSpec { base: self.job.base.clone(), steps: vec![alone], ..JobSpec::default() };
        (context.attach_scripts)(&mut job)?;
        let Some(runtime) = &job.steps[0].interpreter else {
            let (program, _) =
                stage_program(&job.base.join(path), step.visibility, &mut self.stager)?;
            return Ok((program, Vec::new()));
        };
        let program = stage_script(path.as_ref(), runtime, step.visibility, &mut self.stager)?;
        let text = TaskText { inputs: job.steps[0].task_text().inputs, ..TaskText::default() };
        Ok((program, self.files_of(step).stage(text, None)?.invocation.inputs))
    }
}

impl OpenStep<'_> {
    /// Keeps those of a task's inputs that the step must hold, and returns the task's own part.
    fn add_task(&mut self, task: StagedInvocation, stager: &mut FileStager) -> Result<Invocation> {
        let StagedInvocation { invocation, to_share, .. } = task;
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

pub fn is_under(outputs: &[TaskPath], input: &File) -> bool {
    outputs.iter().any(|output| output.contains(&input.path))
}
