//! A manager's place among the others: gaining a vote, moving, and being removed.

use std::{sync::Arc, time::Duration};

use creel_model::config::Config;
use creel_model::wire::{AddManager, Follow, ShareStorage};
use creel_model::{Doing, Refusal, RefusalKind, Result, refusal, refuse};
use creel_net::{Credentials, Home, Managers};
use creel_rpc::{Calls, Dial};
use creel_store::Standing;

use crate::{host, host::Host, storage};

/// An empty file, which keeps a start-up script that still passes its ticket from undoing a removal.
const REMOVED: &str = "manager.removed";
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Becomes a voter at its present address, and checks that it could serve if it were elected.
pub async fn take_place(host: &Host, is_joining: bool) -> Result<()> {
    if host.is_sole() {
        let text = host.config_file.as_deref().map(host::read_config).transpose()?;
        let config = text.map_or_else(|| host.stored_config(), |text| Config::parse(&text))?;
        return storage::prepare(host, &config).await;
    }
    let mut standing = host.store.standing();
    let is_placed = |now: &Standing| now.votes && now.voters.contains(&host.address);
    if !is_joining && !standing.borrow().votes {
        refuse!(
            Invalid,
            "this manager is not one of its cluster's voters\n\
             help: start it with `--join` and a ticket from `creel admin invite manager`"
        );
    }
    if is_placed(&standing.borrow()) {
        return check_stored(host).await;
    }
    // One that has moved may be elected meanwhile, and then records its address itself.
    tokio::select! {
        Err(refusal) = join(host) => return Err(refusal),
        placed = standing.wait_for(is_placed) => placed.map(drop).doing(|| "join")?,
    }
    host.store.sync().await
}

async fn check_stored(host: &Host) -> Result<()> {
    let stored = match storage::stored(host) {
        // It was stopped as it joined, before it had applied what it was sent.
        Err(empty) if empty.is_transient() => return Ok(()),
        stored => stored?,
    };
    if let Some(file) = &host.config_file
        && host::read_config(file)? != stored.config
    {
        let file = file.display();
        tracing::warn!(
            "{file} differs from the configuration in force; `creel admin reload` applies it"
        );
    }
    match storage::check_shared(host, &stored).await {
        Err(away) if away.kind == RefusalKind::StoreAway => storage::warn_of_outage(&away),
        checked => checked?,
    }
    Ok(())
}

/// A voter that cannot serve still counts towards the quorum, so the blob store is tried first.
async fn join(host: &Host) -> Result<()> {
    let active = &managers(host);
    let attempt = async || {
        let checked = storage::check_shared(host, &active.call(ShareStorage).await?).await;
        // A store that a newcomer cannot reach is as likely to be misnamed as away.
        checked.map_err(|why| why.of_kind(RefusalKind::Failed))?;
        active.call(AddManager { id: host.store.id(), address: host.address.clone() }).await
    };
    loop {
        match attempt().await {
            Err(refusal) if refusal.is_transient() => tracing::warn!("waiting to join: {refusal}"),
            settled => return settled,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn managers(host: &Host) -> Managers {
    let managers = [host.voters(), host.credentials.managers.clone()].concat();
    Managers::new(host.endpoint.clone(), Credentials { managers, ..host.credentials.clone() }, None)
}

/// Ends this manager once the active one no longer lists it. Its own store cannot tell, since one
/// that was removed while it was down is sent nothing more.
pub async fn heed_removal(host: Arc<Host>) {
    host.store.standing().wait_for(|now| now.voters != [host.address.as_str()]).await.ok();
    let managers = managers(&host);
    while until_unlisted(&host, &managers).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    let noted = creel_os::write_private(&host.home.dir().join(REMOVED), &[]);
    host.failure.send_replace(Some(noted.err().unwrap_or_else(removed)));
}

async fn until_unlisted(host: &Host, managers: &dyn Dial) -> Result<()> {
    let (mut said, mut stream) = managers.open(Follow).await?;
    // One that removes itself sees that through, and hears of it from the next.
    while said.active.is_some() {
        if !said.managers.contains(&host.address) && host.active().is_err() {
            return Ok(());
        }
        said = stream.reader.receive().await?;
    }
    refuse!(Unavailable, "another manager is taking over")
}

pub fn check_not_removed(home: &Home) -> Result<()> {
    if home.dir().join(REMOVED).exists() { Err(removed()) } else { Ok(()) }
}

fn removed() -> Refusal {
    refusal!(
        Denied,
        "this manager has been removed from its cluster\n\
         help: to join again, use an empty `--dir` and a ticket from `creel admin invite manager`"
    )
}
