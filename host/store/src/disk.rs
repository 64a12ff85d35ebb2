//! A voter's folder: one redb file, and the one thread that waits for the disk on its behalf.
//!
//! The log and the state share the file. So only the log's writes need to be synced: each makes
//! every write before it durable too, and a crash can only lose state that the log will restore.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, mpsc},
};

use creel_model::{Context, Refusal, Result, codec, refusal, refuse, units::MIB};
use parking_lot::RwLock;
use redb::{Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable};
use redb::{TableDefinition, WriteTransaction, backends::FileBackend};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use crate::syncs::{SwitchedFile, SyncSwitch};
use crate::{FORMAT, check_format};

pub const FILE: &str = "state.redb";
/// A new file has this name until it is complete.
const NEW_FILE: &str = "state.redb.new";
/// The kernel caches the file as well.
const CACHE_BYTES: usize = 4 * MIB as usize;

pub const DATA: TableDefinition<&[u8], &[u8]> = TableDefinition::new("data");
/// Raft's entries by index.
pub const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// Single values by name.
const METADATA: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");

pub type DiskResult<T = ()> = Result<T, redb::Error>;

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> DiskResult<T> {
    codec::decode(bytes).map_err(|why| redb::Error::Corrupted(why.message))
}

/// Reads the single values that are kept beside the log and the data.
pub trait Metadata {
    fn metadata<T: DeserializeOwned>(&self, name: &str) -> DiskResult<Option<T>>;
}

impl Metadata for ReadTransaction {
    fn metadata<T: DeserializeOwned>(&self, name: &str) -> DiskResult<Option<T>> {
        self.open_table(METADATA)?.get(name)?.map(|bytes| decode(bytes.value())).transpose()
    }
}

impl Metadata for WriteTransaction {
    fn metadata<T: DeserializeOwned>(&self, name: &str) -> DiskResult<Option<T>> {
        self.open_table(METADATA)?.get(name)?.map(|bytes| decode(bytes.value())).transpose()
    }
}

pub fn set_metadata(edit: &WriteTransaction, name: &str, value: &impl Serialize) -> DiskResult {
    edit.open_table(METADATA)?.insert(name, codec::encode(value).as_slice())?;
    Ok(())
}

/// Runs `work` where it may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context(|| "use the manager's state")?
}

/// A folder that no other process can open while this lives.
pub struct StoreFolder {
    path: PathBuf,
    lock: File,
}

impl StoreFolder {
    pub fn lock(path: &Path) -> Result<Self> {
        let opening = || format!("open {}", path.display());
        creel_os::create_private_folder(path)?;
        let lock = File::open(path).context(opening)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => refuse!(
                Invalid,
                "another manager is using {}\nhelp: stop it, or give this one its own `--dir`",
                path.display()
            ),
            locked => locked.context(opening)?,
        }
        Ok(Self { path: path.into(), lock })
    }

    pub fn has_state(&self) -> Result<bool> {
        self.path.join(FILE).try_exists().context(|| format!("read {}", self.path.display()))
    }

    /// Makes the file of a new voter. `initialize` is given the voter's id, and may add a state.
    pub fn create(
        &self,
        syncs: &SyncSwitch,
        initialize: impl FnOnce(&WriteTransaction, u64) -> DiskResult,
    ) -> DiskResult<Database> {
        let draft = self.path.join(NEW_FILE);
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).truncate(true).mode(0o600);
        let file = FileBackend::new(file.open(&draft)?);
        let database = match syncs.is_on() {
            true => builder().create_with_backend(file)?,
            false => builder().create_with_backend(SwitchedFile(file, syncs.clone()))?,
        };

        let id = u64::from_be_bytes(creel_os::random());
        let edit = database.begin_write()?;
        set_metadata(&edit, "format", &FORMAT)?;
        set_metadata(&edit, "id", &id)?;
        edit.open_table(DATA)?;
        edit.open_table(LOG)?;
        initialize(&edit, id)?;
        edit.commit()?;

        fs::rename(draft, self.path.join(FILE))?;
        if syncs.is_on() {
            self.lock.sync_all()?;
            File::open(self.path.join(".."))?.sync_all()?;
        }
        Ok(database)
    }
}

