//! The `mapreduce` command, which runs a job whose one step is a MapReduce.

use clap::Arg;
use creel_client::OptionDefinition;
use creel_model::{Result, refuse};

use crate::cluster::Profile;
use crate::options::{FlagSet, JobFlags};
use crate::run::JobRequest;

const HEADING: &str = "MapReduce";

pub const EXAMPLES: &str = "\
A line's key is what comes before its first tab, or the whole line. The result is DIR/part-00000
and onwards.

Examples:
  creel mapreduce --mapper split-words.wasm --reducer sum.wasm --input 'books/*.txt' --output counts
  creel mapreduce --total-order --input logs.gz --output sorted --reducers 8";

/// The options of `run` that mean nothing here, apart from those that list items.
const ONLY_FOR_RUN: [&str; 10] = [
    "stdin",
    "stdout",
    "stderr",
    "param",
    "colsep",
    "tag",
    "unordered",
    "max-fails",
    "master",
    "until",
];

struct ForMapReduce;

impl FlagSet for ForMapReduce {
    fn has(option: &OptionDefinition) -> bool {
        !option.lists_items && !ONLY_FOR_RUN.contains(&option.key)
    }
}

#[derive(clap::Args)]
#[command(mut_args = adapt)]
pub struct MapReduceArgs {
    /// Check the options and list the inputs, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: JobFlags<ForMapReduce>,
}

/// Fits one of a job's options to this command.
fn adapt(arg: Arg) -> Arg {
    let own = |arg: Arg| arg.required(true).help_heading(HEADING).display_order(0);
    match arg.get_id().as_str() {
        "input" => own(arg).num_args(1..).value_name("FILES").help(
            "A file, folder, pattern or s3:// URL; gzip, bzip2, xz, zstd and lz4 are decompressed",
        ),
        "output" => own(arg).value_name("DIR").help("The folder for the result, new or empty"),
        "max-running" => arg.help_heading("Limits for each task"),
        "report" => arg.help_heading("The application"),
        "mapper-arg" => arg.allow_hyphen_values(true).requires("mapper"),
        "combiner-arg" => arg.allow_hyphen_values(true).requires("combiner"),
        "reducer-arg" => arg.allow_hyphen_values(true).requires("reducer"),
        _ => arg,
    }
}

impl MapReduceArgs {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        let mut options = self.flags.0;
        if options.get("output").len() > 1 {
            refuse!(Invalid, "`--output` names one folder");
        }
        options.is_mapreduce = true;
        JobRequest { spec: options.to_spec()?, is_job_file: false, dry_run: self.dry_run }
            .run(profile)
    }
}
