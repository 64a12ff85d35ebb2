//! Paths that cannot lead out of the folder from which they start.

use std::{fs::File, io};

use cap_std::fs::{Dir, Metadata};
use cap_std::io_lifetimes::{AsFilelike, views::FilelikeView};

/// Treats an open folder as a root that no path or link can leave.
pub fn as_dir(folder: &File) -> FilelikeView<'_, Dir> {
    folder.as_filelike_view()
}

/// A path as a guest gives it: relative to a folder that the guest has open.
#[derive(Clone, Copy)]
pub(crate) struct GuestPath<'a> {
    pub folder: &'a File,
    pub path: &'a str,
}

impl<'a> GuestPath<'a> {
    pub(super) fn dir(self) -> FilelikeView<'a, Dir> {
        as_dir(self.folder)
    }

    pub fn metadata(self, follow: bool) -> io::Result<Metadata> {
        // Not following takes one system call for a plain name, and few paths are links.
        match self.dir().symlink_metadata(self.path)? {
            link if follow && link.is_symlink() => self.dir().metadata(self.path),
            found => Ok(found),
        }
    }

    /// The metadata of what would lose its name if this path were removed or replaced.
    pub(super) fn entry(self) -> io::Result<Metadata> {
        Self { path: self.path.trim_end_matches('/'), ..self }.metadata(false)
    }

    pub(super) fn parent(self) -> Self {
        let above = self.path.trim_end_matches('/').rsplit_once('/');
        Self { path: above.map_or(".", |(above, _)| above), ..self }
    }
}
