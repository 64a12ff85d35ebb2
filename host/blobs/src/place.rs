//! Where blobs are kept: from the configuration to an object store, and what to say when it fails.

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use creel_model::{Doing, Refusal, Result, config::Storage, refusal, refuse, units::MIB};
use object_store::{ClientOptions, ObjectStore, RetryConfig, path::Path as Key};
use object_store::{aws::AmazonS3Builder, local::LocalFileSystem, prefix::PrefixStore};
use reqwest::Url;

/// Everything is kept below this name, which is the version of the layout.
const LAYOUT: &str = "v1";
const FOLDER_PART_BYTES: u64 = 2 * MIB;
/// S3 takes parts of 5 MiB or more, and no more than 10,000 of them.
const S3_PART_BYTES: u64 = 8 * MIB;
const S3_PARTS: u64 = 10_000;
const S3_SILENCE: Duration = Duration::from_secs(120);
const S3_RETRY_FOR: Duration = Duration::from_secs(10);
const S3_RETRIES: usize = 4;

/// Looks up an environment variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Place {
    pub objects: Box<dyn ObjectStore>,
    pub location: String,
    pub is_shared: bool,
    /// Set unless the place is S3.
    folder: Option<PathBuf>,
}

impl Place {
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
                let bucket = bucket.doing(|| format!("open the blob store at {text}"))?;
                let objects = Box::new(PrefixStore::new(bucket, prefix.join(LAYOUT)));
                Ok(Self { objects, location: text.clone(), is_shared: true, folder: None })
            }
            _ => Err(invalid()),
        }
    }

    fn folder(path: &Path, is_shared: bool) -> Result<Self> {
        let (location, root) = (path.display().to_string(), path.join(LAYOUT));
        let opening = || format!("open the blob store at {location}");
        creel_net::create_private_folder(&root).doing(opening)?;
        let objects = LocalFileSystem::new_with_prefix(&root).doing(opening)?.with_fsync(true);
        Ok(Self { objects: Box::new(objects), location, is_shared, folder: Some(root) })
    }

    /// The size of the parts that a blob of `size` bytes is written in.
    pub fn part_bytes(&self, size: u64) -> u64 {
        match self.folder {
            Some(_) => FOLDER_PART_BYTES,
            None => S3_PART_BYTES.max(size.div_ceil(S3_PARTS)),
        }
    }

    /// `verb` completes "could not ... the blob store".
    pub fn failure(&self, verb: &str, error: impl Error) -> Refusal {
        let help = match self.folder {
            Some(_) => "check that its disk has room and that the manager may write there",
            None => "check the bucket, `endpoint` and `region` under `[storage]`, and the keys",
        };
        refusal!(
            Failed,
            "could not {verb} the blob store at {}: {error}\nhelp: {help}",
            self.location
        )
    }

    /// Removes unfinished files that were last written more than `age` ago. Younger ones may be in
    /// use, by this process or by another manager.
    pub fn sweep(&self, age: Duration) -> Result<()> {
        let Some(root) = &self.folder else { return Ok(()) };
        for file in walkdir::WalkDir::new(root).max_depth(3).into_iter().flatten() {
            // object_store writes to `NAME#NUMBER`, and renames that when it is complete.
            let is_unfinished = file.file_name().as_encoded_bytes().contains(&b'#');
            let idle = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_unfinished && idle() > Some(age) {
                fs::remove_file(file.path()).map_err(|error| self.failure("sweep", error))?;
            }
        }
        Ok(())
    }
}

/// A client that has been told everything, and so looks nothing up from the machine or its cloud.
pub fn s3(storage: &Storage, env: Environment) -> Result<AmazonS3Builder> {
    let key = |name| {
        env(name).filter(|key| !key.is_empty()).ok_or_else(|| {
            refusal!(
                Invalid,
                "S3 is needed, but {name} is not set\n\
                 help: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for the manager"
            )
        })
    };
    let (key_id, secret) = (key("AWS_ACCESS_KEY_ID")?, key("AWS_SECRET_ACCESS_KEY")?);
    // A large download may take any time, as long as it keeps moving.
    let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(S3_SILENCE);
    let retry =
        RetryConfig { max_retries: S3_RETRIES, retry_timeout: S3_RETRY_FOR, ..Default::default() };
    let mut builder = AmazonS3Builder::new()
        .with_access_key_id(key_id.trim())
        .with_secret_access_key(secret.trim())
        .with_client_options(client)
        .with_retry(retry);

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
    // reqwest takes its ciphers from the process. Should some be installed already, those serve.
    #[expect(deprecated, reason = "the post-quantum provider needs a far longer C build")]
    rustls::crypto::ring::default_provider().install_default().ok();
    Ok(builder)
}
