//! Results for a caller that has no folder to put them in, and cannot hold them all at once.

use creel_model::journal::{Entry, TaskResult};
use creel_model::wire::user::{GetJob, Watch};
use creel_model::{AppId, AppState, Content, JobKind, Result, TaskPath, bounds};
use futures::TryStreamExt;
use serde::Serialize;

use super::outputs::{MasterInputs, walk};
use super::{News, TaskRow, catalog::Catalog, tasks::only_task};
use crate::Client;

/// Some of an application's finished tasks, in the order in which they were recorded.
#[derive(Default, Serialize)]
pub struct ResultPage {
    /// A plain program has one for each attempt.
    pub tasks: Vec<TaskRow>,
    /// Where the next page starts.
    pub next: u64,
    /// Whether this page was cut short.
    pub more: bool,
}

impl Client {
    /// The results from the journal's batch `from`, up to the batch that makes them `enough`.
    pub async fn result_page(&self, app: AppId, from: u64, enough: usize) -> Result<ResultPage> {
        let job = self.call(GetJob(app)).await?;
        let catalog = Catalog::new(self, app, &job);
        let row = |entry| {
            let result = match entry {
                Entry::Task(result) => result,
                Entry::Attempt { number, node, outcome } if job.kind == JobKind::Program => {
                    TaskResult { name: only_task(), attempts: number, node, outcome }
                }
                Entry::Attempt { .. } | Entry::Note(_) => return None,
            };
            Some(TaskRow::finished(catalog.step_name(result.name.id), result))
        };
        let (mut page, mut bytes) = (ResultPage { next: from, ..ResultPage::default() }, 0);
        let mut feed = self.watch(Watch { app, journal: Some(from), follow: false });
        while !page.more
            && let Some(News::Entries(entries)) = feed.try_next().await?
        {
            page.tasks
                .extend(entries.into_iter().filter_map(row).inspect(|row| bytes += row.weight()));
            page.next += 1;
            page.more = page.tasks.len() >= enough || bytes >= bounds::PAGE_BYTES as u64;
        }
        Ok(page)
    }

    /// Gives `each` the output files that [`Self::collect`] would write, and the folders, which
    /// have no content.
    pub async fn outputs(
        &self,
        app: AppId,
        follow: bool,
        mut each: impl AsyncFnMut(&TaskPath, Option<&Content>) -> Result<()>,
    ) -> Result<()> {
        let job = self.call(GetJob(app)).await?;
        let mut catalog = Catalog::new(self, app, &job);
        let inputs = MasterInputs::of(self, app, &job).await?;
        let mut each = async |path: &TaskPath, content: Option<&Content>| {
            if inputs.has(path, content) { Ok(()) } else { each(path, content).await }
        };
        let mut feed = self.watch(Watch { app, journal: Some(0), follow });
        let (mut last_attempt, mut succeeded) = (Vec::new(), false);
        while let Some(news) = feed.try_next().await? {
            let entries = match news {
                News::Entries(entries) => entries,
                News::Status(status) => {
                    succeeded = status.state == AppState::Succeeded;
                    continue;
                }
            };
            for entry in entries {
                match entry {
                    Entry::Task(TaskResult { name, outcome, .. })
                        if outcome.failure.is_none() && !outcome.outputs.is_empty() =>
                    {
                        let Some((step, _)) = catalog.locate(name.id) else { continue };
                        let declared = &catalog.outputs(step, name.id).await?;
                        walk(self, app, &outcome.outputs, declared, &mut each).await?;
                    }
                    Entry::Attempt { outcome, .. } => last_attempt = outcome.outputs,
                    Entry::Task(_) | Entry::Note(_) => {}
                }
            }
        }
        let declared = &job.steps[0].template.invocation.outputs;
        let own = if succeeded { &last_attempt[..] } else { &[] };
        walk(self, app, own, declared, each).await
    }
}
