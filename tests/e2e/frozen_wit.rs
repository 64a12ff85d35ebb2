//! A master that was compiled against an earlier `wit/` runs unchanged.

use crate::harness::*;

#[test]
fn a_master_built_against_the_frozen_interface_runs_a_task() {
    let cluster = Cluster::start(1);
    let ran = cluster.creel(&["run", "--input", GUEST_P2, FROZEN_MASTER]).ok();
    assert_eq!(ran.says("the frozen master finished").out(), "through the frozen interface\n");
    assert_eq!(cluster.json(&["tasks", &cluster.newest_app()])[0]["item"], "text");
}
