//! `admin usage`: what users and queues have consumed.

use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use creel_client::Client;
use creel_model::units::{GIB, Size, Span};
use creel_model::wire::admin::GetUsage;
use creel_model::{QueueName, Result, Time, Usage, UserName, refusal};

use crate::terminal::{self, row};

#[derive(Args)]
pub struct UsageQuery {
    /// The start, in UTC: 2030-01-31, 2030-01-31T09:00:00Z, or a time ago such as 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Time>,
    /// The end, written the same way
    #[arg(long, value_name = "TIME", value_parser = moment)]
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

fn moment(text: &str) -> Result<Time> {
    let exact = |text: &str| humantime::parse_rfc3339_weak(text).ok().map(Time::from);
    let ago = || std::time::SystemTime::now().checked_sub(text.parse::<Span>().ok()?.0);
    let time = exact(text).or_else(|| exact(&format!("{text}T00:00:00")));
    time.or_else(|| ago().map(Time::from)).ok_or_else(|| {
        refusal!(Invalid, "{text:?} is not a time such as 2030-01-31, 2030-01-31T09:00:00Z or 7d")
    })
}

#[derive(serde::Serialize)]
struct UsageSum {
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<QueueName>,
    #[serde(flatten)]
    usage: Usage,
}

impl UsageQuery {
    pub async fn run(self, client: &Client) -> Result<()> {
        let mut sums = BTreeMap::<_, Usage>::new();
        for row in client.call(GetUsage { from: self.from, to: self.to }).await? {
            let user = (self.by != Some(Grouping::Queue)).then_some(row.user);
            let queue = row.queue.filter(|_| self.by != Some(Grouping::User));
            sums.entry((user, queue)).or_default().add(row.usage);
        }
        let sums = sums.into_iter().map(|((user, queue), usage)| UsageSum { user, queue, usage });
        if self.json {
            return terminal::print_json(&Vec::from_iter(sums));
        }
        let row = |UsageSum { user, queue, usage }| {
            row![
                terminal::or_blank(user),
                terminal::or_blank(queue),
                format!("{:.1}", usage.vcore_seconds),
                format!("{:.1}", usage.memory_seconds / GIB as f64),
                format!("{:.1}", usage.master_vcore_seconds),
                format!("{:.1}", usage.master_memory_seconds / GIB as f64),
                usage.fuel,
                Size(usage.stored_bytes),
            ]
        };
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
        terminal::print_table(headings, sums.map(row))
    }
}
