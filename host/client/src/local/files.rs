//! Opens local files, and explains why one cannot be read.

use std::{fs, io, path::Path};

use creel_model::{Refusal, Result, refusal};

pub fn open(path: &Path) -> Result<(fs::File, fs::Metadata)> {
    let opened = fs::File::open(path).and_then(|file| file.metadata().map(|about| (file, about)));
    opened.map_err(|error| unreadable(path, &error))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Refusal {
    let shown = path.display();
    match (error.kind(), fs::read_link(path)) {
        (io::ErrorKind::NotFound, Ok(target)) => refusal!(
            NotFound,
            "{shown} is a link to {}, which does not exist\nhelp: mend the link, or remove it",
            target.display()
        ),
        (io::ErrorKind::NotFound, Err(_)) => refusal!(
            NotFound,
            "{shown} does not exist\nhelp: a relative path starts from the current folder, or from \
             the job file's"
        ),
        _ => refusal!(Failed, "could not read {shown}: {error}"),
    }
}

pub fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        refusal!(Invalid, "the name {path:?} is not UTF-8, which WASI requires\nhelp: rename it")
    })
}
