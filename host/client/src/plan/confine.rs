//! Planning on behalf of someone who has no right to this machine's files or to all of its time.

use std::path::{Component, Path, PathBuf};

use creel_model::units::{MIB, Size};
use creel_model::{Result, refuse};

use super::{Options, Request};

/// What a confined job's tasks and folder listings may come to, before they are compressed.
const PAGED_BYTES: u64 = 256 * MIB;

/// Keeps a plan inside one folder, which must hold no link.
pub struct Confinement {
    folder: PathBuf,
    paged: u64,
}

impl Request {
    /// Reads the text of a job file whose paths start in `folder` and may not lead out of it.
    pub fn confined(text: &str, folder: &Path) -> Result<Self> {
        let request = Self { confined: true, ..Self::parse(text, folder, Options::default())? };
        let confinement = Confinement::new(folder);
        request.steps.iter().try_for_each(|step| confinement.check(&step.options))?;
        Ok(request)
    }
}

impl Confinement {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), paged: 0 }
    }

    /// Other paths may hold placeholders, so they are judged as they are read.
    fn check(&self, options: &Options) -> Result<()> {
        if options.stdout.is_some() || options.stderr.is_some() {
            refuse!(
                Invalid,
                "`stdout` and `stderr` name files on your own machine\n\
                 help: leave them out, and fetch the streams once the job has ended"
            );
        }
        // Such a part can match `..`.
        let is_dotted = |part: &str| part.starts_with('.') && part != ".";
        if options.each_file.as_ref().is_some_and(|pattern| pattern.split('/').any(is_dotted)) {
            refuse!(Invalid, "no part of `each-file` may start with a dot here");
        }
        let mut paths = options.each_line.iter().chain(&options.each_file);
        paths.try_for_each(|path| self.admit(&self.folder.join(path)))
    }

    pub fn admit(&self, path: &Path) -> Result<()> {
        let climbs = |below: &Path| below.components().any(|part| part == Component::ParentDir);
        if path.strip_prefix(&self.folder).ok().is_none_or(climbs) {
            refuse!(
                Invalid,
                "{} is outside the job's folder\nhelp: use a relative path with no `..`",
                path.display()
            );
        }
        Ok(())
    }

    pub fn charge(&mut self, paged: usize) -> Result<()> {
        self.paged += paged as u64;
        if self.paged > PAGED_BYTES {
            refuse!(
                Limit,
                "the job's list of tasks and small files comes to more than {}\n\
                 help: split it up, or submit it with `creel submit`",
                Size(PAGED_BYTES)
            );
        }
        Ok(())
    }
}
