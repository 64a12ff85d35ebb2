//! Users' input objects in S3, read with the keys and the endpoint of the blob store. The caller
//! checks who may read one.
//!
//! It does not know who may read one.

use bytes::Bytes;
use creel_model::{Brackets, Glob, Hidden, Object, Refusal, RefusalKind, Result};
use creel_model::{bounds, config::Storage, refusal, refuse};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{Error, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt};
use object_store::{aws::AmazonS3, path::Path as Key};

use crate::{backend, listing::Listing};

/// The object at `url`, or else those that match it as a pattern, or else those below it. They come
/// in order, without the names that Hadoop leaves out. An empty one may only mark a folder.
pub async fn list_objects(storage: &Storage, url: &str) -> Result<Vec<Object>> {
    let (name, bucket, key) = open(storage, url)?;
    let head = match key.as_ref().is_empty() || url.ends_with('/') {
        true => None,
        false => bucket.head(&key).await.ok(),
    };
    let named = head.map(|ObjectMeta { size, e_tag, .. }| Object {
        url: format!("s3://{name}/{key}"),
        size,
        etag: e_tag,
    });
    if let Some(named @ Object { size: 1.., .. }) = named {
        return Ok(vec![named]);
    }
    let objects = find(&bucket, name, key.as_ref(), url).await?;
    if objects.is_empty() {
        return named.map(|empty| vec![empty]).ok_or_else(|| {
            refusal!(NotFound, "there is no object at or below {url}, nor any that matches it")
        });
    }
    Ok(objects)
}

async fn find(bucket: &AmazonS3, name: &str, pattern: &str, url: &str) -> Result<Vec<Object>> {
    let (wildcard, hidden) = (Glob::first_wildcard(pattern), Hidden::DotAndUnderscore);
    let prefix = match wildcard {
        Some(at) => pattern[..at].into(),
        None if pattern.is_empty() => String::new(),
        None => format!("{pattern}/"),
    };
    let (at, below) = (Glob::new(pattern, hidden)?, Glob::new(&format!("{pattern}/**"), hidden)?);
    let is_wanted = |key: &str, brackets| at.matches(key, brackets) || below.matches(key, brackets);
    let mut found = Brackets::IN_TURN.map(|brackets| (brackets, Vec::new()));
    let mut listing = Listing::new(bucket, prefix)?;
    while let Some(page) = listing.next_page().await.map_err(|why| unreadable(url, &why))? {
        for listed in page.iter().filter(|listed| listed.size > 0 || !listed.key.ends_with('/')) {
            for (brackets, objects) in &mut found {
                if objects.len() <= bounds::SPLITS && is_wanted(&listed.key, *brackets) {
                    let url = format!("s3://{name}/{}", listed.key);
                    objects.push(Object { url, size: listed.size, etag: listed.e_tag.clone() });
                }
            }
        }
        if found[0].1.len() > bounds::SPLITS {
            break;
        }
    }
    let chosen = found.into_iter().map(|(_, objects)| objects).find(|objects| !objects.is_empty());
    let mut objects = chosen.unwrap_or_default();
    if objects.len() > bounds::SPLITS {
        refuse!(Limit, "{url} has over {} objects\nhelp: name a part of it", bounds::SPLITS);
    }
    let key_of = |object: &Object| object.url["s3:///".len() + name.len()..].to_owned();
    let is_readable = |key: String| Key::parse(&key).is_ok_and(|parsed| parsed.as_ref() == key);
    if let Some(object) = objects.iter().find(|object| !is_readable(key_of(object))) {
        refuse!(
            Invalid,
            "{:?} cannot be read, since its key has an empty part, `..` or a control character\n\
             help: rename it, or give a pattern that leaves it out",
            object.url
        );
    }
    objects.sort_unstable_by(|a, b| a.url.cmp(&b.url));
    Ok(objects)
}

fn unreadable(url: &str, why: &dyn std::fmt::Display) -> Refusal {
    refusal!(Failed, "could not read {url}: {why}")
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
    // The object has been listed, so the server has been reached, and is worth waiting for.
    let found = bucket.get_opts(&key, options).await.map_err(|error| match error {
        Error::Generic { .. } if !is_rejection(&error) => {
            unreadable(&url, &error).of_kind(RefusalKind::StoreAway)
        }
        error => failure(&url, error),
    })?;
    Ok(found.into_stream().map_err(move |error| failure(&url, error)).boxed())
}

/// Whether the server answered that the request itself is wrong. The library has no type for that.
fn is_rejection(error: &Error) -> bool {
    let text = error.to_string();
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3));
    status.is_some_and(|status| status.starts_with('4') && !["408", "429"].contains(&status))
}

/// A key with `.` or `..` among its parts is refused, so it cannot leave a prefix that it has.
fn open<'a>(storage: &Storage, url: &'a str) -> Result<(&'a str, AmazonS3, Key)> {
    let invalid = || refusal!(Invalid, "{url:?} is not a valid `s3://BUCKET/KEY`");
    let path = url.strip_prefix("s3://").ok_or_else(invalid)?;
    let (name, key) = path.split_once('/').unwrap_or((path, ""));
    let key = Key::parse(key).map_err(|_| invalid())?;
    let bucket = backend::s3(storage, &|name| std::env::var(name).ok())?.with_bucket_name(name);
    Ok((name, bucket.build().map_err(|error| failure(url, error))?, key))
}

fn failure(url: &str, error: Error) -> Refusal {
    match error {
        Error::NotFound { .. } => refusal!(NotFound, "there is no object at or below {url}"),
        Error::Precondition { .. } => {
            refusal!(Failed, "{url} has changed since the job was submitted")
        }
        error => unreadable(url, &error),
    }
}
