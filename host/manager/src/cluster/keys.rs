//! The rolling master key, and the tokens that are signed with it.

use std::time::Duration;

use creel_auth::token::{node_key, sign, verify};
use creel_model::token::{Claims, ClientClaims, ContainerClaims, MasterClaims, NodeClaims};
use creel_model::token::{SigningKey, Token};
use creel_model::wire::NodeAddress;
use creel_model::wire::master::{NodeAccess, ToMaster};
use creel_model::wire::node::{Terms, ToNode};
use creel_model::{AppId, AttemptId, Container, Hash, NodeName, Result, Time, User, refuse};

use super::{Cluster, Effect, Right, SessionId, Timer};
use crate::schema::{self, KeyRecord};

const CLIENT_TOKEN_LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Keys {
    records: Vec<KeyRecord>,
    /// When this manager took over. Masters get a full grace from then to fetch new tokens.
    loaded: Time,
}

impl Cluster {
    pub(super) fn load_keys(&mut self) -> Result<()> {
        let records = self.records.get(schema::KEYS, &())?.unwrap_or_default();
        self.keys = Keys { records, loaded: self.now };
        self.check_keys();
        Ok(())
    }

    /// How long a replaced key is still honoured: until all who hold its tokens have been given
    /// new ones, or have expired.
    fn grace(&self) -> Duration {
        let timing = &self.config.timing;
        timing.container_expiry.0.max(timing.node_expiry.0 + timing.master_expiry.0)
    }

    /// Drops the keys whose grace is over, and rolls if the newest is old enough.
    pub(super) fn check_keys(&mut self) {
        self.timers.retain(|(_, timer)| *timer != Timer::Keys);
        let (grace, loaded) = (self.grace(), self.keys.loaded);
        let retires = |successor: &KeyRecord| successor.made.max(loaded) + grace;
        let keys = &mut self.keys.records;
        let retired = keys.iter().skip(1).take_while(|next| retires(next) <= self.now).count();
        keys.drain(..retired);
        let next_retirement = keys.get(1).map_or(Time::NEVER, retires);
        match keys.last().map(|newest| newest.made + self.config.timing.key_roll.0) {
            Some(due) if due > self.now => {
                if retired > 0 {
                    self.publish_keys();
                }
                self.set_timer(due.min(next_retirement), Timer::Keys);
            }
            _ => self.roll_keys(),
        }
    }

    pub fn roll_keys(&mut self) {
        let generation = self.keys.records.last().map_or(1, |newest| newest.key.generation + 1);
        let key = SigningKey { generation, secret: self.new_secret() };
        self.keys.records.push(KeyRecord { key, made: self.now });
        self.publish_keys();
        let mut apps: Vec<_> = self.apps.keys().copied().collect();
        apps.sort_unstable();
        for app in apps {
            self.renew_master_token(app);
            let known = self.session_mut(app).map(|session| std::mem::take(&mut session.access));
            known.iter().flatten().for_each(|node| self.give_access(app, node));
        }
        self.check_keys();
    }

    /// Rolls, and gives the older keys no grace.
    pub(super) fn replace_keys(&mut self) {
        self.roll_keys();
        self.keys.records.drain(..self.keys.records.len() - 1);
        self.publish_keys();
    }

    fn publish_keys(&mut self) {
        self.records.put(schema::KEYS, &(), &self.keys.records);
        self.send_terms();
    }

    pub(super) fn send_terms(&mut self) {
        for name in self.nodes.keys() {
            if let Some(session) = self.node_session(name) {
                let terms = ToNode::Terms(self.terms_for(name));
                self.outbox.once_saved.push(Effect::Node(session, terms));
            }
        }
    }

    pub(super) fn terms_for(&self, node: &NodeName) -> Terms {
        let timing = &self.config.timing;
        Terms {
            now: self.now,
            keys: self.keys.records.iter().map(|record| node_key(&record.key, node)).collect(),
            heartbeat: timing.heartbeat(),
            node_expiry: timing.node_expiry.0,
            token_life: timing.container_expiry.0,
            compile_limit: timing.compile_limit.0,
        }
    }

    pub(super) fn signing_key(&self) -> &SigningKey {
        &self.keys.records.last().expect("loading makes the first key").key
    }

    /// For tokens that are replaced at every roll.
    fn long_expiry(&self) -> Time {
        self.now + self.config.timing.key_roll.0 + self.config.timing.retention.0 + self.grace()
    }

