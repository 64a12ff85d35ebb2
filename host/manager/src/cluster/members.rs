//! Who belongs to the cluster: tickets, keys and delegation tokens.

use std::time::Duration;

use creel_auth::Member;
use creel_model::token::Secret;
use creel_model::units::Span;
use creel_model::wire::admin::{Invite, Invitee, Revoke};
use creel_model::wire::{Join, Role, user::Delegation};
use creel_model::{End, Hash, NodeName, Result, Time, User, UserName, bounds, refusal, refuse};

use super::{Cluster, Effect, nodes};
use crate::schema::{self, DelegationRecord, TicketRecord, UserRecord};

/// How a user shows who they are.
#[derive(Clone)]
pub enum Credential {
    /// A certificate for the key with this hash.
    Key(UserName, Hash),
    Delegation(Secret),
}

impl Cluster {
    pub fn invite(&mut self, Invite { invitee, uses, life }: Invite) -> Result<Secret> {
        if uses == 0 || life.is_zero() {
            refuse!(Invalid, "nobody could use that ticket\nhelp: raise `--uses` or `--expires`");
        }
        let now = self.now;
        self.withdraw_tickets(|ticket| ticket.expires <= now);
        let secret = self.new_secret();
        let (hash, ticket) =
            (Hash::of(&secret.0), TicketRecord { invitee, uses, expires: now + life });
        self.records.put(schema::TICKETS, &hash, &ticket);
        self.tickets.insert(hash, ticket);
        Ok(secret)
    }

    fn withdraw_tickets(&mut self, which: impl Fn(&TicketRecord) -> bool) {
        for (hash, _) in self.tickets.extract_if(.., |_, ticket| which(ticket)) {
            self.records.delete(schema::TICKETS, &hash);
        }
    }

    /// Spends one use of a ticket on `key`, and returns whom to certify it as.
    pub fn join(&mut self, key: Hash, Join { secret, role }: Join) -> Result<Member> {
        let hash = Hash::of(&secret.0);
        let ticket = self.tickets.get(&hash).filter(|ticket| ticket.expires > self.now).cloned();
        let Some(mut ticket) = ticket else {
            refuse!(
                Denied,
                "the ticket has been used, has expired or was withdrawn\n\
                 help: ask an administrator for a new one from `creel admin invite`"
            );
        };
        let member = self.enrol(key, &ticket.invitee, role)?;
        ticket.uses -= 1;
        self.records.put(schema::TICKETS, &hash, &ticket);
        self.tickets.insert(hash, ticket);
        self.withdraw_tickets(|ticket| ticket.uses == 0);
        Ok(member)
    }

    /// Records `key` as the invitee's.
    pub fn enrol(&mut self, key: Hash, invitee: &Invitee, role: Role) -> Result<Member> {
        match (invitee, role) {
            (Invitee::Manager, Role::Manager) => Ok(Member::Manager),
            (Invitee::Node, Role::Node(name)) => {
                self.enrol_node(&name, key).map(|()| Member::Node(name))
            }
            (Invitee::User { name, groups, administrator }, Role::User) => {
                let mut user = self.records.get(schema::USERS, name)?.unwrap_or_default();
                (user.groups, user.administrator) = (groups.clone(), *administrator);
                user.keys.retain(|known| *known != key);
                user.keys.push(key);
                user.keys.drain(..user.keys.len().saturating_sub(bounds::KEYS_PER_USER));
                self.records.put(schema::USERS, name, &user);
                Ok(Member::User(name.clone()))
            }
            (invitee, _) => {
                let (whom, command) = match invitee {
                    Invitee::Manager => ("manager", "manager --join"),
                    Invitee::Node => ("node", "node --join"),
                    Invitee::User { .. } => ("user", "login"),
                };
                refuse!(Invalid, "that ticket is for a {whom}\nhelp: use it with `creel {command}`")
            }
        }
    }

    /// A machine that was set up anew may take the name of a node that is lost.
    fn enrol_node(&mut self, name: &NodeName, key: Hash) -> Result<()> {
        let is_lost = self.nodes.get(name).is_some_and(|node| node.link == nodes::Link::Lost);
        if self.records.get(schema::NODE_KEYS, name)?.is_some() && !is_lost {
            refuse!(
                Invalid,
                "the cluster has a node called {name} already\n\
                 help: pick another with `--name`, or run `creel admin revoke node {name}`"
            );
        }
        self.records.put(schema::NODE_KEYS, name, &key);
        Ok(())
    }

    /// A revoked user's applications run on, for an administrator to kill or keep.
    pub fn revoke(&mut self, whom: Revoke) -> Result<()> {
        let member = match whom {
            Revoke::User(name) => self.revoke_user(&name).map(|()| Member::User(name)),
            Revoke::Node(name) => self.revoke_node(&name).map(|()| Member::Node(name)),
        };
        self.outbox.once_saved.push(Effect::Disconnect(member?));
        Ok(())
    }

