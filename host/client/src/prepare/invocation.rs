//! What a step's tasks are started with, before their placeholders are filled in.

use std::path::{Path, PathBuf};

use creel_model::{File, Invocation, JobOption, Result, Source, TaskPath, Visibility, refuse};

use super::stager::FileStager;
use super::stale_inputs::{InputHandling, StaleInputChecker};
use crate::placeholder::{Pattern, PlaceholderValues, Syntax, TaskValues, TextBudget};
use crate::spec::{FileOrStdin, InputSpec, StepSpec};

/// The most bytes that one task's files may hold inline, all together.
const INLINE_BUDGET: usize = 512 << 10;

struct InputPattern {
    source: Pattern,
    place: Option<Pattern>,
}

impl InputPattern {
    fn new(InputSpec { source, place }: &InputSpec, syntax: Syntax) -> Self {
        let place = place.as_ref().map(|place| Pattern::new(place, syntax));
        Self { source: Pattern::new(source, syntax), place }
    }

    fn varies(&self) -> bool {
        self.source.varies() || self.place.as_ref().is_some_and(Pattern::varies)
    }
}

/// Returns where a task finds the local file `source`. That is the same relative path, or the last
/// part of a path that is absolute or has a `..`.
pub fn default_place(source: &str) -> &str {
    if source.starts_with('/') || climbs(source) { last_part(source) } else { source }
}

fn climbs(path: &str) -> bool {
    path.split('/').any(|part| part == "..")
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').find(|part| !matches!(*part, "" | "." | "..")).unwrap_or("files")
}

/// An [`InvocationPattern`] whose placeholders have been filled in and whose files have been read.
#[derive(Default)]
pub struct FilledInvocation {
    pub invocation: Invocation,
    /// The task's own inputs that must join those which all the tasks share.
    pub to_share: Vec<File>,
    /// The local paths of the task's inputs and its standard input.
    pub reads: Vec<String>,
}

/// The arguments, variables and files of a task, with their placeholders.
pub struct InvocationPattern<'a> {
    base: &'a Path,
    /// Whether this is the part that all of a step's tasks share.
    is_shared: bool,
    visibility: Visibility,
    args: Vec<Pattern>,
    env: Vec<(Pattern, Pattern)>,
    inputs: Vec<InputPattern>,
    outputs: Vec<Pattern>,
    stdin: Option<Pattern>,
}

impl<'a> InvocationPattern<'a> {
    /// Returns what all of a step's tasks share, and what each has of its own.
    pub fn split(step: &StepSpec, base: &'a Path, syntax: Syntax) -> (Self, Self) {
        let pattern = |text: &String| Pattern::new(text, syntax);
        let mut shared = Self {
            base,
            is_shared: true,
            visibility: step.visibility,
            args: step.args.iter().map(pattern).collect(),
            env: step.env.iter().map(|pair| (pattern(&pair.0), pattern(&pair.1))).collect(),
            inputs: step.inputs.iter().map(|input| InputPattern::new(input, syntax)).collect(),
            outputs: step.outputs.iter().map(pattern).collect(),
            stdin: step
                .stdin
                .as_ref()
                .and_then(FileOrStdin::file)
                .map(|it| Pattern::new(it, syntax)),
        };
        let first_own = shared.args.iter().position(Pattern::varies).unwrap_or(shared.args.len());
        let mut own = Self {
            is_shared: false,
            args: shared.args.split_off(first_own),
            env: shared.env.extract_if(.., |(key, value)| key.varies() || value.varies()).collect(),
            inputs: shared.inputs.extract_if(.., |input| input.varies()).collect(),
            outputs: shared.outputs.extract_if(.., |output| output.varies()).collect(),
            stdin: shared.stdin.take_if(|stdin| stdin.varies()),
            ..shared
        };
        let item = || Pattern::new("{}", syntax);
        if syntax != Syntax::Plain && !own.is_seen_by_the_task() {
            own.args.push(item());
        }
        if step.items_are_files() {
            own.inputs.insert(0, InputPattern { source: item(), place: None });
        }
        (shared, own)
    }

    /// Whether the program can see any of this. It cannot see which outputs are declared.
    fn is_seen_by_the_task(&self) -> bool {
        self.args.len() + self.env.len() + self.inputs.len() > 0 || self.stdin.is_some()
    }

    /// The local paths that [`Self::fill`] may read.
    pub fn local_paths(&self, values: PlaceholderValues) -> Vec<PathBuf> {
        let patterns = self.inputs.iter().map(|input| &input.source).chain(&self.stdin);
        let text = &TextBudget::default();
        patterns.map_while(|it| Some(self.base.join(it.fill_within(values, text).ok()?))).collect()
    }

    pub fn has_files(&self) -> bool {
        !self.inputs.is_empty() || self.stdin.is_some()
    }

