//! Becoming the active manager when the store elects this one, and standing down when it does not.

use std::{path::Path, sync::Arc};

use creel_model::{ClusterId, Doing, RefusalKind, Result, Term, token::Secret};

use crate::schema::{self, Foundation};
use crate::{active::Active, cluster::Cluster, collector, founding, host, host::Host, storage};

pub async fn follow_store(host: Arc<Host>) {
    let mut standing = host.store.standing();
    // Managers' files may differ, so only one that starts alone applies its own, and only once.
    let mut file = host.config_file.as_deref().filter(|_| host.is_sole());
    let failure = loop {
        let now = standing.borrow_and_update().clone();
        if let Some(failure) = now.failure {
            break failure;
        }
        if host.active.borrow().as_ref().map(|active| active.term) != now.leading {
            stand_down(&host);
            if let Some(term) = now.leading {
                match take_over(&host, term, file.take()).await {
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

async fn take_over(host: &Arc<Host>, term: Term, file: Option<&Path>) -> Result<()> {
    let foundation = schema::FOUNDATION.get(&host.store, &())?;
    let id = foundation.as_ref().map_or(host.new_id, |foundation| foundation.id);
    let config = file.map(host::read_config).transpose()?;
    let (source, seed) = (Arc::new(host.store.clone()), Secret(creel_os::random()));
    let mut cluster = Cluster::load(source, id, config, term, seed, creel_os::now())?;
    if foundation.is_none() {
        let (authority, authority_key) =
            (host.authority.certificate().clone(), host.authority.key_pem());
        cluster.records.put(schema::FOUNDATION, &(), &Foundation { id, authority, authority_key });
    }
    let restored = Some(host.home.dir().join(founding::RESTORED)).filter(|mark| mark.exists());
    if restored.is_some() {
        cluster.begin_incarnation(ClusterId(u32::from_ne_bytes(creel_os::random())));
    }
    let blobs = host.blobs(cluster.config())?.within(id);
    let earlier = host.stored_config()?;
    if earlier.storage != cluster.config().storage && !host.leave_blobs {
        let old = host.blobs(&earlier).map(|old| old.within(id));
        storage::move_blobs(host, old, &blobs).await.map_err(|mut refusal| {
            refusal.message +=
                "\nhelp: if the blobs' old place is past saving, add `--leave-blobs`";
            refusal.of_kind(RefusalKind::Failed)
        })?;
    }

    let active = Active::start(host, term, cluster, blobs);
    active.saved().await?;
    if let Some(mark) = restored {
        std::fs::remove_file(&mark).doing(|| format!("remove {}", mark.display()))?;
    }
    active.spawn(collector::run(active.clone()));
    active.spawn(storage::watch_outages(active.clone()));
    host.active.send_replace(Some(active));
    tracing::info!(term, cluster = %id, "this is the active manager");
    Ok(())
}
