//! Keeps a step from reading a stale file: the local copy of something that an earlier step writes,
//! which is left from the last run.
//!
//! Say that step `a` writes `out/x`, and step `b` comes after it. The built-in master lays the
//! outputs of `a` over the inputs that the tasks of `b` share. So `b` may have the input `out`, as
//! long as it is a shared one and its place is `out` too. But `b` may not have `out/x:y`, since
//! nothing would replace the stale `y`. Nor may it take its program from `out/x`, since that is
//! read before the job starts. If it takes its items from there, they are listed in the cluster.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use creel_clashes::{EntryKind, StepOrder};
use creel_items::stream_place;
use creel_model::{Brackets, Glob, Hidden, Refusal, Result, TaskPath, refusal};

use super::{leftovers::Leftovers, outputs::DeclaredOutput};
use crate::{local::PathResolver, spec::JobSpec};

const UNREACHABLE_STREAM: &str =
    "later steps get only an `output`, or a `stdout` that is inside the job's folder";

/// The whole folders with which a pattern starts, up to its first wildcard.
fn literal_folder(pattern: &str) -> &str {
    let literal = &pattern[..Glob::first_wildcard(pattern).unwrap_or(pattern.len())];
    &pattern[..literal.rfind('/').map_or(0, |slash| slash + 1)]
}

/// What a pattern has after its last wildcard, in its last part.
fn literal_ending(pattern: &str) -> &str {
    pattern.rsplit(['*', '?', ']', '/']).next().unwrap_or_default()
}

/// One step's declaration that it writes a path.
struct StepWrite {
    step: usize,
    /// Where later tasks find the output. This is `None` for a stream that does not reach them.
    place: Option<TaskPath>,
    may_be_folder: bool,
    /// If the path is only the folder of files that are named later, how their names end.
    ending: String,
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
    pub leftovers: Leftovers,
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
            leftovers: Leftovers::default(),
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
        if !self.is_followed {
            return Ok(());
        }
        for output in outputs {
            let DeclaredOutput { resolved, place, kind, .. } = output;
            let may_be_folder = kind != Some(EntryKind::File);
            self.add_write(
                resolved,
                StepWrite { step, place, may_be_folder, ending: String::new() },
            );
        }
        Ok(())
    }

    /// Notes that the present step writes paths which match `glob`.
    pub fn add_pattern_write(&mut self, glob: &str, is_stream: bool) {
        let is_file = is_stream || Path::new(glob).extension().is_some();
        let (path, ending) = match Glob::first_wildcard(glob) {
            Some(_) if is_file => (literal_folder(glob), literal_ending(glob)),
            Some(_) => (literal_folder(glob), ""),
            None => (glob, ""),
        };
        let place = path.parse().ok().filter(|_| !path.starts_with('/'));
        let (step, may_be_folder) = (self.step, !is_file || path != glob);
        let resolved = self.resolver.resolve(path);
        self.add_write(resolved, StepWrite { step, place, may_be_folder, ending: ending.into() });
    }

    fn add_write(&mut self, resolved: PathBuf, write: StepWrite) {
        let writes = self.writes.entry(resolved).or_default();
        if writes.last().is_none_or(|last| last.step != write.step || last.ending != write.ending) {
            writes.push(write);
        }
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
        let could_be_it = move |ending: &str| {
            resolved.extension().is_none()
                || resolved.is_dir()
                || resolved.to_string_lossy().ends_with(ending)
        };
        writes.filter(move |(_, write)| {
            self.order.follows(self.step, write.step)
                && (write.ending.is_empty() || could_be_it(&write.ending))
        })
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

    /// Whether a file that was found in an input folder is one that an earlier step left there.
    pub fn is_leftover(&self, found: &Path) -> bool {
        let path = || found.strip_prefix(&self.spec.base).ok()?.to_str()?.parse::<TaskPath>().ok();
        let is_earlier = |step| self.order.follows(self.step, step);
        !self.is_first_step()
            && path().is_some_and(|it| self.leftovers.contains(it.as_str(), is_earlier))
    }

    /// Whether `file` could be an earlier step's output.
    pub fn is_output(&mut self, file: &str) -> Result<bool> {
        self.check_order(file.as_ref(), PathUse::Reads)?;
        let resolved = self.resolver.resolve(file);
        let write = self.overlapping(&resolved).next();
        write.map_or(Ok(false), |(_, write)| self.check_findable(write, file))
    }

    /// Whether `pattern` could match an earlier step's output.
    pub fn could_match_output(&mut self, pattern: &str) -> Result<bool> {
        if self.is_first_step() {
            return Ok(false);
        }
        let (folder, rest) = pattern.split_at(literal_folder(pattern).len());
        let (folder, glob) = (self.resolver.resolve(folder), Glob::new(rest, Hidden::Dot)?);
        let ending = literal_ending(pattern);
        let could_match = |(path, write): &(&Path, &StepWrite)| {
            let below = path.strip_prefix(&folder).map(Path::to_string_lossy).unwrap_or_default();
            (write.ending.ends_with(ending) || ending.ends_with(&write.ending))
                && Brackets::IN_TURN.into_iter().any(|brackets| {
                    glob.matches(&below, brackets)
                        || (write.may_be_folder && glob.could_match_below(&below, brackets))
                })
        };
        let write = self.overlapping(&folder).find(could_match);
        write.map_or(Ok(false), |(_, write)| self.check_findable(write, pattern))
    }

    /// Whether an earlier step could write in the folder with which `glob` starts.
    pub fn could_write_under(&mut self, glob: &str) -> bool {
        let folder = self.resolver.resolve(literal_folder(glob));
        self.overlapping(&folder).next().is_some()
    }

    /// Refuses a path that leads to an output here, but would not among the outputs in the cluster.
    fn check_findable(&self, write: &StepWrite, path: &str) -> Result<bool> {
        let help = match write.place {
            None => UNREACHABLE_STREAM,
            Some(_) if stream_place(path).is_none() => "spell the path as that step does",
            Some(_) => return Ok(true),
        };
        Err(self.refuse_stale(write, &format!("it takes its items from {path}"), help))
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
                return Err(self.refuse_stale(write, &named, UNREACHABLE_STREAM));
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
