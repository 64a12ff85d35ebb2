//! The packages that a step asks for: in its options, in files, and in a script's inline metadata.
//!
//! Whatever would have the resolver build a package is refused here, since a build runs that
//! package's code outside the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use creel_client::StepSpec;
use creel_model::{Context, JobOption, Result, refusal, refuse};
use pep440_rs::{Version, VersionSpecifiers};

use crate::built_in;

pub const PYTHON_VERSION: [u64; 3] = [3, 14, 0];
/// Files of requirements may include one another this deep.
const MAX_DEPTH: usize = 16;
const INDEX_OPTIONS: [&str; 5] = ["-i", "--index-url", "--extra-index-url", "--no-index", "--pre"];

#[derive(Default)]
pub struct Requirements {
    /// Lines of a file of requirements.
    lines: BTreeSet<String>,
    /// The local wheels that those lines name.
    pub wheels: BTreeSet<PathBuf>,
    /// The packages that come from a runtime, and so are not among the lines.
    pub built_in: BTreeSet<String>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
struct InlineMetadata {
    #[serde(default)]
    dependencies: Vec<String>,
    requires_python: Option<VersionSpecifiers>,
}

impl Requirements {
    pub fn of_step(step: &StepSpec, base: &Path, is_confined: bool) -> Result<Self> {
        let mut all = Self::default();
        let names_no_file =
            step.requirements.is_empty() && step.packages.iter().all(|it| is_name(it));
        if is_confined && !names_no_file {
            return Err(no_packages_here());
        }
        step.packages.iter().try_for_each(|package| all.add(package, base))?;
        step.requirements.iter().try_for_each(|file| all.add_file(&base.join(file), base, 0))?;
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn check_none(&self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(no_packages_here()) }
    }

    pub fn to_file(&self) -> String {
        self.lines.iter().map(|line| format!("{line}\n")).collect()
    }

    fn add_file(&mut self, path: &Path, base: &Path, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            refuse!(Invalid, "{} includes itself\nhelp: remove its `-r` line", path.display());
        }
        let text = creel_os::read_text(path)?.replace("\r\n", "\n").replace("\\\n", " ");
        for line in text.split(['\n', '\r']) {
            let is_comment =
                |(at, _): &(usize, &str)| *at == 0 || line[..*at].ends_with([' ', '\t']);
            let line =
                line.match_indices('#').find(is_comment).map_or(line, |(at, _)| &line[..at]).trim();
            match line.strip_prefix("--requirement").or(line.strip_prefix("-r")) {
                Some(other) => {
                    let other = path.with_file_name(other.trim_start_matches([' ', '\t', '=']));
                    self.add_file(&other, base, depth + 1)?;
                }
                None if line.is_empty() => {}
                None => self
                    .add(line, base)
                    .map_err(|why| refusal!(Invalid, "{}: {why}", path.display()))?,
            }
        }
        Ok(())
    }

    fn add(&mut self, line: &str, base: &Path) -> Result<()> {
        let line = line.trim();
        let first_word = line.split([' ', '\t', '=']).next().unwrap_or_default();
        let package = package_in(line);
        let place = package.split_once('@').map_or(package, |(_, place)| place.trim());
        let is_wheel = has_no_options(line) && names_a_wheel(place);
        let is_url = place.starts_with("https://") || place.starts_with("http://");
        if is_name(line) {
            self.add_name(line)?;
        } else if (is_wheel && is_url)
            || (INDEX_OPTIONS.contains(&first_word) && !line.contains(['\n', '\r']))
        {
            self.lines.insert(line.into());
        } else if is_wheel && place == package && base.join(package).is_file() {
            let wheel = base.join(package).canonicalize().context(|| format!("read {package}"))?;
            self.lines.insert(line.replacen(package, &wheel.display().to_string(), 1));
            self.wheels.insert(wheel);
        } else {
            refuse!(
                Invalid,
                "{line:?} is neither a package's name nor a wheel, and nothing may be built outside \
                 a sandbox\nhelp: name a released package or a `.whl` file, or put the code beside \
                 the script"
            );
        }
        Ok(())
    }

    /// Adds what a script asks for in the block of comments that PEP 723 lays down.
    pub fn add_inline(&mut self, script: &str, name: &str) -> Result<()> {
        let mut lines = script.trim_start_matches('\u{feff}').lines().map(str::trim_end);
        if !lines.any(|line| line == "# /// script") {
            return Ok(());
        }
        let comments = Vec::from_iter(lines.map_while(|line| line.strip_prefix('#')));
        let invalid =
            |why: &dyn std::fmt::Display| refusal!(Invalid, "the inline metadata of {name} {why}");
        let end = comments.iter().rposition(|line| *line == " ///");
        let end = end.ok_or_else(|| invalid(&"never ends\nhelp: end it with the line `# ///`"))?;
        let metadata = toml::from_str::<InlineMetadata>(&comments[..end].join("\n"));
        let metadata = metadata.map_err(|error| invalid(&format!("is not valid: {error}")))?;
        let version = Version::new(PYTHON_VERSION);
        if let Some(wanted) = metadata.requires_python.filter(|wanted| !wanted.contains(&version)) {
            return Err(invalid(&format!(
                "requires Python {wanted}, and tasks have {version}\nhelp: widen `requires-python`"
            )));
        }
        // A script may be someone else's, so it may not name a file, an address or a variable here.
        if let Some(other) =
            metadata.dependencies.iter().find(|it| !is_name(it) || it.contains('$'))
        {
            return Err(invalid(&format!(
                "names {other:?}, and may name only released packages\nhelp: give a wheel with {}",
                JobOption("with")
            )));
        }
        metadata.dependencies.iter().try_for_each(|line| self.add_name(line.trim()))
    }

