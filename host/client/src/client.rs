//! Calls to the manager, repeated through an outage where that is harmless.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use creel_model::wire::user::{CallMaster, GetMasterToken, ListApps, Submit};
use creel_model::wire::user::{SubmissionKey, SupplyStdin};
use creel_model::wire::{Call, blob::Download};
use creel_model::{AppId, AppStatus, Content, Refusal, Result};
use creel_rpc::{Calls, Dial, blob};

use crate::{Plan, StagedStdin};

/// Keeps a peer that refuses at once from being asked in a tight loop.
const PAUSE: Duration = Duration::from_millis(50);

/// A change in whether the manager can be reached.
pub enum Contact<'a> {
    Lost(&'a Refusal),
    Restored,
}

struct Patience {
    limit: Duration,
    lost: AtomicBool,
    tell: Box<dyn Fn(Contact) + Send + Sync>,
}

#[derive(Clone)]
pub struct Client {
    manager: Arc<dyn Dial>,
    patience: Option<Arc<Patience>>,
}

impl Client {
    /// A client that fails as soon as the manager is out of reach.
    pub fn new(manager: Arc<dyn Dial>) -> Self {
        Self { manager, patience: None }
    }

    /// A client that carries on through restarts and failovers that last up to `limit`.
    pub fn patient(&self, limit: Duration, tell: impl Fn(Contact) + Send + Sync + 'static) -> Self {
        let patience = Patience { limit, lost: AtomicBool::new(false), tell: Box::new(tell) };
        Self { manager: self.manager.clone(), patience: Some(Arc::new(patience)) }
    }

    /// For calls that must not be repeated, and those whose stream goes on.
    pub fn manager(&self) -> &(dyn Dial + 'static) {
        &*self.manager
    }

    /// Makes a call that is harmless to repeat.
    pub async fn call<C: Call + Clone>(&self, call: C) -> Result<C::Reply> {
        self.persist(|| self.manager().call(call.clone())).await
    }

    /// Stores the files of `plan` that the cluster lacks. `progress` is told how many of
    /// [`Plan::upload_bytes`] are done.
    pub async fn upload(&self, plan: &Plan, progress: &(dyn Fn(u64) + Send + Sync)) -> Result<()> {
        self.persist(|| async {
            let done = AtomicU64::new(0);
            let count = |more| progress(done.fetch_add(more, Ordering::Relaxed) + more);
            blob::upload(self.manager(), None, plan.blobs(), &count).await
        })
        .await
    }

    /// Starts one application for an [uploaded](Self::upload) plan, however often the call has to
    /// be repeated.
    pub async fn submit(&self, plan: &Plan) -> Result<AppId> {
        self.submit_as(u128::from_le_bytes(creel_os::random()).into(), plan).await
    }

    /// The same, unless this user has submitted one with `key` already.
    pub async fn submit_as(&self, key: SubmissionKey, plan: &Plan) -> Result<AppId> {
        let blobs = plan.blobs().iter().map(|(blob, _)| blob.hash);
        let blobs = blobs.chain(plan.stored.iter().copied()).collect();
        self.call(Submit { key, job: plan.job.clone(), blobs }).await
    }

    /// Gives standard input to an application that takes it on demand.
    pub async fn supply_stdin(&self, app: AppId, stdin: StagedStdin) -> Result<()> {
        self.persist(|| blob::upload(self.manager(), None, &stdin.blobs, &|_| ())).await?;
        self.call(SupplyStdin { app, content: stdin.content }).await
    }

    /// The applications that match, newest first, through as many pages as `limit` needs.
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
            Content::Blob(_) => self.persist(|| blob::read(self.manager(), app, page)).await,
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
        let mut tries = self.tries();
        loop {
            let attempt = async {
                let ((), mut stream) = self.manager().open(Download { app, blob }).await?;
                let mut incoming = blob::Incoming::new(&mut stream.reader, blob);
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
            if tries.settle(attempt.await).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// Repeats `attempt` for as long as this client's patience lasts.
    pub(crate) async fn persist<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut tries = self.tries();
        loop {
            if let Some(value) = tries.settle(attempt().await).await? {
                return Ok(value);
            }
        }
    }

    pub(crate) fn tries(&self) -> Tries<'_> {
        Tries { patience: self.patience.as_deref(), first_failure: None }
    }
}

/// The attempts at one call.
pub(crate) struct Tries<'a> {
    patience: Option<&'a Patience>,
    first_failure: Option<Instant>,
}

impl Tries<'_> {
    /// Passes an attempt's result on, or returns `None` if it is worth another.
    pub async fn settle<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let Some(patience) = self.patience else { return result.map(Some) };
        let refusal = match result {
            Ok(value) => {
                if patience.lost.swap(false, Ordering::Relaxed) {
                    (patience.tell)(Contact::Restored);
                }
                return Ok(Some(value));
            }
            Err(refusal) => refusal,
        };
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !refusal.is_transient() || waited > patience.limit {
            return Err(refusal);
        }
        if !patience.lost.swap(true, Ordering::Relaxed) {
            (patience.tell)(Contact::Lost(&refusal));
        }
        tokio::time::sleep(PAUSE).await;
        Ok(None)
    }
}
