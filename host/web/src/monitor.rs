//! Health, readiness and metrics. Without a token they tell amounts, and no name.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Router, routing::get};
use creel_node::Gauge;

use crate::{Shared, error::Answer, metrics::Exposition};

/// What this process runs.
#[derive(Clone)]
pub enum Daemons {
    Manager(Shared),
    Node(Gauge),
}

impl Daemons {
    fn node(&self) -> Option<&Gauge> {
        match self {
            Self::Manager(site) => site.node.as_ref(),
            Self::Node(gauge) => Some(gauge),
        }
    }

    /// Why it should not be sent work.
    fn hindrance(&self) -> Option<&'static str> {
        if matches!(self, Self::Manager(site) if site.front.standing().active.is_none()) {
            return Some("standby\n");
        }
        let node = self.node()?.read();
        match node.registered {
            true => node.vitals.unhealthy.map(|_| "unhealthy\n"),
            false => Some("waiting for the manager\n"),
        }
    }
}

pub fn routes(daemons: Daemons) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(daemons)
}

async fn readiness(State(daemons): State<Daemons>) -> (StatusCode, &'static str) {
    let hindrance = daemons.hindrance();
    hindrance.map_or((StatusCode::OK, "ready\n"), |why| (StatusCode::SERVICE_UNAVAILABLE, why))
}

async fn metrics(State(daemons): State<Daemons>, headers: HeaderMap) -> Answer<impl IntoResponse> {
    let mut page = Exposition::of_process();
    if let Daemons::Manager(site) = &daemons {
        let has_token = headers.contains_key(header::AUTHORIZATION);
        let may_see_names = has_token && site.admit(&headers).await?.is_some();
        let census = site.front.snapshot().ok();
        page.manager(&site.front.standing());
        if let Some(census) = &census {
            page.cluster(census);
        }
        if let Some(census) = census.filter(|_| may_see_names) {
            page.queues(&census.queues);
        }
    }
    if let Some(node) = daemons.node() {
        page.node(&node.read());
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0))
}
