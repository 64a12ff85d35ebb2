//! A store in a folder, for callers who share the manager's files: blobs come and go by their paths.

use creel_model::wire::blob::SharedFile;
use creel_model::{Blob, Hash, Result, UserName, bounds, refusal};
use creel_rpc::shared::{OpenBlob, copy_on_thread};
use creel_rpc::{Reader, blob::RoomCheck};
use futures::FutureExt;
use object_store::path::Path as Key;

use crate::{Blobs, Commit, StoredBlob, folder::Folder, pack};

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
            let path = self.own_folder()?.path(&key);
            files.push(SharedFile { path, offset, inode: None, may_link });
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

    fn own_folder(&self) -> Result<&Folder> {
        self.backend
            .folder
            .as_deref()
            .ok_or_else(|| refusal!(Invalid, "the blob store is no folder"))
    }

    /// Writes a lone blob or a pack.
    fn write_object(
        &self,
        key: &Key,
        files: &[(Blob, SharedFile)],
        is_wanted: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let folder = self.own_folder()?;
        let failed = |error| self.backend.failure("write to", error);
        let linked = match files {
            [(blob, file)] if self.would_link(*blob) => {
                OpenBlob::open(*blob, file)?.linkable().and_then(|file| folder.link(key, file).ok())
            }
            _ => None,
        };
        let copy = || -> Result<_> {
            let mut draft = folder.draft(key).map_err(failed)?;
            if files.len() > 1 {
                let blobs = Vec::from_iter(files.iter().map(|(blob, _)| *blob));
                draft.write(&pack::encode_index(&blobs)).map_err(failed)?;
            }
            for (blob, file) in files {
                OpenBlob::open(*blob, file)?
                    .copy(|piece| draft.write(piece).map_err(failed).and_then(|()| is_wanted()))?;
            }
            Ok(draft)
        };
        linked.map_or_else(copy, Ok)?.commit().map_err(failed)?;
        self.backend.share(key);
        Ok(())
    }
}
