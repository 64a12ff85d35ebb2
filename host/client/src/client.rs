//! Calls to the manager, repeated through an outage where that is harmless.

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

#[derive(Clone)]
pub struct Client {
    manager: Arc<dyn Dial>,
    retry_policy: Option<Arc<RetryPolicy>>,
}

impl Client {
    /// Makes a client that fails as soon as the manager is out of reach.
    pub fn new(manager: Arc<dyn Dial>) -> Self {
        Self { manager, retry_policy: None }
    }

    /// Makes a client that carries on through outages, restarts and failovers that last up to
    /// `limit`. `notify` is told when one begins and when it ends.
    pub fn with_retries(
        &self,
        limit: Duration,
        notify: impl Fn(OutageEvent) + Send + Sync + 'static,
    ) -> Self {
        let retry_policy = Some(Arc::new(RetryPolicy::new(limit, notify)));
        Self { manager: self.manager.clone(), retry_policy }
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
            Content::Blob(_) => self.retry(|| blob::read(self.manager(), app, page)).await,
        }
    }

    /// Gives `sink` each byte of `content` from the offset `from`, once.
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
        loop {
            let attempt = async {
                let mut stream = blob::download(self.manager(), app, vec![blob]).await?;
                let mut incoming = blob::IncomingBlob::new(&mut stream.reader, blob);
                let mut arrived = 0;
                while let Some(chunk) = incoming.next().await? {
                    let start = arrived;
                    arrived += chunk.len() as u64;
                    if arrived > from {
                        sink(&chunk[(from - start) as usize..])?;
                        from = arrived;
                    }
                }
                Ok(())
            };
            if retrier.check(attempt.await).await?.is_some() {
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
