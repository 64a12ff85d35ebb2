//! One call from a module: its memory, its descriptors, and the work that is too long for a shim.

use std::{fs::File, io, os::fd::AsRawFd, sync::Arc};

use cap_std::fs::Metadata;
use creel_model::bounds::PATH_BYTES;
use rustc_hash::FxHashSet;
use wasmtime::{Caller, Extern, format_err};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p1::types::{Errno, Error, Whence};
use wasmtime_wasi::p1::{WasiP1Ctx, wasi_snapshot_preview1::WasiSnapshotPreview1};
use wiggle::{GuestMemory, GuestPtr};

use super::convert::{self, CallResult, errno};
use crate::bounds;
use crate::fs::{GuestPath, OpenFile, TaskFs};
use crate::wasi::state::{Descriptors, GuestState, file_of};

/// As on Linux, one call may name this many buffers.
const MAX_BUFFERS: i32 = 1024;

/// Makes wasmtime's own version of a call.
macro_rules! forward {
    ($call:ident.$name:ident($($arg:expr),*)$(.$wait:tt)?) => {
        $crate::wasi::p1::convert::call_result(
            wasmtime_wasi::p1::wasi_snapshot_preview1::$name($call.wasi, &mut $call.memory, $($arg),*)$(.$wait)?
        )
    };
}
pub(super) use forward;

pub struct ModuleCall<'a> {
    pub wasi: &'a mut WasiP1Ctx,
    pub fs: &'a mut TaskFs,
    pub descriptors: &'a mut Descriptors,
    pub memory: GuestMemory<'a>,
}

/// A folder's descriptor and a path, copied out of the guest.
pub struct PathArgument(Arc<OpenFile>, String);

impl PathArgument {
    pub(crate) fn get(&self) -> GuestPath<'_> {
        GuestPath { folder: &self.0.file, path: &self.1 }
    }
}

/// The first buffer in a guest's list that is not empty. A read or write uses only that one.
pub struct FirstBuffer {
    /// The address of its entry in the list.
    pub entry: i32,
    /// One, or zero if every buffer is empty.
    pub count: i32,
    /// Its length as the guest gave it.
    length: u32,
}

impl<'a> ModuleCall<'a> {
    pub fn new(caller: &'a mut Caller<'_, GuestState>) -> wasmtime::Result<Self> {
        let known = caller.data().memory;
        let memory = known.or_else(|| caller.get_export("memory").and_then(Extern::into_memory));
        let memory = memory.ok_or_else(|| format_err!("it exports no `memory`"))?;
        let (bytes, state) = memory.data_and_store_mut(caller);
        state.memory = Some(memory);
        state.wasi.set_hostcall_fuel(bounds::HOST_CALL_BYTES);
        let GuestState { wasi, fs, descriptors, .. } = state;
        Ok(Self { wasi, fs, descriptors, memory: GuestMemory::Unshared(bytes) })
    }

    /// Fails for a standard stream, as for a descriptor that is not open.
    pub(crate) fn file(&self, fd: i32) -> CallResult<Arc<OpenFile>> {
        Ok(self.descriptors.get(&fd.cast_unsigned()).ok_or(Errno::Badf)?.open.clone())
    }

    pub fn path(&self, fd: i32, path: i32, size: i32) -> CallResult<PathArgument> {
        let path = self.path_text(path, size)?;
        Ok(PathArgument(self.file(fd)?, path))
    }

    pub fn path_text(&self, path: i32, size: i32) -> CallResult<String> {
        if size.cast_unsigned() as usize > PATH_BYTES {
            return Err(Errno::Nametoolong.into());
        }
        let path = GuestPtr::<str>::new((path.cast_unsigned(), size.cast_unsigned()));
        Ok(self.memory.as_cow_str(path)?.into_owned())
    }

    /// Finds the buffer to use. If it is huge, it is shortened in the guest's own list, where
    /// wasmtime will read it, until [`Self::restore`].
    pub fn clamp(&mut self, list: i32, count: i32) -> CallResult<FirstBuffer> {
        if !(0..=MAX_BUFFERS).contains(&count) {
            return Err(Errno::Inval.into());
        }
        for entry in (0..count).map(|index| list.wrapping_add(8 * index)) {
            let length = self.memory.read(length_in(entry))?;
            if length > bounds::TRANSFER_BYTES {
                self.memory.write(length_in(entry), bounds::TRANSFER_BYTES)?;
            }
            if length > 0 {
                return Ok(FirstBuffer { entry, count: 1, length });
            }
        }
        Ok(FirstBuffer { entry: list, count: 0, length: 0 })
    }

    pub fn restore(&mut self, buffer: FirstBuffer) -> CallResult {
        if buffer.length > bounds::TRANSFER_BYTES {
            self.memory.write(length_in(buffer.entry), buffer.length)?;
        }
        Ok(())
    }

