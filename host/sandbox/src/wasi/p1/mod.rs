//! The shims for preview 1. They keep WASI's names and take its raw arguments.

mod call;
mod convert;

use std::{fs::File, io, sync::Arc};

use cap_std::fs::Metadata;
use wasmtime::{Engine, Linker, ensure};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p1::{self, types::Errno, types::Error};

use self::call::{ModuleCall, forward};
use self::convert::{CallResult, appends, errno, follows, open_request};
use super::state::{GuestState, OpenDescriptor};
use crate::turn::yield_if_due;

const MODULE: &str = "wasi_snapshot_preview1";
/// The descriptor of the working directory, which comes after the three standard streams.
const ROOT: u32 = 3;

/// Replaces each of wasmtime's functions with a body, after which it yields if the turn is over.
macro_rules! shim {
    ($linker:ident, $call:ident, $($name:ident($($arg:ident),*) => $body:expr;)+) => {$(
        prepare_to_replace($linker, stringify!($name))?;
        $linker.func_wrap_async(MODULE, stringify!($name), |mut caller, ($($arg,)*)| {
            Box::new(async move {
                let mut whole = ModuleCall::new(&mut caller)?;
                let $call = &mut whole;
                let result: CallResult = async move { $body }.await;
                yield_if_due().await;
                let errno = result.map_or_else(Error::downcast, |()| Ok(Errno::Success))?;
                if may_be_machine_fault(errno) {
                    whole.fs.quota.probe_machine();
                }
                Ok(errno as i32)
            })
        })?;
    )+};
}

pub fn module_linker(engine: &Engine) -> wasmtime::Result<Linker<GuestState>> {
    let mut linker = Linker::new(engine);
    p1::add_to_linker_async(&mut linker, |state: &mut GuestState| &mut state.wasi)?;
    // Wasmtime's own `proc_exit` refuses codes above 125.
    prepare_to_replace(&mut linker, "proc_exit")?;
    linker.func_wrap(MODULE, "proc_exit", |code: i32| {
        wasmtime::Result::<()>::Err(I32Exit(code).into())
    })?;
    shim_slow_calls(&mut linker)?;
    shim_descriptors(&mut linker)?;
    shim_paths(&mut linker)?;
    Ok(linker)
}

/// Records the descriptor that wasmtime gives a module for its root.
pub fn preopen(state: &mut GuestState, root: &Arc<File>) -> io::Result<()> {
    let open = state.fs.preopen(root.clone())?;
    state.descriptors.insert(ROOT, OpenDescriptor { open, appends: false });
    Ok(())
}

/// Fails unless wasmtime has defined `name`, and then lets it be defined again.
fn prepare_to_replace(linker: &mut Linker<GuestState>, name: &str) -> wasmtime::Result<()> {
    let is_defined = linker.allow_shadowing(false).func_wrap(MODULE, name, || ()).is_err();
    ensure!(is_defined, "wasmtime defines no `{name}` in `{MODULE}` for a shim to replace");
    linker.allow_shadowing(true);
    Ok(())
}

fn may_be_machine_fault(errno: Errno) -> bool {
    use Errno::{Dquot, Io, Mfile, Nfile, Nospc, Rofs};
    matches!(errno, Nospc | Dquot | Io | Rofs | Mfile | Nfile)
}

fn shim_slow_calls(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    shim! { linker, call,
        args_get(list, text) => forward!(call.args_get(list, text));
        args_sizes_get(count, size) => forward!(call.args_sizes_get(count, size));
        environ_get(list, text) => forward!(call.environ_get(list, text));
        environ_sizes_get(count, size) => forward!(call.environ_sizes_get(count, size));
        random_get(buffer, size) => forward!(call.random_get(buffer, size));
        fd_advise(fd, at, size, advice) => forward!(call.fd_advise(fd, at, size, advice).await);
        fd_fdstat_get(fd, out) => forward!(call.fd_fdstat_get(fd, out).await);
        fd_seek(fd, by, from, out) => forward!(call.fd_seek(fd, by, from, out).await);
        path_readlink(fd, path, size, buffer, room, out) =>
            forward!(call.path_readlink(fd, path, size, buffer, room, out).await);
        poll_oneoff(wanted, events, count, out) => call.poll(wanted, events, count, out).await;
    }
    Ok(())
}