    pub(super) fn verify<C: Claims>(&self, token: &Token<C>, holder: Hash) -> Result<C> {
        let keys: Vec<_> = self.keys.records.iter().map(|record| record.key).collect();
        verify(token, &keys, holder, self.now)
    }

    /// The node that hosts an application's master.
    fn host_of(&self, app: AppId) -> Option<&NodeName> {
        Some(&self.apps.get(&app)?.record.attempt()?.node)
    }

    pub(super) fn master_token(
        &self,
        attempt: AttemptId,
        host: &NodeName,
    ) -> Option<Token<MasterClaims>> {
        let holder = self.nodes.get(host)?.key?;
        Some(sign(self.signing_key(), holder, self.long_expiry(), MasterClaims { attempt }))
    }

    pub(super) fn renew_master_token(&mut self, id: AppId) {
        let renewal = || {
            let attempt = self.apps.get(&id)?.record.attempt_id();
            let token = ToMaster::Token(self.master_token(attempt, self.host_of(id)?)?);
            Some(Effect::Master(self.master_session(id)?, token))
        };
        let renewal = renewal();
        self.outbox.once_saved.extend(renewal);
    }

    /// Signs a token that `node` will take from the master of `app`.
    fn sign_for<C: Claims>(
        &self,
        node: &NodeName,
        app: AppId,
        until: Time,
        claims: C,
    ) -> Option<Token<C>> {
        let holder = self.nodes.get(self.host_of(app)?)?.key?;
        Some(sign(&node_key(self.signing_key(), node), holder, until, claims))
    }

    pub(super) fn container_token(
        &self,
        container: Container,
        node: &NodeName,
        expires: Time,
    ) -> Option<Token<ContainerClaims>> {
        let (app, registration) = (container.attempt.app, self.nodes.get(node)?.registration()?);
        self.sign_for(node, app, expires, ContainerClaims { container, registration })
    }

    /// Sends an application's master a token for a node, unless it has a current one.
    pub(super) fn give_access(&mut self, app: AppId, node: &NodeName) {
        if self.session_mut(app).is_some_and(|session| !session.access.contains(node))
            && let Some(access) = self.node_access(app, node)
        {
            self.session_mut(app).map(|session| session.access.insert(node.clone()));
            self.tell_master(app, ToMaster::NodeAccess(access));
        }
    }

    fn node_access(&self, id: AppId, name: &NodeName) -> Option<NodeAccess> {
        let (app, node) = (self.apps.get(&id)?, self.nodes.get(name)?);
        let claims = NodeClaims {
            attempt: app.record.attempt_id(),
            user: app.record.user.clone(),
            node: name.clone(),
            registration: node.registration()?,
            permit: self.permit(app),
        };
        Some(NodeAccess {
            node: NodeAddress { name: name.clone(), address: node.record.offer.address },
            rack: node.record.offer.rack.clone(),
            token: self.sign_for(name, id, self.long_expiry(), claims)?,
        })
    }

    /// Replaces the tokens that a node's new registration has made void.
    pub(super) fn renew_access_to(&mut self, name: &NodeName) {
        for app in self.nodes.get(name).map(|node| node.apps.clone()).into_iter().flatten() {
            self.session_mut(app).map(|session| session.access.remove(name));
            self.give_access(app, name);
        }
    }

    pub fn client_token(
        &self,
        user: &User,
        holder: Hash,
        app: AppId,
    ) -> Result<Token<ClientClaims>> {
        let record = self.record_for(user, app, Right::Modify)?;
        if !matches!(record.kind, creel_model::JobKind::Master) || record.verdict().is_some() {
            refuse!(Invalid, "{app} has no master of its own running that could answer");
        }
        let claims = ClientClaims { app, attempt: record.attempt_id().number };
        Ok(sign(self.signing_key(), holder, self.now + CLIENT_TOKEN_LIFE, claims))
    }

    /// Hands a call to the master that a client's token names, and returns that master's session.
    pub fn call_master(
        &mut self,
        token: &Token<ClientClaims>,
        holder: Hash,
        call: ToMaster,
    ) -> Result<SessionId> {
        let ClientClaims { app, attempt: number } = self.verify(token, holder)?;
        let Some(live) = self.apps.get(&app) else { refuse!(Invalid, "{app} has ended") };
        let is_current = live.record.is_running(AttemptId { app, number });
        match self.master_session(app).filter(|_| is_current) {
            Some(session) => {
                self.tell_master(app, call);
                Ok(session)
            }
            None => refuse!(Unavailable, "the master of {app} is not running just now"),
        }
    }
}
