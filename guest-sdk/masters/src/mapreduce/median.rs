//! The median of a growing number of durations.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

#[derive(Default)]
pub struct Median {
    shorter: BinaryHeap<Duration>,
    /// As many as `shorter` has, or one more.
    longer: BinaryHeap<Reverse<Duration>>,
}

impl Median {
    pub fn add(&mut self, duration: Duration) {
        self.longer.push(Reverse(duration));
        self.shorter.extend(self.longer.pop().map(|shortest| shortest.0));
        if self.shorter.len() > self.longer.len() {
            self.longer.extend(self.shorter.pop().map(Reverse));
        }
    }

    /// Of two in the middle, the longer.
    pub fn get(&self) -> Option<Duration> {
        self.longer.peek().map(|middle| middle.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_sorting() {
        let (mut median, mut all) = (Median::default(), Vec::new());
        for duration in (0..100).map(|number| Duration::from_secs(number * 37 % 61)) {
            median.add(duration);
            all.push(duration);
            all.sort();
            assert_eq!(median.get(), Some(all[all.len() / 2]));
        }
    }
}
