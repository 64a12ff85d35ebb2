//! Who is asking: the bearer of a delegation token, or a browser that has signed in.
//!
//! A browser holds its token as two halves that are worthless apart. One is an `HttpOnly` cookie,
//! which no script can read. The other is in the page's own storage and comes in a header, which
//! no other site can send. A cookie alone would not do, since a browser shows it to every port of
//! a host, and sends it on behalf of pages from any of them.

use std::{array, collections::HashMap, sync::Arc};

use axum::Json;
use axum::extract::{FromRequestParts, OriginalUri, State};
use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use creel_auth::Bearer;
use creel_client::Client;
use creel_model::wire::{Link, user::CancelToken};
use creel_model::{Doing, Refusal, RefusalKind, Result, User, UserName, refusal, token::Secret};
use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Answer, Error};
use crate::{Shared, Site};

/// Requests that one user may have in progress, counting those that wait and those that stream.
const REQUESTS_PER_USER: usize = 128;
const LINK_HEADER: &str = "creel-link";
const HALF_HEADER: &str = "creel-session";

/// The code is in the fragment, which a browser sends to no server, in no referrer.
pub fn link_url(Link { web, code }: &Link) -> String {
    format!("{web}/#sign-in={}", HEX.encode(&code.0))
}

#[derive(Default)]
pub struct Slots(Mutex<HashMap<UserName, Arc<Semaphore>>>);

impl Slots {
    fn take(&self, user: &UserName) -> Result<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(REQUESTS_PER_USER));
        let slots = self.0.lock().entry(user.clone()).or_insert_with(new).clone();
        slots.try_acquire_owned().map_err(|_| {
            refusal!(
                Limit,
                "a user may have {REQUESTS_PER_USER} requests in progress\n\
                 help: wait for some of them to end"
            )
        })
    }
}

/// A user of the active manager. On a standby, asking for one redirects the request.
pub struct Visitor {
    pub user: User,
    pub client: Client,
    token: Secret,
    _slot: OwnedSemaphorePermit,
}

impl Visitor {
    /// For an answer that may be large, which counts as a request in progress until it is sent.
    pub fn answer(self, value: &impl Serialize) -> Answer<Response> {
        struct Held(Vec<u8>, #[expect(dead_code, reason = "it is only dropped")] Visitor);
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let json = Held(serde_json::to_vec(value).doing(|| "write the answer")?, self);
        Ok(([(header::CONTENT_TYPE, "application/json")], Bytes::from_owner(json)).into_response())
    }
}

impl FromRequestParts<Shared> for Visitor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, site: &Shared) -> Answer<Self> {
        if let Some(visitor) = site.admit(&parts.headers).await? {
            return Ok(visitor);
        }
        let uri = parts.extensions.get().map_or(&parts.uri, |OriginalUri(uri)| uri);
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        Err(Error::redirect(site.front.active_url().await? + path))
    }
}

impl Site {
    /// Refuses a request that has no valid token. `None` means that this manager is a standby.
    pub async fn admit(&self, headers: &HeaderMap) -> Answer<Option<Visitor>> {
        let token = self.token(headers)?;
        match self.front.sign_in(token) {
            Ok((user, manager)) => {
                let _slot = self.slots.take(&user.name)?;
                Ok(Some(Visitor { user, client: Client::new(manager), token, _slot }))
            }
            Err(standby) if standby.is_transient() => match self.front.recognises(token).await? {
                true => Ok(None),
                false => Err(Error::unauthorized("the token is not valid")),
            },
            Err(Refusal { kind: RefusalKind::Denied, message }) => {
                Err(Error::unauthorized(message))
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn token(&self, headers: &HeaderMap) -> Answer<Secret> {
        let authorization = text(headers, "authorization").and_then(|text| text.split_once(' '));
        if let Some((_, word)) =
            authorization.filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"))
        {
            let bearer = word.parse::<Bearer>().map_err(|why| Error::unauthorized(why.message));
            return bearer.map(|bearer| bearer.0);
        }
        let name = self.cookie_name()?;
        let mut cookies = text(headers, "cookie").unwrap_or_default().split(';');
        let cookie =
            cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='));
        let halves = cookie.and_then(secret).zip(text(headers, HALF_HEADER).and_then(secret));
        halves.map(|(cookie, half)| xor(cookie, half)).ok_or_else(|| {
            Error::unauthorized(
                "the request has no token\n\
                 help: send `Authorization: Bearer TOKEN`, with one from `creel token create`",
            )
        })
    }

    /// Cookies do not tell ports apart, so two clusters on one host need two names.
    fn cookie_name(&self) -> Result<String> {
        Ok(format!("creel-{}", self.front.cluster()?))
    }

    fn cookie(&self, value: &str, seconds: u64) -> Result<[(header::HeaderName, String); 1]> {
        let name = self.cookie_name()?;
        let secure = if self.url.starts_with("https:") { "; Secure" } else { "" };
        let rules = format!("Max-Age={seconds}; Path=/api; HttpOnly; SameSite=Strict{secure}");
        Ok([(header::SET_COOKIE, format!("{name}={value}; {rules}"))])
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn secret(hex: &str) -> Option<Secret> {
    HEX.decode(hex.as_bytes()).ok()?.try_into().ok().map(Secret)
}

fn xor(a: Secret, b: Secret) -> Secret {
    Secret(array::from_fn(|at| a.0[at] ^ b.0[at]))
}

pub async fn sign_in(State(site): State<Shared>, headers: HeaderMap) -> Answer<impl IntoResponse> {
    let code = text(&headers, LINK_HEADER).and_then(secret);
    let token = code.and_then(|code| site.front.redeem(code)).ok_or_else(|| {
        Error::unauthorized("the link has been used or has expired\nhelp: `creel ui` makes another")
    })?;
    let (user, _) = site.front.sign_in(token)?;
    tracing::info!(target: "audit", user = %user.name, "sign in to the web UI");
    let half = Secret(creel_os::random());
    let cookie = site.cookie(&HEX.encode(&xor(token, half).0), Link::SESSION.as_secs())?;
    Ok((cookie, Json(json!({ "half": HEX.encode(&half.0) }))))
}

pub async fn describe(visitor: Visitor, State(site): State<Shared>) -> Answer {
    let (cluster, version) = (site.front.cluster()?.to_string(), env!("CARGO_PKG_VERSION"));
    Ok(Json(json!({ "user": visitor.user, "cluster": cluster, "version": version })))
}

pub async fn sign_out(visitor: Visitor, State(site): State<Shared>) -> Answer<impl IntoResponse> {
    visitor.client.call(CancelToken(visitor.token)).await?;
    Ok((StatusCode::NO_CONTENT, site.cookie("", 0)?))
}
