//! A master's session with this node: it starts containers with its tokens, and exchanges packets
//! with them through the user's runner.

use creel_model::token::NodeClaims;
use creel_model::wire::lease::{FromLease, OpenSession, ToLease};
use creel_model::{Hash, Result, wire::runner::ToRunner};
use creel_rpc::{Reader, Stream};
use tokio::sync::mpsc;

use crate::containers::{Containers, named_in};
use crate::{daemon::Daemon, services::Gate};

/// Serves one master, whose hosting node has the key `holder`. An error means that the session did
/// not open, as when the master's token is refused.
pub async fn serve(
    daemon: &Daemon,
    OpenSession(token): OpenSession,
    holder: Hash,
    Stream { reader, writer }: &mut Stream,
) -> Result<()> {
    let claims = daemon.check_token(|containers, now| containers.open(&token, holder, now)).await?;
    writer.reply(()).await?;

    let (sender, mut outbox) = mpsc::unbounded_channel();
    let own = sender.downgrade();
    {
        let mut state = daemon.state.lock();
        state.sessions.insert(claims.attempt, (claims.user.clone(), sender));
        state.runners.send(&claims.user, ToRunner::Repeat(claims.attempt));
    }
    // The session ends when the master hangs up, or when a newer session replaces its sender.
    tokio::select! {
        _ = handle_messages(daemon, &claims, holder, reader, &own) => {}
        _ = writer.forward(&mut outbox) => {}
    }
    drop(outbox);
    let sessions = &mut daemon.state.lock().sessions;
    if sessions.get(&claims.attempt).is_some_and(|(_, sender)| sender.is_closed()) {
        sessions.remove(&claims.attempt);
    }
    Ok(())
}

async fn handle_messages(
    daemon: &Daemon,
    claims: &NodeClaims,
    holder: Hash,
    reader: &mut Reader,
    answers: &mpsc::WeakUnboundedSender<FromLease>,
) -> Result<()> {
    let answer = |frame| drop(answers.upgrade().map(|answers| answers.send(frame)));
    let pass_on = |packet| {
        daemon.state.lock().runners.send(&claims.user, ToRunner::Packet(claims.attempt, packet));
    };
    // The gate holds a new container's commands until the node's auxiliary services have answered.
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
                let start = |containers: &mut Containers, now| {
                    containers.start(claims, &token, holder, now)
                };
                if let Err(refusal) = daemon.check_token(start).await {
                    answer(FromLease::Refused(named_in(&token)?, refusal));
                } else if let Some(services) = daemon.services.get() {
                    gate.close(named_in(&token)?, &services.lock());
                }
            }
            None => return Ok(()),
        }
    }
}
