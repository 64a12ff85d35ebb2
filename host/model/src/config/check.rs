//! Finds the values in a configuration that are well formed and yet impossible.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{Amount, Config, Percent, Placement, PoolConfig, QueueConfig, nearest, refuse_key};
use crate::{PoolName, QueueName, Resource, Result, bounds};

const WEIGHTS: RangeInclusive<f64> = 0.001..=1_000_000.0;
const UNBOUNDED: Resource = Resource { millicores: u64::MAX, memory: u64::MAX, disk: u64::MAX };

/// A key, and what is wrong with its value.
type Fault = (&'static str, String);

pub(super) fn check(config: &Config, text: &str) -> Result<()> {
    if let Some((section, key)) = first_zero(config) {
        return Err(refuse_key(text, &[section, key], &format!("`{key}` must be more than zero")));
    }
    let at = |section, entry: &str, (key, cause): Fault| {
        refuse_key(text, &[section, entry, key], &cause)
    };
    let mut promised = BTreeMap::new();
    for (name, queue) in &config.queues {
        check_queue(queue)
            .and_then(|()| {
                check_guarantee(config, name, promised.entry(name.parent()).or_default())
            })
            .map_err(|fault| at("queues", name.as_str(), fault))?;
    }
    for (index, rule) in config.placement.iter().enumerate() {
        check_rule(config, rule)
            .map_err(|cause| at("placement", &index.to_string(), ("queue", cause)))?;
    }
    for (name, pool) in &config.pools {
        check_pool(name, pool).map_err(|fault| at("pools", name.as_str(), fault))?;
    }
    let known = |url: &String| ["file:///", "s3://"].iter().any(|start| url.starts_with(start));
    if !config.storage.url.iter().all(known) {
        let cause = "the storage URL must look like file:///shared/creel or s3://bucket/creel";
        return Err(refuse_key(text, &["storage", "url"], cause));
    }
    Ok(())
}

impl Config {
    /// Refuses an `allow-s3` that covers the cluster's own blobs. Only a file that is about to be
    /// applied is checked, since a configuration that was stored earlier must still load.
    pub fn check_exposure(&self, text: &str) -> Result<()> {
        for (name, queue) in &self.queues {
            let mut prefixes = queue.allow_s3.iter().flatten();
            if let Some(prefix) = prefixes.find(|prefix| self.storage.is_exposed_by(prefix)) {
                let cause = format!(
                    "{prefix} covers the cluster's own blobs, so users could read one another's files\n\
                     help: allow a folder beside `storage.url`, or keep the blobs in another bucket"
                );
                return Err(refuse_key(text, &["queues", name.as_str(), "allow-s3"], &cause));
            }
        }
        Ok(())
    }
}

fn first_zero(config: &Config) -> Option<(&'static str, &'static str)> {
    let Config { timing, limits, scheduler, .. } = config;
    let spans = [
        ("scheduler", "turn", scheduler.turn),
        ("timing", "node-expiry", timing.node_expiry),
        ("timing", "master-expiry", timing.master_expiry),
        ("timing", "container-expiry", timing.container_expiry),
        ("timing", "preemption-grace", timing.preemption_grace),
        ("timing", "attempt-window", timing.attempt_window),
        ("timing", "key-roll", timing.key_roll),
        ("timing", "certificate-life", timing.certificate_life),
        ("timing", "retention", timing.retention),
    ];
    let counts = [
        ("limits", "stored-bytes", limits.stored_bytes.0),
        ("limits", "active-applications", limits.active_applications),
        ("limits", "retained-applications", limits.retained_applications),
        ("limits", "journal-bytes", limits.journal_bytes.0),
        ("limits", "master-attempts", limits.master_attempts.into()),
    ];
    let spans = spans.map(|(section, key, span)| (section, key, span.0.as_millis() == 0));
    let counts = counts.map(|(section, key, count)| (section, key, count == 0));
    spans.into_iter().chain(counts).find_map(|(section, key, zero)| zero.then_some((section, key)))
}

fn check_queue(queue: &QueueConfig) -> Result<(), Fault> {
    let empty = |amount: Amount| {
        let Resource { millicores, memory, disk } = amount.of(UNBOUNDED);
        [millicores, memory, disk].contains(&0)
    };
    let zeros = [
        ("limit", queue.limit.is_some_and(empty)),
        ("user-limit", queue.user_limit.is_some_and(empty)),
        ("min-user-share", queue.min_user_share == Some(Percent(0))),
        ("max-running-apps", queue.max_running_apps == Some(0)),
        ("max-waiting-apps", queue.max_waiting_apps == Some(0)),
        ("default-fuel", queue.default_fuel.is_some_and(|fuel| fuel.0 == 0)),
        ("max-fuel", queue.max_fuel.is_some_and(|fuel| fuel.0 == 0)),
        ("default-timeout", queue.default_timeout.is_some_and(|span| span.0.is_zero())),
        ("max-timeout", queue.max_timeout.is_some_and(|span| span.0.is_zero())),
    ];
    if let Some((key, _)) = zeros.into_iter().find(|(_, zero)| *zero) {
        let help =
            "help: leave it out for no limit, or close the queue with `creel admin queue stop`";
        return Err((key, format!("`{key}` must be more than zero\n{help}")));
    }
    if queue.weight.is_some_and(|weight| !WEIGHTS.contains(&weight)) {
        let (least, most) = WEIGHTS.into_inner();
        return Err(("weight", format!("a weight must be from {least} to {most}")));
    }
    at_most(("default-fuel", queue.default_fuel), ("max-fuel", queue.max_fuel))?;
    at_most(("default-timeout", queue.default_timeout), ("max-timeout", queue.max_timeout))?;
    let is_prefix = |url: &str| {
        url.strip_prefix("s3://").is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
    };
    if let Some(bad) = queue.allow_s3.iter().flatten().find(|url| !is_prefix(url)) {
        return Err((
            "allow-s3",
            format!("{bad:?} is not s3://BUCKET/PREFIX, like s3://logs/2026"),
        ));
    }
    match queue
        .allow_net
        .iter()
        .flatten()
        .find(|it| !is_address(it) && *it != crate::Permit::ANY_ADDRESS)
    {
        Some(bad) => Err(("allow-net", format!("{bad:?} is not HOST:PORT, like db.example:5432"))),
        None => Ok(()),
    }
}

fn check_pool(name: &PoolName, pool: &PoolConfig) -> Result<(), Fault> {
    if name.as_str().len() > bounds::POOL_NAME_BYTES {
        let most = bounds::POOL_NAME_BYTES;
        return Err(("start", format!("a pool's name may have at most {most} bytes")));
    }
    if pool.start.first().is_none_or(String::is_empty) {
        let help = r#"help: name a program and its arguments, as in ["sbatch", "node.sh"]"#;
        return Err(("start", format!("`start` is empty\n{help}")));
    }
    if pool.max_nodes > bounds::NODES_PER_POOL {
        return Err(("max-nodes", format!("a pool may have {} nodes", bounds::NODES_PER_POOL)));
    }
    let zeros = [
        ("cpu", pool.cpu.0 == 0),
        ("memory", pool.memory.is_some_and(|size| size.0 == 0)),
        ("disk", pool.disk.is_some_and(|size| size.0 == 0)),
        ("idle", pool.idle.0.is_zero()),
        ("start-timeout", pool.start_timeout.0.is_zero()),
        ("join-timeout", pool.join_timeout.0.is_zero()),
    ];
    match zeros.into_iter().find(|(_, zero)| *zero) {
        Some((key, _)) => Err((key, format!("`{key}` must be more than zero"))),
        None => Ok(()),
    }
}

fn at_most<T: Ord + std::fmt::Display>(
    (key, value): (&'static str, Option<T>),
    (bound, most): (&str, Option<T>),
) -> Result<(), Fault> {
    match value.zip(most).filter(|(value, most)| value > most) {
        Some((value, most)) => Err((key, format!("`{key}` is {value}, but `{bound}` is {most}"))),
        None => Ok(()),
    }
}

pub fn is_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
        !host.is_empty() && host.chars().all(allowed) && port.parse::<u16>().is_ok_and(|p| p > 0)
    })
}

