//! The node's session with the active manager.

use std::time::{Duration, Instant};
use std::{convert::Infallible, sync::Arc};

use creel_auth::Member;
use creel_model::wire::node::{FromNode, Register, ToNode};
use creel_model::{Code, Refusal, RefusalKind, Result, wire::NodeAddress};
use creel_rpc::{Dial, Reader, Stream};
use tokio::sync::{mpsc, watch};

use crate::{daemon::Daemon, lifespan::Lifespan, peers, uplink::Uplink};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a node that is ending its tasks waits for the manager to hear of it.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub enum LinkState {
    Starting,
    Registered,
    Rejected(Refusal),
}

/// Registers, and registers again whenever the session breaks.
pub async fn stay_registered(daemon: Arc<Daemon>, report: watch::Sender<LinkState>) {
    let mut last_error = None;
    let mut last_contact = Instant::now();
    loop {
        let Err(error) = session(&daemon, &report).await;
        if daemon.uplink.sender().is_some() {
            last_contact = Instant::now();
        }
        daemon.uplink.set(None);
        if daemon.ending.is_cancelled() {
            return;
        }
        // Nobody else would end a pool's node whose manager is gone for good.
        let is_orphan = daemon.options.pool_node().is_some()
            && last_contact.elapsed() > daemon.options.orphan_limit;
        if error.kind == RefusalKind::Denied || is_orphan {
            report.send_replace(LinkState::Rejected(error));
            return std::future::pending().await;
        }
        if last_error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!("waiting for the manager: {error}");
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn session(daemon: &Arc<Daemon>, report: &watch::Sender<LinkState>) -> Result<Infallible> {
    let connection =
        daemon.managers.connection().await.map_err(|error| match *report.borrow() {
            // A failed handshake may be with a stranger at the manager's address, so it is no rejection.
            LinkState::Registered => error.of_kind(RefusalKind::Unavailable),
            _ => error,
        })?;
    let mut stream = connection.dial().await?;
    let vitals = daemon.health.vitals();
    let register = daemon.step(|state, _| Register {
        offer: daemon.offer.clone(),
        vitals,
        containers: state.containers.register(),
        apps: state.containers.apps().chain(daemon.cache.apps()).chain(state.kept.apps()).collect(),
        kept: state.kept.apps(),
        time_limit: daemon.options.lifespan.map(Lifespan::for_manager),
    });
    let registered = stream.call(register).await?;

    let (sender, mut outbox) = mpsc::unbounded_channel();
    daemon.step(|state, now| {
        daemon.uplink.set(Some(sender));
        // An output may have been kept while the manager was answering.
        state.kept.apps().into_iter().for_each(|app| daemon.uplink.send(FromNode::Kept(app, 0)));
        state.containers.registered(registered, now);
    });
    daemon.new_terms.notify_waiters();
    report.send_replace(LinkState::Registered);
    tracing::info!(manager = %connection.remote_address(), "registered");

    let Stream { reader, mut writer } = stream;
    tokio::select! {
        Err(error) = handle_messages(daemon, reader) => Err(error),
        Err(error) = writer.forward_lazily(&mut outbox, |m| matches!(m, FromNode::Started(_))) => Err(error),
        never = send_heartbeats(daemon) => match never {},
        () = peers::serve(daemon.clone(), connection.clone()) => Err(connection.closed().await),
    }
}

async fn handle_messages(daemon: &Arc<Daemon>, mut reader: Reader) -> Result<Infallible> {
    loop {
        let message = reader.receive().await?;
        if let ToNode::Probe(other) = &message {
            daemon.spawn(probe(daemon.clone(), other.clone()));
        }
        let new_terms = matches!(message, ToNode::Terms(_));
        daemon.step(|state, now| {
            // The manager launched this program itself, so there is no need to ask whether it may be read.
            if let ToNode::Launch(launch) = &message
                && let Code::Blob(program) = launch.template.program.code
            {
                let app = launch.container.attempt.app;
                state.authorized.entry(app).or_default().insert(program.hash);
            }
            state.containers.handle_message(message, now);
        });
        if new_terms {
            daemon.new_terms.notify_waiters();
        }
    }
}

async fn probe(daemon: Arc<Daemon>, NodeAddress { name, address }: NodeAddress) {
    let tried = daemon.endpoint.connect(&address.to_string(), &Member::Node(name.clone())).await;
    let failure = tried.map(|connection| connection.close("it was a probe")).err();
    daemon.uplink.send(FromNode::Probed(name, failure.map(|why| why.cause().into())));
}

async fn send_heartbeats(daemon: &Daemon) -> Infallible {
    loop {
        tokio::time::sleep(daemon.heartbeat_interval()).await;
        daemon.health.send_heartbeat();
    }
}

/// Tells the manager that the node is going, so that its work moves at once and not at its expiry.
/// The manager answers by closing the session.
pub async fn leave(uplink: &Uplink) {
    let Some(manager) = uplink.sender() else { return };
    manager.send(FromNode::Leaving).ok();
    tokio::time::timeout(LEAVE_TIMEOUT, manager.closed()).await.ok();
}
