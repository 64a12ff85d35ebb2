//! Creel's own API. The OpenAPI document describes the paths for scripts, and the other paths serve
//! only the web UI. A described handler's comment is its summary in that document.

#![expect(unused_qualifications, reason = "`utoipa::path` writes them for each query type")]

mod apps;
mod cluster;
mod openapi;
mod output;
mod retry;
mod session;
mod uploads;

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get, post, put};

pub use self::apps::search;
use crate::state::WebState;

pub fn routes() -> Router<Arc<WebState>> {
    Router::new()
        .route("/openapi.yaml", get(openapi::document))
        .route("/session", get(session::describe).post(session::sign_in).delete(session::sign_out))
        .route("/overview", get(cluster::overview))
        .route("/queues", get(cluster::queues))
        .route("/pools", get(cluster::pools))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{name}", get(cluster::node))
        .route("/uploads/{folder}", delete(uploads::remove))
        .route("/uploads/{folder}/{*path}", put(uploads::store))
        .route("/apps", get(apps::list).post(uploads::submit))
        .route("/apps/{id}", get(apps::describe).delete(apps::remove))
        .route("/apps/{id}/kill", post(apps::kill))
        .route("/apps/{id}/priority", put(apps::set_priority))
        .route("/apps/{id}/retry", post(retry::retry))
        .route("/apps/{id}/report", get(output::report))
        .route("/apps/{id}/tasks", get(apps::tasks))
        .route("/apps/{id}/running", get(apps::running))
        .route("/apps/{id}/steps", get(apps::steps))
        .route("/apps/{id}/results", get(apps::results))
        .route("/apps/{id}/stdout", get(output::stdout))
        .route("/apps/{id}/log", get(output::log))
        .route("/apps/{id}/excerpts", get(output::excerpts))
        .route("/apps/{id}/files", get(output::files))
        .route("/apps/{id}/outputs", get(output::archive))
        .route("/apps/{id}/outputs/{*path}", get(output::file))
}
