//! The certificates that a manager issues to itself: its own, and its first administrator's.

use std::{sync::Arc, time::Duration};

use creel_auth::{Authority, Key, Member};
use creel_model::config::Timing;
use creel_model::wire::{Role, admin::Invitee};
use creel_model::{Result, UserName};
use creel_net::Credentials;

use crate::host::Host;

pub const ADMIN_PROFILE: &str = "admin.toml";
/// By a clock that runs far ahead, even a new certificate is due.
const LEAST_PAUSE: Duration = Duration::from_millis(200);

/// How long a manager's own certificate lasts.
pub fn own_life() -> Duration {
    Timing::default().certificate_life.0
}

/// Keeps `DIR/admin.toml` usable. Deleting it and restarting makes a new one, with a new key.
pub async fn admin_profile(host: &Host) -> Result<Option<Credentials>> {
    let file = host.home.dir().join(ADMIN_PROFILE);
    if host.is_sole() {
        host.wait_until_active().await?;
    }
    let known = file.exists().then(|| Credentials::load(&file)).transpose()?;
    let current = match known.clone() {
        Some(mut profile) => {
            if !profile.managers.contains(&host.local_address()) {
                profile.managers = host.addresses_from_here();
            }
            recertified(&host.authority, profile, host.stored_config()?.timing.certificate_life.0)?
        }
        None if host.is_sole() => {
            let name: UserName = "admin".parse()?;
            let invitee = Invitee::User { name: name.clone(), groups: vec![], administrator: true };
            host.enrol(Member::User(name), invitee, Role::User).await?
        }
        None => return Ok(None),
    };
    if known.as_ref() != Some(&current) {
        current.save(&file)?;
    }
    Ok(Some(current))
}

/// A manager holds the authority, so it certifies its own key, and needs no file changed for it.
pub async fn renew_certificate(host: Arc<Host>) {
    let mut credentials = host.credentials.clone();
    while let Ok(due) = credentials.renewal_due() {
        tokio::time::sleep((due - creel_os::now()).max(LEAST_PAUSE)).await;
        match recertified(&host.authority, credentials, own_life()) {
            Ok(renewed) => credentials = renewed,
            Err(refusal) => return tracing::error!("{refusal}"),
        }
        host.endpoint.replace_certificate(&credentials.certificate);
    }
}

pub fn recertified(
    authority: &Authority,
    mut own: Credentials,
    life: Duration,
) -> Result<Credentials> {
    let now = creel_os::now();
    if own.renewal_due()? <= now {
        let key = Key::from_pem(&own.key)?.public();
        own.certificate = authority.issue(&own.member()?, &key, now, life)?;
    }
    Ok(own)
}
