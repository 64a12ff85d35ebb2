//! Finds a path among the master's inputs, which may be folders with long listings.

use std::collections::{BTreeMap, VecDeque};

use crate::api::{Content, ErrorKind, File, Source};
use crate::{Cluster, Error, Result};

/// At most this many folders each have a page unpacked.
const MAX_OPEN_FOLDERS: usize = 8;

/// An index of a master's inputs, which it knows by their positions in a list that the caller
/// keeps.
#[derive(Default)]
pub struct InputIndex {
    by_path: BTreeMap<String, usize>,
    folders: Vec<usize>,
    pages: PageCache,
}

#[derive(Default)]
struct PageCache {
    /// The page that was read last in each folder, since neighbours tend to be wanted together.
    /// The latest is first.
    open: VecDeque<FolderPage>,
    /// The first and last path of each page that has been read, by folder and page number.
    spans: BTreeMap<(usize, usize), (String, String)>,
}

struct FolderPage {
    folder: usize,
    number: usize,
    files: BTreeMap<String, Content>,
}

impl InputIndex {
    pub fn new(inputs: &[File]) -> Self {
        let mut index = Self::default();
        for (at, input) in inputs.iter().enumerate() {
            index.by_path.entry(input.path.clone()).or_insert(at);
            index.folders.extend(matches!(input.source, Source::Folder(_)).then_some(at));
        }
        index
    }

    pub fn find(&mut self, cluster: &dyn Cluster, inputs: &[File], path: &str) -> Result<File> {
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let path = parts.join("/");
        if let Some(&at) = self.by_path.get(&path) {
            return Ok(inputs[at].clone());
        }
        for &folder in &self.folders {
            let input = &inputs[folder];
            let below = match path.strip_prefix(&input.path) {
                Some(rest) if !input.path.is_empty() => rest.strip_prefix('/'),
                rest => rest,
            };
            if let (Source::Folder(pages), Some(below)) = (&input.source, below)
                && let Some(content) = self.pages.search(cluster, folder, pages, below)?
            {
                let (source, visibility) = (Source::File(content), input.visibility);
                return Ok(File { path, source, visibility });
            }
        }
        let message = format!(
            "{path} is not among this master's inputs\nhelp: add {path} to the `input` option"
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

impl PageCache {
    /// Looks through a folder's pages, starting with the one that is open.
    fn search(
        &mut self,
        cluster: &dyn Cluster,
        folder: usize,
        pages: &[Content],
        path: &str,
    ) -> Result<Option<Content>> {
        let Self { open, spans } = self;
        let first = open.iter().find(|page| page.folder == folder).map_or(0, |page| page.number);
        for number in (first..pages.len()).chain(0..first) {
            if spans
                .get(&(folder, number))
                .is_some_and(|(least, most)| path < &**least || path > &**most)
            {
                continue;
            }
            let known = open.iter().position(|page| page.folder == folder);
            let files = match known.and_then(|at| open.remove(at)) {
                Some(page) if page.number == number => page.files,
                _ => {
                    let entries = cluster.read_folder(&pages[number])?.into_iter();
                    let files =
                        BTreeMap::from_iter(entries.filter_map(|it| Some((it.path, it.content?))));
                    let [least, most] = [files.keys().next(), files.keys().next_back()]
                        .map(|it| it.cloned().unwrap_or_default());
                    spans.insert((folder, number), (least, most));
                    files
                }
            };
            let found = files.get(path).cloned();
            open.push_front(FolderPage { folder, number, files });
            open.truncate(MAX_OPEN_FOLDERS);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{FolderEntry, Outcome, Visibility};
    use crate::fake::Fake;

    #[test]
    fn folders_that_are_used_in_turn_are_each_read_once() {
        let [cluster, empty] = [(); 2].map(|()| Fake::new(|_| Ok(Outcome::default())));
        let entry =
            |path: &str| FolderEntry { path: path.into(), content: cluster.write(b"").ok() };
        let inputs = ["left", "right"].map(|path| File {
            path: path.into(),
            source: Source::Folder(cluster.write_folder(&["1", "2"].map(entry)).unwrap()),
            visibility: Visibility::Private,
        });
        let mut index = InputIndex::new(&inputs);
        for (cluster, file) in [(&cluster, 1), (&empty, 2)] {
            for folder in ["left", "right"] {
                index.find(cluster, &inputs, &format!("{folder}/{file}")).unwrap();
            }
        }
    }
}
