//! The tickets that let strangers join. Only the hash of a ticket's secret is kept.

use std::collections::BTreeMap;

use creel_model::token::Secret;
use creel_model::wire::admin::{Invite, Invitee};
use creel_model::{Hash, Result, Time, UserName, refuse};

use crate::schema::{self, TicketRecord};
use crate::table::Records;

/// A copy of the whole table, so that tickets can be searched before they are durable.
pub struct Tickets(BTreeMap<Hash, TicketRecord>);

impl Tickets {
    pub fn load(records: &Records) -> Result<Self> {
        Ok(Self(schema::TICKETS.all(records.durable())?.into_iter().collect()))
    }

    pub fn issue(
        &mut self,
        records: &mut Records,
        secret: Secret,
        Invite { invitee, uses, life }: Invite,
        now: Time,
    ) -> Result<()> {
        if uses == 0 || life.is_zero() {
            refuse!(Invalid, "nobody could use that ticket\nhelp: raise `--uses` or `--expires`");
        }
        self.withdraw(records, |ticket| ticket.expires <= now);
        let hash = Hash::of(&secret.0);
        let ticket = TicketRecord { invitee, uses, expires: now + life };
        records.put(schema::TICKETS, &hash, &ticket);
        self.0.insert(hash, ticket);
        Ok(())
    }

    /// Returns whom a ticket invites, if it can still be used.
    pub fn invitee(&self, secret: Secret, now: Time) -> Result<&Invitee> {
        match self.0.get(&Hash::of(&secret.0)) {
            Some(ticket) if ticket.expires > now => Ok(&ticket.invitee),
            _ => refuse!(
                Denied,
                "the ticket has been used, has expired or was withdrawn\n\
                 help: ask an administrator for a new one from `creel admin invite`"
            ),
        }
    }

    /// Takes one use from a ticket that [`Self::invitee`] has just accepted.
    pub fn spend(&mut self, records: &mut Records, secret: Secret) {
        let hash = Hash::of(&secret.0);
        let ticket = self.0.get_mut(&hash).expect("the ticket was just accepted");
        ticket.uses -= 1;
        records.put(schema::TICKETS, &hash, ticket);
        self.withdraw(records, |ticket| ticket.uses == 0);
    }

    /// Withdraws the tickets that invite `user`, and returns whether there were any.
    pub fn withdraw_for(&mut self, records: &mut Records, user: &UserName) -> bool {
        let before = self.0.len();
        self.withdraw(
            records,
            |ticket| matches!(&ticket.invitee, Invitee::User { name, .. } if name == user),
        );
        self.0.len() < before
    }

    pub fn withdraw(&mut self, records: &mut Records, which: impl Fn(&TicketRecord) -> bool) {
        for (hash, _) in self.0.extract_if(.., |_, ticket| which(ticket)) {
            records.delete(schema::TICKETS, &hash);
        }
    }
}
