//! The way in for users who come over HTTP with a delegation token. Their calls take the same
//! route, limits and checks as those that come over QUIC. It knows nothing of HTTP itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use creel_auth::Member;
use creel_model::wire::{Follow, ManagerRole};
use creel_model::{ClusterId, Hash, Result, User, refusal, refuse, token::Secret};
use creel_rpc::{Dial, Stream};

use super::snapshot::{ClusterSnapshot, SnapshotCache};
use super::{Caller, CallerOrigin, members};
use crate::{cluster::Credential, process::ManagerProcess, schema};

/// How long a standby waits for its peers to say which is active.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// How far a standby's copy of the store is expected to trail the active manager's.
const REPLICA_LAG: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct HttpBackend {
    process: Arc<ManagerProcess>,
    snapshots: Arc<SnapshotCache>,
}

impl HttpBackend {
    pub(crate) fn new(process: Arc<ManagerProcess>) -> Self {
        Self { process, snapshots: Arc::default() }
    }

    pub fn standing(&self) -> ManagerRole {
        members::standing(&self.process)
    }

    pub fn cluster(&self) -> Result<ClusterId> {
        let record = schema::CLUSTER.get(&self.process.store, &())?;
        let unknown = || refusal!(Unavailable, "this manager has not caught up with the others");
        record.map(|record| record.id).ok_or_else(unknown)
    }

    /// Tells users and the other managers where this one serves HTTP.
    pub fn publish(&self, url: String) {
        self.process.web_url.get_or_init(|| url);
    }

    /// Where the active manager serves HTTP.
    pub async fn active_url(&self) -> Result<String> {
        let others = self.process.other_voters().into_iter();
        let asks = Vec::from_iter(others.map(|voter| Box::pin(self.url_if_active(voter))));
        if !asks.is_empty()
            && let Ok(Ok((url, _))) =
                tokio::time::timeout(PEER_TIMEOUT, futures::future::select_ok(asks)).await
        {
            return Ok(url);
        }
        refuse!(Unavailable, "no manager is active now\nhelp: try again in a moment")
    }

    async fn url_if_active(&self, voter: String) -> Result<String> {
        let mut stream = self.process.peers.dial(&voter, Member::Manager).await?;
        let ManagerRole { active, web, .. } = stream.call(Follow).await?;
        active.and(web).ok_or_else(|| refusal!(Unavailable, "{voter} is not active"))
    }

    /// Returns a recent snapshot of the cluster. This fails on a standby.
    pub fn snapshot(&self) -> Result<Arc<ClusterSnapshot>> {
        self.process.active().map(|active| self.snapshots.get(&active))
    }

    /// Returns the user for whom a delegation token stands, and a way to make calls as them. Each
    /// call checks the token again. This fails on a standby.
    pub fn sign_in(&self, token: Secret) -> Result<(User, Arc<dyn Dial>)> {
        let credential = Credential::Delegation(token);
        let user = self.process.active()?.with(|cluster| cluster.authenticate(&credential))?;
        let caller = Caller {
            process: self.process.clone(),
            origin: CallerOrigin::Bearer(token),
            limits: Some(self.process.rate_limits.of_user(Some(&user.name))),
            is_administrator: user.administrator.into(),
            hold: None.into(),
            local: Default::default(),
        };
        Ok((user, Arc::new(InProcess(Arc::new(caller)))))
    }

    /// Whether a token is live in this manager's copy of the store: all that a standby can tell.
    pub async fn recognises(&self, token: Secret) -> Result<bool> {
        let (store, hash) = (&self.process.store, Hash::of(&token.0));
        if schema::DELEGATIONS.get(store, &hash)?.is_none() {
            tokio::time::sleep(REPLICA_LAG).await;
        }
        let Some(name) = schema::DELEGATIONS.get(store, &hash)? else { return Ok(false) };
        let tokens = schema::USERS.get(store, &name)?.unwrap_or_default().delegations;
        Ok(tokens.iter().any(|token| token.hash == hash && token.expires > creel_os::now()))
    }

    /// Spends a sign-in link's code, and returns its token.
    pub fn redeem(&self, code: Secret) -> Option<Secret> {
        self.process.sign_in_links.redeem(code, Instant::now())
    }
}

/// Makes calls as one signed-in user, over streams in memory.
struct InProcess(Arc<Caller>);

#[async_trait]
impl Dial for InProcess {
    async fn dial(&self) -> Result<Stream> {
        self.0.pace().await;
        let (near, far) = Stream::pair();
        self.0.process.spawn(self.0.clone().answer(far, false));
        Ok(near)
    }
}
