//! The way to the active manager, for every part of the daemon that has something to tell it.

use creel_model::wire::node::FromNode;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

/// Holds the sender of the current session with the manager, if one is open.
#[derive(Default)]
pub struct Uplink(Mutex<Option<UnboundedSender<FromNode>>>);

impl Uplink {
    pub fn set(&self, sender: Option<UnboundedSender<FromNode>>) {
        *self.0.lock() = sender;
    }

    pub fn sender(&self) -> Option<UnboundedSender<FromNode>> {
        self.0.lock().clone()
    }

    /// A message is dropped while no session is open. The next registration restates what matters.
    pub fn send(&self, message: FromNode) {
        if let Some(sender) = &*self.0.lock() {
            sender.send(message).ok();
        }
    }
}
