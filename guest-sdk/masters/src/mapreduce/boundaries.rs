//! Divides the keys evenly among the partitions of a total order, going by samples of them.

use creel_sdk::api::Outcome;

/// Two splits are sampled for each partition, within these bounds.
const SPLITS: (usize, usize) = (4, 256);
/// The samples have at most this many keys in all, and this many from each split.
const MAX_KEYS: usize = 200_000;
const MAX_KEYS_PER_SPLIT: usize = 4000;

pub struct KeySamples {
    partitions: u32,
    /// How many splits there are, and how many of them are sampled.
    all: usize,
    sampled: usize,
    /// The sampled keys, each with the number of lines that it stands for.
    keys: Vec<(Vec<u8>, f64)>,
}

impl KeySamples {
    pub fn new(partitions: u32, splits: usize) -> Self {
        let sampled = (2 * partitions as usize).clamp(SPLITS.0, SPLITS.1).min(splits);
        Self { partitions, all: splits, sampled, keys: Vec::new() }
    }

    /// The positions of the splits to sample, evenly spaced.
    pub fn splits(&self) -> Vec<usize> {
        (0..self.sampled).map(|nth| (2 * nth + 1) * self.all / (2 * self.sampled)).collect()
    }

    pub fn keys_per_split(&self) -> u32 {
        (MAX_KEYS / self.sampled.max(1)).min(MAX_KEYS_PER_SPLIT) as u32
    }

    /// Takes the keys that a sampling task printed.
    pub fn add(&mut self, printed: &[u8], outcome: &Outcome) {
        let keys: Vec<_> = printed.split_inclusive(|byte| *byte == b'\n').collect();
        let lines = outcome.flow.as_ref().map_or(0, |flow| flow.printed.lines);
        let weight = lines as f64 / keys.len() as f64;
        self.keys.extend(keys.into_iter().map(|key| (key[..key.len() - 1].to_vec(), weight)));
    }

    /// Returns one boundary fewer than there are partitions. It does so even if there were no keys,
    /// so that the journal shows a later attempt that the sampling is done.
    pub fn boundaries(mut self) -> Vec<Vec<u8>> {
        self.keys.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let share =
            self.keys.iter().map(|(_, weight)| weight).sum::<f64>() / f64::from(self.partitions);
        let mut keys = self.keys.into_iter();
        let mut below = 0.0;
        let mut boundary = Vec::new();
        let nth = |nth| {
            while below <= share * f64::from(nth)
                && let Some((key, weight)) = keys.next()
            {
                (boundary, below) = (key, below + weight);
            }
            boundary.clone()
        };
        (1..self.partitions).map(nth).collect()
    }
}
