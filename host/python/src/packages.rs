//! Installs packages for the sandbox's Python, once for each set of requirements.
//!
//! uv picks and unpacks the wheels that it would pick for Linux. Asking for pure wheels alone would
//! quietly give an ancient release of a package that has since gained native code. The native code
//! is then removed, and `prepare_packages.py` finds out in a sandbox whether each package can do
//! without it. A package that is built into a runtime is held to that version, and only its metadata
//! is kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use creel_model::{Context, Refusal, Result, refuse};

use crate::cache::{self, PythonCache};
use crate::requirements::{PYTHON_VERSION, Requirements};
use crate::{built_in, runtime};

/// Where a task finds them. The runtime has the same name.
pub const PLACE: &str = ".python-packages";
const UV: &str = "uv==0.14.0";
const PREPARE: &str = include_str!("prepare_packages.py");

/// Returns a folder of the packages, compiled.
pub fn install(cache: &PythonCache, wanted: &Requirements) -> Result<PathBuf> {
    let mut key = blake3::Hasher::new();
    key.update(format!("{}{:?}", wanted.to_file(), wanted.built_in).as_bytes())
        .update(runtime::version().as_bytes());
    for wheel in &wanted.wheels {
        let read = fs::File::open(wheel).and_then(|file| key.update_reader(file).map(drop));
        read.context(|| format!("read {}", wheel.display()))?;
    }
    let install = |folder: &Path| {
        (cache.notify)("installing the script's packages, which is done once");
        download(cache, wanted, folder)?;
        (cache.notify)(&format!("installed {}", prepare(folder, wanted)?.trim()));
        Ok(())
    };
    Ok(cache.folder(&format!("packages-{:.32}", key.finalize().to_hex()), install)?.join(PLACE))
}

/// The built-in packages that are asked for, or that the packages in `place` depend on.
pub fn built_in_for(place: &Path, wanted: &Requirements) -> BTreeSet<String> {
    let mut names = built_in::versions();
    names.retain(|name, version| place.join(format!("{name}-{version}.dist-info")).exists());
    names.into_keys().chain(wanted.built_in.clone()).collect()
}

fn download(cache: &PythonCache, wanted: &Requirements, folder: &Path) -> Result<()> {
    let tools = cache.folder(UV, |tools| {
        let mut pip = cache::host_python();
        pip.args(["-m", "pip", "install", "--only-binary", ":all:", UV, "--target"]).arg(tools);
        cache::run(&mut pip, "install uv, which resolves packages").map(drop)
    })?;
    fs::write(folder.join("requirements.txt"), wanted.to_file()).context(|| "write a file")?;
    let [major, minor, _] = PYTHON_VERSION;
    let mut uv = Command::new(tools.join("bin/uv"));
    uv.current_dir(folder)
        .args(["pip", "install", "--quiet", "--only-binary", ":all:", "--link-mode", "copy"])
        .args(["--no-python-downloads", "--python-platform", "x86_64-manylinux_2_34"])
        .args(["--python-version", &format!("{major}.{minor}")])
        .args(["--requirement", "requirements.txt", "--constraint", "built-in.txt"])
        .args(["--target", PLACE])
        .env("UV_SYSTEM_CERTS", "1");
    if env::var_os("UV_DEFAULT_INDEX").is_none() {
        uv.envs(pips_index().map(|url| ("UV_DEFAULT_INDEX", url)));
    }
    let mut resolve = |packages: &BTreeSet<String>| {
        let pins = built_in::constraints(packages);
        fs::write(folder.join("built-in.txt"), &pins).context(|| "write a file")?;
        cache::run(&mut uv, "find wheels for the script's packages")
            .map_err(|error| naming_pins(error, &pins))
    };
    resolve(&wanted.built_in)?;
    // A dependency may have brought in a runtime, and with it more versions that are fixed.
    let built_in = built_in_for(&folder.join(PLACE), wanted);
    if built_in != wanted.built_in {
        resolve(&built_in)?;
    }
    creel_os::create_private_folder(&folder.join(PLACE))
}

/// Says where a version in uv's complaint came from, if the user did not write it.
fn naming_pins(mut error: Refusal, pins: &str) -> Refusal {
    if let Some(pin) = pins.lines().find(|pin| error.message.contains(pin)) {
        error.message +=
            &format!("\nhelp: {pin} is built into Creel's runtime; allow that version");
    }
    error
}

/// The mirror that the user has set for pip, which uv would not look for.
fn pips_index() -> Option<String> {
    let mut pip = cache::host_python();
    pip.args(["-m", "pip", "config", "get", "global.index-url"]);
    let configured = || Some(cache::run(&mut pip, "ask pip").ok()?.trim().to_owned());
    env::var("PIP_INDEX_URL").ok().or_else(configured)
}

/// Removes the native code, and has an embedded cluster compile and try the rest. Returns the
/// packages' names and versions.
fn prepare(folder: &Path, wanted: &Requirements) -> Result<String> {
    let writing = || "prepare the packages";
    let built_in = built_in_for(&folder.join(PLACE), wanted);
    for name in &built_in {
        fs::remove_dir_all(folder.join(PLACE).join(name)).ok();
    }
    let is_native = |name: &str| name.ends_with(".so") || name.contains(".so.");
    for entry in walkdir::WalkDir::new(folder.join(PLACE)).into_iter().flatten() {
        if entry.file_type().is_file() && is_native(&entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path()).context(writing)?;
        }
    }
    fs::remove_dir_all(folder.join(PLACE).join("bin")).ok();
    fs::write(folder.join("prepare.py"), PREPARE).context(writing)?;
    let mut creel = Command::new(env::current_exe().context(writing)?);
    creel.current_dir(folder).env_remove("CREEL_PROFILE").env("XDG_CONFIG_HOME", folder);
    creel.arg("run").args(built_in.iter().map(|name| format!("--with={name}")));
    creel.args([
        "--memory",
        "1GiB",
        "--timeout",
        "20m",
        "--input",
        PLACE,
        "--output",
        PLACE,
        "prepare.py",
    ]);
    let verdict = cache::run(&mut creel, "compile the script's packages")?;
    let (installed, unusable) = verdict.split_once('\n').unwrap_or((&verdict, ""));
    if !unusable.trim().is_empty() {
        refuse!(
            Invalid,
            "{}\nhelp: a sandbox runs packages that are written in Python, and {}",
            unusable.trim(),
            Vec::from_iter(built_in::versions().into_keys()).join(" and ")
        );
    }
    Ok(installed.into())
}
