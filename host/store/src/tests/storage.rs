//! The file itself: openraft's demands on it, and disks that fill, tear writes and rot.

use std::{
    fs, io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use redb::{BackendError, Database, Durability, StorageBackend, backends::FileBackend};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::disk::{Disk, FILE, Metadata, StoreFolder, set_metadata};
use crate::{bootstrap, log::Log, machine::StateMachine, raft::Types};

struct Fresh;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let dir = tempdir().unwrap();
        let disk = bootstrap::open(dir.path(), None, &Default::default()).unwrap();
        Ok((dir, Log::open(disk.clone()).unwrap(), StateMachine(disk)))
    }
}

#[tokio::test]
async fn it_passes_the_storage_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}

/// A file that takes so many more bytes, tears the write that passes them, and takes no more.
#[derive(Debug)]
struct Filling {
    file: FileBackend,
    room: Arc<AtomicU64>,
}

impl StorageBackend for Filling {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.file.set_len(length)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let fits = self.room.load(SeqCst).min(data.len() as u64);
        self.room.fetch_sub(fits, SeqCst);
        self.file.write(offset, &data[..fits as usize])?;
        if fits < data.len() as u64 {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_full_disk_is_named_and_harms_nothing_acknowledged() {
    for bytes in (0..400_000).step_by(17_389) {
        let dir = tempdir().unwrap();
        alone(dir.path()).await.unwrap().close().await;
        let file = fs::File::options().read(true).write(true).open(dir.path().join(FILE)).unwrap();
        let room = Arc::new(AtomicU64::new(u64::MAX));
        let backend = Filling { file: FileBackend::new(file), room: room.clone() };
        let database = Database::builder().create_with_backend(backend).unwrap();
        let disk = Disk::over(database, StoreFolder::lock(dir.path()).unwrap()).unwrap();
        let store = Store::start(disk, "a".into(), Switch::default().port("a")).await.unwrap();
        let term = term(&store).await;

        room.store(bytes, SeqCst);
        let pair = |n| ["a", "b"].map(|half| put(&format!("{n:03}{half}"), vec![1; 3000]));
        let mut acknowledged = 0;
        let refusal = loop {
            match store.commit(term, pair(acknowledged).into()).await {
                Ok(()) => acknowledged += 1,
                Err(refusal) => break refusal,
            }
        };
        assert!(refusal.message.contains("is on a full disk"), "{refusal}");
        let now = standing(&store, |now| now.failure.is_some()).await;
        assert_eq!((now.leading, now.failure), (None, Some(refusal)));
        store.close().await;

        let kept = keys(&alone(dir.path()).await.unwrap()).len();
        assert!([2 * acknowledged, 2 * acknowledged + 2].contains(&kept), "{kept} {acknowledged}");
    }
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_never_founded_anew() {
    let dir = tempdir().unwrap();
    let store = alone(dir.path()).await.unwrap();
    commit(&store, vec![put("key", vec![b'v'; 10_000])]).await;
    store.close().await;
    let path = dir.path().join(FILE);
    let whole = fs::read(&path).unwrap();
    let rotten: Vec<_> = whole.iter().map(|&byte| if byte == b'v' { b'w' } else { byte }).collect();
    for damaged in [&rotten, &whole[..whole.len() / 2], &whole[..100], b"text", b""] {
        fs::write(&path, damaged).unwrap();
        assert_refused(alone(dir.path()).await, "is damaged");
    }
}

#[tokio::test]
async fn state_from_a_later_release_is_refused_by_its_version() {
    let dir = tempdir().unwrap();
    let disk = bootstrap::open(dir.path(), None, &Default::default()).unwrap();
    disk.write(Durability::Immediate, |edit| set_metadata(edit, "format", &3)).await.unwrap();
    disk.close().await;
    assert_refused(alone(dir.path()).await, "has format version 3");
}

/// The files in `fixtures/v1` are never made anew. The state was copied from a running voter, as a
/// crash would leave it, so its last commit is only in the log.
#[tokio::test]
async fn state_and_backups_of_version_1_still_open() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1");
    let (copied, restored) = (tempdir().unwrap(), tempdir().unwrap());
    fs::copy(fixtures.join(FILE), copied.path().join(FILE)).unwrap();
    Store::restore(restored.path(), &fixtures.join("backup")).unwrap();
    for dir in [copied, restored] {
        let store = alone(dir.path()).await.unwrap();
        assert_eq!(keys(&store), ["first", "last"]);
        assert_eq!(store.get(b"last").unwrap().unwrap(), "2");
        assert!(term(&store).await > 1);
    }
}

#[tokio::test]
async fn older_state_is_marked_so_that_an_older_release_no_longer_opens_it() {
    let dir = tempdir().unwrap();
    let disk = bootstrap::open(dir.path(), None, &Default::default()).unwrap();
    disk.write(Durability::Immediate, |edit| set_metadata(edit, "format", &1)).await.unwrap();
    disk.close().await;
    let disk = bootstrap::open(dir.path(), None, &Default::default()).unwrap();
    assert_eq!(disk.read(|view| view.metadata("format")).unwrap(), Some(crate::FORMAT));
}
