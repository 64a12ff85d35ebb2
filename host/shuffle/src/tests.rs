mod orders;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io, os::unix::fs::FileExt, sync::Arc};

use creel_model::LineOrder;
use futures::{FutureExt, executor::block_on, future::BoxFuture};
use tempfile::TempDir;

use crate::*;

const MIB: usize = 1 << 20;

/// The bytes that are left.
struct Quota(AtomicU64);

impl Accounting for Quota {
    fn charge(&self, bytes: u64) -> io::Result<()> {
        let charged = self.0.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes));
        charged.map(drop).map_err(|_| io::ErrorKind::StorageFull.into())
    }

    fn refund(&self, bytes: u64) {
        self.0.fetch_add(bytes, Relaxed);
    }

    fn pace(&self) -> BoxFuture<'static, ()> {
        async {}.boxed()
    }
}

struct Bench {
    room: SortBudget,
    order: LineOrder,
    quota: Arc<Quota>,
    _folder: TempDir,
}

impl Bench {
    fn new(memory: usize, disk: u64) -> Self {
        let (folder, quota) = (tempfile::tempdir().unwrap(), Arc::new(Quota(disk.into())));
        let room = SortBudget { memory, folder: folder.path().into(), account: quota.clone() };
        Self { room, order: LineOrder::default(), quota, _folder: folder }
    }

    fn sort(&self, text: &[u8], partitioner: Partitioner) -> Result<Run> {
        let mut sorter = Sorter::new(self.room.clone(), partitioner, self.order);
        text.chunks(4093).try_for_each(|chunk| block_on(sorter.push(chunk)))?;
        block_on(sorter.finish())
    }

