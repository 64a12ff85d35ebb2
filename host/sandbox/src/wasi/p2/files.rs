//! The shims for preview 2's `wasi:filesystem/types`, which pass each change to the task's
//! filesystem.

use std::{fs::File, sync::Arc};

use cap_std::fs::Metadata;
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::types::*;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};
use wasmtime_wasi::{OpenMode, WasiView};

use crate::fs::{GuestPath, OpenError, OpenFile, OpenFileSlot, OpenRequest, as_dir};
use crate::stdio::streams::{FileSink, InputReader, SinkStream};
use crate::turn::yield_if_due;
use crate::wasi::file_id::guest_file_id;
use crate::wasi::state::{GuestState, OpenDescriptor, file_of};

type Fd = Resource<Descriptor>;

/// A folder that is read an entry at a time. Wasmtime's own listing would hold every entry in
/// memory.
struct DirListing {
    entries: cap_std::fs::ReadDir,
    _slot: OpenFileSlot,
}

impl GuestState {
    fn file(&mut self, fd: &Fd) -> FsResult<Arc<File>> {
        Ok(file_of(self.ctx().table.get(fd)?).clone())
    }

    /// The file behind `fd`, if it was opened to be used in this way.
    fn opened_for(&mut self, fd: &Fd, mode: OpenMode) -> FsResult<Arc<OpenFile>> {
        match self.ctx().table.get(fd)? {
            Descriptor::Dir(_) => Err(ErrorCode::IsDirectory.into()),
            Descriptor::File(file) if !file.open_mode.contains(mode) => {
                Err(ErrorCode::BadDescriptor.into())
            }
            Descriptor::File(_) => {
                Ok(self.descriptors.get(&fd.rep()).ok_or(ErrorCode::BadDescriptor)?.open.clone())
            }
        }
    }

    fn writer(&mut self, fd: &Fd, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let sink = FileSink { open: self.opened_for(fd, OpenMode::WRITE)?, offset };
        Ok(self.ctx().table.push::<DynOutputStream>(Box::new(SinkStream(sink)))?)
    }
}

fn at<'a>(folder: &'a File, path: &'a str) -> GuestPath<'a> {
    GuestPath { folder, path }
}

fn follows(lookup: PathFlags) -> bool {
    lookup.contains(PathFlags::SYMLINK_FOLLOW)
}

/// Wasmtime hashes a file's device and inode with no key.
fn keyed(MetadataHashValue { lower, upper }: MetadataHashValue) -> MetadataHashValue {
    MetadataHashValue { lower: guest_file_id(lower), upper: guest_file_id(upper) }
}

fn open_error(error: OpenError<FsError>) -> FsError {
    match error {
        OpenError::Refused(error) => error.into(),
        OpenError::Failed(error) => error,
        OpenError::Unrecorded(error) => FsError::trap(error),
    }
}

/// Defines methods that first yield if the turn is over. A method with no body calls wasmtime's.
macro_rules! yielding {
    ($(fn $name:ident($this:ident, $($arg:ident: $type:ty),+) -> $result:ty $body:block)+) => {$(
        async fn $name(&mut $this, $($arg: $type),+) -> FsResult<$result> {
            yield_if_due().await;
            $body
        }
    )+};
    ($(fn $name:ident($($arg:ident: $type:ty),+) -> $result:ty;)+) => {
        yielding! {$(
            fn $name(self, $($arg: $type),+) -> $result { self.filesystem().$name($($arg),+).await }
        )+}
    };
}

impl HostDescriptor for GuestState {
    yielding! {
        fn advise(fd: Fd, offset: u64, length: u64, advice: Advice) -> ();
        fn get_flags(fd: Fd) -> DescriptorFlags;
        fn get_type(fd: Fd) -> DescriptorType;
        fn read(fd: Fd, length: u64, offset: u64) -> (Vec<u8>, bool);
        fn stat(fd: Fd) -> DescriptorStat;
        fn stat_at(fd: Fd, flags: PathFlags, path: String) -> DescriptorStat;
        fn readlink_at(fd: Fd, path: String) -> String;
    }

