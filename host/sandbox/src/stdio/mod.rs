//! What can stand behind a guest's standard streams.

mod logs;
mod on_demand;
mod pipe;
pub(crate) mod streams;

pub use self::logs::{LogContent, StdStream, TaskLogs};
pub use self::{on_demand::OnDemandStdin, pipe::GuestPipe, streams::InputReader};
