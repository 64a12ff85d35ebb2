//! Users' calls about applications.

use std::time::Duration;

use bytes::Bytes;
use creel_model::token::{ClientClaims, Token};
use creel_model::units::Size;
use creel_model::wire::master::ToMaster;
use creel_model::wire::user::{CallMaster, ListApps, Retry, SetPriority};
use creel_model::{AppId, AppStatus, Context, Result, User, UserName, bounds, refusal, refuse};
use tokio::sync::oneshot;

use super::RequestContext;
use crate::active::ActiveTerm;
use crate::{cluster::Right, schema, schema::AppRecord};

/// How many records are read from the store, and judged under the cluster's lock, at a time.
const SCAN_BATCH: usize = 128;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

impl RequestContext<'_> {
    pub async fn kill(&self, app: AppId) -> Result<()> {
        self.audited(format!("kill {app}"), |cluster, user| cluster.kill(user, app)).await
    }

    pub async fn remove(&self, app: AppId) -> Result<()> {
        self.audited(format!("remove {app}"), |cluster, user| cluster.remove(user, app)).await
    }

    pub async fn retry(&self, retry: Retry) -> Result<()> {
        self.audited(format!("retry {}", retry.app), |cluster, user| cluster.retry(user, retry))
            .await
    }

    pub async fn set_priority(&self, SetPriority { app, priority }: SetPriority) -> Result<()> {
        let action = format!("set the priority of {app} to {priority}");
        self.audited(action, |cluster, user| cluster.set_priority(user, app, priority)).await
    }

    pub async fn list_apps(&self, filter: ListApps) -> Result<Vec<AppStatus>> {
        let user = self.as_user(|_, user| Ok(user.clone())).await?;
        let _permit = match user.administrator {
            true => None,
            false => Some(self.caller.process.rate_limits.scan_queue.lock().await),
        };
        let active = self.active.clone();
        let found = tokio::task::spawn_blocking(move || find_apps(&active, &user, &filter));
        let found = found.await.context(|| "list applications")?;
        self.active.saved().await.and(found)
    }

    /// Checks that the caller may view an application, or is a node that runs it, and returns its
    /// owner.
    pub async fn check_viewer(&self, app: AppId) -> Result<UserName> {
        match self.caller.is_node() {
            true => self.as_node(|cluster, node| cluster.owner_for_node(node, app)),
            false => {
                self.as_user_unsaved(|c, user| Ok(c.record_for(user, app, Right::View)?.user)).await
            }
        }
    }

    pub async fn master_token(&self, app: AppId) -> Result<Token<ClientClaims>> {
        self.as_user(|cluster, user| cluster.client_token(user, self.caller.key(), app)).await
    }

    pub async fn call_master(&self, CallMaster { token, message }: CallMaster) -> Result<Bytes> {
        if message.len() > bounds::CALL_BYTES {
            refuse!(Limit, "a call may have {} at most", Size(bounds::CALL_BYTES as u64));
        }
        let call = u64::from_ne_bytes(creel_os::random());
        let (answer, answered) = oneshot::channel();
        self.as_user_unsaved(|cluster, user| {
            let message = ToMaster::Call { call, user: user.name.clone(), message };
            let session = cluster.call_master(&token, self.caller.key(), message)?;
            let mut calls = self.active.calls.lock();
            calls.retain(|_, waiting| !waiting.is_closed());
            calls.insert((session, call), answer);
            Ok(())
        })
        .await?;
        match tokio::time::timeout(CALL_TIMEOUT, answered).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => Err(refusal!(Failed, "the master went away before it answered")),
            Err(_) => Err(refusal!(Failed, "the master did not answer in {CALL_TIMEOUT:?}")),
        }
    }
}

fn find_apps(active: &ActiveTerm, user: &User, filter: &ListApps) -> Result<Vec<AppStatus>> {
    let limit = filter.limit.unwrap_or(ListApps::PAGE).min(ListApps::PAGE);
    let mut before = filter.before.map_or(u64::MAX, |app| app.number);
    let mut found = Vec::new();
    while found.len() < limit {
        let mut records = records_before(active, before, filter)?;
        let Some(oldest) = records.last() else { break };
        before = oldest.id.number;
        records.retain(|record| {
            filter.user.as_ref().is_none_or(|user| *user == record.user)
                && filter.queue.as_ref().is_none_or(|queue| queue.contains(&record.queue))
        });
        let is_wanted =
            |app: &AppStatus| filter.states.is_empty() || filter.states.contains(&app.state);
        active.with(|cluster| {
            let visible =
                records.iter().filter(|record| cluster.has_right(user, record, Right::View));
            found.extend(visible.map(|record| cluster.status(record)).filter(is_wanted));
        });
    }
    found.truncate(limit);
    Ok(found)
}

/// Reads the next batch of records, newest first. If only applications that have not ended are
/// wanted, it goes through their index, which is far shorter than the whole table.
fn records_before(active: &ActiveTerm, before: u64, filter: &ListApps) -> Result<Vec<AppRecord>> {
    let (store, mut records) = (&active.store, Vec::new());
    let mut take = |record| {
        records.extend(record);
        records.len() < SCAN_BATCH
    };
    if filter.states.is_empty() || filter.states.iter().any(|state| state.has_ended()) {
        schema::APPS.scan_back(store, &before, |_, record| take(Some(record)))?;
    } else {
        let record = |number| schema::APPS.get(store, &number).ok().flatten();
        schema::LIVE.scan_back(store, &before, |number, ()| take(record(number)))?;
    }
    Ok(records)
}
