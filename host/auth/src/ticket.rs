//! Secrets as the single words that people copy: tickets and delegation tokens.

use std::{fmt, str::FromStr};

use creel_model::{Hash, Refusal, Result, codec, refusal, token::Secret, wire::admin::Invitation};
use data_encoding::BASE32_NOPAD;
use serde::{Serialize, de::DeserializeOwned};

const CHECKSUM: usize = 4;

fn write_word(f: &mut fmt::Formatter<'_>, prefix: &str, value: &impl Serialize) -> fmt::Result {
    let mut bytes = codec::encode(value);
    bytes.extend_from_slice(&Hash::of(&bytes).0[..CHECKSUM]);
    write!(f, "{prefix}{}", BASE32_NOPAD.encode(&bytes).to_ascii_lowercase())
}

/// Letter case and white space do not matter: mail and chat programs change both.
fn read_word<T: DeserializeOwned>(text: &str, prefix: &str) -> Option<T> {
    let word = text.trim_start_matches('\u{feff}').split_whitespace().collect::<String>();
    let digits = word.to_ascii_lowercase().strip_prefix(prefix)?.to_ascii_uppercase();
    let bytes = BASE32_NOPAD.decode(digits.as_bytes()).ok()?;
    let (body, checksum) = bytes.split_last_chunk::<CHECKSUM>()?;
    Hash::of(body).0.starts_with(checksum).then(|| codec::decode(body).ok())?
}

/// Where a cluster is, how to recognise it, and a secret that lets its bearer join.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket(pub Invitation);

impl Ticket {
    /// The variable in which a pool's `start` is given a ticket, and `creel node` looks for one.
    pub const VARIABLE: &str = "CREEL_TICKET";
    const PREFIX: &str = "creel-ticket-";
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Invitation { managers, pin, secret, pool_node } = &self.0;
        match pool_node {
            None => write_word(f, Self::PREFIX, &(managers, pin, secret)),
            Some(spec) => write_word(f, Self::PREFIX, &(managers, pin, secret, spec)),
        }
    }
}

impl FromStr for Ticket {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let plain = read_word(text, Self::PREFIX).map(|(at, pin, secret)| (at, pin, secret, None));
        let (managers, pin, secret, pool_node) =
            read_word(text, Self::PREFIX).or(plain).ok_or_else(|| {
                refusal!(
                    Invalid,
                    "that is not a whole ticket\n\
                 help: copy all of the `{}...` word that `creel admin invite` printed",
                    Self::PREFIX
                )
            })?;
        Ok(Self(Invitation { managers, pin, secret, pool_node }))
    }
}

/// A delegation token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DelegationToken(pub Secret);

impl DelegationToken {
    const PREFIX: &str = "creel-token-";
}

impl fmt::Display for DelegationToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_word(f, Self::PREFIX, &self.0)
    }
}

impl FromStr for DelegationToken {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        read_word(text, Self::PREFIX).map(Self).ok_or_else(|| {
            refusal!(
                Invalid,
                "that is not a whole delegation token\n\
                 help: copy all of the `{}...` word that `creel token create` printed",
                Self::PREFIX
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_survives_wrapping_and_case_but_not_a_lost_or_changed_letter() {
        let managers = vec!["head.example:7450".into()];
        let ticket = Ticket(Invitation {
            managers,
            pin: Hash([1; 32]),
            secret: Secret([2; 32]),
            pool_node: None,
        });
        let text = ticket.to_string();
        let (start, end) = text.split_at(60);
        assert_eq!(format!(" {start}\r\n{}\n", end.to_uppercase()).parse(), Ok(ticket));
        assert!(text[..text.len() - 1].parse::<Ticket>().is_err());
        let other = if end.starts_with('a') { 'b' } else { 'a' };
        assert!(format!("{start}{other}{}", &end[1..]).parse::<Ticket>().is_err());
    }
}
