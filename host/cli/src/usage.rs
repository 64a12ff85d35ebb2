//! `admin usage`: what users and queues have consumed.

use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use creel_api::UsageSumJson;
use creel_client::Client;
use creel_model::units::{GIB, Size, Span};
use creel_model::wire::admin::GetUsage;
use creel_model::{QueueName, Result, Time, Usage, UserName, refusal};

use crate::terminal::{self, row};

/// The table shows this in place of a queue, for uploads that no application names.
const UPLOADS: &str = "(uploads)";

#[derive(Args)]
pub struct UsageQuery {
    /// The start, in UTC: 2030-01-31, 2030-01-31T09:00:00Z, or a time ago such as 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Time>,
    /// The end, written the same way
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Time>,
    /// Sum by this alone [default: by both]
    #[arg(long)]
    by: Option<Grouping>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Grouping {
    User,
    Queue,
}

fn parse_time(text: &str) -> Result<Time> {
    let exact = |text: &str| humantime::parse_rfc3339_weak(text).ok().map(Time::from);
    let ago = || std::time::SystemTime::now().checked_sub(text.parse::<Span>().ok()?.0);
    let time = exact(text).or_else(|| exact(&format!("{text}T00:00:00")));
    time.or_else(|| ago().map(Time::from)).ok_or_else(|| {
        refusal!(Invalid, "{text:?} is not a time such as 2030-01-31, 2030-01-31T09:00:00Z or 7d")
    })
}

/// Usage, summed by user and queue. The part of the key that is not summed by is `None`, and so is
/// the queue of uploads that no application names.
type UsageSums = BTreeMap<(Option<UserName>, Option<QueueName>), Usage>;

impl UsageQuery {
    pub async fn run(self, client: &Client) -> Result<()> {
        let by_user = self.by != Some(Grouping::Queue);
        let by_queue = self.by != Some(Grouping::User);
        let mut sums = UsageSums::new();
        for row in client.call(GetUsage { from: self.from, to: self.to }).await? {
            let key = (by_user.then_some(row.user), row.queue.filter(|_| by_queue));
            sums.entry(key).or_default().add(row.usage);
        }
        if !self.json {
            return print_sums(&sums, by_queue);
        }
        let sums = sums.into_iter().map(|((user, queue), sum)| UsageSumJson::new(user, queue, sum));
        terminal::print_json(&Vec::from_iter(sums))
    }
}

fn print_sums(sums: &UsageSums, by_queue: bool) -> Result<()> {
    let no_queue = if by_queue { UPLOADS } else { "" };
    let rows = sums.iter().map(|((user, queue), usage)| {
        row![
            terminal::or_blank(user.as_ref()),
            queue.as_ref().map_or(no_queue, QueueName::as_str),
            format!("{:.1}", usage.vcore_seconds),
            format!("{:.1}", usage.memory_seconds / GIB as f64),
            format!("{:.1}", usage.master_vcore_seconds),
            format!("{:.1}", usage.master_memory_seconds / GIB as f64),
            usage.fuel,
            Size(usage.stored_bytes),
        ]
    });
    let headings = [
        "USER",
        "QUEUE",
        "VCORE-SECONDS",
        "GIB-SECONDS",
        "MASTER VCORE-S",
        "MASTER GIB-S",
        "FUEL",
        "STORED",
    ];
    terminal::print_table(headings, rows)?;
    if by_queue && sums.keys().any(|(_, queue)| queue.is_none()) {
        terminal::print(format!("\n{UPLOADS} stands for uploads that no application names."))?;
    }
    Ok(())
}
