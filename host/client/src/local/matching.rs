//! Finds the local files that match a pattern. Each is found once, or is refused by its name.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use creel_model::{Brackets, Glob, GlobPart, Hidden, Refusal, Result, Wildcard, refusal, refuse};

use super::files::{unreadable, utf8};

/// Returns the files that match, sorted, and spelled as the pattern spells them. A pattern that
/// matches nothing is refused.
pub fn matching_files(pattern: &str, base: &Path, hidden: Hidden) -> Result<Vec<String>> {
    FileSearch { base, hidden }.any_of(pattern, &[pattern])
}

/// Returns the files that match, and those at any depth below the folders that match.
pub fn matching_or_below(pattern: &str, base: &Path, hidden: Hidden) -> Result<Vec<String>> {
    FileSearch { base, hidden }.any_of(pattern, &[pattern, &format!("{pattern}/**")])
}

/// Returns the files at any depth below `folder`, sorted.
pub fn files_below(folder: &str, base: &Path, hidden: Hidden) -> Result<Vec<String>> {
    let search = FileSearch { base, hidden };
    search.files(search.paths(folder.into(), &Glob::new("**", hidden)?)?)
}

/// A search whose paths are relative to `base`, unless they are absolute.
struct FileSearch<'a> {
    base: &'a Path,
    hidden: Hidden,
}

impl FileSearch<'_> {
    /// Finds the files that match any of `patterns`. A refusal quotes `typed`, which the user
    /// wrote.
    fn any_of(&self, typed: &str, patterns: &[&str]) -> Result<Vec<String>> {
        let (start, mut found) = (if typed.starts_with('/') { "/" } else { "" }, BTreeSet::new());
        for pattern in patterns {
            found.extend(self.paths(start.into(), &Glob::new(pattern, self.hidden)?)?);
        }
        let files = self.files(found)?;
        if files.is_empty() {
            refuse!(
                Invalid,
                "no file matches {}, so there is nothing to run\n\
                 help: check the pattern, and quote it so that the shell leaves it alone",
                self.base.join(typed).display()
            );
        }
        Ok(files)
    }

    fn paths(&self, start: PathBuf, glob: &Glob) -> Result<BTreeSet<PathBuf>> {
        let mut found = BTreeSet::from([start]);
        for part in &glob.parts {
            found = match part {
                GlobPart::Name(name) => found.iter().map(|folder| folder.join(name)).collect(),
                GlobPart::Wildcard(wildcard) => self.children(&found, wildcard)?,
                GlobPart::AnyDepth => self.descendants(found)?,
            };
        }
        Ok(found)
    }

    fn files(&self, paths: BTreeSet<PathBuf>) -> Result<Vec<String>> {
        let mut names = HashMap::<_, Vec<String>>::new();
        for path in paths {
            let local = self.local(&path);
            match fs::metadata(&local) {
                Ok(found) if found.is_dir() => {}
                Ok(file) => {
                    names.entry((file.dev(), file.ino())).or_default().push(utf8(&path)?.into())
                }
                Err(error) if is_absent(&error) && !local.is_symlink() => {}
                Err(error) => return Err(unreadable(&local, &error)),
            }
        }
        let mut files =
            Vec::from_iter(names.into_values().flat_map(|names| self.most_direct(names)));
        files.sort_unstable();
        Ok(files)
    }

    /// Keeps those of one file's names that pass through the fewest links. So a link `latest.log`
    /// beside its target adds nothing, while two links to one file in a content store both count.
    fn most_direct(&self, mut names: Vec<String>) -> Vec<String> {
        if names.len() > 1 {
            let links = |name: &String| {
                Path::new(name).ancestors().filter(|it| self.local(it).is_symlink()).count()
            };
            let fewest = names.iter().map(links).min();
            names.retain(|name| Some(links(name)) == fewest);
        }
        names
    }

    fn children(
        &self,
        folders: &BTreeSet<PathBuf>,
        wildcard: &Wildcard,
    ) -> Result<BTreeSet<PathBuf>> {
        let mut found = Brackets::IN_TURN.map(|brackets| (brackets, BTreeSet::new()));
        for folder in folders {
            for (name, _) in self.entries(folder)? {
                // A name that is not UTF-8 is matched all the same, so that it can be refused.
                for (brackets, paths) in &mut found {
                    if wildcard.matches(&name.to_string_lossy(), *brackets) {
                        paths.insert(folder.join(&name));
                    }
                }
            }
        }
        Ok(found.into_iter().map(|(_, paths)| paths).find(|it| !it.is_empty()).unwrap_or_default())
    }

    /// Returns `tops` and the folders below them. Links are followed last, so that each folder is
    /// visited once, and under its real name if that is below `tops` too.
    fn descendants(&self, tops: BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        let identity = |path: &Path| {
            let folder = fs::metadata(path).ok().filter(fs::Metadata::is_dir)?;
            Some((folder.dev(), folder.ino()))
        };
        // A link to a folder above is a loop too, and would lead to files that are not below.
        let real_tops = Vec::from_iter(tops.iter().flat_map(|top| self.local(top).canonicalize()));
        let above = real_tops.iter().flat_map(|top| top.ancestors().skip(1));
        let above: HashSet<_> = above.filter_map(identity).collect();

        let mut pending = VecDeque::from_iter(tops.iter().cloned());
        let (mut found, mut visited) = (BTreeSet::new(), HashSet::new());
        while let Some(folder) = pending.pop_front() {
            let Some(id) = identity(&self.local(&folder)) else { continue };
            if (above.contains(&id) && !tops.contains(&folder)) || !visited.insert(id) {
                continue;
            }
            for (name, kind) in self.entries(&folder)? {
                match kind {
                    _ if self.hidden.hides(&name.to_string_lossy()) => {}
                    kind if kind.is_dir() => pending.push_front(folder.join(name)),
                    kind if kind.is_symlink() => pending.push_back(folder.join(name)),
                    _ => {}
                }
            }
            found.insert(folder);
        }
        Ok(found)
    }

    /// Lists a folder in order of name. A path that is not a folder has no entries.
    fn entries(&self, folder: &Path) -> Result<Vec<(OsString, fs::FileType)>> {
        let local = self.local(folder);
        let describe = |entry: io::Result<fs::DirEntry>| {
            entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))
        };
        let mut entries = match fs::read_dir(&local).and_then(|all| all.map(describe).collect()) {
            Err(error) if is_absent(&error) => Vec::new(),
            entries => entries.map_err(|error| cannot_search(&local, &error))?,
        };
        entries.sort_unstable_by(|(a, _), (b, _)| OsString::cmp(a, b));
        Ok(entries)
    }

    fn local(&self, path: &Path) -> PathBuf {
        Some(self.base.join(path)).filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".into())
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn cannot_search(folder: &Path, error: &io::Error) -> Refusal {
    refusal!(
        Failed,
        "could not look for files in {}: {error}\nhelp: give a pattern that leaves it out",
        folder.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_folder_in_a_pattern_admits_no_other_hidden_name() {
        let base = tempfile::tempdir().unwrap();
        fs::create_dir_all(base.path().join(".logs/.git")).unwrap();
        for name in [".logs/a", ".logs/.a.swp", ".logs/.git/b"] {
            fs::write(base.path().join(name), "").unwrap();
        }
        let files = |pattern| matching_files(pattern, base.path(), Hidden::Dot).unwrap();
        assert_eq!(files(".logs/**/*"), [".logs/a"]);
        assert_eq!(files(".logs/.a*"), [".logs/.a.swp"]);
    }
}
