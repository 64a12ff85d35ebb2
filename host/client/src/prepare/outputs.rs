//! Finds, before anything runs, declared results that would clash or could not be delivered.
//!
//! Before a task has run, an output is known to be a file or a folder only if it exists here or its
//! name shows it. The other outputs are left to the built-in master, which applies the same rule.

use std::path::{Path, PathBuf};

use creel_clashes::{Clash, ClashDetector, EntryKind, StepOrder, Writer};
use creel_items::{StepPatterns, TaskValues, stream_place};
use creel_model::{JobOption, Refusal, Result, TaskPath, refusal, refuse};

use crate::local::{PathResolver, check_writable, is_device};
use crate::spec::JobSpec;

/// One of a task's declared results.
pub struct DeclaredOutput {
    /// The path as the user wrote it, with its placeholders filled in.
    pub spelled: String,
    /// Where the path leads on this machine.
    pub resolved: PathBuf,
    /// Where later steps find it, if they do.
    pub place: Option<TaskPath>,
    /// The kind is `None` if the output could be either a file or a folder.
    pub kind: Option<EntryKind>,
}

pub struct OutputChecker<'a> {
    spec: &'a JobSpec,
    resolver: PathResolver,
    detector: ClashDetector,
    /// The folder that was last found fit to deliver into.
    writable: PathBuf,
    /// How many results all the tasks have declared.
    count: u64,
    /// Whether the results will be written on this machine.
    delivers_here: bool,
    /// Where the report goes.
    report: Option<PathBuf>,
    /// Where each step's list or table is.
    item_files: Vec<Option<PathBuf>>,
}

