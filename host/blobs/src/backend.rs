//! Where blobs are kept: from the configuration to an object store, and what to say when it fails.

use std::{error::Error, fs, io, path::Path, sync::Arc, time::Duration};

use creel_model::{
    Action, Context, Refusal, RefusalKind, Result, io_cause, refusal, refuse, units::MIB,
};
use creel_model::{Hash, config::CredentialSource, config::Storage};
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig, path::Path as Key,
};
use object_store::{
    aws::AmazonS3Builder, aws::AmazonS3ConfigKey, local::LocalFileSystem, prefix::PrefixStore,
};
use reqwest::Url;

use crate::{folder::Folder, sharing};

/// Everything is kept below this name, which is the version of the layout.
const LAYOUT: &str = "v1";
const FOLDER_PART_BYTES: u64 = 2 * MIB;
/// S3 takes parts of 5 MiB or more, and no more than 10,000 of them.
const S3_PART_BYTES: u64 = 8 * MIB;
const S3_PARTS: u64 = 10_000;
const S3_READ_TIMEOUT: Duration = Duration::from_secs(120);
const S3_RETRY_FOR: Duration = Duration::from_secs(10);
const S3_RETRIES: usize = 4;

/// Looks up an environment variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Backend {
    pub objects: Box<dyn ObjectStore>,
    pub location: String,
    pub is_shared: bool,
    /// The folder that holds the blobs, or `None` for S3.
    pub folder: Option<Arc<Folder>>,
}

impl Backend {
    pub fn open(storage: &Storage, default_folder: &Path, env: Environment) -> Result<Self> {
        let Some(text) = &storage.url else { return Self::folder(default_folder, false) };
        let invalid = || {
            refusal!(
                Invalid,
                "{text:?} is not a valid storage URL\n\
                 help: write `file:///FOLDER`, with three slashes, or `s3://BUCKET/PREFIX`"
            )
        };
        let url = Url::parse(text).map_err(|_| invalid())?;
        match (url.scheme(), url.host_str()) {
            _ if url.query().is_some() || url.fragment().is_some() => Err(invalid()),
            ("file", _) => Self::folder(&url.to_file_path().map_err(|()| invalid())?, true),
            ("s3", Some(bucket)) => {
                let prefix = Key::from_url_path(url.path()).map_err(|_| invalid())?;
                let bucket = s3(storage, env)?.with_bucket_name(bucket).build();
                let bucket = bucket.context(|| format!("open the blob store at {text}"))?;
                let objects = Box::new(PrefixStore::new(bucket, prefix.join(LAYOUT)));
                Ok(Self { objects, location: text.clone(), is_shared: true, folder: None })
            }
            _ => Err(invalid()),
        }
    }

    /// A shared folder is not made here: one that is missing may only be unmounted.
    fn folder(path: &Path, is_shared: bool) -> Result<Self> {
        let location = path.display().to_string();
        let opening = || format!("open the blob store at {location}");
        let root = std::path::absolute(path.join(LAYOUT)).context(opening)?;
        let root = if is_shared {
            root
        } else {
            creel_os::create_private_folder(&root).context(opening)?;
            root.canonicalize().context(opening)?
        };
        let prefix = Key::from_absolute_path(&root).context(opening)?;
        let objects = Box::new(PrefixStore::new(LocalFileSystem::new(), prefix));
        Ok(Self { objects, location, is_shared, folder: Some(Arc::new(Folder::new(root))) })
    }

    pub fn root(&self) -> Option<&Path> {
        self.folder.as_ref().map(|folder| folder.root.as_path())
    }

    /// Makes the folder, if it is one.
    pub fn create(&self) -> Result<()> {
        let Some(root) = self.root() else { return Ok(()) };
        creel_os::create_private_folder(root)
            .context(|| format!("open the blob store at {}", self.location))?;
        sharing::grant(root, self.others());
        Ok(())
    }

    /// The permissions that the folder's files give to managers who run as other users.
    fn others(&self) -> u32 {
        let shared = self.root().filter(|_| self.is_shared);
        shared.and_then(|root| root.parent()).map_or(0, sharing::bits_for_other_writers)
    }

