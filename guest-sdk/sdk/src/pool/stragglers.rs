//! Decides how long a task may run before it counts as a straggler.

use std::{collections::VecDeque, time::Duration};

/// A straggler has run for twice as long as the median task took, and this much more.
const MARGIN: Duration = Duration::from_secs(2);
/// The median is taken over this many of the latest successes.
const WINDOW: usize = 1024;

#[derive(Default)]
pub struct Stragglers {
    durations: VecDeque<Duration>,
}

impl Stragglers {
    pub fn record_success(&mut self, duration: Duration) {
        if self.durations.len() == WINDOW {
            self.durations.pop_front();
        }
        self.durations.push_back(duration);
    }

    /// How long a straggler has run for. There is no answer until some task has succeeded.
    pub fn threshold(&self) -> Option<Duration> {
        Some(2 * self.median()? + MARGIN)
    }

    /// With an even number of durations, the median is the longer of the middle two.
    fn median(&self) -> Option<Duration> {
        let mut durations = Vec::from_iter(self.durations.iter().copied());
        let middle = durations.len() / 2;
        (!durations.is_empty()).then(|| *durations.select_nth_unstable(middle).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_agrees_with_sorting() {
        let mut stragglers = Stragglers::default();
        let mut all = Vec::new();
        for duration in (0..100).map(|number| Duration::from_secs(number * 37 % 61)) {
            stragglers.record_success(duration);
            all.push(duration);
            all.sort();
            assert_eq!(stragglers.median(), Some(all[all.len() / 2]));
        }
    }

    #[test]
    fn old_durations_are_forgotten() {
        let mut stragglers = Stragglers::default();
        (0..10 * WINDOW).for_each(|_| stragglers.record_success(Duration::from_secs(60)));
        (0..WINDOW).for_each(|_| stragglers.record_success(Duration::from_secs(1)));
        assert_eq!(stragglers.threshold(), Some(Duration::from_secs(2) + MARGIN));
    }
}
