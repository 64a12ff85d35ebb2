//! Sends a reader an application's statuses and journal, as far as they are durable.

use std::ops::Range;

use creel_model::index::BatchSummary;
use creel_model::journal::StoredBatch;
use creel_model::units::{KIB, MIB};
use creel_model::wire::user::{Submit, Update, Watch, Watching};
use creel_model::{Refusal, Result, refusal};
use creel_rpc::{Stream, Writer};

use super::RequestContext;
use crate::{active::DurableStatus, schema};

/// How much of a journal is read from the store at a time.
const JOURNAL_READ_BYTES: u64 = MIB;
/// How many summaries a search reads before other calls get a turn. They come to 4 MiB at most.
const SEARCH_BATCHES: u64 = 64;

impl RequestContext<'_> {
    pub async fn submit_and_watch(&self, submit: Submit, stream: &mut Stream) -> Result<()> {
        match self.submit_unsaved(submit).await {
            Ok(app) => {
                self.send_updates(Watch { app, journal: Some(0), only: None, follow: true }, stream)
                    .await
            }
            Err(refusal) => self.active.saved().await.and(Err(refusal)),
        }
    }

    pub async fn watch(&self, watch: Watch, stream: &mut Stream) -> Result<()> {
        self.check_viewer(watch.app).await?;
        self.send_updates(watch, stream).await
    }

    async fn send_updates(&self, watch: Watch, stream: &mut Stream) -> Result<()> {
        let Watch { app, journal, only, follow } = watch;
        let mut changes = self.active.watch(app).await?;
        let mut now = changes.borrow_and_update().clone()?;
        let Stream { reader, writer } = stream;
        let watching = Watching { status: now.status.clone(), incarnation: now.incarnation };
        writer.queue(&Ok::<_, Refusal>(watching))?;

        // From here a failure only ends the stream: the reader calls again, and is told why.
        let updates = async {
            let mut next = journal.unwrap_or(u64::MAX);
            let matches = only.map(|lookup| lookup.matcher());
            loop {
                let unsent = next..now.status.journal;
                next = next.max(unsent.end);
                match &matches {
                    Some(matches) => self.send_matches(&now, unsent, matches, writer).await?,
                    None => self.send_batches(&now, unsent, writer).await?,
                }
                let is_last = !follow || now.status.is_settled();
                writer.send(&Update::Status(Box::new(now.status))).await?;
                if is_last || changes.changed().await.is_err() {
                    return Result::<()>::Ok(());
                }
                // A delegation token may have expired meanwhile.
                self.check_viewer(app).await?;
                now = changes.borrow_and_update().clone()?;
            }
        };
        tokio::select! {
            biased;
            _ = updates => {}
            _ = reader.next::<()>() => {}
        }
        Ok(())
    }

    /// Sends the batches at `offsets`, except those that their summaries rule out.
    async fn send_matches(
        &self,
        app: &DurableStatus,
        offsets: Range<u64>,
        matches: &(impl Fn(&BatchSummary) -> bool + Sync),
        to: &mut Writer,
    ) -> Result<()> {
        let (store, number) = (&self.active.store, app.status.id.number);
        for start in offsets.clone().step_by(SEARCH_BATCHES as usize) {
            let end = offsets.end.min(start + SEARCH_BATCHES);
            let mut ruled_out = Vec::new();
            // Searches take turns, so that together they keep at most one thread busy.
            let turn = self.caller.process.rate_limits.scan_queue.lock().await;
            schema::SUMMARIES.scan_from(store, &(number, start), |key, summary| {
                let is_inside = key < (number, end);
                if is_inside && !matches(&summary) {
                    ruled_out.push(key.1);
                }
                is_inside
            })?;
            drop(turn);
            let mut from = start;
            for skipped in ruled_out.into_iter().chain([end]) {
                if from < skipped {
                    self.send_batches(app, from..skipped, to).await?;
                    to.flush().await?;
                }
                from = skipped + 1;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Sends the batches at `offsets`. The last of them are only queued.
    async fn send_batches(
        &self,
        app: &DurableStatus,
        Range { start: mut next, end }: Range<u64>,
        to: &mut Writer,
    ) -> Result<()> {
        let number = app.status.id.number;
        while next < end {
            let mut pages = Vec::new();
            let mut bytes = 0;
            schema::JOURNALS.scan_from(&self.active.store, &(number, next), |key, page| {
                let offset = next + pages.len() as u64;
                if key != (number, offset) {
                    return false;
                }
                bytes += page.size().max(KIB);
                pages.push(page);
                offset + 1 < end && bytes < JOURNAL_READ_BYTES
            })?;
            if pages.is_empty() {
                // A page is durable a moment before the store can show it.
                let page =
                    self.active.with(|it| it.records.get(schema::JOURNALS, &(number, next)))?;
                pages.push(
                    page.ok_or_else(|| refusal!(NotFound, "{} has been removed", app.status.id))?,
                );
            }
            for page in pages {
                let retried = next < app.retried_at;
                to.queue(&Update::Batch(StoredBatch { offset: next, page, retried }))?;
                next += 1;
            }
            if next < end {
                to.flush().await?;
            }
        }
        Ok(())
    }
}
