//! Keeps a step from reading a stale file: the local copy of something that an earlier step writes,
//! which is left from the last run.
//!
//! Say that step `a` writes `out/x`, and step `b` comes after it. The built-in master lays the
//! outputs of `a` over the inputs that the tasks of `b` share. So `b` may have the input `out`, as
//! long as it is a shared one and its place is `out` too. But `b` may not have `out/x:y`, since
//! nothing would replace the stale `y`. Nor may it take its program or its list of items from
//! `out/x`, since those are read before the job starts.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use creel_clashes::{EntryKind, StepOrder};
use creel_model::{Brackets, Glob, Hidden, Refusal, Result, TaskPath, refusal};

use super::outputs::DeclaredOutput;
use crate::{local::PathResolver, spec::JobSpec};

/// One step's declaration that it writes a path.
struct StepWrite {
    step: usize,
    /// Where later tasks find the output. This is `None` for a stream, which does not reach them.
    place: Option<TaskPath>,
    may_be_folder: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum PathUse {
    Reads,
    Writes,
}

/// How an input must be given to a task.
#[derive(PartialEq)]
pub enum InputHandling {
    AsItIs,
    /// An earlier step may write the input, so it must be among the inputs that all the tasks
    /// share.
    Shared,
    /// The input is an earlier step's output, or it does not exist here and an earlier step may
    /// write it.
    LeftOut,
}

pub struct StaleInputChecker<'a> {
    spec: &'a JobSpec,
    order: StepOrder,
    resolver: PathResolver,
    /// The declared writes so far, by where their paths lead on this machine.
    writes: BTreeMap<PathBuf, Vec<StepWrite>>,
    /// The paths that steps name, where another step may run at the same time.
    contested: HashMap<PathBuf, Vec<(usize, PathUse)>>,
    /// The step that is being prepared.
    step: usize,
    /// Whether any step comes after that one.
    is_followed: bool,
    /// Whether no other step can run at the same time as that one.
    runs_alone: bool,
}

impl<'a> StaleInputChecker<'a> {
    pub fn new(spec: &'a JobSpec, order: StepOrder) -> Self {
        let resolver = PathResolver::new(&spec.base);
        Self {
            spec,
            order,
            resolver,
            writes: BTreeMap::new(),
            contested: HashMap::new(),
            step: 0,
            is_followed: false,
            runs_alone: true,
        }
    }

    pub fn begin_step(&mut self, step: usize) {
        self.step = step;
        self.is_followed = self.order.is_followed(step);
        self.runs_alone = self.order.runs_alone(step);
    }

    /// Refuses a path that one step reads and another writes, with neither after the other.
    fn check_order(&mut self, path: &Path, how: PathUse) -> Result<()> {
        if self.runs_alone {
            return Ok(());
        }
        let (step, resolved) = (self.step, self.resolver.resolve(path));
        // Steps may share a folder that is here, each to read some files and write others.
        if resolved.is_dir() {
            return Ok(());
        }
        let uses = self.contested.entry(resolved).or_default();
        let races = |&&(other, theirs): &&(usize, PathUse)| {
            theirs != how && other != step && !self.order.follows(step, other)
        };
        if let Some(&(other, _)) = uses.iter().find(races) {
            let [reader, writer] =
                if how == PathUse::Reads { [step, other] } else { [other, step] };
            let [reader, writer] = [reader, writer].map(|at| &self.spec.steps[at].name);
            return Err(refusal!(
                Invalid,
                "step `{reader}` reads {}, which step `{writer}` writes, so it would read what the \
                 last run left here\nhelp: add `after = \"{writer}\"` to step `{reader}`",
                path.display()
            ));
        }
        if !uses.contains(&(step, how)) {
            uses.push((step, how));
        }
        Ok(())
    }

    /// Notes what a task of the present step writes.
    pub fn add_writes(&mut self, outputs: Vec<DeclaredOutput>) -> Result<()> {
        let step = self.step;
        for output in outputs.iter().filter(|output| output.kind != Some(EntryKind::Folder)) {
            self.check_order(output.spelled.as_ref(), PathUse::Writes)?;
        }
        for output in outputs.into_iter().filter(|_| self.is_followed) {
            let writes = self.writes.entry(output.resolved).or_default();
            if writes.last().is_none_or(|last| last.step != step) {
                let place = output.spelled.parse().ok().filter(|_| !output.is_stream);
                writes.push(StepWrite {
                    step,
                    place,
                    may_be_folder: output.kind != Some(EntryKind::File),
                });
            }
        }
        Ok(())
    }

    fn is_first_step(&self) -> bool {
        self.spec.steps[self.step].after.is_empty()
    }

