//! Turns each step of a request into a step of a job, in order.

use creel_clashes::{ClashDetector, StepOrder, Writer};
use creel_model::units::{GIB, MIB};
use creel_model::{Code, Content, Delivery, File, Invocation, Job, JobKind, Program, Resource};
use creel_model::{Result, Step, Task, TaskName, TaskPath, Template, bounds, refuse};

use super::claims::{Claims, Declared};
use super::recipe::{Filled, Recipe, Sides, default_place};
use super::stage::{Bundle, Pager, Stage};
use super::{Options, Piped, Request, Stdin, items, items::Item, program};
use super::{confine::Confinement, earlier::EarlierOutputs};
use crate::columns::Colsep;
use crate::placeholder::{Syntax, Values};

const DEFAULT_RESOURCE: Resource = Resource { millicores: 1000, memory: 512 * MIB, disk: GIB };
/// How many declared results the default memory of a master has room to keep track of.
const RESULTS_IN_DEFAULT_MEMORY: u64 = 1_000_000;

pub struct Planner<'a, 'b> {
    request: &'a Request,
    stdin: Stdin<'b>,
    /// What `stdin` held, once it has been read. Every step that asks for it gets the same.
    stdin_content: Option<Content>,
    pub stage: Stage,
    pub kind: JobKind,
    next_id: u64,
    order: StepOrder,
    claims: Claims<'a>,
    earlier: EarlierOutputs<'a>,
    /// By step, its inputs that are also its outputs. A task returns only those that it changes, so
    /// later steps are given these to find the rest in.
    edited_in_place: Vec<Vec<File>>,
}

/// One step while its tasks are listed.
struct StepDraft<'a> {
    at: usize,
    options: &'a Options,
    declared: Declared,
    shared: Filled,
    /// Its tasks' own inputs that must be among the shared ones.
    to_share: Bundle,
    /// `None` if no step follows it.
    edited_in_place: Option<Bundle>,
}

impl<'a, 'b> Planner<'a, 'b> {
    pub fn new(kind: JobKind, request: &'a Request, stdin: Stdin<'b>) -> Self {
        let order = StepOrder::new(request.steps.iter().map(|step| &step.after[..]));
        Self {
            request,
            stdin,
            stdin_content: None,
            stage: Stage::new(request.confined.then(|| Confinement::new(&request.base))),
            kind,
            next_id: 0,
            claims: Claims::new(request, order.clone()),
            earlier: EarlierOutputs::new(request, order.clone()),
            order,
            edited_in_place: Vec::new(),
        }
    }

    /// What the built-in master needs for the steps so far.
    pub fn master_memory(&self) -> u64 {
        let more = self.claims.count.saturating_sub(RESULTS_IN_DEFAULT_MEMORY);
        Job::MASTER_MEMORY + (more * ClashDetector::BYTES_PER_PATH).next_multiple_of(MIB)
    }

