//! `--cache`: which tasks take a stored result, and how results are kept and given up.
//!
//! The guest's `salt` prints another number at each run, so equal output shows a reuse.

use std::{fs, io::pipe, path::Path};

use creel_model::wire::reuse::{MeasureResults, PeekResults, ReadResultBlob};
use creel_model::wire::user::{GetJob, ListSecrets};
use creel_model::{Blob, Content, Invocation, Result, Visibility, refusal};
use creel_reuse::{ReadPage, ResultFolder, TemplateKey};
use creel_rpc::Calls;

use crate::harness::*;
use crate::mapreduce::{guest_as, mapreduce, parts, prose};
use crate::masters::test_master;

/// What `creel run --cache OPTIONS guest.wasm salt then SCRIPT` prints.
#[track_caller]
fn salted(machine: &Workstation, options: &str, script: &str) -> String {
    salt(machine, options, script).ok().out().into()
}

fn salt(machine: &Workstation, options: &str, script: &str) -> Creel {
    machine.write("line", "line\n");
    let stdin = if options.contains("--stdin") { "" } else { "--stdin line" };
    machine.guest(&format!("run --cache {stdin} {options}"), &format!("salt then {script}"))
}

/// Whether each task of the newest application took a stored result.
#[track_caller]
fn cached(machine: &Workstation) -> Vec<bool> {
    let tasks = machine.json(&["tasks", &machine.newest_app()]);
    tasks.as_array().unwrap().iter().map(|task| task["cached"].as_bool().unwrap()).collect()
}

