//! Reads the local files that a task's text names.

use std::path::Path;

use creel_items::{add_input, add_outputs, default_place, input_path};
use creel_model::{File, Invocation, Result, Source, TaskExtras, TaskText, Visibility, refuse};

use super::stager::FileStager;
use super::stale_inputs::{InputHandling, StaleInputChecker};

/// The most bytes that one task's files may hold inline, all together.
const INLINE_BUDGET: usize = 512 << 10;

/// What a task is started with, once its files have been read.
#[derive(Default)]
pub struct StagedInvocation {
    pub invocation: Invocation,
    /// The task's own inputs that must join those which all the tasks share.
    pub to_share: Vec<File>,
    /// The local paths of the task's inputs and its standard input.
    pub reads: Vec<String>,
}

pub struct InvocationStager<'a, 'b> {
    pub base: &'a Path,
    pub visibility: Visibility,
    pub stager: &'a mut FileStager,
    pub stale: &'a mut StaleInputChecker<'b>,
}

impl InvocationStager<'_, '_> {
    /// `shared` has the inputs that the task gets from its step. It is `None` if `text` is what all
    /// of a step's tasks share.
    pub fn stage(&mut self, text: TaskText, shared: Option<&[File]>) -> Result<StagedInvocation> {
        let TaskText { args, env, inputs, outputs, stdin, .. } = text;
        let mut staged = self.inputs(inputs, shared.is_none())?;
        let invocation = &mut staged.invocation;
        (invocation.args, invocation.env) = (args, env);
        add_outputs(invocation, &outputs, shared.unwrap_or_default(), self.visibility)?;
        if let Some(file) = stdin {
            self.stale.check_read_now("stdin", &file)?;
            invocation.stdin = Some(self.stager.file(&self.base.join(&file))?);
            let stdin_file = default_place(&file).parse().ok();
            invocation.set_extras(TaskExtras { stdin_file, ..TaskExtras::default() });
            staged.reads.push(file);
        }
        Ok(staged)
    }

    fn inputs(
        &mut self,
        inputs: Vec<(String, Option<String>)>,
        is_shared: bool,
    ) -> Result<StagedInvocation> {
        let mut staged = StagedInvocation::default();
        let mut inline_budget = INLINE_BUDGET;
        for (local, place) in inputs {
            if local.is_empty() {
                refuse!(
                    Invalid,
                    "an input's path is empty\nhelp: for this whole folder, write `.`"
                );
            }
            let whole = self.base.join(&local);
            self.stager.check_readable(&whole)?;
            let path = input_path(&local, place.as_deref(), || whole.is_dir())?;
            let files = match self.stale.check_input(&local, &path, is_shared)? {
                InputHandling::LeftOut => continue,
                InputHandling::Shared if !is_shared => &mut staged.to_share,
                InputHandling::Shared | InputHandling::AsItIs => &mut staged.invocation.inputs,
            };
            let mut source = self.stager.source(&whole, &|found| self.stale.is_leftover(found))?;
            let contents = match &mut source {
                Source::File(content) => std::slice::from_mut(content),
                Source::Folder(pages) => pages,
            };
            for content in contents {
                self.stager.limit_inline(content, &mut inline_budget)?;
            }
            add_input(files, File { path, source, visibility: self.visibility })?;
            staged.reads.push(local);
        }
        Ok(staged)
    }
}
