//! Lines on their way from inputs, through mappers, to reducers.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Content, NodeName, Program, Visibility};

/// Where a task's lines come from, in place of a plain standard input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Feed {
    Split(Split),
    /// The lines that start in this range of the object's bytes. A compressed object is read
    /// whole by the range that starts at 0, and any other range of it has no lines.
    Object(Object, Range<u64>),
    /// One partition of these kept outputs, merged.
    Merge {
        partition: u32,
        outputs: Vec<(NodeName, Vec<KeptId>)>,
    },
}

/// A piece of an input that holds whole lines, and is one map's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Split {
    pub content: Content,
    pub visibility: Visibility,
    /// The nodes that probably have the content in their caches.
    pub nodes: Vec<NodeName>,
}

/// The part of one file that is in a split.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SplitFile {
    pub name: String,
    pub lines: FileLines,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileLines {
    /// They are the next `bytes` of the split's own content.
    InSplit { bytes: u64, starts_file: bool },
    /// They are those of an earlier step's output that start in this range, as for [`Feed::Object`].
    Output(Content, Range<u64>),
}

/// How lines are sorted. By default that is bytewise, by key and then by value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LineOrder {
    /// Whether keys are first compared by the numbers that they start with.
    pub numeric: bool,
    pub reverse: bool,
}

/// The name of one of the files in a MapReduce's output folder. They are numbered from 0.
pub fn part_file_name(number: u64) -> String {
    format!("part-{number:05}")
}

/// One version of an object in S3.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    /// `s3://BUCKET/KEY`, with nothing escaped.
    pub url: String,
    pub size: u64,
    pub etag: Option<String>,
}

/// What is done with a task's standard output, in place of returning it in the outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shuffle {
    Keep(Keep),
    /// The outcome's standard output is at most this many of its keys, evenly spaced.
    Sample(u32),
}

/// The lines are partitioned and sorted, and stay on the node until the application ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keep {
    pub partitions: u32,
    /// Sorted keys that divide the partitions: a key goes to partition `n` if `n` boundaries are at
    /// or below it. With `None`, keys are partitioned by hash.
    pub boundaries: Option<Vec<Bytes>>,
    /// The combiner and its arguments. It reads the sorted lines, and what it prints is kept in
    /// their place.
    pub combiner: Option<(Program, Vec<String>)>,
}

/// Names a kept output among those that its application has on one node. The low
/// [`KEPT_SERIAL_BITS`] are chosen at random, and the rest are a checksum of its lines.
pub type KeptId = u64;

pub const KEPT_SERIAL_BITS: u32 = 24;

/// What passed through a task that has a [`Feed`] or a [`Shuffle`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShuffleStats {
    pub read: Volume,
    pub printed: Volume,
    /// The id and the size of the output that the task left on its node.
    pub kept: Option<(KeptId, u64)>,
    /// Some of the outputs that could not be merged, if the task failed for that.
    pub lost: Vec<KeptId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub lines: u64,
    pub bytes: u64,
}
