//! Files on their way to and from tasks.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Refusal, Result, bounds, is_default, refuse, serde_as_text};

/// A BLAKE3 hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Bytes in the blob store. Knowing the hash grants nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub hash: Hash,
    pub size: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: Hash::of(bytes), size: bytes.len() as u64 }
    }
}

impl From<&blake3::Hasher> for Blob {
    fn from(hasher: &blake3::Hasher) -> Self {
        Self { hash: hasher.finalize().into(), size: hasher.count() }
    }
}

/// Some bytes: inline up to [`bounds::INLINE_BYTES`], and otherwise a blob.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Content {
    Inline(Bytes),
    Blob(Blob),
}

impl Default for Content {
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

impl Content {
    /// Whether this is the default value. Comparing with that would call `memcmp` on two dangling
    /// pointers, which takes some processors hundreds of cycles.
    pub(crate) fn is_default(&self) -> bool {
        matches!(self, Self::Inline(bytes) if bytes.is_empty())
    }

    /// The hash and the size of the bytes, wherever they are.
    pub fn blob(&self) -> Blob {
        match self {
            Self::Inline(bytes) => Blob::of(bytes),
            Self::Blob(blob) => *blob,
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Blob(blob) => blob.size,
        }
    }
}

/// Who may share a node's cached copy of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    /// Every user.
    #[serde(alias = "Public", alias = "PUBLIC")]
    Public,
    /// The owner's applications.
    #[default]
    #[serde(alias = "Private", alias = "PRIVATE")]
    Private,
    /// One application; the copy is removed when it ends.
    #[serde(alias = "Application", alias = "APPLICATION")]
    Application,
}

/// A path below a task's working directory, with `/` between its parts and no `.` or `..`.
/// The empty path is the directory itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskPath(String);

impl TaskPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(&self, below: &Self) -> Self {
        let slash = if self.is_root() || below.is_root() { "" } else { "/" };
        Self([&self.0, slash, &below.0].concat())
    }

    /// Whether this is `other`, or a folder above it.
    pub fn contains(&self, other: &Self) -> bool {
        let rest = other.0.strip_prefix(&self.0);
        self.is_root() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// A task works in `/`, so a leading slash changes nothing.
impl FromStr for TaskPath {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > bounds::PATH_BYTES {
            refuse!(Limit, "a path may have at most {} bytes", bounds::PATH_BYTES);
        }
        let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") || text.contains('\0') {
            refuse!(Invalid, "{text:?} is not a path inside the task's folder");
        }
        Ok(Self(parts.join("/")))
    }
}

impl fmt::Display for TaskPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(TaskPath);

/// A file or folder at a path: a task's input, or its output. One step's outputs are the next
/// step's inputs as they stand.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct File {
    pub path: TaskPath,
    pub source: Source,
    #[serde(default, skip_serializing_if = "is_default")]
    pub visibility: Visibility,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    File(Content),
    /// The folder's listing, as [packed](crate::codec::pack) pages of [`FolderEntry`]. Small files
    /// are inline in the pages, so a folder of thousands is a handful of blobs.
    Folder(Vec<Content>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderEntry {
    /// Relative to the folder.
    pub path: TaskPath,
    /// `None` for a folder, which need only be listed if it is empty.
    pub content: Option<Content>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_path_is_normalized_and_cannot_climb_even_from_the_wire() {
        let path = |text: &str| text.parse::<TaskPath>().unwrap();
        assert_eq!(path("/share/./ice40//cells.v").as_str(), "share/ice40/cells.v");
        assert!(path("out").contains(&path("out/a")) && !path("out").contains(&path("outer")));
        assert!(codec::decode::<TaskPath>(&codec::encode(&"a/../../b")).is_err());
    }
}
