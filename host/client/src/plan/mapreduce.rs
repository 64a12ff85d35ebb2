//! From the options of `creel mapreduce` to a job. It is planned in two halves, since its splits
//! are known only once they are uploaded.

use std::path::{Path, PathBuf};
use std::{fs, io};

use creel_model::units::{MIB, Size};
use creel_model::{Feed, Invocation, JobKind, Keep, Result, Shuffle, Step, Task, TaskName};
use creel_model::{bounds, refuse};

use super::locate::{Locator, check_writable};
use super::stage::{Pager, Stage};
use super::{Options, Piped, Plan, Request, Stdin, StepRequest, program};
use crate::splits::{Inputs, Piece};
use crate::{Client, part_name};

const HEADING: &str = "MapReduce";
/// By default there is a reducer for each so much input.
const BYTES_PER_REDUCER: u64 = 256 * MIB;

/// What `creel mapreduce` takes beside [`Options`], whose `input` and `output` are its own.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = HEADING)]
pub struct MapReduce {
    /// Reads lines, and prints KEY<TAB>VALUE lines [default: lines pass through]
    #[arg(long, value_name = "PROGRAM")]
    pub mapper: Option<PathBuf>,
    /// An argument for the mapper
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "mapper")]
    pub mapper_arg: Vec<String>,
    /// Reads one map's lines sorted by key, and prints fewer in their place
    #[arg(long, value_name = "PROGRAM")]
    pub combiner: Option<PathBuf>,
    /// An argument for the combiner [default: the reducer's, if it is the same program]
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "combiner")]
    pub combiner_arg: Vec<String>,
    /// Reads its share of the lines sorted by key, and prints a part [default: lines pass through]
    #[arg(long, value_name = "PROGRAM")]
    pub reducer: Option<PathBuf>,
    /// An argument for the reducer
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "reducer")]
    pub reducer_arg: Vec<String>,
    /// How many parts to make; with 0, each map's output is one, unsorted [default: one for each
    /// 256MiB of input]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(bounds::PARTITIONS)))]
    pub reducers: Option<u32>,
    /// Give the reducers ranges of keys, so that the parts are in order too
    #[arg(long)]
    pub total_order: bool,
    /// How much input each map reads [default: 4MiB to 32MiB, by the input's size]
    #[arg(long, value_name = "SIZE")]
    pub split_size: Option<Size>,
    /// A file or folder for every program, at DEST if given
    #[arg(long, value_name = "SRC[:DEST]")]
    pub file: Vec<String>,
}

/// A MapReduce whose options and local files have been checked.
pub struct Draft {
    pub inputs: Inputs,
    plan: Plan,
    keep: Keep,
    reducers: Option<u32>,
    output: String,
}

impl Draft {
    /// This blocks.
    pub fn new(own: MapReduce, mut options: Options) -> Result<Self> {
        let Ok([output]) = <[_; 1]>::try_from(std::mem::take(&mut options.output)) else {
            refuse!(Invalid, "`--output` names one folder");
        };
        check_empty(Path::new(&output))?;
        check_writable(&Locator::new(Path::new("")).locate(&output), &output)?;
        let patterns = std::mem::replace(&mut options.input, own.file.clone());
        let inputs = Inputs::find(patterns, own.split_size)?;
        if own.reducers == Some(0)
            && (own.reducer.is_some() || own.combiner.is_some() || own.total_order)
        {
            refuse!(
                Invalid,
                "`--reducers 0` leaves no place for `--reducer`, `--combiner` or `--total-order`"
            );
        }
        if own.mapper.is_none() {
            options.name.get_or_insert_with(|| "mapreduce".into());
        }
        let mut plan = Plan::of_kind(
            JobKind::MapReduce,
            &own.request(options),
            Stdin { source: &mut io::empty(), piped: Piped::Nothing },
        )?;
        let combiner = own.combiner(&mut plan)?;
        let keep = Keep { partitions: 1, boundaries: own.total_order.then(Vec::new), combiner };
        Ok(Self { inputs, plan, keep, reducers: own.reducers, output })
    }

