//! What Linux can do with an open file, and the standard library cannot.

use std::os::fd::AsRawFd;
use std::{fs::File, io, path::Path, path::PathBuf};

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, CWD, IFlags, ioctl_getflags, ioctl_setflags, linkat};

/// A path by which this user's processes can open `file` for as long as this process has it open,
/// even if it has no name.
pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Gives `file` the name `path`, which must be free and on the same file system.
pub fn link(file: &File, path: &Path) -> io::Result<()> {
    link_in(file, CWD, path)
}

/// Like [`link`], with `path` relative to `folder`.
pub fn link_in(file: &File, folder: impl AsFd, path: &Path) -> io::Result<()> {
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, source, folder, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Has the disk start on what was written to `file`, so that a later sync has less to wait for.
pub fn start_writeback(file: &File) {
    // SAFETY: the call takes no pointer, and the descriptor is open while `file` is borrowed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Asks that new folders in `folder` be placed far apart on the disk, as `chattr +T` does. Without
/// a journal, ext4 passes over each recently freed inode nearby whenever it makes a file, so one
/// folder's deletions would slow down the next folder's files many times over.
pub fn spread_subfolders(folder: &Path) {
    if let Ok(folder) = File::open(folder)
        && let Ok(flags) = ioctl_getflags(&folder)
        && !flags.contains(IFlags::TOPDIR)
    {
        ioctl_setflags(&folder, flags | IFlags::TOPDIR).ok();
    }
}
