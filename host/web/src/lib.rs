//! Creel over HTTP: the web UI, the REST API, metrics and health.
//!
//! This crate decides nothing about who may do what. A request becomes calls by its user to the
//! manager, which checks them as it does those that come over QUIC. The JSON in its answers is
//! defined by `creel-api`.

mod advice;
mod api;
mod caller;
mod credentials;
mod error;
mod history;
mod metrics;
mod middleware;
mod monitor;
mod pages;
mod request_limit;
mod server;
mod state;
mod tls;
mod upload_folders;
mod yarn;

use std::sync::Arc;

use axum::Router;
use creel_manager::Manager;
use creel_model::Result;
use creel_node::Node;

pub use self::credentials::link_url;
pub use self::server::{HttpListener, HttpOptions, HttpServer};
use self::{monitor::Monitored, state::WebState, upload_folders::UploadFolders};

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl HttpListener {
    /// Serves everything, for a manager and the node that shares its process.
    pub fn serve_manager(self, manager: &Manager, node: Option<&Node>) -> Result<HttpServer> {
        let host = manager.advertised().rsplit_once(':').map_or("localhost", |(host, _)| host);
        let web = Arc::new(WebState {
            backend: manager.http_backend(),
            node: node.map(Node::gauge),
            url: self.url(host),
            started: creel_os::now(),
            request_limit: Default::default(),
            history: Default::default(),
            uploads: UploadFolders::open(&self.dir().join("http-uploads"))?,
        });
        let routes = Router::new()
            .nest("/api/v1", api::routes())
            .nest("/ws/v1/cluster", yarn::routes())
            .merge(pages::routes())
            .with_state(web.clone())
            .merge(monitor::routes(Monitored::Manager(web.clone())));
        let mut server = self.serve(routes, web.url.clone())?;
        web.backend.publish(web.url.clone());
        server.spawn(async move {
            tokio::join!(web.history.record(&web.backend), web.uploads.remove_unused());
        });
        Ok(server)
    }

    /// Serves a node's metrics, health and readiness.
    pub fn serve_node(self, node: &Node) -> Result<HttpServer> {
        let url = self.url(&server::url_host(node.offer().address.ip()));
        self.serve(monitor::routes(Monitored::Node(node.gauge())), url)
    }
}
