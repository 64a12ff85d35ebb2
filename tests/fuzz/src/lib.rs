//! What the fuzz targets do with their input. Each must return, and never panic.

use std::{io::Cursor, marker::PhantomData};

use creel_auth::{DelegationToken, Ticket, token};
use creel_model::token::{Claims, ClientClaims, ContainerClaims, MasterClaims, NodeClaims};
use creel_model::token::{Secret, SigningKey, Token};
use creel_model::wire::{self, lease, master, node, runner, user};
use creel_model::{FolderEntry, Hash, Task, Time, codec, journal::Entry};
use creel_rpc::Reader;
use serde::{Serialize, de::DeserializeOwned};

/// Reads the bytes as a stream of each kind of frame, and as each kind of page.
pub fn frame(bytes: &[u8]) {
    let Some((kind, bytes)) = bytes.split_first() else { return };
    let readers: [fn(&[u8]); 16] = [
        frames::<wire::ManagerCall>,
        frames::<wire::NodeCall>,
        frames::<wire::DaemonCall>,
        frames::<node::FromNode>,
        frames::<node::ToNode>,
        frames::<master::FromMaster>,
        frames::<master::ToMaster>,
        frames::<lease::ToLease>,
        frames::<lease::FromLease>,
        frames::<runner::FromRunner>,
        frames::<user::Update>,
        page::<Task>,
        page::<Entry>,
        page::<FolderEntry>,
        frames::<lease::Command>,
        frames::<lease::Report>,
    ];
    readers[usize::from(*kind) % readers.len()](bytes);
}

/// Whatever is accepted must survive being passed on.
fn frames<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    // The bytes as they are test the framing. With a true prefix they reach the decoder.
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for stream in [bytes.to_vec(), framed] {
        let mut reader = Reader::new(Cursor::new(stream));
        while let Ok(Some(frame)) = futures::executor::block_on(reader.next::<T>()) {
            let again = codec::encode(&frame);
            assert_eq!(codec::decode::<T>(&again).map(|frame| codec::encode(&frame)), Ok(again));
        }
    }
}

fn page<T: DeserializeOwned>(bytes: &[u8]) {
    codec::unpack::<T>(bytes).ok();
}

/// Reads the bytes as a token of each kind, and as one's claims.
pub fn token(bytes: &[u8]) {
    forged::<MasterClaims>(bytes);
    forged::<NodeClaims>(bytes);
    forged::<ContainerClaims>(bytes);
    forged::<ClientClaims>(bytes);
}

fn forged<C: Claims>(bytes: &[u8]) {
    let keys = [SigningKey { generation: 0, secret: Secret([7; 32]) }];
    let (claims, signature) = (bytes.to_vec().into(), Secret([0; 32]));
    let unsigned = Token::<C> { generation: 0, claims, signature, kind: PhantomData };
    for token in codec::decode(bytes).into_iter().chain([unsigned]) {
        assert!(token::verify(&token, &keys, Hash([0; 32]), Time(0)).is_err());
        if let Ok(claims) = token::unverified(&token) {
            let signed = token::sign(&keys[0], Hash([0; 32]), Time(1), claims);
            assert!(token::verify(&signed, &keys, Hash([0; 32]), Time(0)).is_ok());
        }
    }
}

/// Reads the bytes as the text of a ticket and of a delegation token, and as what is inside one.
pub fn ticket(bytes: &[u8]) {
    let checked = [bytes, &Hash::of(bytes).0[..4]].concat();
    let digits = data_encoding::BASE32_NOPAD.encode(&checked);
    let typed = String::from_utf8_lossy(bytes).into_owned();
    for text in [format!("creel-ticket-{digits}"), format!("creel-token-{digits}"), typed] {
        if let Ok(ticket) = text.parse::<Ticket>() {
            assert_eq!(ticket.to_string().parse(), Ok(ticket));
        }
        if let Ok(bearer) = text.parse::<DelegationToken>() {
            assert_eq!(bearer.to_string().parse(), Ok(bearer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An unknown field is skipped, and skipping is the one place where the decoder recurses freely.
    #[test]
    fn deep_nesting_is_refused_before_it_overflows_the_stack() {
        let call = [b"\xa1\x68ListApps\xa1\x61x".as_slice(), &[0x81; 1 << 20], &[0]].concat();
        let refusal = codec::decode::<wire::ManagerCall>(&call).unwrap_err();
        assert!(refusal.message.to_lowercase().contains("depth"), "{refusal}");
    }
}
