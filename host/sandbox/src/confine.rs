//! Takes from this process what it will never need, in case a guest or a program breaks out.
//!
//! Landlock binds the calling thread and those that it starts later, so these come first. On a
//! kernel without Landlock they do nothing.

use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr};
use landlock::{RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules};

const VERSION: ABI = ABI::V6;

/// What the C library reads to look up a host that a task may connect to.
const RESOLVER_FILES: [&str; 5] =
    ["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf"];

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
        .add_rules(path_beneath_rules(RESOLVER_FILES, AccessFs::ReadFile))?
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
