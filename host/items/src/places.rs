//! Where a task finds its inputs and writes its outputs.

use creel_model::{File, Invocation, JobOption, Result, Source, TaskPath, Visibility, refuse};

/// Returns where a task finds the local file `source`. That is the same relative path, or the last
/// part of a path that is absolute or has a `..`.
pub fn default_place(source: &str) -> &str {
    if source.starts_with('/') || climbs(source) { last_part(source) } else { source }
}

fn climbs(path: &str) -> bool {
    path.split('/').any(|part| part == "..")
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').find(|part| !matches!(*part, "" | "." | "..")).unwrap_or("files")
}

/// Returns where later steps find the stream that goes to the local `path`. One that goes outside the
/// job's folder does not reach them.
pub fn stream_place(path: &str) -> Option<TaskPath> {
    path.parse().ok().filter(|place: &TaskPath| !path.starts_with('/') && !place.is_root())
}

/// Declares the outputs that are `spelled` so. `shared` has the inputs that the task gets from its step.
pub fn add_outputs(
    task: &mut Invocation,
    spelled: &[String],
    shared: &[File],
    visibility: Visibility,
) -> Result<()> {
    for spelled in spelled {
        let path = output_path(spelled)?;
        // An empty folder among the inputs makes the folder in the task.
        let is_given = task.inputs.iter().chain(shared).any(|input| input.path == path);
        if spelled.ends_with('/') && !path.is_root() && !is_given {
            let (path, source) = (path.clone(), Source::Folder(Vec::new()));
            task.inputs.push(File { path, source, visibility });
        }
        task.outputs.push(path);
    }
    Ok(())
}

/// Returns the path of an input in the task. As with `cp`, a file goes inside a place that is
/// written as a folder.
pub fn input_path(
    local: &str,
    place: Option<&str>,
    is_folder: impl Fn() -> bool,
) -> Result<TaskPath> {
    let Some(place) = place else { return default_place(local).parse() };
    if climbs(place) {
        refuse!(
            Invalid,
            "the input {local} cannot go to {place}, outside the task's folder\n\
             help: give {} a place without `..`, as in `{local}:{}`",
            JobOption("input"),
            last_part(place)
        );
    }
    let path: TaskPath = place.parse()?;
    let inside = (path.is_root() || place.ends_with('/')) && !is_folder();
    Ok(if inside { path.join(&last_part(local).parse()?) } else { path })
}

/// Adds an input. Two folders at one path are merged, and two different files are refused.
pub fn add_input(files: &mut Vec<File>, file: File) -> Result<()> {
    match (files.iter_mut().find(|known| known.path == file.path), file) {
        (None, file) => files.push(file),
        (Some(known), file) if *known == file => {}
        (
            Some(File { source: Source::Folder(pages), .. }),
            File { source: Source::Folder(more), .. },
        ) => {
            pages.extend(more);
        }
        (Some(_), File { path, .. }) => refuse!(
            Invalid,
            "two different inputs would both be {path} in the task\n\
             help: give one of them another place, by writing {} as `SRC:DEST`",
            JobOption("input")
        ),
    }
    Ok(())
}

fn output_path(path: &str) -> Result<TaskPath> {
    if path.is_empty() || path.starts_with('/') || climbs(path) {
        refuse!(
            Invalid,
            "the output {path:?} is not a relative path inside the task's folder\n\
             help: set {} to `{}`, and run from the folder where it should arrive",
            JobOption("output"),
            last_part(path)
        );
    }
    path.parse()
}
