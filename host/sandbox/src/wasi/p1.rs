//! The shim for preview 1. Its functions keep WASI's names and take raw arguments.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    mem::MaybeUninit,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use rustix::fs::{FileType, OFlags, RawDir, SeekFrom};
use wasmtime::{Caller, Engine, Extern, Linker, format_err};
use wasmtime_wasi::p1::types::{Errno, Error, Fdflags, Filetype, Lookupflags, Oflags, Rights};
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as abi, WasiSnapshotPreview1};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::{I32Exit, WasiView};
use wiggle::{GuestMemory, GuestPtr};

use super::GuestState;
use crate::fs::{Mode, Open, TaskFs};
use crate::{bounds, turn::yield_if_due};

const MODULE: &str = "wasi_snapshot_preview1";
/// The descriptor of the working directory, after the three standard streams.
const ROOT: u32 = 3;
/// As on Linux, one call may name this many buffers.
const BUFFERS: i32 = 1024;

type Answer<T = ()> = Result<T, Error>;

/// Makes wasmtime's own version of a call.
macro_rules! forward {
    ($call:ident.$name:ident($($arg:expr),*)$(.$wait:tt)?) => {
        settle(abi::$name($call.wasi, &mut $call.memory, $($arg),*)$(.$wait)?)
    };
}

/// Replaces calls with their bodies, and gives up the core after each if the turn is over.
macro_rules! shim {
    ($linker:ident, $call:ident, $($name:ident($($arg:ident),*) => $body:expr;)+) => {$(
        $linker.func_wrap_async(MODULE, stringify!($name), |mut caller, ($($arg,)*)| {
            Box::new(async move {
                let mut whole = Call::new(&mut caller)?;
                let $call = &mut whole;
                let answer: Answer = async move { $body }.await;
                yield_if_due().await;
                let errno = answer.map_or_else(Error::downcast, |()| Ok(Errno::Success));
                if let Ok(Errno::Nospc | Errno::Dquot | Errno::Io | Errno::Rofs | Errno::Mfile | Errno::Nfile) = errno {
                    whole.ledger.quota.suspect();
                }
                errno.map(|errno| errno as i32)
            })
        })?;
    )+};
}

pub fn module_linker(engine: &Engine) -> wasmtime::Result<Linker<GuestState>> {
    let mut linker = Linker::new(engine);
    p1::add_to_linker_async(&mut linker, |state: &mut GuestState| &mut state.wasi)?;
    linker.allow_shadowing(true);
    // Wasmtime's own refuses codes above 125.
    linker.func_wrap(MODULE, "proc_exit", |code: i32| {
        wasmtime::Result::<()>::Err(I32Exit(code).into())
    })?;
    pace_slow_calls(&mut linker)?;
    guard_descriptors(&mut linker)?;
    guard_paths(&mut linker)?;
    Ok(linker)
}

pub fn preopen(ledger: &mut TaskFs, root: &Arc<File>) {
    ledger.open.insert(ROOT, ledger.hold(root.clone()));
}

fn pace_slow_calls(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    shim! { linker, call,
        args_get(list, text) => forward!(call.args_get(list, text));
        args_sizes_get(count, size) => forward!(call.args_sizes_get(count, size));
        environ_get(list, text) => forward!(call.environ_get(list, text));
        environ_sizes_get(count, size) => forward!(call.environ_sizes_get(count, size));
        random_get(buffer, size) => forward!(call.random_get(buffer, size));
        fd_advise(fd, at, size, advice) => forward!(call.fd_advise(fd, at, size, advice).await);
        fd_fdstat_get(fd, out) => forward!(call.fd_fdstat_get(fd, out).await);
        fd_filestat_get(fd, out) => forward!(call.fd_filestat_get(fd, out).await);
        fd_seek(fd, by, from, out) => forward!(call.fd_seek(fd, by, from, out).await);
        path_filestat_get(fd, flags, path, size, out) =>
            forward!(call.path_filestat_get(fd, flags, path, size, out).await);
        path_readlink(fd, path, size, buffer, room, out) =>
            forward!(call.path_readlink(fd, path, size, buffer, room, out).await);
        poll_oneoff(wanted, events, count, out) => call.poll(wanted, events, count, out).await;
    }
    Ok(())
}

