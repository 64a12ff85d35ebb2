//! Users' questions about running tasks. The manager does not know those, so it asks the nodes.

use std::time::Duration;

use creel_model::wire::node::{Inspect, Tail};
use creel_model::wire::user::{ListRunning, LogOf, ReadLog};
use creel_model::{NodeTasks, Result, refuse};
use creel_rpc::{Calls, Stream};
use futures::{StreamExt, future::select_ok, stream};
use tokio::time::timeout;

use super::RequestContext;

/// A node that takes longer is left out, so that one which has hung holds up nobody's view.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How many nodes are asked at a time.
const CONCURRENT_NODES: usize = 64;

impl RequestContext<'_> {
    pub async fn read_log(&self, read: ReadLog, stream: &mut Stream) -> Result<()> {
        let only_first = matches!(read.of, LogOf::Attempt(_));
        let sources =
            self.as_user_unsaved(|c, user| c.nodes_of(user, read.app, only_first)).await?;
        let nodes: Vec<_> =
            sources.iter().filter_map(|(_, id)| self.active.node_connection(*id)).collect();
        let asks = nodes.iter().map(|node| Box::pin(node.open(Tail(read.clone()))));
        let found = match nodes.is_empty() {
            true => None,
            false => timeout(ANSWER_TIMEOUT, select_ok(asks)).await.ok().and_then(Result::ok),
        };
        let Some(((start, node), _)) = found else { refuse!(NotFound, "that is not running now") };
        stream.writer.reply(start).await?;
        stream.splice(node).await.ok();
        Ok(())
    }

    pub async fn list_running(&self, list: ListRunning, stream: &mut Stream) -> Result<()> {
        let ListRunning { app, node: only } = list;
        let mut nodes = self.as_user_unsaved(|c, user| c.nodes_of(user, app, false)).await?;
        nodes.retain(|(node, _)| only.as_ref().is_none_or(|only| only == node));
        stream.writer.reply(()).await?;
        let ask = |(node, session)| async move {
            let connection = self.active.node_connection(session)?;
            let answer = timeout(ANSWER_TIMEOUT, connection.call(Inspect(app)));
            Some(NodeTasks { node, tasks: answer.await.ok()?.ok()? })
        };
        let mut answers = stream::iter(nodes).map(ask).buffer_unordered(CONCURRENT_NODES);
        while let Some(answer) = answers.next().await {
            if let Some(tasks) = answer {
                stream.writer.send(&tasks).await?;
            }
        }
        Ok(())
    }
}