    /// Yields the earlier steps' writes at `resolved`, above it and below it.
    fn overlapping(&self, resolved: &Path) -> impl Iterator<Item = (&Path, &StepWrite)> {
        let above = resolved.ancestors().filter_map(|above| self.writes.get_key_value(above));
        let after = self.writes.range::<Path, _>((Bound::Excluded(resolved), Bound::Unbounded));
        let below = after.take_while(move |(path, _)| path.starts_with(resolved));
        let writes = above
            .chain(below)
            .flat_map(|(path, writes)| writes.iter().map(move |it| (&**path, it)));
        writes.filter(|(_, write)| self.order.follows(self.step, write.step))
    }

    /// Checks a file that is read as the job is submitted. `key` is the option that names it.
    pub fn check_read_now(&mut self, key: &str, file: impl AsRef<Path>) -> Result<()> {
        self.check_order(file.as_ref(), PathUse::Reads)?;
        if self.is_first_step() {
            return Ok(());
        }
        let (file, resolved) = (file.as_ref(), self.resolver.resolve(&file));
        // A step with `output = "."` may write anywhere. Without this exemption, no later step
        // could name a program.
        let is_exempt = |path: &Path| key == "program" && path == self.resolver.base();
        let Some((_, write)) = self.overlapping(&resolved).find(|(path, _)| !is_exempt(path))
        else {
            return Ok(());
        };
        let help = match key {
            "stdin" => "have the program open the file, which it finds among its inputs",
            _ => "run this step as a job of its own, after the other",
        };
        Err(self.refuse_stale(write, &format!("`{key}` names {}", file.display()), help))
    }

    /// Refuses a pattern that could match what an earlier step writes.
    pub fn check_each_file(&mut self, pattern: &str) -> Result<()> {
        if self.is_first_step() {
            return Ok(());
        }
        let literal = &pattern[..Glob::first_wildcard(pattern).unwrap_or(pattern.len())];
        let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        let (folder, glob) = (self.resolver.resolve(folder), Glob::new(rest, Hidden::Dot)?);
        let could_match = |(path, write): &(&Path, &StepWrite)| {
            let below = path.strip_prefix(&folder).map(Path::to_string_lossy).unwrap_or_default();
            Brackets::IN_TURN.into_iter().any(|brackets| {
                glob.matches(&below, brackets)
                    || (write.may_be_folder && glob.could_match_below(&below, brackets))
            })
        };
        let Some((_, write)) = self.overlapping(&folder).find(could_match) else { return Ok(()) };
        let help = "list the items with `array` or `each-line`; each task finds the earlier \
                    step's outputs among its inputs";
        Err(self.refuse_stale(
            write,
            &format!("`each-file` matches local files against {pattern}"),
            help,
        ))
    }

    /// Decides how a task is given the local `source`, which it is to have at `place`.
    pub fn check_input(
        &mut self,
        source: &str,
        place: &TaskPath,
        is_shared: bool,
    ) -> Result<InputHandling> {
        self.check_order(source.as_ref(), PathUse::Reads)?;
        if self.is_first_step() {
            return Ok(InputHandling::AsItIs);
        }
        let resolved = self.resolver.resolve(source);
        let mut handling = InputHandling::AsItIs;
        let place_here = self.resolver.resolve(place.as_str());
        for (path, write) in self.overlapping(&resolved) {
            let named = format!("`input` names {source}");
            let Some(output) = write.place.as_ref().map(|place| Path::new(place.as_str())) else {
                let help = "have that step's program write a file, and declare it as an `output`";
                return Err(self.refuse_stale(write, &named, help));
            };
            let place = Path::new(place.as_str());
            let is_laid_over = match resolved.strip_prefix(path) {
                Ok(below) => output.join(below) == place,
                Err(_) => {
                    path.strip_prefix(&resolved).is_ok_and(|below| place.join(below) == output)
                }
            };
            if !is_laid_over {
                let help =
                    format!("leave it out; the task finds that output at {}", output.display());
                return Err(self.refuse_stale(write, &named, &help));
            }
            // A local copy of the output itself is left from the last run, and may hold files that
            // this run will not write.
            let is_that_output = path == resolved && path != self.resolver.base();
            if is_that_output || !resolved.exists() {
                handling = InputHandling::LeftOut;
            } else if handling == InputHandling::AsItIs {
                handling = InputHandling::Shared;
            }
        }
        let is_hidden = |(path, write): &(&Path, &StepWrite)| {
            write.place.is_some() && path.starts_with(&place_here)
        };
        if handling == InputHandling::AsItIs
            && !is_shared
            && !place.is_root()
            && let Some((_, write)) = self.overlapping(&place_here).find(is_hidden)
        {
            return Err(refusal!(
                Invalid,
                "the input {source} would hide an output of step `{}` at {place}\n\
                 help: give it another place, as in `{source}:DEST`",
                self.spec.steps[write.step].name
            ));
        }
        Ok(handling)
    }

    fn refuse_stale(&self, write: &StepWrite, reading: &str, help: &str) -> Refusal {
        refusal!(
            Invalid,
            "{reading}, where step `{}` writes, so it would read what the last run left here\n\
             help: {help}",
            self.spec.steps[write.step].name
        )
    }
}
