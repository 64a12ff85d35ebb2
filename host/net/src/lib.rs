//! How Creel's processes reach and recognise each other.
//!
//! Every connection is QUIC with mutual TLS; there is no other mode. This crate knows who a peer
//! is, and nothing of what it may do.

mod address;
pub mod blob;
mod credentials;
mod endpoint;
mod home;
mod identity;
mod local;
mod managers;
mod pool;
mod private;
mod stream;
mod text;
mod ticket;
mod tls;
pub mod token;

pub use self::{
    address::*, credentials::*, endpoint::*, home::*, identity::*, managers::*, pool::*,
    private::*, stream::*, text::*, ticket::*,
};

/// This machine's clock.
pub fn now() -> creel_model::Time {
    std::time::SystemTime::now().into()
}

/// Bytes from the operating system's secure generator.
pub fn random<const N: usize>() -> [u8; N] {
    use ring::rand::SecureRandom;
    let mut bytes = [0; N];
    ring::rand::SystemRandom::new().fill(&mut bytes).expect("the system has a random generator");
    bytes
}
