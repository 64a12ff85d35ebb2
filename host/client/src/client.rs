//! Calls to the manager, repeated through an outage where that is harmless.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use creel_model::wire::Call;
use creel_model::wire::user::{CallMaster, GetMasterToken, ListApps};
use creel_model::{AppId, AppStatus, Blob, Content, Result};
use creel_rpc::blob::{self, BlobSource};
use creel_rpc::{Calls, Dial};

use crate::outage::{OutageEvent, Retrier, RetryPolicy};
use crate::prepare::PreparedJob;

#[derive(Clone)]
pub struct Client {
    manager: Arc<dyn Dial>,
    retry_policy: Option<Arc<RetryPolicy>>,
    /// Pages that are on this machine, and so need not be downloaded.
    local_pages: Arc<HashMap<Blob, BlobSource>>,
}

impl Client {
    /// Makes a client that fails as soon as the manager is out of reach.
    pub fn new(manager: Arc<dyn Dial>) -> Self {
        Self { manager, retry_policy: None, local_pages: Arc::default() }
    }

    /// Makes a client that carries on through outages, restarts and failovers that last up to
    /// `limit`. `notify` is told when one begins and when it ends.
    pub fn with_retries(
        &self,
        limit: Duration,
        notify: impl Fn(OutageEvent) + Send + Sync + 'static,
    ) -> Self {
        let retry_policy = Some(Arc::new(RetryPolicy::new(limit, notify)));
        Self { retry_policy, ..self.clone() }
    }

    /// Makes a client that reads a job's lists of tasks from where they were prepared. Results are
    /// checked against those lists, which also hold every small input.
    pub fn with_pages_of(&self, prepared: &PreparedJob) -> Self {
        let pages: HashSet<_> = prepared.job.steps.iter().flat_map(|step| &step.pages).collect();
        let local = prepared.blobs.iter().filter(|(blob, _)| pages.contains(&Content::Blob(*blob)));
        Self { local_pages: Arc::new(local.cloned().collect()), ..self.clone() }
    }

    /// Gives direct access to the manager, for a call that must not be repeated or that opens a
    /// stream.
    pub fn manager(&self) -> &(dyn Dial + 'static) {
        &*self.manager
    }

    /// Makes a call that is harmless to repeat.
    pub async fn call<C: Call + Clone>(&self, call: C) -> Result<C::Reply> {
        self.retry(|| self.manager().call(call.clone())).await
    }

    /// Stores those of `blobs` that the cluster lacks. `progress` is told how many bytes are done.
    pub(crate) async fn upload_blobs(
        &self,
        blobs: &[(Blob, BlobSource)],
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<()> {
        self.retry(|| async {
            let done = AtomicU64::new(0);
            let count = |more| progress(done.fetch_add(more, Ordering::Relaxed) + more);
            blob::upload(self.manager(), None, blobs, &count).await
        })
        .await
    }

    /// Lists the applications that match, newest first, reading as many pages as the limit needs.
    pub async fn list(&self, mut query: ListApps) -> Result<Vec<AppStatus>> {
        let wanted = query.limit.unwrap_or(usize::MAX);
        let mut all = Vec::new();
        loop {
            query.limit = Some((wanted - all.len()).min(ListApps::PAGE));
            let page = self.call(query.clone()).await?;
            let full = page.len() == ListApps::PAGE;
            query.before = page.last().map(|status| status.id);
            all.extend(page);
            if !full || all.len() >= wanted {
                return Ok(all);
            }
        }
    }

    /// Hands `message` to the application's master, once, and returns its answer.
    pub async fn ask_master(&self, app: AppId, message: Bytes) -> Result<Bytes> {
        let token = self.call(GetMasterToken(app)).await?;
        self.manager().call(CallMaster { token, message }).await
    }

    /// Reads a page into memory.
    pub async fn read(&self, app: AppId, page: &Content) -> Result<Bytes> {
        match page {
            Content::Inline(bytes) => Ok(bytes.clone()),
            Content::Blob(blob) if let Some(source) = self.local_pages.get(blob) => {
                source.read_blocking(0, blob.size as usize)
            }
            Content::Blob(_) => self.retry(|| blob::read(self.manager(), app, page)).await,
        }
    }

    /// Gives `sink` each byte of `content` from the offset `from`, once. A download that breaks goes
    /// on from where it was.
    pub async fn download(
        &self,
        app: AppId,
        content: &Content,
        mut from: u64,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let blob = match content {
            _ if from >= content.size() => return Ok(()),
            Content::Inline(bytes) => return sink(&bytes[from as usize..]),
            Content::Blob(blob) => *blob,
        };
        let mut retrier = self.retrier();
        let mut arrived = blob::PartialHash::new();
        loop {
            let before = arrived.count();
            let attempt = async {
                let mut stream = blob::resume(self.manager(), app, blob, before).await?;
                let mut incoming =
                    blob::IncomingBlob::resumed(&mut stream.reader, blob, arrived.clone());
                let mut offset = before;
                let received = async {
                    while let Some(chunk) = incoming.next().await? {
                        let start = offset;
                        offset += chunk.len() as u64;
                        if offset > from {
                            sink(&chunk[(from - start) as usize..])?;
                            from = offset;
                        }
                    }
                    Ok(())
                };
                let received = received.await;
                arrived = incoming.into_partial_hash();
                received
            };
            let attempt = attempt.await;
            if arrived.count() > before {
                retrier.note_progress();
            }
            if retrier.check(attempt).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// Repeats `attempt` until it succeeds, fails for good, or has outlasted the retry policy.
    pub(crate) async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retrier = self.retrier();
        loop {
            if let Some(value) = retrier.check(attempt().await).await? {
                return Ok(value);
            }
        }
    }

    pub(crate) fn retrier(&self) -> Retrier<'_> {
        Retrier::new(self.retry_policy.as_deref())
    }
}
