//! The `mapreduce` command, which makes a [`MapReduceSpec`] of its flags and runs it.

use std::path::{Path, PathBuf};

use clap::{Arg, builder::Resettable};
use creel_client::{CheckedMapReduce, Client, CollectOptions, Destination, MapReduceSpec};
use creel_client::{OptionValues, ProgramSpec, Show};
use creel_model::{Result, bounds, refuse, units::Size};

use creel_python::Python;

use crate::{cache, cluster::Profile, console, options::JobFlags, run, terminal};

const HEADING: &str = "MapReduce";

pub const EXAMPLES: &str = "\
A line's key is what comes before its first tab, or the whole line. The result is DIR/part-00000
and onwards.

Examples:
  creel mapreduce --mapper split-words.wasm --reducer sum.wasm --input 'books/*.txt' --output counts
  creel mapreduce --total-order --input logs.gz --output sorted --reducers 8";

/// The options of `run` that mean nothing here.
const ONLY_FOR_RUN: [&str; 10] = [
    "stdin",
    "stdout",
    "stderr",
    "array",
    "each-line",
    "each-file",
    "colsep",
    "tag",
    "max-fails",
    "master",
];

#[derive(clap::Args)]
#[command(mut_args = adapt)]
pub struct MapReduceArgs {
    /// Check the options and list the inputs, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    own: MapReduceFlags,
    #[command(flatten)]
    shared: JobFlags,
}

/// The flags that only `mapreduce` has.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = HEADING)]
struct MapReduceFlags {
    /// Reads lines, and prints KEY<TAB>VALUE lines [default: lines pass through]
    #[arg(long, value_name = "PROGRAM")]
    mapper: Option<PathBuf>,
    /// An argument for the mapper
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "mapper")]
    mapper_arg: Vec<String>,
    /// Reads one map's lines sorted by key, and prints fewer in their place
    #[arg(long, value_name = "PROGRAM")]
    combiner: Option<PathBuf>,
    /// An argument for the combiner [default: the reducer's, if it is the same program]
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "combiner")]
    combiner_arg: Vec<String>,
    /// Reads its share of the lines sorted by key, and prints a part [default: lines pass through]
    #[arg(long, value_name = "PROGRAM")]
    reducer: Option<PathBuf>,
    /// An argument for the reducer
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "reducer")]
    reducer_arg: Vec<String>,
    /// How many parts to make; with 0, each map's output is one, unsorted [default: one for each
    /// 256MiB of input]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(bounds::PARTITIONS)))]
    reducers: Option<u32>,
    /// Give the reducers ranges of keys, so that the parts are in order too
    #[arg(long)]
    total_order: bool,
    /// How much input each map reads [default: 4MiB to 32MiB, by the input's size]
    #[arg(long, value_name = "SIZE")]
    split_size: Option<Size>,
    /// A file or folder for every program, at DEST if given
    #[arg(long, value_name = "SRC[:DEST]")]
    file: Vec<String>,
}

impl MapReduceFlags {
    /// Here `--input` and `--output` name the data and the result. What `run` calls an input of the
    /// tasks is `--file`.
    fn into_spec(self, mut options: OptionValues) -> Result<MapReduceSpec> {
        let Ok([output]) = <[_; 1]>::try_from(options.take("output")) else {
            refuse!(Invalid, "`--output` names one folder");
        };
        let inputs = options.take("input");
        options.set("input", self.file);
        let program = |path: Option<PathBuf>, args| {
            path.map(|path| ProgramSpec { path, interpreter: None, args })
        };
        Ok(MapReduceSpec {
            job: options.to_spec()?,
            inputs,
            output,
            mapper: program(self.mapper, self.mapper_arg),
            combiner: program(self.combiner, self.combiner_arg),
            reducer: program(self.reducer, self.reducer_arg),
            reducers: self.reducers,
            total_order: self.total_order,
            split_size: self.split_size.map(|size| size.0),
        })
    }
}

/// Fits one of `run`'s options to this command.
fn adapt(arg: Arg) -> Arg {
    let own = |arg: Arg| arg.required(true).help_heading(HEADING).display_order(0);
    match arg.get_id().as_str() {
        "input" => own(arg).num_args(1..).value_name("FILES").help(
            "A file, folder, pattern or s3:// URL; gzip, bzip2, xz, zstd and lz4 are decompressed",
        ),
        "output" => own(arg).value_name("DIR").help("The folder for the result, new or empty"),
        "max-running" => arg.help_heading("Limits for each task"),
        id if ONLY_FOR_RUN.contains(&id) => {
            arg.hide(true).help(Resettable::Reset).conflicts_with("output")
        }
        _ => arg,
    }
}

impl MapReduceArgs {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        let mut spec = self.own.into_spec(self.shared.0)?;
        Python::Cached(&cache::python()).attach_to_mapreduce(&mut spec)?;
        let checked = CheckedMapReduce::new(&spec)?;
        let inputs = &checked.inputs;
        if self.dry_run {
            terminal::say(format!("it would upload {}, and read:", Size(inputs.local_bytes)));
            let mut names = inputs.files.iter().chain(&inputs.urls);
            return names.try_for_each(|name| terminal::print(terminal::escaped(name))).map(|()| 0);
        }
        let files = Some(Destination::open(Path::new(""), true)?);
        let options = CollectOptions {
            follow: true,
            stdout: Show::Never,
            stderr: Show::Once,
            files,
            journal: None,
        };
        run::run_to_end(profile, options, async |client: &Client| {
            let bar = console::upload_bar(checked.inputs.local_bytes);
            let prepared = checked.prepare(client, &|read| bar.set_position(read)).await;
            bar.finish_and_clear();
            prepared
        })
    }
}
