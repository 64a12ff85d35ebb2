//! The shim for preview 2's `wasi:filesystem/types`.

use std::{fs::File, sync::Arc};

use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::types::*;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};
use wasmtime_wasi::{OpenMode, WasiView};

use super::GuestState;
use crate::fs::{Mode, Occupant, Open, TaskFs, as_dir};
use crate::stdio::streams::{FileSink, InputReader, Writer};
use crate::turn::yield_if_due;

type Fd = Resource<Descriptor>;

/// A folder that is being read, an entry at a time; wasmtime's own would hold all of them.
struct Listing {
    entries: cap_std::fs::ReadDir,
    _counted: Arc<()>,
}

pub fn file_of(descriptor: &Descriptor) -> &Arc<File> {
    match descriptor {
        Descriptor::File(file) => &file.file,
        Descriptor::Dir(folder) => &folder.dir,
    }
}

impl GuestState {
    fn file(&mut self, fd: &Fd) -> FsResult<Arc<File>> {
        Ok(file_of(self.ctx().table.get(fd)?).clone())
    }

    fn occupant(&mut self, fd: &Fd, path: &str) -> FsResult<Occupant> {
        Ok(TaskFs::occupant(&*self.file(fd)?, path))
    }

    /// The file behind `fd`, if it was opened to be used in this way.
    fn opened_for(&mut self, fd: &Fd, mode: OpenMode) -> FsResult<Arc<Open>> {
        match self.ctx().table.get(fd)? {
            Descriptor::Dir(_) => Err(ErrorCode::IsDirectory.into()),
            Descriptor::File(file) if !file.open_mode.contains(mode) => {
                Err(ErrorCode::BadDescriptor.into())
            }
            Descriptor::File(_) => Ok(self.ledger.get(fd.rep())?.clone()),
        }
    }

    fn writer(&mut self, fd: &Fd, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let sink = FileSink(self.opened_for(fd, OpenMode::WRITE)?, offset);
        Ok(self.ctx().table.push::<DynOutputStream>(Box::new(Writer(sink)))?)
    }
}

/// Defines methods that first give up the core if the turn is over. One with no body is wasmtime's.
macro_rules! paced {
    ($(fn $name:ident($this:ident, $($arg:ident: $type:ty),+) -> $result:ty $body:block)+) => {$(
        async fn $name(&mut $this, $($arg: $type),+) -> FsResult<$result> {
            yield_if_due().await;
            $body
        }
    )+};
    ($(fn $name:ident($($arg:ident: $type:ty),+) -> $result:ty;)+) => {
        paced! {$(
            fn $name(self, $($arg: $type),+) -> $result { self.filesystem().$name($($arg),+).await }
        )+}
    };
}

impl HostDescriptor for GuestState {
    paced! {
        fn advise(fd: Fd, offset: u64, length: u64, advice: Advice) -> ();
        fn get_flags(fd: Fd) -> DescriptorFlags;
        fn get_type(fd: Fd) -> DescriptorType;
        fn read(fd: Fd, length: u64, offset: u64) -> (Vec<u8>, bool);
        fn stat(fd: Fd) -> DescriptorStat;
        fn stat_at(fd: Fd, flags: PathFlags, path: String) -> DescriptorStat;
        fn readlink_at(fd: Fd, path: String) -> String;
        fn metadata_hash(fd: Fd) -> MetadataHashValue;
        fn metadata_hash_at(fd: Fd, flags: PathFlags, path: String) -> MetadataHashValue;
    }