    /// Fills in the placeholders and stages the files. `shared` has the inputs that the task gets
    /// from its step.
    pub fn fill(
        &self,
        values: TaskValues,
        shared: &[File],
        stager: &mut FileStager,
        stale: &mut StaleInputChecker,
    ) -> Result<FilledInvocation> {
        let text = &TextBudget::default();
        let fill = |pattern: &Pattern| pattern.fill_within(values.task, text);
        let mut filled = self.inputs(values, text, stager, stale)?;
        let Invocation { args, env, inputs, outputs, stdin, .. } = &mut filled.invocation;
        *args = self.args.iter().map(fill).collect::<Result<_>>()?;
        for (key, value) in &self.env {
            let key = fill(key)?;
            env.retain(|(known, _)| *known != key);
            env.push((key, fill(value)?));
        }
        for spelled in self.outputs.iter().map(fill) {
            let spelled = spelled?;
            let path = output_path(&spelled)?;
            // An empty folder among the inputs makes the folder in the task.
            let is_given = inputs.iter().chain(shared).any(|input| input.path == path);
            if spelled.ends_with('/') && !path.is_root() && !is_given {
                let (path, source) = (path.clone(), Source::Folder(Vec::new()));
                inputs.push(File { path, source, visibility: self.visibility });
            }
            outputs.push(path);
        }
        if let Some(file) = &self.stdin {
            let file = file.fill(values.local)?;
            stale.check_read_now("stdin", &file)?;
            *stdin = Some(stager.file(&self.base.join(&file))?);
            filled.reads.push(file);
        }
        Ok(filled)
    }

    fn inputs(
        &self,
        values: TaskValues,
        text: &TextBudget,
        stager: &mut FileStager,
        stale: &mut StaleInputChecker,
    ) -> Result<FilledInvocation> {
        let mut filled = FilledInvocation::default();
        let mut inline_budget = INLINE_BUDGET;
        for input in &self.inputs {
            let local = input.source.fill_within(values.local, text)?;
            if local.is_empty() {
                refuse!(
                    Invalid,
                    "an input's path is empty\nhelp: for this whole folder, write `.`"
                );
            }
            let place = input.place.as_ref().map(|place| place.fill_within(values.task, text));
            let place = place.transpose()?;
            let whole = self.base.join(&local);
            stager.check_readable(&whole)?;
            let path = input_path(&local, place.as_deref(), &whole)?;
            let files = match stale.check_input(&local, &path, self.is_shared)? {
                InputHandling::LeftOut => continue,
                InputHandling::Shared if !self.is_shared => &mut filled.to_share,
                InputHandling::Shared | InputHandling::AsItIs => &mut filled.invocation.inputs,
            };
            let mut source = stager.source(&whole)?;
            match &mut source {
                Source::File(content) => stager.limit_inline(content, &mut inline_budget)?,
                Source::Folder(pages) => {
                    pages
                        .iter_mut()
                        .try_for_each(|page| stager.limit_inline(page, &mut inline_budget))?;
                }
            }
            add_input(files, File { path, source, visibility: self.visibility })?;
            filled.reads.push(local);
        }
        Ok(filled)
    }
}

/// Returns the path of an input in the task. As with `cp`, a file goes inside a place that is
/// written as a folder.
fn input_path(local: &str, place: Option<&str>, source: &Path) -> Result<TaskPath> {
    let Some(place) = place else { return default_place(local).parse() };
    if climbs(place) {
        refuse!(
            Invalid,
            "the input {local} cannot go to {place}, outside the task's folder\n\
             help: give {} a place without `..`, as in `{local}:{}`",
            JobOption("input"),
            last_part(place)
        );
    }
    let path: TaskPath = place.parse()?;
    let inside = (path.is_root() || place.ends_with('/')) && !source.is_dir();
    Ok(if inside { path.join(&last_part(local).parse()?) } else { path })
}

/// Adds an input. Two folders at one path are merged, and two different files are refused.
fn add_input(files: &mut Vec<File>, file: File) -> Result<()> {
    match (files.iter_mut().find(|known| known.path == file.path), file) {
        (None, file) => files.push(file),
        (Some(known), file) if *known == file => {}
        (
            Some(File { source: Source::Folder(pages), .. }),
            File { source: Source::Folder(more), .. },
        ) => {
            pages.extend(more);
        }
        (Some(_), File { path, .. }) => refuse!(
            Invalid,
            "two different inputs would both be {path} in the task\n\
             help: give one of them another place, by writing {} as `SRC:DEST`",
            JobOption("input")
        ),
    }
    Ok(())
}

fn output_path(path: &str) -> Result<TaskPath> {
    if path.is_empty() || path.starts_with('/') || climbs(path) {
        refuse!(
            Invalid,
            "the output {path:?} is not a relative path inside the task's folder\n\
             help: set {} to `{}`, and run from the folder where it should arrive",
            JobOption("output"),
            last_part(path)
        );
    }
    path.parse()
}
