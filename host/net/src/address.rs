//! Which of this machine's addresses to tell others.

use std::net::{IpAddr, SocketAddr};

use creel_model::{Result, refuse};

use crate::endpoint::unbound;

/// These addresses are reserved for documentation, so only the default route leads to them.
const EXAMPLE_ADDRESSES: [&str; 2] = ["192.0.2.1:9", "[2001:db8::1]:9"];

/// The address from which this machine reaches `peer`, if it has a route. No packet is sent.
fn address_towards(peer: SocketAddr) -> Option<IpAddr> {
    let socket = unbound(peer).ok()?;
    socket.connect(peer).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Where other machines probably find this one: on its default route, or else on any interface.
pub fn outward_address() -> Option<IpAddr> {
    EXAMPLE_ADDRESSES.iter().find_map(|far| address_towards(far.parse().ok()?)).or_else(|| {
        let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
        let outward = interfaces.filter(|it| !it.is_loopback() && !it.is_link_local());
        outward.map(|it| it.ip()).min_by_key(IpAddr::is_ipv6)
    })
}

/// This machine's address on the route to the first of `peers` that it can reach. Whoever reaches
/// that peer can probably reach this machine there.
pub async fn address_facing(peers: &[String]) -> Result<IpAddr> {
    for peer in peers {
        let mut found = Vec::from_iter(tokio::net::lookup_host(peer).await.into_iter().flatten());
        found.sort_by_key(SocketAddr::is_ipv6);
        let Some(own) = found.into_iter().find_map(address_towards) else { continue };
        // A machine's own name often stands for loopback, but only on that machine.
        let names_loopback = peer.parse::<SocketAddr>().is_ok() || peer.starts_with("localhost:");
        return Ok(if own.is_loopback() && !names_loopback {
            outward_address().unwrap_or(own)
        } else {
            own
        });
    }
    refuse!(Unavailable, "cannot resolve, or find a route to, {}", peers.join(" or "))
}
