//! Small summaries of pages, by which one task or one output is found without reading the rest.
//!
//! A summary only rules pages out. A page that has none, such as any in stored format 1, is read.

use serde::{Deserialize, Serialize};

use crate::journal::{Entry, TaskResult};
use crate::{Content, File, FolderEntry, Hash, Source, TaskPath, bounds, codec, is_default};

/// What one of a step's pages of tasks holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageSummary {
    pub tasks: u64,
    /// The lowest and the highest of the tasks' indexes.
    pub indexes: (u64, u64),
    /// Each task's index is one more than that of the task before it.
    pub is_consecutive: bool,
}

impl PageSummary {
    /// Sums up a page whose first task has this index.
    pub fn new(index: u64) -> Self {
        Self { tasks: 1, indexes: (index, index), is_consecutive: true }
    }

    /// Counts the page's next task.
    pub fn add(&mut self, index: u64) {
        let (lowest, highest) = self.indexes;
        self.tasks += 1;
        self.is_consecutive &= highest.checked_add(1) == Some(index);
        self.indexes = (lowest.min(index), highest.max(index));
    }
}

/// What one batch of a journal may hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchSummary {
    /// Inclusive ranges that cover its tasks' indexes.
    tasks: Vec<(u64, u64)>,
    /// The sorted [`PathKey`]s of its outputs, end to end. A folder's key stands for all below it.
    #[serde(default, skip_serializing_if = "is_default", with = "serde_bytes")]
    outputs: Vec<u8>,
}

/// Summing up one batch unpacks and hashes at most this much of its folders' listings.
const LISTING_BYTES: usize = 2 << 20;

/// The start of the hash of a path.
type PathKey = [u8; 4];

fn path_key(path: &str) -> PathKey {
    let [a, b, c, d, ..] = Hash::of(path.as_bytes()).0;
    [a, b, c, d]
}

impl BatchSummary {
    /// Returns `None` for a batch that every reader needs.
    pub fn of(entries: &[Entry]) -> Option<Self> {
        let mut indexes = Vec::with_capacity(entries.len());
        let (mut keys, mut budget) = (Vec::new(), LISTING_BYTES);
        for entry in entries {
            match entry {
                Entry::Task(TaskResult { name, outcome, .. }) => {
                    indexes.push(name.index);
                    outcome
                        .outputs
                        .iter()
                        .for_each(|output| add_keys(output, &mut keys, &mut budget));
                }
                Entry::Note(_) => {}
                Entry::Attempt { .. } => return None,
            }
        }
        if keys.len() > bounds::SUMMARY_OUTPUTS {
            keys = vec![path_key("")];
        }
        keys.sort_unstable();
        keys.dedup();
        Some(Self { tasks: cover(indexes), outputs: keys.into_flattened() })
    }

    /// Whether it is no larger than [`Self::of`] makes them.
    pub fn is_within_bounds(&self) -> bool {
        self.tasks.len() <= bounds::SUMMARY_RANGES
            && self.outputs.len() <= bounds::SUMMARY_OUTPUTS * size_of::<PathKey>()
    }
}

/// Adds the keys of an output. A folder's files are named one by one if its listing is at hand,
/// since the tasks of an array often all write into the same folder.
fn add_keys(File { path, source, .. }: &File, keys: &mut Vec<PathKey>, budget: &mut usize) {
    let mut spend = |bytes: usize| budget.checked_sub(bytes).map(|left| *budget = left);
    let listing = match source {
        _ if keys.len() > bounds::SUMMARY_OUTPUTS => return,
        Source::Folder(pages) if let [Content::Inline(page)] = &pages[..] => {
            let files = codec::unpacked_len(page)
                .and_then(&mut spend)
                .and_then(|()| codec::unpack::<FolderEntry>(page).ok());
            files.filter(|files| spend(files.len() * path.as_str().len()).is_some())
        }
        Source::Folder(pages) if pages.is_empty() => Some(Vec::new()),
        Source::Folder(_) | Source::File(_) => None,
    };
    match listing {
        Some(files) => keys.extend(files.iter().map(|it| path_key(path.join(&it.path).as_str()))),
        None => keys.push(path_key(path.as_str())),
    }
}

/// Covers `indexes` with a few ranges, which leave out the widest gaps. A task that ends long after
/// its neighbours then does not make its batch seem to hold all the tasks in between.
fn cover(mut indexes: Vec<u64>) -> Vec<(u64, u64)> {
    indexes.sort_unstable();
    let gap_before = |at: &usize| indexes[*at] - indexes[at - 1];
    let mut starts = Vec::from_iter((1..indexes.len()).filter(|at| gap_before(at) > 1));
    starts.sort_unstable_by_key(|at| std::cmp::Reverse(gap_before(at)));
    starts.truncate(bounds::SUMMARY_RANGES - 1);
    starts.extend([0, indexes.len()]);
    starts.sort_unstable();
    starts.dedup();
    starts.windows(2).map(|part| (indexes[part[0]], indexes[part[1] - 1])).collect()
}