    /// The size of the parts that a blob of `size` bytes is written in.
    pub fn part_bytes(&self, size: u64) -> u64 {
        match self.folder {
            Some(_) => FOLDER_PART_BYTES,
            None => S3_PART_BYTES.max(size.div_ceil(S3_PARTS)),
        }
    }

    /// Turns an error of the store into a refusal, in which `verb` completes "could not ... the
    /// blob store". A full disk is `StoreFull`. Anything else, such as the network, a mount or the
    /// keys, is `StoreAway`, since it can be mended while the request waits.
    pub fn failure(&self, verb: &str, error: impl Error + 'static) -> Refusal {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let is_full =
            io_cause(&error).is_some_and(|it| matches!(it.kind(), StorageFull | QuotaExceeded));
        let free_some = format!("remove finished applications with {}", Action::Remove);
        let (kind, help) = match self.folder {
            _ if is_full => (RefusalKind::StoreFull, &*free_some),
            Some(_) => (
                RefusalKind::StoreAway,
                "check that it is mounted, and that the manager may write there",
            ),
            None => (
                RefusalKind::StoreAway,
                "check the bucket, `endpoint` and `region` under `[storage]`, and the keys",
            ),
        };
        let message =
            format!("could not {verb} the blob store at {}: {error}\nhelp: {help}", self.location);
        Refusal { kind, message }
    }

    /// Proves that the store can be written, read and deleted from.
    pub async fn check(&self) -> Result<()> {
        let key = Key::from(format!(".probe-{}", Hash(creel_os::random())));
        self.put(&key, "probe".into()).await?;
        let probe = async {
            self.objects.get(&key).await?.bytes().await?;
            self.objects.delete(&key).await
        };
        probe.await.map_err(|error| self.failure("use", error))
    }

    /// Reads one key, which may be missing. If that keeps failing while the store as a whole works,
    /// the fault is in that one object, and waiting would not mend it.
    pub async fn find<T, F>(&self, read: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut has_failed_before = false;
        loop {
            let why = match read().await.map_err(|error| self.confirm_missing(error)) {
                Ok(found) => return Ok(Some(found)),
                Err(Ok(())) => return Ok(None),
                Err(Err(why)) => why,
            };
            if self.check().await.is_err_and(|away| away.is_transient()) {
                return Err(why);
            }
            if std::mem::replace(&mut has_failed_before, true) {
                return Err(why.of_kind(RefusalKind::Failed));
            }
        }
    }

    /// Writes or replaces a whole object, durably.
    pub async fn put(&self, key: &Key, whole: PutPayload) -> Result<()> {
        let Some(folder) = self.folder.clone() else {
            let stored = self.objects.put(key, whole).await;
            return stored.map(drop).map_err(|error| self.failure("write to", error));
        };
        let named = key.clone();
        self.write_on_thread(move || {
            let mut draft = folder.draft(&named)?;
            whole.iter().try_for_each(|piece| draft.write(piece))?;
            draft.commit()
        })
        .await?;
        self.share(key);
        Ok(())
    }

    pub async fn write_on_thread<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let written = tokio::task::spawn_blocking(write).await;
        written
            .context(|| "write to the blob store")?
            .map_err(|error| self.failure("write to", error))
    }

    /// Deletes an object, if it is there.
    pub async fn delete(&self, key: &Key) -> Result<()> {
        match self.objects.delete(key).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => self.check_present(),
            Err(error) => Err(self.failure("delete from", error)),
        }
    }

    pub fn missing(&self, blob: Hash) -> Refusal {
        refusal!(NotFound, "blob {blob} is not in the store at {}", self.location)
    }

    /// Fails if the folder has gone, as when it is unmounted.
    pub fn check_present(&self) -> Result<()> {
        let found = self.root().map(fs::metadata).transpose();
        found.map(drop).map_err(|error| self.failure("find", error))
    }

    /// Succeeds if `error` means that one key is missing from a store that is there. An unmounted
    /// folder or a missing bucket also gives "not found", and is an outage.
    fn confirm_missing(&self, error: object_store::Error) -> Result<()> {
        match error {
            object_store::Error::NotFound { .. } if !error.to_string().contains("NoSuchBucket") => {
                self.check_present()
            }
            error => Err(self.failure("read from", error)),
        }
    }

    /// Gives the other managers access to a file that was just written, and to the folders above
    /// it.
    pub fn share(&self, key: &Key) {
        let others = self.others();
        if let Some(root) = self.root().filter(|_| others != 0) {
            let file = root.join(key.as_ref());
            let below_root = file.ancestors().take_while(|path| *path != root);
            below_root.for_each(|path| sharing::grant(path, others));
        }
    }

    /// Removes unfinished files that were last written more than `age` ago. Younger ones may be in
    /// use, by this process or by another manager.
    pub fn sweep(&self, age: Duration) -> Result<()> {
        let Some(root) = self.root() else { return Ok(()) };
        for file in walkdir::WalkDir::new(root).max_depth(3).into_iter().flatten() {
            let is_unfinished = file.file_name().as_encoded_bytes().contains(&b'#');
            let idle = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_unfinished && idle() > Some(age) {
                fs::remove_file(file.path()).map_err(|error| self.failure("sweep", error))?;
            }
        }
        Ok(())
    }
}

