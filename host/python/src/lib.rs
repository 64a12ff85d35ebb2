//! Turns the Python scripts of a job into a runtime and its inputs.
//!
//! The runtime is an ordinary WASI program, built from `runtimes/python`, which runs the script that
//! its `argv[0]` names. A script, the local modules that it imports and its packages are ordinary
//! inputs. So this crate only edits a job's specification, and no daemon knows of Python.

mod built_in;
mod cache;
mod imports;
mod packages;
mod requirements;
mod runtime;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use creel_client::{CallFiles, InputSpec, JobSpec, StepSpec, default_place};
use creel_model::{Context, JobOption, Result, StepRole, refusal, refuse};

pub use self::cache::PythonCache;
use self::requirements::Requirements;

/// The variable that tells the runtime what a script is for, if it is not a plain task.
const ROLE: &str = "CREEL_PYTHON_ROLE";

/// Where a job's runtime and packages come from.
#[derive(Clone, Copy)]
pub enum Python<'a> {
    /// What is missing is built or downloaded, and kept in the user's cache.
    Cached(&'a PythonCache),
    /// The job is someone else's. Nothing is built or downloaded, or read outside its base folder.
    Confined,
}

impl Python<'_> {
    /// Gives each step that runs a script all that the script needs. This blocks.
    pub fn attach(self, job: &mut JobSpec) -> Result<()> {
        let mut has_script = false;
        for step in &mut job.steps {
            if step.mapreduce.is_some() {
                has_script |= self.attach_to_mapreduce(step, &job.base)?;
                continue;
            }
            let Some(script) = step.program.clone().filter(|it| self.is_script(&job.base, it))
            else {
                continue;
            };
            let mut scripts = vec![InputSpec { source: text(&script)?, place: None }];
            if job.is_master {
                // The scripts among a master's inputs are for its tasks.
                let is_script =
                    |input: &&InputSpec| self.is_script(&job.base, input.source.as_ref());
                scripts.extend(step.inputs.iter().filter(is_script).cloned());
                step.env.push((ROLE.into(), "master".into()));
            }
            if step.role != StepRole::Tasks {
                step.env.push((ROLE.into(), "filter".into()));
            }
            step.interpreter = Some(self.add_scripts(step, &job.base, &scripts)?);
            has_script = true;
        }
        check_packages_are_used(job, has_script)
    }

    /// A mapper, a combiner and a reducer share their inputs. Returns whether any is a script.
    fn attach_to_mapreduce(self, step: &mut StepSpec, base: &Path) -> Result<bool> {
        let mut own = step.mapreduce.take().unwrap_or_default();
        let mut programs = Vec::from([&mut own.mapper, &mut own.combiner, &mut own.reducer]);
        programs.retain(|it| it.path.as_ref().is_some_and(|path| self.is_script(base, path)));
        let as_input = |path: &PathBuf| text(path).map(|source| InputSpec { source, place: None });
        let scripts =
            programs.iter().flat_map(|it| &it.path).map(as_input).collect::<Result<Vec<_>>>()?;
        if !scripts.is_empty() {
            let runtime = self.add_scripts(step, base, &scripts)?;
            step.env.push((ROLE.into(), "filter".into()));
            programs.into_iter().for_each(|program| program.interpreter = Some(runtime.clone()));
        }
        step.mapreduce = Some(own);
        Ok(!scripts.is_empty())
    }

    /// Adds the packages that a step names to its inputs, and returns the runtime.
    pub fn attach_to_calls(self, step: &mut StepSpec) -> Result<PathBuf> {
        self.add_scripts(step, Path::new(""), &[])
    }

    /// Whether `path` is a file whose name ends in `.py`, or whose `#!` line names Python.
    fn is_script(self, base: &Path, path: &Path) -> bool {
        let stays_inside =
            path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        let whole = base.join(path);
        if (matches!(self, Self::Confined) && !stays_inside) || !whole.is_file() {
            return false;
        }
        let mut start = Vec::new();
        std::fs::File::open(whole).and_then(|file| file.take(100).read_to_end(&mut start)).ok();
        let first_line =
            String::from_utf8_lossy(start.split(|it| *it == b'\n').next().unwrap_or_default());
        has_python_extension(path)
            || (first_line.starts_with("#!") && first_line.contains("python"))
    }

    /// Adds `scripts`, their modules and their packages to a step's inputs, and returns the runtime.
    fn add_scripts(
        self,
        step: &mut StepSpec,
        base: &Path,
        scripts: &[InputSpec],
    ) -> Result<PathBuf> {
        let mut requirements = Requirements::of_step(step, base, matches!(self, Self::Confined))?;
        for InputSpec { source, place } in scripts {
            let place = Path::new(place.as_deref().unwrap_or(default_place(source)));
            let script = imports::Script::read(&base.join(source))?;
            requirements.add_inline(&script.text, source)?;
            let modules = (!step.skips_local_modules).then(|| script.local_modules());
            let modules = modules
                .transpose()?
                .unwrap_or_default()
                .into_iter()
                .map(|module| (script.folder.join(&module), place.with_file_name(module)));
            for (local, place) in [(base.join(source), place.into())].into_iter().chain(modules) {
                let source = text(local.strip_prefix(base).unwrap_or(&local))?;
                step.inputs.push(InputSpec { source, place: Some(text(&place)?) });
            }
        }
        let mut built_in = requirements.built_in.clone();
        match self {
            Self::Cached(cache) if !requirements.is_empty() => {
                let folder = packages::install(cache, &requirements)?;
                built_in = packages::built_in_for(&folder, &requirements);
                let place = Some(packages::PLACE.into());
                step.inputs.push(InputSpec { source: text(&folder)?, place });
            }
            _ => requirements.check_none()?,
        }
        match (built_in::runtime_for(&built_in), runtime::installed(), self) {
            (Some(name), ..) => runtime::with_packages(&name),
            (None, Some(plain), _) => Ok(plain),
            (None, None, Self::Cached(cache)) => runtime::build(cache),
            (None, None, Self::Confined) => refuse!(
                Invalid,
                "this manager's Creel was installed without the Python runtime\n\
                 help: submit the script with `creel submit`"
            ),
        }
    }
}

