//! Where a node keeps things.
//!
//! ```text
//! users/NAME/         all that the user's runner may write
//!   files/            the user's cached blobs
//!   kept/             the outputs that the user's applications keep here
//! public/             cached blobs that every user may have a copy of
//! downloads/          large blobs that have not come whole, where no runner can touch them
//! runners/NAME.lock   held while the user's runner lives; NAME.log is its standard error
//! services/NAME/      an auxiliary service's private folder
//! code/public/        compiled programs, which runners may only read
//! code/users/NAME/
//! ```
//!
//! A cached file that belongs to one application has its id and a dot before its name.

use std::path::{Path, PathBuf};

use creel_model::{AppId, Hash, ServiceName, UserName, Visibility};

pub struct Layout {
    pub dir: PathBuf,
    pub code: PathBuf,
}

/// On whose behalf a file is wanted, and who may share it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub user: &'a UserName,
    pub app: AppId,
    pub visibility: Visibility,
}

impl Scope<'_> {
    fn file_name(self, name: String) -> String {
        match self.visibility {
            Visibility::Application => format!("{}.{name}", self.app),
            Visibility::Public | Visibility::Private => name,
        }
    }
}

impl Layout {
    pub fn user(&self, user: &UserName) -> PathBuf {
        self.dir.join("users").join(user.as_str())
    }

    pub fn service(&self, name: &ServiceName) -> PathBuf {
        self.dir.join("services").join(name.as_str())
    }

    pub fn runners(&self) -> PathBuf {
        self.dir.join("runners")
    }

    pub fn runner_file(&self, user: &UserName, extension: &str) -> PathBuf {
        self.runners().join(format!("{user}.{extension}"))
    }

    pub fn blob(&self, scope: Scope, hash: Hash) -> PathBuf {
        let folder = match scope.visibility {
            Visibility::Public => self.dir.join("public"),
            Visibility::Private | Visibility::Application => self.user(scope.user).join("files"),
        };
        folder.join(scope.file_name(hash.to_string()))
    }

    /// Where the copy at [`Self::blob`] is while it is being downloaded.
    pub fn partial_blob(&self, scope: Scope, hash: Hash) -> PathBuf {
        let folder = match scope.visibility {
            Visibility::Public => self.dir.join("downloads/public"),
            _ => self.dir.join("downloads/users").join(scope.user.as_str()),
        };
        folder.join(scope.file_name(hash.to_string()))
    }

    /// The folder of public code, and the folder of `user`'s own.
    pub fn code_folders(&self, user: &UserName) -> [PathBuf; 2] {
        [self.code.join("public"), self.code.join("users").join(user.as_str())]
    }

    pub fn compiled(&self, scope: Scope, program: Hash, version: &str) -> PathBuf {
        let [public, own] = self.code_folders(scope.user);
        let folder = if scope.visibility == Visibility::Public { public } else { own };
        folder.join(scope.file_name(format!("{program}-{version}")))
    }

    /// Every folder that may hold cached files.
    pub fn cache_folders(&self) -> Vec<PathBuf> {
        let users = std::fs::read_dir(self.dir.join("users")).into_iter().flatten().flatten();
        let files = users.map(|user| user.path().join("files"));
        files
            .chain([self.dir.join("public"), self.dir.join("downloads"), self.code.clone()])
            .collect()
    }
}

/// The application that a cached file belongs to.
pub fn owner_of(path: &Path) -> Option<AppId> {
    path.file_name()?.to_str()?.split_once('.')?.0.parse().ok()
}
