//! Makes the tasks of a step whose items are among the earlier steps' outputs.

use std::collections::HashSet;
use std::io::Read;

use bytes::Bytes;
use creel_model::{Blob, Code, Content, File, Hash, Invocation, JobOption, OutputItems, Program};
use creel_model::{Recipe, Result, Source, Step, Task, TaskExtras, TaskName, TaskPath, TaskText};
use creel_model::{Visibility, bounds, refuse};

use crate::columns::ColumnSplitter;
use crate::items::{Item, ItemInput, Items};
use crate::numbers::check_count;
use crate::outputs::OutputIndex;
use crate::placeholder::TaskValues;
use crate::places::{add_input, add_outputs, input_path, stream_place};
use crate::task::{ArrayShape, ItemKind, StepPatterns};

/// Earlier steps' outputs are of no use to another application.
const VISIBILITY: Visibility = Visibility::Application;

/// Returns the patterns of a step whose items are listed in the cluster.
pub fn late_patterns(step: &Step) -> Option<StepPatterns> {
    let Recipe::Items { source, params, task } = &step.listing.as_ref()?.recipe else {
        return None;
    };
    let items = match source {
        OutputItems::Files(_) => ItemKind::File,
        OutputItems::Lines(_) => ItemKind::Text,
        OutputItems::Rows(_) => ItemKind::Row,
    };
    let shape = ArrayShape { items, has_params: !params.is_empty() };
    Some(StepPatterns::new(task, &step.delivery, shape))
}

pub struct TaskLister<'a> {
    step: &'a Step,
    first_id: u64,
    outputs: &'a OutputIndex,
    patterns: StepPatterns,
    items: Items<Box<dyn Read + Send>>,
    splitter: Option<ColumnSplitter>,
    /// The hashes of the files that the tasks so far write their streams to. They are cut short,
    /// since there may be millions.
    streams: HashSet<[u8; 8]>,
    /// Programs that were small enough to be inline. The caller must store each as a blob.
    pub programs: Vec<Bytes>,
    /// The hashes of all that have been among those.
    stored: HashSet<Hash>,
}

impl<'a> TaskLister<'a> {
    /// Returns the path of the file from which [`Self::new`] reads a step's items, if it reads one.
    pub fn list_of(recipe: &Recipe) -> Option<&str> {
        match recipe {
            Recipe::Items {
                source: OutputItems::Lines(path) | OutputItems::Rows(path), ..
            } => Some(path),
            _ => None,
        }
    }

    /// `matches` are the recipe's [matches](OutputIndex::matches), and `list` reads its
    /// [list](Self::list_of).
    pub fn new(
        (position, step): (usize, &'a Step),
        outputs: &'a OutputIndex,
        matches: &[TaskPath],
        list: Box<dyn Read + Send>,
    ) -> Result<Self> {
        let recipe = step.listing.as_ref().map(|listing| &listing.recipe);
        let (Some(Recipe::Items { source, params, .. }), Some(patterns)) =
            (recipe, late_patterns(step))
        else {
            refuse!(Invalid, "it has no items to list");
        };
        let list: Box<dyn Read + Send> = Box::new(creel_os::as_utf8(list));
        let input = match source {
            OutputItems::Files(_) => {
                ItemInput::Texts(matches.iter().map(ToString::to_string).collect())
            }
            OutputItems::Lines(path) => ItemInput::Lines(list, path),
            OutputItems::Rows(path) => ItemInput::Rows(list, path),
        };
        let params = params.iter().map(|param| param.parse()).collect::<Result<Vec<_>>>()?;
        let colsep = step.delivery.colsep.as_deref();
        Ok(Self {
            step,
            first_id: Step::first_late_id(position),
            outputs,
            items: Items::new(input, &params, colsep, &patterns.names())?,
            patterns,
            splitter: colsep.map(ColumnSplitter::new).transpose()?,
            streams: HashSet::new(),
            programs: Vec::new(),
            stored: HashSet::new(),
        })
    }

    pub fn names(&self) -> &[String] {
        self.items.names().spelled()
    }

    pub fn next_task(&mut self) -> Result<Option<Task>> {
        let Some(item) = self.items.next().transpose()? else { return Ok(None) };
        check_count(item.position.into())?;
        let columns = self.splitter.as_mut().map_or(Vec::new(), |it| it.split(&item.text));
        let local = item.placeholders(self.items.names(), &columns);
        let filled = self.patterns.own.fill(TaskValues { local, task: local })?;
        let mut stdout = None;
        for (stream, pattern) in self.patterns.streams.iter().enumerate() {
            let Some(pattern) = pattern else { continue };
            let path = pattern.fill(local)?;
            let hash = Hash::of(path.as_bytes()).0;
            if !path.starts_with("/dev/")
                && !self.streams.insert(std::array::from_fn(|at| hash[at]))
            {
                refuse!(
                    Invalid,
                    "two of its tasks would both write {path}\n\
                     help: put a placeholder such as {{}} or {{#}} in the path"
                );
            }
            stdout = stdout.or(stream_place(&path).filter(|_| stream == 0));
        }
        let program = filled.program.as_deref().map(|path| self.program(path));
        let mut invocation = self.invocation(filled)?;
        let Item { index, position, text, values } = item;
        invocation.set_extras(TaskExtras { values, program, stdout, ..TaskExtras::default() });
        let name = TaskName { id: self.first_id + position - 1, index, item: text };
        Ok(Some(Task { name, invocation }))
    }

    fn program(&mut self, path: &str) -> Result<Program, String> {
        let blob = match self.outputs.file(path).map_err(|refusal| refusal.message)? {
            Content::Blob(blob) => blob,
            Content::Inline(bytes) if bytes.is_empty() => return Err(format!("{path} is empty")),
            Content::Inline(bytes) => {
                let blob = Blob::of(&bytes);
                self.programs.extend(self.stored.insert(blob.hash).then_some(bytes));
                blob
            }
        };
        let name = path.rsplit('/').next().unwrap_or_default().into();
        Ok(Program { name, code: Code::Blob(blob), visibility: VISIBILITY })
    }

    fn invocation(&self, text: TaskText) -> Result<Invocation> {
        let TaskText { args, env, inputs, outputs, stdin, .. } = text;
        let stdin = stdin.map(|path| self.outputs.file(&path)).transpose()?;
        let mut task = Invocation { args, env, stdin, ..Invocation::default() };
        if inputs.len() * bounds::INLINE_BYTES > bounds::PAGE_BYTES / 4 {
            refuse!(
                Limit,
                "it has too many inputs with placeholders\nhelp: leave out {}",
                JobOption("input")
            );
        }
        for (source, place) in inputs {
            // The task has a folder of outputs already, at the same path.
            if place.is_none() && self.outputs.has_folder(&source) {
                continue;
            }
            let path = input_path(&source, place.as_deref(), || false)?;
            let source = Source::File(self.outputs.file(&source)?);
            add_input(&mut task.inputs, File { path, source, visibility: VISIBILITY })?;
        }
        add_outputs(&mut task, &outputs, &self.step.template.invocation.inputs, VISIBILITY)?;
        Ok(task)
    }
}
