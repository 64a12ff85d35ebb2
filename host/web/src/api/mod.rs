//! Creel's own API. `openapi.yaml` describes the paths for scripts; the rest serve only the web UI.

mod apps;
mod cluster;
mod output;
mod uploads;

use axum::routing::{delete, get, post, put};
use axum::{Router, http::header};

pub use self::{apps::search, uploads::Uploads, uploads::sweep as sweep_uploads};
use crate::{Shared, session};

pub fn routes() -> Router<Shared> {
    let yaml = [(header::CONTENT_TYPE, "application/yaml")];
    Router::new()
        .route("/openapi.yaml", get((yaml, include_str!("../../openapi.yaml"))))
        .route("/session", get(session::describe).post(session::sign_in).delete(session::sign_out))
        .route("/overview", get(cluster::overview))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{name}", get(cluster::node))
        .route("/uploads/{folder}", delete(uploads::remove))
        .route("/uploads/{folder}/{*path}", put(uploads::store))
        .route("/apps", get(apps::list).post(uploads::submit))
        .route("/apps/{id}", get(apps::describe).delete(apps::remove))
        .route("/apps/{id}/kill", post(apps::kill))
        .route("/apps/{id}/tasks", get(apps::tasks))
        .route("/apps/{id}/results", get(apps::results))
        .route("/apps/{id}/stdout", get(output::stdout))
        .route("/apps/{id}/log", get(output::log))
        .route("/apps/{id}/outputs", get(output::archive))
        .route("/apps/{id}/outputs/{*path}", get(output::file))
}