    pub fn step(&mut self, at: usize) -> Result<Step> {
        let step = &self.request.steps[at];
        let options = &step.options;
        let syntax = match (options.item_sources(), &options.colsep) {
            (0, _) => Syntax::Plain,
            (_, None) => Syntax::Items,
            (_, Some(_)) => Syntax::Columns,
        };
        if self.kind == JobKind::Program && (syntax != Syntax::Plain || !step.name.is_empty()) {
            self.kind = JobKind::Tasks;
        }
        self.earlier.begin_step(at);
        let program = self.program(options)?;
        let (shared, own) = Recipe::split(options, &self.request.base, syntax);
        let mut draft = StepDraft {
            at,
            options,
            declared: Declared::new(options, syntax),
            shared: shared.fill(Sides::NONE, &[], &mut self.stage, &mut self.earlier)?,
            to_share: Bundle::default(),
            edited_in_place: self.order.is_followed(at).then(Bundle::default),
        };
        draft.shared.reads.extend(options.each_line.clone());
        draft.shared.reads.extend(options.program.iter().map(|path| path.display().to_string()));
        let stdin_on_demand = self.take_stdin(options, &mut draft.shared.invocation)?;
        let first_id = self.next_id;
        let pages = self.pages(&mut draft, &own)?;
        let template = Template {
            invocation: self.finish(draft)?,
            fuel: options.fuel.map(|fuel| fuel.0),
            timeout: options.timeout.map(|span| span.0),
            ok_exit: if options.ok_exit.is_empty() { vec![0] } else { options.ok_exit.clone() },
            allow_net: options.allow_net.clone(),
            stdin_on_demand,
            ..Template::of(program)
        };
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
        let visibility = options.visibility.unwrap_or_default();
        let Some(path) = &options.program else {
            if self.kind == JobKind::MapReduce {
                return Ok(Program {
                    name: "pass-through".into(),
                    code: Code::PassThrough,
                    visibility,
                });
            }
            refuse!(Invalid, "the job has no program\nhelp: add `program = \"FILE.wasm\"`");
        };
        self.earlier.check_read_now("program", path)?;
        let (program, master) =
            program::stage(&self.request.base.join(path), visibility, &mut self.stage)?;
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

    /// Gives a step the user's standard input, if it is to have it now. Returns whether it is to
    /// have it on demand.
    fn take_stdin(&mut self, options: &Options, invocation: &mut Invocation) -> Result<bool> {
        let piped = match options.stdin.as_deref() {
            Some("-") => Piped::ReadNow,
            None if self.kind == JobKind::Program => self.stdin.piped,
            _ => Piped::Nothing,
        };
        if piped == Piped::ReadNow {
            let content = match self.stdin_content.take() {
                Some(content) => content,
                None => self.stage.stream(self.stdin.source, &"standard input")?,
            };
            invocation.stdin = Some(self.stdin_content.insert(content).clone());
        }
        Ok(piped == Piped::OnDemand)
    }

    /// A step of a workflow that is no array has one task, and a job without the built-in master
    /// has none.
    fn pages(&mut self, draft: &mut StepDraft, own: &Recipe) -> Result<Vec<Content>> {
        let options = draft.options;
        if self.kind != JobKind::Tasks {
            let writer = Writer { step: draft.at, index: 1 };
            self.claims.add(writer, &draft.declared, Sides::NONE, &draft.shared.reads)?;
            return Ok(Vec::new());
        }
        if let Some(list) = options.each_line.as_ref().filter(|list| *list != "-") {
            self.earlier.check_read_now("each-line", list)?;
        }
        options.each_file.iter().try_for_each(|pattern| self.earlier.check_each_file(pattern))?;
        let mut colsep = options.colsep.as_deref().map(Colsep::new).transpose()?;
        let mut split =
            |item: &str| colsep.as_mut().map_or(Vec::new(), |colsep| colsep.split(item));
        let only = || Box::new([Ok(Item { index: 1, text: String::new() })].into_iter()) as _;
        let items = items::of(options, &self.request.base, self.stdin.source)?.unwrap_or_else(only);
        let mut pager = Pager::default();
        for (item, position) in items.zip(1..) {
            if self.next_id == bounds::TASKS_PER_JOB {
                refuse!(Limit, "a job may have at most {} tasks\nhelp: split it up", self.next_id);
            }
            let Item { index, text } = item?;
            let local = Values { item: &text, position, columns: &split(&text) };
            let moved = options.each_file.as_ref().map(|_| default_place(&text));
            let moved = moved.map(|item| (item, split(item)));
            let task =
                moved.as_ref().map_or(local, |(item, columns)| Values { item, position, columns });
            let sides = Sides { local, task };

            let shared = &draft.shared.invocation.inputs;
            let mut filled = own.fill(sides, shared, &mut self.stage, &mut self.earlier)?;
            filled
                .reads
                .extend(draft.shared.reads.iter().filter(|_| options.stderr.is_some()).cloned());
            let writer = Writer { step: draft.at, index };
            self.earlier.add(self.claims.add(writer, &draft.declared, sides, &filled.reads)?)?;
            let invocation = draft.add_task(filled, &mut self.stage)?;
            let name = TaskName { id: self.next_id, index, item: text };
            pager.push(Task { name, invocation }, &mut self.stage)?;
            self.next_id += 1;
        }
        pager.finish(&mut self.stage)
    }

    /// What all of the step's tasks are started with.
    fn finish(&mut self, draft: StepDraft) -> Result<Invocation> {
        let StepDraft { at, options, shared, to_share, edited_in_place, .. } = draft;
        let (mut invocation, visibility) =
            (shared.invocation, options.visibility.unwrap_or_default());
        let mut edited = edited_in_place.unwrap_or_default().finish(visibility, &mut self.stage)?;
        let is_edited = |input: &&File| is_under(&invocation.outputs, input);
        edited.extend(invocation.inputs.iter().filter(is_edited).cloned());
        self.edited_in_place.push(edited);

        // Of two inputs with one path, the later counts.
        let mut inputs = Vec::new();
        for file in self.order.before(at).flat_map(|earlier| &self.edited_in_place[earlier]) {
            if !inputs.contains(file) && !invocation.inputs.contains(file) {
                inputs.push(file.clone());
            }
        }
        inputs.append(&mut invocation.inputs);
        inputs.extend(to_share.finish(visibility, &mut self.stage)?);
        Ok(Invocation { inputs, ..invocation })
    }
}

impl StepDraft<'_> {
    /// Returns what the task is started with, beside what all of them are.
    fn add_task(&mut self, task: Filled, stage: &mut Stage) -> Result<Invocation> {
        let Filled { invocation, to_share, .. } = task;
        if let Some(edited) = &mut self.edited_in_place {
            let shared = &self.shared.invocation;
            let own = invocation.inputs.iter().chain(&to_share);
            let under_shared = own.clone().filter(|input| is_under(&shared.outputs, input));
            let under_own =
                own.chain(&shared.inputs).filter(|it| is_under(&invocation.outputs, it));
            under_shared.chain(under_own).try_for_each(|input| edited.add(input.clone(), stage))?;
        }
        to_share.into_iter().try_for_each(|input| self.to_share.add(input, stage))?;
        Ok(invocation)
    }
}

fn is_under(outputs: &[TaskPath], input: &File) -> bool {
    outputs.iter().any(|output| output.contains(&input.path))
}