    /// Writes at the offset `at`, or with `None` at the descriptor's position.
    pub async fn write(
        &mut self,
        fd: i32,
        list: (i32, i32),
        at: Option<i64>,
        out: i32,
    ) -> CallResult {
        let buffer = self.clamp(list.0, list.1)?;
        if self.descriptors.contains_key(&fd.cast_unsigned()) {
            let (entry, length) = (buffer.entry, buffer.length.min(bounds::TRANSFER_BYTES));
            self.restore(buffer)?;
            let address = if length == 0 { 0 } else { self.memory.read(pointer::<i32>(entry))? };
            self.write_file(fd, pointer(address).as_array(length), at).await?;
            return Ok(self.memory.write(pointer(out), length)?);
        }
        // Any other descriptor is a standard stream, which charges the quota itself.
        let written = match at {
            None => forward!(self.fd_write(fd, buffer.entry, buffer.count, out).await),
            Some(at) => forward!(self.fd_pwrite(fd, buffer.entry, buffer.count, at, out).await),
        };
        self.restore(buffer).and(written)
    }

    /// Wasmtime keeps the descriptor's position, since its reads and seeks use that too.
    async fn write_file(&mut self, fd: i32, bytes: GuestPtr<[u8]>, at: Option<i64>) -> CallResult {
        let descriptor = self.descriptors.get(&fd.cast_unsigned()).ok_or(Errno::Badf)?;
        let offset = match at {
            // As on Linux, appending overrides even an explicit offset.
            _ if descriptor.appends => None,
            Some(at) => Some(at.cast_unsigned()),
            None => Some(self.wasi.fd_tell(&mut self.memory, fd.into())?),
        };
        let end = descriptor.open.write(offset, &self.memory.as_cow(bytes)?).map_err(errno)?;
        if at.is_none() {
            self.wasi.fd_seek(&mut self.memory, fd.into(), end.cast_signed(), Whence::Set).await?;
        }
        Ok(())
    }

    /// If file calls may block the thread, wasmtime lets a sleep block it too, and then the task
    /// could not be killed. So wasmtime sees the default file settings during this call.
    pub async fn poll(&mut self, wanted: i32, events: i32, count: i32, out: i32) -> CallResult {
        // Wasmtime reads the root from the file settings at the first use of any descriptor. This
        // makes sure that it has done so.
        self.wasi.fd_tell(&mut self.memory, 0.into()).ok();
        let files = std::mem::take(self.wasi.ctx().ctx.filesystem());
        let polled = forward!(self.poll_oneoff(wanted, events, count, out).await);
        *self.wasi.ctx().ctx.filesystem() = files;
        polled
    }

    /// Reads on from `cookie`, where wasmtime would read the whole folder for each buffer.
    pub fn read_dir(
        &mut self,
        fd: i32,
        (buffer, room): (i32, i32),
        cookie: i64,
        out: i32,
    ) -> CallResult {
        let room = room.cast_unsigned().min(bounds::HOST_CALL_BYTES as u32) as usize;
        let entries = convert::dirents(&self.file(fd)?.file, cookie.cast_unsigned(), room);
        let entries = entries.map_err(errno)?;
        let length = entries.len() as u32;
        self.memory.copy_from_slice(&entries, pointer::<u8>(buffer).as_array(length))?;
        Ok(self.memory.write(pointer(out), length)?)
    }

    pub fn write_filestat(&mut self, found: io::Result<Metadata>, out: i32) -> CallResult {
        Ok(self.memory.write(pointer(out), convert::filestat(&found.map_err(errno)?)?)?)
    }
}

/// The descriptor that wasmtime's `path_open` has just written to `out`, and the file behind it.
///
/// Wasmtime does not say which file a descriptor stands for, but its table lists every open file,
/// and `known` has all of those but the new one. If that is ever not so, the guest traps.
pub fn newly_opened(
    wasi: &mut WasiP1Ctx,
    known: &Descriptors,
    memory: &GuestMemory<'_>,
    out: i32,
) -> CallResult<(u32, Arc<File>)> {
    let known: FxHashSet<_> = known.values().map(|known| known.open.file.as_raw_fd()).collect();
    let all = wasi.ctx().table.iter_mut().filter_map(|entry| entry.downcast_ref::<Descriptor>());
    let mut unknown = all.map(file_of).filter(|file| !known.contains(&file.as_raw_fd()));
    match (unknown.next(), unknown.next()) {
        (Some(new), None) => Ok((memory.read(pointer(out))?, new.clone())),
        _ => Err(Error::trap(format_err!("the file that it opened could not be identified"))),
    }
}

fn pointer<T>(address: i32) -> GuestPtr<T> {
    GuestPtr::new(address.cast_unsigned())
}

/// The address of the length in one entry of a list of buffers.
fn length_in(entry: i32) -> GuestPtr<u32> {
    pointer(entry.wrapping_add(4))
}
