//! An application's journal, statuses and live output as streams that outlast a lost connection.

use std::time::Duration;

use creel_model::journal::Entry;
use creel_model::wire::user::{LogChunk, ReadLog, Update, Watch};
use creel_model::{AppStatus, ClusterId, Refusal, Result, refuse};
use creel_rpc::Calls;
use futures::stream::{self, BoxStream, StreamExt};

use crate::Client;

/// Between requests for live output that is not there yet. The journal never waits for this.
const TAIL_PAUSE: Duration = Duration::from_millis(50);

pub enum News {
    Entries(Vec<Entry>),
    /// Comes after all the entries that it counts.
    Status(Box<AppStatus>),
}

pub(super) fn no_last_status() -> Refusal {
    creel_rpc::broken("the last status is missing")
}

struct Feed {
    client: Client,
    /// What is still wanted, were the stream to break now.
    watch: Watch,
    stream: Option<creel_rpc::Stream>,
    /// Which history of the cluster the batches so far came from, once one has come.
    read_from: Option<ClusterId>,
    /// The same for the stream that is open.
    incarnation: Option<ClusterId>,
    ended: bool,
}

impl Feed {
    async fn next(&mut self) -> Result<Option<News>> {
        if self.ended {
            return Ok(None);
        }
        let client = self.client.clone();
        let mut tries = client.tries();
        let update = loop {
            if let Some(update) = tries.settle(self.receive().await).await? {
                break update;
            }
        };
        Ok(Some(match update {
            Update::Batch(batch) => {
                let page = client.read(self.watch.app, &batch.page).await?;
                self.watch.journal = Some(batch.offset + 1);
                self.read_from = self.incarnation;
                News::Entries(batch.entries(&page)?)
            }
            Update::Status(status) => {
                self.ended = !self.watch.follow || status.is_settled();
                News::Status(status)
            }
        }))
    }

    async fn receive(&mut self) -> Result<Update> {
        let (status, mut stream) = match self.stream.take() {
            Some(stream) => (None, stream),
            None => {
                let (watching, stream) = self.client.manager().open(self.watch.clone()).await?;
                self.incarnation = Some(watching.incarnation);
                if self.read_from.is_some_and(|before| before != watching.incarnation) {
                    let app = self.watch.app;
                    refuse!(
                        Failed,
                        "the cluster was restored from a backup, which has undone some results of \
                         {app}\nhelp: `creel wait {app}`, and then `creel fetch {app}`, gives them anew"
                    );
                }
                (Some(watching.status), stream)
            }
        };
        let caught_up = |now: &AppStatus| self.watch.journal.is_none_or(|next| next >= now.journal);
        let update = match status.filter(caught_up) {
            Some(status) => Update::Status(Box::new(status)),
            None => stream.reader.receive().await?,
        };
        self.stream = Some(stream);
        Ok(update)
    }
}

struct Tail {
    client: Client,
    /// Its offsets move on as chunks arrive.
    read: ReadLog,
    stream: Option<creel_rpc::Stream>,
}

impl Tail {
    async fn next(&mut self) -> Option<LogChunk> {
        loop {
            if let Some(chunk) = self.receive().await {
                let (offset, bytes) = match &chunk {
                    LogChunk::Stdout(bytes) => (&mut self.read.stdout, bytes),
                    LogChunk::Stderr(bytes) => (&mut self.read.stderr, bytes),
                };
                *offset = offset.map(|offset| offset + bytes.len() as u64);
                return Some(chunk);
            }
            if !self.read.follow {
                return None;
            }
        }
    }

    /// A failure needs no report: whatever is missed here is in the journal in the end.
    async fn receive(&mut self) -> Option<LogChunk> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                if self.read.follow {
                    tokio::time::sleep(TAIL_PAUSE).await;
                }
                self.client.manager().open(self.read.clone()).await.ok()?.1
            }
        };
        let chunk = stream.reader.next().await.ok()??;
        self.stream = Some(stream);
        Some(chunk)
    }
}

impl Client {
    /// Each entry comes once. The last item is a status: a settled one if `watch.follow` is set.
    pub fn watch(&self, watch: Watch) -> BoxStream<'static, Result<News>> {
        let feed = Feed {
            client: self.clone(),
            watch,
            stream: None,
            read_from: None,
            incarnation: None,
            ended: false,
        };
        let step = |mut feed: Feed| async { Ok(feed.next().await?.map(|news| (news, feed))) };
        stream::try_unfold(feed, step).boxed()
    }

    /// The output of something while it runs. With `read.follow` the stream never ends, since
    /// only the journal can say that there will be no more.
    pub(super) fn tail(&self, read: ReadLog) -> BoxStream<'static, LogChunk> {
        let tail = Tail { client: self.clone(), read, stream: None };
        let step = |mut tail: Tail| async { tail.next().await.map(|chunk| (chunk, tail)) };
        stream::unfold(tail, step).fuse().boxed()
    }
}
