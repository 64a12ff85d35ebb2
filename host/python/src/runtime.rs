//! Finds the runtime, or builds it from the sources that this binary holds.

use std::path::{Path, PathBuf};
use std::{env, fs};

use creel_model::{Context, Result};
use rust_embed::{Embed, EmbeddedFile};

use crate::cache::{self, PythonCache};

const FILE: &str = "python.wasm";

#[derive(Embed)]
#[folder = "../../runtimes"]
struct RuntimeSources;

#[derive(Embed)]
#[folder = "../../wit"]
struct WitSources;

#[derive(Embed)]
#[folder = "../../python/creel"]
struct PackageSources;

/// Each source file, by its path in the repository.
fn sources() -> impl Iterator<Item = (String, EmbeddedFile)> {
    fn all<E: Embed>(folder: &str) -> impl Iterator<Item = (String, EmbeddedFile)> {
        E::iter().filter_map(move |name| Some((format!("{folder}/{name}"), E::get(&name)?)))
    }
    let python = all::<RuntimeSources>("runtimes").chain(all::<PackageSources>("python/creel"));
    python.chain(all::<WitSources>("wit")).filter(|(name, _)| !name.contains("__pycache__"))
}

/// A name that changes whenever the runtime's sources do.
pub fn version() -> String {
    let mut hasher = blake3::Hasher::new();
    sources().for_each(|(_, file)| _ = hasher.update(&file.metadata.sha256_hash()));
    format!("{:.16}", hasher.finalize().to_hex())
}

/// The runtime that a package has put beside this binary.
pub fn installed() -> Option<PathBuf> {
    let prefix = env::current_exe().ok()?.parent()?.parent()?.to_owned();
    Some(prefix.join("lib/creel").join(FILE)).filter(|path| path.is_file())
}

/// Returns the runtime in the user's cache, which is built the first time.
pub fn build(cache: &PythonCache) -> Result<PathBuf> {
    let build = |folder: &Path| {
        (cache.notify)("building the Python runtime, which is done once and takes up to a minute");
        let writing = || "write the Python runtime's sources";
        let checkout = tempfile::tempdir_in(folder).context(writing)?;
        for (name, file) in sources() {
            let path = checkout.path().join(name);
            creel_os::create_private_folder(path.parent().unwrap_or(&path))?;
            fs::write(path, file.data).context(writing)?;
        }
        let mut python = cache::host_python();
        python.arg(checkout.path().join("runtimes/build")).arg("python").arg(folder.join(FILE));
        cache::run(&mut python, "build the Python runtime").map(drop)
    };
    Ok(cache.folder(&format!("runtime-{}", version()), build)?.join(FILE))
}
