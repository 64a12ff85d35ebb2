//! What a step's tasks are started with, before their placeholders are filled in.

use std::path::Path;

use creel_model::{File, Invocation, Result, Source, TaskPath, Visibility, refuse};

use super::earlier::{EarlierOutputs, Handling};
use super::{Options, stage::Stage};
use crate::placeholder::{Pattern, Room, Syntax, Values};

/// What one task's files may hold inline, all together.
const INLINE_ROOM: usize = 512 << 10;

struct Input {
    source: Pattern,
    place: Option<Pattern>,
}

impl Input {
    /// `SRC[:DEST]`, unless the whole of `text` names a file.
    fn new(text: &str, base: &Path, syntax: Syntax) -> Self {
        let split = text.rsplit_once(':').filter(|_| !base.join(text).exists());
        let source = Pattern::new(split.map_or(text, |(source, _)| source), syntax);
        Self { source, place: split.map(|(_, place)| Pattern::new(place, syntax)) }
    }

    fn varies(&self) -> bool {
        self.source.varies() || self.place.as_ref().is_some_and(Pattern::varies)
    }
}

/// Where a task finds the local file `source`: at the same relative path, else by its last part.
pub fn default_place(source: &str) -> &str {
    if source.starts_with('/') || climbs(source) { last_part(source) } else { source }
}

fn climbs(path: &str) -> bool {
    path.split('/').any(|part| part == "..")
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').find(|part| !matches!(*part, "" | "." | "..")).unwrap_or("files")
}

/// What the placeholders stand for, which differs where `--each-file` has to move a file.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    /// In paths on this machine.
    pub local: Values<'a>,
    /// In whatever the task sees.
    pub task: Values<'a>,
}

impl Sides<'_> {
    pub const NONE: Self = Self { local: Values::NONE, task: Values::NONE };
}

/// A recipe, filled in.
#[derive(Default)]
pub struct Filled {
    pub invocation: Invocation,
    /// Inputs of one task's that must join those which all the tasks share.
    pub to_share: Vec<File>,
    /// The local paths of its inputs and its standard input.
    pub reads: Vec<String>,
}

pub struct Recipe<'a> {
    base: &'a Path,
    is_shared: bool,
    visibility: Visibility,
    args: Vec<Pattern>,
    env: Vec<(Pattern, Pattern)>,
    inputs: Vec<Input>,
    outputs: Vec<Pattern>,
    stdin: Option<Pattern>,
}

