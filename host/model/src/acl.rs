//! Users, and lists of who may do something.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{GroupName, Refusal, Result, UserName, serde_as_text};

/// An authenticated user, as the manager knows them now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: UserName,
    pub groups: Vec<GroupName>,
    pub administrator: bool,
}

/// One entry of an [`Acl`]: `alice`, `@etl` or `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grantee {
    User(UserName),
    Group(GroupName),
    Everyone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acl(pub Vec<Grantee>);

impl Acl {
    pub fn everyone() -> Self {
        Self(vec![Grantee::Everyone])
    }

    /// Whether the list names `user`. Administrators get no special treatment here.
    pub fn names(&self, user: &User) -> bool {
        self.0.iter().any(|grantee| match grantee {
            Grantee::User(name) => *name == user.name,
            Grantee::Group(group) => user.groups.contains(group),
            Grantee::Everyone => true,
        })
    }
}

impl FromStr for Grantee {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "*" => Ok(Self::Everyone),
            text => match text.strip_prefix('@') {
                Some(group) => group.parse().map(Self::Group),
                None => text.parse().map(Self::User),
            },
        }
    }
}

impl fmt::Display for Grantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(user) => write!(f, "{user}"),
            Self::Group(group) => write!(f, "@{group}"),
            Self::Everyone => f.write_str("*"),
        }
    }
}

serde_as_text!(Grantee);
