//! Rolling the master key, and keeping masters, nodes and clients supplied with signed tokens.

use std::time::Duration;

use creel_model::token::{BlobClaims, ClientClaims, FetchClaims, MasterClaims, NodeClaims, Token};
use creel_model::wire::admin::NodeService;
use creel_model::wire::master::{NodeAccess, ToMaster};
use creel_model::wire::node::{NodeSettings, ToNode};
use creel_model::wire::peer::BlobPeer;
use creel_model::wire::shuffle::{AskToFetch, FetchAccess};
use creel_model::{
    AppId, AttemptId, ClusterId, Code, End, Hash, JobKind, NodeName, Result, User, refuse,
};

use super::parts::apps::{AppEvent, LiveApp};
use super::{Cluster, Effect, Right, SessionId, Timer};
use crate::schema;

const CLIENT_TOKEN_LIFE: Duration = Duration::from_secs(60);
const FETCH_TOKEN_LIFE: Duration = Duration::from_secs(60);

impl Cluster {
    /// Drops the keys whose grace period is over, and rolls if the newest is old enough.
    pub(super) fn check_keys(&mut self) {
        self.timers.cancel_all(&Timer::Keys);
        let timing = &self.config.timing;
        let keys = &mut self.identities.keys;
        let has_retired = keys.retire_expired(&mut self.records, timing, self.now);
        let next_roll = keys.next_roll(timing);
        if next_roll <= self.now {
            return self.roll_keys();
        }
        self.timers.set(next_roll.min(keys.next_retirement(timing)), Timer::Keys);
        if has_retired {
            self.send_terms();
        }
    }

    /// Makes a new key, and replaces the long-lived tokens of every connected master.
    pub fn roll_keys(&mut self) {
        self.identities.roll_keys(&mut self.records, self.now);
        self.send_terms();
        for app in self.apps.ids() {
            self.renew_master_token(app);
            let nodes = self.apps.session_mut(app).map(|session| session.forget_all_access());
            nodes.iter().flatten().for_each(|node| self.give_access(app, node));
        }
        self.check_keys();
    }

    /// Takes over from a backup: new applications get other ids, every signed token is void, and
    /// each master starts anew.
    ///
    /// The cluster that the backup was taken from went on giving out ids and tokens, and its
    /// masters went on appending to their journals. Some of them may still be running, and none may
    /// mistake this cluster's applications for the ones that it knew.
    pub fn begin_incarnation(&mut self, incarnation: ClusterId) {
        self.incarnation = incarnation;
        self.records.put(schema::INCARNATION, &(), &incarnation);
        self.roll_keys();
        self.identities.keys.retire_replaced(&mut self.records);
        self.send_terms();
        for id in self.apps.ids() {
            if self.apps[id].master.is_some() {
                self.handle_event(id, AppEvent::ContainerEnded(End::Revoked, None));
            }
        }
    }

    /// Sends every connected node its keys and the cluster's timing.
    pub(super) fn send_terms(&mut self) {
        for name in self.nodes.names() {
            self.tell_node_once_saved(&name, ToNode::Terms(self.terms_for(&name)));
        }
    }

    pub(super) fn terms_for(&self, node: &NodeName) -> NodeSettings {
        let timing = &self.config.timing;
        NodeSettings {
            now: self.now,
            keys: self.identities.keys.derived_for(node),
            heartbeat: timing.heartbeat(),
            node_expiry: timing.node_expiry.0,
            token_life: timing.container_expiry.0,
            compile_limit: timing.compile_limit.0,
        }
    }

    /// The key to which a master's tokens are bound, which is that of the node that hosts it.
    pub(super) fn master_key(&self, app: &LiveApp) -> Option<Hash> {
        self.nodes.get(&app.record.attempt()?.node)?.key
    }

    pub(super) fn master_token(&self, app: &LiveApp) -> Option<Token<MasterClaims>> {
        let keys = &self.identities.keys;
        let expires = keys.long_expiry(&self.config.timing, self.now);
        let claims = MasterClaims { attempt: app.record.attempt_id() };
        Some(keys.sign(self.master_key(app)?, expires, claims))
    }

    /// Sends a master a token under the newest key. One that is away gets it when it resumes.
    pub(super) fn renew_master_token(&mut self, id: AppId) {
        if let Some(session) = self.apps.session(id)
            && let Some(token) = self.master_token(&self.apps[id])
        {
            self.outbox.once_saved.push(Effect::Master(session.id, ToMaster::Token(token)));
        }
    }

