//! Refusals as HTTP statuses, in the JSON that YARN's clients expect.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use creel_api::ErrorJson;
use creel_model::{Refusal, RefusalKind};

use crate::advice::Rest;

pub type HttpResult<T> = Result<T, HttpError>;

pub struct HttpError {
    status: StatusCode,
    message: String,
    location: Option<String>,
    /// The kind of the refusal that caused the error. An error in the HTTP request itself has none.
    kind: Option<RefusalKind>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), location: None, kind: None }
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// Sends the same request on to the active manager.
    pub fn redirect(url: String) -> Self {
        let message = format!("this manager is a standby\nhelp: the active one answers at {url}");
        Self { status: StatusCode::TEMPORARY_REDIRECT, message, location: Some(url), kind: None }
    }
}

impl From<Refusal> for HttpError {
    fn from(Refusal { kind, message }: Refusal) -> Self {
        let status = match kind {
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::Denied => StatusCode::FORBIDDEN,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Limit => StatusCode::TOO_MANY_REQUESTS,
            RefusalKind::Unavailable | RefusalKind::StoreAway => StatusCode::SERVICE_UNAVAILABLE,
            RefusalKind::StoreFull => StatusCode::INSUFFICIENT_STORAGE,
            RefusalKind::Failed | RefusalKind::MachineFault => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { kind: Some(kind), ..Self::new(status, message) }
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let Self { status, message, location, kind } = self;
        let reason = status.canonical_reason().unwrap_or_default();
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let location = location.map(|url| [(header::LOCATION, url)]);
        let body = axum::Json(ErrorJson::new(reason, kind, &message, &Rest));
        (status, challenge, location, body).into_response()
    }
}
