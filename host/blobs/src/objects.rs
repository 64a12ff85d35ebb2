//! Other people's objects in S3, read with the keys and the endpoint of the blob store.
//!
//! It does not know who may read one.

use bytes::Bytes;
use creel_model::{Object, Refusal, Result, bounds, config::Storage, refusal, refuse};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{Error, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt};
use object_store::{aws::AmazonS3, path::Path as Key};

use crate::place;

/// The object at `url`, or else all those below it, in order. An empty one may only mark a folder.
pub async fn list_objects(storage: &Storage, url: &str) -> Result<Vec<Object>> {
    let (name, bucket, key) = open(storage, url)?;
    let describe = |found: ObjectMeta| Object {
        url: format!("s3://{name}/{}", found.location),
        size: found.size,
        etag: found.e_tag,
    };
    let may_be_object = !key.as_ref().is_empty();
    if may_be_object
        && !url.ends_with('/')
        && let Ok(named @ ObjectMeta { size: 1.., .. }) = bucket.head(&key).await
    {
        return Ok(vec![describe(named)]);
    }
    let below = bucket.list(Some(&key)).take(bounds::SPLITS + 1).map_ok(describe);
    let mut objects: Vec<_> = below.try_collect().await.map_err(|error| failure(url, error))?;
    if objects.len() > bounds::SPLITS {
        refuse!(Limit, "{url} has over {} objects\nhelp: name a part of it", bounds::SPLITS);
    }
    if objects.is_empty() && may_be_object {
        objects.push(describe(bucket.head(&key).await.map_err(|error| failure(url, error))?));
    }
    objects.sort_unstable_by(|a, b| a.url.cmp(&b.url));
    Ok(objects)
}

/// An object's bytes from `offset` on, unless it has changed.
pub async fn read_object(
    storage: &Storage,
    object: Object,
    offset: u64,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let Object { url, etag, .. } = object;
    let (_, bucket, key) = open(storage, &url)?;
    let options =
        GetOptions { if_match: etag, range: Some(GetRange::Offset(offset)), ..Default::default() };
    let found = bucket.get_opts(&key, options).await.map_err(|error| failure(&url, error))?;
    Ok(found.into_stream().map_err(move |error| failure(&url, error)).boxed())
}

/// A key with `.` or `..` among its parts is refused, so it cannot leave a prefix that it has.
fn open<'a>(storage: &Storage, url: &'a str) -> Result<(&'a str, AmazonS3, Key)> {
    let invalid = || refusal!(Invalid, "{url:?} is not a valid `s3://BUCKET/KEY`");
    let path = url.strip_prefix("s3://").ok_or_else(invalid)?;
    let (name, key) = path.split_once('/').unwrap_or((path, ""));
    let key = Key::parse(key).map_err(|_| invalid())?;
    let bucket = place::s3(storage, &|name| std::env::var(name).ok())?.with_bucket_name(name);
    Ok((name, bucket.build().map_err(|error| failure(url, error))?, key))
}

fn failure(url: &str, error: Error) -> Refusal {
    match error {
        Error::NotFound { .. } => refusal!(NotFound, "there is no object at or below {url}"),
        Error::Precondition { .. } => {
            refusal!(Failed, "{url} has changed since the job was submitted")
        }
        error => refusal!(Failed, "could not read {url}: {error}"),
    }
}
