//! `contents`: reading and making blobs and pages, on the application's authority.

use std::os::unix::fs::FileExt;

use bytes::Bytes;
use creel_model::{self as model, Blob, Context, Refusal, Result, bounds, codec, refuse};
use creel_model::{Visibility, units::Size};
use creel_rpc::blob;
use creel_sandbox::yield_if_due;
use creel_session::page::paginate;
use serde::de::DeserializeOwned;

use super::{
    HostCall, MasterContext, api::contents::*, types::all_from_guest, types::all_to_guest,
};
use crate::daemon::{AppClient, retry_transient};

/// The largest page of a listing that stays inline. A job must have room for one in each of its
/// steps.
pub(super) const INLINE_LISTING: usize = bounds::JOB_BYTES / bounds::STEPS_PER_JOB;

impl Host for Option<&mut MasterContext> {
    async fn read(&mut self, content: Content, offset: u64, length: u64) -> Result<Vec<u8>> {
        let guest = HostCall::begin(self).await?;
        let content = model::Content::try_from(content)?;
        let offset = offset.min(content.size());
        let length = length.min(content.size() - offset);
        if length > bounds::PAGE_BYTES as u64 {
            let (length, limit) = (Size(length), Size(bounds::PAGE_BYTES as u64));
            refuse!(Limit, "{length} is too much to read at once; the limit is {limit}");
        }
        match content {
            model::Content::Inline(bytes) => Ok(bytes[offset as usize..][..length as usize].into()),
            model::Content::Blob(blob) => {
                let app = AppClient::new(guest.shared.attempt.app, guest.shared.daemon.clone());
                let file = app.open_blob(blob, Visibility::Application).await?;
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, offset).context(|| "read a blob")?;
                Ok(bytes)
            }
        }
    }

    async fn write(&mut self, bytes: Vec<u8>) -> Result<Content> {
        Ok(HostCall::begin(self).await?.publish(bytes.into(), bounds::INLINE_BYTES).await?.into())
    }

    async fn read_folder(&mut self, page: Content) -> Result<Vec<FolderEntry>> {
        Ok(all_to_guest(HostCall::begin(self).await?.unpack::<model::FolderEntry>(page).await?))
    }

    async fn write_folder(&mut self, entries: Vec<FolderEntry>) -> Result<Vec<Content>> {
        let guest = HostCall::begin(self).await?;
        let mut pages = Vec::new();
        for page in paginate::<model::FolderEntry>("a folder's entry", all_from_guest(entries)?)? {
            yield_if_due().await;
            pages.push(guest.publish(codec::pack(&page.items), INLINE_LISTING).await?.into());
        }
        Ok(pages)
    }

    async fn read_tasks(&mut self, page: Content) -> Result<Vec<Task>> {
        Ok(all_to_guest(HostCall::begin(self).await?.unpack::<model::Task>(page).await?))
    }
}

impl MasterContext {
    pub(super) async fn fetch_page(&self, page: &model::Content) -> Result<Bytes> {
        let manager = self.shared.daemon.manager();
        retry_transient(|| blob::read(&manager, self.shared.attempt.app, page)).await
    }

    pub(super) async fn unpack<T: DeserializeOwned>(&self, page: Content) -> Result<Vec<T>> {
        codec::unpack(&self.fetch_page(&page.try_into()?).await?)
    }

    pub(super) async fn publish(&self, bytes: Bytes, most_inline: usize) -> Result<model::Content> {
        let manager = self.shared.daemon.manager();
        retry_transient(|| {
            blob::publish(&manager, Some(self.shared.attempt.app), bytes.clone(), most_inline)
        })
        .await
    }

    /// Nodes run only blobs, so a program that is small enough to be inline is stored, once.
    pub(super) async fn store_program(&mut self, code: model::Content) -> Result<Blob> {
        let bytes = match code {
            model::Content::Blob(blob) => return Ok(blob),
            model::Content::Inline(bytes) => bytes,
        };
        let code = Blob::of(&bytes);
        if !self.stored_programs.contains(&code.hash) {
            let (manager, app) = (self.shared.daemon.manager(), Some(self.shared.attempt.app));
            let blobs = [(code, blob::BlobSource::Memory(bytes))];
            retry_transient(|| blob::upload(&manager, app, &blobs, &|_| ())).await?;
            self.stored_programs.insert(code.hash);
        }
        Ok(code)
    }
}

impl From<model::FolderEntry> for FolderEntry {
    fn from(entry: model::FolderEntry) -> Self {
        Self { path: entry.path.as_str().into(), content: entry.content.map(Into::into) }
    }
}

impl TryFrom<FolderEntry> for model::FolderEntry {
    type Error = Refusal;

    fn try_from(FolderEntry { path, content }: FolderEntry) -> Result<Self> {
        Ok(Self { path: path.parse()?, content: content.map(TryInto::try_into).transpose()? })
    }
}