    fn merge(&self, runs: &[Run], partition: u32) -> Result<Vec<u8>> {
        let mut pile = RunSet::new(self.room.clone(), self.order);
        for (label, run) in (0..).zip(runs) {
            let file = fs::File::open(run.scratch().unwrap().path())?;
            block_on(pile.add(Run::open(file, partition, label)?))?;
        }
        let (mut merge, mut text) = (block_on(pile.into_lines())?, Vec::new());
        while let Some(chunk) = merge.next_chunk()? {
            text.extend(chunk);
        }
        Ok(text)
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').map(|line| &line[..line.len() - 1]).collect()
}

fn fields(line: &[u8]) -> Vec<&[u8]> {
    line.split(|byte| *byte == b'\t').collect()
}

/// Few different bytes and shared beginnings, so that lines often tie, at any length.
fn awkward_text(seed: u64, count: usize) -> Vec<u8> {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..count {
        text.extend(std::iter::repeat_n(b'x', [0, 0, 0, 13, 15, 30, 70][random.usize(..7)]));
        text.extend((0..random.usize(..7)).map(|_| b"\0\x08\t\ra\xff"[random.usize(..6)]));
        text.push(b'\n');
    }
    text
}

#[test]
fn lines_come_out_in_order_with_each_key_in_one_partition_whatever_the_memory() {
    for (memory, maps, count) in [(64 * MIB, 1, 200_000), (MIB / 4, 3, 30_000), (MIB / 8, 300, 50)]
    {
        let bench = Bench::new(memory, 1 << 30);
        let texts = Vec::from_iter((0..maps).map(|seed| awkward_text(seed, count)));
        let sort = |text: &Vec<u8>| bench.sort(text, Partitioner::by_hash(3)).unwrap();
        let runs = Vec::from_iter(texts.iter().map(sort));
        let parts = [0, 1, 2].map(|partition| bench.merge(&runs, partition).unwrap());

        let mut homes = std::collections::HashMap::new();
        for (partition, part) in parts.iter().enumerate() {
            assert!(!part.is_empty() && lines(part).is_sorted_by_key(|line| fields(line)));
            for line in lines(part) {
                assert_eq!(*homes.entry(fields(line)[0]).or_insert(partition), partition);
            }
        }
        let (before, after) = (texts.concat(), parts.concat());
        let [mut before, mut after] = [lines(&before), lines(&after)];
        before.sort_unstable();
        after.sort_unstable();
        assert!(before == after);
        drop(runs);
        assert_eq!(bench.quota.0.load(Relaxed), 1 << 30);
    }
}

#[test]
fn ranges_put_the_partitions_in_order_and_an_unended_line_is_ended() {
    let bench = Bench::new(MIB, 1 << 30);
    let partitioner = Partitioner::by_range(4, &["b", "b", "c\x01"]);
    let runs = [bench.sort(b"d\nb\t2\n\nc\tz\nb\t1\nc\x01\na", partitioner).unwrap()];
    let parts = [0, 1, 2, 3].map(|partition| bench.merge(&runs, partition).unwrap());
    assert_eq!(parts, [&b"\na\n"[..], b"", b"b\t1\nb\t2\nc\tz\n", b"c\x01\nd\n"]);
}

#[test]
fn ranges_divide_many_lines_at_their_boundaries_and_unsorted_ones_lose_no_line() {
    let (bench, text) = (Bench::new(64 * MIB, 1 << 30), awkward_text(0, 200_000));
    let mut expected = lines(&text);
    expected.sort_by_cached_key(|line| fields(line));
    let parts_of = |boundaries: &[&[u8]; 3]| {
        let runs = [bench.sort(&text, Partitioner::by_range(4, boundaries)).unwrap()];
        let parts = [0, 1, 2, 3].map(|partition| bench.merge(&runs, partition).unwrap());
        assert!(lines(&parts.concat()) == expected);
        parts
    };
    let boundaries: [&[u8]; 3] = [b"a", &[b'x'; 15], &[b'x'; 70]];
    for (partition, part) in parts_of(&boundaries).iter().enumerate() {
        let passed = |line: &&[u8]| boundaries.partition_point(|it| *it <= fields(line)[0]);
        assert!(!part.is_empty() && lines(part).iter().all(|line| passed(line) == partition));
    }
    parts_of(&[boundaries[2], boundaries[0], boundaries[1]]);
}

/// Maps on nodes of different versions must agree on where a key goes.
#[test]
fn a_key_of_any_length_goes_to_the_partition_that_its_checksum_names() {
    let bench = Bench::new(MIB, 1 << 30);
    for key in (0..20).map(|length| "k".repeat(length)) {
        let text = format!("{key}\n{key}\t1\n{key}\t{}\n", "v".repeat(20));
        let runs = [bench.sort(text.as_bytes(), Partitioner::by_hash(256)).unwrap()];
        let partition = crc32fast::hash(key.as_bytes()) >> 24;
        assert_eq!(bench.merge(&runs, partition).unwrap(), text.as_bytes());
    }
}

#[test]
fn a_repeated_line_is_stored_once() {
    let (bench, text) = (Bench::new(MIB, 1000), b"the\t1\n".repeat(500_000));
    let runs = [bench.sort(&text, Partitioner::by_hash(1)).unwrap()];
    assert!(bench.merge(&runs, 0).unwrap() == text);
}

#[test]
fn a_line_may_take_half_of_the_memory_and_no_more() {
    let bench = Bench::new(MIB, 1 << 30);
    let line = |byte, length| [vec![byte; length - 1], vec![b'\n']].concat();
    let sort = |text: &[u8]| bench.sort(text, Partitioner::by_hash(1));
    let runs = b"cab".map(|byte| sort(&line(byte, MIB / 2).repeat(2)).unwrap());
    let sorted = b"aabbcc".map(|byte| line(byte, MIB / 2)).concat();
    assert!(bench.merge(&runs, 0).unwrap() == sorted);

    assert!(matches!(sort(&line(b'a', MIB / 2 + 1)), Err(Error::LongLine { .. })));
    assert!(matches!(Bench::new(MIB / 2, 0).merge(&runs, 0), Err(Error::LongLine { .. })));
}

#[test]
fn spilling_stops_at_the_quota() {
    let sorted = Bench::new(MIB, 10_000).sort(&awkward_text(0, 10_000), Partitioner::by_hash(1));
    assert!(matches!(sorted, Err(Error::Io(error)) if error.kind() == io::ErrorKind::StorageFull));
}

#[test]
fn damage_to_any_byte_of_a_run_is_noticed_or_harmless() {
    check_damage(LineOrder::default());
    check_damage(LineOrder { numeric: true, reverse: true });
}

fn check_damage(order: LineOrder) {
    let bench = Bench { order, ..Bench::new(MIB, 1 << 30) };
    let runs =
        [0, 1].map(|seed| bench.sort(&awkward_text(seed, 9), Partitioner::by_hash(1)).unwrap());
    let (intact, scratch) = (bench.merge(&runs, 0).unwrap(), runs[1].scratch().unwrap());
    for (offset, byte) in (0..).zip(fs::read(scratch.path()).unwrap()) {
        scratch.file().write_all_at(&[byte ^ 0x01], offset).unwrap();
        match bench.merge(&runs, 0) {
            Ok(text) => assert_eq!(text, intact),
            Err(error) => assert!(matches!(error, Error::Damaged(Some(1)))),
        }
        scratch.file().write_all_at(&[byte], offset).unwrap();
    }
    assert!(matches!(bench.merge(&runs, 1), Err(Error::Damaged(Some(0)))));
}

#[test]
fn a_sample_is_spread_over_the_whole_stream() {
    let text = String::from_iter((0..1000).map(|number| format!("{number}\tvalue\n")));
    let mut sampler = Sampler::new(5, LineOrder::default());
    text.as_bytes().chunks(7).for_each(|chunk| sampler.push(chunk));
    assert_eq!(sampler.finish(), b"0\n256\n512\n768\n");
}

#[test]
fn a_sample_includes_an_unended_line() {
    let mut sampler = Sampler::new(5, LineOrder::default());
    sampler.push(b"a\t1\nb\t2");
    assert_eq!(sampler.finish(), b"a\nb\n");
}
