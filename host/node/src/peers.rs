//! The calls that other daemons make on this one: masters' sessions, fetches of kept outputs and
//! large inputs, and the manager's questions about running tasks.

use std::{sync::Arc, time::Duration};

use creel_auth::Member;
use creel_model::wire::{NodeCall, runner::Question, runner::ToRunner};
use creel_model::{Result, refusal, refuse};
use creel_net::Connection;
use creel_rpc::Stream;
use tokio::sync::oneshot;

use crate::{daemon::Daemon, feed, master_session, shuffle};

/// How long a question waits for the runner to call back.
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
                Ok(NodeCall::Tail(_) | NodeCall::Inspect(_)) if !is_manager => {
                    Err(refusal!(Denied, "running tasks are read through the manager"))
                }
                Ok(NodeCall::Tail(read)) => ask(&shared, Question::Tail(read.0), &mut stream).await,
                Ok(NodeCall::Inspect(app)) => {
                    ask(&shared, Question::Inspect(app.0), &mut stream).await
                }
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
async fn ask(daemon: &Daemon, question: Question, reader: &mut Stream) -> Result<()> {
    let app = question.app();
    let (number, (sender, answer)) = (u64::from_ne_bytes(creel_os::random()), oneshot::channel());
    {
        let mut state = daemon.state.lock();
        let running = state.containers.running().find(|held| held.attempt.app == app);
        let Some(user) = running.map(|container| container.user.clone()) else {
            refuse!(NotFound, "{app} has nothing running on node {}", daemon.name);
        };
        state.askers.insert(number, sender);
        state.runners.send(&user, ToRunner::Ask(number, question));
    }
    let answer = tokio::time::timeout(CALLBACK_TIMEOUT, answer).await;
    daemon.state.lock().askers.remove(&number);
    let Ok(Ok(answer)) = answer else { refuse!(Unavailable, "the runner did not answer") };
    reader.splice(answer).await.ok();
    Ok(())
}
