//! `journal`: appending, and reading what earlier attempts appended.

use creel_model::journal::{self as model, StoredBatch};
use creel_model::wire::user::{Update, Watch};
use creel_model::{Refusal, Result, refuse};
use creel_rpc::{Dial, Stream};
use creel_session::page::paginate;

use super::{HostCall, MasterContext, api::journal::*, types::all_from_guest};
use crate::daemon::retry_transient;

impl Host for Option<&mut MasterContext> {
    async fn append(&mut self, entries: Vec<Entry>) -> Result<()> {
        let mut guest = HostCall::begin(self).await?;
        let mut entries = all_from_guest(entries)?;
        guest.extras.mark_reused(&mut entries);
        let pages = paginate("a journal entry", entries)?;
        guest.shared.until(|state| state.journal.has_room()).await?;
        guest.shared.update(|state| state.check_unfinished().map(|()| state.journal.add(pages)))
    }

    async fn flush(&mut self) -> Result<()> {
        let guest = HostCall::begin(self).await?;
        guest.shared.update(|state| state.journal.hurry());
        guest.shared.until(|state| state.journal.is_durable()).await
    }

    async fn read(&mut self, offset: u64) -> Result<Vec<Entry>> {
        let mut guest = HostCall::begin(self).await?;
        let batches = guest.inherited_batches.unwrap_or_default();
        if offset >= batches {
            refuse!(NotFound, "there is no batch {offset}: earlier attempts left {batches}");
        }
        let continued = match guest.cursor.take().filter(|cursor| cursor.offset == offset) {
            Some(cursor) => cursor.next().await.ok(),
            None => None,
        };
        let (batch, cursor) = match continued {
            Some(read) => read,
            None => retry_transient(|| async { guest.watch(offset).await?.next().await }).await?,
        };
        guest.cursor = (cursor.offset < batches).then_some(cursor);
        let entries = batch.entries(&guest.fetch_page(&batch.page).await?)?;
        Ok(entries.into_iter().filter_map(to_guest).collect())
    }
}

/// A stream of the journal's batches, kept between calls.
pub struct JournalCursor {
    offset: u64,
    stream: Stream,
}

impl MasterContext {
    async fn watch(&self, offset: u64) -> Result<JournalCursor> {
        let mut stream = self.shared.daemon.manager().dial().await?;
        let app = self.shared.attempt.app;
        stream.call(Watch { app, journal: Some(offset), only: None, follow: false }).await?;
        Ok(JournalCursor { offset, stream })
    }
}

impl JournalCursor {
    async fn next(mut self) -> Result<(StoredBatch, Self)> {
        match self.stream.reader.receive().await? {
            Update::Batch(batch) if batch.offset == self.offset => {
                self.offset += 1;
                Ok((batch, self))
            }
            _ => refuse!(Failed, "batch {} is missing from the journal", self.offset),
        }
    }
}

fn to_guest(entry: model::Entry) -> Option<Entry> {
    match entry {
        model::Entry::Task(result) => Some(Entry::Task(TaskResult {
            name: result.name.into(),
            attempts: result.attempts,
            node: result.node.as_str().into(),
            outcome: result.outcome.into(),
        })),
        model::Entry::Note(bytes) => Some(Entry::Note(bytes.into())),
        model::Entry::Attempt { .. } => None,
    }
}

impl TryFrom<Entry> for model::Entry {
    type Error = Refusal;

    fn try_from(entry: Entry) -> Result<Self> {
        Ok(match entry {
            Entry::Task(result) => Self::Task(model::TaskResult {
                name: result.name.into(),
                attempts: result.attempts,
                node: result.node.parse()?,
                outcome: result.outcome.try_into()?,
            }),
            Entry::Note(bytes) => Self::Note(bytes.into()),
        })
    }
}
