//! Keeps a step from reading the local copy of what an earlier step writes, which is the last run's.
//!
//! The built-in master lays earlier steps' outputs over the inputs that a step's tasks share. So an
//! input is right if it is among those, at the very path that the output has. Whatever is read
//! before the job starts, such as a list of items or a program, cannot be right, and is refused.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use creel_clashes::{EntryKind, StepOrder};
use creel_model::{Brackets, Glob, Hidden, Refusal, Result, TaskPath, refusal};

use super::{Request, claims::Target, locate::Locator};

/// One step's declaration that it writes a path.
struct Write {
    step: usize,
    /// Where later tasks find it. A stream does not reach them.
    place: Option<TaskPath>,
    may_be_folder: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Reads,
    Writes,
}

/// How an input must be given to a task.
#[derive(PartialEq)]
pub enum Handling {
    AsItIs,
    /// An earlier step may write it, so it must be among the inputs that all the tasks share.
    Shared,
    /// It is an earlier step's output, or is not here and an earlier step may write it.
    LeftOut,
}

pub struct EarlierOutputs<'a> {
    request: &'a Request,
    order: StepOrder,
    locator: Locator,
    /// By where they lead on this machine.
    writes: BTreeMap<PathBuf, Vec<Write>>,
    /// The paths that steps name, where another step may run at the same time.
    contested: HashMap<PathBuf, Vec<(usize, Use)>>,
    /// The step that is being planned.
    step: usize,
    is_followed: bool,
    runs_alone: bool,
}

