//! `creel mapreduce`: the name of a mapper's file, headers, and numeric and reversed orders.

use crate::harness::*;
use crate::mapreduce::{COUNT, counted, guest_as, gzip, mapreduce, parts, prose, sorted};
use crate::mapreduce_inputs::with_s3;

/// Runs a job, and returns its parts one after another.
#[track_caller]
fn output_of(machine: &Workstation, options: &str) -> String {
    mapreduce(machine, &format!("{options} --output out")).ok();
    let text = String::from_utf8(parts(machine, "out").concat()).unwrap();
    std::fs::remove_dir_all(machine.path("out")).unwrap();
    text
}

fn join_options() -> String {
    let programs = [guest_as("mapper", "tag"), guest_as("reducer", "join names")].join(" ");
    format!("{programs} --input names orders")
}

#[test]
fn two_small_files_that_share_a_split_are_joined() {
    let machine = Workstation::new();
    machine.write("names", "1\tada\n2\tbob");
    machine.write("orders", "2\ttea\n1\tink\n3\tjam\n1\tpen\n");
    mapreduce(&machine, &format!("{} --output out", join_options()))
        .ok()
        .says("map tasks: 1\n")
        .says("map input: 6 lines, 36 bytes")
        .says("map output: 6 lines");
    assert_eq!(parts(&machine, "out"), [b"1\tada\tink\n1\tada\tpen\n2\tbob\ttea\n"]);
}

#[test]
fn a_small_file_is_joined_with_one_of_many_splits() {
    let cluster = Cluster::start(2);
    let names = String::from_iter((0..100).map(|user| format!("{user}\tuser {user}\n")));
    let orders = String::from_iter((0..40_000).map(|order| format!("{}\t{order}\n", order % 100)));
    cluster.write("names", format!("id\tname\n{names}"));
    cluster.write("orders", format!("id\torder\n{orders}"));
    let options = format!("{} --skip-header --split-size 100KiB --reducers 3", join_options());
    let expected = (0..40_000).map(|order| format!("{0}\tuser {0}\t{order}\n", order % 100));
    let joined = output_of(&cluster, &options);
    assert!(sorted(joined.as_bytes()) == sorted(String::from_iter(expected).as_bytes()));
}

#[test]
fn each_file_has_a_fresh_run_of_the_mapper_and_the_map_has_one_combiner() {
    let machine = Workstation::new();
    machine.write("in/a", prose(20_000));
    machine.write("in/b", "b\n");
    let run = |script: &str, options: &str| {
        output_of(&machine, &format!("--input in {} {options}", guest_as("mapper", script)))
    };
    // These mappers read nothing, and the second prints no newline.
    let variables = run("env", "--reducers 0");
    let names = variables.lines().filter_map(|it| it.strip_prefix("mapreduce_map_input_file="));
    assert_eq!(Vec::from_iter(names), ["in/a", "in/b"]);
    assert_eq!(run("print 3", ""), "xxx\nxxx\n");
    assert_eq!(run("try cat left then fill left 1", ""), "NotFound\nNotFound\n");
    assert_eq!(run("echo m", &guest_as("combiner", "echo c then cat")), "c\nm\nm\n");
}

#[test]
fn the_runs_of_one_map_share_its_limits_and_a_failure_names_its_file() {
    let cluster = Cluster::start(1);
    for number in 0..20 {
        cluster.write(&format!("in/{number:02}"), if number == 7 { "no tab\n" } else { "a\tb\n" });
    }
    let run = |input: &str, script: &str, limit: &str| {
        let mapper = guest_as("mapper", script);
        mapreduce(&cluster, &format!("--input {input} {mapper} {limit} --output out")).run()
    };
    run("in", "tag", "").exits(1).says("while reading in/07, it exited with code 1");
    for (script, limit, complaint) in [
        ("spin 1000000", "--fuel 50000000", "ran out of fuel"),
        ("sleep 0.2", "--timeout 2s", "timed out"),
        ("fill junk 200000", "--disk 1MiB", "more disk"),
    ] {
        run("in", script, limit).exits(1).says("while reading in/").says(complaint);
        run("in/00", script, limit).exits(0);
        std::fs::remove_dir_all(cluster.path("out")).unwrap();
    }
}

