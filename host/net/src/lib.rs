//! How Creel's processes reach and recognise each other.
//!
//! Every connection is QUIC with mutual TLS; there is no other mode. This crate knows who a peer
//! is, and nothing of what it may do.

mod address;
mod credentials;
mod endpoint;
mod home;
mod local;
mod managers;
mod pool;
mod tls;

pub use self::{
    address::*, credentials::*, endpoint::*, home::*, local::LocalListener, managers::*, pool::*,
};
