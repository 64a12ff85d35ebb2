//! Estimates of the memory that values take up.
//!
//! A master uses them to keep itself small. The runner uses them to bound the pools that it holds
//! for an untrusted master, so every field of unbounded size must be counted.

use crate::api::*;

/// What each string, file, page or list takes up beside its bytes.
const OVERHEAD: usize = 64;

pub fn of_strings<'a>(strings: impl IntoIterator<Item = &'a String>) -> usize {
    strings.into_iter().map(|string| OVERHEAD + string.len()).sum()
}

/// Weighs a list of kept outputs by node.
pub fn of_kept(outputs: &[(String, Vec<KeptId>)]) -> usize {
    outputs.iter().map(|(node, ids)| OVERHEAD + node.len() + size_of_val(&ids[..])).sum()
}

impl Content {
    /// The bytes that the content takes up in the master's memory.
    pub fn weight(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Blob(blob) => blob.hash.len(),
        }
    }
}

impl Feed {
    /// Roughly the bytes that the feed takes up in the master's memory.
    pub fn weight(&self) -> usize {
        match self {
            Self::Split(split) => split.content.weight() + of_strings(&split.nodes),
            Self::Object(object) => object.url.len() + of_strings(&object.etag),
            Self::Merge(merge) => of_kept(&merge.outputs),
        }
    }
}

impl File {
    fn weight(&self) -> usize {
        let source = match &self.source {
            Source::File(content) => content.weight(),
            Source::Folder(pages) => pages.iter().map(|page| OVERHEAD + page.weight()).sum(),
        };
        OVERHEAD + self.path.len() + source
    }
}

impl Program {
    fn weight(&self) -> usize {
        self.name.len() + self.code.weight()
    }
}

impl Invocation {
    pub(crate) fn weight(&self) -> usize {
        let Self { args, env, inputs, outputs, stdin, feed } = self;
        let variables = env.iter().flat_map(|(key, value)| [key, value]);
        of_strings(args.iter().chain(outputs).chain(variables))
            + inputs.iter().map(File::weight).sum::<usize>()
            + feed.as_ref().map_or(0, Feed::weight)
            + stdin.as_ref().map_or(0, Content::weight)
    }
}

impl Keep {
    fn weight(&self) -> usize {
        let Self { boundaries, combiner, partitions: _ } = self;
        boundaries.iter().flatten().map(|key| OVERHEAD + key.len()).sum::<usize>()
            + combiner.as_ref().map_or(0, |(program, args)| program.weight() + of_strings(args))
    }
}

impl Template {
    pub(crate) fn weight(&self) -> usize {
        let Self { program, invocation, ok_exit, allow_net, shuffle, fuel: _, timeout: _ } = self;
        let shuffle = match shuffle {
            Some(Shuffle::Keep(keep)) => keep.weight(),
            Some(Shuffle::Sample(_)) | None => 0,
        };
        program.weight() + invocation.weight() + ok_exit.len() + of_strings(allow_net) + shuffle
    }
}
