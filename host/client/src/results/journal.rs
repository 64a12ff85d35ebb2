//! An application's journal and statuses, as a stream that outlasts a lost connection.

use bytes::Bytes;
use creel_model::journal::Entry;
use creel_model::wire::user::{SubmitAndWatch, Update, Watch, Watching};
use creel_model::{AppId, AppStatus, ClusterId, Content, Context, Result, refuse};
use creel_rpc::Calls;
use futures::future::{BoxFuture, FutureExt, OptionFuture, ready};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use crate::{client::Client, prepare::PreparedJob};

/// A stream on which the manager has begun to send an application's journal.
pub struct OpenJournal(Box<Watching>, creel_rpc::Stream);

impl OpenJournal {
    pub fn app(&self) -> AppId {
        self.0.status.id
    }
}

/// The pages of this many updates are downloaded at once, so that each does not cost a round trip.
const UPDATES_AHEAD: usize = 8;
/// A larger page waits for its turn, which bounds the memory of a slow reader.
const READ_AHEAD_BYTES: u64 = 512 << 10;

pub enum JournalUpdate {
    /// The entries of one batch that still count. Each batch comes once.
    Batch(Vec<Entry>),
    /// A status comes after all the batches that it counts.
    Status(Box<AppStatus>),
    /// Nothing comes after this status. If the stream follows, it is a settled one.
    LastStatus(Box<AppStatus>),
}

/// A [`JournalReader`] whose read in progress is kept here, so that a caller may stop waiting for
/// it.
pub struct JournalStream(BoxStream<'static, Result<JournalUpdate>>);

impl JournalStream {
    /// `open` is the answer to `watch`, if that has been asked already.
    pub fn new(client: &Client, watch: Watch, open: Option<OpenJournal>) -> Self {
        let app = watch.app;
        let reader = JournalReader {
            client: client.clone(),
            watch,
            open,
            stream: None,
            read_from: None,
            incarnation: None,
        };
        let step = |reader: Option<JournalReader>| async {
            let Some(mut reader) = reader else { return Ok(None) };
            let update = reader.next().await?;
            let is_last = matches!(&update, Update::Status(status) if reader.is_last(status));
            Ok(Some(((update, is_last), (!is_last).then_some(reader))))
        };
        let (early, late) = (client.clone(), client.clone());
        let read_ahead = move |received: Result<(Update, bool)>| {
            let page = match &received {
                Ok((Update::Batch(batch), _)) if batch.page.size() <= READ_AHEAD_BYTES => {
                    Some(read_page(&early, app, &batch.page))
                }
                _ => None,
            };
            async move {
                let (update, is_last) = received?;
                Result::<_>::Ok((update, is_last, OptionFuture::from(page).await.transpose()?))
            }
        };
        let decode = move |(update, is_last, page): (Update, bool, Option<Bytes>)| {
            let client = late.clone();
            async move {
                Ok(match update {
                    Update::Batch(batch) => {
                        let page = match page {
                            Some(page) => page,
                            None => read_page(&client, app, &batch.page).await?,
                        };
                        JournalUpdate::Batch(batch.entries(&page)?)
                    }
                    Update::Status(status) if is_last => JournalUpdate::LastStatus(status),
                    Update::Status(status) => JournalUpdate::Status(status),
                })
            }
        };
        let updates = stream::try_unfold(Some(reader), step).map(read_ahead);
        Self(updates.buffered(UPDATES_AHEAD).and_then(decode).boxed())
    }

    /// Waits for the next update. No update is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<JournalUpdate> {
        self.0.try_next().await?.ok_or_else(|| creel_rpc::broken("the last status is missing"))
    }
}

/// A download is a task of its own. The stream's caller may leave it half done for a while, and the
/// caller's own downloads would wait behind it.
fn read_page(client: &Client, app: AppId, page: &Content) -> BoxFuture<'static, Result<Bytes>> {
    if let Content::Inline(bytes) = page {
        return ready(Ok(bytes.clone())).boxed();
    }
    let (client, page) = (client.clone(), page.clone());
    let download =
        AbortOnDropHandle::new(tokio::spawn(async move { client.read(app, &page).await }));
    async { download.await.context(|| "read the journal")? }.boxed()
}

struct JournalReader {
    client: Client,
    /// The request that would resume the stream if it broke now.
    watch: Watch,
    open: Option<OpenJournal>,
    stream: Option<creel_rpc::Stream>,
    /// The incarnation of the cluster that the batches so far came from, once one has come. A
    /// cluster that is restored from a backup has a new incarnation, and other batches.
    read_from: Option<ClusterId>,
    /// The incarnation that the open stream comes from.
    incarnation: Option<ClusterId>,
}

impl JournalReader {
    fn is_last(&self, status: &AppStatus) -> bool {
        !self.watch.follow || status.is_settled()
    }

    async fn next(&mut self) -> Result<Update> {
        let client = self.client.clone();
        let mut retrier = client.retrier();
        let update = loop {
            if let Some(update) = retrier.check(self.receive().await).await? {
                break update;
            }
        };
        if let Update::Batch(batch) = &update {
            self.watch.journal = Some(batch.offset + 1);
            self.read_from = self.incarnation;
        }
        Ok(update)
    }

    async fn receive(&mut self) -> Result<Update> {
        let (status, mut stream) = match self.stream.take() {
            Some(stream) => (None, stream),
            None => {
                let (watching, stream) = match self.open.take() {
                    Some(OpenJournal(watching, stream)) => (*watching, stream),
                    None => self.client.manager().open(self.watch.clone()).await?,
                };
                self.incarnation = Some(watching.incarnation);
                if self.read_from.is_some_and(|before| before != watching.incarnation) {
                    let app = self.watch.app;
                    refuse!(
                        Failed,
                        "the cluster was restored from a backup, which has undone some results of \
                         {app}\nhelp: wait for it to end, and then fetch its results anew"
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

impl Client {
    /// Like [`Self::submit`], but the same call goes on to follow the application's journal.
    pub async fn submit_and_follow(&self, job: &PreparedJob) -> Result<OpenJournal> {
        let submit = SubmitAndWatch(job.submission(u128::from_le_bytes(creel_os::random()).into()));
        let (watching, stream) = self.retry(|| self.manager().open(submit.clone())).await?;
        Ok(OpenJournal(Box::new(watching), stream))
    }

    /// Returns an application's status, without reading its results. With `follow` this waits until
    /// the application has settled, and gives `on_change` each status before that.
    pub async fn last_status(
        &self,
        app: AppId,
        follow: bool,
        mut on_change: impl FnMut(&AppStatus),
    ) -> Result<AppStatus> {
        let mut updates =
            JournalStream::new(self, Watch { app, journal: None, only: None, follow }, None);
        loop {
            match updates.next().await? {
                JournalUpdate::Batch(_) => {}
                JournalUpdate::Status(status) => on_change(&status),
                JournalUpdate::LastStatus(status) => return Ok(*status),
            }
        }
    }
}
