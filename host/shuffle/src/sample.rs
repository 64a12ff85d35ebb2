//! Keys from evenly spaced places in a stream of lines whose length is not known.

use creel_model::LineOrder;

use crate::numeric;

/// A boundary between partitions need not be a whole key.
const KEY_BYTES: usize = 256;

pub struct Sampler {
    most: usize,
    order: LineOrder,
    /// One line in so many is sampled. It doubles whenever there are too many keys.
    stride: u64,
    /// How many lines have ended.
    lines: u64,
    keys: Vec<Vec<u8>>,
    /// The start of the current line, if that is sampled.
    start: Vec<u8>,
}

impl Sampler {
    /// It keeps between half of `most` keys and all of them, or every key of a shorter stream.
    pub fn new(most: usize, order: LineOrder) -> Self {
        Self { most: most.max(1), order, stride: 1, lines: 0, keys: Vec::new(), start: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            if self.is_sampled() {
                self.copy(&bytes[from..end]);
                self.keep();
            }
            (from, self.lines) = (end + 1, self.lines + 1);
        }
        if self.is_sampled() {
            self.copy(&bytes[from..]);
        }
    }

    fn is_sampled(&self) -> bool {
        self.lines & (self.stride - 1) == 0
    }

    fn copy(&mut self, bytes: &[u8]) {
        self.start.extend(bytes.iter().take(KEY_BYTES - self.start.len()));
    }

    fn keep(&mut self) {
        let mut key = Vec::new();
        if self.order.numeric {
            numeric::push_prefix(&self.start, &mut key);
        }
        key.extend(self.start.drain(..).take_while(|byte| *byte != b'\t'));
        key.truncate(KEY_BYTES);
        self.keys.push(key);
        if self.keys.len() > self.most {
            self.keys = self.keys.drain(..).step_by(2).collect();
            self.stride *= 2;
        }
    }

    /// The keys, one to a line. A last line that has no newline counts.
    ///
    /// In a numeric order each key has its prefix. So in every order, keys that are sorted bytewise
    /// are boundaries for [`Partitioner::by_range`](crate::Partitioner::by_range).
    pub fn finish(mut self) -> Vec<u8> {
        if !self.start.is_empty() {
            self.keep();
        }
        self.keys.into_iter().flat_map(|key| key.into_iter().chain([b'\n'])).collect()
    }
}
