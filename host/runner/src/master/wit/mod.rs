//! The host's side of `wit/`, each interface in a module of its name. It checks and converts what
//! the guest says, and leaves every decision to the session's state.

mod containers;
mod contents;
mod extras;
mod journal;
mod master;
mod pool;
mod shuffle;
mod steps;
mod types;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use creel_model::{Hash, Job, Result, refusal, refuse};
use creel_sandbox::{GuestState, yield_if_due};
use creel_session::GuestActivity;
use rustc_hash::FxHashSet;
use wasmtime::component::{HasData, Linker};

use self::bindings::creel::cluster as api;
use super::shared::SharedSession;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        imports: { default: async | trappable },
        trappable_error_type: { "creel:cluster/types.error" => creel_model::Refusal },
    });
}

/// A master's end of its session.
pub struct MasterContext {
    shared: Arc<SharedSession>,
    job: Arc<Job>,
    /// How many batches earlier attempts left in the journal. This is `None` until the master
    /// registers.
    inherited_batches: Option<u64>,
    cursor: Option<journal::JournalCursor>,
    /// Inline programs that have been stored as blobs.
    stored_programs: FxHashSet<Hash>,
    pools: creel_sdk::runner::PoolSet,
    extras: extras::Extras,
}

impl MasterContext {
    pub(super) fn new(shared: Arc<SharedSession>, job: Arc<Job>) -> Self {
        Self {
            shared,
            extras: extras::Extras::new(&job),
            job,
            inherited_batches: None,
            cursor: None,
            stored_programs: FxHashSet::default(),
            pools: Default::default(),
        }
    }
}

/// Defines the `creel:cluster` package. A task has no [`MasterContext`], so it is refused every call.
pub fn add_to_linker(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    bindings::ApplicationMaster::add_to_linker::<_, HasMaster>(linker, GuestState::extension)
}

/// Tells wasmtime which type the host functions are implemented on.
struct HasMaster;

impl HasData for HasMaster {
    type Data<'a> = Option<&'a mut MasterContext>;
}

/// A master that is inside a host call. It counts as alive however long the call waits.
struct HostCall<'a>(&'a mut MasterContext);

impl<'a> HostCall<'a> {
    /// Every host function starts here. Its work costs no fuel, so this yields if the turn is over.
    async fn unregistered(guest: &'a mut Option<&mut MasterContext>) -> Result<Self> {
        yield_if_due().await;
        let guest = guest.as_deref_mut().ok_or_else(|| {
            refusal!(Denied, "this program is running as a task, and only a master may do that")
        })?;
        guest.shared.update(|state| state.activity = GuestActivity::Waiting);
        Ok(Self(guest))
    }

    async fn begin(guest: &'a mut Option<&mut MasterContext>) -> Result<Self> {
        let call = Self::unregistered(guest).await?;
        if call.inherited_batches.is_none() {
            refuse!(Invalid, "this master has not registered\nhelp: call `register` first");
        }
        Ok(call)
    }
}

impl Drop for HostCall<'_> {
    fn drop(&mut self) {
        self.shared.update(|state| state.activity = GuestActivity::Called);
    }
}

impl Deref for HostCall<'_> {
    type Target = MasterContext;

    fn deref(&self) -> &MasterContext {
        self.0
    }
}

impl DerefMut for HostCall<'_> {
    fn deref_mut(&mut self) -> &mut MasterContext {
        self.0
    }
}
