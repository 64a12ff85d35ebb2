//! One connection to each peer, made when first needed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use creel_model::Result;

use crate::{Connection, Endpoint};
use creel_auth::Member;
use creel_rpc::{Dial, Stream};

type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

pub struct ConnectionPool {
    endpoint: Endpoint,
    slots: Mutex<HashMap<(String, Member), Slot>>,
}

impl ConnectionPool {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, slots: Mutex::default() }
    }

    /// Opens a stream to `member` at `address`.
    pub async fn dial(&self, address: &str, member: Member) -> Result<Stream> {
        let slot = self.slot((address.into(), member.clone()));
        let mut slot = slot.lock().await;
        let connection = match slot.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.endpoint.connect(address, &member).await?,
        };
        *slot = Some(connection.clone());
        drop(slot);
        connection.dial().await
    }

    fn slot(&self, key: (String, Member)) -> Slot {
        let mut slots = self.slots.lock().expect("no panic while locked");
        if !slots.contains_key(&key) {
            let is_open = |slot: &Option<Connection>| slot.as_ref().is_some_and(|c| !c.is_closed());
            slots.retain(|_, slot| slot.try_lock().map_or(true, |slot| is_open(&slot)));
        }
        slots.entry(key).or_default().clone()
    }
}
