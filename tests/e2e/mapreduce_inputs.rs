//! Which files a MapReduce reads, and how they may be compressed.

use async_compression::futures::bufread::{
    BzEncoder, Lz4Encoder, LzmaEncoder, XzEncoder, ZstdEncoder,
};
use futures::{AsyncRead, AsyncReadExt};

use crate::harness::*;
use crate::mapreduce::{gzip, mapreduce, parts, prose, sorted};

fn read_all(mut source: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    futures::executor::block_on(source.read_to_end(&mut bytes)).unwrap();
    bytes
}

/// `text` in each format, with its extension.
fn compressed(text: &[u8]) -> [(&'static str, Vec<u8>); 6] {
    [
        ("gz", gzip(text)),
        ("bz2", read_all(BzEncoder::new(text))),
        ("xz", read_all(XzEncoder::new(text))),
        ("lzma", read_all(LzmaEncoder::new(text))),
        ("zst", read_all(ZstdEncoder::new(text))),
        ("lz4", read_all(Lz4Encoder::new(text))),
    ]
}

/// Sorts `input`, and returns the one part.
#[track_caller]
fn sort(machine: &Workstation, input: &str) -> Vec<u8> {
    mapreduce(machine, &format!("--input {input} --output out --split-size 100KiB")).ok();
    let part = parts(machine, "out").remove(0);
    std::fs::remove_dir_all(machine.path("out")).unwrap();
    part
}

#[track_caller]
fn refused(machine: &Workstation, input: &str, why: &str) {
    mapreduce(machine, &format!("--input {input} --output out")).run().exits(125).says(why);
}

pub fn with_s3(s3: &FakeS3) -> Cluster {
    let config = format!("[storage]\n{}[queues.default]\nallow-s3 = ['s3://b']", s3.endpoint());
    let mut cluster = Cluster::unfounded(&config);
    let mut manager = cluster.new_manager();
    FakeS3::give_keys(&mut manager);
    cluster.enlist(manager);
    cluster.add_node("n1", &[]);
    cluster
}

#[test]
fn every_common_format_is_read_by_its_bytes_with_all_its_members() {
    let (s3, text) = (FakeS3::start(), prose(30_000));
    let cluster = with_s3(&s3);
    // A frame that zstd's readers must skip, as `pzstd` writes at the start.
    let skippable = b"\x50\x2a\x4d\x18\x04\0\0\0four";
    for (extension, bytes) in compressed(&text) {
        let start: &[u8] = if extension == "zst" { skippable } else { b"" };
        let two_members = [start, &bytes, &bytes, &[0; 512]].concat();
        for (name, bytes) in
            [(format!("in/a.{extension}"), two_members), (format!("in/{extension}-unnamed"), bytes)]
        {
            cluster.write(&name, &bytes);
            s3.put(&name, bytes);
        }
    }
    let expected = sorted(&text.repeat(3 * 6));
    assert!(sort(&cluster, "in") == expected);
    assert!(sort(&cluster, "s3://b/in") == expected);
}

#[test]
fn other_formats_and_files_that_are_cut_short_are_refused_by_name() {
    let (s3, text) = (FakeS3::start(), prose(3000));
    let cluster = with_s3(&s3);
    for (extension, bytes) in compressed(&text) {
        cluster.write(&format!("cut.{extension}"), &bytes[..bytes.len() - 9]);
        refused(&cluster, &format!("cut.{extension}"), &format!("could not read cut.{extension}"));
    }
    let tar = [&[0; 257][..], b"ustar\x0000", &[0; 500]].concat();
    for (name, bytes, format) in [
        ("a.zip", &b"PK\x03\x04rest"[..], "a zip archive"),
        ("a.Z", b"\x1f\x9d\x90", "`compress`"),
        ("a.br", b"\x0b\x01", "Brotli"),
        ("a.tar.gz", &gzip(&tar), "a tar archive"),
        ("text.bz2", b"plain\n", "not in that format"),
    ] {
        cluster.write(name, bytes);
        refused(&cluster, name, format);
        s3.put(name, bytes);
        mapreduce(&cluster, &format!("--input s3://b/{name} --output out"))
            .run()
            .exits(1)
            .says(format);
    }
}

#[test]
fn what_hadoop_leaves_out_is_left_out_and_no_file_counts_twice() {
    let s3 = FakeS3::start();
    let cluster = with_s3(&s3);
    for name in ["in/a", "in/sub/b", "in/_SUCCESS", "in/.a.crc", "in/_logs/c", "run[2]/d", "run2/e"]
    {
        cluster.write(name, format!("{name}\n"));
        s3.put(name, format!("{name}\n"));
    }
    for place in ["", "s3://b/"] {
        for (inputs, expected) in [
            ("in", "in/a\nin/sub/b\n"),
            ("in/*", "in/a\nin/sub/b\n"),
            ("in/ in/a in/**/b", "in/a\nin/sub/b\n"),
            ("in/_SUCCESS in/_l*/*", "in/_SUCCESS\nin/_logs/c\n"),
            ("run[2]", "run[2]/d\n"),
            ("run[2]/*", "run[2]/d\n"),
        ] {
            let inputs =
                Vec::from_iter(inputs.split(' ').map(|input| format!("{place}{input}"))).join(" ");
            assert_eq!(String::from_utf8(sort(&cluster, &inputs)).unwrap(), expected, "{inputs}");
        }
    }
}

#[test]
fn a_wildcard_matches_among_any_number_of_other_keys() {
    let s3 = FakeS3::start();
    let cluster = with_s3(&s3);
    (0..60_000).for_each(|number| s3.put(&format!("logs/{number}.json"), "other\n"));
    s3.put("logs//odd.json", "odd\n");
    s3.put("logs/z.txt", "wanted\n");
    assert_eq!(sort(&cluster, "s3://b/logs/*.txt"), b"wanted\n");
    refused(&cluster, "s3://b/logs/*.json", "over 50000 objects");
    refused(&cluster, "s3://b/logs/**/o*", "\"s3://b/logs//odd.json\" cannot be read");
}

#[test]
fn a_folder_that_matches_is_read_and_a_link_beside_its_target_is_not() {
    let machine = Workstation::new();
    machine.write("logs/day/part", "a\n");
    machine.write("logs/top", "b\n");
    std::os::unix::fs::symlink("top", machine.path("logs/latest")).unwrap();
    assert_eq!(sort(&machine, "logs/*"), b"a\nb\n");
}
