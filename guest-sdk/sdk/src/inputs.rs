//! Finding a path among the master's inputs, which may be folders with long listings.

use std::collections::BTreeMap;

use crate::api::{Content, ErrorKind, File, Source};
use crate::{Cluster, Error, Result};

#[derive(Default)]
pub struct Finder {
    /// The page that was read last, and its files. Neighbours tend to be wanted together.
    page: Option<Content>,
    files: BTreeMap<String, Content>,
}

impl Finder {
    pub fn find(&mut self, cluster: &dyn Cluster, inputs: &[File], path: &str) -> Result<File> {
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let path = parts.join("/");
        if let Some(input) = inputs.iter().find(|input| input.path == path) {
            return Ok(input.clone());
        }
        for input in inputs {
            let below = match path.strip_prefix(&input.path) {
                Some(rest) if !input.path.is_empty() => rest.strip_prefix('/'),
                rest => rest,
            };
            if let (Source::Folder(pages), Some(below)) = (&input.source, below)
                && let Some(content) = self.search(cluster, pages, below)?
            {
                let (source, visibility) = (Source::File(content), input.visibility);
                return Ok(File { path, source, visibility });
            }
        }
        let message = format!(
            "{path} is not among this master's inputs\nhelp: add `--input {path}` to `creel run`"
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }

    fn search(
        &mut self,
        cluster: &dyn Cluster,
        pages: &[Content],
        path: &str,
    ) -> Result<Option<Content>> {
        let last = pages.iter().position(|page| self.page.as_ref() == Some(page));
        for page in pages.iter().cycle().skip(last.unwrap_or(0)).take(pages.len()) {
            if self.page.as_ref() != Some(page) {
                self.files.clear();
                for entry in cluster.read_folder(page)? {
                    self.files.extend(entry.content.map(|content| (entry.path, content)));
                }
                self.page = Some(page.clone());
            }
            if let Some(content) = self.files.get(path) {
                return Ok(Some(content.clone()));
            }
        }
        Ok(None)
    }
}
