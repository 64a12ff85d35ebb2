//! Frames, calls and blob transfers over any byte stream.
//!
//! This crate does not know how a stream is made or who is at its other end. `creel-net` makes
//! streams from QUIC, and a runner has a Unix socket to its node.

pub mod blob;
mod local;
pub mod ranges;
pub mod shared;
mod stream;

pub use self::stream::*;
