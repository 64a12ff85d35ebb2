//! The way in for users who come over HTTP with a delegation token. Their calls take the same
//! route, lane and checks as those that come over QUIC. It knows nothing of HTTP itself.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use creel_auth::Member;
use creel_model::config::PolicyName;
use creel_model::wire::{Follow, Link, Standing};
use creel_model::{ClusterId, Hash, NodeStatus, QueueStatus, Resource, Result, User};
use creel_model::{NodeState, refusal, refuse, token::Secret};
use creel_net::Pool;
use creel_rpc::{Dial, Stream};
use parking_lot::Mutex;

use super::{Caller, Origin, Visit, members};
use crate::cluster::{Credential, Totals};
use crate::{host::Host, schema};

/// How long a standby waits for its peers to say which is active.
const PEER_PATIENCE: Duration = Duration::from_secs(3);
/// How far a standby's copy of the store is expected to trail the active manager's.
const REPLICA_LAG: Duration = Duration::from_secs(1);

/// A census that takes less is not kept.
const QUICK: Duration = Duration::from_millis(1);

/// What the manager keeps for its web server.
#[derive(Default)]
pub struct Reception {
    pub url: OnceLock<String>,
    /// By the hash of a link's code: the token that it is traded for, and until when. Each entry
    /// counts against its user's tokens, which bounds them.
    links: Mutex<HashMap<Hash, (Secret, Instant)>>,
    /// With when it is stale.
    census: Mutex<Option<(Arc<ClusterSnapshot>, Instant)>>,
}

impl Reception {
    /// Returns a code for `token`. The link holds that, so it is worthless once it has been opened.
    fn hold(&self, token: Secret, now: Instant) -> Secret {
        let (code, mut links) = (Secret(creel_os::random()), self.links.lock());
        links.retain(|_, (_, expires)| now < *expires);
        links.insert(Hash::of(&code.0), (token, now + Link::LIFE));
        code
    }

    fn redeem(&self, code: Secret, now: Instant) -> Option<Secret> {
        let (token, expires) = self.links.lock().remove(&Hash::of(&code.0))?;
        (now < expires).then_some(token)
    }
}

/// The whole cluster at one moment, as any user may see it.
pub struct ClusterSnapshot {
    pub policy: PolicyName,
    pub nodes: Vec<NodeStatus>,
    pub queues: Vec<QueueStatus>,
    pub totals: Totals,
    pub is_store_away: bool,
}

impl ClusterSnapshot {
    /// What the nodes that take work offer.
    pub fn capacity(&self) -> Resource {
        self.nodes_in(NodeState::Running).map(|node| node.offer.capacity).sum()
    }

    pub fn nodes_in(&self, state: NodeState) -> impl Iterator<Item = &NodeStatus> {
        self.nodes.iter().filter(move |node| node.state == state)
    }

    pub fn containers(&self) -> u64 {
        self.nodes.iter().map(|node| node.containers).sum()
    }

    /// Adds up something that each queue counts for those below it too.
    pub fn sum<T: std::iter::Sum>(&self, part: impl Fn(&QueueStatus) -> T) -> T {
        self.queues.iter().filter(|queue| !queue.name.as_str().contains('/')).map(part).sum()
    }
}

#[derive(Clone)]
pub struct HttpBackend {
    host: Arc<Host>,
    peers: Arc<Pool>,
}

