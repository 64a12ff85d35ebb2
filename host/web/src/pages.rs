//! The web UI's files, which are part of the binary. They hold no data, so anyone may have them.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::{Router, routing::get};

use crate::Shared;
use crate::error::{Answer, Error};

const INDEX: Html<&str> = Html(include_str!("../ui/index.html"));

macro_rules! files {
    ($($kind:literal: $($path:literal)+;)+) => {
        [$($((concat!("/ui/", $path), $kind, include_str!(concat!("../ui/", $path)))),+),+]
    };
}

pub fn routes() -> Router<Shared> {
    let files = files! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "theme.css" "layout.css" "widgets.css";
        "text/javascript; charset=utf-8":
            "main.js" "api.js" "chart.js" "dom.js" "format.js" "keys.js" "log.js" "tasks.js"
            "timeline.js" "widgets.js"
            "pages/app.js" "pages/apps.js" "pages/nodes.js" "pages/overview.js" "pages/queues.js";
    };
    let pages = Router::new().route("/", get(index)).route("/cluster", get(probe));
    files.into_iter().fold(pages, |pages, (path, kind, text)| {
        pages.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
    })
}

async fn index(State(site): State<Shared>) -> Answer<Html<&'static str>> {
    match site.front.standing().active {
        Some(_) => Ok(INDEX),
        None => Err(Error::redirect(site.front.active_url().await?)),
    }
}

/// YARN's clients take the first manager that answers this path with 200 for the active one. They
/// follow redirects to do so, and drop their token on the way, so a standby must not send one.
async fn probe(State(site): State<Shared>) -> Response {
    match site.front.standing().active {
        Some(_) => INDEX.into_response(),
        None => Error::new(StatusCode::SERVICE_UNAVAILABLE, "this is a standby").into_response(),
    }
}
