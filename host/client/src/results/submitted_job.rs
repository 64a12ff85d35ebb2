//! A submitted job, read back: which step a task is in, and which of its files are outputs.
//!
//! A journal may come from an untrusted master or node, so it is always read against the job.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use creel_model::index::PageSummary;
use creel_model::wire::user::GetJob;
use creel_model::{AppId, Blob, Content, File, FolderEntry, Job, JobKind, Result, Source};
use creel_model::{StepRole, Task, TaskPath, codec, part_file_name};

use super::observer::StdStream;
use super::stream::{Producer, RunResult};
use super::submitted_step::{DeclaredPath, StepPaths};
use crate::client::Client;

/// Results come roughly in order, so it is enough to keep a few pages of tasks.
const CACHED_PAGES: usize = 4;

pub struct SubmittedJob<'a> {
    pub(super) client: &'a Client,
    pub(super) app: AppId,
    /// This is read again when a result shows that a step has been listed since.
    pub(super) job: Cow<'a, Job>,
    first_ids: Vec<u64>,
    /// The step that was located last, which is usually the next one too.
    recent_step: usize,
    /// The pages that were read last, by the id of the first task in each.
    cached: VecDeque<(u64, Vec<Task>)>,
    /// For each step that has no summaries, those of the pages that have been read.
    made_summaries: HashMap<usize, Vec<PageSummary>>,
    paths: HashMap<usize, StepPaths>,
    /// The inputs of a user's own master that lie under its outputs, once they have been listed.
    /// Its tasks return these even if they are unchanged, so that it can pass a folder on whole.
    master_inputs: Option<HashMap<TaskPath, Blob>>,
}

/// A file or a folder that a task wrote, at a path that its job declared.
pub struct OutputEntry<'a> {
    pub path: &'a TaskPath,
    /// A folder has no content.
    pub content: Option<&'a Content>,
    /// The longest path that the job's user wrote and that is `path` or is above it.
    pub declared: &'a TaskPath,
}

impl<'a> SubmittedJob<'a> {
    pub fn new(client: &'a Client, app: AppId, job: &'a Job) -> Self {
        Self {
            client,
            app,
            first_ids: job.first_ids(),
            job: Cow::Borrowed(job),
            recent_step: 0,
            cached: VecDeque::new(),
            made_summaries: HashMap::new(),
            paths: HashMap::new(),
            master_inputs: None,
        }
    }