impl<'a> EarlierOutputs<'a> {
    pub fn new(request: &'a Request, order: StepOrder) -> Self {
        let locator = Locator::new(&request.base);
        let (writes, contested) = Default::default();
        Self {
            request,
            order,
            locator,
            writes,
            contested,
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
    fn check_order(&mut self, path: &Path, how: Use) -> Result<()> {
        if self.runs_alone {
            return Ok(());
        }
        let (step, located) = (self.step, self.locator.locate(path));
        // Steps may share a folder that is here, each to read some files and write others.
        if located.is_dir() {
            return Ok(());
        }
        let uses = self.contested.entry(located).or_default();
        let races = |&&(other, theirs): &&(usize, Use)| {
            theirs != how && other != step && !self.order.follows(step, other)
        };
        if let Some(&(other, _)) = uses.iter().find(races) {
            let [reader, writer] = if how == Use::Reads { [step, other] } else { [other, step] };
            let [reader, writer] = [reader, writer].map(|at| &self.request.steps[at].name);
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
    pub fn add(&mut self, targets: Vec<Target>) -> Result<()> {
        let step = self.step;
        for target in targets.iter().filter(|target| target.kind != Some(EntryKind::Folder)) {
            self.check_order(target.spelled.as_ref(), Use::Writes)?;
        }
        for target in targets.into_iter().filter(|_| self.is_followed) {
            let writes = self.writes.entry(target.located).or_default();
            if writes.last().is_none_or(|last| last.step != step) {
                let place = target.spelled.parse().ok().filter(|_| !target.is_stream);
                writes.push(Write {
                    step,
                    place,
                    may_be_folder: target.kind != Some(EntryKind::File),
                });
            }
        }
        Ok(())
    }

    fn is_first_step(&self) -> bool {
        self.request.steps[self.step].after.is_empty()
    }

    /// Earlier steps' writes at `located`, above it and below it.
    fn overlapping(&self, located: &Path) -> impl Iterator<Item = (&Path, &Write)> {
        let above = located.ancestors().filter_map(|above| self.writes.get_key_value(above));
        let after = self.writes.range::<Path, _>((Bound::Excluded(located), Bound::Unbounded));
        let below = after.take_while(move |(path, _)| path.starts_with(located));
        let writes = above
            .chain(below)
            .flat_map(|(path, writes)| writes.iter().map(move |it| (&**path, it)));
        writes.filter(|(_, write)| self.order.follows(self.step, write.step))
    }

    /// For a file that is read as the job is submitted. `key` is the one that names it.
    pub fn check_read_now(&mut self, key: &str, file: impl AsRef<Path>) -> Result<()> {
        self.check_order(file.as_ref(), Use::Reads)?;
        if self.is_first_step() {
            return Ok(());
        }
        let (file, located) = (file.as_ref(), self.locator.locate(&file));
        // With `output = "."`, no program could be named at all.
        let is_exempt = |path: &Path| key == "program" && path == self.locator.base();
        let Some((_, write)) = self.overlapping(&located).find(|(path, _)| !is_exempt(path)) else {
            return Ok(());
        };
        let help = match key {
            "stdin" => "have the program open the file, which it finds among its inputs",
            _ => "run this step as a job of its own, after the other",
        };
        Err(self.stale(write, &format!("`{key}` names {}", file.display()), help))
    }

    pub fn check_each_file(&mut self, pattern: &str) -> Result<()> {
        if self.is_first_step() {
            return Ok(());
        }
        let literal = &pattern[..Glob::first_wildcard(pattern).unwrap_or(pattern.len())];
        let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        let (folder, glob) = (self.locator.locate(folder), Glob::new(rest, Hidden::Dot)?);
        let could_match = |(path, write): &(&Path, &Write)| {
            let below = path.strip_prefix(&folder).map(Path::to_string_lossy).unwrap_or_default();
            Brackets::IN_TURN.into_iter().any(|brackets| {
                glob.matches(&below, brackets)
                    || (write.may_be_folder && glob.could_match_below(&below, brackets))
            })
        };
        let Some((_, write)) = self.overlapping(&folder).find(could_match) else { return Ok(()) };
        let help = "list the items with `array` or `each-line`; each task finds the earlier \
                    step's outputs among its inputs";
        Err(self.stale(write, &format!("`each-file` matches local files against {pattern}"), help))
    }

    /// For the local `source`, which a task is to have at `place`.
    pub fn check_input(
        &mut self,
        source: &str,
        place: &TaskPath,
        is_shared: bool,
    ) -> Result<Handling> {
        self.check_order(source.as_ref(), Use::Reads)?;
        if self.is_first_step() {
            return Ok(Handling::AsItIs);
        }
        let (located, mut handling) = (self.locator.locate(source), Handling::AsItIs);
        let place_here = self.locator.locate(place.as_str());
        for (path, write) in self.overlapping(&located) {
            let named = format!("`input` names {source}");
            let Some(output) = write.place.as_ref().map(|place| Path::new(place.as_str())) else {
                let help = "have that step's program write a file, and declare it as an `output`";
                return Err(self.stale(write, &named, help));
            };
            let place = Path::new(place.as_str());
            let is_laid_over = match located.strip_prefix(path) {
                Ok(below) => output.join(below) == place,
                Err(_) => {
                    path.strip_prefix(&located).is_ok_and(|below| place.join(below) == output)
                }
            };
            if !is_laid_over {
                let help =
                    format!("leave it out; the task finds that output at {}", output.display());
                return Err(self.stale(write, &named, &help));
            }
            // What is here of that very output is the last run's, and the step may write less now.
            let is_that_output = path == located && path != self.locator.base();
            if is_that_output || !located.exists() {
                handling = Handling::LeftOut;
            } else if handling == Handling::AsItIs {
                handling = Handling::Shared;
            }
        }
        let is_hidden = |(path, write): &(&Path, &Write)| {
            write.place.is_some() && path.starts_with(&place_here)
        };
        if handling == Handling::AsItIs
            && !is_shared
            && !place.is_root()
            && let Some((_, write)) = self.overlapping(&place_here).find(is_hidden)
        {
            return Err(refusal!(
                Invalid,
                "the input {source} would hide an output of step `{}` at {place}\n\
                 help: give it another place, as in `{source}:DEST`",
                self.request.steps[write.step].name
            ));
        }
        Ok(handling)
    }

    fn stale(&self, write: &Write, reading: &str, help: &str) -> Refusal {
        refusal!(
            Invalid,
            "{reading}, where step `{}` writes, so it would read what the last run left here\n\
             help: {help}",
            self.request.steps[write.step].name
        )
    }
}
