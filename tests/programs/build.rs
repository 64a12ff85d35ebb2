//! Compiles the examples and the test guests, and writes a constant for each one's path.

use std::{env, fs, io, path::Path, path::PathBuf, process::Command};

use creel_guest_build::{PREVIEW_1, PREVIEW_2, build, keep};

fn main() -> io::Result<()> {
    let mut constants = String::new();
    let mut export = |constant: &str, built: &Path, name: &str| {
        let file = format!("{name}.wasm");
        let path = keep(&built.join(&file), &format!("{constant}/{file}"));
        constants += &format!("pub const {constant}: &str = {path:?};\n");
    };
    let examples = build("examples", PREVIEW_2);
    for source in fs::read_dir("../../examples/src/bin")? {
        let source = source?.path();
        let name = source.file_stem().unwrap_or_default().to_string_lossy();
        export(&name.to_uppercase().replace('-', "_"), &examples, &name);
    }
    export("VISITS", &build("examples/service", PREVIEW_2), "visits");
    export("FAULTY", &build("tests/service", PREVIEW_2), "faulty");
    export("GUEST_P1", &build("tests/guests", PREVIEW_1), "guest");
    export("GUEST_P2", &build("tests/guests", PREVIEW_2), "guest");
    let masters = build("tests/masters", PREVIEW_2);
    export("TEST_MASTER", &masters, "test-master");
    export("POOL_MASTER", &masters, "pool-master");
    export("FROZEN_MASTER", &build("tests/frozen-master", PREVIEW_2), "frozen-master");

    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    constants += &format!("pub const SKEW: &str = {:?};\n", build_skew(&out)?);
    fs::write(out.join("paths.rs"), constants)
}

/// The shared library that sets a process's clock wrong.
fn build_skew(out: &Path) -> io::Result<PathBuf> {
    let (source, library) = ("../skew/src/lib.rs", out.join("libskew.so"));
    println!("cargo::rerun-if-changed={source}");
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_default());
    rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]).arg(&library);
    rustc.status()?.success().then_some(library).ok_or_else(|| io::Error::other("rustc failed"))
}
