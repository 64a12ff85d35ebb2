//! Turns each step of a specification into a step of a job, in order.
//!
//! A step is built in three parts: what all of its tasks share, its tasks or the recipe for them, and
//! the inputs that it inherits from earlier steps.

use creel_clashes::{ClashDetector, StepOrder, Writer};
use creel_items::{Pattern, StepPatterns, TaskValues};
use creel_model::units::MIB;
use creel_model::{Code, Content, File, Invocation, Job, JobKind, JobOption, ListedTasks, Listing};
use creel_model::{Program, Recipe, Result, Step, StepRole, Template, refusal, refuse};

use super::context::{DefaultStdin, LocalContext};
use super::outputs::OutputChecker;
use super::stager::{FileStager, InputBundle};
use super::tasks::{OpenStep, TaskBuilder, is_under};
use super::{late, program::stage_program, program::stage_script, stale_inputs::StaleInputChecker};
use crate::mapreduce::{self, UnsplitInput};
use crate::spec::{FileOrStdin, JobSpec, StepSpec};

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
    unsplit: Vec<UnsplitInput>,
    /// Whether the tasks of the last step of maps are listed in the cluster.
    has_late_maps: bool,
}

impl<'a, 'b> StepBuilder<'a, 'b> {
    pub fn new(
        kind: JobKind,
        spec: &'a JobSpec,
        context: LocalContext<'b>,
        stager: FileStager,
    ) -> Result<Self> {
        let order = StepOrder::new(spec.steps.iter().map(|step| &step.after[..]));
        let mut outputs = OutputChecker::new(spec, order.clone(), context.delivers_here);
        spec.report.iter().try_for_each(|report| outputs.check_report(report))?;
        let stale = StaleInputChecker::new(spec, order.clone());
        Ok(Self {
            context,
            stdin_content: None,
            spec,
            kind,
            order,
            tasks: TaskBuilder::new(spec, stager, outputs, stale),
            edited_in_place: Vec::new(),
            unsplit: Vec::new(),
            has_late_maps: false,
        })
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

    pub fn finish(self) -> (FileStager, Vec<UnsplitInput>) {
        (self.tasks.stager, self.unsplit)
    }

    pub fn build(&mut self, position: usize) -> Result<Step> {
        let spec = &self.spec.steps[position];
        if self.kind == JobKind::Program && (spec.shape().is_array() || !spec.name.is_empty()) {
            self.kind = JobKind::Tasks;
        }
        self.tasks.stale.begin_step(position);
        let patterns = StepPatterns::new(&spec.task_text(), &spec.delivery, spec.shape());
        let program = self.program(spec, patterns.own.program.as_ref())?;
        let mut step = self.open(position, patterns)?;
        let stdin_on_demand = self.take_stdin(spec, &mut step.shared.invocation)?;
        let (listed, recipe) = self.list_tasks(&mut step)?;
        let template = Template {
            invocation: self.close(step)?,
            fuel: spec.fuel,
            timeout: spec.timeout,
            ok_exit: spec.ok_exit.clone(),
            allow_net: spec.allow_net.clone(),
            shuffle: mapreduce::shuffle(spec, &self.spec.base, &mut self.tasks.stager)?,
            stdin_on_demand,
            ..Template::of(program)
        };
        let mut step = Step {
            name: spec.name.clone(),
            after: spec.after.clone(),
            retries: spec.retries,
            max_fails: spec.max_fails,
            max_running: spec.max_running.map(u64::from),
            delivery: spec.delivery.clone(),
            listing: recipe.map(|recipe| Listing { recipe, is_done: false }.into()),
            role: spec.role,
            ..Step::of(template, spec.resource)
        };
        step.set_tasks(listed);
        Ok(step)
    }

    /// `own` is the pattern of the step's program if that has a placeholder.
    fn program(&mut self, step: &StepSpec, own: Option<&Pattern>) -> Result<Program> {
        let visibility = step.visibility;
        let Some(path) = &step.program else {
            if step.role != StepRole::Tasks {
                let name = "pass-through".into();
                return Ok(Program { name, code: Code::PassThrough, visibility });
            }
            refuse!(Invalid, "the job has no program\nhelp: add `program = \"FILE.wasm\"`");
        };
        if own.is_some() {
            return Ok(Program {
                name: path.display().to_string(),
                code: Code::PerTask,
                visibility,
            });
        }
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
    fn open(&mut self, position: usize, patterns: StepPatterns) -> Result<OpenStep<'a>> {
        let spec = &self.spec.steps[position];
        let text = patterns.shared.fill(TaskValues::NONE)?;
        let mut shared = self.tasks.files_of(spec).stage(text, None)?;
        for key in &spec.copied_env {
            let unset = |why| {
                refusal!(
                    Invalid,
                    "could not copy {key}: {why}\nhelp: export it, or write `{key}=VALUE`"
                )
            };
            shared.invocation.env.push((key.clone(), std::env::var(key).map_err(unset)?));
        }
        shared.reads.extend(spec.item_file().map(String::from));
        shared.reads.extend(spec.program.iter().map(|path| path.display().to_string()));
        Ok(OpenStep {
            position,
            spec,
            patterns,
            shared,
            to_share: InputBundle::default(),
            edited_in_place: self.order.is_followed(position).then(InputBundle::default),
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

    /// Returns the tasks that are known now, and the recipe for those that the cluster is to list.
    fn list_tasks(&mut self, step: &mut OpenStep) -> Result<(ListedTasks, Option<Recipe>)> {
        let (spec, position) = (step.spec, step.position);
        if spec.role != StepRole::Tasks {
            return Ok((ListedTasks::default(), self.plan_mapreduce(position)?));
        }
        if self.kind != JobKind::Tasks {
            let writer = Writer { step: position, index: 1 };
            self.tasks.outputs.add(writer, &step.patterns, TaskValues::NONE, &step.shared.reads)?;
            return Ok(Default::default());
        }
        match late::recipe(spec, &step.patterns, &mut self.tasks.stale)? {
            None => Ok((self.tasks.list(step, &mut self.context)?, None)),
            recipe => Ok((ListedTasks::default(), recipe)),
        }
    }

    /// Finds a step of maps its local input. Returns a recipe if it also reads earlier outputs.
    fn plan_mapreduce(&mut self, position: usize) -> Result<Option<Recipe>> {
        let (spec, tasks) = (&self.spec.steps[position], &mut self.tasks);
        if let Some(folder) = &spec.delivery.stdout {
            mapreduce::check_folder(
                &self.spec.base,
                folder,
                mapreduce::replaces_parts(self.kind, spec.mode),
            )?;
            tasks.stale.add_writes(tasks.outputs.add_parts(position, folder)?)?;
        }
        let Some(own) = spec.mapreduce.as_ref().filter(|_| spec.role == StepRole::Maps) else {
            return Ok(self.has_late_maps.then_some(Recipe::Reduces));
        };
        let (mut here, mut patterns) = (Vec::new(), Vec::new());
        for input in &own.inputs {
            let is_output = !mapreduce::is_url(input)
                && (tasks.stale.could_match_output(input)?
                    || tasks.stale.could_match_output(&format!("{input}/**"))?);
            if is_output { &mut patterns } else { &mut here }.push(input.clone());
        }
        let input =
            UnsplitInput::find(position, own, here, &self.spec.base, tasks.stager.is_confined())?;
        input.files().iter().try_for_each(|file| tasks.stale.check_read_now("input", file))?;
        let sizes = input.sizes;
        self.unsplit.push(input);
        self.has_late_maps = !patterns.is_empty();
        Ok(self.has_late_maps.then_some(Recipe::Maps { patterns, sizes }))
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
        Ok(Invocation { inputs, mode: spec.mode, ..invocation })
    }
}
