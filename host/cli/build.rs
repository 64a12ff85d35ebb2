//! Prepares what the binary embeds: the built-in master, and the SDK's source for `creel new`.

use std::{env, fs, io, path::Path};

use creel_guest_build::{PREVIEW_2, build, keep};

/// What `creel new master` vendors, from the workspace's root: the SDK's crate without its
/// manifest, and then the interface and the examples for users to read.
const SDK: [&str; 6] = [
    "guest-sdk/sdk/src",
    "guest-sdk/sdk/wit",
    "guest-sdk/sdk/doc",
    "wit",
    "examples/src/bin",
    "LICENSE",
];

fn main() -> io::Result<()> {
    keep(&build("guest-sdk/masters", PREVIEW_2).join("creel-master.wasm"), "creel-master.wasm");

    let root = fs::canonicalize("../..")?;
    let mut entries = String::new();
    for source in SDK {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
        list(&root, Path::new(source), &mut entries)?;
    }
    let out = env::var_os("OUT_DIR").unwrap_or_default();
    fs::write(Path::new(&out).join("sdk.rs"), format!("&[{entries}]"))
}

/// Adds a path and its text, as Rust, for each source file at or below `path`.
fn list(root: &Path, path: &Path, entries: &mut String) -> io::Result<()> {
    let source = root.join(path);
    if source.is_dir() {
        let names = fs::read_dir(source)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
        return names.iter().try_for_each(|name| list(root, &path.join(name), entries));
    }
    *entries += &format!("({path:?}, include_str!({source:?})),\n");
    Ok(())
}
