//! Works out what a working directory must hold, from inputs and outputs. It touches no folder.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use creel_model::{Blob, Content, File, FolderEntry, Invocation, JobOption, Result, Source};
use creel_model::{TaskPath, Visibility, codec, refuse, units::Size};
use creel_reuse::ReadPage;
use creel_sandbox::yield_if_due;

use crate::{bounds, daemon::AppClient};

/// What a working directory holds, by path. The order of paths puts each folder before what is in
/// it.
#[derive(Default)]
pub struct WorkdirLayout {
    /// The folders and read-only inputs, which stay from one task to the next.
    pub entries: BTreeMap<String, LayoutEntry>,
    /// The inputs that are also outputs. Each task gets a fresh copy of its own.
    pub copies: BTreeMap<String, InputFile>,
    path_bytes: usize,
}

#[derive(Clone, PartialEq)]
pub enum LayoutEntry {
    Folder,
    File(InputFile),
}

#[derive(Clone)]
pub struct InputFile {
    pub blob: Blob,
    pub visibility: Visibility,
    pub location: InputLocation,
}

impl PartialEq for InputFile {
    fn eq(&self, other: &Self) -> bool {
        self.blob == other.blob
    }
}

/// Where an input's bytes are.
#[derive(Clone)]
pub enum InputLocation {
    Cache,
    Memory(bytes::Bytes),
    /// The bytes are inline at this position in a page of a folder's listing. The page is read
    /// again when it is needed, since a folder may hold more than fits in memory.
    Page(Arc<Content>, usize),
}

impl InputFile {
    fn new(content: &Content, visibility: Visibility) -> Self {
        let (blob, location) = match content {
            Content::Blob(blob) => (*blob, InputLocation::Cache),
            Content::Inline(bytes) => (Blob::of(bytes), InputLocation::Memory(bytes.clone())),
        };
        Self { blob, visibility, location }
    }
}

impl WorkdirLayout {
    /// The layout for `layers`: a template's invocation, and any that add to it. A later input
    /// replaces an earlier one at the same path.
    pub async fn whole(app: &AppClient, layers: &[&Invocation]) -> Result<Self> {
        let outputs: Vec<_> = layers.iter().flat_map(|layer| &layer.outputs).collect();
        let mut inputs: Vec<&File> = Vec::new();
        for layer in layers {
            let replaced: rustc_hash::FxHashSet<_> =
                layer.inputs.iter().map(|input| &input.path).collect();
            inputs.retain(|input| !replaced.contains(&input.path));
            inputs.extend(&layer.inputs);
        }
        let mut layout = Self::of(app, &inputs, &outputs).await?;
        layout.add_folder("tmp")?;
        Ok(layout)
    }

    /// What `task` needs on top of this layout, which is that of `template`. Returns `None` if the
    /// task needs part of this layout to be different.
    pub async fn addition(
        &self,
        app: &AppClient,
        template: &Invocation,
        task: &Invocation,
    ) -> Result<Option<Self>> {
        let replaces = |own: &File| {
            let is_folder = matches!(own.source, Source::Folder(_));
            is_folder && template.inputs.iter().any(|shared| shared.path == own.path)
        };
        if task.inputs.iter().any(replaces) || task.outputs.iter().any(|path| self.has_input(path))
        {
            return Ok(None);
        }
        let inputs: Vec<_> = task.inputs.iter().collect();
        let outputs: Vec<_> = template.outputs.iter().chain(&task.outputs).collect();
        let mut addition = Self::of(app, &inputs, &outputs).await?;

        let differs = |(path, entry): (&String, &LayoutEntry)| {
            self.copies.contains_key(path) || self.entries.get(path).is_some_and(|old| old != entry)
        };
        if addition.entries.iter().any(differs) || addition.copies.keys().any(|at| self.holds(at)) {
            return Ok(None);
        }
        addition.entries.retain(|path, _| !self.entries.contains_key(path));
        Ok(Some(addition))
    }

