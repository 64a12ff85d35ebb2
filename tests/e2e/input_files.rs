//! Lists, tables, job files and patterns, as people really save and type them.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use crate::harness::*;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The arguments that each task of a dry run would get, a line for each.
#[track_caller]
fn listed(machine: &Workstation, options: &str, script: &str) -> String {
    let ran = machine.guest(&format!("run --dry-run {options}"), script).ok();
    ran.out().replace("guest.wasm ", "")
}

#[test]
fn a_table_gives_the_same_cells_however_it_was_saved() {
    let machine = Workstation::new();
    let clean = "s1,\"9,600\",x\nsé,\"a \"\"b\"\"\",y\n";
    for (colsep, table) in [
        (",", clean.into()),
        (",", format!("\u{feff}{},,\r\n\r\n", clean.replace('\n', "\r\n")).into_bytes()),
        (",", clean.replace('\n', "\r").into()),
        (",", clean.replace(",\"", ", \"").replace("\",", "\" , ").into()),
        (";", b"sep=;\ns1;9,600;x\n;;\n\"s\xc3\xa9\";\"a \"\"b\"\"\";\"y\"".into()),
        (r"\t", utf16("s1\t\"9,600\"\tx\r\n\t\t\r\nsé\t\"a \"\"b\"\"\"\ty\r\n")),
    ] {
        machine.write("t.csv", &table);
        machine
            .guest(
                &format!("run --each-line t.csv --colsep {colsep} --stdout out/{{3}}"),
                "echo {1} {2}",
            )
            .ok();
        assert_eq!(machine.list("out"), ["x", "y"], "{:?}", table.escape_ascii().to_string());
        assert_eq!([machine.read("out/x"), machine.read("out/y")], ["s1 9,600\n", "sé a \"b\"\n"]);
        fs::remove_dir_all(machine.path("out")).unwrap();
    }
}

#[test]
fn a_table_that_is_ambiguous_is_refused_with_its_line() {
    let machine = Workstation::new();
    for (table, why) in [
        (&b"a,b\nc,\"d\ne,f\n"[..], "line 2 of t.csv has a quote that is not closed"),
        (b"a,b\ncaf\xe9,d\n", "line 2 of t.csv is not UTF-8"),
        (b"sep=;\na;b\n", "its separator is ';'"),
    ] {
        machine.write("t.csv", table);
        machine.guest("run --each-line t.csv --colsep ,", "echo {1}").run().exits(125).says(why);
    }
}

#[test]
fn a_job_file_keeps_numbers_as_they_are_spelled_in_any_encoding() {
    let machine = Workstation::new();
    let job = format!(
        "program = {GUEST_P2:?}\nargs = ['env', 'then', 'echo', 1.10, 1e3, 0x1f]\nenv.V = 3.10\n"
    );
    for bytes in [utf16(&job), job.into()] {
        machine.write("job.toml", bytes);
        assert_eq!(machine.creel(&["run", "job.toml"]).ok().out(), "V=3.10\n1.10 1e3 0x1f\n");
    }
}

#[test]
fn mistakes_in_toml_are_put_in_a_users_words() {
    let machine = Workstation::new();
    machine.write("job.toml", "program = 'p.wasm'\nretries = -1");
    let ran =
        machine.creel(&["run", "job.toml"]).run().exits(125).says("line 2").says("a whole number");
    assert!(!ran.stderr.contains("u32"), "{}", ran.stderr);
    machine.write("creel.toml", "scheduler.policy = 'fare'");
    let ran = machine.creel(&["manager", "--dir", "m", "--config", "creel.toml"]).run();
    ran.exits(125).says("did you mean `fair`? The values are fifo, capacity, fair\n");
}

#[test]
fn numbers_keep_their_zeros_and_each_is_one_task() {
    let machine = Workstation::new();
    assert_eq!(listed(&machine, "--array 008-010", "{}"), "008\n009\n010\n");
    assert_eq!(listed(&machine, "--array 1-3,2,3-4", "{}"), numbered(4));
}

#[test]
fn each_file_that_was_meant_counts_once() {
    let machine = Workstation::new();
    for name in ["d/a", "d/sub/a", "other/a", "run[2]/a.txt", "run2/a.txt", "run3/a.txt"] {
        machine.write(name, "");
    }
    for (link, target) in
        [("d/self", "."), ("d/up", ".."), ("d/alias", "sub"), ("d/more", "../other")]
    {
        machine.link(link, target);
    }
    let files = |pattern| listed(&machine, &format!("--each-file {pattern}"), "{}");
    assert_eq!(files("d/**/a"), "d/a\nd/more/a\nd/sub/a\n");
    assert_eq!(files("run[2]/a.txt"), "'run[2]/a.txt'\n");
    assert_eq!(files("run[2]/[ab].txt"), "'run[2]/a.txt'\n");
    assert_eq!(files("run[23]/*.txt"), "run2/a.txt\nrun3/a.txt\n");
}

#[test]
fn a_file_that_cannot_be_given_is_refused_by_its_name() {
    let machine = Workstation::new();
    machine.write("latin/a.txt", "a\n");
    fs::write(machine.path("latin").join(OsStr::from_bytes(b"caf\xe9.txt")), "b\n").unwrap();
    machine.write("broken/a.txt", "a\n");
    machine.link("broken/b.txt", "gone");
    for (folder, why) in [
        ("latin", r"caf\xE9.txt"),
        ("broken", "broken/b.txt is a link to gone, which does not exist"),
    ] {
        for options in [format!("--each-file {folder}/*.txt"), format!("--input {folder}")] {
            machine.guest(&format!("run {options}"), "true").run().exits(125).says(why);
        }
        machine
            .creel(&["mapreduce", "--input", folder, "--output", "out"])
            .run()
            .exits(125)
            .says(why);
    }
    assert_eq!(listed(&machine, "--each-file latin/a*", "{}"), "latin/a.txt\n");
}

#[test]
fn a_pattern_that_the_shell_expanded_is_named_as_that() {
    let machine = Workstation::new();
    for name in ["a.txt", "b.txt"] {
        machine.write(name, "");
    }
    for name in ["a.wasm", "b.wasm"] {
        machine.write(name, fs::read(GUEST_P2).unwrap());
    }
    for words in ["a.txt b.txt", "a.wasm b.wasm"] {
        machine
            .guest(&format!("run --each-file {words}"), "true")
            .run()
            .exits(125)
            .says("quote the pattern");
    }
    machine.guest("run --input a.txt b.txt", "true").run().exits(125).says("its own `--input`");
}

#[test]
fn an_embedded_run_needs_no_home_folder() {
    let machine = Workstation::new();
    machine.write("file", "");
    fs::create_dir(machine.path("tmp")).unwrap();
    // Not even root can make a folder below a file.
    let homeless = |creel: Creel| {
        creel.env("HOME", machine.path("file/home")).env("TMPDIR", machine.path("tmp"))
    };
    assert_eq!(
        homeless(machine.guest("run --array 0-1", "echo {} then exit {}")).run().exits(1).out(),
        "0\n1\n"
    );
    let id = homeless(machine.creel(&["ls", "--json"])).ok().json()[0]["id"].clone();
    homeless(machine.creel(&["rm", id.as_str().unwrap()])).ok();

    // Another user could have put code of their own in a folder that is open to them.
    let folder = machine.path("tmp").join(&machine.list("tmp")[0]);
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    homeless(machine.guest("run", "true")).run().exits(125).says("nowhere to run");
}
