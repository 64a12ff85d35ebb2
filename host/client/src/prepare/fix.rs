//! New programs, inputs and variables for the tasks that a retry runs again.

use std::collections::BTreeSet;

use creel_items::{Pattern, Syntax, default_place};
use creel_model::{Job, JobKind, JobOption, Program, Recipe, Result, Step, StepRole, TaskPath};
use creel_model::{Keep, Shuffle, refuse};

use super::{AttachScripts, DefaultStdin, LocalContext, PreparedJob};
use crate::spec::{JobSpec, StepSpec};

/// What a user replaces.
pub struct FixSpec {
    /// The one step to change, if the user names it.
    step: Option<String>,
    /// A job of one step, which has only a program and [`Self::OPTIONS`].
    replacement: JobSpec,
    /// Whether nothing may be read outside the base folder of `replacement`.
    is_confined: bool,
}

/// A fix whose files have been read.
pub struct PreparedFix {
    /// The positions of the steps that may change.
    pub(super) steps: Vec<usize>,
    pub(super) program: Option<NewProgram>,
    /// The new inputs and variables.
    pub(super) files: PreparedJob,
}

pub(super) struct NewProgram {
    /// A job of one step, which has the program and what it needs.
    pub prepared: PreparedJob,
    /// The positions of the steps that are to run it, and of those that are to combine with it.
    pub runners: Vec<usize>,
    pub combiners: Vec<usize>,
    /// Where tasks have their own programs, only those that came from this file get it.
    pub file: Option<TaskPath>,
}

impl FixSpec {
    /// The keys of the options that a retry can replace, apart from the program.
    pub const OPTIONS: [&str; 4] = ["input", "env", "with", "requirements"];

    /// Returns `None` if `replacement` replaces nothing.
    pub fn new(
        step: Option<String>,
        replacement: JobSpec,
        is_confined: bool,
    ) -> Result<Option<Self>> {
        let new = replacement.steps.first().cloned().unwrap_or_default();
        if new.program.is_none() && !(new.packages.is_empty() && new.requirements.is_empty()) {
            refuse!(
                Invalid,
                "packages come with a script\nhelp: give {} too",
                JobOption("program")
            );
        }
        let is_empty =
            new.program.is_none() && new.inputs.len() + new.env.len() + new.copied_env.len() == 0;
        if is_empty && step.is_some() {
            refuse!(
                Invalid,
                "a step is named only for what is to be replaced in it\nhelp: leave out {}",
                JobOption("step")
            );
        }
        Ok((!is_empty).then_some(Self { step, replacement, is_confined }))
    }

    /// `failed` has the names of the job's steps in which tasks failed. This blocks.
    pub fn prepare(
        self,
        job: &Job,
        failed: &BTreeSet<String>,
        scripts: AttachScripts,
    ) -> Result<PreparedFix> {
        let Self { step: name, replacement, is_confined } = self;
        let steps = chosen_steps(job, name.as_deref())?;
        let new = replacement.steps.first().cloned().unwrap_or_default();
        check_no_placeholder(job, &new)?;
        steps.iter().try_for_each(|at| check_variables(&job.steps[*at], &new))?;
        let prepare = |step: StepSpec, is_master| {
            let spec = JobSpec { steps: vec![step], is_master, ..replacement.clone() };
            let context = LocalContext {
                stdin: &mut std::io::empty(),
                default_stdin: DefaultStdin::Empty,
                delivers_here: false,
                input_cache: None,
                attach_scripts: scripts,
            };
            PreparedJob::build(spec, context, is_confined)
        };
        let StepSpec { program, packages, requirements, inputs, env, copied_env, .. } = new;
        let program = match program {
            None => None,
            Some(path) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let (runners, combiners) = steps_for_program(job, &steps, failed, &name)?;
                let is_plain = runners.first().is_some_and(|at| job.role(*at) == StepRole::Tasks);
                let role = if is_plain { StepRole::Tasks } else { StepRole::Reduces };
                let file = default_place(&path.to_string_lossy()).parse().ok();
                let step = StepSpec {
                    program: Some(path),
                    skips_local_modules: runners.iter().any(|at| job.steps[*at].has_own_programs()),
                    packages,
                    requirements,
                    role,
                    ..StepSpec::default()
                };
                let prepared = prepare(step, job.kind == JobKind::Master)?;
                if prepared.job.kind == JobKind::Master && job.kind != JobKind::Master {
                    refuse!(Invalid, "the new program is a master, and the old one was not");
                }
                Some(NewProgram { prepared, runners, combiners, file })
            }
        };
        // Only a step of a MapReduce may do without a program.
        let files =
            StepSpec { inputs, env, copied_env, role: StepRole::Reduces, ..StepSpec::default() };
        Ok(PreparedFix { steps, program, files: prepare(files, false)? })
    }
}