/// Takes keys from the one source that the operator has named. The library would try the others in
/// turn, and last of all ask the cloud's metadata address.
fn with_credentials(source: CredentialSource, env: Environment) -> Result<AmazonS3Builder> {
    use AmazonS3ConfigKey::*;
    let (needed, optional): (&[_], &[_]) = match source {
        CredentialSource::Environment => (
            &[("AWS_ACCESS_KEY_ID", AccessKeyId), ("AWS_SECRET_ACCESS_KEY", SecretAccessKey)],
            &[("AWS_SESSION_TOKEN", Token)],
        ),
        CredentialSource::InstanceRole => {
            (&[], &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", MetadataEndpoint)])
        }
        CredentialSource::WebIdentity => (
            &[("AWS_WEB_IDENTITY_TOKEN_FILE", WebIdentityTokenFile), ("AWS_ROLE_ARN", RoleArn)],
            &[("AWS_ROLE_SESSION_NAME", RoleSessionName), ("AWS_ENDPOINT_URL_STS", StsEndpoint)],
        ),
    };
    let value = |name: &str| Some(env(name)?.trim().to_owned()).filter(|value| !value.is_empty());
    if let Some((name, _)) = needed.iter().find(|(name, _)| value(name).is_none()) {
        let all = Vec::from_iter(needed.iter().map(|(name, _)| *name)).join(" and ");
        refuse!(
            Invalid,
            "S3 is needed, but {name} is not set\n\
             help: set {all} for the manager, or choose other `credentials` under `[storage]`"
        );
    }
    let settings =
        needed.iter().chain(optional).filter_map(|(name, key)| Some((*key, value(name)?)));
    Ok(settings
        .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value)))
}

/// A client that looks nothing up from the machine or its cloud unless it has been told to.
pub fn s3(storage: &Storage, env: Environment) -> Result<AmazonS3Builder> {
    // A large download may take any time, as long as it keeps moving.
    let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(S3_READ_TIMEOUT);
    let retry =
        RetryConfig { max_retries: S3_RETRIES, retry_timeout: S3_RETRY_FOR, ..Default::default() };
    let mut builder =
        with_credentials(storage.credentials, env)?.with_client_options(client).with_retry(retry);

    if let Some(region) = &storage.region {
        builder = builder.with_region(region);
    }
    match &storage.endpoint {
        Some(text) => {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let Some(url) = url else {
                refuse!(
                    Invalid,
                    "{text:?} is not a valid S3 endpoint\nhelp: write `https://HOST:PORT`"
                );
            };
            builder = builder.with_allow_http(url.scheme() == "http").with_endpoint(url);
        }
        None if storage.region.is_none() => refuse!(
            Invalid,
            "S3 is needed, but the configuration does not say where\n\
             help: under `[storage]`, set `region` for Amazon S3 or `endpoint` for another server"
        ),
        None => {}
    }
    // reqwest uses the process's default ciphers. Installing them fails only if some are installed
    // already.
    #[expect(deprecated, reason = "the post-quantum provider needs a far longer C build")]
    rustls::crypto::ring::default_provider().install_default().ok();
    Ok(builder)
}
