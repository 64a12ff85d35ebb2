//! The web UI's files, which are part of the binary. They hold no data, so anyone may have them.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get};
use rust_embed::Embed;

use crate::error::{HttpError, HttpResult};
use crate::state::WebState;

#[derive(Embed)]
#[folder = "ui"]
struct UiFiles;

const INDEX: &str = "index.html";

pub fn routes() -> Router<Arc<WebState>> {
    let mut routes = Router::new().route("/", get(index)).route("/cluster", get(probe));
    for path in UiFiles::iter().filter(|path| path != INDEX && content_type(path).is_some()) {
        routes = routes.route(&format!("/ui/{path}"), get(async move || file(&path)));
    }
    routes
}

/// Returns `None` for a file that browsers have no use for, such as the type declarations.
fn content_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "css" => Some("text/css; charset=utf-8"),
        "html" => Some("text/html; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}

fn file(path: &str) -> Response {
    match content_type(path).zip(UiFiles::get(path)) {
        Some((kind, file)) => ([(header::CONTENT_TYPE, kind)], file.data).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn index(State(web): State<Arc<WebState>>) -> HttpResult<Response> {
    match web.backend.standing().active {
        Some(_) => Ok(file(INDEX)),
        None => Err(HttpError::redirect(web.active_url().await?)),
    }
}

/// YARN's clients take the first manager that answers this path with 200 for the active one. They
/// follow redirects to do so, and drop their token on the way, so a standby must not send one.
async fn probe(State(web): State<Arc<WebState>>) -> Response {
    match web.backend.standing().active {
        Some(_) => file(INDEX),
        None => {
            HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "this is a standby").into_response()
        }
    }
}