    /// Uploads the input, and tells `progress` how much of [`Inputs::local_bytes`] has been read.
    pub async fn finish(
        self,
        client: &Client,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<Plan> {
        let Self { inputs, mut plan, keep, reducers, output } = self;
        let visibility = plan.job.steps[0].template.program.visibility;
        let pieces = client.split(inputs, plan.job.queue.clone(), visibility, progress).await?;
        plan.stored = pieces.iter().filter_map(Piece::blob).map(|blob| blob.hash).collect();
        let by_size = pieces.iter().map(Piece::size).sum::<u64>().div_ceil(BYTES_PER_REDUCER);
        let partitions = reducers.unwrap_or(by_size.clamp(1, bounds::PARTITIONS.into()) as u32);

        let (mut stage, steps) = (Stage::default(), &mut plan.job.steps);
        let maps = pieces.into_iter().map(|piece| (piece.label, Some(piece.feed)));
        let first_reduce = fill(&mut steps[0], 0, maps, &mut stage)?;
        if partitions == 0 {
            steps.truncate(1);
        } else {
            steps[0].template.shuffle = Some(Shuffle::Keep(Keep { partitions, ..keep }).into());
            let reduces = (0..partitions.into()).map(|number| (part_name(number), None));
            fill(&mut steps[1], first_reduce, reduces, &mut stage)?;
        }
        if let Some(last) = steps.last_mut() {
            last.delivery.stdout = Some(output);
        }
        plan.blobs.append(&mut stage.blobs);
        Ok(plan)
    }
}

impl MapReduce {
    fn request(&self, application: Options) -> Request {
        let step = |name: &str, after: &[u32], program: &Option<PathBuf>, args: &[String]| {
            let options =
                Options { program: program.clone(), args: args.into(), ..application.clone() };
            StepRequest { name: name.into(), after: after.into(), options }
        };
        let steps = vec![
            step("map", &[], &self.mapper, &self.mapper_arg),
            step("reduce", &[0], &self.reducer, &self.reducer_arg),
        ];
        Request { steps, ..Request::new(application) }
    }

    fn combiner(&self, plan: &mut Plan) -> Result<Option<(creel_model::Program, Vec<String>)>> {
        let Some(path) = &self.combiner else { return Ok(None) };
        let (mut stage, visibility) =
            (Stage::default(), plan.job.steps[0].template.program.visibility);
        let (program, _) = program::stage(path, visibility, &mut stage)?;
        plan.blobs.append(&mut stage.blobs);
        let is_reducer = self.combiner == self.reducer && self.combiner_arg.is_empty();
        Ok(Some((program, if is_reducer { &self.reducer_arg } else { &self.combiner_arg }.clone())))
    }
}

/// Gives a step its tasks, and returns how many they are.
fn fill(
    step: &mut Step,
    first_id: u64,
    tasks: impl Iterator<Item = (String, Option<Feed>)>,
    stage: &mut Stage,
) -> Result<u64> {
    let mut pager = Pager::default();
    for (item, feed) in tasks {
        let (id, index) = (first_id + step.tasks, step.tasks + 1);
        let invocation = Invocation { feed: feed.map(Box::new), ..Invocation::default() };
        pager.push(Task { name: TaskName { id, index, item }, invocation }, stage)?;
        step.tasks += 1;
    }
    step.pages = pager.finish(stage)?;
    Ok(step.tasks)
}

fn check_empty(folder: &Path) -> Result<()> {
    let (shown, help) = (folder.display(), "help: remove it, or give `--output` another folder");
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(Some(_)) => refuse!(Invalid, "the output folder {shown} is not empty\n{help}"),
        Err(error) if error.kind() != io::ErrorKind::NotFound || folder.as_os_str().is_empty() => {
            refuse!(Invalid, "{folder:?} cannot be the output folder: {error}\n{help}")
        }
        _ => Ok(()),
    }
}
