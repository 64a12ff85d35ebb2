//! From a [`MapReduceSpec`] to a job. It is prepared in two halves, since its maps are known only
//! once the input has been split and uploaded.

mod inputs;
mod splitter;

use std::{fs, io, path::Path};

use creel_model::units::MIB;
use creel_model::{Feed, Invocation, JobOption, Keep, Program, Result, Shuffle, Step, Task};
use creel_model::{TaskName, Visibility, bounds, refuse};

use self::inputs::MapInput;
pub use self::inputs::MapReduceInputs;
use crate::client::Client;
use crate::local::{PathResolver, check_writable};
use crate::prepare::{FileStager, PageWriter, PreparedJob, stage_program, stage_script};
use crate::spec::{JobSpec, MapReduceSpec, ProgramSpec, StepSpec, part_file_name};

/// By default there is one reducer for this much input.
const BYTES_PER_REDUCER: u64 = 256 * MIB;

/// A MapReduce whose options and local files have been checked, and whose input is still unread.
pub struct CheckedMapReduce {
    pub inputs: MapReduceInputs,
    prepared: PreparedJob,
    /// This holds the combiner, and will hold the pages of tasks.
    stager: FileStager,
    keep: Keep,
    reducers: Option<u32>,
    output: String,
}

impl CheckedMapReduce {
    /// Finds the input files and reads the programs. This blocks.
    pub fn new(spec: &MapReduceSpec) -> Result<Self> {
        let output = spec.output.clone();
        check_empty(Path::new(&output))?;
        check_writable(&PathResolver::new(Path::new("")).resolve(&output), &output)?;
        let inputs = MapReduceInputs::find(spec.inputs.clone(), spec.split_size)?;
        if spec.reducers == Some(0)
            && (spec.reducer.is_some() || spec.combiner.is_some() || spec.total_order)
        {
            let [reducers, reducer, combiner, order] =
                ["reducers", "reducer", "combiner", "total-order"].map(JobOption);
            refuse!(
                Invalid,
                "a job with 0 reducers leaves no place for a reducer, a combiner or a total order\n\
                 help: raise {reducers}, or leave out {reducer}, {combiner} and {order}"
            );
        }
        let prepared = PreparedJob::mapreduce(&map_and_reduce_steps(spec))?;
        let mut stager = FileStager::default();
        let visibility = prepared.job.steps[0].template.program.visibility;
        let combiner = stage_combiner(spec, visibility, &mut stager)?;
        let keep = Keep { partitions: 1, boundaries: spec.total_order.then(Vec::new), combiner };
        Ok(Self { inputs, prepared, stager, keep, reducers: spec.reducers, output })
    }

    /// Uploads the input and lists the tasks. `progress` is told how much of
    /// [`MapReduceInputs::local_bytes`] has been read.
    pub async fn prepare(
        self,
        client: &Client,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<PreparedJob> {
        let Self { inputs, mut prepared, mut stager, keep, reducers, output } = self;
        let visibility = prepared.job.steps[0].template.program.visibility;
        let maps = inputs.split(client, prepared.job.queue.clone(), visibility, progress).await?;
        prepared.uploaded = maps.iter().filter_map(MapInput::blob).map(|blob| blob.hash).collect();
        let by_size = maps.iter().map(MapInput::size).sum::<u64>().div_ceil(BYTES_PER_REDUCER);
        let partitions = reducers.unwrap_or(by_size.clamp(1, bounds::PARTITIONS.into()) as u32);

        let steps = &mut prepared.job.steps;
        let maps = maps.into_iter().map(|map| (map.label, Some(map.feed)));
        let first_reduce = add_tasks(&mut steps[0], 0, maps, &mut stager)?;
        if partitions == 0 {
            steps.truncate(1);
        } else {
            steps[0].template.shuffle = Some(Shuffle::Keep(Keep { partitions, ..keep }).into());
            let reduces = (0..partitions.into()).map(|number| (part_file_name(number), None));
            add_tasks(&mut steps[1], first_reduce, reduces, &mut stager)?;
        }
        if let Some(last) = steps.last_mut() {
            last.delivery.stdout = Some(output);
        }
        prepared.blobs.extend(stager.into_blobs());
        Ok(prepared)
    }
}

fn map_and_reduce_steps(spec: &MapReduceSpec) -> JobSpec {
    let step = |name: &str, after: &[u32], program: Option<&ProgramSpec>| StepSpec {
        name: name.into(),
        after: after.into(),
        program: program.map(|program| program.path.clone()),
        interpreter: program.and_then(|program| program.interpreter.clone()),
        args: program.map(|program| program.args.clone()).unwrap_or_default(),
        ..spec.job.steps.first().cloned().unwrap_or_default()
    };
    let steps =
        vec![step("map", &[], spec.mapper.as_ref()), step("reduce", &[0], spec.reducer.as_ref())];
    let name = spec.job.name.clone().or_else(|| spec.mapper.is_none().then(|| "mapreduce".into()));
    JobSpec { name, steps, ..spec.job.clone() }
}

/// Returns the combiner with its arguments. If it is the reducer's program and has no arguments of
/// its own, it gets the reducer's.
fn stage_combiner(
    spec: &MapReduceSpec,
    visibility: Visibility,
    stager: &mut FileStager,
) -> Result<Option<(Program, Vec<String>)>> {
    let Some(combiner) = &spec.combiner else { return Ok(None) };
    let program = match &combiner.interpreter {
        Some(runtime) => stage_script(&combiner.path, runtime, visibility, stager)?,
        None => stage_program(&combiner.path, visibility, stager)?.0,
    };
    let reducer = spec.reducer.as_ref();
    let same = reducer.filter(|reducer| reducer.path == combiner.path && combiner.args.is_empty());
    Ok(Some((program, same.unwrap_or(combiner).args.clone())))
}

/// Gives a step its tasks, and returns how many they are.
fn add_tasks(
    step: &mut Step,
    first_id: u64,
    tasks: impl Iterator<Item = (String, Option<Feed>)>,
    stager: &mut FileStager,
) -> Result<u64> {
    let mut pages = PageWriter::default();
    for (item, feed) in tasks {
        let name = TaskName { id: first_id + step.tasks, index: step.tasks + 1, item };
        let invocation = Invocation { feed: feed.map(Box::new), ..Invocation::default() };
        pages.push(Task { name, invocation }, stager)?;
        step.tasks += 1;
    }
    step.pages = pages.finish(stager)?;
    Ok(step.tasks)
}

fn check_empty(folder: &Path) -> Result<()> {
    let shown = folder.display();
    let help = format!("help: remove it, or give {} another folder", JobOption("output"));
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(Some(_)) => refuse!(Invalid, "the output folder {shown} is not empty\n{help}"),
        Err(error) if error.kind() != io::ErrorKind::NotFound || folder.as_os_str().is_empty() => {
            refuse!(Invalid, "{folder:?} cannot be the output folder: {error}\n{help}")
        }
        _ => Ok(()),
    }
}
