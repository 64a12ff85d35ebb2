//! The one rule for which tasks of a job may write the same path.
//!
//! A task may replace what was written by a step that its own step follows, directly or not. Any
//! other two tasks clash if they write one file, or if one's file is the other's folder, since the
//! result would depend on which of them ended last.
//!
//! The client applies the rule to declared paths before anything runs, and the built-in master
//! applies it to the files that tasks really wrote. It does no I/O.

use std::collections::BTreeMap;
use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

/// Which steps each step follows, directly or not. Steps are known by their positions.
#[derive(Clone, Default)]
pub struct StepOrder {
    follows: Vec<Vec<bool>>,
}

impl StepOrder {
    /// Takes each step's `after`, which names only earlier steps.
    pub fn new<'a>(steps: impl IntoIterator<Item = &'a [u32]>) -> Self {
        let mut follows = Vec::<Vec<bool>>::new();
        for after in steps {
            let mut row = vec![false; follows.len()];
            for earlier in after.iter().map(|earlier| *earlier as usize) {
                let Some(inherited) = follows.get(earlier) else { continue };
                row.iter_mut().zip(inherited).for_each(|(own, inherited)| *own |= inherited);
                row[earlier] = true;
            }
            follows.push(row);
        }
        Self { follows }
    }

    pub fn follows(&self, later: usize, earlier: usize) -> bool {
        self.follows[later].get(earlier) == Some(&true)
    }

    /// The steps that `step` follows, in order.
    pub fn before(&self, step: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..step).filter(move |earlier| self.follows(step, *earlier))
    }

    /// Whether any step follows `step`.
    pub fn is_followed(&self, step: usize) -> bool {
        (step..self.follows.len()).any(|later| self.follows(later, step))
    }

    /// Whether every other step comes either before `step` or after it.
    pub fn runs_alone(&self, step: usize) -> bool {
        let is_ordered = |other| self.follows(step, other) || self.follows(other, step);
        (0..self.follows.len()).all(|other| other == step || is_ordered(other))
    }
}

/// A task that writes something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writer {
    pub step: usize,
    /// Its index, which is unique in its step.
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Folder,
}

/// Why a path may not be written.
#[derive(Debug, PartialEq, Eq)]
pub struct Clash {
    /// The path itself, or a folder above it that the other task wrote as a file.
    pub path: String,
    pub other: Writer,
}

/// Stands for a path in 96 bits, so that a job may have millions.
type PathKey = [u32; 3];

/// The last task to write a path.
#[derive(Clone, Copy)]
struct PathClaim {
    index: u64,
    step: u16,
    kind: EntryKind,
}

/// Remembers who wrote each path. Steps must be added in an order in which they could run.
pub struct ClashDetector {
    order: StepOrder,
    claims: BTreeMap<PathKey, PathClaim>,
}

impl ClashDetector {
    /// Roughly the memory that each path takes.
    pub const BYTES_PER_PATH: u64 = 48;

    pub fn new(order: StepOrder) -> Self {
        Self { order, claims: BTreeMap::new() }
    }

    pub fn order(&self) -> &StepOrder {
        &self.order
    }

    /// Says whether `writer` may write `path`, whose parts are joined by single slashes.
    pub fn check(&self, writer: Writer, path: &str, kind: EntryKind) -> Result<(), Clash> {
        for (path, kind) in with_parents(path, kind) {
            let Some(claim) = self.claims.get(&key(path)) else { continue };
            let other = Writer { step: claim.step.into(), index: claim.index };
            let is_shared_folder = [claim.kind, kind] == [EntryKind::Folder; 2];
            if !is_shared_folder && other != writer && !self.order.follows(writer.step, other.step)
            {
                return Err(Clash { path: path.into(), other });
            }
        }
        Ok(())
    }

    /// Records a write that passed [`Self::check`].
    pub fn record(&mut self, writer: Writer, path: &str, kind: EntryKind) {
        for (path, kind) in with_parents(path, kind) {
            let claim = PathClaim { index: writer.index, step: writer.step as u16, kind };
            self.claims.insert(key(path), claim);
        }
    }

    /// Checks a write, and records it if it may be made.
    pub fn claim(&mut self, writer: Writer, path: &str, kind: EntryKind) -> Result<(), Clash> {
        self.check(writer, path, kind).map(|()| self.record(writer, path, kind))
    }
}

fn with_parents(path: &str, kind: EntryKind) -> impl Iterator<Item = (&str, EntryKind)> {
    let parents = path.match_indices('/').map(|(slash, _)| (&path[..slash], EntryKind::Folder));
    parents.chain([(path, kind)])
}

fn key(path: &str) -> PathKey {
    let mut hasher = SipHasher13::new();
    hasher.write(path.as_bytes());
    let hash = hasher.finish128().as_u128();
    [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]
}

#[cfg(test)]
mod tests {
    use super::{EntryKind::*, *};

    /// Step 0 comes first, steps 1 and 2 each follow it, and step 3 follows step 1.
    fn detector() -> ClashDetector {
        ClashDetector::new(StepOrder::new([&[][..], &[0], &[0], &[1]]))
    }

    fn writer(step: usize, index: u64) -> Writer {
        Writer { step, index }
    }

    #[test]
    fn only_a_later_step_may_replace_a_file() {
        let mut detector = detector();
        detector.claim(writer(0, 0), "d/f", File).unwrap();
        assert_eq!(detector.check(writer(0, 1), "d/f", File).unwrap_err().other, writer(0, 0));
        detector.claim(writer(3, 4), "d/f", File).unwrap();
        assert_eq!(detector.check(writer(2, 3), "d/f", File).unwrap_err().other, writer(3, 4));
    }

    #[test]
    fn folders_are_shared_but_one_tasks_file_is_not_anothers_folder() {
        let mut detector = detector();
        detector.claim(writer(1, 1), "d/f", File).unwrap();
        detector.claim(writer(2, 2), "d/g", File).unwrap();
        detector.claim(writer(2, 3), "d", Folder).unwrap();
        assert_eq!(detector.check(writer(2, 2), "d/f/below", File).unwrap_err().path, "d/f");
        assert!(detector.check(writer(2, 4), "d", File).is_err());
    }
}
