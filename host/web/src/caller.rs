//! The authenticated user behind a request.

use std::sync::Arc;

use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::{HeaderMap, header, request::Parts};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use creel_client::Client;
use creel_model::{Context, Refusal, RefusalKind, User, token::Secret};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use crate::error::{HttpError, HttpResult};
use crate::{credentials, state::WebState};

/// A user of the active manager. A handler that takes one refuses a request with no valid token,
/// and on a standby redirects the request to the active manager.
pub struct HttpCaller {
    pub user: User,
    /// Makes calls to the manager as this user.
    pub client: Client,
    pub token: Secret,
    _in_progress: OwnedSemaphorePermit,
}

impl HttpCaller {
    /// Refuses a request that has no valid token. `None` means that this manager is a standby.
    pub async fn authenticate(web: &WebState, headers: &HeaderMap) -> HttpResult<Option<Self>> {
        let token = credentials::token(web, headers)?;
        match web.backend.sign_in(token) {
            Ok((user, manager)) => {
                let _in_progress = web.request_limit.acquire(&user.name)?;
                Ok(Some(Self { user, client: Client::new(manager), token, _in_progress }))
            }
            Err(standby) if standby.is_transient() => match web.backend.recognises(token).await? {
                true => Ok(None),
                false => Err(HttpError::unauthorized("the token is not valid")),
            },
            Err(Refusal { kind: RefusalKind::Denied, message }) => {
                Err(HttpError::unauthorized(message))
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Answers with JSON that may be large. The request counts as in progress until the last byte
    /// is sent, which bounds the memory that one user's slow readers can hold.
    pub fn large_json(self, value: &impl Serialize) -> HttpResult<Response> {
        struct CountedBody {
            json: Vec<u8>,
            _caller: HttpCaller,
        }
        impl AsRef<[u8]> for CountedBody {
            fn as_ref(&self) -> &[u8] {
                &self.json
            }
        }
        let json = serde_json::to_vec(value).context(|| "write the answer")?;
        let body = Bytes::from_owner(CountedBody { json, _caller: self });
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    }
}

impl FromRequestParts<Arc<WebState>> for HttpCaller {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<WebState>) -> HttpResult<Self> {
        if let Some(caller) = Self::authenticate(web, &parts.headers).await? {
            return Ok(caller);
        }
        let uri = parts.extensions.get().map_or(&parts.uri, |OriginalUri(uri)| uri);
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        Err(HttpError::redirect(web.active_url().await? + path))
    }
}
