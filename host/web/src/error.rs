//! Refusals as HTTP statuses, in the JSON that YARN's clients expect.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use creel_model::{Interface, Refusal, RefusalKind};
use serde_json::json;

use crate::advice::Rest;

pub type Answer<T = axum::Json<serde_json::Value>> = Result<T, Error>;

pub struct Error {
    status: StatusCode,
    message: String,
    location: Option<String>,
    /// Of the refusal that it comes from, if it does.
    code: Option<&'static str>,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), location: None, code: None }
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// Sends the same request on to the active manager.
    pub fn redirect(url: String) -> Self {
        let message = format!("this manager is a standby\nhelp: the active one answers at {url}");
        Self { status: StatusCode::TEMPORARY_REDIRECT, message, location: Some(url), code: None }
    }
}

impl From<Refusal> for Error {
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
        Self { code: Some(kind.code()), ..Self::new(status, Rest.reword(&message)) }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Self { status, message, location, code } = self;
        let reason = status.canonical_reason().unwrap_or_default().replace(' ', "");
        let exception =
            json!({ "exception": reason + "Exception", "code": code, "message": message });
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let location = location.map(|url| [(header::LOCATION, url)]);
        let body = axum::Json(json!({ "RemoteException": exception }));
        (status, challenge, location, body).into_response()
    }
}
