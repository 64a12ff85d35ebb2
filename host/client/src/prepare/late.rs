//! Steps whose items are among earlier steps' outputs. Their tasks are listed in the cluster, so
//! here only their patterns can be checked.

use creel_items::{Pattern, StepPatterns};
use creel_model::{JobOption, OutputItems, Recipe, Result, refuse};

use super::stale_inputs::StaleInputChecker;
use crate::spec::{FileOrStdin, ItemSource, StepSpec};

/// Returns the step's recipe, if its items could be among the earlier steps' outputs.
pub fn recipe(
    step: &StepSpec,
    patterns: &StepPatterns,
    stale: &mut StaleInputChecker,
) -> Result<Option<Recipe>> {
    let source = match &step.items {
        Some(ItemSource::Files(pattern)) if stale.could_match_output(pattern)? => {
            OutputItems::Files(pattern.clone())
        }
        Some(ItemSource::Lines(FileOrStdin::File(list))) if stale.is_output(list)? => {
            OutputItems::Lines(list.clone())
        }
        Some(ItemSource::Rows(FileOrStdin::File(list))) if stale.is_output(list)? => {
            OutputItems::Rows(list.clone())
        }
        _ => return Ok(None),
    };
    let item = step.item_glob();
    let own = &patterns.own;
    for read in own.inputs.iter().map(|(source, _)| source).chain(&own.stdin).chain(&own.program) {
        let glob = read.as_glob(item);
        if !stale.could_write_under(&glob) {
            refuse!(
                Invalid,
                "its items are known only once the steps before it have run, so the local files \
                 {glob} cannot be chosen by item\n\
                 help: give {} their folder, and put the path with its placeholder in the arguments",
                JobOption("input")
            );
        }
    }
    let written = |(pattern, is_stream): (&Pattern, bool)| (pattern.as_glob(item), is_stream);
    let outputs = patterns.shared.outputs.iter().chain(&own.outputs).map(|output| (output, false));
    for (glob, is_stream) in
        outputs.chain(patterns.streams[0].iter().map(|it| (it, true))).map(written)
    {
        stale.add_pattern_write(&glob, is_stream);
    }
    if !matches!(source, OutputItems::Rows(_)) {
        patterns.check_names(&step.params)?;
    }
    let params = step.params.iter().map(|param| param.typed.clone()).collect();
    Ok(Some(Recipe::Items { source, params, task: step.task_text() }))
}
