//! What preparing a MapReduce adds to preparing any step. Its maps are known only once its input has
//! been split, which is done as it is uploaded.

mod inputs;
mod splitter;

use std::{fs, io, path::Path};

use creel_model::{CacheMode, JobKind, JobOption, Keep, Program, Result, Shuffle, StepRole};
use creel_model::{TaskMode, Visibility, refuse};

pub use self::inputs::{UnsplitInput, is_url};
use crate::prepare::{FileStager, stage_program, stage_script};
use crate::spec::{MapReduceSpec, StepSpec};

/// What a step does with its tasks' standard output, if it is a step of maps that has reduces.
pub fn shuffle(
    step: &StepSpec,
    base: &Path,
    stager: &mut FileStager,
) -> Result<Option<Box<Shuffle>>> {
    let has_reduces = |own: &&MapReduceSpec| step.role == StepRole::Maps && own.reducers != Some(0);
    let Some(own) = step.mapreduce.as_ref().filter(has_reduces) else { return Ok(None) };
    let combiner = stage_combiner(own, base, step.visibility, stager)?;
    // The master counts the reduces for the partitions.
    let keep = Keep { partitions: 1, boundaries: own.total_order.then(Vec::new), combiner };
    Ok(Some(Shuffle::Keep(keep).into()))
}

/// Returns the combiner with its arguments. If it is the reducer's program and has no arguments of
/// its own, it gets the reducer's.
fn stage_combiner(
    MapReduceSpec { combiner, reducer, .. }: &MapReduceSpec,
    base: &Path,
    visibility: Visibility,
    stager: &mut FileStager,
) -> Result<Option<(Program, Vec<String>)>> {
    let Some(path) = &combiner.path else { return Ok(None) };
    let program = match &combiner.interpreter {
        Some(runtime) => stage_script(path, runtime, visibility, stager)?,
        None => stage_program(&base.join(path), visibility, stager)?.0,
    };
    let is_reducer = reducer.path == combiner.path && combiner.args.is_empty();
    Ok(Some((program, if is_reducer { reducer } else { combiner }.args.clone())))
}

/// Whether a MapReduce is meant to be run again, and so replaces the parts that its last run left.
pub fn replaces_parts(kind: JobKind, mode: TaskMode) -> bool {
    kind != JobKind::MapReduce || mode.cache != CacheMode::Off
}

pub fn is_part_file(name: &str) -> bool {
    name.strip_prefix("part-")
        .is_some_and(|number| number.len() >= 5 && number.parse::<u64>().is_ok())
}

/// Refuses a folder for the result that holds anything, or with `may_hold_parts` anything else.
pub fn check_folder(base: &Path, folder: &str, may_hold_parts: bool) -> Result<()> {
    let help = format!("help: remove it, or give {} another folder", JobOption("output"));
    let is_other = |entry: &fs::DirEntry| {
        !may_hold_parts || !is_part_file(&entry.file_name().to_string_lossy())
    };
    match fs::read_dir(base.join(folder)).map(|entries| entries.flatten().find(is_other)) {
        Ok(Some(_)) => refuse!(Invalid, "the output folder {folder} is not empty\n{help}"),
        Err(error) if error.kind() != io::ErrorKind::NotFound || folder.is_empty() => {
            refuse!(Invalid, "{folder:?} cannot be the output folder: {error}\n{help}")
        }
        _ => Ok(()),
    }
}
