//! `new`: a Rust project for a task or a master, written from what the binary holds.

use std::{fs, io, path::Path, path::PathBuf};

use clap::{Args, ValueEnum};
use creel_model::{Context, Result, refuse};

use crate::terminal;

/// A list of files, each as its path and its text.
type Files = &'static [(&'static str, &'static str)];

const TASK: Files = &[
    (".gitignore", "/target\n"),
    ("Cargo.toml", include_str!("../starters/task/Cargo.toml.in")),
    ("src/main.rs", include_str!("../starters/task/main.rs")),
];

const MASTER: Files = &[
    (".gitignore", "/target\n"),
    ("Cargo.toml", include_str!("../starters/master/Cargo.toml.in")),
    ("src/main.rs", include_str!("../starters/master/main.rs")),
    ("src/bin/task.rs", include_str!("../starters/master/task.rs")),
    ("vendor/creel/guest-sdk/sdk/Cargo.toml", include_str!("../starters/master/sdk.toml.in")),
];

/// The SDK's files, which `build.rs` lists. They keep the paths that they have in Creel's
/// repository.
const SDK: Files = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
const SDK_FOLDER: &str = "vendor/creel";
const WORKSPACE_MANIFEST: &str = include_str!("../../../Cargo.toml");

/// Names that cargo keeps for its own folders, or that a starter uses for something else.
const RESERVED_NAMES: [&str; 6] =
    ["build", "deps", "examples", "incremental", "creel-sdk", "wit-bindgen"];
const BUILD_FOLDER: &str = "target/wasm32-wasip2/release";

#[derive(Args)]
pub struct New {
    kind: StarterKind,
    /// The folder to make; its last part names the program
    name: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum StarterKind {
    /// A plain WASI program, to run once or as an array
    Task,
    /// A program that starts tasks of its own, with one such task and a copy of the SDK
    Master,
}

impl New {
    pub fn run(self) -> Result<()> {
        let (name, folder) = (self.program_name()?, self.name.display());
        if fs::read_dir(&self.name).is_ok_and(|mut entries| entries.next().is_some()) {
            refuse!(Invalid, "{folder} is not empty\nhelp: choose another name");
        }
        self.write(name).context(|| format!("write the project in {folder}"))?;
        let run = match self.kind {
            StarterKind::Task => format!("--array 1-5 {BUILD_FOLDER}/{name}.wasm"),
            StarterKind::Master => {
                format!("--input {BUILD_FOLDER}/task.wasm:task.wasm {BUILD_FOLDER}/{name}.wasm 100")
            }
        };
        terminal::say(format!(
            "made {folder}; in that folder, run:\n  \
             rustup target add wasm32-wasip2\n  \
             cargo build --release --target wasm32-wasip2\n  \
             creel run {run}"
        ));
        Ok(())
    }

    fn program_name(&self) -> Result<&str> {
        let name = self.name.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(allowed) {
            refuse!(
                Invalid,
                "{:?} cannot name a Rust program\n\
                 help: start with a letter, and use only a to z, digits, `-` and `_`",
                self.name
            );
        }
        if RESERVED_NAMES.contains(&name) || (self.kind, name) == (StarterKind::Master, "task") {
            refuse!(Invalid, "the project needs the name `{name}` itself\nhelp: try `my-{name}`");
        }
        Ok(name)
    }

    fn write(&self, name: &str) -> io::Result<()> {
        let (templates, sdk) = match self.kind {
            StarterKind::Task => (TASK, &[][..]),
            StarterKind::Master => (MASTER, SDK),
        };
        for (path, template) in templates {
            write(&self.name.join(path), &fill_template(template, name))?;
        }
        sdk.iter().try_for_each(|(path, text)| write(&self.name.join(SDK_FOLDER).join(path), text))
    }
}

fn fill_template(template: &str, name: &str) -> String {
    let bindgen = WORKSPACE_MANIFEST.lines().find_map(|line| line.strip_prefix("wit-bindgen = "));
    template
        .replace("@NAME@", name)
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@WIT_BINDGEN@", bindgen.expect("the workspace depends on wit-bindgen"))
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, text)
}
