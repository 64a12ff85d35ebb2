//! Guest code and file I/O, against the same program in plain wasmtime with fuel.

use std::time::{Duration, Instant};

use wasmtime::{Config, Engine, Module, Store, component};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, p1, p2};

use crate::{harness::*, measure::*};

const ROUNDS: usize = 9;

pub fn against_wasmtime() {
    let cluster = warm_cluster();
    let small = (0..2000).map(|n| format!("write f{n} text then cp f{n} g{n} then "));
    let workloads = [
        ("computation", "spin 2000000000".into()),
        ("4,000 small files", small.collect::<String>()),
        ("a 100 MB file, written and copied", "fill a 100000000 then cp a b".into()),
    ];
    for (preview, guest) in (1..).zip(GUESTS) {
        for (what, script) in &workloads {
            let args = Vec::from_iter(script.split_whitespace());
            let ours = || {
                cluster.creel(&["run", guest]).args(&args).ok();
                let tasks = cluster.json(&["tasks", &cluster.newest_app()]);
                Duration::from_secs_f64(tasks[0]["seconds"].as_f64().unwrap())
            };
            // In turn, so that both meet the disk in the same state.
            let (mut ours, mut plain): (Vec<_>, Vec<_>) =
                (0..ROUNDS).map(|_| (ours(), plain(guest, &args).unwrap())).unzip();
            let [ours, plain] = [&mut ours, &mut plain].map(|times| percentile(times, 50));
            let ratio = ours.div_duration_f64(plain);
            report(
                &format!("{what}, preview {preview}"),
                format!("{ours:.0?}, {ratio:.2} of {plain:.0?}"),
            );
        }
    }
}

/// The time to instantiate, run and drop it, as in a task's figure. It is set up as the `wasmtime`
/// command would.
fn plain(guest: &str, args: &[&str]) -> wasmtime::Result<Duration> {
    let (engine, folder) = (Engine::new(Config::new().consume_fuel(true))?, tempfile::tempdir()?);
    let mut wasi = WasiCtxBuilder::new();
    wasi.arg("guest").args(args).allow_blocking_current_thread(true);
    let mut store =
        Store::new(&engine, wasi.preopened_dir(&folder, "/", FsPerms::ReadWrite)?.build_p1());
    store.set_fuel(u64::MAX)?;
    if guest == GUEST_P1 {
        let (module, mut linker) =
            (Module::from_file(&engine, guest)?, wasmtime::Linker::new(&engine));
        p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
        let (start, instance) = (Instant::now(), linker.instantiate(&mut store, &module)?);
        instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())?;
        drop(store);
        return Ok(start.elapsed());
    }
    let (program, mut linker) =
        (component::Component::from_file(&engine, guest)?, component::Linker::new(&engine));
    p2::add_to_linker_sync(&mut linker)?;
    let start = Instant::now();
    let command = p2::bindings::sync::Command::instantiate(&mut store, &program, &linker)?;
    assert_eq!(command.wasi_cli_run().call_run(&mut store)?, Ok(()));
    drop(store);
    Ok(start.elapsed())
}
