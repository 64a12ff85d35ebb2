//! The outputs of a step's earlier steps, in order of their paths.

use std::collections::BTreeMap;
use std::{fs::File, io::Write, ops::Range, os::unix::fs::FileExt};

use creel_model::units::{GIB, Size};
use creel_model::{Blob, Brackets, Content, Context, FolderEntry, Glob, Hidden, OutputItems};
use creel_model::{Recipe, Result, TaskPath, refusal, refuse};

use crate::places::default_place;

/// The most files and folders in one index, and the most that their paths may come to.
const ENTRIES: usize = 2_000_000;
const PATH_BYTES: usize = 256 << 20;
/// The most that the files which are small enough to be inline may come to.
const SMALL_FILE_BYTES: u64 = 4 * GIB;

enum Output {
    Folder,
    Blob(Blob),
    /// The bytes are at this place in the spool.
    Spooled(Range<u64>),
}

pub struct OutputIndex {
    entries: BTreeMap<TaskPath, Output>,
    path_bytes: usize,
    /// Small files wait in this temporary file, since together they may not fit in memory.
    spool: File,
    spooled: u64,
}

impl OutputIndex {
    pub fn new(spool: File) -> Self {
        Self { entries: BTreeMap::new(), path_bytes: 0, spool, spooled: 0 }
    }

    /// Adds a page of a listing. An entry replaces an earlier one with the same path.
    pub fn add(&mut self, page: Vec<FolderEntry>) -> Result<()> {
        let mut small = Vec::new();
        for FolderEntry { path, content } in page {
            let start = self.spooled + small.len() as u64;
            let output = match content {
                None => Output::Folder,
                Some(Content::Blob(blob)) => Output::Blob(blob),
                Some(Content::Inline(bytes)) => {
                    small.extend_from_slice(&bytes);
                    Output::Spooled(start..start + bytes.len() as u64)
                }
            };
            self.path_bytes += path.as_str().len();
            self.entries.insert(path, output);
        }
        self.spooled += small.len() as u64;
        if self.entries.len() > ENTRIES
            || self.path_bytes > PATH_BYTES
            || self.spooled > SMALL_FILE_BYTES
        {
            refuse!(
                Limit,
                "the steps before it have more than {ENTRIES} outputs, {} of paths or {} of small \
                 files\nhelp: have them write fewer and larger files",
                Size(PATH_BYTES as u64),
                Size(SMALL_FILE_BYTES)
            );
        }
        self.spool.write_all(&small).context(|| "write a temporary file")
    }

    fn content(&self, output: &Output) -> Result<Option<Content>> {
        Ok(match output {
            Output::Folder => None,
            Output::Blob(blob) => Some(Content::Blob(*blob)),
            Output::Spooled(range) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                let read = self.spool.read_exact_at(&mut bytes, range.start);
                read.context(|| "read a temporary file")?;
                Some(Content::Inline(bytes.into()))
            }
        })
    }

    pub fn file(&self, path: &str) -> Result<Content> {
        let found = path.parse().ok().and_then(|path: TaskPath| self.entries.get(&path));
        found.map(|output| self.content(output)).transpose()?.flatten().ok_or_else(|| {
            refusal!(NotFound, "the steps before it wrote no file {path}\n{}", self.advice())
        })
    }

    pub(crate) fn has_folder(&self, path: &str) -> bool {
        let Ok(path) = path.parse::<TaskPath>() else { return false };
        let after = self
            .entries
            .range(&path..)
            .take_while(|(next, _)| next.as_str().starts_with(path.as_str()));
        after.into_iter().any(|(next, output)| {
            path.contains(next) && (*next != path || matches!(output, Output::Folder))
        })
    }

    pub(crate) fn size(&self, path: &TaskPath) -> u64 {
        match self.entries.get(path) {
            Some(Output::Blob(blob)) => blob.size,
            Some(Output::Spooled(range)) => range.end - range.start,
            Some(Output::Folder) | None => 0,
        }
    }

    /// Returns the files that a recipe makes its tasks of, in order. They are not among the outputs
    /// that those tasks share. A pattern that matches nothing is refused.
    pub fn matches(&self, recipe: &Recipe) -> Result<Vec<TaskPath>> {
        let mut files = Vec::new();
        match recipe {
            Recipe::Items { source: OutputItems::Files(pattern), .. } => {
                files = self.matching(&[pattern], Hidden::Dot)?;
            }
            Recipe::Maps { patterns, .. } => {
                for pattern in patterns {
                    let below = &format!("{pattern}/**");
                    files.extend(self.matching(&[pattern, below], Hidden::DotAndUnderscore)?);
                }
                files.sort_unstable();
                files.dedup();
            }
            Recipe::Items { .. } | Recipe::Reduces => {}
        }
        Ok(files)
    }

    fn matching(&self, patterns: &[&String], hidden: Hidden) -> Result<Vec<TaskPath>> {
        let globs = patterns.iter().map(|it| Glob::new(it, hidden)).collect::<Result<Vec<_>>>()?;
        for brackets in Brackets::IN_TURN {
            let is_match =
                |path: &&TaskPath| globs.iter().any(|it| it.matches(path.as_str(), brackets));
            let found = Vec::from_iter(self.files().filter(is_match).cloned());
            if !found.is_empty() {
                return Ok(found);
            }
        }
        refuse!(
            NotFound,
            "no output of the steps before it matches {}\n{}",
            patterns[0],
            self.advice()
        )
    }

    fn files(&self) -> impl Iterator<Item = &TaskPath> {
        let files = self.entries.iter().filter(|(_, output)| !matches!(output, Output::Folder));
        files.map(|(path, _)| path)
    }

    fn advice(&self) -> String {
        match self.files().next() {
            Some(first) => format!("help: check the path; the first of their outputs is {first}"),
            None => "help: they wrote no file under their `output` paths".into(),
        }
    }

    /// Yields the outputs that all of a step's tasks get. Those are all but its [`Self::matches`],
    /// unless the step names these as an input too.
    pub fn shared<'a>(
        &'a self,
        recipe: &Recipe,
        matches: &'a [TaskPath],
    ) -> impl Iterator<Item = Result<FolderEntry>> + use<'a> {
        let inputs = if let Recipe::Items { task, .. } = recipe { &task.inputs[..] } else { &[] };
        let named = inputs.iter().filter_map(|(source, _)| default_place(source).parse().ok());
        let named: Vec<TaskPath> = named.collect();
        let is_shared = move |(path, _): &(&TaskPath, _)| {
            matches.binary_search(path).is_err() || named.iter().any(|input| input.contains(path))
        };
        self.entries.iter().filter(is_shared).map(|(path, output)| {
            Ok(FolderEntry { path: path.clone(), content: self.content(output)? })
        })
    }
}
