//! Limits on preparing a job for someone who has no right to this machine's other files, or to all
//! of its time and memory. A manager prepares jobs that come over REST in this way.

use std::path::{Component, Path, PathBuf};

use creel_model::units::{MIB, Size};
use creel_model::{Result, refuse};

use crate::mapreduce::is_url;
use crate::spec::{ItemSource, JobSpec, StepSpec};

/// The most that a confined job's tasks and folder listings may come to, before they are
/// compressed.
const PAGED_BYTES: u64 = 256 * MIB;

/// Keeps a job's reads inside one folder, which must hold no link.
pub struct Confinement {
    folder: PathBuf,
    /// How much of [`PAGED_BYTES`] has been used.
    paged: u64,
}

impl Confinement {
    /// Confines a job to its base folder, and refuses what can be seen to leave it already.
    pub fn of(spec: &JobSpec) -> Result<Self> {
        let confinement = Self { folder: spec.base.clone(), paged: 0 };
        spec.steps.iter().try_for_each(|step| confinement.check_step(step))?;
        spec.report.iter().try_for_each(|path| confinement.check_path(&spec.base.join(path)))?;
        Ok(confinement)
    }

    /// A step's other paths may hold placeholders, so they are checked as they are read.
    fn check_step(&self, step: &StepSpec) -> Result<()> {
        if step.delivery.stderr.is_some() {
            refuse!(
                Invalid,
                "`stderr` names a file on your own machine\n\
                 help: leave it out, and read the log once the job has ended"
            );
        }
        step.delivery
            .stdout
            .iter()
            .try_for_each(|path| self.check_path(&self.folder.join(path)))?;
        if let Some(key) = step.copied_env.first() {
            refuse!(
                Invalid,
                "the variable {key} has no value, and none is copied here\nhelp: write `{key}=VALUE`"
            );
        }
        let each_file =
            if let Some(ItemSource::Files(pattern)) = &step.items { Some(pattern) } else { None };
        let data = step.mapreduce.iter().flat_map(|mapreduce| &mapreduce.inputs);
        for pattern in data.filter(|input| !is_url(input)).chain(each_file) {
            // A part of a pattern that starts with a dot can match `..`.
            if pattern.split('/').any(|part| part.starts_with('.') && part != ".") {
                refuse!(Invalid, "no part of the pattern {pattern} may start with a dot here");
            }
            self.check_path(&self.folder.join(pattern))?;
        }
        step.item_file().map_or(Ok(()), |list| self.check_path(&self.folder.join(list)))
    }

    pub fn check_path(&self, path: &Path) -> Result<()> {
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

    /// Counts the bytes of one more page against the limit.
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