/// Adds a queue's guarantee to those of its siblings, and checks that the parent's covers the sum.
/// Percentages and fixed amounts are summed apart.
fn check_guarantee(
    config: &Config,
    name: &QueueName,
    (parts, fixed): &mut (Percent, Resource),
) -> Result<(), Fault> {
    let queue = &config.queues[name];
    let parent = name.parent().and_then(|parent| config.queues.get(&parent)?.guarantee);
    match queue.guarantee {
        Some(Amount::Part(part)) => {
            if let (Some(Amount::Part(limit)), None) = (queue.limit, name.parent()) {
                at_most(("guarantee", Some(part)), ("limit", Some(limit)))?;
            }
            parts.0 += part.0;
            if *parts > Percent::ALL {
                let cause = format!("with `{name}`, sibling queues are guaranteed {parts} in all");
                return Err(("guarantee", cause + "\nhelp: lower them to 100% or less"));
            }
        }
        Some(Amount::Fixed(given)) => {
            let given = given.or(Resource::ZERO);
            let within = |amount: Resource, bound| match bound {
                Some(Amount::Fixed(bound)) => amount.fits_in(bound.or(UNBOUNDED)),
                _ => true,
            };
            *fixed += given;
            if !within(given, queue.limit) {
                return Err(("guarantee", format!("`{name}` is guaranteed more than its limit")));
            }
            if !within(*fixed, parent) {
                let cause =
                    format!("`{name}` and its siblings are guaranteed more than their parent");
                return Err(("guarantee", cause));
            }
        }
        None => {}
    }
    Ok(())
}

fn check_rule(config: &Config, rule: &Placement) -> Result<(), String> {
    let example = rule.queue.replace("{user}", "user").replace("{group}", "group");
    let name: QueueName = example.parse().map_err(|_| {
        format!("{:?} is not a queue's name, such as etl or users/{{user}}", rule.queue)
    })?;
    if example != rule.queue {
        return Ok(());
    }
    if config.queues.keys().any(|other| other.as_str().starts_with(&format!("{name}/"))) {
        return Err(format!("`{name}` holds other queues, so it takes no applications"));
    }
    let implied = config.queues.is_empty() && name.as_str() == "default";
    if rule.create || implied || config.queues.contains_key(&name) {
        return Ok(());
    }
    let best = nearest(name.as_str(), config.queues.keys().map(QueueName::as_str));
    Err(format!(
        "there is no queue `{name}`\nhelp: did you mean `{}`? `create = true` makes it on demand",
        best.unwrap_or("default")
    ))
}
