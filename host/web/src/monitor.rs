//! Health, readiness and metrics. Without a token they show amounts, but no tenant's name.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Router, routing::get};
use creel_node::Gauge;

use crate::metrics::{self, MetricsPage};
use crate::{caller::HttpCaller, error::HttpResult, state::WebState};

/// The daemon that this process runs. A manager may have a node beside it.
#[derive(Clone)]
pub enum Monitored {
    Manager(Arc<WebState>),
    Node(Gauge),
}

impl Monitored {
    fn node(&self) -> Option<&Gauge> {
        match self {
            Self::Manager(web) => web.node.as_ref(),
            Self::Node(gauge) => Some(gauge),
        }
    }

    /// Returns why the daemon should not be sent work, or `None` if it is ready.
    fn why_not_ready(&self) -> Option<&'static str> {
        if matches!(self, Self::Manager(web) if web.backend.standing().active.is_none()) {
            return Some("standby\n");
        }
        let node = self.node()?.read();
        match node.registered {
            true => node.vitals.unhealthy.map(|_| "unhealthy\n"),
            false => Some("waiting for the manager\n"),
        }
    }
}

pub fn routes(monitored: Monitored) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(monitored)
}

async fn readiness(State(monitored): State<Monitored>) -> (StatusCode, &'static str) {
    match monitored.why_not_ready() {
        None => (StatusCode::OK, "ready\n"),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    }
}

async fn scrape(
    State(monitored): State<Monitored>,
    headers: HeaderMap,
) -> HttpResult<impl IntoResponse> {
    let mut page = MetricsPage::of_process();
    if let Monitored::Manager(web) = &monitored {
        let has_token = headers.contains_key(header::AUTHORIZATION);
        let may_see_names = has_token && HttpCaller::authenticate(web, &headers).await?.is_some();
        page.add_manager(&web.backend.standing());
        if let Ok(cluster) = web.backend.snapshot() {
            page.add_cluster(&cluster);
            if may_see_names {
                page.add_queues(&cluster.queues);
                page.add_pools(&cluster.pools);
            }
        }
    }
    if let Some(node) = monitored.node() {
        page.add_node(&node.read());
    }
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page.encode()))
}
