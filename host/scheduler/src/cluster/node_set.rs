//! A set of node keys that finds its next member quickly, however sparse it is.

#[derive(Default)]
pub(crate) struct NodeSet {
    words: Vec<u64>,
    /// A bit for each word that is not zero.
    summary: Vec<u64>,
    len: usize,
}

impl NodeSet {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, key: usize) -> bool {
        self.words.get(key / 64).is_some_and(|word| word >> (key % 64) & 1 == 1)
    }

    pub fn set(&mut self, key: usize, present: bool) {
        if self.contains(key) == present {
            return;
        }
        let index = key / 64;
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
            self.summary.resize(index / 64 + 1, 0);
        }
        let before = self.words[index];
        self.words[index] ^= 1 << (key % 64);
        if before == 0 || self.words[index] == 0 {
            self.summary[index / 64] ^= 1 << (index % 64);
        }
        self.len = if present { self.len + 1 } else { self.len - 1 };
    }

    /// Every member once, from `start` upwards and then from zero.
    pub fn around(&self, start: usize) -> impl Iterator<Item = usize> {
        let next = move |from| self.first_from(from).or_else(|| self.first_from(0));
        let mut from = start;
        (0..self.len).map_while(move |_| next(from).inspect(|key| from = key + 1))
    }

    fn first_from(&self, key: usize) -> Option<usize> {
        first_bit(self.words.get(..=key / 64)?, key)
            .or_else(|| first_bit(&self.words, first_bit(&self.summary, key / 64 + 1)? * 64))
    }
}

fn first_bit(words: &[u64], from: usize) -> Option<usize> {
    let mut index = from / 64;
    let mut word = words.get(index)? & u64::MAX << (from % 64);
    while word == 0 {
        index += 1;
        word = *words.get(index)?;
    }
    Some(index * 64 + word.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_wraps_across_words_and_summaries() {
        let mut set = NodeSet::default();
        [0, 63, 64, 70, 4095, 4096, 99_999].into_iter().for_each(|key| set.set(key, true));
        [64, 70].into_iter().for_each(|key| set.set(key, false));
        assert_eq!(Vec::from_iter(set.around(64)), [4095, 4096, 99_999, 0, 63]);
        assert_eq!(set.around(200_000).next(), Some(0));
    }
}
