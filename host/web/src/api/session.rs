//! Signing a browser in and out.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, extract::State, response::IntoResponse};
use creel_api::{SessionJson, SignedInJson};
use creel_model::wire::{SignInLink, user::CancelToken};

use crate::error::{HttpError, HttpResult};
use crate::{VERSION, caller::HttpCaller, credentials, state::WebState};

pub async fn sign_in(
    State(web): State<Arc<WebState>>,
    headers: HeaderMap,
) -> HttpResult<impl IntoResponse> {
    let token = credentials::link_code(&headers).and_then(|code| web.backend.redeem(code));
    let token = token.ok_or_else(|| {
        HttpError::unauthorized(
            "the link has been used or has expired\nhelp: `creel ui` makes another",
        )
    })?;
    let (user, _) = web.backend.sign_in(token)?;
    tracing::info!(target: "audit", user = %user.name, "sign in to the web UI");
    let (cookie_half, page_half) = credentials::split(token);
    let cookie = credentials::set_cookie(&web, &cookie_half, SignInLink::SESSION)?;
    Ok((cookie, Json(SignedInJson { half: page_half })))
}

pub async fn describe(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
) -> HttpResult<Json<SessionJson>> {
    Ok(Json(SessionJson::new(&caller.user, web.backend.cluster()?, VERSION)))
}

pub async fn sign_out(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
) -> HttpResult<impl IntoResponse> {
    caller.client.call(CancelToken(caller.token)).await?;
    Ok((StatusCode::NO_CONTENT, credentials::set_cookie(&web, "", Duration::ZERO)?))
}
