//! The calls that other daemons make on this one: masters' sessions, fetches of kept outputs and
//! large inputs, and the manager's requests for a running task's log.

use std::{sync::Arc, time::Duration};

use creel_auth::Member;
use creel_model::wire::{NodeCall, node::Tail, runner::ToRunner};
use creel_model::{Result, refusal, refuse};
use creel_net::Connection;
use creel_rpc::Stream;
use tokio::sync::oneshot;

use crate::{daemon::Daemon, feed, master_session, shuffle};

/// How long a reader of a log waits for the runner to call back.
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(5);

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
                Ok(NodeCall::OpenSession(open)) => {
                    master_session::serve(&shared, *open, key, &mut stream).await
                }
                Ok(NodeCall::Tail(read)) if is_manager => tail(&shared, *read, &mut stream).await,
                Ok(NodeCall::Tail(_)) => Err(refusal!(Denied, "logs are read through the manager")),
                Ok(NodeCall::Fetch(fetch)) => {
                    shuffle::serve(&shared, *fetch, key, &mut stream).await
                }
                Ok(NodeCall::FetchBlob(fetch)) => {
                    feed::serve(&shared, *fetch, key, &mut stream.writer).await
                }
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = served {
                stream.writer.refuse(refusal).await;
            }
        });
    }
}

/// Has the application's runner call back, and connects that call to the reader.
async fn tail(daemon: &Daemon, Tail(read): Tail, reader: &mut Stream) -> Result<()> {
    let (number, (sender, answer)) = (u64::from_ne_bytes(creel_os::random()), oneshot::channel());
    {
        let mut state = daemon.state.lock();
        let running = state.containers.running().find(|held| held.attempt.app == read.app);
        let Some(user) = running.map(|container| container.user.clone()) else {
            refuse!(NotFound, "{} has nothing running on node {}", read.app, daemon.name);
        };
        state.log_readers.insert(number, sender);
        state.runners.send(&user, ToRunner::Tail(number, read));
    }
    let answer = tokio::time::timeout(CALLBACK_TIMEOUT, answer).await;
    daemon.state.lock().log_readers.remove(&number);
    let Ok(Ok(answer)) = answer else { refuse!(Unavailable, "the runner did not answer") };
    reader.splice(answer).await.ok();
    Ok(())
}
