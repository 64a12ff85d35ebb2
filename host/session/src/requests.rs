//! A master's requests for containers, and how many each has been granted.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::units::{MIB, Size};
use creel_model::{Need, RequestId, Result, codec::encoded_len, refuse, wire::master::Ask};

use crate::weight::MIN_WEIGHT;

/// The most that open requests may weigh, each counted as its encoding plus [`MIN_WEIGHT`].
const REQUEST_BYTES: usize = 32 * MIB as usize;

#[derive(Default)]
pub struct Requests {
    all: BTreeMap<RequestId, ContainerRequest>,
    /// The requests whose latest total the manager has yet to be sent.
    changed: BTreeSet<RequestId>,
    last: RequestId,
    bytes: usize,
}

#[derive(Default)]
struct ContainerRequest {
    need: Need,
    weight: usize,
    /// How many containers the guest wants in all.
    wanted: u64,
    /// How many grants the guest has been shown.
    shown: u64,
    /// Grants that were given back unseen. The manager counts them, and the guest does not.
    surplus: u64,
    /// How many grants have come from the manager.
    received: u64,
    /// The value of `received` when the stream to the manager opened.
    restated: u64,
    /// A cancelled request is kept only until the manager has been told.
    cancelled: bool,
}

impl Requests {
    pub fn ask(&mut self, need: Need, wanted: u64) -> Result<RequestId> {
        let weight = encoded_len(&need) + MIN_WEIGHT;
        if self.bytes + weight > REQUEST_BYTES || self.last == RequestId::MAX {
            refuse!(
                Limit,
                "this master's {} requests have reached the limit of {}\n\
                 help: raise a request's total in place of asking anew, and cancel old requests",
                self.all.len(),
                Size(REQUEST_BYTES as u64)
            );
        }
        self.last += 1;
        self.bytes += weight;
        self.all.insert(
            self.last,
            ContainerRequest { need, weight, wanted, ..ContainerRequest::default() },
        );
        self.changed.insert(self.last);
        Ok(self.last)
    }

    pub fn want(&mut self, id: RequestId, total: u64) -> Result<()> {
        self.change(id, |request| request.wanted = total)
    }

    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        self.change(id, |request| (request.wanted, request.cancelled) = (0, true))
    }

    fn change(&mut self, id: RequestId, change: impl FnOnce(&mut ContainerRequest)) -> Result<()> {
        if !(1..=self.last).contains(&id) {
            refuse!(NotFound, "this master has no request {id}");
        }
        if let Some(request) = self.all.get_mut(&id).filter(|request| !request.cancelled) {
            change(request);
            self.changed.insert(id);
        }
        Ok(())
    }

    /// Drops a request. Returns whether the guest had not cancelled it.
    pub fn forget(&mut self, id: RequestId) -> bool {
        let Some(request) = self.all.remove(&id) else { return false };
        self.changed.remove(&id);
        self.bytes -= request.weight;
        !request.cancelled
    }

    pub fn count_grant(&mut self, id: RequestId) {
        self.all.entry(id).and_modify(|request| request.received += 1);
    }

    /// Decides whether the guest is to see a grant.
    pub fn accept_grant(&mut self, id: RequestId) -> bool {
        let Some(request) = self.all.get_mut(&id) else { return false };
        let accepted = request.shown < request.wanted;
        *if accepted { &mut request.shown } else { &mut request.surplus } += 1;
        accepted
    }

    /// Marks the unmet requests as changed, so that a new stream to the manager starts with them.
    pub fn restate(&mut self) {
        for (id, request) in &mut self.all {
            request.restated = request.received;
            if request.total() > request.received {
                self.changed.insert(*id);
            }
        }
    }

    pub fn have_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = Ask> {
        std::iter::from_fn(|| {
            let id = self.changed.pop_first()?;
            let request = &self.all[&id];
            let (need, wanted, received) =
                (request.need.clone(), request.total(), request.restated);
            if request.cancelled {
                self.forget(id);
            }
            Some(Ask { request: id, need, wanted, received })
        })
    }
}

impl ContainerRequest {
    /// The total as the manager counts it.
    fn total(&self) -> u64 {
        self.wanted.saturating_add(self.surplus)
    }
}
