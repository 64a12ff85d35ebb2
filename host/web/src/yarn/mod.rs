//! The ResourceManager's REST API, with YARN's paths and queries. [`creel_api::yarn`] has the
//! answers.

mod apps;
mod cluster;
mod query;

use std::sync::Arc;

use axum::{Router, routing::get};

use crate::state::WebState;

pub fn routes() -> Router<Arc<WebState>> {
    Router::new()
        .route("/", get(cluster::info))
        .route("/info", get(cluster::info))
        .route("/metrics", get(cluster::metrics))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{id}", get(cluster::node))
        .route("/scheduler", get(cluster::scheduler))
        .route("/apps", get(apps::list))
        .route("/apps/{id}", get(apps::describe))
        .route("/apps/{id}/appattempts", get(apps::attempts))
        .route("/apps/{id}/state", get(apps::state).put(apps::kill))
        .route("/apps/{id}/queue", get(apps::queue))
        .route("/apps/{id}/priority", get(apps::priority).put(apps::set_priority))
}
