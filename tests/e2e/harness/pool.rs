//! Pools whose nodes are processes on this machine.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{CREEL, Cluster, shared_code_cache, wait_until};

/// A `creel node` command for a pool, in a shell whose folder is the cluster's. Such a node is no
/// child of the test, and exits by itself once the manager has been gone for a while.
pub fn pool_node_command(more: &str) -> String {
    let cache = shared_code_cache();
    format!(
        "{CREEL} node --dir nodes --min-free-disk 1MiB --orphan-limit 1m --code-cache {} {more}",
        cache.display()
    )
}

/// The pool `local`, whose `start` leaves a node in the background and prints its process id.
pub fn local_pool(settings: &str, node_options: &str) -> String {
    let node = pool_node_command(node_options);
    let start = format!("{node} >$CREEL_NODE.log 2>&1 & echo $! | tee $CREEL_NODE.pid");
    format!("[pools.local]\nstart = ['sh', '-c', '{start}']\nidle = '1s'\n{settings}\n")
}

impl Cluster {
    #[track_caller]
    pub fn pool(&self) -> Value {
        self.json(&["pools"])[0].clone()
    }

    /// The processes of all the nodes that [`local_pool`] has started.
    pub fn pool_processes(&self) -> Vec<Pid> {
        let files = fs::read_dir(self.root()).unwrap().flatten().map(|entry| entry.path());
        let files = files.filter(|path| path.extension().is_some_and(|it| it == "pid"));
        let pid = |path| Pid::from_raw(fs::read_to_string(path).ok()?.trim().parse().ok()?);
        files.filter_map(pid).collect()
    }

    /// Waits until no node of a pool is known or running, and their folders are gone.
    #[track_caller]
    pub fn wait_for_empty_pool(&self) {
        wait_until("the pool to be empty", || {
            let pool = self.pool();
            ["nodes", "pending", "stopping"].iter().all(|key| pool[key] == serde_json::json!([]))
        });
        let nodes = self.json(&["nodes"]);
        assert!(nodes.as_array().unwrap().iter().all(|node| node["pool"].is_null()), "{nodes}");
        wait_until("the nodes to exit", || !self.pool_processes().into_iter().any(is_running));
        assert_eq!(fs::read_dir(self.root().join("nodes")).into_iter().flatten().count(), 0);
    }

    /// Does what a batch system does to a job: SIGTERM to the runners and then the daemon.
    pub fn terminate_pool_nodes(&self) {
        let runners = super::runners_under(&self.root().join("nodes"));
        for process in runners.into_iter().chain(self.pool_processes()) {
            kill_process(process, Signal::TERM).ok();
        }
    }
}

/// A process that has exited has no command line, even if nobody has reaped it.
pub fn is_running(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}
