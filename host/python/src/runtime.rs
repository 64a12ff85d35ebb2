//! Finds a runtime, or builds the plain one from the sources that this binary holds.

use std::path::{Path, PathBuf};
use std::{env, fs};

use creel_model::{Context, Hash, Result, refuse};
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

pub fn names_with_recipes() -> impl Iterator<Item = String> {
    RuntimeSources::iter().filter_map(|path| Some(path.strip_suffix("/recipe.toml")?.into()))
}

/// One of a recipe's files.
pub fn recipe_file(runtime: &str, file: &str) -> Option<String> {
    let data = RuntimeSources::get(&format!("{runtime}/{file}"))?.data;
    Some(String::from_utf8_lossy(&data).into())
}

/// The folder above this binary's, such as `/usr` or a checkout's `target`.
fn prefix() -> PathBuf {
    let binary = env::current_exe().unwrap_or_default();
    binary.ancestors().nth(2).unwrap_or(Path::new("/")).into()
}

/// The plain runtime, if a package has put it beside this binary.
pub fn installed() -> Option<PathBuf> {
    Some(prefix().join("lib/creel").join(FILE)).filter(|path| path.is_file())
}

/// Finds a runtime that has packages. Building one takes minutes, so that is left to the user.
pub fn with_packages(name: &str) -> Result<PathBuf> {
    let [installed, built] =
        ["lib/creel", "runtimes"].map(|folder| prefix().join(format!("{folder}/{name}.wasm")));
    let Some(found) = [&installed, &built].into_iter().find(|path| path.is_file()) else {
        refuse!(
            Invalid,
            "{name} is in a runtime of its own, which this Creel does not have\n\
             help: run `runtimes/build {name}` in Creel's source; if this binary was not built \
             there, add {} to that command",
            installed.display()
        );
    };
    // A package has no such list, since its binary and its runtimes are made together.
    if let Ok(hashes) = fs::read_to_string(found.with_extension("sources"))
        && !sources().all(|(_, it)| hashes.contains(&Hash(it.metadata.sha256_hash()).to_string()))
    {
        refuse!(
            Invalid,
            "{0} was built from other sources than this binary was\n\
             help: run `runtimes/build {name} {0}`, and rebuild Creel if it is the older",
            found.display()
        );
    }
    Ok(found.clone())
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
