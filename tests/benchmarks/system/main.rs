//! Times the real binary, with default settings, on each path that users take.
//!
//! Arguments pick benchmarks by name. Each checks its results, and prints one line for each figure.
//! `./bench` runs this beside the peers, whose figures it finds in the file `CREEL_PEERS`.

mod fairness;
mod footprint;
mod guests;
#[path = "../../e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
mod harness;
mod latency;
mod measure;
mod scale;
mod throughput;
mod wide;

const BENCHMARKS: &[(&str, fn())] = &[
    ("array", throughput::array),
    ("containers", throughput::containers),
    ("files", throughput::files),
    ("input", throughput::input),
    ("latency", latency::warm),
    ("cold", latency::cold),
    ("guests", guests::against_wasmtime),
    ("idle", footprint::idle),
    ("sleepers", footprint::sleepers),
    ("shares", fairness::shares),
    ("flood", fairness::flood),
    ("scale", scale::allocations),
    ("million", wide::million),
    ("retained", wide::retained),
    ("folder", wide::folder),
    ("users", wide::users),
];

fn main() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let limit = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();

    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("{name}");
            run();
        }
    }
}
