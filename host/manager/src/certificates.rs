//! The certificates that a manager issues to itself: its own, and its first administrator's.

use std::{path::Path, sync::Arc, time::Duration};

use creel_auth::{Authority, Member, PrivateKey};
use creel_model::config::Timing;
use creel_model::wire::{Role, admin::Invitee};
use creel_model::{Result, UserName};
use creel_net::Credentials;
use creel_store::SyncSwitch;

use crate::{layout::ADMIN_PROFILE, process::ManagerProcess};

/// The user whose profile a new cluster writes.
pub const FIRST_ADMINISTRATOR: &str = "admin";

/// This keeps renewal from spinning when the clock runs so far ahead that a new certificate is due.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(200);

/// How long a manager's own certificate lasts.
pub fn manager_certificate_life() -> Duration {
    Timing::default().certificate_life.0
}

pub fn save(credentials: &Credentials, file: &Path, syncs: &SyncSwitch) -> Result<()> {
    match syncs.is_on() {
        true => credentials.save(file),
        false => creel_os::write_private_unsynced(file, credentials.to_toml()?.as_bytes()),
    }
}

/// Keeps `DIR/admin.toml` usable. Deleting it and restarting makes a new one, with a new key.
pub async fn admin_profile(process: &ManagerProcess) -> Result<Option<Credentials>> {
    let file = process.home.dir().join(ADMIN_PROFILE);
    if process.is_sole() {
        process.wait_until_active().await?;
    }
    let known = file.exists().then(|| Credentials::load(&file)).transpose()?;
    let current = match known.clone() {
        Some(mut profile) => {
            if !profile.managers.contains(&process.local_address()) {
                profile.managers = process.addresses_from_here();
            }
            // A standby that cannot read the configuration must still start, to vote.
            let timing = process.stored_config().unwrap_or_default().timing;
            renew_if_due(&process.authority, profile, timing.certificate_life.0)?
        }
        None if process.is_sole() => {
            let name: UserName = FIRST_ADMINISTRATOR.parse()?;
            let invitee = Invitee::User { name: name.clone(), groups: vec![], administrator: true };
            process.enrol(Member::User(name), invitee, Role::User).await?
        }
        None => return Ok(None),
    };
    if known.as_ref() != Some(&current) {
        save(&current, &file, &process.syncs)?;
    }
    Ok(Some(current))
}

/// Keeps this manager's certificate fresh. A manager holds the authority, so it certifies its own
/// key, and does so again at start-up in place of saving the result.
pub async fn renew_certificate(process: Arc<ManagerProcess>) {
    let mut credentials = process.credentials.clone();
    while let Ok(due) = credentials.renewal_due() {
        tokio::time::sleep((due - creel_os::now()).max(MIN_RENEWAL_INTERVAL)).await;
        match renew_if_due(&process.authority, credentials, manager_certificate_life()) {
            Ok(renewed) => credentials = renewed,
            Err(refusal) => return tracing::error!("{refusal}"),
        }
        process.endpoint.replace_certificate(&credentials.certificate);
    }
}

pub fn renew_if_due(
    authority: &Authority,
    mut own: Credentials,
    life: Duration,
) -> Result<Credentials> {
    let now = creel_os::now();
    if own.renewal_due()? <= now {
        let key = PrivateKey::from_pem(&own.key)?.public();
        own.certificate = authority.issue(&own.member()?, &key, now, life)?;
    }
    Ok(own)
}
