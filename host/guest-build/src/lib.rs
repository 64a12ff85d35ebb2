//! Compiles this workspace's guests to WebAssembly from a build script.
//!
//! The nested cargo has its own target folder, so it never waits on the outer build's lock. All
//! build scripts share that folder, so the guests' dependencies are compiled once.

use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};

pub const PREVIEW_1: &str = "wasm32-wasip1";
pub const PREVIEW_2: &str = "wasm32-wasip2";

/// What every guest depends on, from the workspace's root.
const SHARED_SOURCES: [&str; 3] = ["Cargo.toml", "wit", "guest-sdk"];

/// Settings of the outer build that are meant for the host, or for a linter.
const HOST_SETTINGS: [&str; 4] =
    ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"];

/// Builds the package in `folder` for `target`, and returns the folder that holds its programs.
/// On failure it ends the build script with a message.
pub fn build(folder: &str, target: &str) -> PathBuf {
    let root = path_in("CARGO_MANIFEST_DIR").join("../..");
    for source in SHARED_SOURCES.into_iter().chain([folder]) {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    if !is_installed(target) {
        fail(&format!("Rust's {target} target is not installed: run `rustup target add {target}`"));
    }
    // `OUT_DIR` is `TARGET/PROFILE/build/PACKAGE/out`.
    let out = path_in("OUT_DIR");
    let guests = out.ancestors().nth(4).unwrap_or(&out).join("guests");
    let mut cargo = Command::new(path_in("CARGO"));
    cargo.args(["build", "--profile", "guest", "--target", target, "--target-dir"]).arg(&guests);
    for setting in HOST_SETTINGS {
        cargo.env_remove(setting);
    }
    if !cargo.current_dir(root.join(folder)).status().is_ok_and(|status| status.success()) {
        fail(&format!("could not compile {folder} for {target}"));
    }
    guests.join(target).join("guest")
}

/// Copies a program to `OUT_DIR/path`, where later builds of the guests leave it alone.
pub fn keep(program: &Path, path: &str) -> PathBuf {
    let copy = path_in("OUT_DIR").join(path);
    let folder = copy.parent().unwrap_or(&copy);
    if let Err(error) = fs::create_dir_all(folder).and_then(|()| fs::copy(program, &copy)) {
        fail(&format!("could not copy {}: {error}", program.display()));
    }
    copy
}

fn is_installed(target: &str) -> bool {
    let mut rustc = Command::new(path_in("RUSTC"));
    let answer = rustc.args(["--print", "target-libdir", "--target", target]).output();
    answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
}

fn path_in(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| fail(&format!("cargo did not set {variable}"))).into()
}

fn fail(message: &str) -> ! {
    println!("cargo::error={message}");
    std::process::exit(1)
}
