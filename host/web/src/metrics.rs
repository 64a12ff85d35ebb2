//! Every metric, in Prometheus's text format. This module is handed the values and knows no HTTP.
//!
//! The daemons keep their own counts, so each scrape fills a new registry with constant values.

use std::fmt::{self, Display};
use std::fs;

use creel_manager::ClusterSnapshot;
use creel_model::{NodeState, PoolStatus, QueueStatus, Resource, wire::ManagerRole};
use creel_node::Reading;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use crate::VERSION;

/// The metrics for one scrape. The registry adds `_total` to the name of each counter.
#[derive(Default)]
pub struct MetricsPage(Registry);

impl MetricsPage {
    pub fn of_process() -> Self {
        let mut page = Self::default();
        page.gauges("creel_build_info", "The version of Creel", "version", [(VERSION, 1)]);
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        page.0.register(
            "process_cpu_seconds",
            "CPU time of the daemon",
            ConstCounter::new(seconds),
        );
        if let Some(bytes) = resident_bytes() {
            page.gauge("process_resident_memory_bytes", "Memory of the daemon", bytes);
        }
        page
    }

    pub fn add_manager(&mut self, standing: &ManagerRole) {
        let is_active = standing.active.is_some();
        self.gauge("creel_manager_active", "Whether this manager is the active one", is_active);
        self.gauge("creel_manager_voters", "Managers that vote", standing.managers.len() as u64);
    }

    pub fn add_cluster(&mut self, cluster: &ClusterSnapshot) {
        let states = [
            ("running", NodeState::Running),
            ("unhealthy", NodeState::Unhealthy),
            ("draining", NodeState::Draining),
            ("decommissioned", NodeState::Decommissioned),
            ("lost", NodeState::Lost),
        ];
        let nodes = states.map(|(word, state)| (word, cluster.nodes_in(state).count() as u64));
        self.gauges("creel_nodes", "Nodes by state", "state", nodes);
        self.resource(
            "creel_capacity",
            "offered by running nodes, or in use on others",
            cluster.capacity(),
        );
        self.resource("creel_used", "held by containers", cluster.sum(|queue| queue.used));
        self.resource("creel_demand", "asked for, not granted", cluster.sum(|queue| queue.demand));
        self.gauge("creel_containers", "Containers, masters included", cluster.containers());
        let paused = cluster.sum(|queue| queue.paused_containers);
        self.gauge("creel_containers_paused", "Containers that have lent out their vcores", paused);
        self.gauge("creel_blob_store_up", "Whether the blob store answers", !cluster.is_store_away);
        let live = [
            ("accepted", cluster.sum(|queue| queue.waiting_apps)),
            ("running", cluster.sum(|queue| queue.running_apps)),
        ];
        self.gauges("creel_applications", "Applications that have not ended", "state", live);

        let all = cluster.totals;
        self.counter("creel_containers_granted", "Containers granted", all.containers_granted);
        self.counter("creel_applications_submitted", "Applications admitted", all.submitted);
        let ended = [("succeeded", all.succeeded), ("failed", all.failed), ("killed", all.killed)];
        self.counters("creel_applications_ended", "Applications ended", "state", ended);
        let tasks = [("succeeded", all.tasks_succeeded), ("failed", all.tasks_failed)];
        self.counters("creel_tasks", "Tasks finished", "state", tasks);
    }

    pub fn add_queues(&mut self, queues: &[QueueStatus]) {
        let mut amounts = |name, what, part: fn(&QueueStatus) -> Resource| {
            let amount = |queue: &QueueStatus| (label("queue", &queue.name), part(queue));
            self.resources(name, what, &Vec::from_iter(queues.iter().map(amount)));
        };
        amounts("creel_queue_guarantee", "promised to a queue", |queue| queue.guarantee);
        amounts("creel_queue_limit", "that a queue may hold", |queue| queue.limit);
        amounts("creel_queue_used", "held by a queue", |queue| queue.used);
        amounts("creel_queue_demand", "that a queue waits for", |queue| queue.demand);
        let running = queues.iter().map(|queue| (&queue.name, queue.running_apps));
        self.gauges("creel_queue_running_applications", "Applications that run", "queue", running);
        let waiting = queues.iter().map(|queue| (&queue.name, queue.waiting_apps));
        self.gauges("creel_queue_waiting_applications", "Applications that wait", "queue", waiting);
    }

    pub fn add_pools(&mut self, pools: &[PoolStatus]) {
        let each =
            |figure: fn(&PoolStatus) -> u64| pools.iter().map(move |it| (&it.name, figure(it)));
        let mut gauges = |name, help, figure| self.gauges(name, help, "pool", each(figure));
        gauges("creel_pool_nodes", "Nodes that have joined", |it| it.nodes.len() as u64);
        gauges("creel_pool_pending", "Nodes yet to join", |it| it.pending.len() as u64);
        gauges("creel_pool_stopping", "Nodes being stopped", |it| it.stopping.len() as u64);
        gauges("creel_pool_max_nodes", "The most nodes allowed", |it| it.max_nodes.into());
        self.counters(
            "creel_pool_failures",
            "Failed starts and stops",
            "pool",
            each(|it| it.failures),
        );
    }

