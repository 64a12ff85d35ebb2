//! Cuts earlier steps' outputs into splits. A large file makes several, and small files share one.

use std::{iter::Peekable, slice};

use creel_decompress::Format;
use creel_model::{Content, Feed, FileLines, Result, Split, SplitFile, SplitSizes, TaskPath};
use creel_model::{Visibility, bounds};

use crate::outputs::OutputIndex;
use crate::splits::{MapInput, partitions, split_size};

/// A split ends once it holds this much inline, since that travels in its task.
const INLINE_BYTES: u64 = 512 << 10;

pub struct MapLister<'a> {
    outputs: &'a OutputIndex,
    files: Peekable<slice::Iter<'a, TaskPath>>,
    /// How much of the next file is in earlier splits.
    offset: u64,
    size: u64,
    /// How many reduces the MapReduce has.
    pub partitions: u32,
}

impl<'a> MapLister<'a> {
    pub fn new(outputs: &'a OutputIndex, files: &'a [TaskPath], sizes: SplitSizes) -> Self {
        let bytes = files.iter().map(|path| outputs.size(path)).fold(0, u64::saturating_add);
        let (size, partitions) = (split_size(sizes, bytes), partitions(sizes, bytes));
        Self { outputs, files: files.iter().peekable(), offset: 0, size, partitions }
    }

    pub fn next_map(&mut self) -> Result<Option<MapInput>> {
        let mut map = MapInput::default();
        let (mut bytes, mut inline) = (0, 0);
        while bytes < self.size
            && inline < INLINE_BYTES
            && map.files.len() < bounds::FILES_PER_SPLIT
            && let Some(path) = self.files.peek()
        {
            let (name, start) = (path.to_string(), self.offset);
            let content = self.outputs.file(&name)?;
            let whole = content.size();
            // A compressed file cannot be read from the middle.
            let room = if Format::of_name(&name).is_some() { whole } else { self.size - bytes };
            let end = whole.min(start.saturating_add(room));
            self.offset = if end < whole { end } else { 0 };
            self.files.next_if(|_| end == whole);
            if start < end {
                bytes += end - start;
                inline += if let Content::Inline(_) = content { whole } else { 0 };
                map.label.get_or_insert_with(|| format!("{name}:{start}"));
                map.files.push(SplitFile { name, lines: FileLines::Output(content, start..end) });
            }
        }
        let (content, visibility) = (Content::default(), Visibility::Application);
        map.feed = Some(Feed::Split(Split { content, visibility, nodes: Vec::new() }));
        Ok(Some(map).filter(|map| !map.files.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use creel_model::{FolderEntry, Recipe};

    use super::*;

    #[test]
    fn every_byte_of_every_matching_file_is_in_one_split() {
        let mut outputs = OutputIndex::new(tempfile::tempfile().unwrap());
        let sizes =
            [("in/c", 25), ("in/a", 4), ("in/b", 0), ("in/d.gz", 30), ("in/_log", 1), ("x", 1)];
        let entry = |(path, size): (&str, usize)| FolderEntry {
            path: path.parse().unwrap(),
            content: Some(Content::Inline(vec![0; size].into())),
        };
        outputs.add(sizes.map(entry).into()).unwrap();
        let sizes = SplitSizes { split_size: Some(10), ..SplitSizes::default() };
        let recipe = Recipe::Maps { patterns: vec!["in".into(), "in/a".into()], sizes };
        let files = outputs.matches(&recipe).unwrap();

        let mut maps = MapLister::new(&outputs, &files, sizes);
        let show = |SplitFile { name, lines }| match lines {
            FileLines::Output(_, range) => format!("{name} {range:?}"),
            FileLines::InSplit { .. } => unreachable!(),
        };
        let splits = std::iter::from_fn(|| maps.next_map().unwrap());
        let splits = splits.map(|map| Vec::from_iter(map.files.into_iter().map(show)).join(", "));
        assert_eq!(
            Vec::from_iter(splits),
            ["in/a 0..4, in/c 0..6", "in/c 6..16", "in/c 16..25, in/d.gz 0..30"]
        );
        let shared = outputs.shared(&recipe, &files).map(|entry| entry.unwrap().path.to_string());
        assert_eq!(Vec::from_iter(shared), ["in/_log", "x"]);
    }
}