impl HttpBackend {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self { peers: Arc::new(Pool::new(host.endpoint.clone())), host }
    }

    pub fn standing(&self) -> Standing {
        members::standing(&self.host)
    }

    pub fn cluster(&self) -> Result<ClusterId> {
        let foundation = schema::FOUNDATION.get(&self.host.store, &())?;
        let unknown = || refusal!(Unavailable, "this manager has not caught up with the others");
        foundation.map(|foundation| foundation.id).ok_or_else(unknown)
    }

    /// Tells users and the other managers where this one serves HTTP.
    pub fn publish(&self, url: String) {
        self.host.reception.url.get_or_init(|| url);
    }

    /// Where the active manager serves HTTP.
    pub async fn active_url(&self) -> Result<String> {
        let others = self.host.voters().into_iter().filter(|voter| *voter != self.host.address);
        let asks = Vec::from_iter(others.map(|voter| Box::pin(self.url_if_active(voter))));
        if !asks.is_empty()
            && let Ok(Ok((url, _))) =
                tokio::time::timeout(PEER_PATIENCE, futures::future::select_ok(asks)).await
        {
            return Ok(url);
        }
        refuse!(Unavailable, "no manager is active now\nhelp: try again in a moment")
    }

    async fn url_if_active(&self, voter: String) -> Result<String> {
        let mut stream = self.peers.dial(&voter, Member::Manager).await?;
        let Standing { active, web, .. } = stream.call(Follow).await?;
        active.and(web).ok_or_else(|| refusal!(Unavailable, "{voter} is not active"))
    }

    /// Fails on a standby. Anyone may ask, so one serves for 20 times as long as it took to make.
    pub fn snapshot(&self) -> Result<Arc<ClusterSnapshot>> {
        let (active, mut last) = (self.host.active()?, self.host.reception.census.lock());
        if let Some((census, _)) = last.as_ref().filter(|(_, stale)| Instant::now() < *stale) {
            return Ok(census.clone());
        }
        let (census, took) = active.with(|cluster| {
            let began = Instant::now();
            let (policy, totals) = (cluster.config().scheduler.policy, cluster.totals());
            let census = ClusterSnapshot {
                policy,
                nodes: cluster.nodes(),
                queues: cluster.queues(),
                totals,
                is_store_away: cluster.disks.is_store_away(),
            };
            (Arc::new(census), began.elapsed())
        });
        *last = Some((census.clone(), Instant::now() + 20 * took)).filter(|_| took > QUICK);
        Ok(census)
    }

    /// Whom a delegation token stands for, and a way to make calls as them. Each call checks the
    /// token again. Fails on a standby.
    pub fn sign_in(&self, token: Secret) -> Result<(User, Arc<dyn Dial>)> {
        let credential = Credential::Delegation(token);
        let user = self.host.active()?.with(|cluster| cluster.authenticate(&credential))?;
        let caller = Caller {
            host: self.host.clone(),
            origin: Origin::Bearer(token),
            share: Some(self.host.lanes.share(Some(&user.name))),
            is_administrator: user.administrator.into(),
            hold: None.into(),
        };
        Ok((user, Arc::new(InProcess(Arc::new(caller)))))
    }

    /// Whether a token is live in this manager's copy of the store: all that a standby can tell.
    pub async fn recognises(&self, token: Secret) -> Result<bool> {
        let (store, hash) = (&self.host.store, Hash::of(&token.0));
        if schema::DELEGATIONS.get(store, &hash)?.is_none() {
            tokio::time::sleep(REPLICA_LAG).await;
        }
        let Some(name) = schema::DELEGATIONS.get(store, &hash)? else { return Ok(false) };
        let tokens = schema::USERS.get(store, &name)?.unwrap_or_default().delegations;
        Ok(tokens.iter().any(|token| token.hash == hash && token.expires > creel_os::now()))
    }

    /// Spends a [`Link`]'s code, and returns its token.
    pub fn redeem(&self, code: Secret) -> Option<Secret> {
        self.host.reception.redeem(code, Instant::now())
    }
}

impl Visit<'_> {
    pub async fn create_link(&self) -> Result<Link> {
        let reception = &self.caller.host.reception;
        let web = reception.url.get().cloned();
        let web = web.ok_or_else(|| refusal!(Unavailable, "this manager serves no web UI"))?;
        let token = self.create_token(Link::SESSION).await?.secret;
        Ok(Link { web, code: reception.hold(token, Instant::now()) })
    }
}

struct InProcess(Arc<Caller>);

#[async_trait]
impl Dial for InProcess {
    async fn dial(&self) -> Result<Stream> {
        self.0.pace().await;
        let (near, far) = Stream::pair();
        self.0.host.spawn(self.0.clone().answer(far));
        Ok(near)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_expires() {
        let (reception, token, now) = (Reception::default(), Secret([7; 32]), Instant::now());
        let [prompt, late] = [(); 2].map(|()| reception.hold(token, now));
        assert_eq!(reception.redeem(prompt, now + Link::LIFE / 2), Some(token));
        assert_eq!(reception.redeem(late, now + Link::LIFE), None);
    }
}
