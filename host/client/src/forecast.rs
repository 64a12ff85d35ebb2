//! Works out which of a job's tasks would be reused, without uploading or running anything.
//!
//! It goes through the steps as their master would. A step's keys are known only if every task before
//! it is reused, since they depend on those tasks' outputs.

use std::collections::HashMap;
use std::io::Cursor;

use bytes::Bytes;
use creel_clashes::StepOrder;
use creel_items::{OutputIndex, TaskLister};
use creel_model::codec::{self, PageBuilder};
use creel_model::wire::reuse::{PeekResults, ReadResultBlob};
use creel_model::{Blob, CacheMode, Content, Context, File, FolderEntry, Hash, JobKind, Recipe};
use creel_model::{Resource, Result, ResultKey, ResultLimits, SecretName, Source, Step, StepRole};
use creel_model::{StoredResult, Task, TaskPath, Visibility, refusal};
use creel_reuse::{ReadPage, ResultFolder, TemplateKey, fits};
use roaring::RoaringBitmap;

use crate::{client::Client, prepare::PreparedJob};

/// Where a user's results are.
pub enum StoredResults {
    Folder(ResultFolder),
    Cluster(Client),
}

#[derive(Default)]
pub struct StepForecast {
    /// The step's tasks, or `None` if they cannot be listed before the job runs.
    pub pages: Option<Vec<Content>>,
    pub tasks: u64,
    /// The tasks that would be reused, each as the number of tasks before it.
    pub reused: RoaringBitmap,
    /// Whether the others may be reused too, depending on what earlier steps write.
    pub is_uncertain: bool,
}

pub struct Forecaster<'a> {
    prepared: &'a PreparedJob,
    store: Option<&'a StoredResults>,
    /// The job's secrets, with their versions.
    secrets: &'a [(SecretName, Hash)],
    order: StepOrder,
    /// For each step so far, the listing of its outputs, if all of its tasks would be reused.
    outputs: Vec<Option<Vec<Content>>>,
    /// For each blob among those outputs, a stored result that has it.
    holders: HashMap<Blob, ResultKey>,
}

impl ReadPage for Forecaster<'_> {
    async fn read_page(&self, page: Blob, _: Visibility) -> Result<Bytes> {
        self.read(&Content::Blob(page)).await
    }
}

/// Packs a list into pages that stay in memory.
struct Pages<T>(Vec<Content>, PageBuilder<T>);

impl<T: serde::Serialize> Pages<T> {
    fn new() -> Self {
        Self(Vec::new(), PageBuilder::default())
    }

    fn push(&mut self, element: &T) {
        self.0.extend(self.1.push(element).map(Content::Inline));
    }

    fn finish(mut self) -> Vec<Content> {
        self.0.extend(self.1.close().map(Content::Inline));
        self.0
    }
}

impl<'a> Forecaster<'a> {
    /// With no `store`, nothing is reused.
    pub fn new(
        prepared: &'a PreparedJob,
        store: Option<&'a StoredResults>,
        secrets: &'a [(SecretName, Hash)],
    ) -> Self {
        let order = StepOrder::new(prepared.job.steps.iter().map(|step| &step.after[..]));
        Self { prepared, store, secrets, order, outputs: Vec::new(), holders: HashMap::new() }
    }

    /// Forecasts the next step.
    pub async fn next_step(&mut self) -> Result<StepForecast> {
        let (job, position) = (&self.prepared.job, self.outputs.len());
        let step = &job.steps[position];
        let earlier = self.order.before(position).map(|earlier| self.outputs[earlier].clone());
        let inherited = earlier.collect::<Option<Vec<_>>>().map(|pages| pages.concat());
        self.outputs.push(None);

        let may_reuse = step.template.invocation.mode.cache == CacheMode::Reuse;
        let mut forecast = StepForecast { is_uncertain: may_reuse, ..StepForecast::default() };
        if step.role != StepRole::Tasks {
            return Ok(forecast);
        }
        let only_task = || vec![Content::Inline(codec::pack(&[Task::default()]))];
        let (pages, tasks, inherited) = match (&step.listing, inherited) {
            (None, _) if job.kind != JobKind::Tasks => (only_task(), 1, Some(Vec::new())),
            (None, inherited) => (step.pages.clone(), step.tasks, inherited),
            (Some(_), None) => return Ok(forecast),
            (Some(listing), Some(inherited)) => {
                self.list(position, &listing.recipe, &inherited).await?
            }
        };
        if let Some(inherited) = inherited.filter(|_| may_reuse && job.kind != JobKind::Master) {
            forecast.is_uncertain = false;
            let outputs = self.look_up(step, &pages, inherited, &mut forecast).await?;
            self.outputs[position] = (forecast.reused.len() == tasks).then_some(outputs);
        }
        Ok(StepForecast { pages: Some(pages), tasks, ..forecast })
    }

