//! Replaces single functions of wasmtime's preview 2, and fails if there is nothing to replace.
//!
//! A linker cannot list what it holds. But while shadowing is off it refuses to define a name
//! twice, and that shows whether a name is defined.

use wasmtime::component::{Linker, LinkerInstance};
use wasmtime::{Result, bail, ensure};

use crate::wasi::state::GuestState;

/// The patch versions of WASI 0.2 among which wasmtime's is looked for.
const PATCH_VERSIONS: std::ops::Range<u32> = 0..64;

/// Replaces each function of an interface with a body, after which it yields if the turn is over.
macro_rules! shim {
    ($shims:ident, $interface:literal, $state:ident, $($name:literal($($arg:ident),*) => $body:expr;)+) => {
        $($shims.prepare_to_replace($interface, $name)?.func_wrap_async($name, |mut store, ($($arg,)*)| {
            Box::new(async move {
                let $state: &mut GuestState = store.data_mut();
                let result: wasmtime::Result<_> = $body;
                crate::turn::yield_if_due().await;
                Ok((result?,))
            })
        })?;)+
    };
}
pub(super) use shim;

pub struct Shims<'a> {
    linker: &'a mut Linker<GuestState>,
    /// The one version of WASI that wasmtime defines, which serves a guest built for any 0.2.
    version: String,
}

impl<'a> Shims<'a> {
    /// Fails unless `linker` holds exactly one version of WASI. A guest could import a second one,
    /// and so go round the shims.
    pub fn new(linker: &'a mut Linker<GuestState>) -> Result<Self> {
        let mut scratch = linker.clone();
        let mut root = scratch.allow_shadowing(false).root();
        let versions: Vec<_> = PATCH_VERSIONS
            .map(|patch| format!("0.2.{patch}"))
            .filter(|version| is_defined(&mut root, &format!("wasi:io/poll@{version}")))
            .collect();
        match &versions[..] {
            [version] => Ok(Self { linker, version: version.clone() }),
            _ => bail!("the shims need one version of WASI 0.2, but wasmtime has {versions:?}"),
        }
    }

    /// Fails unless wasmtime has defined `function`. Returns the interface in which to define it
    /// again.
    pub fn prepare_to_replace(
        &mut self,
        interface: &str,
        function: &str,
    ) -> Result<LinkerInstance<'_, GuestState>> {
        let interface = format!("{interface}@{}", self.version);
        ensure!(
            is_defined(&mut self.linker.allow_shadowing(false).instance(&interface)?, function),
            "wasmtime defines no `{function}` in `{interface}` for a shim to replace"
        );
        self.linker.allow_shadowing(true).instance(&interface)
    }
}

/// Shadowing must be off. If `name` was not defined, it is afterwards.
fn is_defined(instance: &mut LinkerInstance<'_, GuestState>, name: &str) -> bool {
    instance.func_wrap(name, |_, (): ()| Ok(())).is_err()
}
