//! What tokens claim. `creel-auth` signs and checks them.
//!
//! Every token names the hash of its holder's public key, and is worthless on a connection with
//! any other. A master's tokens name the key of the node that hosts it.

use std::{fmt, marker::PhantomData};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{AppId, AttemptId, Blob, Container, Hash, NodeName};
use crate::{Permit, Registration, Time, UserName};

/// 256 bits that must not reach a log.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// One generation of the rolling master key, or the key derived from it for one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SigningKey {
    pub generation: u32,
    pub secret: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Token<C> {
    pub generation: u32,
    /// An encoded [`Bound<C>`].
    pub claims: Bytes,
    pub signature: Secret,
    #[serde(skip)]
    pub kind: PhantomData<C>,
}

/// Claims, tied to a holder and a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound<C> {
    pub holder: Hash,
    pub expires: Time,
    pub claims: C,
}

pub trait Claims: Serialize + DeserializeOwned {
    /// This name is signed along with the claims, so that one kind of token never passes for
    /// another.
    const KIND: &str;
}

/// Lets a master speak to the manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterClaims {
    pub attempt: AttemptId,
}

/// Lets a master speak to one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeClaims {
    pub attempt: AttemptId,
    pub user: UserName,
    pub node: NodeName,
    pub registration: Registration,
    pub permit: Permit,
}

/// Lets a master start one container, once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerClaims {
    pub container: Container,
    pub registration: Registration,
}

/// Lets a client call an application's master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientClaims {
    pub app: AppId,
    pub attempt: u32,
}

/// Lets a node read what one other node keeps for an application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchClaims {
    pub app: AppId,
}

/// Lets a node read one other node's copy of one of an application's blobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobClaims {
    pub app: AppId,
    /// The application's owner.
    pub user: UserName,
    pub blob: Blob,
}

impl Claims for BlobClaims {
    const KIND: &str = "blob";
}

impl Claims for FetchClaims {
    const KIND: &str = "fetch";
}

impl Claims for MasterClaims {
    const KIND: &str = "master";
}

impl Claims for NodeClaims {
    const KIND: &str = "node";
}

impl Claims for ContainerClaims {
    const KIND: &str = "container";
}

impl Claims for ClientClaims {
    const KIND: &str = "client-to-master";
}
