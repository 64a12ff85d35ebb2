//! Finds the modules and packages beside a script that it imports, without running it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io::Read, sync::LazyLock};

use creel_model::units::{MIB, Size};
use creel_model::{Context, Result, refuse};
use regex_lite::Regex;

/// A script and its modules may have this much together.
const MAX_SOURCE_BYTES: u64 = 16 * MIB;
const MAX_FILES: usize = 10_000;

/// Comments and strings are matched too, so that what looks like an import in them is passed over.
/// No token needs its closing mark, so the time stays linear however the source is broken.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?sx)
        \b(?:import_module|__import__)\(\s*["'](?<named>[^"'\s]+)["']
      | \bfrom\b(?:[\ \t]|\\\r?\n)*(?<from>[^\s\\\#;"'()]*)(?:[\ \t]|\\\r?\n)*
        (?:import\b(?<names>[\ \t]*\((?:\#[^\n]*|[^)])*|(?:\\\r?\n|[^\r\n;\#])*))?
      | \bimport\b(?<modules>(?:\\\r?\n|[^\r\n;\#])*)
      | \#[^\r\n]*
      | """(?:\\.?|[^\\])*?(?:"""|\z) | \x27\x27\x27(?:\\.?|[^\\])*?(?:\x27\x27\x27|\z)
      | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'?
    "#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// The dotted names that `source` may import. A relative one starts with its dots.
fn imported_names(source: &str) -> Vec<String> {
    let listed = |list: &str| {
        let code = list.lines().map(|line| line.split('#').next().unwrap_or_default());
        let code = Vec::from_iter(code).join(" ").replace(['\\', '(', ')'], " ");
        Vec::from_iter(
            code.split(',').filter_map(|it| it.split_whitespace().next().map(String::from)),
        )
    };
    let mut names = Vec::new();
    for token in TOKEN.captures_iter(source) {
        names.extend(token.name("named").map(|name| name.as_str().into()));
        names.extend(token.name("modules").into_iter().flat_map(|list| listed(list.as_str())));
        if let Some((from, list)) = token.name("from").zip(token.name("names")) {
            let from = from.as_str();
            let dot = if from.ends_with('.') { "" } else { "." };
            names.extend(listed(list.as_str()).iter().map(|name| format!("{from}{dot}{name}")));
        }
    }
    names
}

/// Takes the file's size off `budget`.
fn read_source(path: &Path, budget: &mut u64) -> Result<String> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|it| it.take(*budget + 1).read_to_end(&mut bytes));
    if read.context(|| format!("read {}", path.display()))? as u64 > *budget {
        refuse!(
            Limit,
            "with {}, the script has over {} of Python\nhelp: move its data to an input",
            path.display(),
            Size(MAX_SOURCE_BYTES)
        );
    }
    *budget -= bytes.len() as u64;
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub struct Script {
    pub text: String,
    /// Where Python looks for modules first. For a link, that is beside its target.
    pub folder: PathBuf,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
        let folder = target.as_deref().unwrap_or(path).parent().unwrap_or(path).into();
        Ok(Self { text: read_source(path, &mut { MAX_SOURCE_BYTES })?, folder })
    }

    /// The files of the local modules, from the script's folder. A package comes with all its files.
    pub fn local_modules(&self) -> Result<BTreeSet<PathBuf>> {
        let mut found = BTreeSet::new();
        let mut budget = MAX_SOURCE_BYTES.saturating_sub(self.text.len() as u64);
        let mut pending = vec![(PathBuf::new(), imported_names(&self.text))];
        while let Some((importer, names)) = pending.pop() {
            for name in names {
                for file in self.files_of(&name, &importer, &found) {
                    if found.insert(file.clone()) && file.extension().is_some_and(|it| it == "py") {
                        let names =
                            imported_names(&read_source(&self.folder.join(&file), &mut budget)?);
                        pending.push((file, names));
                    }
                }
                if found.len() > MAX_FILES {
                    refuse!(
                        Limit,
                        "the script's own packages have over {MAX_FILES} files\n\
                         help: move the data out of `{name}`, and make it an input"
                    );
                }
            }
        }
        Ok(found)
    }

    /// Follows a dotted name through folders, as far as a module or a package.
    fn files_of(&self, name: &str, importer: &Path, found: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let absolute = name.trim_start_matches('.');
        let start = match name.len() - absolute.len() {
            0 => Some(Path::new("")),
            dots => importer.ancestors().nth(dots),
        };
        let Some(mut path) = start.map(PathBuf::from) else { return Vec::new() };
        for part in absolute.split('.').take_while(|part| !part.is_empty() && !part.contains('/')) {
            path.push(part);
            let (module, package) = (path.with_extension("py"), path.join("__init__.py"));
            if found.contains(&package) {
                break;
            } else if self.folder.join(package).is_file() {
                return self.files_below(&path);
            } else if self.folder.join(&module).is_file() {
                return vec![module];
            } else if !self.folder.join(&path).is_dir() {
                break;
            }
        }
        Vec::new()
    }

    fn files_below(&self, package: &Path) -> Vec<PathBuf> {
        let is_wanted = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().as_encoded_bytes();
            !name.starts_with(b".") && name != b"__pycache__"
        };
        let walk = walkdir::WalkDir::new(self.folder.join(package)).follow_links(true);
        let files = walk
            .into_iter()
            .filter_entry(is_wanted)
            .flatten()
            .filter(|it| it.file_type().is_file());
        let relative =
            |file: walkdir::DirEntry| Some(file.path().strip_prefix(&self.folder).ok()?.into());
        files.take(MAX_FILES + 1).filter_map(relative).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_import_is_found_and_none_in_a_comment_or_a_string() {
        let source = "import a, b.c as d  # import no\r\n\
                      from e.f import (g as h,  # a comment, (odd)\n  i)\n\
                      x = 'import no'; import j\n\
                      \"\"\"\nimport no\n\"\"\"\n\
                      if x: from . import k\n\
                      from ..l \\\n import *\n\
                      yield from m\n\
                      important = importlib.import_module(\"café\")\n";
        let expected = ["a", "b.c", "e.f.g", "e.f.i", "j", ".k", "..l.*", "café"];
        assert_eq!(imported_names(source), expected);
    }

    #[test]
    fn only_what_is_imported_is_found() {
        let dir = tempfile::tempdir().unwrap();
        let wanted = [
            ("helper.py", "import package.inner"),
            ("loose/one.py", "from . import two"),
            ("loose/two.py", ""),
            ("package/__init__.py", ""),
            ("package/table.csv", ""),
        ];
        let others =
            ["unused.py", "json/data", "loose/three.py", "package/.env", "package/__pycache__/a"];
        let script = ("main.py", "import json, helper\nfrom loose import one");
        for (name, text) in wanted.into_iter().chain(others.map(|name| (name, ""))).chain([script])
        {
            creel_os::write_private(&dir.path().join(name), text.as_bytes()).unwrap();
        }
        let found = Script::read(&dir.path().join("main.py")).unwrap().local_modules().unwrap();
        assert_eq!(Vec::from_iter(found), wanted.map(|(name, _)| PathBuf::from(name)));
    }
}
