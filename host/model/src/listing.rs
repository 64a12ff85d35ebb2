//! Steps whose tasks depend on what earlier steps write, and so are listed inside the cluster.

use serde::{Deserialize, Serialize};

use crate::{Content, index::PageSummary};

/// How to list a step's tasks, once the steps before it have succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub recipe: Recipe,
    /// Whether the step holds its tasks by now.
    pub is_done: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recipe {
    /// A task for each item and each combination of `params`, which are as the user typed them.
    Items { source: OutputItems, params: Vec<String>, task: TaskText },
    /// A map for each split of the files that `patterns` name, after those that the step has already.
    Maps { patterns: Vec<String>, sizes: SplitSizes },
    /// The reduces of the step before, which are listed together with its maps.
    Reduces,
}

/// Where a step finds its items among the earlier steps' outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutputItems {
    /// Each file that matches this pattern is an item.
    Files(String),
    /// Each line of the file at this path is one.
    Lines(String),
    /// Each row of the table at this path is one.
    Rows(String),
}

/// What a task is started with, as text. In an array it may hold placeholders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskText {
    pub program: Option<String>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Each input's source, and its place in the task if it is given one.
    pub inputs: Vec<(String, Option<String>)>,
    pub outputs: Vec<String>,
    pub stdin: Option<String>,
}

/// What decides how many maps and reduces a MapReduce has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SplitSizes {
    /// The size of the input that was split before the job was submitted.
    pub submitted_bytes: u64,
    /// The size of the input decides each of these that is `None`.
    pub split_size: Option<u64>,
    pub reducers: Option<u32>,
}

/// All the tasks of the step at this position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedTasks {
    pub step: u32,
    pub pages: Vec<Content>,
    pub summaries: Vec<PageSummary>,
    pub tasks: u64,
    /// As in [`crate::Delivery::names`].
    pub names: Vec<String>,
}

impl ListedTasks {
    /// Counts a task that goes into the page after those in [`Self::pages`].
    pub fn count(&mut self, index: u64) {
        self.tasks += 1;
        match self.summaries.get_mut(self.pages.len()) {
            Some(summary) => summary.add(index),
            None => self.summaries.push(PageSummary::new(index)),
        }
    }
}