    yielding! {
        fn metadata_hash(self, fd: Fd) -> MetadataHashValue {
            self.filesystem().metadata_hash(fd).await.map(keyed)
        }

        fn metadata_hash_at(self, fd: Fd, flags: PathFlags, path: String) -> MetadataHashValue {
            self.filesystem().metadata_hash_at(fd, flags, path).await.map(keyed)
        }

        fn open_at(
            self, fd: Fd, lookup: PathFlags, path: String, how: OpenFlags, flags: DescriptorFlags
        ) -> Fd {
            let request = OpenRequest {
                follow: follows(lookup),
                create: how.contains(OpenFlags::CREATE),
                exclusive: how.contains(OpenFlags::EXCLUSIVE),
                truncate: how.contains(OpenFlags::TRUNCATE),
                write: flags.contains(DescriptorFlags::WRITE),
            };
            let folder = self.file(&fd)?;
            let open = self.fs.open(at(&folder, &path), request, async {
                let new = self.wasi.filesystem().open_at(fd, lookup, path.clone(), how, flags).await?;
                let file = file_of(self.wasi.ctx().table.get(&new)?).clone();
                Ok((new, file))
            });
            let (new, open) = open.await.map_err(open_error)?;
            self.descriptors.insert(new.rep(), OpenDescriptor { open, appends: false });
            Ok(new)
        }

        fn write(self, fd: Fd, bytes: Vec<u8>, offset: u64) -> u64 {
            self.opened_for(&fd, OpenMode::WRITE)?.write(Some(offset), &bytes)?;
            Ok(bytes.len() as u64)
        }

        fn set_size(self, fd: Fd, size: u64) -> () {
            Ok(self.opened_for(&fd, OpenMode::WRITE)?.set_len(size)?)
        }

        fn set_times(self, fd: Fd, read: NewTimestamp, written: NewTimestamp) -> () {
            let target = Metadata::from_file(&*self.file(&fd)?)?;
            self.fs.allow_set_times(&target)?;
            self.filesystem().set_times(fd, read, written).await
        }

        fn set_times_at(
            self, fd: Fd, lookup: PathFlags, path: String, read: NewTimestamp, written: NewTimestamp
        ) -> () {
            let target = at(&*self.file(&fd)?, &path).metadata(follows(lookup))?;
            self.fs.allow_set_times(&target)?;
            self.filesystem().set_times_at(fd, lookup, path, read, written).await
        }

        fn create_directory_at(self, fd: Fd, path: String) -> () {
            let folder = self.file(&fd)?;
            Ok(self.fs.create_dir(at(&folder, &path))?)
        }

        fn symlink_at(self, fd: Fd, target: String, path: String) -> () {
            let folder = self.file(&fd)?;
            Ok(self.fs.symlink(&target, at(&folder, &path))?)
        }

        fn link_at(self, fd: Fd, lookup: PathFlags, path: String, to_fd: Fd, to: String) -> () {
            let (folder, to_folder) = (self.file(&fd)?, self.file(&to_fd)?);
            Ok(self.fs.hard_link(at(&folder, &path), follows(lookup), at(&to_folder, &to))?)
        }

        fn unlink_file_at(self, fd: Fd, path: String) -> () {
            let folder = self.file(&fd)?;
            Ok(self.fs.remove_file(at(&folder, &path))?)
        }

        fn remove_directory_at(self, fd: Fd, path: String) -> () {
            let folder = self.file(&fd)?;
            Ok(self.fs.remove_dir(at(&folder, &path))?)
        }

        fn rename_at(self, fd: Fd, path: String, to_fd: Fd, to: String) -> () {
            let (folder, to_folder) = (self.file(&fd)?, self.file(&to_fd)?);
            Ok(self.fs.rename(at(&folder, &path), at(&to_folder, &to))?)
        }

        fn read_directory(self, fd: Fd) -> Resource<DirectoryEntryStream> {
            let (folder, _slot) = (self.file(&fd)?, self.fs.take_open_slot()?);
            let listing = DirListing { entries: as_dir(&folder).entries()?, _slot };
            Ok(Resource::new_own(self.ctx().table.push(listing)?.rep()))
        }
    }

    // A working directory does not outlive a crash, so there is nothing to wait for.
    async fn sync(&mut self, _: Fd) -> FsResult<()> {
        Ok(())
    }

    async fn sync_data(&mut self, _: Fd) -> FsResult<()> {
        Ok(())
    }

    async fn is_same_object(&mut self, one: Fd, other: Fd) -> wasmtime::Result<bool> {
        yield_if_due().await;
        self.filesystem().is_same_object(one, other).await
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let reader = InputReader::at(self.opened_for(&fd, OpenMode::READ)?, offset);
        Ok(self.ctx().table.push::<DynInputStream>(Box::new(reader))?)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&fd, Some(offset))
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&fd, None)
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        self.descriptors.remove(&fd.rep());
        HostDescriptor::drop(&mut self.filesystem(), fd)
    }
}

impl HostDirectoryEntryStream for GuestState {
    yielding! {
        fn read_directory_entry(self, stream: Resource<DirectoryEntryStream>) -> Option<DirectoryEntry> {
            let listing: &mut DirListing = self.ctx().table.get_mut(&Resource::new_borrow(stream.rep()))?;
            let Some(entry) = listing.entries.next().transpose()? else { return Ok(None) };
            let type_ = match entry.file_type()? {
                kind if kind.is_file() => DescriptorType::RegularFile,
                kind if kind.is_dir() => DescriptorType::Directory,
                kind if kind.is_symlink() => DescriptorType::SymbolicLink,
                _ => DescriptorType::Unknown,
            };
            let name = entry.file_name().into_string().or(Err(ErrorCode::IllegalByteSequence))?;
            Ok(Some(DirectoryEntry { type_, name }))
        }
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.ctx().table.delete(Resource::<DirListing>::new_own(stream.rep()))?;
        Ok(())
    }
}

impl Host for GuestState {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        use ErrorCode::{InsufficientSpace, Io, Quota, ReadOnly};
        let code = error.downcast()?;
        if let InsufficientSpace | Io | Quota | ReadOnly = code {
            self.fs.quota.probe_machine();
        }
        Ok(code)
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.filesystem().filesystem_error_code(error)
    }
}
