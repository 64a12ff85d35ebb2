//! The commands, in the order that help shows them, and which module carries each out.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use creel_model::{Context, Result, units::Span};

use crate::{
    admin, apps, cluster::Profile, daemons, overview, results, run, runtime::block_on, simulate,
    starter, terminal,
};
use crate::{credentials, secrets, stored_results, top, web};

const EXAMPLES: &str = "\
Examples:
  creel run hello.wasm world                       Run a program; no cluster is needed
  creel run --array 1-1000 sim.wasm --seed {}      Run it once for each number
  creel up --dir state                             Start a cluster on this machine
  creel --profile state/admin.toml submit job.toml Leave a job with that cluster";

/// Runs WebAssembly programs on a cluster, or on this machine as if it were one
#[derive(Parser)]
#[command(name = "creel", bin_name = "creel", version, after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    /// Which cluster to use, and as whom [default: $CREEL_PROFILE, else creel/profile.toml in your
    /// configuration folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program, an array, a master or a job file, and bring back its results
    #[command(after_help = run::RUN_EXAMPLES)]
    Run(Box<run::JobArgs>),
    /// Start the same on a cluster, print its id and return
    #[command(after_help = run::SUBMIT_EXAMPLES)]
    Submit(Box<run::JobArgs>),
    /// Map lines of input, sort them by key, and reduce them
    #[command(after_help = crate::mapreduce::EXAMPLES)]
    Mapreduce(Box<crate::mapreduce::MapReduceArgs>),
    /// Wait for an application to end, and exit as `run` would
    Wait(run::Wait),
    /// Run the failed and unfinished items of an application again, and wait for them
    #[command(after_help = "Example:\n  creel retry ID --memory 2GiB && creel fetch ID")]
    Retry(Box<crate::retry::Retry>),
    /// Print an application's standard output, write its outputs under the current folder, and exit
    /// as `wait` would
    Fetch(results::Fetch),
    #[command(flatten)]
    Other(Box<Other>),
    #[command(subcommand, hide = true)]
    Internal(Internal),
}

/// The commands whose exit code says only whether they worked.
#[derive(Subcommand)]
pub enum Other {
    /// Show what an application or one of its tasks has printed
    Logs(results::Logs),
    #[command(flatten)]
    Apps(apps::AppCommand),
    #[command(flatten)]
    Overview(overview::OverviewCommand),
    /// Watch the cluster, its queues and its live applications
    Top(top::Top),
    /// Print a link that signs you in to the web UI, once
    Ui,
    #[command(flatten)]
    Daemon(Box<daemons::Command>),
    /// Join a cluster as a user: make a key here, and write the profile
    Login(credentials::Login),
    /// Administer the cluster
    #[command(subcommand)]
    Admin(admin::Admin),
    /// Manage delegation tokens, which stand for you over HTTP
    #[command(subcommand)]
    Token(credentials::Token),
    /// Keep keys and passwords for your tasks, outside any job
    #[command(
        subcommand,
        after_help = "Example:\n  creel secret set API_KEY < key.txt\n  creel run --secret API_KEY fetch.py"
    )]
    Secret(secrets::Secret),
    /// Measure or clear the results that `--cache` has stored
    #[command(subcommand)]
    Cache(stored_results::CacheCommand),
    /// Try a configuration on a workload, in simulated time
    #[command(after_help = simulate::EXAMPLE)]
    Simulate(simulate::Simulate),
    /// Start a Rust project for a task or a master
    #[command(after_help = "Example:\n  creel new master sweep")]
    New(starter::New),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(creel completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    #[command(after_help = "Example:\n  creel man ~/.local/share/man/man1")]
    Man { dir: PathBuf },
}

/// The processes that a node or the Python package starts, and a check for the manual.
#[derive(Subcommand)]
pub enum Internal {
    Runner {
        #[arg(long)]
        dir: PathBuf,
        #[arg(long, num_args = 1..)]
        read: Vec<PathBuf>,
        #[arg(long)]
        orphan_limit: Span,
        #[arg(long)]
        min_free_disk: u64,
        /// In milliseconds since the Unix epoch
        #[arg(long)]
        deadline: Option<u64>,
    },
    Compile,
    Service,
    /// Does the work of one job or executor of the Python package.
    Serve,
    /// Parses a command line, and does not carry it out.
    Parse {
        #[arg(last = true)]
        line: Vec<String>,
    },
}

impl Other {
    pub fn run(self, profile: &Profile) -> Result<()> {
        match self {
            Self::Logs(command) => block_on(command.run(profile)),
            Self::Apps(command) => block_on(command.run(profile)),
            Self::Overview(command) => block_on(command.run(profile)),
            Self::Top(top) => block_on(profile.with(async |client| top.run(client).await)),
            Self::Ui => block_on(profile.with(web::print_link)),
            Self::Daemon(command) => command.run(),
            Self::Login(login) => block_on(login.run(profile)),
            Self::Admin(command) => {
                block_on(profile.with(async |client| command.run(client).await))
            }
            Self::Token(command) => {
                block_on(profile.with(async |client| command.run(client).await))
            }
            Self::Secret(command) => command.run(profile),
            Self::Cache(command) => command.run(profile),
            Self::Simulate(simulate) => simulate.run(),
            Self::New(new) => new.run(),
            Self::Man { dir } => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
                .context(|| format!("write to {}", dir.display())),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "creel", &mut script);
                terminal::write_out(&script)
            }
        }
    }
}
