//! A submitted job, read back: which step a task is in, and which of its files are outputs.
//!
//! A journal may come from an untrusted master or node, so it is always read against the job.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use creel_model::index::PageSummary;
use creel_model::{AppId, Content, File, FolderEntry, Hash, Job, JobKind, Result, Source};
use creel_model::{Task, TaskPath, codec};

use crate::client::Client;

/// Results come roughly in order, so it is enough to keep a few pages of tasks.
const CACHED_PAGES: usize = 3;

pub struct SubmittedJob<'a> {
    pub(super) client: &'a Client,
    pub(super) app: AppId,
    pub(super) job: &'a Job,
    /// For each step, the id that follows its last task.
    step_ends: Vec<u64>,
    /// The pages of all the steps, in order.
    pages: Vec<&'a Content>,
    /// The summaries of those pages, if they all have one.
    summaries: Vec<PageSummary>,
    /// For each page that has a summary or has been read, the id that follows its last task.
    page_ends: Vec<u64>,
    /// The pages that were read last, by their positions in `pages`.
    cached: VecDeque<(usize, Vec<Task>)>,
    /// The inputs of a user's own master that lie under its outputs, once they have been listed.
    /// Its tasks return these even if they are unchanged, so that it can pass a folder on whole.
    master_inputs: Option<HashMap<TaskPath, Hash>>,
}

/// A file or a folder that a task wrote, at a path that its job declared.
pub struct OutputEntry<'a> {
    pub path: &'a TaskPath,
    /// A folder has no content.
    pub content: Option<&'a Content>,
    /// The longest declared path that is `path` or is above it.
    pub declared: &'a TaskPath,
}

impl<'a> SubmittedJob<'a> {
    pub fn new(client: &'a Client, app: AppId, job: &'a Job) -> Self {
        let is_summarized = job.steps.iter().all(|step| step.summaries.len() == step.pages.len());
        let summarized = job.steps.iter().filter(|_| is_summarized);
        let summaries = Vec::from_iter(summarized.flat_map(|step| &step.summaries).copied());
        Self {
            client,
            app,
            job,
            step_ends: running_totals(job.steps.iter().map(|step| step.tasks)),
            pages: job.steps.iter().flat_map(|step| &step.pages).collect(),
            page_ends: running_totals(summaries.iter().map(|page| page.tasks)),
            summaries,
            cached: VecDeque::new(),
            master_inputs: None,
        }
    }

    /// The ids of the tasks that a step lists.
    pub(super) fn ids(&self, step: usize) -> Range<u64> {
        self.step_ends[step] - self.job.steps[step].tasks..self.step_ends[step]
    }

    /// Returns a task's step, and its position there from 1, or `None` if the job has no such task.
    /// A user's own master lists no tasks beforehand, so any id may be one of its tasks.
    pub(super) fn locate(&self, id: u64) -> Option<(usize, u64)> {
        if !self.job.kind.is_built_in() {
            return Some((0, id.saturating_add(1)));
        }
        let step = self.step_ends.partition_point(|end| *end <= id);
        (step < self.step_ends.len()).then(|| (step, id - self.ids(step).start + 1))
    }

    /// Returns the id of a step's first task with this index.
    pub(super) async fn find(&mut self, step: usize, index: u64) -> Result<Option<u64>> {
        let mut ids = self.ids(step);
        while let Some(id) = ids.next() {
            let page = self.page_ends.partition_point(|end| *end <= id);
            if let Some(&PageSummary { tasks, indexes: (lowest, highest), is_consecutive }) =
                self.summaries.get(page)
            {
                if !(lowest..=highest).contains(&index) {
                    ids.start = self.page_ends[page];
                    continue;
                }
                if is_consecutive {
                    return Ok((self.page_ends[page] - tasks).checked_add(index - lowest));
                }
            }
            if self.task(id).await?.is_some_and(|task| task.name.index == index) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Returns a task as it was submitted.
    pub(super) async fn task(&mut self, id: u64) -> Result<Option<&Task>> {
        loop {
            let number = self.page_ends.partition_point(|end| *end <= id);
            let Some(page) = self.pages.get(number) else { return Ok(None) };
            let first = number.checked_sub(1).map_or(0, |previous| self.page_ends[previous]);
            if let Some(at) = self.cached.iter().position(|(cached, _)| *cached == number) {
                return Ok(self.cached[at].1.get((id - first) as usize));
            }
            let tasks: Vec<Task> = codec::unpack(&self.client.read(self.app, page).await?)?;
            if number == self.page_ends.len() {
                self.page_ends.push(first + tasks.len() as u64);
            }
            self.cached.truncate(CACHED_PAGES - 1);
            self.cached.push_front((number, tasks));
        }
    }

    /// Gives `each` the outputs among the `files` that the task `id` returned. A file is an output
    /// if the job declared its path, unless it is only one of the master's inputs, unchanged.
    pub(super) async fn outputs(
        &mut self,
        id: u64,
        files: &[File],
        mut each: impl AsyncFnMut(OutputEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some((step, _)) = self.locate(id).filter(|_| !files.is_empty()) else { return Ok(()) };
        let mut declared = self.job.steps[step].template.invocation.outputs.clone();
        if let Some(task) = self.task(id).await? {
            declared.extend_from_slice(&task.invocation.outputs);
        }
        if self.master_inputs.is_none() {
            self.master_inputs = Some(self.list_master_inputs().await?);
        }
        let unless_input = async |entry: OutputEntry<'_>| {
            let given = self.master_inputs.as_ref().and_then(|inputs| inputs.get(entry.path));
            let is_input = given.is_some_and(|given| Some(*given) == entry.content.map(hash));
            if is_input { Ok(()) } else { each(entry).await }
        };
        self.walk(files, &declared, unless_input).await
    }

    async fn list_master_inputs(&self) -> Result<HashMap<TaskPath, Hash>> {
        let given = &self.job.steps[0].template.invocation;
        let mut hashes = HashMap::new();
        let note = async |OutputEntry { path, content, .. }: OutputEntry<'_>| {
            hashes.extend(content.map(|content| (path.clone(), hash(content))));
            Ok(())
        };
        if self.job.kind == JobKind::Master {
            self.walk(&given.inputs, &given.outputs, note).await?;
        }
        Ok(hashes)
    }

    /// Gives `each` the files and folders, at any depth of `files`, that lie under a `declared`
    /// path.
    async fn walk(
        &self,
        files: &[File],
        declared: &[TaskPath],
        mut each: impl AsyncFnMut(OutputEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut offer = async |path: &TaskPath, content: Option<&Content>| {
            let above = declared.iter().filter(|declared| declared.contains(path));
            let Some(declared) = above.max() else { return Ok(()) };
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
            if !declared.iter().any(|wanted| wanted.contains(path) || path.contains(wanted)) {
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

fn running_totals(counts: impl Iterator<Item = u64>) -> Vec<u64> {
    let add = |total: &mut u64, count| {
        *total = total.saturating_add(count);
        Some(*total)
    };
    counts.scan(0, add).collect()
}

fn hash(content: &Content) -> Hash {
    match content {
        Content::Inline(bytes) => Hash::of(bytes),
        Content::Blob(blob) => blob.hash,
    }
}
