//! Random workflows, edited at random: a run with `--cache` gives the same bytes as one without.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;

use crate::harness::*;
use crate::pipelines::{run_flow, write_flow};

/// There are few, so that an edit often undoes another, and different tasks often give equal bytes.
const WORDS: [&str; 4] = ["a", "A", "b", "B"];
const INPUTS: usize = 3;

/// Step `N` writes one or more files in the folder `sN`, and one of them is `sN/0`.
#[derive(Clone, Copy)]
struct Step {
    shape: u8,
    word: &'static str,
    /// The step that it follows. The first step follows none.
    after: usize,
}

impl Step {
    fn random(rng: &mut Rng, position: usize) -> Self {
        let word = rng.choice(WORDS).unwrap();
        Self { shape: rng.u8(..7), word, after: rng.usize(..position.max(1)) }
    }

    fn text(self, position: usize) -> String {
        let Self { shape, word, after } = self;
        let (own, mut head) = (format!("s{position}"), format!("[steps.s{position}]\n"));
        let source = if position == 0 { "in".into() } else { format!("s{after}") };
        head += &if position == 0 { String::new() } else { format!("after = '{source}'\n") };
        let one = format!("input = '{source}/0'\noutput = '{own}/'\n");
        let each = format!("each-file = '{source}/*'\n");
        head + &match shape {
            0 => format!("{one}run upper {source}/0 {own}/0 then write {own}/{word}{word}1 1"),
            1 => format!("{one}run cp {source}/0 {own}/0 then append {own}/0 {word}"),
            2 => format!("{each}output = '{own}/{{/}}'\nrun upper {{}} {own}/{{/}}"),
            3 => format!("{each}stdout = '{own}/{{/}}'\nrun cat {{}} then tree"),
            4 => format!(
                "{each}env = {{ W = '{word}' }}\nstdout = '{own}/{{/}}'\nrun env then cat {{}}"
            ),
            5 => format!(
                "param = {{ n = '0..1' }}\nstdin = 'in/{{n}}'\nstdout = '{own}/{{n}}'\nrun cat"
            ),
            _ => format!(
                "{one}run fill {own}/0 40000 then append {own}/0 {word} then cat {source}/0"
            ),
        }
    }
}

/// Everything that a run gives the user. Its outputs are then removed.
fn run(
    machine: &Workstation,
    steps: usize,
    options: &[&str],
) -> (Vec<u8>, BTreeMap<String, String>) {
    let (ran, mut files) = (run_flow(machine, options).exits(0), BTreeMap::new());
    for folder in (0..steps).map(|position| format!("s{position}")) {
        for path in machine.list(&folder).iter().map(|name| format!("{folder}/{name}")) {
            files.insert(path.clone(), machine.read(&path));
        }
        fs::remove_dir_all(machine.path(&folder)).unwrap();
    }
    (ran.stdout, files)
}

fn check(machine: &Workstation, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut steps = Vec::from_iter((0..rng.usize(2..6)).map(|at| Step::random(&mut rng, at)));
    let write_input = |rng: &mut Rng, name: usize| {
        machine.write(&format!("in/{name}"), rng.choice(WORDS).unwrap().repeat(1 + name * 20_000));
    };
    (0..INPUTS).for_each(|name| write_input(&mut rng, name));
    for round in 0..6 {
        let text = Vec::from_iter(steps.iter().enumerate().map(|(at, step)| step.text(at)));
        write_flow(machine, &text.join("\n"));
        assert!(
            run(machine, steps.len(), &["--cache"]) == run(machine, steps.len(), &[]),
            "seed {seed}, round {round}:\n{}",
            machine.read("flow.toml")
        );
        let (position, input) = (rng.usize(..steps.len()), rng.usize(..INPUTS));
        match rng.u8(..5) {
            0 => steps[position] = Step::random(&mut rng, position),
            1 => steps[position].word = rng.choice(WORDS).unwrap(),
            2 => drop(fs::rename(machine.path("in/2"), machine.path("in/3"))),
            _ => write_input(&mut rng, input),
        }
    }
}

#[test]
fn embedded_runs_give_the_same_bytes_with_and_without_the_cache() {
    let machine = Workstation::new();
    (0..4).for_each(|seed| check(&machine, seed));
}

#[test]
fn runs_on_a_cluster_give_the_same_bytes_with_and_without_the_cache() {
    let cluster = Cluster::start(2);
    (100..110).for_each(|seed| check(&cluster, seed));
}
