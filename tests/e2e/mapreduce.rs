//! `creel mapreduce`: its results, whatever the input looks like, and its refusals.

use std::{collections::BTreeMap, fs, io::Write};

use flate2::{Compression, write::GzEncoder};

use crate::harness::*;

pub const COUNT: &str = "--mapper split-words.wasm --reducer sum.wasm";

/// `creel mapreduce OPTIONS`, split at white space. These names stand for the test programs.
pub fn mapreduce(machine: &Workstation, options: &str) -> Creel {
    let word = |word| match word {
        "split-words.wasm" => SPLIT_WORDS,
        "plain-mapper.wasm" => PLAIN_MAPPER,
        "sum.wasm" => SUM,
        "p1.wasm" => GUEST_P1,
        "p2.wasm" => GUEST_P2,
        word => word,
    };
    machine.creel(&["mapreduce"]).args(&Vec::from_iter(options.split_whitespace().map(word)))
}

/// Options that make the test guest run `script` as the mapper, combiner or reducer.
pub fn guest_as(role: &str, script: &str) -> String {
    let args = script.split_whitespace().map(|word| format!(" --{role}-arg {word}"));
    format!("--{role} p2.wasm{}", String::from_iter(args))
}

/// Lines of words, a few of them common and most of them rare.
pub fn prose(lines: u64) -> Vec<u8> {
    let word = |nth: u64| {
        let random = nth.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!("{:x}", random >> (36 + random % 28))
    };
    (0..lines)
        .flat_map(|at| {
            format!("{} {}\t{}\n", word(3 * at), word(3 * at + 1), word(3 * at + 2)).into_bytes()
        })
        .collect()
}

pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// As `LC_ALL=C sort` has it.
pub fn sorted(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    let mut lines = Vec::from_iter(lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line)));
    lines.sort_unstable();
    lines.into_iter().flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat()
}

/// What [`COUNT`] should give, sorted.
pub fn counted(text: &[u8]) -> Vec<u8> {
    let mut counts = BTreeMap::<_, u64>::new();
    for word in text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
        *counts.entry(word).or_default() += 1;
    }
    sorted(&Vec::from_iter(
        counts
            .into_iter()
            .flat_map(|(word, count)| [word, format!("\t{count}\n").as_bytes()].concat()),
    ))
}

pub fn parts(machine: &Workstation, folder: &str) -> Vec<Vec<u8>> {
    let names = machine.list(folder);
    assert_eq!(names, Vec::from_iter((0..names.len()).map(|nth| format!("part-{nth:05}"))));
    names.iter().map(|name| fs::read(machine.path(folder).join(name)).unwrap()).collect()
}

#[test]
fn words_are_counted_and_lines_sorted_across_nodes() {
    let (cluster, text) = (Cluster::start(3), prose(30_000));
    cluster.write("in", &text);
    let common = "--input in --split-size 50KiB --reducers 4";
    let combined = format!("{COUNT} --combiner sum.wasm");
    let plain = "--mapper plain-mapper.wasm --reducer sum.wasm";
    for (output, programs) in [("plain", plain), ("combined", &combined)] {
        let ran = mapreduce(&cluster, &format!("{programs} {common} --output {output}")).ok();
        ran.says(&format!("map input: 30000 lines, {} bytes", text.len()))
            .says("map output: 90000 lines")
            .says("sum keys: ");
        assert!(sorted(&parts(&cluster, output).concat()) == counted(&text));
    }
    let tasks = cluster.json(&["tasks", &cluster.newest_app()]);
    assert!(tasks.as_array().unwrap().iter().any(|task| task["node"] != tasks[0]["node"]));

    mapreduce(&cluster, &format!("--total-order {common} --output sorted")).ok();
    let sorted_parts = parts(&cluster, "sorted");
    assert!(sorted_parts.concat() == sorted(&text));
    assert!(sorted_parts.iter().all(|part| part.len() > text.len() / 8));
    cluster.creel(&["fetch", &cluster.newest_app(), "--into", "again"]).ok();
    assert!(parts(&cluster, "again/sorted") == sorted_parts);
    let kept =
        |node: &Daemon| fs::read_dir(node.dir.join("users/admin/kept")).map(Iterator::count).ok();
    wait_until("the kept outputs to go", || {
        cluster.nodes.values().filter_map(kept).max() == Some(0)
    });
}