#[test]
fn thousands_of_tiny_files_each_keep_their_name() {
    let machine = Workstation::new();
    (0..2500).for_each(|number| machine.write(&format!("in/{number}"), format!("{number}\tv")));
    let expected = String::from_iter((0..2500).map(|number| format!("{number}\tin/{number}\tv\n")));
    let options = format!("--input in {} --numeric-sort", guest_as("mapper", "tag"));
    assert!(output_of(&machine, &options) == expected);
}

#[test]
fn a_header_is_left_out_of_each_local_file_and_object() {
    let s3 = FakeS3::start();
    let cluster = with_s3(&s3);
    let body = prose(10_000);
    let headed = [b"header\n", &body[..]].concat();
    let files = [
        ("in/compressed", gzip(&headed)),
        ("in/header-only", b"header".into()),
        ("in/large", headed),
        ("in/long-header", [&[b'h'; 300_000][..], b"\nlast\tline"].concat()),
    ];
    for (name, bytes) in files {
        cluster.write(name, &bytes);
        s3.put(name, bytes);
    }
    let expected = sorted(&[&body[..], &body, b"last\tline\n"].concat());
    for place in ["", "s3://b/"] {
        let options = format!("--skip-header --split-size 100KiB --input {place}in");
        assert!(output_of(&cluster, &options).as_bytes() == expected, "{place}");
        let tagged = format!("{options}/long-header {}", guest_as("mapper", "tag"));
        assert_eq!(output_of(&cluster, &tagged), format!("last\t{place}in/long-header\tline\n"));
    }
}

#[test]
fn counts_are_sorted_by_number_in_either_direction_across_parts() {
    let cluster = Cluster::start(2);
    let counts = String::from_utf8(counted(&prose(20_000))).unwrap();
    let pairs = counts.lines().filter_map(|line| line.split_once('\t'));
    let mut pairs =
        Vec::from_iter(pairs.map(|(word, count)| (count.parse::<u32>().unwrap(), word)));
    let text = |pairs: &[(u32, &str)]| {
        String::from_iter(pairs.iter().map(|(count, word)| format!("{count}\t{word}\n")))
    };
    cluster.write("in", text(&pairs));
    pairs.sort_unstable();
    let ascending = text(&pairs);
    pairs.reverse();
    let descending = text(&pairs);

    let common = "--input in --split-size 40KiB --numeric-sort";
    mapreduce(&cluster, &format!("{common} --reverse --output top"))
        .ok()
        .says(&format!("map output: {} lines, {} bytes", pairs.len(), descending.len()))
        .says(&format!("reduce input: {} lines, {} bytes", pairs.len(), descending.len()));
    assert!(parts(&cluster, "top") == [descending.as_bytes()]);
    let total = format!("{common} --total-order --reducers 4 {}", guest_as("combiner", "cat"));
    assert!(output_of(&cluster, &total) == ascending);
    assert!(output_of(&cluster, &format!("{total} --reverse")) == descending);
}

#[test]
fn a_reducer_gets_all_of_a_key_in_any_order_and_the_parts_are_even() {
    let cluster = Cluster::start(2);
    let numbers = (-3000..3000).map(|number| format!("{number}.5"));
    let sums = Vec::from_iter(numbers.clone().map(|number| format!("{number}\t3\n")));
    cluster.write("in", String::from_iter(numbers.map(|number| number + "\n")).repeat(3));
    let options = format!(
        "{COUNT} --combiner sum.wasm --input in --split-size 40KiB --reducers 3 --total-order --reverse"
    );
    mapreduce(&cluster, &format!("{options} --numeric-sort --output numeric")).ok();
    let numeric = parts(&cluster, "numeric");
    assert!(numeric.concat() == String::from_iter(sums.iter().rev().cloned()).as_bytes());
    assert!(numeric.iter().all(|part| part.len() > numeric.concat().len() / 6));

    let mut bytewise = sums;
    bytewise.sort_unstable_by(|a, b| b.cmp(a));
    assert!(output_of(&cluster, &options) == bytewise.concat());
}