impl Drop for StoreFolder {
    fn drop(&mut self) {
        // A child that is between fork and exec shares the descriptor, and would keep the lock.
        self.lock.unlock().ok();
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

pub fn explain(dir: &Path, error: redb::Error) -> Refusal {
    use io::ErrorKind::{InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
    const DAMAGED: &str = "restore a backup into an empty `--dir` with `creel manager --restore`, \
                           or join the other managers again from an empty one";
    let dir = dir.display();
    let (trouble, help) = match &error {
        redb::Error::DatabaseClosed => return closed(),
        redb::Error::Io(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded) => {
            ("is on a full disk", "free some space and start the manager again")
        }
        redb::Error::Io(cause) if matches!(cause.kind(), InvalidData | UnexpectedEof) => {
            ("is damaged", DAMAGED)
        }
        redb::Error::Corrupted(_) => ("is damaged", DAMAGED),
        _ => ("cannot be used", "check the disk and the folder, and start the manager again"),
    };
    refusal!(Failed, "the manager's state in {dir} {trouble}: {error}\nhelp: {help}")
}

fn closed() -> Refusal {
    refusal!(Unavailable, "this manager is shutting down")
}

type WriteJob = Box<dyn FnOnce(&SharedDatabase) + Send>;

struct SharedDatabase {
    dir: PathBuf,
    open: RwLock<Option<(Database, StoreFolder)>>,
    /// Why the first failed write failed. After it, redb refuses everything and no longer says why.
    failure: OnceLock<Refusal>,
}

impl SharedDatabase {
    fn with<T>(&self, work: impl FnOnce(&Database) -> DiskResult<T>) -> DiskResult<T> {
        work(&self.open.read().as_ref().ok_or(redb::Error::DatabaseClosed)?.0)
    }

    fn explain(&self, error: redb::Error) -> Refusal {
        self.failure.get().cloned().unwrap_or_else(|| explain(&self.dir, error))
    }

    fn commit<T>(
        &self,
        edit: DiskResult<WriteTransaction>,
        durability: Durability,
        work: impl FnOnce(&WriteTransaction) -> DiskResult<T>,
    ) -> Result<T> {
        let outcome = edit.and_then(|mut edit| {
            edit.set_durability(durability)?;
            let value = work(&edit)?;
            edit.commit()?;
            Ok(value)
        });
        outcome.map_err(|error| self.failure.get_or_init(|| explain(&self.dir, error)).clone())
    }
}

/// The open file. Clones share it.
#[derive(Clone)]
pub struct Disk {
    shared: Arc<SharedDatabase>,
    jobs: mpsc::Sender<WriteJob>,
}

impl Disk {
    /// Opens a voter's folder. If it is new, its file is made with `initialize`.
    pub fn open(
        dir: &Path,
        syncs: &SyncSwitch,
        initialize: impl FnOnce(&WriteTransaction, u64) -> DiskResult,
    ) -> Result<Self> {
        let folder = StoreFolder::lock(dir)?;
        let database = if folder.has_state()? {
            builder().set_check_integrity_on_open(true).open(dir.join(FILE)).map_err(Into::into)
        } else {
            folder.create(syncs, initialize)
        };
        Self::over(database.map_err(|error| explain(dir, error))?, folder)
    }

    pub fn over(database: Database, folder: StoreFolder) -> Result<Self> {
        let dir = folder.path.clone();
        let open = RwLock::new(Some((database, folder)));
        let shared = Arc::new(SharedDatabase { dir, open, failure: OnceLock::new() });
        let (jobs, queue) = mpsc::channel::<WriteJob>();
        let disk = Self { shared: shared.clone(), jobs };
        let what = format!("the manager's state in {}", disk.dir().display());
        let format = disk.required("format")?;
        check_format(what, format)?;
        if format < FORMAT {
            // Older state is valid as it stands. The next synced write makes this durable too.
            disk.write_now(|edit| set_metadata(edit, "format", &FORMAT))?;
        }
        std::thread::Builder::new()
            .name("creel-store".into())
            .spawn(move || queue.into_iter().for_each(|job| job(&shared)))
            .context(|| "start a thread")?;
        Ok(disk)
    }

    pub fn id(&self) -> Result<u64> {
        self.required("id")
    }

    fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let missing = || redb::Error::Corrupted(format!("it has no {name}"));
        self.read(|view| view.metadata(name)?.ok_or_else(missing))
    }

    pub fn dir(&self) -> &Path {
        &self.shared.dir
    }

    /// Why the first write that failed did so.
    pub fn failure(&self) -> Option<Refusal> {
        self.shared.failure.get().cloned()
    }

    pub fn read<T>(&self, work: impl FnOnce(&ReadTransaction) -> DiskResult<T>) -> Result<T> {
        let view = self.shared.with(|database| Ok(database.begin_read()?));
        view.and_then(|view| work(&view)).map_err(|error| self.shared.explain(error))
    }

    /// Runs `work` in a transaction after all that were queued before it, and then calls `done`.
    pub fn queue<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&WriteTransaction) -> DiskResult<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let job = move |shared: &SharedDatabase| {
            let edit = shared.with(|database| Ok(database.begin_write()?));
            done(shared.commit(edit, durability, work));
        };
        self.jobs.send(Box::new(job)).ok();
    }

    /// Runs `work` on this thread, with no sync. It is for a file that no voter is using yet.
    pub fn write_now(&self, work: impl FnOnce(&WriteTransaction) -> DiskResult) -> Result<()> {
        let edit = self.shared.with(|database| Ok(database.begin_write()?));
        self.shared.commit(edit, Durability::None, work)
    }

    /// Queues `work` and waits for it.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl FnOnce(&WriteTransaction) -> DiskResult<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.queue(durability, work, |outcome| drop(done.send(outcome)));
        outcome.await.map_err(|_| closed())?
    }

    /// For `work` that takes less time than waking a thread would, and needs no sync: runs it on
    /// the spot, unless that would mean waiting for another write.
    pub async fn write_briefly<T: Send + 'static>(
        &self,
        work: impl FnOnce(&WriteTransaction) -> DiskResult<T> + Send + 'static,
    ) -> Result<T> {
        // The guard is held until the commit is done, since closing waits for guards and not for
        // transactions.
        if let Some((database, _)) = &*self.shared.open.read()
            && let Ok(edit) = database.try_begin_write()
        {
            return self.shared.commit(Ok(edit), Durability::None, work);
        }
        self.write(Durability::None, work).await
    }

    /// Finishes the queued writes and releases the folder.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        let job = move |shared: &SharedDatabase| {
            let open = shared.open.write().take();
            drop(open);
            done.send(()).ok();
        };
        self.jobs.send(Box::new(job)).ok();
        closed.await.ok();
    }
}
