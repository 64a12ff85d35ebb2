//! Estimates of what values take up in the master's memory, by which it keeps itself small.

use crate::api::{Content, Feed, File, Invocation, Keep, Shuffle, Source, Template};

/// For each string, file or page, beside its bytes.
const EACH: usize = 64;

impl Content {
    /// The bytes that it takes up in the master's memory.
    pub fn weight(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Blob(blob) => blob.hash.len(),
        }
    }
}

impl Feed {
    /// Roughly the bytes that it takes up in the master's memory.
    pub fn weight(&self) -> usize {
        match self {
            Self::Split(split) => split.content.weight(),
            Self::Object(object) => object.url.len(),
            Self::Merge(merge) => merge.outputs.iter().map(|(_, ids)| size_of_val(&ids[..])).sum(),
        }
    }
}

impl Invocation {
    pub(crate) fn weight(&self) -> usize {
        let Self { args, env, inputs, outputs, stdin, feed } = self;
        let variables = env.iter().flat_map(|(key, value)| [key, value]);
        let texts = args.iter().chain(outputs).chain(variables);
        let file = |file: &File| match &file.source {
            Source::File(content) => EACH + file.path.len() + content.weight(),
            Source::Folder(pages) => pages.iter().map(|page| EACH + page.weight()).sum(),
        };
        texts.map(|text| EACH + text.len()).sum::<usize>()
            + inputs.iter().map(file).sum::<usize>()
            + feed.as_ref().map_or(0, Feed::weight)
            + stdin.as_ref().map_or(0, Content::weight)
    }
}

impl Template {
    pub(crate) fn weight(&self) -> usize {
        let boundaries = match &self.shuffle {
            Some(Shuffle::Keep(Keep { boundaries: Some(keys), .. })) => &keys[..],
            _ => &[],
        };
        self.program.code.weight()
            + self.invocation.weight()
            + boundaries.iter().map(|key| EACH + key.len()).sum::<usize>()
    }
}
