//! What every request passes through, whatever its route: the check of its host, and the headers
//! that keep a browser from running or lending out what it is sent.

use std::{net::IpAddr, sync::Arc};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Router, body};
use creel_model::bounds;

use crate::error::HttpError;

const SECURITY_HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Adds the checks and the headers to `routes`.
///
/// With `only_host`, a request must name that host or loopback. A page whose own name has been
/// pointed at loopback (DNS rebinding) names neither.
pub fn wrap(routes: Router, only_host: Option<String>) -> Router {
    let unknown = async || HttpError::new(StatusCode::NOT_FOUND, "there is no such path");
    let wrong_method = async || {
        HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
    };
    routes
        .fallback(unknown)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(only_host.map(Arc::from), handle))
}

async fn handle(State(only): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    let mut response = match only.is_none_or(|only| names_host(&request, &only)) {
        true => error_as_json(next.run(request).await).await,
        false => {
            let message = "the request names a host that this server does not answer for\n\
                           help: behind a proxy, give the daemon its public URL with `--http-url`";
            HttpError::new(StatusCode::MISDIRECTED_REQUEST, message).into_response()
        }
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn names_host(request: &Request, host: &str) -> bool {
    let named = request.headers().get(header::HOST).map(HeaderValue::as_bytes);
    let named = named.and_then(|named| Authority::try_from(named).ok());
    named.is_some_and(|named| is_loopback(named.host()) || named.host().eq_ignore_ascii_case(host))
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Gives the router's own plain-text complaints the same shape as every other error.
async fn error_as_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_none_or(|kind| kind == "application/json") {
        return response;
    }
    let text = body::to_bytes(response.into_body(), bounds::MESSAGE_BYTES).await;
    HttpError::new(status, String::from_utf8_lossy(&text.unwrap_or_default())).into_response()
}
