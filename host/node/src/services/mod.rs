//! The auxiliary services that an operator adds to a node. With none, nothing is kept or queued.

mod events;
mod gate;
mod supervisor;

pub use self::{events::Services, gate::Gate, supervisor::ServiceSupervisor};
