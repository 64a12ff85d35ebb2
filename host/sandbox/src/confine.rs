//! Takes from this process what it will never need, in case a guest or a program breaks out.
//!
//! Landlock binds the calling thread and those that it starts later, so call these functions before
//! starting a thread. On a kernel without Landlock they do nothing.

use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr};
use landlock::{RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules};

const VERSION: ABI = ABI::V6;

fn deny_files_and_signals(ruleset: Ruleset) -> Result<Ruleset, RulesetError> {
    ruleset.handle_access(AccessFs::from_all(VERSION))?.scope(Scope::from_all(VERSION))
}

/// Leaves a runner its user's folder, and compiled code to read.
pub fn runner(home: &Path, code: &[PathBuf]) -> Result<(), RulesetError> {
    // Landlock's first version forbids moving a file to another folder, which tasks must do.
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = strict.handle_access(AccessFs::Refer) else { return Ok(()) };
    let special = AccessFs::Execute | AccessFs::MakeChar | AccessFs::MakeBlock;
    deny_files_and_signals(ruleset.set_compatibility(CompatLevel::BestEffort))?
        .create()?
        .add_rules(path_beneath_rules([home], AccessFs::from_all(VERSION) & !special))?
        .add_rules(path_beneath_rules(code, AccessFs::ReadFile))?
        .restrict_self()
        .map(drop)
}

/// Leaves the compiler nothing but the streams that it was started with.
pub fn compiler() -> Result<(), RulesetError> {
    deny_files_and_signals(Ruleset::default())?
        .handle_access(AccessNet::from_all(VERSION))?
        .create()?
        .restrict_self()
        .map(drop)
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    /// Landlock confines one thread, so `work` gets its own and leaves the other tests free.
    fn in_thread(work: impl FnOnce() + Send) {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        assert!(strict.handle_access(AccessFs::Refer).is_ok(), "this test needs Landlock");
        thread::scope(|scope| scope.spawn(work).join().unwrap());
    }

    #[test]
    fn a_runner_keeps_its_own_folder_and_the_compiler_keeps_nothing() {
        let node = tempfile::tempdir().unwrap();
        let [home, code, other] = ["home", "code", "other"].map(|name| node.path().join(name));
        for folder in [&home, &code, &other] {
            fs::create_dir(folder).and_then(|()| fs::write(folder.join("file"), "")).unwrap();
        }
        let reads = |folder: &Path| fs::read(folder.join("file")).is_ok();
        let writes = |folder: &Path| fs::write(folder.join("file"), "").is_ok();
        in_thread(|| {
            runner(&home, std::slice::from_ref(&code)).unwrap();
            assert_eq!([&home, &code, &other].map(|at| reads(at)), [true, true, false]);
            assert_eq!([&home, &code, &other].map(|at| writes(at)), [true, false, false]);
        });
        in_thread(|| {
            compiler().unwrap();
            assert!(!reads(&home) && !writes(&home));
        });
    }
}
