//! `mapreduce`.

use std::path::Path;

use clap::{Arg, builder::Resettable};
use creel_client::{Client, Destination, Draft, MapReduce, Options, Show, Wants};
use creel_model::{Result, units::Size};

use crate::{cluster::Profile, console, run, terminal};

pub const EXAMPLES: &str = "\
A line's key is what comes before its first tab, or the whole line. The result is DIR/part-00000
and onwards.

Examples:
  creel mapreduce --mapper split-words.wasm --reducer sum.wasm --input 'books/*.txt' --output counts
  creel mapreduce --total-order --input logs.gz --output sorted --reducers 8";

/// The options of `run` that mean nothing here.
const ONLY_FOR_RUN: [&str; 9] =
    ["stdin", "stdout", "stderr", "array", "each_line", "each_file", "colsep", "tag", "max_fails"];

#[derive(clap::Args)]
#[command(mut_args = adapt)]
pub struct Args {
    /// Check the options and list the inputs, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    own: MapReduce,
    #[command(flatten)]
    options: Options,
}

/// Fits one of `run`'s options to this command.
fn adapt(arg: Arg) -> Arg {
    let own = |arg: Arg| arg.required(true).help_heading("MapReduce").display_order(0);
    match arg.get_id().as_str() {
        "input" => own(arg).num_args(1..).value_name("FILES").help(
            "A file, folder, pattern or s3:// URL; gzip, bzip2, xz, zstd and lz4 are decompressed",
        ),
        "output" => own(arg).value_name("DIR").help("The folder for the result, new or empty"),
        "max_running" => arg.help_heading("Limits for each task"),
        id if ONLY_FOR_RUN.contains(&id) => {
            arg.hide(true).help(Resettable::Reset).conflicts_with("output")
        }
        _ => arg,
    }
}

impl Args {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        let draft = Draft::new(self.own, self.options)?;
        let inputs = &draft.inputs;
        if self.dry_run {
            terminal::say(format!("it would upload {}, and read:", Size(inputs.local_bytes)));
            let mut names = inputs.files.iter().chain(&inputs.urls);
            return names.try_for_each(|name| terminal::print(terminal::inert(name))).map(|()| 0);
        }
        let files = Some(Destination::open(Path::new(""), true)?);
        let wants = Wants { follow: true, stdout: Show::Never, stderr: Show::Once, files };
        run::see_through(profile, wants, async |client: &Client| {
            let bar = console::upload_bar(draft.inputs.local_bytes);
            let plan = draft.finish(client, &|read| bar.set_position(read)).await;
            bar.finish_and_clear();
            plan
        })
    }
}
