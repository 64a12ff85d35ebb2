//! Bytes that can be read from any offset, wherever they are stored.

use std::fs::File;

use bytes::Bytes;
use creel_model::{Content, Context, Result, Visibility};
use rustix::buffer::spare_capacity;

use super::object::ObjectReader;
use crate::daemon::AppClient;

pub enum ByteSource<'a> {
    Memory(Bytes),
    File(File),
    Object(Box<ObjectReader<'a>>),
}

impl ByteSource<'_> {
    pub async fn open(app: &AppClient, content: &Content, visibility: Visibility) -> Result<Self> {
        Ok(match content {
            Content::Inline(bytes) => Self::Memory(bytes.clone()),
            Content::Blob(blob) => Self::File(app.open_blob(*blob, visibility).await?),
        })
    }

    /// Returns up to `most` bytes from `offset` on, or `None` at the end.
    pub async fn read_at(&mut self, offset: u64, most: usize) -> Result<Option<Bytes>> {
        let chunk = match self {
            Self::Memory(all) => {
                let start = offset.min(all.len() as u64) as usize;
                all.slice(start..all.len().min(start + most))
            }
            Self::File(file) => {
                let mut chunk = Vec::with_capacity(most);
                let read = rustix::io::pread(&*file, spare_capacity(&mut chunk), offset);
                read.map_err(std::io::Error::from).context(|| "read its lines")?;
                chunk.truncate(most);
                chunk.into()
            }
            Self::Object(reader) => reader.read_at(offset, most).await?,
        };
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }
}
