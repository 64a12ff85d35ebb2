//! Converts between the host's values and preview 1's flags, records and error numbers.

use std::{fs::File, io, mem::MaybeUninit, time::UNIX_EPOCH};

use cap_std::fs::{Metadata, MetadataExt};
use cap_std::time::SystemTime;
use rustix::fs::{FileType, Mode, OFlags, RawDir, SeekFrom};
use wasmtime_wasi::p1::types::{Errno, Error, Fdflags, Filestat, Filetype};
use wasmtime_wasi::p1::types::{Lookupflags, Oflags, Rights};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use crate::fs::{OpenError, OpenRequest};
use crate::wasi::file_id::guest_file_id;

/// Every file appears to be on this device, since its inode already covers the host's device.
const GUEST_DEVICE: u64 = 1;

/// An error is either a number for the guest or a trap.
pub type CallResult<T = ()> = Result<T, Error>;

/// Converts what one of wasmtime's own functions returned.
pub fn call_result(returned: wasmtime::Result<i32>) -> CallResult {
    match Errno::try_from(returned.map_err(Error::trap)?)? {
        Errno::Success => Ok(()),
        errno => Err(errno.into()),
    }
}

pub fn errno(error: io::Error) -> Error {
    match rustix::io::Errno::from_io_error(&error) {
        Some(rustix::io::Errno::MFILE) => Errno::Mfile.into(),
        _ => ErrorCode::from(error).into(),
    }
}

pub(crate) fn open_error(error: OpenError<Error>) -> Error {
    match error {
        OpenError::Refused(error) => errno(error),
        OpenError::Failed(error) => error,
        OpenError::Unrecorded(error) => Error::trap(error.into()),
    }
}

pub(crate) fn open_request(lookup: i32, how: i32, rights: i64) -> CallResult<OpenRequest> {
    let how = Oflags::try_from(how)?;
    Ok(OpenRequest {
        follow: follows(lookup)?,
        create: how.contains(Oflags::CREAT),
        exclusive: how.contains(Oflags::EXCL),
        truncate: how.contains(Oflags::TRUNC),
        write: Rights::try_from(rights)?.contains(Rights::FD_WRITE),
    })
}

pub fn follows(lookup: i32) -> CallResult<bool> {
    Ok(Lookupflags::try_from(lookup)?.contains(Lookupflags::SYMLINK_FOLLOW))
}

pub fn appends(flags: i32) -> CallResult<bool> {
    Ok(Fdflags::try_from(flags)?.contains(Fdflags::APPEND))
}

/// The inode is a hash of the host's device and inode, as in [`dirents`]. Programs expect the two
/// to agree.
pub fn filestat(found: &Metadata) -> CallResult<Filestat> {
    let nanoseconds = |time: io::Result<SystemTime>| {
        let since = time.ok().and_then(|time| time.into_std().duration_since(UNIX_EPOCH).ok());
        u64::try_from(since.unwrap_or_default().as_nanos()).map_err(|_| Errno::Overflow)
    };
    Ok(Filestat {
        dev: GUEST_DEVICE,
        ino: guest_file_id((found.dev(), found.ino())),
        filetype: filetype(FileType::from_raw_mode(found.mode())),
        nlink: found.nlink(),
        size: found.len(),
        atim: nanoseconds(found.accessed())?,
        mtim: nanoseconds(found.modified())?,
        // Wasmtime gives preview 2 the time of creation in this field too.
        ctim: nanoseconds(found.created())?,
    })
}

/// Up to `room` bytes of a folder's entries from `cookie` on, as WASI lays them out.
pub fn dirents(folder: &File, cookie: u64, room: usize) -> io::Result<Vec<u8>> {
    let device = Metadata::from_file(folder)?.dev();
    let folder = rustix::fs::openat(folder, ".", OFlags::DIRECTORY, Mode::empty())?;
    rustix::fs::seek(&folder, SeekFrom::Start(cookie))?;
    let mut space = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(folder, &mut space);
    let mut bytes = Vec::new();
    while bytes.len() < room
        && let Some(entry) = entries.next().transpose()?
    {
        let name = entry.file_name().to_bytes();
        bytes.extend(entry.next_entry_cookie().to_le_bytes());
        bytes.extend(guest_file_id((device, entry.ino())).to_le_bytes());
        bytes.extend((name.len() as u32).to_le_bytes());
        bytes.extend((filetype(entry.file_type()) as u32).to_le_bytes());
        bytes.extend(name);
    }
    bytes.truncate(room);
    Ok(bytes)
}

fn filetype(kind: FileType) -> Filetype {
    match kind {
        FileType::RegularFile => Filetype::RegularFile,
        FileType::Directory => Filetype::Directory,
        FileType::Symlink => Filetype::SymbolicLink,
        _ => Filetype::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::as_dir;

    #[test]
    fn a_listing_and_a_stat_give_a_file_the_same_inode() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("the-file"), "").unwrap();
        let folder = File::open(folder.path()).unwrap();
        let stat = filestat(&as_dir(&folder).metadata("the-file").unwrap()).unwrap();

        // An entry is a cookie and an inode of eight bytes each, two fields of four, and the name.
        let entries = dirents(&folder, 0, usize::MAX).unwrap();
        let name_at = memchr::memmem::find(&entries, b"the-file").unwrap();
        assert_eq!(entries[name_at - 16..name_at - 8], stat.ino.to_le_bytes());
    }

    #[test]
    fn a_stat_tells_files_apart_without_showing_the_hosts_numbers() {
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [one, other] = files.each_ref().map(|file| Metadata::from_file(file).unwrap());
        let stat = filestat(&one).unwrap();
        assert_eq!(stat.dev, GUEST_DEVICE);
        assert_ne!(stat.ino, one.ino());
        assert_ne!(stat.ino, filestat(&other).unwrap().ino);
    }
}
