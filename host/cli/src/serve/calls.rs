//! Keeps an executor's master supplied with the calls that have no result yet.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use creel_client::{CallFiles, Client, ExecutorCall, ExecutorLink};
use creel_model::{AppId, Result, bounds::INLINE_BYTES};
use tokio::sync::Notify;

/// The master keeps its unfinished calls in memory, so it is given only about this much of them.
const WINDOW_BYTES: usize = 16 << 20;
/// What a call, or one of its files, takes in the master beside its standard input.
const ENTRY_BYTES: usize = 512;
/// One order carries calls until their standard inputs come to this much.
const BATCH_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct CallQueue {
    state: RefCell<QueueState>,
    attempt: Cell<u32>,
    changed: Notify,
}

#[derive(Default)]
struct QueueState {
    unfinished: BTreeMap<u64, Arc<ExecutorCall>>,
    /// The master has yet to be told of these.
    unsent: VecDeque<u64>,
    /// What each call that the master has counts against [`WINDOW_BYTES`], and the sum of that.
    sent: HashMap<u64, usize>,
    sent_bytes: usize,
    cancelled: Vec<u64>,
    is_finishing: bool,
    /// Modules are read when a call first needs them.
    modules: HashMap<Vec<(PathBuf, String)>, CallFiles>,
}

impl QueueState {
    /// Forgets a call, and returns whether the master has it.
    fn remove(&mut self, id: u64) -> bool {
        self.unfinished.remove(&id);
        self.sent.remove(&id).inspect(|bytes| self.sent_bytes -= bytes).is_some()
    }
}

impl CallQueue {
    pub fn add(
        &self,
        id: u64,
        item: String,
        modules: Vec<(PathBuf, String)>,
        stdin: Bytes,
    ) -> Result<()> {
        self.change(|state| {
            let files = match state.modules.get(&modules) {
                Some(files) => files.clone(),
                None => creel_python::read_modules(&modules)?,
            };
            state.modules.insert(modules, files.clone());
            state.unfinished.insert(id, Arc::new(ExecutorCall { id, item, stdin, files }));
            state.unsent.push_back(id);
            Ok(())
        })
    }

    pub fn cancel(&self, id: u64) {
        self.change(|state| {
            if state.remove(id) {
                state.cancelled.push(id);
            }
        });
    }

    pub fn finish(&self) {
        self.change(|state| state.is_finishing = true);
    }

    pub fn note_result(&self, id: u64) {
        self.change(|state| state.remove(id));
    }

    /// A new attempt's master knows only the calls whose results are in the journal.
    pub fn note_attempt(&self, attempt: u32) {
        if self.attempt.replace(attempt) != attempt && attempt > 1 {
            self.change(|state| {
                state.unsent = state.unfinished.keys().copied().collect();
                (state.sent, state.sent_bytes) = (HashMap::new(), 0);
            });
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        self.changed.notify_one();
        change(&mut self.state.borrow_mut())
    }

    fn next_batch(&self) -> Vec<Arc<ExecutorCall>> {
        let (state, mut batch, mut bytes) = (&mut *self.state.borrow_mut(), Vec::new(), 0);
        while bytes < BATCH_BYTES
            && state.sent_bytes < WINDOW_BYTES
            && let Some(id) = state.unsent.pop_front()
        {
            let Some(call) = state.unfinished.get(&id) else { continue };
            let weight = call.stdin.len().min(INLINE_BYTES) + ENTRY_BYTES * (1 + call.files.len());
            state.sent.insert(id, weight);
            state.sent_bytes += weight;
            bytes += call.stdin.len();
            batch.push(call.clone());
        }
        batch
    }

    /// Sends orders until one is refused, as it is once the application has ended.
    pub async fn send(&self, client: &Client, app: AppId) -> Result<()> {
        // An upload may take longer than the master waits for a sign of life.
        let keep_alive = async {
            let mut link = ExecutorLink::new(client, app);
            loop {
                tokio::time::sleep(ExecutorLink::KEEP_ALIVE).await;
                link.keep_alive().await?;
            }
        };
        tokio::select! {
            refused = self.send_changes(ExecutorLink::new(client, app)) => refused,
            refused = keep_alive => refused,
        }
    }

    async fn send_changes(&self, mut link: ExecutorLink<'_>) -> Result<()> {
        loop {
            let (batch, cancelled) =
                (self.next_batch(), take(&mut self.state.borrow_mut().cancelled));
            let is_done = {
                let state = self.state.borrow();
                state.is_finishing && state.unfinished.is_empty()
            };
            if is_done {
                link.finish().await?;
            } else if !(batch.is_empty() && cancelled.is_empty()) {
                link.cancel(&cancelled).await?;
                link.start(&batch).await?;
                continue;
            }
            self.changed.notified().await;
        }
    }
}
