//! How a request carries its delegation token: as a bearer's, or as a browser's session.
//!
//! A browser holds its token as two halves that are worthless apart. One is an `HttpOnly` cookie,
//! which no script can read. The other is in the page's own storage and comes in a header, which
//! no other site can send. A cookie alone would not do, since a browser shows it to every port of
//! a host, and sends it on behalf of pages from any of them.

use std::{array, time::Duration};

use axum::http::{HeaderMap, HeaderName, header};
use creel_auth::DelegationToken;
use creel_model::{Result, token::Secret, wire::SignInLink};
use data_encoding::HEXLOWER_PERMISSIVE as HEX;

use crate::error::{HttpError, HttpResult};
use crate::state::WebState;

/// Carries the code from a sign-in link.
const LINK_HEADER: &str = "creel-link";
/// Carries the page's half of a session's token.
const HALF_HEADER: &str = "creel-session";

/// Returns the URL of a sign-in link. Its code is in the fragment, which a browser never sends,
/// even in a referrer.
pub fn link_url(SignInLink { web, code }: &SignInLink) -> String {
    format!("{web}/#sign-in={}", HEX.encode(&code.0))
}

/// Returns the code of the sign-in link that a request presents.
pub fn link_code(headers: &HeaderMap) -> Option<Secret> {
    header_text(headers, LINK_HEADER).and_then(parse_secret)
}

/// Returns the token that a request presents, which has not been checked.
pub fn token(web: &WebState, headers: &HeaderMap) -> HttpResult<Secret> {
    let authorization = header_text(headers, "authorization").and_then(|text| text.split_once(' '));
    if let Some((scheme, word)) = authorization
        && scheme.eq_ignore_ascii_case("bearer")
    {
        let bearer =
            word.parse::<DelegationToken>().map_err(|why| HttpError::unauthorized(why.message))?;
        return Ok(bearer.0);
    }
    let name = cookie_name(web)?;
    let mut cookies = header_text(headers, "cookie").unwrap_or_default().split(';');
    let cookie = cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='));
    let page_half = header_text(headers, HALF_HEADER).and_then(parse_secret);
    match cookie.and_then(parse_secret).zip(page_half) {
        Some((cookie_half, page_half)) => Ok(xor(cookie_half, page_half)),
        None => Err(HttpError::unauthorized(
            "the request has no token\n\
             help: send `Authorization: Bearer TOKEN`, with one from `creel token create`",
        )),
    }
}

/// Splits a new session's token, and returns the cookie's half and the page's, in hexadecimal.
pub fn split(token: Secret) -> (String, String) {
    let page_half = Secret(creel_os::random());
    (HEX.encode(&xor(token, page_half).0), HEX.encode(&page_half.0))
}

/// Returns the header that sets the session's cookie. A `life` of zero removes the cookie.
pub fn set_cookie(
    web: &WebState,
    value: &str,
    life: Duration,
) -> Result<[(HeaderName, String); 1]> {
    let name = cookie_name(web)?;
    let seconds = life.as_secs();
    let secure = if web.url.starts_with("https:") { "; Secure" } else { "" };
    let rules = format!("Max-Age={seconds}; Path=/api; HttpOnly; SameSite=Strict{secure}");
    Ok([(header::SET_COOKIE, format!("{name}={value}; {rules}"))])
}

/// Cookies do not tell ports apart, so two clusters on one host need two names.
fn cookie_name(web: &WebState) -> Result<String> {
    Ok(format!("creel-{}", web.backend.cluster()?))
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn parse_secret(hex: &str) -> Option<Secret> {
    HEX.decode(hex.as_bytes()).ok()?.try_into().ok().map(Secret)
}

fn xor(a: Secret, b: Secret) -> Secret {
    Secret(array::from_fn(|at| a.0[at] ^ b.0[at]))
}