fn shim_descriptors(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    shim! { linker, call,
        fd_read(fd, list, count, out) => {
            let buffer = call.clamp(list, count)?;
            let read = forward!(call.fd_read(fd, buffer.entry, buffer.count, out).await);
            call.restore(buffer).and(read)
        };
        fd_pread(fd, list, count, at, out) => {
            let buffer = call.clamp(list, count)?;
            let read = forward!(call.fd_pread(fd, buffer.entry, buffer.count, at, out).await);
            call.restore(buffer).and(read)
        };
        fd_write(fd, list, count, out) => call.write(fd, (list, count), None, out).await;
        fd_pwrite(fd, list, count, at, out) => call.write(fd, (list, count), Some(at), out).await;
        fd_readdir(fd, buffer, room, cookie, out) => call.read_dir(fd, (buffer, room), cookie, out);
        // A working directory does not outlive a crash, so there is nothing to wait for.
        fd_sync(fd) => call.file(fd).map(drop);
        fd_datasync(fd) => call.file(fd).map(drop);
        fd_filestat_get(fd, out) => match call.file(fd) {
            Ok(open) => call.write_filestat(Metadata::from_file(&open.file), out),
            Err(_) => forward!(call.fd_filestat_get(fd, out).await),
        };
        fd_filestat_set_size(fd, size) =>
            call.file(fd)?.set_len(i64::cast_unsigned(size)).map_err(errno);
        fd_filestat_set_times(fd, read, written, flags) => {
            let target = Metadata::from_file(&call.file(fd)?.file).map_err(errno)?;
            call.fs.allow_set_times(&target).map_err(errno)?;
            forward!(call.fd_filestat_set_times(fd, read, written, flags).await)
        };
        fd_fdstat_set_flags(fd, flags) => {
            forward!(call.fd_fdstat_set_flags(fd, flags))?;
            let descriptor = call.descriptors.get_mut(&i32::cast_unsigned(fd));
            descriptor.ok_or(Errno::Badf)?.appends = appends(flags)?;
            Ok(())
        };
        fd_close(fd) => {
            call.descriptors.remove(&i32::cast_unsigned(fd));
            forward!(call.fd_close(fd).await)
        };
        fd_renumber(from, to) => {
            forward!(call.fd_renumber(from, to).await)?;
            let moved = call.descriptors.remove(&i32::cast_unsigned(from));
            call.descriptors.remove(&i32::cast_unsigned(to));
            call.descriptors.extend(moved.map(|moved| (i32::cast_unsigned(to), moved)));
            Ok(())
        };
    }
    Ok(())
}

fn shim_paths(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    shim! { linker, call,
        path_open(fd, lookup, path, size, how, rights, inherited, flags, out) => {
            let at = call.path(fd, path, size)?;
            let request = open_request(lookup, how, rights)?;
            let open = call.fs.open(at.get(), request, async {
                forward!(call.path_open(fd, lookup, path, size, how, rights, inherited, flags, out).await)?;
                call::newly_opened(call.wasi, call.descriptors, &call.memory, out)
            });
            let (new, open) = open.await.map_err(convert::open_error)?;
            call.descriptors.insert(new, OpenDescriptor { open, appends: appends(flags)? });
            Ok(())
        };
        path_create_directory(fd, path, size) => {
            let at = call.path(fd, path, size)?;
            call.fs.create_dir(at.get()).map_err(errno)
        };
        path_symlink(target, target_size, fd, path, size) => {
            let (target, at) = (call.path_text(target, target_size)?, call.path(fd, path, size)?);
            call.fs.symlink(&target, at.get()).map_err(errno)
        };
        path_link(fd, lookup, path, size, to_fd, to, to_size) => {
            let (from, to) = (call.path(fd, path, size)?, call.path(to_fd, to, to_size)?);
            call.fs.hard_link(from.get(), follows(lookup)?, to.get()).map_err(errno)
        };
        path_unlink_file(fd, path, size) => {
            let at = call.path(fd, path, size)?;
            call.fs.remove_file(at.get()).map_err(errno)
        };
        path_remove_directory(fd, path, size) => {
            let at = call.path(fd, path, size)?;
            call.fs.remove_dir(at.get()).map_err(errno)
        };
        path_rename(fd, path, size, to_fd, to, to_size) => {
            let (from, to) = (call.path(fd, path, size)?, call.path(to_fd, to, to_size)?);
            call.fs.rename(from.get(), to.get()).map_err(errno)
        };
        path_filestat_get(fd, lookup, path, size, out) => {
            let found = call.path(fd, path, size)?.get().metadata(follows(lookup)?);
            call.write_filestat(found, out)
        };
        path_filestat_set_times(fd, lookup, path, size, read, written, flags) => {
            let target = call.path(fd, path, size)?.get().metadata(follows(lookup)?);
            call.fs.allow_set_times(&target.map_err(errno)?).map_err(errno)?;
            forward!(call.path_filestat_set_times(fd, lookup, path, size, read, written, flags).await)
        };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shim_with_no_function_to_replace_is_an_error() {
        let error = shim_paths(&mut Linker::new(&Engine::default())).unwrap_err();
        assert!(error.to_string().contains("defines no `path_open`"), "{error}");
    }
}