    fn revoke_user(&mut self, name: &UserName) -> Result<()> {
        let tickets = self.tickets.len();
        self.withdraw_tickets(|t| matches!(&t.invitee, Invitee::User { name: n, .. } if n == name));
        match self.records.get(schema::USERS, name)? {
            Some(user) => {
                for delegation in user.delegations {
                    self.records.delete(schema::DELEGATIONS, &delegation.hash);
                }
                self.records.delete(schema::USERS, name);
            }
            None if self.tickets.len() < tickets => {}
            None => refuse!(NotFound, "there is no user {name}"),
        }
        Ok(())
    }

    fn revoke_node(&mut self, name: &NodeName) -> Result<()> {
        self.records.get(schema::NODE_KEYS, name)?.ok_or_else(|| nodes::no_node(name))?;
        self.lose_node(name, End::Revoked);
        self.nodes.remove(name);
        self.scheduler.remove_node(name);
        self.records.delete(schema::NODES, name);
        self.records.delete(schema::NODE_KEYS, name);
        Ok(())
    }

    pub fn check_node_key(&self, name: &NodeName, key: Hash) -> Result<()> {
        if self.records.get(schema::NODE_KEYS, name)? != Some(key) {
            refuse!(
                Denied,
                "node {name} has been revoked\n\
                 help: join again in an empty `--dir`, with a ticket from `creel admin invite node`"
            );
        }
        Ok(())
    }

    pub fn authenticate(&self, credential: &Credential) -> Result<User> {
        match credential {
            Credential::Key(name, key) => {
                let record = self.user_record(name)?;
                if !record.keys.contains(key) {
                    return Err(revoked(name));
                }
                Ok(self.as_user(name, record))
            }
            Credential::Delegation(secret) => {
                let (name, record, _) = self.delegation(*secret)?;
                Ok(self.as_user(&name, record))
            }
        }
    }

    pub(super) fn user(&self, name: &UserName) -> Result<User> {
        Ok(self.as_user(name, self.user_record(name)?))
    }

    fn user_record(&self, name: &UserName) -> Result<UserRecord> {
        self.records.get(schema::USERS, name)?.ok_or_else(|| revoked(name))
    }

    fn as_user(&self, name: &UserName, record: UserRecord) -> User {
        let UserRecord { groups, administrator, .. } = record;
        let mut user = User { name: name.clone(), groups, administrator };
        user.administrator |= self.config.administrators.names(&user);
        user
    }

    pub fn create_token(&mut self, user: &User, life: Duration) -> Result<Delegation> {
        if life > bounds::TOKEN_LIFE {
            let most = Span(bounds::TOKEN_LIFE);
            refuse!(Limit, "a token lasts {most} at most\nhelp: `creel token renew` extends one");
        }
        let mut record = self.user_record(&user.name)?;
        for stale in record.delegations.extract_if(.., |token| token.expires <= self.now) {
            self.records.delete(schema::DELEGATIONS, &stale.hash);
        }
        let secret = self.new_secret();
        let (hash, expires) = (Hash::of(&secret.0), self.now + life);
        let has_room = record.delegations.len() < bounds::TOKENS_PER_USER;
        if has_room {
            record.delegations.push(DelegationRecord { hash, life, expires });
            self.records.put(schema::DELEGATIONS, &hash, &user.name);
        }
        self.records.put(schema::USERS, &user.name, &record);
        has_room.then_some(Delegation { secret, expires }).ok_or_else(|| {
            let most = bounds::TOKENS_PER_USER;
            refusal!(Limit, "a user may hold {most} tokens\nhelp: `creel token cancel` frees one")
        })
    }

    pub fn renew_token(&mut self, user: &User, secret: Secret) -> Result<Time> {
        let (name, mut record, at) = self.own_delegation(user, secret)?;
        let expires = self.now + record.delegations[at].life;
        record.delegations[at].expires = expires;
        self.records.put(schema::USERS, &name, &record);
        Ok(expires)
    }

    pub fn cancel_token(&mut self, user: &User, secret: Secret) -> Result<()> {
        let (name, mut record, at) = self.own_delegation(user, secret)?;
        self.records.delete(schema::DELEGATIONS, &record.delegations.remove(at).hash);
        self.records.put(schema::USERS, &name, &record);
        Ok(())
    }

    fn own_delegation(&self, user: &User, secret: Secret) -> Result<(UserName, UserRecord, usize)> {
        let found = self.delegation(secret)?;
        if found.0 != user.name && !user.administrator {
            refuse!(Denied, "that token is another user's");
        }
        Ok(found)
    }

    /// A live token's owner, and its place in their record.
    fn delegation(&self, secret: Secret) -> Result<(UserName, UserRecord, usize)> {
        let hash = Hash::of(&secret.0);
        if let Some(name) = self.records.get(schema::DELEGATIONS, &hash)? {
            let record = self.user_record(&name)?;
            let is_it = |token: &DelegationRecord| token.hash == hash && token.expires > self.now;
            if let Some(at) = record.delegations.iter().position(is_it) {
                return Ok((name, record, at));
            }
        }
        refuse!(
            Denied,
            "the token has expired, was cancelled or never existed\n\
             help: `creel token create` makes a new one"
        )
    }
}

fn revoked(name: &UserName) -> creel_model::Refusal {
    refusal!(
        Denied,
        "the key of user {name} has been revoked\n\
         help: ask an administrator for a ticket from `creel admin invite user {name}`"
    )
}
