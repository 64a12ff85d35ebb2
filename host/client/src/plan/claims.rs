//! Finds, before anything runs, declared results that would clash or could not be delivered.
//!
//! Until a task has run, only what is here now and the look of a name can tell a folder from a
//! file. What cannot be told is left to the built-in master, which has the same rule.

use std::path::{Path, PathBuf};

use creel_clashes::{Clash, ClashDetector, EntryKind, StepOrder, Writer};
use creel_model::{Refusal, Result, refusal, refuse};

use super::locate::{Locator, check_writable};
use super::{Options, Request, recipe::Sides};
use crate::placeholder::{Pattern, Syntax};
use crate::results::is_device;

/// What a step declares that each of its tasks writes.
pub struct Declared {
    outputs: Vec<Pattern>,
    streams: Vec<Pattern>,
    stderr: Option<Pattern>,
}

impl Declared {
    pub fn new(options: &Options, syntax: Syntax) -> Self {
        let pattern = |text: &String| Pattern::new(text, syntax);
        Self {
            outputs: options.output.iter().map(pattern).collect(),
            streams: options.stdout.iter().chain(&options.stderr).map(pattern).collect(),
            stderr: options.stderr.as_ref().map(pattern),
        }
    }
}

/// One of a task's declared results.
pub struct Target {
    /// As its user wrote it, filled in.
    pub spelled: String,
    pub located: PathBuf,
    pub is_stream: bool,
    /// `None` if it could be either.
    pub kind: Option<EntryKind>,
}

pub struct Claims<'a> {
    request: &'a Request,
    locator: Locator,
    detector: ClashDetector,
    /// The folder that was last found fit to deliver into.
    writable: PathBuf,
    /// How many results all the tasks have declared.
    pub count: u64,
}

impl<'a> Claims<'a> {
    pub fn new(request: &'a Request, order: StepOrder) -> Self {
        let (locator, detector) = (Locator::new(&request.base), ClashDetector::new(order));
        Self { request, locator, detector, writable: PathBuf::new(), count: 0 }
    }

    /// Returns the task's results. `reads` are the local files that it names as inputs.
    pub fn add(
        &mut self,
        writer: Writer,
        declared: &Declared,
        sides: Sides,
        reads: &[String],
    ) -> Result<Vec<Target>> {
        let mut targets = Vec::<Target>::new();
        for path in &declared.outputs {
            targets.push(self.output(path.fill(sides.task)?));
        }
        for path in &declared.streams {
            let spelled = path.fill(sides.local)?;
            if is_device(&self.request.base.join(&spelled)) {
                continue;
            }
            let located = self.locator.locate(&spelled);
            if located.is_dir() || spelled.ends_with('/') {
                refuse!(
                    Invalid,
                    "a stream cannot be written to the folder {spelled}\nhelp: name a file"
                );
            }
            if targets.iter().any(|earlier| earlier.located == located) {
                refuse!(
                    Invalid,
                    "two of a task's results would both be written to {spelled}\n\
                     help: give `--output`, `--stdout` and `--stderr` different paths"
                );
            }
            targets.push(Target { spelled, located, is_stream: true, kind: Some(EntryKind::File) });
        }
        if let Some(log) = &declared.stderr {
            self.check_log(&log.fill(sides.local)?, reads)?;
        }
        targets.iter().try_for_each(|target| self.claim(writer, target))?;
        Ok(targets)
    }

    fn output(&mut self, spelled: String) -> Target {
        let located = self.locator.locate(&spelled);
        let kind = match located.metadata() {
            _ if spelled.ends_with('/') => Some(EntryKind::Folder),
            Ok(found) if found.is_dir() => Some(EntryKind::Folder),
            Ok(_) => Some(EntryKind::File),
            Err(_) => Path::new(&spelled).extension().map(|_| EntryKind::File),
        };
        Target { spelled, located, is_stream: false, kind }
    }

    /// Standard error is written even if the task fails, which must not cost the user an input.
    fn check_log(&mut self, log: &str, reads: &[String]) -> Result<()> {
        let located = self.locator.locate(log);
        if located.is_file() && reads.iter().any(|input| self.locator.locate(input) == located) {
            refuse!(
                Invalid,
                "standard error would replace the task's input {log}\n\
                 help: give `--stderr` another path, such as {log}.err"
            );
        }
        Ok(())
    }

    fn claim(
        &mut self,
        writer: Writer,
        Target { spelled, located, kind, .. }: &Target,
    ) -> Result<()> {
        self.count += 1;
        let is_folder = *kind == Some(EntryKind::Folder);
        let folder = located.parent().filter(|_| !is_folder).unwrap_or(located);
        if self.request.is_delivered_here && self.writable != folder {
            check_writable(folder, spelled)?;
            self.writable = folder.into();
        }
        let Some(kind) = *kind else { return Ok(()) };
        let path = located.strip_prefix(self.locator.base()).unwrap_or(located).to_string_lossy();
        self.detector.claim(writer, &path, kind).map_err(|clash| self.explain(writer, clash))
    }

    fn explain(&self, writer: Writer, Clash { path, other }: Clash) -> Refusal {
        if writer.step == other.step {
            return refusal!(
                Invalid,
                "tasks {} and {} would both write {path}\n\
                 help: put a placeholder such as {{}} or {{#}} in the path; if it is an output \
                 folder for all of them, end it with `/`",
                other.index,
                writer.index
            );
        }
        refusal!(
            Invalid,
            "it and step `{}` would both write {path}, in either order\n\
             help: give them different paths, or put one `after` the other; if it is an output \
             folder for both, end it with `/`",
            self.request.steps[other.step].name
        )
    }
}
