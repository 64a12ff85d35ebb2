//! Removes what a guest made, however deep, without recursion and without following a link.

use std::{
    ffi::CString,
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, unlinkat};
use rustix::{io::Errno, path::Arg};

enum RemovalStep {
    Remove(CString),
    /// Climb out of this folder, which is now empty, and remove it.
    Leave(CString),
}

/// Removes all that is in a folder, except the names that `keep` accepts. Returns how many names
/// went, at any depth. Nothing else may change the folder meanwhile.
pub fn clear(base: impl AsFd, folder: impl Arg, keep: impl Fn(&str) -> bool) -> io::Result<u64> {
    let mut here = enter(base, folder)?;
    let unwanted = names(&here)?.into_iter().filter(|name| !name.to_str().is_ok_and(&keep));
    let mut steps: Vec<_> = unwanted.map(RemovalStep::Remove).collect();
    let mut removed = 0;
    while let Some(step) = steps.pop() {
        match step {
            RemovalStep::Remove(name) => match unlinkat(&here, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => {
                    here = enter(&here, &name)?;
                    steps.push(RemovalStep::Leave(name));
                    steps.extend(names(&here)?.into_iter().map(RemovalStep::Remove));
                    continue;
                }
                unlinked => unlinked?,
            },
            RemovalStep::Leave(name) => {
                here = enter(&here, "..")?;
                unlinkat(&here, &name, AtFlags::REMOVEDIR)?;
            }
        }
        removed += 1;
    }
    Ok(removed)
}

fn enter(base: impl AsFd, folder: impl Arg) -> io::Result<OwnedFd> {
    Ok(openat(base, folder, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

fn names(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::new(folder.try_clone()?)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") {
            names.push(name);
        }
    }
    Ok(names)
}