    /// Returns a late step's tasks, how many they are, and the outputs that they share.
    async fn list(
        &self,
        position: usize,
        recipe: &Recipe,
        inherited: &[Content],
    ) -> Result<(Vec<Content>, u64, Option<Vec<Content>>)> {
        let step = &self.prepared.job.steps[position];
        let mut index = OutputIndex::new(tempfile::tempfile().context(|| "make a temporary file")?);
        for page in inherited {
            index.add(codec::unpack(&self.read(page).await?)?)?;
        }
        let matches = index.matches(recipe)?;
        let list = TaskLister::list_of(recipe).map(|path| index.file(path)).transpose()?;
        let list = Box::new(Cursor::new(self.read(&list.unwrap_or_default()).await?));
        let mut lister = TaskLister::new((position, step), &index, &matches, list)?;
        let (mut tasks, mut count, mut shared) = (Pages::new(), 0, Pages::new());
        while let Some(task) = lister.next_task()? {
            tasks.push(&task);
            count += 1;
        }
        index
            .shared(recipe, &matches)
            .try_for_each(|entry| entry.map(|entry| shared.push(&entry)))?;
        Ok((tasks.finish(), count, Some(shared.finish())))
    }

    /// Notes which tasks have results that would be reused, and returns the listing of their outputs.
    async fn look_up(
        &mut self,
        step: &Step,
        pages: &[Content],
        inherited: Vec<Content>,
        forecast: &mut StepForecast,
    ) -> Result<Vec<Content>> {
        let mut template = step.template.clone();
        let (path, visibility) = (TaskPath::default(), Visibility::Application);
        let inherited = (!inherited.is_empty()).then_some(File {
            path,
            source: Source::Folder(inherited),
            visibility,
        });
        template.invocation.inputs.extend(inherited.clone());
        let Ok(shared) = TemplateKey::new(&template, self.secrets, |_| true, self).await else {
            return Ok(Vec::new());
        };
        let Resource { memory, disk, .. } = step.resource;
        let limits = ResultLimits { fuel: template.fuel, timeout: template.timeout, memory, disk };
        let is_followed = self.order.is_followed(self.outputs.len() - 1);
        let (mut outputs, mut before) = (Pages::new(), 0);
        for page in pages {
            let (mut keyed, mut keys) = (Vec::new(), Vec::new());
            for mut task in self.prepared.tasks(page)? {
                let inputs = &mut task.invocation.inputs;
                if inputs.iter().any(|input| input.path.is_root()) {
                    inputs.extend(inherited.clone());
                }
                if let Ok(key) = shared.task(&task.invocation, self).await {
                    keyed.push((before, task.invocation.extras.and_then(|extras| extras.stdout)));
                    keys.push(key.key);
                }
                before += 1;
            }
            let results = self.peek(&keys).await?;
            for (((before, stdout), key), result) in keyed.into_iter().zip(keys).zip(results) {
                let Some(result) = result.filter(|it| fits(it, &limits) || it.reads_stdin) else {
                    continue;
                };
                if result.reads_stdin {
                    forecast.is_uncertain = true;
                    continue;
                }
                forecast.reused.insert(before);
                if is_followed {
                    self.holders.extend(result.blobs.iter().map(|blob| (*blob, key)));
                    self.add_outputs(result, stdout, &mut outputs).await?;
                }
            }
        }
        Ok(outputs.finish())
    }

    async fn add_outputs(
        &self,
        StoredResult { outcome, .. }: StoredResult,
        stdout: Option<TaskPath>,
        outputs: &mut Pages<FolderEntry>,
    ) -> Result<()> {
        for File { path, source, .. } in outcome.outputs {
            let (content, pages) = match source {
                Source::File(content) => (Some(content), Vec::new()),
                Source::Folder(pages) => (None, pages),
            };
            outputs.push(&FolderEntry { path: path.clone(), content });
            for page in pages {
                for entry in codec::unpack::<FolderEntry>(&self.read(&page).await?)? {
                    outputs.push(&FolderEntry { path: path.join(&entry.path), ..entry });
                }
            }
        }
        stdout.into_iter().for_each(|path| {
            outputs.push(&FolderEntry { path, content: Some(outcome.stdout.clone()) })
        });
        Ok(())
    }

    async fn peek(&self, keys: &[ResultKey]) -> Result<Vec<Option<StoredResult>>> {
        let client = match self.store {
            None => return Ok(Vec::new()),
            Some(StoredResults::Folder(folder)) => {
                return Ok(keys.iter().map(|key| folder.peek(key)).collect());
            }
            Some(StoredResults::Cluster(client)) => client,
        };
        let mut results = Vec::new();
        while let Some(rest) = keys[results.len().min(keys.len())..]
            .chunks(creel_model::bounds::RESULTS_PER_CALL)
            .next()
        {
            let answers = client.call(PeekResults(rest.into())).await?;
            if answers.is_empty() {
                return Err(refusal!(Failed, "the manager did not say which results it has"));
            }
            results.extend(answers);
        }
        Ok(results)
    }

    /// Reads a page or a list that is part of the job, or of a result that would be reused.
    async fn read(&self, content: &Content) -> Result<Bytes> {
        match (content, self.store) {
            (Content::Blob(blob), Some(store)) if let Some(&key) = self.holders.get(blob) => {
                match store {
                    StoredResults::Folder(folder) => folder.read_blob(*blob),
                    StoredResults::Cluster(client) => {
                        client.call(ReadResultBlob { key, blob: *blob }).await
                    }
                }
            }
            _ => self.prepared.read(content),
        }
    }
}
