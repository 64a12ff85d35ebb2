//! Lists the keys in an S3 bucket as they are.
//!
//! `object_store`'s own listing fails at any key that it could not read, such as one with `//`,
//! even if nobody wants that key. So here it only signs the request.

use std::time::Duration;

use creel_model::{Context, Result};
use object_store::signer::{SignedUrlOptions, Signer};
use object_store::{aws::AmazonS3, path::Path as Key};
use reqwest::Method;
use serde::Deserialize;

/// How long a page may take, and so how long its signature lasts.
const PAGE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub key: String,
    pub size: u64,
    pub e_tag: Option<String>,
}

/// The answer to `ListObjectsV2`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Listed>,
    next_continuation_token: Option<String>,
}

pub struct Listing<'a> {
    bucket: &'a AmazonS3,
    client: reqwest::Client,
    prefix: String,
    token: Option<String>,
    has_ended: bool,
}

impl<'a> Listing<'a> {
    pub fn new(bucket: &'a AmazonS3, prefix: String) -> Result<Self> {
        let client = reqwest::Client::builder().timeout(PAGE_TIMEOUT).build();
        let client = client.context(|| "make a client for S3")?;
        Ok(Self { bucket, client, prefix, token: None, has_ended: false })
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<Listed>>, String> {
        if self.has_ended {
            return Ok(None);
        }
        let options = SignedUrlOptions::new()
            .with_query([("list-type", "2"), ("prefix", &self.prefix)])
            .with_query(self.token.take().map(|token| ("continuation-token", token)));
        let root = Key::default();
        let url = self.bucket.signed_url_opts(Method::GET, &root, PAGE_TIMEOUT, &options).await;
        let url = url.map_err(|error| error.to_string())?;
        let body = async { self.client.get(url).send().await?.error_for_status()?.bytes().await };
        // The error must not include the signed URL, which would let its reader list the bucket.
        let body = body.await.map_err(|error| error.without_url().to_string())?;
        let page: Page = quick_xml::de::from_reader(&*body).map_err(|error| error.to_string())?;
        self.token = page.next_continuation_token.filter(|token| !token.is_empty());
        self.has_ended = self.token.is_none();
        Ok(Some(page.contents))
    }
}
