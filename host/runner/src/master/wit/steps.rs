//! `steps`: the details of a workflow's steps, and the listing of those that work on earlier outputs.

use std::io::{Cursor, Read};
use std::sync::Arc;

use creel_items::{MapInput, MapLister, OutputIndex, TaskLister, check_splits};
use creel_model::codec::PageBuilder;
use creel_model::wire::{runner::WORK, user::ListTasks};
use creel_model::{self as model, Context, ListedTasks, Recipe, Result, StepRole, TaskPath};
use creel_model::{Visibility, refusal};
use creel_rpc::Calls;
use creel_sandbox::yield_if_due;

use super::{
    HostCall, MasterContext, api::steps::*, contents::INLINE_LISTING, types::all_to_guest,
};
use crate::daemon::{AppClient, retry_transient};

impl Host for Option<&mut MasterContext> {
    async fn describe(&mut self) -> Result<Vec<StepDetails>> {
        let job = &HostCall::begin(self).await?.job;
        let describe = |(position, first_id): (usize, u64)| StepDetails {
            first_id,
            role: match job.role(position) {
                StepRole::Tasks => Role::Tasks,
                StepRole::Maps => Role::Maps,
                StepRole::Reduces => Role::Reduces,
            },
            is_late: job.steps[position].listing.is_some(),
            has_stdout_paths: job.steps[position].delivery.stdout.is_some(),
        };
        Ok(job.first_ids().into_iter().enumerate().map(describe).collect())
    }

    async fn list_tasks(&mut self, step: u32, outputs: Vec<Content>) -> Result<Listing> {
        let mut guest = HostCall::begin(self).await?;
        let shared = Box::pin(guest.list_step(step as usize, outputs)).await?;
        Ok(Listing { steps: all_to_guest(guest.job.steps.clone()), shared: all_to_guest(shared) })
    }

    async fn stdout_path(&mut self, task: u64) -> Result<Option<String>> {
        let extras = HostCall::begin(self).await?.extras_of(task).await?;
        Ok(extras.stdout.map(|path| path.to_string()))
    }
}

/// Stores a step's tasks in pages as they are made.
struct TaskPages<'a> {
    master: &'a MasterContext,
    listed: ListedTasks,
    open: PageBuilder<model::Task>,
}

impl<'a> TaskPages<'a> {
    /// Starts with the tasks that the step at `position` was submitted with.
    fn new(master: &'a MasterContext, position: usize) -> Self {
        let model::Step { pages, summaries, tasks, .. } = master.job.steps[position].clone();
        let listed =
            ListedTasks { step: position as u32, pages, summaries, tasks, names: Vec::new() };
        Self { master, listed, open: PageBuilder::default() }
    }

    async fn push(&mut self, task: model::Task) -> Result<()> {
        self.listed.count(task.name.index);
        if let Some(page) = self.open.push(&task) {
            self.listed.pages.push(self.master.publish(page, 0).await?);
        }
        yield_if_due().await;
        Ok(())
    }

    async fn push_map_or_reduce(&mut self, input: MapInput) -> Result<()> {
        let (position, number) = (self.listed.step as usize, self.listed.tasks);
        self.push(input.into_task(position, number, self.master.job.parts_folder(position))).await
    }

    async fn finish(mut self) -> Result<ListedTasks> {
        if let Some(page) = self.open.close() {
            self.listed.pages.push(self.master.publish(page, INLINE_LISTING).await?);
        }
        Ok(self.listed)
    }
}

impl MasterContext {
    /// Gives a step its tasks if it has none yet, and returns the listing of what they share.
    async fn list_step(
        &mut self,
        position: usize,
        outputs: Vec<Content>,
    ) -> Result<Vec<model::Content>> {
        let job = self.job.clone();
        let listing = job.steps.get(position).and_then(|step| step.listing.as_ref());
        let listing = listing.ok_or_else(|| refusal!(Invalid, "step {position} lists no tasks"))?;
        let spool = tempfile::tempfile_in(WORK).context(|| "make a temporary file")?;
        let mut index = OutputIndex::new(spool);
        for page in outputs {
            index.add(self.unpack(page).await?)?;
            yield_if_due().await;
        }
        let matches = index.matches(&listing.recipe)?;
        if !listing.is_done {
            let steps = match listing.recipe {
                Recipe::Maps { sizes, .. } => {
                    self.list_maps(position, MapLister::new(&index, &matches, sizes)).await?
                }
                _ => vec![self.list_items(position, &listing.recipe, &index, &matches).await?],
            };
            let (manager, list) =
                (self.shared.daemon.manager(), ListTasks { app: self.shared.attempt.app, steps });
            self.job = Arc::new(retry_transient(|| manager.call(list.clone())).await?);
        }
        let (mut pages, mut open) = (Vec::new(), PageBuilder::default());
        for entry in index.shared(&listing.recipe, &matches) {
            if let Some(page) = open.push(&entry?) {
                pages.push(self.publish(page, 0).await?);
            }
            yield_if_due().await;
        }
        if let Some(page) = open.close() {
            pages.push(self.publish(page, INLINE_LISTING).await?);
        }
        Ok(pages)
    }

    async fn list_items(
        &mut self,
        position: usize,
        recipe: &Recipe,
        index: &OutputIndex,
        matches: &[TaskPath],
    ) -> Result<ListedTasks> {
        let list = TaskLister::list_of(recipe).map(|path| index.file(path)).transpose()?;
        let list: Box<dyn Read + Send> = match list.unwrap_or_default() {
            model::Content::Inline(bytes) => Box::new(Cursor::new(bytes)),
            model::Content::Blob(blob) => {
                let app = AppClient::new(self.shared.attempt.app, self.shared.daemon.clone());
                Box::new(app.open_blob(blob, Visibility::Application).await?)
            }
        };
        let mut lister =
            TaskLister::new((position, &self.job.steps[position]), index, matches, list)?;
        let mut pages = TaskPages::new(self, position);
        while let Some(task) = lister.next_task()? {
            for program in std::mem::take(&mut lister.programs) {
                self.publish(program, 0).await?;
            }
            pages.push(task).await?;
        }
        Ok(ListedTasks { names: lister.names().into(), ..pages.finish().await? })
    }

    async fn list_maps(
        &mut self,
        position: usize,
        mut lister: MapLister<'_>,
    ) -> Result<Vec<ListedTasks>> {
        let mut maps = TaskPages::new(self, position);
        while let Some(map) = lister.next_map()? {
            check_splits(maps.listed.tasks as usize + 1)?;
            maps.push_map_or_reduce(map).await?;
        }
        let mut steps = vec![maps.finish().await?];
        if self.job.steps.get(position + 1).is_some_and(|next| next.role == StepRole::Reduces) {
            let mut reduces = TaskPages::new(self, position + 1);
            for _ in 0..lister.partitions {
                reduces.push_map_or_reduce(MapInput::default()).await?;
            }
            steps.push(reduces.finish().await?);
        }
        Ok(steps)
    }
}
