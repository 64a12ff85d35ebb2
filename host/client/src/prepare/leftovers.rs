//! Recognises what an earlier run left for items that the job no longer has.
//!
//! Say that a step writes `cards/{}.txt`, and a later one has the input `cards`. This run's outputs
//! are laid over that folder, but `cards/bo.txt` would stay in it after `bo` had left the list.

use creel_items::{Pattern, StepPatterns};
use creel_model::{Brackets, Glob, Hidden, TaskPath};

/// The paths that one step's tasks could write, and those that they could read.
struct StepGlobs {
    step: usize,
    writes: Vec<Glob>,
    reads: Vec<Glob>,
}

#[derive(Default)]
pub struct Leftovers(Vec<StepGlobs>);

impl Leftovers {
    /// `item` is a pattern that every item of the step matches.
    pub fn add(&mut self, step: usize, patterns: &StepPatterns, item: &str) {
        let as_path = |pattern: &Pattern| pattern.as_glob(item).parse::<TaskPath>().ok();
        let compile = |path: TaskPath| Glob::new(path.as_str(), Hidden::Dot).ok();
        let StepPatterns { own, shared, streams, .. } = patterns;
        let writes = own.outputs.iter().chain(&streams[0]).filter(|it| it.varies());
        // A pattern with no folder of its own, such as `{}.txt`, would match too many other files.
        let has_folder = |path: &TaskPath| {
            path.as_str().split_once('/').is_some_and(|it| Glob::first_wildcard(it.0).is_none())
        };
        let writes = writes.filter_map(as_path).filter(has_folder).filter_map(compile).collect();
        let reads = [own, shared].into_iter().flat_map(|files| {
            files.inputs.iter().map(|(source, _)| source).chain(&files.stdin).chain(&files.program)
        });
        let reads = reads.filter_map(as_path).filter_map(compile).collect();
        self.0.push(StepGlobs { step, writes, reads });
    }

    /// Whether a step that `is_earlier` could have written `path`, and does not read it.
    pub fn contains(&self, path: &str, is_earlier: impl Fn(usize) -> bool) -> bool {
        let any = |globs: &[Glob]| globs.iter().any(|it| it.matches(path, Brackets::IN_TURN[0]));
        self.0.iter().any(|it| is_earlier(it.step) && any(&it.writes) && !any(&it.reads))
    }
}
