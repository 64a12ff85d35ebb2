//! What each run of a mapper reads.

use std::{io::Write, ops::Range, path::Path};

use bytes::Bytes;
use creel_model::{Content, Feed, FileLines, Split, SplitFile, TaskMode, Visibility};
use creel_sandbox::{Stopwatch, stdio::GuestPipe};
use futures::executor::block_on;

use super::{lines::LineSender, source::ByteSource, *};
use crate::daemon::{AppClient, DaemonClient};

/// This is what `printf 'head\nbody\nend' | gzip` prints.
const GZIP: &[u8] = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xcb\x48\x4d\x4c\xe1\x4a\xca\x4f\
                      \xa9\xe4\x4a\xcd\x4b\x01\x00\x3a\x6d\x9a\x2f\x0d\x00\x00\x00";

/// Returns what `send` puts into `pipe`.
fn sent(pipe: &GuestPipe, send: impl Future<Output = ShuffleResult>) -> Result<String, String> {
    let mut text = Vec::new();
    let send = async {
        let result = send.await;
        pipe.close();
        result
    };
    let receive = async {
        while let Some(bytes) = pipe.receive().await {
            text.extend(bytes);
        }
    };
    match block_on(futures::future::join(send, receive)).0 {
        Ok(()) => Ok(String::from_utf8(text).unwrap()),
        Err(ShuffleError::Unreadable(message)) => Err(message),
        Err(ShuffleError::Refused(refusal)) => Err(refusal.message),
        Err(_) => panic!("only a sort or a merge fails in another way"),
    }
}

/// Returns the input of each run of a map. All the content is inline, so no daemon is asked.
fn runs(
    split: &'static str,
    files: &[FileLines],
    skip_header: bool,
) -> Vec<Result<String, String>> {
    let app = AppClient::new("app-5f3a9c01-12".parse().unwrap(), DaemonClient::at(Path::new("")));
    let content = Content::Inline(split.into());
    let feed = Feed::Split(Split { content, visibility: Visibility::Application, nodes: vec![] });
    let named = |lines: &FileLines| SplitFile { name: "part".into(), lines: lines.clone() };
    let files = Vec::from_iter(files.iter().map(named));
    let inputs = RunInput::list(Some(&feed), None, &files);
    let stopwatch = Stopwatch::default();
    let mode = TaskMode { skip_header, ..TaskMode::default() };
    let mut feeder = Feeder::new(&app, &stopwatch, mode, room(1 << 20, &DiskQuota::new(0)));
    let run = |at: usize| {
        let pipe = GuestPipe::default();
        sent(&pipe, feeder.feed(&inputs[at..], &pipe))
    };
    (0..inputs.len()).map(run).collect()
}

fn output(bytes: &[u8], range: Range<u64>) -> FileLines {
    FileLines::Output(Content::Inline(Bytes::copy_from_slice(bytes)), range)
}

fn in_split(bytes: u64, starts_file: bool) -> FileLines {
    FileLines::InSplit { bytes, starts_file }
}

fn succeeded<const N: usize>(texts: [&str; N]) -> [Result<String, String>; N] {
    texts.map(|text| Ok(text.into()))
}

#[test]
fn each_file_of_a_split_is_one_run_and_only_a_files_start_has_a_header() {
    let split = "rest\nonly\nhead\nbody";
    let files = [in_split(5, false), in_split(5, true), in_split(9, true)];
    assert_eq!(runs(split, &files, false), succeeded(["rest\n", "only\n", "head\nbody\n"]));
    assert_eq!(runs(split, &files, true), succeeded(["rest\n", "", "body\n"]));
    assert_eq!(runs(split, &[], true), succeeded(["rest\nonly\nhead\nbody\n"]));
}

#[test]
fn a_file_that_reaches_past_its_split_is_an_error() {
    let read = runs("a\n", &[in_split(u64::MAX, true), in_split(1, true)], false);
    assert!(read[0].as_ref().is_err_and(|message| message.contains("its input ends before")));
}

#[test]
fn two_ranges_of_an_output_share_out_its_lines_wherever_they_meet() {
    let text = "head\n\na\nlonger line\nend";
    for cut in 1..=text.len() {
        let ranges = [0..cut as u64, cut as u64..text.len() as u64];
        let files = ranges.map(|range| output(text.as_bytes(), range));
        let whole = format!("{text}\n");
        let (first, second) = whole.split_at(cut + whole[cut - 1..].find('\n').unwrap());
        assert_eq!(runs("", &files, false), succeeded([first, second]));
        assert_eq!(runs("", &files, true), succeeded([&first["head\n".len()..], second]));
    }
}

#[test]
fn a_compressed_output_is_read_whole_by_its_first_range() {
    let files = [output(GZIP, 0..9), output(GZIP, 9..GZIP.len() as u64), output(b"", 0..0)];
    assert_eq!(runs("", &files, false), succeeded(["head\nbody\nend\n", "", ""]));
    assert_eq!(runs("", &files, true), succeeded(["body\nend\n", "", ""]));
    for unreadable in [&GZIP[..20], b"PK\x03\x04rest"] {
        let read = runs("", &[output(unreadable, 0..8)], false).remove(0);
        assert!(read.unwrap_err().starts_with("could not read part: "));
    }
}

#[test]
fn a_header_or_a_line_in_a_file_may_be_longer_than_a_chunk() {
    let long = "x".repeat(2 * CHUNK + 1);
    let text = format!("{long}\na\n{long}\nb\n");
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    for step in [CHUNK - 1, CHUNK, 2 * CHUNK + 2, text.len()] {
        let read = |start: usize| {
            let pipe = GuestPipe::default();
            let source = ByteSource::File(file.try_clone().unwrap());
            let range = start as u64..(start + step) as u64;
            let sender = LineSender::new(&pipe, start == 0);
            sent(&pipe, sender.send_lines("part", source, &range, 0)).unwrap()
        };
        let lines = String::from_iter((0..text.len()).step_by(step).map(read));
        assert!(lines == format!("a\n{long}\nb\n"), "{step}");
    }
}
