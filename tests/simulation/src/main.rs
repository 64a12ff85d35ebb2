//! Runs the real manager, scheduler, node and master's session under seeded faults.
//!
//! `creel-simulation FIRST COUNT` runs that many seeds, and `creel-simulation SEED` runs one and
//! prints all that happens in it. Time, the network, the disk, sandboxes and guests are models.
//! The replicated store is a map in which a commit is atomic, which its own tests show it to be.

mod blobs;
mod disk;
mod machine;
mod manager;
mod master;
mod names;
mod network;
#[cfg(test)]
mod pool_tests;
mod runner;
mod submissions;
mod world;

use std::process::ExitCode;

use world::World;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|arg| arg.parse()).collect();
    let (seeds, verbose) = match numbers.as_deref() {
        Ok(&[seed]) => (seed..seed + 1, true),
        Ok(&[first, count]) => (first..first + count, false),
        _ => {
            eprintln!("usage: creel-simulation SEED | FIRST COUNT");
            return ExitCode::from(2);
        }
    };
    let fails = |seed: &u64| std::panic::catch_unwind(|| World::run(*seed, verbose)).is_err();
    let failed: Vec<_> = seeds.clone().filter(fails).collect();
    println!("{} seeds; those that failed: {failed:?}", seeds.count());
    ExitCode::from(u8::from(!failed.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::World;

    #[test]
    fn the_promises_hold_under_the_first_seeds() {
        (0..150).for_each(|seed| _ = World::run(seed, false));
    }

    #[test]
    fn the_promises_hold_under_the_next_seeds() {
        (150..300).for_each(|seed| _ = World::run(seed, false));
    }

    #[test]
    fn a_seed_replays_exactly() {
        assert_eq!(World::run(7, false), World::run(7, false));
        assert_ne!(World::run(7, false), World::run(8, false));
    }
}
