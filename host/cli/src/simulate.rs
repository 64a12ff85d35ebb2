//! `simulate`: how a configuration would treat a workload.

use std::{path::Path, path::PathBuf};

use creel_api::SimulationJson;
use creel_model::{Result, config::Config, refusal};
use creel_scheduler::simulate::{ReportRow, simulate};

use crate::advice::CommandLine;
use crate::terminal::{self, row};

pub const EXAMPLE: &str = "\
Example:
  creel simulate --config cluster.toml workload.toml

where workload.toml holds:
  [[nodes]]
  count = 4
  cpu = 8

  [[apps]]
  queue = \"etl\"
  tasks = 1000
  duration = \"30s\"";

#[derive(clap::Args)]
pub struct Simulate {
    /// A TOML file of nodes, and of the applications that arrive
    workload: PathBuf,
    /// The cluster's TOML file [default: every setting's default]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Simulate {
    pub fn run(self) -> Result<()> {
        let config = self.config.map(|file| parse_file(&file, Config::parse)).transpose()?;
        let report =
            parse_file(&self.workload, |text| simulate(&config.unwrap_or_default(), text))?;
        if self.json {
            return terminal::print_json(&SimulationJson::new(report, &CommandLine));
        }
        let seconds = |seconds: f64| format!("{seconds:.1}s");
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        let row = |queue: &ReportRow| {
            row![
                queue.name,
                queue.applications,
                queue.tasks,
                seconds(queue.mean_wait),
                seconds(queue.p95_wait),
                seconds(queue.max_wait),
                percent(queue.mean_share),
                percent(queue.peak_share),
                queue.preempted,
                queue.pauses,
            ]
        };
        let headings = [
            "QUEUE",
            "APPS",
            "TASKS",
            "MEAN WAIT",
            "P95 WAIT",
            "MAX WAIT",
            "MEAN SHARE",
            "PEAK SHARE",
            "PREEMPTED",
            "PAUSES",
        ];
        terminal::print_table(headings, report.queues.iter().map(row))?;
        if report.users.len() > 1 {
            let mut headings = headings;
            headings[0] = "USER";
            terminal::print("")?;
            terminal::print_table(headings, report.users.iter().map(row))?;
        }
        report.problems.iter().for_each(terminal::say);
        terminal::print(format!("\nThe workload took {}.", seconds(report.seconds)))
    }
}

fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = creel_os::read_text(path)?;
    parse(&text).map_err(|refusal| refusal!(Invalid, "{}: {refusal}", path.display()))
}