fn guard_descriptors(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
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
        fd_readdir(fd, buffer, room, cookie, out) => call.list(fd, (buffer, room), cookie, out);
        // A working directory does not outlive a crash, so there is nothing to wait for.
        fd_sync(fd) => call.open(fd).map(drop);
        fd_datasync(fd) => call.open(fd).map(drop);
        fd_filestat_set_size(fd, size) => call.open(fd)?.resize(i64::cast_unsigned(size)).map_err(errno);
        fd_filestat_set_times(fd, read, written, flags) => {
            call.ledger.before_retiming(&call.open(fd)?.file).map_err(errno)?;
            forward!(call.fd_filestat_set_times(fd, read, written, flags).await)
        };
        fd_fdstat_set_flags(fd, flags) => {
            forward!(call.fd_fdstat_set_flags(fd, flags))?;
            call.open(fd)?.appends.store(appends(flags)?, Relaxed);
            Ok(())
        };
        fd_close(fd) => {
            call.ledger.open.remove(&i32::cast_unsigned(fd));
            forward!(call.fd_close(fd).await)
        };
        fd_renumber(from, to) => {
            forward!(call.fd_renumber(from, to).await)?;
            let moved = call.ledger.open.remove(&i32::cast_unsigned(from));
            call.ledger.open.remove(&i32::cast_unsigned(to));
            call.ledger.open.extend(moved.map(|open| (i32::cast_unsigned(to), open)));
            Ok(())
        };
    }
    Ok(())
}

fn guard_paths(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    shim! { linker, call,
        path_open(fd, lookup, path, size, how, rights, inherited, flags, out) => {
            let (folder, name) = call.path(fd, path, size)?;
            let mode = mode(lookup, how, rights)?;
            let opening = call.ledger.before_open(&folder, &name, mode).map_err(errno)?;
            forward!(call.path_open(fd, lookup, path, size, how, rights, inherited, flags, out).await)?;
            let open = call.ledger.opened(opening, newly_opened(call.wasi)?);
            let open = open.map_err(|error| Error::trap(error.into()))?;
            open.appends.store(appends(flags)?, Relaxed);
            call.ledger.open.insert(call.memory.read(pointer::<u32>(out))?, open);
            Ok(())
        };
        path_create_directory(fd, path, size) => {
            let (folder, name) = call.path(fd, path, size)?;
            let charge = call.ledger.before_naming(&folder, &name).map_err(errno)?;
            forward!(call.path_create_directory(fd, path, size).await)?;
            call.ledger.made(charge, &folder, &name);
            Ok(())
        };
        path_symlink(target, target_size, fd, path, size) => {
            let (folder, name) = call.path(fd, path, size)?;
            let charge = call.ledger.before_naming(&folder, &name).map_err(errno)?;
            forward!(call.path_symlink(target, target_size, fd, path, size).await)?;
            call.ledger.made(charge, &folder, &name);
            Ok(())
        };
        path_link(fd, lookup, path, size, to_fd, to, to_size) => {
            let source = call.occupant(fd, path, size)?;
            let (folder, name) = call.path(to_fd, to, to_size)?;
            let charge = call.ledger.before_link(source, &folder, &name).map_err(errno)?;
            forward!(call.path_link(fd, lookup, path, size, to_fd, to, to_size).await)?;
            call.ledger.linked(charge);
            Ok(())
        };
        path_unlink_file(fd, path, size) => {
            let was = call.occupant(fd, path, size)?;
            forward!(call.path_unlink_file(fd, path, size).await).map(|()| call.ledger.removed(was))
        };
        path_remove_directory(fd, path, size) => {
            let was = call.occupant(fd, path, size)?;
            forward!(call.path_remove_directory(fd, path, size).await).map(|()| call.ledger.removed(was))
        };
        path_rename(fd, path, size, to_fd, to, to_size) => {
            let source = call.occupant(fd, path, size)?;
            let target = call.occupant(to_fd, to, to_size)?;
            forward!(call.path_rename(fd, path, size, to_fd, to, to_size).await)?;
            call.ledger.renamed(source, target);
            Ok(())
        };
        path_filestat_set_times(fd, lookup, path, size, read, written, flags) => {
            let (folder, name) = call.path(fd, path, size)?;
            call.ledger.before_retiming_at(&folder, &name, follows(lookup)?).map_err(errno)?;
            forward!(call.path_filestat_set_times(fd, lookup, path, size, read, written, flags).await)
        };
    }
    Ok(())
}

/// One call from a module.
struct Call<'a> {
    wasi: &'a mut WasiP1Ctx,
    ledger: &'a mut TaskFs,
    memory: GuestMemory<'a>,
}

