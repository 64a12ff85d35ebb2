//! The text of a step's tasks, divided into what they share and what each item fills in.

use creel_model::{Delivery, Result, TaskText};

use crate::items::{ItemInput, Items};
use crate::names::NameUse;
use crate::params::Param;
use crate::placeholder::{Pattern, PlaceholderValues, Syntax, TaskValues, TextBudget};

/// What a step's items are, apart from its parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ItemKind {
    None,
    Text,
    /// Each is the path of a file, which is also an input of its task.
    File,
    Row,
}

#[derive(Clone, Copy)]
pub struct ArrayShape {
    pub items: ItemKind,
    pub has_params: bool,
}

impl ArrayShape {
    pub fn is_array(self) -> bool {
        self.items != ItemKind::None || self.has_params
    }

    pub fn syntax(self, delivery: &Delivery) -> Syntax {
        let names = self.has_params || self.items == ItemKind::Row;
        let columns = delivery.colsep.is_some();
        if self.is_array() { Syntax::Array { columns, names } } else { Syntax::Plain }
    }
}

/// A [`TaskText`] whose placeholders have been found.
#[derive(Default)]
pub struct TaskPattern {
    pub program: Option<Pattern>,
    args: Vec<Pattern>,
    env: Vec<(Pattern, Pattern)>,
    pub inputs: Vec<(Pattern, Option<Pattern>)>,
    pub outputs: Vec<Pattern>,
    pub stdin: Option<Pattern>,
    /// Whether the named values are its last arguments.
    appends_values: bool,
}

pub struct StepPatterns {
    /// This part has no placeholder.
    pub shared: TaskPattern,
    pub own: TaskPattern,
    /// The files for standard output and standard error.
    pub streams: [Option<Pattern>; 2],
}

impl StepPatterns {
    pub fn new(text: &TaskText, delivery: &Delivery, shape: ArrayShape) -> Self {
        let syntax = shape.syntax(delivery);
        let pattern = |text: &String| Pattern::new(text, syntax);
        let input =
            |(source, place): &(_, Option<_>)| (pattern(source), place.as_ref().map(pattern));
        let mut shared = TaskPattern {
            program: text.program.as_ref().map(pattern),
            args: text.args.iter().map(pattern).collect(),
            env: text.env.iter().map(|(key, value)| (pattern(key), pattern(value))).collect(),
            inputs: text.inputs.iter().map(input).collect(),
            outputs: text.outputs.iter().map(pattern).collect(),
            stdin: text.stdin.as_ref().map(pattern),
            appends_values: false,
        };
        let first_own = shared.args.iter().position(Pattern::varies).unwrap_or(shared.args.len());
        let input_varies = |(source, place): &mut (Pattern, Option<Pattern>)| {
            source.varies() || place.as_ref().is_some_and(Pattern::varies)
        };
        let mut own = TaskPattern {
            program: shared.program.take_if(|program| program.varies()),
            args: shared.args.split_off(first_own),
            env: shared.env.extract_if(.., |(key, value)| key.varies() || value.varies()).collect(),
            inputs: shared.inputs.extract_if(.., input_varies).collect(),
            outputs: shared.outputs.extract_if(.., |output| output.varies()).collect(),
            stdin: shared.stdin.take_if(|stdin| stdin.varies()),
            appends_values: false,
        };
        let item = || Pattern::new("{}", syntax);
        if !own.is_seen_by_the_task() {
            own.args.extend(matches!(shape.items, ItemKind::Text | ItemKind::File).then(item));
            own.appends_values = true;
        }
        if shape.items == ItemKind::File {
            own.inputs.insert(0, (item(), None));
        }
        let streams = [&delivery.stdout, &delivery.stderr].map(|path| path.as_ref().map(pattern));
        Self { shared, own, streams }
    }

    /// The named placeholders, wherever they are.
    pub fn names(&self) -> Vec<NameUse> {
        let TaskPattern { program, args, env, inputs, outputs, stdin, .. } = &self.own;
        let env = env.iter().flat_map(|(key, value)| [key, value]);
        let inputs = inputs.iter().flat_map(|(source, place)| [source].into_iter().chain(place));
        let all = program.iter().chain(args).chain(env).chain(inputs).chain(outputs).chain(stdin);
        all.chain(self.streams.iter().flatten()).flat_map(Pattern::names).cloned().collect()
    }

    /// Refuses a named placeholder that is not one of `params`.
    pub fn check_names(&self, params: &[Param]) -> Result<()> {
        Items::<&[u8]>::new(ItemInput::None, params, None, &self.names()).map(drop)
    }
}

impl TaskPattern {
    /// Whether the program can tell this apart. It cannot see which outputs are declared.
    fn is_seen_by_the_task(&self) -> bool {
        self.args.len() + self.env.len() + self.inputs.len() > 0
            || self.stdin.is_some()
            || self.program.is_some()
    }

    pub fn has_files(&self) -> bool {
        !self.inputs.is_empty() || self.stdin.is_some()
    }

    /// The paths that the task's inputs and standard input are read from.
    pub fn sources(&self, values: PlaceholderValues) -> Vec<String> {
        let patterns = self.inputs.iter().map(|(source, _)| source).chain(&self.stdin);
        let text = &TextBudget::default();
        patterns.map_while(|pattern| pattern.fill_within(values, text).ok()).collect()
    }

    pub fn fill(&self, values: TaskValues) -> Result<TaskText> {
        let text = &TextBudget::default();
        let local = |pattern: &Pattern| pattern.fill_within(values.local, text);
        let in_task = |pattern: &Pattern| pattern.fill_within(values.task, text);
        let mut filled = TaskText {
            program: self.program.as_ref().map(local).transpose()?,
            args: self.args.iter().map(in_task).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(in_task).collect::<Result<_>>()?,
            stdin: self.stdin.as_ref().map(local).transpose()?,
            ..TaskText::default()
        };
        if self.appends_values {
            filled.args.extend_from_slice(values.task.values);
        }
        for (key, value) in &self.env {
            let key = in_task(key)?;
            filled.env.retain(|(known, _)| *known != key);
            filled.env.push((key, in_task(value)?));
        }
        for (source, place) in &self.inputs {
            filled.inputs.push((local(source)?, place.as_ref().map(in_task).transpose()?));
        }
        Ok(filled)
    }
}
