//! Where a voter's state comes from: its own folder, nothing, a backup, or another voter's folder.

use std::{fs, path::Path};

use creel_model::{Context, Result, refuse};

use crate::disk::{Disk, FILE, StoreFolder, explain};
use crate::{SyncSwitch, image::Image, machine};

/// Opens a voter's folder. If it is new and `founder` gives an address, this is the sole voter.
pub fn open(dir: &Path, founder: Option<String>, syncs: &SyncSwitch) -> Result<Disk> {
    Disk::open(dir, syncs, |edit, id| match founder {
        Some(address) => machine::initialize(edit, id, address, Image::empty()),
        None => Ok(()),
    })
}

/// Makes a folder for a sole voter whose state is `image`.
pub fn restore(dir: &Path, image: Image) -> Result<()> {
    let folder = StoreFolder::lock(dir)?;
    if folder.has_state()? {
        refuse!(
            Invalid,
            "{} already holds a manager's state\nhelp: restore into an empty `--dir`",
            dir.display()
        );
    }
    // The voter records its address when it first leads.
    folder
        .create(&SyncSwitch::default(), |edit, id| {
            machine::initialize(edit, id, String::new(), image)
        })
        .map(drop)
        .map_err(|error| explain(dir, error))
}

/// Returns the state with every log entry that a stopped voter had been sent, committed or not.
/// It works on a copy under `room`, and leaves the voter's folder as it is.
pub fn salvage(survivor: &Path, room: &Path) -> Result<Image> {
    if !survivor.join(FILE).exists() {
        refuse!(Invalid, "{} holds no manager's state", survivor.display());
    }
    let _stopped = StoreFolder::lock(survivor)?;
    let copying = || format!("copy the state in {}", survivor.display());
    let scratch = tempfile::tempdir_in(room).context(copying)?;
    fs::copy(survivor.join(FILE), scratch.path().join(FILE)).context(copying)?;
    let disk = open(scratch.path(), None, &SyncSwitch::default())?;
    disk.write_now(machine::apply_rest)?;
    let backup = scratch.path().join("backup");
    disk.read(machine::capture)?.snapshot.save(&backup)?;
    Image::load(&backup)
}