    /// Adds a package from an index. A line with a marker is left to the resolver, which reads those.
    fn add_name(&mut self, line: &str) -> Result<()> {
        let package = package_in(line);
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let (name, rest) =
            package.split_at(package.find(|c| !is_in_name(c)).unwrap_or(package.len()));
        let name = name.to_ascii_lowercase();
        let wanted = rest.trim_matches([' ', '(', ')']).parse::<VersionSpecifiers>().ok();
        match built_in::versions().get(&name).zip(wanted).filter(|_| !line.contains(';')) {
            None => self.lines.insert(line.into()),
            Some((version, wanted)) if wanted.contains(version) => self.built_in.insert(name),
            Some((version, _)) => refuse!(
                Invalid,
                "{package} is required, and tasks can have only {name} {version}\n\
                 help: allow that version"
            ),
        };
        Ok(())
    }
}

/// A requirement without its markers and hashes.
fn package_in(line: &str) -> &str {
    line.split(';').next().and_then(|it| it.split(" --hash").next()).unwrap_or_default().trim()
}

fn has_no_options(line: &str) -> bool {
    let mut options = line.split_whitespace().filter(|word| word.starts_with('-'));
    !line.contains(['\n', '\r']) && options.all(|option| option.starts_with("--hash"))
}

/// Whether a requirement is for a package from an index.
fn is_name(line: &str) -> bool {
    let package = package_in(line).to_ascii_lowercase();
    let archives = [
        ".gz", ".zip", ".tgz", ".bz2", ".xz", ".tar", ".whl", ".zst", ".lz", ".lzma", ".tbz",
        ".txz", ".tlz",
    ];
    has_no_options(line)
        && package.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !package.contains(['/', '\\', '@', ':'])
        && !archives.iter().any(|ending| {
            package.split('[').next().is_some_and(|it| it.trim_end().ends_with(ending))
        })
}

fn names_a_wheel(place: &str) -> bool {
    let file = place.split(['#', '?']).next().and_then(|path| path.rsplit('/').next());
    file.is_some_and(|file| file.ends_with(".whl") && file.matches('-').count() >= 4)
}

fn no_packages_here() -> creel_model::Refusal {
    refusal!(
        Invalid,
        "a manager does not download packages for a job\n\
         help: submit it with `creel submit`, or upload the packages beside the script"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_file(text: &str) -> Result<String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("r.txt"), text).unwrap();
        std::fs::write(dir.path().join("more.txt"), "six").unwrap();
        let step = StepSpec { requirements: vec!["r.txt".into()], ..StepSpec::default() };
        Requirements::of_step(&step, dir.path(), false).map(|all| all.to_file())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = from_file("jinja2>=3 ; os_name != 'nt'\nsix\n").unwrap();
        let messy = "\u{feff}# tools\r\n\r\n  jinja2>=3 ; os_name != 'nt'  # why\r\n-r more.txt";
        assert_eq!(from_file(messy).unwrap(), clean);
    }

    #[test]
    fn numpy_comes_from_its_runtime_however_it_is_spelt() {
        for line in ["numpy", "NumPy >= 1.26, <9", "numpy (>=2)", "numpy>=2 --hash=sha256:00"] {
            assert_eq!(from_file(line).unwrap(), "", "{line}");
        }
        for line in ["numpy-financial\n", "numpy ; os_name == 'nt'\n"] {
            assert_eq!(from_file(line).unwrap(), line);
        }
        assert!(from_file("numpy<2").unwrap_err().message.contains("only numpy 2."));
    }

    #[test]
    fn whatever_would_be_built_is_refused() {
        let lines = [
            "-e .",
            ".",
            "./tool",
            "tool-1.tar.gz",
            "a @ git+https://host/a",
            "--no-binary :all:",
            "-r r.txt",
            "git+https://host/a-1-py3-none-any.whl",
            "file:///a-1-py3-none-any.whl",
            "a ; os_name == 'posix' --no-binary a",
        ];
        for line in lines {
            assert!(from_file(line).is_err(), "{line}");
        }
    }

    #[test]
    fn inline_metadata_cannot_reach_the_callers_files_or_variables() {
        for line in
            ["a @ https://host/a-1-py3-none-any.whl", "/a-1-py3-none-any.whl", "a${KEY}", "-i host"]
        {
            let script = format!("# /// script\n# dependencies = ['{line}']\n# ///");
            assert!(Requirements::default().add_inline(&script, "a.py").is_err(), "{line}");
        }
    }

    #[test]
    fn inline_metadata_names_packages_and_may_rule_this_python_out() {
        let read = |python: &str| {
            let script = format!(
                "# /// script\r\n# requires-python = '{python}'\r\n#\r\n# dependencies = ['six']\r\n# ///\r\n"
            );
            let mut all = Requirements::default();
            all.add_inline(&script, "a.py").map(|()| all.to_file())
        };
        assert_eq!(read(">=3.11").unwrap(), "six\n");
        assert!(read("<3.13").unwrap_err().message.contains("tasks have 3.14"));
    }
}
