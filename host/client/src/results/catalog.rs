//! A submitted job, read back: which step a task is in, and what it was to write.

use std::collections::VecDeque;

use creel_model::{AppId, Content, Job, Result, Task, TaskPath, codec};

use crate::Client;

/// Results come roughly in order, so a few pages of tasks are enough to keep.
const CACHED_PAGES: usize = 3;

pub struct Catalog<'a> {
    pub client: &'a Client,
    pub app: AppId,
    pub job: &'a Job,
    /// The id after each step's last.
    step_ends: Vec<u64>,
    pages: Vec<&'a Content>,
    /// The id after the last, for each page that has been read so far.
    page_ends: Vec<u64>,
    cached: VecDeque<(usize, Vec<Task>)>,
}

impl<'a> Catalog<'a> {
    pub fn new(client: &'a Client, app: AppId, job: &'a Job) -> Self {
        let step_ends = job.steps.iter().scan(0_u64, |end, step| {
            *end = end.saturating_add(step.tasks);
            Some(*end)
        });
        Self {
            client,
            app,
            job,
            step_ends: step_ends.collect(),
            pages: job.steps.iter().flat_map(|step| &step.pages).collect(),
            page_ends: Vec::new(),
            cached: VecDeque::new(),
        }
    }

    /// A task's step, and its position there from 1. `None` for an id that the job does not have.
    pub fn locate(&self, id: u64) -> Option<(usize, u64)> {
        if !self.job.kind.is_built_in() {
            return Some((0, id.saturating_add(1)));
        }
        let step = self.step_ends.partition_point(|end| *end <= id);
        let first = self.step_ends.get(step)? - self.job.steps[step].tasks;
        Some((step, id - first + 1))
    }

    /// The task as it was submitted.
    pub async fn task(&mut self, id: u64) -> Result<Option<&Task>> {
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

    /// The paths under which a task's outputs may be delivered.
    pub async fn outputs(&mut self, step: usize, id: u64) -> Result<Vec<TaskPath>> {
        let mut declared = self.job.steps[step].template.invocation.outputs.clone();
        if let Some(task) = self.task(id).await? {
            declared.extend_from_slice(&task.invocation.outputs);
        }
        Ok(declared)
    }
}
