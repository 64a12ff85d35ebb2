//! A manager's place among the others: gaining a vote, moving, and being removed.

use std::{sync::Arc, time::Duration};

use creel_model::config::Config;
use creel_model::wire::{AddManager, Follow, ShareStorage};
use creel_model::{Context, Refusal, RefusalKind, Result, refusal, refuse};
use creel_net::{Credentials, DaemonDir, Managers};
use creel_rpc::{Calls, Dial};
use creel_store::VoterStatus;

use crate::process::{ManagerProcess, read_config};
use crate::{blob_store, layout::REMOVED_MARK, upgrades};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Becomes a voter at its present address, and checks that it could serve if it were elected.
pub async fn become_voter(process: &ManagerProcess, is_joining: bool) -> Result<()> {
    if process.is_sole() {
        let text = process.config_file.as_deref().map(read_config).transpose()?;
        let config = text.map_or_else(|| process.stored_config(), |text| Config::parse(&text))?;
        return blob_store::prepare(process, &config).await;
    }
    let mut standing = process.store.standing();
    let is_voter = |now: &VoterStatus| now.votes && now.voters.contains(&process.address);
    if !is_joining && !standing.borrow().votes {
        refuse!(
            Invalid,
            "this manager is not one of its cluster's voters\n\
             help: start it with `--join` and a ticket from `creel admin invite manager`"
        );
    }
    if is_voter(&standing.borrow()) {
        return check_stored(process).await;
    }
    // A voter that has moved may be elected while it asks, and then records its address itself.
    tokio::select! {
        Err(refusal) = join(process) => return Err(refusal),
        joined = standing.wait_for(is_voter) => joined.map(drop).context(|| "join")?,
    }
    process.store.sync().await
}

/// Checks the stored configuration and blob store for a manager that is a voter already.
async fn check_stored(process: &ManagerProcess) -> Result<()> {
    let stored = match blob_store::stored(process) {
        // This manager was stopped as it joined, before it had applied what it was sent.
        Err(empty) if empty.is_transient() => return Ok(()),
        stored => stored?,
    };
    if let Err(why) = process.parse_cluster_config(&stored.config) {
        upgrades::report_unreadable(&why);
        return Ok(());
    }
    if let Some(file) = &process.config_file
        && read_config(file)? != stored.config
    {
        let file = file.display();
        tracing::warn!(
            "{file} differs from the configuration in force; `creel admin reload` applies it"
        );
    }
    match blob_store::check_shared(process, &stored).await {
        Err(away) if away.kind == RefusalKind::StoreAway => blob_store::warn_of_outage(&away),
        checked => checked?,
    }
    Ok(())
}

/// Asks the active manager for a vote. A voter that cannot serve would still count towards the
/// quorum, so this manager first checks that it can read the configuration and reach the blobs.
async fn join(process: &ManagerProcess) -> Result<()> {
    let active = &managers(process);
    let attempt = async || {
        let checked = blob_store::check_shared(process, &active.call(ShareStorage).await?).await;
        // A store that a newcomer cannot reach is as likely to be misnamed as away.
        checked.map_err(|why| why.of_kind(RefusalKind::Failed))?;
        active.call(AddManager { id: process.store.id(), address: process.address.clone() }).await
    };
    loop {
        match attempt().await {
            Err(refusal) if refusal.is_transient() => tracing::warn!("waiting to join: {refusal}"),
            settled => return settled,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn managers(process: &ManagerProcess) -> Managers {
    let managers = [process.voters(), process.credentials.managers.clone()].concat();
    Managers::new(
        process.endpoint.clone(),
        Credentials { managers, ..process.credentials.clone() },
        None,
    )
}

/// Ends this manager once the active one no longer lists it. Its own store cannot tell, since one
/// that was removed while it was down is sent nothing more.
///
/// A newcomer may learn of its vote before the active manager lists it, so it must first have seen
/// itself on the list.
pub async fn stop_when_removed(process: Arc<ManagerProcess>, mut is_newcomer: bool) {
    process.store.standing().wait_for(|now| now.voters != [process.address.as_str()]).await.ok();
    let managers = managers(&process);
    while until_unlisted(&process, &managers, &mut is_newcomer).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    let noted = creel_os::write_private(&process.home.dir().join(REMOVED_MARK), &[]);
    process.failure.send_replace(Some(noted.err().unwrap_or_else(removed)));
}

async fn until_unlisted(
    process: &ManagerProcess,
    managers: &dyn Dial,
    is_newcomer: &mut bool,
) -> Result<()> {
    let (mut standing, mut stream) = managers.open(Follow).await?;
    // An active manager that is removing itself must finish the change first. It stops only once
    // its successor leaves it off the list.
    while standing.active.is_some() {
        let is_listed = standing.managers.contains(&process.address);
        *is_newcomer &= !is_listed;
        if !is_listed && !*is_newcomer && process.active().is_err() {
            return Ok(());
        }
        standing = stream.reader.receive().await?;
    }
    refuse!(Unavailable, "another manager is taking over")
}

pub fn check_not_removed(home: &DaemonDir) -> Result<()> {
    if home.dir().join(REMOVED_MARK).exists() { Err(removed()) } else { Ok(()) }
}

fn removed() -> Refusal {
    refusal!(
        Denied,
        "this manager has been removed from its cluster\n\
         help: to join again, use an empty `--dir` and a ticket from `creel admin invite manager`"
    )
}