#[test]
fn any_bytes_are_data() {
    let cluster = Cluster::start(2);
    let skewed = [prose(3000), b"same\n".repeat(20_000)].concat();
    let cases: [(&str, &[u8]); 5] = [
        ("empty", b""),
        ("unended", b"b a\n\na b"),
        ("crlf", b"\xef\xbb\xbfb a\r\na\r\n\r\nb\r\n"),
        ("binary", b"caf\xe9 \xff\n\xfe\0 caf\xe9\n"),
        ("skewed", &skewed),
    ];
    for (name, text) in cases {
        cluster.write(name, text);
        let common = format!("--input {name} --split-size {}B --reducers 3", text.len() / 4 + 1);
        mapreduce(&cluster, &format!("{COUNT} {common} --output {name}.counted")).ok();
        assert!(
            sorted(&parts(&cluster, &format!("{name}.counted")).concat()) == counted(text),
            "{name}"
        );
        mapreduce(&cluster, &format!("--total-order {common} --output {name}.sorted")).ok();
        let parts = parts(&cluster, &format!("{name}.sorted"));
        assert!(parts.len() == 3 && parts.concat() == sorted(text), "{name}");
    }
}

#[test]
fn a_long_line_is_sorted_or_names_the_memory_that_it_needs() {
    let (machine, text) =
        (Workstation::new(), [&b"z\n"[..], &vec![b'm'; 3 << 20], b"\na\n"].concat());
    machine.write("in", &text);
    let refused = mapreduce(&machine, "--input in --output out --memory 8MiB").run().exits(1);
    refused.says("a line is longer than the 2MiB").says("`--memory`");
    assert!(!machine.path("out").exists());
    mapreduce(&machine, "--input in --output out --memory 16MiB").ok();
    assert!(parts(&machine, "out") == [sorted(&text)]);
}

#[test]
fn folders_patterns_and_gzip_files_are_read_by_programs_of_either_preview() {
    let machine = Workstation::new();
    machine.write("books/a.txt", "unended");
    machine.write("books/deep/b.GZ", [gzip(b"two\nmem"), gzip(b"bers\n")].concat());
    machine.write("books/.hidden", "no\n");
    machine.write("c.log", prose(20_000));
    machine.write("side.txt", "from the side\n");
    let (programs, inputs) =
        (guest_as("reducer", "cat side then cat"), "--input books *.log --file side.txt:side");
    mapreduce(
        &machine,
        &format!("--mapper p1.wasm --mapper-arg cat {programs} {inputs} --output out"),
    )
    .ok();
    let lines = sorted(&[&b"unended\ntwo\nmembers\n"[..], &prose(20_000)].concat());
    assert!(parts(&machine, "out") == [[&b"from the side\n"[..], &lines].concat()]);

    mapreduce(&machine, "--input books --reducers 0 --split-size 9B --output unsorted").ok();
    assert_eq!(parts(&machine, "unsorted"), [&b"unended\ntwo\n"[..], b"members\n"]);
}

#[test]
fn a_failure_says_where_it_was_and_leaves_no_result() {
    let cluster = Cluster::start(1);
    cluster.write("in", prose(20_000));
    let fails = |options: &str| {
        let ran =
            mapreduce(&cluster, &format!("--input in --output out --reducers 2 {options}")).run();
        assert!(!cluster.path("out").exists());
        ran.exits(1)
    };
    fails(&guest_as("mapper", "warn oops then exit 3"))
        .says("step map, task 1 (in:0)")
        .says("oops");
    fails(&guest_as("combiner", "trap")).says("in the combiner, it trapped");
    fails(&guest_as("reducer", "cat then exit 4")).says("a reduce task failed").says("code 4");
    fails(&format!("{} --timeout 100ms", guest_as("mapper", "sleep"))).says("timed out");
    fails(&format!("{} --memory 64MiB", guest_as("mapper", "allocate 40"))).says("32MiB, half of");

    // The maps' outputs go with the failed application, so its retry has to make them again.
    fails(&format!("{} --disk 1MiB", guest_as("reducer", "fill junk 1000000 then cat")))
        .says("`--disk`");
    let id = cluster.newest_app();
    cluster.creel(&["retry", &id, "--disk", "8MiB"]).ok().says("maps run again: 1");
    cluster.creel(&["fetch", &id]).ok();
    assert!(sorted(&parts(&cluster, "out").concat()) == sorted(&prose(20_000)));
}

