//! Retrying an application, after putting a fix into its templates and its tasks.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::wire::user::{GetJob, JobFix, LimitChanges, Retry};
use creel_model::{AppId, Code, Content, File, FolderEntry, Invocation, Job, JobOption};
use creel_model::{Keep, Shuffle, Template, codec, refuse};
use creel_model::{ListedTasks, Program, Result, Source, Step, StepRole, Task, TaskPath};

use super::fix::{NewProgram, PreparedFix};
use super::{FileStager, PreparedJob, TaskWriter};
use crate::client::Client;
use crate::results::{ResultStream, SubmittedJob};

/// The new inputs, and which of them have taken the place of an old file.
struct Replacer {
    inputs: Vec<File>,
    /// The new files, with those in the new folders, each with the position of its input.
    files: BTreeMap<TaskPath, (usize, Content)>,
    used: BTreeSet<usize>,
    stager: FileStager,
}

impl Replacer {
    fn new(prepared: &PreparedJob) -> Result<Self> {
        let inputs = prepared.job.steps[0].template.invocation.inputs.clone();
        let mut files = BTreeMap::new();
        for (at, File { path, source, .. }) in inputs.iter().enumerate() {
            let pages = match source {
                Source::File(content) => {
                    files.insert(path.clone(), (at, content.clone()));
                    continue;
                }
                Source::Folder(pages) => pages,
            };
            for page in pages {
                let entries = codec::unpack::<FolderEntry>(&prepared.read(page)?)?.into_iter();
                files.extend(
                    entries.filter_map(|it| Some((path.join(&it.path), (at, it.content?)))),
                );
            }
        }
        Ok(Self { inputs, files, used: BTreeSet::new(), stager: FileStager::default() })
    }

    /// Returns the new file at `path` if there is one, and counts it as used.
    fn take(&mut self, path: Option<&TaskPath>) -> Option<Content> {
        let (at, content) = self.files.get(path?)?;
        self.used.insert(*at);
        Some(content.clone())
    }

    fn replace(&mut self, invocation: &mut Invocation) -> Result<()> {
        self.replace_program(invocation)?;
        let stdin_file = invocation.extras.as_ref().and_then(|it| it.stdin_file.as_ref());
        invocation.stdin = self.take(stdin_file).or(invocation.stdin.take());
        let mut inside = Vec::new();
        for old in &mut invocation.inputs {
            let is_listing = matches!(&old.source, Source::Folder(pages) if !pages.is_empty());
            for (at, new) in self.inputs.iter().enumerate() {
                if new.path == old.path {
                    old.source = new.source.clone();
                } else if is_listing && old.path.contains(&new.path) {
                    inside.push(new.clone());
                } else {
                    continue;
                }
                self.used.insert(at);
            }
            if let Some(content) = self.take(Some(&old.path)) {
                old.source = Source::File(content);
            }
        }
        add_inputs(invocation, &inside);
        Ok(())
    }

    /// Replaces a task's own program. A script that could run is one of its inputs, and is left to those.
    fn replace_program(&mut self, invocation: &mut Invocation) -> Result<()> {
        let Some(extras) = &mut invocation.extras else { return Ok(()) };
        let Some((file, old)) = extras.program_file.as_ref().zip(extras.program.as_mut()) else {
            return Ok(());
        };
        let Some(content) = self.take(Some(file)) else { return Ok(()) };
        let as_input = invocation.inputs.iter().find(|input| input.path == *file);
        let is_script = match (&*old, as_input.map(|input| &input.source)) {
            (Ok(old), Some(Source::File(text))) => old.code != Code::Blob(text.blob()),
            _ => false,
        };
        if is_script {
            return Ok(());
        }
        if file.as_str().to_lowercase().ends_with(".py") {
            refuse!(
                Invalid,
                "{file} could not run before\nhelp: give it with {}",
                JobOption("program")
            );
        }
        let blob = match content {
            Content::Blob(blob) => blob,
            Content::Inline(bytes) => self.stager.blob(bytes)?,
        };
        let name = file.as_str().rsplit('/').next().unwrap_or_default().into();
        *old = Ok(Program { name, code: Code::Blob(blob), visibility: self.inputs[0].visibility });
        Ok(())
    }

    /// The inputs that have replaced nothing.
    fn unused(&self) -> Vec<File> {
        let unused = self.inputs.iter().enumerate().filter(|(at, _)| !self.used.contains(at));
        unused.map(|(_, input)| input.clone()).collect()
    }
}

impl NewProgram {
    /// Returns the program, after giving `invocation` what it needs.
    fn give_to(&self, invocation: &mut Invocation) -> Program {
        let Template { program, invocation: needs, .. } = &self.prepared.job.steps[0].template;
        add_inputs(invocation, &needs.inputs);
        set_env(invocation, &needs.env);
        program.clone()
    }

    fn apply_to_template(&self, position: usize, template: &mut Template) {
        if self.runners.contains(&position) && template.program.code != Code::PerTask {
            template.program = self.give_to(&mut template.invocation);
        }
        if let Some(Shuffle::Keep(Keep { combiner: Some((combiner, _)), .. })) =
            template.shuffle.as_deref_mut()
            && self.combiners.contains(&position)
        {
            *combiner = self.give_to(&mut template.invocation);
        }
    }

    /// Returns whether the task's own program came from the same file, and has been replaced.
    fn apply_to_task(&self, task: &mut Invocation) -> bool {
        let is_same = |file| self.file.is_some() && self.file == file;
        let Some(mut extras) = task.extras.take_if(|it| is_same(it.program_file.clone())) else {
            return false;
        };
        extras.program = Some(Ok(self.give_to(task)));
        task.extras = Some(extras);
        true
    }
}