    paced! {
        fn open_at(
            self, fd: Fd, lookup: PathFlags, path: String, how: OpenFlags, flags: DescriptorFlags
        ) -> Fd {
            let mode = Mode {
                follow: lookup.contains(PathFlags::SYMLINK_FOLLOW),
                create: how.contains(OpenFlags::CREATE),
                exclusive: how.contains(OpenFlags::EXCLUSIVE),
                truncate: how.contains(OpenFlags::TRUNCATE),
                write: flags.contains(DescriptorFlags::WRITE),
            };
            let folder = self.file(&fd)?;
            let opening = self.ledger.before_open(&folder, &path, mode)?;
            let new = self.filesystem().open_at(fd, lookup, path, how, flags).await?;
            let file = self.file(&new)?;
            let open = self.ledger.opened(opening, file).map_err(FsError::trap)?;
            self.ledger.open.insert(new.rep(), open);
            Ok(new)
        }

        fn write(self, fd: Fd, bytes: Vec<u8>, offset: u64) -> u64 {
            self.opened_for(&fd, OpenMode::WRITE)?.before_write(Some(offset), bytes.len())?;
            self.filesystem().write(fd, bytes, offset).await
        }

        fn set_size(self, fd: Fd, size: u64) -> () {
            Ok(self.opened_for(&fd, OpenMode::WRITE)?.resize(size)?)
        }

        fn set_times(self, fd: Fd, read: NewTimestamp, written: NewTimestamp) -> () {
            let file = self.file(&fd)?;
            self.ledger.before_retiming(&file)?;
            self.filesystem().set_times(fd, read, written).await
        }

        fn set_times_at(
            self, fd: Fd, lookup: PathFlags, path: String, read: NewTimestamp, written: NewTimestamp
        ) -> () {
            let (folder, follow) = (self.file(&fd)?, lookup.contains(PathFlags::SYMLINK_FOLLOW));
            self.ledger.before_retiming_at(&folder, &path, follow)?;
            self.filesystem().set_times_at(fd, lookup, path, read, written).await
        }

        fn create_directory_at(self, fd: Fd, path: String) -> () {
            let folder = self.file(&fd)?;
            let charge = self.ledger.before_naming(&folder, &path)?;
            self.filesystem().create_directory_at(fd, path.clone()).await?;
            self.ledger.made(charge, &folder, &path);
            Ok(())
        }

        fn symlink_at(self, fd: Fd, target: String, path: String) -> () {
            let folder = self.file(&fd)?;
            let charge = self.ledger.before_naming(&folder, &path)?;
            self.filesystem().symlink_at(fd, target, path.clone()).await?;
            self.ledger.made(charge, &folder, &path);
            Ok(())
        }

        fn link_at(self, fd: Fd, lookup: PathFlags, path: String, to_fd: Fd, to: String) -> () {
            let (source, folder) = (self.occupant(&fd, &path)?, self.file(&to_fd)?);
            let charge = self.ledger.before_link(source, &folder, &to)?;
            self.filesystem().link_at(fd, lookup, path, to_fd, to).await?;
            self.ledger.linked(charge);
            Ok(())
        }

        fn unlink_file_at(self, fd: Fd, path: String) -> () {
            let was = self.occupant(&fd, &path)?;
            self.filesystem().unlink_file_at(fd, path).await.map(|()| self.ledger.removed(was))
        }

        fn remove_directory_at(self, fd: Fd, path: String) -> () {
            let was = self.occupant(&fd, &path)?;
            self.filesystem().remove_directory_at(fd, path).await.map(|()| self.ledger.removed(was))
        }

        fn rename_at(self, fd: Fd, path: String, to_fd: Fd, to: String) -> () {
            let (source, target) = (self.occupant(&fd, &path)?, self.occupant(&to_fd, &to)?);
            self.filesystem().rename_at(fd, path, to_fd, to).await?;
            self.ledger.renamed(source, target);
            Ok(())
        }

        fn read_directory(self, fd: Fd) -> Resource<DirectoryEntryStream> {
            let (folder, _counted) = (self.file(&fd)?, self.ledger.count_open()?);
            let listing = Listing { entries: as_dir(&folder).entries()?, _counted };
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
        self.ledger.open.remove(&fd.rep());
        HostDescriptor::drop(&mut self.filesystem(), fd)
    }
}

impl HostDirectoryEntryStream for GuestState {
    paced! {
        fn read_directory_entry(self, stream: Resource<DirectoryEntryStream>) -> Option<DirectoryEntry> {
            let listing: &mut Listing = self.ctx().table.get_mut(&Resource::new_borrow(stream.rep()))?;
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
        self.ctx().table.delete(Resource::<Listing>::new_own(stream.rep()))?;
        Ok(())
    }
}

impl Host for GuestState {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        use ErrorCode::{InsufficientSpace, Io, Quota, ReadOnly};
        let code = error.downcast()?;
        if let InsufficientSpace | Io | Quota | ReadOnly = code {
            self.ledger.quota.suspect();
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
