//! Becoming the active manager when the store elects this one, and standing down when it does not.

use std::{path::Path, sync::Arc};

use creel_model::{ClusterId, Context, RefusalKind, Result, Term, token::Secret};

use crate::active::{ActiveTerm, TermResources};
use crate::process::{ManagerProcess, read_config};
use crate::schema::{self, ClusterRecord};
use crate::{blob_store, cluster::Cluster, collector, layout, pool_commands, upgrades};

/// An embedded cluster's only user is its operator too, so it allows any address that a job names.
const EMBEDDED_CONFIG: &str = "[queues.default]\nallow-net = ['*']\n";

pub async fn follow_store(process: Arc<ManagerProcess>) {
    let mut standing = process.store.standing();
    // Managers' files may differ, so only a manager that starts alone applies its own, and once.
    let mut file = process.config_file.as_deref().filter(|_| process.is_sole());
    let mut declined_term = None;
    let failure = loop {
        let now = standing.borrow_and_update().clone();
        if let Some(failure) = now.failure {
            break failure;
        }
        if process.active.borrow().as_ref().map(|active| active.term) != now.leading {
            stand_down(&process);
            if let Some(term) = now.leading {
                // A sole manager has nobody to leave the lead to, so it stops with the error.
                if !process.is_sole()
                    && let Ok(text) = process.stored_config_text()
                    && let Err(why) = process.parse_cluster_config(&text)
                {
                    if declined_term.replace(term) != Some(term) {
                        upgrades::report_unreadable(&why);
                    }
                    upgrades::decline_to_lead(&process, &text).await;
                    continue;
                }
                match take_over(&process, term, file.take()).await {
                    Err(refusal) if !refusal.is_transient() => break refusal,
                    Ok(()) | Err(_) => {}
                }
            }
        }
        if standing.changed().await.is_err() {
            return;
        }
    };
    stand_down(&process);
    process.failure.send_replace(Some(failure));
}

fn stand_down(process: &ManagerProcess) {
    if let Some(active) = process.active.send_replace(None) {
        tracing::warn!(term = active.term, "no longer the active manager");
        active.ended.cancel();
    }
}

async fn take_over(process: &Arc<ManagerProcess>, term: Term, file: Option<&Path>) -> Result<()> {
    let record = schema::CLUSTER.get(&process.store, &())?;
    let id = record.as_ref().map_or(process.new_id, |record| record.id);
    let earlier = process.stored_config()?;
    let config = file.map(read_config).transpose()?;
    let config = config.or_else(|| process.is_embedded.then(|| EMBEDDED_CONFIG.into()));
    let source = Arc::new(process.store.clone());
    let seed = Secret(creel_os::random());
    let mut cluster = Cluster::load(source, id, config, term, seed, creel_os::now())?;
    if record.is_none() {
        let authority = process.authority.certificate().clone();
        let authority_key = process.authority.key_pem();
        cluster.records.put(schema::CLUSTER, &(), &ClusterRecord { id, authority, authority_key });
    }
    let restored =
        Some(process.home.dir().join(layout::RESTORED_MARK)).filter(|mark| mark.exists());
    if restored.is_some() {
        cluster.begin_incarnation(ClusterId(u32::from_ne_bytes(creel_os::random())));
    }
    let blobs = process.open_blobs(cluster.config())?.within(id);
    if earlier.storage != cluster.config().storage && !process.leave_blobs {
        let old = process.open_blobs(&earlier).map(|old| old.within(id));
        blob_store::move_blobs(process, old, &blobs).await.map_err(|mut refusal| {
            refusal.message +=
                "\nhelp: if the blobs' old place is past saving, add `--leave-blobs`";
            refusal.of_kind(RefusalKind::Failed)
        })?;
    }

    let (pool_effects, for_pools) = tokio::sync::mpsc::unbounded_channel();
    let resources = TermResources {
        pool_effects,
        store: process.store.clone(),
        ballast: process.ballast.clone(),
        revoked: process.revoked.clone(),
        failure: process.failure.clone(),
        stopping: process.stopping.clone(),
    };
    let active = ActiveTerm::start(term, cluster, blobs, resources);
    active.saved().await?;
    if let Some(mark) = restored {
        std::fs::remove_file(&mark).context(|| format!("remove {}", mark.display()))?;
    }
    active.spawn(pool_commands::serve(process.clone(), active.clone(), id, for_pools));
    active.spawn(collector::run(active.clone()));
    active.spawn(blob_store::watch_outages(active.clone()));
    process.active.send_replace(Some(active));
    tracing::info!(term, cluster = %id, "this is the active manager");
    Ok(())
}
