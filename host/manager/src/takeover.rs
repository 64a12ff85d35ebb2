//! Becoming the active manager when the store elects this one, and standing down when it does not.

use std::sync::Arc;

use creel_blobs::Blobs;
use creel_model::{Blob, Result, Term, refuse, token::Secret};

use crate::schema::{self, Foundation};
use crate::{active::Active, cluster::Cluster, collector, host, host::Host};

pub async fn follow_store(host: Arc<Host>) {
    let mut standing = host.store.standing();
    let mut first = true;
    let failure = loop {
        let now = standing.borrow_and_update().clone();
        if let Some(failure) = now.failure {
            break failure;
        }
        if host.active().map(|active| active.term).ok() != now.leading {
            stand_down(&host);
            if let Some(term) = now.leading {
                match take_over(&host, term, std::mem::take(&mut first)).await {
                    Err(refusal) if !refusal.is_transient() => break refusal,
                    Ok(()) | Err(_) => {}
                }
            }
        }
        if standing.changed().await.is_err() {
            return;
        }
    };
    stand_down(&host);
    host.failure.send_replace(Some(failure));
}

fn stand_down(host: &Host) {
    if let Some(active) = host.active.send_replace(None) {
        tracing::warn!(term = active.term, "no longer the active manager");
        active.over.cancel();
    }
}

async fn take_over(host: &Arc<Host>, term: Term, is_first_term: bool) -> Result<()> {
    let foundation = schema::FOUNDATION.get(&host.store, &())?;
    let id = foundation.as_ref().map_or(host.new_id, |foundation| foundation.id);
    // Managers' files may differ, so a failover must not apply one.
    let file = host.config_file.as_deref().filter(|_| is_first_term && host.is_sole());
    let config = file.map(host::read_config).transpose()?;
    let (source, seed) = (Arc::new(host.store.clone()), Secret(creel_net::random()));
    let mut cluster = Cluster::load(source, id, config, term, seed, creel_net::now())?;
    if foundation.is_none() {
        let (authority, authority_key) =
            (host.authority.certificate().clone(), host.authority.key_pem());
        cluster.records.put(schema::FOUNDATION, &(), &Foundation { id, authority, authority_key });
    }
    let blobs = host.blobs(cluster.config())?.within(id);
    let earlier = host.stored_config()?;
    if earlier.storage != cluster.config().storage {
        check_moved(host, &host.blobs(&earlier).map(|old| old.location()), &blobs).await?;
    }

    let active = Active::start(host, term, cluster, blobs);
    active.saved().await?;
    active.spawn(collector::run(active.clone()));
    host.active.send_replace(Some(active));
    tracing::info!(term, cluster = %id, "this is the active manager");
    Ok(())
}

/// Refuses a new place for blobs that does not have the old ones.
async fn check_moved(host: &Host, old: &Result<String>, blobs: &Blobs) -> Result<()> {
    let mut sample = None;
    schema::BLOBS.scan_from(&host.store, &(), |(owner, hash), stored| {
        sample = Some((owner, Blob { hash, size: stored.size }));
        false
    })?;
    if let Some((owner, blob)) = sample
        && blobs.get(&owner, blob).await.is_err()
    {
        refuse!(
            Invalid,
            "`[storage]` has changed, but {} does not have the cluster's blobs\n\
             help: copy everything in {} there first",
            blobs.location(),
            old.as_deref().unwrap_or("the old place")
        );
    }
    Ok(())
}

pub fn require_shared(blobs: &Blobs) -> Result<()> {
    if !blobs.is_shared() {
        refuse!(
            Invalid,
            "several managers need a blob store that all of them can reach\n\
             help: set `url` under `[storage]` in the configuration, and restart the first manager"
        );
    }
    Ok(())
}
