//! Creel over HTTP: the web UI, the REST API, metrics and health.
//!
//! It decides nothing about who may do what. A request becomes calls by its user through the
//! manager's [`HttpBackend`], which checks them as it does those that come over QUIC.

mod advice;
mod api;
mod error;
mod guard;
mod history;
mod metrics;
mod monitor;
mod pages;
mod server;
mod session;
mod tls;
mod yarn;

use std::sync::Arc;

use axum::Router;
use creel_manager::{HttpBackend, Manager};
use creel_model::{Result, Time};
use creel_node::{Gauge, Node};

use self::{api::Uploads, history::History, monitor::Daemons, session::Slots};
pub use self::{server::*, session::link_url};

/// What a manager's handlers share.
struct Site {
    front: HttpBackend,
    /// The node in the same process, under `creel up`.
    node: Option<Gauge>,
    url: String,
    started: Time,
    slots: Slots,
    history: History,
    uploads: Uploads,
}

type Shared = Arc<Site>;

impl Listener {
    /// Serves everything, for a manager and the node that shares its process.
    pub fn serve_manager(self, manager: &Manager, node: Option<&Node>) -> Result<Server> {
        let host = manager.advertised().rsplit_once(':').map_or("localhost", |(host, _)| host);
        let site = Arc::new(Site {
            front: manager.http_backend(),
            node: node.map(Node::gauge),
            url: self.url(host),
            started: creel_os::now(),
            slots: Slots::default(),
            history: History::default(),
            uploads: Uploads::open(&self.dir().join("http-uploads"))?,
        });
        let routes = Router::new()
            .nest("/api/v1", api::routes())
            .nest("/ws/v1/cluster", yarn::routes())
            .merge(pages::routes())
            .with_state(site.clone())
            .merge(monitor::routes(Daemons::Manager(site.clone())));
        let mut server = self.serve(routes, site.url.clone())?;
        server.spawn(history::keep(site.clone()));
        server.spawn(api::sweep_uploads(site.clone()));
        site.front.publish(site.url.clone());
        Ok(server)
    }

    /// Serves a node's metrics, health and readiness.
    pub fn serve_node(self, node: &Node) -> Result<Server> {
        let url = self.url(&host_of(node.offer().address.ip()));
        self.serve(monitor::routes(Daemons::Node(node.gauge())), url)
    }
}
