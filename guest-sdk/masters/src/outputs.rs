//! Gathers each step's outputs into one folder listing, for the steps after it.

use creel_sdk::api::{Content, File, FolderEntry, Source};
use creel_sdk::{Cluster, Result};

/// A step's entries move from the master's memory to the cluster's store once they take this much.
const PAGE_BYTES: usize = 1 << 20;
/// Once all the steps' entries together take this much, those of the largest step are stored too.
const GATHERED_BYTES: usize = 32 << 20;

/// Calls `each` with the files and folders among `files` and below them, with their whole paths.
pub fn each_entry(
    cluster: &dyn Cluster,
    files: &[File],
    mut each: impl FnMut(FolderEntry) -> Result<()>,
) -> Result<()> {
    for File { path, source, .. } in files {
        let (content, pages) = match source {
            Source::File(content) => (Some(content.clone()), &[][..]),
            Source::Folder(pages) => (None, &pages[..]),
        };
        each(FolderEntry { path: path.clone(), content })?;
        let slash = if path.is_empty() { "" } else { "/" };
        for page in pages {
            for entry in cluster.read_folder(page)? {
                each(FolderEntry { path: format!("{path}{slash}{}", entry.path), ..entry })?;
            }
        }
    }
    Ok(())
}

/// The listing of each step's outputs, by the step's position in the job.
pub struct StepOutputs {
    listings: Vec<StepListing>,
    bytes: usize,
}

#[derive(Clone, Default)]
struct StepListing {
    pages: Vec<Content>,
    entries: Vec<FolderEntry>,
    bytes: usize,
}

impl StepOutputs {
    pub fn new(steps: usize) -> Self {
        Self { listings: vec![StepListing::default(); steps], bytes: 0 }
    }

    pub fn add(&mut self, cluster: &dyn Cluster, step: usize, files: &[File]) -> Result<()> {
        each_entry(cluster, files, |entry| self.list(cluster, step, entry))
    }

    fn list(&mut self, cluster: &dyn Cluster, step: usize, entry: FolderEntry) -> Result<()> {
        let content = entry.content.as_ref().map_or(0, Content::weight);
        let bytes = size_of::<FolderEntry>() + entry.path.len() + content;
        let listing = &mut self.listings[step];
        listing.entries.push(entry);
        listing.bytes += bytes;
        self.bytes += bytes;
        if listing.bytes >= PAGE_BYTES {
            self.flush(cluster, step)?;
        } else if self.bytes >= GATHERED_BYTES {
            let largest = (0..self.listings.len()).max_by_key(|at| self.listings[*at].bytes);
            self.flush(cluster, largest.unwrap_or(step))?;
        }
        Ok(())
    }

    pub fn flush(&mut self, cluster: &dyn Cluster, step: usize) -> Result<()> {
        let StepListing { pages, entries, bytes } = &mut self.listings[step];
        self.bytes -= std::mem::take(bytes);
        if !entries.is_empty() {
            pages.extend(cluster.write_folder(&std::mem::take(entries))?);
        }
        Ok(())
    }

    /// The listing of all that was added before the step's last flush.
    pub fn pages(&self, step: usize) -> &[Content] {
        &self.listings[step].pages
    }
}

#[cfg(test)]
mod tests {
    use creel_sdk::api::{Outcome, Visibility};
    use creel_sdk::fake::Fake;

    use super::*;

    #[test]
    fn many_steps_together_gather_a_bounded_amount_and_lose_nothing() {
        const STEPS: usize = 50;
        const FILES: usize = 30;
        let (fake, mut outputs) = (Fake::new(|_| Ok(Outcome::default())), StepOutputs::new(STEPS));
        for number in 0..STEPS * FILES {
            let source = Source::File(Content::Inline(vec![0; 32 << 10]));
            let file = File { path: number.to_string(), source, visibility: Visibility::Private };
            outputs.add(&fake, number % STEPS, &[file]).unwrap();
            assert!(outputs.listings.iter().map(|it| it.bytes).sum::<usize>() < GATHERED_BYTES);
        }
        for step in 0..STEPS {
            outputs.flush(&fake, step).unwrap();
            let entries = outputs.pages(step).iter().flat_map(|it| fake.read_folder(it).unwrap());
            assert_eq!(entries.count(), FILES);
        }
    }
}
