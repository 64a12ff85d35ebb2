//! The long streams from nodes and masters.

use creel_model::wire::master::{FromMaster, Resume};
use creel_model::wire::node::{Register, ToNode};
use creel_model::{Result, bounds};
use creel_rpc::{Stream, Writer};
use serde::Serialize;
use tokio::sync::mpsc;

use super::Visit;
use crate::{active::Session, cluster::SessionId, lanes::Pace};

/// How many messages are taken under the cluster's lock at a time.
const BATCH: usize = 256;
/// Messages a second from one master. Further ones wait.
const MASTER_RATE: u32 = 200_000;

impl Visit<'_> {
    pub async fn node_session(&self, register: Register, stream: &mut Stream) -> Result<()> {
        let (name, key) = (self.as_node(|_, name| Ok(name.clone()))?, self.caller.key());
        let (sender, outbox) = mpsc::unbounded_channel();
        let session = Session::Node(sender, self.caller.connection()?.clone());
        let (id, registered) = self.active.open_session(session, |cluster, id| {
            cluster.check_node_key(&name, key).map(|()| cluster.register(&name, key, id, register))
        })?;
        let hear = async {
            while let Ok(messages) = stream.reader.receive_batch(BATCH).await {
                self.active.with(|c| messages.into_iter().for_each(|m| c.hear_node(&name, id, m)));
            }
        };
        let is_receipt = |message: &ToNode| matches!(message, ToNode::Acknowledge(_));
        self.converse(&mut stream.writer, registered, outbox, is_receipt, hear).await;
        self.active.close_session(id, |cluster| cluster.node_disconnected(&name, id));
        Ok(())
    }

    pub async fn master_session(&self, resume: Resume, stream: &mut Stream) -> Result<()> {
        self.as_node(|_, _| Ok(()))?;
        let (sender, outbox) = mpsc::unbounded_channel();
        let (id, (attempt, resumed)) =
            self.active.open_session(Session::Master(sender), |c, id| {
                c.resume(self.caller.key(), id, resume)
            })?;
        let hear = async {
            let pace = Pace::default();
            while let Ok(messages) = stream.reader.receive_batch(BATCH).await {
                pace.wait(messages.len(), MASTER_RATE).await;
                messages.iter().for_each(|message| self.pass_on_answer(id, message));
                let _lane = self.caller.host.lanes.users.lock().await;
                self.active
                    .with(|c| messages.into_iter().for_each(|m| c.hear_master(attempt, id, m)));
            }
        };
        self.converse(&mut stream.writer, resumed, outbox, |_| false, hear).await;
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

    /// Replies, and then speaks and listens until either side stops.
    async fn converse<T: Serialize>(
        &self,
        writer: &mut Writer,
        reply: impl Serialize,
        mut outbox: mpsc::UnboundedReceiver<T>,
        can_linger: impl Fn(&T) -> bool,
        hear: impl Future<Output = ()>,
    ) {
        if self.active.saved().await.is_ok() && writer.reply(reply).await.is_ok() {
            tokio::select! {
                () = hear => {}
                _ = writer.forward_lazily(&mut outbox, can_linger) => {}
            }
        }
    }
}