fn chosen_steps(job: &Job, name: Option<&str>) -> Result<Vec<usize>> {
    let is_chosen = |step: &Step| {
        let whole = step.name.rsplit_once('.').filter(|_| step.role != StepRole::Tasks);
        name.is_none_or(|name| step.name == name || whole.is_some_and(|(whole, _)| whole == name))
    };
    let steps = Vec::from_iter((0..job.steps.len()).filter(|at| is_chosen(&job.steps[*at])));
    if steps.is_empty() {
        refuse!(Invalid, "there is no step `{}`\n{}", name.unwrap_or_default(), choose_step(job));
    }
    Ok(steps)
}

fn choose_step(job: &Job) -> String {
    let names = Vec::from_iter(job.steps.iter().map(|step| step.name.as_str())).join(", ");
    format!("help: give {} one of: {names}", JobOption("step"))
}

/// A new program is for the steps whose program or combiner has its name, or else for the one step that
/// failed. Returns the steps that run it, and those that combine with it.
fn steps_for_program(
    job: &Job,
    steps: &[usize],
    failed: &BTreeSet<String>,
    name: &str,
) -> Result<(Vec<usize>, Vec<usize>)> {
    let among = |is_it: &dyn Fn(&Step) -> bool| {
        Vec::from_iter(steps.iter().copied().filter(|at| is_it(&job.steps[*at])))
    };
    let has_name = |program: &Program| program.name.rsplit('/').next() == Some(name);
    let named = among(&|step| has_name(&step.template.program));
    let combiners = among(&|step| match step.template.shuffle.as_deref() {
        Some(Shuffle::Keep(Keep { combiner: Some((program, _)), .. })) => has_name(program),
        _ => false,
    });
    let runners = match (steps, among(&|step| failed.contains(&step.name))) {
        _ if !(named.is_empty() && combiners.is_empty()) => named,
        ([only], _) => vec![*only],
        (_, failed) if failed.len() == 1 => failed,
        _ => refuse!(Invalid, "it is not clear which step is to run {name}\n{}", choose_step(job)),
    };
    Ok((runners, combiners))
}

/// A step that has yet to list its tasks would give them its own value of a variable after all.
fn check_variables(step: &Step, new: &StepSpec) -> Result<()> {
    let unlisted = step.listing.as_ref().filter(|listing| !listing.is_done);
    let Some(Recipe::Items { task, .. }) = unlisted.map(|listing| &listing.recipe) else {
        return Ok(());
    };
    let is_replaced =
        |key| new.env.iter().map(|it| &it.0).chain(&new.copied_env).any(|it| it == key);
    if let Some((key, _)) = task.env.iter().find(|(key, old)| old.contains('{') && is_replaced(key))
    {
        refuse!(
            Invalid,
            "step `{}` fills in {key} only when it lists its tasks\n\
             help: name another step with {}, or change the job and run it again",
            step.name,
            JobOption("step")
        );
    }
    Ok(())
}

fn check_no_placeholder(job: &Job, new: &StepSpec) -> Result<()> {
    let syntax = Syntax::Array {
        columns: false,
        names: job.steps.iter().any(|it| !it.delivery.names.is_empty()),
    };
    let mut texts =
        new.env.iter().map(|(_, value)| value).chain(new.inputs.iter().map(|it| &it.source));
    match texts.find(|text| Pattern::new(text, syntax).varies()) {
        Some(text) if job.kind == JobKind::Tasks => refuse!(
            Invalid,
            "a retry fills in no placeholder, and {text} has one\nhelp: write it out, or name a whole folder"
        ),
        _ => Ok(()),
    }
}
