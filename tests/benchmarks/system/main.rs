//! Times the real binary, with default settings, on each path that users take.
//!
//! Arguments pick benchmarks by name. Each checks its results, and prints one line for each figure.
//! `./bench` runs this beside the peers, whose figures it finds in the file `CREEL_PEERS`.

mod endurance;
mod fairness;
mod footprint;
mod guests;
#[path = "../../e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
mod harness;
mod interfaces;
mod latency;
mod measure;
mod network;
mod remote;
mod scale;
mod throughput;
mod wide;

/// The simulated peers share the machine with what is measured, and so should waste little of it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BENCHMARKS: &[(&str, fn())] = &[
    ("array", throughput::array),
    ("containers", throughput::containers),
    ("files", throughput::files),
    ("input", throughput::input),
    ("remote", remote::files),
    ("distant", remote::distant_client),
    ("spread", remote::spread),
    ("latency", latency::warm),
    ("cold", latency::cold),
    ("guests", guests::against_wasmtime),
    ("idle", footprint::idle),
    ("sleepers", footprint::sleepers),
    ("shares", fairness::shares),
    ("flood", fairness::flood),
    ("scale", scale::allocations),
    ("million", wide::million),
    ("interfaces", interfaces::crowded),
    ("lookups", interfaces::lookups),
    ("folder", wide::folder),
    ("shapes", wide::shapes),
    ("users", wide::users),
];

/// These run only when they are named.
const BY_NAME: &[(&str, fn())] = &[("s3", throughput::replicated), ("hour", endurance::hour)];

fn main() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let limit = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();

    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    let all = || BENCHMARKS.iter().chain(BY_NAME);
    let find = |wanted: &String| {
        all().find(|(name, _)| name == wanted).unwrap_or_else(|| {
            let names = Vec::from_iter(all().map(|(name, _)| *name));
            panic!("there is no benchmark {wanted}; they are {}", names.join(", "))
        })
    };
    let chosen = Vec::from_iter(wanted.iter().map(find).copied());
    for (name, run) in if chosen.is_empty() { BENCHMARKS } else { &chosen } {
        // A benchmark that has started itself again in namespaces has been announced already.
        if !network::is_in_namespaces() {
            println!("{name}");
        }
        run();
    }
}
