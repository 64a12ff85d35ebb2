//! Applications: the live ones in memory, and the stored rows of all.
//!
//! An application is *live* from its submission until it *settles*, which is when it has ended and
//! its last output is in its journal. After that it is only rows in the store.

mod access;
mod app;
pub mod job_checks;
mod lifecycle;
mod master;
pub mod rows;
mod status;

use std::ops::{Index, IndexMut};

use creel_model::config::Limits;
use creel_model::units::Size;
use creel_model::{AppId, AttemptId, Result, UserName, bounds, refuse};
use rustc_hash::FxHashMap;

pub use self::access::{Right, check_right, has_right};
pub use self::app::{LiveApp, first_kind, journal_cost};
pub use self::lifecycle::{AppEvent, Consequence};
pub use self::master::{MasterSession, MasterState};
pub use self::status::status;
use crate::schema::AppRecord;
use crate::table::Records;

/// Indexing panics for an application that is not live, so use [`Self::get`] for an id from a peer
/// or a timer.
#[derive(Default)]
pub struct LiveApps {
    live: FxHashMap<AppId, LiveApp>,
    by_user: FxHashMap<UserName, LiveTotals>,
}

/// How much of the manager's memory one user's live applications take.
#[derive(Clone, Copy, Default)]
struct LiveTotals {
    apps: u64,
    job_bytes: u64,
}

impl LiveApps {
    pub fn insert(&mut self, app: LiveApp) {
        let totals = self.by_user.entry(app.record.user.clone()).or_default();
        totals.apps += 1;
        totals.job_bytes += app.job_bytes;
        self.live.insert(app.record.id, app);
    }

    pub fn remove(&mut self, id: AppId) -> LiveApp {
        let app = self.live.remove(&id).expect("the application is live");
        let totals = self.by_user.entry(app.record.user.clone()).or_default();
        totals.apps -= 1;
        totals.job_bytes -= app.job_bytes;
        app
    }

    /// Checks that `user` may have one more live application.
    pub fn check_room(&self, user: &UserName, limits: &Limits) -> Result<()> {
        let LiveTotals { apps, job_bytes } = self.by_user.get(user).copied().unwrap_or_default();
        if job_bytes >= bounds::UNFINISHED_JOB_BYTES {
            refuse!(
                Limit,
                "{user}'s unfinished jobs come to the limit of {}\n\
                 help: wait for some to end, or make many jobs one array",
                Size(bounds::UNFINISHED_JOB_BYTES)
            );
        }
        let limit = limits.active_applications;
        if apps >= limit {
            refuse!(
                Limit,
                "{user} has {apps} unfinished applications, and `limits.active-applications` is \
                 {limit}\nhelp: wait for some to end, or make many jobs one array"
            );
        }
        Ok(())
    }

    pub fn get(&self, id: AppId) -> Option<&LiveApp> {
        self.live.get(&id)
    }

    pub fn get_mut(&mut self, id: AppId) -> Option<&mut LiveApp> {
        self.live.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &LiveApp> {
        self.live.values()
    }

    /// Lists the live applications, in order.
    pub fn ids(&self) -> Vec<AppId> {
        let mut ids = Vec::from_iter(self.live.keys().copied());
        ids.sort_unstable();
        ids
    }

    /// Returns the newest record of an application, live or settled.
    pub fn record(&self, records: &Records, id: AppId) -> Result<AppRecord> {
        self.get(id).map_or_else(|| rows::record(records, id), |app| Ok(app.record.clone()))
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        self.get(attempt.app).is_some_and(|app| app.record.is_running(attempt))
    }

    pub fn master(&self, id: AppId) -> Option<&MasterState> {
        self.get(id)?.master.as_ref()
    }

    pub fn master_mut(&mut self, id: AppId) -> Option<&mut MasterState> {
        self.get_mut(id)?.master.as_mut()
    }

    /// The session of an application's master, if it has a master and that is connected.
    pub fn session(&self, id: AppId) -> Option<&MasterSession> {
        self.master(id)?.session.as_ref()
    }

    pub fn session_mut(&mut self, id: AppId) -> Option<&mut MasterSession> {
        self.master_mut(id)?.session.as_mut()
    }
}

impl Index<AppId> for LiveApps {
    type Output = LiveApp;

    #[track_caller]
    fn index(&self, id: AppId) -> &LiveApp {
        self.get(id).expect("the application is live")
    }
}

impl IndexMut<AppId> for LiveApps {
    #[track_caller]
    fn index_mut(&mut self, id: AppId) -> &mut LiveApp {
        self.get_mut(id).expect("the application is live")
    }
}
