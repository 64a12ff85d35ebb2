//! Faults at random in a busy cluster, with every result checked. `tests/suites/soak` runs it long,
//! and in namespaces, where it can also fill disks.

mod faults;
mod jobs;

use std::{env, thread, time::Duration};

use self::{faults::Faults, jobs::Jobs};
use crate::harness::*;

const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// Tasks are paused sooner than by default, so that it happens often.
const CONFIG: &str = "
scheduler = { pause-after = '50ms', turn = '300ms' }
timing = { node-expiry = '6s', master-expiry = '5m' }
";
const DISK_MEBIBYTES: u32 = 256;
/// The longest between one fault and the next, in milliseconds.
const LULL: u64 = 700;
const REST_EVERY: u64 = 8;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn every_result_is_right_whatever_is_killed_or_paused() {
    let (count, seed) = (setting("CREEL_SOAK_FAULTS", 20), setting("CREEL_SOAK_SEED", 1));
    println!("{count} faults from seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::unfounded(&format!("{CONFIG}{SHARED_FOLDER}"));
    let has_mounts = env::var_os("CREEL_TEST_NAMESPACES").is_some();
    let folders = ["m1", "m2", "m3"].into_iter().chain(NODES).filter(|_| has_mounts);
    let disks = folders.map(|name| SmallDisk::mount(&cluster.root().join(name), DISK_MEBIBYTES));
    let mut faults = Faults::new(random.fork(), disks.collect());
    for name in NODES {
        cluster.add_manager();
        cluster.add_node(name, &[]);
    }
    let mut jobs = Jobs::new(&cluster);

    for number in 1..=count {
        let fault = faults.choose();
        // A task that is in too many crashes fails by design, so its job is left to finish first.
        // And on a slow machine, faults without a rest would leave little work for them to harm.
        let must_rest = |jobs: &Jobs| fault.may_crash_tasks() && jobs.are_at_their_limit();
        if must_rest(&jobs) || number % REST_EVERY == 0 {
            faults.heal_all(&mut cluster);
            wait_until("jobs to finish", || jobs.check_finished() && !must_rest(&jobs));
        }
        jobs.check_finished();
        jobs.top_up();
        println!("{number}: {fault:?}, with {} jobs checked", jobs.checked());
        if fault.may_crash_tasks() {
            jobs.count_crash();
        }
        faults.inflict(fault, &mut cluster);
        thread::sleep(Duration::from_millis(random.u64(..LULL)));
        faults.heal_some(&mut cluster);
    }

    faults.heal_all(&mut cluster);
    cluster.wait_for_managers(3);
    jobs.finish();
    for name in NODES {
        wait_until("idle nodes", || cluster.wait_for_node(name, "running")["containers"] == 0);
    }
    let daemons = cluster.managers.iter_mut().chain(cluster.nodes.values_mut());
    daemons.for_each(|daemon| faults::end(daemon, Signal::KILL));
    println!("{} jobs were right through {count} faults", jobs.checked());
}