/// The part of a list of buffers that wasmtime is shown: the first that is not empty, which is the
/// only one that it would use.
struct Buffer {
    entry: i32,
    count: i32,
    /// As the guest gave it.
    length: u32,
}

impl<'a> Call<'a> {
    fn new(caller: &'a mut Caller<'_, GuestState>) -> wasmtime::Result<Self> {
        let known = caller.data().memory;
        let memory = known.or_else(|| caller.get_export("memory").and_then(Extern::into_memory));
        let memory = memory.ok_or_else(|| format_err!("it exports no `memory`"))?;
        let (bytes, state) = memory.data_and_store_mut(caller);
        state.memory = Some(memory);
        state.wasi.set_hostcall_fuel(bounds::HOST_CALL_BYTES);
        let memory = GuestMemory::Unshared(bytes);
        Ok(Self { wasi: &mut state.wasi, ledger: &mut state.ledger, memory })
    }

    fn open(&self, fd: i32) -> Answer<Arc<Open>> {
        self.ledger.get(fd.cast_unsigned()).cloned().map_err(errno)
    }

    fn path(&self, fd: i32, path: i32, size: i32) -> Answer<(Arc<File>, String)> {
        if size.cast_unsigned() as usize > creel_model::bounds::PATH_BYTES {
            return Err(Errno::Nametoolong.into());
        }
        let path = GuestPtr::<str>::new((path.cast_unsigned(), size.cast_unsigned()));
        Ok((self.open(fd)?.file.clone(), self.memory.as_cow_str(path)?.into_owned()))
    }

    fn occupant(&self, fd: i32, path: i32, size: i32) -> Answer<crate::fs::Occupant> {
        self.path(fd, path, size).map(|(folder, name)| TaskFs::occupant(&folder, &name))
    }

    /// Shortens a huge buffer, in the guest's own list, until [`Self::restore`].
    fn clamp(&mut self, list: i32, count: i32) -> Answer<Buffer> {
        if !(0..=BUFFERS).contains(&count) {
            return Err(Errno::Inval.into());
        }
        for entry in (0..count).map(|index| list.wrapping_add(8 * index)) {
            let length = self.memory.read(length_in(entry))?;
            if length > bounds::TRANSFER_BYTES {
                self.memory.write(length_in(entry), bounds::TRANSFER_BYTES)?;
            }
            if length > 0 {
                return Ok(Buffer { entry, count: 1, length });
            }
        }
        Ok(Buffer { entry: list, count: 0, length: 0 })
    }

    fn restore(&mut self, buffer: Buffer) -> Answer {
        if buffer.length > bounds::TRANSFER_BYTES {
            self.memory.write(length_in(buffer.entry), buffer.length)?;
        }
        Ok(())
    }

    async fn write(&mut self, fd: i32, list: (i32, i32), at: Option<i64>, out: i32) -> Answer {
        let buffer = self.clamp(list.0, list.1)?;
        let Buffer { entry, count, length } = buffer;
        let written = match (self.charge_write(fd, at, length.min(bounds::TRANSFER_BYTES)), at) {
            (Ok(()), None) => forward!(self.fd_write(fd, entry, count, out).await),
            (Ok(()), Some(at)) => forward!(self.fd_pwrite(fd, entry, count, at, out).await),
            (refused, _) => refused,
        };
        self.restore(buffer).and(written)
    }

    /// A descriptor that is not in the ledger is a standard stream, which charges for itself.
    fn charge_write(&mut self, fd: i32, at: Option<i64>, length: u32) -> Answer {
        let Some(open) = self.ledger.open.get(&fd.cast_unsigned()) else { return Ok(()) };
        let offset = match at {
            _ if open.appends.load(Relaxed) => None,
            Some(at) => Some(at.cast_unsigned()),
            None => Some(self.wasi.fd_tell(&mut self.memory, fd.into())?),
        };
        open.before_write(offset, length as usize).map_err(errno)
    }

    /// Where files may block the thread, wasmtime lets a sleep block it too, past any kill. So for
    /// this call it is shown default settings for files.
    async fn poll(&mut self, wanted: i32, events: i32, count: i32, out: i32) -> Answer {
        // Any use of a descriptor makes wasmtime read the real settings first, as it must once.
        self.wasi.fd_tell(&mut self.memory, 0.into()).ok();
        let files = std::mem::take(self.wasi.ctx().ctx.filesystem());
        let polled = forward!(self.poll_oneoff(wanted, events, count, out).await);
        *self.wasi.ctx().ctx.filesystem() = files;
        polled
    }

