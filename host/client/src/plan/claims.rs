//! Finds, before anything runs, two tasks of a step that would write the same local file.

use std::{collections::HashMap, fs, path::Path};

use creel_model::{Result, refuse};

use super::{Options, recipe::Sides};
use crate::placeholder::{Pattern, Syntax};
use crate::results::PathKey;

pub struct Claims<'a> {
    base: &'a Path,
    outputs: Vec<Pattern>,
    streams: Vec<Pattern>,
    /// The position of the task that named each path, or `None` where tasks may share it.
    claimed: HashMap<PathKey, Option<u64>>,
}

impl<'a> Claims<'a> {
    pub fn new(options: &Options, base: &'a Path, syntax: Syntax) -> Self {
        let pattern = |text: &String| Pattern::new(text, syntax);
        let outputs = options.output.iter().map(pattern).collect();
        let streams = options.stdout.iter().chain(&options.stderr).map(pattern).collect();
        Self { base, outputs, streams, claimed: HashMap::new() }
    }

    pub fn add(&mut self, sides: Sides) -> Result<()> {
        let outputs = self.outputs.iter().map(|path| (path.fill(sides.task), false));
        let streams = self.streams.iter().map(|path| (path.fill(sides.local), true));
        let position = sides.local.position;
        for (path, is_stream) in outputs.chain(streams) {
            let path = path?;
            let key = PathKey::of(0, &path);
            let Some(owner) = self.claimed.get_mut(&key) else {
                self.claimed.insert(key, Some(position));
                continue;
            };
            match *owner {
                None => {}
                Some(earlier) if earlier == position && !is_stream => {}
                Some(_) if may_share(self.base, &path, is_stream) => *owner = None,
                Some(earlier) if earlier == position => refuse!(
                    Invalid,
                    "two of a task's results would both be written to {path}\n\
                     help: give `--output`, `--stdout` and `--stderr` different paths"
                ),
                Some(earlier) => refuse!(
                    Invalid,
                    "the tasks for items {earlier} and {position} would both write {path}\n\
                     help: put a placeholder such as {{}} or {{#}} in the path; if it is an \
                     output folder for all of them, end it with `/`"
                ),
            }
        }
        Ok(())
    }
}

/// Tasks may share a device, such as `/dev/null`, or an output folder. Until a task has run, only
/// what is here now and the look of the name can tell a folder from a file; a wrong guess is still
/// caught as the outputs arrive.
fn may_share(base: &Path, path: &str, is_stream: bool) -> bool {
    match fs::metadata(base.join(path)) {
        Ok(existing) => !existing.is_file(),
        Err(_) => !is_stream && (path.ends_with('/') || Path::new(path).extension().is_none()),
    }
}