fn stored_results(machine: &Workstation) -> u64 {
    let table = machine.creel(&["cache", "size"]).ok();
    table.out().lines().nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn embedded_and_on_a_cluster(check: impl Fn(&Workstation)) {
    check(&Workstation::new());
    check(&Cluster::start(2));
}

#[test]
fn a_program_is_reused_with_its_streams_and_outputs_until_it_is_forced_or_cleared() {
    embedded_and_on_a_cluster(|machine| {
        let script = "warn said then print 50000 then fill big 300000 \
                      then mkdir d then scatter d 3 40000 then write d/small text";
        let run = |options: &str| {
            let ran = salt(machine, &format!("--output big --output d {options}"), script).ok();
            let sizes = ["big", "d/2", "d/small"].map(|path| machine.read(path).len());
            assert_eq!(sizes, [300_000, 40_000, 4]);
            fs::remove_file(machine.path("big")).unwrap();
            fs::remove_dir_all(machine.path("d")).unwrap();
            ran.says("said").stdout
        };
        let first = run("");
        assert!(run("") == first);
        let forced = run("--force");
        assert!(forced != first && run("") == forced);
        assert_eq!(stored_results(machine), 1);

        let plain = || machine.guest("run --stdin line", "salt").ok().stdout;
        assert_ne!(plain(), plain());
        machine.creel(&["cache", "clear"]).ok();
        assert_eq!(stored_results(machine), 0);
        assert!(run("") != forced);
    });
}

#[test]
fn an_array_runs_only_its_changed_and_failed_items_and_shares_results_with_plain_runs() {
    embedded_and_on_a_cluster(|machine| {
        (0..300).for_each(|at| machine.write(&format!("in/{at:03}"), format!("{at}\n")));
        let run = || salted(machine, "--each-file in/*", "cat {}");
        let first = run();
        machine.write("in/007", "new\n");
        let second = run();
        let lines = first.lines().zip(second.lines()).enumerate();
        let changed = Vec::from_iter(lines.filter(|(_, (old, new))| old != new).map(|(at, _)| at));
        // Each task prints two lines.
        assert_eq!(changed, [14, 15]);
        assert!(first.starts_with(&salted(machine, "--input in/000", "cat in/000")));

        let fail = || salt(machine, "--array 0-1", "exit {}").run().exits(1).out().to_owned();
        let (first, second) = (fail(), fail());
        assert_eq!(first.lines().next(), second.lines().next());
        assert_ne!(first.lines().nth(1), second.lines().nth(1));
    });
}

#[test]
fn each_thing_that_a_task_can_see_is_in_its_key() {
    let machine = Workstation::new();
    let mut seen = Vec::new();
    let mut check = |options: &str, script: &str| {
        let printed = salted(&machine, options, script);
        assert!(!seen.contains(&printed), "`{options}` with `{script}` took another's result");
        assert_eq!(salted(&machine, options, script), printed, "`{options}` was not reused");
        seen.push(printed);
    };
    machine.write("a", "1");
    machine.write("other", "line\n\n");
    for options in ["", "--env A=1", "--env A=2", "--input a", "--input a:b", "--output out"] {
        check(options, "write out 1");
    }
    for options in ["--ok-exit 0,3", "--allow-net 127.0.0.1:9", "--stdin other"] {
        check(options, "write out 1");
    }
    check("", "write out 2");
    machine.write("a", "2");
    check("--input a", "write out 1");

    let run_as = |name: &str, guest: &str| {
        machine.write(name, fs::read(guest).unwrap());
        machine.creel(&["run", "--cache", "--stdin", "line", name, "salt"]).ok().stdout
    };
    let first = run_as("a.wasm", GUEST_P2);
    assert_ne!(run_as("b.wasm", GUEST_P2), first);
    assert_ne!(run_as("a.wasm", GUEST_P1), first);
    assert_eq!(run_as("a.wasm", GUEST_P2), first);
}

#[test]
fn a_result_is_reused_only_within_the_limits_now_asked_for() {
    embedded_and_on_a_cluster(|machine| {
        let script = "allocate 40 then fill scratch 3000000 then rm scratch then sleep 0.2";
        let first = salted(machine, "", script);
        let loose = "--memory 64MiB --disk 8MiB --timeout 10m --fuel 100000000000";
        assert_eq!(salted(machine, loose, script), first);
        for (limit, code) in [
            ("--memory 32MiB", 137),
            ("--disk 2MiB", 137),
            ("--timeout 100ms", 124),
            ("--fuel 1000", 152),
        ] {
            salt(machine, limit, script).run().exits(code);
        }

        // These runs are refused something and succeed all the same. With more they do otherwise.
        for (limit, script) in [("--disk", "try fill big 30000000"), ("--memory", "try reserve 30")]
        {
            assert!(!salted(machine, &format!("{limit} 16MiB"), script).ends_with("ok\n"));
            assert!(salted(machine, &format!("{limit} 64MiB"), script).ends_with("ok\n"));
        }
    });
}

#[test]
fn a_task_with_a_secret_is_keyed_by_its_value() {
    embedded_and_on_a_cluster(|machine| {
        let run_with = |value: &str| {
            machine.creel(&["secret", "set", "KEY"]).stdin(value).ok();
            salted(machine, "--secret KEY", "env")
        };
        let first = run_with("one");
        assert!(run_with("two").ends_with("KEY=two\n"));
        assert_eq!(run_with("one"), first);
    });
}

#[test]
fn piped_input_is_in_the_key_only_if_the_program_reads_it() {
    embedded_and_on_a_cluster(|machine| {
        let run = |input: &str| machine.guest("run --cache", "salt").stdin(input).ok().stdout;
        let first = run("one\n");
        assert!(run("two\n").ends_with(b"\ttwo\n"));
        assert_eq!(run("one\n"), first);
    });

    let (cluster, (source, _never_closed)) = (Cluster::start(1), pipe().unwrap());
    for is_reused in [false, true] {
        let run = cluster.guest("run --cache", "echo hi");
        let run = run.start_with(|command| _ = command.stdin(source.try_clone().unwrap()));
        assert_eq!(run.finish().exits(0).out(), "hi\n");
        assert_eq!(cached(&cluster), [is_reused]);
        assert_eq!(cluster.json(&["status", &cluster.newest_app()])["fuel"] == 0, is_reused);
    }
}

#[test]
fn results_are_their_users_alone_and_outlast_their_application_and_a_restart() {
    let mut cluster = Cluster::start(1);
    let (ann, bob) = (cluster.user("ann", &[]), cluster.user("bob", &[]));
    let run = |machine| salted(machine, "--array 1-2", "print 10000{}");
    let first = run(&ann);
    assert!(run(&bob) != first);
    assert_eq!((cached(&ann), cached(&bob)), (vec![false; 2], vec![false; 2]));
    bob.creel(&["cache", "clear"]).ok();

    // Once the collector has deleted a later upload, it has passed over the results' blobs too.
    let blobs = cluster.managers[0].dir.join("blobs");
    ann.creel(&["rm", &ann.newest_app()]).ok();
    ann.write("marker", vec![1; 77_777]);
    ann.guest("run --input marker", "true").ok();
    ann.creel(&["rm", &ann.newest_app()]).ok();
    let is_marker =
        |file: &_| fs::read(file).is_ok_and(|it| it.windows(999).any(|it| it == [1; 999]));
    wait_until("a collection", || !files_under(&blobs).iter().any(is_marker));
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    assert!(run(&ann) == first);
    assert_eq!(cached(&ann), [true; 2]);

    cluster.creel(&["admin", "revoke", "user", "ann"]).ok();
    assert_eq!(stored_results(&cluster.user("ann", &[])), 0);
}

#[test]
fn a_masters_tasks_are_reused_but_knowing_a_hash_gains_it_nothing() {
    let cluster = Cluster::start(1);
    let run =
        |args: &[&str]| cluster.creel(&["run", "--cache"]).args(&test_master(&cluster, args)).ok();
    for is_reused in [false, true] {
        assert_eq!(run(&["sum", "20"]).out(), "190\n");
        assert_eq!(cached(&cluster), [is_reused; 20]);
    }

    // `pipe` has a task copy these bytes, and `steal` asks for the same task with only their hash.
    run(&["pipe", "100000"]);
    let copied = Blob::of(&Vec::from_iter((0..100_000).map(|at| (at % 251) as u8)));
    let hash = copied.hash.0.map(|byte| byte.to_string()).join(".");
    let said = run(&["steal", &hash, "100000"]);
    let task = said.out().lines().find(|line| line.starts_with("task: ")).unwrap();
    assert!(task.contains("neither an input nor an output"), "{task}");
}

#[test]
fn a_mapreduce_runs_only_the_maps_and_reduces_whose_lines_changed() {
    let check = |machine: &Workstation, has_tasks: bool| {
        let run = |folder: &str, reducer: &str, expected: [bool; 4]| {
            let roles = format!("{} {}", guest_as("mapper", "salt"), guest_as("reducer", reducer));
            let options = "--cache --input in --split-size 100KiB --reducers 2";
            mapreduce(machine, &format!("{options} {roles} --output {folder}")).ok();
            if has_tasks {
                assert_eq!(cached(machine), expected, "{folder}");
            }
            parts(machine, folder)
        };
        // The first map's output is a blob, and the second's is small enough to be inline.
        let mut text = prose(20_000);
        text.truncate(110_000);
        machine.write("in/text", [&text[..], b"\n"].concat());
        let copied = run("copied", "cat", [false; 4]);
        let first = run("first", "salt", [true, true, false, false]);
        assert!(run("again", "salt", [true; 4]) == first);
        assert!(run("copied-anew", "cat then true", [true, true, false, false]) == copied);
        machine.write("in/text", [&text[..], b"\nmore\n"].concat());
        let longer = run("longer", "cat", [true, false, false, false]).concat();
        assert!(String::from_utf8(longer).unwrap().contains("\tmore\n"));
    };
    check(&Workstation::new(), false);
    check(&Cluster::start(2), true);
}

#[test]
fn results_give_way_oldest_first_and_never_keep_a_job_from_its_quota() {
    let cluster = Cluster::with_config("[limits]\nstored-bytes = '16MiB'", 1);
    // Each run leaves a result of 4 MB, and no application.
    let run = |name: &str| {
        let printed = salted(&cluster, &format!("--env NAME={name}"), "print 4000000");
        cluster.creel(&["rm", &cluster.newest_app()]).ok();
        printed
    };
    let wait_for_size = |size: &str| {
        wait_until(size, || cluster.creel(&["cache", "size"]).ok().out().contains(size));
    };
    run("a");
    run("b");
    let newest = run("c");
    wait_for_size(" 11.");
    cluster.write("large", vec![1; 10 << 20]);
    cluster.guest("run --input large", "true").ok();
    wait_until("two results to be evicted", || stored_results(&cluster) == 1);
    assert!(run("c") == newest);

    cluster.creel(&["cache", "clear"]).ok();
    cluster.creel(&["rm", &cluster.newest_app()]).ok();
    let blobs = cluster.managers[0].dir.join("blobs");
    wait_until("every blob to be freed", || files_under(&blobs).is_empty());
    wire::in_time(async {
        let usage = wire::connect(&cluster.profile()).call(MeasureResults).await;
        assert_eq!(usage, Ok(Default::default()));
    });
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_one_users_results_give_way_to_anothers_upload_on_a_full_disk() {
    let mut cluster = Cluster::unfounded("");
    let manager = cluster.new_manager();
    let _disk = SmallDisk::mount(&manager.dir, 64);
    cluster.enlist(manager);
    cluster.add_node("n1", &[]);
    let ann = cluster.user("ann", &[]);
    salted(&ann, "", "print 30000000");
    ann.creel(&["rm", &ann.newest_app()]).ok();
    wait_until("the blob to be the result's", || {
        ann.creel(&["cache", "size"]).ok().out().contains("MiB")
    });
    cluster.write("large", vec![1; 30 << 20]);
    cluster.guest("run --input large", "true").ok();
    assert_eq!(stored_results(&ann), 0);
}

/// Changes one byte of each file below `folder` that holds a long run of `x`, or deletes the file.
fn damage_outputs(folder: &Path, deletes: bool) {
    let mut damaged = 0;
    for file in files_under(folder) {
        let mut bytes = fs::read(&file).unwrap();
        let Some(at) = bytes.windows(999).position(|it| it == [b'x'; 999]) else { continue };
        bytes[at] = b'y';
        fs::remove_file(&file).unwrap();
        if !deletes {
            fs::write(file, bytes).unwrap();
        }
        damaged += 1;
    }
    assert!(damaged > 0);
}

#[test]
fn a_missing_or_damaged_result_is_a_miss_and_is_stored_again() {
    let check = |machine: &Workstation, folder: &Path| {
        // One output is stored alone, and two are stored in a pack.
        for script in
            ["mkdir d then fill d/0 300000", "mkdir d then fill d/0 50000 then fill d/1 60000"]
        {
            let run = || {
                let printed = salted(machine, "--output d", script);
                assert!(!machine.read("d/0").contains('y'));
                fs::remove_dir_all(machine.path("d")).unwrap();
                printed
            };
            let mut last = run();
            for deletes in [false, true] {
                damage_outputs(folder, deletes);
                let again = run();
                assert!(again != last && run() == again, "{script}, {deletes}");
                last = again;
            }
        }
    };
    let cluster = Cluster::start(1);
    check(&cluster, &cluster.managers[0].dir.join("blobs"));
    let machine = Workstation::new();
    let folder = machine.cache().join("results");
    check(&machine, &folder);

    let first = salted(&machine, "", "echo intact");
    for file in files_under(&folder) {
        let mut bytes = fs::read(&file).unwrap();
        match bytes.windows(6).position(|it| it == b"intact") {
            Some(at) => bytes[at] = b'X',
            None => bytes.truncate(3),
        }
        fs::write(file, bytes).unwrap();
    }
    let again = salted(&machine, "", "echo intact");
    assert!(again != first && again.ends_with("intact\n"));
    assert_eq!(salted(&machine, "", "echo intact"), again);
}

struct NoPages;

impl ReadPage for NoPages {
    async fn read_page(&self, _: Blob, _: Visibility) -> Result<bytes::Bytes> {
        Err(refusal!(NotFound, "the job has no folder"))
    }
}

#[test]
fn a_client_works_out_the_same_key_and_reads_only_its_own_results() {
    let cluster = Cluster::start(1);
    let (bob, alone) = (cluster.user("bob", &[]), Workstation::new());
    let [printed, printed_alone] = [&cluster, &alone].map(|machine: &Workstation| {
        machine.creel(&["secret", "set", "KEY"]).stdin("value").ok();
        salted(machine, "--secret KEY", "print 50000")
    });
    let app = cluster.newest_app().parse().unwrap();
    wire::in_time(async {
        let (own, others) = (wire::connect(&cluster.profile()), wire::connect(&bob.profile()));
        let job = own.call(GetJob(app)).await.unwrap();
        let secrets = own.call(ListSecrets).await.unwrap().into_iter();
        let secrets = Vec::from_iter(secrets.map(|secret| (secret.name, secret.version)));
        let shared = TemplateKey::new(&job.steps[0].template, &secrets, |_| true, &NoPages).await;
        let key = shared.unwrap().task(&Invocation::default(), &NoPages).await.unwrap().key;

        let result = own.call(PeekResults(vec![key])).await.unwrap().remove(0).unwrap();
        let Content::Blob(blob) = result.outcome.stdout else { panic!("the output is inline") };
        assert!(own.call(ReadResultBlob { key, blob }).await.unwrap() == printed);
        assert_eq!(others.call(PeekResults(vec![key])).await, Ok(vec![None]));
        assert!(others.call(ReadResultBlob { key, blob }).await.is_err());

        let folder = ResultFolder::new(alone.cache().join("results"));
        assert!(folder.read_blob(folder.peek(&key).unwrap().blobs[0]).unwrap() == printed_alone);
    });
}