#[test]
fn what_tasks_sort_and_keep_is_held_to_their_disk_and_the_nodes() {
    let mut cluster = Cluster::start(0);
    cluster.add_node("small", &["--disk", "512KiB"]);
    cluster.write("in", prose(30_000));
    let run =
        |options| mapreduce(&cluster, &format!("--input in --output out {options}")).run().exits(1);
    run("--disk 100KiB").says("more disk than its limit of 100KiB");
    run("--disk 100KiB --split-size 40KiB").says("would pass 256KiB");
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let cluster = Cluster::start(0);
    cluster.write("full/old", "kept");
    cluster.write("cut.gz", &gzip(&prose(1000))[..500]);
    for (options, complaint) in [
        ("--input full --output full", "the output folder full is not empty"),
        ("--input *.txt --output out", "no file matches *.txt"),
        ("--input cut.gz --output out", "could not read cut.gz"),
        ("--input full --output out --reducers 0 --total-order", "leaves no place"),
        ("--input s3://bucket/key --output out", "`allow-s3`"),
    ] {
        mapreduce(&cluster, options).run().exits(125).says(complaint);
    }
    mapreduce(&cluster, "--input full --output out --array 1-3").run().exits(2);
    assert_eq!(cluster.json(&["ls"]), serde_json::json!([]));
}

#[test]
fn a_split_goes_to_the_node_that_has_it() {
    let cluster = Cluster::with_config("[scheduler]\nlocality-delay = '10m'", 3);
    cluster.write("in", prose(30_000));
    let placements = ["--max-running 6 --output a", "--max-running 1 --output b"].map(|options| {
        mapreduce(&cluster, &format!("--input in --reducers 0 --split-size 100KiB {options}")).ok();
        let tasks = cluster.json(&["tasks", &cluster.newest_app()]);
        Vec::from_iter(tasks.as_array().unwrap().iter().map(|task| task["node"].to_string()))
    });
    assert!(placements[0].iter().any(|node| *node != placements[0][0]));
    assert_eq!(placements[0], placements[1]);
}

#[test]
#[ignore = "needs an S3 server: run tests/suites/s3"]
fn objects_in_s3_are_read_under_the_prefixes_that_the_queue_allows() {
    let variable = |name| std::env::var(name).unwrap();
    let endpoint = variable("CREEL_TEST_S3_ENDPOINT");
    let config = format!(
        "[storage]\nendpoint = '{endpoint}'\n[queues.default]\nallow-s3 = ['s3://creel/open']"
    );
    let (cluster, text) = (
        Cluster::with_config(&config, 2),
        [&prose(20_000)[..], &[b'x'; 250_000], b"\nunended"].concat(),
    );
    for (key, bytes) in
        [("open/a.txt", &text), ("open/b.gz", &gzip(&text)), ("opened/secret", &text)]
    {
        cluster.write("object", bytes);
        let keys =
            format!("{}:{}", variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"));
        let mut curl = std::process::Command::new("curl");
        curl.args(["--silent", "--fail", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &keys]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--upload-file"]);
        assert!(
            curl.arg(cluster.path("object"))
                .arg(format!("{endpoint}/creel/{key}"))
                .status()
                .unwrap()
                .success()
        );
    }
    let sort = |url: &str, output: &str| {
        mapreduce(
            &cluster,
            &format!("--input s3://creel/{url} --split-size 100000B --output {output}"),
        )
        .run()
    };
    for (url, output, copies) in
        [("open", "all", 2), ("open/*.gz", "some", 1), ("open/a.txt", "one", 1)]
    {
        sort(url, output).exits(0);
        assert!(
            parts(&cluster, output) == [sorted(&[&text[..], b"\n"].concat().repeat(copies))],
            "{url}"
        );
    }
    sort("opened/secret", "no").exits(125).says("does not allow");
    sort("open/../opened/secret", "no").exits(125).says("not a valid");
    sort("open/missing", "no").exits(125).says("no object");
}
