//! What other daemons ask of this one: masters' sessions, kept outputs, and the manager's log readers.

use std::{sync::Arc, time::Duration};

use creel_auth::Member;
use creel_model::token::NodeClaims;
use creel_model::wire::lease::{FromLease, OpenSession, ToLease};
use creel_model::wire::{NodeCall, node::Tail, runner::ToRunner};
use creel_model::{Hash, Result, Time, refusal, refuse};
use creel_net::Connection;
use creel_rpc::{Reader, Stream};
use tokio::sync::{mpsc, oneshot};

use crate::containers::named_in;
use crate::daemon::{Daemon, State};
use crate::{services::Gate, shuffle};

/// How long a token may wait for the manager's word that makes it good, and a reader for a runner.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn listen(daemon: Arc<Daemon>) {
    let endpoint = daemon.endpoint.clone();
    endpoint.accept(move |connection| serve(daemon.clone(), connection)).await;
}

/// Serves the streams that the far end of `connection` opens.
pub async fn serve(daemon: Arc<Daemon>, connection: Connection) {
    let Ok(member @ (Member::Manager | Member::Node(_))) = &connection.peer().member else {
        return connection.close("a node speaks only to managers and nodes");
    };
    let (is_manager, key) = (*member == Member::Manager, connection.peer().key.hash());
    while let Some(mut stream) = connection.accept().await {
        let shared = daemon.clone();
        daemon.spawn(async move {
            let served = match stream.reader.receive().await {
                Ok(NodeCall::OpenSession(open)) => session(&shared, *open, key, &mut stream).await,
                Ok(NodeCall::Tail(read)) if is_manager => tail(&shared, *read, &mut stream).await,
                Ok(NodeCall::Tail(_)) => Err(refusal!(Denied, "logs are read through the manager")),
                Ok(NodeCall::Fetch(fetch)) => {
                    shuffle::serve(&shared, *fetch, key, &mut stream).await
                }
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = served {
                stream.writer.refuse(refusal).await;
            }
        });
    }
}

/// Serves one master, whose hosting node has the key `holder`. An error means it was not let in.
pub async fn session(
    daemon: &Arc<Daemon>,
    OpenSession(token): OpenSession,
    holder: Hash,
    Stream { reader, writer }: &mut Stream,
) -> Result<()> {
    let claims = patiently(daemon, |state, now| state.containers.open(&token, holder, now)).await?;
    writer.reply(()).await?;

    let (sender, mut outbox) = mpsc::unbounded_channel();
    let own = sender.downgrade();
    {
        let mut state = daemon.state.lock();
        state.sessions.insert(claims.attempt, (claims.user.clone(), sender));
        state.tell_runner(&claims.user, ToRunner::Repeat(claims.attempt));
    }
    // Either ends the session: the outbox closes when a newer one takes its place.
    tokio::select! {
        _ = obey(daemon, &claims, holder, reader, &own) => {}
        _ = writer.forward(&mut outbox) => {}
    }
    drop(outbox);
    let sessions = &mut daemon.state.lock().sessions;
    if sessions.get(&claims.attempt).is_some_and(|(_, sender)| sender.is_closed()) {
        sessions.remove(&claims.attempt);
    }
    Ok(())
}

async fn obey(
    daemon: &Arc<Daemon>,
    claims: &NodeClaims,
    holder: Hash,
    reader: &mut Reader,
    answers: &mpsc::WeakUnboundedSender<FromLease>,
) -> Result<()> {
    let answer = |frame| drop(answers.upgrade().map(|answers| answers.send(frame)));
    let pass_on = |packet| {
        daemon.state.lock().tell_runner(&claims.user, ToRunner::Packet(claims.attempt, packet));
    };
    let mut gate = Gate::default();
    loop {
        let message = tokio::select! {
            biased;
            Some((container, metadata, held)) = gate.opened() => {
                answer(FromLease::Started(container, metadata));
                held.into_iter().for_each(pass_on);
                continue;
            }
            message = reader.next() => message?,
        };
        match message {
            Some(ToLease::Packet(packet)) => gate.pass(packet).into_iter().for_each(pass_on),
            Some(ToLease::Start(token)) => {
                let start =
                    |state: &mut State, now| state.containers.start(claims, &token, holder, now);
                if let Err(refusal) = patiently(daemon, start).await {
                    answer(FromLease::Refused(named_in(&token)?, refusal));
                } else if let Some(services) = &daemon.state.lock().services {
                    gate.close(named_in(&token)?, services);
                }
            }
            None => return Ok(()),
        }
    }
}

/// A token can get here before the manager's word that makes it good, so wait a little for that.
pub async fn patiently<T>(
    daemon: &Arc<Daemon>,
    check: impl Fn(&mut State, Time) -> Result<T>,
) -> Result<T> {
    loop {
        let news = daemon.new_terms.notified();
        match daemon.step(&check) {
            Err(early) if early.is_transient() => {
                tokio::time::timeout(PATIENCE, news).await.map_err(|_| early)?;
            }
            verdict => return verdict,
        }
    }
}

/// Has the application's runner call back, and joins that call to the reader.
async fn tail(daemon: &Daemon, Tail(read): Tail, reader: &mut Stream) -> Result<()> {
    let (number, (sender, answer)) = (u64::from_ne_bytes(creel_os::random()), oneshot::channel());
    {
        let mut state = daemon.state.lock();
        let running = state.containers.running().find(|held| held.attempt.app == read.app);
        let Some(user) = running.map(|container| container.user.clone()) else {
            refuse!(NotFound, "{} has nothing running on node {}", read.app, daemon.name);
        };
        state.tails.insert(number, sender);
        state.tell_runner(&user, ToRunner::Tail(number, read));
    }
    let answer = tokio::time::timeout(PATIENCE, answer).await;
    daemon.state.lock().tails.remove(&number);
    let Ok(Ok(answer)) = answer else { refuse!(Unavailable, "the runner did not answer") };
    reader.splice(answer).await.ok();
    Ok(())
}