    pub fn add_node(&mut self, node: &Reading) {
        let Reading { registered, vitals, capacity, used, containers } = node;
        self.gauge("creel_node_registered", "Whether it is in touch with the manager", *registered);
        let is_healthy = vitals.unhealthy.is_none();
        self.gauge("creel_node_healthy", "Whether its health checks pass", is_healthy);
        self.resource("creel_node_capacity", "offered by this node", *capacity);
        self.resource("creel_node_used", "held on this node", *used);
        self.gauge(
            "creel_node_containers",
            "Containers here, masters included",
            *containers as u64,
        );
        self.gauge("creel_node_cache_bytes", "Size of its cache", vitals.cache_bytes);
        self.gauge("creel_node_cache_files", "Files in its cache", vitals.cache_files);
        self.counter("creel_node_cache_hits", "Files found in its cache", vitals.cache_hits);
        self.counter("creel_node_fetches", "Files fetched", vitals.fetches);
        self.counter("creel_node_compilations", "Programs compiled", vitals.compilations);
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.0).expect("writing to a string cannot fail");
        text
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        self.0.register(name, help, ConstGauge::new(value.into()));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    /// Adds a gauge that has a value for each text of the label `key`.
    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        key: &'static str,
        values: impl IntoIterator<Item = (impl Display, u64)>,
    ) {
        let series =
            values.into_iter().map(|(text, value)| (label(key, text), ConstGauge::new(value)));
        self.0.register(name, help, ConstFamily(MetricType::Gauge, series.collect()));
    }

    /// Adds a counter that has a value for each text of the label `key`.
    fn counters(
        &mut self,
        name: &str,
        help: &str,
        key: &'static str,
        values: impl IntoIterator<Item = (impl Display, u64)>,
    ) {
        let series =
            values.into_iter().map(|(text, value)| (label(key, text), ConstCounter::new(value)));
        self.0.register(name, help, ConstFamily(MetricType::Counter, series.collect()));
    }

    fn resource(&mut self, name: &str, what: &str, amount: Resource) {
        self.resources(name, what, &[(Labels::new(), amount)]);
    }

    /// Adds three gauges whose names start with `name`: one each for vcores, memory and disk.
    fn resources(&mut self, name: &str, what: &str, amounts: &[(Labels, Resource)]) {
        let mut add = |unit, noun, gauge: fn(Resource) -> AmountGauge| {
            let series = amounts.iter().map(|(labels, amount)| (labels.clone(), gauge(*amount)));
            let family = ConstFamily(MetricType::Gauge, series.collect());
            self.0.register(format!("{name}_{unit}"), format!("{noun} {what}"), family);
        };
        add("vcores", "Vcores", |amount| match amount.millicores % 1000 {
            0 => AmountGauge::Whole(amount.millicores / 1000),
            _ => AmountGauge::Fraction(amount.millicores as f64 / 1000.0),
        });
        add("memory_bytes", "Memory", |amount| AmountGauge::Whole(amount.memory));
        add("disk_bytes", "Disk", |amount| AmountGauge::Whole(amount.disk));
    }
}

type Labels = Vec<(&'static str, String)>;

fn label(key: &'static str, text: impl Display) -> Labels {
    vec![(key, text.to_string())]
}

/// A metric with a constant value for each set of labels, which are written in the order given.
#[derive(Debug)]
struct ConstFamily<Metric>(MetricType, Vec<(Labels, Metric)>);

impl<Metric: EncodeMetric> EncodeMetric for ConstFamily<Metric> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.1.iter().try_for_each(|(labels, value)| value.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        self.0
    }
}

/// A gauge that writes a whole number as `2`, where a floating-point one would write `2.0`.
#[derive(Debug)]
enum AmountGauge {
    Whole(u64),
    Fraction(f64),
}

impl EncodeMetric for AmountGauge {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match self {
            Self::Whole(value) => encoder.encode_gauge(value),
            Self::Fraction(value) => encoder.encode_gauge(value),
        }
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

fn resident_bytes() -> Option<u64> {
    let sizes = fs::read_to_string("/proc/self/statm").ok()?;
    Some(sizes.split(' ').nth(1)?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_text_cannot_end_its_quotes_or_its_line() {
        let mut page = MetricsPage::default();
        page.counters("tasks", "Tasks", "queue", [("zoë\"} 1\nforged \\", 2)]);
        let expected = r#"# HELP tasks_total Tasks.
# TYPE tasks_total counter
tasks_total{queue="zoë\"} 1\nforged \\"} 2
"#;
        assert_eq!(page.encode(), expected);
    }

    #[test]
    fn a_resource_is_three_gauges_in_vcores_and_bytes() {
        let mut page = MetricsPage::default();
        page.resource("used", "held", Resource { millicores: 1500, memory: 64, disk: 0 });
        let text = page.encode();
        let values = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
        assert_eq!(values, ["used_vcores 1.5", "used_memory_bytes 64", "used_disk_bytes 0"]);
    }
}
