//! The users and nodes that have joined, and the hashes of their keys.

use creel_auth::Member;
use creel_model::wire::{Role, admin::Invitee};
use creel_model::{Acl, Hash, NodeName, Refusal, Result, User, UserName, bounds, refusal, refuse};

use crate::schema::{self, UserRecord};
use crate::table::Records;

/// Records `key` as the invitee's, and returns the member to certify it as. A machine that was set
/// up anew may take the name of a node for which `is_lost` is true.
pub fn enrol(
    records: &mut Records,
    key: Hash,
    invitee: &Invitee,
    role: Role,
    is_lost: impl FnOnce(&NodeName) -> bool,
) -> Result<Member> {
    match (invitee, role) {
        (Invitee::Manager, Role::Manager) => Ok(Member::Manager),
        (Invitee::PoolNode(invited), Role::Node(name)) if name != *invited => {
            refuse!(Invalid, "that ticket is for node {invited}\nhelp: leave out `--name`")
        }
        (Invitee::Node | Invitee::PoolNode(_), Role::Node(name)) => {
            if records.get(schema::NODE_KEYS, &name)?.is_some() && !is_lost(&name) {
                refuse!(
                    Invalid,
                    "the cluster has a node called {name} already\n\
                     help: pick another with `--name`, or run `creel admin revoke node {name}`"
                );
            }
            records.put(schema::NODE_KEYS, &name, &key);
            Ok(Member::Node(name))
        }
        (Invitee::User { name, groups, administrator }, Role::User) => {
            let mut user = records.get(schema::USERS, name)?.unwrap_or_default();
            user.groups = groups.clone();
            user.administrator = *administrator;
            user.keys.retain(|known| *known != key);
            user.keys.push(key);
            user.keys.drain(..user.keys.len().saturating_sub(bounds::KEYS_PER_USER));
            records.put(schema::USERS, name, &user);
            Ok(Member::User(name.clone()))
        }
        (invitee, _) => {
            let (whom, command) = match invitee {
                Invitee::Manager => ("manager", "manager --join"),
                Invitee::Node | Invitee::PoolNode(_) => ("node", "node --join"),
                Invitee::User { .. } => ("user", "login"),
            };
            refuse!(Invalid, "that ticket is for a {whom}\nhelp: use it with `creel {command}`")
        }
    }
}

pub fn check_node_key(records: &Records, name: &NodeName, key: Hash) -> Result<()> {
    if records.get(schema::NODE_KEYS, name)? != Some(key) {
        refuse!(
            Denied,
            "node {name} has been revoked\n\
             help: join again in an empty `--dir`, with a ticket from `creel admin invite node`"
        );
    }
    Ok(())
}

pub fn has_node(records: &Records, name: &NodeName) -> Result<bool> {
    Ok(records.get(schema::NODE_KEYS, name)?.is_some())
}

pub fn remove_node(records: &mut Records, name: &NodeName) {
    records.delete(schema::NODE_KEYS, name);
}

/// Removes a user with their delegation tokens, and returns whether there was such a user.
pub(super) fn remove_user(records: &mut Records, name: &UserName) -> Result<bool> {
    let Some(user) = records.get(schema::USERS, name)? else { return Ok(false) };
    for delegation in user.delegations {
        records.delete(schema::DELEGATIONS, &delegation.hash);
    }
    records.delete(schema::USERS, name);
    Ok(true)
}

/// Looks a user up by name alone, to act on their behalf.
pub fn user(records: &Records, name: &UserName, administrators: &Acl) -> Result<User> {
    Ok(to_user(name.clone(), user_record(records, name)?, administrators))
}

pub(super) fn user_record(records: &Records, name: &UserName) -> Result<UserRecord> {
    records.get(schema::USERS, name)?.ok_or_else(|| revoked(name))
}

pub(super) fn user_with_key(records: &Records, name: &UserName, key: Hash) -> Result<UserRecord> {
    let record = user_record(records, name)?;
    if record.keys.contains(&key) { Ok(record) } else { Err(revoked(name)) }
}

/// A user administers the cluster if their ticket said so, or if `administrators` names them.
pub(super) fn to_user(name: UserName, record: UserRecord, administrators: &Acl) -> User {
    let mut user = User { name, groups: record.groups, administrator: record.administrator };
    user.administrator |= administrators.names(&user);
    user
}

fn revoked(name: &UserName) -> Refusal {
    refusal!(
        Denied,
        "the key of user {name} has been revoked\n\
         help: ask an administrator for a ticket from `creel admin invite user {name}`"
    )
}