impl<'a> Recipe<'a> {
    /// Returns what all of a step's tasks share, and what each has of its own.
    pub fn split(options: &Options, base: &'a Path, syntax: Syntax) -> (Self, Self) {
        let pattern = |text: &String| Pattern::new(text, syntax);
        let mut shared = Self {
            base,
            is_shared: true,
            visibility: options.visibility.unwrap_or_default(),
            args: options.args.iter().map(pattern).collect(),
            env: options.env.iter().map(|pair| (pattern(&pair.0), pattern(&pair.1))).collect(),
            inputs: options.input.iter().map(|text| Input::new(text, base, syntax)).collect(),
            outputs: options.output.iter().map(pattern).collect(),
            stdin: options.stdin.as_ref().filter(|file| *file != "-").map(pattern),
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
        if options.each_file.is_some() {
            own.inputs.insert(0, Input { source: item(), place: None });
        }
        (shared, own)
    }

    /// A program cannot tell what is declared as its outputs, or where its streams go.
    fn is_seen_by_the_task(&self) -> bool {
        self.args.len() + self.env.len() + self.inputs.len() > 0 || self.stdin.is_some()
    }

    /// `shared` has the inputs that the task gets from its step.
    pub fn fill(
        &self,
        sides: Sides,
        shared: &[File],
        stage: &mut Stage,
        earlier: &mut EarlierOutputs,
    ) -> Result<Filled> {
        let text = &Room::default();
        let fill = |pattern: &Pattern| pattern.fill_within(sides.task, text);
        let mut filled = self.inputs(sides, text, stage, earlier)?;
        let Invocation { args, env, inputs, outputs, stdin, .. } = &mut filled.invocation;
        *args = self.args.iter().map(fill).collect::<Result<_>>()?;
        for (key, value) in &self.env {
            let key = fill(key)?;
            env.retain(|(earlier, _)| *earlier != key);
            env.push((key, fill(value)?));
        }
        for spelled in self.outputs.iter().map(fill) {
            let spelled = spelled?;
            let path = output(&spelled)?;
            // An empty folder among the inputs makes the folder in the task.
            let is_given = inputs.iter().chain(shared).any(|input| input.path == path);
            if spelled.ends_with('/') && !path.is_root() && !is_given {
                let (path, source) = (path.clone(), Source::Folder(Vec::new()));
                inputs.push(File { path, source, visibility: self.visibility });
            }
            outputs.push(path);
        }
        if let Some(file) = &self.stdin {
            let file = file.fill(sides.local)?;
            earlier.check_read_now("stdin", &file)?;
            *stdin = Some(stage.file(&self.base.join(&file))?);
            filled.reads.push(file);
        }
        Ok(filled)
    }

    fn inputs(
        &self,
        sides: Sides,
        text: &Room,
        stage: &mut Stage,
        earlier: &mut EarlierOutputs,
    ) -> Result<Filled> {
        let (mut filled, mut room) = (Filled::default(), INLINE_ROOM);
        for input in &self.inputs {
            let local = input.source.fill_within(sides.local, text)?;
            if local.is_empty() {
                refuse!(
                    Invalid,
                    "an input's path is empty\nhelp: for this whole folder, write `.`"
                );
            }
            let place = input.place.as_ref().map(|place| place.fill_within(sides.task, text));
            let (place, whole) = (place.transpose()?, self.base.join(&local));
            stage.admit(&whole)?;
            let path = input_path(&local, place.as_deref(), &whole)?;
            let files = match earlier.check_input(&local, &path, self.is_shared)? {
                Handling::LeftOut => continue,
                Handling::Shared if !self.is_shared => &mut filled.to_share,
                Handling::Shared | Handling::AsItIs => &mut filled.invocation.inputs,
            };
            let mut source = stage.source(&whole)?;
            match &mut source {
                Source::File(content) => stage.fit(content, &mut room)?,
                Source::Folder(pages) => {
                    pages.iter_mut().try_for_each(|page| stage.fit(page, &mut room))?;
                }
            }
            add_input(files, File { path, source, visibility: self.visibility })?;
            filled.reads.push(local);
        }
        Ok(filled)
    }
}

/// As with `cp`, a file goes inside a place that is written as a folder.
fn input_path(local: &str, place: Option<&str>, source: &Path) -> Result<TaskPath> {
    let Some(place) = place else { return default_place(local).parse() };
    if climbs(place) {
        refuse!(
            Invalid,
            "the input {local} cannot go to {place}, outside the task's folder\n\
             help: give it a place without `..`, such as `--input {local}:{}`",
            last_part(place)
        );
    }
    let path: TaskPath = place.parse()?;
    let inside = (path.is_root() || place.ends_with('/')) && !source.is_dir();
    Ok(if inside { path.join(&last_part(local).parse()?) } else { path })
}

/// Folders at one path merge, but files cannot.
fn add_input(files: &mut Vec<File>, file: File) -> Result<()> {
    match (files.iter_mut().find(|earlier| earlier.path == file.path), file) {
        (None, file) => files.push(file),
        (Some(earlier), file) if *earlier == file => {}
        (
            Some(File { source: Source::Folder(pages), .. }),
            File { source: Source::Folder(more), .. },
        ) => {
            pages.extend(more);
        }
        (Some(_), File { path, .. }) => refuse!(
            Invalid,
            "two different inputs would both be {path} in the task\n\
             help: give one of them another place, with `--input SRC:DEST`"
        ),
    }
    Ok(())
}

fn output(path: &str) -> Result<TaskPath> {
    if path.is_empty() || path.starts_with('/') || climbs(path) {
        refuse!(
            Invalid,
            "the output {path:?} is not a relative path inside the task's folder\n\
             help: use `--output {}`, and run from the folder where it should arrive",
            last_part(path)
        );
    }
    path.parse()
}