    async fn of(app: &AppClient, inputs: &[&File], outputs: &[&TaskPath]) -> Result<Self> {
        if outputs.len() > bounds::OUTPUTS {
            let limit = bounds::OUTPUTS;
            refuse!(Limit, "a task may declare {limit} outputs\nhelp: declare a folder of them");
        }
        let mut layout = Self::default();
        for File { path, source, visibility } in inputs {
            match source {
                Source::File(content) => {
                    layout.add_file(path, InputFile::new(content, *visibility), outputs)?;
                }
                Source::Folder(pages) => {
                    layout.add_folder(path.as_str())?;
                    for page in pages {
                        let listing = read_page(app, page, *visibility).await?;
                        let page = Arc::new(page.clone());
                        layout.add_page(path, (page, listing), *visibility, outputs).await?;
                    }
                }
            }
            yield_if_due().await;
        }
        outputs.iter().try_for_each(|output| layout.add_folder(parent(output.as_str())))?;
        Ok(layout)
    }

    async fn add_page(
        &mut self,
        folder: &TaskPath,
        (page, listing): (Arc<Content>, Vec<FolderEntry>),
        visibility: Visibility,
        outputs: &[&TaskPath],
    ) -> Result<()> {
        for (position, FolderEntry { path, content }) in listing.into_iter().enumerate() {
            let path = folder.join(&path);
            if let Some(content) = content {
                let mut input = InputFile::new(&content, visibility);
                if let InputLocation::Memory(_) = input.location {
                    input.location = InputLocation::Page(page.clone(), position);
                }
                self.add_file(&path, input, outputs)?;
            } else {
                self.add_folder(path.as_str())?;
            }
            yield_if_due().await;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &TaskPath, input: InputFile, outputs: &[&TaskPath]) -> Result<()> {
        let is_output = outputs.iter().any(|output| output.contains(path));
        let path = path.as_str();
        if path.is_empty() || self.entries.get(path) == Some(&LayoutEntry::Folder) {
            return clash(path);
        }
        self.add_folder(parent(path))?;
        self.count(path)?;
        if is_output {
            self.copies.insert(path.into(), input);
        } else {
            self.entries.insert(path.into(), LayoutEntry::File(input));
        }
        Ok(())
    }

    fn add_folder(&mut self, mut path: &str) -> Result<()> {
        while !path.is_empty() && self.entries.get(path) != Some(&LayoutEntry::Folder) {
            if self.holds(path) {
                return clash(path);
            }
            self.count(path)?;
            self.entries.insert(path.into(), LayoutEntry::Folder);
            path = parent(path);
        }
        Ok(())
    }

    fn count(&mut self, path: &str) -> Result<()> {
        use bounds::{INPUT_NAMES, INPUT_PATH_BYTES};
        self.path_bytes += path.len();
        let names = self.entries.len() + self.copies.len();
        if names >= INPUT_NAMES || self.path_bytes > INPUT_PATH_BYTES {
            refuse!(
                Limit,
                "a task's inputs may have {INPUT_NAMES} files and folders, with {} of paths\n\
                 help: give each task only the files that it reads",
                Size(INPUT_PATH_BYTES as u64)
            );
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.copies.is_empty()
    }

    fn holds(&self, path: &str) -> bool {
        self.entries.contains_key(path) || self.copies.contains_key(path)
    }

    /// Whether a read-only input is at `path` or below it.
    fn has_input(&self, path: &TaskPath) -> bool {
        let is_file = |entry: &LayoutEntry| matches!(entry, LayoutEntry::File(_));
        let prefix = if path.is_root() { String::new() } else { format!("{path}/") };
        let after = self.entries.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let mut below = after.take_while(|(path, _)| path.starts_with(&prefix));
        self.entries.get(path.as_str()).is_some_and(is_file) || below.any(|(_, at)| is_file(at))
    }

    pub fn folders(&self) -> impl Iterator<Item = &str> {
        let folders = self.entries.iter().filter(|(_, entry)| **entry == LayoutEntry::Folder);
        folders.map(|(path, _)| path.as_str())
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn clash(path: &str) -> Result<()> {
    refuse!(
        Invalid,
        "/{path} would be both a file and a folder for the task\n\
         help: give the input another place with `SRC:DEST` in {}",
        JobOption("input")
    );
}

pub async fn read_page(
    app: &AppClient,
    page: &Content,
    visibility: Visibility,
) -> Result<Vec<FolderEntry>> {
    match page {
        Content::Inline(packed) => codec::unpack(packed),
        Content::Blob(blob) => codec::unpack(&app.read_page(*blob, visibility).await?),
    }
}