    /// Reads on from `cookie`, where wasmtime would read the whole folder for each buffer.
    fn list(&mut self, fd: i32, (buffer, room): (i32, i32), cookie: i64, out: i32) -> Answer {
        let room = room.cast_unsigned().min(bounds::HOST_CALL_BYTES as u32) as usize;
        let entries = list(&self.open(fd)?.file, cookie.cast_unsigned(), room).map_err(errno)?;
        let length = entries.len() as u32;
        self.memory.copy_from_slice(&entries, pointer::<u8>(buffer).as_array(length))?;
        Ok(self.memory.write(pointer(out), length)?)
    }
}

/// Up to `room` bytes of a folder's entries, as WASI lays them out.
fn list(folder: &File, cookie: u64, room: usize) -> io::Result<Vec<u8>> {
    let folder = rustix::fs::openat(folder, ".", OFlags::DIRECTORY, rustix::fs::Mode::empty())?;
    rustix::fs::seek(&folder, SeekFrom::Start(cookie))?;
    let device = rustix::fs::fstat(&folder)?.st_dev;
    let mut space = [MaybeUninit::uninit(); 8192];
    let (mut entries, mut bytes) = (RawDir::new(folder, &mut space), Vec::new());
    while bytes.len() < room
        && let Some(entry) = entries.next().transpose()?
    {
        let kind = match entry.file_type() {
            FileType::RegularFile => Filetype::RegularFile,
            FileType::Directory => Filetype::Directory,
            FileType::Symlink => Filetype::SymbolicLink,
            _ => Filetype::Unknown,
        };
        // The same number that wasmtime gives the file when it is asked directly.
        let mut inode = DefaultHasher::new();
        (device, entry.ino()).hash(&mut inode);
        let name = entry.file_name().to_bytes();
        bytes.extend(entry.next_entry_cookie().to_le_bytes());
        bytes.extend(inode.finish().to_le_bytes());
        bytes.extend((name.len() as u32).to_le_bytes());
        bytes.extend((kind as u32).to_le_bytes());
        bytes.extend(name);
    }
    bytes.truncate(room);
    Ok(bytes)
}

/// Wasmtime does not say which file is behind a descriptor. The ledger shares every file but the
/// one that has just been opened, so that one can be told apart.
fn newly_opened(wasi: &mut WasiP1Ctx) -> Answer<Arc<File>> {
    let descriptors = wasi.ctx().table.iter_mut().filter_map(|entry| entry.downcast_ref());
    let mut files = descriptors.map(super::p2_files::file_of);
    let new = files.find(|file| Arc::strong_count(file) == 1);
    new.cloned().ok_or_else(|| Error::trap(format_err!("an opened file went missing")))
}

fn mode(lookup: i32, how: i32, rights: i64) -> Answer<Mode> {
    let how = Oflags::try_from(how)?;
    Ok(Mode {
        follow: follows(lookup)?,
        create: how.contains(Oflags::CREAT),
        exclusive: how.contains(Oflags::EXCL),
        truncate: how.contains(Oflags::TRUNC),
        write: Rights::try_from(rights)?.contains(Rights::FD_WRITE),
    })
}

fn follows(lookup: i32) -> Answer<bool> {
    Ok(Lookupflags::try_from(lookup)?.contains(Lookupflags::SYMLINK_FOLLOW))
}

fn appends(flags: i32) -> Answer<bool> {
    Ok(Fdflags::try_from(flags)?.contains(Fdflags::APPEND))
}

fn pointer<T>(address: i32) -> GuestPtr<T> {
    GuestPtr::new(address.cast_unsigned())
}

/// The length in one entry of a list of buffers.
fn length_in(entry: i32) -> GuestPtr<u32> {
    pointer(entry.wrapping_add(4))
}

fn settle(returned: wasmtime::Result<i32>) -> Answer {
    match Errno::try_from(returned.map_err(Error::trap)?)? {
        Errno::Success => Ok(()),
        errno => Err(errno.into()),
    }
}

fn errno(error: io::Error) -> Error {
    match rustix::io::Errno::from_io_error(&error) {
        Some(rustix::io::Errno::MFILE) => Errno::Mfile.into(),
        _ => ErrorCode::from(error).into(),
    }
}
