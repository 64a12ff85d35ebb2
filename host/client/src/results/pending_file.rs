//! Writes a local file atomically: the old file is replaced in one step, and only by a whole new
//! one.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::{fs, io, io::Seek, io::Write, path::Path, sync::Arc};

use cap_std::fs::{Dir, MetadataExt as _};
use creel_model::{Blob, Content};
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

const NEW_FILE_MODE: Mode = Mode::from_raw_mode(0o666);

/// A file that is being written. If it is dropped unfinished, or the process is killed, the old
/// file stays as it was.
pub(super) struct PendingFile {
    file: fs::File,
    /// A device or a pipe has no final name, since it is written to directly.
    final_name: Option<FinalName>,
}

struct FinalName {
    folder: Arc<Dir>,
    name: OsString,
    /// The file's name until it is finished. A file that was opened with `O_TMPFILE` has none.
    temporary: Option<String>,
}

impl PendingFile {
    pub fn device(device: &Path) -> io::Result<Self> {
        Ok(Self { file: fs::File::options().append(true).open(device)?, final_name: None })
    }

    /// Starts the file that is to be `name` in `folder`.
    pub fn start(folder: Arc<Dir>, name: &OsStr) -> io::Result<Self> {
        let unnamed = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, temporary) = match openat(&*folder, ".", unnamed, NEW_FILE_MODE) {
            Ok(file) => (file.into(), None),
            // Some file systems, such as NFS, have no unnamed files.
            Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                let (file, temporary) = open_named(&folder, name)?;
                (file, Some(temporary))
            }
            Err(errno) => return Err(errno.into()),
        };
        let replaced = folder.symlink_metadata(name).ok().filter(|replaced| replaced.is_file());
        let pending =
            Self { file, final_name: Some(FinalName { folder, name: name.into(), temporary }) };
        // The new file takes the permissions of the old, so that a private file stays private.
        if let Some(replaced) = replaced {
            pending.file.set_permissions(fs::Permissions::from_mode(replaced.mode() & 0o777))?;
        }
        Ok(pending)
    }

    /// Returns a text that is the same for all paths that lead to this file. A device has none.
    pub fn identity(&self) -> io::Result<Option<String>> {
        let Some(FinalName { folder, name, .. }) = &self.final_name else { return Ok(None) };
        let folder = folder.dir_metadata()?;
        Ok(Some(format!("{}:{}:{}", folder.dev(), folder.ino(), name.display())))
    }

    /// Whether finishing this file would replace something.
    pub fn replaces(&self) -> bool {
        self.final_name.as_ref().is_some_and(|it| it.folder.symlink_metadata(&it.name).is_ok())
    }

    pub fn name(&self) -> Option<&OsStr> {
        self.final_name.as_ref().map(|it| &*it.name)
    }

    /// Whether the file that this would replace holds `content` already.
    pub fn would_change_nothing(&self, content: &Content) -> bool {
        let Some(FinalName { folder, name, .. }) = &self.final_name else { return false };
        let has_size = |old: cap_std::fs::Metadata| old.is_file() && old.len() == content.size();
        let hash = || {
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(folder.open(name)?).map(|read| Blob::from(&*read))
        };
        folder.symlink_metadata(name).is_ok_and(has_size)
            && hash().is_ok_and(|old| old == content.blob())
    }

    /// Whether other files may be started before this one is finished. A named temporary file is
    /// locked, so starting the same file again would wait for ever.
    pub fn can_wait(&self) -> bool {
        self.final_name.as_ref().is_some_and(|name| name.temporary.is_none())
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// Whether [`Self::restart`] can take back what has been written.
    pub fn can_restart(&self) -> bool {
        self.final_name.is_some()
    }

    pub fn restart(&mut self) -> io::Result<()> {
        self.file.set_len(0).and_then(|()| self.file.rewind())
    }

    pub fn finish(mut self) -> io::Result<()> {
        let Some(FinalName { folder, name, temporary }) = &mut self.final_name else {
            return Ok(());
        };
        if temporary.is_none() {
            let link = |name: &OsStr| creel_os::link_in(&self.file, &**folder, name.as_ref());
            // A link cannot replace a file, but a rename can.
            match link(name) {
                Err(taken) if taken.kind() == io::ErrorKind::AlreadyExists => {}
                linked => return linked,
            }
            let unique = format!(".creel-{:016x}.tmp", u64::from_le_bytes(creel_os::random()));
            link(unique.as_ref())?;
            *temporary = Some(unique);
        }
        temporary.as_ref().map(|temporary| folder.rename(temporary, folder, &*name)).transpose()?;
        *temporary = None;
        Ok(())
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if let Some(FinalName { folder, temporary: Some(temporary), .. }) = &self.final_name {
            folder.remove_file(temporary).ok();
        }
    }
}

/// Opens an empty file whose name follows from `name`, so that what a killed delivery left is taken
/// over by the next. Its lock makes two deliveries of one file take turns.
fn open_named(folder: &Dir, name: &OsStr) -> io::Result<(fs::File, String)> {
    let temporary = format!(".creel-{:.16}.tmp", blake3::hash(name.as_encoded_bytes()).to_hex());
    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    loop {
        let file = fs::File::from(openat(folder, &temporary, flags, NEW_FILE_MODE)?);
        file.lock()?;
        let inode = file.metadata()?.ino();
        if folder.symlink_metadata(&temporary).is_ok_and(|named| named.ino() == inode) {
            return file.set_len(0).map(|()| (file, temporary));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_temporary_file_that_was_left_behind_is_used_again() {
        let path = tempfile::tempdir().unwrap();
        let folder = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).unwrap();
        open_named(&folder, "a".as_ref()).unwrap().0.write_all(b"left").unwrap();
        let (file, _) = open_named(&folder, "a".as_ref()).unwrap();
        assert_eq!((file.metadata().unwrap().len(), folder.entries().unwrap().count()), (0, 1));
    }
}
