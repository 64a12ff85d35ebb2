//! Every metric, in Prometheus's text format. It is handed the values and knows no HTTP.

use std::{fmt::Display, fs};

use creel_manager::ClusterSnapshot;
use creel_model::{NodeState, QueueStatus, Resource, wire::Standing};
use creel_node::Reading;
use rustix::time::{ClockId, clock_gettime};

/// The values of labels are fixed words or checked names, so none needs escaping.
pub struct Exposition(pub String);

impl Exposition {
    pub fn of_process() -> Self {
        let mut page = Self(String::new());
        let version = [(env!("CARGO_PKG_VERSION"), 1)];
        page.labelled("creel_build_info", "The version of Creel.", "version", version);
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        page.one("process_cpu_seconds_total", "CPU time of the daemon.", seconds);
        if let Some(bytes) = resident_bytes() {
            page.one("process_resident_memory_bytes", "Memory of the daemon.", bytes);
        }
        page
    }

    pub fn manager(&mut self, standing: &Standing) {
        let active = u8::from(standing.active.is_some());
        self.one("creel_manager_active", "Whether this manager is the active one.", active);
        self.one("creel_manager_voters", "Managers that vote.", standing.managers.len());
    }

    pub fn cluster(&mut self, census: &ClusterSnapshot) {
        use NodeState::*;
        let nodes = [Running, Unhealthy, Draining, Decommissioned, Lost];
        let nodes = nodes.map(|state| (state, census.nodes_in(state).count()));
        self.labelled("creel_nodes", "Nodes by state.", "state", nodes);
        self.resource("creel_capacity", "offered by running nodes", census.capacity());
        self.resource("creel_used", "held by containers", census.sum(|queue| queue.used));
        self.resource("creel_demand", "asked for, not granted", census.sum(|queue| queue.demand));
        self.one("creel_containers", "Containers, masters included.", census.containers());
        let paused = census.sum(|queue| queue.paused_containers);
        self.one("creel_containers_paused", "Containers that have lent out their vcores.", paused);
        self.one(
            "creel_blob_store_up",
            "Whether the blob store answers.",
            u8::from(!census.is_store_away),
        );
        let live = [
            ("accepted", census.sum(|queue| queue.waiting_apps)),
            ("running", census.sum(|queue| queue.running_apps)),
        ];
        self.labelled("creel_applications", "Applications that have not ended.", "state", live);

        let all = census.totals;
        self.one("creel_containers_granted_total", "Containers granted.", all.containers_granted);
        self.one("creel_applications_submitted_total", "Applications admitted.", all.submitted);
        let ended = [("succeeded", all.succeeded), ("failed", all.failed), ("killed", all.killed)];
        self.labelled("creel_applications_ended_total", "Applications ended.", "state", ended);
        let tasks = [("succeeded", all.tasks_succeeded), ("failed", all.tasks_failed)];
        self.labelled("creel_tasks_total", "Tasks finished.", "state", tasks);
    }

    pub fn queues(&mut self, queues: &[QueueStatus]) {
        let mut amounts = |name, what, part: fn(&QueueStatus) -> Resource| {
            let amount = |queue: &QueueStatus| (label("queue", &queue.name), part(queue));
            self.resources(name, what, &Vec::from_iter(queues.iter().map(amount)));
        };
        amounts("creel_queue_guarantee", "promised to a queue", |queue| queue.guarantee);
        amounts("creel_queue_limit", "that a queue may hold", |queue| queue.limit);
        amounts("creel_queue_used", "held by a queue", |queue| queue.used);
        amounts("creel_queue_demand", "that a queue waits for", |queue| queue.demand);
        let running = queues.iter().map(|queue| (&queue.name, queue.running_apps));
        self.labelled("creel_queue_running_applications", "Those that run.", "queue", running);
        let waiting = queues.iter().map(|queue| (&queue.name, queue.waiting_apps));
        self.labelled("creel_queue_waiting_applications", "Those that wait.", "queue", waiting);
    }

    pub fn node(&mut self, Reading { registered, vitals, capacity, used, containers }: &Reading) {
        let (registered, healthy) = (u8::from(*registered), u8::from(vitals.unhealthy.is_none()));
        self.one("creel_node_registered", "Whether it is in touch with the manager.", registered);
        self.one("creel_node_healthy", "Whether its health checks pass.", healthy);
        self.resource("creel_node_capacity", "offered by this node", *capacity);
        self.resource("creel_node_used", "held on this node", *used);
        self.one("creel_node_containers", "Containers here, masters included.", containers);
        self.one("creel_node_cache_bytes", "Size of its cache.", vitals.cache_bytes);
        self.one("creel_node_cache_files", "Files in its cache.", vitals.cache_files);
        self.one("creel_node_cache_hits_total", "Files found in its cache.", vitals.cache_hits);
        self.one("creel_node_fetches_total", "Files fetched.", vitals.fetches);
        self.one("creel_node_compilations_total", "Programs compiled.", vitals.compilations);
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [("", value)]);
    }

    fn labelled<L: Display, V: Display>(
        &mut self,
        name: &str,
        help: &str,
        key: &str,
        series: impl IntoIterator<Item = (L, V)>,
    ) {
        self.family(name, help, series.into_iter().map(|(text, value)| (label(key, text), value)));
    }

    fn resource(&mut self, name: &str, what: &str, amount: Resource) {
        self.resources(name, what, &[(String::new(), amount)]);
    }

    fn resources(&mut self, name: &str, what: &str, series: &[(String, Resource)]) {
        let mut part = |unit, noun, of: fn(Resource) -> f64| {
            let series = series.iter().map(|(labels, amount)| (labels, of(*amount)));
            self.family(&format!("{name}_{unit}"), &format!("{noun} {what}."), series);
        };
        part("vcores", "Vcores", |amount| amount.millicores as f64 / 1000.0);
        part("memory_bytes", "Memory", |amount| amount.memory as f64);
        part("disk_bytes", "Disk", |amount| amount.disk as f64);
    }

    /// By Prometheus's convention, a name that ends in `_total` is a counter's.
    fn family<L: Display, V: Display>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (labels, value) in series {
            self.0 += &format!("{name}{labels} {value}\n");
        }
    }
}

fn label(key: &str, text: impl Display) -> String {
    format!("{{{key}=\"{text}\"}}")
}

fn resident_bytes() -> Option<usize> {
    let sizes = fs::read_to_string("/proc/self/statm").ok()?;
    Some(sizes.split(' ').nth(1)?.parse::<usize>().ok()? * rustix::param::page_size())
}
