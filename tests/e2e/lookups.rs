//! Finding one task's log, or one output, by the summaries of a job's pages and of its journal.

use serde_json::json;

use crate::harness::*;

#[test]
fn one_task_is_found_among_many_pages_and_batches() {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    // With this in each task, a page of 1 MiB holds 53 tasks. The first page's indexes are
    // consecutive, the second's are out of order, and the rest have gaps.
    let padding = format!("PADDING={}{{}}", "x".repeat(20_000));
    let options = ["--array", "101-160,7,3,1000-1400:4", "--env", &padding, "--output", "out/{}"];
    let script = [GUEST_P2, "echo", "task", "{}", "then", "write", "out/{}", "file {}"];
    let id = cluster.submit(&[&options[..], &script].concat());
    cluster.creel(&["wait", &id]).ok();

    for index in ["101", "153", "154", "160", "7", "3", "1000", "1200", "1400"] {
        let log = cluster.creel(&["logs", &id, "--task", index]).ok();
        assert_eq!(log.out(), format!("task {index}\n"));
        let output = http.get(&format!("/api/v1/apps/{id}/outputs/out/{index}")).is(200);
        assert_eq!(output.text(), format!("file {index}"));
    }
    for index in ["0", "5", "161", "1201", "1404"] {
        cluster.creel(&["logs", &id, "--task", index]).run().exits(125).says("has no task");
        http.get(&format!("/api/v1/apps/{id}/outputs/out/{index}")).is(404);
    }
}

#[test]
fn steps_with_the_same_indexes_and_tasks_that_share_a_folder_are_told_apart() {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    let step = |name: &str| {
        let args = json!([
            "echo",
            name,
            "{}",
            "then",
            "mkdir",
            name,
            "then",
            "write",
            format!("{name}/{{}}"),
            "{}"
        ]);
        format!("[steps.{name}]\narray = '1-20'\noutput = '{name}'\nargs = {args}\n")
    };
    cluster.write("job.toml", format!("program = {GUEST_P2:?}\n{}{}", step("a"), step("b")));
    let id = cluster.submit(&["job.toml"]);
    cluster.creel(&["wait", &id]).ok();

    for name in ["a", "b"] {
        let log = cluster.creel(&["logs", &id, "--step", name, "--task", "17"]).ok();
        assert_eq!(log.out(), format!("{name} 17\n"));
        assert_eq!(http.get(&format!("/api/v1/apps/{id}/outputs/{name}/17")).is(200).text(), "17");
    }
    http.get(&format!("/api/v1/apps/{id}/outputs/a/21")).is(404);
}
