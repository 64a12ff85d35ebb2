//! The part of `types` that is about the shuffle.

use creel_model::{self as model, Refusal, Result, bounds, refuse};

use super::types::all_to_guest;
use super::{MasterContext, api::types::*};

impl From<model::Feed> for Feed {
    fn from(feed: model::Feed) -> Self {
        match feed {
            model::Feed::Split(model::Split { content, visibility, nodes }) => Self::Split(Split {
                content: content.into(),
                visibility: visibility.into(),
                nodes: nodes.iter().map(ToString::to_string).collect(),
            }),
            model::Feed::Object(model::Object { url, size, etag }, range) => {
                Self::Object(Object { url, size, etag, start: range.start, end: range.end })
            }
            model::Feed::Merge { partition, outputs } => {
                let outputs = outputs.into_iter().map(|(node, ids)| (node.to_string(), ids));
                Self::Merge(Merge { partition, outputs: outputs.collect() })
            }
        }
    }
}

impl TryFrom<Feed> for model::Feed {
    type Error = Refusal;

    fn try_from(feed: Feed) -> Result<Self> {
        Ok(match feed {
            // The nodes are for the master, and mean nothing to a task.
            Feed::Split(Split { content, visibility, .. }) => {
                let (content, visibility) = (content.try_into()?, visibility.into());
                Self::Split(model::Split { content, visibility, nodes: Vec::new() })
            }
            Feed::Object(Object { url, size, etag, start, end }) => {
                Self::Object(model::Object { url, size, etag }, start..end)
            }
            Feed::Merge(Merge { partition, outputs }) => {
                let outputs = outputs.into_iter().map(|(node, ids)| Ok((node.parse()?, ids)));
                Self::Merge { partition, outputs: outputs.collect::<Result<_>>()? }
            }
        })
    }
}

impl From<model::Shuffle> for Shuffle {
    fn from(shuffle: model::Shuffle) -> Self {
        match shuffle {
            model::Shuffle::Sample(keys) => Self::Sample(keys),
            model::Shuffle::Keep(keep) => Self::Keep(Keep {
                partitions: keep.partitions,
                boundaries: keep.boundaries.map(all_to_guest),
                combiner: keep.combiner.map(|(program, args)| (program.into(), args)),
            }),
        }
    }
}

impl MasterContext {
    pub(super) async fn check_shuffle(&mut self, shuffle: Shuffle) -> Result<model::Shuffle> {
        let Keep { partitions, boundaries, combiner } = match shuffle {
            Shuffle::Keep(keep) => keep,
            Shuffle::Sample(keys @ 1..=bounds::SAMPLED_KEYS) => {
                return Ok(model::Shuffle::Sample(keys));
            }
            Shuffle::Sample(_) => refuse!(Limit, "a sample has 1 to {} keys", bounds::SAMPLED_KEYS),
        };
        if !(1..=bounds::PARTITIONS).contains(&partitions) {
            refuse!(Limit, "a kept output has 1 to {} partitions", bounds::PARTITIONS);
        }
        if boundaries
            .as_ref()
            .is_some_and(|all| all.len() >= partitions as usize || !all.is_sorted())
        {
            refuse!(Invalid, "boundaries must be in order, and fewer than the partitions");
        }
        let combiner = match combiner {
            Some((program, args)) => Some((self.check_program(program).await?, args)),
            None => None,
        };
        Ok(model::Shuffle::Keep(model::Keep {
            partitions,
            boundaries: boundaries.map(all_to_guest),
            combiner,
        }))
    }
}

impl From<model::ShuffleStats> for Flow {
    fn from(model::ShuffleStats { read, printed, kept, lost }: model::ShuffleStats) -> Self {
        let [read, printed] = [read, printed].map(|it| Volume { lines: it.lines, bytes: it.bytes });
        Self { read, printed, kept, lost }
    }
}

impl From<Flow> for model::ShuffleStats {
    fn from(Flow { read, printed, kept, lost }: Flow) -> Self {
        let [read, printed] =
            [read, printed].map(|Volume { lines, bytes }| model::Volume { lines, bytes });
        Self { read, printed, kept, lost }
    }
}