/// What a reader of a journal is looking for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Lookup {
    /// The results of the tasks with this index, in any step.
    Task(u64),
    /// The results that have a file at this path.
    Output(TaskPath),
}

impl Lookup {
    /// Returns a test that passes every batch which has what is wanted, and few others.
    pub fn matcher(&self) -> impl Fn(&BatchSummary) -> bool + Send + Sync + use<> {
        let (index, keys) = match self {
            Self::Task(index) => (Some(*index), Vec::new()),
            Self::Output(path) => {
                let path = path.as_str();
                let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
                (None, folders.chain(["", path]).map(path_key).collect())
            }
        };
        move |batch| {
            let mut ranges = batch.tasks.iter().map(|(low, high)| *low..=*high);
            let (outputs, _) = batch.outputs.as_chunks();
            index.is_some_and(|index| ranges.any(|range| range.contains(&index)))
                || keys.iter().any(|key| outputs.binary_search(key).is_ok())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Blob, Outcome, TaskName};

    fn result(index: u64, outputs: Vec<(&str, Source)>) -> Entry {
        let file = |(path, source): (&str, _)| File {
            path: path.parse().unwrap(),
            source,
            visibility: Default::default(),
        };
        let outcome =
            Outcome { outputs: outputs.into_iter().map(file).collect(), ..Outcome::default() };
        let name = TaskName { index, ..TaskName::default() };
        Entry::Task(TaskResult { name, attempts: 1, node: "n1".parse().unwrap(), outcome })
    }

    fn may_hold(entries: &[Entry], path: &str) -> bool {
        let summary = BatchSummary::of(entries).unwrap();
        assert!(summary.is_within_bounds());
        Lookup::Output(path.parse().unwrap()).matcher()(&summary)
    }

    fn folder(files: impl Iterator<Item = String>) -> Source {
        let entry = |path: String| FolderEntry { path: path.parse().unwrap(), content: None };
        Source::Folder(vec![Content::Inline(codec::pack(&Vec::from_iter(files.map(entry))))])
    }

    #[test]
    fn ranges_cover_every_task_and_leave_out_the_widest_gaps() {
        let indexes = Vec::from_iter((5000..6000).step_by(3).chain([u64::MAX, 7, 0, 7]));
        let entries = Vec::from_iter(indexes.iter().map(|index| result(*index, vec![])));
        let summary = BatchSummary::of(&entries).unwrap();
        let has = |index| Lookup::Task(index).matcher()(&summary);
        assert!(summary.is_within_bounds() && indexes.into_iter().all(has));
        assert!(![3, 8, 4999, 6000].into_iter().any(has));
        assert_eq!(BatchSummary::of(&[]), Some(BatchSummary::default()));
    }

    #[test]
    fn an_output_is_found_by_its_path_or_by_a_folder_whose_listing_is_elsewhere() {
        let entries = [
            result(1, vec![("a/file", Source::File(Content::default()))]),
            result(2, vec![("listed", folder(["x/y".into()].into_iter()))]),
            result(3, vec![("b/large", Source::Folder(vec![Content::Blob(Blob::of(b""))]))]),
        ];
        for path in ["a/file", "listed/x/y", "b/large/any/file"] {
            assert!(may_hold(&entries, path), "{path}");
        }
        for path in ["a/other", "listed/z", "b/larger"] {
            assert!(!may_hold(&entries, path), "{path}");
        }
    }

    #[test]
    fn a_listing_that_is_too_costly_to_read_stands_for_all_below_its_folder() {
        let (long, many) = ("d".repeat(250), || (0..10_000).map(|number| number.to_string()));
        let by_names = [result(1, vec![("out", folder(many().map(|it| it + &long[..240])))])];
        assert!(may_hold(&by_names, "out/other") && !may_hold(&by_names, "elsewhere"));
        let by_folder = [result(1, vec![(&long, folder(many()))])];
        assert!(may_hold(&by_folder, &format!("{long}/other")));
    }

    #[test]
    fn a_batch_with_too_many_outputs_may_hold_any() {
        let files = (0..=bounds::SUMMARY_OUTPUTS).map(|number| number.to_string());
        let late = result(2, vec![("late", Source::File(Content::default()))]);
        assert!(may_hold(&[result(1, vec![("out", folder(files))]), late], "late"));
    }
}