fn add_inputs(invocation: &mut Invocation, inputs: &[File]) {
    invocation.inputs.retain(|old| inputs.iter().all(|new| new.path != old.path));
    invocation.inputs.extend_from_slice(inputs);
}

fn set_env(invocation: &mut Invocation, env: &[(String, String)]) {
    remove_env(invocation, env);
    invocation.env.extend_from_slice(env);
}

fn remove_env(invocation: &mut Invocation, env: &[(String, String)]) {
    invocation.env.retain(|(old, _)| env.iter().all(|(new, _)| new != old));
}

/// Refuses to add an input that the tasks of the steps at `positions` would not read.
fn check_added(job: &Job, positions: &[usize], File { path, .. }: &File) -> Result<()> {
    let writes = |step: &&Step| {
        let stdout = step.delivery.stdout.as_ref().and_then(|it| it.parse::<TaskPath>().ok());
        let mut outputs = step.template.invocation.outputs.iter().chain(&stdout);
        outputs.any(|output| !output.is_root() && output.contains(path))
    };
    let earlier = &job.steps[..positions.last().copied().unwrap_or(0)];
    if let Some(Step { name, .. }) = earlier.iter().find(writes) {
        refuse!(
            Invalid,
            "{path} is an output of step `{name}`, which a retry cannot replace\n\
             help: change that step, and run the job again"
        );
    }
    if positions.iter().any(|at| job.role(*at) == StepRole::Maps) {
        refuse!(
            Invalid,
            "{path} replaces none of the tasks' files, and a retry cannot replace a MapReduce's data\n\
             help: run the job again, or name another step with {}",
            JobOption("step")
        );
    }
    Ok(())
}

impl Client {
    /// Returns the names of the steps in which tasks have failed.
    pub async fn failed_steps(&self, app: AppId, job: &Job) -> Result<BTreeSet<String>> {
        let mut results = ResultStream::new(SubmittedJob::new(self, app, job), 0, false);
        let mut failed = BTreeSet::new();
        while let Some(result) = results.next_result().await? {
            failed.extend((!result.succeeded).then(|| job.steps[result.step].name.clone()));
        }
        Ok(failed)
    }

    /// Opens a failed or killed application again, however often the call has to be repeated. Returns
    /// the paths of the new inputs that replaced none, and were added.
    pub async fn retry_app(
        &self,
        app: AppId,
        changes: LimitChanges,
        fix: Option<PreparedFix>,
    ) -> Result<Vec<TaskPath>> {
        let (fix, added) = match fix {
            Some(fix) => Some(self.upload_fix(app, fix).await?).unzip(),
            None => (None, None),
        };
        let key = Some(u128::from_le_bytes(creel_os::random()));
        self.call(Retry { key, app, changes, fix }).await.map(|()| added.unwrap_or_default())
    }

    async fn upload_fix(&self, app: AppId, fix: PreparedFix) -> Result<(JobFix, Vec<TaskPath>)> {
        let PreparedFix { steps: positions, program, files } = fix;
        let job = self.call(GetJob(app)).await?;
        let mut replacer = Replacer::new(&files)?;
        let env = &files.job.steps[0].template.invocation.env;
        let mut steps = Vec::<(Template, ListedTasks)>::new();
        for &position in &positions {
            let step = &job.steps[position];
            let Step { mut template, pages, summaries, tasks, .. } = step.clone();
            replacer.replace(&mut template.invocation)?;
            set_env(&mut template.invocation, env);
            program.iter().for_each(|new| new.apply_to_template(position, &mut template));
            let for_tasks = program
                .as_ref()
                .filter(|new| step.has_own_programs() && new.runners.contains(&position));
            let mut has_reached_a_task = false;
            let mut listed = ListedTasks { pages, summaries, tasks, ..ListedTasks::default() };
            if for_tasks.is_some() || !(replacer.inputs.is_empty() && env.is_empty()) {
                let mut rewritten = TaskWriter::default();
                for page in &listed.pages {
                    for mut task in codec::unpack::<Task>(&self.read(app, page).await?)? {
                        let own = &mut task.invocation;
                        has_reached_a_task |= for_tasks.is_some_and(|new| new.apply_to_task(own));
                        replacer.replace(own)?;
                        remove_env(own, env);
                        rewritten.push(task, &mut replacer.stager)?;
                    }
                }
                listed = rewritten.finish(&mut replacer.stager)?;
            }
            if for_tasks.is_some() && !has_reached_a_task {
                refuse!(
                    Invalid,
                    "each task has a program of its own, and none has this one's path\n\
                     help: give it at the path that the job named"
                );
            }
            steps.push((template, ListedTasks { step: position as u32, ..listed }));
        }
        let added = replacer.unused();
        added.iter().try_for_each(|input| check_added(&job, &positions, input))?;
        steps.iter_mut().for_each(|(template, _)| add_inputs(&mut template.invocation, &added));

        let mut blobs = replacer.stager.into_blobs();
        let prepared = program.into_iter().map(|new| new.prepared).chain([files]);
        blobs.extend(prepared.flat_map(|new| new.blobs));
        self.upload_blobs(&blobs, &|_| ()).await?;
        let fix = JobFix { steps, blobs: blobs.iter().map(|(blob, _)| blob.hash).collect() };
        Ok((fix, added.into_iter().map(|input| input.path).collect()))
    }
}