    /// Sends a connected master a token for a node, unless it has a current one.
    pub(super) fn give_access(&mut self, app: AppId, node: &NodeName) {
        if self.apps.session(app).is_some_and(|session| !session.has_access(node))
            && let Some(access) = self.node_access(&self.apps[app], node)
            && let Some(session) = self.apps.session_mut(app)
        {
            session.note_access(node);
            self.outbox.now.push(Effect::Master(session.id, ToMaster::NodeAccess(access)));
        }
    }

    /// Returns `None` for a node that is not registered. Its registration renews access to it.
    fn node_access(&self, app: &LiveApp, name: &NodeName) -> Option<NodeAccess> {
        let node = self.nodes.get(name)?;
        let claims = NodeClaims {
            attempt: app.record.attempt_id(),
            user: app.record.user.clone(),
            node: name.clone(),
            registration: node.registration()?,
            permit: app.permit(&self.scheduler),
        };
        let keys = &self.identities.keys;
        let expires = keys.long_expiry(&self.config.timing, self.now);
        Some(NodeAccess {
            node: node.address(),
            rack: node.offer().rack.clone(),
            token: keys.sign_for_node(name, self.master_key(app)?, expires, claims),
        })
    }

    /// Replaces the tokens that a node's new registration has made void.
    pub(super) fn renew_access_to(&mut self, name: &NodeName) {
        for app in self.nodes[name].apps() {
            if let Some(session) = self.apps.session_mut(app) {
                session.forget_access(name);
                self.give_access(app, name);
            }
        }
    }

    /// Signs a token with which `user`, whose key is `holder`, may call an application's master.
    pub fn client_token(
        &self,
        user: &User,
        holder: Hash,
        app: AppId,
    ) -> Result<Token<ClientClaims>> {
        let record = self.record_for(user, app, Right::Modify)?;
        if record.kind != JobKind::Master || record.verdict().is_some() {
            refuse!(Invalid, "{app} has no master of its own running that could answer");
        }
        // An executor runs whatever it is sent, with its owner's files and secrets.
        let is_executor = self
            .apps
            .get(app)
            .is_some_and(|it| it.job.steps[0].template.program.code == Code::BuiltIn);
        if is_executor && user.name != record.user {
            refuse!(Denied, "only its owner may call the executor {app}");
        }
        let claims = ClientClaims { app, attempt: record.attempt_id().number };
        Ok(self.identities.keys.sign(holder, self.now + CLIENT_TOKEN_LIFE, claims))
    }

    /// Hands a call to the master that a client's token names, and returns that master's session.
    pub fn call_master(
        &mut self,
        token: &Token<ClientClaims>,
        holder: Hash,
        call: ToMaster,
    ) -> Result<SessionId> {
        let ClientClaims { app, attempt: number } =
            self.identities.keys.verify(token, holder, self.now)?;
        if self.apps.get(app).is_none() {
            refuse!(Invalid, "{app} has ended");
        }
        let is_current = self.apps.is_running(AttemptId { app, number });
        let Some(session) = self.apps.session(app).filter(|_| is_current) else {
            refuse!(Unavailable, "the master of {app} is not running just now");
        };
        self.outbox.now.push(Effect::Master(session.id, call));
        Ok(session.id)
    }

    pub fn is_connected(&self, node: &NodeName) -> bool {
        self.nodes.session(node).is_some()
    }

    /// Lets the node whose key is `holder` read `node`'s copy of a blob. The caller must have checked
    /// that the holder may download that blob.
    pub fn blob_peer(
        &self,
        node: &NodeName,
        depth: u32,
        holder: Hash,
        claims: BlobClaims,
    ) -> Option<BlobPeer> {
        let token =
            self.identities.keys.sign_for_node(node, holder, self.now + FETCH_TOKEN_LIFE, claims);
        Some(BlobPeer { node: self.nodes.get(node)?.address(), token, depth })
    }

    /// Lets `asker`, whose key is `holder`, fetch the map outputs of an application that it runs.
    pub fn fetch_access(
        &self,
        asker: &NodeName,
        holder: Hash,
        AskToFetch { app, node: name }: AskToFetch,
    ) -> Result<FetchAccess> {
        self.owner_for_node(asker, app)?;
        let node = self.nodes.get(&name).filter(|node| {
            !node.is_lost() && node.service(&self.config.nodes) != NodeService::Excluded
        });
        let Some(node) = node else { refuse!(NotFound, "node {name} is gone") };
        let expires = self.now + FETCH_TOKEN_LIFE;
        Ok(FetchAccess {
            token: self.identities.keys.sign_for_node(&name, holder, expires, FetchClaims { app }),
            node: node.address(),
        })
    }
}
