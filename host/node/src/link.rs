//! The node's session with the active manager.

use std::{convert::Infallible, sync::Arc, time::Duration};

use creel_auth::Member;
use creel_model::wire::node::{FromNode, Register, ToNode};
use creel_model::{Code, Refusal, RefusalKind, Result, wire::NodeAddress};
use creel_rpc::{Dial, Reader, Stream};
use tokio::sync::{mpsc, watch};

use crate::{daemon::Daemon, sessions};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a node that is ending its tasks waits for the manager to hear of it.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub enum LinkState {
    Starting,
    Registered,
    Rejected(Refusal),
}

/// Registers, and registers again whenever the session breaks.
pub async fn keep(daemon: Arc<Daemon>, report: watch::Sender<LinkState>) {
    let mut last_trouble = None;
    loop {
        let Err(trouble) = session(&daemon, &report).await;
        daemon.state.lock().manager = None;
        if daemon.ending.is_cancelled() {
            return;
        }
        if trouble.kind == RefusalKind::Denied {
            report.send_replace(LinkState::Rejected(trouble));
            return std::future::pending().await;
        }
        if last_trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
            tracing::warn!("waiting for the manager: {trouble}");
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn session(daemon: &Arc<Daemon>, report: &watch::Sender<LinkState>) -> Result<Infallible> {
    let connection =
        daemon.managers.connection().await.map_err(|trouble| match *report.borrow() {
            // Only the cluster's own manager can dismiss a node, not a stranger at its address.
            LinkState::Registered => trouble.of_kind(RefusalKind::Unavailable),
            _ => trouble,
        })?;
    let mut stream = connection.dial().await?;
    let vitals = daemon.vitals();
    let register = daemon.step(|state, _| Register {
        offer: daemon.offer.clone(),
        vitals,
        containers: state.containers.register(),
        apps: state.containers.apps().chain(daemon.cache.apps()).chain(state.kept.apps()).collect(),
        kept: state.kept.apps(),
    });
    let registered = stream.call(register).await?;

    let (sender, mut outbox) = mpsc::unbounded_channel();
    daemon.step(|state, now| {
        state.manager = Some(sender);
        // An output may have been kept while the manager was answering.
        state.kept.apps().into_iter().for_each(|app| state.tell_manager(FromNode::Kept(app, 0)));
        state.containers.registered(registered, now);
    });
    daemon.new_terms.notify_waiters();
    report.send_replace(LinkState::Registered);
    tracing::info!(manager = %connection.remote_address(), "registered");

    let Stream { reader, mut writer } = stream;
    tokio::select! {
        Err(trouble) = hear(daemon, reader) => Err(trouble),
        Err(trouble) = writer.forward_lazily(&mut outbox, |m| matches!(m, FromNode::Started(_))) => Err(trouble),
        never = beat(daemon) => match never {},
        () = sessions::serve(daemon.clone(), connection.clone()) => Err(connection.closed().await),
    }
}

async fn hear(daemon: &Arc<Daemon>, mut reader: Reader) -> Result<Infallible> {
    loop {
        let message = reader.receive().await?;
        if let ToNode::Probe(other) = &message {
            daemon.spawn(probe(daemon.clone(), other.clone()));
        }
        let new_terms = matches!(message, ToNode::Terms(_));
        daemon.step(|state, now| {
            // The manager's own launch is all the authority that its program needs.
            if let ToNode::Launch(launch) = &message
                && let Code::Blob(program) = launch.template.program.code
            {
                let app = launch.container.attempt.app;
                state.authorized.entry(app).or_default().insert(program.hash);
            }
            state.containers.hear(message, now);
        });
        if new_terms {
            daemon.new_terms.notify_waiters();
        }
    }
}

async fn probe(daemon: Arc<Daemon>, NodeAddress { name, address }: NodeAddress) {
    let tried = daemon.endpoint.connect(&address.to_string(), &Member::Node(name.clone())).await;
    let failure = tried.map(|connection| connection.close("it was a probe")).err();
    daemon.state.lock().tell_manager(FromNode::Probed(name, failure.map(|why| why.cause().into())));
}

async fn beat(daemon: &Daemon) -> Infallible {
    loop {
        tokio::time::sleep(daemon.heartbeat()).await;
        send_heartbeat(daemon);
    }
}

pub fn send_heartbeat(daemon: &Daemon) {
    let vitals = daemon.vitals();
    daemon.state.lock().tell_manager(FromNode::Heartbeat(vitals));
}

/// Tells the manager that the node is going, so that its work moves at once and not at its expiry.
/// The manager answers by closing the session.
pub async fn leave(daemon: &Daemon) {
    let Some(manager) = daemon.state.lock().manager.clone() else { return };
    manager.send(FromNode::Leaving).ok();
    tokio::time::timeout(FAREWELL, manager.closed()).await.ok();
}
