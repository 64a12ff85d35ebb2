//! The long streams from nodes and masters.

use creel_model::wire::master::{FromMaster, Resume};
use creel_model::wire::node::{Register, ToNode};
use creel_model::{Result, bounds};
use creel_rpc::{Stream, Writer};
use serde::Serialize;
use tokio::sync::mpsc;

use super::RequestContext;
use crate::{active::SessionSender, cluster::SessionId, rate_limits::Pacer};

/// How many messages are taken under the cluster's lock at a time.
const BATCH: usize = 256;
/// How many messages a second are taken from one master. Further ones wait.
const MASTER_RATE: u32 = 200_000;

impl RequestContext<'_> {
    pub async fn node_session(&self, register: Register, stream: &mut Stream) -> Result<()> {
        let (name, key) = (self.as_node(|_, name| Ok(name.clone()))?, self.caller.key());
        let (sender, outbox) = mpsc::unbounded_channel();
        let session = SessionSender::Node(sender, self.caller.connection()?.clone());
        let (id, registered) = self.active.open_session(session, |cluster, id| {
            cluster.check_node_key(&name, key).map(|()| cluster.register(&name, key, id, register))
        })?;
        let receive = async {
            while let Ok(messages) = stream.reader.receive_batch(BATCH).await {
                self.active.with(|c| {
                    messages.into_iter().for_each(|m| c.handle_node_message(&name, id, m))
                });
            }
        };
        let is_receipt = |message: &ToNode| matches!(message, ToNode::Acknowledge(_));
        self.run_session(&mut stream.writer, registered, outbox, is_receipt, receive).await;
        self.active.close_session(id, |cluster| cluster.node_disconnected(&name, id));
        Ok(())
    }

    pub async fn master_session(&self, resume: Resume, stream: &mut Stream) -> Result<()> {
        self.as_node(|_, _| Ok(()))?;
        let (sender, outbox) = mpsc::unbounded_channel();
        let (id, (attempt, resumed)) =
            self.active.open_session(SessionSender::Master(sender), |c, id| {
                c.resume(self.caller.key(), id, resume)
            })?;
        let receive = async {
            let pacer = Pacer::new(MASTER_RATE);
            while let Ok(messages) = stream.reader.receive_batch(BATCH).await {
                pacer.wait(messages.len() as u32).await;
                messages.iter().for_each(|message| self.pass_on_answer(id, message));
                let _first_in_line = self.caller.process.rate_limits.user_queue.lock().await;
                self.active.with(|c| {
                    messages.into_iter().for_each(|m| c.handle_master_message(attempt, id, m))
                });
            }
        };
        self.run_session(&mut stream.writer, resumed, outbox, |_| false, receive).await;
        self.active.close_session(id, |cluster| cluster.master_disconnected(attempt.app, id));
        self.active.calls.lock().retain(|(session, _), _| *session != id);
        Ok(())
    }

    fn pass_on_answer(&self, session: SessionId, message: &FromMaster) {
        if let FromMaster::Answer { call, message } = message
            && let Some(caller) = self.active.calls.lock().remove(&(session, *call))
        {
            caller.send(message.slice(..message.len().min(bounds::CALL_BYTES))).ok();
        }
    }

    /// Replies, and then sends and receives until either side stops. A message for which `can_wait`
    /// is true may be held back briefly, to leave with the next one.
    async fn run_session<T: Serialize>(
        &self,
        writer: &mut Writer,
        reply: impl Serialize,
        mut outbox: mpsc::UnboundedReceiver<T>,
        can_wait: impl Fn(&T) -> bool,
        receive: impl Future<Output = ()>,
    ) {
        if self.active.saved().await.is_ok() && writer.reply(reply).await.is_ok() {
            tokio::select! {
                () = receive => {}
                _ = writer.forward_lazily(&mut outbox, can_wait) => {}
            }
        }
    }
}