/// Reads the user's modules, each given by its folder and its name, and those that they import.
pub fn read_modules(modules: &[(PathBuf, String)]) -> Result<CallFiles> {
    let mut files = BTreeMap::new();
    for (folder, name) in modules {
        let importer = imports::Script { text: format!("import {name}"), folder: folder.clone() };
        for module in importer.local_modules()? {
            let bytes = std::fs::read(folder.join(&module))
                .context(|| format!("read {}", module.display()))?;
            files.insert(text(&module)?.parse()?, bytes.into());
        }
    }
    Ok(files.into_iter().collect())
}

fn check_packages_are_used(job: &JobSpec, has_script: bool) -> Result<()> {
    let names_some = |step: &StepSpec| !(step.packages.is_empty() && step.requirements.is_empty());
    // A script that is missing is reported as such later, and a placeholder may turn out to be one.
    let may_be_script =
        |path: &Path| has_python_extension(path) || path.to_string_lossy().contains('{');
    let is_python = |step: &StepSpec| step.program.as_deref().is_some_and(may_be_script);
    if !has_script && job.steps.iter().any(names_some) && !job.steps.iter().any(is_python) {
        refuse!(
            Invalid,
            "packages are for Python scripts, and this job runs none\nhelp: leave out {} and {}",
            JobOption("with"),
            JobOption("requirements")
        );
    }
    Ok(())
}

fn has_python_extension(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("py"))
}

fn text(path: &Path) -> Result<String> {
    let text = path.to_str().map(String::from);
    text.ok_or_else(|| refusal!(Invalid, "the name {path:?} is not UTF-8\nhelp: rename it"))
}
