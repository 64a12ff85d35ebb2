//! Gathering a step's outputs into one folder listing, for the steps after it.

use creel_sdk::api::{Content, File, FolderEntry, Source};
use creel_sdk::{Cluster, Result};

/// With this much gathered, entries leave the master's memory for the cluster's store.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Outputs {
    pages: Vec<Content>,
    entries: Vec<FolderEntry>,
    bytes: usize,
}

impl Outputs {
    pub fn add(&mut self, cluster: &dyn Cluster, File { path, source, .. }: File) -> Result<()> {
        let pages = match source {
            Source::File(content) => return self.list(cluster, path, Some(content)),
            Source::Folder(pages) => pages,
        };
        for page in pages {
            for entry in cluster.read_folder(&page)? {
                self.list(cluster, format!("{path}/{}", entry.path), entry.content)?;
            }
        }
        self.list(cluster, path, None)
    }

    fn list(
        &mut self,
        cluster: &dyn Cluster,
        path: String,
        content: Option<Content>,
    ) -> Result<()> {
        self.bytes += size_of::<FolderEntry>() + path.len();
        self.bytes += content.as_ref().map_or(0, Content::weight);
        self.entries.push(FolderEntry { path, content });
        if self.bytes >= PAGE_BYTES { self.flush(cluster) } else { Ok(()) }
    }

    pub fn flush(&mut self, cluster: &dyn Cluster) -> Result<()> {
        if !self.entries.is_empty() {
            self.pages.extend(cluster.write_folder(&std::mem::take(&mut self.entries))?);
        }
        self.bytes = 0;
        Ok(())
    }

    /// The listing of all that was added before the last flush.
    pub fn pages(&self) -> &[Content] {
        &self.pages
    }
}
