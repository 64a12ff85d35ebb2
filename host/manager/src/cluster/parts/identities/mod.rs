//! Who belongs to the cluster, and the secrets by which they prove it.
//!
//! A stranger trades one of the `tickets` to become one of the `members`. A user may then make
//! `delegations`. The `keys` sign the tokens that masters, nodes and clients show to one another.

pub mod delegations;
mod keys;
pub mod members;
mod tickets;

use std::time::Duration;

use creel_auth::Member;
use creel_model::token::Secret;
use creel_model::wire::admin::{Invite, Invitee};
use creel_model::wire::user::Delegation;
use creel_model::{Acl, Hash, NodeName, Result, Time, User, UserName, refuse};

use self::{keys::SigningKeys, tickets::Tickets};
use crate::table::Records;

/// How a user shows who they are.
#[derive(Clone)]
pub enum Credential {
    /// A certificate for the key with this hash.
    Key(UserName, Hash),
    Delegation(Secret),
}

impl Credential {
    /// Returns the user whom this credential stands for, unless it was revoked or has expired.
    pub(in crate::cluster) fn authenticate(
        &self,
        records: &Records,
        administrators: &Acl,
        now: Time,
    ) -> Result<User> {
        let (name, record) = match self {
            Self::Key(name, key) => (name.clone(), members::user_with_key(records, name, *key)?),
            Self::Delegation(secret) => delegations::owner(records, *secret, now)?,
        };
        Ok(members::to_user(name, record, administrators))
    }
}

pub struct Identities {
    entropy: blake3::OutputReader,
    tickets: Tickets,
    pub keys: SigningKeys,
}

impl Identities {
    pub fn load(records: &Records, seed: Secret, now: Time) -> Result<Self> {
        Ok(Self {
            entropy: blake3::Hasher::new_keyed(&seed.0).finalize_xof(),
            tickets: Tickets::load(records)?,
            keys: SigningKeys::load(records, now)?,
        })
    }

    fn new_secret(&mut self) -> Secret {
        let mut secret = Secret([0; 32]);
        self.entropy.fill(&mut secret.0);
        secret
    }

    /// Issues a ticket, and returns its secret.
    pub fn invite(&mut self, records: &mut Records, invite: Invite, now: Time) -> Result<Secret> {
        let secret = self.new_secret();
        self.tickets.issue(records, secret, invite, now).map(|()| secret)
    }

    /// Spends one use of a ticket, if `enrol` accepts the member that the ticket invites.
    pub fn redeem_ticket(
        &mut self,
        records: &mut Records,
        secret: Secret,
        now: Time,
        enrol: impl FnOnce(&mut Records, &Invitee) -> Result<Member>,
    ) -> Result<Member> {
        let member = enrol(records, self.tickets.invitee(secret, now)?)?;
        self.tickets.spend(records, secret);
        Ok(member)
    }

    /// Withdraws the ticket of a pool's node, if it is unused.
    pub fn withdraw_pool_ticket(&mut self, records: &mut Records, node: &NodeName) {
        let invitee = Invitee::PoolNode(node.clone());
        self.tickets.withdraw(records, |ticket| ticket.invitee == invitee);
    }

    /// Withdraws a user's keys, delegation tokens and unused tickets.
    pub fn revoke_user(&mut self, records: &mut Records, name: &UserName) -> Result<()> {
        let had_tickets = self.tickets.withdraw_for(records, name);
        if !members::remove_user(records, name)? && !had_tickets {
            refuse!(NotFound, "there is no user {name}");
        }
        Ok(())
    }

    pub fn delegate(
        &mut self,
        records: &mut Records,
        user: &UserName,
        life: Duration,
        now: Time,
    ) -> Result<Delegation> {
        delegations::create(records, user, self.new_secret(), life, now)
    }

    /// Makes a new key the one that signs.
    pub fn roll_keys(&mut self, records: &mut Records, now: Time) {
        let secret = self.new_secret();
        self.keys.add(records, secret, now);
    }
}
