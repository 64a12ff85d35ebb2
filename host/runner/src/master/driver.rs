//! The session's streams and timers. It moves frames, and decides nothing about them.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use creel_model::index::BatchSummary;
use creel_model::journal::{Batch, Tally};
use creel_model::wire::lease::{OpenSession, ToLease};
use creel_model::wire::master::{NodeAccess, ToMaster};
use creel_model::{NodeName, Result, bounds, codec};
use creel_rpc::{Dial, Stream, blob};
use creel_session::SessionState;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, watch};
use tokio::{task::JoinSet, time::sleep, time::timeout};

use super::shared::SharedSession;
use crate::daemon::{RETRY_PAUSE, retry_transient};

/// The most frames that are handled under one lock, and the most lists of frames that share one
/// write.
const BATCH: usize = 1024;
/// After each batch, entries gather this long unless they fill a page or the guest waits for them.
/// Otherwise a steady trickle of results would cost the manager a commit for each.
const JOURNAL_PAUSE: Duration = Duration::from_millis(10);
/// The least time between two reports of progress.
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);

/// Runs until the session fails for good, and then tells the guest why.
pub async fn drive(shared: Arc<SharedSession>) {
    let Err(refusal) = tokio::select! {
        failed = connect_to_manager(&shared) => failed,
        failed = store_journal(&shared) => failed,
        failed = send_heartbeats(&shared) => failed,
        failed = send_progress(&shared) => failed,
    };
    shared.fail(refusal);
}

async fn connect_to_manager(shared: &Arc<SharedSession>) -> Result<Infallible> {
    let mut nodes = NodeStreams::default();
    loop {
        let Err(refusal) = talk_to_manager(shared, &mut nodes).await;
        if !refusal.is_transient() {
            return Err(refusal);
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn talk_to_manager(
    shared: &Arc<SharedSession>,
    nodes: &mut NodeStreams,
) -> Result<Infallible> {
    let mut stream = shared.daemon.manager().dial().await?;
    let resumed = stream.call(shared.update(SessionState::restate)).await?;
    shared.update(|state| state.resume(resumed));

    let Stream { mut reader, mut writer } = stream;
    let reading = async {
        loop {
            let frames = reader.receive_batch(BATCH).await?;
            for frame in &frames {
                if let ToMaster::NodeAccess(access) = frame {
                    nodes.update_access(shared, access.clone());
                }
            }
            let now = Instant::now();
            shared.update(|state| {
                frames.into_iter().for_each(|frame| state.handle_manager_message(frame, now));
                state.inbox.check()
            })?;
        }
    };
    let writing = async {
        loop {
            shared.until(SessionState::has_manager_messages).await?;
            shared
                .update(SessionState::take_manager_messages)
                .iter()
                .try_for_each(|frame| writer.queue(frame))?;
            writer.flush().await?;
        }
    };
    tokio::select! { broken = reading => broken, broken = writing => broken }
}

/// The Tokio task that keeps a stream to each node to which the master has been given access.
#[derive(Default)]
struct NodeStreams {
    access: FxHashMap<NodeName, watch::Sender<NodeAccess>>,
    tasks: JoinSet<()>,
}

impl NodeStreams {
    fn update_access(&mut self, shared: &Arc<SharedSession>, access: NodeAccess) {
        let node = access.node.name.clone();
        if let Some(known) = self.access.get(&node) {
            known.send_replace(access);
        } else {
            let (sender, access) = watch::channel(access);
            self.tasks.spawn(connect_to_node(shared.clone(), access, shared.route(node.clone())));
            self.access.insert(node, sender);
        }
    }
}

/// Keeps a stream to a node while there is need of one. New access replaces the stream at once:
/// the node may have restarted, which the old stream would not notice.
async fn connect_to_node(
    shared: Arc<SharedSession>,
    mut latest: watch::Receiver<NodeAccess>,
    mut frames: mpsc::UnboundedReceiver<Vec<ToLease>>,
) {
    loop {
        let access = latest.borrow_and_update().clone();
        let attempt = async {
            let Err(refusal) = talk_to_node(&shared, &access, &mut frames).await;
            tracing::debug!(node = %access.node.name, "a master lost its stream: {refusal}");
            sleep(RETRY_PAUSE).await;
        };
        tokio::select! {
            () = attempt => {}
            changed = latest.changed() => if changed.is_err() { return },
        }
    }
}

async fn talk_to_node(
    shared: &SharedSession,
    access: &NodeAccess,
    frames: &mut mpsc::UnboundedReceiver<Vec<ToLease>>,
) -> Result<Infallible> {
    let node = &access.node.name;
    // Frames that waited for a stream are dropped, since restating covers them.
    let in_use = shared.update(|state| {
        while frames.try_recv().is_ok() {}
        state.containers.uses(node)
    });
    if !in_use {
        frames.recv().await;
    }
    let mut stream = shared.daemon.node(access.node.clone()).dial().await?;
    stream.call(OpenSession(access.token.clone())).await?;
    shared.update(|state| {
        while frames.try_recv().is_ok() {}
        state.containers.restate(node);
    });

    let Stream { mut reader, mut writer } = stream;
    let reading = async {
        loop {
            let frames = reader.receive_batch(BATCH).await?;
            shared.update(|state| {
                frames.into_iter().for_each(|it| state.handle_node_message(node, it))
            });
            shared.until(|state| state.inbox.has_room()).await?;
        }
    };
    let writing = async {
        let mut lists = Vec::new();
        while frames.recv_many(&mut lists, BATCH).await > 0 {
            lists.drain(..).flatten().try_for_each(|frame| writer.queue(&frame))?;
            writer.flush().await?;
        }
        std::future::pending().await
    };
    tokio::select! { broken = reading => broken, broken = writing => broken }
}

/// Packs one batch at a time, each from whatever gathered while the last was made durable.
async fn store_journal(shared: &SharedSession) -> Result<Infallible> {
    let (manager, app) = (shared.daemon.manager(), Some(shared.attempt.app));
    loop {
        shared.until(|state| state.journal.has_page()).await?;
        let entries = shared.update(|state| state.journal.take_page());
        let (tally, packed) = (Tally::of(&entries), codec::pack(&entries));
        let summary = BatchSummary::of(&entries);
        drop(entries);
        match retry_transient(|| blob::publish(&manager, app, packed.clone(), bounds::INLINE_BYTES))
            .await
        {
            Ok(page) => shared.update(|state| state.journal.packed(Batch { page, tally, summary })),
            Err(refusal) => {
                shared.update(|state| state.lose_journal(&refusal));
                shared.until(SessionState::is_durable).await?;
                return Err(refusal);
            }
        }
        timeout(JOURNAL_PAUSE, shared.until(|state| state.journal.is_urgent())).await.ok();
    }
}

async fn send_heartbeats(shared: &SharedSession) -> Result<Infallible> {
    shared.until(SessionState::has_resumed).await?;
    loop {
        sleep(shared.update(|state| state.tick(Instant::now()))).await;
    }
}

async fn send_progress(shared: &SharedSession) -> Result<Infallible> {
    loop {
        shared.until(SessionState::has_progressed).await?;
        shared.update(SessionState::pass_on_progress);
        sleep(PROGRESS_PAUSE).await;
    }
}
