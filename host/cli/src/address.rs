//! Reads network addresses from the command line.

use std::net::{SocketAddr, ToSocketAddrs};

use creel_model::{Result, refusal};

/// Resolves `HOST:PORT`, and prefers IPv4.
pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let found = text.to_socket_addrs().ok();
    found.and_then(|found| found.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| {
        refusal!(Invalid, "{text:?} is not an address with a port, such as 0.0.0.0:7450")
    })
}
