//! Signing and checking tokens. No clock, no I/O.

use std::marker::PhantomData;

use creel_model::token::{Bound, Claims, Secret, SigningKey, Token};
use creel_model::{Hash, NodeName, Result, Time, codec, refuse};

/// The key for tokens that one node checks. It does not reveal the master key or another node's.
pub fn node_key(master: &SigningKey, node: &NodeName) -> SigningKey {
    let derived = mac(&master.secret, "node key", node.as_str().as_bytes());
    SigningKey { generation: master.generation, secret: Secret(derived.into()) }
}

pub fn sign<C: Claims>(key: &SigningKey, holder: Hash, expires: Time, claims: C) -> Token<C> {
    let claims = codec::encode(&Bound { holder, expires, claims });
    let signature = Secret(mac(&key.secret, C::KIND, &claims).into());
    Token { generation: key.generation, claims: claims.into(), signature, kind: PhantomData }
}

/// Returns the claims of a token that `holder` presents. Nothing is decoded before the signature
/// is found good.
pub fn verify<C: Claims>(
    token: &Token<C>,
    keys: &[SigningKey],
    holder: Hash,
    now: Time,
) -> Result<C> {
    let kind = C::KIND;
    let Some(key) = keys.iter().find(|key| key.generation == token.generation) else {
        refuse!(Denied, "the {kind} token was signed with a key that is not in use");
    };
    // Comparing a `blake3::Hash` takes constant time.
    if mac(&key.secret, kind, &token.claims) != token.signature.0 {
        refuse!(Denied, "the {kind} token's signature is wrong");
    }
    let bound: Bound<C> = codec::decode(&token.claims)?;
    if bound.holder != holder {
        refuse!(Denied, "the {kind} token belongs to another key");
    }
    if bound.expires <= now {
        refuse!(Denied, "the {kind} token expired at {}", bound.expires);
    }
    Ok(bound.claims)
}

fn mac(secret: &Secret, purpose: &str, message: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(&secret.0);
    hasher.update(purpose.as_bytes()).update(&[0]).update(message).finalize()
}

/// What a token says, true or not: good only for naming it in a refusal.
pub fn unverified<C: Claims>(token: &Token<C>) -> Result<C> {
    codec::decode::<Bound<C>>(&token.claims).map(|bound| bound.claims)
}
