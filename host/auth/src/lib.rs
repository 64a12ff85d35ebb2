//! Who is who: keys, certificates, tokens and tickets.
//!
//! Nothing here does I/O or reads a clock, and nothing here knows what a member may do.

mod identity;
mod ticket;
pub mod token;

pub use self::{identity::*, ticket::*};
