//! Secrets: variables that a user keeps with the cluster, so that they are in no job.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Hash, Refusal, Result, Time, bounds, refuse, serde_as_text, units::Size};

/// A secret's name, which is also that of its variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SecretName(String);

impl SecretName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretName {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let starts_well = text.starts_with(|first: char| !first.is_ascii_digit());
        // The text is not repeated, since it may be `NAME=VALUE`.
        if !is_word || !starts_well || text.len() > bounds::NAME_BYTES {
            refuse!(
                Invalid,
                "that is not the name of a secret\n\
                 help: give only a name such as API_KEY, of up to {} letters, digits and `_`",
                bounds::NAME_BYTES
            );
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(SecretName);

/// A secret's value, which must not reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretValue(String);

impl SecretValue {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Stands for the value in the keys of stored results. It is the same wherever and whenever the
    /// same value is set.
    pub fn version(&self) -> Hash {
        Hash(blake3::derive_key("creel 2027-01 secret version", self.0.as_bytes()))
    }
}

impl TryFrom<String> for SecretValue {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self> {
        if text.is_empty() || text.len() > bounds::SECRET_BYTES || text.contains('\0') {
            let most = Size(bounds::SECRET_BYTES as u64);
            refuse!(Invalid, "a secret is text of 1 byte to {most}, with no NUL in it");
        }
        Ok(Self(text))
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValue(..)")
    }
}

/// What its owner can learn of a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretStatus {
    pub name: SecretName,
    /// When it was last set.
    pub set: Time,
    /// Its value's [version](SecretValue::version).
    pub version: Hash,
}
