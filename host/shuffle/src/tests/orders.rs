//! Numeric and reversed orders, against a plain model and against `sort`.

use std::{collections::HashMap, process::Command};

use super::*;

const NUMERIC: LineOrder = LineOrder { numeric: true, reverse: false };
const ORDERS: [LineOrder; 3] = [
    NUMERIC,
    LineOrder { numeric: false, reverse: true },
    LineOrder { numeric: true, reverse: true },
];

fn bench(order: LineOrder, memory: usize) -> Bench {
    Bench { order, ..Bench::new(memory, 1 << 30) }
}

fn sort_whole(order: LineOrder, text: &[u8]) -> Vec<u8> {
    let bench = bench(order, 4 * MIB);
    bench.merge(&[bench.sort(text, Partitioner::by_hash(1)).unwrap()], 0).unwrap()
}

/// The model reads the longest start of a key that is a float. That is exact for the few digits
/// that [`numbered_text`] has.
fn number(key: &[u8]) -> f64 {
    let key = &key[key.iter().take_while(|byte| **byte == b' ').count()..];
    let parse = |length| str::from_utf8(&key[..length]).ok()?.parse::<f64>().ok();
    (1..=key.len()).rev().find_map(parse).unwrap_or(0.0)
}

fn model(order: LineOrder, text: &[u8]) -> Vec<&[u8]> {
    let value = |line| if order.numeric { number(fields(line)[0]) } else { 0.0 };
    let mut all =
        Vec::from_iter(lines(text).into_iter().map(|line| (value(line), fields(line), line)));
    all.sort_by(|a, b| a.partial_cmp(b).unwrap());
    if order.reverse {
        all.reverse();
    }
    all.into_iter().map(|(.., line)| line).collect()
}

/// Awkward lines, most of which start with a number. Many numbers are equal but spelled differently.
fn numbered_text(seed: u64, count: usize) -> Vec<u8> {
    let choices: [&[&str]; 6] = [
        &["", "", "", "  "],
        &["", "", "-"],
        &["", "0", "1", "007", "10", "99", "100", "12345"],
        &["", "", ".", ".0", ".5", ".50", ".05", ".125"],
        &["", "", "", "", "e", "e-", "e1", "E+2", "e-05", "e119", "e-121", "e+200"],
        &["", "", "\x0b", "\t"],
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let mut text = Vec::new();
    for rest in lines(&awkward_text(seed, count)) {
        let start = choices.map(|choice| choice[random.usize(..choice.len())]).concat();
        let line = [start.as_bytes(), rest, b"\n"].concat();
        text.extend(line.repeat(random.usize(1..3)));
    }
    text
}

#[test]
fn each_order_matches_the_model_and_keeps_a_key_in_one_partition_whatever_the_memory() {
    for order in ORDERS {
        for (memory, maps, count) in [(64 * MIB, 1, 70_000), (MIB / 4, 3, 9000), (MIB / 8, 300, 20)]
        {
            let bench = bench(order, memory);
            let texts = Vec::from_iter((0..maps).map(|seed| numbered_text(seed, count)));
            let sort = |text: &Vec<u8>| bench.sort(text, Partitioner::by_hash(3)).unwrap();
            let runs = Vec::from_iter(texts.iter().map(sort));
            let parts = [0, 1, 2].map(|partition| bench.merge(&runs, partition).unwrap());

            let mut homes = HashMap::new();
            for (partition, part) in parts.iter().enumerate() {
                homes.extend(lines(part).into_iter().map(|line| (fields(line)[0], partition)));
            }
            let text = texts.concat();
            let expected = model(order, &text);
            for (partition, part) in parts.iter().enumerate() {
                let own = expected.iter().filter(|line| homes[fields(line)[0]] == partition);
                assert!(!part.is_empty() && lines(part).iter().eq(own), "{order:?} in {memory}");
            }
        }
    }
}

#[test]
fn sampled_keys_that_are_sorted_bytewise_divide_each_order_evenly() {
    let long_keys = (0..500).map(|number| format!("{number}{}\n", "k".repeat(300)));
    let text = [numbered_text(0, 20_000), String::from_iter(long_keys).into_bytes()].concat();
    for order in ORDERS {
        let mut sampler = Sampler::new(1000, order);
        text.chunks(1000).for_each(|chunk| sampler.push(chunk));
        let sample = sampler.finish();
        let mut keys = lines(&sample);
        keys.sort_unstable();
        assert_eq!(keys.iter().map(|key| key.len()).max(), Some(256));
        let boundaries = [1, 2, 3].map(|nth| keys[nth * keys.len() / 4]);

        let bench = bench(order, MIB / 4);
        let runs = [bench.sort(&text, Partitioner::by_range(4, &boundaries)).unwrap()];
        let parts = [0, 1, 2, 3].map(|partition| bench.merge(&runs, partition).unwrap());
        let expected = model(order, &text);
        assert!(lines(&parts.concat()) == expected, "{order:?}");
        assert!(parts.iter().all(|part| lines(part).len() > expected.len() / 6), "{order:?}");
    }
}

#[test]
fn numbers_of_any_length_are_in_the_order_that_sort_gives() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut text = Vec::new();
    for _ in 0..20_000 {
        for _ in 0..random.usize(..6) {
            let byte = b"000119 -.+,x"[random.usize(..12)];
            let count = [1, 1, 1, 1, 2, 40, 118, 119, 120, 300][random.usize(..10)];
            text.extend(std::iter::repeat_n(byte, count));
        }
        text.push(b'\n');
    }
    // These are longer than what is sorted or merged at a time.
    for last in ["2", "1", "1"] {
        text.extend(format!("{}{last}\n", "7".repeat(200_000)).bytes());
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &text).unwrap();
    for (order, flags) in ORDERS.into_iter().zip(["-n", "-r", "-nr"]) {
        let sort = Command::new("sort").env("LC_ALL", "C").arg(flags).arg(file.path()).output();
        assert!(sort_whole(order, &text) == sort.unwrap().stdout, "{flags}");
    }
}

#[test]
fn exponents_count_and_a_number_ends_with_its_key() {
    let ascending = "-1e99999999999999999999\n-1e+300\n-2\n-1e-05\n\t7\n+3\ne5\ninf\n1e-300\n\
                     1e-05\n0.001\n1\t9\n1e\n2.5E3\n2501\n1e+16\n1e99999999999999999999\n";
    let descending = Vec::from_iter(ascending.lines().rev()).join("\n");
    assert_eq!(sort_whole(NUMERIC, descending.as_bytes()), ascending.as_bytes());
}

#[test]
fn a_repeated_line_is_stored_once_in_each_order() {
    let text = b"12\tthe\n".repeat(100_000);
    for order in ORDERS {
        let bench = Bench { order, ..Bench::new(MIB, 1000) };
        let runs = [bench.sort(&text, Partitioner::by_hash(1)).unwrap()];
        assert!(bench.merge(&runs, 0).unwrap() == text);
    }
}