impl<'a> OutputChecker<'a> {
    pub fn new(spec: &'a JobSpec, order: StepOrder, delivers_here: bool) -> Self {
        let mut resolver = PathResolver::new(&spec.base);
        let item_files =
            spec.steps.iter().map(|it| Some(resolver.resolve(it.item_file()?))).collect();
        let detector = ClashDetector::new(order);
        Self {
            spec,
            resolver,
            detector,
            writable: PathBuf::new(),
            count: 0,
            delivers_here,
            report: None,
            item_files,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Checks one task's outputs against all those so far, and returns them. `reads` are the local
    /// files that the task names as inputs.
    pub fn add(
        &mut self,
        writer: Writer,
        declared: &StepPatterns,
        values: TaskValues,
        reads: &[String],
    ) -> Result<Vec<DeclaredOutput>> {
        let mut outputs = Vec::<DeclaredOutput>::new();
        for path in declared.shared.outputs.iter().chain(&declared.own.outputs) {
            outputs.push(self.output(path.fill(values.task)?));
        }
        let [stdout, stderr] = &declared.streams;
        for (path, is_stdout) in stdout.iter().zip([true]).chain(stderr.iter().zip([false])) {
            let spelled = path.fill(values.local)?;
            if is_device(&self.spec.base.join(&spelled)) {
                continue;
            }
            let resolved = self.resolver.resolve(&spelled);
            if resolved.is_dir() || spelled.ends_with('/') {
                refuse!(
                    Invalid,
                    "a stream cannot be written to the folder {spelled}\nhelp: name a file"
                );
            }
            if self.item_files[writer.step].as_ref() == Some(&resolved) {
                refuse!(
                    Invalid,
                    "a stream would replace {spelled}, which lists the items\nhelp: name another file"
                );
            }
            if outputs.iter().any(|earlier| earlier.resolved == resolved) {
                refuse!(
                    Invalid,
                    "two of a task's results would both be written to {spelled}\n\
                     help: give {}, {} and {} different paths",
                    JobOption("output"),
                    JobOption("stdout"),
                    JobOption("stderr")
                );
            }
            let place = stream_place(&spelled).filter(|_| is_stdout);
            outputs.push(DeclaredOutput { spelled, resolved, place, kind: Some(EntryKind::File) });
        }
        if let Some(log) = stderr {
            self.check_stderr_file(&log.fill(values.local)?, reads)?;
        }
        outputs.iter().try_for_each(|output| self.claim(writer, output))?;
        Ok(outputs)
    }

    /// Checks the folder for a MapReduce's parts, which no other step may write at the same time.
    pub fn add_parts(&mut self, step: usize, folder: &str) -> Result<Vec<DeclaredOutput>> {
        let spelled = format!("{folder}/{}", creel_model::part_file_name(0));
        let (first, writer) = (self.output(spelled), Writer { step, index: 1 });
        self.claim(
            writer,
            &DeclaredOutput { kind: Some(EntryKind::File), spelled: folder.into(), ..first },
        )?;
        let place = stream_place(folder);
        Ok(vec![DeclaredOutput { place, ..self.output(format!("{folder}/")) }])
    }

    /// Refuses a report that cannot be written, or would replace a file that the job reads.
    pub fn check_report(&mut self, report: &str) -> Result<()> {
        let resolved = self.resolver.resolve(report);
        let mut reads = self.spec.steps.iter().flat_map(|step| {
            let inputs = step.inputs.iter().map(|input| input.source.as_str());
            inputs.chain(step.item_file()).chain(step.stdin.as_ref().and_then(|it| it.file()))
        });
        if reads.any(|read| self.resolver.resolve(read) == resolved) {
            refuse!(
                Invalid,
                "the report would replace {report}, which the job reads\nhelp: give {} another file",
                JobOption("report")
            );
        }
        if self.delivers_here {
            check_writable(resolved.parent().unwrap_or(&resolved), report)?;
        }
        self.report = Some(resolved);
        Ok(())
    }

    fn output(&mut self, spelled: String) -> DeclaredOutput {
        let resolved = self.resolver.resolve(&spelled);
        let kind = match resolved.metadata() {
            _ if spelled.ends_with('/') => Some(EntryKind::Folder),
            Ok(found) if found.is_dir() => Some(EntryKind::Folder),
            Ok(_) => Some(EntryKind::File),
            Err(_) => Path::new(&spelled).extension().map(|_| EntryKind::File),
        };
        DeclaredOutput { place: spelled.parse().ok(), spelled, resolved, kind }
    }

    /// Refuses a file for standard error that is one of the task's inputs. It is written even if
    /// the task fails, and the input would be lost.
    fn check_stderr_file(&mut self, log: &str, reads: &[String]) -> Result<()> {
        let resolved = self.resolver.resolve(log);
        if resolved.is_file() && reads.iter().any(|input| self.resolver.resolve(input) == resolved)
        {
            refuse!(
                Invalid,
                "standard error would replace the task's input {log}\n\
                 help: give {} another path, such as {log}.err",
                JobOption("stderr")
            );
        }
        Ok(())
    }

    fn claim(
        &mut self,
        writer: Writer,
        DeclaredOutput { spelled, resolved, kind, .. }: &DeclaredOutput,
    ) -> Result<()> {
        if self.report.as_ref() == Some(resolved) {
            refuse!(
                Invalid,
                "a task writes {spelled}\nhelp: give {} another file",
                JobOption("report")
            );
        }
        self.count += 1;
        let is_folder = *kind == Some(EntryKind::Folder);
        let folder = resolved.parent().filter(|_| !is_folder).unwrap_or(resolved);
        if self.delivers_here && self.writable != folder {
            check_writable(folder, spelled)?;
            self.writable = folder.into();
        }
        let Some(kind) = *kind else { return Ok(()) };
        let path =
            resolved.strip_prefix(self.resolver.base()).unwrap_or(resolved).to_string_lossy();
        self.detector.claim(writer, &path, kind).map_err(|clash| self.explain_clash(writer, clash))
    }

    fn explain_clash(&self, writer: Writer, Clash { path, other }: Clash) -> Refusal {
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
            self.spec.steps[other.step].name
        )
    }
}
