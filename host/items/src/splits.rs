//! The tasks of a MapReduce, whether the client lists them or the cluster does.

use creel_model::units::MIB;
use creel_model::{Feed, Invocation, JobOption, Result, SplitFile, SplitSizes, Step, Task};
use creel_model::{TaskExtras, TaskName, bounds, part_file_name, refuse};

use crate::places::stream_place;

/// By default the input is cut into this many splits, unless their size would be outside
/// [`DEFAULT_SIZES`].
const DEFAULT_SPLITS: u64 = 8;
const DEFAULT_SIZES: (u64, u64) = (4 * MIB, 32 * MIB);
/// By default there is one reducer for this much input.
const BYTES_PER_REDUCER: u64 = 256 * MIB;

/// The size of a split, given how many `bytes` are left to split.
pub fn split_size(sizes: SplitSizes, bytes: u64) -> u64 {
    let total = sizes.submitted_bytes.saturating_add(bytes);
    let by_size = (total / DEFAULT_SPLITS).clamp(DEFAULT_SIZES.0, DEFAULT_SIZES.1);
    sizes.split_size.unwrap_or(by_size).max(1)
}

/// The number of reduces, given how many `bytes` were split after the job was submitted.
pub fn partitions(sizes: SplitSizes, bytes: u64) -> u32 {
    let by_size = sizes.submitted_bytes.saturating_add(bytes).div_ceil(BYTES_PER_REDUCER);
    sizes.reducers.unwrap_or(by_size.max(1).try_into().unwrap_or(u32::MAX)).min(bounds::PARTITIONS)
}

/// What one map reads. A reduce has the default, since its master gives it its lines.
#[derive(Default)]
pub struct MapInput {
    /// The file in which the split starts, and the offset there.
    pub label: Option<String>,
    pub feed: Option<Feed>,
    pub files: Vec<SplitFile>,
}

impl MapInput {
    /// Makes the task that has `number` others before it, in the step at `position`. If that step
    /// writes the parts into `folder`, later steps find the task's standard output there.
    pub fn into_task(self, position: usize, number: u64, folder: Option<&str>) -> Task {
        let part = part_file_name(number);
        let stdout = folder.and_then(|folder| stream_place(&format!("{folder}/{part}")));
        let id = Step::first_late_id(position) + number;
        let name = TaskName { id, index: number + 1, item: self.label.unwrap_or(part) };
        let mut invocation = Invocation { feed: self.feed.map(Box::new), ..Invocation::default() };
        invocation.set_extras(TaskExtras { stdout, files: self.files, ..TaskExtras::default() });
        Task { name, invocation }
    }
}

/// Refuses more maps than a MapReduce may have.
pub fn check_splits(count: usize) -> Result<()> {
    if count > bounds::SPLITS {
        refuse!(
            Limit,
            "the input makes more than {} splits\nhelp: raise {}",
            bounds::SPLITS,
            JobOption("split-size")
        );
    }
    Ok(())
}
