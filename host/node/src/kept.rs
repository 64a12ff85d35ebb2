//! The index of the map outputs that this node keeps for running applications.

use std::{collections::BTreeMap, collections::BTreeSet, fs, path::Path};

use cap_std::{ambient_authority, fs::Dir};
use creel_model::wire::shuffle::{KEPT, Kept, kept_path};
use creel_model::{AppId, KeptId, UserName};

use crate::layout::{self, Layout};

/// Even an empty output takes a block of the disk.
const LEAST_BYTES: u64 = 4 << 10;

#[derive(Default)]
pub struct KeptOutputs(BTreeMap<AppId, AppOutputs>);

struct AppOutputs {
    user: UserName,
    outputs: BTreeSet<KeptId>,
    bytes: u64,
}

impl KeptOutputs {
    /// Finds the outputs that were kept before this daemon started.
    pub fn open(layout: &Layout) -> Self {
        let mut index = Self::default();
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        for home in entries(&layout.dir.join("users")) {
            let Some(Ok(user)) = home.file_name().to_str().map(str::parse) else { continue };
            for kept in entries(&home.path().join(KEPT)).filter_map(|file| parse_entry(&file)) {
                index.add(&user, &kept);
            }
        }
        index
    }

    pub fn apps(&self) -> Vec<AppId> {
        self.0.keys().copied().collect()
    }

    /// Returns whether the output is new.
    pub fn add(&mut self, user: &UserName, kept: &Kept) -> bool {
        let new = || AppOutputs { user: user.clone(), outputs: Default::default(), bytes: 0 };
        let app = self.0.entry(kept.app).or_insert_with(new);
        let is_new = app.outputs.insert(kept.id);
        if is_new {
            app.bytes = app.bytes.saturating_add(kept.size.max(LEAST_BYTES));
        }
        is_new
    }

    pub fn owner_of(&self, app: AppId) -> Option<UserName> {
        self.0.get(&app).map(|app| app.user.clone())
    }

    pub fn bytes_of(&self, user: &UserName) -> u64 {
        self.0.values().filter(|app| app.user == *user).map(|app| app.bytes).sum()
    }

    /// Forgets an application's outputs, and deletes their files in the background.
    pub fn remove_app(&mut self, app: AppId, layout: &Layout) {
        let Some(AppOutputs { user, outputs, .. }) = self.0.remove(&app) else { return };
        let Ok(home) = Dir::open_ambient_dir(layout.user(&user), ambient_authority()) else {
            return;
        };
        tokio::task::spawn_blocking(move || {
            outputs.into_iter().for_each(|id| drop(home.remove_file(kept_path(app, id))));
        });
    }
}

fn parse_entry(file: &fs::DirEntry) -> Option<Kept> {
    let path = file.path();
    let id = KeptId::from_str_radix(path.extension()?.to_str()?, 16).ok()?;
    Some(Kept { app: layout::owner_of(&path)?, id, size: file.metadata().ok()?.len() })
}
