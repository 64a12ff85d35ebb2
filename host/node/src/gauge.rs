//! The node's figures, for its metrics and its readiness check. Nothing here names a user or an application.

use std::sync::Arc;

use creel_model::{NodeVitals, Resource};

use crate::daemon::Daemon;

#[derive(Clone)]
pub struct Gauge(pub(crate) Arc<Daemon>);

pub struct Reading {
    /// Whether it has a session with the active manager.
    pub registered: bool,
    pub vitals: NodeVitals,
    pub capacity: Resource,
    /// Held by containers other than masters.
    pub used: Resource,
    pub containers: usize,
}

impl Gauge {
    pub fn read(&self) -> Reading {
        let vitals = self.0.health.vitals();
        let state = self.0.state.lock();
        let ordinary = state.containers.running().filter(|container| !container.master);
        Reading {
            registered: self.0.uplink.sender().is_some(),
            vitals,
            capacity: self.0.offer.capacity,
            used: ordinary.map(|container| container.resource).sum(),
            containers: state.containers.running().count(),
        }
    }
}