    /// Another reader of the same job, for a stream to own.
    pub(super) fn fork(&self) -> SubmittedJob<'_> {
        SubmittedJob::new(self.client, self.app, &self.job)
    }

    /// The ids of the tasks that a step lists.
    pub(super) fn ids(&self, step: usize) -> Range<u64> {
        self.first_ids[step]..self.first_ids[step].saturating_add(self.job.steps[step].tasks)
    }

    /// Whether `id` could be that of a task which has been listed since the job was read.
    pub(super) fn lacks(&self, id: u64) -> bool {
        let step = (id >> 32).checked_sub(1).and_then(|step| self.job.steps.get(step as usize));
        step.is_some_and(|step| step.is_unlisted())
    }

    pub(super) async fn refresh(&mut self) -> Result<()> {
        self.job = Cow::Owned(self.client.call(GetJob(self.app)).await?);
        self.paths.clear();
        Ok(())
    }

    /// Returns a task's step, and its position there from 1, or `None` if the job has no such task.
    /// A user's own master lists no tasks beforehand, so any id may be one of its tasks.
    pub(super) fn locate(&mut self, id: u64) -> Option<(usize, u64)> {
        if !self.job.kind.is_built_in() {
            return Some((0, id.saturating_add(1)));
        }
        if !self.ids(self.recent_step).contains(&id) {
            self.recent_step =
                (0..self.first_ids.len()).find(|step| self.ids(*step).contains(&id))?;
        }
        Some((self.recent_step, id - self.first_ids[self.recent_step] + 1))
    }

    /// Returns the id of a step's first task with this index.
    pub(super) async fn find(&mut self, step: usize, index: u64) -> Result<Option<u64>> {
        let Range { start: mut first, end } = self.ids(step);
        let mut summaries = self.job.steps[step].summaries.clone().into_iter();
        while first < end {
            let summary = summaries.next();
            let ids = first..summary.map_or(end, |page| first.saturating_add(page.tasks));
            first = ids.end;
            match summary {
                Some(PageSummary { indexes: (lowest, highest), .. })
                    if !(lowest..=highest).contains(&index) =>
                {
                    continue;
                }
                Some(PageSummary { indexes: (lowest, _), is_consecutive: true, .. }) => {
                    return Ok(ids.start.checked_add(index - lowest));
                }
                _ => {}
            }
            for id in ids {
                if self.task(id).await?.is_some_and(|task| task.name.index == index) {
                    return Ok(Some(id));
                }
            }
        }
        Ok(None)
    }

    /// Returns a task as it was listed.
    pub(super) async fn task(&mut self, id: u64) -> Result<Option<&Task>> {
        let holds =
            |(first, tasks): &(u64, Vec<Task>)| id.wrapping_sub(*first) < tasks.len() as u64;
        if !self.cached.iter().any(holds) {
            Box::pin(self.read_page_of(id)).await?;
        }
        Ok(self
            .cached
            .iter()
            .find(|page| holds(page))
            .map(|(first, tasks)| &tasks[(id - first) as usize]))
    }

    /// In stored format 1 a step has no summaries, so the pages before the task's are read too, once.
    async fn read_page_of(&mut self, id: u64) -> Result<()> {
        let Some((position, _)) = self.locate(id) else { return Ok(()) };
        let (step, mut first) = (&self.job.steps[position], self.first_ids[position]);
        let made = self.made_summaries.entry(position).or_default();
        for (number, page) in step.pages.iter().enumerate() {
            if let Some(known) = step.summaries.get(number).or(made.get(number))
                && id - first >= known.tasks
            {
                first += known.tasks;
                continue;
            }
            let tasks: Vec<Task> = codec::unpack(&self.client.read(self.app, page).await?)?;
            let count = tasks.len() as u64;
            if step.summaries.is_empty() && number == made.len() {
                made.push(PageSummary { tasks: count, ..PageSummary::new(0) });
            }
            if id - first < count {
                self.cached.truncate(CACHED_PAGES - 1);
                self.cached.push_front((first, tasks));
                break;
            }
            first += count;
        }
        Ok(())
    }

    /// Returns the names of the step of the task `id`, each with the task's value for it.
    pub(super) async fn values(&mut self, step: usize, id: u64) -> Result<Vec<(String, String)>> {
        if self.job.steps[step].delivery.names.is_empty() {
            return Ok(Vec::new());
        }
        let values =
            self.task(id).await?.map_or(Vec::new(), |task| task.invocation.values().into());
        Ok(self.job.steps[step].delivery.names.iter().cloned().zip(values).collect())
    }

    /// Like [`Self::values`], for a result that another stream has read.
    pub async fn values_of(&mut self, result: &RunResult) -> Result<Vec<(String, String)>> {
        if self.lacks(result.task.name.id) {
            self.refresh().await?;
        }
        self.values(result.step, result.task.name.id).await
    }

    /// Calls `with` on a listed task and its step's paths. They are made from the job's own item, since
    /// a node could report any. The user's own program or master is in no list, and has no item.
    async fn with_paths<T: Default>(
        &mut self,
        step: usize,
        id: u64,
        with: impl FnOnce(&mut StepPaths, &Task) -> Result<T>,
    ) -> Result<T> {
        let is_array = self.job.kind == JobKind::Tasks;
        let mut paths = match self.paths.remove(&step) {
            Some(paths) => paths,
            None => StepPaths::new(&self.job.steps[step], is_array)?,
        };
        let made = match self.task(id).await? {
            Some(task) => with(&mut paths, task),
            None if is_array => Ok(T::default()),
            None => with(&mut paths, &Task::default()),
        };
        self.paths.insert(step, paths);
        made
    }

    /// Returns the file that one of a result's streams goes to, if it goes to one.
    pub(super) async fn stream_path(
        &mut self,
        result: &RunResult,
        stream: StdStream,
    ) -> Result<Option<DeclaredPath<String>>> {
        let RunResult { step, position, .. } = *result;
        let delivery = &self.job.steps[step].delivery;
        let pattern = [&delivery.stdout, &delivery.stderr][stream as usize];
        // A user's own master decides what becomes of its tasks' streams.
        if pattern.is_none() || (result.producer == Producer::Task && !self.job.kind.is_built_in())
        {
            return Ok(None);
        }
        if self.job.role(step) != StepRole::Tasks {
            let part =
                |folder| DeclaredPath::whole(&format!("{folder}/{}", part_file_name(position - 1)));
            return Ok(pattern.as_ref().map(part));
        }
        self.with_paths(step, result.task.name.id, |paths, task| {
            paths.stream(stream, task, position)
        })
        .await
    }

    /// Gives `each` the outputs among the `files` that the task `id` returned. A file is an output
    /// if the job declared its path, unless it is only one of the master's inputs, unchanged.
    pub(super) async fn outputs(
        &mut self,
        id: u64,
        files: &[File],
        mut each: impl AsyncFnMut(OutputEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some((step, position)) = self.locate(id).filter(|_| !files.is_empty()) else {
            return Ok(());
        };
        let mut declared =
            self.with_paths(step, id, |paths, task| paths.outputs(task, position)).await?;
        declared.extend(
            self.job.steps[step].template.invocation.outputs.iter().map(DeclaredPath::whole),
        );
        if self.master_inputs.is_none() {
            self.master_inputs = Some(self.list_master_inputs().await?);
        }
        let unless_input = async |entry: OutputEntry<'_>| {
            let given = self.master_inputs.as_ref().and_then(|inputs| inputs.get(entry.path));
            let is_input =
                given.is_some_and(|given| Some(*given) == entry.content.map(Content::blob));
            if is_input { Ok(()) } else { each(entry).await }
        };
        self.walk(files, &declared, unless_input).await
    }

    async fn list_master_inputs(&self) -> Result<HashMap<TaskPath, Blob>> {
        let given = &self.job.steps[0].template.invocation;
        let mut hashes = HashMap::new();
        let note = async |OutputEntry { path, content, .. }: OutputEntry<'_>| {
            hashes.extend(content.map(|content| (path.clone(), content.blob())));
            Ok(())
        };
        if self.job.kind == JobKind::Master {
            let declared = Vec::from_iter(given.outputs.iter().map(DeclaredPath::whole));
            self.walk(&given.inputs, &declared, note).await?;
        }
        Ok(hashes)
    }

    /// Gives `each` the files and folders, at any depth of `files`, that lie under a `declared`
    /// path.
    async fn walk(
        &self,
        files: &[File],
        declared: &[DeclaredPath<TaskPath>],
        mut each: impl AsyncFnMut(OutputEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut offer = async |path: &TaskPath, content: Option<&Content>| {
            let above = declared.iter().filter(|declared| declared.path.contains(path));
            let Some(declared) = above.map(|declared| &declared.named).max() else { return Ok(()) };
            each(OutputEntry { path, content, declared }).await
        };
        for File { path, source, .. } in files {
            let pages = match source {
                Source::File(content) => {
                    offer(path, Some(content)).await?;
                    continue;
                }
                Source::Folder(pages) => pages,
            };
            if !declared
                .iter()
                .any(|wanted| wanted.path.contains(path) || path.contains(&wanted.path))
            {
                continue;
            }
            offer(path, None).await?;
            for page in pages {
                let page = self.client.read(self.app, page).await?;
                for entry in codec::unpack::<FolderEntry>(&page)? {
                    offer(&path.join(&entry.path), entry.content.as_ref()).await?;
                }
            }
        }
        Ok(())
    }
}
