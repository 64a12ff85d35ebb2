//! Joining the cluster, proving who one is, and being revoked.

use std::time::Duration;

use creel_auth::Member;
use creel_model::token::Secret;
use creel_model::wire::admin::{Invite, Invitee, Revoke};
use creel_model::wire::{Join, Role, user::Delegation};
use creel_model::{End, Hash, NodeName, Result, Time, User};

use super::parts::identities::{delegations, members};
use super::parts::{nodes::unknown_node, pools::PoolNode};
use super::{Cluster, Credential, Effect};

impl Cluster {
    pub fn invite(&mut self, invite: Invite) -> Result<Secret> {
        self.identities.invite(&mut self.records, invite, self.now)
    }

    /// Spends one use of a ticket on `key`, and returns the member to certify it as.
    pub fn join(&mut self, key: Hash, Join { secret, role }: Join) -> Result<Member> {
        self.identities.redeem_ticket(&mut self.records, secret, self.now, |records, invitee| {
            members::enrol(records, key, invitee, role, |node| self.nodes.is_lost(node))
        })
    }

    /// Records `key` as the invitee's with no ticket, for a member on the manager's own machine.
    pub fn enrol(&mut self, key: Hash, invitee: &Invitee, role: Role) -> Result<Member> {
        members::enrol(&mut self.records, key, invitee, role, |node| self.nodes.is_lost(node))
    }

    /// A revoked user's applications run on, for an administrator to kill or keep.
    pub fn revoke(&mut self, whom: Revoke) -> Result<()> {
        match whom {
            Revoke::User(name) => {
                self.identities.revoke_user(&mut self.records, &name)?;
                // Whoever is given this name next must not inherit them.
                self.records.delete(crate::schema::SECRETS, &name);
                self.outbox.once_saved.push(Effect::Disconnect(Member::User(name)));
            }
            Revoke::Node(name) if self.pools.nodes.get(&name).is_some_and(PoolNode::is_live) => {
                self.dismiss(&name);
            }
            Revoke::Node(name) => self.revoke_node(&name)?,
        }
        Ok(())
    }

    pub(super) fn revoke_node(&mut self, name: &NodeName) -> Result<()> {
        if !members::has_node(&self.records, name)? {
            return Err(unknown_node(name));
        }
        // A node that has joined but never registered has only its key on record.
        if self.nodes.get(name).is_some() {
            self.lose_node(name, End::Revoked);
            self.nodes.remove(&mut self.records, name);
            self.scheduler.remove_node(name);
        }
        members::remove_node(&mut self.records, name);
        self.outbox.once_saved.push(Effect::Disconnect(Member::Node(name.clone())));
        Ok(())
    }

    pub fn check_node_key(&self, name: &NodeName, key: Hash) -> Result<()> {
        members::check_node_key(&self.records, name, key)
    }

    pub fn authenticate(&self, credential: &Credential) -> Result<User> {
        credential.authenticate(&self.records, &self.config.administrators, self.now)
    }

    pub fn create_token(&mut self, user: &User, life: Duration) -> Result<Delegation> {
        self.identities.delegate(&mut self.records, &user.name, life, self.now)
    }

    pub fn renew_token(&mut self, user: &User, secret: Secret) -> Result<Time> {
        delegations::renew(&mut self.records, user, secret, self.now)
    }

    pub fn cancel_token(&mut self, user: &User, secret: Secret) -> Result<()> {
        delegations::cancel(&mut self.records, user, secret, self.now)
    }
}
