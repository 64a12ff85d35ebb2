//! A store in a folder, for callers who share the manager's files: blobs come and go by their paths.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use creel_model::wire::blob::SharedFile;
use creel_model::{Blob, Context, Hash, Result, UserName, bounds, refusal};
use creel_rpc::shared::{OpenBlob, copy_on_thread};
use creel_rpc::{Reader, blob::RoomCheck};
use futures::FutureExt;
use object_store::path::Path as Key;
use tempfile::NamedTempFile;

use crate::{Blobs, Commit, StoredBlob, pack};

/// The disk is set to work each time that this much more has been copied.
const WRITEBACK_BYTES: usize = 2 << 20;

impl Blobs {
    /// Makes the store link large files where it may, both in and out. A link is not checked against
    /// its hash, and whoever has one can change the stored blob. So this is only for a cluster whose
    /// one user owns all of its files.
    pub fn linking(self) -> Self {
        Self { is_linking: true, ..self }
    }

    pub fn would_link(&self, blob: Blob) -> bool {
        self.is_linking && blob.size >= bounds::LINK_BYTES
    }

    /// Returns where each of `blobs` is.
    pub async fn find_files(
        &self,
        owner: &UserName,
        blobs: &[StoredBlob],
    ) -> Result<Vec<SharedFile>> {
        let mut files = Vec::with_capacity(blobs.len());
        for &StoredBlob { blob, pack } in blobs {
            let key = self.key(owner, pack.unwrap_or(blob.hash));
            let offset = match pack {
                Some(_) => self.packs.offset_of(&key, blob).await?,
                None => 0,
            };
            let may_link = pack.is_none() && self.would_link(blob);
            files.push(SharedFile { path: self.path(&key)?, offset, inode: None, may_link });
        }
        Ok(files)
    }

    /// Like [`Self::receive`], but `reader` has a [`SharedFile`] for each blob.
    pub async fn receive_files(
        &self,
        owner: &UserName,
        batch: &[Blob],
        reader: &mut Reader,
        check_room: &RoomCheck<'_>,
    ) -> Result<(Option<Hash>, Commit<'_>)> {
        let mut files = Vec::with_capacity(batch.len());
        for blob in batch {
            files.push((*blob, reader.receive::<SharedFile>().await?));
        }
        check_room(batch.iter().map(|blob| blob.size).sum())?;
        let pack = (batch.len() > 1).then(|| Hash(creel_os::random()));
        let key = self.key(owner, pack.unwrap_or(batch[0].hash));
        let store = self.clone();
        let commit = copy_on_thread(move |is_wanted| store.write_object(&key, &files, is_wanted));
        Ok((pack, commit.boxed()))
    }

    fn path(&self, key: &Key) -> Result<PathBuf> {
        let root = self.folder().ok_or_else(|| refusal!(Invalid, "the blob store is no folder"))?;
        Ok(root.join(key.as_ref()))
    }

    /// Writes a lone blob or a pack, which appears only once it is whole and durable.
    fn write_object(
        &self,
        key: &Key,
        files: &[(Blob, SharedFile)],
        is_wanted: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let writing = || "write to the blob store";
        let path = self.path(key)?;
        let folder = path.parent().unwrap_or(&path);
        self.backend.check_present()?;
        self.make_folder(folder).context(writing)?;
        let draft = match files {
            [(blob, file)] if self.would_link(*blob) => link(&OpenBlob::open(*blob, file)?, folder),
            _ => None,
        };
        let draft = draft.map_or_else(|| copy(files, folder, is_wanted), Ok)?;
        draft.as_file().sync_all().context(writing)?;
        draft.persist(&path).context(writing)?;
        sync_folder(folder).context(writing)?;
        self.backend.share(key);
        Ok(())
    }

    /// Makes an owner's folder, and the cluster's above it.
    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        if !self.synced_folders.lock().contains(folder) {
            fs::create_dir_all(folder)?;
            folder.ancestors().skip(1).take(2).try_for_each(sync_folder)?;
            self.synced_folders.lock().insert(folder.into());
        }
        Ok(())
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The `#` marks a file as unfinished, so that one which a crash leaves is swept away.
fn draft_names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix("draft#");
    names
}

/// Returns `None` if the file may not be linked, or is on another file system.
fn link(blob: &OpenBlob, folder: &Path) -> Option<NamedTempFile> {
    let file = blob.linkable()?;
    let make =
        |path: &Path| file.try_clone().and_then(|it| creel_os::link(file, path).map(|()| it));
    draft_names().make_in(folder, make).ok()
}

fn copy(
    files: &[(Blob, SharedFile)],
    folder: &Path,
    is_wanted: &dyn Fn() -> Result<()>,
) -> Result<NamedTempFile> {
    let writing = || "write to the blob store";
    let mut draft = draft_names().tempfile_in(folder).context(writing)?;
    if files.len() > 1 {
        let blobs = Vec::from_iter(files.iter().map(|(blob, _)| *blob));
        draft.write_all(&pack::encode_index(&blobs)).context(writing)?;
    }
    let mut waiting = 0;
    for (blob, file) in files {
        OpenBlob::open(*blob, file)?.copy(|piece| {
            draft.write_all(piece).context(writing)?;
            waiting += piece.len();
            if waiting >= WRITEBACK_BYTES {
                waiting = 0;
                creel_os::start_writeback(draft.as_file());
            }
            is_wanted()
        })?;
    }
    Ok(draft)
}
