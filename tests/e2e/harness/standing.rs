//! Clusters with several managers, and how a cluster's daemons stand.

use serde_json::Value;

use super::{Cluster, eventually};

/// The configuration that several managers need.
pub const SHARED_FOLDER: &str = "[storage]\nurl = \"file://{root}/blobs\"\n";

/// The same for the server that `tests/with-s3` starts.
pub fn shared_s3() -> String {
    let endpoint = std::env::var("CREEL_TEST_S3_ENDPOINT").expect("run this through tests/with-s3");
    format!("[storage]\nurl = \"s3://creel/e2e\"\nendpoint = \"{endpoint}\"\n")
}

impl Cluster {
    /// Three managers that share a folder.
    #[track_caller]
    pub fn replicated(config: &str, nodes: usize) -> Self {
        let mut cluster = Self::with_config(&format!("{config}{SHARED_FOLDER}"), nodes);
        cluster.add_manager();
        cluster.add_manager();
        cluster
    }

    /// The rows of `creel admin managers`, once there is an active one to ask.
    #[track_caller]
    pub fn listed_managers(&self) -> Vec<Value> {
        eventually("an active manager", || {
            let ran = self.creel(&["admin", "managers", "--json"]).run();
            (ran.code == 0).then(|| ran.json().as_array().unwrap().clone())
        })
    }

    /// The active manager's place in [`Self::managers`].
    #[track_caller]
    pub fn active(&self) -> usize {
        let listed = self.listed_managers();
        let active = listed.iter().find(|row| row["state"] == "active").unwrap();
        self.managers
            .iter()
            .position(|manager| active["address"] == manager.last_address())
            .unwrap()
    }

    /// Waits until there are `count` managers, all of them answering.
    #[track_caller]
    pub fn wait_for_managers(&self, count: usize) {
        let is_whole = |rows: &Vec<Value>| {
            rows.len() == count && rows.iter().all(|row| row["answering"] == true)
        };
        eventually(&format!("{count} managers"), || Some(self.listed_managers()).filter(is_whole));
    }

    /// Waits until a node is in `state`, and returns its row of `creel nodes`.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str, state: &str) -> Value {
        eventually(&format!("{name} to be {state}"), || {
            let ran = Some(self.creel(&["nodes", "--json"]).run()).filter(|ran| ran.code == 0)?;
            let is_it = |node: &&Value| node["name"] == name && node["state"] == state;
            ran.json().as_array()?.iter().find(is_it).cloned()
        })
    }

    /// The node that an application's program or master is on.
    #[track_caller]
    pub fn node_of(&self, id: &str) -> String {
        let status = self.status_when(id, |status| status["node"].is_string());
        status["node"].as_str().unwrap().into()
    }
}
