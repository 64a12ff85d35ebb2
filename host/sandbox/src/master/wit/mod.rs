//! The host's side of `wit/`, each interface in a module of its name. It checks and converts what
//! the guest says, and leaves every decision to the session's state.

mod containers;
mod contents;
mod journal;
mod master;
mod shuffle;
mod types;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use creel_model::{Hash, Job, Result, refusal, refuse};
use rustc_hash::FxHashSet;
use wasmtime::component::{HasSelf, Linker};

use self::bindings::creel::cluster as api;
use creel_session::Pulse;

use super::shared::Shared;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        imports: { default: async | trappable },
        trappable_error_type: { "creel:cluster/types.error" => creel_model::Refusal },
    });
}

/// A master's end of its session.
pub struct Guest {
    shared: Arc<Shared>,
    job: Arc<Job>,
    /// From registration on, how many batches earlier attempts left in the journal.
    inherited: Option<u64>,
    cursor: Option<journal::Cursor>,
    /// Inline programs that have been stored as blobs.
    stored_programs: FxHashSet<Hash>,
}

impl Guest {
    pub(super) fn new(shared: Arc<Shared>, job: Arc<Job>) -> Self {
        Self { shared, job, inherited: None, cursor: None, stored_programs: FxHashSet::default() }
    }
}

/// Defines `creel:cluster`. A task, which has no [`Guest`], is refused every call.
pub fn add_to_linker<T: Send + 'static>(
    linker: &mut Linker<T>,
    guest: fn(&mut T) -> &mut Option<Guest>,
) -> wasmtime::Result<()> {
    bindings::ApplicationMaster::add_to_linker::<T, HasSelf<Option<Guest>>>(linker, guest)
}

/// A guest inside a call, where it counts as alive however long it waits.
struct Visit<'a>(&'a mut Guest);

impl<'a> Visit<'a> {
    fn unregistered(guest: &'a mut Option<Guest>) -> Result<Self> {
        let guest = guest.as_mut().ok_or_else(|| {
            refusal!(Denied, "this program is running as a task, and only a master may do that")
        })?;
        guest.shared.update(|state| state.pulse = Pulse::Waiting);
        Ok(Self(guest))
    }

    fn begin(guest: &'a mut Option<Guest>) -> Result<Self> {
        let visit = Self::unregistered(guest)?;
        if visit.inherited.is_none() {
            refuse!(Invalid, "this master has not registered\nhelp: call `register` first");
        }
        Ok(visit)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.shared.update(|state| state.pulse = Pulse::Called);
    }
}

impl Deref for Visit<'_> {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        self.0
    }
}

impl DerefMut for Visit<'_> {
    fn deref_mut(&mut self) -> &mut Guest {
        self.0
    }
}
