//! Permissions in a folder that is shared by managers who run as different users.
//!
//! Blobs are private, unless the operator has let a group, or everyone, write to the folder itself.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::{fs, path::Path};

const STICKY: u32 = 0o1000;
/// Files in a folder with this bit get its group.
const SET_GROUP: u32 = 0o2000;

/// The permission bits of those, other than its owner, who may write to `folder`.
pub fn bits_for_other_writers(folder: &Path) -> u32 {
    // A sticky folder, like `/tmp`, is open so that all may keep things of their own in it.
    match fs::metadata(folder).map(|found| found.mode()) {
        Ok(mode) if mode & STICKY == 0 && mode & 0o002 != 0 => 0o077,
        Ok(mode) if mode & STICKY == 0 && mode & 0o020 != 0 => 0o070 | (mode & SET_GROUP),
        _ => 0,
    }
}

/// Adds the permission bits `others` to a path. That fails for a path that another manager's user
/// owns, but that manager has then done it already.
pub fn grant(path: &Path, others: u32) {
    let Ok(found) = fs::metadata(path) else { return };
    let wanted = found.mode() | if found.is_dir() { others } else { others & 0o044 };
    if wanted != found.mode() {
        fs::set_permissions(path, fs::Permissions::from_mode(wanted)).ok();
    }
}
